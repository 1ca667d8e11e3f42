import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import gaussx as gx

MIXING = np.array([[2.0, 0.5, 0.3], [0.0, 1.0, -0.7], [0.0, 0.0, 0.4]])
X = np.random.default_rng(0).normal(size=(500, 3)) @ MIXING + [1, -2, 3]
WEIGHTS = np.random.default_rng(1).integers(0, 4, len(X))


def assert_moments(running, data, weights=None, tolerance=1e-12):
    assert_allclose(running.mean, np.average(data, 0, weights), rtol=0, atol=tolerance)
    expected = np.cov(data.T, aweights=weights, ddof=0)
    assert_allclose(running.cov, expected, rtol=0, atol=tolerance)


@given(st.lists(st.integers(0, len(X)), max_size=8), st.sampled_from([None, 0.3, 40.0]))
def test_running_moments_match_batch_for_any_batching_and_merging(split_indices, halflife):
    batches = [slice(*bounds) for bounds in itertools.pairwise([0, *sorted(split_indices), len(X)])]
    streamed = gx.RunningGaussian(halflife)
    for batch in batches:
        streamed.update(X[batch], WEIGHTS[batch])
    merged = sum(gx.RunningGaussian(halflife).update(X[b], WEIGHTS[b]) for b in batches)
    weights = WEIGHTS * 0.5 ** (np.arange(len(X))[::-1] / (halflife or np.inf))
    for running in (streamed, merged):
        assert_moments(running, X, weights)
        assert running.count == pytest.approx(weights.sum(), rel=1e-12)
        assert running.n_rows == len(X)


@pytest.mark.parametrize("halflife", [None, 25])
def test_weighted_single_rows_equal_one_batch(halflife):
    single = gx.RunningGaussian(halflife, n_columns=3)
    for row, weight in zip(X, WEIGHTS.tolist(), strict=True):
        single.update(row, weight)
    batched = gx.RunningGaussian(halflife).update(X, WEIGHTS)
    assert_allclose(single.mean, batched.mean, rtol=1e-12)
    assert_allclose(single.distribution(ddof=1).cov, batched.distribution(ddof=1).cov, rtol=1e-12)


@pytest.mark.parametrize(("offset", "tolerance"), [(0, 1e-12), (1e8, 1e-6)])
def test_running_moments_stay_accurate_over_long_stream(offset, tolerance):
    data = np.random.default_rng(2).normal(size=(50_000, 3)) @ MIXING + offset
    running = gx.RunningGaussian(n_columns=3)
    for row in data:
        running.update(row)
    assert_allclose(running.mean - offset, (data - offset).mean(0), rtol=0, atol=tolerance)
    assert_allclose(running.cov, np.cov((data - offset).T, ddof=0), rtol=0, atol=tolerance)


def test_reading_moments_does_not_change_later_results():
    queried, reference = gx.RunningGaussian(n_columns=3), gx.RunningGaussian(n_columns=3)
    for n_rows, row in enumerate(X, 1):
        assert_allclose(queried.update(row).mean, X[:n_rows].mean(0), atol=1e-12)
        reference.update(row)
    assert np.array_equal(queried.cov, reference.cov)


def test_ddof_treats_weights_as_counts():
    fit = gx.RunningGaussian().update(X, WEIGHTS).distribution(ddof=1)
    assert_allclose(fit.cov, np.cov(X.repeat(WEIGHTS, 0).T), rtol=1e-12)


def test_forgetting_matches_pandas():
    window = pd.Series(X[:, 0]).ewm(halflife=7)
    fit = gx.RunningGaussian(7).update(X[:, 0]).distribution(ddof=1)
    assert fit.mean == pytest.approx(window.mean().iloc[-1], rel=1e-12)
    assert fit.cov == pytest.approx(window.var().iloc[-1], rel=1e-12)


def test_first_update_determines_shapes():
    scalars = gx.RunningGaussian().update([1, 2, 3]).update(6.0)
    assert (scalars.mean, scalars.cov, scalars.distribution().event_shape) == (3, 3.5, ())
    rows = gx.RunningGaussian().update([[1, 2, 3]]).update([3, 4, 5])
    assert rows.mean.tolist() == [2, 3, 4]
    assert gx.RunningGaussian().update([[1], [2]]).mean.shape == (1,)
    with pytest.raises(ValueError, match="so far are scalars"):
        scalars.update(X)
    for invalid in ([1, 2], 1.0, X.T, X[None]):
        with pytest.raises(ValueError, match=r"one row of shape \(3,\)"):
            rows.update(invalid)


@pytest.mark.parametrize("length", [1, 2, 3])
def test_rows_after_first_vector_raise_error_that_names_n_columns(length):
    values = X[0, :length].tolist()
    running = gx.RunningGaussian().update(values)
    with pytest.raises(ValueError, match=r"batch of scalars, not one row\. .* n_columns"):
        running.update(X)
    assert running.count == length
    assert running.update(5.0).mean == pytest.approx(np.mean([*values, 5]))


@pytest.mark.parametrize("row", [X[0], pd.Series(X[0], index=list("abc"))])
def test_first_update_warns_on_table_row(row):
    with pytest.warns(UserWarning, match="n_columns=3"):
        gx.RunningGaussian().update(row)
    assert gx.RunningGaussian(n_columns=1).update(row).count == 3
    assert gx.RunningGaussian(n_columns=3).update(row).count == 1


@pytest.mark.parametrize("halflife", [None, 0.1])
@pytest.mark.parametrize(
    ("batch", "weights", "message"),
    [
        ([np.nan, 0, 0], None, "does not support missing values"),
        ([[0, np.nan, 0], *X], None, "NaN in row 0, column 1"),
        ([[0, 0, 0], [0, np.inf, 0]], [1, 0], "infinity in row 1"),
        ([1e200, 0, 0], None, "too large"),
        (X[0], -1.0, "sample_weight"),
        (X[:3], [1, 2], "sample_weight"),
        ([["a", "b", "c"]], None, "numbers"),
    ],
)
def test_invalid_batch_leaves_state_unchanged(batch, weights, message, halflife):
    running, reference = (gx.RunningGaussian(halflife).update(X[:9]).update(X[9]) for _ in range(2))
    with pytest.raises(ValueError, match=message):
        running.update(batch, weights)
    assert np.array_equal(running.update(X[10]).cov, reference.update(X[10]).cov)


def test_invalid_first_batch_does_not_set_layout():
    running = gx.RunningGaussian()
    with pytest.raises(ValueError, match="NaN"):
        running.update(np.nan)
    assert_moments(running.update(X), X)


def test_update_stores_and_validates_column_names():
    frame = pd.DataFrame(X, columns=list("abc"))
    running = gx.RunningGaussian().update(frame).update(frame.iloc[0]).update(X[0])
    assert running.distribution().names == running.names == ("a", "b", "c")
    assert (gx.RunningGaussian().update(X) + running).names == running.names
    swapped = frame[list("bac")]
    for invalid in (swapped, swapped.iloc[0]):
        with pytest.raises(ValueError, match="same order"):
            running.update(invalid)
    with pytest.raises(ValueError, match="same order"):
        running + gx.RunningGaussian().update(swapped)


def test_sum_shares_no_state_with_operands():
    running = gx.RunningGaussian().update(X[:9])
    sum([running]).update(X[9])
    running.mean[:] = 0
    assert_moments(running, X[:9])


def test_add_rejects_mismatched_estimators():
    with pytest.raises(ValueError, match="same halflife"):
        gx.RunningGaussian(3) + gx.RunningGaussian()
    with pytest.raises(ValueError, match="2 columns"):
        gx.RunningGaussian().update(X) + gx.RunningGaussian().update(X[:, :2])


def test_distribution_raises_on_insufficient_data():
    with pytest.raises(ValueError, match="no data yet"):
        gx.RunningGaussian().update(X, 0).distribution()
    with pytest.raises(ValueError, match="do not determine a Gaussian"):
        gx.RunningGaussian().update(1.0).distribution()
    with pytest.raises(ValueError, match="ddof=2"):
        gx.RunningGaussian().update([1, 2]).distribution(ddof=2)
