"""Run the non-Python peers. They time themselves, so that process startup is not counted."""

import os
import subprocess
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.options import OUTPUT_DIRECTORY

_PEERS_DIRECTORY = Path(__file__).parent
ARMADILLO = (OUTPUT_DIRECTORY / "armadillo_em",)
MCLUST = ("Rscript", _PEERS_DIRECTORY / "mclust.R")


def _run_command(*command: object) -> str:
    return subprocess.run(
        list(map(str, command)), capture_output=True, text=True, check=True
    ).stdout


def _try_run_command(*command: object) -> str | None:
    try:
        return _run_command(*command).strip()
    except (OSError, subprocess.CalledProcessError):
        return None


@cache
def get_armadillo_version() -> str | None:
    """Compile the driver if it is out of date, and return the version that it prints."""
    driver, source = ARMADILLO[0], _PEERS_DIRECTORY / "armadillo_em.cpp"
    if not driver.exists() or driver.stat().st_mtime < source.stat().st_mtime:
        flags = ["-O3", "-march=native", "-fopenmp", "-DARMA_NO_DEBUG", "-larmadillo"]
        _try_run_command(os.environ.get("CXX", "c++"), source, "-o", driver, *flags)
    return _try_run_command(driver)


@cache
def get_mclust_version() -> str | None:
    return _try_run_command(*MCLUST)


def run_program(program: tuple, values: np.ndarray, *arguments: object) -> tuple[float, list[str]]:
    """Run `program` on `values`, and return the seconds and the other tokens that it prints."""
    with TemporaryDirectory() as directory:
        path = Path(directory) / "rows.float64"
        np.asarray(values, np.float64).tofile(path)
        seconds, *tokens = _run_command(*program, path, *values.shape, *arguments).split()
    return float(seconds), tokens
