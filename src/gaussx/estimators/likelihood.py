"""The total log-likelihood of a table, for `score`, `bic` and `aic`."""

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from gaussx._core.exceptions import warn
from gaussx._core.scoring import Output
from gaussx._core.simd import Rows
from gaussx._data.copies import MANY_COPIES, discount_copies
from gaussx._data.profile import profile_source
from gaussx._data.rows import mask_empty_rows
from gaussx._data.sample import Sample
from gaussx._data.weights import WeightStatistics
from gaussx._em.data import SUBSAMPLE_ROWS

if TYPE_CHECKING:
    from gaussx.estimators.mixture import MixtureEstimator


def compute_log_likelihood(
    estimator: "MixtureEstimator", X: Any, sample_weight: Any, errors: Any
) -> tuple[float, float]:
    """Return the weighted log-likelihood of X and its sample size."""
    source = estimator._open_source(X, sample_weight, errors)
    blocks = estimator._run_block_task(source, partial(_sum_block, estimator))
    if errors is None and estimator._constraints.deconvolved:
        warn(
            "The model was fitted with errors, but these rows are scored as exact. Pass their "
            "errors, or errors=0. In cross-validation, enable scikit-learn's metadata routing."
        )
    statistics = WeightStatistics.from_parts(block_statistics for _, block_statistics in blocks)
    factor = statistics.compute_scale_factor(estimator.weight_type)
    online_state = estimator._online_state
    was_scaled = online_state is not None and online_state.weight_factor != 1
    # As in a fit, whole weights may be survey weights, and rows may be copies.
    may_have_copies = was_scaled or statistics.total > statistics.n_rows
    if estimator.weight_type == "auto" and factor == 1 and may_have_copies:
        sample = Sample(*profile_source(source), SUBSAMPLE_ROWS, n_clusters=0, seed=0)
        if discounted := discount_copies(source, sample, MANY_COPIES):
            factor = discounted[1].weight_factor
    return factor * sum(total for total, _ in blocks), factor * statistics.total


def _sum_block(estimator: "MixtureEstimator", rows: Rows, _: int) -> tuple[float, WeightStatistics]:
    log_densities = estimator._score_block(Output.LOG_DENSITIES, rows)
    if np.isnan(rows.values[:, 0]).any():
        rows = mask_empty_rows(rows)
    if (weights := rows.weights) is not None:
        log_densities = log_densities[weights > 0] * weights[weights > 0]
    return float(np.add.reduce(log_densities)), WeightStatistics.from_rows(rows)
