"""Moments, scores and tails of a mixture, on the real line, a circle, a torus or a sphere."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from gaussx._core.arrays import Floats, Integers, Reals
from gaussx._core.circular import to_unit_vectors
from gaussx._core.scoring import Output, score_values
from gaussx._core.simd import Components
from gaussx._data.directions import map_direction_blocks, normalize_rows
from gaussx._data.tables import is_all_finite
from gaussx._em.families.von_mises import create_circular_components
from gaussx._em.families.von_mises_fisher import create_spherical_components
from gaussx.distributions._parts.angles import TWO_PI, compute_angle_offsets, wrap_angle
from gaussx.distributions._parts.quantiles import invert_cdf
from gaussx.distributions.base import Value
from gaussx.distributions.von_mises import compute_circular_std

_MAX_KERNEL_KAPPA = 1e6
"""Above this kappa, rounding of the unit vectors affects the 12th digit of a log density."""


@np.errstate(all="ignore")
def score_log_densities(weights: Floats, log_densities: Floats, output: Output) -> Reals:
    """Compute `output` from (K, N) `log_densities`, which are -inf for zero-weight components.

    `weights` has shape (K,) or (K, N).
    """
    log_weights = np.log(weights if weights.ndim == 2 else weights[:, None])
    if output is Output.LOG_JOINT:
        return np.asarray((log_densities + log_weights).T)
    maxima = log_densities.max(axis=0)
    # If the maximum density is zero or infinite, tied components are weighted by `weights`.
    scaled_joint = np.exp(
        np.where(log_densities == maxima, 0, log_densities - maxima) + log_weights
    )
    totals = scaled_joint.sum(axis=0)
    if output is Output.LOG_DENSITIES:
        return np.asarray(maxima + np.log(totals))
    if output is Output.LABELS:
        return np.where(np.isnan(maxima), -1, scaled_joint.argmax(axis=0))
    return np.asarray((scaled_joint / totals).T)


class MixtureOperations:
    """Mixture operations for components of any type, implemented in NumPy."""

    def __init__(self, weights: Floats, components: Sequence[Any]) -> None:
        self.weights, self.components = weights, components
        pairs = zip(weights.tolist(), components, strict=True)
        self.active_components = [(weight, component) for weight, component in pairs if weight > 0]

    def compute_weighted_mean(self, get_quantity: Callable[[Any], Value]) -> Value:
        """Return the weighted mean of `get_quantity(component)`, skipping zero weights."""
        return sum(weight * get_quantity(component) for weight, component in self.active_components)

    @cached_property
    def mean(self) -> Value:
        """The mean."""
        return self.compute_weighted_mean(lambda component: component.mean)

    @cached_property
    def var(self) -> Value:
        """The variance within the components plus that between them."""
        return self.compute_weighted_mean(
            lambda component: component.var + (component.mean - self.mean) ** 2
        )

    @property
    def std(self) -> Value:
        """The standard deviation."""
        return self.var**0.5

    def score_rows(
        self,
        values: Reals,
        output: Output,
        marginalize: bool,
        on_nonfinite: Callable[[], object] | None,
    ) -> Reals:
        """Like `gaussx._core.scoring.score_values`, for components of any type."""
        if on_nonfinite and not is_all_finite(values):
            on_nonfinite()
        log_joint = np.full((len(self.weights), len(values)), -np.inf)
        for k in np.flatnonzero(self.weights).tolist():
            log_joint[k] = self._compute_log_densities(self.components[k], values, marginalize)
        return score_log_densities(self.weights, log_joint, output)

    def _compute_log_densities(self, component: Any, values: Reals, marginalize: bool) -> Floats:
        log_densities: Floats = component.logpdf(values).reshape(-1)
        return np.where(np.isnan(log_densities), 0, log_densities) if marginalize else log_densities

    def compute_tail(self, x: Floats, upper: bool) -> Floats:
        """Return the probability above or below each value."""
        total = self.compute_weighted_mean(
            lambda component: component._sf(x) if upper else component._cdf(x)
        )
        return np.asarray(np.minimum(total, 1))

    def compute_extreme_log_tail(self, x: Floats, upper: bool) -> Floats:
        """Return the log of a tail that underflows."""
        return self._compute_log_weighted_mean(
            lambda component: component._compute_log_tail(x, upper)
        )

    def _compute_log_weighted_mean(self, get_log_quantity: Callable[[Any], Floats]) -> Floats:
        terms = [
            math.log(weight) + get_log_quantity(component)
            for weight, component in self.active_components
        ]
        return np.asarray(np.logaddexp.reduce(terms))

    def compute_quantiles(self, q: Floats, compute_density: Callable[[Floats], Floats]) -> Floats:
        """Invert the lower tail."""

        def compute_tail_and_density(x: Floats, _: Integers, upper: bool) -> tuple[Floats, Floats]:
            return self.compute_tail(x, upper), compute_density(x)

        return invert_cdf(compute_tail_and_density, q, *self._bracket_quantiles(q))

    def _bracket_quantiles(self, q: Floats) -> tuple[Floats, Floats, Floats]:
        """Return a lower bound, an upper bound and an initial guess for each quantile."""
        component_quantiles = np.array(
            [component._ppf(q) for _, component in self.active_components]
        )
        return (
            component_quantiles.min(axis=0),
            component_quantiles.max(axis=0),
            self.weights[self.weights > 0] @ component_quantiles,
        )

    def wrap_values(self, draws: Floats) -> Floats:
        """Map the components' draws into the range that `compute_tail` covers."""
        return draws


class CircularOperations(MixtureOperations):
    """Operations on von Mises components, over one period centered on the mixture's mean."""

    def __init__(self, weights: Floats, components: Sequence[Any]) -> None:
        super().__init__(weights, components)
        self.period: float = components[0].period
        self.radians_per_unit = TWO_PI / self.period

    @cached_property
    def mean(self) -> float:
        """The mean direction, in the signed range if any component's mean is negative."""
        origin = self.active_components[0][1].mean
        resultant = self.compute_weighted_mean(
            lambda component: (
                component.resultant_length
                * np.exp(1j * self.radians_per_unit * (component.mean - origin))
            )
        )
        signed = any(component.mean < 0 for component in self.components)
        return wrap_angle(
            origin + np.angle(resultant).item() / self.radians_per_unit, self.period, signed
        )

    @cached_property
    def var(self) -> float:
        """The circular variance, as the mean of 1 - cos about the mean direction."""

        def compute_mean_versine(component: Any) -> Value:
            half_chord = math.sin(self.radians_per_unit * (component.mean - self.mean) / 2)
            return component.var + 2 * component.resultant_length * half_chord**2

        return float(min(self.compute_weighted_mean(compute_mean_versine), 1))

    @property
    def std(self) -> float:
        """The circular standard deviation."""
        return compute_circular_std(1 - self.var, self.var, self.period)

    @cached_property
    def _kernel(self) -> Components | None:
        kappas = np.array([component.kappa for component in self.components])
        if kappas.max() > _MAX_KERNEL_KAPPA:
            return None
        means = np.array([[component.mean] for component in self.components])
        return create_circular_components(
            self.weights, to_unit_vectors(means, self.period), kappas, self.period
        )

    def score_rows(
        self,
        values: Reals,
        output: Output,
        marginalize: bool,
        on_nonfinite: Callable[[], object] | None,
    ) -> Reals:
        """Score a column of angles, with the compiled kernel if it is accurate for them."""
        if self._kernel is None or not is_all_finite(values):
            return super().score_rows(values, output, marginalize, on_nonfinite)
        return score_values(self._kernel, to_unit_vectors(values, self.period), output)

    def compute_tail(self, x: Floats, upper: bool) -> Floats:
        """Return the mass between each angle and mean + period / 2 or mean - period / 2."""
        sign, half_period = -1 if upper else 1, self.period / 2
        wrapped = self.mean + compute_angle_offsets(self.mean, x, self.period)
        # Do not wrap angles that are already in range, which would add rounding error.
        angles = np.where(np.abs(x - self.mean) <= half_period, x, wrapped)
        endpoints = sign * np.append(angles, self.mean - sign * half_period)

        def compute_arc_mass(component: Any) -> Floats:
            # Relative to the component's mean, the arc may extend into the next period.
            offsets = endpoints - sign * component.mean
            n_periods = np.rint(offsets / self.period)
            offsets -= n_periods * self.period
            # Subtract whole periods and tails separately, to keep a small tail's relative accuracy.
            n_periods += np.copysign(0.5, offsets)
            tails = np.copysign(component._compute_outer_tail(offsets), offsets)
            return np.asarray((n_periods[:-1] - n_periods[-1]) - (tails[:-1] - tails[-1]))

        return np.asarray(np.clip(self.compute_weighted_mean(compute_arc_mass), 0, 1))

    def compute_extreme_log_tail(self, x: Floats, upper: bool) -> Floats:
        """Return the log of a tail that underflows. A lower tail is a mirrored upper one."""
        sign = 1 if upper else -1
        lengths = self.period / 2 - sign * compute_angle_offsets(self.mean, x, self.period)
        return self._compute_log_weighted_mean(
            lambda component: component._compute_log_arc_mass(
                sign * compute_angle_offsets(component.mean, x, self.period), lengths
            )
        )

    def _bracket_quantiles(self, q: Floats) -> tuple[Floats, Floats, Floats]:
        bounds = (np.full(len(q), self.mean + side * self.period / 2) for side in (-1, 1))
        return next(bounds), next(bounds), self.mean + (q - 0.5) * self.period

    def wrap_values(self, draws: Floats) -> Floats:
        """Wrap `draws` to within half a period of the mixture's mean."""
        return self.mean + compute_angle_offsets(self.mean, draws, self.period)


class TorusOperations(MixtureOperations):
    """Operations on products of von Mises distributions, with circular moments per column."""

    def _compute_log_densities(self, component: Any, values: Reals, marginalize: bool) -> Floats:
        compute = super()._compute_log_densities
        terms = (
            compute(f, x, marginalize) for f, x in zip(component.factors, values.T, strict=True)
        )
        return np.asarray(sum(terms))

    @cached_property
    def columns(self) -> list[CircularOperations]:
        """The mixture of each column."""
        by_column = zip(*(component.factors for component in self.components), strict=True)
        return [CircularOperations(self.weights, factors) for factors in by_column]

    @cached_property
    def mean(self) -> Floats:
        """The mean directions."""
        return np.array([column.mean for column in self.columns])

    @cached_property
    def var(self) -> Floats:
        """The circular variances."""
        return np.array([column.var for column in self.columns])

    @property
    def std(self) -> Floats:
        """The circular standard deviations."""
        return np.array([column.std for column in self.columns])


class SphericalOperations(MixtureOperations):
    """Operations on von Mises-Fisher components, with the moments of a direction."""

    @cached_property
    def mean(self) -> Floats:
        """The mean direction, or the first component's if the resultant is zero."""
        resultant = self.compute_weighted_mean(
            lambda component: component.resultant_length * component.mean
        )
        direction = resultant if resultant.any() else self.components[0].mean
        return normalize_rows(direction[None]).ravel()

    @cached_property
    def var(self) -> float:
        """The spherical variance, as the mean of 1 - cos about the mean direction."""

        def compute_mean_versine(component: Any) -> Value:
            chord = component.mean - self.mean
            return component.var + component.resultant_length * (chord @ chord) / 2

        return float(min(self.compute_weighted_mean(compute_mean_versine), 1))

    @property
    def std(self) -> float:
        """The angular standard deviation."""
        return compute_circular_std(1 - self.var, self.var, TWO_PI)

    @cached_property
    def _kernel(self) -> Components:
        means, kappas = zip(*((c.mean, c.kappa) for c in self.components), strict=True)
        return create_spherical_components(self.weights, np.array(means), np.array(kappas))

    def score_rows(
        self,
        values: Reals,
        output: Output,
        marginalize: bool,
        on_nonfinite: Callable[[], object] | None,
    ) -> Reals:
        """Score directions, with the compiled kernel if they are finite."""
        if not is_all_finite(values):
            return super().score_rows(values, output, marginalize, on_nonfinite)
        blocks = map_direction_blocks(
            lambda directions, _: score_values(self._kernel, directions, output), values, "X"
        )
        return np.concatenate(blocks)
