import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from gaussx import Gamma, Gaussian, Wishart
from tests.distributions import exact
from tests.distributions.examples import COV

DFS = [3 + 1e-9, 3.5, 5, 40, 1e5, 1e9]


@pytest.mark.parametrize("df", DFS)
@pytest.mark.parametrize("units", [[1, 1, 1, 1], [1e-8, 1e8, 1, 1e3]])
def test_density_matches_mpmath(df, units):
    scale = COV * np.outer(units, units)
    typical = Wishart(df + 3, scale).sample(1, rng=0)[0]
    # Use as many matrices as columns, so that swapped axes would not raise a shape error.
    stack = np.array([df * scale, typical, 1e-30 * typical, 1e30 * typical])
    expected = [exact.compute_wishart_logpdf(x, df, scale) for x in stack]
    assert_allclose(Wishart(df, scale).logpdf(stack), expected, rtol=1e-12)


@pytest.mark.parametrize("df", [*DFS, 1e17])
@exact.high_precision
def test_entropy_and_expected_log_match_mpmath(df):
    d, nu = Wishart(df, COV), mp.mpf(df)
    expected_log_determinant = mp.fsum(mp.digamma((nu - i) / 2) for i in range(4)) + mp.log(
        mp.det(2 * COV)
    )
    entropy = (
        2 * nu
        - (nu - 5) / 2 * expected_log_determinant
        - exact.compute_wishart_log_normalizer(df, COV)
    )
    assert d.expected_log_determinant == exact.approx_relative(float(expected_log_determinant))
    assert d.entropy() == exact.approx_relative(float(entropy))


def test_one_column_wishart_equals_gamma():
    x = np.array([0.1, 4, 90])
    assert_allclose(Wishart(5, [[3]]).logpdf(x[:, None, None]), Gamma(2.5, scale=6).logpdf(x))


def test_quadratic_forms_of_draws_are_chi_squared():
    draws, v = Wishart(4.5, COV).sample(20_000, rng=0), np.array([1, -2, 0.5, 1])
    assert_array_equal(draws, draws.swapaxes(1, 2))
    assert stats.kstest(draws @ v @ v / (v @ COV @ v), stats.chi2(4.5).cdf).pvalue > 1e-3


@pytest.mark.parametrize("df", [2.001, 2.1])
def test_draws_near_minimum_df_have_finite_logpdf(df):
    d = Wishart(df, COV[:3, :3])
    draws = d.sample(1000, rng=0)
    assert np.isfinite(d.logpdf(draws)).all()
    assert np.isfinite(d.logpdf_cholesky(d.sample_cholesky(1000, rng=0))).all()
    assert all(np.isfinite(Gaussian([0, 0, 0], precision=draw).entropy()) for draw in draws[:100])


def test_logpdf_cholesky_of_draws_matches_entropy():
    d = Wishart(2.1, np.eye(3))
    negative_logpdf = -d.logpdf_cholesky(d.sample_cholesky(20_000, rng=1))
    assert negative_logpdf.mean() == pytest.approx(d.entropy(), abs=4 * stats.sem(negative_logpdf))


def test_mode_maximizes_density():
    d = Wishart(9, COV)
    assert np.all(d.logpdf(d.mode) > d.logpdf([0.99 * d.mode, 1.01 * d.mode]))
    assert np.isnan(Wishart(4, COV).mode).all()


def test_indefinite_matrices_have_no_density():
    d = Wishart(2, np.eye(2))
    result = d.logpdf([[[1, 2], [2, 1]], np.zeros((2, 2)), np.eye(2)])
    assert_allclose(result, [-np.inf, -np.inf, d.logpdf(np.eye(2))])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Wishart(4, [[1, 0.9], [0, 1]]), "scale is not symmetric"),
        (lambda: Wishart(4, np.ones((2, 2))), "scale is singular"),
        (lambda: Wishart(4, [1, 2]), "square matrix"),
        (lambda: Wishart(3, COV), "df must be a finite number above 3"),
        (lambda: Wishart(4, COV).logpdf([COV, np.tril(COV)]), r"not symmetric: x\[1, 0, 1\]"),
        (lambda: Wishart(4, COV).logpdf_cholesky(COV), "lower triangular"),
    ],
)
def test_wishart_rejects_invalid_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call()
