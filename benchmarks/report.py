"""Format results as text, Markdown and JSON."""

import json
import math
from dataclasses import asdict, dataclass, field
from statistics import fmean, geometric_mean

from benchmarks.agreement import format_scores
from benchmarks.harness import CaseResult

_COLUMNS = ("Case", "gaussx", "Against", "Its time", "Ratio", "Memory", "Its memory", "Notes")
_LEGEND = (
    "A ratio is the peer's time divided by gaussx's; the lowest comes first. Times are minima "
    "of repeats, or in the answer group medians over seeds. "
    "Memory is the peak that tracemalloc sees in one call, excluding the input. The fraction "
    "of the FMA peak counts the flops of dense EM, so skipped work can take it past 100%."
)
_HELD_OUT_TOLERANCE = 0.02
"""Two fits are equally good if their log-likelihoods per row differ by less than this."""


@dataclass
class SuiteRun:
    environment: list[str]
    results: list[CaseResult] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)
    failed: dict[str, str] = field(default_factory=dict)


def format_number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _format_with_unit(value: float | None, units: dict[str, float]) -> str:
    if value is None:
        return ""
    unit = next((unit for unit, scale in units.items() if value >= scale), list(units)[-1])
    return f"{format_number(value / units[unit])} {unit}"


def format_duration(seconds: float | None) -> str:
    return _format_with_unit(seconds, {"s": 1, "ms": 1e-3, "µs": 1e-6})


def _format_bytes(n_bytes: int | None) -> str:
    return _format_with_unit(n_bytes, {"MB": 1e6, "kB": 1e3})


def _format_notes(result: CaseResult) -> str:
    notes = [f"DISAGREES: {text}" for text in result.disagreements]
    notes += [f"MISSES {text}" for text in result.missed_targets]
    notes += [
        f"{format_number(seconds / result.seconds)}x {peer}"
        for peer, seconds in result.peer_seconds.items()
        if peer != result.fastest_peer
    ]
    if result.fma_utilization:
        notes.append(f"{result.fma_utilization:.0%} of FMA peak")
    if result.bandwidth_utilization:
        notes.append(f"{result.bandwidth_utilization:.0%} of bandwidth")
    if result.rows_per_second:
        notes.append(
            _format_with_unit(result.rows_per_second, {"million rows/s": 1e6, "rows/s": 1})
        )
    return "; ".join(notes + result.notes)


def format_progress_line(result: CaseResult) -> str:
    ratio = f"{format_number(result.ratio):>7}x {result.fastest_peer}" if result.ratio else ""
    duration, notes = format_duration(result.seconds), _format_notes(result)
    return f"{result.name:<68} {duration:>9} {ratio:<22} {notes}".rstrip()


def _format_cells(result: CaseResult) -> tuple[str, ...]:
    return (
        result.name,
        format_duration(result.seconds),
        result.fastest_peer or "",
        format_duration(result.peer_seconds.get(result.fastest_peer)),
        format_number(result.ratio) if result.ratio else "",
        _format_bytes(result.peak_bytes),
        _format_bytes(result.peer_peak_bytes),
        _format_notes(result),
    )


def _format_table(results: list[CaseResult]) -> list[str]:
    if not results:
        return []
    rows = [
        _COLUMNS,
        *map(_format_cells, sorted(results, key=lambda result: result.ratio or math.inf)),
    ]
    # Notes can be long, so they are not padded.
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    widths[-1] = len(_COLUMNS[-1])
    rows.insert(1, tuple("-" * width for width in widths))
    return ["| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in rows]


def _format_category_summary(category: str, results: list[CaseResult]) -> str:
    parts = []
    if ratios := [result.ratio for result in results if result.ratio]:
        mean, minimum = format_number(geometric_mean(ratios)), format_number(min(ratios))
        parts.append(f"geometric mean {mean}x, minimum {minimum}x")
    gains = [result.compute_gain("held out") for result in results]
    n_no_worse = sum(gain > -_HELD_OUT_TOLERANCE for gain in gains)
    parts.append(
        f"held out no worse (by {_HELD_OUT_TOLERANCE}) on {n_no_worse} of {len(gains)}, "
        f"at worst {min(gains):+.3f}"
    )
    # Log-likelihoods of different data sets have different scales, so they are not averaged.
    means = {
        metric: tuple(fmean(result.scores[metric][index] for result in results) for index in (0, 1))
        for metric in results[0].scores
        if metric != "held out"
    }
    if means:
        parts.append(f"mean {format_scores(means)}")
    return f"- {category}: {'; '.join(parts)}"


def format_markdown(run: SuiteRun) -> str:
    with_peers = [r for r in run.results if r.ratio and not r.is_self_comparison]
    without_peers = [r for r in run.results if r.seconds and r not in with_peers]
    categories = dict.fromkeys(result.category for result in run.results if result.category)
    sections = {
        "Environment": [*(f"- {line}" for line in run.environment), "", _LEGEND],
        "Against the fastest peer": _format_table(with_peers),
        "Alone, or against itself": _format_table(without_peers),
        "Quality": [f"- {r.name}: {_format_notes(r)}" for r in run.results if not r.seconds],
        "Default against default": [
            _format_category_summary(category, [r for r in run.results if r.category == category])
            for category in categories
        ],
        "Skipped": [f"- {name}: {reason}" for name, reason in run.skipped.items()],
        "Failed": [f"- {name}: {reason}" for name, reason in run.failed.items()],
        "Summary": [
            f"Cases: {len(run.results)}. "
            f"Missed targets: {sum(bool(r.missed_targets) for r in run.results)}. "
            f"Outputs that disagree: {sum(bool(r.disagreements) for r in run.results)}."
        ],
    }
    return "\n".join(
        "\n".join([f"## {title}", "", *lines, ""]) for title, lines in sections.items() if lines
    )


def format_json(run: SuiteRun) -> str:
    return json.dumps(asdict(run), indent=1)
