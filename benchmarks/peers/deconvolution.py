"""Extreme deconvolution in astroML and pyGMMis, which both take a covariance for each row."""

import multiprocessing
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np

from benchmarks.machine import get_thread_count
from benchmarks.peers import MissingPeerError, get_peer_version, import_peer
from benchmarks.peers.em import get_initial_parameters
from benchmarks.synthetic import Clusters
from benchmarks.timing import CHECKED_ITERATIONS, CallbackTimer, Timer


class Parameters(NamedTuple):
    weights: np.ndarray
    means: np.ndarray
    covariances: np.ndarray


def _convert_to_covariances(errors: np.ndarray) -> np.ndarray:
    return errors if errors.ndim == 3 else errors[:, :, None] ** 2 * np.eye(errors.shape[1])


def _create_installed_timers(factories: dict[str, Callable[[], Timer]]) -> dict[str, Timer]:
    if timers := {
        peer: create_timer() for peer, create_timer in factories.items() if get_peer_version(peer)
    }:
        return timers
    raise MissingPeerError(" or ".join(factories))


def _fit_pygmmis(model: Any, X: np.ndarray, covariances: np.ndarray, **settings: Any) -> None:
    # By default its process pool uses every core, regardless of --threads.
    with patch.object(multiprocessing, "Pool", partial(multiprocessing.Pool, get_thread_count())):
        import_peer("pygmmis").fit(model, X, covariances, **settings)


def _create_pygmmis_timer(data: Clusters, covariances: np.ndarray) -> CallbackTimer:
    """Time pyGMMis with a process for each thread, and no `cutoff`.

    A cutoff of 5 deviations saves no time on these clusters. One of 3 saves about a tenth, but
    moves the means by up to 0.05 in one step.
    """
    pygmmis = import_peer("pygmmis")
    em_step = pygmmis._EMstep

    def fit(on_iteration: Callable[[], None]) -> list[np.ndarray]:
        model, means = pygmmis.GMM(*data.initial_means.shape), []
        model.amp[:], model.mean[:], model.covar[:] = get_initial_parameters(data)

        def run_timed_step(*arguments: Any, **keywords: Any) -> Any:
            result = em_step(*arguments, **keywords)
            means.append(model.mean.copy())
            on_iteration()
            return result

        with patch.object(pygmmis, "_EMstep", run_timed_step):
            _fit_pygmmis(
                model, data.X, covariances, init_method="none", tol=0, maxiter=CHECKED_ITERATIONS
            )
        return means

    return CallbackTimer(fit, lambda means: means[0])


def _create_astroml_timer(data: Clusters, covariances: np.ndarray) -> Timer:
    model = import_peer("astroML.density_estimation").XDGMM(data.shape.n_components)

    def run_step() -> np.ndarray:
        # Its fit() takes no initial parameters, and adds a likelihood pass that is not timed here.
        model.alpha, model.mu, model.V = get_initial_parameters(data)
        model._EMstep(data.X, covariances)
        return model.mu

    return Timer(run_step)


def create_step_peers(data: Clusters, errors: np.ndarray) -> dict[str, Timer]:
    """Return a timer of one iteration for each peer. Its output is the means after step 1.

    Later steps differ, because pyGMMis takes each covariance about the previous mean.
    """
    problem = data, _convert_to_covariances(errors)
    return _create_installed_timers(
        {
            "pyGMMis": partial(_create_pygmmis_timer, *problem),
            "astroML": partial(_create_astroml_timer, *problem),
        }
    )


def create_default_fit_peers(
    X: np.ndarray,
    errors: np.ndarray,
    n_components: int,
    seed: int,
    get_output: Callable[[Parameters], Any],
) -> dict[str, Timer]:
    covariances = _convert_to_covariances(errors)

    def fit_pygmmis(module: Any) -> Parameters:
        model = module.GMM(n_components, X.shape[1])
        _fit_pygmmis(model, X, covariances, rng=np.random.RandomState(seed))
        return Parameters(model.amp, model.mean, model.covar)

    def fit_astroml(module: Any) -> Parameters:
        model = module.XDGMM(n_components, random_state=seed).fit(X, covariances)
        return Parameters(model.alpha, model.mu, model.V)

    return _create_installed_timers(
        {
            "pyGMMis": lambda: Timer(partial(fit_pygmmis, import_peer("pygmmis")), get_output),
            "astroML": lambda: Timer(
                partial(fit_astroml, import_peer("astroML.density_estimation")), get_output
            ),
        }
    )
