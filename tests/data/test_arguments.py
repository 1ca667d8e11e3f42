"""The estimators' labeled arguments are matched by label, also after saving."""

import dask.dataframe
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gaussx as gx

X = gx.datasets.faithful()
LONG, COV = X[:, 0] > 3, np.cov(X.T)
MEANS = np.array([[2.0, 55.0], [4.5, 80.0]])
LABELS = {
    "text": ["a", "b"],
    "default": pd.RangeIndex(2),
    "years": [2020, 2021],
    "permuted": [1, 0],
    "levels": pd.MultiIndex.from_tuples([("a", "x"), ("a", "y")]),
    "dates": pd.date_range("2020", periods=2),
    "intervals": pd.interval_range(0, 2),
}


@pytest.fixture(params=LABELS)
def frame(request):
    return pd.DataFrame(X, columns=LABELS[request.param])


@pytest.fixture
def save_and_load(tmp_path):
    def round_trip_value(value):
        gx.save(value, tmp_path / "file")
        return gx.load(tmp_path / "file")

    return round_trip_value


def reverse_columns(values, frame):
    return pd.DataFrame(values, columns=frame.columns).iloc[:, ::-1]


def reverse_both_axes(values, frame):
    return reverse_columns(values, frame).set_axis(frame.columns).iloc[::-1]


@pytest.mark.parametrize("covariance_type", ["full", "tied", "diag"])
def test_fixed_parameters_align_by_column_label(frame, covariance_type, save_and_load):
    precision = np.linalg.inv(COV)
    square, diagonals = reverse_both_axes(precision, frame), [precision.diagonal()] * 2
    provided, expected = {
        "full": ([square] * 2, [precision] * 2),
        "tied": (square, precision),
        "diag": (reverse_columns(diagonals, frame), diagonals),
    }[covariance_type]
    initial_parameters = {"means_init": reverse_columns(MEANS, frame), "precisions_init": provided}
    model = gx.GaussianMixture(
        2,
        covariance_type=covariance_type,
        fixed={"means", "covariances"},
        warm_start=True,
        **initial_parameters,
    )
    for step in ("fit", frame), ("partial_fit", frame), ("fit", X), ("partial_fit", X):
        model = save_and_load(getattr(model, step[0])(step[1]))
        assert_allclose(model.means_, MEANS)
        assert_allclose(model.precisions_, expected)


@pytest.mark.parametrize("container", [pl.DataFrame, pa.table])
def test_save_preserves_polars_and_pyarrow_labels(container, save_and_load):
    means = container({"b": MEANS[:, 1], "a": MEANS[:, 0]})
    model = save_and_load(gx.GaussianMixture(2, means_init=means, fixed="means"))
    assert_allclose(model.fit(pd.DataFrame(X, columns=["a", "b"])).means_, MEANS)


def test_priors_and_known_mean_align_by_label(frame, save_and_load):
    mean = reverse_columns(MEANS, frame).iloc[0]
    model = gx.BayesianGaussianMixture(
        mean_prior=mean, covariance_prior=reverse_both_axes(COV, frame)
    )
    model = save_and_load(model).fit(frame)
    assert_allclose(model.mean_prior_, MEANS[0])
    assert_allclose(model.covariance_prior_, COV)
    assert_allclose(gx.Gaussian.fit(frame, mean=mean).var, np.mean((X - MEANS[0]) ** 2, axis=0))


def test_save_preserves_column_labels(frame, save_and_load):
    for model, method_name in [
        (gx.StudentTMixture().fit(frame), "predict"),
        (gx.BayesianGaussianMixture().fit(frame), "predict"),
        (gx.VonMisesMixture(period=100).fit(frame), "predict"),
        (gx.GaussianMixture(2).partial_fit(frame.head(3)), "partial_fit"),
        (gx.MixtureClassifier(1).fit(frame, LONG), "predict"),
        (gx.MixtureRegressor(1).fit(frame, np.arange(272) % 7), "predict"),
        (gx.NormalWishart([0, 0], 1, 3, np.eye(2), names=frame.columns).update(frame), "update"),
        (gx.MeanPrior(gx.Gaussian.fit(frame), cov=COV), "update"),
        (gx.PrecisionPrior(gx.Wishart(3, COV), mean=frame.mean()), "update"),
        (gx.RunningGaussian().update(frame), "update"),
        (gx.SequentialGaussian().update(frame), "update"),
        (gx.SequentialStudentT().update(frame), "update"),
    ]:
        call = getattr(save_and_load(model), method_name)
        call(frame)
        with pytest.raises(ValueError, match="same order"):
            call(frame.iloc[:, ::-1])


@pytest.mark.parametrize(
    "classes",
    [
        ["a", "b"],
        [0, 1],
        [False, True],
        [("a", 1), ("a", 2)],
        np.array([5, 9], "M8[s]").astype("M8[ns]"),
    ],
)
def test_class_priors_accept_value_counts(classes, save_and_load):
    y = pd.Series([classes[k] for k in LONG.astype(int)])
    model = save_and_load(gx.MixtureClassifier(1, priors=y.value_counts(normalize=True))).fit(X, y)
    assert_allclose(model.class_prior_, [1 - LONG.mean(), LONG.mean()])
    assert save_and_load(model).score(X, y) > 0.99


def test_classifier_accepts_tuple_labels():
    y = [("long", 1) if long else ("short", 0) for long in LONG]
    model = gx.MixtureClassifier(1).fit(X, y)
    assert model.predict(MEANS).tolist() == [("short", 0), ("long", 1)]
    assert model.score(X, y) > 0.99


@pytest.mark.parametrize("use_dask", [False, True])
def test_row_arguments_align_by_index(use_dask):
    table = pd.DataFrame({"x": X[:, 0], "y": X[:, 1], "long": LONG, "w": 1 + 9 * LONG})
    table.index += 1000
    reordered, weights = table.sort_values("y"), table.w.to_numpy()
    if use_dask:
        table = reordered = dask.dataframe.from_pandas(table, npartitions=4).shuffle("y")
    x, mean = table[["x"]], np.average(X[:, 0], weights=weights)
    regressor = gx.MixtureRegressor(1).fit(x, reordered.y, reordered.w)
    line = np.polyval(np.polyfit(*X.T, 1, w=np.sqrt(weights)), X[:, 0])
    assert_allclose(regressor.predict(X[:, :1]), line)
    expected = np.cov(line, aweights=weights) / np.cov(X[:, 1], aweights=weights)
    assert regressor.score(x, reordered.y, reordered.w) == pytest.approx(expected)
    assert regressor.log_density(x, reordered.y).sum() == pytest.approx(
        regressor.log_density(X[:, :1], X[:, 1]).sum()
    )
    assert (
        gx.MixtureClassifier(1)
        .fit(x, reordered.long, reordered.w)
        .score(x, reordered.long, reordered.w)
        > 0.99
    )
    known = gx.GaussianMixture(2).fit(x, labels=reordered.long)
    assert_allclose(known.means_[:, 0], [X[~LONG, 0].mean(), X[LONG, 0].mean()])
    assert gx.GaussianMixture().partial_fit(x, None, reordered.w).means_[0, 0] == pytest.approx(
        mean
    )
    assert gx.Gaussian.fit(table.x, reordered.w).mean == pytest.approx(mean)


def test_regressor_accepts_integer_target_labels(save_and_load):
    rng = np.random.default_rng(0)
    inputs, y = rng.normal(size=(272, 1)), pd.DataFrame(X, columns=[1, 0])
    model = gx.MixtureRegressor(1).fit(pd.DataFrame(inputs, columns=["x"]), y)
    assert_allclose(model.predict_quantiles(inputs, 0.5), model.predict(inputs))
    with pytest.raises(ValueError, match="same order"):
        save_and_load(gx.MixtureRegressor(1).fit(inputs, y)).score(inputs, y[[0, 1]])


@pytest.mark.parametrize("container", [np.asarray, list, pd.Series])
def test_select_mixture_accepts_vector(container):
    best = gx.select_mixture(container(X[:, 1]), range(1, 4), random_state=0).best
    assert_array_equal(best.means_.round(), [[55], [80]])
