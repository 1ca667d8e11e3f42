"""The sample size that sample weights represent."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gaussx as gx

X = gx.datasets.faithful()
RELATIVE_WEIGHTS = np.random.default_rng(0).uniform(0.2, 2, len(X))
COUNTS = np.random.default_rng(1).integers(4, size=len(X))


@pytest.fixture(scope="module")
def model():
    return gx.GaussianMixture(2, random_state=0).fit(X)


@pytest.mark.parametrize("total", [1e-6, 1, 1.00001, 2.8, 272, 1e7])
def test_relative_weights_use_kish_sample_size(model, total):
    sample_size = RELATIVE_WEIGHTS.sum() ** 2 / (RELATIVE_WEIGHTS**2).sum()
    expected = -2 * sample_size * np.average(
        model.score_samples(X), weights=RELATIVE_WEIGHTS
    ) + 11 * np.log(sample_size)
    assert model.bic(X, RELATIVE_WEIGHTS * total / RELATIVE_WEIGHTS.sum()) == pytest.approx(
        expected, abs=1e-8
    )


def test_negligible_weights_act_as_zeros(model):
    mask = np.arange(len(X)) % 4 == 0
    assert model.bic(X, mask + 1e-13) == pytest.approx(model.bic(X[mask]))


def test_all_missing_rows_are_ignored(model):
    padded = np.vstack([np.full((5000, 2), np.nan), X])
    assert model.bic(padded) == pytest.approx(model.bic(X))
    assert_allclose(gx.Gaussian.fit(padded, ddof=1).cov, np.cov(X.T))


def test_partial_fit_scales_relative_weights_like_fit():
    streamed = gx.BayesianGaussianMixture(4, random_state=0).partial_fit(X, None, 1 / len(X))
    batch = gx.BayesianGaussianMixture(4, random_state=0).fit(X)
    assert streamed.mean_precision_.sum() == pytest.approx(
        len(X) + 4 * streamed.mean_precision_prior_
    )
    assert streamed.score(X) == pytest.approx(batch.score(X), abs=1e-4)


@pytest.mark.parametrize("container", [np.asarray, lambda X: np.split(X, 4)])
@pytest.mark.parametrize(
    ("weights", "weight_type", "expected"),
    [
        (COUNTS, "auto", np.cov(X.T, fweights=COUNTS)),
        (COUNTS, "relative", np.cov(X.T, aweights=COUNTS)),
        (RELATIVE_WEIGHTS / 1000, "auto", np.cov(X.T, aweights=RELATIVE_WEIGHTS)),
        (np.full(272, 0.5), "counts", np.cov(X.T, ddof=2)),
    ],
)
def test_ddof_applies_to_sample_size(container, weights, weight_type, expected):
    options = {"ddof": 1, "weight_type": weight_type}
    assert_allclose(gx.Gaussian.fit(container(X), weights, **options).cov, expected)
    assert_allclose(
        gx.Gaussian.fit(container(X), weights, shrinkage="auto", **options).cov, expected
    )
    spherical = gx.Gaussian.fit(container(X), weights, "spherical", **options)
    assert_allclose(spherical.var, expected.trace() / 2)


@pytest.mark.parametrize("family", [gx.Gaussian, gx.StudentT])
def test_distribution_fit_validates_weight_type(family):
    relative = family.fit(X, sample_weight=1000 * COUNTS, weight_type="relative")
    assert_allclose(relative.cov, family.fit(X.repeat(COUNTS, axis=0)).cov, rtol=1e-6)
    with pytest.raises(ValueError, match="weight_type"):
        family.fit(X, weight_type="survey")
