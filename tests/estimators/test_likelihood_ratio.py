import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import gaussx as gx

FAITHFUL = gx.datasets.faithful()


@pytest.mark.parametrize(("n_components", "statistic"), [(1, 299.22), (2, 27.72)])
def test_likelihood_ratio_statistic_matches_mclust(n_components, statistic):
    # mclustBootstrapLRT 6.0.0, whose three components are 0.01 short of their optimum.
    estimator = gx.GaussianMixture(n_components, covariance_type="EEE")
    result = gx.likelihood_ratio_test(estimator, FAITHFUL, 199, 0)
    assert_allclose(result.statistic, statistic, atol=0.05)
    assert result.p_value <= 0.01
    assert f"{n_components} against {n_components + 1}" in repr(result)
    assert not hasattr(estimator, "means_")


def test_likelihood_ratio_statistics_are_nonnegative_unlike_mclust():
    estimator = gx.GaussianMixture(3, covariance_type="EEE")
    result = gx.likelihood_ratio_test(estimator, FAITHFUL, 199, 0)
    assert result.statistic > 0
    assert result.null_statistics.min() >= 0


@pytest.mark.parametrize("n_components", [1, 2])
def test_likelihood_ratio_rejection_rate_matches_significance_level(n_components):
    p_values, estimator = [], gx.GaussianMixture(n_components)
    for seed in range(150):
        rng = np.random.default_rng(seed)
        X = rng.standard_normal((150, 1)) + 6 * rng.integers(n_components, size=(150, 1))
        p_values.append(gx.likelihood_ratio_test(estimator, X, 19, rng).p_value)
    for significance_level in (0.05, 0.25, 0.5):
        n_rejected = int(np.count_nonzero(np.array(p_values) <= significance_level))
        assert stats.binomtest(n_rejected, len(p_values), significance_level).pvalue > 1e-3


@pytest.mark.parametrize(
    ("estimator", "has_missing"),
    [
        (gx.GaussianMixture(1, covariance_type="VEV"), True),
        (gx.StudentTMixture(1), True),
        (gx.VonMisesMixture(1, period=24), False),
    ],
    ids=repr,
)
def test_likelihood_ratio_detects_second_cluster_for_all_families(estimator, has_missing):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((200, 2)) + 7 * rng.integers(2, size=(200, 1))
    if has_missing:
        X[:40, 0] = X[30:70, 1] = np.nan
    result = gx.likelihood_ratio_test(estimator, X, 19, 0)
    alternative_model = type(estimator)(
        **estimator.get_params() | {"n_components": 2, "random_state": 0}
    )
    n_observed = np.count_nonzero(~np.isnan(X).all(axis=1))
    gain = n_observed * (alternative_model.fit(X).score(X) - result.null_model.score(X))
    assert_allclose(result.statistic, 2 * gain, atol=0.5)
    assert result.null_statistics.max() < 50
    assert result.p_value == 0.05


def test_likelihood_ratio_is_independent_of_thread_count():
    X, statistics = np.random.default_rng(0).standard_normal((3000, 2)), []
    for n_threads in (1, 3):
        with gx.threads(n_threads):
            result = gx.likelihood_ratio_test(gx.GaussianMixture(1), X, 25, 0)
        statistics.append([result.statistic, *result.null_statistics])
    assert_array_equal(*statistics)


def test_likelihood_ratio_rejects_invalid_input():
    with pytest.raises(TypeError, match="Test a GaussianMixture"):
        gx.likelihood_ratio_test(gx.BayesianGaussianMixture(2), FAITHFUL)
    with pytest.raises(TypeError, match="must be a mixture estimator"):
        gx.likelihood_ratio_test(2, FAITHFUL)
    with pytest.raises(ValueError, match="adds a component"):
        gx.likelihood_ratio_test(gx.StudentTMixture(2, df=[3, 4]), FAITHFUL)
    with pytest.raises(ValueError, match="adds a component"):
        gx.likelihood_ratio_test(gx.GaussianMixture(weights_init=[1], fixed="weights"), FAITHFUL)
    with pytest.raises(ValueError, match="n_resamples"):
        gx.likelihood_ratio_test(gx.GaussianMixture(), FAITHFUL, 0)
