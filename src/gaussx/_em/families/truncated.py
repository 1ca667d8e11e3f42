"""Gaussian components whose values are observed only within a support."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gaussx._core.arrays import Floats
from gaussx._core.moments import get_diagonals
from gaussx._core.simd import Components, GaussianMStep, Moments, Quantization, kernels
from gaussx._data.rows import get_weights
from gaussx._data.sample import Sample
from gaussx._data.sources import Source
from gaussx._data.support import restrict_to_support
from gaussx._data.tables import describe_column
from gaussx._em.families.base import Family
from gaussx._em.families.constraints import Constraints
from gaussx._em.families.gaussian import GaussianFamily

_MAX_PEAK_DISTANCE = 2
"""With its mean this many standard deviations outside the support, 2% of a component is inside."""
_BOUND_TIE_FRACTION = 0.01
"""A smaller fraction of the rows on a bound has a negligible effect on the fit."""
_FLAT_WIDTHS = 5
"""A standard deviation of this many widths of the support bends the density by under 1%."""


@dataclass(frozen=True, eq=False)
class TruncatedFamily(Family):
    support: Floats = field(kw_only=True)
    """The (2, D) lower and upper bounds."""

    def require_supported(self, imprecision: str | None, n_columns: int) -> None:
        self.structure.require_independent("support is", n_columns)
        if imprecision == "errors":
            raise ValueError(
                "support is supported for exact values and Intervals, not with errors."
            )
        if self.fixed.weights is not None:
            raise ValueError("With a support, means and covariances can be fixed, but not weights.")

    def embed_source(self, source: Source) -> Source:
        return restrict_to_support(source, self.support)

    def _find_constraints(self, sample: Sample, quantization: Quantization) -> Constraints:
        constraints, dataset = super()._find_constraints(sample, quantization), sample.subsample
        bound_weights = get_weights(sample.rows) @ (sample.exact_values == self.support[:, None])
        min_weight = max(
            kernels.MIN_TIE_COUNT * dataset.row_weight, _BOUND_TIE_FRACTION * dataset.total_weight
        )
        warning_messages = tuple(
            f"Many values in {describe_column(column, sample.names)} of X equal a bound of the "
            "support. If they are rounded, put the bound half a step further out; if they are "
            "clipped, use Intervals."
            for column in np.flatnonzero(bound_weights.max(axis=0) >= min_weight).tolist()
        )
        return replace(
            constraints,
            support=self.support,
            warning_messages=constraints.warning_messages + warning_messages,
        )

    def create_m_step(self) -> GaussianMStep:
        return kernels.TruncatedStep(*self._get_m_step_arguments(), support=self.support)

    def estimate_initial_components(self, moments: Moments) -> Components:
        # A truncated estimate's variance makes sense only together with its own mean.
        return GaussianMStep(*self._get_m_step_arguments()).estimate_components(moments)

    def find_defects(self, components: Components) -> dict[int, str]:
        (lower, upper), means = self.support, components.means
        stds = np.sqrt(get_diagonals(components.covariances))
        distances = np.maximum(lower - means, means - upper) / stds
        is_undetermined = (distances > _MAX_PEAK_DISTANCE) | (stds > _FLAT_WIDTHS * (upper - lower))
        message = (
            "has no peak that the support shows, so the data say little of its mean, spread and "
            "weight. Its density within the support is sound."
        )
        return dict.fromkeys(np.flatnonzero(is_undetermined.any(axis=1)).tolist(), message)


def create_gaussian_family(
    *arguments: Any, support: Floats | None, noise: bool | float = False
) -> Family:
    """Return a family of Gaussians, which are truncated if there is a support."""
    if support is None:
        return GaussianFamily(*arguments, noise=noise)
    return TruncatedFamily(*arguments, noise=noise, support=support)
