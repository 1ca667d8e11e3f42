import gc
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import gaussx as gx
from gaussx._core.simd import list_usable_instruction_sets
from gaussx._core.threads import get_thread_count, map_in_parallel, split_rows
from tests.synthetic import make_clusters

X = make_clusters(0, 20_000, 8, 5)[0]


def fit_and_score(X=X, family=gx.GaussianMixture):
    return family(5, random_state=0).fit(X).score_samples(X)


def run_python(code, **variables):
    command = [sys.executable, "-c", code]
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("values", "family"),
    [
        (X, gx.GaussianMixture),
        (X[:900], gx.GaussianMixture),
        (np.where(X > 2.5, np.nan, X), gx.StudentTMixture),
        (make_clusters(0, 9000, 40, 5, separation=20)[0], gx.BayesianGaussianMixture),
    ],
)
def test_fit_is_bit_identical_for_any_thread_count(values, family):
    results = []
    for n_threads in (1, 2, 5):
        with gx.threads(n_threads):
            results.append(fit_and_score(values, family))
    assert_array_equal(results[1:], [results[0]] * 2)


def test_concurrent_fits_match_serial_fit():
    shared = gx.GaussianMixture(5, random_state=0).fit(X)
    with_missing = np.where(X > 2.5, np.nan, X)
    with ThreadPoolExecutor(4) as pool:
        fits = [pool.submit(fit_and_score) for _ in range(4)]
        scores = [pool.submit(shared.score_samples, with_missing) for _ in range(8)]
    assert_array_equal([fit.result() for fit in fits], [shared.score_samples(X)] * 4)
    assert_array_equal(
        [score.result() for score in scores], [shared.score_samples(with_missing)] * 8
    )


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks safely")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning", "ignore:.*fork:RuntimeWarning")
def test_fit_in_forked_child_matches_parent():
    with gx.threads(2):
        expected, context = fit_and_score(), multiprocessing.get_context("fork")
        results = context.Queue()
        child = context.Process(target=lambda: results.put(fit_and_score()))
        child.start()
    assert_array_equal(results.get(timeout=60), expected)
    child.join()


@pytest.mark.parametrize("n_threads", [1, 2])
def test_interrupt_stops_fit_and_preserves_previous_fit(n_threads):
    model = gx.GaussianMixture(64, algorithm="em", tol=1e3, random_state=0).fit(X[:, :2])
    before, signal_times = model.distribution_, []
    large = np.random.default_rng(0).normal(size=(400_000, 50))

    def send_interrupt():
        signal_times.append(time.process_time())
        signal.raise_signal(signal.SIGINT)

    # A process that was started in the background inherits SIGINT as ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(0.7, send_interrupt).start()
    with gx.threads(n_threads), pytest.raises(KeyboardInterrupt):
        model.set_params(tol=0, max_iter=10**6).fit(large)
    # CPU time does not depend on the load of the machine.
    assert time.process_time() - signal_times[0] < n_threads
    assert model.distribution_ is before


@pytest.mark.parametrize("n_threads", [1, 2])
@pytest.mark.parametrize(
    ("shape", "missing", "n_components"), [((4000, 320), 0.75, 5), ((30_000, 1), 0, 5000)]
)
def test_interrupt_stops_long_e_steps_and_initializations(n_threads, shape, missing, n_components):
    rng, signal_times = np.random.default_rng(n_threads), []
    X = np.where(rng.random(shape) < missing, np.nan, rng.normal(size=shape))

    def send_interrupt():
        signal_times.append(time.process_time())
        signal.raise_signal(signal.SIGINT)

    signal.signal(signal.SIGINT, signal.default_int_handler)
    timer = threading.Timer(0.7, send_interrupt)
    timer.start()
    try:
        with gx.threads(n_threads), pytest.raises(KeyboardInterrupt):
            gx.GaussianMixture(n_components, tol=0, max_iter=10**6, random_state=0).fit(X)
    finally:
        timer.cancel()
    assert time.process_time() - signal_times[0] < n_threads


def test_thread_pool_propagates_errors():
    with gx.threads(3), pytest.raises(ZeroDivisionError):
        map_in_parallel(lambda item: 1 / (item - 57), range(100))


@pytest.mark.parametrize("fails", [False, True])
def test_caller_waits_for_item_on_worker(fails):
    is_taken, caller = threading.Event(), threading.get_ident()

    def task(item):
        if threading.get_ident() == caller:
            assert is_taken.wait(30)
            return item
        is_taken.set()
        time.sleep(0.05)
        return item // (not fails)

    with gx.threads(3):
        if fails:
            with pytest.raises(ZeroDivisionError):
                map_in_parallel(task, range(4))
        else:
            assert map_in_parallel(task, range(4)) == [0, 1, 2, 3]


def test_thread_pool_does_not_retain_task_data():
    data = np.arange(3)
    with gx.threads(2):
        assert map_in_parallel(data.item, range(3)) == [0, 1, 2]
    reference, data = weakref.ref(data), None
    gc.collect()
    assert reference() is None


@pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's limit on the address space")
def test_thread_pool_runs_items_if_no_thread_can_start():
    code = """
import os, threading
from gaussx._core.threads import map_in_parallel
threading.stack_size(1 << 47)
n_threads = len(os.listdir("/proc/self/task"))
print(map_in_parallel(abs, range(4)), len(os.listdir("/proc/self/task")) - n_threads)
"""
    assert run_python(code, GAUSSX_NUM_THREADS="3").stdout.strip() == "[0, 1, 2, 3] 0"


def test_error_cancels_compiled_items_on_other_threads():
    has_started = threading.Event()
    model = gx.GaussianMixture(5, algorithm="em", tol=0, max_iter=10**9, random_state=0)

    def task(item):
        if item == 0:
            assert has_started.wait(30)
            raise ZeroDivisionError
        has_started.set()
        model.fit(X[:500])

    with gx.threads(2), pytest.raises(ZeroDivisionError):
        map_in_parallel(task, range(2))


def test_thread_pool_works_in_exit_handler():
    code = "import atexit, numpy, gaussx\n"
    code += "atexit.register(lambda: print(gaussx.Gaussian.fit(numpy.arange(3e6)).mean))"
    assert run_python(code, GAUSSX_NUM_THREADS="2").stdout.strip() == "1499999.5"


@given(n_rows=st.integers(1, 10**10), exponent=st.floats(-10, -6))
def test_split_rows_covers_all_rows(n_rows, exponent):
    starts, stops = np.array(split_rows(n_rows, 10**exponent, 2304)).T
    assert_array_equal(np.r_[starts, n_rows], np.r_[0, stops])
    assert (stops > starts).all()


def test_thread_count_follows_precedence_of_settings(monkeypatch):
    monkeypatch.delenv("GAUSSX_NUM_THREADS", raising=False)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    output = run_python("import gaussx; gaussx.show_config()", PYTHON_CPU_COUNT="9").stdout
    assert "threads: 9" in output
    monkeypatch.setenv("OMP_NUM_THREADS", "7,2")
    assert get_thread_count() == 7
    monkeypatch.setenv("GAUSSX_NUM_THREADS", "5")
    assert get_thread_count() == 5
    with gx.threads(3):
        assert get_thread_count() == 3
    with pytest.raises(ValueError, match="at least 1"), gx.threads(0):
        pass


@pytest.mark.parametrize("name", list_usable_instruction_sets())
def test_instruction_set_can_be_forced(name):
    assert (
        f"instruction set: {name}"
        in run_python("import gaussx; gaussx.show_config()", GAUSSX_SIMD=name).stdout
    )


def test_unknown_instruction_set_raises():
    assert "GAUSSX_SIMD must be one of" in run_python("import gaussx", GAUSSX_SIMD="avx").stderr


def test_thread_pool_does_not_replace_busy_worker():
    holding, release = threading.Barrier(3), threading.Event()

    @gx.threads(2)
    def hold_both_threads():
        map_in_parallel(lambda _: (holding.wait(), release.wait()), range(2))

    holder = threading.Thread(target=hold_both_threads)
    holder.start()
    holding.wait()
    try:
        with gx.threads(2):
            workers = map_in_parallel(lambda _: time.sleep(0.01) or threading.get_ident(), range(8))
    finally:
        release.set()
        holder.join()
    assert set(workers) == {threading.get_ident()}
