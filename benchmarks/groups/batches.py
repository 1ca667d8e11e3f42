"""Batches of Gaussians, the Wasserstein distance and directions, against NumPy and SciPy."""

from functools import partial

import numpy as np
from scipy import linalg, stats

import gaussx as gx
from benchmarks.agreement import (
    check_likelihood_no_lower,
    check_same_distribution,
    create_tolerance_check,
)
from benchmarks.harness import BenchmarkCase, CaseFactories
from benchmarks.options import Options
from benchmarks.timing import Timer

TARGET = 3
MEMBERS_BY_COLUMNS = {3: 100_000, 11: 10_000, 70: 1000}
DIRECTION_ROWS_BY_COLUMNS = {3: 500_000, 50: 40_000, 768: 4000}
RIDGE = 0.01


def create_build_and_score_case(options: Options, n_columns: int) -> BenchmarkCase:
    n_members = MEMBERS_BY_COLUMNS[n_columns] // (20 if options.smoke else 1)
    rng = np.random.default_rng(options.seed)
    roots = rng.normal(size=(n_members, n_columns, 2 * n_columns))
    covariances = roots @ roots.swapaxes(1, 2) / (2 * n_columns)
    means, points = rng.normal(size=(2, n_members, n_columns))

    def score_with_numpy() -> np.ndarray:
        factors = np.linalg.cholesky(covariances)
        whitened = np.linalg.solve(factors, (points - means)[..., None])[..., 0]
        half_log_determinants = np.log(factors.diagonal(0, 1, 2)).sum(axis=1)
        squares = np.einsum("bd,bd->b", whitened, whitened)
        return -(squares + n_columns * np.log(2 * np.pi)) / 2 - half_log_determinants

    return BenchmarkCase(
        Timer(lambda: gx.GaussianBatch(means, cov=covariances).logpdf(points)),
        {"NumPy": Timer(score_with_numpy)},
        target=TARGET,
    )


def fit_with_numpy(X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the means and the precisions, in the dtype of X, as PaDiM computes them."""
    means = X.mean(axis=0)
    deviations = (X - means).swapaxes(0, 1)
    covariances = deviations.swapaxes(1, 2) @ deviations / len(X)
    covariances += RIDGE * np.eye(X.shape[-1], dtype=X.dtype)
    return means, np.linalg.inv(covariances)


def score_with_precisions(fit: tuple[np.ndarray, np.ndarray], points: np.ndarray) -> np.ndarray:
    deviations = points - fit[0]
    return np.sqrt(deviations[:, None] @ fit[1] @ deviations[..., None]).ravel()


def create_patch_case(options: Options, method: str) -> BenchmarkCase:
    """Fit a Gaussian to each patch of 200 images' float32 features, or score one more image."""
    shape = (201, 32 if options.smoke else 1024, 100)
    images = np.random.default_rng(options.seed).standard_normal(shape, np.float32)
    X, points = images[1:], images[0]
    fit = partial(gx.GaussianBatch.fit, X, reg_covar=RIDGE)
    if method == "fit":
        timer = Timer(fit, lambda batch: batch.mahalanobis(points))
        peer = Timer(partial(fit_with_numpy, X), partial(score_with_precisions, points=points))
    else:
        timer = Timer(partial(fit().mahalanobis, points))
        peer = Timer(partial(score_with_precisions, fit_with_numpy(X), points))
    return BenchmarkCase(timer, {"NumPy float32": peer}, create_tolerance_check(1e-3), target=1)


def create_frechet_case(options: Options) -> BenchmarkCase:
    """Compare features whose variances decay as a power law, as a network's do."""
    n_columns, rng = 128 if options.smoke else 2048, np.random.default_rng(options.seed)
    mixing = rng.normal(size=(n_columns, n_columns)) / np.arange(1, n_columns + 1)[:, None] ** 0.5
    tables = (
        np.maximum(rng.normal(size=(3 * n_columns, n_columns)) @ mixing + shift, 0)
        for shift in (0, 0.2)
    )
    (mean, cov), (other_mean, other_cov) = ((X.mean(axis=0), np.cov(X.T)) for X in tables)

    def compute_with_gaussx() -> float:
        first, second = gx.Gaussian(mean, cov=cov), gx.Gaussian(other_mean, cov=other_cov)
        return first.wasserstein_distance(second) ** 2

    def compute_with_sqrtm() -> float:
        root = linalg.sqrtm(cov @ other_cov).real
        return np.sum((mean - other_mean) ** 2) + np.trace(cov + other_cov - 2 * root)

    peers = {"SciPy sqrtm": Timer(compute_with_sqrtm)}
    return BenchmarkCase(Timer(compute_with_gaussx), peers, create_tolerance_check(1e-6), TARGET)


def create_direction_case(options: Options, n_columns: int, method: str) -> BenchmarkCase:
    n_rows = options.limit_rows(DIRECTION_ROWS_BY_COLUMNS[n_columns])
    rng = np.random.default_rng(options.seed)
    distribution = gx.VonMisesFisher(rng.normal(size=n_columns), 2.0 * n_columns)
    peer = stats.vonmises_fisher(distribution.mean, distribution.kappa)
    X = distribution.sample(n_rows, rng)
    if method == "sample":
        timers = (
            Timer(lambda: distribution.sample(n_rows, rng)),
            Timer(lambda: peer.rvs(n_rows, rng)),
        )
        return BenchmarkCase(timers[0], {"SciPy": timers[1]}, check_same_distribution, TARGET)
    if method == "fit":
        # With many columns, SciPy's Bessel functions underflow and its kappa is wrong.
        timer = Timer(lambda: gx.VonMisesFisher.fit(X), lambda fit: fit.logpdf(X).mean())
        peer_timer = Timer(
            lambda: stats.vonmises_fisher.fit(X),
            lambda fit: gx.VonMisesFisher(*fit).logpdf(X).mean(),
        )
        return BenchmarkCase(timer, {"SciPy": peer_timer}, check_likelihood_no_lower, TARGET)
    timer, peer_timer = Timer(lambda: distribution.logpdf(X)), Timer(lambda: peer.logpdf(X))
    return BenchmarkCase(timer, {"SciPy": peer_timer}, target=TARGET)


def generate_cases(options: Options) -> CaseFactories:
    for n_columns in MEMBERS_BY_COLUMNS:
        name = f"GaussianBatch build and logpdf, D={n_columns}"
        yield name, partial(create_build_and_score_case, options, n_columns)
    for method in "fit", "mahalanobis":
        yield f"GaussianBatch {method}, 1024 x D=100", partial(create_patch_case, options, method)
    if options.full or options.smoke:
        yield "Wasserstein distance, D=2048", partial(create_frechet_case, options)
    for n_columns in DIRECTION_ROWS_BY_COLUMNS:
        for method in "logpdf", "fit", "sample":
            name = f"VonMisesFisher {method}, D={n_columns}"
            yield name, partial(create_direction_case, options, n_columns, method)
