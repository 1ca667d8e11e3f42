"""Generated families for the results that derive from a fit."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import gaussx as gx
from tests import plain_em
from tests.synthetic import make_spherical_clusters

FAITHFUL = gx.datasets.faithful()


@pytest.mark.parametrize(("seed", "n_columns", "labeled_fraction"), [(0, 1, 0.6), (1, 2, 0.35)])
def test_bootstrap_with_known_labels_matches_independent_refits(seed, n_columns, labeled_fraction):
    rng = np.random.default_rng(seed)
    centers = np.outer([1.2, 0], np.ones(n_columns))
    X, labels = make_spherical_clusters(rng, [130, 190], centers)
    labels[rng.random(len(X)) > labeled_fraction] = -1
    model = gx.GaussianMixture(2, random_state=0).fit(X, labels=labels)
    actual = gx.bootstrap(model, X, 400, 0, labels=labels).standard_errors.means

    # The reference runs NumPy EM with multinomial row counts as weights.
    is_allowed = (labels[:, None] == [0, 1]) | (labels[:, None] < 0)

    def estimate_means(counts):
        parameters = model.weights_, model.means_, model.covariances_
        for _ in range(20):
            joint = np.exp(plain_em.compute_log_joint(X, parameters)) * is_allowed
            responsibilities = joint * (counts / joint.sum(axis=1))[:, None]
            parameters = plain_em.estimate_parameters(plain_em.compute_moments(X, responsibilities))
        return parameters[1]

    resampled_counts = rng.multinomial(len(X), np.full(len(X), 1 / len(X)), 120)
    assert_allclose(actual, np.std(list(map(estimate_means, resampled_counts)), axis=0), rtol=0.3)


def test_bootstrap_requires_the_labels_of_the_fit():
    model = gx.GaussianMixture(2, random_state=0).fit(FAITHFUL, labels=FAITHFUL[:, 0] > 3)
    with pytest.raises(ValueError, match="Pass the same labels"):
        gx.bootstrap(model, FAITHFUL)
    assert gx.bootstrap(model.fit(FAITHFUL), FAITHFUL, 5, 0).n_resamples == 5


@pytest.mark.parametrize("scale", [1e80, 1e-90])
def test_bootstrap_standard_errors_scale_with_the_data(scale):
    expected, actual = (
        gx.bootstrap(gx.GaussianMixture(2, random_state=0).fit(X), X, 20, 0).standard_errors
        for X in (FAITHFUL, FAITHFUL * scale)
    )
    assert_allclose(actual.covariances / scale**2, expected.covariances, rtol=0.05)


@pytest.mark.parametrize("seed", range(6))
def test_bootstrap_variance_errors_match_formula_at_extreme_scales(seed):
    rng = np.random.default_rng(seed)
    scale, row_counts = 10 ** ((-1) ** seed * rng.uniform(80, 95)), rng.integers(150, 300, 2)
    X, labels = make_spherical_clusters(rng, row_counts, np.outer([0, 20], np.ones(1 + seed % 3)))
    model = gx.GaussianMixture(2, shrinkage=0, random_state=0).fit(scale * X)
    errors = gx.bootstrap(model, scale * X, 200, 0).standard_errors.covariances / scale**2
    blocks = X[labels == 0], X[labels == 1]
    expected = [stats.sem((block - block.mean(axis=0)) ** 2) for block in blocks]
    # With 200 resamples, a standard error has a relative error of 0.05.
    assert_allclose(errors.diagonal(axis1=1, axis2=2), expected, rtol=0.25)


def test_bootstrap_of_gaussian_matches_asymptotic_errors():
    X = pd.DataFrame(np.random.default_rng(0).normal(0, [1, 5], (2000, 2)), columns=["a", "b"])
    fit = gx.Gaussian.fit(X)
    result = pickle.loads(pickle.dumps(gx.bootstrap(fit, X, 400, 0)))
    assert_allclose(result.standard_errors.mean, fit.std / np.sqrt(2000), rtol=0.15)
    assert_allclose(result.standard_errors.std, fit.std / np.sqrt(4000), rtol=0.15)
    assert result.to_frame()["parameter"].tolist() == ["mean"] * 2 + ["std"] * 2 + ["cov"] * 3
    assert result.distributions[0].names == ("a", "b")
    assert "cov[a, b]" in repr(result)


def test_bootstrap_of_von_mises_keeps_period_and_unwraps_mean():
    hours = gx.VonMises(0, 4, period=24).sample(1000, rng=0) % 24
    fit = gx.VonMises.fit(hours, period=24)
    resultant = special.i1(fit.kappa) / special.i0(fit.kappa)
    expected = 24 / (2 * np.pi) / np.sqrt(1000 * fit.kappa * resultant)
    assert_allclose(gx.bootstrap(fit, hours, 400, 0).standard_errors.mean, expected, rtol=0.15)


def test_bootstrap_of_student_t_passes_fit_options():
    x = np.random.default_rng(0).standard_t(4, 1000)
    fit = gx.StudentT.fit(x, df=4)
    errors = gx.bootstrap(fit, x, 300, 0, df=4).standard_errors
    assert errors.df == 0
    assert_allclose(errors.loc, fit.scale * np.sqrt(7 / 5 / 1000), rtol=0.2)


def test_bootstrap_of_histogram_resamples_its_counts():
    x = np.random.default_rng(0).normal(size=5000)
    bins = gx.Intervals.from_histogram(np.histogram(x, 30))
    errors = gx.bootstrap(gx.Gaussian.fit(bins), bins, 300, 0).standard_errors
    assert_allclose(errors.mean, stats.sem(x), rtol=0.2)


def test_bootstrap_warns_if_distribution_is_not_the_fit():
    x = np.abs(np.random.default_rng(0).normal(1, 1, 500))
    with pytest.warns(gx.ConvergenceWarning, match="not the fit of X"):
        gx.bootstrap(gx.Gaussian.fit(x, support=(0, np.inf)), x, 20, 0)
    with pytest.raises(TypeError, match="has a fit method"):
        gx.bootstrap(gx.Uniform(0, 1), x)
    with pytest.raises(ValueError, match="too few distinct rows for a bootstrap"):
        gx.bootstrap(gx.Gaussian.fit(x[:2]), x[:2], 50, 0)


@pytest.mark.parametrize("seed", range(4))
def test_likelihood_ratio_statistic_is_independent_of_seed(seed):
    rng = np.random.default_rng(seed)
    n_components = 1 + seed % 2
    X = rng.normal(size=(150, rng.integers(1, 5))) + 5 * rng.integers(n_components, size=(150, 1))
    estimator = gx.GaussianMixture(n_components)
    assert len({gx.likelihood_ratio_test(estimator, X, 1, s).statistic for s in range(3)}) == 1


def test_likelihood_ratio_treats_counts_as_repeated_rows(rng):
    levels = np.arange(60.0)[:, None]
    probabilities = stats.binom.pmf(levels, 59, [0.3, 0.65]) @ [0.45, 0.55]
    counts = rng.multinomial(350, probabilities)
    null_model = gx.GaussianMixture(covariance_type="tied")
    weighted, repeated = (
        gx.likelihood_ratio_test(null_model, rows, 24, 0, weights)
        for rows, weights in [(levels, counts), (levels.repeat(counts, axis=0), None)]
    )
    assert_allclose(weighted.statistic, repeated.statistic, rtol=1e-6)
    assert_allclose(weighted.null_statistics, repeated.null_statistics, atol=0.05)


@pytest.mark.parametrize("seed", range(4))
def test_likelihood_ratio_of_frequency_table_matches_closed_form(seed):
    rng = np.random.default_rng(seed)
    blocks = [
        rng.normal(mean, 4, rng.integers(80, 200)).round() for mean in (0, rng.uniform(60, 90))
    ]
    x, row_counts = np.concatenate(blocks), np.array([len(block) for block in blocks])
    values, counts = np.unique(x[:, None], axis=0, return_counts=True)
    estimator = gx.GaussianMixture(covariance_type="tied", shrinkage=0)
    result = gx.likelihood_ratio_test(estimator, values, 9, seed, sample_weight=counts)
    # The blocks do not overlap, so the alternative has their weights, means and pooled variance.
    weights = row_counts / len(x)
    pooled_variance = weights @ [block.var() for block in blocks]
    expected = len(x) * (np.log(x.var() / pooled_variance) - 2 * stats.entropy(weights))
    assert_allclose(result.statistic, expected, rtol=1e-6)
    assert result.p_value == 0.1


def test_likelihood_ratio_with_relative_weights_has_uniform_p_values():
    p_values = []
    for rng in map(np.random.default_rng, range(60)):
        X, weights = rng.normal(size=(150, 1)), rng.lognormal(0, 0.7, 150)
        p_values.append(gx.likelihood_ratio_test(gx.GaussianMixture(), X, 9, rng, weights).p_value)
    assert stats.binomtest(int(np.sum(np.array(p_values) <= 0.5)), 60).pvalue > 1e-3


def draw_unimodal_cluster(rng, shape_index, n_rows):
    """Draw a cluster of unit scale that may need several Gaussian components."""
    x, y = rng.normal(size=(2, n_rows))
    return [
        np.c_[x, y],
        np.c_[rng.uniform(-2, 2, n_rows), y],
        np.c_[rng.gamma(4, 0.5, n_rows) - 2, y],
        np.c_[x, 0.4 * (y + x * x - 1)],
    ][shape_index % 4]


def create_bridged_model(rng):
    """Return two clear modes, and a light, wide component between them."""
    distance, bridge_weight = rng.uniform(6, 9), rng.uniform(0.03, 0.1)
    weights = np.append((1 - bridge_weight) * rng.dirichlet([10, 10]), bridge_weight)
    means, stds = distance * np.array([0, 1, rng.uniform(0.3, 0.7)]), [1, 1, distance / 4]
    components = [gx.Gaussian([m, 0], std=[s, 1]) for m, s in zip(means, stds, strict=True)]
    return gx.GaussianMixture.from_distribution(gx.Mixture(weights, components))


def test_merging_keeps_bridged_modes_apart():
    counts = []
    for rng in map(np.random.default_rng, range(50)):
        model = create_bridged_model(rng)
        counts.append(gx.merge_components(model, model.sample(1000, rng)[0]).n_clusters)
    # The rate is 96%, since a heavy bridge beside a light mode leaves only a shallow valley.
    assert counts.count(2) >= 42


def test_merging_joins_the_components_of_one_mode():
    counts = []
    for seed in range(40):
        X = draw_unimodal_cluster(np.random.default_rng(seed), seed, 1500)
        model = gx.GaussianMixture(2 + seed // 10, n_init=1, random_state=0).fit(X)
        counts.append(gx.merge_components(model, X).n_clusters)
    assert counts.count(1) >= 37


@pytest.mark.parametrize("seed", range(4))
def test_merging_with_missing_cells_keeps_clusters_apart(seed):
    rng = np.random.default_rng(seed)
    n_clusters = rng.integers(2, 5)
    X = np.vstack(
        [draw_unimodal_cluster(rng, seed, 200) + np.array([30 * k, 0]) for k in range(n_clusters)]
    )
    X[rng.random(X.shape) < rng.uniform(0.05, 0.3)] = np.nan
    model = gx.GaussianMixture(n_clusters, random_state=0).fit(X)
    assert gx.merge_components(model, X).n_clusters == n_clusters


def test_merging_finds_both_modes_of_old_faithful():
    model = gx.GaussianMixture(3, random_state=0).fit(FAITHFUL)
    assert gx.merge_components(model, FAITHFUL).n_clusters == 2


def test_modes_memory_is_not_cubic_in_component_count():
    centers = 20.0 * np.array(list(np.ndindex(10, 10)))
    mixture = gx.Mixture(np.full(100, 1 / 100), [gx.Gaussian(c, std=1) for c in centers])
    tracemalloc.start()
    modes, peak_bytes = mixture.modes(), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_array_equal(np.unique(modes.round(6), axis=0), centers)
    # One dense array of all starting responsibilities would take 22 MB, and sorting it two more.
    assert peak_bytes < 40e6


@pytest.mark.parametrize("seed", range(3))
def test_modes_of_many_random_components_use_little_memory(seed, monkeypatch):
    # Small blocks make a cubic term dominant at a component count that runs quickly.
    monkeypatch.setattr("gaussx.distributions._parts.modes._BLOCK_CELLS", 1 << 13)
    rng = np.random.default_rng(seed)
    n_components = rng.integers(33, 36)
    grid_points = rng.permutation(list(np.ndindex(8, 8)))[:n_components]
    centers = 25 * grid_points + rng.uniform(-3, 3, grid_points.shape)
    components = [gx.Gaussian(center, std=rng.uniform(0.7, 1.3)) for center in centers]
    mixture = gx.Mixture(rng.dirichlet(np.full(n_components, 20)), components)
    tracemalloc.start()
    try:
        modes, peak_bytes = mixture.modes(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert len(modes) == n_components
    assert np.linalg.norm(centers[:, None] - modes, axis=2).min(axis=1).max() < 1e-6
    # The peak is 0.75 MB. A dense array of all starting responsibilities would add 0.7 MB or more.
    assert peak_bytes < 1.2e6


@pytest.mark.parametrize("seed", range(6))
def test_summary_names_the_columns_that_are_constant_in_a_cluster(seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.integers(1, 7, (600, 7)), columns=list("abcdefg"))
    constant_columns = sorted(rng.choice(X.columns, 2 + seed % 5, replace=False))
    X.loc[: rng.integers(150, 300), constant_columns] = 9
    model = gx.GaussianMixture(2, covariance_type="diag", random_state=0).fit(X)
    header = model.summary().split("\n\n")[0]
    assert [name for name in X if repr(name) in header] == constant_columns


def test_merge_components_matches_weights_by_index(rng):
    frame = pd.DataFrame(gx.datasets.faithful()).rename(index="row {}".format)
    weights = pd.Series(rng.integers(1, 6, len(frame)), frame.index)
    model = gx.GaussianMixture(3, random_state=0).fit(frame)
    ordered, shuffled = (
        gx.merge_components(model, frame, each).entropies
        for each in (weights, weights.sample(frac=1, random_state=0))
    )
    assert ordered == shuffled


def test_loaded_model_requires_its_labels_for_bootstrap(tmp_path):
    X = gx.datasets.faithful()
    model = gx.GaussianMixture(2).fit(X, labels=np.where(X[:, 0] < 2, 0, -1))
    gx.save(model, tmp_path / "model.json")
    with pytest.raises(ValueError, match="fitted with labels"):
        gx.bootstrap(gx.load(tmp_path / "model.json"), X)
    assert gx.bootstrap(model.fit(X), X, 5).n_resamples == 5
