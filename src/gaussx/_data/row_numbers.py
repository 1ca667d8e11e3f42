"""Warn about a column of row numbers, which a frame's index becomes in a CSV file."""

import re

import numpy as np

from gaussx._core.arrays import Reals
from gaussx._core.exceptions import warn
from gaussx._data.tables import Names, describe_column

_INDEX_HEADER = re.compile(r"|Unnamed: 0(\.\d+)?|level_0|__index_level_0__|row\.?names|\.\.\.1")
"""The names that pandas, polars, pyarrow and R give to a stored index."""
_MIN_CONSECUTIVE_ROWS = 20


def warn_about_row_numbers(names: Names, values: Reals | None = None) -> None:
    """Warn if a column is named as an index, or if the first column of `values` counts rows."""
    if not names or len(names) == 1:
        return
    for index, name in enumerate(names):
        has_index_header = isinstance(name, str) and _INDEX_HEADER.fullmatch(name)
        if has_index_header or (
            index == 0 and values is not None and _is_row_number_sequence(values[:, 0])
        ):
            warn(
                f"In X, {describe_column(index, names)} appears to hold row numbers, and is fitted "
                "like any other column. Drop it, or read the file with index_col=0."
            )


def _is_row_number_sequence(column: Reals) -> bool:
    return (
        len(column) >= _MIN_CONSECUTIVE_ROWS
        and column[0] in (0, 1)
        and np.array_equal(column, np.arange(len(column)) + int(column[0]))
    )
