import pickle

import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gaussx as gx

FAITHFUL = gx.datasets.faithful()
CENTERS = np.array([[0.0, 0.0], [12.0, 9.0]])


def sample_separated_clusters(n_rows, seed):
    rng = np.random.default_rng(seed)
    labels = (rng.random(n_rows) < 0.6).astype(int)
    return CENTERS[labels] + rng.standard_normal((n_rows, 2)), labels


def fit_mixture(X, sample_weight=None, **params):
    return gx.GaussianMixture(2, random_state=0, **params).fit(X, sample_weight=sample_weight)


def test_bootstrap_standard_errors_match_mclust():
    # MclustBootstrap 6.0.0 with 4,999 resamples. Two such runs differ by about 1.5%.
    errors = gx.bootstrap(fit_mixture(FAITHFUL), FAITHFUL, 4999, 0).standard_errors
    assert_allclose(errors.weights, 0.0287, rtol=0.06)
    assert_allclose(errors.means, [[0.0292, 0.599], [0.0324, 0.467]], rtol=0.06)


def test_bootstrap_intervals_have_nominal_coverage():
    true_parameters = {"weights": [0.4, 0.6], "means": CENTERS, "covariances": np.eye(2)}
    coverage = {name: [] for name in true_parameters}
    for seed in range(600):
        X = sample_separated_clusters(600, seed)[0]
        lower, upper = gx.bootstrap(fit_mixture(X, n_init=1), X, 119, seed).interval(0.95)
        for name, value in true_parameters.items():
            coverage[name].append((getattr(lower, name) <= value) & (value <= getattr(upper, name)))
    for name, covered in coverage.items():
        assert 0.92 <= np.mean(covered) <= 0.98, name


def test_bootstrap_resample_equals_fit_of_resampled_rows():
    # Each cluster has two distinct values, so a resample's mean determines its variance.
    X = np.repeat([0.0, 1.0, 100.0, 101.0], 50)[:, None]
    model = fit_mixture(X, means_init=[[100.5], [0.5]], shrinkage=0)
    resamples = gx.bootstrap(model, X, 99, 0).resamples
    fractions = resamples.means[..., 0] - [100, 0]
    assert_allclose(resamples.covariances[..., 0, 0], fractions * (1 - fractions), rtol=1e-8)
    upper_value_counts = 200 * resamples.weights * fractions
    assert_allclose(upper_value_counts, upper_value_counts.round(), atol=1e-8)
    assert fractions.std(axis=0).min() > 0.02


def test_bootstrap_treats_counts_as_repeated_rows():
    X, counts = sample_separated_clusters(200, 0)[0], np.random.default_rng(1).integers(0, 5, 200)
    model = fit_mixture(X, counts)
    weighted = gx.bootstrap(model, X, 49, 0, counts)
    repeated = gx.bootstrap(model, X.repeat(counts, axis=0), 49, 0)
    assert_allclose(weighted.resamples.means, repeated.resamples.means)


@pytest.mark.parametrize("weight_type", ["counts", "relative"])
def test_bootstrap_standard_errors_match_formula_for_weight_type(weight_type):
    (X, labels), weights = (
        sample_separated_clusters(400, 0),
        np.random.default_rng(1).integers(1, 200, 400),
    )
    model = fit_mixture(X, weights, weight_type=weight_type)
    errors = gx.bootstrap(model, X, 1999, 0, weights).standard_errors.means
    for k in range(2):
        component_weights, squares = weights[labels == k], (X[labels == k] - model.means_[k]) ** 2
        variance = (
            (component_weights if weight_type == "counts" else component_weights**2)
            @ squares
            / component_weights.sum() ** 2
        )
        assert_allclose(errors[k], np.sqrt(variance), rtol=0.08)


@pytest.mark.parametrize("n_copies", [1, 4, 9])
def test_bootstrap_counts_copied_rows_as_the_fit_does(rng, n_copies):
    distinct = rng.normal(size=(200, 1))
    X, n_rows = distinct.repeat(n_copies, axis=0), 200 * n_copies
    assert gx.Gaussian.fit(X, ddof=1).cov.item() == pytest.approx(X.var(ddof=1))
    single = gx.bootstrap(gx.Gaussian.fit(X), X, random_state=0).standard_errors
    mixture = gx.bootstrap(gx.GaussianMixture().fit(X), X, random_state=0).standard_errors
    assert_allclose(single.mean, X.std() / np.sqrt(n_rows), 0.12)
    assert_allclose(mixture.means, X.std() / np.sqrt(len(distinct)), 0.12)


def test_bootstrap_standard_errors_grow_with_missing_values():
    X, labels = sample_separated_clusters(1000, 0)
    X[250:, 1] = np.nan
    errors = gx.bootstrap(fit_mixture(X), X, 499, 0).standard_errors.means
    observed_counts = np.transpose([np.bincount(labels), np.bincount(labels[:250])])
    assert_allclose(errors, observed_counts**-0.5, rtol=0.3)


@pytest.mark.parametrize(
    "estimator",
    [
        *(
            gx.GaussianMixture(2, covariance_type=covariance_type)
            for covariance_type in ("tied", "diag", "spherical")
        ),
        *(
            gx.GaussianMixture(2, covariance_type=covariance_type)
            for covariance_type in ("VVI", "EVE", "VEV")
        ),
        gx.GaussianMixture(2, shrinkage=300),
        gx.GaussianMixture(2, algorithm="em", n_init=3),
        gx.GaussianMixture(2, prior=gx.NormalWishart([0, 0], 20, 5, np.eye(2))),
        gx.StudentTMixture(2),
        gx.StudentTMixture(2, df=4, covariance_type="tied"),
        gx.BayesianGaussianMixture(2),
        gx.VonMisesMixture(2, period=30),
    ],
    ids=repr,
)
def test_bootstrap_intervals_contain_estimates_for_all_families(estimator):
    X = sample_separated_clusters(400, 0)[0] * [1, 2]
    model = estimator.set_params(random_state=0).fit(X)
    result = pickle.loads(pickle.dumps(gx.bootstrap(model, X, 199, 0)))
    lower, upper = result.interval(0.8)
    for name, estimate in vars(result.estimates).items():
        assert_array_equal(estimate, getattr(model, f"{name}_"))
        assert getattr(result.standard_errors, name).shape == estimate.shape
        assert not np.isnan(getattr(result.standard_errors, name)).any()
        assert (getattr(lower, name) <= estimate).all()
        assert (estimate <= getattr(upper, name)).all()
    assert (result.standard_errors.means > 0.02).all()
    assert_allclose(
        [distribution.weights for distribution in result.distributions], result.resamples.weights
    )
    assert set(result.to_frame()["parameter"]) == set(vars(result.estimates))
    assert "standard error" in repr(result)
    plt.switch_backend("agg")
    for name in vars(result.estimates):
        plt.close(result.plot(name).figure)


def test_bootstrap_standard_error_is_small_for_angle_at_wraparound():
    X = np.random.default_rng(0).vonmises(0, 8, (200, 1))
    X = np.vstack((X, -X))
    result = gx.bootstrap(gx.VonMisesMixture(1).fit(X), X, 499, 0)
    assert_allclose(result.standard_errors.means, X.std() / 20, rtol=0.15)


def test_bootstrap_standard_errors_are_zero_for_fixed_parameters():
    X = sample_separated_clusters(200, 0)[0]
    errors = gx.bootstrap(
        fit_mixture(X, means_init=CENTERS, fixed="means"), X, 49, 0
    ).standard_errors
    assert not errors.means.any()
    assert errors.weights.all()


def test_bootstrap_supports_from_distribution_model_and_chunks():
    model = fit_mixture(FAITHFUL)
    rebuilt = gx.GaussianMixture.from_distribution(model.distribution_)
    actual = gx.bootstrap(rebuilt, [FAITHFUL[:100], FAITHFUL[100:]], 49, 0)
    expected = gx.bootstrap(model, FAITHFUL, 49, 0)
    assert_allclose(actual.standard_errors.means, expected.standard_errors.means, rtol=1e-3)


@pytest.mark.parametrize(("n_rows", "n_resamples"), [(2000, 60), (300_000, 3)])
def test_bootstrap_is_independent_of_thread_count(n_rows, n_resamples):
    X, means = sample_separated_clusters(n_rows, 0)[0], []
    model = fit_mixture(X, covariance_type="EVE")
    for n_threads in (1, 3):
        with gx.threads(n_threads):
            means.append(gx.bootstrap(model, X, n_resamples, 0).resamples.means)
    assert_array_equal(*means)
    assert len(np.unique(means[0][:, 0, 0])) == n_resamples


def test_bootstrap_frame_and_plot_show_intervals():
    X = gx.datasets.faithful(as_frame=True)
    result = gx.bootstrap(fit_mixture(X), X, 199, 0)
    frame = result.to_frame(0.9)
    assert len(frame) == 2 + 4 + 6
    rows = frame.query("column == 'eruptions' and other_column == 'waiting'")
    bounds = np.sort(result.resamples.covariances[:, :, 0, 1], axis=0)[[9, -10]].T
    assert_array_equal(rows[["lower", "upper"]], bounds)
    plt.switch_backend("agg")
    ax = gx.plot.intervals(result, "covariances", ["waiting", "eruptions"], probability=0.9)
    assert_array_equal([line.get_xdata() for line in ax.lines[::2]], bounds)
    plt.close(ax.figure)
    with pytest.raises(ValueError, match="parameter must be one of"):
        result.plot("kappas")
    with pytest.raises(ValueError, match="no entry"):
        result.plot("weights", "waiting")
    with pytest.raises(TypeError, match="must come from bootstrap"):
        gx.plot.intervals(frame)


def test_bootstrap_warns_of_different_data_and_empty_components():
    with pytest.warns(gx.ConvergenceWarning, match="not the converged fit"):
        gx.bootstrap(fit_mixture(FAITHFUL), FAITHFUL + np.array([0.2, 0]), 9, 0)
    X = np.append(np.random.default_rng(0).standard_normal(100), [50, 51, 53])[:, None]
    with pytest.warns(gx.DegenerateFitWarning, match="left without rows"):
        result = gx.bootstrap(fit_mixture(X), X, 499, 0)
    assert np.isfinite(result.resamples.means).all()


def test_bootstrap_rejects_invalid_input():
    model = fit_mixture(FAITHFUL)
    with pytest.raises(gx.NotFittedError):
        gx.bootstrap(gx.GaussianMixture(2), FAITHFUL)
    with pytest.raises(TypeError, match="must be a mixture estimator"):
        gx.bootstrap(model.distribution_, FAITHFUL)
    with pytest.raises(ValueError, match="n_resamples"):
        gx.bootstrap(model, FAITHFUL, 1)
    with pytest.raises(ValueError, match="expecting 2"):
        gx.bootstrap(model, FAITHFUL[:, :1])
    with pytest.raises(ValueError, match="probability"):
        gx.bootstrap(model, FAITHFUL, 9).interval(95)
