"""Checks that compare gaussx's output (`actual`) with a peer's (`reference`)."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

Scores = dict[str, tuple[float, float]]
"""Maps each quality metric to gaussx's value and the peer's."""


class CheckResult(NamedTuple):
    agrees: bool
    note: str = ""
    scores: Scores | None = None


Check = Callable[[Any, Any], CheckResult]


def _flatten_output(output: Any) -> np.ndarray:
    parts = output if isinstance(output, tuple) else (output,)
    return np.concatenate([np.asarray(part, np.float64).ravel() for part in parts])


def report_figures(label: str, actual: float, reference: float) -> CheckResult:
    """Note both figures, for different models that need not agree."""
    return CheckResult(True, f"{label} {actual:.3f} against {reference:.3f}")


def create_tolerance_check(tolerance: float) -> Check:
    """Return a check of arrays or tuples of arrays. `tolerance` is absolute for values below 1."""

    def check(actual: Any, reference: Any) -> CheckResult:
        actual, reference = _flatten_output(actual), _flatten_output(reference)
        if actual.size != reference.size:
            return CheckResult(False, f"{actual.size} values against {reference.size}")
        error = np.max(np.abs(actual - reference) / np.maximum(np.abs(reference), 1))
        return (
            CheckResult(True)
            if error <= tolerance
            else CheckResult(False, f"differs by {error:.1e}")
        )

    return check


check_same_values = create_tolerance_check(1e-8)


def get_format_check(input_format: str) -> Check:
    """Return a check with a wider tolerance for float32 input, since peers may compute in it."""
    return create_tolerance_check(5e-3) if input_format == "float32" else check_same_values


def check_same_distribution(actual: np.ndarray, reference: np.ndarray) -> CheckResult:
    """Run a two-sample Kolmogorov-Smirnov test on the sum of each sample's entries."""
    sums = [np.reshape(samples, (len(samples), -1)).sum(axis=1) for samples in (actual, reference)]
    p_value = stats.ks_2samp(*sums).pvalue
    return (
        CheckResult(True)
        if p_value > 1e-6
        else CheckResult(False, f"the samples differ, p = {p_value:.0e}")
    )


def check_likelihood_no_lower(actual: float, reference: float) -> CheckResult:
    return CheckResult(
        actual >= reference - 1e-6, f"log-likelihood per row {actual:.5f} against {reference:.5f}"
    )


def report_likelihoods(actual: float, reference: float) -> CheckResult:
    """Report both log-likelihoods and always pass, for cases where either may be higher."""
    return CheckResult(True, check_likelihood_no_lower(actual, reference).note)


def report_scores(actual: dict[str, float], reference: dict[str, float]) -> CheckResult:
    """Report quality metrics and always pass. They are aggregated over a category of cases."""
    scores = {name: (float(actual[name]), float(reference[name])) for name in actual}
    return CheckResult(True, format_scores(scores), scores)


def format_scores(scores: Scores) -> str:
    return ", ".join(f"{name} {a:.3f} against {b:.3f}" for name, (a, b) in scores.items())
