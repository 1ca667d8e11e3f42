"""Choose a classifier's covariances, tails and temperature by the cross-validated Brier score."""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from gaussx._core.arrays import Floats, Integers
from gaussx._core.scoring import Output, score_rows
from gaussx._core.simd import Components, GaussianMStep, Rows
from gaussx._data.rows import get_weights
from gaussx._em.families.base import Family
from gaussx._em.selection.regularization import Regularizer, get_regularization_grids
from gaussx._em.selection.validation import (
    Candidate,
    create_candidate,
    minimize_on_grid,
)

DEGREES_OF_FREEDOM = (math.inf, 5.0)
TEMPERATURES = (0.7, 1.0, 1.4, 2.2, 4.0, 10.0, 30.0, 100.0)
_MIN_LOG_ODDS = -50.0
"""Smaller odds add nothing to a Brier score, and denormal ones are slow."""


class Calibration(NamedTuple):
    pooling: float = 0
    ridge: float = 0
    df: float = math.inf
    """The degrees of freedom of Student-t components with the same covariances."""
    temperature: float = 1
    """Divides the classes' log densities before Bayes' rule."""


_START = Calibration(0.05, 0.02, 5.0)


def estimate_class_components(
    regularizer: Regularizer, m_step: GaussianMStep, counts: list[int], calibration: Calibration
) -> Components:
    """Return components whose weights sum to 1 in each class of `counts` components.

    If `calibration.df` is finite, they are Student-t with the covariances of the Gaussians.
    """
    pooling, ridge, df, _ = calibration
    fit = regularizer.estimate_components(m_step, pooling, ridge, scale=1 - 2 / df)
    weights = normalize_within_classes(fit.weights, counts)
    dfs = None if df == math.inf else np.full(len(weights), df)
    return Components(weights, fit.means, fit if fit.is_tied else fit.covariances, dfs)


def get_class_starts(counts: Sequence[int] | Integers) -> Integers:
    """Return the index of each class's first component."""
    return np.asarray(np.cumsum(counts) - counts)


def normalize_within_classes(weights: Floats, counts: Sequence[int] | Integers) -> Floats:
    classes = np.arange(len(counts)).repeat(counts)
    return weights / np.bincount(classes, weights)[classes]


class BrierValidation:
    """`folds` have the class indices as labels. `class_weights` are the classes' total weights."""

    def __init__(self, folds: Sequence[Rows], class_weights: Floats) -> None:
        self.folds = [fold.replace(labels=None) for fold in folds]
        labels = np.concatenate([fold.labels for fold in folds])
        weights = np.concatenate([get_weights(fold) for fold in folds])
        scales = class_weights / np.bincount(labels, weights, len(class_weights))
        self.weights = weights * scales[labels]
        self.label_cells = labels * len(labels) + np.arange(len(labels))
        self.log_priors = np.log(class_weights / class_weights.sum())[:, None]
        # The best temperature changes little from one model to the next.
        self._temperature = 1.0

    def calibrate_partition(
        self, regularizers: Sequence[Regularizer], counts: list[int], family: Family
    ) -> Candidate[Calibration]:
        """Return the best calibration of classes with `counts` components of `family`."""
        evaluate = partial(self._evaluate_model, regularizers, counts, family.create_m_step())
        grids = [*get_regularization_grids(family), DEGREES_OF_FREEDOM]
        start = [value if value in grid else 0 for value, grid in zip(_START, grids, strict=False)]
        return minimize_on_grid(evaluate, grids, start)

    def _evaluate_model(
        self,
        regularizers: Sequence[Regularizer],
        counts: list[int],
        m_step: GaussianMStep,
        pooling: float,
        ridge: float,
        df: float,
    ) -> Candidate[Calibration]:
        calibration, log_joints = Calibration(pooling, ridge, df), []
        for regularizer, fold in zip(regularizers, self.folds, strict=True):
            fit = estimate_class_components(regularizer, m_step, counts, calibration)
            log_joints.append(score_rows(fit, fold, Output.LOG_JOINT))
        return self.choose_temperature(np.concatenate(log_joints), counts, calibration)

    def choose_temperature(
        self, log_joints: Floats, counts: list[int], calibration: Calibration
    ) -> Candidate[Calibration]:
        """Complete `calibration`, given the (N, K) `log_joints` of the folds within each class."""
        log_densities = sum_within_classes(log_joints.T.copy(), counts)
        log_densities -= log_densities.max(axis=0)

        def evaluate_temperature(temperature: float) -> Candidate[Calibration]:
            row_losses = self._compute_brier_scores(log_densities, temperature)
            return create_candidate(calibration._replace(temperature=temperature), row_losses)

        best = minimize_on_grid(evaluate_temperature, [TEMPERATURES], [self._temperature])
        self._temperature = best.choice.temperature
        return best

    def _compute_brier_scores(self, log_densities: Floats, temperature: float) -> Floats:
        odds = log_densities * (1 / temperature)
        odds += self.log_priors
        np.exp(np.maximum(odds, _MIN_LOG_ODDS, out=odds), out=odds)
        totals, squares = odds.sum(axis=0), np.einsum("cn,cn->n", odds, odds)
        correct = odds.take(self.label_cells)
        return np.asarray(self.weights * (1 + (squares / totals - 2 * correct) / totals))


def sum_within_classes(log_joints: Floats, counts: Sequence[int] | Integers) -> Floats:
    """Reduce (K, N) log joints to (n_classes, N)."""
    if len(log_joints) == len(counts):
        return log_joints
    sums = np.empty((len(counts), log_joints.shape[1]))
    for index, part in enumerate(np.split(log_joints, get_class_starts(counts)[1:])):
        largest = np.maximum(part.max(axis=0), -np.finfo(float).max)
        with np.errstate(divide="ignore"):
            sums[index] = largest + np.log(np.exp(part - largest).sum(axis=0))
    return sums
