"""Assignment to fitted attributes, for compatibility with code written for scikit-learn."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.stats
import sklearn.mixture
from numpy.testing import assert_allclose, assert_array_equal

import gaussx as gx

X = gx.datasets.faithful()
COVARIANCE_ATTRIBUTES = ("covariances_", "precisions_", "precisions_cholesky_")


def assign_attributes(model, **values):
    for name, value in values.items():
        setattr(model, name, value)
    return model


def fit_mixture(n_components=2):
    return gx.GaussianMixture(n_components, random_state=0).fit(X)


@pytest.mark.parametrize(
    "attribute_names", [*([name] for name in COVARIANCE_ATTRIBUTES), COVARIANCE_ATTRIBUTES]
)
@pytest.mark.parametrize("covariance_type", ["full", "tied", "diag", "spherical"])
def test_assignment_builds_model_from_any_covariance_attribute(covariance_type, attribute_names):
    reference = sklearn.mixture.GaussianMixture(
        3, covariance_type=covariance_type, random_state=0
    ).fit(X)
    values = {name: getattr(reference, name) for name in (*attribute_names, "means_", "weights_")}
    actual = assign_attributes(gx.GaussianMixture(3, covariance_type=covariance_type), **values)
    assert_allclose(actual.score_samples(X), reference.score_samples(X))
    assert actual.bic(X) == pytest.approx(reference.bic(X))
    for name in COVARIANCE_ATTRIBUTES:
        assert_allclose(getattr(actual, name), getattr(reference, name))


@pytest.mark.parametrize("selector", [[2, 0, 1], [True, False, True]])
def test_assignment_reorders_or_drops_components(selector):
    model = fit_mixture(3)
    responsibilities = model.predict_proba(X)[:, selector]
    for name in (*COVARIANCE_ATTRIBUTES, "means_", "weights_"):
        setattr(model, name, getattr(model, name)[selector])
    model.weights_ = model.weights_ / model.weights_.sum()
    assert_allclose(
        model.predict_proba(X), responsibilities / responsibilities.sum(axis=1, keepdims=True)
    )


def test_assignment_applies_to_distribution_serialization_and_partial_fit(tmp_path):
    original = fit_mixture()
    model = assign_attributes(copy.copy(original), means_=original.means_ + 7)
    gx.save(copy.copy(model), tmp_path / "model")
    assert_allclose(copy.copy(model).distribution_.mean, X.mean(axis=0) + 7)
    for variant in (gx.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)), model):
        assert_allclose(variant.score_samples(X + 7), original.score_samples(X))
    assert_allclose(model.partial_fit(X + 7).means_, original.means_ + 7, rtol=1e-5)


def test_fit_overwrites_assigned_attributes():
    model = assign_attributes(gx.GaussianMixture(2, random_state=0), means_=[[0, 0], [1, 1]])
    assert_array_equal(model.fit(X).means_, fit_mixture().means_)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"weights_": [0.5, 0.9]}, "sum to 1"),
        ({"weights_": [0.2, 0.3, 0.5]}, "weights_ must have shape"),
        ({"means_": [1.0, 2.0]}, "means_ must have shape"),
        ({"means_": np.zeros((2, 3))}, "covariances_ must have shape"),
        ({"covariances_": np.ones((2, 2, 2))}, "positive definite"),
        ({"covariances_": [np.eye(2)] * 2, "precisions_": [2 * np.eye(2)] * 2}, "do not agree"),
    ],
)
def test_assignment_of_inconsistent_attributes_raises_until_corrected(values, message):
    model, expected = assign_attributes(fit_mixture(), **values), fit_mixture()
    for operation in (lambda: model.predict(X), model.sample, lambda: model.distribution_):
        with pytest.raises(ValueError, match=message):
            operation()
    assign_attributes(model, **{name: getattr(expected, name) for name in values})
    assert model.score(X) == pytest.approx(expected.score(X))


def test_assignment_error_names_missing_attribute():
    with pytest.raises(ValueError, match="covariances_ must be assigned"):
        assign_attributes(gx.GaussianMixture(), weights_=[1], means_=[[0]]).sample()


def test_assigned_attribute_is_read_only():
    with pytest.raises(ValueError, match="read-only"):
        assign_attributes(gx.GaussianMixture(), means_=np.zeros((1, 1))).means_[0] = 1


def test_assignment_matches_frame_columns_by_label():
    frame = pd.DataFrame(X, columns=["a", "b"])
    model, reordered = gx.GaussianMixture(1).fit(frame), frame[["b", "a"]] * 2
    assign_attributes(model, means_=reordered.head(1), covariances_=[reordered.cov()])
    expected = scipy.stats.multivariate_normal(2 * X[0], 4 * np.cov(X.T))
    assert_allclose(model.score_samples(frame), expected.logpdf(X))


def test_assignment_supports_student_t_and_von_mises_but_not_bayesian():
    x, common_attributes = X[:, :1], {"weights_": [1], "means_": [[2]]}
    student_t = assign_attributes(
        gx.StudentTMixture(), covariances_=[[[9]]], df_=[4], **common_attributes
    )
    assert_allclose(student_t.score_samples(x), scipy.stats.t(4, 2, 3).logpdf(X[:, 0]))
    von_mises = assign_attributes(gx.VonMisesMixture(), kappas_=[[3]], **common_attributes)
    assert_allclose(von_mises.score_samples(x), scipy.stats.vonmises(3, 2).logpdf(X[:, 0]))
    assert von_mises.n_parameters_ == 2
    with pytest.raises(AttributeError, match="GaussianMixture"):
        assign_attributes(gx.BayesianGaussianMixture(), **common_attributes)


def test_from_distribution_rejects_singular_mixture():
    singular = gx.Mixture([1], [gx.Gaussian([0, 0], cov=np.ones((2, 2)))])
    with pytest.raises(ValueError, match="singular"):
        gx.GaussianMixture.from_distribution(singular)
