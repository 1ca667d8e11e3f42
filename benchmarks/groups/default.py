"""Whether the default fit finds the best optimum, on data for which that is known."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import gaussx as gx
from benchmarks.agreement import CheckResult, check_likelihood_no_lower, report_likelihoods
from benchmarks.harness import BenchmarkCase, CaseFactories
from benchmarks.options import Options
from benchmarks.peers import import_peer
from benchmarks.problems import (
    BEST_KNOWN,
    EstimatorFactory,
    compute_success_rates,
    fit_known_optima,
)
from benchmarks.synthetic import SHAPES, Shape, generate_clusters
from benchmarks.timing import Timer


def create_scikit_learn_case(
    create_timer: Callable[[EstimatorFactory], Timer], n_init: int, **case_options: Any
) -> BenchmarkCase:
    """Create a case by calling `create_timer` with each library's estimator class."""
    peer = partial(import_peer("sklearn.mixture").GaussianMixture, n_init=n_init)
    name = "scikit-learn" + f" n_init={n_init}" * (n_init > 1)
    return BenchmarkCase(
        create_timer(gx.GaussianMixture), {name: create_timer(peer)}, **case_options
    )


def check_success_rate(actual: np.ndarray, reference: np.ndarray) -> CheckResult:
    failures = [
        f", {name} K={n_components} {fraction:.0%}"
        for (name, n_components), fraction in zip(BEST_KNOWN, actual, strict=True)
        if fraction < 1
    ]
    note = f"reaches {actual.mean():.1%}{''.join(failures)}, against {reference.mean():.1%}"
    return CheckResult(actual.mean() >= 0.95, note)


def create_known_optima_case(options: Options) -> BenchmarkCase:
    def create_timer(estimator_class: EstimatorFactory) -> Timer:
        return Timer(
            partial(fit_known_optima, estimator_class, options.get_seeds(20)), compute_success_rates
        )

    return create_scikit_learn_case(create_timer, 10, check=check_success_rate, target=3)


def create_default_fit_case(
    options: Options, shape: Shape, separation: str, n_init: int, target: int
) -> BenchmarkCase:
    data = generate_clusters(shape, options, separation)

    def create_timer(estimator_class: EstimatorFactory) -> Timer:
        n_components = data.shape.n_components
        model = estimator_class(
            n_components, covariance_type=shape.covariance_type, random_state=options.seed
        )
        return Timer(partial(model.fit, data.X), lambda fitted: fitted.score(data.X))

    # Overlapping clusters have many optima, and either library may find the higher one.
    check = check_likelihood_no_lower if separation == "separated" else report_likelihoods
    return create_scikit_learn_case(create_timer, n_init, check=check, target=target)


def generate_cases(options: Options) -> CaseFactories:
    yield "five known optima, 20 seeds each", partial(create_known_optima_case, options)
    for name, shape in SHAPES.items() if options.full else []:
        yield (
            f"{name} separated",
            partial(create_default_fit_case, options, shape, "separated", 1, 5),
        )
        yield (
            f"{name} overlapping",
            partial(create_default_fit_case, options, shape, "overlapping", 10, 1),
        )
