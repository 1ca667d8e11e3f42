"""Interpreter exit, thread counts and the latency of Ctrl-C."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

import numpy as np
import pytest

import gaussx as gx
from gaussx._native._thread_pool import run_python_function
from tests.synthetic import make_clusters

requires_linux = pytest.mark.skipif(sys.platform != "linux", reason="uses /proc and SIGPROF")


DAEMON_SCRIPT = """
import itertools, sys, threading, time
import numpy, gaussx

class FinalizationDelay:
    # Daemon threads that request the GIL during this delay are stopped in the middle of a job.
    def __del__(self, sleep=time.sleep):
        sleep(0.05)

def run_fits(n_components):
    barrier.wait()
    for seed in itertools.count():
        gaussx.GaussianMixture(n_components, n_init=n_init, random_state=seed).fit(rows)

rows, n_init = numpy.load(sys.argv[1]), int(sys.argv[2])
# Complete the lazy imports, so that the daemon threads reach the kernels at once.
gaussx.GaussianMixture().fit(rows[:100])
component_counts = range(4, 10)
barrier = threading.Barrier(len(component_counts) + 1)
for count in component_counts:
    threading.Thread(target=run_fits, args=[count], daemon=True).start()
barrier.wait()
time.sleep(0.2)
sys.finalization_delay = FinalizationDelay()
sys.exit(40 + len(component_counts) + 1 - threading.active_count())
"""

THREAD_IDS_SCRIPT = """
import json, pathlib, sys
import numpy, gaussx

def print_thread_ids():
    print(json.dumps([path.name for path in pathlib.Path("/proc/self/task").iterdir()]))

rows = numpy.load(sys.argv[1])
print_thread_ids()
for limit in map(int, sys.argv[2:]):
    with gaussx.threads(limit):
        gaussx.GaussianMixture(6, n_init=1, max_iter=2).fit(rows)
    print_thread_ids()
"""


def run_script(script, rows, arguments, directory, **environment):
    """Run `script` in a new interpreter, with the path of `rows` and `arguments` in sys.argv."""
    np.save(path := directory / "rows.npy", rows)
    return subprocess.run(
        [sys.executable, "-Wignore", "-c", script, path, *map(str, arguments)],
        env={**os.environ, **environment},
        capture_output=True,
        text=True,
        timeout=60,
    )


@pytest.mark.parametrize(
    ("row_count", "n_init"), [(900, 2000), (50_000, 1)], ids=["parallel_starts", "parallel_rows"]
)
def test_interpreter_exits_while_daemon_threads_fit(row_count, n_init, tmp_path):
    rows = make_clusters(n_rows=row_count, n_columns=6, separation=1)[0]
    process = run_script(DAEMON_SCRIPT, rows, [n_init], tmp_path, GAUSSX_NUM_THREADS="2")
    # The script's exit status is 40 plus the number of daemon threads that ended early.
    assert (process.returncode, process.stderr) == (40, "")


@requires_linux
def test_thread_pool_grows_only_to_largest_request(tmp_path):
    limits = [1, 3, 2, 3, 4, 6, 5, 8, 7]
    rows = make_clusters(n_rows=150_000, n_columns=10)[0]
    process = run_script(THREAD_IDS_SCRIPT, rows, limits, tmp_path)
    assert process.returncode == 0, process.stderr
    initial_ids, *snapshots = (set(json.loads(line)) for line in process.stdout.splitlines())
    # The calling thread counts towards the limit.
    expected_counts = np.maximum.accumulate(limits) - 1
    assert [len(ids - initial_ids) for ids in snapshots] == expected_counts.tolist()
    assert all(ids <= snapshots[-1] for ids in snapshots), "a worker thread was replaced"


@contextmanager
def assert_prompt_interrupt(after_cpu_seconds):
    """Assert that the block handles each signal, and exits on Ctrl-C, within one CPU second.

    The timer reloads with `reload_seconds` when it expires, so its remaining time gives the CPU
    time since the signal. The block receives signals for `after_cpu_seconds`, and then Ctrl-C.
    """
    reload_seconds, remaining_seconds = 1000, []
    deadline = time.process_time() + after_cpu_seconds

    def restart_timer(delay_seconds):
        return signal.setitimer(signal.ITIMER_PROF, delay_seconds, reload_seconds)[0]

    def handle_expiry(signal_number, frame):
        if time.process_time() >= deadline:
            signal.default_int_handler(signal_number, frame)
        remaining_seconds.append(restart_timer(0.005))

    original_handler = signal.signal(signal.SIGPROF, handle_expiry)
    try:
        restart_timer(0.005)
        with pytest.raises(KeyboardInterrupt):
            yield
    finally:
        remaining_seconds.append(restart_timer(0))
        signal.signal(signal.SIGPROF, original_handler)
    assert reload_seconds - min(remaining_seconds) < 1


@requires_linux
@pytest.mark.parametrize(("covariance_type", "n_threads"), [("EVI", 1), ("EVI", 2), ("VEI", 1)])
def test_interrupt_is_prompt_with_slow_m_step(covariance_type, n_threads):
    # Every component is truncated in every column, so each M-step runs nested root searches.
    rows = np.abs(make_clusters(n_rows=350, n_columns=6)[0])
    model = gx.GaussianMixture(10, covariance_type=covariance_type, n_init=10**5, random_state=0)
    model.set_params(support=(0, np.inf))
    with gx.threads(n_threads), assert_prompt_interrupt(after_cpu_seconds=0.5):
        model.fit(rows)


@requires_linux
@pytest.mark.parametrize(("n_threads", "table_count"), [(2, 5), (3, 2)])
def test_interrupt_cancels_searches_on_workers(n_threads, table_count):
    tables = [make_clusters(seed, 90 + 40 * seed, separation=1)[0] for seed in range(table_count)]
    with gx.threads(n_threads), assert_prompt_interrupt(after_cpu_seconds=0.25):
        gx.fit_many(gx.GaussianMixture(4, n_init=10**6, random_state=0), tables)


@requires_linux
def test_interrupt_takes_precedence_over_error_of_cancelled_job():
    both_started, interrupted = threading.Barrier(2, timeout=30), threading.Event()

    def handle_signal(*_):
        interrupted.set()
        raise KeyboardInterrupt

    def run_item(index):
        both_started.wait()
        if index == 0:
            raise ValueError("first item")
        time.sleep(0.3)
        os.kill(os.getpid(), signal.SIGUSR1)
        interrupted.wait(30)

    previous_handler = signal.signal(signal.SIGUSR1, handle_signal)
    try:
        with pytest.raises(KeyboardInterrupt):
            run_python_function(run_item, 2, 2)
    finally:
        signal.signal(signal.SIGUSR1, previous_handler)
