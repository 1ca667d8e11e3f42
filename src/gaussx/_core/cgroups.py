"""CPU and memory limits of this process, read from Linux control groups."""

import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_PROC_CGROUP_PATH = Path("/proc/self/cgroup")
_CGROUP_MOUNT = Path("/sys/fs/cgroup")


def _read_limits(controller: str, v2_files: list[str], v1_files: list[str]) -> Iterator[list[int]]:
    """Yield the integers in the limit files of each cgroup of this process, ancestors included."""
    lines = []
    with suppress(OSError):
        lines = _PROC_CGROUP_PATH.read_text(errors="surrogateescape").splitlines()
    for line in lines:
        _, controllers, path = line.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        mount, names = (
            (_CGROUP_MOUNT / controller, v1_files) if controllers else (_CGROUP_MOUNT, v2_files)
        )
        group = Path(path.lstrip("/"))
        for directory in group, *group.parents:
            # A group without a limit has no such file, or one that contains "max" or -1.
            with suppress(OSError, ValueError):
                text = " ".join((mount / directory / name).read_text() for name in names)
                if min(numbers := [int(token) for token in text.split()]) > 0:
                    yield numbers


def get_cpu_quota() -> int | None:
    """Return the CPU quota as a number of processors, rounded up, or None if unlimited."""
    limits = _read_limits("cpu", ["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"])
    return min((math.ceil(quota / period) for quota, period in limits), default=None)


def get_memory_limits() -> list[int]:
    """Return the memory limit in bytes of each cgroup that sets one."""
    return [limit for [limit] in _read_limits("memory", ["memory.max"], ["memory.limit_in_bytes"])]
