"""Convert and validate user data into arrays that the kernels can read."""

import math
import sys
from collections import deque
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from gaussx._core.arrays import Floats, Reals

Names = tuple[Any, ...] | None
"""Labels of any type. They are empty for a frame's default 0, 1, 2, ..., and None for an array."""

_KERNEL_DTYPES = frozenset(np.dtype(code) for code in "dfbhilqBHILQ?")
_SCAN_CELLS = 1 << 18
"""Number of values per block when scanning for non-finite values."""
_PROBABILITY_TOLERANCE = 0.005
"""Maximum rounding error of a probability that is written with two decimals."""
_MAX_SUM_TOLERANCE = 0.05
"""Upper bound on the accumulated tolerance for a sum of probabilities."""
_SUM_TOLERANCE_MARGIN = 1e-6
"""Added to that tolerance, so that floating-point error does not reject a borderline sum."""
_NORMALIZED_TOLERANCE = 1e-13
"""Probabilities whose sum is this close to 1 are not rescaled, so that copies are exact."""


def is_dask(data: Any) -> bool:
    # Check the type, because pandas searches the columns for an unknown instance attribute.
    return hasattr(type(data), "__dask_graph__") and hasattr(data, "to_delayed")


def is_series(data: Any) -> bool:
    """Return True if `data` is a pandas, polars, Dask or pyarrow column."""
    return hasattr(type(data), "to_frame") or hasattr(type(data), "is_valid")


def is_vector_series(data: Any) -> bool:
    """Return True if `data` is a series with a vector in each cell, such as embeddings."""
    if not is_series(data) or is_dask(data):
        return False
    if hasattr(data, "iloc") and data.dtype == object:
        return any(np.ndim(cell) for cell in data.dropna().iloc[:1])
    dtype = data.type if hasattr(type(data), "is_valid") else data.dtype
    dtype = getattr(dtype, "pyarrow_dtype", dtype)
    return hasattr(dtype, "inner") or hasattr(dtype, "value_field")


def is_scalar_series(data: Any) -> bool:
    """Return True if `data` is a series that stands for one column of a table."""
    return is_series(data) and not is_vector_series(data)


def as_reals(data: Any, name: str = "X") -> Reals:
    """Return an array of any shape, without a copy where possible. Missing values become NaN."""
    if type(data) is float:
        return np.array(data)
    if type(data) is not np.ndarray:
        data = _convert_container(data, name)
    if data.dtype in _KERNEL_DTYPES and data.flags.aligned:
        return data  # type: ignore[no-any-return]
    if data.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {name} must hold real numbers.")
    if data.dtype.kind == "O":
        return _convert_objects(data, name)
    if np.can_cast(data.dtype, np.float32):
        # This covers float16, and extension dtypes such as bfloat16.
        return np.array(data, dtype=np.float32)
    if data.dtype.kind not in "fiu":
        raise ValueError(
            f"{name} must hold numbers, not {data.dtype}. Convert text and dates to numbers first."
        )
    return np.array(data, dtype=np.float64)


def is_all_finite(values: Reals) -> bool:
    # Counting is several times faster than all() on a small array.
    return bool(np.count_nonzero(np.isfinite(values)) == values.size)


def as_floats(data: Any, name: str) -> Floats:
    """Return a float64 copy of a parameter, which must be finite."""
    values = np.array(as_reals(data, name), dtype=np.float64, order="C")
    if not is_all_finite(values):
        raise ValueError(f"{name} must be finite, but it contains NaN or infinity.")
    return values


def _has_masked_array(items: Any) -> bool:
    """Return True if the nested lists contain a masked array, whose mask NumPy would drop."""
    item_types = set(map(type, items))
    if item_types and item_types <= {list, tuple}:
        return _has_masked_array(list(chain.from_iterable(items)))
    if item_types <= {float, int}:
        return False
    return any(
        issubclass(item_type, np.ma.MaskedArray) for item_type in item_types
    ) or _has_masked_array([item for item in items if type(item) in (list, tuple)])


def _convert_container(data: Any, name: str) -> Reals:
    if isinstance(data, list | tuple | deque):
        rows = [as_reals(row, name) for row in data] if _has_masked_array(data) else data
        try:
            return np.asarray(rows)
        except ValueError as error:
            raise ValueError(f"The rows of {name} must all have the same length.") from error
    if is_dask(data):
        return as_reals(data.compute(), name)
    if is_vector_series(data):
        return _stack_vectors(data, name)
    library = type(data).__module__.partition(".")[0]
    if library == "pyarrow" and (is_series(data) or hasattr(data, "column_names")):
        return _convert_arrow(data, name)
    if library == "torch" and str(data.dtype) == "torch.bfloat16":
        return np.asarray(data.float())
    if library == "polars":
        return _convert_polars(data, name)
    if hasattr(data, "iloc") and hasattr(data, "to_numpy"):
        return _convert_pandas(data, name)
    if hasattr(data, "toarray"):
        raise TypeError(f"{name} is sparse, but dense data is required. Use {name}.toarray().")
    # A netCDF variable converts itself to a masked array.
    values = np.asanyarray(data)
    if type(values) is not np.ndarray and isinstance(values, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(values), np.nan, as_reals(np.asarray(values), name))
    return np.asarray(values)


def _stack_vectors(series: Any, name: str) -> Reals:
    """Return a row for each cell of `series`. A missing cell is a row of missing values."""
    if (cells := np.asarray(series)).ndim > 1:
        return cells
    is_present = np.array([np.ndim(cell) > 0 for cell in cells], bool)
    vectors = as_reals(cells[is_present].tolist(), name)
    if is_present.all():
        return vectors
    if not np.isnan(as_reals(cells[~is_present], name)).all():
        raise ValueError(f"The rows of {name} must all have the same length.")
    values = np.full((len(cells), *vectors.shape[1:]), np.nan)
    values[is_present] = vectors
    return values


def _create_non_numeric_error(name: str, column: Any, label: object, dtype: object) -> ValueError:
    remedy = "Drop it or convert it to numbers."
    if is_vector_series(column):
        dtype, remedy = "vectors", f"Pass {name}[{label!r}] alone, or stack it with numpy.stack."
    return ValueError(f"Column {label!r} of {name} holds {dtype}, not numbers. {remedy}")


def _convert_arrow(data: Any, name: str) -> Floats:
    if is_series(data):
        return _convert_arrow_column(data, name, 0)
    columns = zip(data.columns, data.column_names, strict=True)
    values = [_convert_arrow_column(column, name, label) for column, label in columns]
    return np.array(values).reshape(data.shape[::-1]).T


def _convert_arrow_column(column: Any, name: str, label: object) -> Floats:
    """Cast in Arrow, since its conversion to NumPy drops the nulls of a dictionary column."""
    pyarrow = sys.modules["pyarrow"]
    types = pyarrow.types
    dtype = column.type.value_type if types.is_dictionary(column.type) else column.type
    checks = types.is_integer, types.is_floating, types.is_decimal, types.is_boolean, types.is_null
    if not any(check(dtype) for check in checks):
        raise _create_non_numeric_error(name, column, label, dtype)
    return np.asarray(column.cast(dtype).cast(pyarrow.float64(), safe=False))


def _convert_pandas(data: Any, name: str) -> Reals:
    dtypes = [data.dtype] if data.ndim == 1 else data.dtypes.tolist()
    if len(set(dtypes)) == 1 and isinstance(dtypes[0], np.dtype) and dtypes[0].kind in "fiub":
        return np.asarray(data.to_numpy())
    frame = data.to_frame() if data.ndim == 1 else data.copy(deep=False)
    for index, dtype in enumerate(dtypes):
        if dtype.kind in "fiub":
            continue
        column, label = frame.iloc[:, index], frame.columns[index]
        if hasattr(dtype, "pyarrow_dtype"):
            arrow_column = sys.modules["pyarrow"].array(column)
            frame.isetitem(index, _convert_arrow_column(arrow_column, name, label))
        elif dtype != np.dtype(object) or is_vector_series(column):
            raise _create_non_numeric_error(name, column, label, dtype)
        elif any(isinstance(cell, str | bytes) for cell in column):
            raise _create_non_numeric_error(name, column, label, "text")
    if np.dtype(object) in dtypes:
        return np.asarray(frame.to_numpy(dtype=object)).reshape(data.shape)
    return np.asarray(frame.to_numpy(dtype=np.float64, na_value=np.nan)).reshape(data.shape)


def _convert_polars(data: Any, name: str) -> Reals:
    polars = sys.modules["polars"]
    if isinstance(data, polars.LazyFrame):
        raise TypeError(f"{name} is a lazy frame. Use {name}.collect().")
    frame = data.to_frame() if isinstance(data, polars.Series) else data
    dtypes = frame.dtypes
    for column, dtype in zip(frame.columns, dtypes, strict=True):
        if not (dtype.is_numeric() or dtype in (polars.Boolean, polars.Null)):
            raise _create_non_numeric_error(name, frame[column], column, dtype)
    # Without the cast, polars rounds integer columns to float32 if another column is float32.
    if set(dtypes) not in ({polars.Float64}, {polars.Float32}):
        data = data.cast(polars.Float64)
    return np.asarray(data.to_numpy())


def _convert_objects(cells: Reals, name: str) -> Floats:
    pandas_missing = getattr(sys.modules.get("pandas"), "NA", None)
    values = np.empty(cells.shape)
    for index, cell in np.ndenumerate(cells):
        try:
            if isinstance(cell, str | bytes):
                raise ValueError(f"{cell!r} is text")
            is_missing = cell is None or cell is pandas_missing or cell is np.ma.masked
            values[index] = np.nan if is_missing else float(cell)
        except (TypeError, ValueError) as error:
            location = f" at {list(index)}" if index else ""
            raise type(error)(f"{name} must hold numbers, but{location}: {error}.") from None
    return values


def get_index_names(index: Any) -> tuple[Any, ...]:
    names = tuple(index.tolist() if hasattr(index, "tolist") else index)
    return () if names == tuple(range(len(names))) else names


def get_column_names(data: Any) -> Names:
    """Return the labels of a frame's columns, or those of a list of rows that are series."""
    if type(data) is np.ndarray:
        return None
    if isinstance(data, list | tuple):
        if not (data and is_series(data[0]) and hasattr(data[0], "iloc")):
            return None
        for row in data:
            if hasattr(row, "iloc") and not row.index.equals(data[0].index):
                raise ValueError("Rows that are series must have the same labels in one order.")
        return get_index_names(data[0].index)
    if hasattr(type(data), "column_names"):
        return tuple(data.column_names)
    columns = None if is_series(data) else getattr(data, "columns", None)
    return None if columns is None else get_index_names(columns)


def get_table_names(data: Any) -> Names:
    """Return the labels of the columns that `as_table` gives."""
    if not is_scalar_series(data):
        return get_column_names(data)
    name = getattr(data, "name", None)
    return None if name in (None, "") else get_index_names([name])


def describe_column(column_index: int, names: Names) -> str:
    return f"column {column_index}" + (f" ({names[column_index]!r})" if names else "")


def describe_cell(row: int, column: int | None, names: Names) -> str:
    return f"row {row}" + ("" if column is None else f", {describe_column(column, names)}")


class ValidationIssue(NamedTuple):
    """An invalid row or cell in a block. Its location is appended to `message`."""

    message: str
    row: int
    column: int | None = None

    def to_error(self, names: Names, first_row: int = 0) -> ValueError:
        location = describe_cell(first_row + self.row, self.column, names)
        return ValueError(f"{self.message} {location}.")


def _format_reshape_hint(shape: tuple[int, ...], name: str, n_columns: int | None) -> str:
    if len(shape) > 2:
        return f"{name}.reshape(-1, {shape[-1]}) if the last axis holds the columns, as in an image"
    column, row = f"{name}.reshape(-1, 1)", f"{name}.reshape(1, -1)"
    if n_columns == 1:
        return f"{column}, since the model has one column"
    if shape == (n_columns,):
        return f"{row} if it is one row"
    return f"{column} if it is one column, or {row} if it is one row"


def as_table(
    data: Any, name: str = "X", *, allow_empty: bool = False, n_columns: int | None = None
) -> Reals:
    """Return a 2-D array; a series is one column. `n_columns` is the model's, for error messages.

    The messages contain the phrases that scikit-learn's estimator checks match.
    """
    values = as_reals(data, name)
    if values.ndim == 1 and is_series(data):
        if n_columns not in (None, 1):
            raise ValueError(
                f"{name} is a series, which is one column, but the model has {n_columns}. Use "
                f"{name}.to_frame().transpose() if it is one row."
            )
        values = values[:, None]
    if values.ndim != 2:
        raise ValueError(
            f"Expected 2D array, got {values.ndim}D array instead: {name} must have one row per "
            f"observation. Reshape your data with "
            f"{_format_reshape_hint(values.shape, name, n_columns)}."
        )
    if values.shape[1] == 0 or (len(values) == 0 and not allow_empty):
        empty_axis = "sample" if values.shape[1] else "feature"
        raise ValueError(
            f"{name} is empty: it has 0 {empty_axis}(s) (shape={values.shape}) while a minimum "
            "of 1 is required."
        )
    return values


def get_comparable_names(actual: Names, expected: Names) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
    """Return `actual` and `expected`, or two empty tuples if they must be matched by position.

    If one has only positions, the other's labels are used only if they permute 0, 1, 2, ...
    """
    if actual and expected:
        return (
            (actual, expected) if actual == expected else (_unify_nan(actual), _unify_nan(expected))
        )
    labels = () if actual is None else actual or expected or ()
    positions = tuple(range(len(labels)))
    if not labels or set(labels) != set(positions):
        return (), ()
    return actual or positions, expected or positions


def _unify_nan(labels: tuple[Any, ...]) -> tuple[Any, ...]:
    """Replace each NaN by one object, which tuples, sets and dicts match by identity."""
    return tuple(math.nan if isinstance(x, float) and math.isnan(x) else x for x in labels)


def check_names(actual: Names, expected: Names, name: str = "X") -> None:
    """Raise if both sides have column labels and they differ."""
    if actual is None:
        return
    actual, expected = get_comparable_names(actual, expected)
    if actual == expected:
        return
    message = "The feature names should match those that were passed during fit.\n"
    unseen = sorted(set(actual) - set(expected), key=str)
    missing = sorted(set(expected) - set(actual), key=str)
    if unseen:
        message += "Feature names unseen at fit time:\n" + "".join(f"- {n}\n" for n in unseen)
    if missing:
        message += "Feature names seen at fit time, yet now missing:\n"
        message += "".join(f"- {n}\n" for n in missing)
    if not unseen and not missing:
        message += "Feature names must be in the same order as they were in fit.\n"
    raise ValueError(f"{message}Pass {name}[{list(expected)}].")


def check_finite(
    values: Reals,
    name: str = "X",
    names: Names = None,
    *,
    missing_unsupported_by: str | None = None,
    first_row: int = 0,
) -> bool:
    """Raise on infinity, and on NaN if `missing_unsupported_by` is set. Return True if any NaN.

    This scans the 2-D `values`, so call it only after a kernel has returned a non-finite result.
    """
    has_missing = False
    block_rows = max(_SCAN_CELLS // values.shape[1], 1)
    for start in range(0, len(values), block_rows):
        if is_all_finite(block := values[start : start + block_rows]):
            continue
        invalid = ~np.isfinite(block) if missing_unsupported_by else np.isinf(block)
        if invalid.any():
            row, column = np.argwhere(invalid)[0]
            location = describe_cell(first_row + start + row, column, names)
            if np.isinf(block[row, column]):
                raise ValueError(f"{name} contains infinity in {location}.")
            raise ValueError(
                f"{name} contains NaN in {location}, and {missing_unsupported_by} does not support "
                "missing values. Drop or impute them first."
            )
        has_missing = has_missing or bool(np.isnan(block).any())
    return has_missing


def as_weights(
    sample_weight: Any, n_rows: int, *, allow_all_zero: bool = False, name: str = "sample_weight"
) -> Floats | None:
    """Return contiguous float64 weights, one per row. A scalar applies to every row."""
    if sample_weight is None:
        return None
    provided = as_reals(sample_weight, name)
    weights = (
        np.full(n_rows, provided, float)
        if provided.ndim == 0
        else np.ascontiguousarray(provided, float)
    )
    if weights.shape != (n_rows,):
        raise ValueError(
            f"{name} must have shape ({n_rows},), one weight per row, not {weights.shape}."
        )
    max_weight = weights.max(initial=0)
    if not (weights.min(initial=0) >= 0 and max_weight < np.inf):
        row = np.flatnonzero(~(np.isfinite(weights) & (weights >= 0)))[0]
        raise ValueError(
            f"{name} must be finite and not negative, but row {row} has {weights[row]}."
        )
    if max_weight == 0 and not allow_all_zero:
        raise ValueError(f"{name} must contain at least one non-zero weight.")
    return weights


def normalize_probabilities(probabilities: Floats, name: str) -> Floats:
    """Check that `probabilities` sum to 1 within two-decimal rounding, and normalize them."""
    total = math.fsum(probabilities.tolist())
    tolerance = (
        min(_PROBABILITY_TOLERANCE * len(probabilities), _MAX_SUM_TOLERANCE) + _SUM_TOLERANCE_MARGIN
    )
    if probabilities.min() < 0 or abs(total - 1) > tolerance:
        raise ValueError(
            f"{name} must be non-negative and sum to 1, not {probabilities} with sum {total:g}."
        )
    return probabilities / total if abs(total - 1) > _NORMALIZED_TOLERANCE else probabilities
