"""The von Mises-Fisher distribution, against mpmath, quadrature and SciPy."""

import mpmath
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

import gaussx as gx
from gaussx import VonMisesFisher
from tests.real_data import load_table


@pytest.mark.parametrize("n_columns", [2, 3, 50, 4096])
@pytest.mark.parametrize("kappa", [1e-9, 0.7, 15, 499, 501, 3000, 1e10])
@mpmath.workdps(40)
def test_density_and_moments_match_mpmath(n_columns, kappa):
    order = mpmath.mpf(n_columns) / 2 - 1
    bessel, next_bessel = (mpmath.besseli(order + k, kappa, maxterms=10**5) for k in (0, 1))
    log_normalizer = mpmath.log(kappa**order / (2 * mpmath.pi) ** (order + 1) / bessel)
    resultant = next_bessel / bessel
    d, point = VonMisesFisher(np.eye(1, n_columns)[0], kappa), np.zeros(n_columns)
    point[:2] = 7, 1e-4
    expected = log_normalizer + kappa * 7 / mpmath.hypot(7, 1e-4)
    assert d.logpdf(point) == pytest.approx(float(expected), rel=1e-12)
    assert d.entropy() == pytest.approx(float(-log_normalizer - kappa * resultant), rel=1e-12)
    assert_allclose([d.resultant_length, d.var], [float(resultant), float(1 - resultant)], 1e-14)


def test_density_matches_uniform_scipy_and_von_mises():
    points = np.random.default_rng(0).normal(size=(50, 3))
    assert_allclose(VonMisesFisher([1, 2, 3], 0).pdf(points), 1 / (4 * np.pi))
    d, directions = VonMisesFisher([1, 2, 3], 4), points / np.linalg.norm(points, axis=1)[:, None]
    for scale in 1, 1e-300, 1e300:
        assert_allclose(
            d.logpdf(scale * points), stats.vonmises_fisher(d.mean, 4).logpdf(directions)
        )
    expected = gx.VonMises(np.pi / 2, 4).logpdf(np.arctan2(points[:, 1], points[:, 0]))
    assert_allclose(VonMisesFisher([0, 1], 4).logpdf(points[:, :2]), expected)


@pytest.mark.parametrize("n_columns", [2, 3, 10, 500])
@pytest.mark.parametrize("kappa", [0, 2, 300, 1e10])
def test_sample_angles_follow_quadrature(n_columns, kappa):
    d = VonMisesFisher(np.random.default_rng(n_columns).normal(size=n_columns), kappa)
    draws = d.sample(4000, rng=0)
    assert_allclose(np.linalg.norm(draws, axis=1), 1, rtol=1e-14)
    angles = 2 * np.arcsin(np.linalg.norm(draws - d.mean, axis=1) / 2)
    grid = np.linspace(1e-12, min(2 * angles.max(), np.pi), 20_000)
    logs = (n_columns - 2) * np.log(np.sin(grid)) - 2 * kappa * np.sin(grid / 2) ** 2
    cdf = integrate.cumulative_trapezoid(np.exp(logs - logs.max()), initial=0)
    assert stats.kstest(np.interp(angles, grid, cdf / cdf[-1]), "uniform").pvalue > 1e-5
    # Rayleigh's statistic for the tangents, which are uniform in one dimension fewer.
    tangents = (draws - np.outer(np.cos(angles), d.mean)) / np.sin(angles)[:, None]
    statistic = 4000 * (n_columns - 1) * np.sum(tangents.mean(axis=0) ** 2)
    assert stats.chi2.sf(statistic, n_columns - 1) > 1e-5


@pytest.mark.parametrize("n_columns", [2, 5, 4096])
@pytest.mark.parametrize("kappa", [0, 40, 1e10])
def test_fit_solves_likelihood_equation(n_columns, kappa):
    X = VonMisesFisher(np.ones(n_columns), kappa).sample(200, rng=0)
    fit, mean = VonMisesFisher.fit(X * np.arange(1, 201)[:, None]), X.mean(axis=0)
    resultant = np.linalg.norm(mean)
    assert_allclose(fit.resultant_length * fit.mean, mean, atol=1e-14)
    assert fit.var == pytest.approx(X.var(axis=0).sum() / (1 + resultant), rel=1e-9, abs=0)


def test_fit_matches_scipy_on_paleomagnetic_poles():
    latitude, longitude = np.radians(load_table("boot/polar", "lat long")).T
    equatorial = np.cos(latitude) * np.exp(1j * longitude)
    X = np.column_stack([equatorial.real, equatorial.imag, np.sin(latitude)])
    fit, (mean, kappa) = VonMisesFisher.fit(X), stats.vonmises_fisher.fit(X)
    assert fit.kappa == pytest.approx(4.3183, abs=5e-5)
    assert_allclose([*fit.mean, fit.kappa], [*mean, kappa])


def test_fit_accepts_weights_chunks_and_frames():
    X, weights = VonMisesFisher([1, 2, 3], 5).sample(30_000, rng=0), np.arange(30_000) // 12_000
    expected = VonMisesFisher.fit(X.repeat(weights, axis=0))
    frame = pd.DataFrame(X, columns=list("abc"))
    for arguments in ([X[:9], X[9:]], [weights[:9], weights[9:]]), (frame, weights):
        fit = VonMisesFisher.fit(*arguments)
        assert_allclose([*fit.mean, fit.kappa], [*expected.mean, expected.kappa], rtol=1e-12)
    assert fit.names == ("a", "b", "c")


@pytest.mark.parametrize("n_columns", [3, 60])
def test_zero_row_error_names_it(n_columns):
    d = VonMisesFisher(np.ones(n_columns), 5)
    X = d.sample(20_000, rng=0)
    X[[15_001, 19_000]] = 0
    for call in d.logpdf, d.logpdf_gradient, d.fit, gx.Mixture([1], [d]).logpdf:
        with pytest.raises(ValueError, match="zero in row 15001"):
            call(X)
    with pytest.raises(ValueError, match="zero in row 15001"):
        d.fit(np.split(X, 4))


def test_invalid_input_raises():
    for call, message in [
        (lambda: VonMisesFisher([0, 0], 1), "mean must be a nonzero vector"),
        (lambda: VonMisesFisher([1], 1), "at least 2 numbers"),
        (lambda: VonMisesFisher([1, 0], -1), "kappa must be"),
        (lambda: VonMisesFisher.fit([[1, 2], [2, 4]]), "one direction"),
        (lambda: VonMisesFisher.fit([[1, 2], [2, np.nan]]), "NaN in row 1, column 1"),
        (lambda: VonMisesFisher.fit([[1], [2]]), "use VonMises"),
        (
            lambda: gx.Mixture([0.5, 0.5], [VonMisesFisher([1, 0], 1), gx.Gaussian([0, 0], std=1)]),
            "same space",
        ),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    with pytest.warns(gx.DegenerateFitWarning, match="undefined"):
        assert VonMisesFisher.fit([[1, 2], [-1, -2]]).kappa == 0


def test_mixture_has_weighted_densities_and_spherical_moments():
    components = [VonMisesFisher([1, 0, 0], 3), VonMisesFisher([0, 1, 1], 1e6)]
    mixture = gx.Mixture([0.3, 0.7], components)
    draws = mixture.sample(50, rng=0)
    expected = 0.3 * components[0].pdf(draws) + 0.7 * components[1].pdf(draws)
    assert_allclose(mixture.pdf(3 * draws), expected, rtol=1e-10)
    resultant = 0.3 * (1 / np.tanh(3) - 1 / 3) * components[0].mean
    resultant += 0.7 * (1 - 1e-6) * components[1].mean
    assert_allclose((1 - mixture.var) * mixture.mean, resultant)
