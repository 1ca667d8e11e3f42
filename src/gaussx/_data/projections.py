"""Find the few directions that hold clusters, in a way that does not depend on the columns' units.

Standardizing shrinks exactly those directions, since clusters inflate their variance. Noise is
close to Gaussian, so a projection is weighted by its negentropy (Huber 1985).
"""

import math
from statistics import NormalDist

import numpy as np

from gaussx._core.arrays import Floats
from gaussx._core.moments import compute_column_moments
from gaussx._core.scoring import map_rows
from gaussx._core.simd import Rows, StandardizedRows
from gaussx._data.rows import get_weights

MAX_TESTED_ROWS = 2048
MAX_ROTATED_COLUMNS = 128
"""Those rows do not determine more axes. LAPACK would also start threads that ignore Ctrl-C."""
CHANCE_NEGENTROPY = 1.5
"""Gaussian noise stays below this, divided by the square root of the number of rows."""
MIN_NEGENTROPY = 0.05
"""Below this in every direction, another start is not worth its time."""
MAX_NON_GAUSSIAN_FRACTION = 0.5
"""If more of the columns are not Gaussian, there is too little noise to hide clusters."""
_STANDARD_NORMAL = NormalDist()
_MIN_RELATIVE_SPACING = 0.05
"""Limits the weight of a projection with tied values."""
_MIN_STD = 0.05
"""A projection with less spread is constant but for rounding error."""
_MIN_AXIS_VARIANCE = 1e-12
"""Keeps the rounding error of dependent columns from being scaled up to a variance of 1."""


def project_on_clusters(space: StandardizedRows, rotates: bool) -> StandardizedRows | None:
    """Return the rows in a metric that ignores noise, or None if no direction stands out.

    The directions are the columns and, if `rotates`, the principal axes and the decorrelated
    columns.
    """
    if space.rows.n_rows < 2:
        return None
    tested = _draw_tested_points(space)
    points, negentropies = space.points, _estimate_negentropies(tested)
    if np.count_nonzero(negentropies) > MAX_NON_GAUSSIAN_FRACTION * len(negentropies):
        return None
    if rotates and tested.shape[1] <= MAX_ROTATED_COLUMNS:
        directions = _find_rotated_directions(tested)
        negentropies = np.append(
            negentropies, _estimate_negentropies(_project_points(tested, directions))
        )
        points = np.hstack((points, _project_points(points, directions)))
    if negentropies.max() < MIN_NEGENTROPY:
        return None
    # With separated clusters, this is their standard deviation between, over that within.
    scales = np.sqrt(np.expm1(2 * negentropies))
    selected = np.argsort(-scales, kind="stable")[: tested.shape[1]]
    return space.with_points(points.take(selected, axis=1) * scales[selected])


def _draw_tested_points(space: StandardizedRows) -> Floats:
    """Return points of equal weight, with Gaussian noise in the missing cells."""
    rows = space.rows
    n_rows, cumulative_weights = min(rows.n_rows, MAX_TESTED_ROWS), get_weights(rows).cumsum()
    indices = cumulative_weights.searchsorted(
        (np.arange(n_rows) + 0.5) * (cumulative_weights[-1] / n_rows)
    )
    points: Floats = space.points[indices]
    if rows.missing:
        is_missing = np.isnan(rows.values[indices])
        points[is_missing] = np.random.default_rng(0).normal(size=is_missing.sum())
    return points


def _find_rotated_directions(points: Floats) -> Floats:
    """Return, as rows, directions along which `points` have a variance of at most 1."""
    scatter = compute_column_moments(Rows(points)).scatters[0]
    variances, axes = np.linalg.eigh(scatter / len(points))
    scales = np.maximum(variances, _MIN_AXIS_VARIANCE) ** -0.5
    whitener = (axes * scales).T
    return np.vstack((whitener, _project_points(axes, whitener.T)))


def _project_points(points: Floats, directions: Floats) -> Floats:
    # The threads of a BLAS would keep spinning during the search that follows.
    return map_rows(points, np.zeros(points.shape[1]), directions, np.zeros(len(directions)))[0]


def _estimate_negentropies(points: Floats) -> Floats:
    """Return each column's negentropy beyond chance, from its quantiles (Vasicek 1976)."""
    n_rows = len(points)
    step = max(math.isqrt(n_rows) // 2, 1)
    ranks = range((n_rows - 1) % step // 2, n_rows, step)
    expected = [_STANDARD_NORMAL.inv_cdf((rank + 0.5) / n_rows) for rank in ranks]
    columns = points.T.copy()
    columns.sort()
    stds = columns.std(axis=1)
    spacings = np.diff(columns[:, ranks.start :: step]) / np.maximum(stds, _MIN_STD)[:, None]
    ratios = spacings / np.diff(expected)
    negentropies = -np.log(np.maximum(ratios, _MIN_RELATIVE_SPACING)).mean(axis=1)
    bias_and_chance = 0.5 / step + CHANCE_NEGENTROPY / math.sqrt(n_rows)
    return np.where(stds < _MIN_STD, 0, np.maximum(negentropies - bias_and_chance, 0))
