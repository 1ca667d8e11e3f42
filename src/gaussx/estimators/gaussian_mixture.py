"""The Gaussian mixture estimator."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np

from gaussx._core.arrays import Floats
from gaussx._core.moments import get_diagonals
from gaussx._core.randomness import Seed
from gaussx._core.scoring import Output
from gaussx._core.simd import Components, Moments
from gaussx._data.sources import ArraySource, Source
from gaussx._data.support import read_support
from gaussx._data.tables import Names
from gaussx._em.families.base import Family
from gaussx._em.families.prior import ComponentPrior, PosteriorModeFamily
from gaussx._em.families.structures import LOW_RANK
from gaussx._em.families.truncated import create_gaussian_family
from gaussx.distributions import Gaussian, LowRankMixture, Mixture
from gaussx.distributions._parts.factor_analysis import parse_rank
from gaussx.estimators.arguments import read_fixed_parameters, read_noise
from gaussx.estimators.base import derived
from gaussx.estimators.conversion import read_sklearn, write_sklearn
from gaussx.estimators.elliptical import EllipticalMixture
from gaussx.estimators.low_rank import create_state, fit_estimator
from gaussx.inference import NormalWishart


class GaussianMixture(EllipticalMixture):
    """A mixture of Gaussians, fitted by expectation-maximization (Bishop 9.2).

    By default EM runs from several starts, and the fit with the best cross-validated likelihood is
    kept. The columns need no scaling, and a group of tied values may be a component. Components
    are ordered by their means, first column first, unless starting parameters or labels give an
    order. Missing values are taken to be missing at random.

    Parameters
    ----------
    n_components : int, default 1
        The number of components, K.
    covariance_type : str, default "full"
        "full", "tied", "diag", "spherical", or one of the fourteen codes from "EII" to "VVV" for
        volume, shape and orientation ("E" or "V" for one column). "low_rank" is a mixture of
        factor analyzers, for many columns. It takes complete rows, and is not fitted online.
    rank : int or "auto", default "auto"
        The number of factors in each "low_rank" component; "auto" chooses it by held-out rows.
    shrinkage : float or "auto", default "auto"
        Pulls the covariance of a component with few rows towards the pooled one, and that towards
        its diagonal. "auto" chooses the strength from the data, and fades to exact maximum
        likelihood at 11 rows per informative column; it does nothing with ``algorithm="em"`` or a
        `prior`. 0 is pure maximum likelihood, and another number is that many pseudo-rows.
        `shrinkage_` holds the largest fraction of a variance that it supplied, by component.
    weight_type : {"auto", "counts", "relative"}, default "auto"
        How to read `sample_weight`. With "counts" a weight of 2 is a repeated row. With "relative"
        the scale never matters, and the sample size is Kish's, sum(w)**2 / sum(w**2). "auto" takes
        whole numbers as counts, unless most rows then repeat far more often than their precision
        explains. Such copies, and any other weights, are relative.
    noise : bool or float, default False
        Add a uniform background for outliers, over the data's range or over a box of this volume.
        `predict` gives -1 for it, `noise_weight_` is its weight, and it is the last component of
        `distribution_`.
    support : pair (lower, upper) of numbers or arrays of shape (D,), optional
        Values outside could not have been observed. The parameters are then those of the whole
        population. It needs one column or diagonal covariances.
    algorithm : {"auto", "em"}, default "auto"
        "em" is plain EM with scikit-learn's stopping rule. It has no search, acceleration or
        restarts, and reads "auto" below as ``tol=1e-3, max_iter=100`` and one k-means start.
    tol : float or "auto", default "auto"
        Stop when the log-likelihood per row is estimated to be this close to its optimum or, with
        "em", when it changes by less than this. "auto" stops about a tenth of a standard error from
        the optimum, and takes small fits on to rounding error. A large fit with very many
        parameters stops once it predicts no better.
    reg_covar : float or "auto", default "auto"
        A number is added to the diagonal of every covariance. "auto" adds nothing, and stops a
        variance at the precision to which its column was recorded.
    max_iter : int or "auto", default "auto"
        The maximum number of iterations in one run; "auto" allows 10,000.
    n_init : int or "auto", default "auto"
        A number above 1 is the minimum number of starts in the search, and 1 is a single start
        with no search. `tol`, `max_iter` and `init_params` leave the search on.
    init_params : {"auto", "kmeans", "k-means++", "random", "random_from_data"}, default "auto"
        The kind of start; "auto" mixes kinds.
    weights_init : array-like of shape (K,), optional
        Starting weights. With `noise`, the background's weight is 1 minus their sum.
    means_init : array-like of shape (K, D), optional
        Starting means. Weights and covariances that are not given come from their nearest rows.
        A frame is matched to the columns of X by its labels, as are frames of precisions.
    precisions_init : array-like, optional
        Starting precisions, in the shape of `precisions_`.
    fixed : set of {"weights", "means", "covariances"}, optional
        The parameters to hold at their starting values.
    prior : NormalWishart, optional
        A prior on each component, which makes the fit the posterior mode.
    halflife : float, optional
        Makes `partial_fit` follow drift: rows lose half their influence over this many more rows.
    random_state : int, numpy.random.Generator or None, default None
        The source of randomness; one integer always gives the same fit. None takes a seed from
        NumPy's global generator.
    warm_start : bool, default False
        Start `fit` from the previous fit.
    verbose : int, default 0
        Progress goes to standard error. A positive value always shows it, and a negative one
        never. At 0 it appears after two seconds, in a terminal or a notebook. From 2, the fit's
        plan is printed first.
    verbose_interval : int, default 10
        The number of reports between lines, where standard error is a log.

    Examples
    --------
    >>> import gaussx as gx
    >>> model = gx.GaussianMixture(2).fit(gx.datasets.faithful())
    >>> model.means_.round(2).tolist()
    [[2.04, 54.48], [4.29, 79.97]]
    """

    _component_type = Gaussian

    def __init__(
        self,
        n_components: int = 1,
        *,
        covariance_type: str = "full",
        rank: int | str = "auto",
        shrinkage: float | str = "auto",
        weight_type: str = "auto",
        noise: bool | float = False,
        support: Any = None,
        algorithm: str = "auto",
        tol: float | str = "auto",
        reg_covar: float | str = "auto",
        max_iter: int | str = "auto",
        n_init: int | str = "auto",
        init_params: str = "auto",
        weights_init: Any = None,
        means_init: Any = None,
        precisions_init: Any = None,
        fixed: Any = None,
        prior: NormalWishart | None = None,
        halflife: float | None = None,
        random_state: Seed = None,
        warm_start: bool = False,
        verbose: int = 0,
        verbose_interval: int = 10,
    ) -> None:
        self._store_arguments(locals())

    prior: NormalWishart | None
    support: Any
    rank: int | str

    def _fit_rows(self, source: Source) -> None:
        if not (isinstance(self.covariance_type, str) and self.covariance_type == LOW_RANK):
            super()._fit_rows(source)
            return
        if isinstance(source, ArraySource) and source.rows.labels is not None:
            raise ValueError("covariance_type='low_rank' cannot be combined with labels.")
        fit = fit_estimator(self, source)
        fit.result.issue_warnings()
        self._set_fitted_state(create_state(fit))

    def _get_low_rank_mixture(self) -> LowRankMixture:
        if not isinstance(mixture := self.distribution_, LowRankMixture):
            raise AttributeError("This attribute needs a fit with covariance_type='low_rank'.")
        return mixture

    @derived
    def loadings_(self) -> Floats:
        """The loadings of "low_rank" components, of shape (K, D, rank), strongest factor first."""
        return self._get_low_rank_mixture()._model.loadings

    @derived
    def noise_variances_(self) -> Floats:
        """The variances of "low_rank" components given their factors, of shape (K, D)."""
        return self._get_low_rank_mixture()._model.noise_variances

    @property
    def transform(self) -> Callable[[Any], Any]:
        """For "low_rank", maps X to the factor scores under each row's most probable component."""
        if self.covariance_type != LOW_RANK:
            raise AttributeError("transform needs covariance_type='low_rank'.")
        return lambda X: self._apply_to_rows(X, self._get_low_rank_mixture().transform)

    def _create_family(self, n_columns: int, names: Names) -> Family:
        parse_rank(self.rank)
        arguments = self._get_common_arguments(n_columns, has_prior=self.prior is not None)
        fixed = read_fixed_parameters(self, n_columns, names)
        noise, support = read_noise(self.noise), read_support(self.support, n_columns, names)
        if (prior := self.prior) is None:
            return create_gaussian_family(*arguments, fixed, noise=noise, support=support)
        if support is not None:
            raise ValueError("support cannot be combined with a prior. Use shrinkage instead.")
        if not isinstance(prior, NormalWishart) or np.size(prior.mean) != n_columns:
            raise ValueError(
                f"prior must be a NormalWishart for {n_columns} columns, not {prior!r}."
            )
        if names and prior.names and names != prior.names:
            raise ValueError(f"prior is for the columns {prior.names}, but X has {names}.")
        mean, scatter = np.atleast_1d(prior.mean), np.atleast_2d(prior.inverse_scale)
        if self._get_structure(n_columns).diagonal:
            scatter = get_diagonals(scatter[None])[0]
        component_prior = ComponentPrior(mean, prior.beta, prior.df, scatter)
        return PosteriorModeFamily(*arguments, fixed, prior=component_prior, noise=noise)

    def _create_distribution(
        self, family: Family, components: Components, input_moments: Moments, names: Names
    ) -> Mixture:
        return Mixture._from_kernel(components, names)

    @classmethod
    def from_sklearn(cls, model: Any) -> Self:
        """Make a fitted estimator from a fitted `sklearn.mixture.GaussianMixture`."""
        components, names, params = read_sklearn(model, "GaussianMixture")
        params = {name: value for name, value in params.items() if name in cls._defaults}
        return cls.from_distribution(Mixture._from_kernel(components, names), **params)

    def to_sklearn(self) -> Any:
        """Return this fit as a `sklearn.mixture.GaussianMixture`."""
        self._require_fitted()
        if not self._constraints.are_plain:
            raise ValueError("scikit-learn's GaussianMixture has no noise and no support.")
        return write_sklearn(self, "GaussianMixture")

    # Libraries such as skl2onnx call these private methods of scikit-learn's class.
    def _n_parameters(self) -> int:
        return self.n_parameters_

    def _estimate_log_weights(self) -> Floats:
        with np.errstate(divide="ignore"):
            return np.log(self.weights_)

    def _estimate_weighted_log_prob(self, X: Any) -> Any:
        return self._compute_scores(X, None, Output.LOG_JOINT)[:, : self._n_fitted_components]

    def _get_objective_name(self) -> str | None:
        return None if self.prior is None else "log posterior (up to a constant)"
