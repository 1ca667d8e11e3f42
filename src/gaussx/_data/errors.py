"""Measurement errors: a standard deviation per cell, or a covariance per row."""

from typing import Any

import numpy as np

from gaussx._core.arrays import Floats, Reals
from gaussx._core.moments import get_diagonals
from gaussx._core.simd import Rows
from gaussx._core.special import SMALLEST_NORMAL
from gaussx._data.alignment import align_cells
from gaussx._data.rows import get_weights
from gaussx._data.tables import ValidationIssue, as_reals

_CORRELATION_TOLERANCE = 1e-6
"""Tolerance for float32 rounding of a covariance, in units of correlation."""
_N_REWEIGHTING_ITERATIONS = 5
"""Iterations of the reliability-weighted column moments."""
_MIN_VARIANCE_QUANTILE = 0.1
"""This quantile of a column's error variances is a lower bound for its estimated variance."""


def is_shared(errors: Any, n_columns: int) -> bool:
    """Return True if the shape of `errors` broadcasts one value to all rows."""
    shape = np.shape(errors)
    return shape in ((), (n_columns,)) or (len(shape) > 1 and shape[0] == 1)


def attach_errors(rows: Rows, errors: Any, table: Any) -> Rows:
    """Attach `errors` to the `rows` read from `table`. An infinite error marks a missing cell."""
    if rows.bounds is not None:
        raise ValueError("errors cannot be combined with Intervals. Use one or the other.")
    if isinstance(errors, bool | np.bool_):
        raise TypeError(f"errors must be standard deviations or covariances, not {errors}.")
    n_rows, n_columns = rows.n_rows, rows.n_columns
    provided = as_reals(align_cells(errors, table, "errors", n_columns), "errors")
    reshaped = provided[:, None] if provided.shape == (n_rows,) and n_columns == 1 else provided
    full_shape = (n_rows, n_columns, n_columns) if reshaped.ndim == 3 else (n_rows, n_columns)
    allowed_shapes = (full_shape, (1, *full_shape[1:]), (), (n_columns,), (n_rows, 1))
    if reshaped.shape not in allowed_shapes:
        suggestion = {(n_rows,): "errors[:, None]", (n_columns, n_columns): "errors[None]"}.get(
            provided.shape
        )
        raise ValueError(
            f"errors must have shape ({n_rows}, {n_columns}) for a standard deviation in each "
            f"cell, ({n_columns},) for one in each column, or ({n_rows}, {n_columns}, {n_columns}) "
            f"for a covariance in each row, not {provided.shape}."
            + (f" Did you mean {suggestion}?" if suggestion else "")
        )
    cell_errors, values = np.broadcast_to(reshaped, full_shape), rows.values
    if np.isinf(reshaped).any():
        values = np.where(get_diagonals(cell_errors) == np.inf, np.nan, values)
    return rows.replace(values=values, errors=cell_errors)


def compute_error_variances(errors: Reals) -> Reals:
    """Return each cell's variance."""
    with np.errstate(over="ignore"):
        return get_diagonals(errors) if errors.ndim == 3 else np.square(errors, dtype=np.float64)


def find_invalid_errors(rows: Rows) -> ValidationIssue | None:
    """Return the first invalid standard deviation or covariance. Missing cells are ignored."""
    if (errors := rows.errors) is None:
        return None
    diagonal, present = get_diagonals(errors), ~np.isnan(rows.values)
    if (invalid := ~(diagonal >= 0) & present).any():
        row, column = np.argwhere(invalid)[0].tolist()
        message = f"errors must be zero or more, but has {diagonal[row, column]:g} in"
        return ValidationIssue(message, row, column)
    if errors.ndim == 2 or rows.n_columns == 1:
        return None
    pair_present = present[:, :, None] & present[:, None]
    with np.errstate(all="ignore"):
        scales = np.sqrt(diagonal, dtype=np.float64)
        correlations = np.where(pair_present & (errors != 0), errors / scales[:, :, None], 0)
        correlations = np.where(correlations != 0, correlations / scales[:, None], 0)
        is_symmetric = np.abs(correlations - correlations.swapaxes(1, 2)) <= _CORRELATION_TOLERANCE
    if not is_symmetric.all():
        row = int(is_symmetric.all(axis=(1, 2)).argmin())
        return ValidationIssue("errors must be finite, symmetric covariances, but are not in", row)
    correlations += rows.n_columns * _CORRELATION_TOLERANCE * np.eye(rows.n_columns)
    try:
        np.linalg.cholesky(correlations)
    except np.linalg.LinAlgError:
        row = int((np.linalg.eigvalsh(correlations)[:, 0] <= 0).argmax())
        return ValidationIssue(
            "errors must be positive semidefinite covariances, but are not in", row
        )
    return None


def compute_reliable_moments(rows: Rows, variances: Floats) -> tuple[Floats, Floats]:
    """Return column means and variances, downweighting cells with errors above `variances`."""
    assert rows.errors is not None
    present = ~np.isnan(rows.values)
    values, weights = np.where(present, rows.values, 0), get_weights(rows)[:, None] * present
    noise_variances = np.where(present, compute_error_variances(rows.errors), 0)
    min_variances = np.minimum(
        np.quantile(
            np.where(present, noise_variances, np.inf),
            _MIN_VARIANCE_QUANTILE,
            axis=0,
            method="lower",
        ),
        variances,
    )
    for _ in range(_N_REWEIGHTING_ITERATIONS):
        cell_weights = weights * np.square(compute_reliability(noise_variances, variances))
        cell_weights /= np.maximum(cell_weights.sum(axis=0), SMALLEST_NORMAL)
        means = np.einsum("nj,nj->j", cell_weights, values)
        variances = np.maximum(
            np.einsum("nj,nj->j", cell_weights, np.square(values - means)), min_variances
        )
    return means, variances


def compute_reliability(noise_variances: Reals, variances: Floats) -> Floats:
    """Return min(1, variances / noise_variances) for each cell."""
    return np.divide(
        variances,
        noise_variances,
        out=np.ones(noise_variances.shape),
        where=noise_variances > variances,
    )
