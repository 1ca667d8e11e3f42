"""Constant-memory history of a root finder, for averaging and convergence diagnostics."""

from typing import Any, Self

import numpy as np
import scipy

from gaussx._core.arrays import Floats
from gaussx.distributions.base import State
from gaussx.inference._serialization import read_array

MAX_BLOCKS = 64
MIN_BLOCKS = 24
"""The minimum number of blocks for a standard error or a trend test."""
BURN_IN_DIVISOR = 8
MIN_RETAINED_BLOCKS = 4
SIGNIFICANCE_LEVEL = 1e-6
MIN_VARIANCE_REDUCTION = 4
DIVERGENCE_BLOCKS = 12
"""Pure noise increases over this many consecutive blocks once in 5e8 runs."""


class History:
    """Sums of points and observations over equal blocks, merged in pairs at `MAX_BLOCKS`.

    Each sum is a float or an array. Points are relative to the starting point.
    """

    def __init__(self, zero: Any) -> None:
        self.zero = zero
        self.blocks: list[tuple[Any, Any]] = []
        self.point_sum = self.observation_sum = zero
        self.block_size, self.n_partial_steps = 1, 0

    def record_step(self, point: Any, observation: Any) -> None:
        """Record an observation and the resulting point."""
        self.point_sum, self.observation_sum = (
            self.point_sum + point,
            self.observation_sum + observation,
        )
        self.n_partial_steps += 1
        if self.n_partial_steps == self.block_size:
            self.blocks.append((self.point_sum, self.observation_sum))
            self.point_sum, self.observation_sum, self.n_partial_steps = self.zero, self.zero, 0
            if len(self.blocks) == MAX_BLOCKS:
                pairs = zip(self.blocks[::2], self.blocks[1::2], strict=True)
                self.blocks = [(a + c, b + d) for (a, b), (c, d) in pairs]
                self.block_size *= 2

    def _get_sums_after_burn_in(self) -> Floats:
        """Return the (n_blocks, 2, ...) sums without the burn-in blocks."""
        retained = self.blocks[len(self.blocks) // BURN_IN_DIVISOR :]
        return np.reshape(retained, (len(retained), 2, *np.shape(self.zero)))

    def _select_stationary_blocks(self) -> tuple[Floats, Floats]:
        """Return the point sums after burn-in, and a 0/1 mask that excludes any overshoot.

        Leading blocks are dropped per coordinate to minimize the variance of the average (White's
        MSER rule), but only if the reduction is large and statistically significant.
        """
        sums = self._get_sums_after_burn_in()[:, 0]
        if len(self.blocks) < MIN_BLOCKS:
            return sums, np.ones(sums.shape)
        lengths = np.arange(1.0, len(sums) + 1).reshape(-1, *[1] * (sums.ndim - 1))
        latest_first = (sums - sums[-1])[::-1]
        squares = np.square(latest_first).cumsum(0) - latest_first.cumsum(0) ** 2 / lengths
        divisors = scipy.special.chdtri(lengths - 1, 1 - SIGNIFICANCE_LEVEL)
        divisors[-1] = MIN_VARIANCE_REDUCTION * (len(sums) - 1)
        variances = (squares / lengths)[MIN_RETAINED_BLOCKS - 1 :] / divisors[
            MIN_RETAINED_BLOCKS - 1 :
        ]
        # Reversed, so that a tie retains the most blocks.
        return sums, 1.0 * (lengths > variances[::-1].argmin(axis=0))

    def compute_average(self) -> Any:
        """Average the points after the burn-in."""
        sums, mask = self._select_stationary_blocks()
        n_points = mask.sum(axis=0) * self.block_size + self.n_partial_steps
        return ((mask * sums).sum(axis=0) + self.point_sum) / np.maximum(n_points, 1)

    def estimate_standard_error(self) -> Any:
        """Estimate the average's error from the blocks' means, as a first-order autoregression."""
        if len(self.blocks) < MIN_BLOCKS:
            return self.zero + np.inf
        sums, mask = self._select_stationary_blocks()
        means, n_blocks = sums / self.block_size, mask.sum(axis=0)
        deviations = mask * (means - (mask * means).sum(axis=0) / n_blocks)
        squares = np.square(deviations).sum(axis=0)
        correlation = (deviations[1:] * deviations[:-1]).sum(axis=0) / (squares + 1e-300)
        inflation = (1 + correlation) / (1 - correlation)
        return np.sqrt(inflation * squares / (n_blocks * (n_blocks - 1)))

    def is_diverging(self) -> Any:
        """Return True for each coordinate whose observations keep growing in magnitude."""
        magnitudes = np.abs(self._get_sums_after_burn_in()[-DIVERGENCE_BLOCKS:, 1])
        if len(magnitudes) < DIVERGENCE_BLOCKS:
            return False
        return (np.diff(magnitudes, axis=0) > 0).all(axis=0) & (
            magnitudes[-1] > 1.2 * magnitudes[0]
        )

    def has_nonzero_mean(self) -> Any:
        """Return True for each coordinate whose mean observation differs significantly from 0."""
        if len(self.blocks) < MIN_BLOCKS:
            return False
        sums = self._get_sums_after_burn_in()[:, 1]
        significant = np.square(sums.sum(axis=0)) > 16 * np.square(sums).sum(axis=0)
        one_sided = (sums > 0).all(axis=0) | (sums < 0).all(axis=0)
        # Without noise the observations never change sign, but they tend to zero.
        has_decayed = np.abs(sums[-1]) < 1e-6 * np.abs(self.blocks[0][1])
        return (significant | one_sided) & ~has_decayed

    def get_sums(self) -> Floats:
        """Return the sums of the complete blocks, followed by those of the partial block."""
        return np.array([*self.blocks, (self.point_sum, self.observation_sum)])

    @classmethod
    def from_state(cls, state: State, zero: Any, n_steps: int) -> Self:
        """Rebuild a history from ``state["sums"]``. `n_steps` determines the block size."""
        history = cls(zero)
        history.block_size = 1 << (n_steps // MAX_BLOCKS).bit_length()
        n_blocks, history.n_partial_steps = divmod(n_steps, history.block_size)
        sums = read_array(state, "sums", (n_blocks + 1, 2, *np.shape(zero)))
        pairs = [(a, b) for a, b in (sums if np.ndim(zero) else sums.tolist())]
        *history.blocks, (history.point_sum, history.observation_sum) = pairs
        return history
