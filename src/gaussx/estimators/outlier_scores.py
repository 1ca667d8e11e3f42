"""The outlier detector's scores, and their held-out values for the training rows."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy

from gaussx._core.arrays import Floats, Integers, Reals
from gaussx._core.moments import compute_moments, merge_moments
from gaussx._core.scoring import Output
from gaussx._core.simd import Components, Moments, Rows, kernels
from gaussx._data.rows import drop_zero_weight_rows, get_weights, join_rows, take_rows
from gaussx._data.sample import Sample
from gaussx._em.low_rank.fit import LowRankFitter
from gaussx._em.options import FitOptions
from gaussx._em.result import FitResult
from gaussx._em.selection.validation import compute_training_moments, estimate_training_moments
from gaussx.distributions import LowRankMixture, Mixture

N_FOLDS = 10
_MIN_TAIL_PROBABILITY = 1e-300


class HeldOutScores(NamedTuple):
    """One entry for each distinct training row, in the order of `fingerprints`."""

    fingerprints: Integers
    scores: Floats
    weights: Reals
    is_inlier: Reals


RowSplitter = Callable[[Rows], list[Rows]]
"""Returns the rows of each fold, and last the rows that are in no fold."""


def select_components(mixture: Mixture, mask: Reals) -> Mixture:
    """Return the components in `mask`, with weights that sum to 1."""
    weights = mixture.weights[mask]
    return mixture._reweight_components(np.flatnonzero(mask).tolist(), weights / weights.sum())


def fit_without_folds(fit: FitResult, sample: Sample, split_rows: RowSplitter) -> list[Mixture]:
    """Return the mixture as estimated without each fold."""
    components, run_m_step = fit.components, fit.family.create_m_step().estimate_components
    if sample.is_full_data:
        training = estimate_training_moments(components, split_rows(sample.rows), run_m_step)
    else:
        blocks = sample.full.source.map(partial(_compute_fold_moments, split_rows, components))
        training = compute_training_moments(list(map(merge_moments, zip(*blocks, strict=True))))
    fits = [run_m_step(moments) if moments.total > 0 else components for moments in training[:-1]]
    return list(map(Mixture._from_kernel, fits))


def fit_low_rank_without_folds(fitter: LowRankFitter, split_rows: RowSplitter) -> list[Mixture]:
    """Fit from a new start without each fold, since EM changes weak factors only slowly."""
    selectors = [partial(_drop_fold, split_rows, fold) for fold in range(N_FOLDS)]
    models = (fitter.converge_model(FitOptions(), select_rows)[0] for select_rows in selectors)
    return [LowRankMixture._from_model(model, None) for model in models]


def _drop_fold(split_rows: RowSplitter, fold: int, rows: Rows) -> Rows:
    folds = split_rows(rows)
    return join_rows(folds[:fold] + folds[fold + 1 :])


def compute_held_out_scores(
    mixture: Mixture,
    fit_folds: Callable[[RowSplitter], list[Mixture]],
    sample: Sample,
    is_inlier: Reals,
) -> HeldOutScores:
    """Score each row under the inlier components, as estimated without its fold.

    A row's fold follows from its values, so copies share one. A group of tied observations is in no
    fold, since new rows will equal it too.
    """
    source, tied_rows = sample.full.source, np.empty((0, sample.n_columns))
    if sample.repeats is not None:
        tied_rows = sample.rows.values[sample.repeats >= kernels.MIN_TIE_COUNT]
    distinct = np.unique(np.concatenate(list(source.map(_compute_block_fingerprints))))
    split_rows = partial(_split_block, distinct, compute_fingerprints(tied_rows))
    fits = [select_components(fit, is_inlier) for fit in (*fit_folds(split_rows), mixture)]
    scored = source.map(partial(_score_folds, split_rows, fits, mixture))
    parts = zip(*(part for block in scored for part in block), strict=True)
    fingerprints, scores, weights, labels = map(np.concatenate, parts)
    _, first, inverse = np.unique(fingerprints, return_index=True, return_inverse=True)
    return HeldOutScores(
        distinct, scores[first], np.bincount(inverse, weights), is_inlier[labels[first]]
    )


def _compute_block_fingerprints(rows: Rows, _: int) -> Integers:
    return compute_fingerprints(drop_zero_weight_rows(rows).values)


def _split_block(distinct: Integers, tied: Integers, rows: Rows) -> list[Rows]:
    rows = drop_zero_weight_rows(rows)
    fingerprints = compute_fingerprints(rows.values)
    folds = np.where(
        np.isin(fingerprints, tied), N_FOLDS, distinct.searchsorted(fingerprints) % N_FOLDS
    )
    return [take_rows(rows, folds == fold) for fold in range(N_FOLDS + 1)]


def _compute_fold_moments(
    split_rows: RowSplitter, components: Components, rows: Rows, _: int
) -> list[Moments]:
    return [compute_moments(components, fold, components.diagonal) for fold in split_rows(rows)]


def _score_folds(
    split_rows: RowSplitter, fits: list[Mixture], mixture: Mixture, rows: Rows, _: int
) -> list[tuple[Reals, ...]]:
    return [
        (
            compute_fingerprints(fold.values),
            compute_log_densities(fit, fold.values),
            get_weights(fold),
            mixture._score_rows(fold.values, Output.LABELS, True),
        )
        for fit, fold in zip(fits, split_rows(rows), strict=True)
    ]


def compute_log_densities(mixture: Mixture, values: Floats) -> Floats:
    """Return log densities, with those of incomplete rows put on the scale of complete ones.

    Densities of different columns have different units. So in each component, the distance of the
    observed cells becomes the distance in all columns that has the same chi-squared tail.
    """
    scores = mixture._score_rows(values, Output.LOG_DENSITIES, True)
    if not (incomplete := np.isnan(values).any(axis=1)).any():
        return scores
    rows = values[incomplete]
    is_missing, responsibilities = np.isnan(rows), mixture.responsibilities(rows, marginalize=True)
    n_observed = np.maximum((~is_missing).sum(axis=1), 1)
    # Beyond this distance the tail underflows, and the excess is carried over as it is.
    max_squared_distance = scipy.special.chdtri(n_observed, _MIN_TAIL_PROBABILITY)
    scores[incomplete] = 0
    for weight, component, responsibility in zip(
        mixture.weights, mixture.components, responsibilities.T, strict=True
    ):
        max_log_densities = component.logpdf(
            np.where(is_missing, np.nan, component.mean), marginalize=True
        )
        squared_distances = 2 * (max_log_densities - component.logpdf(rows, marginalize=True))
        tails = scipy.special.chdtrc(n_observed, squared_distances.clip(0, max_squared_distance))
        squared_distances = scipy.special.chdtri(rows.shape[1], tails) + (
            squared_distances - max_squared_distance
        ).clip(0)
        log_densities = component.logpdf(component.mean) - squared_distances / 2
        # A density that underflows must not turn a responsibility of zero into NaN.
        log_densities = np.where(responsibility > 0, log_densities, 0)
        scores[incomplete] += (
            scipy.special.xlogy(responsibility, weight) + responsibility * log_densities
        )
    return scores


def compute_fingerprints(values: Reals) -> Integers:
    """Hash each row to 64 bits. Saved detectors hold these, so the function must not change."""
    hashes = np.zeros(len(values), np.uint64)
    for column in values.astype(np.float64, copy=False).T:
        # Both zeros count as one value, and so do all NaNs.
        hashes ^= np.where(np.isnan(column), np.inf, column + 0.0).view(np.uint64)
        for _ in range(2):
            hashes ^= hashes >> np.uint64(32)
            hashes *= np.uint64(0x9E3779B97F4A7C15)
    return hashes.view(np.int64)
