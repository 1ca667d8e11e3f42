"""The base class of all distributions."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NoReturn, Self, TypeAlias

import numpy as np
import scipy
from numpy.typing import ArrayLike

from gaussx._core.arrays import Floats, Reals
from gaussx._core.checks import check_choice, check_integer
from gaussx._core.memory import require_memory
from gaussx._core.randomness import Seed, as_generator
from gaussx._core.special import replace_where
from gaussx._data.alignment import align_labels
from gaussx._data.tables import Names, as_reals, check_names, get_column_names
from gaussx.distributions._parts.blocks import compute_exp, map_elements, run_in_blocks
from gaussx.distributions._parts.columns import as_points
from gaussx.distributions._parts.covariance_validation import ensure_positive_definite
from gaussx.distributions._parts.draws import (
    MIN_BLOCK_DRAWS,
    get_draws_per_block,
    run_seeded_blocks,
)
from gaussx.distributions._parts.expectation import (
    Function,
    evaluate_function,
    integrate_over_scores,
)
from gaussx.distributions._parts.states import (
    create_comparison_key,
    format_items,
    format_labeled_value,
)

Value: TypeAlias = Any
"""A float for a univariate distribution, and otherwise a read-only array."""
State: TypeAlias = dict[str, Any]

_UNDERFLOW_THRESHOLD = 1e-290
"""A tail below this may be a sum of subnormal terms, so its log is computed directly."""


def make_read_only(values: Floats) -> Floats:
    """Mark `values` as read-only, and return it."""
    values.setflags(write=False)
    return values


def as_probabilities(q: ArrayLike) -> Reals:
    """Convert `q` to an array, and check that each value is in [0, 1] or NaN."""
    values = as_reals(q, "q")
    in_range = values.size and values.min() >= 0 and values.max() <= 1
    if not in_range and (out_of_range := (values < 0) | (values > 1)).any():
        raise ValueError(f"q must hold probabilities from 0 to 1, not {values[out_of_range][0]}.")
    return values


def get_exclusive_argument(**options: Any) -> tuple[str, Any]:
    """Return the name and value of the one keyword argument that is not None."""
    provided = [option for option in options.items() if option[1] is not None]
    if len(provided) != 1:
        keywords = ", ".join(f"{name}=" for name in options)
        raise TypeError(f"Pass exactly one of {keywords}; got {len(provided)}.")
    return provided[0]


class Immutable:
    """An object whose attributes are set once, through `vars(self)`."""

    def __setattr__(self, name: str, value: object) -> NoReturn:
        self.__delattr__(name)

    def __delattr__(self, name: str) -> NoReturn:
        raise AttributeError(
            f"{type(self).__name__} is immutable. Create a new instance to change {name}."
        )


class ValueObject(Immutable, ABC):
    """An immutable object that is compared and hashed by its state."""

    @abstractmethod
    def _get_state(self) -> State:
        """Return the values that rebuild this object bit for bit."""

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, ValueObject):
            return NotImplemented
        return type(self) is type(other) and create_comparison_key(
            self._get_state()
        ) == create_comparison_key(other._get_state())

    def __hash__(self) -> int:
        return hash(create_comparison_key(self._get_state()))


class Parametric(ValueObject):
    """A value object whose state is its constructor arguments, by which it is also pickled."""

    @classmethod
    def _from_state(cls, state: State) -> Self:
        return cls(**ensure_positive_definite(state))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self)._from_state, (self._get_state(),)

    # skops does not call the function that `__reduce__` names, and uses this pair.
    def __getstate__(self) -> State:
        return self._get_state()

    def __setstate__(self, state: State) -> None:
        vars(self).update(vars(self._from_state(state)))


class Distribution(Parametric):
    """An immutable probability distribution.

    Two distributions are equal, with equal hashes, if they have the same type and the same
    parameters in the same form.

    Attributes
    ----------
    event_shape : tuple of int
        The shape of one draw: () if univariate, (D,) if multivariate, (D, D) for a Wishart.
    names : tuple or None
        The columns' labels, which may be of any type.
    """

    event_shape: tuple[int, ...] = ()
    names: Names = None
    _accepts_floats = False
    """True if `_cdf`, `_sf` and `_ppf` accept a float, which is several times faster."""
    _is_degenerate_peak = False
    """True if the peak is infinite or below float resolution, and so a mode of any mixture."""
    _is_discontinuous_at_mode = False
    """True if the density is discontinuous at the mode, and zero below it."""

    @abstractmethod
    def logpdf(self, x: ArrayLike) -> Floats:
        """Return the log density at `x`, whose last axes must be `event_shape`."""

    def pdf(self, x: ArrayLike) -> Floats:
        """Return the density at `x`, whose last axes must be `event_shape`."""
        return compute_exp(self.logpdf(x))

    def logpdf_gradient(self, x: ArrayLike) -> Floats:
        """Return the gradient of `logpdf` with respect to `x`, which is also called the score.

        It has the shape of `x`, and is NaN outside the support. Draws must not be matrices.
        """
        if len(shape := self.event_shape) > 1:
            raise TypeError(
                f"logpdf_gradient requires scalar or vector draws, but event_shape is {shape}."
            )
        points = as_points(x, shape, self.names).astype(np.float64, copy=False)
        with np.errstate(all="ignore"):
            return self._compute_gradient(points.reshape(-1, *shape)).reshape(points.shape)[()]

    def _compute_gradient(self, points: Floats) -> Floats:
        """Return the gradient of the log density at `points`, of shape (N, *event_shape)."""
        raise NotImplementedError

    def expect(self, function: Function, n: int = 2**16, rng: Seed = 0) -> Value:
        """Return the expected value of a function of a draw.

        With one column it is computed by adaptive quadrature, to about 10 digits. Otherwise it is
        a mean over `n` draws from each component, whose standard error is the function's standard
        deviation over sqrt(n). Gaussian and Student-t draws are quasi-random, which is usually
        far more accurate.

        Parameters
        ----------
        function : callable
            Maps points of shape (N, *event_shape) to results of shape (N, ...).
        n : int, default 65536
            The number of draws. Quasi-random draws round it up to a power of two.
        rng : int, numpy.random.Generator or None, default 0
            The seed or source of randomness.

        Returns
        -------
        float, or ndarray of the shape of one result

        Warns
        -----
        ConvergenceWarning
            If the quadrature does not converge, as for the mean of a Cauchy distribution.
        """
        if not callable(function):
            raise TypeError(f"function must be callable, not {function!r}.")
        n = self._check_sample_size(check_integer(n, "n", minimum=1))
        return np.asarray(self._compute_expectation(function, n, as_generator(rng)))[()]

    def _compute_expectation(self, function: Function, n: int, rng: "np.random.Generator") -> Value:
        if (shape := self.event_shape) not in ((), (1,)):
            return evaluate_function(function, self._draw_integration_points(n, rng)).mean(axis=0)
        return integrate_over_scores(
            lambda z: evaluate_function(function, self._transform_scores(z).reshape(-1, *shape))
        )

    def _draw_integration_points(self, n: int, rng: "np.random.Generator") -> Floats:
        return self.sample(n, rng)

    def _transform_scores(self, z_scores: Floats) -> Floats:
        """Return the quantiles at the probabilities of standard normal `z_scores`."""
        return self._ppf(scipy.special.ndtr(z_scores))

    def sample(self, n: int, rng: Seed = None) -> Floats:
        """Draw independent values.

        Parameters
        ----------
        n : int
            The number of draws.
        rng : int, numpy.random.Generator or None
            The seed or source of randomness.

        Returns
        -------
        ndarray of shape (n, *event_shape)
        """
        if type(n) is int and 0 <= n < MIN_BLOCK_DRAWS and type(rng) is np.random.Generator:
            return self._sample(n, rng)
        return self._sample_in_blocks(self._check_sample_size(n), as_generator(rng))

    def _sample_in_blocks(self, n: int, rng: "np.random.Generator") -> Floats:
        if n <= (block_size := get_draws_per_block(self.event_shape)):
            return self._sample(n, rng)
        out = np.empty((n, *self.event_shape))

        def fill_block(block: slice, block_rng: "np.random.Generator") -> None:
            out[block] = self._sample(block.stop - block.start, block_rng)

        run_seeded_blocks(fill_block, n, block_size, rng)
        return out

    @abstractmethod
    def entropy(self) -> float:
        """Return the differential entropy in nats."""

    def cdf(self, x: ArrayLike) -> Floats:
        """Return P(X <= x) for each element of `x`. The distribution must have one column."""
        return self._apply_elementwise(self._cdf, x)

    def sf(self, x: ArrayLike) -> Floats:
        """Return P(X > x), which stays accurate where ``1 - cdf(x)`` rounds to zero."""
        return self._apply_elementwise(self._sf, x)

    def ppf(self, q: ArrayLike) -> Floats:
        """Return the quantile for each probability in `q`: the inverse of `cdf`."""
        is_valid_float = isinstance(q, float) and 0 <= q <= 1
        return self._apply_elementwise(self._ppf, q if is_valid_float else as_probabilities(q))

    def logcdf(self, x: ArrayLike) -> Floats:
        """Return log P(X <= x), which stays accurate where `cdf` underflows or rounds to one."""
        return self._apply_to_column(lambda x: self._compute_log_tail(x, upper=False), x)

    def logsf(self, x: ArrayLike) -> Floats:
        """Return log P(X > x), which stays accurate where `sf` underflows or rounds to one."""
        return self._apply_to_column(lambda x: self._compute_log_tail(x, upper=True), x)

    def tail_mean(self, q: ArrayLike, tail: str = "lower") -> Floats:
        """Return the mean of the values beyond the quantile ``ppf(q)``: the expected shortfall.

        Parameters
        ----------
        q : float or array-like
            The probability below the quantile, for either tail.
        tail : {"lower", "upper"}, default "lower"
            Average what lies below the quantile, or above it. The worst 5% are ``tail_mean(0.05)``
            of returns, and ``tail_mean(0.95, "upper")`` of losses.

        Returns
        -------
        ndarray of the shape of `q`
            It is infinite for a tail that is too heavy to have a mean.
        """
        upper = check_choice(tail, "tail", ("lower", "upper")) == "upper"
        return self._apply_to_column(
            lambda q: self._compute_tail_mean(q, upper), as_probabilities(q)
        )

    def probability(self, lower: ArrayLike, upper: ArrayLike) -> Floats:
        """Return P(lower < X <= upper), for an interval, a box or an arc.

        Intervals and arcs keep about 11 significant digits, even in extreme tails, and boxes
        with two bounded columns about 8. Narrow intervals lose no accuracy. With more bounded
        columns, seeded quasi-Monte Carlo integration reduces the estimated error below both 1e-5
        and 0.1% of the result, or a warning reports the error.

        Parameters
        ----------
        lower, upper : array-like of shape (..., D), or of any shape if univariate
            The bounds, which broadcast and may be infinite. A number applies to every column. An
            arc runs upwards from `lower`, and wraps around if `upper` is smaller.

        Returns
        -------
        ndarray of shape (...)
        """
        if len(shape := self.event_shape) > 1:
            raise TypeError(
                f"probability requires scalar or vector draws, but event_shape is {shape}."
            )
        low, high = self._parse_bound(lower, "lower"), self._parse_bound(upper, "upper")
        if low.shape != high.shape:
            low, high = np.broadcast_arrays(low, high)
        out = np.empty(low.shape[: low.ndim - len(shape)])
        low, high, flat_out = low.reshape(-1, *shape), high.reshape(-1, *shape), out.reshape(-1)
        if hasattr(getattr(self, "components", [self])[0], "period"):
            if ((np.isinf(low) | np.isinf(high)) & ~((low == -np.inf) & (high == np.inf))).any():
                raise ValueError(
                    "lower or upper is infinite, but an arc requires finite bounds, or lower=-inf "
                    "and upper=inf for a full period."
                )
        elif np.count_nonzero(invalid := low > high):
            raise ValueError(
                f"lower must not exceed upper, but {low[invalid][0]} > {high[invalid][0]}."
            )

        def fill_block(block: slice) -> None:
            flat_out[block] = self._compute_probability(low[block], high[block])

        run_in_blocks(fill_block, len(flat_out), 6e-8, 128 if shape else 1)
        return out[()]

    def modes(self) -> Floats:
        """Return the local maxima of the density, highest first, of shape (M, *event_shape)."""
        return np.array([self.mode])  # type: ignore[attr-defined]

    def boundaries(self) -> Floats:
        """Return the points at which the most probable component changes, in ascending order.

        The distribution must have one column. Only a mixture has any such points.
        """
        if self.event_shape not in ((), (1,)):
            self._raise_not_univariate_error("boundaries need")
        return np.empty(0)

    def _parse_bound(self, bound: ArrayLike, name: str) -> Floats:
        if self.event_shape and not np.ndim(bound):
            bound = np.full(self.event_shape, as_reals(bound, name))
        elif self.names:
            bound = align_labels(bound, self.names, name)
        return as_points(bound, self.event_shape, self.names, name).astype(np.float64, copy=False)

    def _compute_log_tail(self, x: Floats, upper: bool) -> Floats:
        compute_tail, compute_complement = (self._sf, self._cdf) if upper else (self._cdf, self._sf)
        tails = compute_tail(x)
        log_tails = replace_where(
            np.log(tails), tails > 0.99, lambda x: np.log1p(0 - compute_complement(x)), x
        )
        return replace_where(
            log_tails,
            tails < _UNDERFLOW_THRESHOLD,
            lambda x: self._compute_extreme_log_tail(x, upper),
            x,
        )

    def _compute_tail_mean(self, q: Floats, upper: bool) -> Floats:
        x, tail_masses = self._ppf(q), 1 - q if upper else q
        means = self._compute_partial_mean(x, tail_masses, upper)
        # Correct for the rounding of x: assign the missing or excess tail mass to x itself.
        mass_error = replace_where(
            q - self._cdf(x), q > 0.5, lambda x, q: self._sf(x) - (1 - q), x, q
        )
        means += np.where(mass_error == 0, 0, x * (mass_error / tail_masses)) * (-1 if upper else 1)
        means = np.where((tail_masses == 0) | np.isinf(x) & (tail_masses < 0.5), x, means)
        return np.where(tail_masses == 1, self.mean, means)  # type: ignore[attr-defined]

    def _compute_extreme_log_tail(self, x: Floats, upper: bool) -> Floats:
        """Return the log of a tail that underflows."""
        self._raise_not_univariate_error()

    def _compute_partial_mean(self, x: Floats, tail_masses: Floats, upper: bool) -> Floats:
        """Return the integral of t pdf(t) beyond `x`, over `tail_masses`, avoiding underflow."""
        raise TypeError("tail_mean is undefined for angles, which have no tails. Use probability.")

    def _compute_probability(self, lower: Floats, upper: Floats) -> Floats:
        self._raise_not_univariate_error()

    def _apply_elementwise(self, function: Callable[[Any], Floats], x: ArrayLike) -> Floats:
        if self._accepts_floats and isinstance(x, float) and not self.event_shape:
            return function(float(x))[()]
        return self._apply_to_column(function, x)

    def _apply_to_column(self, function: Callable[[Floats], Floats], x: ArrayLike) -> Floats:
        if self.event_shape not in ((), (1,)):
            self._raise_not_univariate_error()
        if self.names and function != self._ppf:
            check_names(get_column_names(x), self.names, "x")
        return map_elements(function, as_reals(x, "x"), 3e-8)

    def _raise_not_univariate_error(self, subject: str = "cdf, sf and ppf need") -> NoReturn:
        hint = " Call marginal(column) first." * (
            len(self.event_shape) == 1 and hasattr(self, "marginal")
        )
        raise ValueError(
            f"{subject} a univariate distribution, but this {type(self).__name__} has "
            f"draws of shape {self.event_shape}.{hint}"
        )

    def _check_other(self, other: Any, expected_type: "type[Distribution]") -> None:
        """Check that `other` is a distribution of the same columns."""
        if not isinstance(other, expected_type) or other.event_shape != self.event_shape:
            raise ValueError(
                f"other must be a {expected_type.__name__} with event_shape "
                f"{self.event_shape}, not a {type(other).__name__} with event_shape "
                f"{getattr(other, 'event_shape', None)}."
            )
        check_names(other.names, self.names, "other")

    def _check_sample_size(self, n: int) -> int:
        n = check_integer(n, "n")
        require_memory(n * math.prod(self.event_shape), "A sample this large", "Use a smaller n.")
        return n

    def _cdf(self, x: Floats) -> Floats:
        self._raise_not_univariate_error()

    def _sf(self, x: Floats) -> Floats:
        self._raise_not_univariate_error()

    def _ppf(self, q: Floats) -> Floats:
        self._raise_not_univariate_error()

    @abstractmethod
    def _sample(self, n: int, rng: "np.random.Generator") -> Floats: ...

    def __repr__(self) -> str:
        state = self._get_state()
        arguments = [
            format_labeled_value(f"{key}=", value)
            for key, value in state.items()
            if value is not None
        ]
        return format_items(f"{type(self).__name__}(", arguments, ")")
