"""The moments of components with a tied covariance, which needs only the sum of their scatters."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from gaussx._core.arrays import Floats
from gaussx._core.moments import compute_column_moments, merge_moments
from gaussx._core.simd import Components, GaussianMStep, Moments, Rows
from gaussx._core.special import SMALLEST_NORMAL
from gaussx._data.rows import join_rows


class TiedMoments(NamedTuple):
    weights: Floats
    means: Floats
    scatters: Floats
    """The sum of the components' scatters, of shape (1, D, D)."""
    log_likelihood: float = 0

    def to_one_component(self) -> Moments:
        """Return moments whose covariance is the tied one."""
        return Moments([self.weights.sum()], self.means[:1], self.scatters)


AnyMoments = Moments | TiedMoments


def pool_scatters(moments: AnyMoments) -> Moments:
    """Divide the summed scatter in proportion to the weights, a form that is saved only once."""
    weights = moments.weights
    heaviest = moments.scatters.sum(axis=0, keepdims=True) * (weights.max() / weights.sum())
    if isinstance(moments, TiedMoments):
        return Moments(weights, moments.means, heaviest, None, moments.log_likelihood)
    extras = moments.log_likelihood, moments.background, None, moments.row_weights
    return Moments(weights, moments.means, heaviest, moments.tails, *extras)


def concatenate_tied_moments(parts: Iterable[AnyMoments]) -> TiedMoments:
    """List the components of all `parts`, with only one part's scatters in memory at a time."""
    weights, means, scatters, log_likelihood = [], [], np.zeros(()), 0.0
    for part in parts:
        weights.append(np.array(part.weights))
        means.append(np.array(part.means))
        scatters = scatters + part.scatters.sum(axis=0, keepdims=True)
        log_likelihood += part.log_likelihood
    return TiedMoments(np.concatenate(weights), np.concatenate(means), scatters, log_likelihood)


def compute_tied_moments(groups: Sequence[Rows]) -> TiedMoments:
    """Return the moments of one component for each group of complete rows."""
    centers = [compute_column_moments(group, diagonal=True) for group in groups]
    means, rows = np.concatenate([center.means for center in centers]), join_rows(groups)
    residuals = means.repeat([group.n_rows for group in groups], axis=0)
    np.subtract(rows.values, residuals, out=residuals)
    scatters = compute_column_moments(Rows(residuals, rows.weights)).scatters
    return TiedMoments(np.array([center.total for center in centers]), means, scatters)


def merge_tied_moments(parts: Iterable[AnyMoments]) -> TiedMoments:
    """Pool the moments that the same components have on different rows."""
    remaining = iter(parts)
    total = concatenate_tied_moments([next(remaining)])
    for part in remaining:
        centers = merge_moments(Moments(p.weights, p.means, 0 * p.means) for p in (total, part))
        # Chan's update: the distance between a component's two means adds to the scatter.
        factors = total.weights * (part.weights / np.maximum(centers.weights, SMALLEST_NORMAL))
        shifts = (part.means - total.means) * np.sqrt(factors)[:, None]
        scatters = total.scatters + part.scatters.sum(axis=0) + shifts.T @ shifts
        log_likelihood = total.log_likelihood + part.log_likelihood
        total = TiedMoments(centers.weights, centers.means, scatters, log_likelihood)
    return total


def estimate_components(m_step: GaussianMStep, moments: AnyMoments) -> Components:
    """Run `m_step`, which must have one component for each of the scatters."""
    if isinstance(moments, Moments):
        return m_step.estimate_components(moments)
    pooled = m_step.estimate_components(moments.to_one_component())
    weights = np.maximum(moments.weights, SMALLEST_NORMAL)
    return Components(weights / weights.sum(), moments.means, pooled)
