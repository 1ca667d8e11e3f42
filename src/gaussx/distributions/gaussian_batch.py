"""An array of Gaussians."""

import math
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from gaussx._core.arrays import Floats
from gaussx._core.checks import check_number
from gaussx._core.randomness import draw_standard_normal
from gaussx._core.simd import kernels
from gaussx._data.tables import as_reals
from gaussx.distributions._parts.batch_fitting import fit_members
from gaussx.distributions._parts.factor_stacks import (
    DiagonalFactors,
    Factors,
    parse_factors,
    require_finite,
)
from gaussx.distributions._parts.fitting import parse_strength
from gaussx.distributions.base import State, get_exclusive_argument
from gaussx.distributions.batch import Batch, broadcast_batch_shapes
from gaussx.distributions.gaussian import Gaussian


def _sum_squares(vectors: Floats) -> Floats:
    return np.asarray(np.einsum("...j,...j->...", vectors, vectors))


class GaussianBatch(Batch):
    """An array of Gaussians, each with its own mean and covariance.

    Pass exactly one of `cov`, `std`, `precision` and `cholesky`. The leading axes of the
    parameters, and of each method's argument, broadcast as in NumPy. A matrix that members share is
    factorized once. Columns are matched by position, and no covariance may be singular.

    Parameters
    ----------
    means : array-like of shape (..., D)
        The means. With one column, the last axis has length 1.
    cov : array-like of shape (..., D, D)
        The covariance matrices. A number or a vector is one diagonal for all members.
    std : float or array-like of shape (..., D) or (..., 1)
        The standard deviations of independent columns.
    precision : array-like of shape (..., D, D)
        The inverses of `cov`.
    cholesky : array-like of shape (..., D, D)
        The lower triangular factors of `cov`.

    Examples
    --------
    >>> batch = GaussianBatch([[0, 0], [3, 4]], cov=np.eye(2))
    >>> batch.mahalanobis([0, 0])
    array([0., 5.])
    """

    mean: Floats
    """The means, of shape (*batch_shape, D)."""
    _factors: Factors

    def __init__(
        self,
        means: ArrayLike,
        *,
        cov: ArrayLike | None = None,
        std: ArrayLike | None = None,
        precision: ArrayLike | None = None,
        cholesky: ArrayLike | None = None,
    ) -> None:
        form, dispersion = get_exclusive_argument(
            cov=cov, std=std, precision=precision, cholesky=cholesky
        )
        centers = np.array(as_reals(means, "means"), np.float64, order="C")
        if not (centers.ndim and centers.shape[-1]):
            raise ValueError(f"means must have shape (..., D) with D >= 1, not {centers.shape}.")
        require_finite(centers, "means")
        factors, shape = parse_factors(form, as_reals(dispersion, form), centers.shape[-1])
        shape = broadcast_batch_shapes(**{"means": centers.shape[:-1], form: shape})
        self._set_parameters(centers, factors, shape)

    def _set_parameters(self, means: Floats, factors: Factors, shape: tuple[int, ...]) -> Self:
        vars(self).update(
            mean=np.broadcast_to(means, shape + means.shape[-1:]),
            _factors=factors,
            batch_shape=shape,
            event_shape=means.shape[-1:],
        )
        return self

    @classmethod
    def _from_factors(cls, means: Floats, factors: Factors) -> Self:
        return cls.__new__(cls)._set_parameters(means, factors, means.shape[:-1])

    @classmethod
    def fit(
        cls, X: ArrayLike, *, shrinkage: float | str = 0, reg_covar: float = 0, ddof: float = 0
    ) -> Self:
        """Fit one Gaussian with a full covariance for each batch index.

        Parameters
        ----------
        X : array-like of shape (N, ..., D)
            N finite rows for each member. The arithmetic is in float64 for any dtype.
        shrinkage : float or "auto", default 0
            As for `Gaussian.fit`. "auto" chooses each member's strength separately.
        reg_covar : float, default 0
            Added to each variance, in the squared unit of X.
        ddof : float, default 0
            The covariance is multiplied by N / (N - `ddof`), before `reg_covar` is added.

        Raises
        ------
        ValueError
            If a covariance is singular. The message has its index.
        """
        values = as_reals(X, "X")
        if values.ndim < 2 or not (len(values) and values.shape[-1]):
            raise ValueError(f"X must have shape (N, ..., D) with N, D >= 1, not {values.shape}.")
        means, factors = fit_members(
            values,
            parse_strength(shrinkage),
            check_number(reg_covar, "reg_covar", minimum=0),
            check_number(ddof, "ddof", minimum=0),
        )
        return cls._from_factors(means, factors)

    def _broadcast_to_members(self, values: Floats, n_event_axes: int) -> Floats:
        return np.broadcast_to(values, self.batch_shape + self.event_shape * n_event_axes)

    @cached_property
    def std(self) -> Floats:
        """The standard deviations, of shape (*batch_shape, D)."""
        return self._broadcast_to_members(self._factors.scales, 1)

    @cached_property
    def var(self) -> Floats:
        """The variances, of shape (*batch_shape, D)."""
        return self._broadcast_to_members(self._factors.scales**2, 1)

    @cached_property
    def cholesky(self) -> Floats:
        """The lower triangular factors of `cov`."""
        return self._broadcast_to_members(self._factors.matrices, 2)

    @cached_property
    def cov(self) -> Floats:
        """The covariance matrices, of shape (*batch_shape, D, D)."""
        factors = self._factors.matrices
        return self._broadcast_to_members(factors @ factors.swapaxes(-1, -2), 2)

    def mahalanobis(self, x: ArrayLike, squared: bool = False) -> Floats:
        """Return the distances of `x` from the means (Bishop 2.44).

        Parameters
        ----------
        x : array-like of shape (..., D)
            The points, whose leading axes broadcast against `batch_shape`. For every pair of N
            rows and a 1-D batch, pass ``X[:, None]``.
        squared : bool, default False
            Return the squares of the distances.
        """
        points = self._read_points(x)
        with np.errstate(all="ignore"):
            distances = _sum_squares(self._factors.whiten_vectors(points - self.mean))
        if math.isnan(distances.max(initial=0)):
            # In a complete row, NaN results from overflow.
            distances[np.isnan(distances) & ~np.isnan(points).any(axis=-1)] = np.inf
        return (distances if squared else np.sqrt(distances))[()]

    @cached_property
    def _log_peaks(self) -> Floats:
        log_normalizer = kernels.compute_log_normalizer(math.inf, self.event_shape[0])
        return log_normalizer - self._factors.log_determinants / 2

    def logpdf(self, x: ArrayLike) -> Floats:
        """Return the log densities at `x` of shape (..., D), broadcast against `batch_shape`."""
        return self._log_peaks - 0.5 * self.mahalanobis(x, squared=True)

    def entropy(self) -> Floats:
        """Return each member's differential entropy in nats."""
        return self.event_shape[0] / 2 - self._broadcast_to_members(self._log_peaks, 0)

    def kl_divergence(self, other: "GaussianBatch | Gaussian") -> Floats:
        """Return KL(self || other) in nats (Bishop 1.113), with the batch axes broadcast."""
        if isinstance(other, Gaussian):
            kernel = other._regular_kernel
            dispersion = {"std" if kernel.diagonal else "cholesky": kernel.factors[0]}
            other = GaussianBatch(kernel.means[0], **dispersion)
        if not isinstance(other, GaussianBatch) or other.event_shape != self.event_shape:
            raise ValueError(
                f"other must be a GaussianBatch or a Gaussian with event_shape {self.event_shape}, "
                f"not a {type(other).__name__} with event_shape "
                f"{getattr(other, 'event_shape', None)}."
            )
        broadcast_batch_shapes(**{"other": other.batch_shape, "the batch": self.batch_shape})
        first, second = self._factors, other._factors
        # As for one Gaussian, every term is non-negative, so there is no cancellation.
        excess = np.ascontiguousarray((first.diagonals - second.diagonals) / second.diagonals)
        log_ratios = np.ascontiguousarray(np.log(first.diagonals / second.diagonals))
        total = -2 * kernels.compute_log_minus_excess(log_ratios, excess).sum(axis=-1)
        if isinstance(first, DiagonalFactors) and isinstance(second, DiagonalFactors):
            total += _sum_squares(excess)
        else:
            columns = np.moveaxis(first.matrices - second.matrices, -1, 0)
            total += _sum_squares(second.whiten_vectors(columns)).sum(axis=0)
        return (total + other.mahalanobis(self.mean, squared=True)) / 2  # type: ignore[no-any-return]

    def _sample(self, shape: tuple[int, ...], rng: "np.random.Generator") -> Floats:
        return self._transform_normals(draw_standard_normal(rng, shape))

    def _transform_normals(self, normals: Floats) -> Floats:
        return np.add(self._factors.transform_vectors(normals), self.mean, order="C")

    def _select_members(self, key: tuple[Any, ...]) -> Any:
        factors, means = self._factors, self.mean[(*key, slice(None))]
        if means.ndim > 1 and not factors.shape:
            return self._from_factors(means, factors)
        n_event_axes = factors.values.ndim - len(factors.shape)
        values = self._broadcast_to_members(factors.values, n_event_axes)
        dispersion: dict[str, Any] = {factors.keyword: values[key + (slice(None),) * n_event_axes]}
        return (type(self) if means.ndim > 1 else Gaussian)(means, **dispersion)

    def _get_univariate_components(self) -> tuple[Floats, Floats, Floats]:
        return np.ones(1), self.mean, self.std

    def _get_state(self) -> State:
        return {"means": self.mean, self._factors.keyword: self._factors.values}
