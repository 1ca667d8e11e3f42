"""Many refits of one family: to resampled rows, and to rows that were simulated from a fit."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np

from gaussx._core.arrays import Floats
from gaussx._core.memory import require_memory
from gaussx._core.randomness import draw_seed
from gaussx._core.simd import Components, Moments, Quantization, Rows
from gaussx._core.threads import get_thread_count, map_in_parallel
from gaussx._data.profile import profile_source
from gaussx._data.rows import (
    drop_zero_weight_rows,
    get_weights,
    merge_duplicate_rows,
    scale_weights,
)
from gaussx._data.sample import Dataset
from gaussx._data.sampling import read_all_rows
from gaussx._data.sources import ArraySource, Source
from gaussx._em.data import FitData, prepare_data
from gaussx._em.families.base import Family
from gaussx._em.families.empty_policy import EMPTY_ROWS
from gaussx._em.options import FitOptions, Start
from gaussx._em.plan import CANDIDATE_ITERATIONS, CANDIDATE_TOLERANCE_RATIO, plan_stage
from gaussx._em.proposals import create_proposer
from gaussx._em.scoring import DUPLICATE_TOLERANCE
from gaussx._em.solver import StageSolver
from gaussx._em.stages import EStepKind, Stage, StoppingRule
from gaussx._native._solver import Run
from gaussx._native._strategies import InitializerCycle, ProposalInitializer

Result = TypeVar("Result")

_ROWS_PER_BATCH, _MAX_BATCH_SIZE = 1 << 15, 64
"""The resamples of a batch share a generator and a solver, and have about this many rows in all."""
_MIN_PARALLEL_SECONDS = 1.5e-5
"""With shorter iterations, threads spend longer on passing the GIL than they save."""
_MAX_MEAN_COUNT = 8
"""Up to this mean count, drawing observations one by one is faster than a multinomial draw."""
_RANDOM_SPLITS_PER_COMPONENT = 2
"""The random starts of the larger model. The best split of a component is one more."""
OBSERVED_SEED = 0
"""Seeds the fits of the observed rows, so that their statistic depends on the data alone."""


class Refit(NamedTuple):
    components: Components
    input_moments: Moments
    converged: bool


class Resamples(NamedTuple):
    family: Family
    refits: list[Refit]
    n_emptied: int
    """The number of resamples in which a component that had rows became empty."""
    was_optimum: bool
    """Whether the start was already the fit of the original rows."""


def refit_resamples(
    source: Source,
    family: Family,
    options: FitOptions,
    n_resamples: int,
    rng: "np.random.Generator",
) -> Resamples:
    """Run EM from `options.warm_start` on rows drawn with replacement."""
    assert options.warm_start is not None
    data, family, dataset = _prepare_refits(source, family, options, rng)
    are_counts = data.sample.profile.weights_are_counts
    rows = merge_duplicate_rows(dataset.rows)[0] if are_counts else dataset.rows
    solver = _create_solver(family, dataset)
    run, was_optimum = _converge_from(solver, options.warm_start)
    if not was_optimum:
        # A fit that would otherwise collapse was made under the quantization penalty.
        penalized_solver = _create_solver(family, dataset, data.quantization)
        penalized_run, was_optimum = _converge_from(penalized_solver, options.warm_start)
        solver, run = (penalized_solver, penalized_run) if was_optimum else (solver, run)
    start, stage = run.input_moments, solver.stage
    draw_weights = create_weight_sampler(get_weights(rows), are_counts)

    def refit_batch(batch_size: int, rng: "np.random.Generator") -> list[Refit]:
        # The kernels read the weights in place, so one solver serves the whole batch.
        weights, refits = get_weights(rows).copy(), []
        resampled = _replace_rows(dataset, rows.replace(weights=weights))
        solver = _create_solver(family, resampled, stage.quantization)
        for resampled_weights in draw_weights(batch_size, rng):
            weights[:] = resampled_weights
            run = solver.run_em(solver.create_run(start), stage.stopping_rule)
            refits.append(
                Refit(solver.estimate_components(run), run.input_moments, run.is_finished)
            )
        return refits

    refits = _map_batches(refit_batch, stage, rows.n_rows, n_resamples, rng)
    n_emptied, empty_weight = 0, EMPTY_ROWS * dataset.row_weight
    if not family.empty_policy.expects_empty and start.min_count >= empty_weight:
        n_emptied = sum(refit.input_moments.min_count < empty_weight for refit in refits)
    return Resamples(family, refits, n_emptied, was_optimum)


def compute_likelihood_ratios(
    source: Source,
    family: Family,
    options: FitOptions,
    simulate: Callable[[int, "np.random.Generator"], Floats],
    n_resamples: int,
    rng: "np.random.Generator",
) -> tuple[float, Floats]:
    """Return the statistic for one more component on the observed rows, and on simulated ones.

    `options.warm_start` is the fit of `family`, and `simulate` draws rows from it. The observed
    rows' larger fit does not influence the simulated ones, and all get the same search.
    """
    assert options.warm_start is not None
    observed_rng = np.random.default_rng(OBSERVED_SEED)
    data, null_family, dataset = _prepare_refits(source, family, options, observed_rng)
    null_solver, observed = _create_solver(null_family, dataset, data.quantization), dataset.rows
    start = null_solver.initialize_run(options.warm_start).moments
    if observed.bounds is not None:
        raise ValueError(
            "The test simulates exact values, so it takes neither Intervals nor missing cells "
            "within a support. Compare the models with select_mixture."
        )
    template = _expand_counts(observed) if data.sample.profile.weights_are_counts else observed
    is_missing = np.isnan(template.values) if template.missing else None

    def compute_statistic(rows: Rows, rng: "np.random.Generator") -> float:
        solver = _create_solver(null_family, _replace_rows(dataset, rows), data.quantization)
        return _compute_split_gain(solver, data, start, rng)

    def simulate_batch(batch_size: int, rng: "np.random.Generator") -> list[float]:
        simulated = ArraySource(Rows(simulate(batch_size * template.n_rows, rng)))
        values = read_all_rows(family.embed_source(simulated)).values
        tables = values.reshape(batch_size, template.n_rows, -1)
        if is_missing is not None:
            tables[:, is_missing] = np.nan
        return [compute_statistic(template.replace(values=table), rng) for table in tables]

    statistic = compute_statistic(merge_duplicate_rows(observed)[0], observed_rng)
    stage = _create_solver(null_family, _replace_rows(dataset, template)).stage
    return statistic, np.array(
        _map_batches(simulate_batch, stage, template.n_rows, n_resamples, rng)
    )


def _expand_counts(rows: Rows) -> Rows:
    """Repeat each row by its count, which is rounded so that the total is preserved."""
    if rows.weights is None:
        return rows
    totals = np.rint(rows.weights.cumsum())
    require_memory(totals[-1] * rows.n_columns, "A simulated table", "Use select_mixture.")
    counts = np.diff(totals, prepend=0).astype(np.intp)
    return Rows(rows.values.repeat(counts, axis=0), None, None, rows.missing)


def _compute_split_gain(
    null_solver: StageSolver, data: FitData, start: Moments, rng: "np.random.Generator"
) -> float:
    """Return twice the log-likelihood that the best of a few splits gains."""
    run = null_solver.initialize_run(start)
    if null_solver.family.is_shrinkage_active(run.moments):
        # The strength that suits the observed rows would put simulated ones at a disadvantage.
        null_solver = null_solver.with_shrinkage(run.moments)
        run = null_solver.create_run(run.moments)
    null_moments, null_stage = null_solver.run_stage(run).moments, null_solver.stage
    n_components = null_moments.n_components
    n_threads = null_stage.count_threads(get_thread_count())
    proposer = create_proposer(null_solver, data, n_threads, adds_component=True)
    cycle = InitializerCycle([ProposalInitializer(proposer, null_moments)], draw_seed(rng))
    splits = cycle.create_starts(1 + _RANDOM_SPLITS_PER_COMPONENT * n_components)
    larger = replace(null_solver.family, n_components=n_components + 1)
    larger = larger.with_shrinkage(splits[0], null_stage.dataset.row_weight)
    solver = _create_solver(larger, null_stage.dataset, null_stage.quantization)
    tolerance = CANDIDATE_TOLERANCE_RATIO * solver.stage.workload.tolerance
    rule = StoppingRule(tolerance, CANDIDATE_ITERATIONS)
    runs = [solver.run_em(solver.create_run(split), rule) for split in splits]
    best = solver.run_stage(max(runs, key=lambda run: run.objective))
    # The smaller fit is also a larger one, in which a component has no weight.
    return max(0.0, 2 * (best.moments.log_likelihood - null_moments.log_likelihood))


def _prepare_refits(
    source: Source, family: Family, options: FitOptions, rng: "np.random.Generator"
) -> tuple[FitData, Family, Dataset]:
    """Return the data, `family` with its fitted constraints, and all rows, unmerged, in memory."""
    assert options.warm_start is not None
    data = prepare_data(source, family, options, draw_seed(rng))
    weighted, profile = profile_source(family.embed_source(source), options.weight_type)
    rows, fitted_profile = drop_zero_weight_rows(read_all_rows(weighted)), data.sample.profile
    # Copies of a row are one observation, as they were in the fit.
    rows = scale_weights(fitted_profile.weight_factor / profile.weight_factor, rows)
    rows = merge_duplicate_rows(rows)[0] if fitted_profile.has_copies else rows
    dataset = Dataset.from_rows(rows, fitted_profile.row_weight)
    constrained = family.with_constraints(data.sample, data.quantization)
    if family.constraints.floors.any():
        return data, replace(constrained, constraints=family.constraints), dataset
    # Parameters that the user provided have no fitted constraints.
    moments = _create_solver(constrained, dataset).initialize_run(options.warm_start).moments
    return data, constrained.with_shrinkage(moments, dataset.row_weight), dataset


def _create_solver(
    family: Family, dataset: Dataset, quantization: Quantization | None = None
) -> StageSolver:
    return StageSolver(family, plan_stage(family, dataset, quantization, parallelize_runs=True))


def _replace_rows(dataset: Dataset, rows: Rows) -> Dataset:
    """Return a dataset of other `rows` with the same total weight."""
    return Dataset(ArraySource(rows), rows.n_rows, dataset.total_weight, dataset.row_weight)


def _converge_from(solver: StageSolver, start: Start) -> tuple[Run, bool]:
    """Converge from `start`, and also return True if that hardly changed the likelihood."""
    initial = solver.initialize_run(start)
    run = solver.run_stage(solver.create_run(initial.moments))
    gain = run.objective + run.quantization_penalty
    gain -= initial.objective + initial.quantization_penalty
    tolerance = CANDIDATE_TOLERANCE_RATIO * solver.stage.workload.tolerance
    return run, abs(gain) < max(DUPLICATE_TOLERANCE / solver.total_weight, tolerance)


def create_weight_sampler(
    weights: Floats, are_counts: bool
) -> Callable[[int, "np.random.Generator"], Floats]:
    """Return a function that draws the rows' weights in several resamples, each of the same total.

    A count stands for that many observations, each of which may be drawn. A row with a relative
    weight is one observation, which keeps its weight.
    """
    n_rows, total = len(weights), float(weights.sum())
    n_draws = max(round(total), 1) if are_counts else n_rows
    observation_rows = None if are_counts else np.arange(n_rows)
    if are_counts and n_draws <= _MAX_MEAN_COUNT * n_rows and not (weights % 1).any():
        observation_rows = np.arange(n_rows).repeat(weights.astype(np.intp))

    def draw_weights(n_resamples: int, rng: "np.random.Generator") -> Floats:
        if observation_rows is None:
            counts = rng.multinomial(n_draws, weights / total, n_resamples)
        else:
            indices = observation_rows.take(rng.integers(n_draws, size=(n_resamples, n_draws)))
            indices += n_rows * np.arange(n_resamples)[:, None]
            counts = np.bincount(indices.ravel(), minlength=n_resamples * n_rows)
            counts = counts.reshape(n_resamples, n_rows)
        resampled = counts if are_counts else counts * weights
        return np.asarray(resampled * (total / resampled.sum(axis=1, keepdims=True)))

    return draw_weights


def _map_batches(
    task: Callable[[int, "np.random.Generator"], list[Result]],
    stage: Stage,
    n_rows: int,
    n_results: int,
    rng: "np.random.Generator",
) -> list[Result]:
    """Gather `n_results` from batches whose sizes and seeds do not depend on the thread count."""
    batch_size = min(_ROWS_PER_BATCH // n_rows + 1, _MAX_BATCH_SIZE)
    seed, offsets = int(rng.integers(2**63)), range(0, n_results, batch_size)

    def run_batch(offset: int) -> list[Result]:
        return task(min(batch_size, n_results - offset), np.random.default_rng([seed, offset]))

    is_parallel = stage.e_step is EStepKind.DENSE and stage.workload.seconds > _MIN_PARALLEL_SECONDS
    batches = map_in_parallel(run_batch, offsets) if is_parallel else map(run_batch, offsets)
    return [result for batch in batches for result in batch]
