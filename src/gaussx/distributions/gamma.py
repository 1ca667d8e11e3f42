"""The gamma distribution."""

import math
from functools import cached_property
from typing import Any, Self

import numpy as np
import scipy
from numpy.typing import ArrayLike

from gaussx._core.arrays import Floats, Integers
from gaussx._core.checks import check_number
from gaussx._core.log_tails import compute_gamma_log_tail_ratio
from gaussx._core.simd import kernels
from gaussx._core.special import (
    LARGE_SHAPE,
    SMALLEST_NORMAL,
    compute_large_shape_gamma_tail,
    compute_log_factorial,
    replace_where,
)
from gaussx._data.tables import as_reals
from gaussx.distributions._parts.blocks import map_elements
from gaussx.distributions._parts.intervals import refine_masses
from gaussx.distributions._parts.observations import read_observations
from gaussx.distributions._parts.quantiles import invert_cdf
from gaussx.distributions.base import Distribution, State, get_exclusive_argument

_UPPER_TAIL_SCORE = 3
_CANCELLATION_SHAPE = 50.0
"""From this shape on, the log density's terms cancel, so it is expanded about the mean."""


class Gamma(Distribution):
    """The gamma distribution, conjugate to a Gaussian's precision (Bishop 2.146).

    Parameters
    ----------
    shape : float
        The shape, Bishop's a.
    rate : float
        The rate, Bishop's b. Give either this or `scale`.
    scale : float
        The reciprocal of `rate`.
    """

    shape: float
    rate: float
    scale: float

    def __init__(
        self, shape: float, *, rate: float | None = None, scale: float | None = None
    ) -> None:
        name, value = get_exclusive_argument(rate=rate, scale=scale)
        value = check_number(value, name, above=0)
        check_number(1 / value, f"1 / {name}")
        rate, scale = (value, 1 / value) if name == "rate" else (1 / value, value)
        vars(self).update(shape=check_number(shape, "shape", above=0), rate=rate, scale=scale)

    @classmethod
    def fit(cls, x: ArrayLike, sample_weight: Any = None) -> Self:
        """Fit by maximum likelihood.

        Parameters
        ----------
        x : array-like of shape (N,)
            The positive values. Missing ones are skipped.
        sample_weight : array-like of shape (N,), optional
            How many times each value counts.
        """
        values, weights = read_observations(x, sample_weight, "x")
        if (min_value := values.min()) <= 0:
            raise ValueError(f"x must be positive, but it contains {min_value:g}.")
        if min_value == values.max():
            raise ValueError(f"Every value in x is {min_value:g}, so shape would be infinite.")
        weights = weights / weights.max()
        weights /= weights.sum()
        mean = float(min_value + weights @ (values - min_value))
        # This is log(mean) - mean(log x), as a sum of terms that do not cancel.
        gap = -weights @ kernels.compute_log_minus_excess(
            np.log(values) - math.log(mean), (values - mean) / mean
        )
        # log(shape) - digamma(shape) lies between 1 / (2 shape) and 1 / shape.
        product = scipy.optimize.brentq(
            lambda c: kernels.compute_digamma_minus_log(c / gap) + gap, 0.4, 1.1, xtol=1e-15
        )
        return cls(product / gap, scale=mean * (gap / product))

    @property
    def mean(self) -> float:
        """The mean (Bishop 2.147)."""
        return self.shape / self.rate

    @property
    def var(self) -> float:
        """The variance (Bishop 2.148)."""
        return self.mean / self.rate

    @property
    def std(self) -> float:
        """The standard deviation."""
        return math.sqrt(self.shape) / self.rate

    @property
    def mode(self) -> float:
        """The point of highest density."""
        return max(self.shape - 1, 0) / self.rate

    @property
    def expected_log(self) -> float:
        """The mean of log x (Bishop B.30)."""
        return (
            kernels.compute_digamma_minus_log(self.shape)
            + math.log(self.shape)
            - math.log(self.rate)
        )

    def entropy(self) -> float:
        """Return the differential entropy in nats (Bishop B.31)."""
        return (1 - self.shape) * kernels.compute_digamma_minus_log(
            self.shape
        ) - self._log_density_at_mean

    def logpdf(self, x: ArrayLike) -> Floats:
        """Return the log density of each element of `x`, accurately for any shape."""
        return map_elements(self._logpdf, as_reals(x, "x"), 5e-9)

    @cached_property
    def _log_density_at_mean(self) -> float:
        stirling = 0.5 * math.log(2 * math.pi * self.shape) + kernels.compute_stirling_remainder(
            self.shape
        )
        return math.log(self.rate) - stirling

    @cached_property
    def _mean_rounding_error(self) -> float:
        """The rounding error shape / rate - `mean`, which matters for a narrow peak."""
        (a, b), (c, d), (e, f) = (x.as_integer_ratio() for x in (self.shape, self.rate, self.mean))
        return (a * d * f - e * b * c) / (b * c * f)

    def _compute_relative_deviation(self, x: Floats) -> Floats:
        """Return x / mean - 1, without rounding error from the division or from `mean`."""
        return (x - self.mean - self._mean_rounding_error) / self.mean

    def _logpdf(self, x: Floats) -> Floats:
        shape, mean = self.shape, self.mean
        if shape < _CANCELLATION_SHAPE or mean == math.inf:
            scaled = x * self.rate
            result = (shape - 1) * np.log(scaled)
            result -= scaled
            result += math.log(self.rate) - math.lgamma(shape)
        else:
            scaled, excess = x / mean, self._compute_relative_deviation(x)
            result = (shape - 1) * kernels.compute_log_minus_excess(np.log(scaled), excess)
            result -= excess
            result += self._log_density_at_mean
        if not (scaled.min() >= SMALLEST_NORMAL and scaled.max() < math.inf):
            underflowed = scaled < SMALLEST_NORMAL
            power = scipy.special.xlogy(shape - 1, x[underflowed])
            result[underflowed] = power + (shape * math.log(self.rate) - math.lgamma(shape))
            result[(x < 0) | (scaled == math.inf)] = -math.inf
        return result

    def _cdf(self, x: Floats) -> Floats:
        return self._compute_tail(x, upper=False)

    def _sf(self, x: Floats) -> Floats:
        return self._compute_tail(x, upper=True)

    def _compute_tail(self, x: Floats, upper: bool) -> Floats:
        shape, scaled = self.shape, x * self.rate
        if shape >= LARGE_SHAPE and self.mean < math.inf:
            return compute_large_shape_gamma_tail(shape, self._compute_relative_deviation(x), upper)

        def compute_tail_near_zero(x: Floats) -> Floats:
            # The cdf is a power of x * rate, and may be large although that product underflows.
            log_cdf = shape * (
                np.log(np.maximum(x, 0)) + math.log(self.rate)
            ) - compute_log_factorial(shape)
            return np.asarray(0 - np.expm1(log_cdf) if upper else np.exp(log_cdf))

        # SciPy fails for a subnormal shape, whose upper tail underflows anyway.
        function = scipy.special.gammaincc if upper else scipy.special.gammainc
        tails = function(max(shape, SMALLEST_NORMAL), scaled)
        return replace_where(tails, scaled < SMALLEST_NORMAL, compute_tail_near_zero, x)

    def _compute_extreme_log_tail(self, x: Floats, upper: bool) -> Floats:
        scaled = x * self.rate
        deviation = (
            self.shape * self._compute_relative_deviation(x)
            if self.shape >= LARGE_SHAPE
            else scaled - self.shape
        )
        log_tails = self._logpdf(x) + np.log(x) + compute_gamma_log_tail_ratio(scaled, deviation)
        return np.where((x > 0) & (scaled < math.inf), log_tails, -math.inf)

    def _compute_partial_mean(self, x: Floats, tail_masses: Floats, upper: bool) -> Floats:
        # x * pdf(x) equals mean times the density of Gamma(shape + 1, rate).
        log_tails = Gamma(self.shape + 1, rate=self.rate)._compute_log_tail(x, upper)
        return np.asarray(self.mean * np.exp(log_tails - np.log(tail_masses)))

    def _compute_probability(self, lower: Floats, upper: Floats) -> Floats:
        outer_tails, inclusive_tails = np.empty((2, len(lower)))
        # A small shape puts nearly all the mass far below the mean.
        above_median = lower > self._median
        outer_tails[above_median], inclusive_tails[above_median] = (
            self._sf(upper[above_median]),
            self._sf(lower[above_median]),
        )
        outer_tails[~above_median], inclusive_tails[~above_median] = (
            self._cdf(lower[~above_median]),
            self._cdf(upper[~above_median]),
        )
        return refine_masses(
            inclusive_tails - outer_tails, inclusive_tails, lower, upper - lower, self._logpdf
        )

    @cached_property
    def _median(self) -> float:
        return float(self.ppf(0.5))

    @property
    def _is_degenerate_peak(self) -> bool:  # type: ignore[override]
        return self.shape < 1 or self.std < 4 * math.ulp(self.mean)

    @property
    def _is_discontinuous_at_mode(self) -> bool:  # type: ignore[override]
        return self.shape == 1

    def _create_grid_points(self, z_scores: Floats) -> Floats:
        """Return the points at `z_scores` scale units from the mode, on a log scale."""
        shape = max(self.shape, 1)
        points = shape / self.rate * np.exp(np.clip(z_scores / math.sqrt(shape), -600, 600))
        return np.append(points, [0, SMALLEST_NORMAL])

    def _compute_logpdf_derivatives(self, x: Floats) -> tuple[Floats, Floats]:
        """Return the first two derivatives of the log density."""
        power = np.where(x > 0, (self.shape - 1) / x, 0)
        return power - self.rate, -power / x

    def _compute_gradient(self, points: Floats) -> Floats:
        power = 0 if self.shape == 1 else (self.shape - 1) / points
        return np.where(points >= 0, power - self.rate, np.nan)

    def _transform_scores(self, z_scores: Floats) -> Floats:
        # A probability near 1 is rounded, so invert the upper tail itself.
        quantiles = replace_where(
            super()._transform_scores(z_scores),
            z_scores > _UPPER_TAIL_SCORE,
            lambda z: scipy.special.gammainccinv(self.shape, scipy.special.ndtr(-z)) / self.rate,
            z_scores,
        )
        return np.maximum(quantiles, SMALLEST_NORMAL)

    def _ppf(self, q: Floats) -> Floats:
        shape = self.shape

        def compute_tail_and_density(x: Floats, _: Integers, upper: bool) -> tuple[Floats, Floats]:
            return self._compute_tail(x, upper), np.exp(self._logpdf(x))

        def compute_quantile_near_zero(q: Floats) -> Floats:
            return np.exp((np.log(q) + compute_log_factorial(shape)) / shape - math.log(self.rate))

        if shape >= LARGE_SHAPE and self.mean < math.inf:
            # Wilson and Hilferty: the cube root is almost Gaussian.
            cube_root = 1 - 1 / (9 * shape) + scipy.special.ndtri(q) / (3 * math.sqrt(shape))
            bounds = np.zeros(len(q)), np.full(len(q), np.inf)
            return invert_cdf(compute_tail_and_density, q, *bounds, self.mean * cube_root**3)
        scaled = scipy.special.gammaincinv(max(shape, SMALLEST_NORMAL), q)
        return replace_where(
            scaled / self.rate, scaled < SMALLEST_NORMAL, compute_quantile_near_zero, q
        )

    def _sample(self, n: int, rng: "np.random.Generator") -> Floats:
        return kernels.draw_gammas(rng, self.shape, self.scale, np.empty(n))

    def _get_state(self) -> State:
        rate_or_scale = (
            {"rate": self.rate} if 1 / self.rate == self.scale else {"scale": self.scale}
        )
        return {"shape": self.shape, **rate_or_scale}
