"""Resolve columns by index or label, and validate the shape of points."""

from collections.abc import Hashable, Iterable
from typing import Any, TypeAlias

import numpy as np

from gaussx._core.arrays import Floats, Reals
from gaussx._data.alignment import UNLABELED_TYPES, align_labels, align_square, get_axis_names
from gaussx._data.tables import (
    Names,
    as_floats,
    as_reals,
    check_names,
    get_index_names,
    is_scalar_series,
)

Column: TypeAlias = Hashable


class ColumnIndex(int):
    """An integer that is always a column index, even if a column has it as its label."""


def as_names(names: Iterable[Column] | None, event_shape: tuple[int, ...]) -> Names:
    """Check that there is one name for each column."""
    if names is None or (isinstance(names, tuple) and not names):
        return None
    if not event_shape:
        raise ValueError(f"names must be None for a univariate distribution, not {names!r}.")
    iterable = names if isinstance(names, Iterable) and not isinstance(names, str) else ()
    labels = [name.item() if isinstance(name, np.str_ | np.number) else name for name in iterable]
    if len(labels) != event_shape[0] or not all(isinstance(name, Hashable) for name in labels):
        raise ValueError(f"names must be {event_shape[0]} strings or other labels, not {names!r}.")
    return get_index_names(labels) or None


def align_parameters(
    location: tuple[str, Any], dispersion: tuple[str, Any], names: Iterable[Column] | None
) -> tuple[Floats, Any, Names]:
    """Return the location, the dispersion and the names, with their columns in the same order.

    The order is that of the first of `names`, `location` and `dispersion` to have labels. The last
    two are (keyword, value) pairs.
    """
    (name, value), (dispersion_name, matrix) = location, dispersion
    center = as_floats(value, name)
    if center.ndim > 1 or center.size == 0:
        raise ValueError(f"{name} must be a number or a vector, not of shape {center.shape}.")
    labels = as_names(names, center.shape)
    if not center.ndim or (type(value) in UNLABELED_TYPES and type(matrix) in UNLABELED_TYPES):
        return center, matrix, labels
    if names is None:
        labels = get_axis_names(value)
        if labels is None:
            labels = get_axis_names(matrix) or get_axis_names(matrix, 0)
        labels = labels or None
    return (
        as_floats(align_labels(value, labels, name), name),
        align_square(matrix, labels, dispersion_name),
        labels,
    )


def get_series_name(data: Any) -> Names:
    """Return the name of a series, if it has one, as the names of one column."""
    # A Dask array or a reader also has a name, which is not that of a column.
    name = getattr(data, "name", None) if is_scalar_series(data) else None
    return (name,) if isinstance(name, str) and name else None


def select_names(names: Names, indices: list[int]) -> Names:
    """Return the names at `indices`, or None if there are no names."""
    return get_index_names(names[index] for index in indices) or None if names else None


def is_one_column(columns: Any, names: Names = None) -> bool:
    """Return True if `columns` is one column, not a collection. A tuple must be in `names`."""
    if isinstance(columns, tuple):
        return columns in (names or ())
    return isinstance(columns, str) or not isinstance(columns, Iterable)


def find_columns(columns: Any, n_columns: int, names: Names, labeled: bool = False) -> list[int]:
    """Return the indices of one column or of several distinct ones.

    `labeled` is True if `columns` come from a frame or a series. A pandas Index implies it.
    """
    requested = [columns] if is_one_column(columns, names) else list(columns)
    if names:
        requested = list(map(ColumnIndex, columns)) if isinstance(columns, range) else requested
        labeled = labeled or hasattr(columns, "get_loc")
    indices = [_find_column(column, n_columns, names, labeled) for column in requested]
    if not indices or len(set(indices)) < len(indices):
        raise ValueError(f"Specify at least one column, and each only once, not {requested}.")
    return indices


def _is_integer(column: Any) -> bool:
    return isinstance(column, int | np.integer) and not isinstance(column, bool)


def _find_column(column: Any, n_columns: int, names: Names, labeled: bool) -> int:
    is_index = _is_integer(column) and -n_columns <= column < n_columns
    if names and labeled and any(map(_is_integer, names)):
        is_index = False
    if names and type(column) is not ColumnIndex and column in names:
        if names.count(column) > 1:
            raise ValueError(f"Several columns are named {column!r}. Use a position.")
        index = names.index(column)
        if is_index and column % n_columns != index:
            raise ValueError(
                f"{column} is the label of one column and the position of another. Give labels "
                "in a pandas Index, Series or DataFrame, or count positions from the end: the "
                f"column labeled {column} is {index - n_columns}."
            )
        return ColumnIndex(index)
    if is_index:
        return ColumnIndex(column % n_columns) if names else int(column) % n_columns
    hint = f"or one of {list(names)}" if names else "since the columns have no names"
    raise ValueError(
        f"There is no column {column!r}. Use a position from 0 to {n_columns - 1}, {hint}."
    )


def as_points(x: Any, event_shape: tuple[int, ...], names: Names, name: str = "x") -> Reals:
    """Return an array whose last axes are `event_shape`. With one column, a vector is a grid."""
    values = as_reals(align_square(x, names, name) if len(event_shape) == 2 else x, name)
    if event_shape == (1,) and values.ndim < 2 and values.shape != (1,):
        return values[..., None]
    if len(event_shape) == 1 and values is not x:
        check_names(get_axis_names(x), names, name)
    if event_shape and values.shape[-len(event_shape) :] != event_shape:
        hint = f" Use {name}[..., None] for one column." if event_shape == (1,) else ""
        raise ValueError(
            f"{name} must have shape (..., {', '.join(map(str, event_shape))}), "
            f"not {values.shape}.{hint}"
        )
    return values
