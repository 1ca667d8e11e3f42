"""Full, diagonal and spherical covariances, fitted to the same points.

After Bishop's Figure 2.8.
"""

import matplotlib.pyplot as plt
from figure_output import save_figure

import gaussx as gx

X = gx.Gaussian([0, 0], cov=[[4, 1.6], [1.6, 1]]).sample(400, rng=0)

figure, axes = plt.subplots(1, 3, figsize=(10, 3), sharex=True, sharey=True, layout="constrained")
for ax, covariance_type in zip(axes, ("full", "diag", "spherical"), strict=True):
    fit = gx.Gaussian.fit(X, covariance_type=covariance_type)
    gx.plot.contours(fit, X, ax=ax)
    ax.set(title=f"{covariance_type}: log-likelihood {fit.logpdf(X).sum():.0f}", aspect="equal")
    ax.label_outer()
save_figure(figure, "covariance_types")
