import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

from gaussx import Gamma, Gaussian, Mixture, StudentT, VonMises
from gaussx._core.scoring import Output
from gaussx._core.simd import Components, GaussianMStep, Moments
from gaussx.distributions.torus import VonMisesProduct
from tests.distributions.examples import ALL_EXAMPLES, COV, MEAN, NAMES

MIXTURES = {key: d for key, d in ALL_EXAMPLES.items() if isinstance(d, Mixture)} | {
    "gammas": Mixture([0.5, 0.5], [Gamma(2, rate=1), Gamma(9, rate=3)]),
    "sharp-angles": Mixture([0.5, 0.5], [VonMises(1, 1e16), VonMises(2, 0)]),
    "flat-angles": Mixture([0.5, 0.5], [VonMises(1, 1e5), VonMises(2, 0)]),
}
parametrize_mixtures = pytest.mark.parametrize("d", MIXTURES.values(), ids=MIXTURES)
NORMAL = Gaussian(0, std=1)


@parametrize_mixtures
def test_scores_match_component_densities(d):
    x = d.sample(50, rng=0)
    with np.errstate(divide="ignore"):
        log_joint = np.log(d.weights) + np.transpose(
            [component.logpdf(x) for component in d.components]
        )
    assert_allclose(d.logpdf(x), special.logsumexp(log_joint, axis=1), rtol=1e-12, atol=1e-13)
    assert_allclose(d.responsibilities(x), special.softmax(log_joint, axis=1), 1e-10, 1e-300)
    rows = x if d.event_shape else x[:, None]
    assert_array_equal(d._score_rows(rows, Output.LABELS), log_joint.argmax(axis=1))
    assert_allclose(d._score_rows(rows, Output.LOG_JOINT), log_joint, rtol=1e-12, atol=1e-13)


@parametrize_mixtures
@pytest.mark.parametrize("distance", [1e9, 1e20, -1e200, 1e308, np.inf])
def test_responsibilities_sum_to_one_at_extreme_points(d, distance):
    assert d.responsibilities(np.full(d.event_shape, distance)).sum() == pytest.approx(1, abs=1e-14)


@parametrize_mixtures
def test_scores_handle_fully_missing_point(d):
    x, callback_calls = np.full(d.event_shape, np.nan), []
    assert np.isnan(d.responsibilities(x)).all()
    assert_allclose(d.responsibilities(x, marginalize=True), d.weights)
    labels = d._score_rows(
        np.atleast_1d(x)[None], Output.LABELS, on_nonfinite=lambda: callback_calls.append(1)
    )
    assert labels.tolist() == [-1]
    assert callback_calls


def test_sample_with_labels_returns_random_order():
    d = Mixture([0.2, 0.8], [Gaussian(-20, std=1), Gaussian(20, std=1)])
    draws, labels = d._sample_with_labels(5000, np.random.default_rng(0))
    assert_array_equal(labels, draws > 0)
    assert labels[:300].mean() == pytest.approx(0.8, abs=0.07)


def test_labels_of_many_components_follow_the_weights():
    weights = np.arange(300) / np.arange(300).sum()
    d = Mixture(weights, [Gaussian(k, std=0.01) for k in range(300)])
    draws, labels = d._sample_with_labels(100_000, np.random.default_rng(0))
    assert_array_equal(draws.round(), labels)
    assert stats.chisquare(np.bincount(labels)[1:], 100_000 * weights[1:]).pvalue > 1e-3


@pytest.mark.parametrize(
    "components",
    [
        [Gaussian(-1e6, std=1e-3), Gaussian(1e6, std=10)],
        [StudentT(0, df=0.7, scale=1), NORMAL],
        [Gamma(0.2, rate=1), Gamma(500, rate=1)],
    ],
)
def test_ppf_is_accurate_between_components_and_in_extreme_tails(components):
    d = Mixture([0.25, 0.75], components)
    q = np.array([1e-40, 1e-9, 0.1, 0.25, 0.26, 0.9, 1 - 1e-12])
    x = d.ppf(q)
    tolerance = 1e-11 * np.abs(x)
    assert np.all(
        (d.cdf(x - tolerance) <= q * (1 + 1e-13)) & (q * (1 - 1e-13) <= d.cdf(x + tolerance))
    )
    assert d.sf(x[-1]) == pytest.approx(1 - q[-1], rel=1e-8, abs=0)


def test_entropy_of_separate_components_is_exact():
    d = Mixture([0.5, 0.5], [NORMAL, Gaussian(100, std=1)])
    assert d.entropy(n=10) == pytest.approx(NORMAL.entropy() + np.log(2), rel=1e-14)


@pytest.mark.parametrize("df", [None, [3, np.inf]])
def test_from_kernel_preserves_components(df):
    kernel = Components([0.25, 0.75], np.array([MEAN, -MEAN]), np.array([COV, COV / 3]), df)
    d = Mixture._from_kernel(kernel, NAMES)
    second = d.components[1]
    assert d._kernel is kernel
    assert second.names == NAMES
    assert_array_equal(second.cov if df is None else second.shape, COV / 3)
    assert d == Mixture(d.weights, d.components)


@pytest.mark.parametrize("code", ["VVV", "EEE", "VEV", "EVE", "VVI"])
@pytest.mark.parametrize("rank", [2, 9])
def test_estimated_components_pickle_exactly(code, rank):
    rng = np.random.default_rng(0)
    roots = rng.normal(size=(3, 5, rank))
    scatters = np.square(roots).sum(axis=2) if code == "VVI" else roots @ roots.swapaxes(1, 2)
    m_step = GaussianMStep(3, code, np.zeros(5), np.full(5, 1e-20))
    d = Mixture._from_kernel(
        m_step.estimate_components(Moments([3, 4, 6], rng.normal(size=(3, 5)), scatters))
    )
    restored, x = pickle.loads(pickle.dumps(d)), d.sample(20, rng)
    assert restored == d
    assert_array_equal(restored.logpdf(x), d.logpdf(x))


@pytest.mark.parametrize(
    ("weights", "components", "message"),
    [
        ([1, 1], [NORMAL, NORMAL], "sum to 1"),
        ([2, -1], [NORMAL, NORMAL], "non-negative"),
        ([1], [NORMAL, NORMAL], "one per component"),
        ([], [], "at least one"),
        ([1], [3.0], "gaussx distribution"),
        ([1], [Mixture([1], [NORMAL])], "must not be mixtures"),
        ([0.5, 0.5], [NORMAL, Gaussian([0], std=1)], "same shape"),
        ([0.5, 0.5], [NORMAL, VonMises(0, 1)], "same period"),
        ([0.5, 0.5], [VonMises(0, 1, 24), VonMises(0, 1)], "same period"),
        ([0.5, 0.5], [Gaussian([0], std=1, names=[name]) for name in "uv"], "same column names"),
    ],
)
def test_constructor_rejects_invalid_parameters(weights, components, message):
    with pytest.raises((ValueError, TypeError), match=message):
        Mixture(weights, components)


def test_affine_requires_elliptical_components():
    with pytest.raises(TypeError, match="Gaussian or Student-t"):
        MIXTURES["gammas"].affine(2)


def test_marginal_selects_von_mises_product_columns():
    components = [VonMisesProduct([10, 200], [2, 3], 360), VonMisesProduct([90, 300], [4, 5], 360)]
    d = Mixture([0.3, 0.7], components)
    assert d.marginal(1) == Mixture(d.weights, [component.factors[1] for component in components])
    assert d.marginal([1, 0]).logpdf([250, 40]) == pytest.approx(d.logpdf([40, 250]))


@pytest.mark.parametrize("distance", [30, 45])
def test_pdf_matches_exp_logpdf_down_to_underflow(distance):
    d, x = Mixture([1], [Gaussian(0, std=1)]), np.linspace(-distance, distance, 10_000)
    assert_allclose(d.pdf(x), np.exp(d.logpdf(x)), rtol=1e-15)
