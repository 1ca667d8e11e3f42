"""Singular covariances, and conditioning at extreme scales."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gaussx as gx

ROOT = np.array([[1.0, 0], [2, 0], [1, 3], [0, 0]])
COV, MEAN = ROOT @ ROOT.T, np.array([1.0, 2, 3, 4])
SINGULAR = gx.Gaussian(MEAN, cov=COV)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_sample_matches_numerically_singular_covariance(dtype):
    times = np.linspace(0, 8, 80)
    cov = np.exp(-0.5 * np.subtract.outer(times, times) ** 2).astype(dtype)
    process = gx.Gaussian(np.zeros(80), cov=cov)
    assert_allclose(process.cov, cov, rtol=0, atol=10 * 80 * np.finfo(dtype).eps + 1e-11)
    # Each entry has a standard error of at most 0.01.
    assert_allclose(np.cov(process.sample(20_000, 0).T), cov, rtol=0, atol=0.06)


@pytest.mark.parametrize(
    "singular",
    [SINGULAR, gx.StudentT(MEAN, df=5, shape=COV), gx.Mixture([0.5, 0.5], [SINGULAR, SINGULAR])],
)
def test_singular_distribution_supports_operations_without_density(singular):
    draws = singular.sample(50, 0)
    assert_allclose(draws[:, 1], 2 * draws[:, 0], atol=1e-12)
    assert_array_equal(draws[:, 3], 4)
    assert pickle.loads(pickle.dumps(singular)) == singular
    assert np.isfinite(singular.marginal([2, 0]).logpdf([0, 0]))
    assert singular.affine([2, -1, 0, 0]).var == 0
    assert singular.condition({0: 3.0}).mean == pytest.approx([6, 5, 4])
    for call in (
        lambda: singular.logpdf(MEAN),
        lambda: singular.pdf(
            draws,
        ),
        lambda: singular.marginal([1, 0]).logpdf([2, 1]),
        lambda: singular.condition({0: [3.0]}).logpdf([6, 5, 4]),
        lambda: singular.condition({0: 1.0, 1: 2.0}),
        lambda: singular.condition({0: [np.nan], 2: [1.0]}),
        singular.entropy,
    ):
        with pytest.raises(ValueError, match="singular"):
            call()


def test_singular_affine_marginal_and_condition_are_exact():
    matrix = np.random.default_rng(1).normal(size=(6, 4))
    assert_allclose(SINGULAR.affine(matrix).cov, matrix @ COV @ matrix.T, atol=1e-12)
    assert_allclose(gx.Gaussian(MEAN, std=1).affine(matrix).cov, matrix @ matrix.T, atol=1e-12)
    assert_allclose(SINGULAR.marginal([2, 1]).precision, np.linalg.inv([[10, 2], [2, 4]]))
    assert_allclose(SINGULAR.condition({0: 0.0}).cov, np.diag([0, 9, 0]), atol=1e-12)


def test_cdf_of_constant_is_step_function():
    for constant in (SINGULAR.marginal(3), gx.Gaussian(4, std=0), gx.Gaussian(4, cov=0)):
        assert_array_equal(constant.cdf([3, 4, 5]), [0, 1, 1])
        assert (constant.sf(3.0), constant.ppf(0.3), constant.sample(1)[0]) == (1, 4, 4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: SINGULAR.mahalanobis(MEAN), "column 1 is a linear function of column 0"),
        (lambda: gx.Gaussian([0, 0], cov=[1, 0], names=["u", "v"]).precision, r"\('v'\) is const"),
        (lambda: gx.Gaussian(MEAN, std=1).kl_divergence(SINGULAR), "singular"),
        (lambda: gx.Gaussian(MEAN, precision=COV), "singular"),
        (lambda: gx.Gaussian([0, 0], cov=[[0, 1], [1, 1]]), "not positive definite"),
        (lambda: gx.MeanPrior(SINGULAR, std=1), "singular"),
        (lambda: gx.MeanPrior(gx.Gaussian(0, std=1), std=0), "singular"),
    ],
)
def test_operations_needing_inverse_reject_singular_covariance(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("scale", [1e-160, 1e160])
def test_missing_values_raise_if_precision_exceeds_float64_range(scale):
    factor = np.linalg.cholesky([[1, 0.5, 0.3], [0.5, 1, 0.4], [0.3, 0.4, 1]])
    joint = gx.Gaussian([0, 0, 0], cholesky=factor * scale)
    assert joint.condition({0: [scale]}).mean[0] / scale == pytest.approx([0.5, 0.3])
    with pytest.raises(ValueError, match="Rescale"):
        joint.condition({0: [scale], 1: [np.nan]})
    with pytest.raises(ValueError, match="Rescale"):
        joint.logpdf([scale, np.nan, 0], marginalize=True)


@pytest.mark.parametrize("std", [1, 1e14])
def test_condition_stays_accurate_with_distant_component(std):
    components = [
        gx.Gaussian([-1e16, 0], std=[std, 1]),
        gx.Gaussian([0, 0], cov=[[1, 0.8], [0.8, 1]]),
    ]
    for ordered in (components, components[::-1]):
        assert_allclose(gx.Mixture([0.5, 0.5], ordered).condition({0: [0.25]}).mean, 0.2)
