"""Variational Bayes for Gaussian components (Bishop 10.2)."""

from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

import numpy as np

from gaussx._core.arrays import Floats, Integers
from gaussx._core.moments import broadcast_per_component
from gaussx._core.simd import Components, GaussianMStep, Quantization, kernels
from gaussx._data.sample import Sample
from gaussx._em.families.base import Family
from gaussx._em.families.empty_policy import AllowEmpty, ReinitializeEmpty
from gaussx._em.families.prior import ComponentPrior
from gaussx._em.scoring import ObjectiveScoring, Scoring

DATA_DEPENDENT: Floats = np.empty(0)
"""A placeholder for a prior's mean or scatter that is derived from the data."""


@dataclass(frozen=True)
class WeightPrior:
    concentration: float
    stick_breaking: bool
    """A Dirichlet process, and not a symmetric Dirichlet distribution."""
    largest_first: bool = False
    """Break the stick in order of size, which gives the best bound, and not of index."""

    def get_stick_order(self, counts: Floats) -> Integers:
        return (-counts).argsort(kind="stable") if self.largest_first else np.arange(len(counts))

    def compute_posterior(self, counts: Floats) -> Floats | tuple[Floats, Floats]:
        """Return the Dirichlet's parameters, or both parameters of each break's Beta."""
        if not self.stick_breaking:
            return self.concentration + counts
        order = self.get_stick_order(counts)
        later_counts = np.append(counts[order][:0:-1].cumsum()[::-1], 0)
        return 1 + counts, self.concentration + later_counts[order.argsort()]

    def compute_expected_weights(self, counts: Floats) -> Floats:
        weights, order = self.compute_posterior(counts), self.get_stick_order(counts)
        if isinstance(weights, tuple):
            alphas, betas = weights
            remainders = np.append(1, (betas / (alphas + betas))[order][:-1].cumprod())
            weights = alphas / (alphas + betas) * remainders[order.argsort()]
        return np.asarray(weights / weights.sum())


@dataclass(frozen=True, eq=False)
class VariationalFamily(Family):
    """Its components have the posterior's means and the inverses of its expected precisions."""

    prior: ComponentPrior = field(kw_only=True)
    weight_prior: WeightPrior = field(kw_only=True)
    scatter_fraction: float = field(default=1.0, kw_only=True)
    """A `DATA_DEPENDENT` prior scatter is this fraction of the data's covariance."""

    missing_unsupported_by: ClassVar[str] = "BayesianGaussianMixture"
    empty_policy: ClassVar[ReinitializeEmpty] = AllowEmpty()
    # The variational bound already penalizes each component for what it could gain by chance.
    scoring: ClassVar[Scoring] = ObjectiveScoring()

    def with_constraints(self, sample: Sample, quantization: Quantization) -> Self:
        family, prior = super().with_constraints(sample, quantization), self.prior
        if prior.mean is DATA_DEPENDENT:
            prior = replace(prior, mean=sample.profile.means)
        if prior.scatter is DATA_DEPENDENT:
            covariance = self._compute_covariance(sample, family.constraints.ridge)
            prior = replace(prior, scatter=self.scatter_fraction * covariance)
        return replace(family, prior=prior)

    def _compute_covariance(self, sample: Sample, ridge: Floats) -> Floats:
        profile = sample.profile
        divisor = max(profile.total_weight - profile.row_weight, profile.row_weight)
        if not self.structure.diagonal:
            covariance = (
                sample.full.source.compute_column_moments(diagonal=False).scatters[0] / divisor
            )
            is_singular = sample.constant_mask | sample.dependence.dependent
            return np.asarray(covariance + np.diag(ridge * is_singular))
        variances = profile.variances * (profile.total_weight / divisor)
        if self.structure.spherical:
            variances = np.full(sample.n_columns, variances.mean())
        return np.where(variances > 0, variances, ridge)

    def create_m_step(self) -> GaussianMStep:
        prior = self.prior
        factored = Components([1.0], prior.mean[None], prior.scatter[None])
        return kernels.VariationalStep(
            *self._get_m_step_arguments(),
            **vars(prior),
            **vars(self.weight_prior),
            log_determinant=factored.log_determinants[0],
        )

    def get_component_order(self, components: Components, counts: Floats) -> list[int]:
        # Under a Dirichlet process the order is part of the model, unless it goes by size anyway.
        return list(self.weight_prior.get_stick_order(counts).tolist())

    def compute_degrees_of_freedom(self, counts: Floats) -> Floats:
        is_shared = not self.structure.variable_volume
        return self.prior.df + (np.full_like(counts, counts.mean()) if is_shared else counts)

    def compute_predictive_parameters(self, counts: Floats) -> tuple[Floats, Floats]:
        """Return the predictive's df, and its shapes over the covariances (Bishop 10.81)."""
        df = self.compute_degrees_of_freedom(counts)
        predictive_df = df + 1 - self.n_columns
        return predictive_df, (1 + 1 / (self.prior.beta + counts)) * df / predictive_df

    def compute_predictive(self, components: Components, counts: Floats) -> Components:
        df, scale_factors = self.compute_predictive_parameters(counts)
        shapes = components.covariances * broadcast_per_component(
            scale_factors, components.covariances
        )
        weights = self.weight_prior.compute_expected_weights(counts)
        return Components(weights, components.means, shapes, df)
