"""Parse and validate covariances, precisions, scales and Cholesky factors.

Validity is checked in correlation form, so that the columns' units do not matter.
"""

import math
from typing import Any, NoReturn

import numpy as np
import scipy

from gaussx._core.arrays import Floats
from gaussx._core.moments import collapse_stack, get_diagonals, to_dense
from gaussx._core.simd import Components
from gaussx._core.special import SMALLEST_NORMAL
from gaussx._data.tables import Names, as_floats, describe_column

UNIT_WEIGHT = np.ones(1)
CORRELATION_TOLERANCE = 1e-6
"""A correlation error up to this is attributed to rounding, possibly in float32."""
_INVERSION_ERROR, _MAX_INVERSION_ERROR = 1e-5, 0.05
"""The correlation error of a float32 inverse per unit of condition number, and at most."""
_RANK_TOLERANCE = 1e-13
"""An eigenvalue of a correlation matrix below this fraction of the largest is rounding error."""
_ROOT_FORMS = ("std", "scale", "cholesky")


def parse_dispersion(
    location: Floats, form: str, dispersion: Any, df: float | None, names: Names
) -> Components:
    """Build one component from `dispersion`, which was passed with the keyword `form`."""
    values, n_columns = as_floats(dispersion, form), location.size
    shapes: list[tuple[int, ...]] = [(), (n_columns,), (n_columns, n_columns)]
    shapes = shapes[: 1 if location.ndim == 0 else 2 if form in ("std", "scale") else 3]
    if values.shape not in shapes:
        raise ValueError(
            f"{form} must have shape {' or '.join(map(str, shapes))} to match a location of shape "
            f"{location.shape}, not {values.shape}."
        )
    if values.ndim == 0:
        values = values.repeat(n_columns)
    means, dfs = location.reshape(1, n_columns), None if df is None else [df]
    if values.ndim == 2 and form == "precision":
        values = compute_triangular_factors(
            invert_lower_triangular(factorize_matrix(values, form, names, means).factors[0]).T
        )
    elif values.ndim == 2 and form != "cholesky":
        symmetric = symmetrize_matrices(values, form)
        kernel = Components(UNIT_WEIGHT, means, symmetric[None], dfs)
        if not kernel.floored:
            return kernel
        _check_diagonal(values, form, names, allow_zero=True)
        values = compute_semidefinite_factor(symmetric)
        if not _is_valid_factor(values, symmetric):
            raise _create_indefinite_error(form, kernel.floored_columns[0], names)
    else:
        if _check_diagonal(values, form, names, allow_zero=form != "precision") == 0:
            values, form = values if form in _ROOT_FORMS else np.sqrt(values), "cholesky"
        if values.ndim == 2 and np.triu(values, 1).any():
            raise ValueError("cholesky must be lower triangular. Transpose an upper factor.")
        values = 1 / values if form == "precision" else values
    factored = form in _ROOT_FORMS or values.ndim == 2
    return Components(UNIT_WEIGHT, means, values[None], dfs, None, factored)


def factorize_matrix(
    matrix: Floats, name: str, names: Names, means: Floats, df: list[float] | None = None
) -> Components:
    """Build one component from a square matrix that must be symmetric and positive definite."""
    symmetric = symmetrize_matrices(matrix, name)
    kernel = Components(UNIT_WEIGHT, means, symmetric[None], df)
    if kernel.floored:
        _check_diagonal(matrix, name, names)
        column = kernel.floored_columns[0]
        explained = math.hypot(*kernel.factors[0, column, :column])
        if explained > (1 + CORRELATION_TOLERANCE) * math.sqrt(matrix[column, column]):
            raise _create_indefinite_error(name, column, names)
        raise ValueError(f"{name} is singular: {describe_dependence(kernel, names)}.")
    return kernel


def _create_indefinite_error(name: str, column: int, names: Names) -> ValueError:
    return ValueError(
        f"{name} is not positive definite: the correlations of {describe_column(column, names)} "
        "with the other columns are inconsistent."
    )


def compute_semidefinite_factor(matrix: Floats) -> Floats:
    """Return a Cholesky factor, which has a zero on its diagonal if the matrix is singular."""
    scales = np.sqrt(matrix.diagonal())
    divisors = np.where(scales > 0, scales, 1)
    variances, axes = np.linalg.eigh(matrix / divisors / divisors[:, None])
    variances[variances <= _RANK_TOLERANCE * variances[-1]] = 0
    factor = compute_triangular_factors((axes * np.sqrt(variances))[:, ::-1])
    return np.where(np.abs(factor) > _RANK_TOLERANCE, factor, 0) * scales[:, None]


def _is_valid_factor(factor: Floats, matrix: Floats) -> bool:
    scales = np.sqrt(matrix.diagonal())
    return bool(
        (
            np.abs(factor @ factor.T - matrix) <= CORRELATION_TOLERANCE * np.outer(scales, scales)
        ).all()
    )


def is_singular(kernel: Components) -> bool:
    return kernel.covariances is None and not get_diagonals(kernel.factors).all()


def require_density(kernel: Components, names: Names, name: str = "The covariance") -> Components:
    """Return the components, unless one is confined to a subspace and so has no density."""
    if not is_singular(kernel):
        return kernel
    factor = to_dense(kernel.factors[[get_diagonals(kernel.factors).min(axis=1).argmin()]])[0]
    column = int(np.argmax(factor.diagonal() == 0))
    reason = f"{describe_column(column, names)} is constant"
    if factor[column].any():
        reason = _describe_dependent_column(factor, column, names)
    raise ValueError(f"{name} is singular: {reason}. Such a distribution has no density.")


def has_precisions(kernel: Components) -> bool:
    """Return True if the precisions, needed to marginalize missing values, fit in float64."""
    factors = collapse_stack(kernel.factors)
    if (smallest := get_diagonals(factors).min()) == 0 or kernel.diagonal:
        return bool(smallest)
    if smallest > 1e-100 and np.abs(factors).max() < 1e100:
        return True
    precisions = get_diagonals(kernel.precisions)
    return bool(SMALLEST_NORMAL < precisions.min() <= precisions.max() < math.inf)


def raise_missing_values_error(kernel: Components) -> NoReturn:
    require_density(kernel, None)
    raise ValueError(
        "Missing values cannot be marginalized, because the inverse covariance is beyond the "
        "range of float64. Rescale the columns."
    )


def ensure_positive_definite(state: dict[str, Any]) -> dict[str, Any]:
    """Apply the variance floor to a saved, nearly singular matrix that rounding would reject."""
    for form in ("cov", "shape", "scale", "inverse_scale"):
        matrix = state.get(form)
        if isinstance(matrix, np.ndarray) and matrix.shape == matrix.shape[:1] * 2 and matrix.ndim:
            origin = np.zeros((1, len(matrix)))
            floored = Components(UNIT_WEIGHT, origin, matrix[None]).covariances[0]
            if np.all(floored.diagonal() <= (1 + CORRELATION_TOLERANCE) * matrix.diagonal()):
                return state | {form: floored}
    return state


def _check_diagonal(values: Floats, name: str, names: Names, allow_zero: bool = False) -> float:
    """Return the smallest diagonal entry. Raise ValueError for a negative or too small one."""
    diagonal = values if values.ndim == 1 else values.diagonal()
    if (smallest := float(diagonal[diagonal.argmin()])) >= SMALLEST_NORMAL:
        return smallest
    invalid = (diagonal < SMALLEST_NORMAL) & ((diagonal != 0) | (not allow_zero))
    if invalid[column := int(invalid.argmax())]:
        problem = "is singular" if diagonal[column] >= 0 else "is negative"
        location = f" for {describe_column(column, names)}" if len(diagonal) > 1 else ""
        raise ValueError(
            f"{name} {problem}: it must be positive{location}, not {diagonal[column]:g}."
        )
    return smallest


def symmetrize_matrices(matrices: Floats, name: str) -> Floats:
    """Average `matrices` with their transposes. Raise if the asymmetry exceeds rounding error."""
    transposed = matrices.swapaxes(-1, -2)
    if matrices.tobytes() == transposed.tobytes():
        return matrices
    with np.errstate(invalid="ignore", over="ignore"):
        roots = np.sqrt(np.abs(np.diagonal(matrices, axis1=-2, axis2=-1)))
        scales, differences = roots[..., :, None] * roots[..., None, :], abs(transposed - matrices)
        symmetric = matrices / 2 + transposed / 2
        asymmetric = differences > CORRELATION_TOLERANCE * scales
        if asymmetric.any() and name.startswith("precision") and scales.all():
            asymmetric &= differences > _estimate_inversion_errors(symmetric / scales) * scales
        if not asymmetric.any():
            return symmetric
    cell = np.argwhere(asymmetric)[0].tolist()
    transposed_cell = [*cell[:-2], cell[-1], cell[-2]]
    raise ValueError(
        f"{name} is not symmetric: {name}{cell} is {matrices[tuple(cell)]:g} but "
        f"{name}{transposed_cell} is {matrices[tuple(transposed_cell)]:g}."
    )


def _estimate_inversion_errors(correlations: Floats) -> Floats:
    """Bound the error of each float32 inverse, which grows with its condition number."""
    conditions = np.linalg.cond(np.clip(correlations, -1, 1))[..., None, None]
    return np.asarray(np.fmin(_INVERSION_ERROR * conditions, _MAX_INVERSION_ERROR))


def describe_dependence(kernel: Components, names: Names) -> str:
    """Describe the first linearly dependent column, and the columns that it depends on."""
    return _describe_dependent_column(kernel.factors[0], kernel.floored_columns[0], names)


def _describe_dependent_column(factor: Floats, column: int, names: Names) -> str:
    factor = factor[: column + 1, : column + 1]
    factor = factor / np.hypot.reduce(factor, axis=1, keepdims=True)
    coefficients = np.abs(
        factor[column, :column] @ invert_lower_triangular(factor[:column, :column])
    )
    dependencies = [
        describe_column(int(j), names) for j in np.flatnonzero(coefficients > CORRELATION_TOLERANCE)
    ]
    formatted = ", ".join(dependencies[:5]) + (
        f" and {len(dependencies) - 5} more" if dependencies[5:] else ""
    )
    return f"{describe_column(column, names)} is a linear function of {formatted}"


def invert_lower_triangular(factor: Floats) -> Floats:
    """Invert a lower triangular matrix."""
    return np.asarray(scipy.linalg.lapack.dtrtri(factor.T)[0].T)


def compute_triangular_factors(roots: Floats) -> Floats:
    """Return the Cholesky factor of each `root @ root.T` without forming that product."""
    # mode="raw" has the factors in its lower triangle, and is much faster for small matrices.
    raw = np.linalg.qr(roots.swapaxes(-1, -2), mode="raw")[0][..., : roots.shape[-2]]
    rows, columns = np.arange(raw.shape[-2])[:, None], np.arange(raw.shape[-1])
    signs = np.copysign(1, raw.diagonal(0, -2, -1))[..., None, :]
    return np.where(rows >= columns, raw * signs + 0.0, 0.0)
