"""Fit factor analyzers from a clustering, and choose their rank by held-out rows."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np

from gaussx._core.arrays import Integers
from gaussx._core.low_rank import LowRankComponents
from gaussx._core.scoring import Output
from gaussx._core.simd import Moments, Rows
from gaussx._data.rows import get_weights, take_rows
from gaussx._data.sample import Dataset, Sample
from gaussx._data.sources import ArraySource, MappedSource
from gaussx._em.data import N_FOLDS
from gaussx._em.families.base import Family
from gaussx._em.initialization import compute_labeled_moments
from gaussx._em.low_rank.steps import LowRankMStep, compute_statistics, run_em
from gaussx._em.options import FitOptions
from gaussx._em.selection.validation import Candidate, choose_simplest, create_candidate
from gaussx._em.stages import MAX_ITERATIONS, StoppingRule
from gaussx._em.workload import LOW_COST_FLOPS, MIN_TOLERANCE, compute_wide_tolerance
from gaussx._native._solver import Run

RANKS = (1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16, 20, 24, 28, 32, 40, 48, 56, 64)
"""The candidates for `rank="auto"`."""
_FITTED_RANKS = (8, 16, 32, 64)
"""The fits from which the lower ranks are scored."""
_MIN_ROWS_PER_FACTOR = 4
_RANK_RULE = StoppingRule(1e-2, max_iterations=12)
"""Enough to order the factors, and to tell those that predict from those that do not."""
_LOW_COST_ITERATIONS, _LOW_COST_TOLERANCE_RATIO = 50, 100
"""If this many iterations are within `LOW_COST_FLOPS`, the tolerance is this much tighter."""
_ACCELERATION_COPIES = 40
"""Acceleration holds about this many copies of the loadings."""
_MAX_ACCELERATION_VALUES = 1 << 24
"""It may use this many values, or as many as the data has."""


class LowRankFitter:
    """Starts each run from the `labels` of the sample's rows. `family` is diagonal.

    Without a `rank`, it is the one that best predicts the columns after the first `n_inputs`.
    """

    def __init__(
        self,
        sample: Sample,
        family: Family,
        m_step: LowRankMStep,
        labels: Integers,
        rank: int | None,
        n_inputs: int,
        seed: int,
    ) -> None:
        self.sample, self.family, self.m_step, self.seed = sample, family, m_step, seed
        self.rows, self.fixed_rank = sample.rows.replace(labels=labels), rank
        self.n_inputs = n_inputs
        self._is_held_out = np.arange(len(labels)) % N_FOLDS == 0
        self.held_out_rows = take_rows(self.rows, self._is_held_out)

    @property
    def rank(self) -> int:
        return self.fixed_rank or self.validation.choice.loadings.shape[2]

    @property
    def n_parameters(self) -> int:
        return count_parameters(self.family.n_components, self.sample.n_columns, self.rank)

    def require_training_rows(self) -> None:
        if self._is_held_out.all():
            raise ValueError(
                "covariance_type='low_rank' needs at least 2 distinct rows, but X has 1 "
                f"(n_samples={self.sample.profile.n_rows})."
            )

    @cached_property
    def validation(self) -> Candidate[LowRankComponents]:
        """The best model of the rows that are not held out, and its losses on those that are."""
        sample, row_weight = self.sample, self.sample.subsample.row_weight
        training = take_rows(self.rows, ~self._is_held_out)
        self.require_training_rows()
        n_rows = get_weights(training).sum() / row_weight / self.family.n_components
        max_rank = max(min(count_max_rank(sample.n_columns), n_rows / _MIN_ROWS_PER_FACTOR), 1)
        ranks = [self.fixed_rank] if self.fixed_rank else [r for r in RANKS if r <= max_rank]
        best_rank, m_step = ranks[0], self.m_step._replace(row_weight=row_weight)
        # Fit increasing ranks, for as long as their last factors predict the held-out rows.
        for fitted_rank in ranks if self.fixed_rank else _FITTED_RANKS:
            candidate_ranks = [rank for rank in ranks if best_rank <= rank <= fitted_rank]
            run = self._run_from_labels(training, candidate_ranks[-1], _RANK_RULE)
            model = rotate_factors(m_step.estimate_components(run.input_moments))
            best = choose_simplest([self._score_rank(model, rank) for rank in candidate_ranks])
            best_rank = best.choice.loadings.shape[2]
            if best_rank < candidate_ranks[-1] or best_rank == ranks[-1]:
                break
        return best

    def _score_rank(self, model: LowRankComponents, rank: int) -> Candidate[LowRankComponents]:
        """Score the first factors, with the others' variances added to the noise."""
        noise = model.noise_variances + np.square(model.loadings[:, :, rank:]).sum(axis=2)
        model = replace(model, loadings=model.loadings[:, :, :rank], noise_variances=noise)
        values = self.held_out_rows.values
        scores = model.score_rows(values, Output.LOG_DENSITIES)
        if self.n_inputs:
            inputs = model.select_columns(list(range(self.n_inputs)))
            scores -= inputs.score_rows(values[:, : self.n_inputs], Output.LOG_DENSITIES)
        return create_candidate(model, -get_weights(self.held_out_rows) * scores)

    def converge_model(
        self, options: FitOptions, select_rows: Callable[[Rows], Rows] = lambda rows: rows
    ) -> tuple[LowRankComponents, Run]:
        """Fit the selected rows: those of the sample, and then those of all the data."""
        sample, rows = self.sample, select_rows(self.rows)
        max_iterations = MAX_ITERATIONS if options.max_iter is None else options.max_iter
        tolerance = self._choose_tolerance(sample.full) if options.tol is None else options.tol
        rule = StoppingRule(tolerance, max_iterations)
        if sample.is_full_data:
            run = self._run_from_labels(rows, self.rank, rule)
        else:
            first_rule = rule._replace(tolerance=self._choose_tolerance(sample.subsample))
            start = self._run_from_labels(rows, self.rank, first_rule).moments
            source = MappedSource(sample.full.source, select_rows, sample.n_columns)
            run = self._continue_em(sample.full._replace(source=source), start, rule)
        return rotate_factors(self.m_step.estimate_components(run.input_moments)), run

    def _choose_tolerance(self, dataset: Dataset) -> float:
        """Return the default tolerance, tightened if the further iterations have a low cost."""
        tolerance = compute_wide_tolerance(self.n_parameters, dataset)
        is_low_cost = dataset.n_rows * self.n_parameters < LOW_COST_FLOPS / _LOW_COST_ITERATIONS
        return max(tolerance / (_LOW_COST_TOLERANCE_RATIO if is_low_cost else 1), MIN_TOLERANCE)

    def _run_from_labels(self, labeled_rows: Rows, rank: int, rule: StoppingRule) -> Run:
        """Start from random projections of the clusters, which EM turns to their principal axes."""
        sample = self.sample
        clusters = compute_labeled_moments(sample, labeled_rows, self.family)
        directions = np.random.default_rng(self.seed).normal(size=(sample.n_columns, rank))
        loadings = np.broadcast_to(
            sample.scales[:, None] * directions, (*clusters.means.shape, rank)
        )
        noise = np.tile(np.square(sample.scales), (clusters.n_components, 1))
        model = LowRankComponents(clusters.weights, clusters.means, loadings, noise)
        values = labeled_rows.values
        if labeled_rows.missing:
            values = np.where(np.isnan(values), clusters.means[labeled_rows.labels], values)
        completed = labeled_rows.replace(values=values, missing=False)
        start = compute_statistics(ArraySource(completed), model)
        source = ArraySource(labeled_rows.replace(labels=None))
        dataset = Dataset(source, labeled_rows.n_rows, clusters.total, sample.subsample.row_weight)
        return self._continue_em(dataset, start, rule)

    def _continue_em(self, dataset: Dataset, start: Moments, rule: StoppingRule) -> Run:
        max_values = max(_MAX_ACCELERATION_VALUES, self.sample.full.n_rows * self.sample.n_columns)
        accelerate = rule.accelerate and _ACCELERATION_COPIES * start.means.size < max_values
        m_step = self.m_step._replace(row_weight=dataset.row_weight)
        return run_em(dataset, m_step, start, rule._replace(accelerate=accelerate))


def count_max_rank(n_columns: int) -> int:
    """Return the highest rank with no more parameters than a full covariance (Ledermann 1937)."""
    return int((2 * n_columns + 1 - (8 * n_columns + 1) ** 0.5) / 2)


def count_parameters(n_components: int, n_columns: int, rank: int) -> int:
    n_covariance = n_columns * (rank + 1) - rank * (rank - 1) // 2
    return n_components * (1 + n_columns + min(n_covariance, n_columns * (n_columns + 1) // 2)) - 1


def rotate_factors(model: LowRankComponents) -> LowRankComponents:
    """Make the factors' posteriors independent, strongest first, with the top loading positive."""
    scaled = model.loadings / np.sqrt(model.noise_variances)[:, :, None]
    rotations = np.linalg.eigh(scaled.swapaxes(1, 2) @ scaled)[1][:, :, ::-1]
    scaled = scaled @ rotations
    largest = np.take_along_axis(scaled, np.abs(scaled).argmax(axis=1)[:, None], axis=1)
    return replace(model, loadings=model.loadings @ (rotations * np.where(largest < 0, -1, 1)))
