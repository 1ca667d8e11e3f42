"""Student-t components (Liu and Rubin 1995), with Fisher scoring for the degrees of freedom."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from gaussx._core.arrays import Floats
from gaussx._core.moments import get_diagonals
from gaussx._core.simd import Components, GaussianMStep, Moments, Quantization, kernels
from gaussx._data.rows import get_weights
from gaussx._data.sample import Sample
from gaussx._data.sources import Source
from gaussx._em.families.base import Family

INITIAL_DF = 8.0
DF_WITH_TIES = 1.0
"""The minimum df in a mixture on tied data. With less, a tied group ruins the fitted tail."""
DF_AT_FLOOR = 4.0
"""The minimum df at the narrowest scale. With less, df and the scale fall together on ties."""
_TIED_GROUP_RATIO, _MAX_TIED_WEIGHT = 4, 0.2
"""A tied group has this many times the usual row's repeats. With a few rows that are close to it,
it can hold a component of this many times its weight, whose tail would otherwise have no mean.
"""
_DF_BOUND_TOLERANCE = 1.001
_ONLINE_DF_FACTOR = 4
"""Online EM caps df at this times the square root of its memory."""
_MAX_DF_STEP_PER_ROW, _MAX_DF_STEP, _MAX_DF_STEP_PER_MEMORY = 0.1, 50, 0.01
"""The terms of a bound on one online batch's summed steps in 1/df."""


@dataclass(frozen=True, eq=False)
class StudentTFamily(Family):
    df: Floats | float | None = None
    """Fixed degrees of freedom, for all components or for each."""
    min_df: float = 0.0
    max_tied_weight: float = 0.0
    """A lighter component may be mostly one tied group, and has at least `DF_AT_FLOOR`."""

    is_student_t: ClassVar[bool] = True

    def with_constraints(self, sample: Sample, quantization: Quantization) -> Self:
        # With heavier tails, one component could take the tied rows and cover all others too.
        has_ties = self.n_components > 1 and quantization.has_cells
        max_tied_weight = 0.0
        if has_ties and sample.repeats is not None:
            largest = sample.repeats.argmax()
            if sample.repeats[largest] > _TIED_GROUP_RATIO * np.median(sample.repeats):
                weight = get_weights(sample.rows)[largest] / sample.subsample.total_weight
                max_tied_weight = min(_TIED_GROUP_RATIO * weight, _MAX_TIED_WEIGHT)
        family = super().with_constraints(sample, quantization)
        return replace(family, min_df=DF_WITH_TIES * has_ties, max_tied_weight=max_tied_weight)

    def without_components(self, moments: Moments) -> Self:
        return replace(super().without_components(moments), df=INITIAL_DF)

    @property
    def n_parameters(self) -> int:
        return super().n_parameters + self.n_components * (self.df is None)

    @property
    def _initial_df(self) -> Floats:
        return np.full(self.n_components, INITIAL_DF if self.df is None else self.df)

    def create_m_step(self) -> GaussianMStep:
        return kernels.StudentStep(
            *self._get_m_step_arguments(),
            df=self._initial_df,
            estimates_df=self.df is None,
            min_df=self.min_df,
            df_at_floor=DF_AT_FLOOR,
            max_tied_weight=self.max_tied_weight,
        )

    def create_components(
        self, weights: Floats, means: Floats, covariances: Floats, df: Floats | None = None
    ) -> Components:
        if df is None or self.df is not None:
            return Components(weights, means, covariances, self._initial_df)
        return Components(weights, means, covariances, np.minimum(df, kernels.MAX_DF))

    def with_infinite_df(self, components: Components) -> Components:
        """Turn estimates of df that have reached their bound into infinity."""
        if self.df is not None:
            return components
        assert components.df is not None
        df = np.where(components.df >= 0.5 * kernels.MAX_DF, np.inf, components.df)
        return Components(components.weights, components.means, components.covariances, df)

    def is_at_floor(self, components: Components) -> bool:
        assert components.df is not None
        min_df = DF_AT_FLOOR * self.constraints.floors / get_diagonals(components.factors) ** 2
        return components.floored or bool(
            (components.df[:, None] <= _DF_BOUND_TOLERANCE * min_df).any()
        )

    def compute_online_moments(
        self, components: Components, source: Source, memory: float
    ) -> Moments:
        """Bound the influence of an outlier, which online EM cannot revisit after df adapts."""
        if self.df is not None or components.df is None:
            return super().compute_online_moments(components, source, memory)
        df = np.minimum(components.df, _ONLINE_DF_FACTOR * np.sqrt(memory))
        capped = Components(components.weights, components.means, components.covariances, df)
        moments = super().compute_online_moments(capped, source, memory)
        assert moments.tails is not None
        tails = moments.tails.copy()
        max_steps = _MAX_DF_STEP_PER_ROW * tails[:, 0] + _MAX_DF_STEP
        max_steps += _MAX_DF_STEP_PER_MEMORY * memory * components.weights
        tails[:, 2] = np.minimum(tails[:, 2], max_steps)
        return Moments(
            moments.weights, moments.means, moments.scatters, tails, moments.log_likelihood
        )

    def get_component_order(self, components: Components, counts: Floats) -> list[int]:
        if isinstance(self.df, np.ndarray) and self.df.ndim:
            return list(range(self.n_components))
        return super().get_component_order(components, counts)
