"""The time that importing gaussx takes in a new process."""

import math
import os
import subprocess
import sys
from functools import partial
from tempfile import TemporaryDirectory

from benchmarks.harness import BenchmarkCase, CaseFactories
from benchmarks.options import Options
from benchmarks.timing import ExternalTimer

SCRIPT = "from time import perf_counter as now; start = now(); {}; print(now() - start)"
MAX_SECONDS = {"import gaussx": 0.25, "from gaussx import GaussianMixture": math.inf}


def measure_import_seconds(statement: str, n_repeats: int) -> tuple[float, None]:
    command = [sys.executable, "-c", SCRIPT.format(statement)]
    # pip compiles what it installs, so bytecode is cached here regardless of the environment.
    with TemporaryDirectory() as cache_directory:
        environment = os.environ | {
            "PYTHONPYCACHEPREFIX": cache_directory,
            "PYTHONDONTWRITEBYTECODE": "",
        }
        timings = [
            float(subprocess.check_output(command, env=environment)) for _ in range(n_repeats + 1)
        ]
    return min(timings), None


def generate_cases(options: Options) -> CaseFactories:
    for statement, max_seconds in MAX_SECONDS.items():
        timer = ExternalTimer(partial(measure_import_seconds, statement, 1 if options.smoke else 5))
        yield statement, partial(BenchmarkCase, timer, max_seconds=max_seconds)
