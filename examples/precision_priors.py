"""Gamma priors for a precision, and a Normal-Gamma for a mean and a precision together.

After Bishop's Figures 2.13 and 2.14.
"""

import matplotlib.pyplot as plt
import numpy as np
from figure_output import save_figure

import gaussx as gx

true_distribution = gx.Gaussian(1, precision=2)
x = true_distribution.sample(30, rng=0)
figure, (gamma_ax, posterior_ax, joint_ax) = plt.subplots(
    1, 3, figsize=(11, 3.6), layout="constrained"
)

precisions = np.linspace(0.01, 4, 300)
for shape, rate in ((0.1, 0.1), (1, 1), (4, 6)):
    gamma = gx.Gamma(shape, rate=rate)
    gamma_ax.plot(precisions, gamma.pdf(precisions), label=f"shape {shape}, rate {rate}")
gamma_ax.set(title="Gamma priors", xlabel="precision", ylabel="density", xlim=(0, 2), ylim=(0, 2))
gamma_ax.legend()

known_mean = gx.PrecisionPrior(gx.Gamma(1, rate=1), mean=true_distribution.mean)
posteriors = known_mean.update(x[:5]), known_mean.update(x)
gx.plot.prior_posterior(
    known_mean, *posteriors, labels=["prior", "N = 5", "N = 30"], ax=posterior_ax
)
posterior_ax.set_title("the mean is known")

prior = gx.NormalGamma(mean=0, beta=2, shape=5, rate=6)
grid = np.meshgrid(np.linspace(-2, 2, 200), precisions)
for distribution, color, label in ((prior, "0.5", "prior"), (prior.update(x), "C1", "N = 30")):
    densities = distribution.pdf(*grid)
    joint_ax.contour(*grid, densities / densities.max(), [0.1, 0.4, 0.8], colors=color)
    joint_ax.plot(*distribution.mode, "+", color=color, label=label)
joint_ax.set(title="Normal-Gamma", xlabel="mean", ylabel="precision", ylim=(0, 2.5))
joint_ax.legend(loc="upper left")
save_figure(figure, "precision_priors")
