"""The moments of a batch of mixtures, from those of their components (Bishop 9.49, 9.50)."""

from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np

from gaussx._core.arrays import Floats
from gaussx._core.memory import require_memory
from gaussx._core.moments import compute_outer_products
from gaussx.distributions.base import make_read_only


class MixtureMoments(ABC):
    """Mixtures of K components in D columns, along any number of batch axes."""

    @property
    @abstractmethod
    def weights(self) -> Floats:
        """The components' probabilities, of shape (..., K)."""

    @abstractmethod
    def _get_component_means(self) -> Floats:
        """Return an array of shape (..., K, D)."""

    @abstractmethod
    def _get_component_variances(self) -> Floats:
        """Return an array that broadcasts to (..., K, D)."""

    @abstractmethod
    def _get_component_covariances(self, k: int) -> Floats:
        """Return an array that broadcasts to (..., D, D)."""

    @cached_property
    def mean(self) -> Floats:
        """The means, of shape (..., D)."""
        return make_read_only(self._compute_means())

    def _compute_means(self) -> Floats:
        return self._compute_weighted_mean(self._get_component_means())

    @cached_property
    def var(self) -> Floats:
        """The variances, of shape (..., D)."""
        squares = self._get_component_means() - self.mean[..., None, :]
        squares *= squares
        squares += self._get_component_variances()
        return make_read_only(self._compute_weighted_mean(squares))

    @cached_property
    def std(self) -> Floats:
        """The standard deviations, of shape (..., D)."""
        return make_read_only(np.sqrt(self.var))

    @cached_property
    def cov(self) -> Floats:
        """The covariance matrices, of shape (..., D, D)."""
        means, n_columns = self._get_component_means(), self.mean.shape[-1]
        require_memory(3 * self.mean.size * n_columns, "cov", "Use var, or fewer rows.")
        total = np.zeros((*self.mean.shape, n_columns))
        for k in range(self.weights.shape[-1]):
            weights = self.weights[..., k, None, None]
            with np.errstate(invalid="ignore"):
                between = compute_outer_products(means[..., k, :] - self.mean, diagonal=False)
                second_moments = self._get_component_covariances(k) + between
                total += np.where(weights > 0, weights * second_moments, 0)
        return make_read_only(total)

    def _compute_weighted_mean(self, values: Floats) -> Floats:
        if values.shape[-2] == 1:
            return values[..., 0, :]
        average: Floats = np.einsum("...k,...km->...m", self.weights, values)
        if np.isnan(average).any():
            # Ignore the undefined moments of zero-weight components.
            values = np.where(self.weights[..., None] > 0, values, 0)
            average = np.einsum("...k,...km->...m", self.weights, values)
        return average
