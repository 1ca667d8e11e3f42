"""Mixtures of Gaussian or Student-t components (the foreground) and uniform ones (the boxes).

The foreground is a nested mixture that uses the compiled kernel. A *group* is the foreground or
one box.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gaussx._core.arrays import Floats, Integers, Reals
from gaussx._core.moments import compute_outer_products
from gaussx._core.randomness import Seed, as_generator
from gaussx._core.scoring import Output, score_values
from gaussx._core.simd import Components
from gaussx.distributions._parts.algebra import stack_components
from gaussx.distributions._parts.blocks import run_in_blocks
from gaussx.distributions._parts.columns import Column, ColumnIndex, find_columns
from gaussx.distributions._parts.draws import draw_labels
from gaussx.distributions._parts.mixture_operations import MixtureOperations, score_log_densities
from gaussx.distributions._parts.quantiles import invert_cdf
from gaussx.distributions.base import make_read_only
from gaussx.distributions.conditional import ConditionalBatch
from gaussx.distributions.uniform import Uniform

_MIN_FLOAT = np.finfo(np.float64).min


class BackgroundOperations(MixtureOperations):
    """Operations on uniform and elliptical components. `create_mixture` builds the foreground."""

    def __init__(
        self,
        weights: Floats,
        components: Sequence[Any],
        create_mixture: Callable[[Components], Any],
    ) -> None:
        super().__init__(weights, components)
        self.is_uniform = np.array([isinstance(component, Uniform) for component in components])
        self.boxes = [component for component in components if isinstance(component, Uniform)]
        self.foreground, self.group_weights = None, weights[self.is_uniform]
        if len(foreground_weights := weights[~self.is_uniform]):
            self.group_weights = np.append(total := foreground_weights.sum(), self.group_weights)
            foreground_weights = (
                foreground_weights / total
                if total
                else np.full(len(foreground_weights), 1 / len(foreground_weights))
            )
            kernels = [
                component._kernel for component in components if not isinstance(component, Uniform)
            ]
            self.foreground = create_mixture(stack_components(foreground_weights, kernels))

    def score_rows(
        self,
        values: Reals,
        output: Output,
        marginalize: bool,
        on_nonfinite: Callable[[], object] | None,
    ) -> Reals:
        """Score the foreground with the compiled kernel, and combine the result with the boxes'."""
        if (foreground := self.foreground) is None:
            return super().score_rows(values, output, marginalize, on_nonfinite)
        if output is Output.LOG_JOINT:
            foreground_scores = foreground._score_rows(values, output, marginalize, on_nonfinite)
            group_scores = self._score_groups(
                np.zeros(len(values)), self.boxes, values, output, marginalize
            )
            return self._restore_component_order(
                foreground_scores + group_scores[:, :1], group_scores[:, 1:]
            )
        log_densities = foreground._score_rows(
            values, Output.LOG_DENSITIES, marginalize, on_nonfinite
        )
        if output is Output.LOG_DENSITIES:
            return self._score_groups(log_densities, self.boxes, values, output, marginalize)
        group_scores = self._score_groups(
            log_densities, self.boxes, values, Output.RESPONSIBILITIES, marginalize
        )
        responsibilities = self.combine_probabilities(
            group_scores, foreground._score_rows(values, Output.RESPONSIBILITIES, marginalize)
        )
        if output is Output.LABELS:
            return np.where(np.isnan(log_densities), -1, responsibilities.argmax(axis=1))
        return responsibilities

    def _compute_log_densities(self, component: Any, values: Reals, marginalize: bool) -> Floats:
        return np.asarray(component._compute_log_densities(values, marginalize))

    def _score_groups(
        self,
        log_densities: Reals,
        boxes: list[Uniform],
        values: Reals,
        output: Output,
        marginalize: bool,
    ) -> Floats:
        """Score the groups, given the foreground's log densities."""
        weights, n_groups = self.group_weights, len(self.group_weights)
        out = np.empty(
            len(log_densities) if output is Output.LOG_DENSITIES else (len(log_densities), n_groups)
        )
        # Outside the boxes the foreground has responsibility 1, even if its log density is -inf.
        floor = _MIN_FLOAT if output is Output.RESPONSIBILITIES else -np.inf

        def fill_block(block: slice) -> None:
            box_log_densities = (
                box._compute_log_densities(values[block], marginalize) for box in boxes
            )
            stacked = np.array([np.maximum(log_densities[block], floor), *box_log_densities])
            stacked[weights == 0] = -np.inf
            out[block] = score_log_densities(weights, stacked, output)

        run_in_blocks(
            fill_block, len(log_densities), 1e-8 + 2e-9 * values.shape[1], values.shape[1]
        )
        return out

    def combine_probabilities(self, group_weights: Floats, foreground_weights: Reals) -> Floats:
        """Return component probabilities from the group and within-foreground probabilities."""
        return self._restore_component_order(
            foreground_weights * group_weights[:, :1], group_weights[:, 1:]
        )

    def _restore_component_order(self, foreground_scores: Reals, box_scores: Floats) -> Floats:
        joined = np.concatenate([foreground_scores, box_scores], axis=1)
        return (
            joined
            if self.is_uniform[-len(self.boxes) :].all()
            else joined.take(self.component_indices, axis=1)
        )

    @cached_property
    def component_indices(self) -> Integers:
        """Each component's index in the order that has the foreground first and the boxes last."""
        return self.is_uniform.argsort(kind="stable").argsort()

    def condition(self, given: Any) -> Any:
        """Implement `Joint.condition`. A box's conditional equals its marginal."""
        if self.foreground is None:
            raise TypeError("condition needs at least one Gaussian or Student-t component.")
        regression, is_batch = self.foreground._create_regression(given)
        partition, values = regression.partition, regression.values
        input_boxes, output_boxes = (
            _compute_marginals(self.boxes, columns)
            for columns in (partition.input_columns, partition.output_columns)
        )
        log_densities = score_values(
            regression.inputs, values, Output.LOG_DENSITIES, marginalize=True
        )
        if not self.group_weights[0]:
            log_evidence = self._score_groups(
                log_densities, input_boxes, values, Output.LOG_DENSITIES, True
            )
            if np.isinf(log_evidence).any():
                raise ValueError("given lies outside every component that has any weight.")
        group_weights = self._score_groups(
            log_densities, input_boxes, values, Output.RESPONSIBILITIES, True
        )
        batch = BackgroundBatch(
            self, self.foreground._as_batch(regression), output_boxes, group_weights
        )
        return batch if is_batch else batch[0]


def _compute_marginals(components: Sequence[Any], indices: list[int]) -> list[Any]:
    """Return each component's marginal over the column `indices`, ignoring column labels."""
    return [component.marginal(list(map(ColumnIndex, indices))) for component in components]


class BackgroundBatch(ConditionalBatch[Any]):
    """The foreground's conditionals, the boxes' marginals, and each row's group weights."""

    _operations: BackgroundOperations
    _foreground: ConditionalBatch[Any]
    _boxes: list[Uniform]
    _group_weights: Floats

    def __init__(
        self,
        operations: BackgroundOperations,
        foreground: ConditionalBatch[Any],
        boxes: list[Uniform],
        group_weights: Floats,
    ) -> None:
        super().__init__(foreground._regression, foreground.names, foreground._create_member)
        vars(self).update(
            _operations=operations,
            _foreground=foreground,
            _boxes=boxes,
            _group_weights=group_weights,
        )

    def __getitem__(self, row: int) -> Any:
        mixture = self._foreground[row]
        components = [*mixture.components, *self._boxes]
        return type(mixture)(
            self.weights[row], [components[k] for k in self._operations.component_indices]
        )

    @cached_property
    def weights(self) -> Floats:
        """The components' probabilities, of shape (N, K)."""
        return make_read_only(
            self._operations.combine_probabilities(self._group_weights, self._foreground.weights)
        )

    def _average_groups(self, get_quantity: Callable[[Any], Floats]) -> Floats:
        """Return the weighted mean of `get_quantity(group)`, ignoring zero-weight groups."""
        with np.errstate(invalid="ignore"):
            terms = np.array(
                np.broadcast_arrays(*map(get_quantity, [self._foreground, *self._boxes]))
            )
            return np.asarray(
                np.where(self._group_weights > 0, self._group_weights * terms.T, 0).sum(axis=-1).T
            )

    def _compute_means(self) -> Floats:
        return self._average_groups(lambda group: group.mean)

    @cached_property
    def var(self) -> Floats:
        """The variances, of shape (N, M)."""
        return make_read_only(
            self._average_groups(lambda group: group.var + (group.mean - self.mean) ** 2)
        )

    @cached_property
    def cov(self) -> Floats:
        """The covariance matrices, of shape (N, M, M)."""

        def compute_second_moment(group: Any) -> Floats:
            return np.asarray(
                group.cov + compute_outer_products(group.mean - self.mean, diagonal=False)
            )

        return make_read_only(self._average_groups(compute_second_moment))

    def marginal(self, columns: Column | list[Column]) -> "BackgroundBatch":
        """Return the batch for one or several of the M columns."""
        indices = find_columns(columns, self._n_columns, self.names)
        foreground = self._foreground.marginal(list(map(ColumnIndex, indices)))
        return BackgroundBatch(
            self._operations,
            foreground,
            _compute_marginals(self._boxes, indices),
            self._group_weights,
        )

    def logpdf(self, y: ArrayLike) -> Floats:
        """Return the N log densities at `y`: a point for each row, or one point for all."""
        points = self._as_rows(y)
        log_densities = [
            self._foreground.logpdf(points),
            *(box.logpdf(points) for box in self._boxes),
        ]
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.asarray(np.logaddexp.reduce(np.log(self._group_weights.T) + log_densities))

    def sample(self, n: int, rng: Seed = None) -> Floats:
        """Draw `n` values from each conditional, as an array of shape (n, N, M)."""
        rng = as_generator(rng)
        draws = self._foreground.sample(n, rng)
        labels = draw_labels(self._group_weights, draws.shape[:2], rng)
        for k, box in enumerate(self._boxes, 1):
            draws[labels == k] = box._sample(int(np.count_nonzero(labels == k)), rng)
        return draws

    def _to_row_mixtures(self) -> Any:
        return _RowBackgroundMixtures(
            self._foreground._to_row_mixtures(), self._boxes, self._group_weights
        )


class _RowBackgroundMixtures:
    """Per-row univariate mixtures of a foreground and boxes, with the API of `RowMixtures`."""

    def __init__(self, foreground: Any, boxes: list[Uniform], weights: Floats) -> None:
        self.foreground, self.boxes, self.weights = foreground, boxes, weights

    def take_rows(self, rows: slice | Integers) -> "_RowBackgroundMixtures":
        return _RowBackgroundMixtures(
            self.foreground.take_rows(rows), self.boxes, self.weights[rows]
        )

    def _compute_weighted_mean(self, values: ArrayLike) -> Floats:
        return np.asarray(np.einsum("ng,gn->n", self.weights, np.asarray(values)))

    def compute_tail(self, y: Floats, upper: bool) -> Floats:
        box_tails = (box._sf(y) if upper else box._cdf(y) for box in self.boxes)
        return self._compute_weighted_mean([self.foreground.compute_tail(y, upper), *box_tails])

    def compute_quantiles(self, probability: float) -> Floats:
        def compute_tail_and_density(
            y: Floats, rows: Integers, upper: bool
        ) -> tuple[Floats, Floats]:
            subset = self.take_rows(rows)
            box_densities = (box.pdf(y[:, None]) for box in self.boxes)
            return subset.compute_tail(y, upper), subset._compute_weighted_mean(
                [subset.foreground.compute_density(y), *box_densities]
            )

        probabilities = np.full(len(self.weights), probability)
        group_quantiles = np.array(
            [
                self.foreground.compute_quantiles(probability),
                *(box._ppf(probabilities) for box in self.boxes),
            ]
        )
        active_quantiles = np.where(self.weights.T > 0, group_quantiles, np.nan)
        bounds = np.fmin.reduce(active_quantiles), np.fmax.reduce(active_quantiles)
        return invert_cdf(
            compute_tail_and_density,
            probabilities,
            *bounds,
            self._compute_weighted_mean(group_quantiles),
        )
