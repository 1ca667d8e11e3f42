"""Check the mixture estimators' array arguments, and convert scikit-learn's layouts."""

from collections.abc import Iterable
from itertools import islice
from numbers import Real
from typing import Any

import numpy as np

from gaussx._core.arrays import Floats, Integers
from gaussx._core.checks import check_integer
from gaussx._core.moments import to_dense
from gaussx._core.simd import Components
from gaussx._data.alignment import align_labels, align_square, get_axis_names
from gaussx._data.tables import Names, as_floats, as_reals, normalize_probabilities
from gaussx._em.families.structures import ALIASES, Structure
from gaussx._em.options import NO_PARAMETERS, PartialParameters
from gaussx.distributions._parts.covariance_validation import symmetrize_matrices

_MAX_CANDIDATE_COUNTS, _MAX_COMPONENTS = 1000, 10_000
_INIT_ARGUMENTS = {
    "weights": "weights_init",
    "means": "means_init",
    "covariances": "precisions_init",
}


def is_auto(value: Any) -> bool:
    """Return True if an argument, which may be an array, is the string "auto"."""
    return isinstance(value, str) and value == "auto"


def read_component_counts(n_components: Any, minimum: int = 1) -> list[int]:
    """Return the numbers of components to try, in increasing order."""
    component_counts = n_components if isinstance(n_components, Iterable) else [n_components]
    component_counts = list(islice(component_counts, _MAX_CANDIDATE_COUNTS + 1))
    if not 0 < len(component_counts) <= _MAX_CANDIDATE_COUNTS:
        raise ValueError(
            f"n_components must not be empty, nor list over {_MAX_CANDIDATE_COUNTS:,} numbers."
        )
    component_counts = sorted(
        {check_integer(count, "n_components", minimum=minimum) for count in component_counts}
    )
    if component_counts[-1] > _MAX_COMPONENTS:
        raise ValueError(
            f"n_components must be at most {_MAX_COMPONENTS:,}, not {component_counts[-1]:,}."
        )
    return component_counts


def read_array(value: Any, name: str, shape: tuple[int, ...], labels: Names = None) -> Floats:
    """Return a finite float64 copy of `value`. Check `shape`, and align it with `labels`."""
    align_item = align_square if len(shape) == 3 else align_labels
    if isinstance(value, list | tuple):
        value = [align_item(item, labels, name) for item in value]
    values = as_floats(align_labels(value, labels, name), name)
    if values.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, not {values.shape}.")
    return values


def read_probabilities(value: Any, name: str, n_components: int, labels: Names = None) -> Floats:
    """Return `n_components` probabilities that sum to one."""
    return normalize_probabilities(read_array(value, name, (n_components,), labels), name)


def read_noise(noise: Any) -> bool | float:
    """Return whether there is a background, or its volume."""
    if isinstance(noise, bool | np.bool_):
        return bool(noise)
    if not isinstance(noise, Real) or not 0 < float(noise) < np.inf:
        raise ValueError(f"noise must be True, False or a positive volume, not {noise!r}.")
    return float(noise)


def _read_weights_with_noise(value: Any, n_components: int, labels: Names) -> Floats:
    """Return the components' weights, whose sum may be below 1 if there is a background."""
    if np.shape(value) == (n_components + 1,):
        return read_probabilities(value, "weights_init", n_components + 1)[:n_components]
    weights = read_array(value, "weights_init", (n_components,), labels)
    excludes_background = weights.min() >= 0 and 0 < weights.sum() < 1
    return weights if excludes_background else normalize_probabilities(weights, "weights_init")


def get_layout(covariance_type: str) -> str:
    """Return the layout of `covariances_`; the three-letter codes all use that of "full"."""
    return covariance_type.lower() if covariance_type.lower() in ALIASES else "full"


def convert_to_layout(stack: Floats, layout: str) -> Floats:
    """Convert a stack of matrices or diagonals to scikit-learn's shape for `layout`."""
    if layout == "spherical":
        return stack[:, 0]
    if layout != "diag":
        stack = to_dense(stack)
    return stack[0] if layout == "tied" else stack


def check_positive_definite(stack: Floats, name: str) -> Floats:
    """Return `stack` exactly symmetric. Raise ValueError if a matrix is not positive definite."""
    stack = stack if stack.ndim == 2 else symmetrize_matrices(stack, name)
    factored = Components(np.ones(len(stack)), np.zeros(stack.shape[:2]), stack)
    if factored.floored:
        index_suffix = (
            f"[{np.argmax(np.array(factored.floored_columns) >= 0)}]" if len(stack) > 1 else ""
        )
        raise ValueError(f"{name}{index_suffix} must be positive{' definite' * (stack.ndim == 3)}.")
    return stack


def read_from_layout(
    value: Any,
    name: str,
    covariance_type: str,
    n_components: int,
    n_columns: int,
    names: Names = None,
) -> Floats:
    """Read covariances or precisions in scikit-learn's shape into a stack."""
    layout = get_layout(covariance_type)
    shapes = {
        "full": (n_components, n_columns, n_columns),
        "tied": (n_columns, n_columns),
        "diag": (n_components, n_columns),
    }
    value = align_square(value, names, name) if layout == "tied" else value
    stack = read_array(
        value, name, shapes.get(layout, (n_components,)), names if layout in shapes else None
    )
    if layout == "tied":
        return np.broadcast_to(check_positive_definite(stack[None], name), shapes["full"])
    return check_positive_definite(
        stack[:, None].repeat(n_columns, axis=1) if stack.ndim == 1 else stack, name
    )


def invert_stack(stack: Floats) -> Floats:
    """Invert a stack of matrices or diagonals."""
    if stack.ndim == 2:
        return 1 / stack
    inverses = np.linalg.inv(stack)
    return np.asarray(0.5 * (inverses + inverses.swapaxes(1, 2)))


def _read_initial_covariances(
    precisions: Any, covariance_type: str, n_components: int, n_columns: int, names: Names
) -> Floats:
    stack = read_from_layout(
        precisions, "precisions_init", covariance_type, n_components, n_columns, names
    )
    if stack.ndim == 3 and Structure.from_name(covariance_type, n_columns).diagonal:
        if np.count_nonzero(stack) > n_components * n_columns:
            raise ValueError(f"precisions_init must be diagonal for {covariance_type!r}.")
        stack = stack.diagonal(0, 1, 2)
    return invert_stack(stack)


def _read_initial_parameter(
    estimator: Any, name: str, n_columns: int, names: Names
) -> Floats | None:
    argument, n_components = _INIT_ARGUMENTS[name], estimator.n_components
    if (value := getattr(estimator, argument)) is None:
        return None
    if name == "weights":
        labels = get_axis_names(estimator.means_init, 0)
        if estimator.noise:
            return _read_weights_with_noise(value, n_components, labels)
        return read_probabilities(value, argument, n_components, labels)
    if name == "means":
        return read_array(value, argument, (n_components, n_columns), names)
    return _read_initial_covariances(
        value, estimator.covariance_type, n_components, n_columns, names
    )


def read_initial_parameters(estimator: Any, n_columns: int, names: Names) -> PartialParameters:
    """Read `weights_init`, `means_init` and `precisions_init`."""
    if estimator.weights_init is estimator.means_init is estimator.precisions_init is None:
        return NO_PARAMETERS
    return PartialParameters(
        *(_read_initial_parameter(estimator, name, n_columns, names) for name in _INIT_ARGUMENTS)
    )


def read_fixed_parameters(estimator: Any, n_columns: int, names: Names) -> PartialParameters:
    """Return the starting parameters that `fixed` names."""
    if not estimator.fixed:
        return NO_PARAMETERS
    fixed_names = {estimator.fixed} if isinstance(estimator.fixed, str) else estimator.fixed
    if (
        not isinstance(fixed_names, set | frozenset | list | tuple)
        or set(fixed_names) - _INIT_ARGUMENTS.keys()
    ):
        raise ValueError(
            f"fixed must be a set of 'weights', 'means' and 'covariances', not {estimator.fixed!r}."
        )
    starts = {
        name: _read_initial_parameter(estimator, name, n_columns, names)
        for name in sorted(fixed_names)
    }
    for name, start in starts.items():
        if start is None:
            raise ValueError(f"To hold the {name} fixed, give them in {_INIT_ARGUMENTS[name]}.")
    return PartialParameters(**starts)


def read_labels(labels: Any, n_rows: int, n_components: int) -> Integers:
    """Return component indices, with -1 where the label is unknown."""
    values = as_reals(labels, "labels").astype(np.float64)
    if values.shape != (n_rows,):
        raise ValueError(f"labels must have shape ({n_rows},), one per row, not {values.shape}.")
    values[np.isnan(values)] = -1
    if (invalid := (values < -1) | (values >= n_components) | (values != np.floor(values))).any():
        raise ValueError(
            f"labels must be component numbers from 0 to {n_components - 1}, or -1 or NaN where "
            f"unknown, but row {invalid.argmax()} has {values[invalid.argmax()]:g}."
        )
    return values.astype(np.int64)
