"""`rank` is validated with every covariance type."""

import inspect

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gaussx as gx

X = np.random.default_rng(0).normal(size=(40, 4))
Y = np.arange(40) % 2
ESTIMATORS = [
    member
    for member in (getattr(gx, name) for name in gx.__all__)
    if inspect.isclass(member) and "rank" in inspect.signature(member.__init__).parameters
]
INVALID_RANKS = [-1, 0, 1.5, "x", None]


@pytest.mark.parametrize("rank", INVALID_RANKS)
@pytest.mark.parametrize("covariance_type", ["full", "diag", "low_rank"])
@pytest.mark.parametrize("estimator_class", ESTIMATORS)
def test_estimator_rejects_invalid_rank(estimator_class, covariance_type, rank):
    estimator = estimator_class(covariance_type=covariance_type, rank=rank)
    with pytest.raises((TypeError, ValueError), match="rank must be"):
        estimator.fit(X, Y)


@pytest.mark.parametrize("rank", INVALID_RANKS)
@pytest.mark.parametrize("covariance_type", ["full", "diag", "low_rank"])
def test_gaussian_fit_rejects_invalid_rank(covariance_type, rank):
    with pytest.raises((TypeError, ValueError), match="rank must be"):
        gx.Gaussian.fit(X, covariance_type=covariance_type, rank=rank)


def test_partial_fit_and_fit_many_reject_invalid_rank():
    with pytest.raises(ValueError, match="rank must be"):
        gx.GaussianMixture(rank=-1).partial_fit(X)
    with pytest.raises(ValueError, match="rank must be"):
        gx.fit_many(gx.GaussianMixture(rank=-1), [X, X])


def test_valid_rank_does_not_affect_other_covariance_types():
    expected = np.cov(X.T, ddof=0)
    assert_allclose(gx.Gaussian.fit(X, rank=9).cov, expected)
    mixture = gx.GaussianMixture(rank=9, shrinkage=0, reg_covar=0).fit(X)
    assert_allclose(mixture.covariances_[0], expected)
