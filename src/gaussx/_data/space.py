"""Distances between rows, in a metric that does not depend on the columns' units."""

import numpy as np

from gaussx._core.arrays import Floats
from gaussx._core.moments import compute_moments
from gaussx._core.scoring import compute_cell_posteriors
from gaussx._core.simd import Components, Rows, StandardizedRows
from gaussx._data.errors import compute_error_variances, compute_reliability
from gaussx._data.rows import downsample_rows

_MAX_IMPUTED_COLUMNS = 128
"""With more, a full covariance would cost more than the diagonal fit that it may serve."""
_MAX_IMPUTATION_ROWS, _IMPUTATION_ITERATIONS = 4096, 8


def create_space(rows: Rows, origin: Floats, scales: Floats) -> StandardizedRows:
    """Standardize `rows`. Missing values are imputed, and noisy values shrink towards `origin`."""
    if rows.missing and not rows.imprecise and 1 < rows.n_columns <= _MAX_IMPUTED_COLUMNS:
        rows = _impute_by_regression(rows, origin, scales)
    if rows.errors is None:
        return StandardizedRows(rows, origin, scales)
    reliabilities = compute_reliability(compute_error_variances(rows.errors), np.square(scales))
    return StandardizedRows(rows, origin, scales, np.ascontiguousarray(reliabilities))


def _impute_by_regression(rows: Rows, origin: Floats, scales: Floats) -> Rows:
    """Fill the missing cells with their conditional means under one Gaussian.

    Among correlated columns, a column's mean would move a row far from every cluster.
    """
    training = downsample_rows(rows.replace(labels=None), _MAX_IMPUTATION_ROWS)
    diagonal = np.diag(np.square(scales))[None]
    shrinkage = rows.n_columns / (rows.n_columns + training.n_rows)
    gaussian = Components([1.0], origin[None], diagonal)
    for _ in range(_IMPUTATION_ITERATIONS):
        moments = compute_moments(gaussian, training, False)
        covariance = (1 - shrinkage) / moments.total * moments.scatters + shrinkage * diagonal
        gaussian = Components([1.0], moments.means, covariance)
    return rows.replace(values=compute_cell_posteriors(gaussian, rows.values)[0], missing=False)


def create_partition(means: Floats, scales: Floats) -> Components:
    """Return components whose hard assignment of rows is to the nearest mean."""
    factors = scales[None].repeat(len(means), axis=0)
    return Components(np.ones(len(means)), means, factors, factored=True)
