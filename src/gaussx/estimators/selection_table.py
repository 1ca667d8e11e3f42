"""The table of models that `select_mixture` returns."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from gaussx._em.selection.criteria import compute_classification_losses
from gaussx._em.selection.grid_search import CRITERION_DIGITS, Key, ModelGridSearch
from gaussx._em.solver import Solution
from gaussx.estimators.text import format_text_table

_MAX_ROWS_SHOWN = 12


class Candidate(NamedTuple):
    """One row of a `SelectionTable`. `score` is the criterion; lower is better.

    `sabic` is BIC with the sample size (N + 2) / 24 (Sclove 1987). `entropy` is 1 less the mean
    entropy of the responsibilities over its maximum, so 1 means that every row is certain.
    """

    covariance_type: str
    n_components: int
    score: float
    log_likelihood: float
    n_parameters: int
    converged: bool
    degenerate: bool
    aic: float
    bic: float
    sabic: float
    icl: float
    entropy: float
    smallest_weight: float


class SelectionTable(list[Candidate]):
    """The models that were tried, best first and degenerate ones last.

    It is a list of named tuples, so ``pandas.DataFrame(table)`` and ``polars.DataFrame(table)``
    convert it.
    """

    def to_frame(self) -> Any:
        """Return the table as a pandas data frame."""
        import pandas

        return pandas.DataFrame(self)

    def to_string(self, n_rows: int | None = None) -> str:
        """Format the first `n_rows` rows, or all of them."""
        cells = [["model", "K", "score", "behind", "log-likelihood", "parameters", ""]]
        for row in self[:n_rows]:
            scores = row.score, row.score - self[0].score, row.log_likelihood
            note = "degenerate" if row.degenerate else "" if row.converged else "stopped early"
            numbers = [str(row.n_components), *(f"{x:.2f}" for x in scores), str(row.n_parameters)]
            cells.append([row.covariance_type, *numbers, note])
        n_omitted = len(self) + 1 - len(cells)
        return format_text_table(cells) + (
            f"\n... and {n_omitted} more; see to_string()" if n_omitted else ""
        )

    def __repr__(self) -> str:
        return self.to_string(_MAX_ROWS_SHOWN)


def sort_table(best: Candidate, others: list[Candidate]) -> SelectionTable:
    """List `best`, then the sound models by their scores, and then the degenerate ones."""
    others = sorted(others, key=lambda row: (row.degenerate, round(row.score, CRITERION_DIGITS)))
    return SelectionTable([best, *others])


def compute_statistics(
    log_likelihood: float,
    n_parameters: int,
    sample_size: float,
    n_terms: int,
    losses: Sequence[float],
) -> dict[str, Any]:
    """Return a row's criteria and entropy. `losses` are as from `compute_classification_losses`."""
    deviance, max_entropy = -2 * log_likelihood, sample_size * math.log(n_terms)
    bic = deviance + n_parameters * math.log(sample_size)
    return {
        "aic": deviance + 2 * n_parameters,
        "bic": bic,
        "sabic": deviance + n_parameters * math.log((sample_size + 2) / 24),
        "icl": bic + 2 * losses[0],
        "entropy": 1 - losses[1] / max_entropy if max_entropy else 1.0,
    }


def describe_solutions(
    search: ModelGridSearch, solutions: dict[Key, Solution], names: Sequence[str]
) -> list[Candidate]:
    """Describe the `solutions` of a finished search, of which the first is the selected one."""
    rows: list[Candidate] = []
    sample = search.data.sample
    all_losses = compute_classification_losses(
        sample.full, [s.components for s in solutions.values()]
    )
    for (key, solution), losses in zip(solutions.items(), all_losses, strict=True):
        result, components = search.results[key], solution.components
        # A fit that beats the selected one only before its adjustment has fitted quantization.
        threshold = rows[0].score - 10**-CRITERION_DIGITS if rows else -math.inf
        is_degenerate = (
            result.is_undetermined or result.criterion < threshold <= result.adjusted_criterion
        )
        size = result.log_likelihood, result.n_parameters
        rows.append(
            Candidate(
                names[key[0]],
                key[1],
                result.criterion,
                *size,
                solution.converged,
                is_degenerate,
                **compute_statistics(
                    *size, sample.profile.total_weight, components.n_terms, losses
                ),
                smallest_weight=min(components.weights.tolist()) if key[1] else math.nan,
            )
        )
    return rows
