"""The uniform distribution, alone and as the background of a mixture."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, special, stats

import gaussx as gx
from gaussx import Gamma, Gaussian, Mixture, StudentT, Uniform
from gaussx._core.scoring import Output
from tests.distributions.examples import COV, MEAN, NAMES

LOWER, UPPER = np.array([-6.0, -7, -4, -8]), np.array([7.0, 5, 4, 9])
BOX = Uniform(LOWER, UPPER, names=NAMES)
WEIGHTS = np.array([0.5, 0.2, 0.3])
NOISY = Mixture(WEIGHTS, [Gaussian(MEAN, cov=COV), BOX, StudentT(-MEAN, df=7, shape=COV)])
UNIVARIATE_NOISY = Mixture([0.7, 0.3], [Gaussian(1, std=0.5), Uniform(-4, 6)])


def compute_log_joint(point):
    """Return the log joint of `point` under NOISY, from SciPy, on its observed columns."""
    observed = ~np.isnan(point)
    x, cov = point[observed], COV[observed][:, observed]
    if not observed.any():
        return np.log(WEIGHTS)
    return np.log(WEIGHTS) + np.array(
        [
            stats.multivariate_normal(MEAN[observed], cov).logpdf(x),
            stats.uniform(LOWER[observed], (UPPER - LOWER)[observed]).logpdf(x).sum(),
            stats.multivariate_t(-MEAN[observed], cov, df=7).logpdf(x),
        ]
    )


@pytest.mark.parametrize("d", [Uniform(-1, 3), Uniform([-1], [3])])
def test_univariate_uniform_matches_scipy(d):
    reference, x = stats.uniform(-1, 4), [-np.inf, -2, -1, 0.3, 2.999, 3, 4, np.nan]
    for name in "logpdf", "pdf", "cdf", "sf", "logcdf", "logsf":
        assert_allclose(getattr(d, name)(x), getattr(reference, name)(x), rtol=1e-12)
    assert_allclose(d.ppf([0, 0.2, 0.9, 1]), reference.ppf([0, 0.2, 0.9, 1]))
    assert_allclose(np.ravel([d.mean, d.var, d.std]), [1, reference.var(), reference.std()])
    assert d.entropy() == pytest.approx(reference.entropy())
    assert_allclose(d.tail_mean([0, 0.25, 1]), [-1, -0.5, 1])
    assert_allclose(d.tail_mean([0, 0.25, 1], "upper"), [1, 1.5, 3])
    assert d.probability(0, np.inf) == 0.75
    assert d.modes().shape == (0, *d.event_shape)


def test_multivariate_uniform_matches_known_values():
    box = Uniform(0, [2, 4], names=["x", "y"])
    points = [[0, 4], [2.1, 1], [np.nan, 1], [np.nan, 5], [np.nan, np.nan]]
    assert_allclose(box.pdf(points), [1 / 8, 0, np.nan, np.nan, np.nan])
    assert_allclose(np.exp(box.logpdf(points, marginalize=True)), [1 / 8, 0, 1 / 4, 0, 1])
    assert_allclose(box.cov, np.diag([4, 16]) / 12)
    assert_allclose(box.probability([[1, -np.inf], [3, 0]], [5, 1]), [1 / 8, 0])
    assert box.marginal("y") == Uniform(0, 4)
    assert box.marginal([1, "x"]) == Uniform([0, 0], [4, 2], names=["y", "x"])


def test_uniform_is_accurate_at_extreme_scales():
    for width in 1e-30, 1e30:
        box = Uniform(np.zeros(500), width)
        assert box.logpdf(box.mean) == pytest.approx(-500 * np.log(width))
    assert Uniform(0, 1e200).logcdf(1e-200) == pytest.approx(-400 * np.log(10))
    # In float32 arithmetic, this point would equal the upper bound.
    assert Uniform(0, 0.1).pdf(np.float32([0.1])) == 0


def test_bounds_are_matched_by_label():
    lower, upper = pd.Series({"x": 0, "y": 10}), pd.Series({"y": 11, "x": 2})
    assert Uniform(lower, upper) == Uniform([0, 10], [2, 11], names=["x", "y"])
    assert Uniform(lower, upper, names=["y", "x"]) == Uniform([10, 0], [11, 2], names=["y", "x"])
    assert Uniform(0, upper, names=["x", "y"]) == Uniform([0, 0], [2, 11], names=["x", "y"])
    with pytest.raises(ValueError, match="matched by its labels"):
        Uniform(lower, upper.rename({"x": "z"}))


@pytest.mark.parametrize(
    ("lower", "upper", "message"),
    [
        (1, 1, "lower must be below upper"),
        ([0, 3], [1, 2], "3.0 and 2.0 in column 1"),
        (0, np.inf, "upper must be finite"),
        (np.nan, 1, "lower must be finite"),
        (-1e308, 1e308, "upper - lower must be finite"),
        ([0, 0], [1, 1, 1], "upper must be a number or have shape"),
        ([[0]], [[1]], "lower must be a number or a vector"),
        ([], [], "lower must be a number or a vector"),
    ],
)
def test_constructor_rejects_invalid_bounds(lower, upper, message):
    with pytest.raises(ValueError, match=message):
        Uniform(lower, upper)


@pytest.mark.parametrize("d", [BOX, Uniform(0.1, 0.3), Uniform([0], [1]), NOISY, UNIVARIATE_NOISY])
def test_save_and_load_round_trip_exactly(d, tmp_path):
    gx.save(d, tmp_path / "d.json")
    assert gx.load(tmp_path / "d.json") == d


def test_mixture_scores_match_scipy():
    rng = np.random.default_rng(0)
    X = rng.normal(0, 4, (60, 4))
    X[rng.random(X.shape) < 0.2] = X[0] = np.nan
    joint, incomplete = np.array([compute_log_joint(x) for x in X]), np.isnan(X).any(axis=1)
    log_densities = special.logsumexp(joint, axis=1)
    responsibilities = special.softmax(joint, axis=1)
    assert_allclose(NOISY.logpdf(X, marginalize=True), log_densities, atol=1e-12)
    assert_allclose(NOISY.responsibilities(X, marginalize=True), responsibilities, atol=1e-12)
    assert_allclose(NOISY._score_rows(X, Output.LOG_JOINT, True), joint)
    assert_allclose(NOISY.logpdf(X), np.where(incomplete, np.nan, log_densities))
    assert_allclose(
        NOISY.responsibilities(X), np.where(incomplete[:, None], np.nan, responsibilities)
    )
    assert_array_equal(
        NOISY._score_rows(X, Output.LABELS), np.where(incomplete, -1, joint.argmax(1))
    )


def test_uniform_has_zero_responsibility_outside_support():
    assert_array_equal(UNIVARIATE_NOISY.responsibilities([6.001, 1e200, -np.inf]), [[1, 0]] * 3)
    assert UNIVARIATE_NOISY.logpdf(1000.0) == pytest.approx(
        np.log(0.7) + stats.norm(1, 0.5).logpdf(1000)
    )
    assert UNIVARIATE_NOISY.logsf(1000) == pytest.approx(
        np.log(0.7) + stats.norm(1, 0.5).logsf(1000)
    )


def test_mixture_moments_and_probability_match_closed_form():
    means = np.array([MEAN, (LOWER + UPPER) / 2, -MEAN])
    covs = np.array([COV, np.diag((UPPER - LOWER) ** 2 / 12), COV * 7 / 5])
    cov = np.tensordot(WEIGHTS, covs, 1) + np.cov(means.T, aweights=WEIGHTS, ddof=0)
    assert_allclose(NOISY.cov, cov)
    assert_allclose(NOISY.corr * np.outer(NOISY.std, NOISY.std), cov)
    bivariate = Mixture([0.6, 0.4], [Gaussian([0, 0], std=1), Uniform([0, 0], [2, 4])])
    expected = 0.6 * stats.norm.cdf(1) * stats.norm.sf(1) + 0.4 * 3 / 8
    assert bivariate.probability([-np.inf, 1], [1, np.inf]) == pytest.approx(expected)


def test_mixture_tails_and_entropy_match_quadrature():
    def integrate_function(function, low, high):
        return integrate.quad(function, low, high, points=np.clip([-4, 1, 6], low, high))[0]

    def compute_density(x):
        return 0.7 * stats.norm.pdf(x, 1, 0.5) + 0.3 * stats.uniform.pdf(x, -4, 10)

    for q in 0.01, 0.6:
        x = UNIVARIATE_NOISY.ppf(q)
        assert integrate_function(compute_density, -9, x) == pytest.approx(q)
        assert UNIVARIATE_NOISY.tail_mean(q) == pytest.approx(
            integrate_function(lambda t: t * compute_density(t), -9, x) / q
        )
        above = integrate_function(lambda t: t * compute_density(t), x, 11) / (1 - q)
        assert UNIVARIATE_NOISY.tail_mean(q, "upper") == pytest.approx(above)
    entropy = integrate_function(lambda t: special.entr(compute_density(t)), -9, 11)
    assert UNIVARIATE_NOISY.entropy() == pytest.approx(entropy, abs=0.01)


def test_marginals_and_conditionals_factor_the_density():
    point = np.array([2.0, -1, 0.3, 4])
    log_marginal = special.logsumexp(compute_log_joint(point * [np.nan, 1, np.nan, 1]))
    assert NOISY.marginal(["d", 1]).logpdf([4, -1]) == pytest.approx(log_marginal)
    assert NOISY.marginal("b").components[1] == Uniform(-7, 5)
    conditional = NOISY.condition({"d": 4, "b": -1})
    assert conditional.names == ("a", "c")
    assert conditional.components[1] == BOX.marginal(["a", "c"])
    assert conditional.logpdf([2, 0.3]) == pytest.approx(
        special.logsumexp(compute_log_joint(point)) - log_marginal
    )
    assert NOISY.condition({"d": 9}).weights[1] > 0
    assert NOISY.condition({"d": 9.01}).weights[1] == 0


def test_batch_agrees_with_its_rows():
    given = pd.DataFrame({"b": [-1, 4.5, 20, np.nan, np.nan], "d": [4, 8, 0, -7, np.nan]})
    batch = pickle.loads(pickle.dumps(NOISY.condition(given)))
    joint = [compute_log_joint(np.array([np.nan, b, np.nan, d])) for b, d in given.to_numpy()]
    assert_allclose(batch.weights, special.softmax(joint, axis=1))
    rows = [batch[i] for i in range(len(batch))]
    for name in "mean", "var", "std", "cov":
        assert_allclose(getattr(batch, name), [getattr(row, name) for row in rows], atol=1e-14)
    for y in [1, 2], [1, 5], [1, np.nan]:
        assert_allclose(batch.logpdf(y), [row.logpdf(y) for row in rows])
    column, q = batch.marginal("c"), [0, 0.01, 0.5, 0.9, 1]
    for name, argument in ("cdf", 1.5), ("sf", 1.5), ("ppf", q):
        expected = [getattr(row.marginal("c"), name)(argument) for row in rows]
        assert_allclose(getattr(column, name)(argument), expected)
    draws = batch.sample(20_000, rng=0)
    for values, expected in (draws, batch.mean), ((draws - batch.mean) ** 2, batch.var):
        assert np.all(np.abs(values.mean(axis=0) - expected) < 4.5 * stats.sem(values))


def test_modes_ignore_uniform_component():
    assert_allclose(UNIVARIATE_NOISY.modes(), [1])
    foreground = Mixture([0.625, 0.375], NOISY.components[::2])
    assert_allclose(NOISY.modes(), foreground.modes(), atol=1e-6)
    assert_allclose(NOISY.marginal(["d"]).modes(), foreground.marginal([3]).modes())
    assert Mixture([0, 1], UNIVARIATE_NOISY.components).modes().shape == (0,)


def test_boundaries_include_bounds_where_uniform_is_most_probable():
    half_width = 0.5 * np.sqrt(2 * np.log(0.7 * stats.norm.pdf(0, 0, 0.5) / 0.03))
    assert_allclose(
        UNIVARIATE_NOISY.boundaries(), [-4, 1 - half_width, 1 + half_width, 6], rtol=1e-12
    )
    assert_array_equal(UNIVARIATE_NOISY.boundaries()[[0, -1]], [-4, 6])
    assert not len(Mixture([0.99, 0.01], [Gaussian(0, std=1), Uniform(-1, 1)]).boundaries())
    assert_array_equal(Mixture([0.5, 0.5], [Uniform(0, 9), Uniform(2, 3)]).boundaries(), [2, 3])
    assert_array_equal(Mixture([0.5, 0.5], [Gamma(2, rate=1), Uniform(2, 3)]).boundaries(), [2, 3])


def test_mixture_supports_absent_or_zero_weight_foreground():
    boxes = [Uniform([0, 0], [1, 1]), Uniform([0, 0], [2, 4])]
    boxes_only = Mixture([0.5, 0.5], boxes)
    zero_weight_foreground = Mixture([0.5, 0, 0.5], [boxes[0], Gaussian([0, 0], std=1), boxes[1]])
    for d in boxes_only, zero_weight_foreground:
        log_densities = d.logpdf([[0.5, 0.5], [np.nan, 3], [5, 5]], marginalize=True)
        assert_allclose(np.exp(log_densities), [0.5 + 0.5 / 8, 0.5 / 4, 0])
    assert_allclose(zero_weight_foreground.condition({0: 0.5}).weights, [2 / 3, 0, 1 / 3])
    assert_allclose(zero_weight_foreground.condition({0: [0.5, 1.5]}).ppf([0, 1]), [[0, 4], [0, 4]])
    with pytest.raises(ValueError, match="outside every component"):
        zero_weight_foreground.condition({0: 3})
    with pytest.raises(TypeError, match="at least one Gaussian"):
        boxes_only.condition({0: 0.5})


def test_affine_rejects_uniform_component():
    with pytest.raises(TypeError, match="has a Uniform"):
        NOISY.affine(2)
