"""Fitted mixtures to and from scikit-learn's."""

import copy
from collections.abc import Iterable
from typing import Any

import numpy as np

from gaussx._core.randomness import derive_seed
from gaussx._core.simd import Components
from gaussx._data.tables import Names, as_floats
from gaussx.estimators.arguments import (
    convert_to_layout,
    get_layout,
    invert_stack,
    is_auto,
    read_from_layout,
    read_initial_parameters,
)

_PARAMETER_ATTRIBUTES = (
    "weights_",
    "means_",
    "covariances_",
    "precisions_",
    "precisions_cholesky_",
)
_CONVERGENCE_ATTRIBUTES = ("converged_", "n_iter_", "lower_bound_")
_SEED_LIMIT = 2**32
"""The integer seeds of `numpy.random.RandomState` are below this."""


def read_sklearn(model: Any, class_name: str) -> tuple[Components, Names, dict[str, Any]]:
    """Return a scikit-learn mixture's components, column names and model parameters."""
    from sklearn import mixture

    if not isinstance(model, getattr(mixture, class_name)) or not hasattr(model, "covariances_"):
        raise TypeError(f"model must be a fitted sklearn.mixture.{class_name}, not {model!r}.")
    weights, means = as_floats(model.weights_, "weights_"), as_floats(model.means_, "means_")
    covariances = as_floats(model.covariances_, "covariances_")
    if model.covariance_type in ("full", "tied"):
        # scikit-learn reads only the lower triangle, and in float32 the upper one differs.
        covariances = np.tril(covariances) + np.tril(covariances, -1).swapaxes(-1, -2)
    stack = read_from_layout(covariances, "covariances_", model.covariance_type, *means.shape)
    names = tuple(model.feature_names_in_) if hasattr(model, "feature_names_in_") else None
    copied_names = ("n_components", "covariance_type", "random_state", "warm_start")
    params = {k: v for k, v in model.get_params().items() if k in copied_names or "_prior" in k}
    return Components(weights / weights.sum(), means, stack), names, params


def _convert_params(estimator: Any, names: Iterable[str]) -> dict[str, Any]:
    """Return the parameters `names`, other than "auto", as values that scikit-learn accepts."""
    # `get_params` would omit those that a subclass does not expose.
    params = {name: getattr(estimator, name) for name in names}
    layout, seed = get_layout(estimator._fitted_type), params["random_state"]
    params.update(
        n_components=len(estimator.weights_),
        covariance_type=layout,
        verbose=max(params["verbose"], 0),
        warm_start=bool(params["warm_start"]),
    )
    is_valid_seed = isinstance(seed, int | np.integer) and seed < _SEED_LIMIT
    if not (is_valid_seed or seed is None or isinstance(seed, np.random.RandomState)):
        params["random_state"] = derive_seed(copy.deepcopy(seed)) % _SEED_LIMIT
    if "weights_init" in params:
        # scikit-learn reads these by position, and requires the weights to sum to exactly 1.
        weights, means, stack = read_initial_parameters(estimator, *estimator._get_input_columns())
        precisions = None if stack is None else convert_to_layout(invert_stack(stack), layout)
        params.update(weights_init=weights, means_init=means, precisions_init=precisions)
    return {name: value for name, value in params.items() if not is_auto(value)}


def write_sklearn(estimator: Any, class_name: str, posterior: tuple[str, ...] = ()) -> Any:
    """Copy a fitted estimator's attributes to scikit-learn's class of this name."""
    from sklearn import mixture

    estimator._require_fitted()
    model = getattr(mixture, class_name)()
    model.set_params(**_convert_params(estimator, model.get_params()))
    for name in (
        *_PARAMETER_ATTRIBUTES,
        *_CONVERGENCE_ATTRIBUTES,
        *posterior,
        "lower_bounds_",
        "n_features_in_",
        "feature_names_in_",
    ):
        if hasattr(estimator, name):
            value = getattr(estimator, name)
            setattr(model, name, value.copy() if isinstance(value, np.ndarray | list) else value)
    return model
