"""Clusters with few rows relative to the number of columns."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gaussx as gx
from tests import real_data
from tests.synthetic import assert_fit_recovers_groups, make_spherical_clusters, stack_groups

parametrize_seed = pytest.mark.parametrize("seed", range(3))


@parametrize_seed
def test_fit_recovers_distant_cluster_too_small_for_full_covariance(seed):
    X, y = make_spherical_clusters(
        np.random.default_rng(seed), [35, 7, 40], np.outer([0, -25, 9], np.ones(12))
    )
    assert_fit_recovers_groups(X, y, gx.GaussianMixture, seed)


@parametrize_seed
def test_fit_recovers_cluster_with_fewer_rows_than_columns(seed):
    rng = np.random.default_rng(seed)
    X, y = make_spherical_clusters(rng, [250, 35, 350, 180], rng.normal(0, 1.1, (4, 56)))
    assert_fit_recovers_groups(X, y, gx.GaussianMixture, seed)


@parametrize_seed
def test_fit_recovers_clusters_of_high_dimensional_unit_vectors(seed):
    rng = np.random.default_rng(seed)
    X, y = make_spherical_clusters(rng, [90, 220, 130, 160], rng.normal(size=(4, 192)))
    assert_fit_recovers_groups(X / np.linalg.norm(X, axis=1)[:, None], y, gx.GaussianMixture, seed)


def test_fit_rarely_collapses_on_small_overlapping_clusters():
    n_collapsed = 0
    for seed in range(100):
        X, _ = make_spherical_clusters(np.random.default_rng(seed), [80, 100], [5, 7.2])
        stds = np.sqrt(gx.GaussianMixture(2, random_state=seed).fit(X).covariances_)
        n_collapsed += stds.max() > 5 * stds.min()
    assert n_collapsed <= 5


@parametrize_seed
@pytest.mark.parametrize("rows_per_class", [6, 15, 16, 17, 18, 25, 50])
def test_classifier_stays_accurate_when_class_rows_equal_columns(seed, rows_per_class):
    rng, centers = np.random.default_rng(seed), 6 * np.eye(4, 16)
    centers = centers @ np.linalg.qr(rng.normal(size=(16, 16)))[0]
    model = gx.MixtureClassifier(random_state=seed).fit(
        *make_spherical_clusters(rng, [rows_per_class] * 4, centers)
    )
    assert model.score(*make_spherical_clusters(rng, [300] * 4, centers)) > 0.95


@parametrize_seed
def test_tied_classifier_has_linear_log_odds(seed):
    rng = np.random.default_rng(seed)
    X, y = stack_groups(*(rng.normal(k, 1 + k, (100 + 50 * k, 3)) for k in range(3)))
    model = gx.MixtureClassifier(1, covariance_type="tied", shrinkage=0).fit(X, y)
    endpoints = rng.normal(0, 3, (2, 20, 3))
    first, last, middle = (
        np.diff(model.predict_log_proba(points)) for points in (*endpoints, endpoints.mean(axis=0))
    )
    assert np.ptp(middle) > 1
    assert_allclose(middle, (first + last) / 2, atol=1e-9)


@pytest.mark.parametrize("seed", range(4))
def test_shrinkage_leaves_student_t_components_more_rows_than_columns(seed):
    X = real_data.load_table("DAAG/ais", "rcc wcc hc hg ferr bmi ssf pcBfat lbm ht wt")
    model = gx.StudentTMixture(3, random_state=seed).fit(X)
    assert model.weights_.min() * len(X) > X.shape[1]


def test_shrinkage_is_independent_of_chunking_of_low_weight_rows():
    rng = np.random.default_rng(0)
    X, weights = rng.normal(size=(61, 10)), np.append(rng.uniform(0.9, 1.1, 60), 1e-6)
    unchunked = gx.GaussianMixture().fit(X, sample_weight=weights)
    chunked = gx.GaussianMixture().fit(np.split(X, [60]), sample_weight=weights)
    assert unchunked.shrinkage_ > 0.1
    assert chunked.shrinkage_ == pytest.approx(unchunked.shrinkage_, rel=0.05)


@parametrize_seed
@pytest.mark.parametrize("params", [{}, {"shrinkage": "auto"}])
def test_variational_warning_recommends_a_remedy_that_works(seed, params):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rng.integers(7, 14), rng.integers(20, 40)))
    with pytest.warns(gx.DegenerateFitWarning, match="Use shrinkage > 0") as caught:
        gx.BayesianGaussianMixture(2, random_state=0, **params).fit(X)
    assert all("'auto'" not in str(warning.message) for warning in caught)
    assert not gx.BayesianGaussianMixture(2, shrinkage=5, random_state=0).fit(X).degenerate_
