"""Fit batches of models to one sample, at three levels of effort, and compute their criteria."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from gaussx._core.simd import Components, Moments, regroup_moments
from gaussx._core.threads import get_thread_count
from gaussx._data.profile import Profile
from gaussx._data.sample import Dataset
from gaussx._em.data import FitData
from gaussx._em.families.base import Family
from gaussx._em.options import FitOptions
from gaussx._em.plan import (
    CANDIDATE_ITERATIONS,
    SCREENING_ITERATIONS,
    VALIDATION_ITERATIONS,
    plan_search,
    plan_stage,
)
from gaussx._em.proposals import create_proposer
from gaussx._em.scoring import TrainingScoring
from gaussx._em.search import search_best_runs
from gaussx._em.solver import StageSolver
from gaussx._em.stages import MAX_ITERATIONS, EStepKind, FitContext, SearchOptions, StoppingRule
from gaussx._native._search import MultiStartSearch
from gaussx._native._strategies import InitializerCycle, ProposalInitializer, Scorer
from gaussx._native._thread_pool import run_tasks

SCORING = TrainingScoring()
_MAX_CACHED_SECONDS = 2e-5
"""With shorter iterations, creating a solver takes as long as a run, so solvers are reused."""


class Criterion(NamedTuple):
    """How models are compared. Its scale is that of -2 log-likelihood, so lower is better."""

    compute_value: Callable[[StageSolver, Profile, Callable[[], Components], float], float]
    """Takes, last, a function that returns the components, and their log-likelihood."""
    row_ratio: float = 1
    """The rows that it sums over, divided by the rows that are fitted."""
    estimate_noise: Callable[[Family, Profile, Components, Components], float] | None = None
    """Returns the difference between two fits' values that chance can explain."""


class ModelResult(NamedTuple):
    """The best fit of one model so far."""

    adjusted_criterion: float
    """`criterion` without the gains from rounded values and from undetermined components."""
    adjusted_log_likelihood: float
    criterion: float
    log_likelihood: float
    n_parameters: int
    converged: bool
    is_undetermined: bool
    moments: Moments
    history: list[float]


class Trial(NamedTuple):
    """A model, and where to start fitting it."""

    family: Family
    starts: Sequence[Moments]
    seed: int = 0
    smaller_fit: tuple[Family, Moments] | None = None
    n_splits: int = 0
    """The number of further starts that split a component of `smaller_fit`."""


class ModelEvaluator:
    """Each method takes trials of different models, and returns one result for each."""

    def __init__(
        self, data: FitData, largest: Family, criterion: Criterion, options: FitOptions
    ) -> None:
        self.data, self.sample, self.criterion = data, data.sample, criterion
        self.options = options._replace(scoring=SCORING)
        self.screening_dataset = self.sample.binned or self.sample.subsample
        self.largest_stage = plan_stage(largest, self.sample.full, parallelize_runs=True)
        self.n_threads = get_thread_count()
        self._cache: dict[tuple[Family, bool], tuple[StageSolver, Scorer]] = {}

    def screen_models(self, trials: Sequence[Trial]) -> list[ModelResult]:
        """Take a few iterations from each start, and continue the best run."""
        return self._run_in_batches(self._screen_batch, trials)

    def search_models(self, trials: Sequence[Trial]) -> list[ModelResult]:
        """Search as a single fit would, and converge."""
        return self._run_in_batches(self._search_batch, trials)

    def converge_models(self, trials: Sequence[Trial]) -> list[ModelResult]:
        """Run EM on all rows from each trial's one start."""
        return self._run_in_batches(self._converge_batch, trials)

    def get_solver(
        self, family: Family, moments: Moments, dataset: Dataset
    ) -> tuple[StageSolver, Scorer]:
        """Return a solver whose shrinkage is calibrated for `moments`, and its scorer."""
        key = family, dataset is self.sample.full
        if cached := self._cache.get(key):
            return cached
        stage = plan_stage(family, dataset, self.data.get_tied_quantization(dataset), True)
        solver = StageSolver.from_start(family, stage, moments)
        solver_and_scorer = solver, SCORING.create_scorer(solver, self.data)
        if family.shrinkage == 0 and stage.workload.seconds < _MAX_CACHED_SECONDS:
            self._cache[key] = solver_and_scorer
        return solver_and_scorer

    def _run_in_batches(
        self, evaluate: Callable[[Sequence[Trial]], list[ModelResult]], trials: Sequence[Trial]
    ) -> list[ModelResult]:
        if trials and self.largest_stage.e_step is EStepKind.DENSE:
            # Later models take longer, so the threads balance best if those come first.
            return evaluate(trials[::-1])[::-1]
        return [result for trial in trials for result in evaluate([trial])]

    def _screen_batch(self, trials: Sequence[Trial]) -> list[ModelResult]:
        n_threads = self.n_threads if len(trials) == 1 else 1
        dataset = self.screening_dataset
        searches = [
            self._create_search(
                trial, dataset, SCREENING_ITERATIONS, CANDIDATE_ITERATIONS, n_threads
            )
            for trial in trials
        ]
        run_tasks([search for _, search in searches], self.n_threads)
        if self.sample.is_full_data:
            return [self._create_result(*pair) for pair in searches]
        trials = [
            Trial(trial.family, [search.best_runs[0].moments])
            for trial, (_, search) in zip(trials, searches, strict=True)
        ]
        return self._converge_batch(trials, VALIDATION_ITERATIONS)

    def _search_batch(self, trials: Sequence[Trial]) -> list[ModelResult]:
        contexts = [
            FitContext(
                self.data,
                trial.family,
                self.options,
                plan_search(self.data, trial.family, self.options),
                trial.seed,
                _convert_to_structure(trial.family, trial.starts),
            )
            for trial in trials
        ]
        trials = [
            Trial(trial.family, [solver.get_restart_moments(runs[0])])
            for trial, (solver, runs, _) in zip(trials, search_best_runs(contexts), strict=True)
        ]
        return self._converge_batch(trials)

    def _converge_batch(
        self, trials: Sequence[Trial], max_iterations: int = MAX_ITERATIONS
    ) -> list[ModelResult]:
        searches = [self._create_search(t, self.sample.full, max_iterations) for t in trials]
        run_tasks([search for _, search in searches], self.n_threads)
        return [self._create_result(*pair) for pair in searches]

    def _create_search(
        self,
        trial: Trial,
        dataset: Dataset,
        max_iterations: int,
        max_final_iterations: int = 0,
        n_threads: int = 1,
    ) -> tuple[StageSolver, MultiStartSearch]:
        starts = _convert_to_structure(trial.family, trial.starts)
        solver, scorer = self.get_solver(trial.family, starts[0], dataset)
        tolerance, initializers = solver.stage.workload.tolerance, None
        if trial.smaller_fit:
            smaller_solver = self.get_solver(*trial.smaller_fit, dataset)[0]
            n_threads = smaller_solver.stage.count_threads(n_threads)
            proposer = create_proposer(smaller_solver, self.data, n_threads, adds_component=True)
            splits = ProposalInitializer(proposer, trial.smaller_fit[1])
            initializers = InitializerCycle([splits], trial.seed)
        options = SearchOptions(
            n_initializations=trial.n_splits,
            duplicate_tolerance=SCORING.get_min_improvement(dataset),
            final_rule=StoppingRule(tolerance, max_final_iterations),
            score_best_run=dataset is self.sample.full,
        )
        runs, rule = list(map(solver.create_run, starts)), StoppingRule(tolerance, max_iterations)
        return solver, MultiStartSearch(runs, [scorer], rule, options, initializers=initializers)

    def _create_result(self, solver: StageSolver, search: MultiStartSearch) -> ModelResult:
        [run], adjusted_log_likelihood = search.best_runs, search.best_score
        get_components = partial(solver.estimate_components, run)
        log_likelihood = run.objective * solver.total_weight
        is_undetermined = adjusted_log_likelihood < log_likelihood
        if run.quantization_penalty:
            log_likelihood = solver.stage.dataset.source.compute_log_likelihood(get_components())
        criterion = self.criterion.compute_value(
            solver, self.sample.profile, get_components, log_likelihood
        )
        degenerate_gain = log_likelihood - adjusted_log_likelihood
        return ModelResult(
            criterion + 2 * self.criterion.row_ratio * degenerate_gain,
            adjusted_log_likelihood,
            criterion,
            log_likelihood,
            solver.stage.workload.n_parameters,
            run.is_finished,
            is_undetermined,
            solver.get_restart_moments(run),
            run.history[1:],
        )


def _convert_to_structure(family: Family, starts: Sequence[Moments]) -> Sequence[Moments]:
    """Keep only the diagonals of the scatters, if `family` is diagonal."""
    if not family.structure.diagonal:
        return starts
    groups = [[k] for k in range(family.n_components)]
    return [start if start.diagonal else regroup_moments([start], groups, True) for start in starts]
