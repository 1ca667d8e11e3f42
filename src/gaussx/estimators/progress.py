"""Progress reports: a line redrawn in a terminal or a notebook, and plain lines in a log."""

import sys
import time
from threading import current_thread, main_thread

import numpy as np

from gaussx._em.options import Report

PLAN_VERBOSITY = 2
"""From this value of `verbose`, a fit first prints its plan."""
_INITIAL_DELAY_SECONDS = 2.0
"""With verbose=0, the delay before the first progress line."""
_REDRAW_INTERVAL_SECONDS = 0.1


def _is_interactive() -> bool:
    """Return True in the main thread if standard error is a terminal or a notebook cell."""
    stream = sys.stderr
    try:
        is_interactive = stream.isatty() or type(stream).__module__.startswith("ipykernel")
    except (AttributeError, ValueError, OSError):
        # sys.stderr may be None, closed, or a logging adapter with only write and flush.
        return False
    return is_interactive and current_thread() is main_thread()


def print_plan(plan: str) -> None:
    """Print a fit's plan to standard error."""
    print(plan, file=sys.stderr, flush=True)


class Progress:
    """A context manager that returns the progress callback, or None when silent.

    A log gets a line every `interval` reports, and only if `verbose` is positive.
    """

    def __init__(self, verbose: int, interval: int = 10, quantity: str = "objective") -> None:
        if not isinstance(verbose, int | np.integer | np.bool_):
            raise ValueError(f"verbose must be an integer, not {verbose!r}.")
        self.verbose, self.interval, self.quantity = verbose, interval, quantity
        self.is_interactive, self.line_width, self.n_reports = (
            verbose >= 0 and _is_interactive(),
            0,
            0,
        )
        self.start_time = time.monotonic()
        self.next_report_time = self.start_time + (0 if verbose else _INITIAL_DELAY_SECONDS)

    def __enter__(self) -> Report | None:
        return self._print_report if self.is_interactive or self.verbose > 0 else None

    def _print_report(self, stage: str, fraction: float, value: float) -> None:
        self.n_reports += 1
        is_report_due = self.is_interactive or (self.n_reports - 1) % self.interval == 0
        if time.monotonic() < self.next_report_time or not is_report_due:
            return
        line = f"{stage}: {min(max(fraction, 0), 1):4.0%}, {self.quantity} {value:.6f}"
        if self.is_interactive:
            self.next_report_time, self.line_width = (
                time.monotonic() + _REDRAW_INTERVAL_SECONDS,
                max(self.line_width, len(line)),
            )
        end = "\r" if self.is_interactive else "\n"
        print(line.ljust(self.line_width), end=end, file=sys.stderr, flush=True)

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        if self.line_width:
            print(" " * self.line_width, end="\r", file=sys.stderr, flush=True)
        if self.verbose > 0 and error is None:
            print(f"100% after {time.monotonic() - self.start_time:.3g} s", file=sys.stderr)
