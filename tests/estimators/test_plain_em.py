"""algorithm="em" compared with scikit-learn, and the parameters common to both."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import mixture

import gaussx as gx
from tests.plain_em import run_e_step
from tests.synthetic import assert_fits_each_block, make_clusters, make_two_blocks

COVARIANCE_TYPES = ["full", "tied", "diag", "spherical"]
ignore_convergence = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def create_init_options(covariance_type, means):
    n_components, n_columns = means.shape
    precisions = {
        "full": np.tile(np.eye(n_columns), (n_components, 1, 1)),
        "tied": np.eye(n_columns),
        "diag": np.ones((n_components, n_columns)),
        "spherical": np.ones(n_components),
    }
    return {
        "n_components": n_components,
        "covariance_type": covariance_type,
        "weights_init": np.full(n_components, 1 / n_components),
        "means_init": means + 0.3,
        "precisions_init": 0.7 * precisions[covariance_type],
    }


@ignore_convergence
@pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)
@pytest.mark.parametrize("n_columns", [1, 3, 26])
@pytest.mark.parametrize(("max_iter", "tol"), [(1, 0), (2, 0), (25, 0), (100, 1e-3), (500, 1e-6)])
def test_plain_em_iterates_match_sklearn(covariance_type, n_columns, max_iter, tol):
    X, _, means = make_clusters(n_columns, 1000, n_columns, 4, separation=4)
    params = create_init_options(covariance_type, means) | {
        "max_iter": max_iter,
        "tol": tol,
        "reg_covar": 1e-4,
    }
    actual = gx.GaussianMixture(algorithm="em", **params).fit(X)
    reference = mixture.GaussianMixture(**params).fit(X)
    assert (actual.n_iter_, actual.converged_) == (reference.n_iter_, reference.converged_)
    for name in ["weights_", "means_", "covariances_", "precisions_", "precisions_cholesky_"]:
        assert getattr(actual, name).shape == getattr(reference, name).shape
        assert_allclose(getattr(actual, name), getattr(reference, name), rtol=1e-9, atol=1e-11)
    assert_allclose(actual.lower_bounds_[-1], reference.lower_bound_, rtol=1e-11)
    assert_allclose(actual.lower_bound_, reference.score(X), rtol=1e-11)
    for method in ["score_samples", "predict_proba", "predict", "score", "bic", "aic"]:
        assert_allclose(
            getattr(actual, method)(X), getattr(reference, method)(X), rtol=1e-9, atol=1e-12
        )


@pytest.mark.parametrize("algorithm", ["em", "auto"])
def test_fit_matches_known_likelihood_on_old_faithful(algorithm):
    X = gx.datasets.faithful()
    model = gx.GaussianMixture(2, algorithm=algorithm, random_state=0).fit(X)
    assert X.shape == (272, 2)
    assert model.score(X) * 272 == pytest.approx(-1130.264, abs=5e-4)


@ignore_convergence
def test_plain_em_keeps_precision_with_distant_initial_mean():
    X = 1e8 + np.random.default_rng(0).normal(size=(500, 2))
    model = gx.GaussianMixture(
        algorithm="em", max_iter=1, **create_init_options("full", np.zeros((1, 2)))
    )
    assert_allclose(model.fit(X).covariances_[0], np.cov((X - 1e8).T, bias=True), rtol=1e-12)


@pytest.mark.parametrize("algorithm", ["em", "auto"])
@pytest.mark.parametrize("init_params", ["kmeans", "k-means++", "random", "random_from_data"])
def test_fit_recovers_separated_blocks_for_all_init_params(algorithm, init_params):
    blocks = make_two_blocks(n_columns=2)
    model = gx.GaussianMixture(2, algorithm=algorithm, init_params=init_params, n_init=3, tol=1e-10)
    model.set_params(random_state=0, max_iter=2000)
    assert_fits_each_block(model.fit(np.vstack(blocks)), blocks)


@ignore_convergence
@pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)
def test_warm_start_resumes_from_last_iteration(covariance_type):
    X, _, means = make_clusters(separation=3)
    params = create_init_options(covariance_type, means) | {"algorithm": "em", "tol": 1e-4}
    uninterrupted = gx.GaussianMixture(**params).fit(X)
    resumed = gx.GaussianMixture(warm_start=True, max_iter=1, **params)
    converged = [resumed.fit(X).converged_ for _ in range(uninterrupted.n_iter_)]
    assert converged == [False] * (uninterrupted.n_iter_ - 1) + [True]
    assert_array_equal(resumed.covariances_, uninterrupted.covariances_)


def test_explicit_reg_covar_is_absolute():
    X = 1e-3 * np.random.default_rng(0).normal(size=(100, 2))
    for algorithm in ["em", "auto"]:
        model = gx.GaussianMixture(reg_covar=0.5, algorithm=algorithm).fit(X)
        assert_allclose(model.covariances_[0], np.cov(X.T, bias=True) + 0.5 * np.eye(2))


@pytest.mark.parametrize("algorithm", ["em", "auto"])
@pytest.mark.parametrize("init_params", ["auto", "k-means++", "random_from_data"])
def test_fit_with_zero_max_iter_returns_valid_mixture(algorithm, init_params):
    X = np.vstack(make_two_blocks(n_rows=50))
    model = gx.GaussianMixture(
        2, algorithm=algorithm, init_params=init_params, max_iter=0, random_state=0
    )
    assert model.fit(X).n_iter_ == 0
    assert model.weights_.sum() == pytest.approx(1)
    assert not model.converged_
    assert model.lower_bound_ == pytest.approx(model.score(X))


@pytest.mark.parametrize(("seed", "max_iter", "expected_count"), [(0, "auto", 100), (1, 73, 73)])
def test_plain_em_reports_progress_with_zero_tolerance(max_iter, expected_count, seed, capsys):
    X = make_clusters(seed, 40_000, 6, 5)[0]
    model = gx.GaussianMixture(5, algorithm="em", tol=0, max_iter=max_iter, random_state=seed)
    with pytest.warns(gx.ConvergenceWarning, match=f"after {expected_count} iterations"):
        model.set_params(verbose=1, verbose_interval=1).fit(X)
    assert model.n_iter_ == expected_count
    reports = re.findall(r"EM: +(\d+)%, objective (\S+)", capsys.readouterr().err)
    assert len(reports) > 1
    # With tol=0, the percentage is that of max_iter, so it identifies the iteration.
    bounds = [*model.lower_bounds_, model.lower_bound_]
    for percentage, objective in reports:
        iteration = round(int(percentage) * expected_count / 100)
        assert bounds[max(iteration - 1, 0)] - 1e-6 < float(objective) < bounds[iteration] + 1e-6


@pytest.mark.filterwarnings("ignore::gaussx.DegenerateFitWarning")
@pytest.mark.parametrize(("n_components", "tol"), [(4, 1e-3), (6, 0.03), (7, 1)])
def test_plain_em_keeps_start_with_highest_bound(n_components, tol, rng):
    # With a large tol, the last M-step can change the ranking of the starts.
    improvement_count = 0
    for seed in rng.integers(2**31, size=5):
        # Overlapping clusters give many local optima with similar likelihoods.
        X = make_clusters(seed, 70 * n_components, 3, n_components, separation=2)[0]
        model = gx.GaussianMixture(n_components, algorithm="em", tol=tol, random_state=seed)
        bounds = []
        for n_init in (1, 2, 4, 7, 12):
            model.set_params(n_init=n_init).fit(X)
            log_densities = run_e_step(X, (model.weights_, model.means_, model.covariances_))[1]
            assert model.lower_bound_ == pytest.approx(log_densities.mean(), rel=1e-9)
            bounds.append(model.lower_bound_)
        # The starts of a smaller n_init are a prefix of those of a larger one.
        assert bounds == sorted(bounds)
        improvement_count += bounds[-1] > bounds[0]
    assert improvement_count > 0


@pytest.mark.filterwarnings("ignore::gaussx.DegenerateFitWarning")
def test_plain_em_with_reg_covar_matches_sklearn_on_tied_values():
    X = np.repeat([0.0, 1.0], 100)[:, None]
    expected = mixture.GaussianMixture(2, reg_covar=1e-6, random_state=0).fit(X)
    actual = gx.GaussianMixture(2, algorithm="em", reg_covar=1e-6, random_state=0).fit(X)
    assert_allclose(actual.covariances_, expected.covariances_)


@pytest.mark.filterwarnings("ignore:overflow:RuntimeWarning")
def test_start_that_overflows_raises():
    model = gx.GaussianMixture(
        2, means_init=[[1e200], [-1e200]], precisions_init=np.ones((2, 1, 1))
    )
    with pytest.raises(ValueError, match="overflows float64"):
        model.fit(np.arange(20.0)[:, None])
