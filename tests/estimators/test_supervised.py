"""The classifier and the regressor."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats
from sklearn.naive_bayes import GaussianNB

import gaussx as gx
from tests import real_data
from tests.synthetic import make_clusters

IRIS, SPECIES = real_data.load_table("datasets/iris"), real_data.load_frame("datasets/iris").Species


# With two components, scikit-learn makes 89 errors at its default tol and 90 once converged.
@pytest.mark.parametrize(("n_components", "error"), [(1, 0.102), (2, 0.090), ("auto", 0.090)])
def test_classifier_matches_known_error_on_ripley_data(n_components, error):
    train, test = (
        (real_data.load_table(name), real_data.load_frame(name).yc)
        for name in ("MASS/synth.tr", "MASS/synth.te")
    )
    model = gx.MixtureClassifier(n_components, shrinkage=0, random_state=0).fit(*train)
    assert 1 - model.score(*test) == pytest.approx(error)


def test_classifier_priors_change_accuracy_on_credit_default_data():
    X, y = real_data.load_table("ISLR/Default"), real_data.load_frame("ISLR/Default").default
    model = gx.MixtureClassifier(1, shrinkage=0)
    assert model.fit(X, y).score(X, y) == pytest.approx(0.973, abs=5e-4)
    model.set_params(priors=[0.5, 0.5])
    assert model.fit(X, y).score(X, y) == pytest.approx(0.853, abs=5e-4)


def test_classifier_with_one_diagonal_component_matches_naive_bayes():
    weights = np.random.default_rng(0).random(150) + 0.5
    actual = gx.MixtureClassifier(1, covariance_type="diag", shrinkage=0).fit(
        IRIS, SPECIES, weights
    )
    reference = GaussianNB(var_smoothing=0).fit(IRIS, SPECIES, weights)
    assert_allclose(actual.class_prior_, reference.class_prior_)
    assert_allclose(
        actual.predict_log_proba(3 * IRIS),
        reference.predict_log_proba(3 * IRIS),
        rtol=1e-9,
        atol=1e-12,
    )


def test_classifier_with_one_full_component_matches_qda():
    components = [
        stats.multivariate_normal(rows.mean(axis=0), np.cov(rows.T, bias=True))
        for rows in np.split(IRIS, 3)
    ]
    expected = special.softmax([component.logpdf(IRIS) for component in components], axis=0).T
    assert_allclose(
        gx.MixtureClassifier(1, shrinkage=0).fit(IRIS, SPECIES).predict_proba(IRIS),
        expected,
        rtol=1e-9,
    )


def test_classifier_selects_n_components_per_class():
    X, cluster, _ = make_clusters(2, 1500, 3, 4, separation=14)
    y = pl.Series(np.where(cluster == 0, "one", "three"))
    model = gx.MixtureClassifier(random_state=0).fit(X, y)
    assert_array_equal(model.n_components_, [1, 3])
    assert model.score(X, y) > 0.99
    assert_array_equal(gx.MixtureClassifier({"one": 2, "three": 1}).fit(X, y).n_components_, [2, 1])


@pytest.mark.parametrize("n_rare", [1, 2, 4, 8])
@pytest.mark.parametrize("n_components", ["auto", 3])
def test_classifier_recognizes_rare_class(n_rare, n_components):
    rng = np.random.default_rng(0)
    X, y = np.r_[rng.normal(size=(300, 6)), rng.normal(6, 1, (n_rare, 6))], [0] * 300 + [1] * n_rare
    model = gx.MixtureClassifier(n_components, random_state=0).fit(X, y)
    assert model.predict(rng.normal(6, 1, (200, 6))).mean() > 0.9


@pytest.mark.parametrize("covariance_type", ["full", "diag"])
def test_classifier_ignores_uninformative_columns(covariance_type):
    model = gx.MixtureClassifier(1, covariance_type=covariance_type, shrinkage=0)
    expected = model.fit(IRIS, SPECIES).predict_proba(IRIS)
    extra_columns = [np.zeros(150), np.full(150, 1e6)] + [IRIS.sum(axis=1)] * (
        covariance_type == "full"
    )
    for extra_column in extra_columns:
        X = np.c_[IRIS, extra_column]
        assert_allclose(model.fit(X, SPECIES).predict_proba(X), expected, atol=1e-7)


def test_classifier_supports_missing_values():
    X = np.where(np.random.default_rng(0).random(IRIS.shape) < 0.15, np.nan, IRIS)
    X[:50, 0] = np.nan
    assert gx.MixtureClassifier(1).fit(X, SPECIES).score(X, SPECIES) > 0.93


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (IRIS[:, 0], "continuous"),
        (SPECIES[:10], "one entry for each of the 150 rows"),
        (SPECIES.where(SPECIES != "setosa"), "label in every row"),
        ([np.nan, *SPECIES[1:]], "label in every row"),
        (np.ma.masked_equal(np.arange(150) % 3, 2), "label in every row"),
        (np.array([np.nan, *[1] * 149], object), "label in every row"),
        (np.array(["NaT", *["2020"] * 149], "datetime64[Y]"), "label in every row"),
        (np.r_[np.nan, np.ones(149)], "NaN or infinity in row 0"),
    ],
)
def test_classifier_rejects_invalid_labels(y, message):
    with pytest.raises(ValueError, match=message):
        gx.MixtureClassifier().fit(IRIS, y)


def test_regressor_with_one_component_matches_least_squares():
    X, y = IRIS[:, :2], IRIS[:, 2:]
    design = np.c_[np.ones(150), X]
    fitted = design @ np.linalg.lstsq(design, y)[0]
    residual_std = (y - fitted).std(axis=0)
    model = gx.MixtureRegressor(1).fit(X, y)
    assert_allclose(
        model.predict(X, return_std=True), [fitted, np.broadcast_to(residual_std, y.shape)]
    )
    assert_allclose(
        model.predict_quantiles(X, [0.1, 0.8]),
        fitted[..., None] + np.outer(residual_std, stats.norm.ppf([0.1, 0.8])),
    )
    noise = stats.multivariate_normal(cov=np.cov((y - fitted).T, bias=True))
    assert_allclose(model.log_density(X, y), noise.logpdf(y - fitted))
    assert model.score(X, y) == pytest.approx(np.mean(1 - residual_std**2 / y.var(axis=0)))


def test_regressor_fits_heteroscedastic_motorcycle_data():
    frame = real_data.load_frame("MASS/mcycle")
    model = gx.MixtureRegressor(random_state=0).fit(frame[["times"]], frame.accel)
    assert model.score(frame[["times"]], frame.accel) > 0.7
    _, stds = model.predict(pd.DataFrame({"times": [5, 30]}), return_std=True)
    assert stds[1] > 10 * stds[0]
    low, high = model.predict_quantiles(frame[["times"]], [0.05, 0.95]).T
    assert np.mean((low < frame.accel) & (frame.accel < high)) == pytest.approx(0.9, abs=0.05)


def test_regressor_marginalizes_missing_input_and_rejects_missing_target():
    model = gx.MixtureRegressor(1).fit(IRIS[:, :2], IRIS[:, 3])
    one_column_model = gx.MixtureRegressor(1).fit(IRIS[:, :1], IRIS[:, 3])
    assert_allclose(model.predict([[5.0, np.nan]]), one_column_model.predict([[5.0]]))
    with pytest.raises(ValueError, match="y contains NaN in row 0"):
        model.fit(IRIS, np.r_[np.nan, np.ones(149)])


def test_regressor_keeps_names_of_x_and_y():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(50, 3)), columns=["a", "b", "c"])
    X, model = frame[["a", "b"]], gx.MixtureRegressor(1)
    assert model.fit(X, frame["c"]).distribution_.names == ("a", "b", "c")
    assert model.predict_distribution(X).names == ("c",)
    assert model.fit(X, frame["c"].rename("a")).distribution_.names is None
    assert model.fit(X, frame["c"].to_numpy()).distribution_.names is None


def test_predict_distribution_is_unaffected_by_later_changes_to_x():
    X = np.random.default_rng(0).normal(size=(50, 3))
    model = gx.MixtureRegressor(1).fit(X[:, :2], X[:, 2])
    expected, batch = model.predict(X[:, :2]), model.predict_distribution(X[:, :2])
    X[:] = 0
    assert_allclose(batch.mean[:, 0], expected, rtol=1e-12)


def test_regressor_warning_names_y_for_exactly_linear_target():
    with pytest.warns(gx.DegenerateFitWarning, match=r"column 2 \('y'\) is a linear function"):
        model = gx.MixtureRegressor(1).fit(IRIS[:, :2], IRIS[:, :2] @ [1, 2])
    assert_allclose(model.predict([[10, 1]]), 12)


def test_regressor_validates_target_names_and_count():
    frame = pd.DataFrame(IRIS, columns=list("abcd"))
    model = gx.MixtureRegressor(1).fit(frame[["a", "b"]], frame[["c", "d"]])
    for method in model.score, model.log_density:
        with pytest.raises(ValueError, match="same order"):
            method(frame[["a", "b"]], frame[["d", "c"]])
        with pytest.raises(ValueError, match="2 column"):
            method(frame[["a", "b"]], frame["c"])


def test_regressor_score_is_zero_for_mispredicted_constant_target():
    model = gx.MixtureRegressor(1).fit(IRIS[:, :3], IRIS[:, 3])
    assert model.score(IRIS[:, :3], np.full(len(IRIS), 0.1)) == 0
