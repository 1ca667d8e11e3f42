"""The types that a file may contain, and the fields of each.

Dictionary keys here are the type names and keys in files, so changing one changes the format.
Classes and attributes can be renamed freely.
"""

import math
from types import NoneType
from typing import Any, NamedTuple

from numpy import ndarray

from gaussx import distributions, estimators, inference
from gaussx._core.moments import get_diagonals
from gaussx._core.simd import Moments, Rows
from gaussx._data.tables import is_all_finite
from gaussx._em.families.constraints import Constraints, Shrinkage
from gaussx._em.families.prior import ComponentPrior
from gaussx._em.families.structures import LOW_RANK, Structure
from gaussx._em.families.variational import WeightPrior
from gaussx._em.online import OnlineState
from gaussx.distributions import Mixture
from gaussx.distributions.torus import VonMisesProduct
from gaussx.estimators.base import Estimator
from gaussx.estimators.elliptical import EllipticalMixture
from gaussx.estimators.mixture import MixtureEstimator
from gaussx.estimators.state import FittedState
from gaussx.estimators.streaming import Buffer


class Field(NamedTuple):
    """The attribute that a file key maps to, and the types that its value may have."""

    attribute: str
    types: Any


Fields = dict[str, Field]
"""Fields by file key, in the order in which they are written."""

_Number = int | float
_Names = (tuple, NoneType)

_PUBLIC_TYPES: dict[str, type] = {
    "Gaussian": distributions.Gaussian,
    "StudentT": distributions.StudentT,
    "VonMises": distributions.VonMises,
    "VonMisesProduct": VonMisesProduct,
    "VonMisesFisher": distributions.VonMisesFisher,
    "Gamma": distributions.Gamma,
    "Uniform": distributions.Uniform,
    "Wishart": distributions.Wishart,
    "Mixture": Mixture,
    "LowRankGaussian": distributions.LowRankGaussian,
    "LowRankMixture": distributions.LowRankMixture,
    "GaussianBatch": distributions.GaussianBatch,
    "MixtureBatch": distributions.MixtureBatch,
    "MeanPrior": inference.MeanPrior,
    "PrecisionPrior": inference.PrecisionPrior,
    "NormalGamma": inference.NormalGamma,
    "NormalWishart": inference.NormalWishart,
    "RunningGaussian": inference.RunningGaussian,
    "RobbinsMonro": inference.RobbinsMonro,
    "StepSchedule": inference.StepSchedule,
    "SequentialGaussian": inference.SequentialGaussian,
    "SequentialStudentT": inference.SequentialStudentT,
    "SequentialVonMises": inference.SequentialVonMises,
    "GaussianMixture": estimators.GaussianMixture,
    "StudentTMixture": estimators.StudentTMixture,
    "BayesianGaussianMixture": estimators.BayesianGaussianMixture,
    "VonMisesMixture": estimators.VonMisesMixture,
    "VonMisesFisherMixture": estimators.VonMisesFisherMixture,
    "MixtureClassifier": estimators.MixtureClassifier,
    "MixtureImputer": estimators.MixtureImputer,
    "MixtureOutlierDetector": estimators.MixtureOutlierDetector,
    "MixtureRegressor": estimators.MixtureRegressor,
}
"""Top-level types. All but the estimators define `_get_state` and a validating `_from_state`."""

PUBLIC_TYPES = tuple(_PUBLIC_TYPES.values())
TYPES: dict[str, type] = {
    **_PUBLIC_TYPES,
    "Buffer": Buffer,
    "ComponentPrior": ComponentPrior,
    "Limits": Constraints,
    "Moments": Moments,
    "Rows": Rows,
    "Shrinkage": Shrinkage,
    "Stream": OnlineState,
    "WeightPrior": WeightPrior,
}
NAMES = {cls: name for name, cls in TYPES.items()}

_RECORDS: dict[type, Fields] = {
    Moments: {
        "weights": Field("weights", ndarray),
        "means": Field("means", ndarray),
        "scatters": Field("scatters", ndarray),
        "tails": Field("tails", ndarray | NoneType),
        "background": Field("background", _Number | NoneType),
        "row_weights": Field("row_weights", ndarray | NoneType),
    },
    Rows: {
        "values": Field("values", ndarray),
        "weights": Field("weights", ndarray | NoneType),
        "missing": Field("missing", bool),
    },
    Constraints: {
        "ridge": Field("ridge", ndarray),
        "floors": Field("floors", ndarray),
        "notes": Field("warning_messages", tuple),
        "shrinkage": Field("shrinkage", Shrinkage | NoneType),
        "box": Field("box", ndarray | NoneType),
        "support": Field("support", ndarray | NoneType),
        "deconvolved": Field("deconvolved", bool),
        "complete_fraction": Field("complete_fraction", _Number),
    },
    Shrinkage: {
        "strengths": Field("strengths", tuple),
        "plenty": Field("shrinkage_cutoff", _Number),
        "row_weight": Field("row_weight", _Number),
        "limited": Field("is_limited", bool),
    },
    Buffer: {
        "rows": Field("rows", Rows),
        "names": Field("names", _Names),
        "n_fitted": Field("n_fitted", int),
        "history": Field("history", OnlineState | NoneType),
    },
    OnlineState: {
        "recent": Field("recent", Moments),
        "average": Field("average", Moments),
        "weight": Field("weight", _Number),
        "first_weight": Field("first_weight", _Number),
        "n_rows": Field("n_rows", int),
        "objective": Field("objective", _Number),
        "weight_factor": Field("weight_factor", _Number),
    },
    ComponentPrior: {
        "mean": Field("mean", ndarray),
        "beta": Field("beta", _Number),
        "df": Field("df", _Number),
        "scatter": Field("scatter", ndarray),
    },
    WeightPrior: {
        "concentration": Field("concentration", _Number),
        "stick_breaking": Field("stick_breaking", bool),
        "largest_first": Field("largest_first", bool),
    },
}
"""Records inside estimators. Each attribute is also a keyword argument of the constructor."""

_BUFFER: Fields = {"buffer": Field("_buffer", Buffer)}
_MIXTURE: Fields = {
    "distribution": Field("distribution", Mixture),
    "converged": Field("converged", bool),
    "degenerate": Field("degenerate", bool),
    "n_iter": Field("n_iter", int),
    "lower_bound": Field("lower_bound", _Number),
    "lower_bounds": Field("lower_bounds", list),
    "n_parameters": Field("n_parameters", int),
    "used_labels": Field("used_labels", bool),
    "limits": Field("constraints", Constraints),
    "stream": Field("online_state", OnlineState | NoneType),
}
_ELLIPTICAL: Fields = {**_MIXTURE, "fitted_type": Field("covariance_type", str)}
_ESTIMATORS: dict[type, Fields] = {
    estimators.GaussianMixture: _ELLIPTICAL,
    estimators.StudentTMixture: _ELLIPTICAL,
    estimators.BayesianGaussianMixture: {
        **_ELLIPTICAL,
        "stream": Field("online_state", OnlineState),
        "prior": Field("prior", ComponentPrior),
        "weight_prior": Field("weight_prior", WeightPrior),
    },
    estimators.VonMisesMixture: {**_MIXTURE, "names": Field("names", _Names)},
    estimators.VonMisesFisherMixture: _MIXTURE,
    estimators.MixtureClassifier: {
        "distribution": Field("distribution_", Mixture),
        "classes": Field("classes_", ndarray),
        "n_components": Field("n_components_", ndarray),
        "pooling": Field("pooling_", _Number),
        "ridge": Field("ridge_", _Number),
        "temperature": Field("temperature_", _Number),
    },
    estimators.MixtureImputer: {
        "distribution": Field("distribution_", Mixture),
        "output": Field("_sklearn_output_config", dict),
    },
    estimators.MixtureOutlierDetector: {
        "distribution": Field("distribution_", Mixture),
        "offset": Field("offset_", _Number),
        "left_out_scores": Field("_held_out_scores", ndarray),
        "left_out_counts": Field("_held_out_counts", ndarray | NoneType),
        "fingerprints": Field("_fingerprints", ndarray),
        "fingerprint_scores": Field("_fingerprint_scores", ndarray),
    },
    estimators.MixtureRegressor: {
        "distribution": Field("distribution_", Mixture),
        "names": Field("_names", _Names),
        "target_names": Field("_target_names", _Names),
        "target_shape": Field("_target_shape", tuple),
    },
}
"""The fitted attributes of each estimator or, for a `MixtureEstimator`, of its `FittedState`."""


def _read_fields(instance: Any, fields: Fields) -> dict[str, Any]:
    """Return the attributes of `instance` by file key."""
    return {key: getattr(instance, field.attribute) for key, field in fields.items()}


def _parse_fields(cls: type, state: dict[str, Any], fields: Fields) -> dict[str, Any]:
    """Check the types of the values in `state`, and return them by attribute name."""
    for key, field in fields.items():
        if not isinstance(state[key], field.types):
            raise ValueError(f"{key} of a {NAMES[cls]} cannot be {state[key]!r}.")
    return {field.attribute: state[key] for key, field in fields.items()}


def get_state(value: Any) -> dict[str, Any]:
    cls = type(value)
    if cls in _RECORDS:
        return _read_fields(value, _RECORDS[cls])
    if cls not in _ESTIMATORS:
        return dict(value._get_state())
    # Read the fit first: that applies any assigned parameters, which clears the buffer.
    fitted = {}
    if value.__sklearn_is_fitted__():
        instance = value._get_fitted_state() if isinstance(value, MixtureEstimator) else value
        fitted = _read_fields(instance, _ESTIMATORS[cls])
    buffer = getattr(value, _BUFFER["buffer"].attribute, None)
    return {"params": value.get_params(), "buffer": buffer, **fitted}


def restore_object(cls: Any, state: dict[str, Any]) -> Any:
    if cls in _RECORDS:
        return cls(**_parse_fields(cls, state, _RECORDS[cls]))
    if cls not in _ESTIMATORS:
        return cls._from_state(state)
    estimator = cls(**state["params"])
    if state["buffer"] is not None:
        vars(estimator).update(_parse_fields(cls, state, _BUFFER))
    if state.keys() - {"params", "buffer"}:
        attributes = _parse_fields(cls, state, _ESTIMATORS[cls])
        if isinstance(estimator, MixtureEstimator):
            estimator._fitted_state = FittedState(**attributes)
        else:
            vars(estimator).update(attributes)
        if not _is_consistent(estimator):
            raise ValueError(f"the fields of a {NAMES[cls]} do not agree with each other.")
    return estimator


def _is_consistent(estimator: Estimator) -> bool:
    """Return True if the shapes and values of a loaded estimator's fields are consistent."""
    mixture, (n_columns, names) = estimator.distribution_, estimator._get_input_columns()
    n_components, is_angular = (
        len(mixture.weights),
        isinstance(estimator, estimators.VonMisesMixture),
    )
    if (
        n_columns < 1
        or (names and len(names) != n_columns)
        or hasattr(mixture.components[0], "period") != is_angular
        or isinstance(mixture.components[0], distributions.VonMisesFisher)
        != isinstance(estimator, estimators.VonMisesFisherMixture)
    ):
        return False
    if isinstance(estimator, estimators.MixtureClassifier):
        components_per_class = estimator.n_components_
        return bool(
            components_per_class.shape == estimator.classes_.shape
            and components_per_class.min() > 0
            and 0 < estimator.temperature_ < math.inf
            and components_per_class.sum() == n_components
        )
    if isinstance(estimator, estimators.MixtureOutlierDetector):
        shape, scores = estimator._fingerprints.shape, estimator._held_out_scores
        counts = estimator._get_cumulative_counts()
        return (
            shape == estimator._fingerprint_scores.shape
            and 0 < shape[0] <= len(scores)
            and counts.shape == scores.shape
            and bool(counts.min() > 0)
        )
    if not isinstance(estimator, MixtureEstimator):
        return True
    n_columns, constraints, online_state = (
        n_columns * (2 if is_angular else 1),
        estimator._constraints,
        estimator._online_state,
    )
    n_components = estimator._n_fitted_components
    boxes = [constraints.box, constraints.support]
    if not all(
        box is None or (box.shape == (2, n_columns) and (box[0] < box[1]).all()) for box in boxes
    ):
        return False
    if isinstance(mixture, distributions.LowRankMixture):
        if type(estimator) is not estimators.GaussianMixture or estimator._fitted_type != LOW_RANK:
            return False
    elif isinstance(estimator, EllipticalMixture):
        Structure.from_name(estimator._fitted_type, n_columns)
        has_df = isinstance(
            estimator, estimators.StudentTMixture | estimators.BayesianGaussianMixture
        )
        if (estimator._kernel.df is None) == has_df:
            return False
    vectors = [constraints.ridge, constraints.floors]
    if isinstance(estimator, estimators.BayesianGaussianMixture):
        vectors += [estimator._prior.mean, get_diagonals(estimator._prior.scatter[None])[0]]
    if (shrinkage := constraints.shrinkage) and not (
        len(shrinkage.strengths) == 2
        and min(shrinkage.strengths) >= 0
        and shrinkage.shrinkage_cutoff > 0
        and shrinkage.row_weight > 0
    ):
        return False
    online_moments = [online_state.recent, online_state.average] if online_state else []
    return (
        all(vector.shape == (n_columns,) and is_all_finite(vector) for vector in vectors)
        and all(
            moments.means.shape == (n_components, n_columns) and moments.min_count >= 0
            for moments in online_moments
        )
        and all(
            is_all_finite(moments.means) and is_all_finite(moments.scatters)
            for moments in online_moments
        )
        and (
            online_state is None
            or min(online_state.weight, online_state.first_weight, online_state.weight_factor) > 0
        )
    )
