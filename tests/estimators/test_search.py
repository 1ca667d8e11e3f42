"""The default fit with many clusters, many rows, and common user arguments."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits

import gaussx as gx
from gaussx._em.truncated_e_step import TruncatedPass
from gaussx._em.workload import GAP_PER_PARAMETER
from tests import real_data
from tests.synthetic import (
    assert_fit_recovers_groups,
    assert_recovers_groups,
    make_spherical_clusters,
)

parametrize_seed = pytest.mark.parametrize("seed", range(3))
FAITHFUL = gx.datasets.faithful()


@parametrize_seed
def test_search_recovers_100_clusters_along_curve(seed):
    steps = np.arange(100)
    centers = np.c_[25 * np.cos(steps / 5), 6.5 * steps]
    X, y = make_spherical_clusters(np.random.default_rng(seed), [600] * 100, centers)
    assert_fit_recovers_groups(X, y, gx.GaussianMixture, seed)


@parametrize_seed
def test_search_recovers_20_distant_rows_among_a_million(seed):
    rng, centers = np.random.default_rng(seed), [[0, 0, 0], [11, 0, 0], [22, 0, 0], [11, 0, -11]]
    X, y = make_spherical_clusters(rng, [500_000, 300_000, 199_980, 20], centers)
    order = rng.permutation(len(X))
    assert_fit_recovers_groups(X[order], y[order], gx.GaussianMixture, seed)


@parametrize_seed
def test_fit_converges_close_to_optimum_on_large_data(seed):
    rng = np.random.default_rng(seed)
    X = np.append(rng.normal(3, 1, 180_000), rng.normal(4.1, 1.3, 120_000))[:, None]
    model = gx.GaussianMixture(2, random_state=seed).fit(X)
    assert model.converged_
    converged_score = model.score(X)
    model.set_params(warm_start=True, tol=1e-13, max_iter=3000).fit(X)
    # The fit only estimates its gap to the optimum, so allow a factor of 10.
    assert (model.score(X) - converged_score) * len(X) < 10 * 5 * GAP_PER_PARAMETER


@pytest.mark.parametrize(("name", "n_components"), [("datasets/quakes", 4), ("MASS/crabs", 4)])
def test_fit_quality_is_unchanged_by_common_sklearn_arguments(name, n_components):
    X = real_data.load_table(name)[::-1, ::-1]

    def compute_median_score(**params):
        fits = (gx.GaussianMixture(n_components, random_state=seed, **params) for seed in range(75))
        return np.median([model.fit(X).score(X) for model in fits])

    default_score = compute_median_score()
    for params in {"n_init": 2}, {"max_iter": 100}, {"reg_covar": 1e-6}:
        assert compute_median_score(**params) > default_score - 0.005, params


@pytest.mark.parametrize("coefficients", [[1, -1], [60, 1], [0.3, 0.02]])
def test_equivalent_structures_have_equal_likelihood_with_dependent_column(coefficients):
    X = np.c_[FAITHFUL, FAITHFUL @ coefficients]
    with pytest.warns(gx.DegenerateFitWarning, match="linear function"):
        table = gx.select_mixture(X, random_state=0).table
    one_component_rows = [
        row for row in table if row.n_components == 1 and row.covariance_type[2] != "I"
    ]
    assert len(one_component_rows) > 1
    assert np.ptp([row.log_likelihood for row in one_component_rows]) < 1e-3


@parametrize_seed
@pytest.mark.filterwarnings("ignore::gaussx.DegenerateFitWarning")
@pytest.mark.parametrize("large_weight", [1e9, 1e14])
def test_fit_handles_weight_concentrated_in_few_rows(seed, large_weight):
    rng, weights = np.random.default_rng(seed), np.ones(30_000)
    X, weights[rng.choice(30_000, 4)] = rng.normal(size=(30_000, 3)), large_weight
    model = gx.GaussianMixture(2, random_state=seed).fit(X, sample_weight=weights)
    assert_allclose(model.weights_ @ model.means_, np.average(X, 0, weights), atol=1e-6)


@parametrize_seed
def test_fit_reinitializes_empty_component_with_fixed_covariances(seed):
    X, y = make_spherical_clusters(np.random.default_rng(seed), [150, 80], [[0, 0], [8, 8]])
    init_options = {"means_init": [[-5e3, 0], [8, 8]], "precisions_init": [np.eye(2)] * 2}
    model = gx.GaussianMixture(2, fixed="covariances", random_state=seed, **init_options).fit(X)
    assert_recovers_groups(model.predict(X), y)
    assert_allclose(model.covariances_, [np.eye(2)] * 2)


@pytest.mark.parametrize("tol", [0.5, 1, 30])
@pytest.mark.parametrize("n_init", [1, 4])
def test_verbose_fit_converges_with_large_tol(tol, n_init):
    model = gx.GaussianMixture(3, n_init=n_init, tol=tol, verbose=1, random_state=0)
    assert model.fit(FAITHFUL).converged_


@parametrize_seed
@pytest.mark.parametrize("reg_covar", [1e-3, 0.1, 1, 10])
@pytest.mark.parametrize("name", ["datasets/faithful", "datasets/iris"])
def test_fit_converges_with_reg_covar(seed, reg_covar, name):
    model = gx.GaussianMixture(3, reg_covar=reg_covar, max_iter=100_000, random_state=seed)
    with warnings.catch_warnings():
        # A reg_covar larger than the data's variance may make a component redundant.
        warnings.simplefilter("ignore", gx.DegenerateFitWarning)
        warnings.simplefilter("error", gx.ConvergenceWarning)
        assert model.fit(real_data.load_table(name)).converged_


def test_select_mixture_emits_no_runtime_warning_on_digits():
    with warnings.catch_warnings(record=True, action="always") as caught:
        gx.select_mixture(load_digits().data[:600], range(1, 4), random_state=0)
    assert any("constant" in str(warning.message) for warning in caught)
    assert not [warning for warning in caught if warning.category is RuntimeWarning]


@pytest.mark.parametrize("seed", range(2))
def test_truncated_e_step_reports_exact_score_for_any_thread_count(seed, monkeypatch):
    rng, original_call, calls = np.random.default_rng(seed), TruncatedPass.compute_moments, []
    monkeypatch.setattr(
        TruncatedPass, "compute_moments", lambda *args: calls.append(True) or original_call(*args)
    )
    X, _ = make_spherical_clusters(rng, [150] * 200, rng.normal(0, 2.5, (200, 12)))
    fits = []
    for n_threads in 1, 2:
        with gx.threads(n_threads):
            fits.append(gx.GaussianMixture(200, covariance_type="diag", random_state=seed).fit(X))
    assert calls
    assert fits[0].lower_bound_ == pytest.approx(fits[0].score(X), rel=1e-12)
    for name in "weights_", "means_", "covariances_", "lower_bound_", "n_iter_":
        assert_array_equal(*(getattr(model, name) for model in fits))


@parametrize_seed
def test_select_mixture_does_not_overfit_with_survey_weights(seed):
    rng = np.random.default_rng(seed)
    x, weights = rng.normal(40, 9, 500), rng.uniform(200, 5000, 500)
    selection = gx.select_mixture(x, range(1, 6), sample_weight=weights, random_state=seed)
    assert selection.best.n_components == 1


@parametrize_seed
def test_partial_fit_recovers_clusters_that_arrive_sequentially(seed):
    row_counts = np.array([12_000, 20_000, 16_000])
    X, y = make_spherical_clusters(
        np.random.default_rng(seed), row_counts, [[0, 12], [0, 0], [12, 5]]
    )
    model = gx.GaussianMixture(3, random_state=seed)
    for batch in np.split(X, 12):
        model.partial_fit(batch)
    assert_recovers_groups(model.predict(X), y)
    assert_allclose(np.sort(model.weights_), np.sort(row_counts) / len(X), atol=0.02)
