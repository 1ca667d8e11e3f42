"""Angles in any unit: their conventional range, and their mean direction."""

import math

import numpy as np

from gaussx._core.arrays import Floats, Reals
from gaussx._core.circular import SECONDS_PER_ANGLE
from gaussx._core.exceptions import warn
from gaussx._core.moments import merge_block_moments, merge_moments
from gaussx._core.simd import Moments, Rows, kernels

TWO_PI = 2 * math.pi
_BLOCK_ROWS = 1 << 14


def wrap_angle(angle: float, period: float, signed: bool = False) -> float:
    """Wrap an angle into [0, period), or into [-period / 2, period / 2) if `signed`."""
    angle = math.remainder(angle, period)
    if signed:
        return -angle if angle == period / 2 else angle
    # A negative angle within rounding error of zero wraps to 0, not to `period`.
    return max(angle, 0.0) if angle > -4 * math.ulp(period) else angle + period


def compute_angle_offsets(origin: float, angles: Floats, period: float) -> Floats:
    """Return `angles - origin` wrapped into [-period / 2, period / 2], both ends included."""
    offsets, half_period = angles - origin, period / 2
    outside = (angles < origin - half_period) | (angles > origin + half_period)
    if outside.any():
        offsets -= period * np.rint(offsets / period) * outside
    return np.minimum(np.maximum(offsets, -half_period), half_period)


def warn_if_not_radians(min_angle: float, max_angle: float, period: float) -> None:
    """Warn if `period` is 2 pi and an angle is more than two periods from zero."""
    if period == TWO_PI and max(-min_angle, max_angle) > 2 * TWO_PI:
        warn(
            f"The angles range from {min_angle:g} to {max_angle:g}, which suggests degrees or "
            "hours, but period is 2 pi (radians). Pass period=360 or period=24, or wrap the angles "
            "into [0, 2 pi)."
        )


def compute_direction_moments(
    angles: Reals, weights: Floats | None, origin: float, period: float
) -> Moments:
    """Return the moments of the cosine and sine of `angles - origin`, for one column."""
    rows = Rows(angles)

    def measure_block(start: int, stop: int) -> Moments:
        vectors = np.empty((stop - start, 2))
        kernels.write_unit_vectors(rows, start, stop, origin, period, vectors)
        block = Rows(vectors, None if weights is None else weights[start:stop])
        return kernels.compute_column_moments(block, 0, stop - start, True)

    def measure_range(start: int, stop: int) -> Moments:
        block_starts = range(start, stop, _BLOCK_ROWS)
        return merge_moments(
            measure_block(block_start, min(block_start + _BLOCK_ROWS, stop))
            for block_start in block_starts
        )

    return merge_block_moments(measure_range, len(angles), SECONDS_PER_ANGLE)
