"""A few outliers shift and widen a Gaussian, but hardly move a Student-t.

After Bishop's Figure 2.16.
"""

import matplotlib.pyplot as plt
import numpy as np
from figure_output import save_figure

import gaussx as gx

clean = gx.Gaussian(0, std=1).sample(60, rng=0)
samples = {"clean": clean, "with four outliers": np.append(clean, [8.5, 9, 9.5, 10])}
grid = np.linspace(-5, 11, 400)

figure, axes = plt.subplots(1, 2, figsize=(9, 3.6), sharey=True, layout="constrained")
for ax, (title, x) in zip(axes, samples.items(), strict=True):
    ax.hist(x, bins=np.arange(-5, 11, 0.5), density=True, color="0.84")
    ax.plot(grid, gx.StudentT.fit(x).pdf(grid), label="Student-t")
    ax.plot(grid, gx.Gaussian.fit(x).pdf(grid), "--", label="Gaussian")
    ax.set(title=title, xlabel="x")
axes[0].set_ylabel("density")
axes[1].legend()
save_figure(figure, "student_t_outliers")
