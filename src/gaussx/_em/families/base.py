"""What a fit needs to know about a kind of mixture."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np

from gaussx._core.arrays import Floats
from gaussx._core.simd import Components, GaussianMStep, Moments, Quantization, kernels
from gaussx._core.special import SMALLEST_NORMAL
from gaussx._data.sample import Sample
from gaussx._data.sources import Source
from gaussx._em.families.background import (
    INITIAL_BACKGROUND_FRACTION,
    fixes_background_weight,
    with_background,
    with_sheared_volume,
)
from gaussx._em.families.constraints import Constraints, Shrinkage, find_constraints
from gaussx._em.families.empty_policy import ReinitializeEmpty
from gaussx._em.families.structures import Structure
from gaussx._em.options import NO_PARAMETERS, PartialParameters
from gaussx._em.scoring import HeldOutScoring, Scoring

SHRINKAGE_ROWS_PER_COLUMN = 11
"""Shrinkage ends at this many rows. Without shrinkage, 5% more rows are misclassified."""
_MIN_COMPLETE_FRACTION = 0.1
"""Only complete rows count towards those, unless they are fewer than this fraction."""
_MIN_FRACTION_FOR_LIMITED_SHRINKAGE = 0.5
"""With fewer complete rows, a narrow direction may be an artifact of EM's own imputations."""
_UNKNOWN_CONSTRAINTS = Constraints(np.empty(0), np.empty(0))


@dataclass(frozen=True, eq=False)
class Family(ABC):
    """A mixture to be fitted: its size, its M-step and its policies.

    The E-step is common to all families, since every log joint density is an offset plus a function
    of a Mahalanobis distance. A subclass defines `create_m_step`, and overrides what else differs.
    """

    n_components: int
    structure: Structure
    ridge: float | None = None
    """What to add to each diagonal. None adds only what uninformative columns need."""
    shrinkage: float | None = 0.0
    """The strength, or None to choose it from the data."""
    fixed: PartialParameters = NO_PARAMETERS
    constraints: Constraints = _UNKNOWN_CONSTRAINTS
    """What `with_constraints` and `with_shrinkage` derive from the data."""
    noise: bool | float = field(default=False, kw_only=True)
    """Whether there is a uniform background, or its volume."""

    scoring: ClassVar[Scoring] = HeldOutScoring()
    empty_policy: ClassVar[ReinitializeEmpty] = ReinitializeEmpty()
    missing_unsupported_by: ClassVar[str | None] = None
    supports_imprecise_rows: ClassVar[bool] = False
    is_student_t: ClassVar[bool] = False
    column_width: ClassVar[int] = 1
    """The number of the kernels' columns that represent one column of X."""

    @abstractmethod
    def create_m_step(self) -> GaussianMStep:
        """Return a new M-step, which serves one thread at a time."""

    def _get_m_step_arguments(self) -> tuple[Any, ...]:
        """Return the arguments of `GaussianMStep`, with which every M-step's arguments begin."""
        constraints = self.constraints
        box = constraints.box
        return (
            self.n_components,
            self.structure.code,
            constraints.ridge,
            constraints.floors,
            constraints.shrinkage,
            self.fixed,
            None if box is None else (box, INITIAL_BACKGROUND_FRACTION),
            constraints.deconvolved,
            constraints.column_priors,
        )

    @property
    def n_columns(self) -> int:
        return len(self.constraints.floors)

    @property
    def n_parameters(self) -> int:
        n_components, n_columns, fixed = self.n_components, self.n_columns, self.fixed
        is_background_fixed = fixed.weights is not None and fixes_background_weight(fixed.weights)
        return (
            (fixed.weights is None) * (n_components - 1)
            + (fixed.means is None) * n_components * n_columns
            + (fixed.covariances is None) * self.structure.count_parameters(n_components, n_columns)
            + bool(self.noise and not is_background_fixed)
        )

    @property
    def sufficient_rows(self) -> float:
        """The rows from which a component needs no shrinkage."""
        floors = self.constraints.floors.tolist()
        n_informative = len(floors) - floors.count(0) or len(floors)
        return SHRINKAGE_ROWS_PER_COLUMN * n_informative / self.column_width

    @property
    def isotropic(self) -> bool:
        """Whether all columns are treated as having one unit."""
        return self.structure.spherical

    @property
    def supports_parameter_expansion(self) -> bool:
        """Whether each component's estimate is just its moments, which may be extrapolated."""
        return False

    def require_supported(self, imprecision: str | None, n_columns: int) -> None:
        """Refuse rows with errors or intervals unless their likelihood would be exact."""
        if imprecision and not self.supports_imprecise_rows:
            raise ValueError(
                f"{imprecision} are supported by Gaussian.fit, GaussianMixture and select_mixture "
                "with family='gaussian', but not by this family."
            )
        if imprecision == "Intervals":
            self.structure.require_independent("Intervals are", n_columns)

    def embed_source(self, source: Source) -> Source:
        """Express `source` in the kernels' columns."""
        return source

    def get_recorded_values(self, values: Floats) -> Floats:
        """Return, for each of the kernels' columns, the value whose rounding limits it."""
        return values

    def compute_log_widths(self, sample: Sample) -> Floats:
        """Return the log side lengths of a box that is wider than any fit."""
        log_widths = kernels.compute_log_widths(
            sample.rows, sample.profile.variances, self.constraints.ridge
        )
        return np.full_like(log_widths, log_widths.max()) if self.isotropic else log_widths

    def with_constraints(self, sample: Sample, quantization: Quantization) -> Self:
        """Derive the variance floors, the ridge and any background from the data."""
        constraints = self._find_constraints(sample, quantization)
        if self.noise:
            constraints = with_background(sample, constraints, self.noise)
        if self.noise is True and not self.structure.diagonal:
            constraints = with_sheared_volume(sample, constraints)
        if sample.error_variance is not None:
            constraints = replace(constraints, deconvolved=True)
        return replace(self, constraints=constraints)

    def _find_constraints(self, sample: Sample, quantization: Quantization) -> Constraints:
        return find_constraints(
            sample, quantization, self.structure, self.n_components, self.ridge, self.shrinkage != 0
        )

    def without_floors(self) -> Self:
        floors = np.zeros(self.n_columns)
        return replace(self, constraints=replace(self.constraints, floors=floors))

    def without_shrinkage(self) -> Self:
        return replace(self, constraints=replace(self.constraints, shrinkage=None))

    def without_shrinkage_limit(self) -> Self:
        if (shrinkage := self.constraints.shrinkage) is None:
            return self
        constraints = replace(self.constraints, shrinkage=replace(shrinkage, is_limited=False))
        return replace(self, constraints=constraints)

    def without_components(self, moments: Moments) -> Self:
        """Fix the parameters at those of `moments`, and leave all the weight to the background."""
        components = self.estimate_initial_components(moments)
        weights = np.full(self.n_components, SMALLEST_NORMAL)
        fixed = PartialParameters(weights, components.means, components.covariances)
        return replace(self, fixed=fixed)

    def with_shrinkage(self, moments: Moments, row_weight: float) -> Self:
        """Calibrate the strength of the shrinkage for clusters like those of `moments`."""
        if self.shrinkage == 0:
            return self
        constraints, cutoff = self.constraints, self.get_shrinkage_cutoff()
        if self.shrinkage is None:
            code, ridge, floors = self.structure.code, constraints.ridge, constraints.floors
            strengths = kernels.choose_strengths(moments, code, ridge, floors, cutoff, row_weight)
        else:
            strengths = self.shrinkage, self.shrinkage
        is_limited = (
            self.shrinkage is None
            and constraints.complete_fraction >= _MIN_FRACTION_FOR_LIMITED_SHRINKAGE
        )
        shrinkage = Shrinkage(strengths, cutoff, row_weight, is_limited)
        return replace(self, constraints=replace(constraints, shrinkage=shrinkage))

    def get_shrinkage_cutoff(self) -> float:
        """Return the rows from which a component is not shrunk."""
        if self.shrinkage is None:
            fraction = max(self.constraints.complete_fraction, _MIN_COMPLETE_FRACTION)
            return self.sufficient_rows / fraction
        return math.inf if self.shrinkage else 0

    def is_shrinkage_active(self, moments: Moments) -> bool:
        """Return True if some component has few enough rows to be shrunk."""
        shrinkage = self.constraints.shrinkage
        return shrinkage is not None and (
            moments.get_min_rows(shrinkage.row_weight) < shrinkage.shrinkage_cutoff
        )

    def measure_shrinkage(self, moments: Moments) -> Floats:
        """Return, by component, the largest fraction of a direction's variance that it supplies."""
        m_step = self.create_m_step()
        shrunk = m_step.estimate_components(moments)
        if not any(m_step.shrinkage_fractions):
            return np.zeros(moments.n_components)
        unshrunk = self.without_shrinkage()
        changes = (
            shrunk.covariances - unshrunk.create_m_step().estimate_components(moments).covariances
        )
        if shrunk.diagonal:
            fractions = changes / shrunk.covariances
        else:
            whitened = np.linalg.solve(shrunk.factors, changes).swapaxes(1, 2)
            fractions = np.linalg.eigvalsh(np.linalg.solve(shrunk.factors, whitened))
        return np.asarray(np.minimum(np.abs(fractions).max(axis=1), 1))

    def estimate_initial_components(self, moments: Moments) -> Components:
        """Estimate components whose parameters can each be combined with a user's."""
        return self.create_m_step().estimate_components(moments)

    def create_components(
        self, weights: Floats, means: Floats, covariances: Floats, df: Floats | None = None
    ) -> Components:
        """Build initial components from a user's parameters."""
        return Components(weights, means, covariances)

    def is_at_floor(self, components: Components) -> bool:
        """Return True if only the data's precision keeps some component from collapsing."""
        return components.floored

    def find_defects(self, components: Components) -> dict[int, str]:
        """Describe, by component index, the defects that are specific to this family."""
        return {}

    def compute_online_moments(
        self, components: Components, source: Source, memory: float
    ) -> Moments:
        """Run the E-step on rows that online EM sees once, and averages over a weight `memory`."""
        return source.compute_moments(components, self.structure.diagonal)

    def get_component_order(self, components: Components, counts: Floats) -> list[int]:
        """Return the order in which to report components, unless the user's input fixes it."""
        return sorted(range(len(counts)), key=components.means.tolist().__getitem__)
