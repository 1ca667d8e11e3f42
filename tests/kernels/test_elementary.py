import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import ndtr, ndtri


@pytest.fixture(autouse=True)
def high_precision():
    with mp.workdps(60):
        yield


def compute_max_ulp_error(results, arguments, function):
    errors = [float(abs(y - function(mp.mpf(x)))) for x, y in zip(arguments, results, strict=True)]
    return np.max(errors / np.spacing(np.abs(results)))


def test_exp_is_within_two_ulp(kernels):
    rng = np.random.default_rng(0)
    halfway = (np.arange(-1000, 0, 7) + 0.5) * np.log(2)
    x = np.r_[rng.uniform(-660, 0, 3000), -np.logspace(-18, 1, 2000), halfway[halfway > -660], 0]
    y = x.copy()
    kernels.exp_in_place(y)
    assert compute_max_ulp_error(y, x, mp.exp) <= 2


def test_exp_handles_underflow_overflow_and_nan(kernels):
    x = np.array([-709, -745, -746, -1e300, -np.inf, np.nan, 0, 709.5, 710, np.inf] * 7)
    y = x.copy()
    kernels.exp_in_place(y)
    expected = [float(mp.exp(value)) for value in x]
    np.testing.assert_allclose(y, expected, rtol=1e-15)
    assert_array_equal([kernels.exp_scalar(value) for value in x], y)


def test_log_is_within_two_ulp(kernels):
    rng = np.random.default_rng(1)
    near_one = 1 + np.logspace(-15, -1, 500) * rng.choice([-1, 1], 500)
    x = np.r_[10 ** rng.uniform(-307, 308, 2000), rng.uniform(0.5, 2, 3000), near_one, 0.5**0.5]
    y = x.copy()
    kernels.log_in_place(y)
    assert compute_max_ulp_error(y, x, mp.log) <= 2


@pytest.mark.parametrize("period", [2 * np.pi, 360, 24, 1, 365.25, 86400])
@pytest.mark.parametrize("n_angles", [1, 3, 8, 13, 193])
def test_unit_vectors_and_von_mises_log_density_match_mpmath(kernels, period, n_angles):
    angles = np.random.default_rng(n_angles).uniform(-50, 50, (n_angles, 1)) * period
    origin, vectors, log_densities = 0.3 * period, np.empty((n_angles, 2)), np.empty(n_angles)
    scale = 1 if period == 2 * np.pi else 2 * mp.pi / period
    exact_radians = [(mp.mpf(angle) - origin) * scale for angle in angles[:, 0]]
    kernels.write_unit_vectors(kernels.Rows(angles), 0, n_angles, origin, period, vectors)
    assert_allclose(
        vectors, [[float(mp.cos(t)), float(mp.sin(t))] for t in exact_radians], 0, 1e-15
    )
    kernels.write_von_mises_log_density(
        kernels.Rows(angles), 0, n_angles, origin, 3.0, period, 0, log_densities
    )
    assert_allclose(log_densities, [float(3 * (mp.cos(t) - 1)) for t in exact_radians], rtol=2e-15)


def test_unit_vectors_reduce_large_angles_exactly(kernels):
    vectors = np.empty((2, 2))
    kernels.write_unit_vectors(kernels.Rows(np.array([[360e12 + 90], [30]])), 0, 2, 0, 360, vectors)
    assert_allclose(vectors, [[0, 1], [0.75**0.5, 0.5]], atol=1e-15)


@pytest.mark.parametrize("kappa", [1e-9, 3e-6, 1e-3, 0.5, 1.2, 8, 24.9, 25.1, 900, 4e5, 6e5, 1e18])
def test_mean_resultant_and_concentration_match_mpmath(kernels, kappa):
    length = mp.besseli(1, kappa) / mp.besseli(0, kappa)
    assert_allclose(
        kernels.compute_mean_resultant(kappa), [float(length), float(1 - length)], rtol=5e-14
    )
    assert_allclose(
        kernels.solve_concentration(float(length), float(1 - length**2)), kappa, rtol=1e-13
    )


@pytest.mark.parametrize("x", [1e-8, 0.05, 0.5, 1, 7.3, 15.9, 16, 300, 1e15])
def test_gamma_functions_match_mpmath(kernels, x):
    x = mp.mpf(x)
    remainder = mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2
    assert_allclose(kernels.compute_stirling_remainder(x), float(remainder), rtol=1e-13)
    assert_allclose(
        kernels.compute_digamma_minus_log(x), float(mp.digamma(x) - mp.log(x)), rtol=1e-14
    )
    for n_columns in (1, 2, 50):
        log_normalizer = (
            mp.loggamma((x + n_columns) / 2)
            - mp.loggamma(x / 2)
            - n_columns * mp.log(x * mp.pi) / 2
        )
        assert_allclose(
            kernels.compute_log_normalizer(x, n_columns), float(log_normalizer), rtol=1e-14
        )


def test_log_minus_excess_matches_mpmath(kernels):
    excesses = np.r_[np.logspace(-20, 3, 47), -np.logspace(-20, -0.01, 41), 0.0999, -0.0999]
    with mp.workdps(80):
        expected = [float(mp.log1p(excess) - excess) for excess in excesses]
    assert_allclose(
        kernels.compute_log_minus_excess(np.log1p(excesses), excesses), expected, rtol=1e-14
    )


def test_gaussian_cdf_matches_mpmath(kernels):
    z = np.linspace(-37, 9, 500)
    errors = np.abs(kernels.compute_gaussian_cdfs(z) / [float(mp.ncdf(each)) for each in z] - 1)
    # The rounding of z**2 alone changes the tail by that many units.
    assert (errors < (8 + z**2) * np.finfo(float).eps).all()
    special = kernels.compute_gaussian_cdfs(np.array([-np.inf, -39, 0, np.inf, np.nan]))
    assert_array_equal(special, [0, 0, 0.5, 1, np.nan])


def test_gaussian_quantile_matches_scipy(kernels):
    rng = np.random.default_rng(0)
    p = np.r_[np.logspace(-323, -1, 999), rng.random(999), 0.5 + np.logspace(-16, -1, 99)]
    p = np.r_[p, 1 - np.logspace(-16, -1, 99), 0, 0.5, 1, -1, 2, np.nan]
    assert_allclose(kernels.compute_gaussian_quantiles(p), ndtri(p), rtol=4e-15)


@pytest.mark.parametrize("n_points", [1, 13, 300])
def test_box_integrand_matches_reference(kernels, n_points):
    rng = np.random.default_rng(n_points)
    factor, uniforms = np.linalg.cholesky(np.eye(3) + 0.5), rng.random((2, n_points))
    lower, upper = np.array([-1, -np.inf, 0.2]), np.array([0.5, 1, 0.201])
    expected, draws = np.ones(n_points), np.zeros((3, n_points))
    for j, uniform in enumerate([*uniforms, 0.5]):
        low, high = (ndtr((b[j] - factor[j] @ draws) / factor[j, j]) for b in (lower, upper))
        expected *= high - low
        draws[j] = ndtri(low + uniform * (high - low))
    box = np.column_stack([lower, upper, upper - lower])
    actual = kernels.evaluate_box_integrands(box[None], factor[None], uniforms)
    assert_allclose(actual, [expected], rtol=1e-10)
