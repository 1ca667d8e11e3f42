"""Join a mixture's components into clusters by entropy."""

import copy
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy

from gaussx._core.arrays import Floats, Reals
from gaussx._core.checks import check_integer
from gaussx._core.simd import Rows
from gaussx._data.rows import get_weights
from gaussx._data.source_factory import align_row_arguments
from gaussx._data.tables import as_weights
from gaussx.estimators.mixture import MixtureEstimator
from gaussx.estimators.text import format_text_table

_MIN_OVERLAP = 0.1
"""Two components overlap if this fraction of their label entropy remains given the row.

Two equal Gaussians reach it at 3.9 standard deviations apart.
"""
_MAX_VALLEY_DEPTH = 0.65
"""Clusters are separate modes if the mean log density between them is this far below their own.

That is about the depth between those two Gaussians.
"""
_DRAWS_PER_COMPONENT = 1000
_MAX_LEVELS_SHOWN = 20


@dataclass(frozen=True, repr=False)
class MergedComponents:
    """The result of `merge_components`.

    Attributes
    ----------
    model : estimator
        The mixture as it was when its components were merged.
    hierarchy : dict of int to list of tuple of int
        For each number of clusters from 1 to K, the components in each cluster.
    entropies : dict of int to float
        For each number of clusters, the entropy of the rows' assignments, in nats.
    n_clusters : int
        The suggested number: where the next merge would join separated clusters.
    """

    model: MixtureEstimator
    hierarchy: dict[int, list[tuple[int, ...]]]
    entropies: dict[int, float]
    n_clusters: int

    def predict_proba(self, X: Any, n_clusters: int | None = None) -> Any:
        """Return each row's probabilities of `n_clusters` clusters; by default those suggested."""
        cluster_count = self.n_clusters if n_clusters is None else n_clusters
        if check_integer(cluster_count, "n_clusters", minimum=1) > (
            n_components := len(self.hierarchy)
        ):
            raise ValueError(
                f"n_clusters must be at most the {n_components} components, not {cluster_count}."
            )
        n_noise = int(self.model._constraints.has_background)
        membership = np.zeros((n_components + n_noise, cluster_count + n_noise))
        membership[n_components:, cluster_count:] = 1
        for cluster, components in enumerate(self.hierarchy[cluster_count]):
            membership[components, cluster] = 1
        return self.model.predict_proba(X) @ membership

    def predict(self, X: Any, n_clusters: int | None = None) -> Any:
        """Return each row's most probable cluster, as an index into ``hierarchy[n_clusters]``.

        A background is never merged. It has the last probability, and the label -1.
        """
        responsibilities = self.predict_proba(X, n_clusters)
        labels, n_labels = responsibilities.argmax(axis=1), responsibilities.shape[1]
        return (
            labels - n_labels * (labels == n_labels - 1)
            if self.model._constraints.has_background
            else labels
        )

    def plot(self, ax: Any = None) -> Any:
        """Draw the entropy against the number of clusters, and return the axes."""
        from gaussx import plot

        return plot.merging(self, ax=ax)

    def __repr__(self) -> str:
        cells = [["clusters", "entropy", "newly joined"]]
        for n_clusters, clusters in list(self.hierarchy.items())[:_MAX_LEVELS_SHOWN]:
            joined = set(clusters) - set(self.hierarchy.get(n_clusters + 1, clusters))
            names = [str(k) for cluster in joined for k in cluster]
            joined_label = "+".join(names if len(names) <= 10 else [*names[:9], "..."])
            cells.append([str(n_clusters), f"{self.entropies[n_clusters]:.2f}", joined_label])
        title = f"Clusters suggested for {len(self.hierarchy)} components: {self.n_clusters}"
        return f"{title}\n\n{format_text_table(cells)}" + "\n..." * (
            len(self.hierarchy) > _MAX_LEVELS_SHOWN
        )


def merge_components(
    model: MixtureEstimator, X: Any, sample_weight: Any = None
) -> MergedComponents:
    """Join components into clusters, where one cluster needed several components to describe it.

    Each step joins the two clusters whose union most lowers the entropy of the rows' assignments,
    as mclust's ``clustCombi`` does. The density stays as it is.

    Parameters
    ----------
    model : fitted mixture estimator
        It may be of any family.
    X : array-like of shape (N, D)
        The rows, usually those of the fit. Draws from the model replace those with missing cells.
    sample_weight : array-like of shape (N,), optional
        A weight of 2 counts as a repeated row.

    Returns
    -------
    MergedComponents

    References
    ----------
    J.-P. Baudry, A. E. Raftery, G. Celeux, K. Lo and R. Gottardo (2010), Combining mixture
    components for clustering, *Journal of Computational and Graphical Statistics* 19, 332-353.
    """
    if not isinstance(model, MixtureEstimator):
        raise TypeError(f"model must be a fitted mixture estimator, not {type(model).__name__}.")
    X, sample_weight = align_row_arguments(X, sample_weight=sample_weight)
    values = model._read_rows(X)
    values, weights = _replace_incomplete_rows(model, values, sample_weight)
    log_densities = model.score_samples(values)
    responsibilities = np.array(
        model.predict_proba(values).T[: len(model.weights_)], np.float64, order="C"
    )
    n_components, component_sizes = len(responsibilities), responsibilities @ weights

    def compute_gains(k: int, others: list[int]) -> list[float]:
        return [
            float(_compute_entropy_decrease(responsibilities[k], responsibilities[other]) @ weights)
            for other in others
        ]

    gains = np.full((n_components, n_components), -np.inf)
    for k in range(n_components):
        gains[k, :k] = gains[:k, k] = compute_gains(k, list(range(k)))
    overlaps = gains > _MIN_OVERLAP * _compute_entropy_decrease(
        component_sizes[:, None], component_sizes
    )
    # An empty component, as in a variational fit, does not count as a cluster.
    occupied = component_sizes >= 0.5 * weights.sum() / max(np.count_nonzero(weights), 1)

    clusters: dict[int, tuple[int, ...]] = {k: (k,) for k in range(n_components)}
    hierarchy, entropies, suggested = {}, {}, 0
    while True:
        hierarchy[len(clusters)] = list(clusters.values())
        entropy = sum(scipy.special.entr(responsibilities[k]) @ weights for k in clusters)
        entropies[len(clusters)] = max(float(entropy), 0.0)
        if len(clusters) == 1:
            break
        empty = [k for k in clusters if not occupied[k]]
        target, removed = divmod(int(gains.argmax()), n_components)
        if empty:
            target, removed = sorted((empty[0], int(gains[empty[0]].argmax())))
        elif not suggested and (
            not overlaps[np.ix_(clusters[target], clusters[removed])].any()
            or _has_valley(responsibilities[[target, removed]], weights, log_densities)
        ):
            suggested = len(clusters)
        if not occupied[target] or not occupied[removed]:
            # An empty component must not bridge the clusters on either side of it.
            empty_components = clusters[removed if occupied[target] else target]
            overlaps[empty_components, :] = overlaps[:, empty_components] = False
        clusters[target] = tuple(sorted(clusters[target] + clusters.pop(removed)))
        responsibilities[target] += responsibilities[removed]
        occupied[target] |= occupied[removed]
        gains[removed] = gains[:, removed] = -np.inf
        others = [k for k in clusters if k != target]
        gains[target, others] = gains[others, target] = compute_gains(target, others)
    return MergedComponents(
        copy.copy(model),
        dict(sorted(hierarchy.items())),
        dict(sorted(entropies.items())),
        suggested or 1,
    )


def _replace_incomplete_rows(
    model: MixtureEstimator, values: Reals, sample_weight: Any
) -> tuple[Reals, Floats]:
    """Return rows and weights. A missing cell could make even distant clusters seem to overlap."""
    weights = get_weights(Rows(values, as_weights(sample_weight, len(values))))
    if not model._check_finite(values, model._get_input_columns()[1]):
        return values, weights
    is_missing = np.isnan(values)
    is_complete, n_draws = ~is_missing.any(axis=1), _DRAWS_PER_COMPONENT * len(model.weights_)
    draw_weight = weights[~is_complete & ~is_missing.all(axis=1)].sum() / n_draws
    return (
        np.vstack([values[is_complete], model.sample(n_draws, rng=0)[0]]),
        np.append(weights[is_complete], np.full(n_draws, draw_weight)),
    )


def _has_valley(responsibilities: Floats, weights: Floats, log_densities: Floats) -> bool:
    """Return True if the density is low in the rows that two clusters share.

    Overlap alone would join two modes through a light component that spans both.
    """
    is_finite = np.isfinite(log_densities)
    # The square discounts the rows of one mode in which the other cluster has only a tail.
    boundary = responsibilities.prod(axis=0) ** 2
    row_weights = (np.vstack([responsibilities, boundary]) * weights)[:, is_finite]
    *cluster_levels, boundary_level = (
        row_weights @ log_densities[is_finite] / row_weights.sum(axis=1)
    )
    return bool(min(cluster_levels) - boundary_level > _MAX_VALLEY_DEPTH)


def _compute_entropy_decrease(first: Reals, second: Reals) -> Floats:
    """Return the decrease in entropy when two responsibilities are merged."""
    entr = scipy.special.entr
    return np.asarray(entr(first) + entr(second) - entr(first + second))
