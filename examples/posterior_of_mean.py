"""The posterior of a mean narrows after 0, 1, 2 and 10 points of known variance.

After Bishop's Figure 2.12.
"""

import matplotlib.pyplot as plt
from figure_output import save_figure

import gaussx as gx

true_distribution = gx.Gaussian(0.8, cov=0.1)
x = true_distribution.sample(10, rng=0)
prior = gx.MeanPrior(gx.Gaussian(0, cov=0.1), cov=true_distribution.cov)
posteriors = [prior.update(x[:n]) for n in (1, 2, 10)]

figure, ax = plt.subplots(layout="constrained")
ax.axvline(true_distribution.mean, color="0.15", linestyle=":", label="true mean")
gx.plot.prior_posterior(prior, *posteriors, labels=["N = 0", "N = 1", "N = 2", "N = 10"], ax=ax)
save_figure(figure, "posterior_of_mean")
