"""Quantiles of distributions whose cdf has no inverse in closed form."""

from collections.abc import Callable

import numpy as np

from gaussx._core.arrays import Floats, Integers

TailFunction = Callable[[Floats, Integers, bool], tuple[Floats, Floats]]
"""Maps (points, their indices in q, is_upper) to (tail probabilities, densities)."""

_MAX_NEWTON_STEPS = 40
_MAX_BISECTIONS = 64
_NEWTON_TOLERANCE = 1e-8
"""Newton's method converges quadratically, so one more step reaches machine precision."""
_ROUNDING_TOLERANCE = 1e-15
_MAX_FLOAT = np.finfo(np.float64).max
_MAGNITUDE_BITS = np.int64(2**63 - 1)


def invert_cdf(
    compute_tail: TailFunction, q: Floats, lower: Floats, upper: Floats, initial: Floats
) -> Floats:
    """Find each quantile between its bounds, by Newton's method on the log of the nearer tail."""
    quantiles = np.where(q == 0, lower, np.where(q == 1, upper, np.nan))
    for is_upper, mask in ((False, (q > 0) & (q <= 0.5)), (True, (q > 0.5) & (q < 1))):
        active = np.flatnonzero(mask)
        target = 1 - q[active] if is_upper else q[active]
        low, high = np.maximum(lower[active], -_MAX_FLOAT), np.minimum(upper[active], _MAX_FLOAT)
        x = np.fmin(np.fmax(initial[active], low), high)
        for step in range(_MAX_NEWTON_STEPS + _MAX_BISECTIONS):
            if not len(active):
                break
            probability, density = compute_tail(x, active, is_upper)
            log_error = np.log(target / probability if is_upper else probability / target)
            low, high = np.where(log_error < 0, x, low), np.where(log_error > 0, x, high)
            newton = x - log_error * probability / density
            in_bracket = (newton > low) & (newton < high)
            if step < _MAX_NEWTON_STEPS:
                next_x = np.where(in_bracket, newton, low / 2 + high / 2)
            else:
                next_x = _compute_bitwise_midpoint(low, high)
            # Between components the cdf can be flat, so the step must be small as well.
            is_small_step = np.abs(newton - x) < 100 * _NEWTON_TOLERANCE * np.abs(x)
            converged = np.abs(log_error) < np.where(
                is_small_step, _NEWTON_TOLERANCE, _ROUNDING_TOLERANCE
            )
            converged |= (newton == x) & (density < np.inf)
            quantiles[active] = np.where(in_bracket, newton, x)
            unconverged = np.flatnonzero(~converged & (next_x > low) & (next_x < high))
            active, target, x = active[unconverged], target[unconverged], next_x[unconverged]
            low, high = low[unconverged], high[unconverged]
    # A search that ends at the largest float means that the quantile overflows.
    return np.where(
        np.abs(quantiles) < _MAX_FLOAT * (1 - _ROUNDING_TOLERANCE), quantiles, quantiles * np.inf
    )


def _compute_bitwise_midpoint(low: Floats, high: Floats) -> Floats:
    """Halve the number of floats in each interval, which ends any search in 64 steps."""

    def to_ordered_bits(bits: Integers) -> Integers:
        return bits ^ ((bits >> 63) & _MAGNITUDE_BITS)

    first, last = to_ordered_bits(low.view(np.int64)), to_ordered_bits(high.view(np.int64))
    return to_ordered_bits((first >> 1) + (last >> 1) + (first & last & 1)).view(np.float64)
