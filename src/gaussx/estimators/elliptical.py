"""The base class of the mixtures that have covariance matrices."""

from typing import Any, Self, cast

import numpy as np
import scipy

from gaussx._core.arrays import Floats, Integers, Reals
from gaussx._core.moments import collapse_stack, get_diagonals
from gaussx._core.randomness import Seed, as_generator
from gaussx._core.scoring import Output
from gaussx._core.simd import Components, Rows
from gaussx._data.rows import take_rows
from gaussx._data.source_factory import is_chunked, open_table
from gaussx._data.tables import Names
from gaussx._em.families.base import Family
from gaussx._em.families.population import to_observed_components, with_weights
from gaussx._em.families.structures import Structure
from gaussx._em.options import NO_PARAMETERS, FitOptions, Start
from gaussx.distributions import LowRankMixture, Mixture, Uniform
from gaussx.distributions._parts.algebra import compute_covariance_matrices
from gaussx.distributions._parts.fitting import parse_strength
from gaussx.distributions.base import Distribution
from gaussx.estimators.arguments import convert_to_layout, get_layout, read_initial_parameters
from gaussx.estimators.assignment import AssignedParameters, assignable
from gaussx.estimators.imputation import (
    compute_low_rank_stds,
    compute_posterior_moments,
    draw_posterior,
    impute_low_rank,
)
from gaussx.estimators.mixture import MixtureEstimator
from gaussx.estimators.observation_model import draw_observed, score_observed, validate_rows
from gaussx.estimators.summaries import label_by_column


class EllipticalMixture(MixtureEstimator):
    """A mixture with scikit-learn's covariance attributes.

    With K components and D columns, `covariances_`, `precisions_` and `precisions_cholesky_` have
    shape (D, D) for "tied", (K, D) for "diag", (K,) for "spherical" and otherwise (K, D, D).
    Any of the three may be assigned, as may `weights_` and `means_`. The values are copied, and
    checked together at the first use; until then the other attributes keep their earlier values.
    """

    covariance_type: str
    reg_covar: float | str
    _component_type: type

    @property
    def _fitted_type(self) -> str:
        return self._get_fitted_state().covariance_type

    @property
    def _kernel(self) -> Components:
        """The fitted components, with weights that leave out any background."""
        mixture: Any = self.distribution_
        return cast(
            Mixture, mixture._operations.foreground if self._constraints.has_background else mixture
        )._kernel

    @property
    def _observed_components(self) -> Components:
        """The components of the observed rows, after truncation and with any background."""
        if self._constraints.are_plain:
            return self._kernel
        return to_observed_components(
            with_weights(self._kernel, self.weights_), self._constraints, self.noise_weight_
        )

    def _get_marginalizable_components(self) -> Components:
        """Return `_observed_components` with the background's range as its box.

        The fit's box is narrower in nearly dependent columns, which suits only complete rows.
        """
        observed = self._observed_components
        if observed.box is None:
            return observed
        uniform: Any = self.distribution_.components[-1]
        box = np.array([uniform.lower, uniform.upper])
        return with_weights(
            observed, observed.weights, observed.log_weights, observed.background, box
        )

    def _create_background(self, box: Floats, foreground: Mixture) -> Distribution:
        return Uniform(*box, names=foreground.names)

    def _score_observed(self, rows: Rows, output: Output) -> Reals:
        constraints = self._constraints
        if constraints.are_plain and not rows.imprecise:
            return self._score_rows(rows.values, output)
        rows = validate_rows(rows, self.distribution_.names, constraints.support)
        scores = score_observed(self._observed_components, constraints, rows, output)
        if rows.missing and constraints.has_background:
            is_incomplete = np.isnan(rows.values).any(axis=1)
            observed, rows = self._get_marginalizable_components(), take_rows(rows, is_incomplete)
            scores[is_incomplete] = score_observed(observed, constraints, rows, output)
        return scores

    def _draw_rows(self, n_rows: int, rng: "np.random.Generator") -> tuple[Floats, Integers]:
        if (support := self._constraints.support) is None:
            return super()._draw_rows(n_rows, rng)
        return draw_observed(
            self._observed_components, support, self.distribution_._check_sample_size(n_rows), rng
        )

    def _get_structure(self, n_columns: int) -> Structure:
        return Structure.from_name(self.covariance_type, n_columns)

    def _get_common_arguments(
        self, n_columns: int, has_prior: bool = False
    ) -> tuple[int, Structure, float | None, float | None]:
        """Return the leading arguments of any elliptical model."""
        ridge = parse_strength(self.reg_covar, "reg_covar")
        return (
            self.n_components,
            self._get_structure(n_columns),
            ridge,
            self._read_shrinkage(has_prior),
        )

    def _get_family_state(self, family: Family, names: Names) -> dict[str, Any]:
        return {"covariance_type": self.covariance_type}

    def _add_initial_parameters(
        self, options: FitOptions, n_columns: int, names: Names
    ) -> FitOptions:
        self._get_structure(n_columns)
        initial_parameters = read_initial_parameters(self, n_columns, names)
        return (
            options
            if initial_parameters is NO_PARAMETERS
            else options._replace(initial_parameters=initial_parameters)
        )

    def _create_warm_start(self, family: Family) -> Start:
        kernel = self._kernel
        return family.create_components(
            self.weights_, kernel.means, compute_covariance_matrices(kernel), kernel.df
        )

    def _check_continuation(self, n_columns: int, names: Names) -> None:
        super()._check_continuation(n_columns, names)
        if self._get_structure(n_columns) != Structure.from_name(self._fitted_type, n_columns):
            raise ValueError(
                f"covariance_type={self.covariance_type!r}, but the fit to continue has "
                f"{self._fitted_type!r}. Call fit with warm_start=False."
            )

    def _set_state_from_mixture(self, mixture: Mixture) -> None:
        """Set the fitted state from `mixture`, which must satisfy `covariance_type`."""
        kernel, names = mixture._regular_kernel, mixture.names
        structure, stack = (
            self._get_structure(kernel.n_columns),
            compute_covariance_matrices(kernel),
        )
        if not structure.matches_covariances(stack):
            raise ValueError(
                f"The components do not have covariance_type={self.covariance_type!r}."
            )
        if structure.diagonal != kernel.diagonal:
            stack = get_diagonals(stack) if structure.diagonal else convert_to_layout(stack, "full")
            mixture = Mixture._from_kernel(
                Components(kernel.weights, kernel.means, stack, kernel.df), names
            )
        self._set_state_from_parameters(
            mixture, self._create_family(kernel.n_columns, names), names
        )

    def _set_state_from_assigned(
        self, assigned: AssignedParameters, weights: Floats, means: Floats, names: Names
    ) -> None:
        n_components, n_columns = means.shape
        stack = assigned.read_covariances(self.covariance_type, n_components, n_columns, names)
        components = Components(
            weights, means, stack, self._read_assigned_df(assigned, n_components)
        )
        self._set_state_from_mixture(Mixture._from_kernel(components, names))

    def _read_assigned_df(self, assigned: AssignedParameters, n_components: int) -> Floats | None:
        return None

    def _get_covariance_stack(self) -> Floats:
        return compute_covariance_matrices(self._kernel)

    def _compute_whitener_stack(self) -> Floats:
        """Return upper triangular U, or its diagonal, such that U @ U.T is the precision."""
        stack = self._get_covariance_stack()
        if stack.ndim == 2:
            return 1 / np.sqrt(stack)
        factors = collapse_stack(self._get_factor_stack())
        inverses = np.array([scipy.linalg.lapack.dtrtri(f, lower=1)[0].T for f in factors])
        return inverses if len(inverses) == len(stack) else np.broadcast_to(inverses, stack.shape)

    def _get_factor_stack(self) -> Floats:
        return self._kernel.factors

    @assignable
    def means_(self) -> Floats:
        """The components' means, of shape (K, D)."""
        if isinstance(mixture := self.distribution_, LowRankMixture):
            return mixture._model.means
        return self._kernel.means

    @assignable
    def covariances_(self) -> Floats:
        """The components' covariances."""
        return convert_to_layout(self._get_covariance_stack(), get_layout(self._fitted_type))

    @assignable
    def precisions_cholesky_(self) -> Floats:
        """Upper triangular factors U of the precisions, which are U @ U.T."""
        return convert_to_layout(self._compute_whitener_stack(), get_layout(self._fitted_type))

    @assignable
    def precisions_(self) -> Floats:
        """The inverses of the covariances."""
        factors = self._compute_whitener_stack()
        if get_layout(self._fitted_type) == "tied":
            factors = factors[:1]
        stack = factors * factors if factors.ndim == 2 else factors @ factors.swapaxes(1, 2)
        return convert_to_layout(stack, get_layout(self._fitted_type))

    def _describe_components(self, scale_label: str = "std") -> list[tuple[str, Floats]]:
        if isinstance(mixture := self.distribution_, LowRankMixture):
            scales = np.sqrt(mixture._model.compute_variances())
        else:
            scales = np.sqrt(get_diagonals(self._get_covariance_stack()))
        return label_by_column(self, mean=self.means_, **{scale_label: scales})

    @classmethod
    def from_distribution(cls, mixture: Mixture, **params: Any) -> Self:
        """Make a fitted estimator from parameters of your own.

        Parameters
        ----------
        mixture : Mixture
            Its components must be of this estimator's kind, and not singular.
        **params
            Constructor arguments. `covariance_type` defaults to "diag" if every component is
            diagonal, and otherwise to "full"; the components must satisfy it.

        Returns
        -------
        estimator
            Ready to score, predict and sample, or to continue with ``warm_start=True``.
        """
        component_type = cls._component_type
        if not isinstance(mixture, Mixture) or {type(c) for c in mixture.components} != {
            component_type
        }:
            raise TypeError(
                f"mixture must be a gaussx.Mixture of {component_type.__name__} components."
            )
        kernel = mixture._kernel
        defaults = {
            "n_components": kernel.n_components,
            "covariance_type": "diag" if kernel.diagonal else "full",
        }
        # A subclass may set either parameter itself.
        self = cls(**({k: v for k, v in defaults.items() if k in cls._defaults} | params))
        self._set_state_from_mixture(mixture)
        self._check_continuation(kernel.n_columns, None)
        return self

    def impute(
        self,
        X: Any,
        *,
        errors: Any = None,
        return_std: bool = False,
        draw: bool = False,
        rng: Seed = None,
    ) -> Any:
        """Estimate the true values behind missing cells, error bars or intervals, from their rows.

        Parameters
        ----------
        X : array-like of shape (N, D), or Intervals
            Rows with NaN, NA, null or masked cells. It is not modified.
        errors : array-like, optional
            As for `fit`.
        return_std : bool, default False
            Also return each cell's posterior standard deviation, which is 0 for an exact value.
        draw : bool, default False
            Fill in a random draw from each row's posterior in place of its mean, as multiple
            imputation needs.
        rng : int, numpy.random.Generator or None
            The source of the draws.

        Returns
        -------
        completed : ndarray of shape (N, D)
        std : ndarray of shape (N, D)
            Only if `return_std`.
        """
        self._require_fitted()
        n_columns, names = self._get_input_columns()
        if is_chunked(X):
            raise TypeError("impute takes one table. Call it on each chunk.")
        table = open_table(X, None, errors, n_columns=n_columns)
        self._check_columns(table.n_columns, table.names, (n_columns, names))
        if table.imprecision:
            self._create_fitted_family().require_supported(table.imprecision, n_columns)
        rows = validate_rows(table.rows, names, self._constraints.support)
        if isinstance(mixture := self.distribution_, LowRankMixture):
            filled = impute_low_rank(mixture, rows.values, as_generator(rng) if draw else None)
            return (filled, compute_low_rank_stds(mixture, rows.values)) if return_std else filled
        observed = (
            self._get_marginalizable_components() if rows.missing else self._observed_components
        )
        draws = draw_posterior(observed, rows, as_generator(rng)) if draw else None
        if draws is not None and not return_std:
            return draws
        means, variances = compute_posterior_moments(observed, rows)
        completed = means if draws is None else draws
        return (completed, np.sqrt(variances, out=variances)) if return_std else completed
