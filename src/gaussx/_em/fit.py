"""The fit of a mixture, in three phases: prepare, search and finalize."""

from gaussx._core.simd import Components
from gaussx._data.sources import Source
from gaussx._em.data import FitData, prepare_data
from gaussx._em.families.base import Family
from gaussx._em.initialization import compute_labeled_moments
from gaussx._em.options import FitOptions
from gaussx._em.plan import plan_fit, plan_search
from gaussx._em.result import FitResult, build_result
from gaussx._em.search import RunSet, initialize_solver, search_best_runs
from gaussx._em.stages import FitContext
from gaussx._em.wide_search import cluster_wide_rows


def fit_mixture(source: Source, family: Family, options: FitOptions, seed: int) -> FitResult:
    context = prepare_fit(source, family, options, seed)
    [best_runs] = search_best_runs([context])
    return finalize_fit(context, best_runs)


def prepare_fit(source: Source, family: Family, options: FitOptions, seed: int) -> FitContext:
    return create_context(prepare_data(source, family, options, seed), family, options, seed)


def create_context(data: FitData, family: Family, options: FitOptions, seed: int) -> FitContext:
    data.require_distinct_rows(family)
    family = family.with_constraints(data.sample, data.quantization)
    if options.plain_em and family.ridge is not None:
        # As in scikit-learn, an explicit `reg_covar` is then the only regularization.
        family = family.without_floors()
    plan = plan_fit(data, family, options)
    if options.report_plan:
        options.report_plan(plan.format_stages())
    if not plan.starts_from_subspace:
        return FitContext(data, family, options, plan, seed)
    rows = data.sample.rows.replace(
        labels=cluster_wide_rows(data, family.n_components, options, seed)
    )
    return FitContext(
        data, family, options, plan, seed, [compute_labeled_moments(data.sample, rows, family)]
    )


def finalize_fit(context: FitContext, run_set: RunSet) -> FitResult:
    """Converge each run on the full data, and report the one with the highest objective."""
    solutions = (context.plan.refine(context, run_set.solver, run) for run in run_set.runs)
    return build_result(context, max(solutions, key=lambda solution: solution.objective))


def refit_on_data(
    data: FitData, family: Family, start: Components, options: FitOptions, seed: int
) -> FitResult:
    """Converge on `data`, from the best `start` that a search has found on part of it."""
    family = family.with_constraints(data.sample, data.quantization)
    context = FitContext(data, family, options, plan_search(data, family, options), seed)
    solver, run = initialize_solver(context, start)
    return finalize_fit(context, RunSet(solver, [run]))
