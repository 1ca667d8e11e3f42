"""Gaussians and mixtures with covariances of low rank plus a diagonal (Bishop 12.2.4).

An operation that is not defined here expands the covariance to a matrix.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from gaussx._core.arrays import Floats, Reals
from gaussx._core.low_rank import LowRankComponents, reduce_log_joints
from gaussx._core.memory import require_memory
from gaussx._core.randomness import draw_standard_normal
from gaussx._core.scoring import Output
from gaussx._core.simd import Components
from gaussx._data.alignment import align_labels
from gaussx._data.tables import Names, as_floats, is_all_finite
from gaussx.distributions._parts.columns import (
    Column,
    align_parameters,
    find_columns,
    is_one_column,
    select_names,
)
from gaussx.distributions.base import Distribution, State, Value, make_read_only
from gaussx.distributions.gaussian import Gaussian
from gaussx.distributions.joint import Joint, find_output_columns, parse_given
from gaussx.distributions.low_rank_conditional import LowRankConditionalBatch
from gaussx.distributions.mixture import Mixture


class _LowRankJoint(Joint):
    """The operations that a low-rank Gaussian and a mixture of them share."""

    _model: LowRankComponents
    _dense_type: Any
    _is_elliptical = False

    @classmethod
    def _from_model(cls, model: LowRankComponents, names: Names) -> Self:
        self = object.__new__(cls)
        vars(self).update(_model=model, event_shape=model.means.shape[1:], names=names or None)
        return self

    @classmethod
    def _from_kernel(cls, components: Components, names: Names = None, scalar: bool = False) -> Any:
        return cls._dense_type._from_kernel(components, names, scalar)

    @cached_property
    def _kernel(self) -> Components:  # type: ignore[override]
        model = self._model
        n_values = 3 * model.means.size * self.event_shape[0]
        require_memory(n_values, "Expanding a low-rank covariance", "Use its loadings.")
        return Components(model.weights, model.means, model.compute_covariances())

    def _score_rows(
        self,
        values: Reals,
        output: Output,
        marginalize: bool = False,
        on_nonfinite: Callable[[], object] | None = None,
    ) -> Reals:
        model = self._model
        log_joints = model.map_blocks(model.compute_log_joints, values)
        if not is_all_finite(log_joints):
            if on_nonfinite:
                on_nonfinite()
            if (is_incomplete := np.isnan(values).any(axis=1) & marginalize).any():
                log_joints[is_incomplete] = model.score_rows(
                    values[is_incomplete], Output.LOG_JOINT
                )
        return reduce_log_joints(log_joints, output)

    def marginal(self, columns: Column | Iterable[Column]) -> Any:
        """Return the distribution of one column, or of a list of them in low-rank form."""
        indices = find_columns(columns, self.event_shape[0], self.names)
        model = self._model.select_columns(indices)
        if is_one_column(columns, self.names):
            kernel = Components(model.weights, model.means, model.compute_variances())
            return self._from_kernel(kernel, None, True)
        return self._from_model(model, select_names(self.names, indices))

    def condition(self, given: Mapping[Any, ArrayLike] | Any) -> Any:
        """Return the distribution of the other columns, or a batch of them, in low-rank form."""
        columns, values = parse_given(given)
        n_columns = self.event_shape[0]
        labeled = self.names is not None and not isinstance(given, Mapping)
        inputs = find_columns(columns, n_columns, self.names, labeled)
        outputs = find_output_columns(inputs, n_columns)
        batch = self._create_conditionals(inputs, outputs, np.atleast_2d(values))
        return batch if values.ndim == 2 else batch[0]

    def _create_conditionals(
        self, inputs: list[int], outputs: list[int], values: Reals
    ) -> LowRankConditionalBatch:
        marginals = self._model.select_columns(inputs), self._model.select_columns(outputs)
        names = select_names(self.names, outputs)
        return LowRankConditionalBatch(*marginals, values, names, self._from_model)

    def transform(self, x: ArrayLike) -> Floats:
        """Return the posterior means of the factors (Bishop 12.66), of shape (..., rank).

        In a mixture they are those of each point's most probable component.
        """
        model, (rows, shape) = self._model, self._as_rows(x)

        def compute_scores(block: Reals) -> Reals:
            factors = model.infer_factors(block)
            return np.asarray(
                factors.means[np.arange(len(block)), factors.log_joints.argmax(axis=1)]
            )

        return model.map_blocks(compute_scores, rows).reshape(*shape, model.loadings.shape[2])


class LowRankGaussian(_LowRankJoint, Gaussian):
    """What ``Gaussian(mean, loadings=..., noise_variances=...)`` returns."""

    _dense_type = Gaussian

    def __init__(
        self,
        mean: ArrayLike,
        *,
        loadings: ArrayLike | None = None,
        noise_variances: ArrayLike | None = None,
        names: Iterable[Column] | None = None,
        **others: Any,
    ) -> None:
        if (
            loadings is None
            or noise_variances is None
            or any(v is not None for v in others.values())
        ):
            raise TypeError(
                "Pass both loadings and noise_variances, and no other form of the scale."
            )
        center, noise, labels = align_parameters(
            ("mean", mean), ("noise_variances", noise_variances), names
        )
        matrix = as_floats(align_labels(loadings, labels, "loadings", 0), "loadings")
        noise = as_floats(noise, "noise_variances")
        if center.ndim != 1 or matrix.ndim != 2 or len(matrix) != len(center) or not matrix.size:
            raise ValueError(
                f"mean must have shape (D,) and loadings (D, rank), not {center.shape} and "
                f"{matrix.shape}."
            )
        if noise.shape not in ((), center.shape) or not (noise > 0).all():
            raise ValueError(
                f"noise_variances must be one positive number or {len(center)}, but has shape "
                f"{noise.shape} and minimum {noise.min(initial=math.inf):g}."
            )
        arrays = center, matrix, np.broadcast_to(noise, center.shape)
        model = LowRankComponents(np.ones(1), *(np.array([array], order="C") for array in arrays))
        vars(self).update(vars(self._from_model(model, labels)))

    @cached_property
    def loadings(self) -> Floats:
        """The (D, rank) covariances of the columns with the factors."""
        return make_read_only(self._model.loadings[0])

    @cached_property
    def noise_variances(self) -> Floats:
        """The variance of each column given the factors."""
        return make_read_only(self._model.noise_variances[0])

    @cached_property
    def _location(self) -> Value:
        return make_read_only(self._model.means[0])

    @cached_property
    def _squared_scales(self) -> Value:
        return make_read_only(self._model.compute_variances()[0])

    @cached_property
    def _scales(self) -> Value:
        return make_read_only(np.sqrt(self._squared_scales))

    @cached_property
    def _entropy(self) -> float:
        return float(self.event_shape[0] / 2 - self._model.log_offsets[0])

    def mahalanobis(self, x: ArrayLike, squared: bool = False) -> Floats:
        """Return the distance of each point from the mean, or its square."""
        model, (rows, shape) = self._model, self._as_rows(x)
        distances = model.map_blocks(lambda block: model.project_rows(block)[0], rows)
        return (distances if squared else np.sqrt(distances)).reshape(shape)[()]

    def _sample(self, n: int, rng: "np.random.Generator") -> Floats:
        draws = draw_standard_normal(rng, (n, *self.event_shape)) * np.sqrt(self.noise_variances)
        draws += draw_standard_normal(rng, (n, self.loadings.shape[1])) @ self.loadings.T
        return np.asarray(draws + self._location)

    def _get_state(self) -> State:
        parameters = {"loadings": self.loadings, "noise_variances": self.noise_variances}
        return {"mean": self.mean, **parameters, "names": self.names}


class LowRankMixture(_LowRankJoint, Mixture):
    """A mixture of low-rank Gaussians of one rank, as a fit of ``"low_rank"`` returns."""

    _dense_type = Mixture

    def __init__(self, weights: ArrayLike, components: Iterable[Distribution]) -> None:
        dense = Mixture(weights, components)
        if not all(isinstance(component, LowRankGaussian) for component in dense.components):
            raise TypeError("components must all be Gaussians with loadings and noise_variances.")
        arrays = zip(
            *((c.mean, c.loadings, c.noise_variances) for c in dense.components), strict=True
        )
        model = LowRankComponents(dense.weights, *map(np.array, arrays))
        vars(self).update(vars(self._from_model(model, dense.names)))

    @cached_property
    def weights(self) -> Floats:  # type: ignore[override]
        """The mixing probabilities."""
        return make_read_only(self._model.weights)

    @cached_property
    def components(self) -> tuple[Any, ...]:
        """The component distributions."""
        model = self._model
        parts = zip(model.means, model.loadings, model.noise_variances, strict=True)
        return tuple(
            LowRankGaussian._from_model(
                LowRankComponents(np.ones(1), *(a[None] for a in arrays)), self.names
            )
            for arrays in parts
        )

    def _reweight_components(self, indices: list[int], weights: Floats) -> Self:
        return self._from_model(replace(self._model.take(indices), weights=weights), self.names)

    @cached_property
    def cov(self) -> Value:
        """The (D, D) covariance matrix (Bishop 9.50)."""
        return Mixture._from_kernel(self._kernel).cov


Gaussian._low_rank_type = LowRankGaussian
