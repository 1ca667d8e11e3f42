"""The final stage: from a start, or from the best run of a search, to the optimum on all rows.

There are two retries. A redundant or misplaced component is reinitialized, and a fit that collapses
onto rounded values is repeated with the quantization penalty.
"""

import math

from gaussx._core.simd import Moments, kernels
from gaussx._core.threads import get_thread_count
from gaussx._em.compact_clusters import find_compact_cluster, is_scanned
from gaussx._em.families.empty_policy import EMPTY_ROWS
from gaussx._em.mini_batch import run_mini_batch_em
from gaussx._em.proposals import create_proposer
from gaussx._em.scoring import DUPLICATE_TOLERANCE, estimate_chance_gain
from gaussx._em.solver import Solution, StageSolver
from gaussx._em.stages import EStepKind, FitContext, StoppingRule
from gaussx._em.workload import MIN_TOLERANCE
from gaussx._native._solver import Run
from gaussx._native._strategies import InitializerCycle, ProposalInitializer

DUPLICATE_DISTANCE = 0.2
"""Components this close, in standard deviations, are duplicates, which EM cannot separate."""
_N_FALLBACK_PROPOSALS = 8
"""The best split can lead back to the same optimum, so other proposals are screened too."""
_PROPOSAL_SCREENING = StoppingRule(0, max_iterations=4)
_COMPACT_CLUSTER_SCREENING = StoppingRule(0, max_iterations=8)
"""Such a component needs more iterations, to contract from its cell."""
_MAX_COST_PER_CELL_GAIN = 4
"""A cell holds only a part of its cluster, so it understates the gain by up to this factor."""


def refine_plain_run(context: FitContext, solver: StageSolver, run: Run) -> Solution:
    """Iterate as scikit-learn does, which ends with an M-step."""
    if context.options.max_iter == 0:
        return _create_solution(solver, run, converged=False)
    change = abs(run.objective - context.options.warm_bound)
    converged = change <= solver.stage.stopping_rule.tolerance
    if not converged:
        converged = solver.run_stage(run, context.options.report).is_finished
    components = solver.run_m_step(run.moments)
    objective = solver.compute_unpenalized_objective(components)
    return Solution(solver.family, components, run.moments, objective, run.history, converged)


def refine_single_run(context: FitContext, solver: StageSolver, run: Run) -> Solution:
    if solver.stage.dataset.has_relative_weights and solver.stage.stopping_rule.max_iterations:
        # Only an E-step tells how many rows a component's weight stands for.
        solver = solver.with_shrinkage(run.moments)
        run = solver.initialize_run(run.moments)
    return _converge_and_reinitialize(context, solver, run, is_searched=False)


def refine_searched_run(context: FitContext, search_solver: StageSolver, run: Run) -> Solution:
    """Converge without the search's quantization penalty, unless a component then collapses."""
    quantization = context.data.quantization
    if not quantization.has_cells:
        return _converge_and_reinitialize(
            context, *_transfer_run(context, search_solver, run), True
        )
    start = search_solver.m_step.convert_moments(search_solver.get_restart_moments(run))
    search_penalty = run.quantization_penalty
    solver, run = _transfer_run(context, search_solver, run)
    initial_objective = run.objective
    solution = _converge_and_reinitialize(context, solver, run, is_searched=True)

    dataset, components = solver.stage.dataset, solution.components
    chance_gain = estimate_chance_gain(dataset) / dataset.total_weight
    penalties = solver.m_step.compute_quantization_penalties(quantization, components)
    has_narrowed = components.weights @ penalties - search_penalty >= chance_gain
    # A Student-t component that contracts onto tied rows can overshoot, and lose them all.
    min_objective = initial_objective - chance_gain
    if not has_narrowed and solution.objective >= min_objective:
        return solution
    solver = StageSolver(solver.family, solver.stage._replace(quantization=quantization))
    penalized = _converge_and_reinitialize(context, solver, solver.initialize_run(start), True)
    objective = solver.compute_unpenalized_objective(penalized.components)
    if objective < min_objective <= solution.objective:
        return solution
    return penalized._replace(objective=objective)


def _transfer_run(context: FitContext, previous: StageSolver, run: Run) -> tuple[StageSolver, Run]:
    """Move `run` to a solver of the final stage, keeping as much of its state as remains valid."""
    stage, family = context.plan.final_stage, previous.family
    is_same_dataset = previous.stage.dataset is stage.dataset
    if family.is_shrinkage_active(run.moments):
        solver = StageSolver.from_start(family, stage, run.moments)
        run = solver.create_run(run.moments, run.history if is_same_dataset else None)
        return solver, solver.evaluate_run(run)
    if not is_same_dataset:
        solver = StageSolver.from_start(family, stage, run.moments)
        return solver, solver.evaluate_run(run, keep_history=False)
    if previous.stage.e_step is stage.e_step is EStepKind.DENSE:
        solver = previous.switch_stage(stage)
    else:
        solver = StageSolver(family, stage)
    if run.quantization_penalty or not previous.stage.workload.is_low_cost:
        solver.evaluate_run(run)
    return solver, run


def _converge_and_reinitialize(
    context: FitContext, solver: StageSolver, run: Run, is_searched: bool
) -> Solution:
    """Converge, and then accept proposals for as long as they raise the objective."""
    dataset, policy = solver.stage.dataset, solver.family.empty_policy
    min_rows, row_weight = policy.get_min_rows(is_searched), dataset.row_weight
    min_gain = DUPLICATE_TOLERANCE * row_weight / dataset.total_weight
    was_occupied = [n_rows >= EMPTY_ROWS for n_rows in run.input_moments.count_rows(row_weight)]
    run, converged = _converge_run(context, solver, run)
    # A subsample can hide a misplaced component.
    rechecks_moves = (
        is_searched
        and len(context.plan.search_stages) > 1
        and run.n_iterations <= policy.max_iterations_for_recheck
    )
    scans = is_searched and is_scanned(context.data.sample)
    while run.n_iterations < solver.stage.stopping_rule.max_iterations and len(was_occupied) > 1:
        redundant = _find_redundant_components(solver, run, was_occupied, min_rows)
        starts = _propose_starts(context, solver, run, redundant, rechecks_moves)
        if scans:
            starts += _propose_compact_cluster(context, solver, run)
        for start in starts:
            new_solver = solver.with_shrinkage(start)
            new_run, new_converged = _converge_run(
                context, new_solver, new_solver.initialize_run(start)
            )
            old_rows, new_rows = (r.moments.get_min_rows(row_weight) for r in (run, new_run))
            fills_empty = old_rows < min_rows <= new_rows
            if new_run.objective - run.objective > (0 if fills_empty else min_gain):
                solver, run, converged = new_solver, new_run, new_converged
                break
        else:
            break
        was_occupied = [
            occupied and n_rows >= EMPTY_ROWS
            for occupied, n_rows in zip(
                was_occupied, run.moments.count_rows(row_weight), strict=True
            )
        ]
    return _create_solution(solver, run, converged)


def _converge_run(context: FitContext, solver: StageSolver, run: Run) -> tuple[Run, bool]:
    """Converge to the stage's tolerance, and then to rounding error while that is cheap."""
    plan, stage, report = context.plan, solver.stage, context.options.report
    if run.estimated_gap <= min(MIN_TOLERANCE, stage.stopping_rule.tolerance):
        return run, True
    result = None
    if plan.uses_mini_batches and stage.quantization is None:
        result = run_mini_batch_em(solver, run, report)
    run, converged = result or (run, solver.run_stage(run, report).is_finished)
    if stage.log_responsibility_cutoff > -math.inf:
        solver.evaluate_run_exactly(run)
    elif plan.n_extra_iterations and not solver.family.is_shrinkage_active(run.moments):
        # Half of the remaining iterations are reserved for reinitialization.
        n_remaining = (stage.stopping_rule.max_iterations - run.n_iterations) // 2
        max_iterations = run.n_iterations + min(plan.n_extra_iterations, n_remaining)
        solver.run_em(run, StoppingRule(MIN_TOLERANCE, max_iterations))
        # Those iterations may have shown that the run was only at a saddle point.
        converged = solver.run_stage(run).is_finished
    return run, converged


def _find_redundant_components(
    solver: StageSolver, run: Run, was_occupied: list[bool], min_rows: float
) -> list[int]:
    """List the duplicates of earlier components, and the empty ones that the family replaces."""
    row_counts = run.moments.count_rows(solver.stage.dataset.row_weight)
    is_empty = [n_rows < min_rows for n_rows in row_counts]
    components = solver.run_m_step(run.moments)
    pairs = kernels.find_duplicate_pairs(components, DUPLICATE_DISTANCE)
    duplicates = {k for k, other in pairs if not (is_empty[k] or is_empty[other])}
    policy = solver.family.empty_policy
    return [
        k
        for k in range(len(is_empty))
        if k in duplicates or (is_empty[k] and policy.should_reinitialize(was_occupied[k]))
    ]


def _propose_starts(
    context: FitContext, solver: StageSolver, run: Run, redundant: list[int], rechecks_moves: bool
) -> list[Moments]:
    if not (redundant or rechecks_moves):
        return []
    proposer = create_proposer(solver, context.data, solver.stage.count_threads(get_thread_count()))
    if not redundant:
        starts, proposals = [], proposer.propose_starts(run.moments)
    else:
        starts = list(filter(None, [proposer.reinitialize_components(run.moments, redundant)]))
        cycle = InitializerCycle([ProposalInitializer(proposer, run.moments)], context.seed)
        proposals = cycle.create_starts(_N_FALLBACK_PROPOSALS)
    for start in proposals:
        screened = solver.run_em(solver.create_run(start), _PROPOSAL_SCREENING)
        if screened.objective > run.objective:
            starts.append(screened.moments)
    return starts


def _propose_compact_cluster(context: FitContext, solver: StageSolver, run: Run) -> list[Moments]:
    """Replace the least useful component by a compact cluster, if that gains more than chance."""
    sample, diagonal = context.data.sample, solver.family.structure.diagonal
    if not (cluster := find_compact_cluster(sample, solver.run_m_step(run.moments), diagonal)):
        return []
    proposer = create_proposer(solver, context.data, solver.stage.count_threads(get_thread_count()))
    max_cost = _MAX_COST_PER_CELL_GAIN * cluster.gain
    if not (start := proposer.replace_cheapest_component(run.moments, cluster.moments, max_cost)):
        return []
    screened = solver.run_em(solver.create_run(start), _COMPACT_CLUSTER_SCREENING)
    gain = (screened.objective - run.objective) * solver.total_weight
    return [screened.moments] if gain > estimate_chance_gain(solver.stage.dataset) else []


def _create_solution(solver: StageSolver, run: Run, converged: bool) -> Solution:
    components, history = solver.estimate_components(run), run.history[1:]
    return Solution(solver.family, components, run.input_moments, run.objective, history, converged)
