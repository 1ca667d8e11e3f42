"""Expected values of functions, against closed forms."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import gaussx as gx
from tests.distributions.examples import JOINT, LINEAR, MATRIX, UNIVARIATE, WITH_UNIFORM


@pytest.mark.parametrize("d", LINEAR.values(), ids=LINEAR)
def test_expect_matches_moments(d):
    moments = d.expect(lambda x: np.column_stack([x, (x - d.mean) ** 2]))
    assert_allclose(moments, [d.mean, d.var], rtol=1e-10)


@pytest.mark.parametrize("d", UNIVARIATE.values(), ids=UNIVARIATE)
def test_expect_of_indicator_is_cdf(d):
    threshold = d.ppf(0.37)
    assert d.expect(lambda x: x < threshold) == pytest.approx(0.37, rel=1e-10)


@pytest.mark.parametrize(
    ("d", "function", "expected"),
    [
        (gx.Gaussian(0, std=6), np.exp, np.exp(18)),
        (gx.Gaussian([1], std=2), lambda x: np.maximum(x[:, 0] - 1, 0), np.sqrt(2 / np.pi)),
        (gx.Gaussian(0, std=1), lambda x: x > 9, special.ndtr(-9)),
        (gx.StudentT(0, df=2.5, scale=1), np.square, 5),
        (gx.Gamma(0.3, rate=2), np.log, special.digamma(0.3) - np.log(2)),
        (gx.Gamma(2, rate=1), lambda x: np.exp(0.8 * x), 25),
        (gx.VonMises(0, 2), np.cos, special.i1(2) / special.i0(2)),
    ],
)
def test_expect_matches_closed_form(d, function, expected):
    actual = d.expect(function)
    assert isinstance(actual, float)
    assert actual == pytest.approx(expected, rel=1e-9, abs=0)


@pytest.mark.parametrize("name", JOINT | WITH_UNIFORM | MATRIX)
def test_expect_in_several_columns_is_within_sampling_error(name):
    d = (JOINT | WITH_UNIFORM | MATRIX)[name]
    errors = np.abs(d.expect(lambda x: x, n=4096) - d.mean) / (d.std / 64)
    assert errors.max() < (0.5 if name in JOINT else 5)


def test_expect_of_student_t_has_its_covariance():
    d = JOINT["t"]
    actual = d.expect(lambda x: (x - d.mean)[:, None] * (x - d.mean)[..., None])
    assert_allclose(actual, d.cov, atol=0.02)
    assert d.expect(lambda x: x[:, 0] > 3) == pytest.approx(stats.t.sf(1, 9), abs=2e-3)


def test_expect_reports_divergence_and_invalid_function():
    with pytest.warns(gx.ConvergenceWarning, match="may not exist"):
        gx.StudentT(0, df=1, scale=1).expect(lambda x: x)
    with pytest.raises(ValueError, match="one result for each point"):
        LINEAR["normal"].expect(np.sum)
    with pytest.raises(TypeError, match="function must be callable"):
        LINEAR["normal"].expect(2)
