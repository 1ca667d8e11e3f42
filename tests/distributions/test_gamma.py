import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gaussx import Gamma
from tests.distributions import exact

SHAPES = [1e-10, 0.3, 1, 2.5, 49.9, 50, 3000, 1e8, 1e15, 1e20]


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("rate", [1e-200, 0.3, 7e150])
def test_density_matches_mpmath(shape, rate):
    d = Gamma(shape, rate=rate)
    x = [1e-300, *(d.mean * np.array([1e-30, 0.5, 0.91, 1, 1.11, 1e9])), d.mean + 3 * d.std]
    assert_allclose(
        d.logpdf(x), [exact.compute_gamma_logpdf(value, shape, rate) for value in x], rtol=1e-12
    )


@pytest.mark.parametrize("shape", SHAPES)
@exact.high_precision
def test_entropy_and_expected_log_match_mpmath(shape):
    d, a = Gamma(shape, rate=3), mp.mpf(shape)
    assert d.expected_log == exact.approx_relative(float(mp.digamma(a) - mp.log(3)))
    assert d.entropy() == exact.approx_relative(
        float(a - mp.log(3) + mp.loggamma(a) + (1 - a) * mp.digamma(a))
    )


def test_pdf_and_tails_at_support_boundary():
    at_zero = [Gamma(shape, rate=2).pdf(0) for shape in (0.5, 1, 2, 100)]
    assert_allclose(at_zero, [np.inf, 2, 0, 0])
    d = Gamma(1, rate=2)
    assert_array_equal([d.pdf(-1), d.cdf(-1), d.sf(-1)], [0, 0, 1])


def test_sample_with_tiny_shape_stays_in_support():
    d = Gamma(1e-3, rate=1)
    assert np.isfinite(d.logpdf(d.sample(1000, rng=0))).all()


def test_constructor_converts_and_validates_parameters():
    assert Gamma(3, rate=0.5) == Gamma(3, scale=2)
    assert Gamma(3, scale=49).scale == 49
    assert (Gamma(3, rate=0.5).mode, Gamma(0.5, rate=1).mode) == (4, 0)
    with pytest.raises(TypeError, match="exactly one of rate=, scale="):
        Gamma(1)
    with pytest.raises(ValueError, match="shape must be"):
        Gamma(0, rate=1)
    with pytest.raises(ValueError, match="scale must be"):
        Gamma(1, scale=-1)


@pytest.mark.parametrize("shape", [0.05, 3, 1e13])
@mp.workdps(50)
def test_fit_solves_likelihood_equations(shape):
    values, counts = np.random.default_rng(0).gamma(shape, 1e-7, 60), np.arange(60) % 3
    fit = Gamma.fit(np.append(values, np.nan), np.append(counts, 5))
    repeated = list(map(mp.mpf, values.repeat(counts)))
    mean = mp.fsum(repeated) / 60
    gap = mp.log(mean) - mp.fsum(map(mp.log, repeated)) / 60
    assert fit.mean == pytest.approx(float(mean), rel=1e-14, abs=0)
    assert float((mp.log(fit.shape) - mp.digamma(fit.shape)) / gap) == pytest.approx(1, 1e-11)


@pytest.mark.parametrize(
    ("x", "message"),
    [
        ([1, 0], "positive, but it contains 0"),
        ([2, 2], "infinite"),
        ([[1, 2]], "vector"),
        ([np.nan], "missing"),
    ],
)
def test_fit_rejects_invalid_values(x, message):
    with pytest.raises(ValueError, match=message):
        Gamma.fit(x)
