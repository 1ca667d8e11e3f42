"""Fitted parameters that the user assigns one at a time, as scikit-learn allows."""

import copy
from typing import Any, NamedTuple, Self, overload

import numpy as np

from gaussx._core.arrays import Floats
from gaussx._core.exceptions import NotFittedError, get_sklearn_compatible_class
from gaussx._core.moments import compute_outer_products, get_diagonals
from gaussx._data.tables import Names, as_reals, get_column_names
from gaussx.estimators.arguments import get_layout, invert_stack, read_array, read_from_layout
from gaussx.estimators.base import derived

_COVARIANCE_FORMS = ("covariances_", "precisions_", "precisions_cholesky_")
_AGREEMENT_TOLERANCE = 1e-3
"""Maximum difference between two forms of a covariance, in correlation units. Allows float32."""


class AssignedParameters(NamedTuple):
    """Assigned values that apply at the next use, and a copy of the fitted estimator, or None."""

    values: dict[str, Any]
    previous: Any

    def get(self, name: str) -> Any:
        """Return the assigned value, or else the earlier fit's."""
        if name in self.values:
            return self.values[name]
        if self.previous is None:
            raise get_sklearn_compatible_class(NotFittedError)(
                f"{name} must be assigned as well as {', '.join(self.values)}. Or call fit."
            )
        return getattr(self.previous, name)

    def read_means(self) -> tuple[Floats, Names]:
        """Return the means, and the labels of their columns."""
        means = self.get("means_")
        if np.ndim(means) != 2 or not np.size(means):
            raise ValueError(f"means_ must have shape (K, D), not {np.shape(means)}.")
        names = (
            (self.previous and self.previous._get_input_columns()[1])
            or get_column_names(means)
            or None
        )
        if names and len(names) != np.shape(means)[1]:
            raise ValueError(f"means_ must have a column for each of {list(names)}.")
        return read_array(means, "means_", np.shape(means), names), names

    def read_covariances(
        self, covariance_type: str, n_components: int, n_columns: int, names: Names
    ) -> Floats:
        """Return the stack of covariances on which all the assigned forms must agree."""
        forms = [name for name in _COVARIANCE_FORMS if name in self.values] or [
            _COVARIANCE_FORMS[0]
        ]
        stacks = []
        for name in forms:
            value = self.get(name)
            if name == "precisions_cholesky_":
                value = _compute_precisions(value, get_layout(covariance_type))
            stack = read_from_layout(value, name, covariance_type, n_components, n_columns, names)
            stacks.append(stack if name == "covariances_" else invert_stack(stack))
            scales = compute_outer_products(np.sqrt(get_diagonals(stacks[0])), stack.ndim == 2)
            if (np.abs(stacks[-1] - stacks[0]) > _AGREEMENT_TOLERANCE * scales).any():
                raise ValueError(f"The assigned {name} and {forms[0]} do not agree.")
        return np.array(stacks[0])


def _compute_precisions(factors: Any, layout: str) -> Any:
    """Convert Cholesky factors to precisions. Their rows correspond to the columns of X."""
    if layout in ("diag", "spherical") or np.ndim(factors) < 2:
        return np.sign(factors) * np.square(factors)
    if isinstance(factors, list | tuple) and layout == "full":
        return [_compute_precisions(factor, "tied") for factor in factors]
    factors = factors if hasattr(factors, "iloc") else np.asarray(factors, np.float64)
    return factors @ (factors.T if factors.ndim == 2 else factors.swapaxes(-1, -2))


class assignable(derived[Floats]):
    """A fitted parameter that may be assigned. The first use then rebuilds `distribution_`.

    Until then the other parameters keep their previous values, so that a program can reorder or
    drop components one attribute at a time.
    """

    @overload
    def __get__(self, estimator: None, owner: type) -> Self: ...
    @overload
    def __get__(self, estimator: Any, owner: type) -> Floats: ...
    def __get__(self, estimator: Any, owner: type) -> Self | Floats:
        if estimator is not None and (assigned := estimator._assigned):
            name = self.compute.__name__
            if name in assigned.values or assigned.previous:
                values = np.array(as_reals(assigned.get(name), name), np.float64)
                values.setflags(write=False)
                return values
        fitted: Self | Floats = derived.__get__(self, estimator, owner)
        return fitted

    def __set__(self, estimator: Any, value: object) -> None:
        if not estimator._allows_assignment:
            super().__set__(estimator, value)
        state = estimator._fitted_state
        if estimator.noise or (state and state.constraints.has_background):
            raise AttributeError(
                f"With noise, {self.compute.__name__} cannot be set, as the background's box comes "
                "from the data. Fit with starting parameters and max_iter=0."
            )
        previous = copy.copy(estimator) if state else None
        values, previous = estimator._assigned or ({}, previous)
        values = values | {self.compute.__name__: copy.deepcopy(value)}
        estimator._assigned = AssignedParameters(values, previous)
