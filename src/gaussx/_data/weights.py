"""The sample size that a set of sample weights represents."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from gaussx._core.arrays import Floats
from gaussx._core.checks import check_choice
from gaussx._core.simd import Rows

WEIGHT_TYPES = ("auto", "counts", "relative")

_EDGE_TOLERANCE = 1e-12
"""Relative tolerance within which the edges of adjacent bins are equal."""


class WeightStatistics(NamedTuple):
    """Statistics of the positive weights, from which the sample size is derived."""

    n_rows: int
    total: float
    effective_rows: float
    """Kish's sample size: the squared sum of the weights over the sum of their squares."""
    are_integers: bool
    is_histogram: bool
    """Whether the weights are the heights of a histogram. Not checked for integer weights."""

    @classmethod
    def from_rows(cls, rows: Rows) -> "WeightStatistics":
        if rows.weights is None:
            return cls(rows.n_rows, rows.n_rows, rows.n_rows, True, True)
        weights = rows.weights[rows.weights > 0]
        with np.errstate(over="ignore"):
            total = float(weights.sum())
        if not 0 < total < math.inf:
            return cls(len(weights), total, 0.0, True, True)
        effective_rows = 1 / float(np.square(weights / total).sum())
        are_integers = bool((weights == np.floor(weights)).all())
        is_histogram = rows.bounds is not None and (are_integers or _are_bins(rows.bounds))
        return cls(len(weights), total, effective_rows, are_integers, is_histogram)

    @classmethod
    def from_parts(cls, parts: Iterable["WeightStatistics"]) -> "WeightStatistics":
        parts = [part for part in parts if part.n_rows]
        if not 0 < (total := sum(part.total for part in parts)) < math.inf:
            raise ValueError(
                f"X must have rows, and sample_weight a finite sum above zero, not {total:g}."
            )
        if len(parts) == 1:
            return parts[0]
        return cls(
            sum(part.n_rows for part in parts),
            total,
            1 / sum((part.total / total) ** 2 / part.effective_rows for part in parts),
            all(part.are_integers for part in parts),
            all(part.is_histogram for part in parts),
        )

    def are_counts(self, weight_type: str | None) -> bool:
        if weight_type is None:
            return False
        if check_choice(weight_type, "weight_type", WEIGHT_TYPES) == "auto":
            return self.are_integers or (self.is_histogram and self.total > self.n_rows)
        return weight_type == "counts"

    def compute_scale_factor(self, weight_type: str | None) -> float:
        """Return the factor that makes the weights sum to the sample size.

        `weight_type=None` means relative weights that are already scaled.
        """
        if weight_type is None or self.are_counts(weight_type):
            return 1.0
        return self.effective_rows / self.total


def _are_bins(bounds: Floats) -> bool:
    """Return True if the rows of `bounds` are distinct bins of one grid."""
    if not (bounds[:, 0] < bounds[:, 1]).all() or len(np.unique(bounds, axis=0)) < len(bounds):
        return False
    column_bins = (np.unique(bounds[:, :, column], axis=0) for column in range(bounds.shape[2]))
    return all(
        (
            (bins[1:, 0] >= bins[:-1, 1])
            | np.isclose(bins[1:, 0], bins[:-1, 1], _EDGE_TOLERANCE, 0)
        ).all()
        for bins in column_bins
    )
