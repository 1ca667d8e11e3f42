"""The Cholesky factors of a batch of covariances, which broadcast against its means."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import NoReturn

import numpy as np

from gaussx._core.arrays import Floats, Reals
from gaussx._core.memory import require_memory
from gaussx._core.simd import Rows, kernels
from gaussx._core.special import SMALLEST_NORMAL
from gaussx._core.threads import map_blocks
from gaussx._data.tables import as_floats, is_all_finite
from gaussx.distributions._parts.covariance_validation import (
    CORRELATION_TOLERANCE,
    factorize_matrix,
    parse_dispersion,
)

_ENTRY_SECONDS = 5e-10
"""Estimated time to read one entry of a factor."""
_FACTORIZATION_PASSES = 6
"""A factorization takes about as long as this many reads of the matrix."""


def format_index(flat_index: int, shape: tuple[int, ...]) -> str:
    """Return a position in an array of `shape` as a subscript, such as "[2, 0]"."""
    return str([int(i) for i in np.unravel_index(flat_index, shape)]) if shape else ""


def require_finite(values: Reals, name: str) -> None:
    """Raise an error with the index of the first value that is not finite."""
    if not is_all_finite(values):
        index = int(np.isfinite(values).argmin())
        raise ValueError(
            f"{name} must be finite, but {name}{format_index(index, values.shape)} is "
            f"{values.flat[index]}."
        )


class DiagonalFactors:
    """Factors of diagonal covariances. `values` are the standard deviations, of shape (..., D)."""

    keyword = "std"

    def __init__(self, values: Floats) -> None:
        self.values = self.scales = self.diagonals = values
        self.shape = values.shape[:-1]

    @cached_property
    def log_determinants(self) -> Floats:
        """Those of the covariances."""
        return np.asarray(2 * np.einsum("...j->...", np.log(self.values)))

    @property
    def matrices(self) -> Floats:
        """The factors, of shape (..., D, D)."""
        n_columns = self.values.shape[-1]
        require_memory(self.values.size * n_columns, "A matrix for each member", "Use std.")
        return np.asarray(self.values[..., None] * np.eye(n_columns))

    def whiten_vectors(self, vectors: Floats) -> Floats:
        """Multiply `vectors` by the inverse factors."""
        return vectors / self.values

    def transform_vectors(self, vectors: Floats) -> Floats:
        """Multiply `vectors` by the factors."""
        return vectors * self.values


class TriangularFactors:
    """Lower triangular factors, which a `FactorBatch` stores across the lanes of vectors.

    `get_matrices(block)` returns a slice of the flattened batch, of at most `block_size`
    covariances or, if `name` is "cholesky", factors.
    """

    keyword = "cholesky"

    def __init__(
        self,
        shape: tuple[int, ...],
        n_columns: int,
        get_matrices: Callable[[slice], Reals],
        name: str,
        block_size: int,
    ) -> None:
        n_factors, lanes = math.prod(shape), kernels.VECTOR_LANES
        require_memory(
            (n_factors // 2 + 2 * lanes) * n_columns**2, "A batch this large", "Use fewer members."
        )
        self.shape, self.n_columns = shape, n_columns
        self._kernel = kernel = kernels.FactorBatch(n_factors, n_columns)
        block_size += lanes - block_size % lanes

        def factorize_range(start: int, stop: int) -> int:
            for first in range(start, stop, block_size):
                matrices = get_matrices(slice(first, min(first + block_size, stop)))
                rows = Rows(matrices.reshape(len(matrices), -1))
                index = kernel.set_matrices(first, rows, name == "cholesky", CORRELATION_TOLERANCE)
                if index >= 0:
                    return index
            return -1

        seconds = _FACTORIZATION_PASSES * _ENTRY_SECONDS * n_columns**2
        for index in map_blocks(factorize_range, n_factors, seconds):
            if index >= 0:
                matrix = get_matrices(slice(index, index + 1))[0]
                _raise_invalid_matrix_error(matrix, name, format_index(index, shape))
        self.log_determinants = kernel.log_determinants.reshape(shape)

    @classmethod
    def from_matrices(cls, matrices: Reals, name: str) -> "TriangularFactors":
        """Validate and factorize an array of shape (..., D, D)."""
        flat = matrices.reshape(-1, *matrices.shape[-2:])
        return cls(matrices.shape[:-2], matrices.shape[-1], flat.__getitem__, name, len(flat))

    @cached_property
    def values(self) -> Floats:
        """The factors, of shape (..., D, D)."""
        return self._kernel.get_factors().reshape(*self.shape, self.n_columns, self.n_columns)

    @property
    def matrices(self) -> Floats:
        """The factors, of shape (..., D, D)."""
        return self.values

    @property
    def diagonals(self) -> Floats:
        """The factors' diagonals, of shape (..., D)."""
        return self.values.diagonal(0, -2, -1)

    @cached_property
    def scales(self) -> Floats:
        """The standard deviations, of shape (..., D)."""
        return np.asarray(np.hypot.reduce(self.values, axis=-1))

    @cached_property
    def inverse_transposes(self) -> Floats:
        """The transposes of the inverse factors, of shape (..., D, D)."""
        n_columns = self.n_columns
        basis = np.eye(n_columns)[:, None].repeat(self._kernel.n_factors, axis=1)
        return self._solve_in_place(basis).swapaxes(0, 1).reshape(*self.shape, n_columns, n_columns)

    def whiten_vectors(self, vectors: Floats) -> Floats:
        """Multiply `vectors`, whose batch axes include `shape`, by the inverse factors.

        The argument may be overwritten.
        """
        n_factors, n_columns = self._kernel.n_factors, self.n_columns
        if n_factors == 1 and vectors.size > n_columns**2:
            # One factor would use one lane, so a matrix product is faster.
            return self._map_by_factor(
                vectors, lambda table: table[:, 0] @ self.inverse_transposes.reshape(n_columns, -1)
            )
        return self._map_by_factor(vectors, self._solve_in_place)

    def transform_vectors(self, vectors: Floats) -> Floats:
        """Multiply `vectors`, whose batch axes include `shape`, by the factors."""
        transposes = self.values.reshape(-1, self.n_columns, self.n_columns).swapaxes(1, 2)
        return self._map_by_factor(
            vectors, lambda table: (table.swapaxes(0, 1) @ transposes).swapaxes(0, 1)
        )

    def _map_by_factor(self, vectors: Floats, function: Callable[[Floats], Floats]) -> Floats:
        """Apply `function` to `vectors` as a table of shape (repeats, factors, D)."""
        if not vectors.size:
            return vectors
        lengths = (1,) * (vectors.ndim - 1 - len(self.shape)) + self.shape
        axes = [*sorted(range(len(lengths)), key=lambda axis: lengths[axis] > 1), len(lengths)]
        ordered = vectors.transpose(axes)
        table = np.ascontiguousarray(ordered).reshape(-1, self._kernel.n_factors, self.n_columns)
        inverse_axes = sorted(range(len(axes)), key=axes.__getitem__)
        return function(table).reshape(ordered.shape).transpose(inverse_axes)

    def _solve_in_place(self, table: Floats) -> Floats:
        map_blocks(
            lambda start, stop: self._kernel.whiten_vectors(table, start, stop),
            self._kernel.n_factors,
            _ENTRY_SECONDS * len(table) * self.n_columns**2,
        )
        return table


Factors = DiagonalFactors | TriangularFactors


def parse_factors(form: str, values: Reals, n_columns: int) -> tuple[Factors, tuple[int, ...]]:
    """Build the factors from `values`, which were passed with the keyword `form`.

    Also return the batch shape of `values`. In that of the factors, a broadcast axis has length 1.
    """
    is_diagonal = form == "std" or values.ndim < 2
    event_shape = values.shape[-1 if is_diagonal else -2 :]
    if event_shape not in (((), (1,), (n_columns,)) if is_diagonal else ((n_columns, n_columns),)):
        expected = f"(..., {n_columns})" if form == "std" else f"(..., {n_columns}, {n_columns})"
        raise ValueError(
            f"{form} must have shape {expected} to match means of {n_columns} column(s), not "
            f"{values.shape}." + " Use std= for independent columns." * (form != "std")
        )
    shape = values.shape[: values.ndim - len(event_shape)]
    strides = values.strides[: len(shape)]
    distinct = values[(*(slice(None if stride else 1) for stride in strides), ...)]
    if is_diagonal:
        return _parse_diagonals(form, distinct, n_columns), shape
    return _parse_matrices(form, distinct), shape


def _parse_diagonals(form: str, values: Reals, n_columns: int) -> DiagonalFactors:
    scales = np.full((*values.shape[:-1], n_columns), values, np.float64)
    if not (is_valid := (scales >= SMALLEST_NORMAL) & (scales < np.inf)).all():
        index = int(is_valid.argmin())
        raise ValueError(
            f"{form} must be positive and finite, but {form}{format_index(index, scales.shape)} "
            f"is {scales.flat[index]:g}."
        )
    exponent = {"cov": 0.5, "precision": -0.5}.get(form)
    return DiagonalFactors(scales**exponent if exponent else scales)


def _parse_matrices(form: str, values: Reals) -> TriangularFactors:
    if form != "precision":
        return TriangularFactors.from_matrices(values, form)
    # In reversed column order, a precision's factor is the inverse transpose of the covariance's.
    try:
        reversed_factors = TriangularFactors.from_matrices(values[..., ::-1, ::-1], form)
    except ValueError:
        # Describe the defect in the caller's column order.
        TriangularFactors.from_matrices(values, form)
        raise
    return TriangularFactors.from_matrices(
        reversed_factors.inverse_transposes[..., ::-1, ::-1], "cholesky"
    )


def _raise_invalid_matrix_error(matrix: Reals, name: str, subscript: str) -> NoReturn:
    """Explain why the kernel rejected `matrix`, in the words of a single Gaussian's error."""
    label, origin = name + subscript, np.zeros(len(matrix))
    values = as_floats(matrix, label)
    if name != "cholesky":
        factorize_matrix(values, label, None, origin[None])
    else:
        try:
            parse_dispersion(origin, name, values, None, None)
        except ValueError as error:
            raise ValueError(str(error).replace(name, label, 1)) from None
    raise ValueError(f"{label} is singular, but every member of a batch must have a density.")
