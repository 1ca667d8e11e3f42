"""Compatibility with code written for scikit-learn."""

import numpy as np
import pytest
import sklearn.mixture
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import gaussx as gx

X = gx.datasets.faithful()


def test_metadata_routing_passes_all_arguments_through_pipeline():
    is_short = X[:, 0] < 3
    with sklearn.config_context(enable_metadata_routing=True):
        regression_pipeline = make_pipeline(FunctionTransformer(), gx.MixtureRegressor(1)).fit(
            X[:, :1], X[:, 1]
        )
        std = regression_pipeline.predict(X[:, :1], return_std=True)[1]
        mixture_pipeline = make_pipeline(FunctionTransformer(), gx.GaussianMixture(2))
        assert_allclose(
            mixture_pipeline.fit(X, labels=is_short)[-1].means_[1], X[is_short].mean(axis=0)
        )
        assert_array_equal(
            mixture_pipeline.fit_predict(X, labels=is_short), mixture_pipeline.predict(X)
        )
    assert_allclose(std, np.std(X[:, 1] - np.polyval(np.polyfit(*X.T, 1), X[:, 0])))


@pytest.mark.parametrize("covariance_type", ["full", "tied"])
def test_from_sklearn_accepts_slightly_asymmetric_float32_covariances(covariance_type):
    reference = sklearn.mixture.GaussianMixture(2, covariance_type=covariance_type, random_state=0)
    reference.fit(X.astype(np.float32))
    reference.covariances_[..., 0, 1] *= 1 + 1e-4
    actual = gx.GaussianMixture.from_sklearn(reference)
    assert_allclose(actual.score_samples(X), reference.score_samples(X), rtol=1e-5)
