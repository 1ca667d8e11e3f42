"""Plain EM in each library, from equal weights, given means and unit covariances.

Each timer runs `CHECKED_ITERATIONS` iterations, and its output is the resulting means.
"""

from collections.abc import Callable
from functools import partial
from operator import attrgetter
from timeit import timeit
from typing import Any

import numpy as np

from benchmarks.peers import get_peer_version, import_peer, programs
from benchmarks.synthetic import Clusters, Shape, convert_input
from benchmarks.timing import CHECKED_ITERATIONS, CallbackTimer, ExternalTimer, Timer

_MCLUST_MODELS = {"full": "VVV", "tied": "EEE", "diag": "VVI", "spherical": "VII"}
_RIDGE = 1e-10


def _create_unit_covariances(shape: Shape) -> np.ndarray:
    _, n_columns, n_components, covariance_type = shape
    if shape.diagonal:
        return np.ones((n_components, n_columns) if covariance_type == "diag" else n_components)
    return (
        np.eye(n_columns)
        if covariance_type == "tied"
        else np.tile(np.eye(n_columns), (n_components, 1, 1))
    )


def get_initial_parameters(data: Clusters) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the initial weights, means and covariances."""
    n_components = data.shape.n_components
    return (
        np.full(n_components, 1 / n_components),
        data.initial_means,
        _create_unit_covariances(data.shape),
    )


def create_em_estimator(
    estimator_class: Callable[..., Any], data: Clusters, input_format: str, n_iterations: int
) -> Any:
    """Set up an estimator that has scikit-learn's interface."""
    weights, means, covariances = get_initial_parameters(data)
    return estimator_class(
        data.shape.n_components,
        covariance_type=data.shape.covariance_type,
        tol=0,
        # Float32 arithmetic needs a larger ridge.
        reg_covar=1e-6 if input_format == "float32" else _RIDGE,
        max_iter=n_iterations,
        weights_init=weights,
        means_init=means,
        precisions_init=covariances,
    )


def create_scikit_learn_timer(model: Any, X: Any) -> CallbackTimer:
    """Time a scikit-learn mixture from the end of one M-step to the end of the next."""
    m_step = model._m_step

    def fit(on_iteration: Callable[[], None]) -> Any:
        def run_timed_m_step(*arguments: Any, **keywords: Any) -> None:
            m_step(*arguments, **keywords)
            on_iteration()

        model._m_step = run_timed_m_step
        return model.fit(X)

    return CallbackTimer(fit, attrgetter("means_"))


def _create_scikit_learn_em_timer(data: Clusters, input_format: str) -> CallbackTimer:
    model = create_em_estimator(
        import_peer("sklearn.mixture").GaussianMixture, data, input_format, CHECKED_ITERATIONS
    )
    return create_scikit_learn_timer(model, convert_input(data.X, input_format))


def create_pomegranate_mixture(weights, means, covariances, **settings: Any) -> Any:
    normal, tensor = import_peer("pomegranate.distributions").Normal, import_peer("torch").tensor
    # Its accumulators use torch's default dtype, regardless of the data's dtype.
    import_peer("torch").set_default_dtype(import_peer("torch").float64)
    covariance_type = "full" if covariances.ndim == 3 else "diag"
    components = [
        normal(tensor(mean), tensor(cov), covariance_type=covariance_type)
        for mean, cov in zip(means, covariances, strict=True)
    ]
    return import_peer("pomegranate.gmm").GeneralMixtureModel(
        components, tensor(weights), **settings
    )


def _create_pomegranate_em_timer(data: Clusters) -> Timer:
    X, initial_parameters = import_peer("torch").tensor(data.X), get_initial_parameters(data)

    def fit(on_iteration: Callable[[], None]) -> Any:
        # Its own fit() requires a non-negative tolerance, and so can stop early.
        model = create_pomegranate_mixture(*initial_parameters)
        for _ in range(CHECKED_ITERATIONS):
            model.summarize(X)
            model.from_summaries()
            on_iteration()
        return model

    return CallbackTimer(fit, lambda model: [part.means.tolist() for part in model.distributions])


def _create_gmmx_em_timer(data: Clusters) -> Timer:
    gmmx, (weights, means, covariances) = import_peer("gmmx"), get_initial_parameters(data)
    model = gmmx.GaussianMixtureModelJax.from_squeezed(
        *(np.float32(array) for array in (means, covariances, weights))
    )
    fitter, X = gmmx.EMFitter(CHECKED_ITERATIONS, 0, _RIDGE), import_peer("jax.numpy").array(data.X)

    def fit() -> tuple[float, np.ndarray]:
        # The first call compiles.
        fitted_means = fitter.fit(X, model).gmm.means_numpy
        seconds = timeit(lambda: fitter.fit(X, model).gmm.means_numpy, number=1)
        return seconds / CHECKED_ITERATIONS, fitted_means

    return ExternalTimer(fit)


def _create_program_em_timer(program: tuple, model: str, data: Clusters) -> Timer:
    def fit() -> tuple[float, list[str]]:
        table = np.vstack((data.X, data.initial_means))
        return programs.run_program(
            program, table, data.shape.n_components, model, CHECKED_ITERATIONS
        )

    return ExternalTimer(fit)


def create_em_peers(
    data: Clusters, input_format: str, include_slow_peers: bool
) -> dict[str, Timer]:
    """Return timers for scikit-learn and for the peers that are competitive on this shape."""
    n_rows, n_columns, n_components, covariance_type = shape = data.shape
    factories = {"scikit-learn": partial(_create_scikit_learn_em_timer, data, input_format)}
    if input_format == "float32" and covariance_type == "full":
        # It computes only in float32.
        factories["gmmx"] = partial(_create_gmmx_em_timer, data)
    # The others have no ridge, which components of very few rows need.
    if input_format == "float64" and n_rows > 20 * n_components:
        # Armadillo and mclust work row by row, and pomegranate component by component.
        flops_per_density = shape.flops / n_rows / n_components
        if covariance_type in ("full", "diag") and flops_per_density < 1000:
            factories["Armadillo"] = partial(
                _create_program_em_timer, programs.ARMADILLO, covariance_type, data
            )
        if (
            covariance_type in ("full", "diag")
            and n_components <= 32
            and (include_slow_peers or n_columns <= 4)
        ):
            factories["pomegranate"] = partial(_create_pomegranate_em_timer, data)
        if n_columns > 1 and shape.flops < (2e8 if include_slow_peers else 1e7):
            program = (*programs.MCLUST, "em")
            factories["mclust"] = partial(
                _create_program_em_timer, program, _MCLUST_MODELS[covariance_type], data
            )
    return {
        peer: create_timer() for peer, create_timer in factories.items() if get_peer_version(peer)
    }
