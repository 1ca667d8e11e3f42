"""The shape of one observation, which determines whether a 1-D array is a row or a batch."""

from typing import Any, NamedTuple, NoReturn, Self

import numpy as np

from gaussx._core.arrays import Floats, Reals
from gaussx._core.checks import check_instance, check_integer
from gaussx._core.exceptions import warn
from gaussx._data.alignment import get_axis_names
from gaussx._data.source_factory import align_row_arguments
from gaussx._data.tables import Names, as_reals, as_table, check_finite, check_names
from gaussx.distributions import Gaussian
from gaussx.distributions._parts.columns import as_names
from gaussx.distributions._parts.covariance_validation import require_density


def with_paired_weights(data: Any, sample_weight: Any) -> tuple[Any, ...]:
    """Return `data` and `sample_weight` in the same row order."""
    if type(data) is np.ndarray or isinstance(sample_weight, float | int):
        return data, sample_weight
    return align_row_arguments(data, sample_weight=sample_weight)


def _is_table_row(data: Any, values: Reals) -> bool:
    if values.ndim != 1 or len(values) < 2:
        return False
    if type(data) is not np.ndarray:
        return hasattr(data, "iloc") and data.index.inferred_type == "string"
    table = data.base
    return (
        isinstance(table, np.ndarray)
        and table.ndim == 2
        and (table.shape[1:], table.strides[1:]) == (data.shape, data.strides)
        and len(table) > 1
    )


class Layout(NamedTuple):
    """Observations are scalars if `univariate`, and otherwise rows of `n_columns`."""

    n_columns: int
    univariate: bool
    names: Names = None

    @classmethod
    def from_first_batch(cls, data: Any, n_columns: int | None) -> Self:
        """Infer the layout from the first batch, as `fit` does, unless `n_columns` is set."""
        values = as_reals(data)
        if values.ndim > 1:
            n_data_columns = as_table(values, allow_empty=True).shape[1]
            return cls(n_columns or n_data_columns, False, get_axis_names(data) or None)
        if n_columns is None and _is_table_row(data, values):
            warn(
                f"X looks like one row of a table, but a stream that begins with a 1-D array is a "
                f"stream of scalars. Pass n_columns={len(values)} to the constructor if it is a "
                "row, or n_columns=1 if it is a batch of scalars."
            )
        if n_columns is None or n_columns == 1:
            return cls(1, True)
        return cls(n_columns, False, get_axis_names(data) or None)

    @classmethod
    def from_tuple(cls, fields: Any) -> Self:
        """Validate a saved (n_columns, univariate, names) tuple and return its layout."""
        n_columns, univariate, names = fields
        n_columns = check_integer(n_columns, "n_columns", minimum=1)
        names = as_names(names, (n_columns,))
        if check_instance(univariate, "univariate", bool) and n_columns != 1:
            raise ValueError(f"n_columns must be 1 in a univariate layout, not {n_columns}.")
        return cls(n_columns, univariate, names)

    def read_rows(self, data: Any) -> Reals:
        """Return one observation or a batch as an (n_rows, n_columns) array, without a copy."""
        values = np.array(data) if isinstance(data, float) else as_reals(data)
        if values.ndim < 2 and self.n_columns == 1:
            return values.reshape(-1, 1)
        if values.ndim > 2 or values.shape[-1:] != (self.n_columns,):
            self._raise_shape_error(values.shape)
        if values is not data:
            check_names(get_axis_names(data), self.names)
        return values if values.ndim == 2 else values[None]

    def _raise_shape_error(self, shape: tuple[int, ...]) -> NoReturn:
        if self.univariate:
            raise ValueError(
                f"X must be a number or a 1-D batch of numbers, not of shape {shape}, because the "
                "observations so far are scalars: a first update with a 1-D array is a batch of "
                "scalars, not one row. For a stream of rows, create a new estimator with n_columns "
                "set to the row length, or begin with a 2-D array."
            )
        raise ValueError(
            f"X must be one row of shape ({self.n_columns},) or a batch of shape "
            f"(n, {self.n_columns}), not of shape {shape}."
        )

    def merge_columns(self, other: "Layout", name: str) -> "Layout":
        """Return the combined layout. Raise ValueError if `other` has different columns."""
        if other.n_columns != self.n_columns:
            raise ValueError(f"{name} has {other.n_columns} columns, expected {self.n_columns}.")
        check_names(other.names, self.names, name)
        return self if self.univariate else self._replace(names=self.names or other.names)

    def to_output(self, values: Floats) -> Any:
        """Return a copy of a vector or matrix, or its only entry if observations are scalars."""
        return values.item() if self.univariate else values.copy()

    def create_gaussian(self, mean: Floats, cov: Floats) -> Gaussian:
        """Return a Gaussian with this layout. Raise ValueError if `cov` is singular."""
        try:
            gaussian = Gaussian(self.to_output(mean), cov=self.to_output(cov), names=self.names)
            require_density(gaussian._kernel, self.names, "cov")
        except ValueError as error:
            raise ValueError(
                f"The data so far do not determine a Gaussian. Their {error}"
            ) from None
        return gaussian

    def check_values(self, values: Reals, owner: object) -> None:
        """Raise on NaN or infinity, including in zero-weight rows, which the kernels skip."""
        check_finite(values, names=self.names, missing_unsupported_by=type(owner).__name__)

    def raise_nonfinite_error(self, values: Reals, owner: object) -> NoReturn:
        """Raise ValueError for a non-finite scatter: `values` are non-finite or overflow."""
        self.check_values(values, owner)
        raise ValueError("X is too large: the squares of its deviations overflow. Rescale it.")
