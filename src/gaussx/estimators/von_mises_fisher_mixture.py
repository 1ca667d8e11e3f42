"""The von Mises-Fisher mixture estimator."""

from typing import Any, Self, TypeVar, cast

import numpy as np

from gaussx._core.arrays import Floats
from gaussx._core.randomness import Seed
from gaussx._core.simd import Components, Moments, kernels
from gaussx._data.directions import normalize_rows, require_directions
from gaussx._data.source_factory import open_table
from gaussx._data.sources import BlockTask, Source
from gaussx._data.tables import Names
from gaussx._em.families.base import Family
from gaussx._em.families.von_mises_fisher import (
    MAX_KAPPA,
    VonMisesFisherFamily,
    create_spherical_components,
)
from gaussx._em.options import FitOptions, Start
from gaussx.distributions import Distribution, Mixture, VonMisesFisher
from gaussx.estimators.arguments import read_array
from gaussx.estimators.assignment import AssignedParameters, assignable
from gaussx.estimators.mixture import MixtureEstimator
from gaussx.estimators.summaries import label_by_column
from gaussx.estimators.von_mises_mixture import read_angular_noise

Result = TypeVar("Result")


class VonMisesFisherMixture(MixtureEstimator):
    """A mixture of von Mises-Fisher distributions, for embeddings and other directions.

    Each row of X is scaled to unit length, and a zero row is an error. The model is that of
    Banerjee, Dhillon, Ghosh and Sra (2005), with exact maximum likelihood for the concentrations.

    Parameters
    ----------
    n_components : int, default 1
        The number of components, K.
    means_init : array-like of shape (K, D), optional
        Start by assigning each row to the nearest of these directions.
    noise : bool, default False
        Add a background that is uniform over the sphere. `predict` gives -1 for it.
    shrinkage, weight_type
        As for `GaussianMixture`. "auto" acts on the concentration of a component of under 11 rows.
    algorithm, tol, max_iter, n_init, init_params, halflife
        As for `GaussianMixture`.
    random_state, warm_start, verbose, verbose_interval
        As for `GaussianMixture`.
    """

    _supports_missing = False
    means_init: Any

    def __init__(
        self,
        n_components: int = 1,
        *,
        means_init: Any = None,
        noise: bool = False,
        shrinkage: float | str = "auto",
        weight_type: str = "auto",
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

    @assignable
    def means_(self) -> Floats:
        """The mean directions, as unit vectors, of shape (K, D)."""
        return np.array([component.mean for component in self._get_foreground()])

    @assignable
    def kappas_(self) -> Floats:
        """The concentrations, of shape (K,)."""
        return np.array([component.kappa for component in self._get_foreground()])

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn from one more batch, as `GaussianMixture.partial_fit` does."""
        # A zero row must not enter the buffer, where it would make every later batch fail.
        require_directions(open_table(X, allow_empty=True))
        return super().partial_fit(X, y, sample_weight)

    def _get_foreground(self) -> tuple[VonMisesFisher, ...]:
        return self.distribution_.components[: self._n_fitted_components]

    def _create_family(self, n_columns: int, names: Names) -> VonMisesFisherFamily:
        return VonMisesFisherFamily(
            self.n_components,
            shrinkage=self._read_shrinkage(),
            noise=read_angular_noise(self.noise),
        )

    def _adapt_family_to_source(self, source: Source, family: Family) -> Family:
        return cast(VonMisesFisherFamily, family).validate_source(source)

    def _run_block_task(self, source: Source, task: BlockTask[Result]) -> list[Result]:
        try:
            return super()._run_block_task(source, task)
        except ValueError:
            # Raise the error again, with the row index relative to the whole source.
            require_directions(source)
            raise

    def _add_initial_parameters(
        self, options: FitOptions, n_columns: int, names: Names
    ) -> FitOptions:
        if self.means_init is not None:
            means = read_array(self.means_init, "means_init", (self.n_components, n_columns), names)
            options = options._replace(initial_centers=normalize_rows(means, "means_init"))
        return options

    def _get_family_state(self, family: Family, names: Names) -> dict[str, Any]:
        return {}

    def _create_warm_start(self, family: Family) -> Start:
        return create_spherical_components(self.weights_, self.means_, self.kappas_)

    def _create_distribution(
        self, family: Family, components: Components, input_moments: Moments, names: Names
    ) -> Mixture:
        kappas = np.minimum(1 / components.covariances[:, 0], MAX_KAPPA)
        kappas[kappas <= 2 * kernels.MIN_KAPPA] = 0
        return _create_mixture(components.weights, components.means, kappas, names)

    def _create_background(self, box: Floats, foreground: Mixture) -> Distribution:
        return VonMisesFisher(np.eye(1, box.shape[1])[0], 0, names=foreground.names)

    def _set_state_from_assigned(
        self, assigned: AssignedParameters, weights: Floats, means: Floats, names: Names
    ) -> None:
        kappas = read_array(assigned.get("kappas_"), "kappas_", weights.shape, None)
        mixture = _create_mixture(weights, means, kappas, names)
        self._set_state_from_parameters(mixture, self._create_family(means.shape[1], names), names)

    def _describe_components(self) -> list[tuple[str, Floats]]:
        return [("kappa", self.kappas_), *label_by_column(self, mean=self.means_)]


def _create_mixture(weights: Floats, means: Floats, kappas: Floats, names: Names) -> Mixture:
    pairs = zip(means, kappas, strict=True)
    return Mixture(weights, [VonMisesFisher(mean, kappa, names=names) for mean, kappa in pairs])
