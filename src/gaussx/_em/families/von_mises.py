"""Von Mises components, as spherical ones on (cos, sin) with precision kappa (Bishop 2.179)."""

from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar, Self

import numpy as np

from gaussx._core.arrays import Floats, Reals
from gaussx._core.circular import to_unit_vectors
from gaussx._core.simd import Components, GaussianMStep, Quantization, kernels
from gaussx._data.sample import Sample
from gaussx._data.sources import Source
from gaussx._em.families.base import Family
from gaussx._em.families.constraints import Constraints, compute_rounding_floors, find_column_priors
from gaussx._em.families.structures import Structure

_INDEPENDENT = Structure("VVI")
_MAX_KAPPA = 1e20
"""Beyond this the rounding of a unit vector shows in the density."""

Period = float | Floats
"""The length of one turn, in every column or in each."""


def create_circular_components(
    weights: Floats, directions: Floats, kappas: Floats, period: Period
) -> Components:
    """Build components whose density on unit vectors is that of the angles, in their own unit."""
    kappas = np.maximum(kappas, kernels.MIN_KAPPA).reshape(len(weights), -1)
    periods = np.full(kappas.shape[1], period)
    corrections = [sum(map(kernels.compute_circular_log_weight, row, periods)) for row in kappas]
    with np.errstate(divide="ignore"):
        log_weights = np.log(weights) + corrections
    variances = (1 / kappas).repeat(2, axis=1)
    return Components(weights, directions, variances, None, log_weights, periods=periods)


def embed_angles(angles: Reals, period: Period) -> Floats:
    """Replace each column of angles by its cosine and its sine."""
    if isinstance(period, np.ndarray):
        return np.hstack([to_unit_vectors(angles[:, [j]], turn) for j, turn in enumerate(period)])
    return to_unit_vectors(angles.reshape(-1, 1), period).reshape(len(angles), 2 * angles.shape[1])


def to_radians(vectors: Floats) -> Floats:
    return np.arctan2(vectors[:, 1::2], vectors[:, ::2])


@dataclass(frozen=True, eq=False)
class VonMisesFamily(Family):
    """Within a component, the columns of angles are independent."""

    structure: Structure = _INDEPENDENT
    period: Period = 2 * np.pi
    signed: tuple[bool, ...] = (False,)
    """By column, whether angles are reported in the turn about zero."""

    column_width: ClassVar[int] = 2

    @property
    def isotropic(self) -> bool:
        return True

    @property
    def n_parameters(self) -> int:
        n_free_components = self.n_components * (self.fixed.means is None)
        return n_free_components * (self.n_columns + 1) - 1 + bool(self.noise)

    def embed_source(self, source: Source) -> Source:
        return source.with_embedding(
            partial(embed_angles, period=self.period), 2 * source.n_columns
        )

    def get_recorded_values(self, values: Floats) -> Floats:
        # Rounding drops the last bits, in which the vectors of equal angles may differ.
        return to_radians(values).round(12).repeat(2, axis=1)

    def compute_log_widths(self, sample: Sample) -> Floats:
        return np.full(sample.n_columns // 2, 0.5 * np.log(self.period)).repeat(2)

    def with_constraints(self, sample: Sample, quantization: Quantization) -> Self:
        variances = sample.profile.variances.reshape(-1, 2).sum(axis=1).repeat(2)
        floors = np.maximum(compute_rounding_floors(quantization, variances), 1 / _MAX_KAPPA)
        zeros, turn = np.zeros_like(floors), np.exp(self.compute_log_widths(sample))
        box = np.array([zeros, turn]) if self.noise else None
        priors = find_column_priors(sample, self.n_components) if self.n_components > 1 else None
        return replace(self, constraints=Constraints(zeros, floors, box=box, column_priors=priors))

    def create_m_step(self) -> GaussianMStep:
        return kernels.VonMisesStep(*self._get_m_step_arguments(), period=self.period)

    def get_component_order(self, components: Components, counts: Floats) -> list[int]:
        angles = to_radians(components.means)
        angles = np.where(self.signed, angles, angles % (2 * np.pi))
        return list(np.lexsort(angles.T[::-1]).tolist())
