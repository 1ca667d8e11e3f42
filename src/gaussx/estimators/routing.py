"""scikit-learn's metadata routing: which arguments beyond X and y a meta-estimator passes on."""

import copy
import inspect
from functools import partialmethod
from typing import Any

_ROUTED_METHODS = (
    "fit",
    "partial_fit",
    "predict",
    "predict_proba",
    "predict_log_proba",
    "decision_function",
    "score",
    "transform",
)


def _get_metadata_names(cls: type, method: str) -> list[str]:
    if not inspect.isfunction(function := getattr(cls, method, None)):
        return []
    return [
        name
        for name, parameter in inspect.signature(function).parameters.items()
        if name not in ("self", "X", "y")
        and parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    ]


def create_metadata_request(estimator: Any) -> Any:
    """Return a copy of the requests that were set, or else a request for every argument."""
    from sklearn.utils.metadata_routing import MetadataRequest

    # `sklearn.base.clone` copies the attribute of this name.
    if hasattr(estimator, "_metadata_request"):
        return copy.deepcopy(estimator._metadata_request)
    request = MetadataRequest(owner=type(estimator).__name__)
    for method in _ROUTED_METHODS:
        for name in _get_metadata_names(type(estimator), method):
            getattr(request, method).add_request(param=name, alias=True)
    return request


def _set_request(estimator: Any, method: str, /, **aliases: bool | str | None) -> Any:
    """Set which arguments a meta-estimator passes to the method, as in scikit-learn."""
    names, request = _get_metadata_names(type(estimator), method), estimator.get_metadata_routing()
    for name, alias in aliases.items():
        if name not in names:
            raise TypeError(f"set_{method}_request takes {', '.join(names)}, not {name!r}.")
        getattr(request, method).add_request(param=name, alias=alias)
    estimator._metadata_request = request
    return estimator


def add_request_setters(cls: type) -> None:
    """Give `cls` a `set_<method>_request` for each method that takes metadata."""
    for method in _ROUTED_METHODS:
        if not hasattr(cls, name := f"set_{method}_request") and _get_metadata_names(cls, method):
            setattr(cls, name, partialmethod(_set_request, method))
