"""Tails and quantiles against mpmath, on both sides of every switch between formulas."""

from functools import partial

import mpmath as mp
import numpy as np
import pytest
import scipy
from numpy.testing import assert_array_equal

from gaussx import Gamma, Gaussian, Mixture, StudentT
from tests.distributions import exact

PROBABILITIES = [1e-300, 0.9e-100, 1.1e-100, 2e-6, 0.4899, 0.4901, 0.7, 1 - 2**-53]
MAX_FLOAT = np.finfo(float).max
# SciPy before 1.17 computes Student-t quantiles with a looser tolerance.
T_TOLERANCE = 1e-11 if np.lib.NumpyVersion(scipy.__version__) >= "1.17.0" else 1e-9


def assert_tails(d, tail, tolerance=1e-11):
    """Check `d.ppf(PROBABILITIES)` to within 4 ulps, and cdf or sf there, against `tail`."""
    for q, x in zip(PROBABILITIES, d.ppf(PROBABILITIES).tolist(), strict=True):
        upper = q > 0.5
        tail_probability, clipped = 1 - q if upper else q, float(np.clip(x, -MAX_FLOAT, MAX_FLOAT))
        expected_tail = tail(clipped, upper)
        assert (d.sf if upper else d.cdf)(clipped) == pytest.approx(
            float(expected_tail), 1e-11, 1e-307
        )
        if np.isinf(x):
            assert expected_tail > tail_probability
        elif abs(expected_tail / tail_probability - 1) > tolerance:
            low, high = sorted(tail(x + side * 4 * np.spacing(x), upper) for side in (-1, 1))
            assert low <= tail_probability <= high


@pytest.mark.parametrize("df", [1e-5, 0.1, 0.99, 1, 2, 3, 4, 6, 11, 30, 1000, 1e10, 1e19, 1e21])
def test_student_t_tails_match_mpmath(df):
    assert_tails(
        StudentT(0, df=df, scale=1), partial(exact.compute_student_tail, df=df), T_TOLERANCE
    )


@pytest.mark.parametrize("df", [1e-300, 0.01, 1, 1.5, 25])
def test_student_t_cdf_is_accurate_over_float_range(df):
    x = -np.array([1e-9, 0.0099, 0.0101, 0.99e9 * df**0.5, 1.01e9 * df**0.5, 1e160, 1e308])
    expected = [float(exact.compute_student_tail(value, False, df)) for value in x]
    assert StudentT(0, df=df, scale=1).cdf(x) == pytest.approx(expected, 1e-12, 1e-307)


@pytest.mark.parametrize("df", [1, 4, 6, 1e300])
def test_student_t_ppf_is_accurate_near_median(df):
    d = StudentT(0, df=df, scale=1)
    assert d.ppf(0.5 + 2**-40) == exact.approx_relative(2**-40 / np.exp(d.logpdf(0)))
    assert_array_equal([d.ppf(q) for q in (0.0, 0.5, 1.0, np.nan)], [-np.inf, 0, np.inf, np.nan])


def test_conditional_ppf_is_accurate_in_extreme_tail():
    joint = StudentT([0, 0, 0], df=2, scale=1)
    # Given one and two columns at zero, df is 3 and 4 and the squared scale is 2 / df.
    quantiles = joint.condition({0: [0.0, 0.0], 1: [np.nan, 0.0]}).ppf(1e-300).ravel()
    for x, df in zip(quantiles, (3, 4), strict=True):
        assert float(
            exact.compute_student_tail(x * np.sqrt(df / 2), False, df)
        ) == exact.approx_relative(1e-300)


@pytest.mark.parametrize(
    ("shape", "rate"),
    [
        *((shape, 0.3) for shape in (1e-5, 0.5, 3, 1000, 99_999, 1e5, 1e6, 1e10, 1e20)),
        *((shape, rate) for shape in (1e-20, 1e-3, 0.9, 1e10) for rate in (1e-200, 1e200)),
    ],
)
def test_gamma_tails_match_mpmath(shape, rate):
    assert_tails(Gamma(shape, rate=rate), partial(exact.compute_gamma_tail, shape=shape, rate=rate))


@pytest.mark.parametrize("shape", [1e-20, 0.99e-5, 1.01e-5, 0.5])
@pytest.mark.parametrize("x", [1e-300, 2.2e-108, 2.3e-108])
def test_gamma_tails_are_accurate_when_scaled_value_underflows(shape, x):
    d, tail = Gamma(shape, rate=1e-200), partial(exact.compute_gamma_tail, shape=shape, rate=1e-200)
    assert [d.cdf(x), d.sf(x)] == exact.approx_relative(
        [float(tail(x, False)), float(tail(x, True))]
    )


@pytest.mark.parametrize("shape", [1e-320, 2, 1e7, 1e300])
def test_gamma_tails_are_exact_at_support_limits(shape):
    d, x = Gamma(shape, rate=1), [-np.inf, 0, 1e308, np.inf, np.nan]
    assert_array_equal([d.cdf(x), d.sf(x)], [[0, 0, 1, 1, np.nan], [1, 1, 0, 0, np.nan]])
    assert_array_equal(d.ppf([0, 1, np.nan]), [0, np.inf, np.nan])


def create_gaussian_case(std):
    return Gaussian(0, std=std), lambda x, upper: mp.ncdf((-x if upper else x) / mp.mpf(std))


def create_student_case(df):
    return StudentT(0, df=df, scale=1), partial(exact.compute_student_tail, df=df)


def create_gamma_case(shape):
    return Gamma(shape, rate=1), partial(exact.compute_gamma_tail, shape=shape, rate=1)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (create_gaussian_case(1), create_gaussian_case(2)),
        (create_student_case(3), create_student_case(4)),
        (create_student_case(0.5), create_student_case(30)),
        (create_gamma_case(1e-3), create_gamma_case(3)),
        (create_gamma_case(1e10), create_gamma_case(1.00001e10)),
    ],
)
def test_mixture_tails_match_mpmath(first, second):
    d = Mixture([0.25, 0.75], [first[0], second[0]])
    assert_tails(d, lambda x, upper: (first[1](x, upper) + 3 * second[1](x, upper)) / 4)


def test_gaussian_tails_match_mpmath():
    assert_tails(*create_gaussian_case(3))
