"""The conditional distributions for a batch of values, evaluated together."""

from collections.abc import Callable
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from gaussx._core.arrays import Floats, Reals
from gaussx._core.checks import check_integer
from gaussx._core.memory import require_memory
from gaussx._core.randomness import Seed, as_generator
from gaussx._core.scoring import Output, score_values
from gaussx._core.simd import Components
from gaussx._core.special import (
    compute_variance_factor,
)
from gaussx._data.tables import Names, as_reals
from gaussx.distributions._parts.algebra import select_columns
from gaussx.distributions._parts.blocks import compute_exp
from gaussx.distributions._parts.columns import Column, as_points, find_columns, select_names
from gaussx.distributions._parts.covariance_validation import require_density
from gaussx.distributions._parts.draws import draw_labels
from gaussx.distributions._parts.mixture_moments import MixtureMoments
from gaussx.distributions._parts.regression import ColumnPartition, Regression
from gaussx.distributions._parts.row_mixtures import (
    RowMixtures,
    compute_row_quantiles,
    compute_row_tails,
    require_one_column,
)
from gaussx.distributions.base import Distribution, Immutable, as_probabilities, make_read_only

Member = TypeVar("Member", bound=Distribution, covariant=True)

_MIN_ACCURATE_LOG_DENSITY = -1e7
"""Below this marginal log density, log joint - log marginal loses half of its digits."""


class ConditionalBatch(Immutable, MixtureMoments, Generic[Member]):
    """N conditional distributions over M columns, as ``condition`` returns for arrays of values.

    Each result has one row per conditional. ``batch[i]`` is the ordinary distribution for row i.

    Attributes
    ----------
    names : tuple or None
        The names of the M columns.
    """

    names: Names
    _create_member: Callable[[Components, Names], Member]
    _regression: Regression

    def __init__(
        self,
        regression: Regression,
        names: Names,
        create_member: Callable[[Components, Names], Member],
    ) -> None:
        vars(self).update(_regression=regression, names=names, _create_member=create_member)

    def __len__(self) -> int:
        return len(self._regression.values)

    def __getitem__(self, row: int) -> Member:
        regression = self._regression
        joint = regression.joint
        output_columns = list(range(regression.n_inputs, regression.joint.n_columns))
        observed_columns = np.flatnonzero(~regression.missing_mask[range(len(self))[row]]).tolist()
        if not observed_columns:
            return self._create_member(select_columns(joint, output_columns), self.names)
        row_regression = Regression(
            ColumnPartition(joint, observed_columns, output_columns),
            regression.values[row, observed_columns][None],
        )
        return self._create_member(row_regression.get_single_row_components(), self.names)

    def __repr__(self) -> str:
        columns = list(self.names) if self.names else f"{self._n_columns} column(s)"
        return f"<ConditionalBatch of {len(self)} distributions over {columns}>"

    @property
    def _n_columns(self) -> int:
        return self._regression.residuals.n_columns

    @property
    def weights(self) -> Floats:
        """The components' probabilities, of shape (N, K)."""
        return make_read_only(self._regression.weights)

    def _get_component_means(self) -> Floats:
        locations, df = self._regression.locations, self._regression.df
        if df is not None and (df <= 1).any():
            return np.where(df[:, :, None] > 1, locations, np.nan)
        return locations

    def _get_component_variances(self) -> Floats:
        return self._regression.scales**2 * self._variance_factors[:, :, None]

    def _get_component_covariances(self, k: int) -> Floats:
        return self._regression.compute_shape_matrices(k) * self._variance_factors[:, k, None, None]

    @property
    def _variance_factors(self) -> Floats:
        df = self._regression.df
        return (
            np.ones_like(self._regression.scale_factors)
            if df is None
            else compute_variance_factor(df)
        )

    def marginal(self, columns: Column | list[Column]) -> "ConditionalBatch[Member]":
        """Return the batch for one or several of the M columns."""
        regression = self._regression
        indices = find_columns(columns, self._n_columns, self.names)
        input_columns = list(range(regression.n_inputs))
        output_columns = [regression.n_inputs + j for j in indices]
        marginal_regression = Regression(
            ColumnPartition(regression.joint, input_columns, output_columns), regression.values
        )
        return ConditionalBatch(
            marginal_regression, select_names(self.names, indices), self._create_member
        )

    def logpdf(self, y: ArrayLike) -> Floats:
        """Return the N log densities at `y`: a point for each row, or one point for all."""
        points = self._as_rows(y)
        log_joint, log_evidence = self._score_joint_and_inputs(points)
        with np.errstate(invalid="ignore"):
            result: Floats = log_joint - log_evidence
        for row in np.flatnonzero(log_evidence < _MIN_ACCURATE_LOG_DENSITY).tolist():
            result[row] = self[row].logpdf(points[row])
        if (missing := np.isnan(points)).any():
            result[missing.any(axis=1)] = np.nan
        return result

    def _score_joint_and_inputs(self, points: Reals) -> tuple[Floats, Floats]:
        """Return the log densities of the given values with `points`, and without them."""
        regression = self._regression
        require_density(regression.residuals, self.names)
        rows = np.concatenate((regression.values, points), axis=1)
        return (
            score_values(regression.joint, rows, Output.LOG_DENSITIES, True),
            score_values(regression.inputs, regression.values, Output.LOG_DENSITIES, True),
        )

    def pdf(self, y: ArrayLike) -> Floats:
        """Return the N densities at `y`: a point for each row, or one point for all."""
        return compute_exp(self.logpdf(y))

    def _as_rows(self, y: ArrayLike) -> Reals:
        if self._n_columns == 1 and np.ndim(y) < 2:
            y = as_reals(y, "y").reshape(-1, 1)
        points = as_points(y, (self._n_columns,), self.names, "y")
        shape = (len(self), self._n_columns)
        if points.shape[:-1] not in ((), (1,), shape[:1]):
            raise ValueError(f"y must be one point or have shape {shape}, not {points.shape}.")
        return np.broadcast_to(points, shape)

    def sample(self, n: int, rng: Seed = None) -> Floats:
        """Draw `n` values from each conditional, as an array of shape (n, N, M)."""
        n, rng, regression = check_integer(n, "n"), as_generator(rng), self._regression
        require_memory(
            3 * n * len(self) * self._n_columns, "A sample this large", "Use a smaller n."
        )
        labels = draw_labels(self.weights, (n, len(self)), rng)
        out = np.empty((n, len(self), self._n_columns))
        scale_factors = np.broadcast_to(regression.scale_factors, self.weights.shape)
        for k in range(self.weights.shape[1]):
            draws, rows = np.nonzero(labels == k)
            noise = regression.draw_residuals(k, rows, rng)
            out[draws, rows] = regression.locations[rows, k] + noise * scale_factors[rows, k, None]
        return out

    def cdf(self, y: ArrayLike) -> Floats:
        """Return the N probabilities P(Y <= y), for one `y` or one per row. M must be 1."""
        return compute_row_tails(self._to_row_mixtures(), self._as_rows(y)[:, 0], upper=False)

    def sf(self, y: ArrayLike) -> Floats:
        """Return the N probabilities P(Y > y), for one `y` or one per row. M must be 1."""
        return compute_row_tails(self._to_row_mixtures(), self._as_rows(y)[:, 0], upper=True)

    def ppf(self, q: ArrayLike) -> Floats:
        """Return every row's quantiles, as an array of shape (N, *q.shape). M must be 1."""
        probabilities = as_probabilities(q).astype(np.float64)
        quantiles = compute_row_quantiles(self._to_row_mixtures(), probabilities.reshape(1, -1))
        return quantiles.reshape(len(self), *probabilities.shape)

    def _to_row_mixtures(self) -> RowMixtures:
        require_one_column(self._n_columns, " Call marginal(column) first.")
        regression = self._regression
        require_density(regression.residuals, self.names)
        locations, scales = regression.locations[:, :, 0], regression.scales[:, :, 0]
        return RowMixtures(self.weights, locations, scales, regression.df)
