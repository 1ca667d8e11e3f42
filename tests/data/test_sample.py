"""Column profiles, subsampling and the standardized space for k-means."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gaussx._core.simd import Components, Rows
from gaussx._data import sampling
from gaussx._data.profile import profile_source
from gaussx._data.sample import Sample
from gaussx._data.source_factory import open_source
from gaussx._data.sources import ArraySource
from gaussx._data.space import create_partition, create_space
from tests.synthetic import make_clusters, make_spherical_clusters

parametrize_seeds = pytest.mark.parametrize("seed", range(3))


def create_sample(X, weights=None, target_rows=1000, n_clusters=0, seed=0):
    return Sample(*profile_source(open_source(X, weights)), target_rows, n_clusters, seed)


def create_block_source(X, weights=None, labels=None):
    return ArraySource(Rows(X, weights, labels), block_cells=700)


@pytest.mark.parametrize("missing_fraction", [0, 0.4])
def test_profile_uses_observed_values(missing_fraction):
    rng = np.random.default_rng(0)
    X, weights = rng.normal([0, 1e6, -3], [1, 2, 1e-3], (900, 3)), rng.integers(4, size=900) * 1.0
    X[rng.random(X.shape) < missing_fraction] = np.nan
    profile = profile_source(create_block_source(X, weights))[1]
    repeated = X.repeat(weights.astype(int), axis=0)
    observed = ~np.isnan(X).all(axis=1)
    assert profile.n_rows == np.count_nonzero(weights[observed])
    assert (profile.total_weight, profile.weights_are_counts) == (weights[observed].sum(), True)
    assert_allclose(profile.means, np.nanmean(repeated, axis=0), rtol=1e-12)
    assert_allclose(profile.variances, np.nanvar(repeated, axis=0), rtol=1e-9)


def test_profile_scales_relative_weights_to_effective_sample_size():
    weights = np.random.default_rng(0).uniform(100, 900, 300)
    source, profile = profile_source(open_source(make_clusters(n_rows=300)[0], weights))
    assert not profile.weights_are_counts
    assert_allclose(profile.total_weight, weights.sum() ** 2 / (weights @ weights))
    assert_allclose(sampling.read_all_rows(source).weights, weights * profile.weight_factor)


@pytest.mark.parametrize(
    ("index", "value", "message"),
    [((801, 2), np.inf, "row 801"), (np.s_[:, 1], np.nan, "Every value"), (5, 1e200, "overflows")],
)
def test_profile_reports_invalid_values(index, value, message):
    X = make_clusters()[0]
    X[index] = value
    with pytest.raises(ValueError, match=message):
        profile_source(create_block_source(X))


def test_sample_is_invariant_to_row_order_and_counts():
    rng, X = np.random.default_rng(0), make_clusters(n_rows=100)[0]
    counts = rng.integers(1, 5, 100)
    repeated = create_sample(rng.permutation(X.repeat(counts, axis=0)))
    counted = create_sample(X, counts)
    order = X[:, 0].argsort()
    for sample in repeated, counted:
        assert sample.is_full_data
        assert_array_equal(sample.rows.values, X[order])
        assert_array_equal([sample.rows.weights, sample.repeats], [counts[order]] * 2)
    assert_array_equal(repeated.scales, counted.scales)


@parametrize_seeds
@pytest.mark.parametrize("weighted", [False, True])
def test_draw_rows_is_unbiased_on_sorted_source(seed, weighted):
    x = np.linspace(0, 1, 40_000)[:, None]
    weights = 0.01 + x[:, 0] ** 3 if weighted else None
    source, profile = profile_source(create_block_source(x, weights))
    subsample = sampling.draw_rows(source, profile, 2500, seed)
    # Each bound is five standard errors or more.
    assert subsample.n_rows == pytest.approx(2500, rel=0.1)
    assert subsample.weights.sum() == pytest.approx(profile.total_weight, rel=0.15)
    mean = np.average(subsample.values, 0, subsample.weights)
    assert_allclose(mean, np.average(x, 0, weights), atol=0.03)


def test_outlier_rows_replace_low_density_subsample_rows():
    X = np.random.default_rng(0).normal(size=(3000, 2))
    model = Components([1.0], np.zeros((1, 2)), np.ones((1, 2)))
    outliers = sampling.OutlierRows(create_block_source(X), model, 25)
    order = np.square(X).sum(axis=1).argsort()
    assert_array_equal(np.sort(outliers.rows.values[:, 0]), np.sort(X[order[-25:], 0]))
    joined = outliers.merge_into(Rows(X[order[::10]], np.full(300, 10.0)))
    assert_array_equal(np.sort(joined.weights), [1] * 25 + [10] * 298)


def test_rare_labels_and_values_are_selected_from_all_blocks():
    X, labels = np.zeros((5000, 1)), np.full(5000, -1, np.int64)
    X[[1700, 4999], 0], labels[:2000], labels[4999] = [4, 9], 0, 2
    selected = sampling.select_labeled_rows(create_block_source(X, labels=labels), 3)
    assert_array_equal(selected.labels, [0, 0, 0, 2])
    assert_array_equal(
        sampling.select_distinct_rows(create_block_source(X), 5).values[:, 0], [0, 4, 9]
    )


@parametrize_seeds
def test_sample_includes_all_rows_of_small_distant_cluster(seed):
    X, _ = make_spherical_clusters(
        np.random.default_rng(seed), [30_000, 30_000, 9], [[0, 0], [12, 0], [0, 15]]
    )
    sample = create_sample(X, n_clusters=3, seed=seed)
    assert sample.rows.n_rows < 1500
    assert_array_equal(sample.rows.weights[sample.rows.values[:, 1] > 8], np.ones(9))


def test_binning_preserves_mean_and_variance():
    x = np.random.default_rng(0).gamma(2, size=(50_000, 1))
    rows = create_sample(x).binned.source.rows
    assert rows.n_rows < len(x) / 10
    assert_allclose(rows.weights @ rows.values ** [0, 1, 2], np.sum(x ** [0, 1, 2], axis=0))


def test_sample_spaces_have_expected_scales():
    sample = create_sample(make_clusters()[0] * [1, 1e3, 1e-3])
    assert_allclose(sample.standardized.points.std(axis=0), 1)
    assert_allclose(np.cov(sample.whitened.points.T, bias=True), np.eye(3), atol=1e-8)
    ratios = sample.unscaled.points.std(axis=0) / sample.rows.values.std(axis=0)
    assert_allclose(ratios, ratios[0])


def test_space_imputes_missing_values_by_regression(rng):
    X = rng.normal(size=(2000, 1)) * [1, -3] + rng.normal(0, 0.01, (2000, 2))
    rows = Rows(np.where(np.arange(4000).reshape(-1, 2) % 7, X, np.nan), missing=True)
    space = create_space(rows, np.zeros(2), np.array([1.0, 3]))
    assert_allclose(space.points, X / [1, 3], atol=0.05)
    assert np.isnan(rows.values[0, 0])


@parametrize_seeds
def test_k_means_matches_partition_on_separated_clusters(seed):
    rng, units = np.random.default_rng(seed), np.array([1e-4, 1e4])
    X, y = make_spherical_clusters(rng, [50, 70, 90], [[0, 0], [200, 0], [0, 200]])
    space = create_space(Rows(X * units), np.zeros(2), units)
    clustering = space.run_k_means(3, 10, seed)
    means = clustering.means[clustering.weights.argsort()]
    assert_allclose(means, [X[y == k].mean(axis=0) * units for k in range(3)])
    moments = ArraySource(Rows(X * units)).compute_moments(
        create_partition(means, units), True, hard=True
    )
    assert_array_equal(moments.weights, [50, 70, 90])


def test_binning_splits_small_distant_cluster():
    rng = np.random.default_rng(0)
    x = np.append(rng.normal(size=100_000), rng.normal(9, 1, 100))[:, None]
    assert np.count_nonzero(create_sample(x, n_clusters=2).binned.source.rows.values > 6) >= 10
