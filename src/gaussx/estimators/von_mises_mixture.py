"""The von Mises mixture estimator."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, cast

import numpy as np

from gaussx._core.arrays import Floats
from gaussx._core.checks import check_number
from gaussx._core.randomness import Seed
from gaussx._core.simd import Components, Moments, Rows, kernels
from gaussx._data.profile import profile_source
from gaussx._data.sources import Source
from gaussx._data.tables import Names, is_all_finite
from gaussx._em.families.base import Family
from gaussx._em.families.von_mises import (
    Period,
    VonMisesFamily,
    create_circular_components,
    embed_angles,
    to_radians,
)
from gaussx._em.options import FitOptions, Start
from gaussx.distributions import Mixture, VonMises
from gaussx.distributions._parts.angles import TWO_PI, warn_if_not_radians, wrap_angle
from gaussx.distributions.base import Distribution
from gaussx.distributions.torus import VonMisesProduct
from gaussx.estimators.arguments import read_array
from gaussx.estimators.assignment import AssignedParameters, assignable
from gaussx.estimators.mixture import MixtureEstimator
from gaussx.estimators.summaries import label_by_column


def _compute_column_ranges(rows: Rows, _: int) -> tuple[Floats, Floats]:
    columns = rows.values.T
    return np.array(list(map(np.fmin.reduce, columns))), np.array(
        list(map(np.fmax.reduce, columns))
    )


def check_period(period: Any, n_columns: int, names: Names) -> Period:
    """Return one period for each column, or one number if they are all the same."""
    if np.ndim(period) == 0 and not isinstance(period, Mapping):
        return check_number(period, "period", above=0)
    periods = read_array(period, "period", (n_columns,), names)
    min_period = check_number(float(periods.min()), "period", above=0)
    return periods if np.ptp(periods) else min_period


def read_angular_noise(noise: Any) -> bool:
    """Return True if there is a background. Its volume is fixed by the period."""
    if not isinstance(noise, bool | np.bool_):
        raise ValueError(f"For angles, noise must be True or False, not {noise!r}.")
    return bool(noise)


def adapt_family_to_angles(source: Source, family: VonMisesFamily) -> VonMisesFamily:
    """Set `family.signed` from the range of the angles, and reject infinite angles."""
    family.require_supported(source.imprecision, source.n_columns)
    extremes = np.array(list(source.map(_compute_column_ranges)))
    if not is_all_finite(extremes) or not len(extremes):
        profile_source(source)
    minima, maxima = np.nanmin(extremes, axis=(0, 1)), np.nanmax(extremes, axis=(0, 1))
    if (is_radians := np.full(source.n_columns, family.period) == TWO_PI).any():
        warn_if_not_radians(minima[is_radians].min(), maxima[is_radians].max(), TWO_PI)
    return replace(family, signed=tuple((minima < 0).tolist()))


class VonMisesMixture(MixtureEstimator):
    """A mixture of von Mises distributions, for directions, times of day and other cyclic data.

    X has one column for each angle. Several columns are independent within a component. Means lie
    in [0, period), or within half a period of zero in a column that has negative angles.
    Components are ordered by them. Missing angles are taken to be missing at random.

    Parameters
    ----------
    n_components : int, default 1
        The number of components, K.
    period : float or array-like of shape (D,), default 2 pi
        The length of one turn in the unit of X, such as 360 or 24, in every column or in each.
    means_init : array-like of shape (K, D), optional
        Start by assigning each row to the nearest of these angles.
    noise : bool, default False
        Add a background that is uniform over the whole turn. `predict` gives -1 for it.
    shrinkage, weight_type
        As for `GaussianMixture`. Shrinkage acts on the concentrations.
    algorithm, tol, max_iter, n_init, init_params, halflife
        As for `GaussianMixture`.
    random_state, warm_start, verbose, verbose_interval
        As for `GaussianMixture`.
    """

    period: Any
    means_init: Any

    def __init__(
        self,
        n_components: int = 1,
        *,
        period: Any = 2 * math.pi,
        means_init: Any = None,
        shrinkage: float | str = "auto",
        weight_type: str = "auto",
        noise: bool = False,
        algorithm: str = "auto",
        tol: float | str = "auto",
        max_iter: int | str = "auto",
        n_init: int | str = "auto",
        init_params: str = "auto",
        halflife: float | None = None,
        random_state: Seed = None,
        warm_start: bool = False,
        verbose: int = 0,
        verbose_interval: int = 10,
    ) -> None:
        self._store_arguments(locals())

    def _create_family(self, n_columns: int, names: Names) -> VonMisesFamily:
        period = check_period(self.period, n_columns, names)
        noise = read_angular_noise(self.noise)
        return VonMisesFamily(
            self.n_components, shrinkage=self._read_shrinkage(), period=period, noise=noise
        )

    def _adapt_family_to_source(self, source: Source, family: Family) -> Family:
        return adapt_family_to_angles(source, cast(VonMisesFamily, family))

    def _add_initial_parameters(
        self, options: FitOptions, n_columns: int, names: Names
    ) -> FitOptions:
        if self.means_init is None:
            return options
        means = read_array(self.means_init, "means_init", (self.n_components, n_columns), names)
        return options._replace(
            initial_centers=embed_angles(means, check_period(self.period, n_columns, names))
        )

    def _create_fitted_family(self) -> Family:
        signed = tuple((self.means_.min(axis=0) < 0).tolist())
        return replace(cast(VonMisesFamily, super()._create_fitted_family()), signed=signed)

    def _get_family_state(self, family: Family, names: Names) -> dict[str, Any]:
        return {"names": names}

    def _get_input_columns(self) -> tuple[int, Names]:
        return super()._get_input_columns()[0], self._get_fitted_state().names

    def _check_continuation(self, n_columns: int, names: Names) -> None:
        super()._check_continuation(n_columns, names)
        period = self.distribution_.components[0].period
        if not np.array_equal(period, check_period(self.period, *self._get_input_columns())):
            raise ValueError(
                f"period={self.period}, but the fit to continue has {period}. Call fit with "
                "warm_start=False."
            )

    def _create_warm_start(self, family: Family) -> Start:
        period = self.distribution_.components[0].period
        return create_circular_components(
            self.weights_, embed_angles(self.means_, period), self.kappas_, period
        )

    def _create_distribution(
        self, family: Family, components: Components, input_moments: Moments, names: Names
    ) -> Mixture:
        assert isinstance(family, VonMisesFamily)
        kappas = 1 / components.covariances[:, ::2]
        kappas[kappas <= 2 * kernels.MIN_KAPPA] = 0
        turns = to_radians(components.means) / (2 * np.pi)
        angles = np.vectorize(wrap_angle)(turns * family.period, family.period, family.signed)
        return _create_mixture(components.weights, angles, kappas, family.period)

    def _create_background(self, box: Floats, foreground: Mixture) -> Distribution:
        zeros = np.zeros((1, box.shape[1] // 2))
        uniform = _create_mixture(np.ones(1), zeros, zeros, foreground.components[0].period)
        return cast(Distribution, uniform.components[0])

    def _stack_component_attribute(self, name: str) -> Floats:
        components = self.distribution_.components[: self._n_fitted_components]
        return np.array([np.atleast_1d(getattr(component, name)) for component in components])

    def _set_state_from_assigned(
        self, assigned: AssignedParameters, weights: Floats, means: Floats, names: Names
    ) -> None:
        kappas = read_array(assigned.get("kappas_"), "kappas_", means.shape, names)
        family = self._create_family(means.shape[1], names)
        self._set_state_from_parameters(
            _create_mixture(weights, means, kappas, family.period), family, names
        )

    @assignable
    def means_(self) -> Floats:
        """The mean directions, of shape (K, D)."""
        return self._stack_component_attribute("mean")

    @assignable
    def kappas_(self) -> Floats:
        """The concentrations, of shape (K, D)."""
        return self._stack_component_attribute("kappa")

    def _describe_components(self) -> list[tuple[str, Floats]]:
        return label_by_column(self, mean=self.means_, kappa=self.kappas_)


def _create_mixture(weights: Floats, angles: Floats, kappas: Floats, period: Period) -> Mixture:
    components = [
        VonMises(mean[0], kappa[0], float(period))
        if len(mean) == 1
        else VonMisesProduct(mean, kappa, period)
        for mean, kappa in zip(angles, kappas, strict=True)
    ]
    return Mixture(weights, components)
