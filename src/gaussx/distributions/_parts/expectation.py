"""The expected value of a function, by quadrature or from draws."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any, Self

import numpy as np

from gaussx._core.arrays import Floats
from gaussx._core.exceptions import ConvergenceWarning, warn
from gaussx._data.tables import as_reals

Function = Callable[[Any], Any]

_MAX_SCORE, _N_INITIAL_PANELS = 20, 80
"""The quadrature covers the quantiles from ndtr(-20) = 3e-89 to its complement."""
_N_NODES = 9
_TOLERANCE = 1e-13
"""The error allowed in each panel, relative to the expected absolute value."""
_WARNING_TOLERANCE = 1e-6
_MAX_BISECTIONS, _MAX_PANELS = 45, 5000


class Estimate(float):
    """A number that was estimated from random draws.

    Attributes
    ----------
    standard_error : float
        The estimated standard deviation of the estimate.
    """

    standard_error: float

    def __new__(cls, value: float, standard_error: float = math.nan) -> Self:
        self = super().__new__(cls, value)
        self.standard_error = standard_error
        return self


def evaluate_function(function: Function, points: Floats) -> Floats:
    """Return `function(points)` as floats, with one result for each point along the first axis."""
    values = np.asarray(as_reals(function(points), "The result of function"), np.float64)
    if values.shape[:1] != points.shape[:1]:
        raise ValueError(
            "function must return one result for each point along the first axis, but it mapped "
            f"shape {points.shape} to {values.shape}."
        )
    return values


@cache
def _get_lobatto_rule() -> tuple[Floats, Floats]:
    """Return a rule on [0, 1] that includes the endpoints, so that it misses no step."""
    polynomial = np.polynomial.Legendre.basis(_N_NODES - 1)
    # Newer NumPy returns even real roots with a complex dtype.
    nodes = np.concatenate([[-1], polynomial.deriv().roots().real, [1]])
    weights = polynomial(nodes) ** -2.0
    return (nodes + 1) / 2, weights / weights.sum()


@np.errstate(all="ignore")
def integrate_over_scores(evaluate: Callable[[Floats], Floats]) -> Floats:
    """Return the mean of `evaluate(z)` for a standard normal z, by bisecting inaccurate panels."""
    nodes, weights = _get_lobatto_rule()

    def integrate_panels(starts: Floats, width: float) -> Floats:
        scores = starts[:, None] + width * nodes
        values = evaluate(scores.ravel())
        masses = weights * np.exp(-scores * scores / 2) * (width / math.sqrt(2 * math.pi))
        by_panel = values.reshape(scores.shape + values.shape[1:])
        return np.asarray(np.einsum("pn,pn...->p...", masses, by_panel))

    width = 2 * _MAX_SCORE / _N_INITIAL_PANELS
    starts = width * np.arange(_N_INITIAL_PANELS) - _MAX_SCORE
    coarse = integrate_panels(starts, width)
    total, scale = 0.0, np.abs(coarse).sum(axis=0)
    # The outermost panels stand for the tails that are left out.
    truncation_error = np.abs(coarse[[0, -1]]).sum(axis=0)
    for _ in range(_MAX_BISECTIONS):
        width /= 2
        starts = np.array([starts, starts + width])
        halves = integrate_panels(starts.ravel(), width).reshape(2, *coarse.shape)
        errors = np.abs(halves.sum(axis=0) - coarse)
        is_inaccurate = (errors > _TOLERANCE * scale).reshape(len(coarse), -1).any(axis=1)
        total += halves[:, ~is_inaccurate].sum(axis=(0, 1))
        starts, coarse = starts[:, is_inaccurate].ravel(), np.concatenate(halves[:, is_inaccurate])
        if not 0 < len(starts) <= _MAX_PANELS:
            break
    total += coarse.sum(axis=0)
    error = truncation_error + errors[is_inaccurate].sum(axis=0)
    if not np.all(np.isfinite(total) & (error <= _WARNING_TOLERANCE * scale)):
        warn(
            "The quadrature in expect did not converge, so the expected value may not exist. Its "
            f"estimated error is {np.max(error):.2g}.",
            ConvergenceWarning,
        )
    return np.asarray(total)
