"""The conjugate update shared by the priors on a precision, which are stored as pseudo-data."""

import math
from collections.abc import Iterable
from functools import cached_property
from typing import Any, Self

import numpy as np
import scipy

from gaussx._core.arrays import Floats
from gaussx._core.checks import check_number, compute_tail_probability
from gaussx._core.simd import Components, Moments, combine_moments, kernels
from gaussx._data.tables import as_floats
from gaussx.distributions import Gamma, StudentT, Wishart
from gaussx.distributions._parts.columns import Column, align_parameters
from gaussx.distributions._parts.covariance_validation import (
    ensure_positive_definite,
    factorize_matrix,
)
from gaussx.distributions.base import State, Value, get_exclusive_argument, make_read_only
from gaussx.inference._layout import Layout
from gaussx.inference.prior import Interval, Prior


class UnknownPrecision(Prior):
    """A normal-Wishart, stored as the Moments of pseudo-data: beta, the mean and the inverse scale.

    A gamma is the one-dimensional Wishart with df = 2 shape and an inverse scale of 2 rate.
    """

    _pseudo_data: Moments
    _df: float
    _provided_scale: Floats | None = None
    """The `scale` argument, stored because inverting it twice is not exact."""

    def _set_parameters(
        self, mean: Any, beta: float, df: float, names: Iterable[Column] | None, **matrices: Any
    ) -> Self:
        """Validate and store the parameters. A scalar `mean` makes the prior univariate."""
        matrix_name, matrix_argument = get_exclusive_argument(**matrices)
        mean_array, matrix_argument, labels = align_parameters(
            ("mean", mean), (matrix_name, matrix_argument), names
        )
        n_columns, means = mean_array.size, mean_array.reshape(1, -1)
        layout = Layout(n_columns, mean_array.ndim == 0, labels)
        matrix = as_floats(matrix_argument, matrix_name)
        if matrix.shape != mean_array.shape * 2:
            raise ValueError(
                f"{matrix_name} must have shape {mean_array.shape * 2} to match mean, "
                f"not {matrix.shape}."
            )
        factored = factorize_matrix(
            matrix.reshape(n_columns, n_columns), matrix_name, layout.names, means
        )
        scale = factored.covariances[0] if matrix_name == "scale" else None
        scatters = factored.covariances if scale is None else factored.precisions
        vars(self).update(
            _layout=layout,
            _pseudo_data=Moments([check_number(beta, "beta", above=0)], means, scatters),
            _df=check_number(df, "df", above=n_columns - 1),
            _provided_scale=scale,
        )
        return self

    def predictive(self) -> StudentT:
        """Return the distribution of the next observation (Bishop 2.158, 10.81)."""
        return self._create_student_t(1 + 1 / self._beta)

    def precision_marginal(self) -> Any:
        """Return the distribution of the precision: a Gamma if univariate, else a Wishart."""
        return self._precision

    def precision_interval(self, probability: float = 0.95) -> Interval:
        """Return the central credible interval of each diagonal entry of the precision."""
        lower, upper = self._compute_chi_squared_interval(self._df, probability)
        diagonal = self._layout.to_output(self._scale.diagonal())
        return lower * diagonal, upper * diagonal

    def variance_interval(self, probability: float = 0.95) -> Interval:
        """Return the central credible interval of each column's variance, as (lower, upper)."""
        lower, upper = self._compute_chi_squared_interval(self._student_df, probability)
        diagonal = self._layout.to_output(self._scatter.diagonal())
        return diagonal / upper, diagonal / lower if lower else diagonal * math.inf

    @staticmethod
    def _compute_chi_squared_interval(df: float, probability: float) -> list[float]:
        tail = compute_tail_probability(probability)
        return list(map(float, Gamma(df / 2, scale=2).ppf([tail, 1 - tail])))

    @property
    def mean(self) -> Value:
        """The known mean or, if it is uncertain, its location parameter."""
        return self._to_public_value(self._pseudo_data.means[0])

    @property
    def _beta(self) -> float:
        return self._pseudo_data.min_count

    @property
    def _scatter(self) -> Floats:
        return self._pseudo_data.scatters[0]  # type: ignore[no-any-return]

    @property
    def _student_df(self) -> float:
        return self._df - (self._layout.n_columns - 1)

    @cached_property
    def _factored(self) -> Components:
        name = "The posterior's inverse scale"
        return factorize_matrix(self._scatter, name, self.names, self._pseudo_data.means)

    @cached_property
    def _scale(self) -> Floats:
        return (
            self._factored.precisions[0] if self._provided_scale is None else self._provided_scale
        )

    @cached_property
    def _precision(self) -> Gamma | Wishart:
        if self._layout.univariate:
            return Gamma(self._df / 2, rate=self._scatter.item() / 2)
        return Wishart(self._df, self._scale, names=self.names)

    def _to_public_value(self, values: Floats) -> Value:
        return values.item() if self._layout.univariate else make_read_only(values)

    def _create_student_t(self, inflation: float) -> StudentT:
        shape = self._to_public_value(self._scatter * (inflation / self._student_df))
        return StudentT(self.mean, df=self._student_df, shape=shape, names=self.names)

    def _combine_moments(self, data: Moments) -> Moments:
        """Combine the pseudo-data with `data` (Bishop 10.60-10.62)."""
        return combine_moments((self._pseudo_data, data), (1.0, 1.0))

    def _compute_posterior(self, layout: Layout, data: Moments) -> Self:
        posterior = object.__new__(type(self))
        fields, combined = posterior.__dict__, self._combine_moments(data)
        fields["_layout"], fields["_pseudo_data"] = layout, combined
        fields["_df"] = self._df + data.min_count
        if not kernels.estimate_gaussian(combined).floored:
            return posterior
        if not combined.finite:
            raise ValueError("X is so far from the prior's mean that the squares overflow float64.")
        try:
            _ = posterior._factored
        except ValueError as error:
            raise ValueError(
                f"{error} The prior is too far from the data, or too vague, for float64."
            ) from None
        return posterior

    def _compute_log_normalizer(self) -> float:
        """Return the log normalizing constant, without terms that are independent of the data."""
        n_columns = self._layout.n_columns
        gammas = scipy.special.gammaln((self._df - np.arange(n_columns)) / 2).sum()
        half_log_determinant = self._factored.log_determinants[0] / 2
        return float(
            gammas - self._df * half_log_determinant - n_columns / 2 * math.log(self._beta)
        )

    def _compute_log_evidence(self, layout: Layout, data: Moments) -> float:
        log_ratio = (
            self._compute_posterior(layout, data)._compute_log_normalizer()
            - self._compute_log_normalizer()
        )
        return log_ratio - data.min_count * layout.n_columns / 2 * math.log(math.pi)

    def _get_state(self) -> State:
        scale = self._provided_scale
        return {
            "mean": self.mean,
            "df": self._df,
            "scale": None if scale is None else self._to_public_value(scale),
            "inverse_scale": self._to_public_value(self._scatter) if scale is None else None,
            "names": self.names,
        }

    @classmethod
    def _restore_with_beta(cls, state: State, beta: float) -> Self:
        matrices = ensure_positive_definite(
            {form: state[form] for form in ("scale", "inverse_scale")}
        )
        return object.__new__(cls)._set_parameters(
            state["mean"], beta, state["df"], state["names"], **matrices
        )
