"""Finite mixtures of distributions."""

import math
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property, partial
from typing import Any, Self, cast

import numpy as np
import scipy
from numpy.typing import ArrayLike

from gaussx._core.arrays import Floats, Integers, Reals
from gaussx._core.checks import check_integer
from gaussx._core.randomness import Seed
from gaussx._core.scoring import Output
from gaussx._core.simd import Components, kernels
from gaussx._core.special import SMALLEST_NORMAL
from gaussx._data.alignment import align_labels
from gaussx._data.tables import Names, as_floats, normalize_probabilities
from gaussx._em.families.population import with_weights
from gaussx.distributions._parts.algebra import (
    as_correlations,
    get_stored_matrices,
    stack_components,
    take_component,
    to_canonical_form,
)
from gaussx.distributions._parts.background import BackgroundOperations
from gaussx.distributions._parts.blocks import run_in_blocks
from gaussx.distributions._parts.columns import Column, ColumnIndex, find_columns, is_one_column
from gaussx.distributions._parts.decision_boundaries import UnivariateSearch
from gaussx.distributions._parts.draws import (
    MIN_BLOCK_DRAWS,
    draw_labels,
    get_draws_per_block,
    run_seeded_blocks,
)
from gaussx.distributions._parts.expectation import Estimate, Function
from gaussx.distributions._parts.mixture_operations import (
    CircularOperations,
    MixtureOperations,
    SphericalOperations,
    TorusOperations,
)
from gaussx.distributions._parts.modes import EllipticalObjective, TorusObjective
from gaussx.distributions._parts.states import format_items, format_labeled_value
from gaussx.distributions.base import Distribution, State, Value, make_read_only
from gaussx.distributions.elliptical import Elliptical
from gaussx.distributions.gaussian import Gaussian
from gaussx.distributions.joint import Joint
from gaussx.distributions.student_t import StudentT
from gaussx.distributions.torus import VonMisesProduct
from gaussx.distributions.uniform import Uniform
from gaussx.distributions.von_mises import VonMises
from gaussx.distributions.von_mises_fisher import VonMisesFisher

_OPERATIONS_BY_COMPONENT_TYPE: dict[type, type[MixtureOperations]] = {
    VonMises: CircularOperations,
    VonMisesProduct: TorusOperations,
    VonMisesFisher: SphericalOperations,
}


class Mixture(Joint):
    """A weighted sum of distributions (Bishop 2.188).

    `affine` requires Gaussian or Student-t components. `condition` and `marginal` also accept
    additional uniform ones, and `marginal` accepts angles in several columns. For von Mises
    components the moments are circular, and `cdf`, `ppf` and `sample` cover one period, centered
    on the mixture's mean. For von Mises-Fisher components they are spherical.

    Parameters
    ----------
    weights : array-like of shape (K,)
        The mixing probabilities, which sum to one, or do so up to rounding at two decimals.
    components : sequence of K distributions
        They may differ in type, but not in the shape of a draw. Angles mix only with angles,
        and directions with directions.
    """

    weights: Floats
    _has_background = False
    """True if some components are uniform, and all others are Gaussian or Student-t."""

    def __init__(self, weights: ArrayLike, components: Iterable[Distribution]) -> None:
        validated = _check_components(components)
        non_elliptical = [
            component for component in validated if not isinstance(component, Elliptical)
        ]
        vars(self).update(
            weights=_check_weights(weights, len(validated)),
            components=validated,
            event_shape=validated[0].event_shape,
            names=next((component.names for component in validated if component.names), None),
            _is_elliptical=not non_elliptical,
            _has_background=bool(non_elliptical)
            and all(isinstance(component, Uniform) for component in non_elliptical),
        )

    @classmethod
    def _from_kernel(
        cls, components: Components, names: Names = None, scalar: bool = False
    ) -> Self:
        self = cls.__new__(cls)
        vars(self).update(
            weights=components.weights,
            event_shape=() if scalar else (components.n_columns,),
            names=names or None,
            _kernel=to_canonical_form(components, scalar),
        )
        return self

    def _reweight_components(self, indices: list[int], weights: Floats) -> Self:
        """Return the mixture of the elliptical components at `indices`, with new `weights`."""
        return self._from_kernel(with_weights(self._kernel.take(indices), weights), self.names)

    @cached_property
    def components(self) -> tuple[Any, ...]:
        """The component distributions."""
        kernel, scalar = self._kernel, not self.event_shape
        component_type: Any = Gaussian if kernel.df is None else StudentT
        return tuple(
            component_type._from_kernel(take_component(kernel, k), self.names, scalar)
            for k in range(kernel.n_components)
        )

    @cached_property
    def _kernel(self) -> Components:  # type: ignore[override]
        if not self._is_elliptical:
            other = next(
                component for component in self.components if not isinstance(component, Elliptical)
            )
            raise TypeError(
                "This operation needs a mixture of Gaussian or Student-t components, but this one "
                f"has a {type(other).__name__}."
            )
        return stack_components(self.weights, [component._kernel for component in self.components])

    @cached_property
    def _operations(self) -> MixtureOperations:
        if self._has_background:
            create_mixture = partial(
                self._from_kernel, names=self.names, scalar=not self.event_shape
            )
            return BackgroundOperations(self.weights, self.components, create_mixture)
        operations_type = _OPERATIONS_BY_COMPONENT_TYPE.get(
            type(self.components[0]), MixtureOperations
        )
        return operations_type(self.weights, self.components)

    @property
    def mean(self) -> Value:
        """The mean (Bishop 9.49)."""
        return self._to_public_value(self._operations.mean)

    @property
    def var(self) -> Value:
        """The variance of each column."""
        return self._to_public_value(self._operations.var)

    @property
    def std(self) -> Value:
        """The standard deviation of each column."""
        return self._to_public_value(self._operations.std)

    @cached_property
    def cov(self) -> Value:
        """The (D, D) covariance matrix (Bishop 9.50), or the variance if univariate."""
        if not self.event_shape:
            return self.var
        if not (self._is_elliptical or self._has_background):
            raise AttributeError("A mixture of matrices, angles or directions has no cov. Use var.")

        def compute_second_moment(component: Any) -> Value:
            return component.cov + np.outer(component.mean - self.mean, component.mean - self.mean)

        with np.errstate(invalid="ignore"):
            return make_read_only(self._operations.compute_weighted_mean(compute_second_moment))

    @cached_property
    def corr(self) -> Value:
        """The (D, D) correlation matrix, which is NaN where a variance is zero or not finite."""
        cov, std = np.atleast_2d(self.cov), np.atleast_1d(self.std)
        with np.errstate(all="ignore"):
            matrix = as_correlations(cov / np.outer(std, std))
        return self._to_public_value(matrix if self.event_shape else matrix.item())

    def modes(self) -> Floats:
        """Return the local maxima of the density, highest first.

        There may be fewer or more modes than components. In several columns the search ascends
        from the centers and from weighted means of them, and can miss a mode with a very small
        basin of attraction. A uniform component adds no mode.

        Returns
        -------
        ndarray of shape (M, *event_shape)
        """
        if len(self.event_shape) > 1:
            raise TypeError(
                f"modes requires scalar or vector draws, but event_shape is {self.event_shape}."
            )
        if isinstance(self.components[0], VonMisesFisher):
            raise TypeError("modes is not available for VonMisesFisher components.")
        non_uniform = [
            pair for pair in self._get_active_components() if not isinstance(pair[1], Uniform)
        ]
        if not non_uniform:
            return np.empty((0, *self.event_shape))
        with np.errstate(all="ignore"):
            if self.event_shape in ((), (1,)):
                points = UnivariateSearch(non_uniform).find_modes().reshape(-1, *self.event_shape)
            else:
                objective_type = (
                    EllipticalObjective
                    if isinstance(non_uniform[0][1], Elliptical)
                    else TorusObjective
                )
                points = objective_type(non_uniform).find_modes()
        return points[np.argsort(-self.logpdf(points), kind="stable")]

    def boundaries(self) -> Floats:
        """Return the points at which the most probable component changes, in ascending order.

        The mixture must have one column. A wide component dominates on both sides of a narrow one,
        so a boundary may lie far out in a tail. Angles are in the same range as the means.
        """
        super().boundaries()
        with np.errstate(all="ignore"):
            return UnivariateSearch(self._get_active_components()).find_boundaries()

    def _get_active_components(self) -> list[tuple[float, Any]]:
        """Return the (weight, component) pairs with weight > 0, univariate for one column."""
        return (
            self.marginal(ColumnIndex(0)) if self.event_shape == (1,) else self
        )._operations.active_components

    def _to_public_value(self, values: Value) -> Value:
        return make_read_only(values) if np.ndim(values) else float(values)

    def responsibilities(self, x: ArrayLike, *, marginalize: bool = False) -> Floats:
        """Return the probability of each component given each point (Bishop 2.192).

        Parameters
        ----------
        x : array-like of shape (..., D), or of any shape if univariate
            The points.
        marginalize : bool, default False
            Score a point that has missing values by its other columns. Otherwise it gets NaN.

        Returns
        -------
        ndarray of shape (..., K)
            The last axis sums to one, even for extreme points.
        """
        rows, shape = self._as_rows(x)
        responsibilities = self._score_rows(rows, Output.RESPONSIBILITIES, marginalize)
        return responsibilities.reshape(*shape, len(self.weights))

    def marginal(self, columns: Column | Iterable[Column]) -> Self:
        """Return the mixture of one column, which is univariate, or of a list (Bishop 2.98)."""
        if self._is_elliptical or not (
            self._has_background or isinstance(self.components[0], VonMisesProduct)
        ):
            return super().marginal(columns)
        indices = list(
            map(ColumnIndex, find_columns(columns, math.prod(self.event_shape), self.names))
        )
        selection = indices[0] if is_one_column(columns, self.names) else indices
        return type(self)(
            self.weights, [component.marginal(selection) for component in self.components]
        )

    def condition(self, given: Mapping[Any, ArrayLike] | Any) -> Any:
        """Return the mixture of the other columns, or a batch, as `Gaussian.condition` does.

        A uniform component has no weight where the given values lie outside its box.
        """
        if self._has_background:
            return cast(BackgroundOperations, self._operations).condition(given)
        return super().condition(given)

    def entropy(self, n: int = 100_000, rng: Seed = 0) -> float:
        """Estimate the differential entropy in nats, which has no closed form.

        Only the overlap of the components is simulated, from `n` draws, so the standard error is
        below log(K) / sqrt(n) and vanishes for well-separated components.
        """
        rows = self._as_rows(self.sample(check_integer(n, "n", minimum=1), rng))[0]

        overlaps: list[float] = []

        def add_overlap(block: slice) -> None:
            responsibilities = self._score_rows(rows[block], Output.RESPONSIBILITIES)
            log_responsibilities = np.maximum(responsibilities, SMALLEST_NORMAL, order="C")
            kernels.log_in_place(log_responsibilities)
            overlaps.append(-np.einsum("ij,ij", responsibilities, log_responsibilities))

        run_in_blocks(add_overlap, n, 4e-9 * len(self.weights), len(self.weights))
        # An exact sum does not depend on the order in which the threads finish.
        overlap = math.fsum(overlaps) / n
        component_entropy = self._operations.compute_weighted_mean(
            lambda component: component.entropy()
        )
        return float(component_entropy + scipy.special.entr(self.weights).sum() - overlap)

    def kl_divergence(self, other: Distribution, n: int = 100_000, rng: Seed = 0) -> Estimate:
        """Estimate KL(self || other) in nats (Bishop 1.113), which has no closed form.

        Parameters
        ----------
        other : Mixture or other distribution
            It must describe the same columns.
        n : int, default 100000
            The number of draws from this mixture, over which the log density ratio is averaged.
        rng : int, numpy.random.Generator or None, default 0
            The seed or source of randomness.

        Returns
        -------
        Estimate
            A float, never negative, whose `standard_error` falls as 1 / sqrt(n). It is infinite if
            a draw lies outside the support of `other`.
        """
        self._check_other(other, Distribution)  # type: ignore[type-abstract]
        space, other_space = (
            _describe_space(getattr(d, "components", [d])[0]) for d in (self, other)
        )
        if other_space != space:
            raise ValueError(f"other must have its density on {space}, not on {other_space}.")
        draws = self.sample(check_integer(n, "n", minimum=2), rng)
        log_ratios = self.logpdf(draws) - other.logpdf(draws)
        if (mean := float(log_ratios.mean())) == math.inf:
            return Estimate(mean, 0.0)
        return Estimate(max(mean, 0.0), float(log_ratios.std(ddof=1)) / math.sqrt(n))

    def _compute_gradient(self, points: Floats) -> Floats:
        responsibilities = self.responsibilities(points).T
        total = np.zeros_like(points.T)
        for k in np.flatnonzero(self.weights).tolist():
            # A component adds nothing outside its support, where its gradient is NaN.
            terms = responsibilities[k] * self.components[k]._compute_gradient(points).T
            total += np.where(responsibilities[k] == 0, 0, terms)
        return total.T

    def _compute_expectation(self, function: Function, n: int, rng: "np.random.Generator") -> Value:
        operations = self._operations
        return operations.compute_weighted_mean(
            lambda component: component._compute_expectation(
                lambda points: function(operations.wrap_values(points)), n, rng
            )
        )

    def _score_rows(
        self,
        values: Reals,
        output: Output,
        marginalize: bool = False,
        on_nonfinite: Callable[[], object] | None = None,
    ) -> Reals:
        if self._is_elliptical:
            return Joint._score_rows(self, values, output, marginalize, on_nonfinite)
        return self._operations.score_rows(values, output, marginalize, on_nonfinite)

    def _sample(self, n: int, rng: "np.random.Generator") -> Floats:
        return self._fill_draws(np.empty((n, *self.event_shape)), None, rng)

    def _sample_in_blocks(
        self, n: int, rng: "np.random.Generator", labels: Integers | None = None
    ) -> Floats:
        draws = np.empty((n, *self.event_shape))

        def fill_block(block: slice, block_rng: "np.random.Generator") -> None:
            self._fill_draws(draws[block], None if labels is None else labels[block], block_rng)

        block_size = max(get_draws_per_block(self.event_shape), MIN_BLOCK_DRAWS * len(self.weights))
        run_seeded_blocks(fill_block, n, block_size, rng)
        return draws

    def _sample_with_labels(self, n: int, rng: "np.random.Generator") -> tuple[Floats, Integers]:
        """Draw rows in random order, with the component that each came from."""
        labels = np.empty(self._check_sample_size(n), np.int64)
        return self._sample_in_blocks(n, rng, labels), labels

    def _fill_draws(
        self, draws: Floats, labels: Integers | None, rng: "np.random.Generator"
    ) -> Floats:
        if self._is_elliptical:
            return kernels.draw_rows(rng, self._kernel, draws, labels)
        if len(draws):
            drawn_labels = draw_labels(self.weights, (len(draws),), rng)
            draws[:] = self._draw_from_components(drawn_labels, rng)
            if labels is not None:
                labels[:] = drawn_labels
        return draws

    def _draw_from_components(self, labels: Reals, rng: "np.random.Generator") -> Floats:
        draw_counts = enumerate(np.bincount(labels).tolist())
        grouped = [
            self.components[k]._sample(n_draws, rng) for k, n_draws in draw_counts if n_draws
        ]
        # NumPy sorts narrow integers in linear time, and gathers rows faster than it scatters them.
        ranks = np.empty(len(labels), np.intp)
        ranks[labels.argsort(kind="stable")] = np.arange(len(labels))
        return self._operations.wrap_values(np.concatenate(grouped).take(ranks, axis=0))

    def _cdf(self, x: Floats) -> Floats:
        return self._operations.compute_tail(x, upper=False)

    def _sf(self, x: Floats) -> Floats:
        return self._operations.compute_tail(x, upper=True)

    def _compute_extreme_log_tail(self, x: Floats, upper: bool) -> Floats:
        return self._operations.compute_extreme_log_tail(x, upper)

    def _compute_partial_mean(self, x: Floats, responsibilities: Floats, upper: bool) -> Floats:
        return np.asarray(
            self._operations.compute_weighted_mean(
                lambda component: component._compute_partial_mean(x, responsibilities, upper)
            )
        )

    def _compute_probability(self, lower: Floats, upper: Floats) -> Floats:
        total = self._operations.compute_weighted_mean(
            lambda component: component._compute_probability(lower, upper)
        )
        return np.asarray(np.minimum(total, 1))

    def _ppf(self, q: Floats) -> Floats:
        return self._operations.compute_quantiles(
            q, lambda x: np.exp(self._score_rows(x[:, None], Output.LOG_DENSITIES))
        )

    def _get_state(self) -> State:
        components = self.components
        if not (self._is_elliptical and _has_uniform_form(components) and self._kernel.is_tied):
            return {"weights": self.weights, "components": components}
        # The first component holds the matrix of all.
        locations = {"means": self._kernel.means, "df": self._kernel.df}
        return {"weights": self.weights, "components": components[:1], **locations}

    @classmethod
    def _from_state(cls, state: State) -> Self:
        if "means" not in state:
            return super()._from_state(state)
        first, means = cls([1.0], state["components"]), as_floats(state["means"], "means")
        kernel, df = first._kernel, state["df"]
        if df is not None:
            df = [StudentT(0, scale=1, df=value).df for value in df]
        if means.shape[1:] != first.event_shape or (df is None) != (kernel.df is None):
            raise ValueError(f"means of shape {means.shape} or df do not match the component.")
        matrix, factored = get_stored_matrices(kernel)
        weights = _check_weights(state["weights"], len(means))
        return cls._from_kernel(Components(weights, means, matrix, df, None, factored), first.names)

    def __repr__(self) -> str:
        fields = {"weights=": self.weights, "components=": self.components}
        items = [format_labeled_value(*field) for field in fields.items()]
        return format_items(f"{type(self).__name__}(", items, ")")


def _has_uniform_form(components: tuple[Any, ...]) -> bool:
    """Return True if the stacked kernel restores the type, names and form of each component."""
    forms = {
        (type(c), c.names, c._kernel.diagonal, c._kernel.covariances is None) for c in components
    }
    return len(forms) == 1 and type(components[0]) in (Gaussian, StudentT)


def _check_weights(weights: ArrayLike, n_components: int) -> Floats:
    values = as_floats(align_labels(weights, None, "weights"), "weights")
    if values.shape != (n_components,):
        raise ValueError(
            f"weights must have shape ({n_components},), one per component, not {values.shape}."
        )
    return make_read_only(normalize_probabilities(values, "weights"))


def _check_components(components: Iterable[Distribution]) -> tuple[Distribution, ...]:
    validated = tuple(components) if isinstance(components, Iterable) else ()
    if not validated or not all(isinstance(component, Distribution) for component in validated):
        raise TypeError(
            "components must be a sequence of at least one gaussx distribution, not "
            f"{[type(component).__name__ for component in validated] or components!r}."
        )
    if any(isinstance(component, Mixture) for component in validated):
        raise TypeError("components must not be mixtures. Pass their components instead.")
    for description, distinct_values in (
        ("shape of a draw", {component.event_shape for component in validated}),
        ("column names", {component.names for component in validated if component.names}),
        ("period, or none", {_get_periods(component) for component in validated}),
        ("space", {_describe_space(component) for component in validated}),
    ):
        if len(distinct_values) > 1:
            formatted = " and ".join(sorted(map(str, distinct_values)))
            raise ValueError(f"components must all have the same {description}, not {formatted}.")
    return validated


def _describe_space(component: Distribution) -> str:
    """Name the space on which a density is defined. Densities on two spaces are not comparable."""
    if isinstance(component, VonMisesFisher):
        return "a sphere"
    periods = _get_periods(component)
    return "real values" if periods is None else f"angles of period {periods}"


def _get_periods(component: Distribution) -> tuple[float, ...] | float | None:
    period = getattr(component, "period", None)
    return tuple(period.tolist()) if isinstance(period, np.ndarray) else period
