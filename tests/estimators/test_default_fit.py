"""The default fit: optimum, convergence and equivariance to units."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats

import gaussx as gx
from tests import real_data
from tests.synthetic import assert_fits_each_block, make_clusters, make_two_blocks

# Log-likelihood per row of the best optimum reached by 2% of several hundred plain EM runs.
BEST_KNOWN = [
    ("datasets/faithful", 2, -4.155382),
    ("datasets/iris", 3, -1.201237),
    ("palmerpenguins/penguins", 3, -15.060491),
    ("datasets/quakes", 4, -10.608343),
    ("MASS/SP500", 2, -1.302097),
]


def fit_mixture(X, n_components, seed=0, **params):
    return gx.GaussianMixture(n_components, random_state=seed, **params).fit(X)


def test_fit_reaches_best_known_optima():
    reached = []
    for name, n_components, best_log_likelihood in BEST_KNOWN:
        X = real_data.load_table(name)
        for seed in range(20):
            model = fit_mixture(X, n_components, seed)
            assert model.converged_
            assert model.weights_.min() * len(X) > X.shape[1] + 1.5
            reached.append(model.lower_bound_ > best_log_likelihood - 1e-3)
    assert np.mean(reached) >= 0.95


@pytest.mark.parametrize(
    ("offset", "scale"), [(0, 1e-5), (0, 1e-100), (0, 1e100), (1.7e9, 10), (-1e4, 1e-3)]
)
@pytest.mark.parametrize("covariance_type", ["full", "diag"])
def test_fit_recovers_separated_blocks_at_any_offset_and_scale(offset, scale, covariance_type):
    blocks = [offset + scale * block for block in make_two_blocks(1)]
    assert_fits_each_block(
        fit_mixture(np.vstack(blocks), 2, covariance_type=covariance_type), blocks
    )


@pytest.mark.parametrize("params", [{}, {"n_init": 3}, {"init_params": "kmeans"}])
def test_initialization_is_not_dominated_by_high_variance_column(params):
    rng = np.random.default_rng(2)
    blocks = [rng.normal([0, center], [1000, 1], (200, 2)) for center in (0, 12)]
    assert_fits_each_block(fit_mixture(np.vstack(blocks), 2, **params), blocks)


@pytest.mark.parametrize("gap", [1e3, 1e7, 1e9])
@pytest.mark.parametrize("n_columns", [1, 2, 6])
def test_fit_recovers_distant_narrow_clusters(gap, n_columns):
    blocks = make_two_blocks(40, n_columns, gap=gap)
    assert_fits_each_block(fit_mixture(np.vstack(blocks), 2), blocks, rtol=1e-6)


@pytest.mark.parametrize(("n_narrow", "shrinkage"), [(12, 0), (23, "auto"), (200, "auto")])
def test_fit_preserves_variance_of_narrow_cluster_near_wide_cluster(n_narrow, shrinkage):
    wide, narrow = make_two_blocks(3, 2)
    blocks = [wide, 15 + 1e-5 * narrow[:n_narrow]]
    assert_fits_each_block(fit_mixture(np.vstack(blocks), 2, shrinkage=shrinkage), blocks)


def test_fit_recovers_float32_blocks_with_offset():
    blocks = [(1000 + block).astype(np.float32) for block in make_two_blocks(3, 2)]
    assert_fits_each_block(fit_mixture(np.vstack(blocks), 2, covariance_type="diag"), blocks)


@settings(max_examples=15)
@given(seed=st.integers(0, 2**32), covariance_type=st.sampled_from(["full", "tied", "diag"]))
def test_fit_is_equivariant_to_column_units(seed, covariance_type):
    rng, X = np.random.default_rng(seed), real_data.load_table("datasets/iris")
    scales = 10 ** rng.uniform(-9, 9, 4)
    shifts = scales * rng.uniform(-1e4, 1e4, 4)
    baseline, transformed = (
        fit_mixture(data, 3, seed, covariance_type=covariance_type)
        for data in (X, X * scales + shifts)
    )
    assert_allclose((transformed.means_ - shifts) / scales, baseline.means_, atol=1e-4)
    assert_allclose(
        transformed.lower_bound_ + np.log(scales).sum(), baseline.lower_bound_, atol=1e-9
    )


def test_fit_reaches_optimum_despite_slow_convergence():
    rng = np.random.default_rng(8)
    x = np.r_[rng.normal(0, 1, 1700), rng.normal(2, 1, 300)]

    def compute_loss(p):
        densities = p[0] * stats.norm.pdf(x, p[1], p[3]) + (1 - p[0]) * stats.norm.pdf(
            x, p[2], p[4]
        )
        return -np.log(densities).mean()

    bounds = [(0.01, 0.99)] + [(None, None)] * 2 + [(0.1, None)] * 2
    options = {"xatol": 1e-9, "fatol": 1e-15, "maxiter": 10**4, "maxfev": 10**4}
    optimum = optimize.minimize(
        compute_loss, [0.85, 0, 2, 1, 1], method="Nelder-Mead", bounds=bounds, options=options
    )
    for params in [{}, {"n_init": 1}, {"means_init": [[0], [2]]}]:
        model = fit_mixture(x[:, None], 2, **params)
        assert model.converged_
        assert model.lower_bound_ == pytest.approx(-optimum.fun, abs=1e-9)
        actual = [model.weights_[0], *model.means_[:, 0], *np.sqrt(model.covariances_.ravel())]
        assert_allclose(actual, optimum.x, atol=1e-3)


@pytest.mark.parametrize("n_rows", [200, 10_000, 50_000])
@pytest.mark.parametrize("covariance_type", ["full", "diag", "tied"])
def test_fit_escapes_symmetric_saddle_point(n_rows, covariance_type):
    X = np.vstack(make_two_blocks(n_rows=n_rows))
    for params in [{"means_init": [[6.0], [6.0]]}, {"init_params": "random", "n_init": 1}]:
        for seed in range(20):
            model = fit_mixture(X, 2, seed, covariance_type=covariance_type, **params)
            assert_allclose(np.sort(model.means_[:, 0]), [0, 12], atol=0.3)


def test_fit_separates_identical_initial_components():
    init_options = {
        "weights_init": [0.5, 0.5],
        "means_init": [[6.0]] * 2,
        "precisions_init": [[[0.03]]] * 2,
    }
    blocks = make_two_blocks()
    assert_fits_each_block(fit_mixture(np.vstack(blocks), 2, **init_options), blocks)


@pytest.mark.parametrize("params", [{}, {"n_init": 5}, {"algorithm": "em", "n_init": 5}])
def test_fit_diagnostics_match_returned_model(params):
    X = np.random.default_rng(20).normal(size=(300, 3))
    model = gx.GaussianMixture(4, shrinkage=0, random_state=0, **params)
    assert_array_equal(model.fit_predict(X), model.predict(X))
    assert model.lower_bound_ == pytest.approx(model.score(X), rel=1e-13)
    assert len(model.lower_bounds_) == model.n_iter_
    assert (np.diff(model.lower_bounds_) > -1e-13).all()


@pytest.mark.parametrize("max_iter", [1, 2, 3, 7])
def test_fit_stops_at_max_iter_and_reports_nonconvergence(max_iter):
    X, _, _ = make_clusters(separation=2)
    with pytest.warns(gx.ConvergenceWarning, match="Raise max_iter"):
        model = fit_mixture(X, 3, max_iter=max_iter)
    assert not model.converged_
    assert 1 <= model.n_iter_ <= max_iter


def test_tol_bounds_gap_to_optimum():
    X, _, means = make_clusters(3, 3000, separation=2.5)
    high_tol_model, low_tol_model = (
        fit_mixture(X, 3, means_init=means, tol=tol) for tol in (1e-4, 1e-13)
    )
    assert high_tol_model.n_iter_ < low_tol_model.n_iter_
    assert 0 <= low_tol_model.lower_bound_ - high_tol_model.lower_bound_ < 1e-4


def test_means_init_determines_initial_weights_and_covariances():
    rng = np.random.default_rng(0)
    X = np.r_[rng.normal(0, 1, (300, 1)), rng.normal(50, 5, (100, 1))]
    model = fit_mixture(X, 2, means_init=[[50], [0]], max_iter=0)
    assert_array_equal(model.means_, [[50], [0]])
    assert_allclose(model.weights_, [0.25, 0.75])
    assert_allclose(
        model.covariances_.ravel(), [np.mean((X[300:] - 50) ** 2), np.mean(X[:300] ** 2)]
    )
    assert fit_mixture(X, 2, means_init=[[50], [0]]).means_[0] > 40


def test_fit_is_reproducible_and_sorts_components():
    X, _, _ = make_clusters(n_components=5)
    first, second = fit_mixture(X, 5, 7), fit_mixture(X[::-1], 5, np.random.default_rng(7))
    assert_allclose(first.covariances_, second.covariances_, atol=1e-6)
    assert first.distribution_ == fit_mixture(X, 5, 7).distribution_
    assert (np.diff(first.means_[:, 0]) > 0).all()


def test_sample_weight_acts_as_frequency():
    model = gx.GaussianMixture().fit([[0], [1], [2], [3]], sample_weight=[70, 20, 7, 3])
    assert_allclose([model.means_.item(), model.covariances_.item()], [0.43, 0.5651])


@pytest.mark.parametrize(("name", "n_components"), [("datasets/faithful", 3), ("MASS/crabs", 4)])
@pytest.mark.parametrize("seed", range(3))
def test_integer_weights_reach_same_optimum_as_repeated_rows(name, n_components, seed):
    X = real_data.load_table(name)
    weights = np.random.default_rng(seed).integers(0, 4, len(X))
    repeated = X.repeat(weights, axis=0)
    weighted = gx.GaussianMixture(n_components, random_state=seed).fit(X, sample_weight=weights)
    assert_allclose(weighted.means_, fit_mixture(repeated, n_components, seed).means_, rtol=1e-5)
    assert weighted.bic(X, sample_weight=weights) == pytest.approx(weighted.bic(repeated))


@pytest.mark.parametrize("scale", [1e-12, 1 / 272, 1e9])
def test_fit_is_invariant_to_sample_weight_scale(scale):
    X = gx.datasets.faithful()
    model = gx.GaussianMixture(2, random_state=0).fit(X, sample_weight=np.full(272, scale))
    assert_allclose(model.covariances_, fit_mixture(X, 2).covariances_, rtol=1e-5)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("n_small", "distance", "n_columns"), [(23, 30, 2), (300, 15, 5), (12, 1e4, 1)]
)
def test_subsampling_preserves_small_distant_cluster(seed, n_small, distance, n_columns):
    rng = np.random.default_rng(seed)
    blocks = make_two_blocks(seed, n_columns, 100_000, gap=16)
    blocks.append(rng.normal(size=(n_small, n_columns)) - distance * np.eye(n_columns)[0])
    assert_fits_each_block(fit_mixture(rng.permutation(np.vstack(blocks)), 3, seed), blocks)


def test_fit_recovers_many_separated_clusters():
    X, labels, _ = make_clusters(0, 20_000, 20, 60, separation=30)
    model = fit_mixture(X, 60, covariance_type="diag")
    assert len(set(zip(labels, model.predict(X), strict=True))) == 60
    assert model.weights_.max() < 1.5 / 60


def test_fit_assigns_no_other_rows_to_small_narrow_cluster():
    blocks = [*make_two_blocks(0, 5, 300), 1e-5 * make_two_blocks(1, 5, 15)[0] - 25]
    assert_fits_each_block(fit_mixture(np.vstack(blocks), 3, shrinkage=0), blocks)
    shrunk = fit_mixture(np.vstack(blocks), 3)
    assert shrunk.weights_[0] == pytest.approx(15 / 615)
    assert_allclose(np.sqrt(np.diag(shrunk.covariances_[0])), 1e-5, rtol=0.3)


def test_fit_does_not_treat_low_weight_cluster_as_collapsed():
    weights = np.repeat([1, 1e-3], 300) * np.random.default_rng(0).random(600)
    model = gx.GaussianMixture(2, means_init=[[1, 1], [11, 11]])
    model.fit(np.vstack(make_two_blocks(0, 2, 300)), sample_weight=weights)
    assert_allclose(model.means_, [[0, 0], [12, 12]], atol=0.2)
