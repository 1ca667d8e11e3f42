"""Execute a plan's starts and search stages, for one fit or for a batch of small ones."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from gaussx._core.simd import Moments
from gaussx._core.threads import get_thread_count
from gaussx._em.initialization import create_initializer_cycle
from gaussx._em.options import Start
from gaussx._em.proposals import create_proposer
from gaussx._em.scoring import create_cross_validation_scorer
from gaussx._em.single_start import create_starts
from gaussx._em.solver import StageSolver
from gaussx._em.stages import EStepKind, FitContext, Stage
from gaussx._native._search import MultiStartSearch
from gaussx._native._solver import Run
from gaussx._native._strategies import CrossValidationScorer, InitializationTask, InitializerCycle
from gaussx._native._thread_pool import run_tasks


class RunSet(NamedTuple):
    """Runs, and the solver that they belong to."""

    solver: StageSolver
    runs: list[Run]
    initializers: InitializerCycle | None = None
    """The source of further starts, before the first search stage."""


def search_best_runs(
    contexts: Sequence[FitContext], foreground: Callable[[], object] | None = None
) -> list[RunSet]:
    """Search a batch of fits, whose plans must have equally many search stages.

    Each stage is one compiled call, during which the calling thread runs any `foreground`.
    """
    n_threads = get_thread_count()
    run_sets = create_initial_runs(contexts, n_threads)
    for stages in zip(*(context.plan.search_stages for context in contexts), strict=True):
        run_sets = run_search_stage(contexts, stages, run_sets, n_threads, foreground)
    return run_sets


def create_initial_runs(contexts: Sequence[FitContext], n_threads: int) -> list[RunSet]:
    """Compute the first starts. The very first calibrates the shrinkage of all runs."""
    if not contexts[0].plan.search_stages:
        return [_create_independent_runs(context) for context in contexts]
    cycles, tasks, threads_per_fit = [], [], n_threads if len(contexts) == 1 else 1
    for context in contexts:
        stage, sample = context.plan.first_stage, context.data.sample
        assert stage.search is not None
        n_workers = min(stage.count_threads(threads_per_fit), stage.search.batch_size)
        cycle = create_initializer_cycle(
            sample, context.family, context.plan.initializations, context.seed, n_workers
        )
        n_starts = 0 if context.initial_moments else min(n_workers, stage.search.n_initializations)
        cycles.append(cycle)
        tasks.append(InitializationTask(cycle, n_starts))
    run_tasks(tasks, n_threads)
    run_sets = []
    for context, cycle, task in zip(contexts, cycles, tasks, strict=True):
        starts = context.initial_moments or task.starts
        run_sets.append(RunSet(*_create_runs(context, context.plan.first_stage, starts), cycle))
    return run_sets


def run_search_stage(
    contexts: Sequence[FitContext],
    stages: Sequence[Stage],
    run_sets: list[RunSet],
    n_threads: int,
    foreground: Callable[[], object] | None,
) -> list[RunSet]:
    """Run one stage of each fit, and return the best runs."""
    solvers, searches, threads_per_fit = [], [], n_threads if len(contexts) == 1 else 1
    for context, stage, run_set in zip(contexts, stages, run_sets, strict=True):
        if run_set.solver.stage is not stage:
            run_set = RunSet(*_create_runs(context, stage, [run.moments for run in run_set.runs]))
        solvers.append(run_set.solver)
        searches.append(_create_search(context, run_set, stage.count_threads(threads_per_fit)))
    run_tasks(searches, n_threads, foreground)
    return list(map(RunSet, solvers, (search.best_runs for search in searches)))


def _create_runs(
    context: FitContext, stage: Stage, starts: Sequence[Moments]
) -> tuple[StageSolver, list[Run]]:
    solver = StageSolver.from_start(context.family, stage, starts[0])
    return solver, [solver.create_run(start) for start in starts]


def _create_independent_runs(context: FitContext) -> RunSet:
    starts = context.initial_moments or create_starts(context)
    solver, first_run = initialize_solver(context, starts[0])
    return RunSet(solver, [first_run, *map(solver.initialize_run, starts[1:])])


def initialize_solver(context: FitContext, start: Start) -> tuple[StageSolver, Run]:
    """Return a solver of the final stage that is calibrated for `start`, and a run from there."""
    family, stage = context.family, context.plan.final_stage
    if isinstance(start, Moments):
        solver = StageSolver.from_start(family, stage, start)
        return solver, solver.initialize_run(start)
    solver = StageSolver(family, stage)
    run = solver.initialize_run(start)
    return solver.with_shrinkage(run.moments), run


def _create_search(context: FitContext, run_set: RunSet, n_threads: int) -> MultiStartSearch:
    data, scoring, solver = context.data, context.plan.scoring, run_set.solver
    stage, options = solver.stage, solver.stage.search
    assert options is not None
    assert scoring is not None
    n_workers = min(n_threads, options.batch_size) if stage.e_step is EStepKind.DENSE else 1
    solvers = [solver] + [StageSolver(solver.family, stage) for _ in range(n_workers - 1)]
    scorers = [scoring.create_scorer(worker_solver, data) for worker_solver in solvers]
    reassigners = [
        scorer
        if isinstance(scorer, CrossValidationScorer)
        else create_cross_validation_scorer(worker_solver, data)
        for scorer, worker_solver in zip(scorers, solvers, strict=True)
        if options.n_reassignments
    ]
    proposes = stage.stopping_rule.max_iterations > 0 and solver.family.n_components > 1
    return MultiStartSearch(
        run_set.runs,
        scorers,
        stage.stopping_rule,
        options,
        initializers=run_set.initializers,
        proposer=create_proposer(solver, data, n_threads)
        if proposes and options.uses_proposals
        else None,
        reassigners=reassigners,
        report=context.options.report,
    )
