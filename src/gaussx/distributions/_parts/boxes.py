"""The probability of a box under a Gaussian or a Student-t, by separation of variables.

Each column is drawn within its bounds given the earlier ones, which turns the probability into a
smooth integral over the unit cube (Genz 1992; Genz and Bretz 2002).
"""

import math
from collections.abc import Iterator
from functools import lru_cache

import numpy as np
import scipy

from gaussx._core.arrays import Floats
from gaussx._core.exceptions import warn
from gaussx._core.quadrature import get_tanh_sinh_rule
from gaussx._core.simd import kernels
from gaussx._core.special import SMALLEST_NORMAL, compute_standard_ppf
from gaussx.distributions._parts.covariance_validation import compute_triangular_factors
from gaussx.distributions._parts.intervals import compute_standard_interval_masses

_ABSOLUTE_ERROR, _RELATIVE_ERROR = 1e-5, 1e-3
_N_SCRAMBLES = 8
_STANDARD_ERRORS = 3.5
"""The half-width of a 99% confidence interval from eight scrambles, in standard errors."""
_FIRST_BLOCK_SIZES = 512, 512, 1024, 2048
_BLOCK_POINTS, _MAX_POINTS = sum(_FIRST_BLOCK_SIZES), 1 << 17
_N_QUADRATURE_NODES = 101
_MAX_ABS_DRAW = 1e150


def compute_box_probabilities(
    lower: Floats, upper: Floats, widths: Floats, factor: Floats, df: float | None
) -> Floats:
    """Integrate over standardized boxes of shape (N, D), given a factor of the correlations."""
    masses = compute_standard_interval_masses(lower.ravel(), upper.ravel(), widths.ravel(), df)[0]
    masses = masses.reshape(lower.shape)
    boxes, result = np.array([lower, upper, widths]).transpose(1, 2, 0), masses.min(axis=1)
    rows, segments, factors = kernels.split_rectangles(boxes, masses, factor)
    if len(rows):
        nodes, weights = get_tanh_sinh_rule(_N_QUADRATURE_NODES)
        integrals = _evaluate_integrands(segments, factors, df, nodes.T) @ weights
        result[rows] = np.bincount(rows, integrals)[rows]
    is_bounded = np.isfinite(lower) | np.isfinite(upper)
    for row in ((is_bounded.sum(axis=1) > 2) & (result > 0)).nonzero()[0].tolist():
        # Integrate the column with the smallest mass first, which reduces the variance.
        order = masses[row].argsort(kind="stable")
        columns = order[is_bounded[row, order]]
        triangular = compute_triangular_factors(factor[columns])
        result[row] = _integrate_with_sobol(boxes[row, columns], triangular, df)
    return np.asarray(np.minimum(result, 1))


def _evaluate_integrands(
    boxes: Floats, factors: Floats, df: float | None, uniforms: Floats
) -> Floats:
    """Evaluate M `boxes`, of shape (M, D, 3), at `uniforms` of shape (D - 1, N).

    An extra leading row of `uniforms` draws a Student-t's latent scale given its first column.
    The other columns are then Gaussian, whose tails are many times faster to compute.
    """
    if df is None:
        return kernels.evaluate_box_integrands(boxes, factors, uniforms)
    n_draws = boxes.shape[1] - 1
    latent, uniforms = uniforms[:-n_draws], uniforms[-n_draws:]
    draws, scale, product = np.empty((len(boxes), *uniforms.shape)), np.ones(1), np.ones(1)
    for j, (lower, upper, width) in enumerate(boxes.transpose(1, 2, 0)[..., None]):
        center = (factors[:, j, None, :j] @ draws[:, :j])[:, 0] if j else 0.0
        conditional_scale = np.maximum(factors[:, j, j, None], SMALLEST_NORMAL) * scale
        start, stop = (lower - center) / conditional_scale, (upper - center) / conditional_scale
        interval = start.ravel(), stop.ravel(), (width / conditional_scale).ravel()
        masses, outer_tails = np.reshape(
            compute_standard_interval_masses(*interval, df), (2, *start.shape)
        )
        product = product * masses
        if j < n_draws:
            mirrored = start > -stop
            # Column 0 is mirrored for all points or none, so skip 1 - u, which would round small u.
            probabilities = outer_tails + masses * np.where(
                mirrored & (j > 0), 1 - uniforms[j], uniforms[j]
            )
            z = compute_standard_ppf(np.clip(probabilities, 5e-324, 1 - 1e-16), df)
            draws[:, j] = np.clip(np.where(mirrored, -z, z) * scale, -_MAX_ABS_DRAW, _MAX_ABS_DRAW)
            if df is not None:
                scale, df = np.hypot(scale * math.sqrt(df), draws[:, j]), df + 1
                if len(latent):
                    squares = 2 * scipy.special.gammaincinv(df / 2, np.maximum(latent[0], 1e-16))
                    scale, df = scale / np.sqrt(squares), None
                else:
                    scale /= math.sqrt(df)
    return product


def _integrate_with_sobol(box: Floats, factor: Floats, df: float | None) -> float:
    """Double the number of quasi-random points until independent scrambles agree."""
    totals, n_points, estimate = np.zeros(_N_SCRAMBLES), 0, 0.0
    # With three columns, a latent scale slows convergence by more than it saves on each point.
    has_latent = df is not None and len(factor) > 3
    for points in _generate_sobol_blocks(len(factor) - 1 + has_latent):
        values = _evaluate_integrands(box[None], factor[None], df, points)
        totals += values.reshape(_N_SCRAMBLES, -1).sum(axis=1)
        n_points += points.shape[1] // _N_SCRAMBLES
        if not (estimate := float(totals.mean() / n_points)):
            return 0.0
        std = float((totals / totals.mean()).std(ddof=1)) * estimate
        error = _STANDARD_ERRORS * std / math.sqrt(_N_SCRAMBLES)
        if n_points.bit_count() == 1 and error <= min(_ABSOLUTE_ERROR, _RELATIVE_ERROR * estimate):
            return estimate
    warn(f"The probability of this box, {estimate:.6g}, is accurate only to about {error:.1g}.")
    return estimate


def _generate_sobol_blocks(n_dimensions: int) -> Iterator[Floats]:
    """Yield blocks with the scrambles' points concatenated. The total hits each power of two."""
    yield from _get_first_blocks(n_dimensions)
    engines = [engine.fast_forward(_BLOCK_POINTS) for engine in _create_sobol_engines(n_dimensions)]
    for _ in range(_MAX_POINTS // _BLOCK_POINTS - 1):
        yield _draw_sobol_block(engines, _BLOCK_POINTS)


@lru_cache(maxsize=4)
def _get_first_blocks(n_dimensions: int) -> list[Floats]:
    """Return the first `_BLOCK_POINTS` points, which cost more to draw than to evaluate."""
    engines = _create_sobol_engines(n_dimensions)
    return [_draw_sobol_block(engines, n_points) for n_points in _FIRST_BLOCK_SIZES]


def _draw_sobol_block(engines: "list[scipy.stats.qmc.Sobol]", n_points: int) -> Floats:
    return np.ascontiguousarray(np.vstack([engine.random(n_points) for engine in engines]).T)


def _create_sobol_engines(n_dimensions: int) -> "list[scipy.stats.qmc.Sobol]":
    return [scipy.stats.qmc.Sobol(n_dimensions, seed=seed) for seed in range(_N_SCRAMBLES)]
