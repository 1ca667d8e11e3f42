"""Interval probabilities with small relative error, also for extreme or narrow intervals."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gaussx._core.arrays import Floats
from gaussx._core.quadrature import get_legendre_rule
from gaussx._core.special import compute_standard_cdf, compute_standard_log_pdf

_CANCELLATION_THRESHOLD = 0.01
"""A difference of tails below this fraction of the larger tail has lost two digits."""
_MAX_DENSITY_RATIO = 1.2
"""Five nodes integrate a density that varies by less than this factor to about 13 digits."""


def refine_masses(
    masses: Floats, tails: Floats, starts: Floats, widths: Floats, log_pdf: Callable[..., Floats]
) -> Floats:
    """Recompute by quadrature the `masses` that lost accuracy to cancellation of `tails`."""
    narrow = np.flatnonzero(masses < _CANCELLATION_THRESHOLD * tails)
    if len(narrow):
        (nodes, weights), widths = get_legendre_rule(5), widths[narrow]
        points = starts[narrow] + nodes * widths
        scaled_densities = np.exp(log_pdf(points.ravel()).reshape(points.shape) + np.log(widths))
        is_flat = scaled_densities.max(axis=0) < _MAX_DENSITY_RATIO * scaled_densities.min(axis=0)
        masses[narrow] = np.where(
            is_flat, weights @ scaled_densities, np.maximum(masses[narrow], 0)
        )
    return masses


def compute_standard_interval_masses(
    lower: Floats, upper: Floats, widths: Floats, df: Any
) -> tuple[Floats, Floats]:
    """Return the mass of each interval of a standard t or Gaussian, and the smaller tail outside.

    `widths` is a separate argument, since `upper - lower` has rounding error after standardizing.
    """
    start = np.minimum(lower, -upper)
    outer_tails = compute_standard_cdf(start, df)
    inclusive_tails = compute_standard_cdf(np.minimum(upper, -lower), df)
    masses = inclusive_tails - outer_tails
    return refine_masses(
        masses, inclusive_tails, start, widths, lambda z: compute_standard_log_pdf(z, df)
    ), outer_tails
