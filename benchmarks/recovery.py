"""Print how often a default fit recovers a known mixture, over randomly drawn problems."""

import argparse
import warnings
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import optimize, stats

import gaussx as gx
from benchmarks.peers import import_peer
from benchmarks.problems import EstimatorFactory

MIN_F1 = 0.8
"""Each true component must share its rows with a fitted one to this degree."""


class Problem(NamedTuple):
    n_rows: int
    weights: np.ndarray
    means: np.ndarray
    covariances: np.ndarray


def draw_few_directions(rng: np.random.Generator, n_factors: int, rotates: bool) -> Problem:
    """Draw clusters on a grid in two of many directions. Factors correlate the noise."""
    n_components, n_columns = rng.integers(2, 7), rng.integers(10, 60)
    means = np.zeros((n_components, n_columns))
    cells = rng.choice(9, n_components, replace=False)
    means[:, :2] = rng.uniform(8, 14) * np.column_stack(np.divmod(cells, 3))
    if rotates:
        means = means @ stats.ortho_group.rvs(n_columns, random_state=rng)
    loadings = rng.normal(0, 2, (n_columns, n_factors))
    covariances = np.array([np.eye(n_columns) + loadings @ loadings.T] * n_components)
    n_rows = n_components * n_columns * rng.integers(8, 20)
    return Problem(n_rows, rng.dirichlet([20] * n_components), means, covariances)


def draw_compact_clusters(rng: np.random.Generator, n_compact: int) -> Problem:
    """Draw clusters with 0.7% to 4% of the rows each, inside one wide cluster."""
    n_columns, fraction = rng.integers(1, 6), rng.uniform(0.007, 0.04)
    factor = np.eye(n_columns) + np.tril(rng.normal(size=(n_columns, n_columns)), -1)
    # The peak of each compact cluster is 15 to 40 times that of the wide one.
    widths = (fraction / rng.uniform(15, 40, n_compact)) ** (1 / n_columns)
    return Problem(
        int(rng.integers(80, 300) / fraction),
        np.r_[1 - n_compact * fraction, [fraction] * n_compact],
        np.r_[np.zeros((1, n_columns)), rng.normal(size=(n_compact, n_columns)) @ factor.T],
        np.r_[1, widths**2][:, None, None] * (factor @ factor.T),
    )


SCENARIOS: dict[str, Callable[[np.random.Generator], Problem]] = {
    "noise columns": partial(draw_few_directions, n_factors=0, rotates=False),
    "noise directions": partial(draw_few_directions, n_factors=0, rotates=True),
    "correlated noise": partial(draw_few_directions, n_factors=3, rotates=False),
    "one compact cluster": partial(draw_compact_clusters, n_compact=1),
    "three compact clusters": partial(draw_compact_clusters, n_compact=3),
}


def is_recovered(estimator_class: EstimatorFactory, scenario: str, seed: int) -> bool:
    """Fit one problem in random units, and compare with the labels of the true parameters."""
    rng = np.random.default_rng(seed)
    n_rows, weights, means, covariances = SCENARIOS[scenario](rng)
    components = list(map(stats.multivariate_normal, means, covariances))
    blocks = zip(means, covariances, rng.multinomial(n_rows, weights), strict=True)
    X = np.vstack([rng.multivariate_normal(*block) for block in blocks])
    log_densities = np.column_stack([component.logpdf(X) for component in components])
    expected = (log_densities + np.log(weights)).argmax(axis=1)
    units = rng.lognormal(0, 2, X.shape[1])
    actual = estimator_class(len(weights), random_state=seed).fit_predict(X * units)
    counts = np.zeros((len(weights), len(weights)))
    np.add.at(counts, (expected, actual), 1)
    f1_scores = 2 * counts / np.maximum(counts.sum(axis=0) + counts.sum(axis=1, keepdims=True), 1)
    return f1_scores[optimize.linear_sum_assignment(f1_scores, maximize=True)].min() >= MIN_F1


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.recovery", description=__doc__)
    parser.add_argument("n_problems", type=int, nargs="?", default=50, help="per scenario")
    seeds = range(parser.parse_args().n_problems)
    warnings.simplefilter("ignore")
    estimator_classes = gx.GaussianMixture, import_peer("sklearn.mixture").GaussianMixture
    print(f"{'':24}{'gaussx':>14}{'scikit-learn':>14}")
    for scenario in SCENARIOS:
        rates = [
            np.mean([is_recovered(estimator_class, scenario, seed) for seed in seeds])
            for estimator_class in estimator_classes
        ]
        print(f"{scenario:24}{rates[0]:14.0%}{rates[1]:14.0%}", flush=True)


if __name__ == "__main__":
    main()
