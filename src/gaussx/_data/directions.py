"""Rows as directions: vectors whose length does not matter."""

from collections.abc import Callable
from itertools import chain
from typing import TypeVar

import numpy as np

from gaussx._core.arrays import Floats, Reals
from gaussx._core.simd import Rows, kernels
from gaussx._core.threads import map_blocks
from gaussx._data.sources import Source

Result = TypeVar("Result")

_BLOCK_CELLS, _MIN_BLOCK_ROWS = 1 << 15, 96
"""A normalized block stays in the CPU cache, and fills the kernels' strips."""
_CELL_SECONDS = 2e-9
"""Estimated time to normalize and score one value."""


def normalize_rows(values: Reals, name: str = "X", first_row: int = 0) -> Floats:
    """Scale each row to unit length, or to NaN if it is not finite. Reject a zero row."""
    out = np.empty(values.shape)
    if (zero_row := kernels.write_unit_rows(Rows(values), 0, len(values), out)) >= 0:
        raise _create_zero_row_error(name, first_row + zero_row)
    return out


def compute_squared_chords(values: Reals, direction: Floats, name: str) -> Floats:
    """Return the squared distance of each normalized row from a unit vector."""
    rows, out = Rows(values), np.empty(len(values))
    zero_rows = map_blocks(
        lambda start, stop: kernels.write_unit_rows(rows, start, stop, out[start:stop], direction),
        len(values),
        _CELL_SECONDS * len(direction),
    )
    if max(zero_rows) >= 0:
        raise _create_zero_row_error(name, next(row for row in zero_rows if row >= 0))
    return out


def map_direction_blocks(
    task: Callable[[Floats, slice], Result], values: Reals, name: str
) -> list[Result]:
    """Call `task(directions, block)` in parallel, on at least one block of normalized rows."""
    n_rows, n_columns = values.shape
    block_rows = max(_BLOCK_CELLS // n_columns, _MIN_BLOCK_ROWS)

    def run_range(start: int, stop: int) -> list[Result]:
        starts = range(start, max(stop, 1), block_rows)
        blocks = (slice(first, min(first + block_rows, stop)) for first in starts)
        return [task(normalize_rows(values[block], name, block.start), block) for block in blocks]

    return list(chain.from_iterable(map_blocks(run_range, n_rows, _CELL_SECONDS * n_columns)))


def require_several_columns(n_columns: int) -> None:
    if n_columns < 2:
        raise ValueError(
            f"X has {n_columns} feature(s), but a direction needs at least 2. For a column of "
            "angles, use VonMises or VonMisesMixture."
        )


def require_directions(source: Source) -> None:
    """Reject a zero row, by its index in the whole of `source`."""
    first_row = 0
    for n_rows, zero_rows in source.map(_find_zero_rows):
        if len(zero_rows):
            raise _create_zero_row_error("X", first_row + int(zero_rows[0]))
        first_row += n_rows


def _find_zero_rows(rows: Rows, _: int) -> tuple[int, Reals]:
    return rows.n_rows, np.flatnonzero(~rows.values.any(axis=1))


def _create_zero_row_error(name: str, row: int) -> ValueError:
    return ValueError(f"{name} is zero in row {row}, which therefore has no direction. Drop it.")
