"""Gaussian components (Bishop 9.24 to 9.26)."""

from dataclasses import dataclass
from typing import ClassVar

from gaussx._core.simd import GaussianMStep
from gaussx._em.families.base import Family


@dataclass(frozen=True, eq=False)
class GaussianFamily(Family):
    supports_imprecise_rows: ClassVar[bool] = True

    def create_m_step(self) -> GaussianMStep:
        return GaussianMStep(*self._get_m_step_arguments())

    @property
    def supports_parameter_expansion(self) -> bool:
        n_components, n_columns, structure = self.n_components, self.n_columns, self.structure
        n_entries = n_columns if structure.diagonal else n_columns * (n_columns + 1) // 2
        is_free = structure.count_parameters(n_components, n_columns) == n_components * n_entries
        return is_free and self.fixed.means is None and self.fixed.covariances is None
