"""Detection of columns that are linear functions of preceding columns."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from gaussx._core.arrays import Floats, Reals
from gaussx._core.simd import kernels

MIN_UNEXPLAINED_FRACTION = 1e-11
"""A column is dependent if the preceding ones leave less than this fraction of its variance."""
_ROUNDING_FRACTION = 1e-13
"""Rounding error in an unexplained fraction, before amplification."""


class Dependence(NamedTuple):
    unexplained_fractions: Floats
    """The fraction of each column's variance that the preceding columns leave unexplained."""
    magnifications: Floats
    """Amplification of rounding error in that fraction; large if there is cancellation."""
    dependent: Reals

    @staticmethod
    @lru_cache
    def create_independent(n_columns: int) -> "Dependence":
        ones = np.broadcast_to(1.0, n_columns)
        return Dependence(ones, ones, np.broadcast_to(False, n_columns))


def find_dependence(covariance: Floats) -> Dependence:
    correlation, fractions = kernels.compute_unexplained_fractions(
        covariance, MIN_UNEXPLAINED_FRACTION
    )
    if fractions is None:
        return _regress_sequentially(correlation)
    return Dependence(fractions, *Dependence.create_independent(len(fractions))[1:])


def _regress_sequentially(correlation: Floats) -> Dependence:
    """Regress each column on the preceding independent columns."""
    n_columns, rank = len(correlation), 0
    result = Dependence(np.ones(n_columns), np.ones(n_columns), np.zeros(n_columns, bool))
    whitener = np.zeros((n_columns, n_columns))
    for j in range(n_columns):
        basis, block = whitener[:rank, : j + 1], correlation[: j + 1, : j + 1]
        residual = -(basis @ block[j]) @ basis
        residual[j] = 1
        result.unexplained_fractions[j] = fraction = max(residual @ block @ residual, 0)
        result.magnifications[j] = magnification = residual @ residual
        result.dependent[j] = fraction < max(
            MIN_UNEXPLAINED_FRACTION, _ROUNDING_FRACTION * magnification
        )
        if not result.dependent[j]:
            whitener[rank, : j + 1], rank = residual / np.sqrt(fraction), rank + 1
    return result
