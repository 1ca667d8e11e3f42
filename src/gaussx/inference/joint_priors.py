"""The priors for a Gaussian whose mean and precision are both unknown."""

import math
from collections.abc import Iterable
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from gaussx._core.arrays import Floats
from gaussx._core.checks import check_number
from gaussx._core.randomness import Seed, as_generator, draw_standard_normal
from gaussx.distributions import StudentT, Wishart
from gaussx.distributions._parts.columns import Column, as_points
from gaussx.distributions.base import State, Value
from gaussx.inference._serialization import format_repr
from gaussx.inference._unknown_precision import UnknownPrecision
from gaussx.inference.prior import Interval, compute_central_interval


class JointPrior(UnknownPrecision):
    """Given the precision, the mean is Gaussian with beta times that precision."""

    @property
    def beta(self) -> float:
        """The equivalent sample size of the prior on the mean."""
        return self._beta

    @property
    def mode(self) -> tuple[Value, Value]:
        """The joint mode, as (mean, precision).

        With df < D the density is unbounded; the precision is then 0 if univariate, or else NaN.
        """
        excess_df = self._df - self._layout.n_columns
        if excess_df < 0:
            excess_df = 0 if self._layout.univariate else math.nan
        return self.mean, self._to_public_value(excess_df * self._scale)

    def mean_marginal(self) -> StudentT:
        """Return the distribution of the mean, with the precision integrated out."""
        return self._create_student_t(1 / self._beta)

    def mean_interval(self, probability: float = 0.95) -> Interval:
        """Return the central credible interval of each column's mean, as (lower, upper)."""
        marginal = self.mean_marginal()
        return compute_central_interval(marginal.loc, marginal.scale, marginal.df, probability)

    def logpdf(self, mean: ArrayLike, precision: ArrayLike) -> Floats:
        """Return the joint log density. The leading axes of the two arguments broadcast."""
        shape, n_columns = np.shape(self.mean), self._layout.n_columns
        deviations = as_points(mean, shape, self.names, "mean") - np.asarray(self.mean)
        matrices = np.asarray(as_points(precision, shape * 2, self.names, "precision"), float)
        precision_logpdf = self._precision.logpdf(matrices)
        with np.errstate(all="ignore"):
            if shape:
                log_determinants = np.linalg.slogdet(matrices)[1]
                distances = np.einsum("...i,...ij,...j->...", deviations, matrices, deviations)
            else:
                log_determinants, distances = np.log(matrices), deviations * deviations * matrices
            twice_log_normalizer = (
                n_columns * math.log(self._beta / (2 * math.pi)) + log_determinants
            )
            total = precision_logpdf + (twice_log_normalizer - self._beta * distances) / 2
        is_outside_support = (precision_logpdf == -np.inf) | (log_determinants == -np.inf)
        return np.where(is_outside_support, -np.inf, total)[()]

    def pdf(self, mean: ArrayLike, precision: ArrayLike) -> Floats:
        """Return the joint density. The leading axes of the two arguments broadcast."""
        return np.exp(self.logpdf(mean, precision))

    def sample(self, n: int, rng: Seed = None) -> tuple[Floats, Floats]:
        """Draw `n` pairs, and return the means and the precisions."""
        rng = as_generator(rng)
        if isinstance(self._precision, Wishart):
            factors = self._precision.sample_cholesky(n, rng)
            transposed = factors.swapaxes(1, 2)
            precisions = factors @ transposed
            normals = draw_standard_normal(rng, (n, self._layout.n_columns, 1))
            deviations = np.linalg.solve(transposed, normals)[..., 0]
        else:
            precisions = self._precision.sample(n, rng)
            deviations = draw_standard_normal(rng, (n,)) / np.sqrt(precisions)
        return self.mean + deviations / math.sqrt(self._beta), precisions

    def _get_state(self) -> State:
        return super()._get_state() | {"beta": self._beta}

    @classmethod
    def _restore_state(cls, state: State) -> Self:
        return cls._restore_with_beta(state, state["beta"])


class NormalGamma(JointPrior):
    """The conjugate prior for the mean and precision of a univariate Gaussian (Bishop 2.154).

    Parameters
    ----------
    mean : float
        The location of the prior on the mean.
    beta : float
        The equivalent sample size of the prior on the mean.
    shape, rate : float
        The parameters of the precision's gamma distribution, Bishop's a and b.

    Examples
    --------
    >>> NormalGamma(0, 1, 1, 1).update([2, 4, 6])
    NormalGamma(mean=3, beta=4, shape=2.5, rate=11)
    """

    def __init__(self, mean: float, beta: float, shape: float, rate: float) -> None:
        df = 2 * check_number(shape, "shape", above=0)
        scatter = 2 * check_number(rate, "rate", above=0)
        self._set_parameters(check_number(mean, "mean"), beta, df, None, inverse_scale=scatter)

    @property
    def shape(self) -> float:
        """The shape of the precision's gamma distribution."""
        return self._df / 2

    @property
    def rate(self) -> float:
        """The rate of the precision's gamma distribution."""
        return self._scatter.item() / 2

    def __repr__(self) -> str:
        return format_repr(self, mean=self.mean, beta=self.beta, shape=self.shape, rate=self.rate)

    @classmethod
    def _restore_state(cls, state: State) -> Self:
        check_number(state["mean"], "mean")
        return super()._restore_state(state)


class NormalWishart(JointPrior):
    """The conjugate prior for the mean and precision of a multivariate Gaussian (Bishop 2.157).

    Parameters
    ----------
    mean : array_like of shape (D,)
        The location of the prior on the mean.
    beta : float
        The equivalent sample size of the prior on the mean.
    df : float
        The degrees of freedom of the precision's Wishart distribution, above D - 1.
    scale : array_like of shape (D, D)
        Bishop's W, so that the expected precision is ``df * scale``.
    inverse_scale : array_like of shape (D, D)
        The inverse of W, which is in the units of a covariance. Pass either this or `scale`.
    names : sequence, optional
        The columns' labels; by default those of `mean`, or else of the matrix.
    """

    def __init__(
        self,
        mean: ArrayLike,
        beta: float,
        df: float,
        scale: ArrayLike | None = None,
        *,
        inverse_scale: ArrayLike | None = None,
        names: Iterable[Column] | None = None,
    ) -> None:
        self._set_parameters(mean, beta, df, names, scale=scale, inverse_scale=inverse_scale)

    @property
    def df(self) -> float:
        """The degrees of freedom of the precision's Wishart distribution."""
        return self._df

    @property
    def scale(self) -> Value:
        """Bishop's W."""
        return self._to_public_value(self._scale)

    @property
    def inverse_scale(self) -> Value:
        """The inverse of W, to which data add their scatter."""
        return self._to_public_value(self._scatter)

    def __repr__(self) -> str:
        return format_repr(
            self, mean=self.mean, beta=self.beta, df=self.df, scale=self.scale, names=self.names
        )
