"""Labeled input is aligned by label or rejected, and never silently matched by position."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gaussx as gx
from gaussx._data.alignment import align_labels

X = np.random.default_rng(0).normal(size=(120, 3)) @ [[1, 2, 0], [0, 1, 1], [0, 0, 3]] + [1, 5, 9]
MEAN, COV = X.mean(axis=0), np.cov(X.T, ddof=0)
FRAME = pd.DataFrame(X, columns=list("abc"))
LABELS = {
    "text": list("abc"),
    "default": pd.RangeIndex(3),
    "years": [2020, 2021, 2022],
    "from one": [1, 2, 3],
    "permuted": [1, 2, 0],
    "mixed": ["a", 7, 0.5],
    "levels": pd.MultiIndex.from_tuples([("a", "x"), ("a", "y"), ("b", "x")]),
    "dates": pd.date_range("2020", periods=3),
}
PERMUTATION = [2, 0, 1]


@pytest.fixture(params=LABELS)
def frame(request):
    return FRAME.set_axis(LABELS[request.param], axis=1)


def create_fitted_calls(table):
    model = gx.GaussianMixture(1).fit(table)
    prior = gx.NormalWishart(MEAN, 1, 4, np.eye(3), names=model.distribution_.names)
    angles = gx.VonMisesMixture(1, period=360).fit(table)
    return [
        *(model.score, model.predict, model.partial_fit, model.impute, angles.score_samples),
        lambda other: model.score([table, other]),
        gx.MixtureClassifier(1).fit(table, X[:, 0] > 1).predict,
        gx.MixtureRegressor(1).fit(table, np.sin(X[:, 0])).predict,
        gx.Gaussian.fit(table).logpdf,
        gx.StudentT.fit(table, df=5).mahalanobis,
        prior.update(table).update,
        gx.RunningGaussian().update(table).update,
        gx.SequentialGaussian().update(table).update,
    ]


def test_reordered_columns_raise(frame):
    for call in create_fitted_calls(frame):
        call(frame), call(X)
        with pytest.raises(ValueError, match="same order"):
            call(frame.iloc[:, PERMUTATION])


@pytest.mark.parametrize("convert", [pa.table, pl.from_pandas])
def test_reordered_polars_and_pyarrow_columns_raise(convert):
    for call in create_fitted_calls(convert(FRAME)):
        call(FRAME)
        with pytest.raises(ValueError, match="same order"):
            call(convert(FRAME.iloc[:, PERMUTATION]))


def test_reordered_row_raises(frame):
    row, model = frame.iloc[4], gx.GaussianMixture(1).fit(frame)
    for call in (
        model.distribution_.logpdf,
        lambda row: model.predict([row]),
        gx.RunningGaussian().update(frame).update,
        gx.NormalWishart(row, 1, 4, np.eye(3)).update,
    ):
        call(row)
        with pytest.raises(ValueError, match="same order"):
            call(row.iloc[PERMUTATION])


def test_posterior_inherits_data_labels():
    prior, years = gx.NormalWishart(MEAN, 1, 4, np.eye(3)), FRAME.set_axis(LABELS["years"], axis=1)
    assert prior.update(years).names == prior.update(years.iloc[0]).names == (2020, 2021, 2022)


def test_default_labels_act_as_positions():
    unlabeled = pd.DataFrame(X)
    assert gx.Gaussian.fit(unlabeled) == gx.Gaussian.fit(X)
    assert gx.Gaussian.fit(unlabeled).condition({0: 1.0}).marginal(1).mean == pytest.approx(
        MEAN[2] + COV[2, 0] / COV[0, 0] * (1 - MEAN[0])
    )
    model = gx.GaussianMixture(1).fit(FRAME)
    assert model.score(unlabeled) == model.score(X)
    with pytest.raises(ValueError, match="same order"):
        model.fit(unlabeled[PERMUTATION]).score(unlabeled)
    # A class with one row is fitted by a separate code path.
    gx.MixtureClassifier(1).fit(unlabeled, np.arange(len(X)) == 0)


def test_feature_names_require_strings(frame):
    model = gx.GaussianMixture(1).fit(frame)
    assert hasattr(model, "feature_names_in_") == (list(frame) == list("abc"))
    assert pickle.loads(pickle.dumps(model)).distribution_ == model.distribution_


@pytest.mark.parametrize("kind", ["years", "mixed", "levels", "default"])
def test_save_preserves_labels(kind, tmp_path):
    frame = FRAME.set_axis(LABELS[kind], axis=1)
    for fitted in (gx.Gaussian.fit(frame), gx.RunningGaussian().update(frame)):
        gx.save(fitted, tmp_path / "file")
        assert gx.load(tmp_path / "file").names == fitted.names


def test_condition_aligns_by_label(frame):
    fitted = gx.Gaussian.fit(frame)
    expected = MEAN[1:] + COV[0, 1:] / COV[0, 0] * (X[0, 0] - MEAN[0])
    assert_allclose(fitted.condition(frame.iloc[:1, :1]).mean[0], expected)
    assert_allclose(fitted.condition(frame.iloc[0, :1]).mean, expected)
    assert_allclose(fitted.marginal(frame.columns[PERMUTATION]).mean, MEAN[PERMUTATION])


def test_integer_column_key_raises_if_ambiguous():
    fitted = gx.Gaussian.fit(FRAME.set_axis([1, 2, 3], axis=1))
    assert_allclose([fitted.marginal(j).mean for j in (0, 3, -2)], MEAN[[0, 2, 1]])
    with pytest.raises(ValueError, match="label of one column and the position of another"):
        fitted.condition({1: 0.0})
    with pytest.raises(ValueError, match="no column 0"):
        fitted.condition(pd.DataFrame(X[:, :1]))
    levels = gx.Gaussian.fit(FRAME.set_axis(LABELS["levels"], axis=1))
    assert levels.marginal(("a", "y")).mean == pytest.approx(MEAN[1])


def test_condition_aligns_series_by_index():
    fitted = gx.Gaussian.fit(FRAME)
    rows = FRAME.set_axis(FRAME.index + 1000)
    conditional = fitted.condition({"a": rows.a, "b": rows.b.sort_values()})
    assert_array_equal(conditional.mean, fitted.condition({0: X[:, 0], 1: X[:, 1]}).mean)


def test_parameters_align_by_label(frame):
    mean, cov = frame.mean(), frame.cov(ddof=0).iloc[::-1, PERMUTATION]
    assert_allclose(gx.Gaussian(mean, cov=cov).cov, COV)
    assert_allclose(gx.Gaussian(mean, std=frame.std(ddof=0).iloc[PERMUTATION]).var, COV.diagonal())
    assert_allclose(
        gx.StudentT(mean.iloc[PERMUTATION], df=3, shape=cov, names=frame.columns).loc, MEAN
    )
    assert_allclose(gx.NormalWishart(mean, 1, 4, inverse_scale=cov).inverse_scale, COV)
    wishart = gx.Wishart(4, frame.cov(ddof=0))
    assert wishart.logpdf(cov) == pytest.approx(gx.Wishart(4, COV).logpdf(COV))
    if wishart.names:
        assert_allclose(gx.MeanPrior(gx.Gaussian(mean, std=1), cov=cov).cov, COV)
        assert_allclose(gx.PrecisionPrior(wishart, mean=mean.iloc[PERMUTATION]).mean, MEAN)


def test_covariance_aligns_with_one_labeled_axis():
    permuted = COV[PERMUTATION][:, PERMUTATION]
    for cov in (pl.DataFrame(permuted, list("cab")), pd.DataFrame(permuted, index=list("cab"))):
        assert_allclose(gx.Gaussian(FRAME.mean(), cov=cov).cov, COV)


def test_affine_aligns_by_label(frame):
    fitted, weights = gx.Gaussian.fit(frame), pd.Series([0.7, 0.2, 0.1], frame.columns)
    assert fitted.affine(weights.iloc[PERMUTATION]).var == pytest.approx(
        np.var(X @ weights.to_numpy())
    )
    matrix = pd.DataFrame([weights, 1 - weights], index=["u", "v"]).iloc[:, PERMUTATION]
    mapped = fitted.affine(matrix, pd.Series({"v": 100, "u": 0}))
    assert mapped.marginal("v").mean == pytest.approx(MEAN @ [0.3, 0.8, 0.9] + 100)


@pytest.mark.parametrize(
    ("labels", "message"),
    [("abd", "nothing for 'c'"), ("abcd", "also has 'd'"), ("abca", "repeated")],
)
def test_label_mismatch_error_names_label(labels, message):
    with pytest.raises(ValueError, match=f"A is matched by its labels.*{message}"):
        gx.Gaussian.fit(FRAME).affine(pd.Series(1.0, list(labels)))


def test_value_counts_align_to_classes():
    weights = pd.Series([1, 1, 1, 0]).value_counts(normalize=True)
    assert list(align_labels(weights, (0, 1), "priors")) == [0.25, 0.75]
    assert gx.Mixture(weights, [gx.Gaussian(0, std=1), gx.Gaussian(4, std=1)]).mean == 3


@pytest.mark.parametrize(
    "index", [range(1, 121), range(500, 260, -2), [f"r{i}" for i in range(120)]]
)
def test_weights_align_by_index(index):
    frame, weights = FRAME.set_axis(index), pd.Series(1 + np.arange(120) % 7, index)
    expected, reordered = np.average(X, 0, weights), weights.sort_values()
    for provided in (reordered, weights.reset_index(drop=True)):
        assert_allclose(gx.Gaussian.fit(frame, provided).mean, expected)
        assert_allclose(gx.GaussianMixture(1).fit(frame, None, provided).means_[0], expected)
        assert_allclose(gx.RunningGaussian().update(frame, provided).mean, expected)
        assert_allclose(gx.NormalGamma(0, 1e-12, 1, 1).update(frame.a, provided).mean, expected[0])
    assert_allclose(gx.Gaussian.fit(X, reordered).mean, np.average(X, 0, reordered))


def test_weights_with_disjoint_index_raise():
    with pytest.raises(ValueError, match="sample_weight is matched by its labels"):
        gx.Gaussian.fit(FRAME[1:61], pd.Series(1.0, range(60, 120)))


def test_default_and_shuffled_index_raise_as_ambiguous():
    shuffled = gx.datasets.faithful(as_frame=True).sample(frac=1, random_state=0)
    long = shuffled.eruptions > 3
    for X, y in [(shuffled.reset_index(drop=True), long), (shuffled, long.reset_index(drop=True))]:
        with pytest.raises(ValueError, match="two ways"):
            gx.MixtureClassifier().fit(X, y)
        assert gx.MixtureClassifier().fit(X, y.to_numpy()).score(shuffled, long) > 0.98
