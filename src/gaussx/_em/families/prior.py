"""A Normal-Wishart prior on each component, and Gaussian components at their posterior mode."""

from dataclasses import dataclass, field, replace
from typing import ClassVar

from gaussx._core.arrays import Floats
from gaussx._core.simd import GaussianMStep, Moments, Quantization, combine_moments, kernels
from gaussx._data.sample import Sample
from gaussx._em.families.base import Family
from gaussx._em.families.constraints import Constraints


@dataclass(frozen=True)
class ComponentPrior:
    """Pseudo-data: `beta` rows at `mean`, and a scatter of `df` rows (Bishop 10.40)."""

    mean: Floats
    beta: float
    df: float
    scatter: Floats
    """The inverse of the Wishart's scale matrix, (D, D), or its diagonal."""

    def subtract_pseudo_data(self, posterior: Moments) -> Moments:
        """Remove the pseudo-data from a posterior (Bishop 10.60 to 10.62)."""
        n_components = posterior.n_components
        means, scatters = (
            self.mean[None].repeat(n_components, 0),
            self.scatter[None].repeat(n_components, 0),
        )
        return combine_moments(
            (Moments([self.beta] * n_components, means, scatters), posterior), (-1, 1)
        )


@dataclass(frozen=True, eq=False)
class PosteriorModeFamily(Family):
    """The mode is taken in the mean and the precision, within the covariance structure."""

    prior: ComponentPrior = field(kw_only=True)

    supports_imprecise_rows: ClassVar[bool] = True

    def _find_constraints(self, sample: Sample, quantization: Quantization) -> Constraints:
        # The user's prior already determines a column with few values.
        return replace(super()._find_constraints(sample, quantization), column_priors=None)

    def create_m_step(self) -> GaussianMStep:
        return kernels.PosteriorModeStep(*self._get_m_step_arguments(), **vars(self.prior))
