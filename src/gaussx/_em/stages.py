"""The immutable description of a fit, which `plan_fit` creates and the other modules execute."""

import math
from collections.abc import Callable, Sequence
from enum import Enum, auto
from typing import TYPE_CHECKING, NamedTuple

from gaussx._core.simd import Moments, Quantization
from gaussx._data.sample import Dataset
from gaussx._em.data import FitData
from gaussx._em.families.base import Family
from gaussx._em.initialization import Initialization
from gaussx._em.options import FitOptions
from gaussx._em.workload import Workload
from gaussx._native._solver import Run

if TYPE_CHECKING:
    from gaussx._em.scoring import Scoring
    from gaussx._em.solver import Solution, StageSolver

MAX_ITERATIONS = 10_000
BATCH_SIZE = 4
"""The candidates that run in parallel. With 1, held-out likelihood falls by 0.07."""
_MIN_PARALLEL_SECONDS = 7e-6
"""If one iteration per component takes less, a second thread is not worth its workspace."""


class EStepKind(Enum):
    DENSE = auto()
    """One compiled pass over rows in memory, without the GIL. Runs can be parallel."""
    CALLBACK = auto()
    """Calls `Source.compute_moments`, which processes blocks or chunks in parallel."""
    TRUNCATED = auto()
    """Evaluates only each row's few active components, and falls back on CALLBACK."""


class StoppingRule(NamedTuple):
    tolerance: float
    """Stop once the estimated gap to the optimum, per unit of weight, is at most this."""
    max_iterations: int = MAX_ITERATIONS
    """A bound on `Run.n_iterations`, which includes a run's earlier iterations."""
    accelerate: bool = True


class SearchOptions(NamedTuple):
    """The options of `MultiStartSearch`. Scores and their differences are total log-likelihoods."""

    n_initializations: int = 0
    """The starts to take from the initializers before any proposal, including those so far."""
    max_candidates: float = 0
    """Random proposals end at this many candidates. Ranked proposals are always evaluated."""
    max_candidates_without_improvement: float = 0
    uses_proposals: bool = True
    batch_size: int = BATCH_SIZE
    min_improvement: float = 0
    """A candidate replaces the best run only if its score is higher by this much."""
    duplicate_tolerance: float = 0
    """Runs whose total objectives are this close count as one optimum, which is scored once."""
    min_batch_gain: float = -math.inf
    """Stop after a batch that raises the best objective, per unit of weight, by less."""
    n_reassignments: int = 0
    """Rounds in which each fold's rows are assigned under the other folds' fit, before EM."""
    penalty_threshold: float = math.inf
    score_noise: float = 0
    """Subtracted from a candidate that lowers the quantization penalty by `penalty_threshold`."""
    keep_runner_up: bool = False
    final_rule: StoppingRule = StoppingRule(0, 0)
    """The best run continues under this rule."""
    score_best_run: bool = False


class Stage(NamedTuple):
    """EM on one dataset."""

    dataset: Dataset
    workload: Workload
    e_step: EStepKind
    stopping_rule: StoppingRule
    quantization: Quantization | None = None
    """If set, components gain nothing from being narrower than the data's rounding."""
    log_responsibility_cutoff: float = -math.inf
    """The E-step may treat smaller responsibilities as zero."""
    search: SearchOptions | None = None

    def count_threads(self, max_threads: int) -> int:
        """Return how many threads the compiled tasks of a search should use."""
        seconds = self.workload.seconds * self.workload.n_components
        return max_threads if seconds > _MIN_PARALLEL_SECONDS else 1

    def format_summary(self) -> str:
        rule = self.stopping_rule
        parts = [
            f"{self.dataset.n_rows:,} rows",
            f"{self.e_step.name.lower()} E-step",
            f"tolerance {max(rule.tolerance, 0):.2g}",
            f"at most {rule.max_iterations:,} iterations",
        ]
        if self.search and self.search.max_candidates:
            parts.append(f"a budget of {self.search.max_candidates:.0f} candidates")
        if self.quantization is not None:
            parts.append("quantization penalty")
        return ", ".join(parts)


class FitPlan(NamedTuple):
    """Every decision that can be made before EM runs."""

    initializations: tuple[Initialization, ...]
    search_stages: tuple[Stage, ...]
    final_stage: Stage
    """EM on the full data."""
    refine: Callable[["FitContext", "StageSolver", Run], "Solution"]
    """Takes a run through the final stage."""
    scoring: "Scoring | None" = None
    n_independent_starts: int = 1
    """Without search stages, this many runs are each refined."""
    uses_mini_batches: bool = False
    """Whether the final stage continues a slowly converging run with mini-batch EM."""
    n_extra_iterations: int = 0
    """The iterations that may be spent on converging to rounding error."""
    starts_from_subspace: bool = False
    """Whether `cluster_wide_rows` provides the one start."""

    @property
    def first_stage(self) -> Stage:
        return self.search_stages[0] if self.search_stages else self.final_stage

    @property
    def is_small_search(self) -> bool:
        """Whether the search is one stage that is too short to use several threads well."""
        return len(self.search_stages) == 1 and self.final_stage.e_step is EStepKind.DENSE

    def format_stages(self) -> str:
        lines = [f"starts: {', '.join(dict.fromkeys(i.name for i in self.initializations))}"]
        if self.starts_from_subspace:
            lines = ["start: searches with independent columns, and in a subspace"]
        lines += [f"search: {stage.format_summary()}" for stage in self.search_stages]
        lines += [f"final: {self.final_stage.format_summary()}"]
        return "\n".join(lines) + ", mini-batches" * self.uses_mini_batches


class FitContext(NamedTuple):
    data: FitData
    family: Family
    options: FitOptions
    plan: FitPlan
    seed: int
    initial_moments: Sequence[Moments] = ()
    """Starts that precede those of the initializers in a search."""
