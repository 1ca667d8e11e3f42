"""Hundreds of columns, and low-rank covariances."""

import pickle
import tracemalloc

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.decomposition import FactorAnalysis
from sklearn.metrics import adjusted_rand_score

import gaussx as gx
from tests.synthetic import make_spherical_clusters


def draw_factor_clusters(rng, n_rows, n_columns, n_components, rank, separation=1.0):
    labels = rng.integers(n_components, size=n_rows)
    loadings = rng.normal(size=(n_components, n_columns, rank))
    X = np.einsum("ndq,nq->nd", loadings[labels], rng.normal(size=(n_rows, rank)))
    X += separation * rng.normal(size=(n_components, n_columns))[labels] + rng.normal(size=X.shape)
    return X * rng.lognormal(0, 2, n_columns), labels


def create_low_rank_gaussian(rng, n_columns=7):
    mean, loadings = rng.normal(size=n_columns), rng.normal(size=(n_columns, 2))
    return gx.Gaussian(mean, loadings=loadings, noise_variances=rng.uniform(0.2, 2, n_columns))


@pytest.mark.parametrize("n_common_factors", [0, 4])
@pytest.mark.parametrize("covariance_type", ["full", "tied"])
def test_default_fit_finds_clusters_in_many_columns(rng, covariance_type, n_common_factors):
    labels = rng.integers(4, size=400)
    X = rng.normal(size=(400, 150)) + 0.8 * rng.normal(size=(4, 150))[labels]
    X += 1.5 * rng.normal(size=(400, n_common_factors)) @ rng.normal(size=(n_common_factors, 150))
    model = gx.GaussianMixture(4, covariance_type=covariance_type, random_state=0)
    assert adjusted_rand_score(labels, model.fit_predict(X)) > 0.97


@pytest.mark.parametrize(("n_components", "n_columns"), [(4, 100), (7, 150)])
def test_selection_skips_singular_models(n_components, n_columns, rng):
    centers = rng.choice([-1, 1], (n_components, n_columns))
    X, labels = make_spherical_clusters(rng, rng.integers(12, 19, n_components), centers)
    assert len(X) < n_columns
    selection = gx.select_mixture(X, range(1, n_components + 2), random_state=0)
    assert selection.best.n_components == n_components
    assert adjusted_rand_score(labels, selection.best.predict(X)) == 1
    assert all(row.covariance_type.endswith("I") for row in selection.table)


def test_low_rank_gaussian_matches_dense_one(rng):
    gaussian, points = create_low_rank_gaussian(rng), rng.normal(size=(20, 7))
    covariance = gaussian.loadings @ gaussian.loadings.T + np.diag(gaussian.noise_variances)
    reference = stats.multivariate_normal(gaussian.mean, covariance)
    dense = gx.Gaussian(gaussian.mean, cov=covariance)
    assert_allclose(gaussian.logpdf(points), reference.logpdf(points))
    assert_allclose(gaussian.entropy(), reference.entropy())
    assert_allclose(gaussian.mahalanobis(points), dense.mahalanobis(points))
    assert_allclose(gaussian.std, dense.std)
    scores = np.linalg.solve(covariance, (points - gaussian.mean).T).T @ gaussian.loadings
    assert_allclose(gaussian.transform(points), scores)
    assert_allclose(np.cov(gaussian.sample(100_000, rng).T), covariance, atol=0.2)
    points[::2, :3] = np.nan
    assert_allclose(*(each.logpdf(points, marginalize=True) for each in (gaussian, dense)))
    assert "_kernel" not in vars(gaussian)
    assert_allclose(gaussian.cov, covariance)
    assert gaussian.kl_divergence(dense) == pytest.approx(0, abs=1e-12)


def test_low_rank_mixture_keeps_its_form_in_marginals_and_conditionals(rng):
    components = [create_low_rank_gaussian(rng) for _ in range(2)]
    mixture = gx.distributions.LowRankMixture([0.3, 0.7], components)
    dense = gx.Mixture([0.3, 0.7], [gx.Gaussian(c.mean, cov=c.cov) for c in components])
    points = rng.normal(size=(10, 4))
    for derive in (lambda d: d.marginal([5, 0, 1, 2]), lambda d: d.condition({1: 0.5, 4: 2, 6: 0})):
        assert derive(mixture).components[0].loadings.shape == (4, 2)
        assert_allclose(derive(mixture).logpdf(points), derive(dense).logpdf(points))
    assert_allclose(mixture.marginal(3).cdf(points), dense.marginal(3).cdf(points))
    assert_allclose(mixture.cov, dense.cov)


def test_factor_analysis_reaches_likelihood_of_scikit_learn(rng):
    X = draw_factor_clusters(rng, 500, 20, 1, 3)[0]
    X /= X.std(axis=0)
    expected = FactorAnalysis(3, tol=1e-6, svd_method="lapack").fit(X).score(X)
    fit = gx.Gaussian.fit(X, covariance_type="low_rank", rank=3)
    assert fit.logpdf(X).mean() == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(("n_columns", "rank"), [(20, 2), (80, 5)])
def test_low_rank_mixture_recovers_clusters_and_rank(rng, n_columns, rank):
    X, labels = draw_factor_clusters(rng, 1200, n_columns, 3, rank, 2)
    model = gx.GaussianMixture(3, covariance_type="low_rank", random_state=0).fit(X)
    assert adjusted_rand_score(labels, model.predict(X)) > 0.98
    assert model.loadings_.shape == (3, n_columns, rank)
    assert model.transform(X).shape == (1200, rank)
    assert model.lower_bound_ == pytest.approx(model.score(X))
    assert f"{rank} factors" in model.summary()


def test_selection_prefers_low_rank_where_it_is_true(rng):
    X = draw_factor_clusters(rng, 500, 25, 2, 2, 2)[0]
    selection = gx.select_mixture(X, range(1, 4), ["diag", "full", "low_rank"], random_state=0)
    assert selection.table[0][:2] == ("low_rank", 2)
    assert selection.best.bic(X) == pytest.approx(selection.table[0].score)
    assert selection.get_model("low_rank", 1).loadings_.shape[0] == 1


def test_low_rank_fit_agrees_across_containers_threads_and_files(rng, tmp_path):
    X, weights = draw_factor_clusters(rng, 300, 12, 2, 2, 2)[0], rng.uniform(0.5, 2, 300)
    model = gx.GaussianMixture(2, covariance_type="low_rank", rank=2, random_state=0)
    with gx.threads(1):
        expected = model.fit(X, sample_weight=weights).score_samples(X)
    for table in (pd.DataFrame(X), np.array_split(X, 3), da.from_array(X, (100, 12))):
        assert_allclose(model.fit(table, sample_weight=weights).score_samples(X), expected, 1e-6)
    gx.save(model, tmp_path / "model.json")
    for restored in (gx.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(model))):
        assert_array_equal(restored.score_samples(X), model.score_samples(X))
        assert_array_equal(restored.sample(3, 0)[0], model.sample(3, 0)[0])


def test_low_rank_fit_forms_no_square_array(rng):
    X = draw_factor_clusters(rng, 40, 12_000, 2, 2)[0]
    tracemalloc.start()
    model = gx.GaussianMixture(2, covariance_type="low_rank", rank=2, random_state=0).fit(X)
    assert model.means_.shape == model.sample(2)[0].shape
    assert model.bic(X) < np.inf
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 12_000**2 / 4


def test_low_rank_refuses_what_it_cannot_fit():
    X, model = gx.datasets.faithful(), gx.GaussianMixture(covariance_type="low_rank")
    with pytest.raises(ValueError, match="but not partial_fit"):
        model.partial_fit(X)
    with pytest.raises(ValueError, match="rank=2 needs more than 2 column"):
        model.set_params(rank=2).fit(X)
    with pytest.raises(ValueError, match="noise=True"):
        model.set_params(noise=True).fit(X)


def test_selection_finds_clusters_with_diagonal_structures_in_many_columns(rng):
    labels = rng.integers(5, size=300)
    X = rng.normal(size=(300, 200)) + 0.6 * rng.normal(size=(5, 200))[labels]
    selection = gx.select_mixture(X * rng.lognormal(0, 1, 200), random_state=0)
    assert selection.table[0][:2] == ("EEI", 5)
    assert {row.covariance_type for row in selection.table} >= {"EII", "VVI"}
