"""The four estimators that choose their model by their own task."""

import itertools

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial import distance
from sklearn.base import clone
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

import gaussx as gx
from tests import real_data

ESTIMATORS = {
    gx.MixtureClassifier: "predict_proba",
    gx.MixtureRegressor: "predict",
    gx.MixtureImputer: "transform",
    gx.MixtureOutlierDetector: "decision_function",
}


def draw_classes(rng, n_rows, n_columns=4, separation=1.5):
    y = rng.integers(2, size=n_rows)
    return rng.normal(size=(n_rows, n_columns)) + separation * y[:, None], y


def hide_cells(rng, X, fraction=0.2):
    return np.where(rng.random(X.shape) < fraction, np.nan, X)


def compute_predictions(estimator_type, X, y, weights, queries):
    model = estimator_type(random_state=0).fit(X, y, weights)
    return getattr(model, ESTIMATORS[estimator_type])(queries)


@pytest.mark.parametrize("estimator_type", ESTIMATORS)
def test_containers_give_equal_predictions(estimator_type, seed):
    rng = np.random.default_rng(seed)
    X, y = draw_classes(rng, 240, 3, 4)
    X, weights = hide_cells(rng, X, 0.05), rng.uniform(0.5, 2, len(X))
    expected = compute_predictions(estimator_type, X, y, weights, X[:20])
    frame = dd.from_pandas(pd.DataFrame(X).assign(y=y, weights=weights), npartitions=3)
    for arguments in (
        [np.array_split(part, 3) for part in (X, y, weights)],
        (np.array_split(X, 3), y, weights),
        (da.from_array(X, (100, 3)), da.from_array(y, 70), weights),
        (frame[[0, 1, 2]], frame.y, frame.weights),
    ):
        actual = compute_predictions(estimator_type, *arguments, X[:20])
        assert_allclose(actual, expected, atol=1e-6)


@pytest.mark.parametrize("estimator_type", ESTIMATORS)
def test_large_chunked_fit_matches_truth(estimator_type, seed):
    X, y = draw_classes(np.random.default_rng(seed), 30_000, 2, 6)
    queries = np.array([[0.0, np.nan], [6.0, np.nan], [20.0, 20.0]])
    actual = compute_predictions(estimator_type, np.array_split(X, 4), y, None, queries)
    if estimator_type is gx.MixtureOutlierDetector:
        assert_array_equal(actual > 0, [True, True, False])
    else:
        scale = 6 if estimator_type is gx.MixtureImputer else 1
        assert_allclose(actual.reshape(3, -1)[:2, -1] / scale, [0, 1], atol=0.02)


@pytest.mark.filterwarnings("ignore::gaussx.DegenerateFitWarning")
@pytest.mark.parametrize("estimator_type", ESTIMATORS)
def test_degenerate_columns_and_targets_give_finite_predictions(estimator_type, seed):
    X, y = draw_classes(np.random.default_rng(seed), 100)
    X[1:, 0], X[:, 1] = np.nan, 7
    for targets in (np.r_[2, y[1:]], np.zeros(100)):
        assert np.isfinite(compute_predictions(estimator_type, X, targets, None, X)).all()


def test_classifier_recalls_oversampled_class(seed):
    rng = np.random.default_rng(seed)
    common, rare = rng.normal(size=(300, 6)), rng.normal(1.5, 1, (1030, 6))
    X = np.r_[common, rare[rng.integers(30, size=300)]]
    model = gx.MixtureClassifier(random_state=seed).fit(X, np.arange(600) // 300)
    # The Bayes recall is 0.967.
    assert model.predict(rare[30:]).mean() > 0.85


def test_classifier_probabilities_are_calibrated_with_few_rows(seed):
    X, y = draw_classes(np.random.default_rng(seed), 4100, 25, 0.4)
    losses = [
        log_loss(y[100:], model.fit(X[:100], y[:100]).predict_proba(X[100:]))
        for model in (gx.MixtureClassifier(random_state=0), gx.MixtureClassifier(1, shrinkage=0))
    ]
    assert losses[0] < np.log(2) < losses[1]


def test_classifier_detects_rows_unlike_every_class(seed):
    rng = np.random.default_rng(seed)
    X, y = draw_classes(rng, 600, 3, 5)
    model = gx.MixtureClassifier(1).fit(X, y)
    queries = np.r_[draw_classes(rng, 100, 3, 5)[0], rng.normal([8, -3, 2], 1, (100, 3))]
    assert roc_auc_score(np.arange(200) < 100, model.score_samples(queries)) > 0.99
    for columns in ([0, 1, 2], [0, 2]):
        masked = np.full_like(queries, np.nan)
        masked[:, columns] = queries[:, columns]
        for k, component in enumerate(model.distribution_.components):
            precision = np.linalg.inv(component.cov[np.ix_(columns, columns)])
            center = component.mean[None, columns]
            expected = distance.cdist(queries[:, columns], center, "mahalanobis", VI=precision)
            assert_allclose(model.mahalanobis(masked)[:, k], expected[:, 0])
    assert f"temperature {model.temperature_:g}" in model.summary()


def test_regressor_coefficients_match_least_squares(seed):
    rng = np.random.default_rng(seed)
    X, y = rng.normal(3, 1, (200, 3)), rng.normal(size=(200, 2))
    expected = np.linalg.lstsq(np.c_[np.ones(200), X], y)[0]
    model = gx.MixtureRegressor(1).fit(X, y)
    assert_allclose(model.coef_, expected[1:].T[None])
    assert_allclose(model.intercept_, expected[:1])
    model.fit(X, y[:, 0])
    assert (model.coef_.shape, model.intercept_.shape) == ((1, 3), (1,))


def test_regressor_is_no_worse_than_least_squares_on_skewed_inputs(seed):
    rng = np.random.default_rng(seed)
    X = rng.lognormal(size=(3400, 10)) * (rng.random((3400, 10)) < 0.7)
    y = X @ rng.normal(size=10) + 3 * rng.normal(size=3400)
    model = gx.MixtureRegressor(random_state=seed).fit(X[:400], y[:400])
    reference = gx.MixtureRegressor(1).fit(X[:400], y[:400])
    assert model.score(X[400:], y[400:]) > reference.score(X[400:], y[400:]) - 0.03
    lower, upper = model.predict_quantiles(X[400:], [0.05, 0.95]).T
    assert 0.85 < np.mean((lower < y[400:]) & (y[400:] < upper)) < 0.96


def test_imputer_uses_clusters_only_where_they_help(seed):
    rng = np.random.default_rng(seed)
    angles = rng.uniform(0, 2 * np.pi, 600)
    curve = np.c_[angles, np.sin(angles), np.cos(2 * angles), np.sin(2 * angles)]
    curve = (curve + 0.05 * rng.normal(size=curve.shape)) / curve.std(axis=0)
    skewed = rng.exponential(size=(600, 4))
    for X, max_ratio in ((curve, 0.75), (skewed, 1.05)):
        masked = hide_cells(rng, X)
        errors = [
            np.linalg.norm(gx.MixtureImputer(k, random_state=0).fit_transform(masked) - X)
            for k in ("auto", 1)
        ]
        assert errors[0] < max_ratio * errors[1]


def test_imputer_draws_follow_the_conditional_distribution(seed):
    imputer = gx.MixtureImputer(1).fit(gx.datasets.faithful())
    draws = np.concatenate(imputer.draw_imputations(np.tile([3, np.nan], (2000, 1)), 2, rng=seed))
    expected = imputer.distribution_.condition({0: 3.0})
    assert_array_equal(draws[:, 0], 3)
    assert_allclose([draws[:, 1].mean(), draws[:, 1].std()], [*expected.mean, *expected.std], 0.05)


def test_imputer_returns_frames(seed):
    frame = real_data.load_frame("datasets/airquality").iloc[seed::2, -6:-2]
    pipeline = clone(make_pipeline(gx.MixtureImputer(1), StandardScaler()))
    output = clone(pipeline.set_output(transform="pandas")).fit_transform(frame)
    assert output.index.equals(frame.index)
    assert list(output) == list(frame)
    with sklearn.config_context(transform_output="polars"):
        assert isinstance(gx.MixtureImputer(1).fit_transform(frame), pl.DataFrame)
    estimator_checks.check_transformer_get_feature_names_out_pandas("imputer", gx.MixtureImputer(1))


@pytest.mark.parametrize("n_copies", [1, 3])
def test_detector_keeps_its_rate_on_copied_rows(n_copies, seed):
    X = draw_classes(np.random.default_rng(seed), 5400, 10, 3)[0]
    detector = gx.MixtureOutlierDetector(0.1, random_state=0).fit(X[:400].repeat(n_copies, axis=0))
    # The threshold's own standard error is 0.015.
    assert np.mean(detector.predict(X[400:]) == -1) == pytest.approx(0.1, abs=0.05)


@pytest.mark.parametrize("contamination", [0.05, 0.25, 0.4])
def test_detector_finds_distant_group_as_large_as_contamination(contamination, seed):
    rng = np.random.default_rng(seed)
    is_outlier = np.arange(600) < 600 * contamination
    X = np.where(is_outlier[:, None], rng.normal(12, 0.5, (600, 2)), rng.gamma(4, 0.4, (600, 2)))
    labels = gx.MixtureOutlierDetector(contamination, random_state=0).fit_predict(X)
    assert np.mean((labels == -1) == is_outlier) > 0.98


@pytest.mark.parametrize("n_columns", [2, 4])
def test_detector_flags_extreme_row_with_missing_cell(n_columns, rng):
    X = draw_classes(rng, 399, n_columns, 7)[0]
    detector = gx.MixtureOutlierDetector(random_state=0).fit(X)
    assert detector.n_components_ > 1
    # Zero is the mean of a class. Each pattern marks cells as central, missing or extreme.
    patterns = np.array(list(itertools.product([0, np.nan, 1], repeat=n_columns)))
    is_extreme = (patterns == 1).any(axis=1)
    # The squared distance overflows for all but the first magnitude.
    for magnitude in (1e40, 1e160, 1e290):
        queries = patterns * magnitude * rng.choice([-1, 1], patterns.shape)
        assert_array_equal(detector.predict(queries), np.where(is_extreme, -1, 1))
        assert_allclose(detector.p_values(queries)[is_extreme], 1 / (len(X) + 1))


def test_classifier_is_not_misled_by_rarely_active_columns(seed):
    rng = np.random.default_rng(seed)
    y, loadings = np.arange(2400) % 4, rng.normal(size=(4, 3, 80))
    signals = np.einsum("nq,nqd->nd", rng.normal(size=(2400, 3)), loadings[y])
    rare = rng.normal(0, 0.03, (2400, 80)) + 5 * (rng.random((2400, 80)) < 0.01)
    X = np.hstack((signals + rng.normal(size=signals.shape), rare)) * rng.lognormal(0, 2, 160)
    errors = [
        1 - gx.MixtureClassifier(random_state=0).fit(A[:400], y[:400]).score(A[400:], y[400:])
        for A in (X, X[:, :80])
    ]
    assert errors[0] < errors[1] + 0.03
