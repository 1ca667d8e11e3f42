"""The Rayleigh test of uniformity on a circle."""

import math
from typing import Any, NamedTuple

from numpy.typing import ArrayLike

from gaussx._core.checks import check_number
from gaussx.distributions._parts.angles import (
    TWO_PI,
    compute_direction_moments,
    warn_if_not_radians,
)
from gaussx.distributions._parts.observations import read_observations

_MIN_ASYMPTOTIC_SIZE = 50
"""From this sample size, the p-value has no correction, as in R's circular package."""


class RayleighTest(NamedTuple):
    """The result of `rayleigh_test`.

    Attributes
    ----------
    statistic : float
        The mean resultant length R, from 0 to 1.
    p_value : float
        The probability of an R at least this large, if the angles are uniform.
    """

    statistic: float
    p_value: float


def rayleigh_test(
    angles: ArrayLike, period: float = TWO_PI, sample_weight: Any = None
) -> RayleighTest:
    """Test whether angles are uniform, against the alternative of one preferred direction.

    Two opposite clusters cancel. To test for a preferred axis, pass half the period. The p-value is
    exp(-N R²), with Greenwood and Durand's (1955) correction below 50 angles. It is approximate,
    and conservative far in the tail from 50 angles on.

    Parameters
    ----------
    angles : array-like of shape (N,)
        The angles. Missing ones are skipped.
    period : float, default 2 pi
        The length of the circle: 360 for degrees, 24 for hours of the day.
    sample_weight : array-like of shape (N,), optional
        How many times each angle was observed.

    Returns
    -------
    RayleighTest

    Examples
    --------
    >>> round(rayleigh_test([22, 23, 23, 0, 1, 1, 2, 9], period=24).p_value, 3)
    0.008
    """
    period = check_number(period, "period", above=0)
    values, weights = read_observations(angles, sample_weight, "angles")
    warn_if_not_radians(values.min(), values.max(), period)
    moments = compute_direction_moments(values[:, None], weights, 0, period)
    if (n := moments.total) < 2:
        raise ValueError(f"angles must have a sample size of at least 2, not {n:g}.")
    resultant = min(math.hypot(*moments.means[0]), 1.0)
    z = n * resultant**2
    p_value = math.exp(-z)
    if n < _MIN_ASYMPTOTIC_SIZE:
        p_value *= (
            1 + z * (2 - z) / (4 * n) - z * (24 - z * (132 - z * (76 - 9 * z))) / (288 * n * n)
        )
        # The series can be negative as R approaches 1. There this lower bound becomes exact: the
        # probability that the angles' squared deviations sum to less than 2 N (1 - R).
        volume = (n * (1 - resultant) / TWO_PI) ** ((n - 1) / 2) / math.gamma((n + 1) / 2)
        p_value = max(p_value, math.sqrt(n) * volume)
    return RayleighTest(resultant, min(p_value, 1.0))
