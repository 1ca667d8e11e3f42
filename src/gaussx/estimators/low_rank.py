"""The estimators with ``covariance_type="low_rank"``."""

from copy import copy
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy

from gaussx._core.low_rank import LowRankComponents
from gaussx._core.randomness import derive_seed
from gaussx._core.scoring import Output
from gaussx._core.simd import Rows
from gaussx._data.rows import get_weights
from gaussx._data.sources import Source
from gaussx._em.families.structures import LOW_RANK
from gaussx._em.low_rank.mixture import LowRankFit, LowRankProblem
from gaussx._em.options import FitOptions
from gaussx.distributions import LowRankMixture
from gaussx.distributions._parts.factor_analysis import parse_rank
from gaussx.distributions._parts.fitting import parse_strength
from gaussx.estimators.selection_table import Candidate, compute_statistics
from gaussx.estimators.state import FittedState

if TYPE_CHECKING:
    from gaussx.estimators.gaussian_mixture import GaussianMixture

_UNSUPPORTED_PARAMETERS = (
    *("noise", "support", "algorithm", "weights_init", "means_init", "precisions_init"),
    *("fixed", "prior", "warm_start"),
)


def fit_estimator(estimator: "GaussianMixture", source: Source) -> LowRankFit:
    """Fit `source` with the estimator's parameters, and leave the estimator unchanged."""
    for name in _UNSUPPORTED_PARAMETERS:
        if repr(value := getattr(estimator, name)) not in ("None", "False", "'auto'"):
            raise ValueError(
                f"covariance_type='low_rank' cannot be combined with {name}={value!r}."
            )
    problem = read_low_rank_problem(estimator, estimator._create_common_options())
    return problem.fit_mixture(source, [estimator.n_components])


def read_low_rank_problem(estimator: Any, options: FitOptions) -> LowRankProblem:
    """Validate the parameters of any estimator that takes `rank`."""
    return LowRankProblem(
        parse_rank(estimator.rank),
        parse_strength(estimator.reg_covar, "reg_covar"),
        parse_strength(estimator.shrinkage),
        options,
        derive_seed(estimator.random_state),
    )


def create_state(fit: LowRankFit) -> FittedState:
    """Return the state of a `GaussianMixture` that has made `fit`."""
    mixture = LowRankMixture._from_model(fit.model, fit.result.names)
    state = FittedState.from_result(fit.result, mixture, covariance_type=LOW_RANK)
    return replace(state, n_parameters=fit.n_parameters)


def search_low_rank(
    template: "GaussianMixture", source: Source, component_counts: list[int], criterion: str
) -> list[tuple[Candidate, LowRankFit]]:
    """Fit increasing counts for `select_mixture`, until two in a row do not improve the score."""
    if criterion == "heldout":
        raise ValueError("covariance_type='low_rank' cannot be combined with criterion='heldout'.")
    results: list[tuple[Candidate, LowRankFit]] = []
    for n_components in component_counts:
        fit = fit_estimator(copy(template).set_params(n_components=n_components), source)
        result, profile = fit.result, fit.result.profile
        losses = np.sum(list(source.map(partial(_sum_block_losses, fit.model))), axis=0)
        size = result.objective * profile.total_weight, fit.n_parameters
        statistics = compute_statistics(
            *size, profile.total_weight, n_components, profile.weight_factor * losses
        )
        flags = result.converged, bool(result.warning_messages)
        row = Candidate(
            LOW_RANK,
            n_components,
            statistics[criterion],
            *size,
            *flags,
            **statistics,
            smallest_weight=float(fit.model.weights.min()),
        )
        results.append((row, fit))
        scores = [row.score for row, _ in results]
        if min(scores) < min(scores[-2:]) or n_components >= profile.n_rows / 2:
            break
    return results


def _sum_block_losses(model: LowRankComponents, rows: Rows, _: int) -> Any:
    responsibilities = model.score_rows(rows.values, Output.RESPONSIBILITIES)
    losses = -np.log(responsibilities.max(axis=1)), scipy.special.entr(responsibilities).sum(axis=1)
    return np.array(losses) @ get_weights(rows)
