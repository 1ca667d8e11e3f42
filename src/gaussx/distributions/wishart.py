"""The Wishart distribution."""

import math
from collections.abc import Iterable
from functools import cached_property

import numpy as np
import scipy
from numpy.typing import ArrayLike

from gaussx._core.arrays import Floats, Integers
from gaussx._core.checks import check_number
from gaussx._core.randomness import Seed, as_generator, draw_standard_normal
from gaussx._core.simd import Components, kernels
from gaussx._core.special import SMALLEST_NORMAL
from gaussx._data.alignment import align_square, get_axis_names
from gaussx._data.tables import as_floats
from gaussx.distributions._parts.columns import Column, as_names, as_points
from gaussx.distributions._parts.covariance_validation import (
    factorize_matrix,
    invert_lower_triangular,
    symmetrize_matrices,
)
from gaussx.distributions._parts.draws import apply_cholesky_factor
from gaussx.distributions.base import Distribution, State, make_read_only

_DIAGONAL_INFLATION = 1 + 2e-13
"""Each draw's diagonal is multiplied by this, so that rounding cannot make it singular."""


class Wishart(Distribution):
    """The Wishart distribution, conjugate to a Gaussian's precision matrix (Bishop 2.155).

    Parameters
    ----------
    df : float
        The degrees of freedom, above D - 1.
    scale : array-like of shape (D, D)
        The scale matrix, Bishop's W.
    names : sequence, optional
        The labels of the rows and columns; by default those of `scale`.
    """

    df: float
    scale: Floats
    _scale_kernel: Components

    def __init__(
        self, df: float, scale: ArrayLike, *, names: Iterable[Column] | None = None
    ) -> None:
        matrix = as_floats(scale, "scale")
        if matrix.ndim != 2 or not 0 < len(matrix) == matrix.shape[1]:
            raise ValueError(f"scale must be a square matrix, not of shape {matrix.shape}.")
        labels = as_names(get_axis_names(scale) if names is None else names, matrix.shape)
        if not isinstance(scale, np.ndarray):
            matrix = as_floats(align_square(scale, labels, "scale"), "scale")
        factored = factorize_matrix(matrix, "scale", labels, np.zeros((1, len(matrix))))
        df = check_number(df, "df", above=len(matrix) - 1)
        vars(self).update(
            df=df,
            scale=factored.covariances[0],
            event_shape=matrix.shape,
            names=labels,
            _scale_kernel=factored,
        )

    @cached_property
    def mean(self) -> Floats:
        """The mean (Bishop B.80)."""
        return make_read_only(self.df * self.scale)

    @cached_property
    def var(self) -> Floats:
        """The variance of each entry."""
        diagonal = self.scale.diagonal()
        return make_read_only(self.df * (self.scale**2 + np.outer(diagonal, diagonal)))

    @cached_property
    def std(self) -> Floats:
        """The standard deviation of each entry."""
        return make_read_only(np.sqrt(self.var))

    @cached_property
    def mode(self) -> Floats:
        """The matrix of highest density; NaN for df < D + 1, where the density is unbounded."""
        excess_df = self.df - len(self.scale) - 1
        return make_read_only((excess_df if excess_df >= 0 else math.nan) * self.scale)

    @property
    def expected_log_determinant(self) -> float:
        """The mean of log det X (Bishop B.81)."""
        log_determinant_of_mean = (
            len(self.scale) * math.log(self.df) + self._scale_kernel.log_determinants.item()
        )
        return log_determinant_of_mean + self._expected_log_ratio

    def entropy(self) -> float:
        """Return the differential entropy in nats (Bishop B.82)."""
        power = (self.df - len(self.scale) - 1) / 2
        return -self._log_density_at_mean - power * self._expected_log_ratio

    def _compute_pivot_shapes(self) -> list[tuple[float, float]]:
        """Return the gamma shape of each squared Bartlett pivot, with its log ratio to df / 2."""
        df = self.df
        return [
            ((df - i) / 2, math.log1p(-i / df) if i < df / 2 else math.log((df - i) / df))
            for i in range(len(self.scale))
        ]

    @cached_property
    def _expected_log_ratio(self) -> float:
        """E[log det X] - log det E[X]."""
        return sum(
            kernels.compute_digamma_minus_log(shape) + log_ratio
            for shape, log_ratio in self._compute_pivot_shapes()
        )

    @cached_property
    def _log_density_at_mean(self) -> float:
        """The log density at `mean`, by Stirling's formula to avoid cancellation at large df."""
        n_columns = len(self.scale)
        gamma_terms = sum(
            (shape - 0.5) * log_ratio + kernels.compute_stirling_remainder(shape)
            for shape, log_ratio in self._compute_pivot_shapes()
        )
        return -(
            gamma_terms
            + n_columns * (n_columns - 1) / 4
            + n_columns * (n_columns + 1) / 4 * math.log(2 * math.pi * self.df)
            + n_columns / 2 * math.log(2)
            + (n_columns + 1) / 2 * self._scale_kernel.log_determinants.item()
        )

    @cached_property
    def _whitener(self) -> Floats:
        return invert_lower_triangular(self._scale_kernel.factors[0])

    def logpdf(self, x: ArrayLike) -> Floats:
        """Return the log density of matrices of shape (..., D, D), as `sample` returns them.

        A matrix that is not positive definite gets -inf; one that is not symmetric is an error.
        """
        matrices = symmetrize_matrices(self._as_matrices(x, "x"), "x")
        try:
            factors = np.asarray(np.linalg.cholesky(matrices), np.float64)
        except np.linalg.LinAlgError:
            factors = np.zeros(matrices.shape)
            for index in np.ndindex(matrices.shape[:-2]):
                factor, failed = scipy.linalg.lapack.dpotrf(matrices[index], lower=True)
                factors[index] = 0 if failed else factor
        return self._logpdf(factors, matrices)

    def logpdf_cholesky(self, factors: ArrayLike) -> Floats:
        """Return `logpdf` of the matrices that have these lower Cholesky factors."""
        values = self._as_matrices(factors, "factors")
        if np.triu(values, 1).any() or (np.diagonal(values, axis1=-2, axis2=-1) < 0).any():
            raise ValueError("factors must be lower triangular, with no negative diagonal entry.")
        return self._logpdf(values, values)

    def _as_matrices(self, x: ArrayLike, name: str) -> Floats:
        return as_points(x, self.event_shape, self.names, name).astype(np.float64, copy=False)

    @np.errstate(all="ignore")
    def _logpdf(self, factors: Floats, inputs: Floats) -> Floats:
        n_columns, df = len(self.scale), self.df
        bartlett = (self._whitener @ factors).reshape(-1, n_columns * n_columns)
        pivots = bartlett[:, :: n_columns + 1]
        excess = (pivots * pivots - df) / df
        log_terms = kernels.compute_log_minus_excess(2 * np.log(pivots / math.sqrt(df)), excess)
        pivots[:] = 0
        twice_log_ratio = np.add.reduce(
            (df - n_columns - 1) * log_terms - (n_columns + 1) * excess, axis=1
        )
        twice_log_ratio -= np.vecdot(bartlett, bartlett)
        result: Floats = (self._log_density_at_mean + twice_log_ratio / 2).reshape(
            inputs.shape[:-2]
        )
        if not math.isfinite(np.add.reduce(twice_log_ratio)):
            fill_values = np.where(np.isnan(inputs).any(axis=(-2, -1)), np.nan, -np.inf)
            result = np.where(np.isfinite(result), result, fill_values)
        return result[()]

    @cached_property
    def _bartlett_layout(self) -> tuple[Integers, Floats]:
        """The flat indices of a transposed Bartlett factor's normals, and its pivots' df."""
        n_columns = len(self.scale)
        return np.flatnonzero(np.tri(n_columns, k=-1).T), self.df - np.arange(
            n_columns, dtype=np.float64
        )

    def sample_cholesky(self, n: int, rng: Seed = None) -> Floats:
        """Return the lower Cholesky factors of `n` draws, by Bartlett's decomposition.

        With df near D - 1, draws are closer to singular than a float64 matrix can represent.
        Their factors remain accurate.
        """
        n, rng, n_columns = self._check_sample_size(n), as_generator(rng), len(self.scale)
        upper_indices, dfs = self._bartlett_layout
        # In the transposed layout each factor column is a row, so one call transforms them all.
        bartlett = np.zeros((n, n_columns * n_columns))
        bartlett[:, upper_indices] = draw_standard_normal(rng, (n, len(upper_indices)))
        squares = rng.chisquare(dfs, (n, n_columns))
        bartlett[:, :: n_columns + 1] = np.sqrt(np.maximum(squares, SMALLEST_NORMAL))
        columns = apply_cholesky_factor(
            bartlett.reshape(-1, n_columns), self._scale_kernel.factors[0]
        )
        return np.ascontiguousarray(columns.reshape(n, n_columns, n_columns).swapaxes(1, 2))

    def _sample(self, n: int, rng: "np.random.Generator") -> Floats:
        factors, n_columns = self.sample_cholesky(n, rng), len(self.scale)
        draws = factors @ factors.swapaxes(1, 2)
        draws.reshape(n, n_columns * n_columns)[:, :: n_columns + 1] *= _DIAGONAL_INFLATION
        return draws

    def _get_state(self) -> State:
        return {"df": self.df, "scale": self.scale} | ({"names": self.names} if self.names else {})
