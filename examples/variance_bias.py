"""The maximum-likelihood variance of N points is on average (N - 1) / N of the true variance.

Compare Bishop's Figure 1.15.
"""

import matplotlib.pyplot as plt
import numpy as np
from figure_output import save_figure

import gaussx as gx

N_TRIALS = 20_000
rng = np.random.default_rng(0)
sample_sizes = np.arange(2, 16)
# Each column is an independent trial, so one diagonal fit estimates them all.
trials = [rng.normal(size=(n, N_TRIALS)) for n in sample_sizes]

figure, ax = plt.subplots(layout="constrained")
for ddof, label in enumerate(("maximum likelihood", "ddof=1")):
    fits = [gx.Gaussian.fit(X, covariance_type="diag", ddof=ddof) for X in trials]
    ax.plot(sample_sizes, [fit.var.mean() for fit in fits], "o", label=label, zorder=3)
ax.plot(sample_sizes, (sample_sizes - 1) / sample_sizes, color="0.15", label="(N - 1) / N")
ax.axhline(1, color="0.5", linestyle="--", label="true variance")
ax.set(xlabel="N", ylabel=f"estimated variance, averaged over {N_TRIALS:,} trials")
ax.legend()
save_figure(figure, "variance_bias")
