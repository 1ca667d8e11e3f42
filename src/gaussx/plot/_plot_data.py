"""Conversion of a model and its data to the common form that the plots use."""

from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from gaussx._core.arrays import Floats, Integers
from gaussx._core.checks import check_integer
from gaussx._core.scoring import Output
from gaussx._core.simd import Rows
from gaussx._core.special import SMALLEST_NORMAL
from gaussx._data.alignment import align_rows
from gaussx._data.blocks import read_rows
from gaussx._data.errors import attach_errors, compute_error_variances, find_invalid_errors
from gaussx._data.intervals import Intervals, get_bounds
from gaussx._data.rows import drop_zero_weight_rows, take_rows
from gaussx._data.sampling import read_all_rows
from gaussx._data.source_factory import is_chunked, open_source
from gaussx._data.support import clip_to_support, find_outside_cells
from gaussx._data.tables import (
    Names,
    as_reals,
    as_weights,
    check_finite,
    check_names,
    get_column_names,
)
from gaussx.distributions import Distribution, Mixture, Uniform, VonMisesFisher
from gaussx.distributions._parts.columns import find_columns, get_series_name
from gaussx.plot._assignment import compute_responsibilities, is_gaussian
from gaussx.plot._canvas import NOISE, escape_label

_RANGE_SAMPLES = 2000
_MINOR_WEIGHT_FRACTION = 0.02
"""A component with less than this fraction of the largest weight is minor."""


def choose_columns(columns: Any, n_required: int, n_columns: int, names: Names) -> list[int]:
    """Return the indices of the `n_required` columns to draw; by default the first ones."""
    if n_columns < n_required:
        raise ValueError(f"This plot needs {n_required} columns, but model has 1. Use histogram.")
    column_indices = find_columns(
        range(n_required) if columns is None else columns, n_columns, names
    )
    if len(column_indices) != n_required:
        requirement = (
            "column must be one column"
            if n_required == 1
            else f"columns must be {n_required} columns"
        )
        raise ValueError(f"{requirement}, not {columns!r}.")
    return column_indices


def get_column_label(column_index: int, n_columns: int, names: Names) -> str:
    return (
        escape_label(names[column_index]) if names else f"x{column_index}" if n_columns > 1 else "x"
    )


@dataclass(frozen=True)
class PlotData:
    """A model converted to a `Mixture`, and zero or more rows of data."""

    mixture: Mixture
    """The untruncated distribution of the true values, including any noise component."""
    rows: Rows
    names: Names
    groups: Integers
    """The color group of each component: its index, its class index, or `NOISE`."""
    classes: list[str]
    support: Floats
    """The (2, D) truncation bounds, which may be infinite."""
    estimator: Any
    """The model if it has noise or a support, which make its scores differ from `mixture`'s."""

    @classmethod
    def from_model(
        cls,
        model: Any,
        X: Any,
        sample_weight: Any = None,
        errors: Any = None,
        *,
        circular: bool | None = False,
        spherical: bool = False,
    ) -> Self:
        """Validate the inputs.

        `circular` requires (True) or forbids (False) a model of angles, and `spherical` one of
        directions.
        """
        mixture, names = _read_model(model, circular, spherical)
        n_columns, is_circular = (*mixture.event_shape, 1)[0], _is_circular(mixture)
        rows, names = _read_rows(X, sample_weight, errors, n_columns, names)
        groups, classes = np.arange(len(mixture.weights)), []
        if hasattr(model, "classes_"):
            classes = list(map(escape_label, model.classes_))
            groups = np.arange(len(classes)).repeat(model.n_components_)
        if not all(
            is_uniform := [isinstance(component, Uniform) for component in mixture.components]
        ):
            groups[is_uniform] = NOISE
        support, estimator = np.tile([[-np.inf], [np.inf]], n_columns), None
        if (constraints := getattr(model, "_constraints", None)) and not constraints.are_plain:
            groups[model._n_fitted_components :] = NOISE
            support = support if constraints.support is None else constraints.support
            estimator = None if is_circular else model
        if errors is not None and (np.isfinite(support).any() or not is_gaussian(mixture)):
            raise ValueError("errors requires a model with Gaussian components and no support.")
        if is_circular and rows.bounds is not None:
            raise ValueError("X cannot be Intervals for a model of angles.")
        return cls(mixture, rows, names, groups, classes, support, estimator)

    @property
    def n_columns(self) -> int:
        return self.rows.n_columns

    @property
    def is_noise(self) -> NDArray[np.bool_]:
        return np.asarray(self.groups == NOISE)

    @property
    def is_circular(self) -> bool:
        return _is_circular(self.mixture)

    @property
    def is_truncated(self) -> bool:
        return bool(np.isfinite(self.support).any())

    @cached_property
    def observed_weights(self) -> Floats:
        """The mixture weights conditional on the support."""
        if not self.is_truncated:
            return self.mixture.weights
        truncated = self.estimator._observed_components
        return np.append(truncated.weights, truncated.background)[: len(self.groups)]

    @property
    def is_major(self) -> NDArray[np.bool_]:
        """Mask of the components to keep in view. Unused variational ones can be very wide."""
        weights = np.where(self.is_noise, -1, self.observed_weights)
        return np.asarray(weights >= _MINOR_WEIGHT_FRACTION * weights.max())

    @cached_property
    def view_limits(self) -> Floats:
        """The (2, D) maximum axis limits. A fit can extend far beyond its support."""
        if not self.is_truncated:
            return self.support
        samples = self.estimator.sample(_RANGE_SAMPLES, rng=0)[0]
        margins = np.ptp(samples, axis=0) / 2
        return np.array([samples.min(axis=0) - margins, samples.max(axis=0) + margins])

    def select_columns(self, columns: Any, n_required: int) -> list[int]:
        return choose_columns(columns, n_required, self.n_columns, self.names)

    def get_label(self, column_index: int) -> str:
        return get_column_label(column_index, self.n_columns, self.names)

    def get_marginal(self, columns: int | list[int]) -> Mixture:
        """Return the univariate mixture of one column, or the mixture of a list."""
        return self.mixture.marginal(columns) if self.mixture.event_shape else self.mixture

    def compute_log_weights(self, columns: int | list[int]) -> Floats:
        """Return the log of each untruncated marginal's coefficient in the truncated density."""
        with np.errstate(divide="ignore"):
            log_weights = np.log(self.observed_weights)
        for j in np.ravel(columns).tolist() if self.is_truncated else ():
            # A support needs diagonal components, so their masses are products over the columns.
            masses = [
                component.probability(*self.support[:, j])
                for component in self.get_marginal(j).components
            ]
            log_weights -= np.log(np.maximum(masses, SMALLEST_NORMAL))
        return log_weights

    def compute_component_log_densities(self, columns: int | list[int], points: Floats) -> Floats:
        """Return the log of each weighted component of the truncated density, along axis 0.

        Outside the support, the values continue with the same normalization.
        """
        log_weights = self.compute_log_weights(columns)
        pairs = zip(log_weights, self.get_marginal(columns).components, strict=True)
        return np.array([log_weight + component.logpdf(points) for log_weight, component in pairs])

    def compute_foreground_log_density(self, column_indices: list[int], points: Floats) -> Floats:
        """Return the log of the truncated density without noise, up to a constant."""
        if self.is_truncated:
            return np.asarray(
                np.logaddexp.reduce(
                    self.compute_component_log_densities(column_indices, points)[~self.is_noise]
                )
            )
        return self._foreground.marginal(column_indices).logpdf(points)

    def sample_foreground(self, column_indices: list[int], n_rows: int) -> Floats:
        """Return up to `n_rows` seeded samples from the truncated density without noise."""
        if not self.is_truncated:
            return self._foreground.marginal(column_indices).sample(n_rows, rng=0)
        samples, labels = self.estimator.sample(n_rows, rng=0)
        return np.asarray(samples[labels != NOISE][:, column_indices])

    @cached_property
    def _foreground(self) -> Mixture:
        if (is_foreground := ~self.is_noise).all():
            return self.mixture
        weights = self.mixture.weights[is_foreground]
        return Mixture(weights / weights.sum(), compress(self.mixture.components, is_foreground))

    def project_rows(self, rows: Rows, column_indices: list[int]) -> Rows:
        """Select columns. Errors become standard deviations, and intervals are clipped."""
        values, errors, bounds = rows.values[:, column_indices].astype(np.float64), None, None
        if rows.errors is not None:
            errors = np.sqrt(
                compute_error_variances(rows.errors)[:, column_indices], dtype=np.float64
            )
        if rows.bounds is not None:
            bounds = np.ascontiguousarray(rows.bounds[:, :, column_indices])
        projected = Rows(values, rows.weights, errors=errors, bounds=bounds)
        if bounds is None or not self.is_truncated:
            return projected
        box = self.support[:, column_indices]
        clipped_rows, is_outside = (
            clip_to_support(box, projected),
            find_outside_cells(projected, box),
        )
        return projected.replace(
            values=np.where(is_outside, values, clipped_rows.values),
            bounds=np.ascontiguousarray(
                np.where(is_outside[:, None], bounds, get_bounds(clipped_rows))
            ),
        )

    def get_observed_cells(self, column_index: int) -> Rows:
        """Return the cells of one column that are not missing and have nonzero weight."""
        cells = drop_zero_weight_rows(self.project_rows(self.rows, [column_index]))
        return take_rows(cells, ~np.isnan(cells.values[:, 0]))

    def subsample_rows(self, max_points: int) -> Rows:
        """Return at most `max_points` rows, sampled with a fixed seed."""
        rows, rng = drop_zero_weight_rows(self.rows), np.random.default_rng(0)
        n_sampled = min(check_integer(max_points, "max_points"), rows.n_rows)
        if rows.weights is not None and n_sampled < rows.n_rows:
            # Uniform sampling could miss the few bins that contain most of the weight.
            total = rows.weights.sum()
            sample_counts = rng.multinomial(n_sampled, rows.weights / total)
            return drop_zero_weight_rows(
                rows.replace(weights=sample_counts * total / max(n_sampled, 1))
            )
        rows = take_rows(rows, np.sort(rng.choice(rows.n_rows, n_sampled, replace=False)))
        return rows.replace(values=rows.values.astype(np.float64))

    def classify_rows(self, rows: Rows) -> tuple[Integers, Floats]:
        """Return each row's most probable group and its probability, given all its columns."""
        if self.estimator is None or not rows.n_rows:
            probabilities = compute_responsibilities(self.mixture, rows)
        else:
            probabilities = self.estimator._score_block(Output.RESPONSIBILITIES, rows)
        groups = np.array(list(dict.fromkeys(self.groups)))
        probabilities = probabilities @ (self.groups[:, None] == groups)
        return groups[probabilities.argmax(axis=1)], probabilities.max(axis=1)


def is_estimator(model: Any) -> bool:
    """Return True for an estimator, by duck typing: `plot` must not import `estimators`."""
    return hasattr(model, "_require_fitted")


def _is_circular(mixture: Mixture) -> bool:
    return hasattr(mixture.components[0], "period")


def _read_model(model: Any, circular: bool | None, spherical: bool) -> tuple[Mixture, Names]:
    names = None
    if is_estimator(model):
        model._require_fitted()
        # A distribution of angles has no names, so its estimator stores them.
        names = model._get_input_columns()[1] if hasattr(model, "period") else None
        model = model.distribution_
    if not isinstance(model, Distribution) or len(model.event_shape) > 1:
        raise TypeError(
            "model must be a fitted gaussx estimator or a distribution of numbers or vectors, "
            f"not {type(model).__name__}."
        )
    mixture = model if isinstance(model, Mixture) else Mixture([1], [model])
    if isinstance(mixture.components[0], VonMisesFisher) != spherical:
        raise TypeError(
            "model must be a VonMisesFisher, or a mixture of them, to be drawn on a sphere."
            if spherical
            else "model describes directions. Use sphere to draw three columns."
        )
    if circular is not None and _is_circular(mixture) != circular:
        raise TypeError(
            "model must be a von Mises distribution, or a mixture of them, for a rose diagram."
            if circular
            else "model describes angles. Use rose or histogram, or contours for two columns."
        )
    return mixture, names or mixture.names


def _read_rows(
    X: Any, sample_weight: Any, errors: Any, n_columns: int, names: Names
) -> tuple[Rows, Names]:
    """Return the rows of X in memory, and the model's `names` or else those of X."""
    if X is None:
        if sample_weight is not None:
            raise ValueError("sample_weight requires X, but X is None.")
        if errors is not None:
            raise ValueError("errors requires X, but X is None.")
        return Rows(np.empty((0, n_columns))), names
    rows: Rows | None = None
    if is_chunked(X):
        source = open_source(X, sample_weight, errors, n_columns=n_columns)
        rows, data_names = read_all_rows(source), source.names
    elif isinstance(X, Intervals):
        rows, data_names = read_rows(X, sample_weight, errors), X.names
    else:
        data_names = get_column_names(X)
    check_names(None if getattr(X, "is_vector", False) is True else data_names, names)
    names = names or data_names or get_series_name(X)
    array = as_reals(X) if rows is None else rows.values
    values = array[:, None] if array.ndim == 1 else array
    if values.shape[1:] != (n_columns,):
        raise ValueError(
            f"X must have shape (N, {n_columns}), with all the columns of model, not {array.shape}."
        )
    check_finite(values, "X", names)
    if rows is None:
        rows = Rows(values, as_weights(align_rows(sample_weight, X), len(values)))
        rows = rows if errors is None else attach_errors(rows, errors, X)
    if errors is not None and (issue := find_invalid_errors(rows)):
        raise issue.to_error(names)
    return rows, names
