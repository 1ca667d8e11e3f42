"""Widen a regression's residuals until its intervals cover held-out targets as they should."""

import math
from collections.abc import Sequence

import numpy as np

from gaussx._core.arrays import Floats
from gaussx._core.moments import to_dense
from gaussx._core.simd import Components, Rows
from gaussx._data.rows import get_weights
from gaussx.distributions import Mixture
from gaussx.distributions._parts.regression import Regression

TAIL_PROBABILITY = 0.1
"""The calibrated interval is the central one that leaves out this much."""
_FACTORS = (1.0, 1.1, 1.2, 1.35, 1.5, 1.75, 2.0, 2.5, 3.0)


def find_width_factor(fits: Sequence[Components], folds: Sequence[Rows], n_targets: int) -> float:
    """Return the least factor with which no more targets miss the interval than chance allows."""
    weights = np.concatenate([get_weights(fold) for fold in folds])
    n_rows = weights.sum() ** 2 / np.square(weights).sum()
    max_rate = TAIL_PROBABILITY + math.sqrt(TAIL_PROBABILITY * (1 - TAIL_PROBABILITY) / n_rows) / 2
    for factor in _FACTORS:
        miss_rates = [
            _compute_miss_rates(widen_residuals(fit, factor, n_targets), fold, n_targets)
            for fit, fold in zip(fits, folds, strict=True)
        ]
        if np.average(np.concatenate(miss_rates), weights=weights) <= max_rate:
            break
    return factor


def _compute_miss_rates(components: Components, rows: Rows, n_targets: int) -> Floats:
    """Return, for each row, the fraction of its targets that lie outside the interval."""
    mixture, n_inputs = Mixture._from_kernel(components), rows.n_columns - n_targets
    partition = mixture._get_partition(list(range(n_inputs)))
    batch = mixture._as_batch(Regression(partition, rows.values[:, :n_inputs]))
    levels = [
        batch.marginal(range(j, j + 1)).cdf(rows.values[:, n_inputs + j]) for j in range(n_targets)
    ]
    return np.asarray(
        np.mean(np.abs(np.subtract(levels, 0.5)) > (1 - TAIL_PROBABILITY) / 2, axis=0)
    )


def widen_residuals(components: Components, factor: float, n_targets: int) -> Components:
    """Scale the spread of the last columns given the others. Conditional means are unchanged."""
    if factor == 1:
        return components
    factors = to_dense(components.factors).copy()
    factors[:, -n_targets:, -n_targets:] *= factor
    covariances = factors @ factors.swapaxes(1, 2)
    stack = covariances.diagonal(0, 1, 2).copy() if components.diagonal else covariances
    return Components(components.weights, components.means, stack)
