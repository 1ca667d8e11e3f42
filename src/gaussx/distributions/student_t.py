"""Student's t distribution."""

import math
from collections.abc import Iterable
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from gaussx._core.checks import check_number
from gaussx._core.simd import Components
from gaussx._core.special import compute_variance_factor
from gaussx._em.families.structures import Structure
from gaussx._em.families.student_t import StudentTFamily
from gaussx.distributions._parts.columns import Column
from gaussx.distributions._parts.fitting import fit_by_em, fit_gaussian, open_data
from gaussx.distributions.base import State, Value, get_exclusive_argument
from gaussx.distributions.elliptical import Elliptical

_FULL_STRUCTURE = Structure("VVV")


class StudentT(Elliptical):
    """Student's t distribution (Bishop 2.159, 2.162).

    Pass exactly one of `shape`, `scale`, `precision` and `cholesky`. Divergent moments are
    infinite, and undefined moments are NaN.

    Parameters
    ----------
    loc : float or array-like of shape (D,)
        The center. A number makes a univariate distribution, which works elementwise.
    df : float
        The degrees of freedom; infinity gives the Gaussian.
    shape : float or array-like of shape (D,) or (D, D)
        The shape matrix or its diagonal, in squared units like a covariance.
    scale : float or array-like of shape (D,)
        The square root of a diagonal `shape`.
    precision : float or array-like of shape (D,) or (D, D)
        The inverse of `shape`, Bishop's lambda.
    cholesky : array-like of shape (D, D)
        The lower triangular factor of `shape`.
    names : sequence, optional
        The columns' labels; by default those of `loc`, or else of the scale parameter.
    """

    def __init__(
        self,
        loc: ArrayLike,
        *,
        df: float,
        shape: ArrayLike | None = None,
        scale: ArrayLike | None = None,
        precision: ArrayLike | None = None,
        cholesky: ArrayLike | None = None,
        names: Iterable[Column] | None = None,
    ) -> None:
        dispersion = get_exclusive_argument(
            shape=shape, scale=scale, precision=precision, cholesky=cholesky
        )
        self._set_parameters(("loc", loc), dispersion, _check_df(df), names)

    @classmethod
    def fit(
        cls,
        X: Any,
        df: float | None = None,
        sample_weight: Any = None,
        *,
        weight_type: str = "auto",
    ) -> Self:
        """Fit by maximum likelihood, with EM. The result does not depend on the data's units.

        Parameters
        ----------
        X : array-like of shape (N,) or (N, D), a re-iterable of chunks, or a Dask collection
            The data; a vector gives a univariate fit. Missing values are taken to be missing at
            random.
        df : float, optional
            The degrees of freedom, if they are known. The estimate is infinite for data whose
            tails are no heavier than a Gaussian's.
        sample_weight : array-like of shape (N,), optional
            The rows' weights, interpreted according to `weight_type`.
        weight_type : {"auto", "counts", "relative"}, default "auto"
            As for `GaussianMixture`.

        Warns
        -----
        DegenerateFitWarning
            If the fit collapses onto tied or collinear values.
        """
        source, scalar, weight_type = open_data(X, sample_weight, weight_type)
        df = None if df is None else _check_df(df)
        if df == math.inf:
            gaussian = fit_gaussian(source, _FULL_STRUCTURE, weight_type)
            kernel = Components(gaussian.weights, gaussian.means, gaussian.covariances, [df])
        else:
            family = StudentTFamily(1, _FULL_STRUCTURE, df=df)
            kernel = family.with_infinite_df(fit_by_em(source, family, weight_type).components)
        return cls._from_kernel(kernel, None if scalar else source.names, scalar)

    @property
    def df(self) -> float:
        """The degrees of freedom."""
        return self._df or math.inf

    @property
    def loc(self) -> Value:
        """The center."""
        return self._location

    @property
    def shape(self) -> Value:
        """The (D, D) shape matrix, or the squared scale if univariate."""
        return self._matrix

    @property
    def scale(self) -> Value:
        """The scale of each column."""
        return self._scales

    @cached_property
    def mean(self) -> Value:
        """The mean, which exists for df > 1 (Bishop 2.164)."""
        return self._multiply_values(self.loc, 1 if self.df > 1 else math.nan)

    @cached_property
    def cov(self) -> Value:
        """The covariance, ``shape * df / (df - 2)`` for df > 2 (Bishop 2.165)."""
        return self._multiply_values(self.shape, compute_variance_factor(self.df))

    @cached_property
    def var(self) -> Value:
        """The variance of each column."""
        return self._multiply_values(self._squared_scales, compute_variance_factor(self.df))

    @cached_property
    def std(self) -> Value:
        """The standard deviation of each column."""
        return self._multiply_values(self.scale, np.sqrt(compute_variance_factor(self.df)))

    def _multiply_values(self, values: Value, factor: ArrayLike) -> Value:
        with np.errstate(invalid="ignore"):
            return self._to_public_value(np.multiply(values, factor))

    def _get_state(self) -> State:
        return {"loc": self.loc, "df": self.df, **self._get_dispersion_state("shape", "scale")}


def _check_df(df: float) -> float:
    return check_number(df, "df", above=0, allow_infinite=True)
