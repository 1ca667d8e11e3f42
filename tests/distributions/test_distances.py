"""Distances between distributions, against mpmath and quadrature."""

import pickle

import mpmath
import numpy as np
import pytest
from scipy import integrate, stats

from gaussx import Gamma, Gaussian, Mixture, Uniform, VonMises, VonMisesFisher
from tests.distributions.examples import COV, JOINT, MEAN

FACTOR = np.linalg.cholesky(COV)
UNITS = np.array([[1e-4], [1], [1e3], [1e-2]])
FIRST = Gaussian(MEAN, cholesky=FACTOR)
PAIRS = {
    "dense": (FIRST, Gaussian(-MEAN, precision=COV)),
    "one-diagonal": (FIRST, Gaussian(MEAN, std=[1, 2, 3, 4])),
    "diagonal": (Gaussian(MEAN, std=2), Gaussian(-MEAN, std=[1, 2, 3, 4])),
    "close": (FIRST, Gaussian(MEAN, cholesky=FACTOR + 1e-6 * np.tri(4))),
    "units": (Gaussian(MEAN, cholesky=UNITS * FACTOR), Gaussian(MEAN, cholesky=UNITS * np.tri(4))),
    "huge": (Gaussian(MEAN, cholesky=1e120 * FACTOR), Gaussian(MEAN, cholesky=1e120 * np.tri(4))),
    "univariate": (Gaussian(1, std=2), Gaussian(-1, std=0.5)),
}
SINGULAR_PAIRS = {
    "one-singular": (FIRST, Gaussian(MEAN, cov=np.outer(MEAN, MEAN))),
    "both-singular": (
        Gaussian(MEAN, cov=FACTOR[:, :2] @ FACTOR[:, :2].T),
        Gaussian(MEAN, cov=FACTOR[:, 1:] @ FACTOR[:, 1:].T),
    ),
    "point": (FIRST, Gaussian(-MEAN, std=0)),
}


def to_mpmath(gaussian):
    factor = mpmath.matrix(np.atleast_2d(gaussian.cholesky).tolist())
    return mpmath.matrix(np.atleast_1d(gaussian.mean).tolist()), factor * factor.T


def compute_matrix_root(matrix):
    eigenvalues, vectors = mpmath.eigsy(matrix)
    return vectors * mpmath.diag([mpmath.sqrt(abs(value)) for value in eigenvalues]) * vectors.T


@pytest.mark.parametrize("name", PAIRS | SINGULAR_PAIRS)
@mpmath.workdps(80)
def test_wasserstein_distance_matches_mpmath(name):
    first, second = (PAIRS | SINGULAR_PAIRS)[name]
    (mean, cov), (other_mean, other_cov) = to_mpmath(first), to_mpmath(second)
    root = compute_matrix_root(cov)
    matrix = cov + other_cov - 2 * compute_matrix_root(root * other_cov * root)
    square = mpmath.norm(mean - other_mean) ** 2 + sum(matrix[j, j] for j in range(len(mean)))
    expected = pytest.approx(float(mpmath.sqrt(square)), rel=1e-9, abs=0)
    assert first.wasserstein_distance(second) == expected
    assert second.wasserstein_distance(first) == expected
    assert second.wasserstein_distance(second) == 0


@pytest.mark.parametrize("name", PAIRS)
@mpmath.workdps(300)
def test_bhattacharyya_distance_matches_mpmath(name):
    first, second = PAIRS[name]
    (mean, cov), (other_mean, other_cov) = to_mpmath(first), to_mpmath(second)
    average, offset = (cov + other_cov) / 2, mean - other_mean
    ratio = mpmath.det(average) / mpmath.sqrt(mpmath.det(cov) * mpmath.det(other_cov))
    expected = float((offset.T * average**-1 * offset)[0] / 8 + mpmath.log(ratio) / 2)
    assert first.bhattacharyya_distance(second) == pytest.approx(expected, rel=1e-11, abs=0)
    assert first.bhattacharyya_distance(first) == 0


def test_distances_match_their_defining_integrals():
    first, second = PAIRS["univariate"]
    overlap = integrate.quad(lambda x: np.sqrt(first.pdf(x) * second.pdf(x)), -20, 20)[0]
    assert first.bhattacharyya_distance(second) == pytest.approx(-np.log(overlap))
    cost = integrate.quad(lambda q: (first.ppf(q) - second.ppf(q)) ** 2, 0, 1)[0]
    assert first.wasserstein_distance(second) == pytest.approx(np.sqrt(cost))


def test_mixture_kl_divergence_has_its_standard_error():
    first = Mixture([0.3, 0.7], [Gaussian(-2, std=0.5), Gaussian(1, std=1)])
    second = Mixture([0.5, 0.5], [Gaussian(-1, std=2), Gaussian(3, std=1)])
    expected = integrate.quad(
        lambda x: first.pdf(x) * (first.logpdf(x) - second.logpdf(x)), -15, 15, points=[-2, 1]
    )[0]
    estimates = [first.kl_divergence(second, n=2000, rng=seed) for seed in range(200)]
    z_scores = [(estimate - expected) / estimate.standard_error for estimate in estimates]
    assert stats.kstest(z_scores, "norm").pvalue > 1e-5
    assert pickle.loads(pickle.dumps(estimates[0])).standard_error == estimates[0].standard_error
    assert first.kl_divergence(first) == 0
    assert first.kl_divergence(Gamma(2, rate=1)) == first.kl_divergence(Uniform(0, 1)) == np.inf


def test_distances_reject_incompatible_distributions():
    for method in FIRST.wasserstein_distance, FIRST.bhattacharyya_distance:
        with pytest.raises(ValueError, match=r"other must be a Gaussian with event_shape \(4,\)"):
            method(Gaussian([0, 0], std=1))
    with pytest.raises(ValueError, match="singular"):
        FIRST.bhattacharyya_distance(SINGULAR_PAIRS["point"][1])
    with pytest.raises(ValueError, match="on real values, not on a sphere"):
        JOINT["mixture"].kl_divergence(VonMisesFisher(MEAN, 1))
    with pytest.raises(ValueError, match="on angles of period 24"):
        Mixture([1], [VonMises(0, 1, 24)]).kl_divergence(VonMises(0, 1))
