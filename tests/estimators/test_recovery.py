"""Rates of recovery over generated families of problems, which allow an occasional failure."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.metrics import adjusted_rand_score

import gaussx as gx
from benchmarks import recovery
from tests.synthetic import assert_recovers_groups, make_spherical_clusters, stack_groups


@pytest.mark.filterwarnings("ignore::gaussx.DegenerateFitWarning")
@pytest.mark.parametrize("scenario", recovery.SCENARIOS)
def test_default_fit_recovers_generated_mixtures(scenario):
    assert sum(recovery.is_recovered(gx.GaussianMixture, scenario, s) for s in range(10)) >= 8


@pytest.mark.parametrize("missing_fraction", [0, 0.02])
def test_fit_finds_clusters_in_two_of_many_columns(missing_fraction, rng):
    angles = rng.uniform(0, np.pi) + np.arange(5) * 2 * np.pi / 5
    centers = np.zeros((5, 36))
    centers[:, rng.choice(36, 2, replace=False)] = 10 * np.c_[np.cos(angles), np.sin(angles)]
    X, labels = make_spherical_clusters(rng, rng.integers(350, 450, 5), centers)
    X[rng.random(X.shape) < missing_fraction] = np.nan
    assert_recovers_groups(gx.GaussianMixture(5, random_state=0).fit_predict(X), labels, 0.96)


def test_fit_finds_compact_cluster_with_error_bars():
    recovered_count = 0
    for rng in map(np.random.default_rng, range(6)):
        center = rng.uniform(-1.5, 1.5, 3)
        values = np.r_[rng.normal(0, [2, 3, 5], (12_000, 3)), rng.normal(center, 0.05, (120, 3))]
        errors = rng.gamma(2, 0.05, values.shape)
        model = gx.GaussianMixture(2, random_state=0).fit(rng.normal(values, errors), errors=errors)
        recovered_count += np.abs(model.means_[model.weights_.argmin()] - center).max() < 0.05
    # The search misses the cluster in about 7% of the samples.
    assert recovered_count >= 4


@pytest.mark.parametrize("seed", range(2))
def test_more_starts_keep_compact_cluster_in_skewed_background(seed):
    rng = np.random.default_rng(seed)
    center = rng.uniform(3, 5, 2)
    values = np.r_[rng.gamma(3, 1.5, (2400, 2)), rng.normal(center, 0.03, (100, 2))]
    errors = rng.uniform(0.01, 0.1, values.shape)
    X, log_likelihoods = rng.normal(values, errors), []
    for n_init in ("auto", 16):
        model = gx.GaussianMixture(3, n_init=n_init, random_state=seed).fit(X, errors=errors)
        assert np.linalg.norm(model.means_ - center, axis=1).min() < 0.05
        log_likelihoods.append(len(X) * model.score(X, errors=errors))
    assert log_likelihoods[1] > log_likelihoods[0] - 10


@pytest.mark.parametrize("background_std", [0.2, 6, 150])
def test_selection_finds_compact_cluster(background_std, rng, seed):
    # The cluster has 0.9% of the rows, and its standard deviation is 1/250 of the background's.
    center = rng.uniform(-1, 1)
    x = background_std * stack_groups(rng.normal(size=33_000), rng.normal(center, 0.004, 300))[0]
    best = gx.select_mixture(x, range(1, 5), random_state=seed).best
    assert best.n_components == 2
    assert best.means_[best.weights_.argmin()] / background_std == pytest.approx(center, abs=0.004)


@pytest.mark.parametrize("seed", range(2))
def test_selection_reaches_bic_of_true_parameters_with_compact_cluster(seed):
    rng = np.random.default_rng(seed)
    weights, means, stds = [0.985, 0.015], np.array([3, rng.uniform(2, 4)]), np.array([2, 0.01])
    labels = rng.choice(2, 40_000, p=weights)
    x = rng.normal(means[labels], stds[labels])
    log_likelihood = np.log(stats.norm.pdf(x[:, None], means, stds) @ weights).sum()
    best = gx.select_mixture(x, range(1, 4), random_state=seed).best
    assert best.bic(x[:, None]) < 5 * np.log(len(x)) - 2 * log_likelihood + 1


@pytest.mark.parametrize("n_columns", [70, 100])
def test_unshrunk_fit_separates_distant_clusters_in_many_columns(n_columns, rng, seed):
    offset = rng.uniform(8, 16, n_columns) * rng.choice([-1, 1], n_columns)
    row_counts = rng.integers(2.2 * n_columns, 2.8 * n_columns, 2)
    X, labels = make_spherical_clusters(rng, row_counts, [offset, 2 * offset])
    model = gx.GaussianMixture(2, shrinkage=0, random_state=seed)
    assert_recovers_groups(model.fit_predict(X), labels, min_fraction=1)


def test_fit_does_not_mix_clusters_with_fewer_rows_than_columns(rng, seed):
    X, labels = make_spherical_clusters(rng, rng.integers(16, 26, 5), rng.normal(0, 4, (5, 170)))
    # A random walk along the columns adds noise whose variance is concentrated in few directions.
    X += 0.3 * rng.normal(size=X.shape).cumsum(axis=1)
    model = gx.GaussianMixture(5, random_state=seed)
    assert_recovers_groups(model.fit_predict(X), labels, min_fraction=1)


@pytest.mark.parametrize("seed", range(2))
def test_search_matches_held_out_score_of_single_start_on_wide_unit_vectors(seed):
    rng, labels = np.random.default_rng(seed), np.arange(160) % 4
    X = rng.normal(size=(4, 100))[labels] + 0.3 * rng.normal(size=(160, 100))
    X += 0.2 * rng.standard_t(5, (160, 12)) @ rng.normal(size=(12, 100))
    train, held_out = np.split(X / np.linalg.norm(X, axis=1, keepdims=True), [80])
    searched, single = (
        gx.GaussianMixture(4, n_init=n_init, random_state=seed).fit(train) for n_init in ("auto", 1)
    )
    assert adjusted_rand_score(labels[80:], searched.predict(held_out)) > 0.9
    assert searched.score(held_out) > single.score(held_out) - 1


@pytest.mark.parametrize("shape", [(2, 5), (4, 3), (2, 2, 2)], ids=str)
def test_variational_fit_keeps_grid_of_clusters_apart(shape, rng, seed):
    nodes = np.array(list(np.ndindex(shape)))
    centers = 14 * nodes + rng.uniform(-0.5, 0.5, nodes.shape)
    X, labels = make_spherical_clusters(rng, rng.integers(24, 36, len(nodes)), centers)
    model = gx.BayesianGaussianMixture(len(nodes) + 1, random_state=seed)
    assert_recovers_groups(model.fit_predict(X), labels, min_fraction=1)


@pytest.mark.parametrize(("seed", "true_count", "n_columns"), [(0, 1, 2), (1, 2, 1), (2, 3, 1)])
def test_held_out_selection_takes_smallest_model_within_noise(seed, true_count, n_columns):
    rng = np.random.default_rng(seed)

    def select_count():
        centers = rng.uniform(7, 10, (true_count, n_columns)).cumsum(axis=0) / np.sqrt(n_columns)
        X = make_spherical_clusters(rng, rng.integers(200, 350, true_count), centers)[0]
        candidates = range(1, true_count + 4)
        selection = gx.select_mixture(X, candidates, "VVV", criterion="heldout", random_state=rng)
        return selection.best.n_components

    excess_counts = np.array([select_count() for _ in range(12)]) - true_count
    assert excess_counts.min() == 0
    assert np.count_nonzero(excess_counts) <= 2


@pytest.mark.parametrize("total_weight", [1e-7, 1, 54_321.5])
def test_partial_fit_counts_unweighted_rows_like_earlier_weighted_rows(total_weight, rng):
    centers = np.array([[0, 0, 0], [25, -25, 40]])
    X, labels = make_spherical_clusters(rng, rng.integers(100, 200, 2), centers)
    batch, batch_labels = make_spherical_clusters(rng, rng.integers(5, 25, 2), centers + 0.5)
    model = gx.GaussianMixture(2, random_state=0)
    model.fit(X, sample_weight=np.full(len(X), total_weight / len(X))).partial_fit(batch)
    # The clusters do not overlap, so the result has the unweighted moments of all rows.
    rows, labels = np.r_[X, batch], np.r_[labels, batch_labels]
    assert_allclose(model.weights_, np.bincount(labels) / len(rows), rtol=1e-9)
    assert_allclose(model.means_, [rows[labels == k].mean(axis=0) for k in (0, 1)], atol=1e-9)
