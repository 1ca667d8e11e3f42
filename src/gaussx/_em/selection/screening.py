"""Find the classes of a tied classifier for which a search for components would be wasted."""

from collections.abc import Sequence

import numpy as np

from gaussx._core.arrays import Floats
from gaussx._core.simd import Components, Rows
from gaussx._data.rows import get_weights
from gaussx._em.selection.component_count import PENALTY_PER_PARAMETER
from gaussx._em.tied import TiedMoments

_MAX_ROWS_PER_COLUMN = 2
"""A class with more rows can resolve splits that are too subtle for these tests."""
_MIN_ROWS_PER_COLUMN = 0.25
"""A class with fewer rows is not searched, as its own covariance is mostly undetermined."""
_MAX_SPLIT_FRACTION = 0.85
"""A split that explains more of a variance shows two modes. That of a Gaussian explains 2 / pi."""


def find_unimodal_classes(
    classes: Sequence[Rows], moments: TiedMoments, indices: list[int]
) -> list[int]:
    """Return those of `indices` whose classes are too compact for a second mean to pay its penalty.

    A split gains at most half the largest eigenvalue of the class's whitened scatter, and noise
    alone gives (sqrt(rows) + sqrt(D))**2. The tied covariance absorbs a split that many classes
    share, so each class's principal component is also tested for two modes.
    """
    n_columns, dof = moments.means.shape[1], moments.weights.sum() - len(classes)
    ratios = {k: classes[k].n_rows / n_columns for k in indices}
    unimodal = [k for k in indices if ratios[k] < _MIN_ROWS_PER_COLUMN]
    indices = [k for k in indices if _MIN_ROWS_PER_COLUMN <= ratios[k] <= _MAX_ROWS_PER_COLUMN]
    if not indices or dof - moments.weights[indices].max() <= n_columns:
        return unimodal
    pooled = Components([1.0], moments.means[:1], moments.scatters)
    whitener = np.linalg.inv(pooled.factors[0]).T
    scales = np.sqrt(pooled.covariances[0].diagonal())
    for k in indices:
        rows, weight = classes[k], moments.weights[k]
        residuals = rows.values - moments.means[k]
        whitened = residuals @ whitener * np.sqrt(get_weights(rows))[:, None]
        # The class's largest fraction of any direction's scatter. Its odds leave the class out.
        fraction = np.linalg.eigvalsh(whitened @ whitened.T)[-1]
        limit = (weight**0.5 + n_columns**0.5) ** 2 + 2 * PENALTY_PER_PARAMETER * n_columns
        is_compact = fraction * (dof - weight + 1) < limit * (1 - fraction)
        if is_compact and _compute_split_fraction(residuals / scales) < _MAX_SPLIT_FRACTION:
            unimodal.append(k)
    return unimodal


def _compute_split_fraction(values: Floats) -> float:
    """Return the fraction of the first principal component's variance that one split explains."""
    centered, n_rows = values - values.mean(axis=0), len(values)
    scores = np.sort(np.linalg.eigh(centered @ centered.T)[1][:, -1])
    n_lower = np.arange(1, n_rows)
    return float((scores.cumsum()[:-1] ** 2 * n_rows / (n_lower * (n_rows - n_lower))).max())
