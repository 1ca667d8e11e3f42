"""Strategies that rank the runs of a search. A score is a total log-likelihood."""

import math
from abc import ABC, abstractmethod
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gaussx._core.arrays import Floats
from gaussx._core.simd import kernels
from gaussx._data.sample import Dataset
from gaussx._em.families.structures import Structure
from gaussx._native._strategies import CrossValidationScorer, Scorer

if TYPE_CHECKING:
    from gaussx._em.data import FitData
    from gaussx._em.families.base import Family
    from gaussx._em.solver import StageSolver

DUPLICATE_TOLERANCE = 0.5
"""Runs this close in total log-likelihood count as one optimum. With 0, fits take 9% longer."""
CHANCE_GAIN_FACTOR = 1.25
"""A search gains log N by chance from a component's location, and a little more from its width.

If runs need not win by that much, 22% of fits have a spurious narrow component.
"""
MIN_SHRUNK_ROWS_PER_COLUMN = 0.4
"""With fewer rows per component and column, runs are compared with one tied covariance.

At 1, the held-out log-likelihood of a table with 30 small classes falls by 2.8.
"""
MAX_UNSHRUNK_PARAMETERS_PER_ROW = 2
"""Without shrinkage, the same holds beyond this many parameters per row."""


def estimate_chance_gain(dataset: Dataset) -> float:
    """Return the total log-likelihood that a search gains by chance on `dataset`."""
    n_observations = dataset.total_weight / dataset.row_weight
    return CHANCE_GAIN_FACTOR * math.log1p(n_observations) * dataset.row_weight


class Scoring(ABC):
    @abstractmethod
    def create_scorer(self, solver: "StageSolver", data: "FitData") -> Scorer:
        """Return a compiled scorer for runs of `solver`, which it may use as a workspace."""

    def get_min_improvement(self, dataset: Dataset) -> float:
        """Return the score by which a run must exceed the best one to replace it."""
        return DUPLICATE_TOLERANCE * dataset.row_weight


class HeldOutScoring(Scoring):
    """Scores by the likelihood of unseen rows, at the precision to which they were recorded."""

    def create_scorer(self, solver: "StageSolver", data: "FitData") -> Scorer:
        dataset = solver.stage.dataset
        if dataset is data.sample.subsample:
            return create_cross_validation_scorer(solver, data)
        # With many rows, a fit overstates its likelihood by one per parameter (Akaike 1974).
        return Scorer(solver, solver.stage.workload.n_parameters * dataset.row_weight)

    def get_min_improvement(self, dataset: Dataset) -> float:
        return estimate_chance_gain(dataset)


class ObjectiveScoring(Scoring):
    """Scores by the objective itself, which suits a bound on the marginal likelihood."""

    def create_scorer(self, solver: "StageSolver", data: "FitData") -> Scorer:
        return Scorer(solver)


class TrainingScorerOptions(NamedTuple):
    row_weight: float
    penalty_threshold: float
    """Above this total quantization penalty, a run is checked for a collapsed component."""
    sufficient_rows: float
    """A component with this many rows is not overfitted enough to need a correction."""
    min_rows: float
    """A component with fewer rows is undetermined."""
    n_parameters: int
    log_volume: float
    """That of the uniform distribution which replaces an undetermined component."""
    treats_floor_as_degenerate: bool


class TrainingScoring(Scoring):
    """Scores by the training likelihood, as information criteria require, less degenerate gains.

    A few rows always lie near a plane, and a search finds them. A fit therefore loses what one
    row's worth of shrinkage would take from it, beyond 0.5 per parameter. An undetermined
    component counts as uniform, and a fit with a component on one rounded value is rejected.
    """

    def create_scorer(self, solver: "StageSolver", data: "FitData") -> Scorer:
        family, dataset = solver.family, solver.stage.dataset
        options = TrainingScorerOptions(
            row_weight=dataset.row_weight,
            penalty_threshold=estimate_chance_gain(dataset),
            sufficient_rows=family.sufficient_rows,
            min_rows=family.structure.get_min_rows(family.n_columns),
            n_parameters=solver.stage.workload.n_parameters,
            log_volume=sum(data.get_log_widths(family).tolist()),
            treats_floor_as_degenerate=data.sample.error_variance is None,
        )
        return kernels.TrainingScorer(solver, data.quantization, data.sample.rounded_rows, options)


def create_cross_validation_scorer(solver: "StageSolver", data: "FitData") -> CrossValidationScorer:
    rows, fold_offsets = data.folds
    e_step = kernels.DenseEStep(solver.m_step, rows, solver.stage.log_responsibility_cutoff)
    floors = _compute_log_density_floors(data, data.get_log_widths(solver.family))
    tied_e_step = None
    if _needs_tied_scoring(solver.family, solver.stage.dataset):
        m_step = replace(solver.family, structure=Structure("EEE")).create_m_step()
        m_step.quantization = solver.stage.quantization
        tied_e_step = kernels.DenseEStep(m_step, rows, solver.stage.log_responsibility_cutoff)
    return CrossValidationScorer(solver, e_step, fold_offsets, floors, tied_e_step)


def _needs_tied_scoring(family: "Family", dataset: Dataset) -> bool:
    """Return True if merging clusters would score better only by giving a covariance more rows."""
    n_rows = dataset.total_weight / dataset.row_weight
    if family.structure.diagonal or family.fixed.covariances is not None:
        return False
    if family.shrinkage == 0:
        return family.n_parameters > MAX_UNSHRUNK_PARAMETERS_PER_ROW * n_rows
    return n_rows < MIN_SHRUNK_ROWS_PER_COLUMN * family.n_components * family.n_columns


def _compute_log_density_floors(data: "FitData", log_widths: Floats) -> Floats | float:
    """Return each row's log density under a uniform component with the weight of one row.

    No held-out row scores lower, so that one outlier cannot decide between runs.
    """
    rows, dataset = data.folds[0], data.sample.subsample
    log_weight = math.log(dataset.row_weight / dataset.total_weight)
    if rows.bounds is not None:
        widths = rows.bounds[:, 1] - rows.bounds[:, 0]
        log_fractions = np.log(np.where(widths > 0, widths, 1)) - log_widths
        log_fractions = np.where(widths > 0, np.minimum(log_fractions, 0), log_fractions)
        return np.asarray(log_weight + log_fractions.sum(axis=1))
    if rows.missing:
        return np.asarray(log_weight - ~np.isnan(rows.values) @ log_widths)
    return log_weight - float(sum(log_widths.tolist()))
