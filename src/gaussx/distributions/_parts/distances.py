"""Distances between two Gaussians, from their Cholesky factors, which may be diagonals."""

import math

import numpy as np
import scipy

from gaussx._core.arrays import Floats
from gaussx._core.moments import to_dense
from gaussx.distributions._parts.covariance_validation import compute_triangular_factors

_EPSILON = float(np.finfo(np.float64).eps)
_TOLERANCE = 1e-9
"""The bound on a squared Wasserstein distance's relative error that a faster method must meet."""
_MIN_LOG_DETERMINANT_TERM = 1e-2
"""A smaller difference of log determinants has lost digits to cancellation."""


def compute_wasserstein_distance(offset: Floats, first: Floats, second: Floats) -> float:
    """Return the 2-Wasserstein distance, for means that differ by `offset`."""
    if first.ndim == second.ndim == 1:
        return math.hypot(*offset.tolist(), *(first - second).tolist())
    # A power of two keeps fourth powers within range, and adds no rounding error.
    unit = math.ldexp(0.5, math.frexp(max(np.abs(first).max(), np.abs(second).max()))[1])
    first, second = (to_dense(factor[None])[0] / unit for factor in (first, second))
    distance = math.hypot(*offset.tolist())
    squared_offset = (distance / unit) * (distance / unit)
    return math.hypot(distance, unit * _compute_bures_distance(first, second, squared_offset))


def _compute_bures_distance(first: Floats, second: Floats, squared_offset: float) -> float:
    """Return sqrt(tr C1 + tr C2 - 2 s), where s sums the singular values of first.T @ second.

    Each method is slower and more accurate than the one before.
    """
    if np.array_equal(first, second):
        return 0.0
    traces = float(np.vdot(first, first) + np.vdot(second, second))
    # A singular covariance's factor has zero columns, which would add zero singular values.
    left, right = sorted((f[:, f.any(axis=0)] for f in (first, second)), key=np.size)
    if not (product := left.T @ right).size:
        return math.sqrt(traces)

    def is_accurate(square: float, error: float) -> bool:
        return error + _EPSILON * traces < _TOLERANCE * (square + squared_offset)

    eigenvalues = np.maximum(np.linalg.eigvalsh(product @ product.T), 0)
    roots = np.sqrt(eigenvalues)
    square = traces - 2 * roots.sum()
    error = 2 * (np.sqrt(eigenvalues + _EPSILON * eigenvalues[-1]) - roots).sum()
    if is_accurate(square, error):
        return math.sqrt(max(square, 0))
    if is_accurate(square, 2 * _EPSILON * roots[-1] * math.sqrt(len(roots))):
        return math.sqrt(max(traces - 2 * np.linalg.svd(product, compute_uv=False).sum(), 0))
    # The traces cancel, so find the rotation that aligns the factors, and subtract those.
    rotation = scipy.linalg.orthogonal_procrustes(first, second)[0]
    return float(np.linalg.norm(first @ rotation - second))


@np.errstate(over="ignore")
def compute_bhattacharyya_distance(offset: Floats, first: Floats, second: Floats) -> float:
    """Return the Bhattacharyya distance, for means that differ by `offset`, and no zero pivots."""
    if first.ndim == second.ndim == 1:
        whitened, differences = offset / np.hypot(first, second), first - second
        log_terms = np.log1p(differences / first * (differences / second) / 2)
        return float(whitened @ whitened / 4 + log_terms.sum() / 2)
    first, second = (to_dense(factor[None])[0] for factor in (first, second))
    average = compute_triangular_factors(np.hstack([first, second]) * math.sqrt(0.5))

    def whiten_columns(values: Floats) -> Floats:
        return np.asarray(scipy.linalg.solve_triangular(average, values, lower=True))

    log_term = sum(np.log(average.diagonal() / f.diagonal()).sum() for f in (first, second)) / 2
    if log_term < _MIN_LOG_DETERMINANT_TERM:
        # Relative to their average, the covariances are I + E and I - E.
        product = whiten_columns(first - second) @ whiten_columns(first + second).T
        log_term = -np.log1p(-(np.linalg.eigvalsh((product + product.T) / 4) ** 2)).sum() / 4
    whitened = whiten_columns(offset)
    return float(whitened @ whitened / 8 + log_term)
