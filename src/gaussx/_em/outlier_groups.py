"""Find the components of a mixture that are groups of outliers."""

import numpy as np

from gaussx._core.arrays import Floats, Reals

MIN_GROUP_ROWS = 3
"""A component of up to this many rows is a group of outliers, however low the contamination."""
_SMALL_SIZE_RATIO = 0.5
"""A component below this fraction of the mean size is small."""
_SMALL_TOTAL_RATIO = 2
"""Small components are outliers while they hold up to this multiple of the contamination."""
_MAX_OVERLAP = 0.01
"""Components that share less than this fraction of the smaller one's rows are separate."""
_STANDARD_ERRORS = 3
"""A group may exceed the contamination by this many standard errors."""
_MINORITY_RATIO = 0.85


def find_outlier_components(
    responsibilities: Floats, weights: Reals, row_counts: Floats, contamination: float
) -> Reals:
    """Return a mask of the small components, and of the distant minorities within `contamination`.

    `row_counts` are the components' sizes. The `responsibilities` and `weights` of a sample of rows
    show how they overlap.
    """
    expected_rows = contamination * row_counts.sum()
    max_small_rows = max(_SMALL_TOTAL_RATIO * expected_rows, MIN_GROUP_ROWS + 0.5)
    is_small = _select_smallest(row_counts, max_small_rows) & (
        row_counts < _SMALL_SIZE_RATIO * row_counts.mean()
    )
    groups = _group_overlapping(responsibilities, weights)
    sizes = np.bincount(groups, row_counts)
    # A group about as large as the largest is a cluster, however high the contamination.
    is_minority = sizes < _MINORITY_RATIO * sizes.max()
    max_rows = expected_rows + _STANDARD_ERRORS * np.sqrt(expected_rows * (1 - contamination))
    is_outlier = is_small | (is_minority & _select_smallest(sizes, max_rows))[groups]
    return is_small if is_outlier.all() else np.asarray(is_outlier)


def _select_smallest(sizes: Reals, max_total: float) -> Reals:
    order = sizes.argsort(kind="stable")
    return np.asarray((sizes[order].cumsum() <= max_total)[order.argsort()])


def _group_overlapping(responsibilities: Floats, weights: Reals) -> Reals:
    """Label each component with the lowest index that a chain of overlaps connects it to."""
    shared = np.einsum("n,nk,nl->kl", weights, responsibilities, responsibilities)
    sizes = shared.sum(axis=0)
    overlaps = shared >= _MAX_OVERLAP * np.minimum.outer(sizes, sizes)
    groups = np.arange(len(sizes))
    for _ in range(len(sizes)):
        groups = np.where(overlaps, groups, groups[:, None]).min(axis=1)
    return groups
