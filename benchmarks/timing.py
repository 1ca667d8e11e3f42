"""Timers for the gaussx call or a peer's call in a benchmark case."""

import math
import time
import tracemalloc
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from statistics import median
from timeit import timeit
from typing import Any

from threadpoolctl import threadpool_limits

CHECKED_ITERATIONS = 3
_MAX_BUDGETS_PER_CALL = 16
"""A call that takes longer than this many budgets is not repeated."""
_LONG_FIT_SECONDS = 0.3
_MIN_BATCH_SECONDS = 1e-3
_MAX_ITERATIONS = 200
_SHORT_FIT_SECONDS = 1.0


def wait_until_idle() -> None:
    """Let BLAS and OpenMP threads stop spinning, since they would take cores from the next call."""
    for _ in range(100):
        before = time.process_time()
        time.sleep(0.005)
        if time.process_time() - before < 0.001:
            return


def measure_peak_memory(call: Callable[[], Any]) -> int:
    """Return the peak bytes allocated during `call`, including its result."""
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


class Timer:
    """Times `call`. The untimed `get_output` converts its result to the output to compare."""

    def __init__(
        self, call: Callable[[], Any], get_output: Callable[[Any], Any] | None = None
    ) -> None:
        self.call, self.get_output = call, get_output
        self.min_seconds = math.inf

    def compute_output(self) -> Any:
        """Time the first call and return its output. A slow call is not repeated later."""
        wait_until_idle()
        start = time.perf_counter()
        result = self.call()
        self.min_seconds = time.perf_counter() - start
        return self.get_output(result) if self.get_output else result

    def measure_seconds(self, budget_seconds: float) -> float:
        """Repeat the call for `budget_seconds`, and return the minimum time."""
        wait_until_idle()
        deadline, n_repeats = time.perf_counter() + budget_seconds, 0
        while self.min_seconds < _MAX_BUDGETS_PER_CALL * budget_seconds:
            n_loops = math.ceil(_MIN_BATCH_SECONDS / self.min_seconds)
            self.min_seconds = min(self.min_seconds, timeit(self.call, number=n_loops) / n_loops)
            n_repeats += 1
            has_enough_repeats = n_repeats >= 5 or n_repeats * self.min_seconds > 5 * budget_seconds
            if has_enough_repeats and time.perf_counter() > deadline:
                break
        return self.min_seconds

    def measure_memory(self, timeout_seconds: float) -> int | None:
        """Return the peak bytes of one more call, or None if it takes over `timeout_seconds`."""
        return measure_peak_memory(self.call) if self.min_seconds < timeout_seconds else None


class ExternalTimer(Timer):
    """Wraps a call, often to another process, that times itself and returns (seconds, output)."""

    def compute_output(self) -> Any:
        wait_until_idle()
        self.min_seconds, output = self.call()
        return output

    def measure_seconds(self, budget_seconds: float) -> float:
        return self.min_seconds

    def measure_memory(self, timeout_seconds: float) -> None:
        return None


class MedianFitTimer(ExternalTimer):
    """Fits each of `models` once, and reports the median time."""

    def __init__(
        self,
        models: list[Any],
        X: Any,
        get_output: Callable[[list[Any]], Any],
        try_one_thread: bool = False,
    ) -> None:
        def measure_median_seconds() -> float:
            return median(timeit(partial(model.fit, X), number=1) for model in models)

        def call() -> tuple[float, Any]:
            seconds, output = measure_median_seconds(), get_output(models)
            # A peer's short fits are often faster without its threads.
            if try_one_thread and seconds < _SHORT_FIT_SECONDS:
                with threadpool_limits(1):
                    seconds = min(seconds, measure_median_seconds())
            return seconds, output

        super().__init__(call)


class CallbackTimer(Timer):
    """Times a peer's fastest iteration. `fit` must call its argument after each iteration."""

    def __init__(
        self, fit: Callable[[Callable[[], None]], Any], get_output: Callable[[Any], Any]
    ) -> None:
        self.min_iteration_seconds = math.inf

        def call() -> Any:
            timestamps: list[float] = []
            result = fit(lambda: timestamps.append(time.perf_counter()))
            self.min_iteration_seconds = min(
                self.min_iteration_seconds, *(end - start for start, end in pairwise(timestamps))
            )
            return result

        super().__init__(call, get_output)

    def measure_seconds(self, budget_seconds: float) -> float:
        super().measure_seconds(budget_seconds)
        return self.min_iteration_seconds


class DifferenceTimer:
    """Times one iteration of gaussx's compiled loop, from a long fit's time minus a short one's."""

    def __init__(
        self, create_timer: Callable[[int], Timer], checks_first_step: bool = False
    ) -> None:
        self.create_timer, self.checks_first_step = create_timer, checks_first_step
        self.short_timer, self.long_timer = create_timer(1), create_timer(CHECKED_ITERATIONS)

    def compute_output(self) -> Any:
        # Warm-up: the page faults of a first call must not be subtracted as setup time.
        self.short_timer.compute_output()
        first_output = self.short_timer.compute_output()
        last_output = self.long_timer.compute_output()
        return first_output if self.checks_first_step else last_output

    def measure_seconds(self, budget_seconds: float) -> float:
        long_timer, n_iterations = self.long_timer, CHECKED_ITERATIONS
        short_seconds = self.short_timer.measure_seconds(budget_seconds)
        max_affordable_iterations = (
            int(n_iterations * _LONG_FIT_SECONDS / long_timer.min_seconds) if budget_seconds else 20
        )
        if max_affordable_iterations > 2 * n_iterations:
            n_iterations = min(max_affordable_iterations, _MAX_ITERATIONS)
            long_timer = self.create_timer(n_iterations)
            long_timer.compute_output()
        difference = long_timer.measure_seconds(budget_seconds) - short_seconds
        # If timing noise exceeds the difference, the long fit's total time gives an upper bound.
        return (
            difference / (n_iterations - 1)
            if difference > 0
            else long_timer.min_seconds / n_iterations
        )

    def measure_memory(self, timeout_seconds: float) -> int | None:
        return self.short_timer.measure_memory(timeout_seconds)


TimedCall = Timer | DifferenceTimer
