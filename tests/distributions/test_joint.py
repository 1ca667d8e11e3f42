"""Marginals, conditionals and affine maps."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from gaussx import Gaussian, Mixture, StudentT
from tests.distributions.examples import JOINT, NAMES

parametrize_joint = pytest.mark.parametrize("d", JOINT.values(), ids=JOINT)
parametrize_missing = pytest.mark.parametrize("has_missing", [False, True])


def create_batch(d, has_missing):
    rows = d.sample(6, rng=0)
    if has_missing:
        rows[1, 0] = rows[2, 3] = rows[4, 0] = rows[4, 3] = np.nan
    return d.condition({3: rows[:, 3], 0: rows[:, 0]}), rows[:, 1:3]


@parametrize_joint
def test_joint_is_marginal_times_conditional(d):
    for x in 3 * d.sample(5, rng=0):
        conditional = d.condition({3: x[3], 1: x[1]})
        product = d.marginal([3, 1]).logpdf(x[[3, 1]]) + conditional.logpdf(x[[0, 2]])
        assert type(conditional) is type(d)
        assert product == pytest.approx(d.logpdf(x), rel=1e-12)


@parametrize_joint
def test_marginals_match_the_draws(d):
    draws = d.sample(20_000, rng=1)
    direction = np.array([1, -2, 0.5, 1])
    assert stats.kstest(draws[:, 2], d.marginal(2).cdf).pvalue > 1e-3
    assert stats.kstest(draws @ direction + 4, d.affine(direction, 4).cdf).pvalue > 1e-3
    assert d.marginal(-1).event_shape == ()
    assert d.marginal([-1]).event_shape == (1,)


@parametrize_joint
def test_logpdf_and_condition_marginalize_missing_values(d):
    x = d.sample(2, rng=0)
    x[0, 1] = np.nan
    expected = [d.marginal([0, 2, 3]).logpdf(x[0, [0, 2, 3]]), d.logpdf(x[1])]
    assert_allclose(d.logpdf(x, marginalize=True), expected, rtol=1e-12)
    assert_allclose(d.condition({0: 1, 1: None}).mean, d.condition({0: 1}).mean[1:])


@parametrize_joint
def test_affine_follows_change_of_variables(d):
    rng = np.random.default_rng(0)
    A, b, x = rng.normal(size=(4, 4)), rng.normal(size=4), d.sample(5, rng)
    assert_allclose(d.affine(A, b).logpdf(x @ A.T + b), d.logpdf(x) - np.linalg.slogdet(A)[1])
    assert_allclose(d.affine(-2, b).logpdf(b - 2 * x), d.logpdf(x) - 4 * np.log(2))
    assert_allclose(d.affine(A[:2]).cov, A[:2] @ d.cov @ A[:2].T)


@parametrize_joint
def test_derived_distributions_pickle_exactly(d):
    for derived in d.marginal(1), d.marginal([2, 0]), d.condition({0: 1}), d.affine([1, 2, 3, 4]):
        restored, points = pickle.loads(pickle.dumps(derived)), derived.sample(5, rng=0)
        assert restored == derived
        assert_array_equal(restored.logpdf(points), derived.logpdf(points))


@parametrize_joint
@parametrize_missing
def test_batch_agrees_with_its_members(d, has_missing):
    batch, y = create_batch(d, has_missing)
    members, column, q = list(batch), batch.marginal(1), [0, 1e-12, 0.3, 0.99, 1]
    for name in "mean", "var", "std", "cov":
        assert_allclose(getattr(batch, name), [getattr(m, name) for m in members], 1e-11, 1e-13)
    assert_allclose(
        batch.pdf(y), [m.pdf(point) for m, point in zip(members, y, strict=True)], 1e-11
    )
    assert_allclose(batch.logpdf(y[0]), [m.logpdf(y[0]) for m in members], 1e-11)
    assert_allclose(column.cdf(0.4), [m.marginal(1).cdf(0.4) for m in members], 1e-11)
    assert_allclose(column.ppf(q), [m.marginal(1).ppf(q) for m in members], 1e-10)
    assert_allclose(column.sf(column.ppf(0.75)), 0.25, 1e-11)
    assert_array_equal(pickle.loads(pickle.dumps(batch)).mean, batch.mean)


@parametrize_joint
@parametrize_missing
def test_batch_draws_follow_each_member(d, has_missing):
    batch, _ = create_batch(d, has_missing)
    draws = batch.sample(3000, rng=5)
    assert draws.shape == (3000, 6, 2)
    for row, member in enumerate(batch):
        assert stats.kstest(draws[:, row] @ [1, 2], member.affine([1, 2]).cdf).pvalue > 1e-4


@parametrize_joint
@pytest.mark.parametrize("n", [0, 1])
def test_batch_of_zero_or_one_row_preserves_rank(d, n):
    batch = d.condition({0: np.zeros(n), 1: 2.0, 2: np.ones(n)})
    assert batch.mean.shape == batch.std.shape == (n, 1)
    assert batch.ppf(0.5).shape == batch.cdf(0).shape == batch.logpdf(np.zeros(n)).shape == (n,)
    assert batch.sample(2, rng=0).shape == (2, n, 1)


def test_large_batch_ppf_inverts_cdf():
    rows = JOINT["mixture"].sample(40_000, rng=0)
    batch = JOINT["mixture"].condition(pd.DataFrame(rows[:, :3], columns=NAMES[:3]))
    assert_allclose(batch.cdf(batch.ppf(0.1)), 0.1, rtol=1e-12)
    assert stats.kstest(batch.cdf(rows[:, 3]), "uniform").pvalue > 1e-3


def test_batch_logpdf_is_accurate_for_extreme_inputs():
    batch = Gaussian([0, 0], std=1).condition({0: [0, 1e9, 1e200]})
    assert_allclose(batch.logpdf(0.5), stats.norm.logpdf(0.5), rtol=1e-14)
    assert np.isnan(batch.logpdf([0, np.nan, 0])).tolist() == [False, True, False]


def test_condition_is_accurate_with_large_offset():
    centered, shifted = (Gaussian([shift, 0], cov=[[1, 0.5], [0.5, 1]]) for shift in (0, 2.0**40))
    assert_allclose(
        shifted.condition({0: [2.0**40 + 1]}).mean, centered.condition({0: [1]}).mean, 1e-14
    )


@pytest.mark.parametrize("key", ["gaussian", "t", "mixture"])
def test_column_operations_accept_and_preserve_names(key):
    d = JOINT[key]
    assert d.marginal(["c", "a"]) == d.marginal([2, 0])
    assert d.marginal(["c", "a"]).names == ("c", "a")
    assert d.condition({"b": 1}).names == ("a", "c", "d")
    assert d.condition(pd.Series({"b": 1})) == d.condition({1: 1})
    batch = d.condition(pl.DataFrame({"d": [1.0, None], "a": [0.0, 2.0]}))
    assert batch.marginal("c").names == ("c",)
    assert repr(batch) == "<ConditionalBatch of 2 distributions over ['b', 'c']>"
    frame = pd.DataFrame(d.sample(3, rng=0), columns=NAMES)
    assert d.logpdf(frame)[0] == d.logpdf(frame.iloc[0])
    for shuffled in frame.iloc[:, ::-1], frame.iloc[0, ::-1]:
        with pytest.raises(ValueError, match="same order"):
            d.logpdf(shuffled)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda d: d.marginal("z"), "no column 'z'"),
        (lambda d: d.marginal(4), "no column 4"),
        (lambda d: d.marginal([True, False]), "no column True"),
        (lambda d: d.marginal([]), "at least one"),
        (lambda d: d.condition({0: 1, "a": 2}), "only once"),
        (lambda d: d.condition(dict.fromkeys(NAMES, 0)), "every column"),
        (lambda d: d.condition({0: np.inf}), "infinity"),
        (lambda d: d.condition({0: [1, 2], 1: [1, 2, 3]}), "one length"),
        (lambda d: d.condition([1, 2]), "must map"),
        (lambda d: d.condition({0: [1, 2]}).ppf(0.5), "one column"),
        (lambda d: d.condition({0: [1, 2]}).logpdf(np.ones((3, 3))), "y must be"),
        (lambda d: d.affine(np.ones((2, 3))), "A must have shape"),
        (lambda d: d.affine(np.ones((2, 4))).logpdf(np.ones(2)), "singular"),
        (lambda d: d.affine(np.eye(5, 4) + 1).logpdf(np.ones(5)), "singular"),
        (lambda d: d.affine(0).logpdf(np.ones(4)), "singular"),
        (lambda d: d.affine(np.eye(4), [1, 2]), "b must be"),
    ],
)
def test_column_operations_reject_invalid_arguments(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(JOINT["gaussian"])


def test_diagonal_forms_never_build_a_matrix():
    zeros = np.zeros(300_000)
    g, t = Gaussian(zeros, std=2), StudentT(zeros, df=5, scale=2)
    for d in g, t, Mixture([0.5, 0.5], [g, t]):
        assert np.isfinite(d.affine(2, 1).logpdf(d.sample(2, rng=0))).all()
        assert d.condition({0: 1}).var.shape == (299_999,)
        with pytest.raises(MemoryError):
            _ = d.cov
    assert g.kl_divergence(g) == 0
