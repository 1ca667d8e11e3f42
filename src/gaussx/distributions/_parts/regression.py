"""Each component's linear regression of output on input columns (Bishop 2.81 and 2.82)."""

from functools import cached_property

import numpy as np

from gaussx._core.arrays import Floats, Reals
from gaussx._core.memory import require_memory
from gaussx._core.moments import broadcast_per_component, get_diagonals, to_dense
from gaussx._core.randomness import draw_standard_normal
from gaussx._core.scoring import (
    Output,
    compute_cell_posteriors,
    compute_squared_distances,
    map_rows,
    score_values,
)
from gaussx._core.simd import Components
from gaussx._data.tables import is_all_finite
from gaussx.distributions._parts.algebra import (
    compute_covariance_matrices,
    compute_scales,
    create_centered_component,
    select_columns,
)
from gaussx.distributions._parts.covariance_validation import (
    has_precisions,
    is_singular,
    raise_missing_values_error,
    require_density,
)
from gaussx.distributions._parts.draws import apply_cholesky_factor, draw_scale_factors

_NO_ROWS = np.empty(0, np.intp)
_MAX_ORIGIN_DISTANCE = 1e4
"""The maximum distance of a mean from a shared origin, in scale units. Each 10x costs a digit."""


class ColumnPartition:
    """The value-independent part of a regression. `joint` has the G input columns first."""

    def __init__(
        self, kernel: Components, input_columns: list[int], output_columns: list[int]
    ) -> None:
        self.input_columns, self.output_columns = input_columns, output_columns
        if is_singular(kernel):
            require_density(
                select_columns(kernel, input_columns), None, "The given columns' covariance"
            )
        self.joint = select_columns(kernel, input_columns + output_columns)
        self.inputs = self._extract_block(slice(len(input_columns)), self.joint.df)
        self.residuals = self._extract_block(slice(len(input_columns), None), None)

    def _extract_block(self, columns: slice, df: Floats | None) -> Components:
        """Return a diagonal factor block: the inputs' marginal, or the outputs' conditional."""
        joint = self.joint
        factors = (
            joint.factors[:, columns] if joint.diagonal else joint.factors[:, columns, columns]
        )
        return Components(joint.weights, joint.means[:, columns], factors, df, None, True)

    @cached_property
    def _affine_maps(self) -> list[tuple[Floats, Floats, Floats]]:
        """The (origin, slopes, intercepts) of each component, merged into one if accurate."""
        n_inputs, means, centers = len(self.input_columns), self.inputs.means, self.residuals.means
        cross_factors = self.joint.factors[:, n_inputs:, :n_inputs]
        gains = np.linalg.solve(self.inputs.factors.swapaxes(1, 2), cross_factors.swapaxes(1, 2))
        slopes, offsets = np.ascontiguousarray(gains.swapaxes(1, 2)), means[0] - means
        if (
            len(means) == 1
            or (abs(offsets) / _MAX_ORIGIN_DISTANCE > get_diagonals(self.inputs.factors)).any()
        ):
            return list(zip(means, slopes, centers, strict=True))
        intercepts = centers + np.einsum("kg,kgm->km", offsets, gains)
        return [(means[0], slopes.reshape(-1, n_inputs), intercepts.reshape(-1))]

    def compute_locations(self, values: Reals) -> tuple[Floats, bool]:
        """Return the (N, K * M) conditional locations, and True if all are finite."""
        if len(self._affine_maps) == 1:
            return map_rows(values, *self._affine_maps[0])
        locations, finite = zip(
            *(map_rows(values, *affine_map) for affine_map in self._affine_maps), strict=True
        )
        return np.hstack(locations), all(finite)


def compute_conditional_residuals(
    gaussian: Components, deviations: Floats, missing: Reals
) -> Floats:
    """Subtract from the `missing` cells of `deviations` their prediction from the other cells.

    For a draw from the joint distribution, the result is a draw of the conditional residual.
    """
    return deviations - compute_cell_posteriors(gaussian, np.where(missing, np.nan, deviations))[0]


class Regression:
    """The M output columns of K components, conditioned on N rows of the G input columns.

    A NaN among the values is marginalized. An array that is the same for every row has a first
    axis of length 1 in place of N.
    """

    def __init__(self, partition: ColumnPartition, values: Reals) -> None:
        self.partition, self.values, self.n_inputs = partition, values, len(partition.input_columns)
        self.joint, self.inputs, self.residuals = (
            partition.joint,
            partition.inputs,
            partition.residuals,
        )
        self._flat_locations, finite = None, False
        # If the locations are no larger than `values`, compute them in the pass that checks for
        # NaN.
        n_locations = self.joint.n_components * len(partition.output_columns)
        if not self.joint.diagonal and n_locations <= self.n_inputs:
            self._flat_locations, finite = partition.compute_locations(values)
        self.finite = finite or is_all_finite(values)
        self.incomplete_rows = (
            _NO_ROWS if self.finite else np.flatnonzero(self.missing_mask.any(axis=1))
        )
        if len(self.incomplete_rows) and not has_precisions(self.joint):
            raise_missing_values_error(self.joint)

    @cached_property
    def missing_mask(self) -> Reals:
        """Which values are missing, (N, G)."""
        return np.asarray(np.isnan(self.values))

    @cached_property
    def weights(self) -> Floats:
        """The components' probabilities given each row, (N, K)."""
        if self.joint.n_components == 1:
            return np.ones((len(self.values), 1))
        return score_values(self.inputs, self.values, Output.RESPONSIBILITIES, marginalize=True)

    @cached_property
    def df(self) -> Floats | None:
        """The degrees of freedom, which each observed value raises by one, (N or 1, K)."""
        if self.joint.df is None:
            return None
        n_missing = (
            self.missing_mask.sum(axis=1, keepdims=True) if len(self.incomplete_rows) else [[0]]
        )
        return self.joint.df + np.subtract(self.n_inputs, n_missing)

    @cached_property
    def locations(self) -> Floats:
        """The conditional locations, (N, K, M)."""
        n_rows, centers = len(self.values), self.residuals.means
        shape = (n_rows, *centers.shape)
        if self.joint.diagonal:
            return np.broadcast_to(centers, shape)
        if self._flat_locations is None:
            require_memory(n_rows * centers.size, "A batch this large", "Condition on fewer rows.")
            self._flat_locations = self.partition.compute_locations(self.values)[0]
        locations = self._flat_locations.reshape(shape)
        if len(self.incomplete_rows):
            locations[self.incomplete_rows] = self._incomplete_row_statistics[0]
        return locations

    @cached_property
    def scale_factors(self) -> Floats:
        """The factors by which the input values multiply a Student-t's scale, (N or 1, K)."""
        prior_df = self.joint.df
        if self.df is None or prior_df is None:
            return np.ones((1, self.joint.n_components))
        distances = compute_squared_distances(self.inputs, self.values)
        if len(self.incomplete_rows):
            distances[self.incomplete_rows] = self._incomplete_row_statistics[2]
        with np.errstate(invalid="ignore"):
            return np.where(np.isinf(prior_df), 1, np.sqrt((prior_df + distances) / self.df))

    @cached_property
    def scales(self) -> Floats:
        """Each column's conditional scale, (N or 1, K, M)."""
        scales = compute_scales(self.residuals)[None]
        if len(self.incomplete_rows):
            scales = scales.repeat(len(self.values), axis=0)
            scales[self.incomplete_rows] = self._incomplete_row_statistics[1]
        return scales * self.scale_factors[:, :, None]

    @cached_property
    def _incomplete_row_statistics(self) -> tuple[Floats, Floats, Floats]:
        """The incomplete rows' locations, scales before `scale_factors`, and squared distances."""
        results, n_inputs = [], self.n_inputs
        for k, mean in enumerate(self.joint.means):
            gaussian = create_centered_component(self.joint, k)
            rows = np.full((len(self.incomplete_rows), gaussian.n_columns), np.nan)
            rows[:, :n_inputs] = self.values[self.incomplete_rows] - mean[:n_inputs]
            filled, variances = compute_cell_posteriors(gaussian, rows)
            # Conditional means add nothing to the distance of the observed values.
            distances = compute_squared_distances(gaussian, filled)[:, 0]
            results.append(
                (
                    filled[:, n_inputs:] + mean[n_inputs:],
                    np.sqrt(variances[:, n_inputs:]),
                    distances,
                )
            )
        locations, scales, distances = (
            np.stack(arrays, axis=1) for arrays in zip(*results, strict=True)
        )
        return locations, scales, distances

    def _compute_output_residuals(self, k: int, deviations: Floats, rows: Reals) -> Floats:
        """Return the output columns of `deviations` minus their prediction from observed inputs."""
        missing = np.ones((len(rows), self.joint.n_columns), bool)
        missing[:, : self.n_inputs] = self.missing_mask[rows]
        gaussian = create_centered_component(self.joint, k)
        return compute_conditional_residuals(gaussian, deviations, missing)[:, self.n_inputs :]

    def compute_shape_matrices(self, k: int) -> Floats:
        """Return a component's conditional covariance or shape matrices, (N or 1, M, M)."""
        shapes = to_dense(compute_covariance_matrices(self.residuals)[k : k + 1])
        if len(self.incomplete_rows) and not self.joint.diagonal:
            shapes = shapes.repeat(len(self.values), axis=0)
            for j, covariances in enumerate(
                compute_covariance_matrices(self.joint)[k, self.n_inputs :]
            ):
                shapes[self.incomplete_rows, j] = self._compute_output_residuals(
                    k, covariances, self.incomplete_rows
                )
        return shapes * self.scale_factors[:, k, None, None] ** 2

    def draw_residuals(self, k: int, rows: Reals, rng: "np.random.Generator") -> Floats:
        """Draw a component's residuals for these rows, before applying `scale_factors`."""
        factor = (self.joint if len(self.incomplete_rows) else self.residuals).factors[k]
        residuals = apply_cholesky_factor(
            draw_standard_normal(rng, (len(rows), len(factor))), factor
        )
        if len(self.incomplete_rows):
            residuals = self._compute_output_residuals(k, residuals, rows)
        if self.df is not None:
            residuals *= draw_scale_factors(
                np.broadcast_to(self.df[:, k], len(self.values))[rows], rng
            )
        return residuals

    def get_single_row_components(self) -> Components:
        """Return the conditional components for a single complete row."""
        factors = self.residuals.factors
        factors = factors * broadcast_per_component(self.scale_factors[0], factors)
        df = None if self.df is None else self.df[0]
        return Components(self.weights[0], self.locations[0], factors, df, None, True)
