"""Logarithms of tail probabilities that underflow float64."""

import math

import numpy as np

from gaussx._core.arrays import Floats
from gaussx._core.quadrature import get_laguerre_rule, get_legendre_rule

_MAX_LOG_DENSITY_DECREASE = 40.0
"""The integral beyond this decrease of the log density is below float64 precision."""
_N_LAGUERRE_NODES = 8
"""Quadrature nodes for a gamma tail."""
_N_LEGENDRE_NODES = 32
"""Quadrature nodes for a von Mises integral."""
_MAX_SERIES_STEP = 1e-5
"""Below this, expm1(step) - step cancels and is replaced by its Taylor series."""


def compute_gamma_log_tail_ratio(scaled: Floats, gap: Floats) -> Floats:
    """Return log(tail / (x * pdf(x))) in an extreme tail of a gamma distribution.

    `scaled` is x * rate and `gap` is x * rate - shape. The density decays almost exponentially in
    log x there, so Gauss-Laguerre quadrature is accurate.
    """
    nodes, weights = get_laguerre_rule(_N_LAGUERRE_NODES)
    steps = nodes / gap
    remainder = np.where(
        np.abs(steps) < _MAX_SERIES_STEP, steps**2 * (0.5 + steps / 6), np.expm1(steps) - steps
    )
    return np.asarray(np.log(weights @ np.exp(-np.fmax(scaled * remainder, 0)) / np.abs(gap)))


def compute_von_mises_log_integral(kappa: float, start: Floats, width: Floats) -> Floats:
    """Return the log of the integral of exp(kappa (cos - 1)) over radians within [0, pi]."""
    start_haversine = np.sin(start / 2) ** 2
    max_increase = _MAX_LOG_DENSITY_DECREASE / 2 / max(kappa, 1)
    end = 2 * np.arcsin(np.sqrt(np.minimum(start_haversine + max_increase, 1)))
    # This is end - start, without the cancellation.
    max_width = 2 * np.arcsin(np.minimum(max_increase / np.sin((start + end) / 2), 1))
    width = np.minimum(width, np.where(end < math.pi, max_width, math.pi))
    nodes, weights = get_legendre_rule(_N_LEGENDRE_NODES)
    half_offsets = nodes * width / 2
    integrand = np.exp(-2 * kappa * np.sin(start + half_offsets) * np.sin(half_offsets))
    return np.asarray(np.log(width * (weights @ integrand)) - 2 * kappa * start_haversine)
