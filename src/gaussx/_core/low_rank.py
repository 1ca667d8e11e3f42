"""Gaussian components whose covariance is loadings @ loadings.T + diag(noise) (Bishop 12.65).

By the Woodbury identity (Bishop C.7), a squared distance is the diagonal one less the squared norm
of `rank` projections. No D x D array is formed.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gaussx._core.arrays import Floats, Reals
from gaussx._core.scoring import Output, compute_squared_distances, map_rows
from gaussx._core.simd import Components
from gaussx._core.threads import TILE_ROWS, map_in_parallel

_BLOCK_CELLS = 1 << 19
"""The values of a block's rows and projections, which should stay in the cache."""


class FactorPosteriors(NamedTuple):
    """What the observed cells of N rows imply under each of K components."""

    log_joints: Floats
    distances: Floats
    """(N, K) squared Mahalanobis distances."""
    means: Floats
    """(N, K, rank)"""
    covariances: Floats
    """(N, K, rank, rank), or (1, K, rank, rank) if the rows are complete."""


@dataclass(frozen=True, eq=False)
class LowRankComponents:
    weights: Floats
    means: Floats
    loadings: Floats
    """(K, D, rank)"""
    noise_variances: Floats

    @cached_property
    def score_maps(self) -> Floats:
        """Matrices S such that S.T @ S is the posterior covariance of the factors."""
        scaled = self.loadings / np.sqrt(self.noise_variances)[:, :, None]
        precisions = scaled.swapaxes(1, 2) @ scaled + np.eye(self.loadings.shape[2])
        return np.asarray(np.linalg.inv(np.linalg.cholesky(precisions)))

    @cached_property
    def log_determinants(self) -> Floats:
        log_diagonals = np.log(self.score_maps.diagonal(0, 1, 2))
        return np.asarray(np.log(self.noise_variances).sum(axis=1) - 2 * log_diagonals.sum(axis=1))

    @cached_property
    def log_offsets(self) -> Floats:
        """The log joint densities at the means."""
        with np.errstate(divide="ignore"):
            log_weights = np.log(self.weights)
        constant = self.means.shape[1] * math.log(2 * math.pi)
        return np.asarray(log_weights - (self.log_determinants + constant) / 2)

    @cached_property
    def _noise(self) -> Components:
        return Components(self.weights, self.means, self.noise_variances)

    @cached_property
    def _projection(self) -> tuple[Floats, Floats, Floats]:
        """The origin, matrix and shift that give every component's projections in one product."""
        matrices = self.score_maps @ (self.loadings / self.noise_variances[:, :, None]).swapaxes(
            1, 2
        )
        origin = self.weights @ self.means / self.weights.sum()
        shifts = np.einsum("kqd,kd->kq", matrices, origin - self.means)
        return origin, matrices.reshape(-1, len(origin)), shifts.ravel()

    def project_rows(self, values: Reals) -> tuple[Floats, Floats]:
        """Return the (N, K) squared distances, and the (N, K, rank) projections.

        A projection times its `score_maps` is the posterior mean of the factors (Bishop 12.66).
        """
        n_components, _, rank = self.loadings.shape
        projections = map_rows(values, *self._projection)[0].reshape(-1, n_components, rank)
        distances = compute_squared_distances(self._noise, values)
        with np.errstate(invalid="ignore", over="ignore"):
            explained = np.einsum("nkq,nkq->nk", projections, projections)
            return np.where(
                np.isinf(distances), np.inf, (distances - explained).clip(0)
            ), projections

    def compute_log_joints(self, values: Reals) -> Floats:
        """Return (N, K) log joints, which are NaN for a row with NaN."""
        return np.asarray(self.log_offsets - self.project_rows(values)[0] / 2)

    def infer_factors(self, values: Reals) -> FactorPosteriors:
        """Condition the factors on `values`, of which NaN is marginalized (Bishop 12.66, 12.67)."""
        distances, projections = self.project_rows(values)
        if np.isnan(distances).any() and np.isnan(values).any():
            parts = (self._infer_from_observed(k, values) for k in range(len(self.weights)))
            return FactorPosteriors(*(np.stack(arrays, 1) for arrays in zip(*parts, strict=True)))
        maps = self.score_maps
        with np.errstate(invalid="ignore", over="ignore"):
            means = (projections.swapaxes(0, 1) @ maps).swapaxes(0, 1)
        covariances = maps.swapaxes(1, 2) @ maps
        log_joints = self.log_offsets - distances / 2
        return FactorPosteriors(log_joints, distances, means, covariances[None])

    def _infer_from_observed(self, k: int, values: Reals) -> tuple[Floats, ...]:
        rank, is_observed = self.loadings.shape[2], ~np.isnan(values)
        scales = np.sqrt(self.noise_variances[k])
        loadings = self.loadings[k] / scales[:, None]
        deviations = np.where(is_observed, values - self.means[k], 0) / scales
        is_complete = is_observed.all(axis=0)
        common, optional = loadings[is_complete], loadings[~is_complete]
        products = optional[:, :, None] * optional[:, None]
        precisions = np.tensordot(is_observed[:, ~is_complete], products, 1)
        precisions += common.T @ common + np.eye(rank)
        covariances = np.linalg.inv(precisions)
        with np.errstate(all="ignore"):
            means = np.einsum("nqr,nr->nq", covariances, deviations @ loadings)
            residuals = (deviations - means @ loadings.T) * is_observed
            distances = np.square(residuals).sum(axis=1) + np.square(means).sum(axis=1)
            log_weight = np.log(self.weights[k])
        distances[np.isnan(distances)] = np.inf
        log_determinants = np.linalg.slogdet(precisions)[1] + is_observed @ np.log(
            2 * math.pi * self.noise_variances[k]
        )
        return log_weight - (log_determinants + distances) / 2, distances, means, covariances

    def split_rows(self, n_rows: int) -> list[slice]:
        """Split rows into blocks by the shape alone, so that sums do not depend on the threads."""
        n_components, n_columns, rank = self.loadings.shape
        size = max(_BLOCK_CELLS // (n_columns + n_components * rank) // TILE_ROWS, 1) * TILE_ROWS
        return [slice(start, start + size) for start in range(0, max(n_rows, 1), size)]

    def map_blocks(self, function: Callable[[Reals], Reals], values: Reals) -> Reals:
        blocks = self.split_rows(len(values))
        return np.concatenate(map_in_parallel(lambda block: function(values[block]), blocks))

    def select_columns(self, columns: Reals | list[int]) -> "LowRankComponents":
        arrays = self.means, self.loadings, self.noise_variances
        return LowRankComponents(self.weights, *(array.take(columns, 1) for array in arrays))

    def append_columns(self, other: "LowRankComponents") -> "LowRankComponents":
        pairs = (
            (self.means, other.means),
            (self.loadings, other.loadings),
            (self.noise_variances, other.noise_variances),
        )
        return LowRankComponents(self.weights, *(np.concatenate(pair, 1) for pair in pairs))

    def compute_slopes(self, outputs: "LowRankComponents") -> Floats:
        """Return each component's (M, D) regression of the columns of `outputs` on its own."""
        matrices = self._projection[1].reshape(len(self.weights), -1, self.means.shape[1])
        return np.asarray(outputs.loadings @ self.score_maps.swapaxes(1, 2) @ matrices)

    def take(self, indices: list[int]) -> "LowRankComponents":
        arrays = self.weights, self.means, self.loadings, self.noise_variances
        return LowRankComponents(*(array[indices] for array in arrays))

    def compute_variances(self) -> Floats:
        return np.asarray(np.square(self.loadings).sum(axis=2) + self.noise_variances)

    def compute_covariances(self) -> Floats:
        covariances = self.loadings @ self.loadings.swapaxes(1, 2)
        np.einsum("kjj->kj", covariances)[:] += self.noise_variances
        return covariances

    def score_rows(self, values: Reals, output: Output) -> Reals:
        """Score the observed cells of `values`."""

        def score_block(block: Reals) -> Reals:
            log_joints = self.compute_log_joints(block)
            if (is_incomplete := np.isnan(log_joints[:, 0])).any():
                log_joints[is_incomplete] = self.infer_factors(block[is_incomplete]).log_joints
            return reduce_log_joints(log_joints, output)

        return self.map_blocks(score_block, values)


def reduce_log_joints(log_joints: Floats, output: Output) -> Reals:
    """Compute `output` from (N, K) log joints."""
    if output is Output.LOG_JOINT:
        return log_joints
    largest = log_joints.max(axis=1, keepdims=True)
    if output is Output.LABELS:
        return np.where(np.isnan(largest[:, 0]), -1, log_joints.argmax(axis=1))
    with np.errstate(invalid="ignore"):
        odds = np.exp(np.where(log_joints == largest, 0, log_joints - largest))
    totals = odds.sum(axis=1, keepdims=True)
    if output is Output.RESPONSIBILITIES:
        return np.asarray(odds / totals)
    return np.asarray(largest + np.log(totals))[:, 0]
