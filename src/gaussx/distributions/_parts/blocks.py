"""Run NumPy code in parallel, on blocks that fit in the CPU cache."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from gaussx._core.arrays import Floats, Reals
from gaussx._core.simd import kernels
from gaussx._core.threads import SERIAL_SECONDS, map_blocks

Result = TypeVar("Result")

_CACHE_CELLS = 1 << 15
_MIN_BLOCK_ROWS = 256
_EXP_SECONDS = 1e-9


def run_in_blocks(
    task: Callable[[slice], object], n_rows: int, row_seconds: float, row_cells: int = 1
) -> None:
    """Call `task` on slices that cover `n_rows` rows, with floating-point warnings suppressed."""
    block_size = max(_CACHE_CELLS // row_cells, _MIN_BLOCK_ROWS)

    def run_range(start: int, stop: int) -> None:
        for block_start in range(start, stop, block_size):
            _call_without_warnings(task, slice(block_start, min(block_start + block_size, stop)))

    map_blocks(run_range, n_rows, row_seconds)


@np.errstate(all="ignore")
def _call_without_warnings(function: Callable[[Any], Result], argument: Any) -> Result:
    # np.errstate has a third of the overhead as a decorator that it has in a `with` statement.
    return function(argument)


def map_elements(
    function: Callable[[Floats], Floats], values: Reals, element_seconds: float
) -> Floats:
    """Apply a function of float64 vectors to an array of any shape; a scalar gives a scalar."""
    flat = values.reshape(-1)
    if 0 < flat.size * element_seconds < SERIAL_SECONDS / 4:
        result = _call_without_warnings(function, flat.astype(np.float64, copy=False))
        return result.reshape(values.shape)[()]
    out = np.empty(flat.size)

    def fill_block(block: slice) -> None:
        out[block] = function(flat[block].astype(np.float64, copy=False))

    run_in_blocks(fill_block, flat.size, element_seconds)
    return out.reshape(values.shape)


def compute_exp(log_values: Floats) -> Floats:
    """Return exp(`log_values`). An array argument may be overwritten."""
    if not log_values.ndim:
        return np.float64(kernels.exp_scalar(log_values))  # type: ignore[arg-type, return-value]
    values = np.ascontiguousarray(log_values)
    if values.size * _EXP_SECONDS < SERIAL_SECONDS:
        kernels.exp_in_place(values)
    else:
        flat = values.reshape(-1)
        map_blocks(
            lambda start, stop: kernels.exp_in_place(flat[start:stop]), flat.size, _EXP_SECONDS
        )
    return values
