"""Refit a mixture estimator or a single distribution to resampled rows, for `bootstrap`."""

import copy
import inspect
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gaussx._core.arrays import Floats
from gaussx._core.exceptions import ConvergenceWarning, DegenerateFitWarning, collect_warnings, warn
from gaussx._data.intervals import Intervals
from gaussx._data.rows import get_weights, mask_empty_rows
from gaussx._data.source_factory import align_row_arguments, as_column, is_chunked, open_table
from gaussx._data.tables import Names
from gaussx._data.weights import WeightStatistics
from gaussx._em.families.base import Family
from gaussx._em.families.population import to_observed_components, to_population_components
from gaussx._em.options import FitOptions
from gaussx._em.resampling import Refit, Resamples, create_weight_sampler, refit_resamples
from gaussx.distributions import Mixture
from gaussx.estimators.arguments import convert_to_layout, get_layout
from gaussx.estimators.gaussian_mixture import GaussianMixture
from gaussx.estimators.known_labels import open_labeled_source
from gaussx.estimators.mixture import MixtureEstimator

_MIXTURE_PARAMETERS = ("weights", "means", "covariances", "df", "kappas")
_DISTRIBUTION_PARAMETERS = (
    "mean",
    "loc",
    "std",
    "cov",
    "shape",
    "scale",
    "rate",
    "df",
    "kappa",
    "noise_variances",
)
"""A distribution's parameters are those of these that its constructor takes."""
_MAX_ESTIMATE_CHANGE = 0.1
"""A distribution is the fit of X if it is within this fraction of the resamples' deviation."""

Arrays = dict[str, Floats]


class Refits(NamedTuple):
    """A model's parameters by name, and those of its refits along an extra first axis."""

    description: str
    n_columns: int
    names: Names
    estimates: Arrays
    resamples: Arrays
    shared_parameters: Collection[str]
    """The parameters that have no axis of components."""
    diagonal: bool
    create_distributions: Callable[[], Iterable[Any]]


def create_refit_options(fitted: MixtureEstimator) -> FitOptions:
    """Return the settings of a refit that starts from a fit."""
    start = to_observed_components(
        fitted._create_warm_start(fitted._create_fitted_family()),
        fitted._constraints,
        fitted.noise_weight_,
    )
    return FitOptions(weight_type=fitted.weight_type, warm_start=start)


def refit_mixture(
    model: MixtureEstimator,
    X: Any,
    sample_weight: Any,
    n_resamples: int,
    rng: "np.random.Generator",
    errors: Any = None,
    labels: Any = None,
) -> Refits:
    """Run EM from `model` on each resample."""
    layout = get_layout(model._get_fitted_state().covariance_type)
    if model._get_fitted_state().used_labels and labels is None:
        raise ValueError("The model was fitted with labels. Pass the same labels to bootstrap.")
    source = open_labeled_source(X, sample_weight, errors, labels, model.n_components)
    model._check_continuation(source.n_columns, source.names)
    resamples = refit_resamples(
        source, model._create_fitted_family(), create_refit_options(model), n_resamples, rng
    )
    _warn_about_resamples(resamples)
    estimates, stacked = _get_mixture_parameters(model), _stack_refits(model, resamples, layout)
    _unwrap_angles(stacked["means"], estimates["means"], model.distribution_.components[0])
    # A later fit of the user's estimator must not change the result.
    create_mixture = partial(_create_refit_mixture, copy.copy(model), resamples.family)
    return Refits(
        repr(model),
        *model._get_input_columns(),
        estimates,
        stacked,
        ["covariances"] if layout == "tied" else [],
        resamples.family.structure.diagonal,
        partial(map, create_mixture, resamples.refits),
    )


def refit_distribution(
    model: Any,
    X: Any,
    sample_weight: Any,
    n_resamples: int,
    rng: "np.random.Generator",
    options: dict[str, Any],
) -> Refits:
    """Call `model.fit` with each resample's weights, and with the keyword arguments `options`."""
    if is_chunked(X):
        raise TypeError("The bootstrap of a distribution takes one table. Concatenate the chunks.")
    X, sample_weight = align_row_arguments(X, sample_weight=sample_weight)
    if hasattr(model, "period"):
        options = {"period": model.period} | options
    rows = open_table(as_column(X)[0], sample_weight).rows
    weights = get_weights(mask_empty_rows(rows))
    if isinstance(X, Intervals):
        # The resampled weights already include the counts.
        X = X._drop_counts()
    fit = partial(model.fit, X, **options)
    statistics = WeightStatistics.from_rows(rows.replace(weights=weights))
    is_used, distributions = weights > 0, []
    draw_weights = create_weight_sampler(
        weights[is_used], statistics.are_counts(options.get("weight_type", "auto"))
    )
    with collect_warnings():
        refit = fit(sample_weight=weights)
    with collect_warnings() as refit_warnings:
        for _ in range(n_resamples):
            weights[is_used] = draw_weights(1, rng)[0]
            try:
                distributions.append(fit(sample_weight=weights))
            except ValueError as error:
                message = f"X has too few distinct rows for a bootstrap. In a resample: {error}"
                raise ValueError(message) from error
    if refit_warnings:
        prefix = f"The {n_resamples} refits gave {len(refit_warnings)} warnings, such as:"
        warn(f"{prefix} {refit_warnings[0]}", type(refit_warnings[0]))
    arguments = inspect.signature(type(model).__init__).parameters
    names = [
        name for name in _DISTRIBUTION_PARAMETERS if name in arguments and hasattr(model, name)
    ]
    estimates = {name: np.array(getattr(model, name)) for name in names}
    stacked = {
        name: np.array([getattr(d, name) for d in (refit, *distributions)]) for name in names
    }
    if "mean" in names:
        _unwrap_angles(stacked["mean"], estimates["mean"], model)
    if not all(_is_centered(estimates[name], stacked[name]) for name in names):
        warn(
            "The distribution is not the fit of X, so the resamples are not centered on it. Pass "
            "the rows and all other arguments that its fit was given.",
            ConvergenceWarning,
        )
    return Refits(
        type(model).__name__,
        rows.n_columns,
        model.names,
        estimates,
        {name: values[1:] for name, values in stacked.items()},
        names,
        options.get("covariance_type", "full") != "full",
        partial(tuple, distributions),
    )


def _is_centered(estimate: Floats, values: Floats) -> bool:
    """Return True if `estimate` is near the first of `values`, compared with the others."""
    with np.errstate(invalid="ignore"):
        deviations = np.median(np.abs(values[1:] - values[0]), axis=0)
        return not (np.abs(estimate - values[0]) > _MAX_ESTIMATE_CHANGE * deviations).any()


def _unwrap_angles(means: Floats, estimates: Floats, distribution: Any) -> None:
    """Move `means` to within half a period of `estimates`, if `distribution` has a period."""
    if (period := getattr(distribution, "period", None)) is not None:
        means -= period * np.rint((means - estimates) / period)


def _get_mixture_parameters(estimator: MixtureEstimator) -> Arrays:
    names = [name for name in _MIXTURE_PARAMETERS if hasattr(type(estimator), f"{name}_")]
    names += ["noise_weight"] if estimator._constraints.has_background else []
    return {name: np.array(getattr(estimator, f"{name}_")) for name in names}


def _stack_refits(model: MixtureEstimator, resamples: Resamples, layout: str) -> Arrays:
    family, refits = resamples.family, resamples.refits
    if not isinstance(model, GaussianMixture):
        fits = [_get_mixture_parameters(_create_refit_estimator(model, family, r)) for r in refits]
        return {name: np.array([parameters[name] for parameters in fits]) for name in fits[0]}
    # Read the components directly, since copying the estimator costs as much as a small refit.
    populations = [to_population_components(r.components, family.constraints) for r in refits]
    stacked = {
        "weights": np.array([fit.weights for fit in populations]),
        "means": np.array([fit.means for fit in populations]),
        "covariances": np.array(
            [convert_to_layout(fit.covariances, layout) for fit in populations]
        ),
    }
    if family.constraints.has_background:
        stacked["noise_weight"] = np.array([fit.background for fit in populations])
    return stacked


def _create_refit_mixture(model: MixtureEstimator, family: Family, refit: Refit) -> Mixture:
    names = model._get_input_columns()[1]
    return model._create_full_distribution(family, refit.components, refit.input_moments, names)


def _create_refit_estimator(
    model: MixtureEstimator, family: Family, refit: Refit
) -> MixtureEstimator:
    estimator, state = copy.copy(model), model._get_fitted_state()
    estimator._fitted_state = replace(
        state,
        distribution=_create_refit_mixture(model, family, refit),
        online_state=state.online_state
        and replace(state.online_state, average=refit.input_moments),
    )
    return estimator


def _warn_about_resamples(resamples: Resamples) -> None:
    n_resamples = len(resamples.refits)
    if not resamples.was_optimum:
        warn(
            "The model is not the converged fit of X, so the resamples are not centered on it. "
            "Pass the rows, sample_weight, errors and labels that it was fitted to, or fit it "
            "again.",
            ConvergenceWarning,
        )
    if n_unconverged := sum(not refit.converged for refit in resamples.refits):
        warn(
            f"EM had not converged in {n_unconverged} of {n_resamples} resamples.",
            ConvergenceWarning,
        )
    if resamples.n_emptied:
        warn(
            f"In {resamples.n_emptied} of {n_resamples} resamples a component was left without "
            "rows, so its standard errors mean little. Use fewer components.",
            DegenerateFitWarning,
        )
