"""`Gaussian.fit` with shrinkage."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gaussx as gx


def generate_data(n_rows, n_columns, seed=0):
    cov = 0.5 ** np.abs(np.subtract.outer(range(n_columns), range(n_columns)))
    return np.random.default_rng(seed).multivariate_normal(np.zeros(n_columns), cov, n_rows), cov


@pytest.mark.parametrize("covariance_type", ["full", "diag", "spherical"])
@pytest.mark.parametrize("mean", [None, 0])
def test_auto_shrinkage_is_zero_at_11_rows_per_column(covariance_type, mean):
    X = generate_data(55, 5)[0]
    unshrunk = gx.Gaussian.fit(X, None, covariance_type, 0, mean)
    assert_allclose(
        gx.Gaussian.fit(X, None, covariance_type, 0, mean, shrinkage="auto").cov,
        unshrunk.cov,
        1e-12,
    )


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("n_rows", [15, 30])
def test_auto_shrinkage_fits_with_no_more_rows_than_columns(n_rows, seed):
    X, cov = generate_data(n_rows, 30, seed)
    fitted, true_gaussian = gx.Gaussian.fit(X, shrinkage="auto"), gx.Gaussian(np.zeros(30), cov=cov)
    diagonal = gx.Gaussian.fit(X, covariance_type="diag")
    assert true_gaussian.kl_divergence(fitted) < true_gaussian.kl_divergence(diagonal)
    units = np.geomspace(1e-3, 1e3, 30)
    assert_allclose(gx.Gaussian.fit(X * units, shrinkage="auto").std, fitted.std * units)
    with pytest.raises(ValueError, match="shrinkage='auto'"):
        gx.Gaussian.fit(X)


def test_numeric_shrinkage_is_diagonal_weight_in_rows():
    X = generate_data(60, 3)[0]
    cov = np.cov(X.T, ddof=0)
    # Estimating the mean uses one of the 60 degrees of freedom.
    expected = (59 * cov + 20 * np.diag(cov.diagonal())) / 79
    assert_allclose(gx.Gaussian.fit(X, shrinkage=20).cov, expected)
