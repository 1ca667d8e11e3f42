"""The E-step and the M-step of factor analyzers, and their run on the EM loop.

The statistics travel as diagonal `Moments`. After a component's D columns come `rank` more groups
of D, whose means are the covariances of the columns with one standardized factor. Standardizing the
factors is parameter expansion (Liu, Rubin and Wu 1998), and makes those the next loadings.
"""

from functools import partial
from typing import NamedTuple, Self

import numpy as np

from gaussx._core.arrays import Floats, Reals
from gaussx._core.low_rank import LowRankComponents, reduce_log_joints
from gaussx._core.scoring import Output
from gaussx._core.simd import Moments, Rows, kernels
from gaussx._core.special import SMALLEST_NORMAL
from gaussx._core.threads import run_in_order
from gaussx._data.rows import get_weights, take_rows
from gaussx._data.sample import Dataset, Sample
from gaussx._data.sources import Source
from gaussx._em.families.base import Family
from gaussx._em.stages import StoppingRule
from gaussx._native._solver import EMSolver, Run

_MIN_RESPONSIBILITY = 1e-10
"""A row with less adds nothing to a component that its sampling error would not hide."""
_PSEUDO_ROWS_PER_FACTOR = 0.5
"""More would blur what tells similar clusters apart, such as a digit's constant pixels."""
_MIN_WEIGHT = 1e-200
_MIN_NOISE_FRACTION = 1e-8
"""A column's noise is at least this fraction of what the factors explain, to keep precision."""
_MIN_FACTOR_VARIANCE = 1e-12
"""Relative to the largest. It keeps the start's factors defined with fewer rows than `rank`."""


class Sums(NamedTuple):
    """Weighted sums over rows, for deviations d from the current means and factor scores z."""

    columns: Floats
    """(K, rank + 2, D): the sums of d**2, of d, and of d z."""
    factors: Floats
    """(K, rank + 1, rank + 1): the sums of the outer products of (1, z)."""
    log_likelihood: Floats


class LowRankMStep(NamedTuple):
    floors: Floats
    ridge: Floats
    column_variances: Floats
    observed_fractions: Floats
    row_weight: float
    shrinkage: float | None
    """Pseudo-rows, or None to choose them from the rank and also correct the noise's bias."""

    @classmethod
    def from_family(cls, family: Family, sample: Sample) -> Self:
        constraints, profile = family.constraints, sample.profile
        observed_fractions = np.average(~np.isnan(sample.rows.values), 0, sample.rows.weights)
        return cls(
            constraints.floors,
            constraints.ridge,
            profile.variances,
            observed_fractions,
            profile.row_weight,
            family.shrinkage,
        )

    def estimate_components(self, moments: Moments) -> LowRankComponents:
        n_components, n_columns = moments.n_components, len(self.floors)
        weights = np.maximum(moments.weights, _MIN_WEIGHT)
        groups = moments.means.reshape(n_components, -1, n_columns)
        variances = moments.scatters[:, :n_columns] / weights[:, None]
        loadings, rank = groups[:, 1:].swapaxes(1, 2).copy(), groups.shape[1] - 1
        explained = np.square(loadings).sum(axis=2)
        noise = np.maximum(variances - explained, 0)
        if self.shrinkage != 0:
            noise = self._shrink_noise(noise, weights[:, None] / self.row_weight, rank)
        floors = np.maximum(
            _MIN_NOISE_FRACTION * explained, np.maximum(self.floors, SMALLEST_NORMAL)
        )
        noise = np.maximum(noise + self.ridge, floors)
        return LowRankComponents(weights / weights.sum(), groups[:, 0].copy(), loadings, noise)

    def _shrink_noise(self, noise: Floats, n_rows: Floats, rank: int) -> Floats:
        """Add pseudo-rows, whose noise averages the pooled one and a fraction of the variance."""
        strength = self.shrinkage or _PSEUDO_ROWS_PER_FACTOR * (rank + 1)
        if self.shrinkage is None:
            # A column's regression on the factors fits rank + 1 rows, and adds as much error later.
            # The variance of a missing cell already includes that. An excess above 1 would widen a
            # small component, which would then lose more rows.
            excess = 2 * (rank + 1) / np.maximum(n_rows - rank - 1, 2 * (rank + 1))
            noise = noise * (1 + excess * self.observed_fractions)
        pooled = (n_rows * noise).sum(axis=0) / n_rows.sum()
        varies = self.column_variances > 0
        fraction = (pooled[varies] / self.column_variances[varies]).sum() / max(varies.sum(), 1)
        target = (pooled + fraction * self.column_variances) / 2
        return np.asarray((n_rows * noise + strength * target) / (n_rows + strength))


def compute_statistics(source: Source, model: LowRankComponents) -> Moments:
    """Run the E-step. Rows with labels give a start: their components and scores are exact."""
    totals: list[Sums] = []
    for part in source.map(partial(_sum_rows, model)):
        _accumulate_sums(totals, part)
    columns, factors, log_likelihood = totals[0]
    n_components, rank = len(factors), factors.shape[1] - 1
    weights = factors[:, 0, 0]
    divisors = np.maximum(weights, _MIN_WEIGHT)[:, None, None]
    columns, factors = columns / divisors, factors / divisors
    shifts, score_means = columns[:, 1:2], factors[:, 1:, :1]
    score_covariances = factors[:, 1:, 1:] - score_means * score_means.swapaxes(1, 2)
    # The symmetric root does not rotate the factors, which extrapolation would take for a step.
    values, vectors = np.linalg.eigh(score_covariances)
    values = np.maximum(values, _MIN_FACTOR_VARIANCE * values[:, -1:] + _MIN_WEIGHT)
    whiteners = vectors / np.sqrt(values)[:, None] @ vectors.swapaxes(1, 2)
    loadings = whiteners @ (columns[:, 2:] - score_means * shifts)
    means = np.concatenate((model.means[:, None] + shifts, loadings), axis=1)
    scatters = weights[:, None] * np.maximum(columns[:, 0] - np.square(shifts[:, 0]), 0)
    return Moments(
        weights,
        means.reshape(n_components, -1),
        np.tile(scatters, rank + 1),
        None,
        float(log_likelihood),
    )


def _accumulate_sums(totals: list[Sums], part: Sums) -> None:
    if not totals:
        totals.append(part)
        return
    for total, addend in zip(totals[0], part, strict=True):
        total += addend


def _sum_rows(model: LowRankComponents, rows: Rows, _: int) -> Sums:
    totals: list[Sums] = []
    run_in_order(
        lambda block: _sum_block(model, take_rows(rows, block)),
        model.split_rows(rows.n_rows),
        partial(_accumulate_sums, totals),
    )
    return totals[0]


def _sum_block(model: LowRankComponents, rows: Rows) -> Sums:
    n_components, n_columns, rank = model.loadings.shape
    weights = get_weights(rows)
    log_joints, _, factor_means, covariances = model.infer_factors(rows.values)
    if rows.labels is not None:
        log_joints = np.where(rows.labels[:, None] == np.arange(n_components), 0.0, -np.inf)
        covariances = np.zeros_like(covariances)
    log_densities = reduce_log_joints(log_joints, Output.LOG_DENSITIES)
    responsibilities = np.exp(log_joints - log_densities[:, None])
    sums = Sums(
        np.zeros((n_components, rank + 2, n_columns)),
        np.zeros((n_components, rank + 1, rank + 1)),
        np.array(weights[weights > 0] @ log_densities[weights > 0]),
    )
    for k, is_member in enumerate((responsibilities.T > _MIN_RESPONSIBILITY) & (weights > 0)):
        indices = np.flatnonzero(is_member)
        scores = np.ones((len(indices), rank + 1))
        scores[:, 1:] = factor_means[indices, k]
        weighted = scores * (weights[indices] * responsibilities[indices, k])[:, None]
        sums.factors[k] = weighted.T @ scores
        if rows.missing:
            row_covariances = np.broadcast_to(covariances[:, k], (rows.n_rows, rank, rank))[indices]
            values = rows.values[indices]
            _add_incomplete_rows(model, k, values, scores[:, 1:], row_covariances, weighted, sums)
        else:
            kernels.add_cross_moments(rows, indices, model.means[k], weighted, sums.columns[k])
            sums.factors[k, 1:, 1:] += sums.factors[k, 0, 0] * covariances[0, k]
    return sums


def _add_incomplete_rows(
    model: LowRankComponents,
    k: int,
    values: Reals,
    scores: Floats,
    covariances: Floats,
    weighted: Floats,
    sums: Sums,
) -> None:
    """Add rows at their conditional means, and then the variances that those means lack."""
    is_missing, loadings, weights = np.isnan(values), model.loadings[k], weighted[:, 0]
    rows = Rows(np.where(is_missing, model.means[k] + scores @ loadings.T, values))
    kernels.add_cross_moments(
        rows, np.arange(len(values)), model.means[k], weighted, sums.columns[k]
    )
    sums.factors[k, 1:, 1:] += np.tensordot(weights, covariances, 1)
    missing_weights = is_missing.T * weights
    cross = np.einsum("dqr,dr->qd", np.tensordot(missing_weights, covariances, 1), loadings)
    sums.columns[k, 2:] += cross
    sums.columns[k, 0] += (cross * loadings.T).sum(axis=0)
    sums.columns[k, 0] += missing_weights.sum(axis=1) * model.noise_variances[k]


def run_em(
    dataset: Dataset,
    m_step: LowRankMStep,
    start: Moments,
    rule: StoppingRule,
) -> Run:
    is_exact = m_step.shrinkage == 0 and not m_step.ridge.any()
    deferred = kernels.DeferredMStep(start.n_components, start.n_columns, is_exact)
    e_step = kernels.MappingEStep(
        deferred,
        lambda moments: compute_statistics(dataset.source, m_step.estimate_components(moments)),
    )
    solver = EMSolver(e_step, dataset.total_weight)
    return solver.run_em(solver.create_run(start), rule)
