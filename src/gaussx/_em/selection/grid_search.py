"""Compare a grid of covariance structures and component counts by a criterion."""

import itertools
import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from gaussx._core.simd import Components, Moments, regroup_moments
from gaussx._data.projections import MAX_ROTATED_COLUMNS
from gaussx._data.sources import Source
from gaussx._em.compact_clusters import find_compact_cluster, is_scanned
from gaussx._em.data import FitData, prepare_data
from gaussx._em.families.base import SHRINKAGE_ROWS_PER_COLUMN, Family
from gaussx._em.fit import finalize_fit, refit_on_data
from gaussx._em.initialization import create_initializer_cycle, select_initializations
from gaussx._em.options import FitOptions, Report
from gaussx._em.plan import plan_search
from gaussx._em.result import FitResult
from gaussx._em.search import RunSet
from gaussx._em.selection.evaluation import Criterion, ModelEvaluator, ModelResult, Trial
from gaussx._em.solver import Solution
from gaussx._em.stages import FitContext
from gaussx._em.workload import estimate_workload
from gaussx._native._strategies import InitializationTask
from gaussx._native._thread_pool import run_tasks

Key = tuple[int, int]
"""The index of a model's family, and its number of components."""

MIN_SHARED_STARTS = 3
"""The starts that all structures share for each count. With 1, mean BIC rises by 1."""
MIN_SCREENED_RUNS = 12
"""With few structures, each gets more starts, so that each count has this many runs in all."""
N_SPLIT_STARTS = 2
"""The starts that split a component of the same structure's next smaller fit."""
MAX_CRITERION_GAP = 30.0
"""Only models this close to the best criterion are converged, which saves 8% of the time."""
N_SEARCHED_MODELS = 3
"""The best models get a full search. Without it, mean BIC rises by 0.7."""
MAX_FULLY_SEARCHED_MODELS = 30
"""A smaller grid of cheap models is searched in full, as its whole table is likely to be read."""
N_SHARED_OPTIMA = 2
"""Such a search also starts from this many of the best fits with the same count."""
MIN_VALUES_PER_PARAMETER = 2
"""No criterion is reliable for a model with fewer values of X per parameter."""
CRITERION_DIGITS = 6
"""Criteria that agree to this many decimals are tied, and the earlier, simpler model wins."""


class ModelGridSearch:
    """Screens every model, passing optima between neighbors, and searches the best ones fully."""

    def __init__(
        self,
        source: Source,
        families: Sequence[Family],
        component_counts: Sequence[int],
        criterion: Criterion,
        options: FitOptions,
        seed: int,
    ) -> None:
        most_general = min(families, key=lambda family: family.structure.diagonal)
        self._tries_background = component_counts[0] == 0
        component_counts = [count for count in component_counts if count] or [1]
        self.largest = replace(most_general, n_components=component_counts[-1])
        self.data, self.options = prepare_data(source, self.largest, options, seed), options
        self.data.require_distinct_rows(replace(most_general, n_components=component_counts[0]))
        self.models = _create_feasible_models(families, component_counts, self.data)
        if all(model.structure.diagonal for model in self.models.values()):
            self.largest = replace(
                next(iter(self.models.values())), n_components=component_counts[-1]
            )
        self.evaluator = ModelEvaluator(self.data, self.largest, criterion, options)
        self.results: dict[Key, ModelResult] = {}
        self._n_families, self._seeds = len(families), itertools.count(seed + 1)
        self._sort_keys: dict[Key, float] = {}
        self._pruned_keys: set[Key] = set()
        self._searched_keys: set[Key] = set()

    def rank_models(self, n_components: int | None = None) -> list[Key]:
        """Sort the fitted models, or those with `n_components`, best first."""
        keys = [key for key in self.results if n_components in (None, key[1])]
        return sorted(sorted(keys), key=self._sort_keys.__getitem__)

    @property
    def _best_criterion(self) -> float:
        return min(self._sort_keys.values(), default=math.inf)

    def run_search(self, report: Report | None = None) -> FitResult:
        """Fill in `results`, and return the fit of the best model."""
        counts = sorted({n_components for _, n_components in self.models})
        # Python is faster at one step of many small models than at all steps of one. With costly
        # models, each count is finished first, so that it can prune the larger ones.
        is_low_cost = self.evaluator.largest_stage.workload.is_low_cost
        for group in [counts] if is_low_cost else [[n_components] for n_components in counts]:
            for n_components, starts in self._create_starts(group).items():
                self._screen_models(n_components, starts)
                if report:
                    report("screening", n_components / counts[-1], self._best_criterion)
            self._share_best_optima(group)
        self._search_best_models(report)
        if self._tries_background:
            self._evaluate_background()
        return self._finalize_model(self._select_model())

    def collect_solutions(self) -> dict[Key, Solution]:
        """Return every model's fit, best first. A screened one may be at a poor local optimum."""
        solutions, total_weight = {}, self.data.sample.full.total_weight
        for key in self.rank_models():
            result = self.results[key]
            solutions[key] = Solution(
                self.models[key],
                self._estimate_components(key),
                result.moments,
                result.log_likelihood / total_weight,
                result.history,
                result.converged and (key in self._searched_keys or key[1] <= 1),
            )
        return solutions

    def _evaluate_background(self) -> None:
        """Add the model without components, as one whose only component has no weight."""
        key = self.rank_models()[0]
        moments = regroup_moments([self.results[key].moments], [range(key[1])])
        family = replace(self.models[key], n_components=1).without_components(moments)
        self.models[key[0], 0] = family
        self._update_results(
            self.evaluator.converge_models, {(key[0], 0): Trial(family, [moments])}
        )

    def _create_starts(self, counts: list[int]) -> dict[int, list[Moments]]:
        """Return, by count, the starts that all structures share."""
        sample, n_threads, tasks = self.data.sample, self.evaluator.n_threads, {}
        for n_components in counts:
            if keys := self._prune_models(n_components):
                family = replace(self.largest, n_components=n_components)
                is_pruned = self._pruned_keys.issuperset(keys)
                n_starts = 1 if is_pruned else self._count_starts(n_components)
                cycle = create_initializer_cycle(
                    sample,
                    family,
                    select_initializations(sample, family, "auto"),
                    next(self._seeds),
                    min(n_threads, n_starts) if len(counts) == 1 else 1,
                )
                tasks[n_components] = InitializationTask(cycle, n_starts)
        run_tasks(list(tasks.values()), n_threads)
        return {n_components: task.starts for n_components, task in tasks.items()}

    def _screen_models(self, n_components: int, starts: list[Moments]) -> None:
        keys = self._prune_models(n_components)
        keys = [key for key in keys if n_components == 1 or not self._is_warm_started(key)] or keys
        starts = starts + self._add_compact_cluster(n_components - 1)
        trials = {key: self._create_screening_trial(key, starts) for key in keys}
        self._update_results(self.evaluator.screen_models, trials)

    def _add_compact_cluster(self, n_components: int) -> list[Moments]:
        """Return a start that adds any compact cluster to the best fit with `n_components`."""
        sample, diagonal = self.data.sample, self.largest.structure.diagonal
        if not (is_scanned(sample) and (keys := self.rank_models(n_components))):
            return []
        components = self._estimate_components(keys[0])
        if not (cluster := find_compact_cluster(sample, components, diagonal)):
            return []
        moments = self.evaluator.screening_dataset.source.compute_moments(components, diagonal)
        groups = [[k] for k in range(n_components + 1)]
        return [regroup_moments([moments, cluster.moments], groups, diagonal)]

    def _count_starts(self, n_components: int) -> int:
        if n_components == 1:
            return 1
        # In one column, more starts only repeat the first.
        if self.data.sample.n_columns == 1:
            return MIN_SHARED_STARTS
        return max(MIN_SHARED_STARTS, MIN_SCREENED_RUNS // self._n_families)

    def _prune_models(self, n_components: int) -> list[Key]:
        """Prune the declining structures, and list the remaining models with `n_components`."""
        for key in [key for key in self.models if key[1] == n_components]:
            if not self._is_declining(key):
                continue
            self._pruned_keys.add(key)
            if self._is_high_cost(key):
                self.models = {k: m for k, m in self.models.items() if k[0] != key[0] or k < key}
        return [key for key in self.models if key[1] == n_components]

    def _is_declining(self, key: Key) -> bool:
        """Return True if the next smaller model is far from the best and worse than the last."""
        index, n_components = key
        last = self._sort_keys.get((index, n_components - 1), -math.inf)
        previous = self._sort_keys.get((index, n_components - 2), math.inf)
        return last > previous and last > self._best_criterion + MAX_CRITERION_GAP

    def _is_high_cost(self, key: Key) -> bool:
        """Return True if the model is too costly to fit only for its row in the table."""
        family, dataset = self.models[key], self.evaluator.screening_dataset
        return not (
            self.evaluator.largest_stage.workload.is_low_cost
            or family.structure.diagonal
            or estimate_workload(family, dataset).is_low_cost
        )

    def _is_warm_started(self, key: Key) -> bool:
        """Return True if the model is so slow that it starts only from the others' best optimum."""
        model = self.models[key]
        if model.structure.diagonal and self.data.sample.n_columns > MAX_ROTATED_COLUMNS:
            # Many columns determine the clusters, so the diagonal structures share their optima.
            best_keys = [
                k for k in self.rank_models(key[1] - 1) if self.models[k].structure.diagonal
            ]
            return bool(best_keys) and best_keys[0][0] != key[0]
        return model.structure.rotates and self._is_high_cost(key)

    def _create_screening_trial(self, key: Key, starts: list[Moments]) -> Trial:
        is_pruned, smaller_key = key in self._pruned_keys, (key[0], key[1] - 1)
        trial = Trial(self.models[key], starts[:1] if is_pruned else starts, next(self._seeds))
        if smaller_key not in self.results or self._is_warm_started(key):
            return trial
        smaller_fit = self.models[smaller_key], self.results[smaller_key].moments
        return trial._replace(smaller_fit=smaller_fit, n_splits=1 if is_pruned else N_SPLIT_STARTS)

    def _share_best_optima(self, counts: Collection[int]) -> None:
        """Start every structure from the best one's optimum, and converge those near the best."""
        trials: dict[Key, Trial] = {}
        for n_components in counts:
            skipped = {*self.rank_models(n_components)[:1], *self._pruned_keys}
            keys = [key for key in self.models if key[1] == n_components and key not in skipped]
            if n_components > 1 and keys:
                starts = self._compute_best_moments(n_components, 1)
                trials |= {key: Trial(self.models[key], starts) for key in keys}
        self._update_results(self.evaluator.screen_models, trials)
        threshold = self._best_criterion + MAX_CRITERION_GAP
        trials = {
            key: Trial(self.models[key], [result.moments])
            for key, result in self.results.items()
            if key[1] in counts and result.adjusted_criterion < threshold and not result.converged
        }
        self._update_results(self.evaluator.converge_models, trials, overwrite=True)

    def _search_best_models(self, report: Report | None) -> None:
        # The fewer the columns, the fewer optima screening can have missed.
        n_best = min(N_SEARCHED_MODELS, self.data.sample.n_columns + 1)
        is_small_grid = (
            len(self.models) <= MAX_FULLY_SEARCHED_MODELS
            and self.data.sample.n_columns > 1
            and self.evaluator.largest_stage.workload.is_low_cost
        )
        if is_small_grid or self.options.n_init:
            n_best = len(self.models)
        searched = self._searched_keys
        while keys := [key for key in self.rank_models()[:n_best] if key not in searched]:
            searched.update(keys)
            trials = {}
            for key in keys:
                optima = self._compute_best_moments(key[1], N_SHARED_OPTIMA)
                starts = [self.results[key].moments, *optima]
                trials[key] = Trial(self.models[key], starts, next(self._seeds))
            self._update_results(self.evaluator.search_models, trials)
            self._start_from_larger_fits(keys)
            self._share_best_optima(dict.fromkeys(n_components for _, n_components in keys))
            if report:
                report("refining", len(searched) / (len(searched) + 1), self._best_criterion)

    def _start_from_larger_fits(self, keys: Sequence[Key]) -> None:
        """Start from the fit with one component more, with each of its components removed."""
        trials = {}
        for index, count in keys:
            if count > 1 and (larger := self.results.get((index, count + 1))):
                subsets = itertools.combinations([[k] for k in range(count + 1)], count)
                starts = [regroup_moments([larger.moments], groups) for groups in subsets]
                trials[index, count] = Trial(self.models[index, count], starts)
        self._update_results(self.evaluator.screen_models, trials)
        trials = {
            key: Trial(self.models[key], [self.results[key].moments])
            for key in trials
            if not self.results[key].converged
        }
        self._update_results(self.evaluator.converge_models, trials, overwrite=True)

    def _select_model(self) -> Key:
        """Return the best model, or the smallest one that is within the criterion's noise of it."""
        keys, estimate_noise = self.rank_models(), self.evaluator.criterion.estimate_noise
        best = keys[0]
        if estimate_noise is None:
            return best
        profile, components = self.data.sample.profile, self._estimate_components(best)
        return next(
            key
            for key in sorted(keys, key=lambda key: self.results[key].n_parameters)
            if key == best
            or self._sort_keys[key] - self._sort_keys[best]
            <= estimate_noise(self.models[key], profile, self._estimate_components(key), components)
        )

    def _finalize_model(self, key: Key) -> FitResult:
        family, result, data = self.models[key], self.results[key], self.data
        solver = self.evaluator.get_solver(family, result.moments, data.sample.full)[0]
        context = FitContext(data, family, self.options, plan_search(data, family, self.options), 0)
        fit = finalize_fit(context, RunSet(solver, [solver.initialize_run(result.moments)]))
        log_likelihood = fit.objective * solver.total_weight
        criterion = self.evaluator.criterion.compute_value(
            solver, fit.profile, lambda: fit.components, log_likelihood
        )
        self._sort_keys[key] = -math.inf
        self._searched_keys.add(key)
        self.results[key] = result._replace(
            criterion=criterion, log_likelihood=log_likelihood, converged=fit.converged
        )
        return fit

    def _compute_best_moments(self, n_components: int, n_best: int) -> list[Moments]:
        """Run the E-step under each of the best fits, with scatters that suit every structure."""
        dataset, diagonal = self.evaluator.screening_dataset, self.largest.structure.diagonal
        return [
            dataset.source.compute_moments(self._estimate_components(key), diagonal)
            for key in self.rank_models(n_components)[:n_best]
        ]

    def _estimate_components(self, key: Key) -> Components:
        moments, dataset = self.results[key].moments, self.evaluator.screening_dataset
        return self.evaluator.get_solver(self.models[key], moments, dataset)[0].run_m_step(moments)

    def _update_results(
        self,
        evaluate: Callable[[Sequence[Trial]], list[ModelResult]],
        trials: dict[Key, Trial],
        overwrite: bool = False,
    ) -> None:
        """Evaluate the trials, and keep each result that improves its model's likelihood."""
        for key, result in zip(trials, evaluate(list(trials.values())), strict=True):
            old = self.results.get(key)
            # The criterion may use held-out rows, which must not choose among a model's optima.
            if overwrite or not old or result.adjusted_log_likelihood > old.adjusted_log_likelihood:
                self.results[key] = result
                self._sort_keys[key] = round(result.adjusted_criterion, CRITERION_DIGITS)


def _create_feasible_models(
    families: Sequence[Family], component_counts: Sequence[int], data: FitData
) -> dict[Key, Family]:
    sample, models = data.sample, {}
    n_rows = max(sample.profile.total_weight, sample.profile.n_rows)
    max_parameters = n_rows * sample.n_columns / families[0].column_width / MIN_VALUES_PER_PARAMETER
    for index, family in enumerate(families):
        family = replace(family, n_components=component_counts[-1])
        family = family.with_constraints(sample, data.quantization)
        for n_components in component_counts:
            model = replace(family, n_components=n_components)
            if sample.rows.errors is not None:
                # What errors can hide depends on the rows per component.
                model = model.with_constraints(sample, data.quantization)
            if n_components <= sample.rows.n_rows and (
                n_components == component_counts[0] or model.n_parameters <= max_parameters
            ):
                models[index, n_components] = model
    return {key: model for key, model in models.items() if _is_determined(model, data)} or models


def _is_determined(model: Family, data: FitData) -> bool:
    """Return False if the rows are too few for the model's correlations."""
    sample, structure = data.sample, model.structure
    if structure.diagonal or model.shrinkage != 0:
        return True
    n_rows = max(sample.profile.total_weight, sample.profile.n_rows)
    if sample.n_columns <= MAX_ROTATED_COLUMNS:
        return n_rows - model.n_components >= sample.n_columns
    # Such models are costly, and no criterion is reliable close to a singular covariance.
    n_covariances = 1 if structure.code == "EEE" else model.n_components
    return n_rows >= SHRINKAGE_ROWS_PER_COLUMN * n_covariances * sample.n_columns


def refit_on_source(source: Source, fit: FitResult, options: FitOptions, seed: int) -> FitResult:
    """Converge on all rows of `source`, from a `fit` to some of them."""
    data = prepare_data(source, fit.family, options, seed)
    return refit_on_data(data, fit.family, fit.components, options, seed)
