"""The product of von Mises distributions: a component of a multivariate mixture of angles."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from gaussx._core.arrays import Floats
from gaussx._data.tables import as_floats
from gaussx.distributions._parts.angles import TWO_PI
from gaussx.distributions._parts.columns import Column, as_points, find_columns, is_one_column
from gaussx.distributions.base import Distribution, State, make_read_only
from gaussx.distributions.von_mises import VonMises


class VonMisesProduct(Distribution):
    """Independent von Mises distributions, one for each column.

    Parameters
    ----------
    mean, kappa : array-like of shape (D,)
        Each column's mean direction and concentration.
    period : float or array-like of shape (D,), default 2 pi
        The period of all columns or of each. Equal periods are stored as one number.

    Attributes
    ----------
    factors : tuple of VonMises
        The columns' distributions.
    """

    mean: Floats
    kappa: Floats
    period: float | Floats
    factors: tuple[VonMises, ...]

    def __init__(self, mean: ArrayLike, kappa: ArrayLike, period: ArrayLike = TWO_PI) -> None:
        means, kappas = as_floats(mean, "mean"), as_floats(kappa, "kappa")
        if means.ndim != 1 or not means.size or kappas.shape != means.shape:
            raise ValueError(
                f"mean and kappa must be vectors of one length, not of shapes {means.shape} and "
                f"{kappas.shape}."
            )
        periods = as_floats(period, "period")
        if periods.shape not in ((), means.shape):
            raise ValueError(
                f"period must be a number or have shape {means.shape}, not {periods.shape}."
            )
        periods = np.full(means.shape, periods)
        factors = tuple(VonMises(*column) for column in zip(means, kappas, periods, strict=True))
        vars(self).update(
            mean=make_read_only(means),
            kappa=make_read_only(kappas),
            period=make_read_only(periods) if np.ptp(periods) else factors[0].period,
            factors=factors,
            event_shape=means.shape,
        )

    @property
    def mode(self) -> Floats:
        """The point of highest density."""
        return self.mean

    def logpdf(self, x: ArrayLike) -> Floats:
        """Return the log density at `x`, of shape (..., D)."""
        angles = as_points(x, self.event_shape, None)
        return np.asarray(
            sum(factor.logpdf(angles[..., j]) for j, factor in enumerate(self.factors))
        )

    def entropy(self) -> float:
        """Return the differential entropy in nats."""
        return sum(factor.entropy() for factor in self.factors)

    def marginal(self, columns: Column | Iterable[Column]) -> "VonMises | VonMisesProduct":
        """Return the `VonMises` of one column, or the product over a list of columns."""
        indices = find_columns(columns, len(self.factors), None)
        if is_one_column(columns):
            return self.factors[indices[0]]
        periods = [self.factors[j].period for j in indices]
        return VonMisesProduct(self.mean[indices], self.kappa[indices], periods)

    def _compute_probability(self, lower: Floats, upper: Floats) -> Floats:
        arcs = zip(self.factors, lower.T, upper.T, strict=True)
        return np.asarray(
            np.prod([factor._compute_probability(*bounds) for factor, *bounds in arcs], axis=0)
        )

    def _compute_gradient(self, points: Floats) -> Floats:
        pairs = zip(self.factors, points.T, strict=True)
        return np.column_stack([factor._compute_gradient(angles) for factor, angles in pairs])

    def _sample(self, n: int, rng: "np.random.Generator") -> Floats:
        return np.column_stack([factor._sample(n, rng) for factor in self.factors])

    def _get_state(self) -> State:
        return {"mean": self.mean, "kappa": self.kappa, "period": self.period}
