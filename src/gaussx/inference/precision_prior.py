"""The prior for a Gaussian's precision when its mean is known."""

from collections.abc import Iterable
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from gaussx._core.arrays import Floats
from gaussx._core.randomness import Seed
from gaussx._core.simd import Moments
from gaussx._data.tables import as_floats, check_names
from gaussx.distributions import Gamma, Wishart
from gaussx.distributions._parts.columns import Column
from gaussx.distributions.base import State, Value
from gaussx.inference._serialization import format_repr
from gaussx.inference._unknown_precision import UnknownPrecision

KNOWN_MEAN_BETA = 2.0**400
"""A known mean is modeled as pseudo-data with a weight so large that real data round to zero."""


class PrecisionPrior(UnknownPrecision):
    """A prior for the precision of Gaussian data of known mean (Bishop 2.145-2.151, 2.155).

    Parameters
    ----------
    distribution : Gamma or Wishart
        The prior distribution of the precision of univariate or multivariate data.
    mean : float or array_like of shape (D,)
        The known mean. A number applies to every column.
    names : sequence, optional
        The columns' labels; by default those of `distribution`, or else of `mean`.

    Examples
    --------
    >>> PrecisionPrior(Gamma(1, rate=1), mean=0).update([1, -3]).precision_marginal()
    Gamma(shape=2, rate=6)
    """

    def __init__(
        self,
        distribution: Gamma | Wishart,
        *,
        mean: ArrayLike,
        names: Iterable[Column] | None = None,
    ) -> None:
        if not isinstance(distribution, Gamma | Wishart):
            raise TypeError(
                f"distribution must be a Gamma or a Wishart, not {type(distribution).__name__}."
            )
        mean_array, shape = as_floats(mean, "mean"), distribution.event_shape[:1]
        if mean_array.shape not in ((), shape):
            expected = f"a number or of shape {shape}" if shape else "a number for a Gamma"
            raise ValueError(f"mean must be {expected}, not of shape {mean_array.shape}.")
        if isinstance(distribution, Gamma):
            df, matrix_argument = (
                2 * distribution.shape,
                {"inverse_scale": np.array(2 * distribution.rate)},
            )
        else:
            df, matrix_argument = distribution.df, {"scale": distribution.scale}
        names = distribution.names if names is None else names
        self._set_parameters(
            mean if mean_array.ndim else np.full(shape, mean_array),
            KNOWN_MEAN_BETA,
            df,
            names,
            **matrix_argument,
        )
        check_names(distribution.names, self.names, "distribution")

    @property
    def mode(self) -> Value:
        """The most probable precision."""
        return self._precision.mode

    def logpdf(self, precision: ArrayLike) -> Floats:
        """Return the log density of values of the precision."""
        return self._precision.logpdf(precision)

    def pdf(self, precision: ArrayLike) -> Floats:
        """Return the density of values of the precision."""
        return self._precision.pdf(precision)

    def sample(self, n: int, rng: Seed = None) -> Floats:
        """Draw `n` values of the precision."""
        return self._precision.sample(n, rng)

    def _combine_moments(self, data: Moments) -> Moments:
        return Moments(
            [KNOWN_MEAN_BETA], self._pseudo_data.means, super()._combine_moments(data).scatters
        )

    def __repr__(self) -> str:
        return format_repr(self, distribution=self._precision, mean=self.mean, names=self.names)

    @classmethod
    def _restore_state(cls, state: State) -> Self:
        return cls._restore_with_beta(state, KNOWN_MEAN_BETA)
