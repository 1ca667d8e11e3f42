"""A mixture for each class, with covariances that are regularized or shared across all classes."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from gaussx._core.arrays import Floats, Reals
from gaussx._core.moments import compute_column_moments, compute_moments
from gaussx._core.simd import Components, Moments, Rows, kernels
from gaussx._data.copies import ANY_COPIES, compute_copy_discount
from gaussx._data.negligible import describe_negligible_columns
from gaussx._data.rows import (
    count_ties_among_copies,
    get_weights,
    join_rows,
    merge_duplicate_rows,
    take_rows,
)
from gaussx._data.sources import ArraySource, Source
from gaussx._em.class_e_step import (
    ClassEStep,
    concatenate_moments,
    expand_moments,
    merge_class_moments,
    split_classes,
)
from gaussx._em.data import N_FOLDS, prepare_data
from gaussx._em.families.base import SHRINKAGE_ROWS_PER_COLUMN, Family
from gaussx._em.families.population import with_weights
from gaussx._em.options import FitOptions
from gaussx._em.selection.calibration import (
    BrierValidation,
    Calibration,
    estimate_class_components,
    normalize_within_classes,
)
from gaussx._em.selection.component_count import fit_best_count
from gaussx._em.selection.regularization import Regularizer, compute_kurtosis_ratios
from gaussx._em.selection.screening import find_unimodal_classes
from gaussx._em.selection.validation import Candidate, choose_simplest, split_folds
from gaussx._em.stages import StoppingRule
from gaussx._em.tied import (
    AnyMoments,
    TiedMoments,
    compute_tied_moments,
    concatenate_tied_moments,
    estimate_components,
)
from gaussx._em.workload import GAP_PER_PARAMETER, MAX_TOLERANCE
from gaussx._native._solver import EMSolver

_MAX_CLASS_ROWS = 3000
"""The rows of a class on which its model is chosen, unless its covariance needs more."""
_MAX_SAMPLE_CELLS, _MIN_CLASS_ROWS = 1 << 24, 50
"""Bounds on the values in the samples of all classes, and on the rows of each."""
_MIN_VALIDATION_ROWS, _MIN_VALIDATION_CELLS = 1000, 1 << 16
"""No further fold is held out once there are this many rows, and this many rows times classes."""
_MAX_LOW_COST_COLUMNS = 128
"""With more, each fold's factorizations are costly, and the rows alone suffice."""


Model = TypeVar("Model")


class ClassFit(NamedTuple, Generic[Model]):
    components: Model
    """Those of all classes in order. Their weights sum to 1 in each class."""
    counts: list[int]
    class_weights: Floats
    calibration: Calibration
    warning_messages: list[str]


class Partition(NamedTuple):
    """A division of each class into components."""

    components: Components
    counts: list[int]
    moments: AnyMoments


class ClassSample(NamedTuple):
    """Some or all of the distinct rows of one class, with weights that count observations."""

    rows: Rows
    repeats: Floats | None
    original: Rows
    """The same rows as they were provided."""


def sum_class_weights(source: Source, n_classes: int) -> tuple[Floats, Floats]:
    """Return the total weight and the number of rows of positive weight in each class."""
    totals = np.sum(list(source.map(partial(_sum_block_weights, n_classes))), axis=0)
    return totals[0], totals[1]


def _sum_block_weights(n_classes: int, rows: Rows, _: int) -> list[Reals]:
    assert rows.labels is not None
    weights = get_weights(rows)
    return [np.bincount(rows.labels, values, n_classes) for values in (weights, weights > 0)]


class ClassFitter:
    """Fits a `source` whose labels are class indices."""

    def __init__(
        self, source: Source, n_classes: int, family: Family, options: FitOptions, seed: int
    ) -> None:
        self.family, self.options, self.seed = family, options, seed
        self.class_weights, row_counts = sum_class_weights(source, n_classes)
        self.data = prepare_data(source, family, options, seed)
        self.source, self.profile = self.data.sample.full.source, self.data.sample.profile
        self.joint_family = replace(family, n_components=n_classes).with_constraints(
            self.data.sample, self.data.quantization
        )
        self.diagonal, n_columns = family.structure.diagonal, source.n_columns
        self.is_tied = family.structure.code == "EEE" and n_columns > 1
        max_rows = min(
            max(_MAX_CLASS_ROWS, 2 * SHRINKAGE_ROWS_PER_COLUMN * n_columns),
            max(_MAX_SAMPLE_CELLS // (n_columns * n_classes), _MIN_CLASS_ROWS),
        )
        rates = max_rows / np.maximum(row_counts, max_rows)
        self.is_sampled = bool(rates.min() < 1)
        drawn = source.map(partial(_draw_block, seed, rates))
        self.samples = list(
            map(self._create_sample, split_classes(join_rows(list(drawn)), n_classes))
        )

    @cached_property
    def kurtosis_ratios(self) -> Floats:
        return compute_kurtosis_ratios([sample.rows for sample in self.samples])

    def fit_classes(self, counts_by_class: Sequence[Sequence[int]]) -> ClassFit[Components]:
        """Choose each class's number of components among its candidates, and calibrate."""
        is_calibrated = self.family.shrinkage is None and len(self.samples) > 1
        partitions = [self._fit_partition(counts_by_class)]
        if (
            is_calibrated
            and max(partitions[0].counts) > 1
            and {c[0] for c in counts_by_class} == {1}
        ):
            partitions.insert(0, self._fit_partition([[1]] * len(self.samples)))
        partition, calibration = (
            self._choose_calibrated_partition(partitions)
            if is_calibrated
            else (partitions[0], Calibration())
        )
        if self.is_sampled or not is_calibrated:
            partition = self._converge_partition(
                partition.moments, partition.counts, self._map_classes
            )
        if is_calibrated:
            m_step = self._create_family(partition.moments, 0).create_m_step()
            regularizer = Regularizer(partition.moments, self.kurtosis_ratios)
            components = estimate_class_components(
                regularizer, m_step, partition.counts, calibration
            )
        else:
            weights = normalize_within_classes(partition.components.weights, partition.counts)
            components = with_weights(partition.components, weights)
        messages = []
        if not (self.family.ridge or self.family.structure.spherical):
            variances = self.profile.variances * ~self.data.sample.constant_mask
            messages = describe_negligible_columns(variances, self.source.names)
        return ClassFit(components, partition.counts, self.class_weights, calibration, messages)

    def _create_sample(self, original: Rows) -> ClassSample:
        weights = get_weights(original) * ~np.isnan(original.values).all(axis=1)
        rows = original.replace(
            weights=weights * self.profile.weight_factor, missing=self.source.missing
        )
        rows = take_rows(rows, weights > 0)
        rows, repeats = merge_duplicate_rows(
            rows, rows.weights if self.profile.weights_are_counts else None
        )
        if self.options.weight_type == "auto" and ANY_COPIES.is_met(rows.values, repeats):
            weights = get_weights(rows) * compute_copy_discount(get_weights(rows))
            rows, repeats = rows.replace(weights=weights), count_ties_among_copies(weights)
        # A class of one row is in every fold, as it could otherwise not be estimated without it.
        return ClassSample(
            rows, np.array([float(N_FOLDS)]) if rows.n_rows == 1 else repeats, original
        )

    def _fit_partition(self, counts_by_class: Sequence[Sequence[int]]) -> Partition:
        groups = [sample.rows for sample in self.samples]
        candidates = list(map(_filter_feasible_counts, groups, counts_by_class))
        if not (self.diagonal or self.is_tied):
            # With fewer rows than columns, a second covariance's penalty exceeds its gain.
            candidates = [
                [1] if counts[0] == 1 and rows.n_rows < rows.n_columns else counts
                for rows, counts in zip(groups, candidates, strict=True)
            ]
        elif self.is_tied and not self.source.missing:
            start = compute_tied_moments(groups)
            optional = [k for k, c in enumerate(candidates) if c[0] == 1 < c[-1]]
            for k in find_unimodal_classes(groups, start, optional):
                candidates[k] = [1]
            if all(c == [1] for c in candidates):
                return self._converge_partition(start, [1] * len(groups), self._map_samples)
        counts: list[int] = []

        def fit_class(sample: ClassSample, class_candidates: list[int]) -> Moments:
            moments = self._fit_class(sample, class_candidates)
            counts.append(moments.n_components)
            return moments

        moments = concatenate_moments(map(fit_class, self.samples, candidates), self.is_tied)
        return self._converge_partition(moments, counts, self._map_samples)

    def _fit_class(self, sample: ClassSample, counts: list[int]) -> Moments:
        rows = sample.rows
        if counts != [1]:
            source = ArraySource(sample.original.replace(missing=False))
            fit = fit_best_count(source, self.family, counts, self.options, self.seed)[0]
            return compute_moments(fit.components, rows, self.diagonal)
        if not rows.missing:
            return compute_column_moments(rows, self.diagonal)
        means, scales = self.profile.means[None], self.data.sample.scales[None]
        return compute_moments(Components([1.0], means, scales, factored=True), rows, self.diagonal)

    def _create_family(self, moments: AnyMoments, shrinkage: float | None) -> Family:
        """Return the family with one component for each of the scatters."""
        row_weight = self.profile.row_weight
        if isinstance(moments, TiedMoments):
            # Each mean has used a degree of freedom, and the one component accounts for only one.
            n_rows = np.maximum(moments.weights / row_weight - 1, 0).sum() + 1
            moments, row_weight = moments.to_one_component(), moments.weights.sum() / n_rows
        family = replace(self.joint_family, n_components=moments.n_components, shrinkage=shrinkage)
        return family.with_shrinkage(moments, row_weight)

    def _converge_partition(
        self,
        start: AnyMoments,
        counts: list[int],
        run_e_step: Callable[[Components, list[int]], AnyMoments],
    ) -> Partition:
        """Run EM on all classes together, with each row confined to its class's components."""
        is_iterative = self.source.missing or max(counts) > 1
        moments = start = expand_moments(start) if is_iterative else start
        family = self._create_family(start, self.family.shrinkage)
        m_step = family.create_m_step()
        if is_iterative:
            total = start.weights.sum()
            e_step = kernels.CallbackEStep(
                m_step, lambda joint: expand_moments(run_e_step(joint, counts))
            )
            solver = EMSolver(e_step, total)
            rule = StoppingRule(min(GAP_PER_PARAMETER * family.n_parameters / total, MAX_TOLERANCE))
            moments = solver.run_em(solver.create_run(expand_moments(start)), rule).moments
        elif run_e_step != self._map_samples:
            moments = run_e_step(estimate_components(m_step, start), counts)
        components = estimate_components(m_step, moments)
        moments = concatenate_tied_moments([moments]) if self.is_tied else moments
        return Partition(components, counts, moments)

    def _map_samples(self, joint: Components, counts: list[int]) -> AnyMoments:
        return ClassEStep.from_joint(joint, counts, self.is_tied).run(
            [s.rows for s in self.samples]
        )

    def _map_classes(self, joint: Components, counts: list[int]) -> AnyMoments:
        e_step = ClassEStep.from_joint(joint, counts, self.is_tied)
        return merge_class_moments(self.source.map(e_step.run_on_block), self.is_tied)

    def _choose_calibrated_partition(
        self, partitions: list[Partition]
    ) -> tuple[Partition, Calibration]:
        class_folds = list(
            zip(*(split_folds(s.rows, s.repeats) for s in self.samples), strict=True)
        )
        is_low_cost = self.source.n_columns <= _MAX_LOW_COST_COLUMNS
        min_cells = _MIN_VALIDATION_CELLS if is_low_cost else 0
        min_rows = max(_MIN_VALIDATION_ROWS, min_cells // len(self.samples))
        n_folds = math.ceil(min_rows / sum(part.n_rows for part in class_folds[0]))
        folds = [
            join_rows(parts).replace(labels=np.arange(len(parts)).repeat([p.n_rows for p in parts]))
            for parts in class_folds[:n_folds]
        ]
        validation, candidates = BrierValidation(folds, self.class_weights), []
        for partition in partitions:
            e_step = ClassEStep.from_joint(partition.components, partition.counts, self.is_tied)
            moments = list(map(e_step.run, class_folds))
            training_moments = (
                merge_class_moments(moments[:fold] + moments[fold + 1 :], self.is_tied)
                for fold in range(len(folds))
            )
            regularizers = [Regularizer(each, self.kurtosis_ratios) for each in training_moments]
            candidate = validation.calibrate_partition(
                regularizers, partition.counts, self._create_family(partition.moments, 0)
            )
            candidates.append(Candidate((partition, candidate.choice), *candidate[1:]))
        return choose_simplest(candidates).choice


def _draw_block(seed: int, rates: Floats, rows: Rows, block_index: int) -> Rows:
    draws = np.random.default_rng([seed, block_index]).random(rows.n_rows)
    return take_rows(rows, (draws < rates[rows.labels]) & (get_weights(rows) > 0))


def _filter_feasible_counts(rows: Rows, counts: Sequence[int]) -> list[int]:
    if counts[-1] == 1 or np.isnan(rows.values).all(axis=0).any():
        return [1]
    return limit_component_counts(counts, get_weights(rows).sum(), rows.n_rows)


def limit_component_counts(
    counts: Sequence[int], n_observations: float, n_distinct_rows: float = math.inf
) -> list[int]:
    """Keep the counts that leave each component a few rows, or else use the largest that does."""
    max_count = max(int(min(n_distinct_rows, n_observations / SHRINKAGE_ROWS_PER_COLUMN)), 1)
    return [count for count in counts if count <= max_count] or [max_count]
