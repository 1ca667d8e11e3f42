"""Decide how to fit. These functions are pure: they read shapes and options, and run no EM."""

import math

from gaussx._core.simd import Quantization, kernels
from gaussx._core.threads import SERIAL_SECONDS
from gaussx._data.projections import MAX_ROTATED_COLUMNS
from gaussx._data.sample import Dataset
from gaussx._data.sources import ArraySource
from gaussx._em.data import FitData
from gaussx._em.families.base import Family
from gaussx._em.initialization import PROJECTED, select_first_initialization, select_initializations
from gaussx._em.options import FitOptions
from gaussx._em.refinement import refine_plain_run, refine_searched_run, refine_single_run
from gaussx._em.scoring import DUPLICATE_TOLERANCE, Scoring, estimate_chance_gain
from gaussx._em.stages import (
    BATCH_SIZE,
    MAX_ITERATIONS,
    EStepKind,
    FitPlan,
    SearchOptions,
    Stage,
    StoppingRule,
)
from gaussx._em.workload import (
    LOW_COST_FLOPS,
    MIN_TOLERANCE,
    Workload,
    compute_wide_tolerance,
    estimate_workload,
)

PLAIN_EM_TOLERANCE, PLAIN_EM_ITERATIONS = 1e-3, 100
"""scikit-learn's defaults."""

SEARCH_BUDGET_FLOPS = 3e8
"""The work to spend on candidates. Without a bound: 3.3 times the time, for 0.04 of likelihood."""
ERRORS_BUDGET_FRACTION = 0.1
"""With errors, the whole budget doubles the time, for equal held-out likelihood."""
MAX_CANDIDATES_PER_COMPONENT = 10
CANDIDATES_WITHOUT_IMPROVEMENT = 5
"""Per component. With 0, 20% fewer fits reach the best known optimum."""
CANDIDATE_ITERATIONS = 40
"""A bound, so that one slow candidate cannot spend the whole budget."""
BRIEF_ITERATIONS = 20
"""The bound in a brief search."""
SCREENING_ITERATIONS = 10
"""Enough to show which optimum a start leads to."""
VALIDATION_ITERATIONS = 4
"""The iterations that compare the subsample's best runs on more rows."""
CANDIDATE_TOLERANCE_RATIO = 10
"""A candidate's tolerance over the final one, so that losing runs are not converged."""
BINNED_TOLERANCE_RATIO = 100
"""Binned rows have nearly the full data's optimum, so their tolerance is this much tighter."""
MIN_BATCH_GAIN_RATIO = 2
"""With `uses_max_tolerance`, a search ends once a batch gains less than this many tolerances."""
N_REASSIGNMENTS = 3
"""Rounds of held-out reassignment. With 0, ARI on sentence embeddings falls by 0.1."""
REASSIGNMENT_ROWS_PER_COLUMN = 2
"""With fewer rows per component and column, in-sample responsibilities are close to 0 or 1."""
LOG_CUTOFF_MARGIN = 2.0
"""An approximate E-step skips responsibilities below the tolerance divided by e to this power."""

_MAX_PARALLEL_RUN_SECONDS = 2e-3
"""With longer iterations, threads process the rows of one run instead of several runs."""
_MIN_ITERATION_FLOPS = 20_000
_FLOPS_TO_GATHER_A_ROW = 500
_MAX_TRUNCATED_COMPONENTS = 2**16 - 2


def plan_fit(data: FitData, family: Family, options: FitOptions) -> FitPlan:
    if options.plain_em:
        return _plan_plain_em(data, family, options)
    if not (options.allows_search and family.n_components > 1):
        return _plan_single_run(data, family, options)
    if _is_too_wide_to_search(data, family):
        return _plan_wide_fit(data, family, options)
    return plan_search(data, family, options)


def _plan_wide_fit(data: FitData, family: Family, options: FitOptions) -> FitPlan:
    plan = _plan_single_run(data, family, options)._replace(starts_from_subspace=True)
    stage = plan.final_stage
    if options.tol is not None or not _has_few_rows_per_column(data, family, stage.dataset):
        return plan
    tolerance = compute_wide_tolerance(family.n_parameters, stage.dataset)
    rule = stage.stopping_rule._replace(tolerance=tolerance, accelerate=False)
    stage = stage._replace(stopping_rule=rule, log_responsibility_cutoff=-math.inf)
    return plan._replace(final_stage=stage, uses_mini_batches=False)


def _is_too_wide_to_search(data: FitData, family: Family) -> bool:
    sample = data.sample
    return (
        sample.n_columns > MAX_ROTATED_COLUMNS
        and not family.structure.diagonal
        and not (family.noise or family.empty_policy.expects_empty or sample.rows.imprecise)
        and sample.rows.labels is None
        and _has_few_rows_per_column(data, family, sample.subsample)
    )


def _has_few_rows_per_column(data: FitData, family: Family, dataset: Dataset) -> bool:
    rows_per_component = dataset.total_weight / (dataset.row_weight * family.n_components)
    return rows_per_component < REASSIGNMENT_ROWS_PER_COLUMN * data.sample.n_columns


def _plan_plain_em(data: FitData, family: Family, options: FitOptions) -> FitPlan:
    tolerance = PLAIN_EM_TOLERANCE if options.tol is None else options.tol
    max_iterations = PLAIN_EM_ITERATIONS if options.max_iter is None else options.max_iter
    # The last iteration's M-step follows the loop, and scikit-learn's tolerance is exclusive.
    rule = StoppingRule(math.nextafter(tolerance, -1), max(max_iterations - 1, 0), accelerate=False)
    stage = plan_stage(family, data.sample.full)._replace(stopping_rule=rule)
    if stage.e_step is EStepKind.TRUNCATED:
        stage = stage._replace(e_step=EStepKind.CALLBACK)
    init_params = "kmeans" if options.init_params == "auto" else options.init_params
    return FitPlan(
        select_initializations(data.sample, family, init_params),
        search_stages=(),
        final_stage=stage,
        refine=refine_plain_run,
        n_independent_starts=1 if options.has_start or not max_iterations else options.n_init or 1,
    )


def _plan_single_run(data: FitData, family: Family, options: FitOptions) -> FitPlan:
    stage = _plan_final_stage(data, family, options)
    return FitPlan(
        (select_first_initialization(options.init_params),),
        search_stages=(),
        final_stage=stage,
        refine=refine_single_run,
        uses_mini_batches=_uses_mini_batches(stage, options),
        n_extra_iterations=_count_extra_iterations(stage, options),
    )


def plan_search(data: FitData, family: Family, options: FitOptions) -> FitPlan:
    """Search on the full data if it is small, on bins of one long column, or else on a subsample.

    A subsample's best runs are then compared on more rows.
    """
    sample, scoring = data.sample, options.scoring or family.scoring
    final_stage = _plan_final_stage(data, family, options)
    n_extra_iterations = _count_extra_iterations(final_stage, options)
    stages = [_plan_candidate_stage(data, family, options, scoring, n_extra_iterations)]
    if not (sample.is_full_data or sample.binned):
        stages.append(_plan_validation_stage(data, family, options, scoring))
    return FitPlan(
        select_initializations(sample, family, options.init_params),
        tuple(stages),
        final_stage,
        refine_searched_run,
        scoring,
        uses_mini_batches=_uses_mini_batches(final_stage, options),
        n_extra_iterations=n_extra_iterations,
    )


def plan_stage(
    family: Family,
    dataset: Dataset,
    quantization: Quantization | None = None,
    parallelize_runs: bool = False,
) -> Stage:
    """Plan EM on `dataset` to the default tolerance, with the fastest E-step that applies."""
    workload = estimate_workload(family, dataset)
    max_dense_seconds = _MAX_PARALLEL_RUN_SECONDS if parallelize_runs else SERIAL_SECONDS
    if isinstance(dataset.source, ArraySource) and workload.seconds < max_dense_seconds:
        e_step = EStepKind.DENSE
    elif _is_truncation_faster(family, dataset, workload):
        e_step = EStepKind.TRUNCATED
    else:
        e_step = EStepKind.CALLBACK
    return Stage(dataset, workload, e_step, StoppingRule(workload.tolerance), quantization)


def _plan_final_stage(data: FitData, family: Family, options: FitOptions) -> Stage:
    dataset, workload, e_step, *_ = plan_stage(family, data.sample.full)
    tolerance = max(workload.tolerance, MIN_TOLERANCE) if options.tol is None else options.tol
    rule = StoppingRule(tolerance, _get_max_iterations(options))
    is_exact = workload.is_low_cost or not rule.max_iterations
    cutoff = -math.inf if is_exact else _choose_log_cutoff(family, tolerance)
    return Stage(dataset, workload, e_step, rule, None, cutoff)


def _plan_candidate_stage(
    data: FitData, family: Family, options: FitOptions, scoring: Scoring, n_extra_iterations: int
) -> Stage:
    sample = data.sample
    dataset = sample.binned or sample.subsample
    stage = plan_stage(family, dataset, data.get_tied_quantization(dataset), parallelize_runs=True)
    max_iterations = _get_max_iterations(options)
    final_rule = StoppingRule(0, 0)
    if sample.binned:
        final_rule = StoppingRule(stage.workload.tolerance / BINNED_TOLERANCE_RATIO, max_iterations)
    elif sample.is_full_data and n_extra_iterations:
        # The final stage would do this next, but a batch of searches does it in parallel.
        final_rule = StoppingRule(MIN_TOLERANCE, min(n_extra_iterations, max_iterations // 2))
    max_candidates = _count_candidates(data, family, stage, options)
    n_starts = min(int(max_candidates), BATCH_SIZE)
    return _add_search(
        stage,
        data,
        family,
        scoring,
        min(BRIEF_ITERATIONS if options.is_brief else CANDIDATE_ITERATIONS, max_iterations),
        uses_proposals=not options.is_brief,
        n_initializations=max(n_starts, options.n_init or 1) if family.n_components > 1 else 1,
        max_candidates=max_candidates,
        max_candidates_without_improvement=CANDIDATES_WITHOUT_IMPROVEMENT * family.n_components,
        n_reassignments=N_REASSIGNMENTS
        * bool(max_iterations and _needs_held_out_reassignment(data, family, dataset)),
        keep_runner_up=not (sample.is_full_data or sample.binned),
        final_rule=final_rule,
    )


def _plan_validation_stage(
    data: FitData, family: Family, options: FitOptions, scoring: Scoring
) -> Stage:
    sample, max_iterations = data.sample, _get_max_iterations(options)
    dataset = sample.validation_subsample or sample.full
    stage = plan_stage(family, dataset, data.get_tied_quantization(sample.subsample))
    # Iterations on fewer rows are cheaper than those on the full data that they replace.
    n_final_iterations = 0 if dataset is sample.full else max_iterations
    return _add_search(
        stage,
        data,
        family,
        scoring,
        min(VALIDATION_ITERATIONS, max_iterations),
        final_rule=StoppingRule(stage.workload.tolerance, n_final_iterations),
    )


def _add_search(
    stage: Stage,
    data: FitData,
    family: Family,
    scoring: Scoring,
    max_iterations: int,
    **search_options: object,
) -> Stage:
    """Give `stage` the candidates' stopping rule, and the search options that all stages share."""
    dataset, workload = stage.dataset, stage.workload
    is_full_data = dataset is data.sample.full
    tolerance = CANDIDATE_TOLERANCE_RATIO * workload.tolerance
    if workload.uses_max_tolerance and not is_full_data:
        max_iterations = min(max_iterations, SCREENING_ITERATIONS)
    is_exact = is_full_data and workload.is_low_cost
    min_improvement = scoring.get_min_improvement(dataset)
    search = SearchOptions(
        min_improvement=min_improvement,
        duplicate_tolerance=min(DUPLICATE_TOLERANCE * dataset.row_weight, min_improvement),
        min_batch_gain=(
            MIN_BATCH_GAIN_RATIO * tolerance if workload.uses_max_tolerance else -math.inf
        ),
        penalty_threshold=estimate_chance_gain(dataset),
        score_noise=math.sqrt(2 * workload.n_parameters) * dataset.row_weight,
        **search_options,  # type: ignore[arg-type]
    )
    cutoff = -math.inf if is_exact else _choose_log_cutoff(family, tolerance)
    rule = StoppingRule(tolerance, max_iterations)
    return Stage(dataset, workload, stage.e_step, rule, stage.quantization, cutoff, search)


def _count_candidates(data: FitData, family: Family, stage: Stage, options: FitOptions) -> float:
    n_budget_iterations = SEARCH_BUDGET_FLOPS * _get_budget_fraction(stage) / stage.workload.flops
    n_rows = stage.dataset.total_weight / stage.dataset.row_weight
    # With few rows per column, most optima differ only by chance.
    determinacy = min(n_rows / (family.n_components * family.sufficient_rows), 1) ** 2
    n_useful = MAX_CANDIDATES_PER_COMPONENT * family.n_components * determinacy
    if data.sample.is_full_data:
        min_candidates = 2 if n_budget_iterations > 1 else 1
    else:
        # One each for k-means, random rows and, unless the family is diagonal, whitened k-means.
        min_candidates = 2 if family.structure.diagonal else 3
    min_candidates += PROJECTED in select_initializations(data.sample, family, options.init_params)
    n_candidates = min(n_budget_iterations / CANDIDATE_ITERATIONS, n_useful)
    return max(0 if options.is_brief else n_candidates, min_candidates)


def _needs_held_out_reassignment(data: FitData, family: Family, dataset: Dataset) -> bool:
    """Return True if each row influences its component so much that EM would not reassign it."""
    return (
        _has_few_rows_per_column(data, family, dataset)
        and family.shrinkage != 0
        and not family.structure.diagonal
        and dataset is data.sample.subsample
        and family.n_components > 1
    )


def _is_truncation_faster(family: Family, dataset: Dataset, workload: Workload) -> bool:
    """Return True if a truncated E-step is possible, and costs at most half of a dense one."""
    source, n_components = dataset.source, family.n_components
    flops_per_density = workload.flops / (n_components * dataset.n_rows)
    truncated_flops = kernels.MAX_ACTIVE_COMPONENTS * (flops_per_density + _FLOPS_TO_GATHER_A_ROW)
    return (
        n_components * flops_per_density >= 2 * truncated_flops
        and n_components <= _MAX_TRUNCATED_COMPONENTS
        and dataset.has_random_access
        and not (source.missing or source.imprecision or family.is_student_t or family.noise)
    )


def _uses_mini_batches(final_stage: Stage, options: FitOptions) -> bool:
    return (
        final_stage.workload.uses_max_tolerance
        and final_stage.log_responsibility_cutoff > -math.inf
        and final_stage.dataset.has_random_access
        and options.tol is None
        and options.allows_search
    )


def _count_extra_iterations(final_stage: Stage, options: FitOptions) -> int:
    if options.tol is not None or options.is_brief:
        return 0
    budget = LOW_COST_FLOPS * _get_budget_fraction(final_stage)
    return int(budget / max(final_stage.workload.flops, _MIN_ITERATION_FLOPS))


def _get_budget_fraction(stage: Stage) -> float:
    return ERRORS_BUDGET_FRACTION if stage.dataset.source.imprecision == "errors" else 1


def _choose_log_cutoff(family: Family, tolerance: float) -> float:
    """Return the log of a responsibility that is too small to matter at `tolerance`."""
    if family.n_components <= 2 or tolerance <= 0:
        return -math.inf
    return math.log(tolerance) - LOG_CUTOFF_MARGIN


def _get_max_iterations(options: FitOptions) -> int:
    return MAX_ITERATIONS if options.max_iter is None else options.max_iter
