"""Fit the mixture that best predicts hidden cells, as regression and imputation need."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from gaussx._core.arrays import Floats, Reals
from gaussx._core.scoring import compute_cell_posteriors
from gaussx._core.simd import Components, GaussianMStep, Moments, Rows
from gaussx._data.copies import ANY_COPIES
from gaussx._data.rows import get_weights, merge_duplicate_rows
from gaussx._data.sample import Sample
from gaussx._data.sources import ArraySource, Source
from gaussx._em.data import prepare_data
from gaussx._em.families.base import Family
from gaussx._em.fit import finalize_fit, refit_on_data
from gaussx._em.options import FitOptions
from gaussx._em.result import FitResult
from gaussx._em.search import RunSet
from gaussx._em.selection.component_count import CountSearch
from gaussx._em.selection.regularization import Regularizer, get_regularization_grids
from gaussx._em.selection.validation import (
    Candidate,
    choose_simplest,
    create_candidate,
    estimate_training_moments,
    minimize_on_grid,
    split_folds,
)
from gaussx._em.stages import FitContext

_HIDDEN_FRACTION = 0.2
"""The fraction of the observed cells that the choice of an imputation hides."""
_MAX_HIDDEN_FRACTION = 0.4
_REGRESSION_COUNTS_WITHOUT_IMPROVEMENT = 2
"""A component may serve X and not y. With 1, the mean R² of real tables falls by 0.03."""
_REGRESSION_FOLD_STEPS = 6
"""With fewer EM steps, a small component still fits held-out targets, which favors large counts."""


class HeldOutFit(NamedTuple):
    """One regularized model, estimated without each fold."""

    pooling: float
    ridge: float
    is_shrunk: int
    """1 to keep the shrinkage that suits the joint density, which can flatten a regression."""
    fit_index: int
    fold_components: list[Components]

    def regularize_result(self, result: FitResult) -> FitResult:
        if self.is_shrunk and not (self.pooling or self.ridge):
            return result
        moments = Regularizer(result.input_moments).regularize_moments(self.pooling, self.ridge)
        family = result.family if self.is_shrunk else result.family.without_shrinkage()
        return result._replace(components=family.create_m_step().estimate_components(moments))


class HiddenCellValidation:
    """Scores fits by their squared error on the `is_hidden` cells of `folds`, in column scales.

    `estimate_training` returns, for each fold, moments that do not depend on its hidden cells.
    """

    def __init__(
        self,
        search: CountSearch,
        folds: Sequence[Rows],
        is_hidden: Reals,
        estimate_training: Callable[[RunSet], list[Moments]],
    ) -> None:
        self.search, self._estimate_training = search, estimate_training
        values = np.concatenate([fold.values for fold in folds])
        weights = np.concatenate([get_weights(fold) for fold in folds])
        self._cell_weights = weights[:, None] * is_hidden / np.square(search.data.sample.scales)
        self._expected = np.where(is_hidden, values, 0)
        stops = np.cumsum([fold.n_rows for fold in folds])
        self._queries = np.split(np.where(is_hidden, np.nan, values), stops[:-1])
        self._candidates: list[Candidate[HeldOutFit]] = []

    def choose_fit(self, max_without_improvement: int = 1) -> HeldOutFit:
        """Return the simplest fit that predicts about as well as the best."""
        self.search.search_counts(self._evaluate_fit, max_without_improvement)
        return choose_simplest(self._candidates).choice

    def _evaluate_fit(self, _: FitContext, run_set: RunSet) -> float:
        regularizers = list(map(Regularizer, self._estimate_training(run_set)))
        family = run_set.solver.family
        m_steps = {0: family.without_shrinkage().create_m_step(), 1: family.create_m_step()}
        grids = get_regularization_grids(family) if is_tunable(self.search) else []
        if grids and family.is_shrinkage_active(run_set.runs[0].moments):
            grids.append((0, 1))
        start = self._candidates[-1].choice[:3] if self._candidates else (0.0, 0.0, 1)
        evaluate = partial(self._evaluate_model, m_steps, regularizers)
        self._candidates.append(minimize_on_grid(evaluate, grids, start))
        return self._candidates[-1].loss

    def _evaluate_model(
        self,
        m_steps: dict[int, GaussianMStep],
        regularizers: Sequence[Regularizer],
        pooling: float,
        ridge: float,
        is_shrunk: int,
    ) -> Candidate[HeldOutFit]:
        fits = [
            m_steps[is_shrunk].estimate_components(each.regularize_moments(pooling, ridge))
            for each in regularizers
        ]
        predicted = np.concatenate(
            [compute_cell_posteriors(*pair)[0] for pair in zip(fits, self._queries, strict=True)]
        )
        row_losses = (self._cell_weights * np.square(predicted - self._expected)).sum(axis=1)
        choice = HeldOutFit(pooling, ridge, is_shrunk, len(self._candidates), fits)
        return create_candidate(choice, row_losses)


def is_tunable(search: CountSearch) -> bool:
    """Return False if the shrinkage is fixed, or one Gaussian has enough rows to need none."""
    family, n_rows = search.family, search.data.sample.profile.total_weight
    return family.shrinkage is None and (search.counts[-1] > 1 or n_rows < family.sufficient_rows)


def fit_regression(search: CountSearch, n_targets: int) -> tuple[FitResult, HeldOutFit, list[Rows]]:
    """Fit the joint mixture that best predicts the last columns of held-out rows.

    Also return its fits without each fold, and the folds.
    """
    sample = search.data.sample
    folds = [fold for fold in split_folds(*_get_distinct_rows(sample)) if fold.n_rows]

    def estimate_training(run_set: RunSet) -> list[Moments]:
        components = run_set.solver.estimate_components(run_set.runs[0])
        return estimate_training_moments(
            components, folds, run_set.solver.run_m_step, _REGRESSION_FOLD_STEPS
        )

    is_target = np.arange(sample.n_columns) >= sample.n_columns - n_targets
    validation = HiddenCellValidation(search, folds, is_target, estimate_training)
    best = validation.choose_fit(_REGRESSION_COUNTS_WITHOUT_IMPROVEMENT)
    return best.regularize_result(finalize_fit(*search.fits[best.fit_index])), best, folds


def fit_imputation(
    source: Source, family: Family, counts: Sequence[int], options: FitOptions, seed: int
) -> FitResult:
    """Fit the mixture that best predicts cells that are hidden from the search itself.

    A fold of cells costs one fit, and unlike a fold of rows it cannot have shaped the clusters.
    """
    options = options._replace(copy_rule=ANY_COPIES)
    data = prepare_data(source, replace(family, n_components=counts[-1]), options, seed)
    rows = _get_distinct_rows(data.sample)[0]
    is_hidden = _choose_hidden_cells(rows.values, seed)
    training = ArraySource(
        Rows(np.where(is_hidden, np.nan, rows.values), rows.weights), source.names
    )
    weight_type = (
        "counts"
        if data.sample.profile.weights_are_counts and data.sample.is_full_data
        else "relative"
    )
    search = CountSearch(training, family, counts, options._replace(weight_type=weight_type), seed)
    best = HiddenCellValidation(
        search, [rows], is_hidden, lambda run_set: [run_set.runs[0].moments]
    ).choose_fit()
    solver, [run], _ = search.fits[best.fit_index][1]
    chosen = replace(family, n_components=solver.family.n_components)
    result = refit_on_data(data, chosen, solver.estimate_components(run), search.options, seed)
    return best.regularize_result(result)


def _choose_hidden_cells(values: Floats, seed: int) -> Reals:
    """Hide cells at random, and more often in the columns that have missing ones."""
    is_missing = np.isnan(values)
    missing_rates = is_missing.mean(axis=0)
    shares = (1 + missing_rates / missing_rates.mean()) / 2 if missing_rates.any() else 1
    draws = np.where(is_missing, -1, np.random.default_rng(seed).random(values.shape))
    is_hidden = ~is_missing & (draws < np.minimum(shares * _HIDDEN_FRACTION, _MAX_HIDDEN_FRACTION))
    # Every row and every column keeps a value.
    return np.asarray(
        is_hidden & (draws < draws.max(axis=0)) & (draws < draws.max(axis=1)[:, None])
    )


def _get_distinct_rows(sample: Sample) -> tuple[Rows, Floats | None]:
    """Return as many rows as are worth validating on, and their repeats that are not copies."""
    if sample.is_full_data:
        return sample.rows, sample.repeats
    rows, repeats = merge_duplicate_rows(sample.scanned_rows)
    return rows, None if sample.profile.has_copies else repeats
