"""The time of each library's default fit on real data, and its score on held-out rows."""

from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any

import numpy as np
from scipy import special, stats

import gaussx as gx
from benchmarks.agreement import report_scores
from benchmarks.harness import BenchmarkCase, CaseFactories
from benchmarks.options import Options
from benchmarks.peers import import_peer
from benchmarks.peers.default_fits import DEFAULT_FIT_PEERS
from benchmarks.problems import LARGE, MANY_COMPONENTS, SMALL, DensityProblem, EstimatorFactory
from benchmarks.synthetic import add_missing_values
from benchmarks.timing import MedianFitTimer, Timer

# For each category: its problems, the number of seeds, and the target speed-up.
CATEGORIES = {"small": (SMALL, 9, 1), "large": (LARGE, 1, 5)}
SLOW_PROBLEMS = ("flights", "pixels", "patches 4x4", "patches 8x8", "color patches")
"""scikit-learn needs up to minutes for each of these."""
VARIATIONAL_ROWS = 50_000
MISSING_CELL_PROBLEMS = ("weather", "diamonds", "flights", "pixels", "patches 4x4")


def _split_rows(options: Options, problem: DensityProblem) -> list[np.ndarray]:
    return [rows[: options.limit_rows(len(rows))] for rows in problem.split_rows()]


def _score_held_out(X_test: np.ndarray, models: list[Any]) -> dict[str, float]:
    return {"held out": np.median([model.score(X_test) for model in models])}


def create_default_fit_case(
    options: Options, category: str, name: str, peer: str = "scikit-learn"
) -> BenchmarkCase:
    problems, n_seeds, target = CATEGORIES[category]
    problem = problems[name]
    X_train, X_test = _split_rows(options, problem)

    def create_timer(estimator_class: EstimatorFactory, **settings: bool) -> MedianFitTimer:
        models = [
            problem.create_model(estimator_class, seed) for seed in options.get_seeds(n_seeds)
        ]
        return MedianFitTimer(models, X_train, partial(_score_held_out, X_test), **settings)

    peer_class = DEFAULT_FIT_PEERS.get(peer) or import_peer("sklearn.mixture").GaussianMixture
    label = f"{name}, {len(X_train):,} x {X_train.shape[1]}, K={problem.n_components}"
    return BenchmarkCase(
        create_timer(gx.GaussianMixture),
        {peer: create_timer(peer_class, try_one_thread=True)},
        report_scores,
        target,
        category=f"{category} data, {peer}",
        chart_label="" if peer in DEFAULT_FIT_PEERS else label,
    )


def create_missing_cells_case(options: Options, name: str) -> BenchmarkCase:
    """Time the default fit with a tenth of the cells missing against that of the complete rows."""
    problem = LARGE[name]
    X_train, _ = _split_rows(options, problem)
    models = [problem.create_model(gx.GaussianMixture, seed) for seed in options.get_seeds(3)]
    timer = MedianFitTimer(models, add_missing_values(X_train, options.seed), len)
    peers = {"complete": MedianFitTimer(models, X_train, len)}
    return BenchmarkCase(timer, peers, check=None, target=1 / 3)


def create_many_components_case(options: Options, problem: DensityProblem) -> BenchmarkCase:
    """Time only gaussx: scikit-learn would allocate several (n_rows, n_components) arrays."""
    X_train, X_test = _split_rows(options, problem)
    model = problem.create_model(gx.GaussianMixture, options.seed)
    timer = MedianFitTimer([model], X_train, partial(_score_held_out, X_test))
    return BenchmarkCase(timer, format_output=lambda scores: f"held out {scores['held out']:.3f}")


def create_truncated_e_step_case(options: Options, problem: DensityProblem) -> BenchmarkCase:
    """Time a truncated E-step against one with a tenth of the components."""
    # Private API: imported here so that the other cases also run on other gaussx versions.
    from gaussx._core.simd import Rows
    from gaussx._em.truncated_e_step import TruncatedPass

    X_train, _ = _split_rows(options, problem)

    def create_timer(n_components: int) -> Timer:
        model = problem._replace(n_components=n_components).create_model(
            gx.GaussianMixture, options.seed
        )
        components, e_step = model.fit(X_train).distribution_._kernel, TruncatedPass(Rows(X_train))
        e_step.select_components(components)
        e_step.compute_moments(components)
        return Timer(partial(e_step.compute_moments, components))

    peers = {"a tenth of K": create_timer(problem.n_components // 10)}
    return BenchmarkCase(create_timer(problem.n_components), peers, check=None, target=1 / 3)


def _compute_plug_in_score(X: np.ndarray, model: Any) -> dict[str, float]:
    """Score a variational fit by its parameters, since the libraries define `score` differently."""
    parts = zip(model.weights_, model.means_, model.covariances_, strict=True)
    log_joints = [
        np.log(w) + stats.multivariate_normal.logpdf(X, mean, cov) for w, mean, cov in parts
    ]
    return {"held out": special.logsumexp(log_joints, axis=0).mean()}


def create_variational_case(
    options: Options, split_rows: Callable[[], list[np.ndarray]], n_components: int
) -> BenchmarkCase:
    X_train, X_test = split_rows()

    def create_timer(estimator_class: EstimatorFactory) -> Timer:
        model = estimator_class(n_components=n_components, random_state=options.seed)
        return MedianFitTimer([model], X_train, lambda _: _compute_plug_in_score(X_test, model))

    peer = create_timer(import_peer("sklearn.mixture").BayesianGaussianMixture)
    target = 50 if X_train.shape[1] == 1 else 20
    return BenchmarkCase(
        create_timer(gx.BayesianGaussianMixture), {"scikit-learn": peer}, report_scores, target
    )


def _split_air_time_rows(options: Options) -> list[np.ndarray]:
    X_train, X_test = _split_rows(options, LARGE["air time"])
    return [X_train[:VARIATIONAL_ROWS], X_test]


def generate_cases(options: Options) -> CaseFactories:
    for category, (problems, _, _) in CATEGORIES.items():
        for name, _ in options.limit_problems(problems):
            if options.full or name not in SLOW_PROBLEMS:
                create_case = partial(create_default_fit_case, options, category, name)
                yield f"{category}, {name}", create_case
    variational = partial(create_variational_case, options)
    yield (
        f"variational, air time, {VARIATIONAL_ROWS:,} x 1, K=10",
        partial(variational, partial(_split_air_time_rows, options), 10),
    )
    if options.full:
        for peer, name in product(DEFAULT_FIT_PEERS, SMALL):
            yield f"{peer}, {name}", partial(create_default_fit_case, options, "small", name, peer)
        for name in MISSING_CELL_PROBLEMS:
            yield f"10% missing, {name}", partial(create_missing_cells_case, options, name)
        diamonds = partial(_split_rows, options, LARGE["diamonds"])
        yield "variational, diamonds, K=6", partial(variational, diamonds, 6)
        for name, problem in MANY_COMPONENTS.items():
            label = f"many components, {name}, K={problem.n_components}"
            yield label, partial(create_many_components_case, options, problem)
        patches = MANY_COMPONENTS["color patches"]
        yield (
            f"many components, one truncated E-step, K={patches.n_components}",
            partial(create_truncated_e_step_case, options, patches),
        )
