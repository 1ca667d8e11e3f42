"""Choose the number of components by a held-out loss."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from gaussx._core.simd import Moments
from gaussx._core.threads import get_thread_count
from gaussx._data.copies import ANY_COPIES
from gaussx._data.sources import Source
from gaussx._em.data import FitData, prepare_data
from gaussx._em.families.base import SHRINKAGE_ROWS_PER_COLUMN, Family
from gaussx._em.fit import finalize_fit
from gaussx._em.options import FitOptions
from gaussx._em.plan import plan_search
from gaussx._em.proposals import create_proposer
from gaussx._em.result import FitResult
from gaussx._em.search import RunSet, search_best_runs
from gaussx._em.stages import FitContext

PENALTY_PER_PARAMETER = 1.5
"""The held-out log-likelihood that each further parameter must gain. With 0, 50% more time."""


def fit_best_count(
    source: Source, family: Family, component_counts: Sequence[int], options: FitOptions, seed: int
) -> tuple[FitResult, FitData]:
    """Return the fit whose count has the best held-out likelihood."""
    search = CountSearch(source, family, component_counts, options, seed)
    return search.fit_best_likelihood(), search.data


class CountSearch:
    """Searches increasing counts, for as long as they lower a held-out loss."""

    def __init__(
        self, source: Source, family: Family, counts: Sequence[int], options: FitOptions, seed: int
    ) -> None:
        self.has_choice, self.counts, self.seed = len(counts) > 1, counts, seed
        self.options = options._replace(copy_rule=ANY_COPIES, is_brief=self.has_choice)
        family = replace(family, n_components=counts[-1])
        self.data = prepare_data(source, family, self.options, seed)
        self.data.require_distinct_rows(replace(family, n_components=counts[0]))
        self.family = family.with_constraints(self.data.sample, self.data.quantization)
        self.fits: list[tuple[FitContext, RunSet]] = []

    def fit_best_likelihood(self) -> FitResult:
        losses = self.search_counts(_compute_penalized_loss if self.has_choice else lambda *_: 0)
        return finalize_fit(*self.fits[losses.index(min(losses))])

    def search_counts(
        self, compute_loss: Callable[[FitContext, RunSet], float], max_without_improvement: int = 1
    ) -> list[float]:
        """Fill in `fits`, and return their losses."""
        data, options = self.data, self.options
        losses: list[float] = []
        n_observations = data.sample.profile.total_weight / data.sample.profile.row_weight
        max_count = min(data.sample.rows.n_rows, n_observations / SHRINKAGE_ROWS_PER_COLUMN)
        for n_components in self.counts:
            if losses and n_components > max_count:
                break
            model = replace(self.family, n_components=n_components)
            starts = _split_smaller_fit(self.fits[-1][1], data, n_components) if self.fits else []
            plan = plan_search(data, model, options)
            context = FitContext(data, model, options, plan, self.seed, starts)
            self.fits.append((context, search_best_runs([context])[0]))
            losses.append(compute_loss(*self.fits[-1]))
            if len(losses) - losses.index(min(losses)) > max_without_improvement:
                break
        return losses


def _split_smaller_fit(smaller: RunSet, data: FitData, n_components: int) -> list[Moments]:
    solver = smaller.solver
    if solver.family.n_components != n_components - 1:
        return []
    n_threads = solver.stage.count_threads(get_thread_count())
    proposer = create_proposer(solver, data, n_threads, adds_component=True)
    return proposer.propose_starts(smaller.runs[0].moments)


def _compute_penalized_loss(context: FitContext, run_set: RunSet) -> float:
    stage = run_set.solver.stage
    score = context.family.scoring.create_scorer(run_set.solver, context.data).score_run(
        run_set.runs[0]
    )
    return PENALTY_PER_PARAMETER * stage.workload.n_parameters * stage.dataset.row_weight - score
