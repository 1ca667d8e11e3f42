"""The von Mises distribution."""

import math
from functools import cached_property
from typing import Any, Self

import numpy as np
import scipy
from numpy.typing import ArrayLike

from gaussx._core.arrays import Floats, Integers, Reals
from gaussx._core.checks import check_number
from gaussx._core.exceptions import DegenerateFitWarning, warn
from gaussx._core.log_tails import compute_von_mises_log_integral
from gaussx._core.quadrature import get_legendre_rule
from gaussx._core.simd import Rows, kernels
from gaussx._core.threads import map_blocks
from gaussx._data.alignment import align_rows
from gaussx._data.tables import as_reals, as_weights, check_finite
from gaussx.distributions._parts.angles import (
    TWO_PI,
    compute_angle_offsets,
    compute_direction_moments,
    warn_if_not_radians,
    wrap_angle,
)
from gaussx.distributions._parts.intervals import refine_masses
from gaussx.distributions._parts.quantiles import invert_cdf
from gaussx.distributions.base import Distribution, State

MIN_RESULTANT_LENGTH = 1e-14
"""A mean resultant length below this is rounding error."""
_MAX_KAPPA = 1e300
_UNDERFLOW_EXPONENT = 750.0


class VonMises(Distribution):
    """The von Mises distribution of an angle (Bishop 2.179).

    All angles are in the unit that `period` implies, and densities are per that unit.
    `cdf`, `ppf` and `sample` cover one period, centered on the mean.

    Parameters
    ----------
    mean : float
        The mean direction.
    kappa : float
        The concentration, Bishop's m; 0 gives the uniform distribution.
    period : float, default 2 pi
        The length of the circle: 360 for degrees, 24 for hours of the day.
    """

    mean: float
    kappa: float
    period: float

    def __init__(self, mean: float, kappa: float, period: float = TWO_PI) -> None:
        vars(self).update(
            mean=check_number(mean, "mean"),
            kappa=check_number(kappa, "kappa", minimum=0),
            period=check_number(period, "period", above=0),
        )
        if self.kappa > _MAX_KAPPA:
            raise ValueError(f"kappa must be at most {_MAX_KAPPA:g}, not {kappa!r}.")

    @classmethod
    def fit(cls, x: ArrayLike, period: float = TWO_PI, sample_weight: Any = None) -> Self:
        """Fit by maximum likelihood (Bishop 2.184, 2.187).

        The mean is in [0, period), or in [-period / 2, period / 2) if any angle is negative.

        Parameters
        ----------
        x : array-like of shape (N,)
            The angles. Missing ones are skipped.
        period : float, default 2 pi
            The length of the circle.
        sample_weight : array-like of shape (N,), optional
            How many times each angle counts. A series is matched to the index of a pandas `x`.

        Warns
        -----
        DegenerateFitWarning
            If the resultant length is zero, so that the mean direction is undefined.
        UserWarning
            If `period` is 2 pi and the range of the angles suggests degrees.
        """
        angles, period = as_reals(x, "x"), check_number(period, "period", above=0)
        if angles.size == 0 or angles.shape not in ((angles.size,), (angles.size, 1)):
            raise ValueError(
                f"x must be a vector of at least one angle, not of shape {angles.shape}."
            )
        weights = as_weights(align_rows(sample_weight, x), len(angles))
        angles = angles.reshape(-1, 1)
        min_angle, max_angle = float(angles.min()), float(angles.max())
        if not math.isfinite(max_angle - min_angle):
            if check_finite(angles, "x"):
                observed = ~np.isnan(angles[:, 0])
                angles, weights = angles[observed], None if weights is None else weights[observed]
            if not (len(angles) if weights is None else weights.any()):
                raise ValueError("Every angle in x is missing or has no weight.")
            min_angle, max_angle = float(angles.min()), float(angles.max())
        warn_if_not_radians(min_angle, max_angle, period)
        # Use one of the angles as the origin, to avoid cancellation in a concentrated sample.
        origin = float(angles.item(0 if weights is None else int(weights.argmax())))
        moments = compute_direction_moments(angles, weights, origin, period)
        (cosine, sine), scatters = moments.means[0].tolist(), moments.scatters[0].tolist()
        resultant = math.hypot(cosine, sine)
        if resultant < MIN_RESULTANT_LENGTH:
            warn(
                f"The angles in x have a resultant length of {resultant:.1g}, so their mean "
                "direction is undefined. The fit is the uniform distribution, kappa=0, and its "
                "mean of 0 is arbitrary.",
                DegenerateFitWarning,
            )
            return cls(0.0, 0.0, period)
        kappa = kernels.solve_concentration(resultant, sum(scatters) / moments.weights.item())
        if kappa == math.inf:
            raise ValueError("The angles in x are all the same, so kappa would be infinite.")
        mean = math.remainder(origin + math.atan2(sine, cosine) * (period / TWO_PI), period)
        if abs(mean) < 4 * math.ulp(origin):
            mean = 0.0  # The remainder is rounding error.
        return cls(wrap_angle(mean, period, signed=min_angle < 0), kappa, period)

    @property
    def mode(self) -> float:
        """The direction of highest density."""
        return self.mean

    @property
    def resultant_length(self) -> float:
        """The length of the mean unit vector, A(kappa) (Bishop 2.186)."""
        return kernels.compute_mean_resultant(self.kappa)[0]

    @property
    def var(self) -> float:
        """The circular variance, 1 - A(kappa), which runs from 0 to 1 in any unit."""
        return kernels.compute_mean_resultant(self.kappa)[1]

    @property
    def std(self) -> float:
        """The circular standard deviation, sqrt(-2 log A(kappa)) radians, in the angles' unit."""
        return compute_circular_std(self.resultant_length, self.var, self.period)

    def entropy(self) -> float:
        """Return the differential entropy in nats."""
        return self.kappa * self.var - self._log_peak

    def logpdf(self, x: ArrayLike) -> Floats:
        """Return the log density of each angle in `x`."""
        angles = as_reals(x, "x")
        return self._compute_log_density(angles, self.mean, self._log_peak)[()]

    @cached_property
    def _log_peak(self) -> float:
        return -math.log(self.period * scipy.special.i0e(self.kappa))

    def _compute_log_density(self, angles: Reals, mean: float, log_peak: float) -> Floats:
        rows, out = Rows(angles.reshape(-1, 1)), np.empty(angles.shape)

        def fill_block(start: int, stop: int) -> None:
            kernels.write_von_mises_log_density(
                rows, start, stop, mean, self.kappa, self.period, log_peak, out
            )
            block = out.reshape(-1)[start:stop]
            if block.size and math.isnan(block[block.argmax()]):
                block[np.isinf(rows.values[start:stop, 0])] = -math.inf

        map_blocks(fill_block, angles.size, 1e-9)
        return out

    def _compute_density(self, offsets: Floats, unit: float = 1.0) -> Floats:
        values = self._compute_log_density(offsets, 0, self._log_peak + math.log(unit))
        kernels.exp_in_place(values)
        return values

    def _integrate_density(self, starts: Floats, stops: Floats) -> Floats:
        # Rescale by `unit`: with a long period, the density would underflow before the tail.
        widths, unit = stops - starts, max(self.period / math.sqrt(1 + self.kappa), 1.0)
        nodes, weights = get_legendre_rule(5)
        densities = self._compute_density(nodes * widths + starts, unit)
        return np.asarray(widths / unit * np.einsum("i,ij->j", weights, densities))

    @cached_property
    def _panels(self) -> tuple[Floats, Floats]:
        """Distances from the mean, and the mass beyond each.

        The log density decreases by at most 0.5 across a panel, so the quadrature is exact to
        rounding. Summing from the outermost panel keeps the tail's relative accuracy.
        """
        max_angle = 2 * math.asin(
            math.sqrt(_UNDERFLOW_EXPONENT / max(2 * self.kappa, _UNDERFLOW_EXPONENT))
        )
        max_slope = self.kappa * math.sin(min(max_angle, math.pi / 2))
        n_panels = 64 + int(2 * max_angle * max_slope)
        edges = np.arange(n_panels + 1) / n_panels * (max_angle / TWO_PI * self.period)
        masses = np.append(self._integrate_density(edges[:-1], edges[1:]), 0)
        return edges, masses[::-1].cumsum()[::-1]

    def _compute_outer_tail(self, offsets: Floats) -> Floats:
        """Return the mass between each offset from the mean and the antipode, on that side."""
        edges, masses = self._panels
        distances = np.minimum(np.abs(offsets), edges[-1])
        edge_indices = np.fmin(distances / edges[1] + 1, len(edges) - 1).astype(np.intp)
        return np.asarray(
            masses[edge_indices] + self._integrate_density(distances, edges[edge_indices])
        )

    def _compute_mass_below(self, offsets: Floats) -> Floats:
        tails = self._compute_outer_tail(offsets)
        return np.asarray(np.where(offsets > 0, 1 - tails, tails))

    def _cdf(self, x: Floats) -> Floats:
        return self._compute_mass_below(compute_angle_offsets(self.mean, x, self.period))

    def _sf(self, x: Floats) -> Floats:
        return self._compute_mass_below(-compute_angle_offsets(self.mean, x, self.period))

    def _compute_probability(self, lower: Floats, upper: Floats) -> Floats:
        lengths = np.where(upper < lower, (upper - lower) % self.period, upper - lower)
        start, stop = offsets = compute_angle_offsets(
            self.mean, np.array([lower, upper]), self.period
        )
        tails = self._compute_outer_tail(offsets.ravel()).reshape(offsets.shape)
        # Subtract whole periods and tails separately, to keep a small tail's relative accuracy.
        n_periods = np.rint((start + lengths - stop) / self.period)
        n_periods += np.copysign(0.5, stop) - np.copysign(0.5, start)
        masses = n_periods + (np.copysign(tails[0], start) - np.copysign(tails[1], stop))
        masses = refine_masses(
            masses,
            tails.max(axis=0),
            start,
            lengths,
            lambda x: self._compute_log_density(x, 0, self._log_peak),
        )
        return np.where(lengths >= self.period, 1.0, np.minimum(masses, 1))

    def _compute_extreme_log_tail(self, x: Floats, upper: bool) -> Floats:
        offsets = compute_angle_offsets(self.mean, x, self.period) * (1 if upper else -1)
        return self._compute_log_arc_mass(offsets, self.period / 2 - offsets)

    def _compute_log_arc_mass(self, starts: Floats, lengths: Floats) -> Floats:
        """Return the log mass of arcs that run upwards from offsets within half a period."""
        half_period, radians_per_unit = self.period / 2, TWO_PI / self.period
        log_masses = []
        # The density is monotonic on each of the four half periods that an arc can overlap.
        for k in range(-1, 3):
            skipped = np.maximum(k * half_period - starts, 0)
            widths = np.maximum(np.minimum(lengths, (k + 1) * half_period - starts) - skipped, 0)
            nearest = starts + skipped + widths * (k % 2) - self.period * (k > 0)
            log_masses.append(
                compute_von_mises_log_integral(
                    self.kappa, abs(nearest) * radians_per_unit, widths * radians_per_unit
                )
            )
        return np.asarray(
            np.logaddexp.reduce(log_masses) + self._log_peak - math.log(radians_per_unit)
        )

    @property
    def _scale(self) -> float:
        return self.period / TWO_PI / math.sqrt(1 + self.kappa)

    @property
    def _is_degenerate_peak(self) -> bool:  # type: ignore[override]
        return self._scale < 4 * math.ulp(self.period)

    def _create_grid_points(self, z_scores: Floats) -> Floats:
        """Return the points at `z_scores` scale units from the mode, within half a period."""
        return self.mean + np.unique(
            np.clip(self._scale * z_scores, -self.period / 2, self.period / 2)
        )

    def _compute_logpdf_derivatives(self, x: Floats) -> tuple[Floats, Floats]:
        """Return the first two derivatives of the log density."""
        radians_per_unit = TWO_PI / self.period
        angles = radians_per_unit * compute_angle_offsets(self.mean, x, self.period)
        coefficient = -self.kappa * radians_per_unit
        return coefficient * np.sin(angles), coefficient * radians_per_unit * np.cos(angles)

    def _compute_gradient(self, points: Floats) -> Floats:
        return self._compute_logpdf_derivatives(points)[0]

    def _ppf(self, q: Floats) -> Floats:
        edges, masses = self._panels
        tails = np.minimum(q, 1 - q)
        initial_offsets = np.interp(tails, masses[::-1], -edges[::-1])

        def compute_tail_and_density(
            offsets: Floats, _: Integers, __: bool
        ) -> tuple[Floats, Floats]:
            return self._compute_mass_below(offsets), self._compute_density(offsets)

        bounds = np.full(len(q), -self.period / 2), np.zeros(len(q))
        offsets = invert_cdf(compute_tail_and_density, tails, *bounds, initial_offsets)
        return np.asarray(self.mean + offsets * np.sign(0.5 - q))

    def _sample(self, n: int, rng: "np.random.Generator") -> Floats:
        return kernels.draw_von_mises(rng, self.mean, self.kappa, self.period, np.empty(n))

    def _get_state(self) -> State:
        return {"mean": self.mean, "kappa": self.kappa, "period": self.period}


def compute_circular_std(resultant: float, variance: float, period: float) -> float:
    """Return sqrt(-2 log R) in the period's unit, from the more accurate of R and 1 - R."""
    if resultant == 0:
        return math.inf
    log_resultant = math.log(resultant) if resultant < 0.5 else math.log1p(-variance)
    return math.sqrt(-2 * log_resultant) * period / TWO_PI
