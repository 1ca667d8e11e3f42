"""The Gaussian distribution."""

import math
from collections.abc import Iterable
from functools import cached_property
from typing import Any, ClassVar, Never, Self, cast

import numpy as np
from numpy import ndarray
from numpy.typing import ArrayLike

from gaussx._core.arrays import Floats
from gaussx._core.checks import check_number
from gaussx._core.moments import get_diagonals, to_dense
from gaussx._core.simd import Rows, kernels
from gaussx._data.alignment import align_labels
from gaussx._data.support import read_support
from gaussx._data.tables import as_floats
from gaussx._em.families.structures import LOW_RANK, Structure
from gaussx.distributions._parts.columns import Column
from gaussx.distributions._parts.distances import (
    compute_bhattacharyya_distance,
    compute_wasserstein_distance,
)
from gaussx.distributions._parts.factor_analysis import fit_factor_analyzer, parse_rank
from gaussx.distributions._parts.fitting import fit_gaussian, open_data, parse_strength
from gaussx.distributions.base import State, Value, get_exclusive_argument
from gaussx.distributions.elliptical import Elliptical

_UNIVARIATE_STRUCTURE = Structure("VVI")
_FAST_PATH_MAX_CELLS = 1 << 14
"""Up to this X.size, the overhead of the general fit exceeds the cost of the arithmetic."""


class Gaussian(Elliptical):
    """The Gaussian, or normal, distribution (Bishop 2.42, 2.43).

    Pass exactly one of `cov`, `std`, `precision` and `cholesky`, or `loadings` with
    `noise_variances`. A number applies to every column and a vector is a diagonal; neither is
    expanded to a matrix unless you request one. A singular covariance supports every operation
    that needs no density. Labeled parameters are matched by their labels.

    Parameters
    ----------
    mean : float or array-like of shape (D,)
        A number makes a univariate distribution, which works elementwise on any array.
    cov : float or array-like of shape (D,) or (D, D)
        The variance, variances or covariance matrix.
    std : float or array-like of shape (D,)
        The standard deviations of independent columns.
    precision : float or array-like of shape (D,) or (D, D)
        The inverse of `cov`.
    cholesky : array-like of shape (D, D)
        The lower triangular factor of `cov`.
    loadings, noise_variances : array-like of shape (D, rank), and float or (D,)
        The covariance is ``loadings @ loadings.T + diag(noise_variances)``. Densities, distances,
        draws, marginals and conditionals keep that form, and `transform` gives factor scores.
    names : sequence, optional
        The columns' labels; by default those of `mean`, or else of the scale parameter.

    Examples
    --------
    >>> Gaussian([0, 0], cov=[[4, 1], [1, 1]]).condition({1: 2.0}).mean
    array([2.])
    """

    _low_rank_type: ClassVar[Any]

    def __new__(cls, *_: Any, **keywords: Any) -> Self:
        """Return the low-rank subclass for its parameters."""
        is_low_rank = "loadings" in keywords or "noise_variances" in keywords
        return cast(Self, object.__new__(cls._low_rank_type if is_low_rank else cls))

    def __init__(
        self,
        mean: ArrayLike,
        *_: Never,
        cov: ArrayLike | None = None,
        std: ArrayLike | None = None,
        precision: ArrayLike | None = None,
        cholesky: ArrayLike | None = None,
        loadings: ArrayLike | None = None,
        noise_variances: ArrayLike | None = None,
        names: Iterable[Column] | None = None,
    ) -> None:
        if _:
            raise TypeError(
                "Only mean is positional. Use Gaussian(mean, std=...) for a standard deviation, or "
                "Gaussian(mean, cov=...) for a variance or a covariance matrix."
            )
        dispersion = get_exclusive_argument(
            cov=cov, std=std, precision=precision, cholesky=cholesky
        )
        self._set_parameters(("mean", mean), dispersion, None, names)

    @classmethod
    def fit(
        cls,
        X: Any,
        sample_weight: Any = None,
        covariance_type: str = "full",
        ddof: float = 0,
        mean: ArrayLike | None = None,
        *,
        shrinkage: float | str = 0,
        weight_type: str = "auto",
        errors: Any = None,
        support: Any = None,
        rank: int | str = "auto",
        reg_covar: float = 0,
    ) -> Self:
        """Fit by maximum likelihood (Bishop 2.121, 2.122).

        Parameters
        ----------
        X : array-like of shape (N,) or (N, D), Intervals, chunks, or a Dask collection
            The data; a vector gives a univariate fit. Missing values are taken to be missing at
            random, and fitted exactly by EM.
        sample_weight : array-like of shape (N,), optional
            The rows' weights, interpreted according to `weight_type`.
        covariance_type : {"full", "diag", "spherical", "low_rank"}, default "full"
            The form of the covariance. "low_rank" is factor analysis.
        ddof : float, default 0
            The covariance is multiplied by N / (N - `ddof`), for a sample size of N; 1 gives the
            unbiased estimate (Bishop 2.125).
        mean : float or array-like of shape (D,), optional
            The mean, if it is known. A series is matched to the columns by its labels.
        shrinkage : float or "auto", default 0
            Shrink the covariance towards its diagonal, so that there may be fewer rows than
            columns. "auto" chooses the strength by the evidence, and decreases to 0 at 11 rows per
            column. A number is the weight of the diagonal, in rows.
        weight_type : {"auto", "counts", "relative"}, default "auto"
            As for `GaussianMixture`. It affects `ddof` and `shrinkage`.
        errors : array-like of the shape of X, or (D,) or (N, D, D), optional
            The standard deviation of each cell's or each column's measurement error, or each row's
            error covariance. The fit is then the distribution of the true values.
        support : pair (lower, upper) of numbers or arrays of shape (D,), optional
            The truncation bounds of the data. The fit is then the untruncated distribution. Like
            `Intervals`, it needs one column or a covariance that is not "full".
        rank : int or "auto", default "auto"
            The number of factors for "low_rank"; "auto" chooses it by held-out rows.
        reg_covar : float, default 0
            Added to the noise variances of "low_rank".

        Raises
        ------
        ValueError
            If the covariance is singular, without shrinkage. The message says why.
        """
        if (
            type(X) is ndarray
            and X.size <= _FAST_PATH_MAX_CELLS
            and sample_weight is mean is errors is support is None
            and covariance_type == "full"
            and type(ddof) is int
            and not ddof
            and shrinkage == reg_covar == 0
            and weight_type == rank == "auto"
            and (kernel := kernels.fit_gaussian(X))
        ):
            return cls._wrap_kernel(kernel, None, X.shape[1:])
        source, scalar, weight_type = open_data(X, sample_weight, weight_type, errors)
        n_columns = source.n_columns
        if isinstance(covariance_type, str) and covariance_type == LOW_RANK:
            if ddof or mean is not None or support is not None:
                raise ValueError("covariance_type='low_rank' takes no ddof, mean or support.")
            model = fit_factor_analyzer(source, rank, reg_covar, shrinkage, weight_type)
            return cast(Self, cls._low_rank_type._from_model(model, source.names))
        parse_rank(rank)
        if reg_covar:
            raise ValueError(
                f"reg_covar={reg_covar!r} needs covariance_type='low_rank'. Use shrinkage."
            )
        structure = Structure.from_name(covariance_type, n_columns)
        known_mean = None
        if mean is not None:
            known_mean = as_floats(
                align_labels(mean, None if scalar else source.names, "mean"), "mean"
            )
            if known_mean.shape not in ((), (n_columns,)):
                raise ValueError(
                    f"mean must be a number or have shape ({n_columns},), not {known_mean.shape}."
                )
            known_mean = np.full(n_columns, known_mean)
        ddof = check_number(ddof, "ddof", minimum=0)
        structure = _UNIVARIATE_STRUCTURE if scalar else structure
        strength = 0 if shrinkage == 0 else parse_strength(shrinkage)
        support_bounds = read_support(support, n_columns, None if scalar else source.names)
        kernel = fit_gaussian(
            source, structure, weight_type, ddof, known_mean, strength, support_bounds
        )
        return cls._from_kernel(kernel, None if scalar else source.names, scalar)

    @property
    def mean(self) -> Value:
        """The mean."""
        return self._location

    @property
    def cov(self) -> Value:
        """The (D, D) covariance matrix, or the variance if univariate."""
        return self._matrix

    @property
    def var(self) -> Value:
        """The variance of each column."""
        return self._squared_scales

    @property
    def std(self) -> Value:
        """The standard deviation of each column."""
        return self._scales

    def kl_divergence(self, other: "Gaussian") -> float:
        """Return KL(self || other) in nats (Bishop 1.113), accurately even when it is tiny."""
        self._check_other(other, Gaussian)
        factor, other_factor = self._factor, other._factor
        diagonal, other_diagonal = self._factor_diagonal, other._factor_diagonal
        excess = (diagonal - other_diagonal) / other_diagonal
        log_ratios = np.log(diagonal / other_diagonal)
        # Every term is non-negative, so there is no cancellation.
        total = -2 * np.add.reduce(kernels.compute_log_minus_excess(log_ratios, excess))
        total += kernels.sum_squared_distances(other._kernel, Rows(self._kernel.means), False)
        if factor.ndim == other_factor.ndim == 1:
            total += excess.dot(excess)
        else:
            if factor.ndim != other_factor.ndim:
                factor, other_factor = to_dense(factor[None])[0], to_dense(other_factor[None])[0]
            total += kernels.sum_squared_distances(
                other._kernel, Rows((factor - other_factor).T), True
            )
        # NaN can only result from overflow.
        return math.inf if math.isnan(total) else float(total) / 2

    def wasserstein_distance(self, other: "Gaussian") -> float:
        """Return the 2-Wasserstein distance, in the columns' unit. Covariances may be singular.

        Its square is the Fréchet distance of FID. It needs no matrix square root, and stays
        accurate for Gaussians that are nearly equal.
        """
        self._check_other(other, Gaussian)
        offset = self._kernel.means[0] - other._kernel.means[0]
        return compute_wasserstein_distance(offset, self._factor, other._factor)

    def bhattacharyya_distance(self, other: "Gaussian") -> float:
        """Return minus the log of the integral of sqrt(self.pdf * other.pdf).

        The Hellinger distance is ``sqrt(1 - exp(-distance))``.
        """
        self._check_other(other, Gaussian)
        first, second = self._regular_kernel, other._regular_kernel
        offset = first.means[0] - second.means[0]
        return compute_bhattacharyya_distance(offset, first.factors[0], second.factors[0])

    @cached_property
    def _factor_diagonal(self) -> Floats:
        return np.array(get_diagonals(self._regular_kernel.factors)[0])

    def _get_state(self) -> State:
        return {"mean": self.mean, **self._get_dispersion_state("cov", "std")}
