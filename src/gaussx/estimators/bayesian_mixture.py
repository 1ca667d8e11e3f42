"""The variational Gaussian mixture estimator."""

from dataclasses import replace
from typing import Any, Self, cast

import numpy as np

from gaussx._core.arrays import Floats
from gaussx._core.checks import check_choice, check_number
from gaussx._core.moments import broadcast_per_component
from gaussx._core.randomness import Seed
from gaussx._core.simd import Components, Moments
from gaussx._data.alignment import align_square
from gaussx._data.tables import Names
from gaussx._em.families.base import Family
from gaussx._em.families.constraints import Constraints
from gaussx._em.families.prior import ComponentPrior
from gaussx._em.families.structures import ALIASES, Structure
from gaussx._em.families.variational import DATA_DEPENDENT, VariationalFamily, WeightPrior
from gaussx._em.online import OnlineState
from gaussx._em.options import FitOptions, Start
from gaussx.distributions import Mixture
from gaussx.estimators.arguments import check_positive_definite, read_array
from gaussx.estimators.base import derived
from gaussx.estimators.conversion import read_sklearn, write_sklearn
from gaussx.estimators.elliptical import EllipticalMixture

_WEIGHT_PRIORS = ("dirichlet_process", "dirichlet_distribution")
_DEFAULT_MEAN_PRECISION = 0.01
"""As in Fraley and Raftery (2007), who also divide the data's volume among the components."""


class BayesianGaussianMixture(EllipticalMixture):
    """A Gaussian mixture fitted by variational Bayes, which empties redundant components.

    `distribution_`, and so scoring, prediction and sampling, is the posterior predictive: a mixture
    of Student-t distributions (Bishop 10.81). `covariances_` holds the inverses of the expected
    precisions, and `lower_bound_` the evidence lower bound per row, with all its constants.
    Components are ordered from the largest down. The fitted attributes cannot be assigned, since
    they do not determine a posterior.

    Parameters
    ----------
    n_components : int, default 1
        The maximum number of components, K.
    covariance_type : {"full", "tied", "diag", "spherical"}, default "full"
        The form of the covariances.
    weight_concentration_prior_type : {"dirichlet_process", "dirichlet_distribution"}
        The prior on the weights; by default a Dirichlet process.
    weight_concentration_prior : float, optional
        Smaller values favour fewer components. By default 1 / K.
    mean_precision_prior : float, optional
        The number of rows that the prior mean is worth. By default 0.01, or 1 with
        ``algorithm="em"``.
    mean_prior : array-like of shape (D,), optional
        By default the mean of the data.
    degrees_of_freedom_prior : float, optional
        The Wishart prior's, which must exceed D - 1. By default D.
    covariance_prior : array-like or float, optional
        The inverse of the Wishart prior's scale: (D, D) for "full" and "tied", (D,) for "diag" and
        a number for "spherical". By default the covariance of the data divided by K ** (2 / D), or
        undivided with ``algorithm="em"``.
    means_init : array-like of shape (K, D), optional
        Start by assigning each row to the nearest of these.
    shrinkage : float or "auto", default "auto"
        As for `GaussianMixture`, but "auto" does nothing, since the prior already shrinks.
    weight_type, algorithm, tol, reg_covar, max_iter, n_init, init_params, halflife
        As for `GaussianMixture`.
    random_state, warm_start, verbose, verbose_interval
        As for `GaussianMixture`.
    """

    _supports_missing = False
    _allows_assignment = False
    weight_concentration_prior_type: str
    weight_concentration_prior: float | None
    mean_precision_prior: float | None
    mean_prior: Any
    degrees_of_freedom_prior: float | None
    covariance_prior: Any
    means_init: Any

    def __init__(
        self,
        n_components: int = 1,
        *,
        covariance_type: str = "full",
        weight_concentration_prior_type: str = "dirichlet_process",
        weight_concentration_prior: float | None = None,
        mean_precision_prior: float | None = None,
        mean_prior: Any = None,
        degrees_of_freedom_prior: float | None = None,
        covariance_prior: Any = None,
        means_init: Any = None,
        shrinkage: float | str = "auto",
        weight_type: str = "auto",
        algorithm: str = "auto",
        tol: float | str = "auto",
        reg_covar: float | str = "auto",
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

    def _get_structure(self, n_columns: int) -> Structure:
        return Structure(ALIASES[check_choice(self.covariance_type, "covariance_type", ALIASES)])

    def _add_initial_parameters(
        self, options: FitOptions, n_columns: int, names: Names
    ) -> FitOptions:
        if self.means_init is None:
            return options
        centers = read_array(self.means_init, "means_init", (self.n_components, n_columns), names)
        return options._replace(initial_centers=centers)

    def _read_positive_parameter(self, name: str, default: float, above: float = 0) -> float:
        value = getattr(self, name)
        return default if value is None else check_number(value, name, above=above)

    def _create_family(self, n_columns: int, names: Names) -> Family:
        prior_type = check_choice(
            self.weight_concentration_prior_type, "weight_concentration_prior_type", _WEIGHT_PRIORS
        )
        # scikit-learn's defaults expect each component to be as wide as all of X.
        mean, mean_precision, scatter_fraction = self.mean_prior, 1.0, 1.0
        if self.algorithm == "auto":
            mean_precision = _DEFAULT_MEAN_PRECISION
            scatter_fraction = self.n_components ** (-2 / n_columns)
        prior = ComponentPrior(
            DATA_DEPENDENT if mean is None else read_array(mean, "mean_prior", (n_columns,), names),
            self._read_positive_parameter("mean_precision_prior", mean_precision),
            self._read_positive_parameter(
                "degrees_of_freedom_prior", float(n_columns), above=n_columns - 1
            ),
            self._read_prior_scatter(n_columns, names),
        )
        weight_prior = WeightPrior(
            self._read_positive_parameter("weight_concentration_prior", 1 / self.n_components),
            stick_breaking=prior_type == "dirichlet_process",
            largest_first=self.algorithm == "auto" and self.means_init is None,
        )
        arguments = self._get_common_arguments(n_columns, has_prior=True)
        return VariationalFamily(
            *arguments, prior=prior, weight_prior=weight_prior, scatter_fraction=scatter_fraction
        )

    def _read_prior_scatter(self, n_columns: int, names: Names) -> Floats:
        if self.covariance_prior is None:
            return DATA_DEPENDENT
        structure = self._get_structure(n_columns)
        shape = (
            ()
            if structure.spherical
            else (n_columns,)
            if structure.diagonal
            else (n_columns, n_columns)
        )
        aligned = align_square(self.covariance_prior, names, "covariance_prior")
        scatter = read_array(aligned, "covariance_prior", shape, names)
        scatter = np.full(n_columns, scatter) if structure.spherical else scatter
        return np.array(check_positive_definite(scatter[None], "covariance_prior")[0])

    def _get_family_state(self, family: Family, names: Names) -> dict[str, Any]:
        assert isinstance(family, VariationalFamily)
        priors = {"prior": family.prior, "weight_prior": family.weight_prior}
        return super()._get_family_state(family, names) | priors

    def _create_fitted_family(self) -> VariationalFamily:
        n_components, structure = len(self._counts), Structure(ALIASES[self._fitted_type])
        return VariationalFamily(
            n_components,
            structure,
            constraints=self._constraints,
            prior=self._prior,
            weight_prior=self._weight_prior,
        )

    def _create_warm_start(self, family: Family) -> Start:
        assert self._online_state is not None
        return self._online_state.average

    def _create_distribution(
        self, family: Family, components: Components, input_moments: Moments, names: Names
    ) -> Mixture:
        assert isinstance(family, VariationalFamily)
        return Mixture._from_kernel(
            family.compute_predictive(components, input_moments.weights), names
        )

    @classmethod
    def from_distribution(cls, mixture: Mixture, **params: Any) -> Self:
        """Raise TypeError, since a mixture does not determine a posterior."""
        raise TypeError("A mixture has no posterior. Use GaussianMixture.from_distribution.")

    @classmethod
    def from_sklearn(cls, model: Any) -> Self:
        """Make a fitted estimator from a fitted `sklearn.mixture.BayesianGaussianMixture`."""
        components, names, params = read_sklearn(model, "BayesianGaussianMixture")
        self, n_columns, stack = cls(**params), components.n_columns, components.covariances
        prior = ComponentPrior(
            read_array(model.mean_prior_, "mean_prior_", (n_columns,)),
            float(model.mean_precision_prior_),
            float(model.degrees_of_freedom_prior_),
            np.full(stack.shape[1:], model.covariance_prior_, dtype=np.float64),
        )
        stick_breaking = model.weight_concentration_prior_type == "dirichlet_process"
        variational = VariationalFamily(
            *self._get_common_arguments(n_columns, has_prior=True),
            constraints=Constraints(np.zeros(n_columns), np.zeros(n_columns)),
            prior=prior,
            weight_prior=WeightPrior(float(model.weight_concentration_prior_), stick_breaking),
        )
        df = np.broadcast_to(model.degrees_of_freedom_, len(stack))
        betas = np.maximum(model.mean_precision_.astype(np.float64), prior.beta)
        moments = prior.subtract_pseudo_data(
            Moments(betas, components.means, stack * broadcast_per_component(df, stack))
        )
        components, weight = (
            variational.create_m_step().estimate_components(moments),
            float(moments.weights.sum()),
        )
        mixture = self._create_distribution(variational, components, moments, names)
        online_state = OnlineState(moments, moments, weight, weight, round(weight), 0.0)
        self._set_state_from_parameters(mixture, variational, names, online_state)
        return self

    def to_sklearn(self) -> Any:
        """Return this posterior as a `sklearn.mixture.BayesianGaussianMixture`."""
        posterior = ("weight_concentration_", "mean_precision_", "degrees_of_freedom_")
        priors = (*(f"{name}prior_" for name in posterior), "mean_prior_", "covariance_prior_")
        model = write_sklearn(self, "BayesianGaussianMixture", posterior + priors)
        # scikit-learn breaks the stick in index order, which need not be the order of the weights.
        index_order_prior = replace(self._weight_prior, largest_first=False)
        model.weight_concentration_ = index_order_prior.compute_posterior(self._counts)
        return model

    def _get_objective_name(self) -> str:
        return "evidence lower bound"

    @property
    def _prior(self) -> ComponentPrior:
        return cast(ComponentPrior, self._get_fitted_state().prior)

    @property
    def _weight_prior(self) -> WeightPrior:
        return cast(WeightPrior, self._get_fitted_state().weight_prior)

    @property
    def _counts(self) -> Floats:
        assert self._online_state is not None
        return self._online_state.average.weights

    @property
    def _predictive_scale_ratios(self) -> Floats:
        """The ratio of each predictive shape matrix to its covariance."""
        return self._create_fitted_family().compute_predictive_parameters(self._counts)[1]

    def _get_covariance_stack(self) -> Floats:
        shapes = super()._get_covariance_stack()
        return shapes / broadcast_per_component(self._predictive_scale_ratios, shapes)

    def _get_factor_stack(self) -> Floats:
        factors = super()._get_factor_stack()
        return factors / broadcast_per_component(np.sqrt(self._predictive_scale_ratios), factors)

    @derived
    def weight_concentration_(self) -> Floats | tuple[Floats, Floats]:
        """The posterior Dirichlet's parameters or, for a process, those of each stick's Beta."""
        return self._weight_prior.compute_posterior(self._counts)

    @derived
    def mean_precision_(self) -> Floats:
        """The number of rows that each posterior mean is worth."""
        return self._prior.beta + self._counts

    @derived
    def degrees_of_freedom_(self) -> Floats | float:
        """The posterior Wisharts' degrees of freedom; one number for "tied"."""
        df = self._create_fitted_family().compute_degrees_of_freedom(self._counts)
        return float(df[0]) if self._fitted_type == "tied" else df

    @derived
    def weight_concentration_prior_(self) -> float:
        """The value that was used for `weight_concentration_prior`."""
        return self._weight_prior.concentration

    @derived
    def mean_precision_prior_(self) -> float:
        """The value that was used for `mean_precision_prior`."""
        return self._prior.beta

    @derived
    def mean_prior_(self) -> Floats:
        """The value that was used for `mean_prior`."""
        return self._prior.mean

    @derived
    def degrees_of_freedom_prior_(self) -> float:
        """The value that was used for `degrees_of_freedom_prior`."""
        return self._prior.df

    @derived
    def covariance_prior_(self) -> Floats | float:
        """The value that was used for `covariance_prior`."""
        scatter = self._prior.scatter
        return float(scatter[0]) if self._fitted_type == "spherical" else scatter
