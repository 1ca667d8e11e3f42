"""Run one benchmark case: check the outputs, then measure time and memory."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from benchmarks.agreement import Check, Scores, check_same_values
from benchmarks.machine import PeakRates
from benchmarks.timing import TimedCall

DEFAULT_TARGET = 2.0
_MIN_UTILIZATION_SECONDS = 1e-3
_MEMORY_TIMEOUT_SECONDS = 3.0
_PEER_MEMORY_TIMEOUT_SECONDS = 0.2


@dataclass
class BenchmarkCase:
    """One gaussx operation, the peers that it is compared with, and its performance targets."""

    timer: TimedCall
    peers: dict[str, TimedCall] = field(default_factory=dict)
    check: Check | None = check_same_values
    """None if the peer is gaussx itself, on a different task."""
    target: float = DEFAULT_TARGET
    """The target speed-up over the first peer. For other peers it is capped at `DEFAULT_TARGET`."""
    max_seconds: float = math.inf
    max_bytes: float = math.inf
    flops: float = 0.0
    bytes_moved: float = 0.0
    n_rows: int = 0
    """If nonzero, the throughput is reported."""
    chart_label: str = ""
    """The label in the chart, or empty if the case is not plotted."""
    category: str = ""
    """The report also aggregates the cases of each category."""
    is_timed: bool = True
    """False if only the outputs are compared."""
    format_output: Callable[[Any], str] | None = None
    """Formats gaussx's output for the report, in cases that have no peer."""


CaseFactories = Iterator[tuple[str, Callable[[], BenchmarkCase]]]
"""Pairs of a name and a factory, so that a case that is filtered out creates no data."""


@dataclass
class CaseResult:
    name: str
    chart_label: str
    category: str
    is_self_comparison: bool
    target: float
    seconds: float | None = None
    peer_seconds: dict[str, float] = field(default_factory=dict)
    fastest_peer: str | None = None
    ratio: float | None = None
    """The fastest peer's time divided by gaussx's."""
    peak_bytes: int | None = None
    peer_peak_bytes: int | None = None
    fma_utilization: float | None = None
    bandwidth_utilization: float | None = None
    rows_per_second: float | None = None
    scores: Scores = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    disagreements: list[str] = field(default_factory=list)
    missed_targets: list[str] = field(default_factory=list)

    def compute_gain(self, metric: str) -> float:
        actual, reference = self.scores[metric]
        return actual - reference


def _find_missed_targets(
    case: BenchmarkCase, seconds: float, peer_seconds: dict[str, float], peak_bytes: int | None
) -> list[str]:
    missed_targets = []
    for index, (peer, reference_seconds) in enumerate(peer_seconds.items()):
        target = min(case.target, DEFAULT_TARGET) if index else case.target
        if reference_seconds / seconds < target:
            missed_targets.append(f"{target:.3g}x {peer}")
    if seconds > case.max_seconds:
        missed_targets.append(f"{case.max_seconds:g} s")
    if (peak_bytes or 0) > case.max_bytes:
        missed_targets.append(f"{case.max_bytes / 1e6:.3g} MB")
    return missed_targets


def run_case(name: str, case: BenchmarkCase, budget_seconds: float, peaks: PeakRates) -> CaseResult:
    result = CaseResult(name, case.chart_label, case.category, case.check is None, case.target)
    actual = case.timer.compute_output()
    if case.format_output:
        result.notes.append(case.format_output(actual))
    for peer, peer_timer in case.peers.items():
        reference = peer_timer.compute_output()
        if case.check and (check_result := case.check(actual, reference)).note:
            notes = result.notes if check_result.agrees else result.disagreements
            notes.append(f"{check_result.note} ({peer})")
            result.scores = result.scores or check_result.scores or {}
    return _measure_costs(result, case, budget_seconds, peaks) if case.is_timed else result


def _measure_costs(
    result: CaseResult, case: BenchmarkCase, budget_seconds: float, peaks: PeakRates
) -> CaseResult:
    seconds = case.timer.measure_seconds(budget_seconds)
    peer_seconds = {
        peer: peer_timer.measure_seconds(budget_seconds) for peer, peer_timer in case.peers.items()
    }
    fastest_peer = min(peer_seconds, key=peer_seconds.get, default=None)
    has_memory_limit = case.max_bytes < math.inf
    peak_bytes = case.timer.measure_memory(
        math.inf if has_memory_limit else _MEMORY_TIMEOUT_SECONDS
    )

    def compute_utilization(amount: float, peak: float) -> float | None:
        return amount / seconds / peak if amount and seconds > _MIN_UTILIZATION_SECONDS else None

    # tracemalloc does not trace the memory of PyTorch or of other processes.
    is_traceable = fastest_peer not in (None, "pomegranate", "pyGMMis")
    return replace(
        result,
        seconds=seconds,
        peer_seconds=peer_seconds,
        fastest_peer=fastest_peer,
        ratio=peer_seconds[fastest_peer] / seconds if fastest_peer else None,
        peak_bytes=peak_bytes,
        peer_peak_bytes=case.peers[fastest_peer].measure_memory(_PEER_MEMORY_TIMEOUT_SECONDS)
        if is_traceable
        else None,
        fma_utilization=compute_utilization(case.flops, peaks.flops),
        bandwidth_utilization=compute_utilization(case.bytes_moved, peaks.bandwidth),
        rows_per_second=case.n_rows / seconds or None,
        missed_targets=_find_missed_targets(case, seconds, peer_seconds, peak_bytes),
    )
