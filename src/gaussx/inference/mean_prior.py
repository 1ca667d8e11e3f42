"""The prior for a Gaussian's mean when its covariance is known."""

import math
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from gaussx._core.arrays import Floats
from gaussx._core.checks import check_instance
from gaussx._core.randomness import Seed
from gaussx._core.simd import Moments, kernels
from gaussx._data.tables import check_names
from gaussx.distributions import Gaussian
from gaussx.distributions._parts.covariance_validation import require_density
from gaussx.distributions.base import State, Value
from gaussx.inference._layout import Layout
from gaussx.inference._serialization import format_repr
from gaussx.inference.prior import Interval, Prior, compute_central_interval


class MeanPrior(Prior):
    """A Gaussian prior for the mean of Gaussian data of known covariance (Bishop 2.138-2.143).

    Parameters
    ----------
    gaussian : Gaussian
        The prior distribution of the mean, univariate or multivariate.
    cov, std, precision, cholesky : float or array_like
        The known covariance of the data, in exactly one of the forms that `Gaussian` takes.

    Examples
    --------
    >>> MeanPrior(Gaussian(0, cov=1), cov=1).update([2, 4, 6]).mean_marginal()
    Gaussian(mean=3, cov=0.25)
    """

    _mean_marginal: Gaussian
    _noise: Gaussian

    def __init__(
        self,
        gaussian: Gaussian,
        *,
        cov: ArrayLike | None = None,
        std: ArrayLike | None = None,
        precision: ArrayLike | None = None,
        cholesky: ArrayLike | None = None,
    ) -> None:
        zero_mean = np.zeros(check_instance(gaussian, "gaussian", Gaussian).event_shape)
        noise = Gaussian(
            zero_mean,
            cov=cov,
            std=std,
            precision=precision,
            cholesky=cholesky,
            names=gaussian.names,
        )
        check_names(noise.names, gaussian.names, "cov")
        marginal = Gaussian._wrap_kernel(gaussian._kernel, noise.names, zero_mean.shape)
        self._set_distributions(
            marginal, Gaussian._wrap_kernel(noise._kernel, None, zero_mean.shape)
        )

    def _set_distributions(self, marginal: Gaussian, noise: Gaussian) -> Self:
        require_density(marginal._kernel, marginal.names, "The covariance of gaussian")
        require_density(noise._kernel, marginal.names, "The known covariance")
        layout = Layout(math.prod(marginal.event_shape), not marginal.event_shape, marginal.names)
        vars(self).update(_mean_marginal=marginal, _noise=noise, _layout=layout)
        return self

    @property
    def cov(self) -> Value:
        """The known covariance of the data."""
        return self._noise.cov

    @property
    def mode(self) -> Value:
        """The most probable mean."""
        return self._mean_marginal.mean

    def mean_marginal(self) -> Gaussian:
        """Return the distribution of the mean."""
        return self._mean_marginal

    def mean_interval(self, probability: float = 0.95) -> Interval:
        """Return the central credible interval of each column's mean, as (lower, upper)."""
        return compute_central_interval(
            self._mean_marginal.mean, self._mean_marginal.std, math.inf, probability
        )

    def logpdf(self, mean: ArrayLike) -> Floats:
        """Return the log density of values of the mean."""
        return self._mean_marginal.logpdf(mean)

    def pdf(self, mean: ArrayLike) -> Floats:
        """Return the density of values of the mean."""
        return self._mean_marginal.pdf(mean)

    def sample(self, n: int, rng: Seed = None) -> Floats:
        """Draw `n` values of the mean."""
        return self._mean_marginal.sample(n, rng)

    def predictive(self) -> Gaussian:
        """Return the distribution of the next observation (Bishop 2.115)."""
        return self._get_sample_mean_distribution(1)

    def _get_sample_mean_distribution(self, sample_size: float) -> Gaussian:
        return Gaussian(
            self.mode, cov=self._mean_marginal.cov + self.cov / sample_size, names=self.names
        )

    def _compute_posterior(self, layout: Layout, data: Moments) -> Self:
        # The prior's equivalent sample size varies by direction, so it is not pseudo-data.
        kernel = kernels.compute_mean_posterior(
            self._mean_marginal._kernel, self._noise._kernel, data
        )
        if kernel is None:
            raise ValueError(
                "The posterior's precision overflows or is singular in float64. Rescale the data, "
                "or use a less extreme prior."
            )
        marginal = Gaussian._wrap_kernel(kernel, layout.names, self._mean_marginal.event_shape)
        posterior = object.__new__(type(self))
        fields = posterior.__dict__
        fields["_mean_marginal"], fields["_noise"], fields["_layout"] = (
            marginal,
            self._noise,
            layout,
        )
        return posterior

    def _compute_log_evidence(self, layout: Layout, data: Moments) -> float:
        sample_size, max_logpdf = data.min_count, self._noise.logpdf(self._noise.mean)
        sample_mean_logpdf = self._get_sample_mean_distribution(sample_size).logpdf(
            layout.to_output(data.means[0])
        )
        distances = np.sum(self._noise.precision * data.scatters[0])
        conditional_logpdf = (sample_size - 1) * max_logpdf - (
            layout.n_columns * math.log(sample_size) + distances
        ) / 2
        return float(sample_mean_logpdf + conditional_logpdf)

    def __repr__(self) -> str:
        return format_repr(self, gaussian=self._mean_marginal, cov=self.cov)

    def _get_state(self) -> State:
        return {"gaussian": self._mean_marginal, "noise": self._noise}

    @classmethod
    def _restore_state(cls, state: State) -> Self:
        marginal, noise = (
            check_instance(state[key], key, Gaussian) for key in ("gaussian", "noise")
        )
        if noise.event_shape != marginal.event_shape:
            raise ValueError(
                f"noise must have the shape of gaussian, {marginal.event_shape}, "
                f"not {noise.event_shape}."
            )
        return object.__new__(cls)._set_distributions(marginal, noise)
