"""The base class of the conjugate priors: input handling and credible intervals."""

from abc import abstractmethod
from typing import Any, Self

from numpy import ndarray
from numpy.typing import ArrayLike

from gaussx._core.checks import compute_tail_probability
from gaussx._core.moments import compute_column_moments
from gaussx._core.simd import Moments, Rows
from gaussx._data.alignment import get_axis_names
from gaussx._data.tables import Names, as_weights
from gaussx.distributions import Gaussian, StudentT
from gaussx.distributions.base import ValueObject
from gaussx.inference._layout import Layout, with_paired_weights
from gaussx.inference._serialization import Resumable
from gaussx.inference.running import RunningGaussian

Interval = tuple[Any, Any]
"""The lower and upper bounds: floats if univariate, and otherwise one of each per column."""


def compute_central_interval(center: Any, scale: Any, df: float, probability: float) -> Interval:
    """Return the central interval of each column of a Student-t; `df` may be infinite."""
    half_width = (
        -float(StudentT(0, df=df, scale=1).ppf(compute_tail_probability(probability))) * scale
    )
    return center - half_width, center + half_width


class Prior(Resumable, ValueObject):
    """An immutable conjugate prior on a Gaussian's parameters. Its posterior has the same type."""

    _layout: Layout

    @property
    def names(self) -> Names:
        """The columns' names, which a posterior takes from a data frame if the prior has none."""
        return self._layout.names

    def update(
        self, X: ArrayLike | RunningGaussian, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Return the posterior given `X`.

        Parameters
        ----------
        X : array_like or RunningGaussian
            A number or shape (n,) if the prior is univariate, and otherwise shape (D,) or (n, D).
        sample_weight : float or array_like of shape (n,), optional
            Frequency weights: a row of weight 2 counts as two rows, and one of 0.5 as half a
            row. Their scale matters, so first scale relative weights to sum to the sample size.
        """
        statistics = self._compute_statistics(X, sample_weight)
        return self._compute_posterior(*statistics) if statistics else self

    def log_evidence(
        self, X: ArrayLike | RunningGaussian, sample_weight: ArrayLike | None = None
    ) -> float:
        """Return the log of the joint density of all the rows, with the parameters integrated out.

        The arguments are those of `update`.
        """
        statistics = self._compute_statistics(X, sample_weight)
        return self._compute_log_evidence(*statistics) if statistics else 0.0

    @abstractmethod
    def predictive(self) -> Gaussian | StudentT:
        """Return the distribution of the next observation."""

    @abstractmethod
    def _compute_posterior(self, layout: Layout, data: Moments) -> Self: ...

    @abstractmethod
    def _compute_log_evidence(self, layout: Layout, data: Moments) -> float: ...

    def _compute_statistics(
        self, X: ArrayLike | RunningGaussian, sample_weight: ArrayLike | None
    ) -> tuple[Layout, Moments] | None:
        """Return the sufficient statistics, or None if the data have zero total weight."""
        layout = self._layout
        if type(X) is not ndarray and isinstance(X, RunningGaussian):
            if sample_weight is not None:
                raise ValueError("sample_weight cannot be applied when X is a RunningGaussian.")
            if not X.count:
                return None
            data_layout, running_moments = X._require_moments()
            return layout.merge_columns(data_layout, "X"), running_moments.moments
        if sample_weight is not None:
            X, sample_weight = with_paired_weights(X, sample_weight)
        values = layout.read_rows(X)
        weights = None
        if sample_weight is not None:
            weights = as_weights(sample_weight, len(values), allow_all_zero=True)
            layout.check_values(values, self)
        moments = compute_column_moments(Rows(values, weights))
        if not moments.finite:
            layout.raise_nonfinite_error(values, self)
        is_table = type(X) is not ndarray and (layout.n_columns > 1 or hasattr(X, "columns"))
        if is_table and (names := get_axis_names(X)):
            layout = layout.merge_columns(Layout(len(names), False, names), "X")
        return (layout, moments) if moments.min_count > 0 else None
