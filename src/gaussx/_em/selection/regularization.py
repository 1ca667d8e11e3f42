"""Regularized discriminant analysis (Friedman 1989), in a form that is free of units."""

from collections.abc import Sequence

import numpy as np

from gaussx._core.arrays import Floats
from gaussx._core.moments import broadcast_per_component, get_diagonals
from gaussx._core.simd import Components, GaussianMStep, Moments, Rows
from gaussx._core.special import SMALLEST_NORMAL
from gaussx._data.rows import get_weights
from gaussx._em.families.base import Family
from gaussx._em.tied import AnyMoments, TiedMoments, estimate_components

POOLING_WEIGHTS = (0.0, 0.003, 0.05, 0.3, 0.7, 1.0)
"""The weights that the pooled covariance can have in each component's."""
RIDGE_WEIGHTS = (0.0, 0.002, 0.02, 0.15, 0.6)
"""The same for the pooled variances alone, scaled to the component's size."""
_MIN_TARGET_FRACTION = 1e-4
"""A column that is constant in each component gets this fraction of its variance as a target."""


def get_regularization_grids(family: Family) -> list[tuple[float, ...]]:
    """Return the pooling and ridge weights that would change a covariance of `family`."""
    structure = family.structure
    return [
        POOLING_WEIGHTS if family.n_components > 1 and "V" in structure.code else (0.0,),
        RIDGE_WEIGHTS if family.ridge is None and not structure.spherical else (0.0,),
    ]


def compute_kurtosis_ratios(groups: Sequence[Rows]) -> Floats:
    """Return each column's kurtosis about the means of `groups`, over a Gaussian's, or 1.

    Times the variance, this is the squared size of the deviations that make up the variance. The
    variance alone understates those of a column that is mostly constant, such as a rare word.
    """
    sums = np.zeros((3, groups[0].n_columns))
    extents = np.fmax.reduce([np.fmax.reduce(np.abs(rows.values), initial=0) for rows in groups])
    for rows in groups:
        weights, is_observed = get_weights(rows), ~np.isnan(rows.values)
        values = np.where(is_observed, rows.values, 0) / np.where(extents > 0, extents, 1)
        totals = weights @ is_observed
        squares = np.square(values - weights @ values / np.where(totals > 0, totals, 1))
        squares *= is_observed
        sums += totals, weights @ squares, weights @ np.square(squares)
    totals, second, fourth = sums
    return np.maximum(totals * fourth / np.maximum(3 * second**2, SMALLEST_NORMAL), 1)


class Regularizer:
    """Blends the scatters of `moments` with their pooled covariance and its diagonal.

    `kurtosis_ratios` weight the columns in that diagonal: see `compute_kurtosis_ratios`.
    """

    def __init__(self, moments: AnyMoments, kurtosis_ratios: Floats | float = 1) -> None:
        self.moments, weights, means = moments, moments.weights, moments.means
        self.counts, total = broadcast_per_component(weights, moments.scatters), weights.sum()
        self.pooled = moments.scatters.sum(axis=0, keepdims=True) / total
        between = weights @ np.square(means - weights @ means / total) / total
        self.target = (
            kurtosis_ratios * get_diagonals(self.pooled)[0] + _MIN_TARGET_FRACTION * between
        )
        varies = self.target > 0
        self.volume_weights = varies / np.where(varies, self.target * varies.sum(), 1)
        # One row has no spread of its own.
        self.min_pooling = np.clip(2 - self.counts, 0, 1)
        if isinstance(moments, TiedMoments):
            self.counts = (self.counts * (1 + self.min_pooling)).sum(axis=0, keepdims=True)
            self.min_pooling = np.ones_like(self.counts)

    def regularize_moments(self, pooling: float, ridge: float) -> Moments:
        scatters = self._regularize_scatters(pooling, ridge)
        return Moments(self.moments.weights, self.moments.means, scatters)

    def estimate_components(
        self, m_step: GaussianMStep, pooling: float, ridge: float, scale: float
    ) -> Components:
        """Estimate components whose matrices are `scale` times the blended covariances."""
        scatters = self._regularize_scatters(pooling, ridge)
        scatters *= scale
        moments = type(self.moments)(self.moments.weights, self.moments.means, scatters)
        return estimate_components(m_step, moments)

    def _regularize_scatters(self, pooling: float, ridge: float) -> Floats:
        poolings = np.maximum(self.min_pooling, pooling)
        scatters: Floats = (1 - poolings) * self.moments.scatters
        scatters += poolings * self.counts * self.pooled
        if ridge:
            diagonals = scatters.reshape(len(scatters), -1)
            diagonals = diagonals if scatters.ndim == 2 else diagonals[:, :: len(self.target) + 1]
            volumes = diagonals @ self.volume_weights
            scatters *= 1 - ridge
            diagonals += ridge * volumes[:, None] * self.target
        return scatters
