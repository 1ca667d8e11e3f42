from collections.abc import Callable
from typing import Any

from gaussx._native._solver import Run, _StoppingRule
from gaussx._native._strategies import CrossValidationScorer, InitializerCycle, Proposer, Scorer
from gaussx._native._thread_pool import Task

class MultiStartSearch(Task):
    """Runs EM on `runs`, then from `initializers` and `proposer`, and keeps the best score.

    `scorers` and `reassigners` have one item per worker. `options` is a `SearchOptions`.
    The search reuses the memory of the runs that it discards.
    """

    def __init__(
        self,
        runs: list[Run],
        scorers: list[Scorer],
        stopping_rule: _StoppingRule,
        options: Any,
        *,
        initializers: InitializerCycle | None = None,
        proposer: Proposer | None = None,
        reassigners: list[CrossValidationScorer] | None = None,
        report: Callable[[str, float, float], None] | None = None,
    ) -> None: ...
    @property
    def best_runs(self) -> list[Run]:
        """The best run, and the runner-up if it is kept and within `min_improvement`."""
    @property
    def best_score(self) -> float:
        """The best run's score, or NaN if it was not computed."""
