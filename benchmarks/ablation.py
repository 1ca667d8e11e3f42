"""Disable each main constant of the default fit, and print the change in quality and time."""

import argparse
import math
import sys
import time
import warnings
from ast import literal_eval
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from types import ModuleType
from typing import Any
from unittest.mock import patch

import numpy as np
from threadpoolctl import threadpool_limits

import gaussx as gx
from benchmarks import problems
from benchmarks.real_data import LabeledData, load_complete_rows

_UNREACHABLE_LIMIT = 10**9
# The value that disables each mechanism. A constant that has no such value is scaled instead.
ABLATED_VALUES: dict[str, float] = {
    "N_FOLDS": 2,
    "CHANCE_GAIN_FACTOR": 0,
    "DUPLICATE_TOLERANCE": 0,
    "PENALTY_PER_PARAMETER": 0,
    "DF_WITH_TIES": 0,
    "DF_AT_FLOOR": 0,
    "SHRINKAGE_ROWS_PER_COLUMN": 1,
    "N_REASSIGNMENTS": 0,
    "SUBSAMPLE_ROWS": _UNREACHABLE_LIMIT,
    "MIN_ROWS_PER_COMPONENT": 1,
    "DATASET_SIZE_RATIO": 16,
    "SEARCH_BUDGET_FLOPS": math.inf,
    "CANDIDATES_WITHOUT_IMPROVEMENT": 0,
    "CANDIDATE_ITERATIONS": 20,
    "CANDIDATE_TOLERANCE_RATIO": 1,
    "VALIDATION_ITERATIONS": 0,
    "LOG_CUTOFF_MARGIN": math.inf,
    "GAP_PER_PARAMETER": 0.01,
    "MANY_PARAMETERS": math.inf,
    "MAX_TOLERANCE": math.inf,
    "LOW_COST_FLOPS": 0,
    "DUPLICATE_DISTANCE": 0,
    "MIN_SHARED_STARTS": 1,
    "MAX_CRITERION_GAP": math.inf,
    "N_SEARCHED_MODELS": 0,
}

_SLOW_SETS = ("digits", "leaves")
_LARGE_SETS = ("prices", "weather", "diamonds", "patches 4x4")
_SELECTION_SETS = ("faithful", "galaxies", "iris", "crabs")
_MIN_REPORTED_CHANGE = 0.02

Metric = Callable[[], float]


def find_modules(constant: str) -> list[ModuleType]:
    """List the gaussx modules that define or import `constant`."""
    modules = [module for name, module in sys.modules.items() if name.startswith("gaussx._")]
    return [module for module in modules if constant in vars(module)]


def _stack_groups(*groups: np.ndarray) -> LabeledData:
    X = np.concatenate([group.reshape(len(group), -1) for group in groups])
    return LabeledData(X, np.repeat(range(len(groups)), [len(group) for group in groups]))


def _score_group_recovery(
    data: LabeledData, estimator_class: problems.EstimatorFactory = gx.GaussianMixture
) -> float:
    """Return the fraction of groups that match a component (Jaccard index > 0.9), over 2 seeds."""
    n_components, fractions = data.y.max() + 1, []
    for seed in range(2):
        contingency = np.zeros((n_components, n_components))
        np.add.at(
            contingency,
            (data.y, estimator_class(n_components, random_state=seed).fit_predict(data.X)),
            1,
        )
        unions = contingency.sum(axis=0) + contingency.sum(axis=1, keepdims=True) - contingency
        fractions.append(np.mean((contingency / unions).max(axis=1) > 0.9))
    return np.mean(fractions)


def _score_selection(values: np.ndarray, *expected_counts: int) -> float:
    n_selected = gx.select_mixture(values[:, None], random_state=0).best.n_components
    return float(n_selected in expected_counts)


def _score_collapse_avoidance(samples: np.ndarray) -> float:
    """Return the fraction of fits whose ratio of standard deviations (true value 1) is below 5."""
    variances = [gx.GaussianMixture(2, random_state=0).fit(X).covariances_ for X in samples]
    return np.mean([pair.max() < 25 * pair.min() for pair in variances])


def _score_tail_quantile(returns: np.ndarray) -> float:
    """Return 1 if the fitted 0.1% quantile is within 40% of the data's, despite zero returns."""
    fitted = gx.StudentTMixture(2, random_state=0).fit(returns).distribution_
    quantile = fitted.affine(np.ones(returns.shape[1])).ppf(0.001)
    return float(0.6 < quantile / np.quantile(returns.sum(axis=1), 0.001) < 1.4)


def create_hard_case_metrics() -> dict[str, Metric]:
    """Return metrics that range from 0 (worst) to 1 (correct result)."""
    rng = np.random.default_rng(0)
    normal = rng.normal

    def sample_clusters(centers: Any, row_counts: list[int]) -> LabeledData:
        pairs = zip(centers, row_counts, strict=True)
        return _stack_groups(
            *(normal(center, 1, (n_rows, len(center))) for center, n_rows in pairs)
        )

    tied = _stack_groups(np.zeros(150), normal(50, 5, 200), normal(100, 5, 200))
    rounded = normal(0, 1.5, 500).round()
    counts = np.r_[rng.poisson(2, 900), rng.negative_binomial(5, 0.03, 100)]
    steps = np.arange(100)
    chain = sample_clusters(np.c_[6.3 * steps, 20 * np.sin(steps / 4)], [200] * 100)
    rare = sample_clusters([[0, 10, 0], [0, -10, 0], [0, 0, 0], [10, 0, 0]], [50_000] * 3 + [20])
    pairs = normal(size=(40, 200, 1)) + 2 * rng.integers(2, size=(40, 200, 1))
    returns = np.diff(np.log(load_complete_rows("EuStockMarkets")), axis=0)
    return {
        "tied group": partial(_score_group_recovery, tied),
        "tied group, Student-t": partial(_score_group_recovery, tied, gx.StudentTMixture),
        "tied selection": partial(_score_selection, tied.X[:, 0], 3),
        "rounded": partial(_score_selection, np.r_[rounded, np.full(5, rounded.mean())], 1),
        "log counts": partial(_score_selection, np.log1p(counts), 2, 3, 4),
        "holidays": partial(_score_tail_quantile, returns),
        "few rows": partial(
            _score_group_recovery, sample_clusters(normal(size=(4, 64)), [40, 100, 150, 200])
        ),
        "small far group": partial(
            _score_group_recovery, sample_clusters(np.outer([0, 10, 30], [1] * 10), [30, 30, 8])
        ),
        "no collapse": partial(_score_collapse_avoidance, pairs),
        "100 clusters": partial(_score_group_recovery, chain),
        "rare far group": partial(_score_group_recovery, rare),
    }


def create_real_data_metrics() -> dict[str, Metric]:
    """Return mean metrics on real data. `TEST_SETS` are excluded, since these guide tuning."""
    estimator_class, classifier = gx.GaussianMixture, gx.MixtureClassifier(random_state=0)
    datasets = [
        problems.LabeledProblem(load_dataset())
        for name, load_dataset in problems.TUNING_SETS.items()
        if name not in _SLOW_SETS
    ]
    large = [(problems.LARGE[name], *problems.LARGE[name].split_rows()) for name in _LARGE_SETS]
    tables = [load_complete_rows(name) for name in _SELECTION_SETS]
    return {
        "held out": lambda: np.mean(
            [classes.score_held_out(estimator_class) for classes in datasets]
        ),
        "ARI": lambda: np.mean(
            [classes.score_clustering(estimator_class, range(3)) for classes in datasets]
        ),
        "error %": lambda: (
            100 * np.mean([classes.compute_error_rate(classifier) for classes in datasets])
        ),
        "optima": lambda: problems.compute_success_rates(
            problems.fit_known_optima(estimator_class, range(10))
        ).mean(),
        "large": lambda: np.mean(
            [
                problem.create_model(estimator_class, 0).fit(X_train).score(X_test)
                for problem, X_train, X_test in large
            ]
        ),
        "BIC": lambda: np.mean([gx.select_mixture(X, random_state=0).table[0][2] for X in tables]),
    }


def evaluate_metrics(metrics: dict[str, Metric]) -> tuple[dict[str, float], float]:
    """Return each metric, or NaN if its fit failed, and the total CPU time in seconds."""
    values, start = {}, time.process_time()
    for name, metric in metrics.items():
        try:
            values[name] = metric()
        except (ArithmeticError, ValueError):
            values[name] = math.nan
    return values, time.process_time() - start


def _print_row(label: str, cells: list[str], notes: str) -> None:
    print(f"{label:46}{''.join(f'{cell:>9}' for cell in cells)}  {notes}".rstrip(), flush=True)


def print_ablation_table(settings: list[tuple[str, float]]) -> None:
    real_metrics, hard_metrics = create_real_data_metrics(), create_hard_case_metrics()
    metrics = real_metrics | hard_metrics
    # Warm-up: the first run includes imports and page faults.
    evaluate_metrics(metrics)
    baseline, baseline_seconds = evaluate_metrics(metrics)
    _print_row("", [*real_metrics, "CPU"], "hard cases (1 is correct)")
    _print_row(
        "baseline",
        [*(f"{baseline[name]:.3f}" for name in real_metrics), f"{baseline_seconds:.2f} s"],
        ", ".join(f"{name} {baseline[name]:.2f}" for name in hard_metrics),
    )
    for constant, value in settings:
        modules = find_modules(constant)
        with ExitStack() as stack:
            for module in modules:
                stack.enter_context(patch.object(module, constant, value))
            values, seconds = evaluate_metrics(metrics)
        changes = {name: values[name] - baseline[name] for name in metrics}
        cells = [
            f"{changes[name]:+.3f}" if round(changes[name], 3) else "." for name in real_metrics
        ]
        changed = [name for name in hard_metrics if not abs(changes[name]) < _MIN_REPORTED_CHANGE]
        _print_row(
            f"{constant} {getattr(modules[0], constant):g} -> {value:g}",
            [*cells, f"{seconds / baseline_seconds:.2f}x"],
            ", ".join(f"{name} {values[name]:.2f}" for name in changed),
        )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.ablation", description=__doc__)
    parser.add_argument(
        "names", nargs="*", help="NAME or NAME=VALUE; by default all main constants"
    )
    requested = [
        argument.partition("=") for argument in parser.parse_args().names or ABLATED_VALUES
    ]
    for name, _, text in requested:
        if not find_modules(name):
            parser.error(f"{name} is not a constant of gaussx")
        if not text and name not in ABLATED_VALUES:
            parser.error(f"{name} has no default ablation: pass {name}=VALUE")
    warnings.simplefilter("ignore")
    # Spin-waiting threads would add to the CPU time.
    with gx.threads(1), threadpool_limits(1):
        print_ablation_table(
            [
                (name, literal_eval(text) if text else ABLATED_VALUES[name])
                for name, _, text in requested
            ]
        )


if __name__ == "__main__":
    main()
