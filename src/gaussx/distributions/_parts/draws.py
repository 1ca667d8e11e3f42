"""Sampling helpers for the distributions, and parallel sampling in blocks."""

import math
from collections.abc import Callable

import numpy as np
import scipy

from gaussx._core.arrays import Floats, Reals
from gaussx._core.scoring import map_rows
from gaussx._core.simd import kernels
from gaussx._core.threads import map_in_parallel

MIN_BLOCK_DRAWS = 512
_BLOCK_CELLS = 1 << 16
"""Large enough to amortize seeding a generator, and small enough to fit in the CPU cache."""
_LINEAR_SCAN_MAX_LABELS = 48
_LINEAR_SCAN_MIN_DRAWS = 512
"""For many draws of few labels, a linear scan of the thresholds is faster than binary search."""


def get_draws_per_block(event_shape: tuple[int, ...]) -> int:
    """Return the number of draws of `event_shape` per block."""
    return max(_BLOCK_CELLS // math.prod(event_shape), MIN_BLOCK_DRAWS)


def run_seeded_blocks(
    task: "Callable[[slice, np.random.Generator], object]",
    n: int,
    block_size: int,
    rng: "np.random.Generator",
) -> None:
    """Call `task` on blocks of the `n` draws. Several blocks get generators seeded from `rng`."""
    if n <= block_size:
        task(slice(0, n), rng)
        return
    entropy = rng.integers(2**32, size=4, dtype=np.uint32)
    # An even number of equal blocks balances the load on two threads.
    n_blocks = 2 * -(-n // (2 * block_size))

    def run_block(block: int) -> None:
        block_rng = np.random.Generator(np.random.SFC64(np.append(entropy, np.uint32(block))))
        task(slice(block * n // n_blocks, (block + 1) * n // n_blocks), block_rng)

    map_in_parallel(run_block, range(n_blocks))


def apply_cholesky_factor(normals: Floats, factor: Floats) -> Floats:
    """Multiply rows of standard normals by a Cholesky `factor`, which may be a diagonal."""
    if factor.ndim == 1:
        return normals * factor
    zeros = np.zeros(len(factor))
    return map_rows(normals, zeros, factor, zeros)[0]


def draw_labels(weights: Floats, shape: tuple[int, ...], rng: "np.random.Generator") -> Reals:
    """Draw indices into the last axis of `weights`, in the smallest sufficient integer dtype."""
    cumulative, uniforms = np.add.accumulate(weights, -1), rng.random(shape)
    thresholds = (cumulative[..., :-1] / cumulative[..., -1:]).transpose(
        -1, *range(weights.ndim - 1)
    )
    dtype = np.min_scalar_type(len(thresholds))
    if weights.ndim == 1 and (
        len(weights) > _LINEAR_SCAN_MAX_LABELS or uniforms.size < _LINEAR_SCAN_MIN_DRAWS
    ):
        return np.asarray(thresholds.searchsorted(uniforms, "right"), dtype)
    labels = np.zeros(shape, dtype)
    for threshold in thresholds:
        labels += uniforms >= threshold
    return labels


def draw_scale_factors(df: Floats, rng: "np.random.Generator") -> Floats:
    """Draw the (N, 1) scale factors that turn Gaussian rows into Student-t rows (Bishop 2.161)."""
    precisions = np.ones(len(df))
    for value in np.unique(df[df < np.inf]).tolist():
        rows = np.flatnonzero(df == value)
        precisions[rows] = kernels.draw_gammas(rng, value / 2, 2 / value, np.empty(len(rows)))
    return 1 / np.sqrt(precisions)[:, None]


def draw_truncated(
    means: Floats, stds: Floats, lower: Floats, upper: Floats, rng: "np.random.Generator"
) -> Floats:
    """Draw truncated Gaussian values. The bounds may be extreme, infinite or equal."""
    low, high = (lower - means) / stds, (upper - means) / stds
    # Only the lower tail's logarithm is precise, so an interval above the mean is mirrored.
    signs = np.where(high > -low, -1, 1)
    log_cdf_lower, log_cdf_upper = scipy.special.log_ndtr(
        np.sort([signs * low, signs * high], axis=0)
    )
    log_probabilities = log_cdf_upper + np.log1p(
        rng.random(log_cdf_upper.shape) * np.expm1(log_cdf_lower - log_cdf_upper)
    )
    return np.asarray(
        np.clip(means + signs * stds * scipy.special.ndtri_exp(log_probabilities), lower, upper)
    )
