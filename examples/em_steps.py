"""Bishop's chapter 9: k-means, EM step by step, soft assignments, and the singularity.

These are his Figures 9.1, 9.8, 9.5 and 9.7, all drawn here from Old Faithful.
"""

import warnings

import matplotlib.pyplot as plt
import numpy as np
from figure_output import save_figure

import gaussx as gx

X = gx.datasets.faithful()
X = (X - X.mean(axis=0)) / X.std(axis=0)
INITIAL_MEANS = np.array([[-1.5, 1.0], [1.5, -1.0]])
COLORS = np.array([[0.12, 0.47, 0.71], [1.0, 0.5, 0.05]])

figure, (k_means_axes, em_axes, bottom_axes) = plt.subplots(
    3, 4, figsize=(12, 8.5), layout="constrained"
)

# k-means is EM with hard assignments to equal, spherical components.
centers = INITIAL_MEANS
for step, ax in enumerate(k_means_axes):
    spheres = gx.Mixture([0.5, 0.5], [gx.Gaussian(center, std=1) for center in centers])
    labels = spheres.responsibilities(X).argmax(axis=1)
    ax.scatter(*X.T, s=8, color=COLORS[labels])
    ax.scatter(*centers.T, s=150, marker="X", color=COLORS, edgecolors="black")
    ax.set_title(f"k-means, step {step} (Figure 9.1)")
    centers = np.array([X[labels == k].mean(axis=0) for k in range(2)])

initial_parameters = {
    "weights_init": [0.5, 0.5],
    "means_init": INITIAL_MEANS,
    "precisions_init": [2 * np.eye(2)] * 2,
}
for n_steps, ax in zip((0, 1, 5, 20), em_axes, strict=True):
    model = gx.GaussianMixture(2, algorithm="em", max_iter=n_steps, tol=0, **initial_parameters)
    with warnings.catch_warnings(action="ignore", category=gx.ConvergenceWarning):
        model.fit(X)
    ax.scatter(*X.T, s=8, color=(model.predict_proba(X) @ COLORS).clip(0, 1))
    gx.plot.ellipses(model, probability=0.68, ax=ax)
    ax.set_title(f"EM, step {n_steps} (Figure 9.8)")
for ax in (*k_means_axes, *em_axes):
    ax.set(xlim=(-2.6, 2.6), ylim=(-2.6, 2.6), xlabel="", ylabel="")

gx.plot.convergence(model, ax=bottom_axes[0]).set_title("no step lowers the likelihood")

# The waiting times overlap, so rows between the two groups belong partly to each.
waiting_times = X[:, 1]
responsibilities = (
    gx.GaussianMixture(2, random_state=0)
    .fit(waiting_times[:, None])
    .predict_proba(waiting_times[:, None])
)
bottom_axes[1].scatter(
    waiting_times, responsibilities[:, 1], s=14, color=(responsibilities @ COLORS).clip(0, 1)
)
bottom_axes[1].set(title="soft assignments (Figure 9.5)", xlabel="wait", ylabel="responsibility")

# A component that collapses onto one row raises the likelihood without bound.
single_gaussian = gx.Gaussian.fit(waiting_times)


def create_collapsed_mixture(width):
    return gx.Mixture([0.99, 0.01], [single_gaussian, gx.Gaussian(waiting_times.max(), std=width)])


grid = np.linspace(-3, 3, 2000)
bottom_axes[2].plot(grid, create_collapsed_mixture(0.005).pdf(grid))
bottom_axes[2].plot(waiting_times, np.zeros_like(waiting_times), "|", color="0.4")
bottom_axes[2].set(title="collapse onto one row (Figure 9.7)", xlabel="wait", ylabel="density")

widths = np.logspace(0, -60, 61)
bottom_axes[3].semilogx(
    widths, [create_collapsed_mixture(width).logpdf(waiting_times).sum() for width in widths]
)
bottom_axes[3].set(
    title="the singularity", xlabel="width of the component", ylabel="log-likelihood"
)
bottom_axes[3].invert_xaxis()
save_figure(figure, "em_steps")
