import os
import sys

import pytest

import gaussx as gx
from gaussx._core import cgroups, memory, threads
from gaussx._core.threads import get_thread_count

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has control groups")


@pytest.fixture
def mock_cgroups(tmp_path, monkeypatch):
    """Mock a machine with 64 processors. Yield a function that writes the cgroup files."""

    def write_files(memberships, files):
        for name, text in {"memberships": memberships, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text + "\n")

    for variable in "GAUSSX_NUM_THREADS", "OMP_NUM_THREADS", "PYTHON_CPU_COUNT":
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    monkeypatch.setattr(cgroups, "_PROC_CGROUP_PATH", tmp_path / "memberships")
    monkeypatch.setattr(cgroups, "_CGROUP_MOUNT", tmp_path)
    threads._read_cpu_limits.cache_clear(), memory._get_physical_memory.cache_clear()
    yield write_files
    threads._read_cpu_limits.cache_clear(), memory._get_physical_memory.cache_clear()


def create_v1_files(quota):
    return {"cpu/cpu.cfs_quota_us": quota, "cpu/cpu.cfs_period_us": "100000"}


@pytest.mark.parametrize(
    ("memberships", "files", "expected"),
    [
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "10000 100000"}, 1),
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/", {"cpu.max": "9900000 100000"}, 64),
        ("0::/job/step", {"job/cpu.max": "400000 100000", "job/step/cpu.max": "max 100000"}, 4),
        ("3:cpuset:/\n2:cpu,cpuacct:/docker/1f", create_v1_files("200000"), 2),
        ("2:cpu,cpuacct:/", create_v1_files("-1"), 64),
    ],
)
def test_thread_count_respects_cpu_quota(mock_cgroups, memberships, files, expected):
    mock_cgroups(memberships, files)
    assert get_thread_count() == expected


def test_missing_cgroups_impose_no_limits(mock_cgroups):
    assert (get_thread_count(), cgroups.get_memory_limits()) == (64, [])


@pytest.mark.parametrize(
    ("memberships", "files"),
    [
        ("0::/job", {"memory.max": "max", "job/memory.max": "8000000"}),
        ("4:memory:/docker/1f", {"memory/memory.limit_in_bytes": "8000000"}),
    ],
)
def test_allocation_above_memory_limit_raises(mock_cgroups, memberships, files):
    mock_cgroups(memberships, files)
    assert len(gx.Gaussian(0, std=1).sample(1_000_000)) == 1_000_000
    with pytest.raises(MemoryError, match="this process may use"):
        gx.Gaussian(0, std=1).sample(1_000_001)
