"""Reorder a labeled argument to match the columns, classes or rows that it describes."""

from typing import Any

import numpy as np

from gaussx._data.tables import (
    Names,
    as_reals,
    get_column_names,
    get_comparable_names,
    get_index_names,
    get_table_names,
    is_vector_series,
)

UNLABELED_TYPES = frozenset((np.ndarray, list, float, int))
"""Common parameter types that have no labels, for a fast path."""


def get_axis_names(value: Any, axis: int = -1) -> Names:
    """Return the labels along the first or the last axis, if it has any."""
    if hasattr(value, "iloc") and not (axis and is_vector_series(value)):
        return get_index_names(value.axes[axis])
    return get_column_names(value) if axis else None


def _find_permutation(actual: Names, expected: Names, name: str) -> list[int] | None:
    """Return the index in `actual` of each `expected` label, or None if the order is the same."""
    actual, expected = get_comparable_names(actual, expected)
    if actual == expected:
        return None
    indices = {label: index for index, label in enumerate(actual)}
    if missing_labels := [label for label in expected if label not in indices]:
        reason = f"it has nothing for {missing_labels[0]!r}"
    elif len(indices) < len(actual) or len(set(expected)) < len(expected):
        reason = "some are repeated"
    elif len(actual) > len(expected):
        reason = f"it also has {min(indices.keys() - set(expected), key=str)!r}"
    else:
        return [indices[label] for label in expected]
    raise ValueError(
        f"{name} is matched by its labels, but {reason}. Relabel it, or pass {name}.to_numpy() to "
        "match it by position."
    )


def align_labels(value: Any, labels: Names, name: str, axis: int = -1) -> Any:
    """Return a series or frame with `axis` in the order of `labels`; raise if they differ.

    An unlabeled `value` is returned unchanged.
    """
    if type(value) in UNLABELED_TYPES or not (
        order := _find_permutation(get_axis_names(value, axis), labels, name)
    ):
        return value
    if hasattr(value, "iloc"):
        return value.take(order, axis % value.ndim)
    return as_reals(value, name)[:, order]


def align_square(value: Any, labels: Names, name: str) -> Any:
    """Align both axes of a matrix such as a covariance, or the one axis of its diagonal."""
    if len(getattr(value, "shape", ())) != 2 or (columns := get_column_names(value)) is None:
        return align_labels(value, labels, name)
    # An unlabeled axis has the order of the other axis.
    value_labels = columns or get_axis_names(value, 0) or ()
    matrix = as_reals(
        align_labels(align_labels(value, value_labels, name, 0), value_labels, name), name
    )
    order = _find_permutation(value_labels, labels, name)
    return matrix if order is None or len(matrix) != len(order) else matrix[order][:, order]


def align_rows(value: Any, table: Any, name: str = "sample_weight") -> Any:
    """Reorder the per-row `value` to match `table.index`, if both have an index."""
    if hasattr(value, "iloc") and hasattr(table, "iloc") and not value.index.equals(table.index):
        aligned = align_labels(value, get_index_names(table.index), name, 0)
        has_default_index = (
            np.array_equal(part.index, range(len(table))) for part in (value, table)
        )
        if aligned is not value and any(has_default_index):
            raise ValueError(
                f"{name} and the other data have one index 0, 1, 2, ... and one reordering of it, "
                f"so their rows could match in two ways. Pass {name}.to_numpy() to match by "
                f"position, or reindex it to match by label."
            )
        return aligned
    return value


def align_cells(value: Any, table: Any, name: str, n_columns: int = 1) -> Any:
    """Reorder the per-cell or per-column `value` to match `table`.

    Columns with unrelated labels, such as "mass_error" for "mass", are matched by position.
    """
    if type(value) in UNLABELED_TYPES:
        return value
    labels, value_labels = get_table_names(table), get_axis_names(value)
    is_series = len(getattr(value, "shape", ())) == 1 and not is_vector_series(value)
    by_column = is_series and n_columns > 1 and len(value) == n_columns
    if (
        (by_column or not is_series)
        and labels
        and value_labels
        and not set(labels).isdisjoint(value_labels)
    ):
        value = align_labels(value, labels, name)
    return value if by_column else align_rows(value, table, name)
