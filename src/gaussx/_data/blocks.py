"""Convert one table, chunk or partition, with its weights and errors, to `Rows`."""

from typing import Any

from gaussx._core.simd import Rows
from gaussx._data.alignment import align_rows
from gaussx._data.errors import attach_errors
from gaussx._data.intervals import Intervals
from gaussx._data.tables import Names, as_table, as_weights, get_table_names


def read_rows(
    table: Any,
    weights: Any = None,
    errors: Any = None,
    name: str = "X",
    *,
    allow_empty: bool = True,
    n_columns: int | None = None,
) -> Rows:
    """Convert `table` to `Rows`. `allow_empty` permits zero rows or all-zero weights."""
    if isinstance(table, Intervals):
        table = table._load_bounds()
        rows, weights = table._rows, align_rows(weights, table._reference_bound)
        as_table(rows.values, name, allow_empty=allow_empty)
        if (weights := as_weights(weights, rows.n_rows, allow_all_zero=allow_empty)) is not None:
            rows = rows.replace(weights=weights if rows.weights is None else weights * rows.weights)
    else:
        values = as_table(table, name, allow_empty=allow_empty, n_columns=n_columns)
        if weights is not None:
            weights = as_weights(
                align_rows(weights, table), len(values), allow_all_zero=allow_empty
            )
        rows = Rows(values, weights)
    return rows if errors is None else attach_errors(rows, errors, table)


def get_block_names(table: Any) -> Names:
    return table.names if isinstance(table, Intervals) else get_table_names(table)
