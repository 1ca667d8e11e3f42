"""Thousands of small fits: `bootstrap` and `likelihood_ratio_test` (vs. mclust), `fit_many`."""

from functools import partial

import numpy as np

import gaussx as gx
from benchmarks.agreement import CheckResult, check_likelihood_no_lower
from benchmarks.harness import BenchmarkCase, CaseFactories
from benchmarks.options import Options
from benchmarks.peers import import_peer
from benchmarks.peers.mclust import create_mclust_peers
from benchmarks.real_data import load_table
from benchmarks.timing import Timer


def check_standard_errors(
    n_resamples: int, actual: np.ndarray, reference: np.ndarray
) -> CheckResult:
    """Allow five times the Monte Carlo error of the ratio of two standard deviations."""
    max_log_ratio = np.abs(np.log(actual.ravel() / reference)).max()
    return CheckResult(
        max_log_ratio < 5 / np.sqrt(n_resamples),
        f"standard errors differ by up to {max_log_ratio:.1%}",
    )


def check_statistics_no_lower(actual: list[float], reference: np.ndarray) -> CheckResult:
    note = f"statistics {np.round(actual, 2).tolist()} against {reference.round(2).tolist()}"
    return CheckResult(bool((actual >= reference - 0.05).all()), note)


def create_bootstrap_case(options: Options, name: str, n_components: int) -> BenchmarkCase:
    X, n_resamples = load_table(name, options), 49 if options.smoke else 999
    model = gx.GaussianMixture(n_components, shrinkage=0, random_state=options.seed).fit(X)
    return BenchmarkCase(
        Timer(lambda: gx.bootstrap(model, X, n_resamples, options.seed).standard_errors.means),
        create_mclust_peers("errors", X, n_components, "VVV", n_resamples),
        partial(check_standard_errors, n_resamples),
        target=10,
    )


def create_likelihood_ratio_case(
    options: Options, name: str, structure: str, max_components: int
) -> BenchmarkCase:
    X, n_resamples = load_table(name, options), 19 if options.smoke else 999
    estimators = [
        gx.GaussianMixture(k + 1, covariance_type=structure) for k in range(max_components)
    ]
    run_test = partial(
        gx.likelihood_ratio_test, X=X, n_resamples=n_resamples, random_state=options.seed
    )
    return BenchmarkCase(
        Timer(lambda: [run_test(estimator).statistic for estimator in estimators]),
        create_mclust_peers("test", X, max_components, structure, n_resamples),
        check_statistics_no_lower,
        target=3,
    )


def create_fit_many_case(options: Options, n_tables: int) -> BenchmarkCase:
    create_peer_model = partial(
        import_peer("sklearn.mixture").GaussianMixture, 2, random_state=options.seed
    )
    rng, tables = np.random.default_rng(options.seed), []
    for n_rows in rng.integers(150, 251, 20 if options.smoke else n_tables):
        is_upper_cluster = rng.random((n_rows, 1)) < rng.uniform(0.25, 0.75)
        tables.append(rng.standard_normal((n_rows, 1)) + rng.uniform(2, 6) * is_upper_cluster)

    def compute_mean_score(fits: list) -> float:
        return np.mean([fit.score(X) for fit, X in zip(fits, tables, strict=True)])

    gaussx_model = gx.GaussianMixture(2, random_state=options.seed)
    return BenchmarkCase(
        Timer(partial(gx.fit_many, gaussx_model, tables), compute_mean_score),
        {
            "scikit-learn": Timer(
                lambda: [create_peer_model().fit(X) for X in tables], compute_mean_score
            )
        },
        check_likelihood_no_lower,
        target=8,
    )


def generate_cases(options: Options) -> CaseFactories:
    for name, n_components in (("faithful", 2), ("iris", 2)):
        yield (
            f"bootstrap, {name}, K={n_components}",
            partial(create_bootstrap_case, options, name, n_components),
        )
    for structure, max_components in (("EEE", 3), ("VVV", 2)):
        yield (
            f"likelihood ratio tests, faithful, {structure}, up to K={max_components}",
            partial(create_likelihood_ratio_case, options, "faithful", structure, max_components),
        )
    n_tables = 10_000 if options.full else 500
    yield (
        f"fit_many, {n_tables:,} tables of 200 values",
        partial(create_fit_many_case, options, n_tables),
    )
