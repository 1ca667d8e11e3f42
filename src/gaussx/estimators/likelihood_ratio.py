"""The test of K components against K + 1, by the parametric bootstrap (McLachlan 1987)."""

import copy
from dataclasses import dataclass
from typing import Any

import numpy as np

from gaussx._core.arrays import Floats
from gaussx._core.checks import check_integer
from gaussx._core.randomness import Seed, as_generator
from gaussx._em.resampling import OBSERVED_SEED, compute_likelihood_ratios
from gaussx.estimators.bayesian_mixture import BayesianGaussianMixture
from gaussx.estimators.mixture import MixtureEstimator
from gaussx.estimators.refits import create_refit_options


@dataclass(frozen=True, eq=False, repr=False)
class LikelihoodRatioTest:
    """The result of `likelihood_ratio_test`.

    Attributes
    ----------
    statistic : float
        Twice the log-likelihood that one more component gains on X. It is never negative.
    null_statistics : ndarray of shape (n_resamples,)
        The same, for each table that was simulated from `null_model`.
    null_model : mixture estimator
        The fit of K components.
    """

    statistic: float
    null_statistics: Floats
    null_model: MixtureEstimator

    @property
    def p_value(self) -> float:
        """The fraction of the statistics, the observed one included, that are at least as large."""
        n_as_large = int(np.count_nonzero(self.null_statistics >= self.statistic))
        return (n_as_large + 1) / (len(self.null_statistics) + 1)

    def __repr__(self) -> str:
        n_components = self.null_model.n_components
        return (
            f"Likelihood ratio test of {n_components} against {n_components + 1} components: "
            f"statistic {self.statistic:.2f}, p-value {self.p_value:.3g} "
            f"({len(self.null_statistics):,} resamples)"
        )


def likelihood_ratio_test(
    estimator: MixtureEstimator,
    X: Any,
    n_resamples: int = 999,
    random_state: Seed = None,
    sample_weight: Any = None,
) -> LikelihoodRatioTest:
    """Test the estimator's number of components, K, against K + 1.

    The statistic has no chi-squared distribution, so it is compared with those of tables simulated
    from the fit of K components, which get the missing cells of X. On X and on each of those tables
    the larger model starts from the same few kinds of split. That is a shorter search than a
    default fit's, which may therefore gain more than `statistic`.

    Parameters
    ----------
    estimator : GaussianMixture, StudentTMixture or VonMisesMixture
        It supplies the parameters, and is not changed. A copy of it is fitted to X.
    X : array-like of shape (N, D)
        The rows. Chunks and Dask collections are read into memory.
    n_resamples : int, default 999
        The number of simulated tables. The minimum p-value is ``1 / (n_resamples + 1)``.
    random_state : int, numpy.random.Generator or None
        The source of the simulated tables. `statistic` does not depend on it, and no result depends
        on the number of threads.
    sample_weight : array-like of shape (N,), optional
        The rows' weights, read as the estimator's `weight_type` says. A simulated table has as many
        rows as the counts sum to, or else the rows' relative weights.

    Returns
    -------
    LikelihoodRatioTest
        A small `p_value` says that K components are too few.

    Examples
    --------
    >>> gx.likelihood_ratio_test(gx.GaussianMixture(1), gx.datasets.faithful(), 99).p_value
    0.01
    """
    if not isinstance(estimator, MixtureEstimator):
        raise TypeError(
            "estimator must be a mixture estimator such as GaussianMixture(2), not "
            f"{type(estimator).__name__}."
        )
    n_resamples = check_integer(n_resamples, "n_resamples", minimum=1)
    rng = as_generator(random_state, "random_state")
    _require_nested(estimator)
    null_model = type(estimator)(**copy.deepcopy(estimator.get_params()))
    if null_model.random_state is None:
        null_model.random_state = OBSERVED_SEED
    null_model.fit(X, sample_weight=sample_weight)
    statistic, simulated = compute_likelihood_ratios(
        null_model._open_source(X, sample_weight),
        null_model._create_fitted_family(),
        create_refit_options(null_model),
        lambda n_rows, rng: null_model.sample(n_rows, rng)[0],
        n_resamples,
        rng,
    )
    return LikelihoodRatioTest(statistic, simulated, null_model)


def _require_nested(estimator: MixtureEstimator) -> None:
    """Raise if the parameters do not define a model with one more component."""
    if isinstance(estimator, BayesianGaussianMixture):
        raise TypeError(
            "A BayesianGaussianMixture empties the components that it does not need, and does not "
            "maximize the likelihood. Test a GaussianMixture."
        )
    if getattr(estimator, "fixed", None) or np.ndim(getattr(estimator, "df", 0)) > 0:
        raise ValueError(
            "The test adds a component, so it cannot keep `fixed` parameters or a df for each "
            "component. Leave them out."
        )
