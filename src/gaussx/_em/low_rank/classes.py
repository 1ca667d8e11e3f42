"""A mixture of factor analyzers for each class."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from gaussx._core.arrays import Floats
from gaussx._core.low_rank import LowRankComponents
from gaussx._core.scoring import Output
from gaussx._core.simd import Rows
from gaussx._data.rows import downsample_rows, join_rows, take_rows
from gaussx._data.sources import Source
from gaussx._em.classes import ClassFit, limit_component_counts, sum_class_weights
from gaussx._em.families.empty_policy import EMPTY_ROWS
from gaussx._em.low_rank.fit import LowRankFitter
from gaussx._em.low_rank.mixture import LowRankProblem
from gaussx._em.low_rank.steps import LowRankMStep
from gaussx._em.options import FitOptions
from gaussx._em.selection.calibration import BrierValidation, Calibration
from gaussx._em.selection.regularization import RIDGE_WEIGHTS, compute_kurtosis_ratios
from gaussx._em.selection.validation import Candidate

_MAX_VALIDATION_CELLS = 1 << 22
"""The held-out rows times the classes on which the calibration is chosen."""


def fit_low_rank_classes(
    problem: LowRankProblem,
    source: Source,
    classes: Sequence[Any],
    counts_by_class: Sequence[Sequence[int]],
) -> ClassFit[LowRankComponents]:
    """Fit each class of `source`, whose labels index `classes`, and calibrate."""
    class_weights, row_counts = sum_class_weights(source, len(counts_by_class))
    # All the rows set the floors, since a column that is constant in one class varies in others.
    data, family = problem.prepare_data(source, 1)
    m_step = LowRankMStep.from_family(family, data.sample)
    fitters = []
    for index, (label, counts) in enumerate(zip(classes, counts_by_class, strict=True)):
        rows = source.with_transform(partial(_select_class, index), source.n_columns)
        feasible = limit_component_counts(counts, row_counts[index])
        try:
            fitters.append(problem.choose_fitter(rows, feasible, m_step=m_step))
            fitters[-1].require_training_rows()
        except ValueError as error:
            raise ValueError(f"In class {label!r}: {error} Try covariance_type='tied'.") from error
    models = [_fit_nonempty_components(fitter, problem.options) for fitter in fitters]
    counts = [len(class_model.weights) for class_model in models]
    model, calibration = _concatenate_models(models), Calibration()
    if problem.shrinkage is None and len(fitters) > 1:
        kurtosis_ratios = compute_kurtosis_ratios([fitter.rows for fitter in fitters])
        weights = model.weights * class_weights.repeat(counts)
        target = kurtosis_ratios * np.average(model.compute_variances(), axis=0, weights=weights)
        ridges = RIDGE_WEIGHTS if problem.ridge is None else (0.0,)
        calibration = _choose_calibration(fitters, class_weights, target, ridges)
        model = _shrink_to_target(model, target, calibration.ridge)
    messages = list(family.constraints.warning_messages)
    return ClassFit(model, counts, class_weights, calibration, messages)


def _fit_nonempty_components(fitter: LowRankFitter, options: FitOptions) -> LowRankComponents:
    """Converge, and drop the empty components, which low-rank EM does not reinitialize."""
    model = fitter.converge_model(options)[0]
    # Count listed rows, since fractional counts can put a whole class below `EMPTY_ROWS`.
    dataset = fitter.sample.full
    n_rows = max(dataset.n_rows, dataset.total_weight / dataset.row_weight)
    model = model.take(np.flatnonzero(model.weights * n_rows >= EMPTY_ROWS).tolist())
    return replace(model, weights=model.weights / model.weights.sum())


def _shrink_to_target(model: LowRankComponents, target: Floats, ridge: float) -> LowRankComponents:
    """Give the variances `target`, scaled to each component's size, the weight `ridge`."""
    volumes = (model.compute_variances() / target).mean(axis=1, keepdims=True)
    noise = (1 - ridge) * model.noise_variances + ridge * volumes * target
    return replace(model, loadings=model.loadings * math.sqrt(1 - ridge), noise_variances=noise)


def _select_class(label: int, rows: Rows) -> Rows:
    return take_rows(rows, np.asarray(rows.labels == label)).replace(labels=None)


def _choose_calibration(
    fitters: list[LowRankFitter], class_weights: Floats, target: Floats, ridges: Sequence[float]
) -> Calibration:
    """Choose the ridge and the temperature by the Brier score of each fitter's held-out rows."""
    max_rows = max(_MAX_VALIDATION_CELLS // len(fitters) ** 2, 1)
    parts = [downsample_rows(fitter.held_out_rows, max_rows) for fitter in fitters]
    labels = np.arange(len(parts)).repeat([part.n_rows for part in parts])
    held_out = join_rows(parts).replace(labels=labels)
    model = _concatenate_models([fitter.validation.choice for fitter in fitters])
    counts = [fitter.family.n_components for fitter in fitters]
    validation = BrierValidation([held_out], class_weights)

    def evaluate_ridge(ridge: float) -> Candidate[Calibration]:
        shrunk = _shrink_to_target(model, target, ridge)
        log_joints = shrunk.score_rows(held_out.values, Output.LOG_JOINT)
        return validation.choose_temperature(log_joints, counts, Calibration(ridge=ridge))

    return min(map(evaluate_ridge, ridges), key=lambda candidate: candidate.loss).choice


def _concatenate_models(models: Sequence[LowRankComponents]) -> LowRankComponents:
    """List the components of all `models`, with zero loadings up to the highest rank."""
    rank = max(model.loadings.shape[2] for model in models)
    padded = (
        np.pad(model.loadings, [(0, 0), (0, 0), (0, rank - model.loadings.shape[2])])
        for model in models
    )
    arrays = [
        (model.weights, model.means, loadings, model.noise_variances)
        for model, loadings in zip(models, padded, strict=True)
    ]
    return LowRankComponents(*map(np.concatenate, zip(*arrays, strict=True)))
