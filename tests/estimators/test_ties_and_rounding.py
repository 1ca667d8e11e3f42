"""Tied values form a cluster, but ties caused by rounding do not."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gaussx as gx
from tests import real_data
from tests.synthetic import assert_fit_recovers_groups, assert_recovers_groups, stack_groups

pytestmark = pytest.mark.parametrize("seed", range(5))


def select_component_count(x, seed):
    return gx.select_mixture(x, range(1, 7), random_state=seed).best.n_components


@pytest.mark.parametrize(("value", "n_tied"), [(0, 120), (-999, 40), (255, 500)])
def test_fit_recovers_tied_cluster_and_two_continuous_clusters(rng, seed, value, n_tied):
    X, y = stack_groups(np.full(n_tied, value), rng.normal(70, 6, 250), rng.normal(140, 8, 180))
    assert_fit_recovers_groups(X, y, gx.GaussianMixture, seed)


@pytest.mark.parametrize(("period", "tied_angle"), [(24, 0.0), (360, 45.0)])
def test_von_mises_fit_recovers_tied_cluster_and_two_continuous_clusters(
    rng, seed, period, tied_angle
):
    continuous_clusters = [
        rng.normal(period_fraction, 0.025, 350) * period for period_fraction in (0.4, 0.75)
    ]
    X, y = stack_groups(np.full(200, tied_angle), *continuous_clusters)
    assert_fit_recovers_groups(X, y, gx.VonMisesMixture, seed, period=period)


@pytest.mark.parametrize("column_index", [0, 3])
def test_fit_handles_indicator_constant_within_each_cluster(rng, seed, column_index):
    X, y = stack_groups(rng.normal(0, 1, (300, 6)), rng.normal(7, 1, (450, 6)))
    assert_fit_recovers_groups(
        np.insert(X, column_index, 1 - y, axis=1), y, gx.GaussianMixture, seed
    )


@pytest.mark.parametrize("tied_class", [0, 1])
def test_labels_identify_tied_class(rng, seed, tied_class):
    X, y = stack_groups(np.full(90, -1), rng.normal(30, 4, 260))
    y, labels = y ^ tied_class, np.full(350, -1)
    labels[[5, 6, 300, 301]] = y[[5, 6, 300, 301]]
    assert_array_equal(gx.GaussianMixture(2, random_state=seed).fit(X, labels=labels).predict(X), y)


def test_fit_preserves_order_of_correct_initialization_on_counts(rng, seed):
    rates, row_counts = np.array([200, 0.05, 60]), np.array([150, 400, 250])
    X, y = stack_groups(*map(rng.poisson, rates, row_counts))
    model = gx.GaussianMixture(
        3,
        weights_init=row_counts / row_counts.sum(),
        means_init=rates[:, None],
        precisions_init=1 / rates[:, None, None],
        random_state=seed,
    )
    assert_array_equal(model.fit(X).predict(X), y)


def test_select_mixture_uses_one_component_for_tied_cluster(rng, seed):
    assert select_component_count(np.append(rng.normal(35, 5, 450), np.zeros(200)), seed) == 2


def test_regressor_fits_saturating_target(rng, seed):
    X = rng.uniform(0, 10, (1000, 1))
    y = np.clip(2 * X[:, 0] + rng.normal(0, 0.1, 1000), 6, 13)
    model = gx.MixtureRegressor(random_state=seed).fit(X[::2], y[::2])
    assert model.score(X[1::2], y[1::2]) > 0.98


@pytest.mark.parametrize("params", [{}, {"reg_covar": 1e-6}])
def test_student_t_fit_estimates_portfolio_tail_despite_zero_returns(seed, params):
    prices = real_data.load_table("datasets/EuStockMarkets", "FTSE CAC SMI DAX")
    returns, portfolio_weights = (
        100 * np.diff(np.log(prices), axis=0),
        np.array([0.1, 0.2, 0.3, 0.4]),
    )
    assert (returns == 0).all(axis=1).sum() > 20
    model = gx.StudentTMixture(2, random_state=seed, **params).fit(returns)
    ratio = model.distribution_.affine(portfolio_weights).ppf(0.002) / np.quantile(
        returns @ portfolio_weights, 0.002
    )
    assert 0.6 < ratio < 1.4
    assert -4 < model.distribution_.affine(portfolio_weights).tail_mean(0.01) < -2


def test_student_t_fit_retains_zero_return_component_for_any_seed(seed):
    prices = real_data.load_table("datasets/EuStockMarkets", "FTSE CAC SMI DAX")
    returns = 100 * np.diff(np.log(prices), axis=0)
    for random_state in range(30 * seed, 30 * seed + 30):
        model = gx.StudentTMixture(2, random_state=random_state).fit(returns)
        assert model.weights_.min() * len(returns) > 20


@pytest.mark.parametrize("step", [0.1, 5])
def test_select_mixture_detects_rounding_despite_imputed_means(rng, seed, step):
    x = step * np.round(rng.normal(20, 1.7, 600))
    x[:8] = x[8:].mean()
    assert select_component_count(x, seed) == 1


def test_select_mixture_does_not_collapse_on_log_counts(rng, seed):
    counts = np.append(rng.poisson(2.5, 800), rng.negative_binomial(6, 0.04, 150))
    best = gx.select_mixture(np.log1p(counts), range(1, 9), random_state=seed).best
    # The data are skewed, which can justify up to two more components.
    assert 2 <= best.n_components <= 4


def test_bayesian_fit_uses_one_component_for_rounded_gaussian(rng, seed):
    X = 0.5 * np.round(rng.normal(7, 1.8, (2500, 1)))
    assert np.sum(gx.BayesianGaussianMixture(8, random_state=seed).fit(X).weights_ > 0.02) == 1


@pytest.mark.parametrize("n_values", [4, 7])
def test_bayesian_fit_accepts_more_components_than_distinct_values(rng, seed, n_values):
    X = rng.integers(n_values, size=(700, 1))
    model = gx.BayesianGaussianMixture(12, random_state=seed).fit(X)
    assert_allclose(model.weights_ @ model.means_, X.mean(), atol=0.05)


def test_bayesian_fit_separates_two_repeated_values(rng, seed):
    values = rng.integers(100) + np.array([0, rng.integers(10, 50)])
    X, y = stack_groups(*map(np.full, rng.integers(60, 400, 2), values))
    model = gx.BayesianGaussianMixture(rng.integers(3, 9), random_state=seed)
    assert_recovers_groups(model.fit_predict(X), y, min_fraction=1)


def test_fit_preserves_residual_variance_of_rarely_observed_column(rng):
    x = rng.normal(size=60_000)
    y, observed = np.full_like(x, np.nan), rng.choice(len(x), 80, replace=False)
    y[observed] = 1 - 3 * x[observed] + rng.normal(0, 0.3, 80)
    # With one incomplete column, maximum likelihood is least squares on the complete rows.
    residual_sum_of_squares = np.linalg.lstsq(np.c_[np.ones(80), x[observed]], y[observed])[1]
    fitted = gx.Gaussian.fit(np.c_[x, y]).condition({0: 1.0})
    assert_allclose(fitted.var, residual_sum_of_squares / 80, rtol=0.01)
