"""The uniform distribution on an interval or a box."""

import math
from collections.abc import Iterable
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from gaussx._core.arrays import Floats, Reals
from gaussx._core.memory import require_memory
from gaussx._data.tables import as_floats
from gaussx.distributions._parts.blocks import run_in_blocks
from gaussx.distributions._parts.columns import (
    Column,
    align_parameters,
    as_points,
    find_columns,
    is_one_column,
    select_names,
)
from gaussx.distributions.base import Distribution, State, Value, make_read_only


class Uniform(Distribution):
    """The uniform distribution on a closed interval or box.

    In a `Mixture` it is a flat background, for the points that fit no other component.

    Parameters
    ----------
    lower, upper : float or array-like of shape (D,)
        The finite bounds. Two numbers make a univariate distribution, which works elementwise on
        any array. If one bound is a vector, a number applies to every column.
    names : sequence, optional
        The columns' labels; by default those of `lower`, or else of `upper`. Labeled bounds are
        matched by their labels.

    Examples
    --------
    >>> Uniform([0, 0], [2, 4]).marginal(1).mean
    2.0
    """

    lower: Value
    upper: Value
    _widths: Value

    def __init__(
        self, lower: ArrayLike, upper: ArrayLike, *, names: Iterable[Column] | None = None
    ) -> None:
        shape = as_floats(upper, "upper").shape
        if len(shape) == 1 and shape[0] and not (lower_array := as_floats(lower, "lower")).ndim:
            lower = np.full(shape, lower_array)
        low, high, labels = align_parameters(("lower", lower), ("upper", upper), names)
        if shape not in ((), low.shape):
            raise ValueError(f"upper must be a number or have shape {low.shape}, not {shape}.")
        high = np.full(low.shape, as_floats(high, "upper"))
        with np.errstate(over="ignore"):
            widths = high - low
        for invalid, requirement in (
            (widths <= 0, "lower must be below upper"),
            (widths == np.inf, "upper - lower must be finite"),
        ):
            if invalid.any():
                j = int(invalid.argmax())
                location = f" in column {labels[j] if labels else j!r}" if low.ndim else ""
                raise ValueError(
                    f"{requirement}, but they are {low.flat[j]} and {high.flat[j]}{location}."
                )
        vars(self).update(event_shape=low.shape, names=labels)
        vars(self).update(
            lower=self._to_public_value(low),
            upper=self._to_public_value(high),
            _widths=self._to_public_value(widths),
        )

    def _to_public_value(self, values: Value) -> Value:
        return make_read_only(values) if self.event_shape else float(values)

    @cached_property
    def mean(self) -> Value:
        """The center."""
        return self._to_public_value(self.lower + self._widths / 2)

    @cached_property
    def std(self) -> Value:
        """The standard deviation of each column."""
        return self._to_public_value(self._widths / math.sqrt(12))

    @cached_property
    def var(self) -> Value:
        """The variance of each column."""
        with np.errstate(over="ignore"):
            return self._to_public_value(self._widths / 12 * self._widths)

    @cached_property
    def cov(self) -> Value:
        """The (D, D) covariance matrix, which is diagonal, or the variance if univariate."""
        require_memory(np.size(self.var) ** 2, "cov", "Use var.")
        return make_read_only(np.diag(self.var)) if self.event_shape else self.var

    def entropy(self) -> float:
        """Return the differential entropy in nats, which is the log of the volume."""
        return float(np.log(self._widths).sum())

    def modes(self) -> Floats:
        """Return an array of shape (0, *event_shape), since a flat density has no peak."""
        return np.empty((0, *self.event_shape))

    def logpdf(self, x: ArrayLike, *, marginalize: bool = False) -> Floats:
        """Return the log density. The support includes the bounds.

        Parameters
        ----------
        x : array-like of shape (..., D), or of any shape if univariate
            The points.
        marginalize : bool, default False
            Score a point that has missing values on its other columns. Otherwise it gets NaN.

        Returns
        -------
        ndarray of shape (...)
        """
        points = as_points(x, self.event_shape, self.names)
        out = np.empty(points.shape[:-1] if self.event_shape else points.shape)
        rows, flat_out = points.reshape(-1, np.size(self.lower)), out.reshape(-1)

        def fill_block(block: slice) -> None:
            flat_out[block] = self._compute_log_densities(rows[block], marginalize)

        run_in_blocks(fill_block, len(rows), 2e-9 * rows.shape[1], rows.shape[1])
        return out[()]

    def _compute_log_densities(self, rows: Reals, marginalize: bool) -> Floats:
        # NumPy reduces over a short axis many times faster if it is not the contiguous one.
        rows = np.asfortranarray(rows, np.float64)
        outside = ((rows < self.lower) | (rows > self.upper)).any(axis=1)
        log_densities = np.full(len(rows), -self.entropy())
        if (missing := np.isnan(rows)).any():
            incomplete = missing.any(axis=1)
            log_widths = np.log(np.atleast_1d(self._widths))
            log_densities[incomplete] = (
                ~missing[incomplete] @ -log_widths if marginalize else np.nan
            )
            outside &= marginalize | ~incomplete
        log_densities[outside] = -np.inf
        return log_densities

    def marginal(self, columns: Column | Iterable[Column]) -> Self:
        """Return the distribution of some of the columns.

        Parameters
        ----------
        columns : position, label or a list of them
            One column gives a univariate distribution; a list gives a multivariate one, with the
            columns in that order.
        """
        lower, upper = np.atleast_1d(self.lower, self.upper)
        indices = find_columns(columns, len(lower), self.names)
        if is_one_column(columns, self.names):
            return type(self)(lower[indices[0]], upper[indices[0]])
        return type(self)(lower[indices], upper[indices], names=select_names(self.names, indices))

    def _sample(self, n: int, rng: "np.random.Generator") -> Floats:
        return self._clip_to_support(self.lower + self._widths * rng.random((n, *self.event_shape)))

    def _clip_to_support(self, x: Floats) -> Floats:
        return np.asarray(np.clip(x, self.lower, self.upper))

    def _cdf(self, x: Floats) -> Floats:
        return np.asarray((self._clip_to_support(x) - self.lower) / self._widths)

    def _sf(self, x: Floats) -> Floats:
        return np.asarray((self.upper - self._clip_to_support(x)) / self._widths)

    def _ppf(self, q: Floats) -> Floats:
        from_lower, from_upper = self.lower + q * self._widths, self.upper - (1 - q) * self._widths
        return np.asarray(np.where(q < 0.5, from_lower, from_upper))

    def _compute_extreme_log_tail(self, x: Floats, upper: bool) -> Floats:
        lengths = np.abs(self._clip_to_support(x) - (self.upper if upper else self.lower))
        return np.asarray(np.log(lengths) - self.entropy())

    def _compute_partial_mean(self, x: Floats, tail_masses: Floats, upper: bool) -> Floats:
        tails, bound = (self._sf(x), self.upper) if upper else (self._cdf(x), self.lower)
        return np.asarray(tails / tail_masses * (self._clip_to_support(x) / 2 + bound / 2))

    def _compute_probability(self, lower: Floats, upper: Floats) -> Floats:
        masses: Floats = (
            self._clip_to_support(upper) - self._clip_to_support(lower)
        ) / self._widths
        return masses.prod(axis=1) if self.event_shape else masses

    def _create_grid_points(self, _: Floats) -> Floats:
        """Return each bound and the adjacent float outside it."""
        bounds = [self.lower, self.upper]
        return np.append(bounds, np.nextafter(bounds, [-np.inf, np.inf]))

    def _compute_logpdf_derivatives(self, x: Floats) -> tuple[Floats, Floats]:
        """Return the first two derivatives of the log density."""
        return np.zeros(len(x)), np.zeros(len(x))

    def _compute_gradient(self, points: Floats) -> Floats:
        return np.where(np.isfinite(self.logpdf(points)), np.zeros_like(points.T), np.nan).T

    def _get_state(self) -> State:
        return {"lower": self.lower, "upper": self.upper, "names": self.names}
