"""The base class of arrays of distributions, whose batch axes broadcast."""

import math
from abc import abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gaussx._core.arrays import Floats, Reals
from gaussx._core.checks import check_integer
from gaussx._core.memory import require_memory
from gaussx._core.randomness import Seed, as_generator
from gaussx._data.tables import as_reals
from gaussx.distributions._parts.blocks import compute_exp
from gaussx.distributions._parts.row_mixtures import (
    RowMixtures,
    compute_row_quantiles,
    compute_row_tails,
    require_one_column,
)
from gaussx.distributions.base import Parametric, as_probabilities


def broadcast_batch_shapes(**shapes: tuple[int, ...]) -> tuple[int, ...]:
    """Broadcast the batch shapes of some arguments, or raise an error that names them."""
    if len(distinct := set(shapes.values()) - {()}) < 2:
        return max(distinct, default=())
    try:
        return np.broadcast_shapes(*shapes.values())
    except ValueError:
        described = " and ".join(f"{shape} for {name}" for name, shape in shapes.items())
        raise ValueError(f"The batch shapes must broadcast, but they are {described}.") from None


class Batch(Parametric):
    """An immutable array of distributions of one type.

    It is indexed like a NumPy array of shape `batch_shape`. One member is an ordinary distribution.

    Attributes
    ----------
    batch_shape : tuple of int
        The shape of the array.
    event_shape : tuple of int
        The shape of one member's draw, (D,).
    """

    batch_shape: tuple[int, ...]
    event_shape: tuple[int]

    def __len__(self) -> int:
        if not self.batch_shape:
            raise TypeError("A batch with batch_shape=() has no length.")
        return self.batch_shape[0]

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, key: Any) -> Any:
        key = key if isinstance(key, tuple) else (key,)
        # An array with only the batch axes gives NumPy's errors their correct numbers.
        np.broadcast_to(False, self.batch_shape)[key]
        return self._select_members(key)

    def __repr__(self) -> str:
        return (
            f"<{type(self).__name__} of shape {self.batch_shape}, {self.event_shape[0]} column(s)>"
        )

    @abstractmethod
    def logpdf(self, x: ArrayLike) -> Floats:
        """Return the log densities at `x` of shape (..., D), broadcast against `batch_shape`."""

    def pdf(self, x: ArrayLike) -> Floats:
        """Return the densities at `x` of shape (..., D), broadcast against `batch_shape`."""
        return compute_exp(self.logpdf(x))

    def sample(self, n: int, rng: Seed = None) -> Floats:
        """Draw `n` values from each member, as an array of shape (n, *batch_shape, D)."""
        shape = (check_integer(n, "n"), *self.batch_shape, *self.event_shape)
        require_memory(3 * math.prod(shape), "A sample this large", "Use a smaller n.")
        return self._sample(shape, as_generator(rng))

    def cdf(self, x: ArrayLike) -> Floats:
        """Return P(X <= x), for numbers `x` that broadcast against `batch_shape`. D must be 1."""
        mixtures, values = self._pair_with_members(as_reals(x, "x"), "x")
        return compute_row_tails(mixtures, values.ravel(), upper=False).reshape(values.shape)[()]

    def sf(self, x: ArrayLike) -> Floats:
        """Return P(X > x), which stays accurate where ``1 - cdf(x)`` rounds to zero."""
        mixtures, values = self._pair_with_members(as_reals(x, "x"), "x")
        return compute_row_tails(mixtures, values.ravel(), upper=True).reshape(values.shape)[()]

    def ppf(self, q: ArrayLike) -> Floats:
        """Return the inverse of `cdf`, for probabilities that broadcast against `batch_shape`."""
        mixtures, values = self._pair_with_members(as_probabilities(q), "q")
        return compute_row_quantiles(mixtures, values.reshape(-1, 1)).reshape(values.shape)[()]

    def _pair_with_members(self, values: Reals, name: str) -> tuple[RowMixtures, Floats]:
        """Broadcast `values` against the batch, and return the member for each of them."""
        require_one_column(self.event_shape[0])
        shape = broadcast_batch_shapes(**{name: values.shape, "the batch": self.batch_shape})
        weights, means, stds = (
            np.broadcast_to(array, shape + array.shape[-1:]).reshape(-1, array.shape[-1])
            for array in self._get_univariate_components()
        )
        return RowMixtures(weights, means, stds), np.broadcast_to(values.astype(float), shape)

    def _read_points(self, x: ArrayLike) -> Reals:
        points = as_reals(x, "x")
        if points.shape[-1:] != self.event_shape:
            hint = " Use x[..., None] for one column." * (self.event_shape == (1,))
            raise ValueError(
                f"x must have shape (..., {self.event_shape[0]}), not {points.shape}.{hint}"
            )
        broadcast_batch_shapes(**{"x": points.shape[:-1], "the batch": self.batch_shape})
        return points

    @abstractmethod
    def _select_members(self, key: tuple[Any, ...]) -> Any:
        """Return the batch, or the single distribution, at a valid index."""

    @abstractmethod
    def _sample(self, shape: tuple[int, ...], rng: "np.random.Generator") -> Floats: ...

    @abstractmethod
    def _get_univariate_components(self) -> tuple[Floats, Floats, Floats]:
        """Return the weights, means and standard deviations, each of shape (..., K)."""
