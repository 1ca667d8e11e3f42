"""Print the coverage of bootstrap intervals, and the level of the likelihood ratio test."""

import argparse
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

import gaussx as gx

LEVEL = 0.05
N_INTERVAL_RESAMPLES, N_TEST_RESAMPLES = 399, 19
_TRUTH = {
    "weights": np.full(2, 0.5),
    "means": np.array([[0.0, 0], [8, 8]]),
    "covariances": np.array([np.eye(2)] * 2),
}


def draw_clusters(rng: np.random.Generator, shape: tuple[int, int], distance: float) -> np.ndarray:
    """Draw two equally likely unit Gaussians, which are `distance` apart in each column."""
    return rng.normal(size=shape) + distance * rng.integers(2, size=(shape[0], 1))


NULL_MODELS: dict[str, tuple[Any, Callable[[np.random.Generator], np.ndarray]]] = {
    "one Gaussian, 200 x 1": (gx.GaussianMixture(), lambda rng: rng.normal(size=(200, 1))),
    "one Gaussian, 40 x 6": (gx.GaussianMixture(), lambda rng: rng.normal(size=(40, 6))),
    "two separated Gaussians, 200 x 2": (
        gx.GaussianMixture(2),
        lambda rng: draw_clusters(rng, (200, 2), 8),
    ),
    "two Gaussians 2.5 apart, 200 x 1": (
        gx.GaussianMixture(2),
        lambda rng: draw_clusters(rng, (200, 1), 2.5),
    ),
    "rounded to 0.5, 200 x 1": (
        gx.GaussianMixture(),
        lambda rng: rng.normal(0, 2, (200, 1)).round(),
    ),
    "a fifth missing, 200 x 2": (
        gx.GaussianMixture(),
        lambda rng: np.where(rng.random((200, 2)) < 0.2, np.nan, rng.normal(size=(200, 2))),
    ),
    "one Student-t, 200 x 1": (gx.StudentTMixture(), lambda rng: rng.standard_t(5, (200, 1))),
    "one von Mises, 200 x 1": (gx.VonMisesMixture(), lambda rng: rng.vonmises(0, 2, (200, 1))),
}


def measure_coverage(n_rows: int, seed: int) -> list[float]:
    """Return, for each parameter, the fraction of its intervals that contain the truth."""
    X = draw_clusters(np.random.default_rng(seed), (n_rows, 2), 8)
    model = gx.GaussianMixture(2, random_state=seed).fit(X)
    lower, upper = map(vars, gx.bootstrap(model, X, N_INTERVAL_RESAMPLES, seed).interval(1 - LEVEL))
    return [np.mean((lower[name] <= true) & (true <= upper[name])) for name, true in _TRUTH.items()]


def is_rejected(null_model: str, seed: int) -> bool:
    estimator, draw_table = NULL_MODELS[null_model]
    X = draw_table(np.random.default_rng([seed, 1]))
    test = gx.likelihood_ratio_test(estimator, X, n_resamples=N_TEST_RESAMPLES, random_state=seed)
    return test.p_value <= LEVEL


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.calibration", description=__doc__)
    parser.add_argument("n_tables", type=int, nargs="?", default=400, help="per scenario")
    seeds = range(parser.parse_args().n_tables)
    warnings.simplefilter("ignore")
    for n_rows in 200, 600:
        rates = np.mean([measure_coverage(n_rows, seed) for seed in seeds], axis=0)
        print(f"coverage, {n_rows} rows:", *map("{} {:.1%}".format, _TRUTH, rates), flush=True)
    for name in NULL_MODELS:
        print(f"rejected, {name}: {np.mean([is_rejected(name, seed) for seed in seeds]):.1%}")


if __name__ == "__main__":
    main()
