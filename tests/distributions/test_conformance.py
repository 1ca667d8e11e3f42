"""The contract that every distribution must satisfy."""

import copy
import pickle
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, stats

import gaussx as gx
from gaussx.distributions.torus import VonMisesProduct
from tests.distributions.examples import (
    ALL_EXAMPLES,
    CIRCULAR,
    JOINT,
    LINEAR,
    MATRIX,
    SPHERICAL,
    UNIVARIATE,
    WITH_UNIFORM,
)


def parametrize_distributions(examples):
    return pytest.mark.parametrize("d", examples.values(), ids=examples)


@parametrize_distributions(ALL_EXAMPLES)
@pytest.mark.parametrize("n", [0, 1, 6])
def test_sample_and_logpdf_rank_is_independent_of_n(d, n):
    draws = d.sample(n, rng=0)
    assert draws.shape == (n, *d.event_shape)
    assert d.logpdf(draws).shape == d.pdf(draws).shape == (n,)


@parametrize_distributions(ALL_EXAMPLES)
def test_logpdf_preserves_leading_axes(d):
    draws = d.sample(6, rng=0)
    expected = d.logpdf(draws)
    assert_allclose(d.logpdf(draws.reshape(2, 1, 3, *d.event_shape)), expected.reshape(2, 1, 3))
    assert_allclose(d.pdf(draws.tolist()), np.exp(expected))
    assert isinstance(d.logpdf(draws[0]), float)
    assert d.pdf(draws[0]) == pytest.approx(np.exp(expected[0]))


@parametrize_distributions(ALL_EXAMPLES)
def test_logpdf_accepts_strided_and_read_only_input(d):
    float32_points = np.asfortranarray(d.sample(40, rng=0).astype(np.float32))[::-2]
    float64_points = float32_points.astype(np.float64)
    float64_points.setflags(write=False)
    assert_array_equal(d.logpdf(float32_points), d.logpdf(float64_points))


@parametrize_distributions(ALL_EXAMPLES)
def test_logpdf_of_nan_and_infinite_points(d):
    points = d.sample(4, rng=0)
    points.reshape(4, -1)[:3, -1] = np.nan, np.inf, -np.inf
    result = d.logpdf(points)
    assert_array_equal(result[:3], [np.nan, -np.inf, -np.inf])
    assert result[3] == pytest.approx(d.logpdf(points[3]), rel=1e-12)


@parametrize_distributions(ALL_EXAMPLES)
def test_sample_and_logpdf_are_independent_of_thread_count(d):
    results = []
    for n_threads in (1, 3):
        with gx.threads(n_threads):
            draws = d.sample(70_000, rng=1)
            results.append((draws, d.logpdf(draws)))
    assert_array_equal(results[0][0], results[1][0])
    assert_array_equal(results[0][1], results[1][1])


@parametrize_distributions(ALL_EXAMPLES)
def test_pickle_deepcopy_and_state_round_trip_exactly(d):
    points = d.sample(20, rng=0)
    for restored in (
        pickle.loads(pickle.dumps(d)),
        copy.deepcopy(d),
        type(d)._from_state(d._get_state()),
    ):
        assert restored == d
        assert hash(restored) == hash(d)
        assert restored.names == d.names
        assert_array_equal(restored.logpdf(points), d.logpdf(points))


@parametrize_distributions(ALL_EXAMPLES)
def test_eq_is_false_for_other_objects(d):
    assert sum(d == other for other in [*ALL_EXAMPLES.values(), 1.0, None]) == 1


@parametrize_distributions(ALL_EXAMPLES)
def test_repr_round_trips_through_eval(d):
    restored = eval(repr(d), vars(gx) | {"inf": np.inf})
    assert_allclose(restored.var, d.var, rtol=1e-4)


@parametrize_distributions(ALL_EXAMPLES)
def test_attributes_are_immutable(d):
    with pytest.raises(AttributeError, match="immutable"):
        d.mean = 0
    with pytest.raises(AttributeError, match="immutable"):
        del d.mean
    exposed = [getattr(d, name, None) for name in dir(d) if not name.startswith("_")]
    assert not any(value.flags.writeable for value in exposed if isinstance(value, np.ndarray))


@parametrize_distributions(ALL_EXAMPLES)
def test_entropy_matches_mean_negative_logpdf(d):
    negative_logpdf = -d.logpdf(d.sample(40_000, rng=2))
    assert d.entropy() == pytest.approx(
        negative_logpdf.mean(), abs=4.5 * stats.sem(negative_logpdf) + 1e-12
    )


@parametrize_distributions(JOINT | WITH_UNIFORM | LINEAR | MATRIX)
def test_moments_match_sample_moments(d):
    draws = d.sample(40_000, rng=3)
    for values, expected in (draws, d.mean), ((draws - d.mean) ** 2, d.var):
        assert np.all(np.abs(values.mean(axis=0) - expected) < 4.5 * stats.sem(values))
    assert_allclose(np.square(d.std), d.var)


TORUS = gx.Mixture([0.5, 0.5], [VonMisesProduct([1, j], [2, 3], [6, 24]) for j in (2, 9)])


@parametrize_distributions(JOINT | WITH_UNIFORM | UNIVARIATE | SPHERICAL | {"torus": TORUS})
def test_logpdf_gradient_matches_finite_differences(d):
    points = d.sample(6, rng=0).reshape(2, 3, *d.event_shape)
    if d in SPHERICAL.values():
        points *= 2.5
    steps = 1e-6 * np.eye(*d.event_shape) if d.event_shape else [1e-6]
    slopes = [(d.logpdf(points + step) - d.logpdf(points - step)) / 2e-6 for step in steps]
    expected = np.stack(slopes, axis=-1).reshape(points.shape)
    assert_allclose(d.logpdf_gradient(points), expected, rtol=1e-6, atol=1e-7)
    assert_allclose(d.logpdf_gradient(points[0, 0]), expected[0, 0], rtol=1e-6, atol=1e-7)
    assert d.logpdf_gradient(points[:0]).shape == points[:0].shape
    assert np.isnan(d.logpdf_gradient(points * np.nan)).all()


def test_logpdf_gradient_in_tails_and_outside_support():
    assert LINEAR["student"].logpdf_gradient(1e200) == pytest.approx(-10.5e-200, abs=0, rel=1e-12)
    assert LINEAR["mixture-normal"].logpdf_gradient(1e6 + 2) == pytest.approx(-1e6 / 4)
    assert np.isnan([LINEAR[name].logpdf_gradient(-1) for name in ("gamma", "uniform")]).all()
    with pytest.raises(TypeError, match="scalar or vector draws"):
        MATRIX["wishart"].logpdf_gradient(np.eye(4))


@parametrize_distributions(CIRCULAR)
def test_circular_moments_match_quadrature(d):
    period = d.ppf(1) - d.ppf(0)
    grid = np.arange(400) / 400
    resultant = np.mean(period * d.pdf(period * grid) * np.exp(2j * np.pi * grid))
    assert (1 - d.var) * np.exp(2j * np.pi * d.mean / period) == pytest.approx(resultant, abs=1e-13)
    assert np.exp(-((2 * np.pi * d.std / period) ** 2) / 2) == pytest.approx(1 - d.var)


@parametrize_distributions(UNIVARIATE)
@pytest.mark.parametrize("n", [3000, 100_000])
def test_sample_follows_cdf(d, n):
    draws = d.sample(n, rng=4)
    assert stats.kstest(draws, d.cdf).pvalue > 1e-3
    assert d.ppf(0) <= draws.min() <= draws.max() <= d.ppf(1)


@parametrize_distributions(UNIVARIATE)
def test_cdf_integrates_the_density(d):
    assert integrate.quad(d.pdf, *d.ppf([0.05, 0.9]))[0] == pytest.approx(0.85, rel=1e-8)


@parametrize_distributions(UNIVARIATE)
def test_ppf_inverts_both_tails(d):
    q = np.array([[0, 1e-6, 0.01, 0.2], [0.5, 0.8, 1 - 1e-6, 1]])
    assert_allclose(d.cdf(d.ppf(q)), q, rtol=1e-10, atol=1e-15)
    assert_allclose(d.sf(d.ppf(q)), 1 - q, rtol=1e-10, atol=1e-15)
    for method in d.cdf, d.sf, d.ppf:
        assert np.isnan(method(np.nan))
        assert method([]).shape == (0,)
    with pytest.raises(ValueError, match="q must hold probabilities"):
        d.ppf([0.5, 95])


@parametrize_distributions(JOINT | WITH_UNIFORM | SPHERICAL | MATRIX)
def test_logpdf_and_cdf_reject_mismatched_shapes(d):
    for shape in (), (4, 1), (3,):
        with pytest.raises(ValueError, match="x must have shape"):
            d.logpdf(np.ones(shape))
    with pytest.raises(ValueError, match="univariate"):
        d.cdf(0)


@parametrize_distributions(ALL_EXAMPLES)
def test_sample_rejects_invalid_arguments(d):
    with pytest.raises(ValueError, match="n must be an integer"):
        d.sample(-1)
    with pytest.raises(ValueError, match="rng must be"):
        d.sample(1, rng="seed")
    with pytest.raises(MemoryError):
        d.sample(10**15)


def test_gaussian_cdf_does_not_import_scipy_stats():
    code = (
        "import sys, gaussx; gaussx.Gaussian(0, std=1).cdf(0); exit('scipy.stats' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
