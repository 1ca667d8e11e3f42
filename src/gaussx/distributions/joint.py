"""The base class of Gaussians, Student-t's and mixtures: densities and column operations."""

from abc import abstractmethod
from array import array
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy import ndarray
from numpy.typing import ArrayLike

from gaussx._core.arrays import Floats, Reals
from gaussx._core.scoring import Output, score_values
from gaussx._core.simd import Components, kernels
from gaussx._data.alignment import align_labels, align_rows, get_axis_names
from gaussx._data.tables import Names, as_floats, as_reals, get_column_names
from gaussx.distributions._parts.algebra import apply_affine_map, select_columns
from gaussx.distributions._parts.columns import (
    Column,
    as_points,
    find_columns,
    is_one_column,
    select_names,
)
from gaussx.distributions._parts.covariance_validation import (
    has_precisions,
    raise_missing_values_error,
    require_density,
)
from gaussx.distributions._parts.regression import ColumnPartition, Regression
from gaussx.distributions.base import Distribution
from gaussx.distributions.conditional import ConditionalBatch

_LOG_DENSITIES = Output.LOG_DENSITIES


class Joint(Distribution):
    """A distribution whose marginals, conditionals and affine maps are of its own type."""

    _kernel: Components
    _is_elliptical = True
    """True if `_kernel` exists: False only for a mixture with non-elliptical components."""
    _cached_partition: ColumnPartition | None = None

    @classmethod
    @abstractmethod
    def _from_kernel(
        cls, components: Components, names: Names = None, scalar: bool = False
    ) -> Self:
        """Wrap valid components, as a univariate distribution if `scalar`."""

    @cached_property
    def _regular_kernel(self) -> Components:
        """The kernel, for an operation that needs a density."""
        return require_density(self._kernel, self.names)

    @cached_property
    def _has_precisions(self) -> bool:
        return has_precisions(self._kernel)

    def _score_rows(
        self,
        values: Reals,
        output: Output,
        marginalize: bool = False,
        on_nonfinite: Callable[[], object] | None = None,
    ) -> Reals:
        if marginalize and not self._has_precisions and np.isnan(values).any():
            raise_missing_values_error(self._kernel)
        return score_values(self._regular_kernel, values, output, marginalize, on_nonfinite)

    def _as_rows(self, x: ArrayLike) -> tuple[Reals, tuple[int, ...]]:
        """Return `x` with its leading axes flattened into one, and the shape of those axes."""
        event_shape = self.event_shape
        values = as_points(x, event_shape, self.names)
        if not event_shape:
            return values.reshape(-1, 1), values.shape
        return values.reshape((-1, *event_shape)), values.shape[: -len(event_shape)]

    def logpdf(self, x: ArrayLike, *, marginalize: bool = False) -> Floats:
        """Return the log density.

        Parameters
        ----------
        x : array-like of shape (..., D), or of any shape if univariate
            The points.
        marginalize : bool, default False
            Score a point that has missing values on its other columns. Otherwise it gets NaN.

        Returns
        -------
        ndarray of shape (...)
        """
        # Fast path for one point, as samplers pass: the general path's overhead would dominate.
        if self._is_elliptical and (
            type(x) is ndarray if self.event_shape else isinstance(x, float)
        ):
            point = x if self.event_shape else array("d", (x,))  # type: ignore[type-var]
            if (
                density := kernels.compute_point_log_density(self._regular_kernel, point)
            ) is not None:
                return density
        rows, shape = self._as_rows(x)
        result = self._score_rows(rows, _LOG_DENSITIES, marginalize)
        return result.reshape(shape) if shape else result[0]

    def marginal(self, columns: Column | Iterable[Column]) -> Self:
        """Return the distribution of some of the columns (Bishop 2.98).

        Parameters
        ----------
        columns : position, label or a list of them
            One column gives a univariate distribution; a list gives a multivariate one, with the
            columns in that order.
        """
        indices = find_columns(columns, self._kernel.n_columns, self.names)
        scalar = is_one_column(columns, self.names)
        names = None if scalar else select_names(self.names, indices)
        return self._from_kernel(select_columns(self._kernel, indices), names, scalar)

    def condition(self, given: Mapping[Any, ArrayLike] | Any) -> Any:
        """Return the distribution of the other columns, given some (Bishop 2.81, 2.82).

        Parameters
        ----------
        given : mapping from column to value, a series or a data frame
            A number for each known column or, for a batch, arrays of one length N. A missing
            value is marginalized.

        Returns
        -------
        distribution or ConditionalBatch
            For numbers, a multivariate distribution of this type; for arrays, a batch of N. The
            remaining columns keep their order.
        """
        regression, is_batch = self._create_regression(given)
        if not is_batch and not len(regression.incomplete_rows):
            names = select_names(self.names, regression.partition.output_columns)
            return self._from_kernel(regression.get_single_row_components(), names)
        batch = self._as_batch(regression)
        return batch if is_batch else batch[0]

    def _create_regression(self, given: Any) -> tuple[Regression, bool]:
        """Return the regression on the given values, and whether they are a batch."""
        columns, values = parse_given(given)
        labeled = self.names is not None and not isinstance(given, Mapping)
        partition = self._get_partition(
            find_columns(columns, self._kernel.n_columns, self.names, labeled)
        )
        return Regression(partition, np.atleast_2d(values)), values.ndim == 2

    def _get_partition(self, input_columns: list[int]) -> ColumnPartition:
        """Return the partition for conditioning on `input_columns`. The last one is cached."""
        partition = self._cached_partition
        if partition is None or partition.input_columns != input_columns:
            output_columns = find_output_columns(input_columns, self._kernel.n_columns)
            vars(self)["_cached_partition"] = partition = ColumnPartition(
                self._kernel, input_columns, output_columns
            )
        return partition

    def _as_batch(self, regression: Regression) -> ConditionalBatch[Self]:
        names = select_names(self.names, regression.partition.output_columns)
        return ConditionalBatch(regression, names, self._from_kernel)

    def affine(self, A: ArrayLike, b: ArrayLike = 0.0) -> Self:
        """Return the distribution of ``A @ x + b``.

        Parameters
        ----------
        A : array-like of shape (M, D), (D,) or ()
            A matrix, whose labeled columns are matched to `names` and whose labeled rows name
            the result. A vector gives a univariate distribution, and a number multiplies every
            column.
        b : array-like of shape (M,) or (), default 0
            The shift.
        """
        matrix, n_columns = as_floats(align_labels(A, self.names, "A"), "A"), self._kernel.n_columns
        names = get_axis_names(A, 0) if matrix.ndim == 2 else None if matrix.ndim else self.names
        shift = as_floats(align_labels(b, names, "b"), "b")
        if matrix.ndim > 2 or matrix.size == 0 or matrix.shape[-1:] not in ((), (n_columns,)):
            raise ValueError(
                f"A must have shape (M, {n_columns}), ({n_columns},) or (), not {matrix.shape}."
            )
        event_shape = matrix.shape[:-1] if matrix.ndim else self.event_shape
        if shift.shape not in ((), event_shape):
            raise ValueError(f"b must be a number or have shape {event_shape}, not {shift.shape}.")
        mapped = apply_affine_map(self._kernel, matrix[None] if matrix.ndim == 1 else matrix, shift)
        return self._from_kernel(mapped, names, not event_shape)


def find_output_columns(input_columns: list[int], n_columns: int) -> list[int]:
    """Return the columns that remain after conditioning on `input_columns`."""
    if not (output_columns := sorted(set(range(n_columns)) - set(input_columns))):
        raise ValueError(
            f"given contains every column ({n_columns}), but at least one must remain."
        )
    return output_columns


def parse_given(given: Any) -> tuple[list[Column], Floats]:
    """Return the known columns, and a copy of their values with shape (G,) or (N, G)."""
    if (names := None if type(given) is dict else get_column_names(given)) is not None:
        values = np.array(as_reals(given, "given"), np.float64)
        columns = list(names or range(values.shape[1]))
    elif hasattr(given, "items") and len(given):
        columns, arrays, reference_series = [], [], None
        for column, value in given.items():
            if hasattr(value, "iloc"):
                reference_series = value if reference_series is None else reference_series
                value = align_rows(value, reference_series, f"given[{column!r}]")
            columns.append(column)
            arrays.append(as_reals(value, f"given[{column!r}]"))
        shapes = {column_values.shape for column_values in arrays} - {()} or {()}
        if len(shapes) > 1 or len(shape := shapes.pop()) > 1:
            raise ValueError(
                "given must hold numbers, or 1-D arrays of one length, not shapes "
                f"{[column_values.shape for column_values in arrays]}."
            )
        values = np.empty((len(arrays), *shape))
        for index, column_values in enumerate(arrays):
            values[index] = column_values
        values = values.T
    else:
        raise TypeError(f"given must map at least one column to its value, got {given!r}.")
    if np.isinf(values).any():
        raise ValueError("given contains infinity, but its values must be finite or NaN.")
    return columns, values
