"""Von Mises-Fisher components, as spherical ones on unit vectors with precision kappa."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from gaussx._core.arrays import Floats, Reals
from gaussx._core.simd import Components, GaussianMStep, Quantization, kernels
from gaussx._data.directions import normalize_rows, require_directions, require_several_columns
from gaussx._data.sample import Sample
from gaussx._data.sources import Source
from gaussx._em.families.base import SHRINKAGE_ROWS_PER_COLUMN, Family
from gaussx._em.families.constraints import Constraints, compute_rounding_floors
from gaussx._em.families.structures import Structure

_SPHERICAL = Structure("VII")
MAX_KAPPA = 1e20
"""Beyond this the rounding of a unit vector shows in the density."""


def create_spherical_components(weights: Floats, directions: Floats, kappas: Floats) -> Components:
    """Build components whose density at unit vectors is that on the sphere."""
    kappas, n_columns = np.maximum(kappas, kernels.MIN_KAPPA), directions.shape[1]
    corrections = [kernels.compute_spherical_log_weight(kappa, n_columns) for kappa in kappas]
    with np.errstate(divide="ignore"):
        log_weights = np.log(weights) + corrections
    variances = (1 / kappas)[:, None].repeat(n_columns, axis=1)
    return Components(weights, directions, variances, None, log_weights)


def _embed_directions(values: Reals) -> Floats:
    """Normalize the rows. Those that are not finite stay as they are, for the error message."""
    directions = normalize_rows(values)
    if len(nonfinite_rows := np.flatnonzero(np.isnan(directions[:, 0]))):
        directions[nonfinite_rows] = values[nonfinite_rows]
    return directions


@dataclass(frozen=True, eq=False)
class VonMisesFisherFamily(Family):
    """Each component has a mean direction and one concentration."""

    structure: Structure = _SPHERICAL

    missing_unsupported_by: ClassVar[str] = "a von Mises-Fisher fit"

    @property
    def n_parameters(self) -> int:
        n_free_components = self.n_components * (self.fixed.means is None)
        return n_free_components * (self.n_columns + 1) - 1 + bool(self.noise)

    @property
    def sufficient_rows(self) -> float:
        return SHRINKAGE_ROWS_PER_COLUMN

    def validate_source(self, source: Source) -> Self:
        """Return this family, unless `source` has rows that are not directions."""
        self.require_supported(source.imprecision, source.n_columns)
        require_several_columns(source.n_columns)
        require_directions(source)
        return self

    def embed_source(self, source: Source) -> Source:
        return source.with_embedding(_embed_directions, source.n_columns)

    def compute_log_widths(self, sample: Sample) -> Floats:
        log_area = -kernels.compute_spherical_log_peak(0, sample.n_columns)
        return np.full(sample.n_columns, log_area / sample.n_columns)

    def with_constraints(self, sample: Sample, quantization: Quantization) -> Self:
        floors = compute_rounding_floors(quantization, sample.profile.variances)
        floor = min(floors[~sample.constant_mask], default=0)
        zeros = np.zeros_like(floors)
        box = np.array([zeros, np.exp(self.compute_log_widths(sample))]) if self.noise else None
        constraints = Constraints(zeros, zeros + max(floor, 1 / MAX_KAPPA), box=box)
        return replace(self, constraints=constraints)

    def create_m_step(self) -> GaussianMStep:
        return kernels.VonMisesFisherStep(*self._get_m_step_arguments())
