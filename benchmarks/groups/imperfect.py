"""Data with measurement errors, censoring or uniform background noise."""

from functools import partial
from itertools import product
from operator import attrgetter

import numpy as np
from scipy import stats

import gaussx as gx
from benchmarks.agreement import (
    check_likelihood_no_lower,
    create_tolerance_check,
    report_likelihoods,
)
from benchmarks.harness import DEFAULT_TARGET, BenchmarkCase, CaseFactories
from benchmarks.options import Options
from benchmarks.peers.deconvolution import Parameters, create_default_fit_peers, create_step_peers
from benchmarks.peers.em import create_em_estimator
from benchmarks.peers.mclust import create_mclust_peers
from benchmarks.synthetic import (
    ERROR_KINDS,
    NOISE_FRACTION,
    Clusters,
    Shape,
    add_measurement_errors,
    add_uniform_noise,
    generate_clusters,
)
from benchmarks.timing import DifferenceTimer, Timer

ERROR_TARGETS = {
    Shape(300, 2, 3): DEFAULT_TARGET,
    Shape(20_000, 4, 8): 30,
    Shape(2_000, 16, 4): DEFAULT_TARGET,
}
DEFAULT_FIT_SHAPE = Shape(1_000, 3, 3)
CENSORED_ROWS = (100, 10_000, 100_000, 1_000_000)
LIMITS = ("one limit", "a limit per row")
NOISE_SHAPES = [
    Shape(200_000, 2, 3),
    Shape(100_000, 4, 8),
    Shape(20_000, 16, 16),
    Shape(20_000, 40, 64, "diag"),
]
NOISE_FIT_SHAPES = [Shape(500, 2, 3), Shape(5_000, 4, 5)]

create_plain_em_estimator = partial(
    create_em_estimator, partial(gx.GaussianMixture, algorithm="em"), input_format="float64"
)


def create_error_iteration_case(options: Options, shape: Shape, error_kind: str) -> BenchmarkCase:
    data = generate_clusters(shape, options)
    X, errors = add_measurement_errors(data.X, error_kind, options.seed)
    data = data._replace(X=X)

    def create_timer(n_iterations: int) -> Timer:
        model = create_plain_em_estimator(data, n_iterations=n_iterations)
        return Timer(partial(model.fit, X, errors=errors), attrgetter("means_"))

    return BenchmarkCase(
        DifferenceTimer(create_timer, checks_first_step=True),
        create_step_peers(data, errors),
        target=ERROR_TARGETS[shape],
    )


def create_error_fit_case(options: Options, shape: Shape) -> BenchmarkCase:
    data = generate_clusters(shape._replace(n_rows=10 * shape.n_rows), options)
    X, errors = add_measurement_errors(data.X, "a covariance per row", options.seed)
    # 90% of the rows are held out, so that the scores have little sampling error.
    train, test = slice(len(X) // 10), slice(len(X) // 10, None)

    def score_held_out(model: gx.GaussianMixture) -> float:
        return model.score(X[test], errors=errors[test])

    def score_peer_held_out(parameters: Parameters) -> float:
        pairs = zip(parameters.means, parameters.covariances, strict=True)
        mixture = gx.Mixture(
            parameters.weights, [gx.Gaussian(mean, cov=cov) for mean, cov in pairs]
        )
        return score_held_out(gx.GaussianMixture.from_distribution(mixture))

    model = gx.GaussianMixture(shape.n_components, random_state=options.seed)
    return BenchmarkCase(
        Timer(partial(model.fit, X[train], errors=errors[train]), score_held_out),
        create_default_fit_peers(
            X[train], errors[train], shape.n_components, options.seed, score_peer_held_out
        ),
        report_likelihoods,
        target=10,
    )


def create_censored_fit_case(options: Options, n_rows: int, limits: str) -> BenchmarkCase:
    rng, n_rows = np.random.default_rng(options.seed), options.limit_rows(n_rows)
    values = rng.normal(3, 2, n_rows)
    limit = 2 if limits == "one limit" else rng.uniform(1, 3, n_rows)
    recorded, is_censored = np.maximum(values, limit), values < limit

    def fit_gaussx() -> gx.Gaussian:
        return gx.Gaussian.fit(gx.Intervals(np.where(is_censored, -np.inf, recorded), recorded))

    def fit_scipy() -> tuple[float, float]:
        return stats.norm.fit(stats.CensoredData.left_censored(recorded, is_censored))

    # SciPy's simplex stops once its vertices are within 1e-4.
    return BenchmarkCase(
        Timer(fit_gaussx, attrgetter("mean", "std")),
        {"SciPy": Timer(fit_scipy)},
        create_tolerance_check(2e-4),
        target=20,
    )


def _create_iteration_timer(data: Clusters, **settings: object) -> DifferenceTimer:
    def create_timer(n_iterations: int) -> Timer:
        model = create_plain_em_estimator(data, n_iterations=n_iterations).set_params(**settings)
        return Timer(partial(model.fit, data.X))

    return DifferenceTimer(create_timer)


def create_noise_iteration_case(options: Options, shape: Shape) -> BenchmarkCase:
    data = generate_clusters(shape, options)
    data, n_components = (
        data._replace(X=add_uniform_noise(data.X, options.seed)),
        data.shape.n_components,
    )
    return BenchmarkCase(
        _create_iteration_timer(
            data,
            noise=True,
            weights_init=np.full(n_components, (1 - NOISE_FRACTION) / n_components),
        ),
        {"no noise": _create_iteration_timer(data)},
        check=None,
        target=1 / 1.05,
    )


def create_noise_fit_case(options: Options, shape: Shape) -> BenchmarkCase:
    X = add_uniform_noise(generate_clusters(shape, options, "separated").X, options.seed)
    model = gx.GaussianMixture(shape.n_components, noise=True, random_state=options.seed)
    # mclust needs an initial set of noise rows, and gets the true one. Both use the same volume.
    noise_arguments = int(NOISE_FRACTION * len(X)), np.ptp(X, axis=0).prod()
    return BenchmarkCase(
        Timer(partial(model.fit, X), lambda fitted: fitted.score(X)),
        create_mclust_peers(
            "noise",
            X,
            shape.n_components,
            "VVV",
            *noise_arguments,
            get_output=lambda tokens: float(*tokens),
        ),
        check_likelihood_no_lower,
    )


def generate_cases(options: Options) -> CaseFactories:
    for shape, error_kind in product(ERROR_TARGETS, ERROR_KINDS):
        yield (
            f"errors, iteration, {shape}, {error_kind}",
            partial(create_error_iteration_case, options, shape, error_kind),
        )
    yield (
        f"errors, whole fit, {DEFAULT_FIT_SHAPE}",
        partial(create_error_fit_case, options, DEFAULT_FIT_SHAPE),
    )
    for n_rows, limits in product(CENSORED_ROWS, LIMITS):
        yield (
            f"censored, {n_rows:,} rows, {limits}",
            partial(create_censored_fit_case, options, n_rows, limits),
        )
    for shape in NOISE_SHAPES:
        yield f"noise, iteration, {shape}", partial(create_noise_iteration_case, options, shape)
    for shape in NOISE_FIT_SHAPES:
        yield f"noise, whole fit, {shape}", partial(create_noise_fit_case, options, shape)
