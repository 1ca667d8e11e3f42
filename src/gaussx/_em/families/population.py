"""Convert between the population's components and those of the observed rows.

The two differ if there is a background, which the kernels include, or a support: the population's
weights are then not the fractions of the observed rows.
"""

from typing import Any, TypeVar

import numpy as np

from gaussx._core.arrays import Floats
from gaussx._core.scoring import Output, score_rows
from gaussx._core.simd import Components, Moments, Rows
from gaussx._em.families.background import INITIAL_BACKGROUND_FRACTION, fixes_background_weight
from gaussx._em.families.constraints import Constraints

StartType = TypeVar("StartType", bound=Moments | Components)


def with_weights(
    components: Components,
    weights: Floats,
    log_weights: Floats | None = None,
    background: float = 0,
    box: Floats | None = None,
) -> Components:
    factored = components.covariances is None
    stack = components.factors if factored else components.covariances
    arrays = weights, components.means, stack, components.df, log_weights
    return Components(*arrays, factored, background, box, components.periods)


def to_observed_components(
    start: StartType, constraints: Constraints, background: float | None = None
) -> StartType | Components:
    """Add the background, and divide the density by its mass within the support.

    By default the background gets the weight that the components leave, or else its initial one.
    """
    if isinstance(start, Moments) or constraints.are_plain:
        return start
    assert isinstance(start, Components)
    total, box = float(start.weights.sum()), constraints.box
    factor = 1.0
    if background is None:
        is_fixed = fixes_background_weight(start.weights)
        background = (1 - total if is_fixed else INITIAL_BACKGROUND_FRACTION) * (box is not None)
        factor = (1 - background) / total
    weights, log_weights = factor * start.weights, start.log_weights
    log_weights = None if log_weights is None else log_weights + np.log(factor)
    untruncated = with_weights(start, weights, log_weights, background, box)
    if constraints.support is None:
        return untruncated
    support_row = Rows(start.means[:1], bounds=constraints.support[None])
    fractions = score_rows(untruncated, support_row, Output.RESPONSIBILITIES)[0]
    log_mass = score_rows(untruncated, support_row, Output.LOG_DENSITIES)[0]
    with np.errstate(divide="ignore"):
        log_weights = np.log(weights) - log_mass
    n_components = start.n_components
    background = fractions[n_components:].sum()
    return with_weights(start, fractions[:n_components], log_weights, background, box)


def to_population_components(observed: Components, constraints: Constraints) -> Components:
    """Give the components and the background their weights among all rows, observed or not."""
    if constraints.support is None:
        return observed
    assert observed.log_weights is not None
    with np.errstate(divide="ignore"):
        log_weights: Any = np.append(observed.log_weights, np.log(observed.background))
    weights = np.exp(log_weights - log_weights.max())
    weights /= weights.sum()
    return with_weights(observed, weights[:-1], None, weights[-1], observed.box)
