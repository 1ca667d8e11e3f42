"""Refuse a request that could not fit in memory before anything is allocated."""

import functools
import os

from gaussx._core.cgroups import get_memory_limits

# On systems without sysconf, such as Windows, a failed allocation raises MemoryError anyway.
_UNKNOWN_MEMORY = 2**40


@functools.cache
def _get_physical_memory() -> int:
    if not hasattr(os, "sysconf"):
        return _UNKNOWN_MEMORY
    return min([os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), *get_memory_limits()])


def require_memory(n_values: int, purpose: str, remedy: str) -> None:
    """Raise MemoryError unless this many float64 values fit."""
    if 8 * n_values > _get_physical_memory():
        raise MemoryError(
            f"{purpose} would need about {8 * n_values / 1e9:,.1f} GB of memory, and this process "
            f"may use {_get_physical_memory() / 1e9:,.1f} GB. {remedy}"
        )
