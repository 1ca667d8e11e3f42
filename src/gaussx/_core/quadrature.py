"""Fixed quadrature rules. Each returns the nodes as a column, and the weights."""

from functools import cache

import numpy as np

from gaussx._core.arrays import Floats

_TANH_SINH_LIMIT = 3.2
"""Truncation point of the tanh-sinh sum. The outer nodes are about 2e-17 from 0 and 1."""


@cache
def get_legendre_rule(n_nodes: int) -> tuple[Floats, Floats]:
    """Return the Gauss-Legendre rule on [0, 1]."""
    nodes, weights = np.polynomial.legendre.leggauss(n_nodes)
    return (1 + nodes[:, None]) / 2, weights / 2


@cache
def get_laguerre_rule(n_nodes: int) -> tuple[Floats, Floats]:
    """Return the Gauss-Laguerre rule, for integrals against exp(-t) on [0, inf)."""
    nodes, weights = np.polynomial.laguerre.laggauss(n_nodes)
    return nodes[:, None], weights


@cache
def get_tanh_sinh_rule(n_nodes: int) -> tuple[Floats, Floats]:
    """Return the tanh-sinh rule on [0, 1], which resolves steep or singular endpoints."""
    steps = np.linspace(-_TANH_SINH_LIMIT, _TANH_SINH_LIMIT, n_nodes)
    exponents = np.pi * np.sinh(steps)
    weights = np.cosh(steps) / (1 + np.cosh(exponents))
    return 1 / (1 + np.exp(-exponents[:, None])), weights / weights.sum()
