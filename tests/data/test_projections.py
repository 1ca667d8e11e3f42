"""The metric of the projected start."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from gaussx._core.simd import Rows
from gaussx._data.projections import project_on_clusters
from gaussx._data.space import create_space


def create_standardized_space(X, weights=None):
    mean = np.average(X, axis=0, weights=weights)
    stds = np.sqrt(np.average((X - mean) ** 2, axis=0, weights=weights))
    return create_space(Rows(X, weights), mean, np.where(stds > 0, stds, 1))


@pytest.mark.parametrize("n_rows", [1, 300, 5000])
def test_gaussian_noise_has_no_clustered_direction(n_rows):
    X = np.random.default_rng(0).normal(size=(n_rows, 10))
    X[:, 8], X[:, 9] = X[:, 0] + X[:, 1], 3
    assert project_on_clusters(create_standardized_space(X), rotates=True) is None


@pytest.mark.parametrize("is_weighted", [False, True])
def test_clustered_column_dominates_metric(is_weighted):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1000, 20))
    X[::2, 7] += 10
    weights = rng.uniform(1, 2, 1000) if is_weighted else None
    points = project_on_clusters(create_standardized_space(X, weights), rotates=False).points
    assert_allclose(np.corrcoef(points[:, 0], X[:, 7])[0, 1], 1)
    assert points[:, 0].var() > 10 * points[:, 1:].var(axis=0).sum()
