"""Generated families of imperfect measurements. Each seed is another input of its kind."""

import time

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import gaussx as gx
from gaussx._core.simd import Moments, kernels
from tests.synthetic import make_spherical_clusters


@pytest.mark.parametrize("seed", range(8))
def test_distant_finite_bound_fits_as_an_open_one(seed):
    rng = np.random.default_rng(seed)
    n_components, n_rows, sign = rng.integers(2, 4), rng.integers(200, 1000), rng.choice([-1, 1])
    x = rng.normal(30 * (1 + rng.integers(n_components, size=n_rows)), rng.uniform(2, 6))
    limits = 30 * n_components + rng.uniform(-30 * (seed % 2) * n_components, 10, n_rows)
    recorded = np.minimum(x, limits if seed % 4 < 3 else 30 * n_components + 2)
    fits = []
    for bound in (np.inf, rng.choice([999, 9999, 1e6, 1e30])):
        bounds = sign * np.array([recorded, np.where(x == recorded, x, bound)])
        model = gx.GaussianMixture(n_components, random_state=seed)
        fits.append(model.fit(gx.Intervals(*bounds[::sign])))
    assert_allclose(fits[1].means_, fits[0].means_, atol=0.1)


def test_background_extends_towards_a_distant_bound():
    rng = np.random.default_rng(0)
    x = np.r_[rng.normal(30, 4, 250), rng.normal(60, 4, 250), rng.uniform(0, 100, 60)]
    expected, actual = (
        gx.GaussianMixture(2, noise=100.0, random_state=0)
        .fit(gx.Intervals(np.minimum(x, 62), np.where(x < 62, x, bound)))
        .noise_weight_
        for bound in (np.inf, 9999)
    )
    assert_allclose(actual, expected, rtol=1e-3)


def test_distant_bounds_on_both_sides_keep_the_likelihood():
    rng = np.random.default_rng(0)
    x, limits = rng.normal(50, 5, 600), rng.uniform(35, 65, 600)
    lower, upper = np.where(x < limits, -9999, limits), np.where(x < limits, limits, 9999)
    lower[0], upper[0] = -9999, 9999
    fit = gx.Gaussian.fit(gx.Intervals(lower, upper))
    expected = stats.norm.fit(stats.CensoredData.interval_censored(lower, upper), loc=50, scale=5)
    assert_allclose([fit.mean, fit.std], expected, rtol=1e-4)


@pytest.mark.parametrize("seed", range(12))
def test_inexact_densities_are_not_read_as_counts(seed):
    rng = np.random.default_rng(seed)
    scale = 10 ** rng.uniform(-1.5, 3)
    edges = scale * np.sort(np.r_[-5, 5, rng.normal(size=rng.integers(6, 20))])
    counts = np.histogram(rng.normal(0, scale, 5000), edges)[0]
    densities = counts / counts.sum() / np.diff(edges)
    inexact = [
        densities.astype(np.float32),
        densities.round(3 + int(np.log10(scale) + 0.5)),
        [float(f"{density:.3g}") for density in densities],
    ][seed % 3]
    expected = gx.Gaussian.fit(gx.Intervals.from_histogram(counts, edges)).std
    actual = gx.Gaussian.fit(gx.Intervals.from_histogram(inexact, edges)).std
    assert_allclose(actual, expected, rtol=0.05)


@pytest.mark.parametrize(
    ("heights", "edges"),
    [([0.2, 0.5, 0.3], [0, 0.9, 2, 3]), ([250.5, 500.25, 290.125], [0, 1e-3, 2e-3, 3e-3])],
)
def test_probabilities_and_fractional_counts_are_not_read_as_densities(heights, edges):
    assert_allclose(gx.Intervals.from_histogram(heights, edges).counts, heights)


@pytest.mark.parametrize("code", ["EVI", "VEI"])
@pytest.mark.parametrize("seed", range(5))
def test_coupled_truncated_step_recovers_exact_moments(seed, code):
    rng = np.random.default_rng(seed)
    shape = rng.integers(2, 6), rng.integers(2, 9)
    log_stds = rng.normal(0, 0.6, shape)
    if code == "EVI":
        log_stds -= log_stds.mean(axis=1, keepdims=True)
    else:
        log_stds = log_stds[:, :1] + log_stds[:1]
    stds, counts = np.exp(log_stds), rng.uniform(10, 100, shape[0])
    means, upper = rng.uniform(-1, 3, shape) * stds, rng.choice([4, np.inf], shape[1])
    moments = stats.truncnorm.stats(-means / stds, (upper - means) / stds, means, stds)
    zeros = np.zeros(shape[1])
    m_step = kernels.TruncatedStep(shape[0], code, zeros, zeros, support=np.array([zeros, upper]))
    fit = m_step.estimate_components(Moments(counts, moments[0], counts[:, None] * moments[1]))
    assert_allclose(fit.factors, stds, rtol=1e-5)
    assert_allclose(fit.means, means, atol=1e-4)


def measure_truncated_fit_seconds(X, covariance_type):
    model = gx.GaussianMixture(
        3, covariance_type=covariance_type, support=(0, np.inf), random_state=0
    )
    with gx.threads(1):
        start = time.thread_time()
        model.fit(X)
        return time.thread_time() - start


@pytest.mark.parametrize("code", ["EVI", "VEI"])
@pytest.mark.parametrize("seed", range(3))
def test_coupled_truncated_fit_has_cost_comparable_to_diagonal_fit(seed, code):
    rng = np.random.default_rng(seed)
    centers = rng.permuted(np.tile([[1.5], [7], [13]], rng.integers(4, 8)), axis=0)
    X = make_spherical_clusters(rng, rng.integers(100, 200, 3), centers)[0]
    X = X[(X > 0).all(axis=1)]
    seconds = [[measure_truncated_fit_seconds(X, c) for c in ("diag", code)] for _ in range(3)]
    diagonal_seconds, coupled_seconds = np.min(seconds, axis=0)
    assert coupled_seconds < 15 * diagonal_seconds


@pytest.mark.parametrize("seed", range(4))
def test_truncated_fit_with_noise_recovers_means_of_incomplete_rows(seed):
    rng = np.random.default_rng(seed)
    centers = rng.uniform(5, 9, (2, 2 + seed % 2)) + np.array([[0], [15]])
    clusters = make_spherical_clusters(rng, [250, 250], centers)[0]
    X = np.r_[clusters, rng.uniform(0, 30, (40, centers.shape[1]))]
    incomplete_rows = rng.choice(len(X), rng.integers(1, 80), replace=False)
    X[incomplete_rows, rng.integers(X.shape[1], size=len(incomplete_rows))] = np.nan
    support = (0, rng.choice([30, np.inf]))
    model = gx.GaussianMixture(
        2, covariance_type="diag", support=support, noise=True, random_state=0
    ).fit(X)
    # The standard error of a mean is 0.07.
    assert_allclose(model.means_, centers, atol=0.35)
    assert model.noise_weight_ == pytest.approx(40 / 540, abs=0.03)


@pytest.mark.parametrize("seed", range(6))
def test_student_t_imputation_with_noise_has_infinite_std(seed):
    rng = np.random.default_rng(seed)
    # A Student's t distribution has a mean and an infinite variance for 1 < df <= 2.
    df, n_columns = rng.uniform(1.1, 2) if seed else 2, 1 + seed % 3
    X = stats.multivariate_t(rng.normal(size=n_columns), df=df).rvs(300, rng).reshape(300, -1)
    model = gx.StudentTMixture(1, df=df, noise=True, random_state=0).fit(X)
    values, stds = model.impute([np.full(n_columns, np.nan), X[0]], return_std=True)
    assert np.isfinite(values).all()
    assert stds.tolist() == [[np.inf] * n_columns, [0] * n_columns]
