"""The thread count, and Python tasks on the native pool. No result depends on the thread count."""

import math
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import TypeVar

from gaussx._core.cgroups import get_cpu_quota
from gaussx._core.checks import check_integer
from gaussx._native._thread_pool import run_python_function

Item = TypeVar("Item")
Result = TypeVar("Result")

TILE_ROWS = 192
SERIAL_SECONDS = 2e-4
"""Less work than this is not worth waking a thread."""
MAX_BLOCK_SECONDS = 0.25
"""Ctrl-C takes effect between blocks."""

_thread_limit: ContextVar[int | None] = ContextVar("gaussx_threads", default=None)


@contextmanager
def threads(n: int) -> Iterator[None]:
    """Limit the threads that gaussx uses in a ``with`` block.

    The limit applies to calls from the current thread. Outside such a block the count is
    ``GAUSSX_NUM_THREADS``, else ``OMP_NUM_THREADS``, else ``PYTHON_CPU_COUNT``, else the number of
    processors that the process may use, within its container's quota. Results are bit-identical
    for any count.

    Parameters
    ----------
    n : int
        The number of threads, including the caller's.
    """
    token = _thread_limit.set(check_integer(n, "n", minimum=1))
    try:
        yield
    finally:
        _thread_limit.reset(token)


def _read_count(variable: str) -> int:
    """Return the count in an environment variable, or 0 if it holds none."""
    if not (value := os.environ.get(variable)):
        return 0
    # OpenMP's variable may list one count per level of nesting.
    first = value.partition(",")[0].strip()
    return int(first) if first.isdecimal() else 0


@cache
def _read_cpu_limits() -> tuple[int, int | None]:
    """Return Python's override of the processor count, and the container's quota."""
    return _read_count("PYTHON_CPU_COUNT"), get_cpu_quota()


def get_thread_count() -> int:
    if n_threads := (
        _thread_limit.get() or _read_count("GAUSSX_NUM_THREADS") or _read_count("OMP_NUM_THREADS")
    ):
        return n_threads
    override, quota = _read_cpu_limits()
    n_cpus = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    return override or (min(n_cpus, quota) if quota else n_cpus)


def run_in_order(
    task: Callable[[Item], Result], items: Sequence[Item], consume: Callable[[Result], object]
) -> None:
    """Run `task` on the items in parallel, and pass the results to `consume` in order."""
    pending: dict[int, Result] = {}
    lock, n_consumed = threading.Lock(), 0

    def run_item(index: int) -> None:
        nonlocal n_consumed
        token = _thread_limit.set(1)
        try:
            pending[index] = task(items[index])
        finally:
            _thread_limit.reset(token)
        with lock:
            while n_consumed in pending:
                consume(pending.pop(n_consumed))
                n_consumed += 1

    run_python_function(run_item, len(items), get_thread_count())


def map_in_parallel(task: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    results: list[Result] = []
    run_in_order(task, items, results.append)
    return results


def split_rows(
    n_rows: int, seconds_per_row: float, min_block_rows: int = 0
) -> list[tuple[int, int]]:
    """Split rows into blocks by their estimated work alone, never by the thread count."""
    seconds = n_rows * seconds_per_row
    if seconds < SERIAL_SECONDS:
        return [(0, n_rows)]
    # The square root balances the cost of dispatching blocks against the wait for the last one.
    target = min(2 * math.sqrt(seconds / SERIAL_SECONDS), max(n_rows / (min_block_rows + 1), 2))
    n_blocks = 2 ** int(math.log2(max(target, 2 * seconds / MAX_BLOCK_SECONDS)))
    n_tiles = -(-n_rows // TILE_ROWS)
    n_blocks = min(n_blocks, n_tiles)
    starts = [block * n_tiles // n_blocks * TILE_ROWS for block in range(n_blocks)]
    return list(zip(starts, [*starts[1:], n_rows], strict=True))


def map_blocks(
    task: Callable[[int, int], Result], n_rows: int, seconds_per_row: float
) -> list[Result]:
    """Call `task(start, stop)` on blocks that cover the rows."""
    if n_rows * seconds_per_row < SERIAL_SECONDS:
        return [task(0, n_rows)]
    return map_in_parallel(lambda block: task(*block), split_rows(n_rows, seconds_per_row))
