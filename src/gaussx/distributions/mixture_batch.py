"""An array of Gaussian mixtures."""

import math
from typing import Any

import numpy as np
import scipy
from numpy.typing import ArrayLike

from gaussx._core.arrays import Floats
from gaussx._core.checks import check_instance, check_integer
from gaussx._core.randomness import Seed, as_generator, draw_standard_normal
from gaussx._core.scoring import Output
from gaussx._data.tables import as_floats, normalize_probabilities
from gaussx.distributions._parts.draws import draw_labels
from gaussx.distributions._parts.factor_stacks import format_index
from gaussx.distributions._parts.mixture_moments import MixtureMoments
from gaussx.distributions._parts.mixture_operations import score_log_densities
from gaussx.distributions.base import State
from gaussx.distributions.batch import Batch, broadcast_batch_shapes
from gaussx.distributions.gaussian_batch import GaussianBatch
from gaussx.distributions.mixture import Mixture

_BLOCK_CELLS = 1 << 20
"""The values that `entropy` holds at a time."""
_ROUNDING_TOLERANCE = 1e-13
"""Weights whose sum is this close to 1 are not rescaled, so that copies are exact."""


class MixtureBatch(Batch, MixtureMoments):
    """An array of mixtures of K Gaussians, such as a mixture density network predicts.

    Parameters
    ----------
    weights : array-like of shape (..., K)
        The mixing probabilities, which sum to one along the last axis, up to rounding.
    components : GaussianBatch
        Its last batch axis indexes the K components. The others broadcast against `weights`.

    Examples
    --------
    >>> components = GaussianBatch([[0], [4]], std=1)
    >>> MixtureBatch([[0.5, 0.5], [0.25, 0.75]], components).mean
    array([[2.],
           [3.]])
    """

    components: GaussianBatch
    """The components, with the batch shape (*batch_shape, K)."""
    _weights: Floats

    def __init__(self, weights: ArrayLike, components: GaussianBatch) -> None:
        probabilities = as_floats(weights, "weights")
        shape = check_instance(components, "components", GaussianBatch).batch_shape
        if not (shape and shape[-1]) or probabilities.shape[-1:] != shape[-1:]:
            raise ValueError(
                "The last axis of weights and the last batch axis of components must have one "
                f"length K >= 1, but their shapes are {probabilities.shape} and {shape}."
            )
        shape = broadcast_batch_shapes(weights=probabilities.shape, components=shape)
        means = np.broadcast_to(components.mean, shape + components.event_shape)
        vars(self).update(
            _weights=np.broadcast_to(_normalize_weights(probabilities), shape),
            components=GaussianBatch._from_factors(means, components._factors),
            batch_shape=shape[:-1],
            event_shape=components.event_shape,
        )

    @property
    def weights(self) -> Floats:
        """The components' probabilities, of shape (*batch_shape, K)."""
        return self._weights

    def logpdf(self, x: ArrayLike) -> Floats:
        """Return the log densities at `x` of shape (..., D), broadcast against `batch_shape`."""
        return self._score_points(x, Output.LOG_DENSITIES)[()]

    def responsibilities(self, x: ArrayLike) -> Floats:
        """Return the probability of each component given `x` (Bishop 2.192), of shape (..., K)."""
        return self._score_points(x, Output.RESPONSIBILITIES)

    def mahalanobis(self, x: ArrayLike, squared: bool = False) -> Floats:
        """Return the distance of `x` from each component, or its square, of shape (..., K)."""
        return self.components.mahalanobis(self._read_points(x)[..., None, :], squared)

    def _score_points(self, x: ArrayLike, output: Output) -> Floats:
        log_densities = self.components.logpdf(self._read_points(x)[..., None, :])
        weights, by_component = (
            np.ascontiguousarray(values.reshape(-1, values.shape[-1]).T)
            for values in np.broadcast_arrays(self.weights, log_densities)
        )
        scores = score_log_densities(weights, np.where(weights > 0, by_component, -np.inf), output)
        return scores.reshape(log_densities.shape[:-1] + scores.shape[1:])

    def entropy(self, n: int = 1000, rng: Seed = 0) -> Floats:
        """Estimate each member's differential entropy in nats, as `Mixture.entropy` does.

        With `n` draws for each member, the standard error is below log(K) / sqrt(n).
        """
        n, rng = check_integer(n, "n", minimum=1), as_generator(rng)
        block_size = math.ceil(_BLOCK_CELLS / max(self.components.mean.size, 1))
        overlap = np.zeros(self.batch_shape)
        for start in range(0, n, block_size):
            responsibilities = self.responsibilities(self.sample(min(block_size, n - start), rng))
            overlap += scipy.special.entr(responsibilities).sum(axis=(0, -1)) / n
        separated = self.weights * self.components.entropy() + scipy.special.entr(self.weights)
        return np.subtract(separated.sum(axis=-1), overlap)  # type: ignore[no-any-return]

    def _sample(self, shape: tuple[int, ...], rng: "np.random.Generator") -> Floats:
        labels = draw_labels(self.weights, shape[:-1], rng)[..., None, None]
        normals = draw_standard_normal(rng, shape)[..., None, :]
        draws = self.components._transform_normals(normals.repeat(self.weights.shape[-1], axis=-2))
        return np.take_along_axis(draws, labels, axis=-2)[..., 0, :]

    def _select_members(self, key: tuple[Any, ...]) -> Any:
        key = (*key, slice(None))
        weights = self.weights[key]
        return (type(self) if weights.ndim > 1 else Mixture)(weights, self.components[key])

    def _get_component_means(self) -> Floats:
        return self.components.mean

    def _get_component_variances(self) -> Floats:
        return self.components.var

    def _get_component_covariances(self, k: int) -> Floats:
        return self.components.cov[..., k, :, :]

    def _get_univariate_components(self) -> tuple[Floats, Floats, Floats]:
        return self.weights, self.components.mean[..., 0], self.components.std[..., 0]

    def _get_state(self) -> State:
        return {"weights": self.weights, "components": self.components}


def _normalize_weights(weights: Floats) -> Floats:
    """Validate the member whose weights are furthest from valid, and rescale all of them."""
    totals = weights.sum(axis=-1, keepdims=True)
    errors = np.abs(totals - 1)
    if weights.size:
        n_components = weights.shape[-1]
        index = int(weights.argmin() // n_components if weights.min() < 0 else errors.argmax())
        name = f"weights{format_index(index, weights.shape[:-1])}"
        normalize_probabilities(weights.reshape(-1, n_components)[index], name)
    return weights / np.where(errors > _ROUNDING_TOLERANCE, totals, 1)
