"""Describe this machine, and measure its peak FLOP rate and memory bandwidth."""

import contextlib
import io
import platform
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy.linalg  # noqa: F401  (loads SciPy's own BLAS, so that it is listed)
from threadpoolctl import threadpool_info

import gaussx as gx
from benchmarks.timing import Timer


class PeakRates(NamedTuple):
    flops: float
    bandwidth: float


def get_gaussx_config() -> str:
    with contextlib.redirect_stdout(io.StringIO()) as text:
        gx.show_config()
    return text.getvalue()


def get_thread_count() -> int:
    return int(re.search(r"threads: (\d+)", get_gaussx_config())[1])


def _describe_processor() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    text = cpuinfo.read_text() if cpuinfo.exists() else ""
    fields = dict(re.findall(r"^(model name|cpu family|model)\s*: (.+)$", text, re.MULTILINE))
    name = fields.pop("model name", platform.processor() or platform.machine())
    return ", ".join([name, *(f"{key} {value}" for key, value in fields.items())])


def measure_peaks(is_smoke_test: bool) -> PeakRates:
    """Time a large matrix product, and a threaded read of an array much larger than the cache."""

    def measure_min_seconds(call) -> float:
        timer = Timer(call)
        timer.compute_output()
        return timer.measure_seconds(0 if is_smoke_test else 0.7)

    order = 300 if is_smoke_test else 2304
    matrix, product = np.ones((order, order)), np.empty((order, order))
    flops = 2 * order**3 / measure_min_seconds(lambda: np.matmul(matrix, matrix, out=product))
    parts = np.ones(
        (get_thread_count(), (1 << (20 if is_smoke_test else 27)) // get_thread_count())
    )
    with ThreadPoolExecutor(len(parts)) as pool:
        return PeakRates(
            flops, parts.nbytes / measure_min_seconds(lambda: list(pool.map(np.max, parts)))
        )


def describe_machine(peaks: PeakRates) -> list[str]:
    libraries = {
        f"{info['internal_api']} {info['version']}, kernel {info.get('architecture', 'unknown')}, "
        f"threads {info['num_threads']}"
        for info in threadpool_info()
        if info["user_api"] == "blas"
    }
    return [
        *get_gaussx_config().splitlines(),
        f"CPU: {_describe_processor()}",
        f"BLAS: {'; '.join(sorted(libraries)) or 'unknown'}",
        f"measured peaks: {peaks.flops / 1e9:.0f} GFLOP/s in dgemm, "
        f"{peaks.bandwidth / 1e9:.1f} GB/s reading memory",
    ]
