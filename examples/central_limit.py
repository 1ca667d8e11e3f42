"""The mean of N uniform variables converges to a Gaussian as N grows.

After Bishop's Figure 2.6.
"""

import matplotlib.pyplot as plt
import numpy as np
from figure_output import save_figure

import gaussx as gx

rng = np.random.default_rng(0)

figure, axes = plt.subplots(1, 3, figsize=(10, 3.2), sharey=True, layout="constrained")
for ax, n in zip(axes, (1, 2, 10), strict=True):
    means = rng.random((100_000, n)).mean(axis=1)
    gx.plot.histogram(gx.Gaussian(0.5, cov=1 / (12 * n)), means, bins=30, ax=ax)
    ax.set(title=f"N = {n}", xlabel="mean", xlim=(-0.2, 1.2))
    ax.label_outer()
save_figure(figure, "central_limit")
