"""Two columns can each be exactly Gaussian while their joint distribution is not.

The converse of Bishop's Figure 2.9, in which a Gaussian has Gaussian marginals.
"""

import matplotlib.pyplot as plt
from figure_output import save_figure

import gaussx as gx

correlated = gx.Gaussian([0, 0], cov=[[1, 0.95], [0.95, 1]])
anticorrelated = gx.Gaussian([0, 0], cov=[[1, -0.95], [-0.95, 1]])
mixture = gx.Mixture([0.5, 0.5], [correlated, anticorrelated])
X = mixture.sample(3000, rng=0)

figure, (joint, *marginal_axes) = plt.subplots(1, 3, figsize=(10, 3.4), layout="constrained")
gx.plot.contours(mixture, X, probabilities=[0.5, 0.95], ax=joint)
joint.set_title("the joint distribution")
for column, ax in enumerate(marginal_axes):
    gx.plot.histogram(gx.Gaussian(0, std=1), X[:, column], bins=40, ax=ax)
    ax.set(title=f"x{column} and a standard Gaussian", xlabel=f"x{column}")
save_figure(figure, "gaussian_marginals")
