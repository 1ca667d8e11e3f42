"""The base class of Gaussian and Student-t: densities that depend on the Mahalanobis distance."""

import math
from collections.abc import Iterable
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import scipy
from numpy.typing import ArrayLike

from gaussx._core.arrays import Floats
from gaussx._core.checks import check_probability
from gaussx._core.memory import require_memory
from gaussx._core.moments import get_diagonals, to_dense
from gaussx._core.scoring import compute_squared_distances
from gaussx._core.simd import Components, kernels
from gaussx._core.special import (
    compute_extreme_log_cdf,
    compute_standard_cdf,
    compute_standard_partial_mean,
    compute_standard_ppf,
)
from gaussx._data.tables import Names
from gaussx.distributions._parts.algebra import (
    as_correlations,
    compute_covariance_matrices,
    compute_scales,
    get_stored_matrices,
    to_canonical_form,
)
from gaussx.distributions._parts.boxes import compute_box_probabilities
from gaussx.distributions._parts.columns import Column, align_parameters
from gaussx.distributions._parts.covariance_validation import (
    invert_lower_triangular,
    parse_dispersion,
)
from gaussx.distributions._parts.draws import apply_cholesky_factor
from gaussx.distributions._parts.intervals import compute_standard_interval_masses
from gaussx.distributions.base import State, Value, make_read_only
from gaussx.distributions.joint import Joint

_SOBOL_BITS = 32
_MAX_FDTRI_DF = 1e12
"""SciPy's fdtri can return NaN above this df. The Gaussian limit's error is about 1 / df."""


class Ellipsoid(NamedTuple):
    """A surface of constant density.

    Attributes
    ----------
    center : ndarray of shape (D,)
    radii : ndarray of shape (D,)
        The half-lengths of the axes, longest first.
    axes : ndarray of shape (D, D)
        The direction of each axis, as a row of unit length.
    """

    center: Floats
    radii: Floats
    axes: Floats


class Elliptical(Joint):
    """A Gaussian or a Student-t, whose parameters are stored only in a one-component `_kernel`."""

    _accepts_floats = True

    def _set_parameters(
        self,
        location: tuple[str, ArrayLike],
        dispersion: tuple[str, Any],
        df: float | None,
        names: Iterable[Column] | None,
    ) -> None:
        """Validate and store the parameters. `location` and `dispersion` are (keyword, value)."""
        center, matrix, validated_names = align_parameters(location, dispersion, names)
        kernel = parse_dispersion(center, dispersion[0], matrix, df, validated_names)
        vars(self).update(_kernel=kernel, event_shape=center.shape, names=validated_names)

    @classmethod
    def _from_kernel(
        cls, components: Components, names: Names = None, scalar: bool = False
    ) -> Self:
        event_shape = () if scalar else (components.n_columns,)
        return cls._wrap_kernel(to_canonical_form(components, scalar), names, event_shape)

    @classmethod
    def _wrap_kernel(cls, kernel: Components, names: Names, event_shape: tuple[int, ...]) -> Self:
        self = object.__new__(cls)
        fields = self.__dict__
        fields["_kernel"], fields["event_shape"] = kernel, event_shape
        fields["names"] = names or None
        return self

    def _to_public_value(self, values: Floats) -> Value:
        return make_read_only(values) if self.event_shape else values.item()

    def _get_dispersion_state(self, covariance_key: str, scale_key: str) -> State:
        parameters, factored = get_stored_matrices(self._kernel)
        key = covariance_key
        if factored and not self._kernel.diagonal:
            key = "cholesky"
        elif factored and parameters.min() > 1e-150 and parameters.max() < 1e150:
            # sqrt(x * x) == x in this range, so both parametrizations can have the same state.
            parameters = parameters * parameters
        elif factored:
            key = scale_key
        return {key: self._to_public_value(parameters[0]), "names": self.names}

    @cached_property
    def _df(self) -> float | None:
        """The degrees of freedom, or None where the distribution is Gaussian."""
        df = self._kernel.df
        return None if df is None or df[0] == math.inf else float(df[0])

    @cached_property
    def _location(self) -> Value:
        return self._to_public_value(self._kernel.means[0])

    @cached_property
    def _factor(self) -> Floats:
        return np.asarray(self._kernel.factors[0])

    @cached_property
    def _scales(self) -> Value:
        return self._to_public_value(compute_scales(self._kernel)[0])

    @cached_property
    def _squared_scales(self) -> Value:
        return self._to_public_value(get_diagonals(compute_covariance_matrices(self._kernel))[0])

    @cached_property
    def _matrix(self) -> Value:
        return self._to_public_value(to_dense(compute_covariance_matrices(self._kernel))[0])

    @property
    def mode(self) -> Value:
        """The point of highest density."""
        return self._location

    @cached_property
    def cholesky(self) -> Value:
        """The lower triangular factor of the covariance or, for a Student-t, the shape matrix."""
        return self._to_public_value(to_dense(self._kernel.factors)[0])

    @cached_property
    def precision(self) -> Value:
        """The inverse of the covariance or, for a Student-t, of the shape matrix."""
        require_memory(self._kernel.n_columns**2, "precision", "Use 1 / var.")
        return self._to_public_value(self._regular_kernel.precisions[0])

    @cached_property
    def corr(self) -> Value:
        """The (D, D) correlation matrix, which is NaN where a variance is zero or not finite."""
        has_variance = (self._df or math.inf) > 2
        with np.errstate(invalid="ignore"):
            matrix = (
                self._correlation_factor
                @ self._correlation_factor.T
                * (1 if has_variance else math.nan)
            )
        return self._to_public_value(as_correlations(matrix))

    @cached_property
    def _correlation_factor(self) -> Floats:
        """The Cholesky factor of the correlations."""
        return np.asarray(to_dense(self._kernel.factors)[0] / np.reshape(self._scales, (-1, 1)))

    @cached_property
    def _whitener(self) -> Floats:
        return invert_lower_triangular(self._factor).T

    def _whiten_rows(self, vectors: Floats) -> Floats:
        """Map rows to the coordinates in which the ellipsoids are spheres."""
        return vectors / self._factor if self._kernel.diagonal else vectors @ self._whitener

    def mahalanobis(self, x: ArrayLike, squared: bool = False) -> Floats:
        """Return the distance of each point from the center (Bishop 2.44).

        Parameters
        ----------
        x : array-like of shape (..., D), or of any shape if univariate
            The points.
        squared : bool, default False
            Return the square of the distance.
        """
        rows, shape = self._as_rows(x)
        distances = compute_squared_distances(self._regular_kernel, rows)[:, 0]
        if not squared:
            np.sqrt(distances, out=distances)
        if not distances.max(initial=0) < math.inf:
            # A distance may be finite although its square is not.
            nonfinite_rows = np.flatnonzero(~np.isfinite(distances))
            with np.errstate(all="ignore"):
                lengths = np.hypot.reduce(
                    self._whiten_rows(rows[nonfinite_rows] - self._location), 1, initial=0
                )
                lengths = np.fmin(lengths**2 if squared else lengths, np.inf)
            distances[nonfinite_rows] = np.where(
                np.isnan(rows[nonfinite_rows]).any(axis=1), np.nan, lengths
            )
        return distances.reshape(shape)[()]

    def _compute_gradient(self, points: Floats) -> Floats:
        kernel = self._regular_kernel
        whitened = self._whiten_rows(points.reshape(-1, kernel.n_columns) - self._location)
        if df := self._df:
            # The square root of df + distance**2 does not overflow.
            roots = np.hypot.reduce(whitened, axis=1, keepdims=True, initial=math.sqrt(df))
            whitened = whitened / roots * ((df + kernel.n_columns) / roots)
        gradient = whitened / self._factor if kernel.diagonal else whitened @ self._whitener.T
        return (0 - gradient).reshape(points.shape)

    def principal_axes(self) -> tuple[Floats, Floats]:
        """Return the eigenvalues and eigenvectors of the covariance or shape (Bishop 2.45).

        Returns
        -------
        variances : ndarray of shape (D,)
            The eigenvalues, largest first.
        axes : ndarray of shape (D, D)
            One unit vector per row, whose largest entry is positive.
        """
        vectors, singular_values, _ = np.linalg.svd(to_dense(self._kernel.factors)[0])
        largest_entries = vectors[np.abs(vectors).argmax(axis=0), range(len(singular_values))]
        return singular_values * singular_values, (vectors * np.sign(largest_entries)).T

    def ellipsoid(self, probability: float = 0.95) -> Ellipsoid:
        """Return the surface of constant density that encloses this probability."""
        probability = check_probability(probability)
        n_columns = self._kernel.n_columns
        if self._df is None or self._df > _MAX_FDTRI_DF:
            squared_radius = 2 * scipy.special.gammaincinv(n_columns / 2, probability)
        else:
            squared_radius = n_columns * scipy.special.fdtri(n_columns, self._df, probability)
        variances, axes = self.principal_axes()
        return Ellipsoid(self._kernel.means[0], np.sqrt(squared_radius * variances), axes)

    def entropy(self) -> float:
        """Return the differential entropy in nats."""
        return self._entropy

    @cached_property
    def _entropy(self) -> float:
        n_columns, df = self._regular_kernel.n_columns, self._df
        # entropy = E[log_peak - logpdf(x)] - log_peak
        expected_decrease = n_columns / 2
        if df is not None:
            digamma_difference = kernels.compute_digamma_minus_log(
                (df + n_columns) / 2
            ) - kernels.compute_digamma_minus_log(df / 2)
            expected_decrease = (
                (df + n_columns) / 2 * (math.log1p(n_columns / df) + digamma_difference)
            )
        log_peak = (
            kernels.compute_log_normalizer(df or math.inf, n_columns)
            - self._kernel.log_determinants[0] / 2
        )
        return float(expected_decrease - log_peak)

    def _sample(self, n: int, rng: "np.random.Generator") -> Floats:
        return kernels.draw_rows(rng, self._kernel, np.empty((n, *self.event_shape)))

    def _draw_integration_points(self, n: int, rng: "np.random.Generator") -> Floats:
        n_columns, df = self._kernel.n_columns, self._df
        if n_columns >= scipy.stats.qmc.Sobol.MAXDIM:
            return self.sample(n, rng)
        sobol = scipy.stats.qmc.Sobol(n_columns + bool(df), bits=_SOBOL_BITS, seed=rng)
        # The center of a cell is never 0, whose quantile is infinite.
        uniforms = sobol.random_base2((n - 1).bit_length()) + 0.5 ** (_SOBOL_BITS + 1)
        normals = scipy.special.ndtri(uniforms[:, -n_columns:])
        if df:
            normals /= np.sqrt(scipy.special.gammaincinv(df / 2, uniforms[:, :1]) * (2 / df))
        return np.asarray(self._location + apply_cholesky_factor(normals, self._factor))

    def _transform_scores(self, z_scores: Floats) -> Floats:
        if self._df:
            # Use the lower tail on both sides, since a probability near 1 is rounded.
            quantiles = compute_standard_ppf(scipy.special.ndtr(-np.abs(z_scores)), self._df)
            z_scores = np.copysign(quantiles, z_scores)
        return self._create_grid_points(z_scores)

    @cached_property
    def _is_constant(self) -> bool:
        return not self._kernel.factors.item(0)

    def _cdf(self, x: Floats) -> Floats:
        if self._is_constant:
            return np.asarray(np.heaviside(x - self._location, 1))
        return compute_standard_cdf((x - self._location) / self._scales, self._df)

    def _sf(self, x: Floats) -> Floats:
        if self._is_constant:
            return 1 - self._cdf(x)
        return compute_standard_cdf((self._location - x) / self._scales, self._df)

    def _ppf(self, q: Floats) -> Floats:
        if self._is_constant:
            return np.asarray(self._location + 0 * q)
        return np.asarray(self._location + self._scales * compute_standard_ppf(q, self._df))

    def _compute_z_scores(self, x: Floats) -> Floats:
        """Return standard scores. Those of a constant column are infinite."""
        z_scores = (x - self._location) / self._scales
        if self._has_constant_columns:
            z_scores[(x == self._location) & (self._scales == 0)] = np.inf
        return np.asarray(z_scores)

    @cached_property
    def _has_constant_columns(self) -> bool:
        return not np.all(self._scales)

    def _compute_log_tail(self, x: Floats, upper: bool) -> Floats:
        if self._df is None:
            # SciPy's logarithm of the Gaussian tail is accurate everywhere.
            return self._compute_extreme_log_tail(x, upper)
        return super()._compute_log_tail(x, upper)

    def _compute_extreme_log_tail(self, x: Floats, upper: bool) -> Floats:
        z_scores = self._compute_z_scores(x)
        return compute_extreme_log_cdf(-z_scores if upper else z_scores, self._df)

    def _compute_partial_mean(self, x: Floats, tail_masses: Floats, upper: bool) -> Floats:
        tails, sign = (self._sf(x), 1) if upper else (self._cdf(x), -1)
        standard_mean = (
            0
            if self._is_constant
            else compute_standard_partial_mean(self._compute_z_scores(x), self._df)
        )
        return np.asarray(
            self._location * (tails / tail_masses)
            + standard_mean / tail_masses * sign * self._scales
        )

    def _compute_probability(self, lower: Floats, upper: Floats) -> Floats:
        box = (
            self._compute_z_scores(lower),
            self._compute_z_scores(upper),
            (upper - lower) / self._scales,
        )
        if self._kernel.n_columns > 1 and not (self._kernel.diagonal and self._df is None):
            return compute_box_probabilities(*box, self._correlation_factor, self._df)
        start, stop, widths = (values.ravel() for values in box)
        masses = compute_standard_interval_masses(start, stop, widths, self._df)[0]
        return masses.reshape(lower.shape).prod(axis=1) if self.event_shape else masses

    @property
    def _is_degenerate_peak(self) -> bool:  # type: ignore[override]
        return bool(self._scales < 4 * math.ulp(self._location))

    def _create_grid_points(self, z_scores: Floats) -> Floats:
        """Return the points at `z_scores` scale units from the mode."""
        return np.asarray(self._location + self._scales * z_scores)

    def _compute_logpdf_derivatives(self, x: Floats) -> tuple[Floats, Floats]:
        """Return the first two derivatives of the log density."""
        z, inverse_df = self._compute_z_scores(x), 1 / (self._df or math.inf)
        damping = 1 / (1 + inverse_df * z * z)
        coefficient = -(1 + inverse_df) * damping / self._scales
        return coefficient * z, coefficient * (2 * damping - 1) / self._scales
