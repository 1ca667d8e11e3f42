"""Naive Bayes, one Gaussian per class and a mixture per class, on two interlocking arcs.

Compare Bishop's Figure 4.11.
"""

import matplotlib.pyplot as plt
import numpy as np
from figure_output import save_figure

import gaussx as gx

rng = np.random.default_rng(0)


def sample_arcs(n):
    labels, angles = rng.integers(2, size=n), rng.uniform(0, np.pi, n)
    points = np.column_stack((np.cos(angles) - 0.5, np.sin(angles) - 0.25))
    points[labels == 1] *= -1
    sheared = points @ [[1, 0.5], [0, 1]]
    return sheared + rng.normal(0, 0.13, (n, 2)), labels


(X, y), (X_test, y_test) = sample_arcs(600), sample_arcs(5000)
classifiers = {
    "naive Bayes": gx.MixtureClassifier(1, covariance_type="diag", random_state=0),
    "a Gaussian per class": gx.MixtureClassifier(1, random_state=0),
    "a mixture per class": gx.MixtureClassifier(random_state=0),
}
grid = np.meshgrid(np.linspace(-2.4, 2.4, 200), np.linspace(-1.7, 1.7, 200))
grid_points = np.stack(grid, axis=-1).reshape(-1, 2)

figure, axes = plt.subplots(1, 3, figsize=(11, 3.6), sharey=True, layout="constrained")
for ax, (name, classifier) in zip(axes, classifiers.items(), strict=True):
    classifier.fit(X, y)
    probabilities = classifier.predict_proba(grid_points)[:, 1].reshape(grid[0].shape)
    ax.contour(*grid, probabilities, [0.5], colors="0.15")
    ax.scatter(*X.T, s=8, c=[f"C{label}" for label in y], alpha=0.6, linewidths=0)
    gx.plot.ellipses(classifier, probability=0.8, ax=ax)
    ax.set_title(f"{name}: {classifier.score(X_test, y_test):.1%} correct")
    ax.label_outer()
save_figure(figure, "classifiers")
