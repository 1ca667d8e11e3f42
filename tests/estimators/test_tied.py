"""A tied covariance is stored once, and gives the results of K equal ones."""

import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import gaussx as gx
from gaussx._core.simd import Rows
from gaussx._em.tied import compute_tied_moments, merge_tied_moments


def create_classes(n_classes, n_rows, n_columns):
    rng = np.random.default_rng(0)
    y = np.arange(n_rows) % n_classes
    mixing = np.eye(n_columns) + rng.normal(size=(n_columns, n_columns)) / n_columns
    return rng.normal(size=(n_classes, n_columns))[y] + rng.normal(
        size=(n_rows, n_columns)
    ) @ mixing, y


def compute_within_scatter(X, y, weights):
    means = np.array([np.average(X[y == k], 0, weights[y == k]) for k in np.unique(y)])
    return (weights * (X - means[y]).T) @ (X - means[y])


def test_merge_tied_moments_matches_all_rows():
    X, y = create_classes(4, 60, 5)
    weights = np.random.default_rng(1).random(60)
    # The first block has no row of the last class.
    parts = [
        compute_tied_moments(
            [Rows(X[block][y[block] == k] + 1e6, weights[block][y[block] == k]) for k in range(4)]
        )
        for block in (slice(3), slice(3, 30), slice(30, 60))
    ]
    expected = compute_within_scatter(X, y, weights)
    assert_allclose(merge_tied_moments(parts).scatters[0], expected, atol=1e-7)


@pytest.mark.parametrize("n_chunks", [1, 3])
def test_tied_classifier_estimates_pooled_covariance(n_chunks):
    X, y = create_classes(6, 90, 7)
    model = gx.MixtureClassifier(1, covariance_type="tied", shrinkage=0)
    model.fit(X if n_chunks == 1 else np.split(X, n_chunks), y)
    expected = compute_within_scatter(X, y, np.ones(90)) / 90
    for component in model.distribution_.components:
        assert_allclose(component.cov, expected, atol=1e-12)


def test_tied_classifier_fits_without_a_matrix_per_class():
    X, y = create_classes(200, 800, 150)
    tracemalloc.start()
    try:
        model = gx.MixtureClassifier(covariance_type="tied").fit(X, y)
        pickle.loads(pickle.dumps(model)).predict(X[:10])
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 8 * 200 * 150**2


@pytest.mark.parametrize("n_bimodal", [1, 6])
def test_tied_classifier_splits_only_bimodal_classes(n_bimodal):
    rng, y = np.random.default_rng(0), np.arange(480) % 12
    X = 0.4 * rng.normal(size=(12, 25))[y] + rng.normal(size=(480, 25))
    X += np.outer((y < n_bimodal) * rng.choice([-3, 3], 480), rng.normal(size=25))
    model = gx.MixtureClassifier(covariance_type="tied", random_state=0).fit(X, y)
    assert_array_equal(model.n_components_, 1 + (np.arange(12) < n_bimodal))


MODELS = {
    "classifier": lambda X: gx.MixtureClassifier(1, covariance_type="tied"),
    "mixture": lambda X: gx.GaussianMixture(20, covariance_type="tied", means_init=X[:20]),
}


@pytest.mark.parametrize("name", MODELS)
def test_tied_model_is_saved_once_and_exactly(name, tmp_path):
    X, y = create_classes(20, 600, 60)
    model = MODELS[name](X).fit(X, y)
    gx.save(model, tmp_path / "model.json")
    assert len(pickle.dumps(model)) < 8 * 6 * 60**2
    assert (tmp_path / "model.json").stat().st_size < 24 * 6 * 60**2
    for loaded in (gx.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(model))):
        assert loaded.distribution_ == model.distribution_
        assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))


@pytest.mark.parametrize("form", ["shape", "cholesky"])
def test_mixture_with_equal_matrices_matches_scipy(form):
    X, _ = create_classes(3, 40, 6)
    shape, dfs, weights = np.cov(X.T), [3.0, 5.0, 9.0], [0.25, 0.25, 0.5]
    matrix = {form: shape if form == "shape" else np.linalg.cholesky(shape)}
    original = gx.Mixture(weights, [gx.StudentT(X[k], df=dfs[k], **matrix) for k in range(3)])
    mixture = pickle.loads(pickle.dumps(original))
    assert mixture.components == original.components

    def compute_density(A):
        return sum(
            weights[k] * stats.multivariate_t(A @ X[k], A @ shape @ A.T, dfs[k]).pdf(X @ A.T)
            for k in range(3)
        )

    A = np.random.default_rng(2).normal(size=(2, 6))
    assert_allclose(mixture.pdf(X), compute_density(np.eye(6)))
    assert_allclose(mixture.affine(A).pdf(X @ A.T), compute_density(A))
    assert_allclose(mixture.marginal([4]).pdf(X[:, [4]]), compute_density(np.eye(6)[[4]]))
    X_missing = np.where(np.arange(6) < 4, X, np.nan)
    assert_allclose(
        mixture.logpdf(X_missing, marginalize=True), np.log(compute_density(np.eye(6)[:4]))
    )
