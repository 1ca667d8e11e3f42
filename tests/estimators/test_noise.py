import dask.array
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, stats

import gaussx as gx
from tests import likelihoods
from tests.plain_em import run_e_step
from tests.synthetic import make_spherical_clusters

MEANS = np.array([[0.0, 0], [6, 4]])


def sample_with_noise(n_rows=1000, seed=0, noise_fraction=0.4, n_columns=2):
    rng = np.random.default_rng(seed)
    labels = rng.choice([0, 1, -1], n_rows, p=[(1 - noise_fraction) / 2] * 2 + [noise_fraction])
    X = np.resize(MEANS.T, (n_columns, 2)).T[labels] + rng.normal(size=(n_rows, n_columns))
    X[labels < 0] = rng.uniform(-10, 16, X[labels < 0].shape)
    return X, labels


X, LABELS = sample_with_noise()


def fit_mixture(X, estimator_class=gx.GaussianMixture, **params):
    return estimator_class(2, **{"noise": True, "random_state": 0, "tol": 1e-13} | params).fit(X)


@pytest.mark.parametrize("volume", [True, 300.0, 2000])
@pytest.mark.parametrize("df", [np.inf, 5])
def test_noise_fit_maximizes_likelihood(volume, df):
    noise_density = 1 / (np.ptp(X, axis=0).prod() if volume is True else volume)

    def compute_log_likelihood(logits, means, cholesky_factors):
        shapes = np.tril(cholesky_factors) @ np.tril(cholesky_factors).swapaxes(1, 2)
        densities = [
            stats.multivariate_t(m, s, df).pdf(X) for m, s in zip(means, shapes, strict=True)
        ]
        return np.log(
            likelihoods.to_probabilities(logits) @ [*densities, np.full(len(X), noise_density)]
        ).sum()

    max_log_likelihood, (logits, means, _) = likelihoods.maximize_likelihood(
        compute_log_likelihood, [0, 0], MEANS, [np.eye(2)] * 2
    )
    model = (
        fit_mixture(X, noise=volume)
        if df == np.inf
        else fit_mixture(X, gx.StudentTMixture, df=df, noise=volume)
    )
    assert model.lower_bound_ * len(X) == pytest.approx(max_log_likelihood, abs=1e-6)
    assert model.score(X) == pytest.approx(model.lower_bound_)
    assert_allclose(
        [*model.weights_, model.noise_weight_], likelihoods.to_probabilities(logits), atol=1e-5
    )
    assert_allclose(model.means_, means, atol=1e-4)
    assert model.n_parameters_ == 12
    assert model.distribution_.components[-1].entropy() == pytest.approx(-np.log(noise_density))


def test_von_mises_noise_covers_full_period(tmp_path):
    rng = np.random.default_rng(0)
    radians = np.r_[rng.vonmises(1, 20, 600), rng.vonmises(3, 9, 600), rng.vonmises(0, 0, 800)]
    degrees = np.degrees(radians)[:, None] % 360

    def compute_log_likelihood(logits, means, log_kappas):
        densities = stats.vonmises.pdf(radians[:, None], np.exp(log_kappas), means) * np.pi / 180
        return np.log(
            np.c_[densities, np.full(2000, 1 / 360)] @ likelihoods.to_probabilities(logits)
        ).sum()

    max_log_likelihood, (_, means, _) = likelihoods.maximize_likelihood(
        compute_log_likelihood, [0, 0], [1, 3], [2, 2]
    )
    model = fit_mixture(degrees, gx.VonMisesMixture, period=360)
    assert model.score(degrees) * 2000 == pytest.approx(max_log_likelihood, abs=1e-6)
    assert model.lower_bound_ == pytest.approx(model.score(degrees))
    assert_allclose(model.means_[:, 0], np.degrees(means), atol=1e-3)
    assert_array_equal(model.predict([[57], [172], [290]]), [0, 1, -1])
    gx.save(model, tmp_path / "fit.json")
    assert gx.load(tmp_path / "fit.json").distribution_ == model.distribution_
    assert gx.bootstrap(model, degrees, 20, 0).standard_errors.noise_weight > 0
    selection = gx.select_mixture(
        degrees, family="von_mises", period=360, noise=True, random_state=0
    )
    assert selection.best.n_components == 2
    torus = fit_mixture(
        np.c_[degrees, degrees / 15], gx.VonMisesMixture, period=[360, 24], tol="auto"
    )
    assert torus.score(np.c_[degrees, degrees / 15]) == pytest.approx(torus.lower_bound_)


@pytest.mark.parametrize("estimator_class", [gx.GaussianMixture, gx.StudentTMixture])
def test_noise_fit_recovers_true_parameters(estimator_class):
    model = fit_mixture(sample_with_noise(100_000)[0], estimator_class, tol="auto")
    assert model.noise_weight_ == pytest.approx(0.4, abs=0.01)
    assert_allclose(model.means_, MEANS, atol=0.04)
    assert_allclose(model.covariances_, [np.eye(2)] * 2, atol=0.06)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("n_columns", [1, 2, 4])
def test_select_mixture_finds_two_components_with_noise(seed, n_columns):
    best = gx.select_mixture(
        sample_with_noise(seed=seed, n_columns=n_columns)[0], noise=True, random_state=0
    ).best
    assert (best.n_components, best.noise) == (2, True)


@pytest.mark.parametrize("seed", range(4))
def test_noise_fit_recovers_small_clusters_at_high_noise_fraction(seed):
    rng = np.random.default_rng(seed)
    centers = np.array([[-30.0, 10], [0, -25], [5, 30], [35, 0]])
    X = np.vstack([rng.uniform(-50, 50, (1600, 2)), rng.normal(centers.repeat(60, axis=0))])
    model = gx.GaussianMixture(4, noise=True, random_state=seed).fit(X)
    assert_allclose(model.means_, centers, atol=0.8)


def test_noise_weight_is_near_zero_for_clean_data():
    clean = X[LABELS >= 0]
    model = fit_mixture(clean, tol="auto")
    assert model.noise_weight_ < 0.02
    assert model.lower_bound_ >= fit_mixture(clean, noise=False).lower_bound_ - 1e-6


def test_predict_labels_noise_minus_one_inside_and_outside_bounds():
    model = fit_mixture(X)
    assert np.mean(model.predict(X) == LABELS) > 0.92
    rows = np.array([[0, 0], [-9, 15], [80, 0], [1e200, -1e200], [np.nan, 15], [6, np.nan]])
    assert_array_equal(model.predict(rows), [0, -1, -1, -1, -1, 1])
    assert_allclose(model.predict_proba(X), model.distribution_.responsibilities(X), atol=1e-12)
    inside = rows[[0, 5]]
    assert_allclose(
        model.score_samples(inside), model.distribution_.logpdf(inside, marginalize=True)
    )
    assert_array_equal(gx.merge_components(model, X).predict(rows, 1), [0, -1, -1, -1, -1, 0])
    with pytest.raises(ValueError, match="infinity in row 1"):
        model.predict([[0, 0], [np.inf, 0]])


def test_noise_distribution_integrates_to_one_and_matches_samples():
    model = fit_mixture(X[:, :1])
    grid = np.linspace(-20, 30, 500_001)
    density = model.distribution_.pdf(grid[:, None])
    assert integrate.trapezoid(density, grid) == pytest.approx(1, abs=1e-5)
    draws, labels = model.sample(20_000, 0)
    assert stats.kstest(draws[:, 0], model.distribution_.cdf).pvalue > 1e-4
    assert np.mean(labels == -1) == pytest.approx(model.noise_weight_, abs=0.02)


def test_noise_fit_supports_missing_values_errors_and_labels():
    incomplete = X.copy()
    incomplete[::4, 0] = np.nan
    model = fit_mixture(incomplete)
    assert model.lower_bound_ == pytest.approx(
        model.distribution_.logpdf(incomplete, marginalize=True).mean()
    )
    means, std = model.impute(incomplete[:8], return_std=True)
    conditional = model.distribution_.condition({1: incomplete[4, 1]})
    assert_allclose([means[4, 0], std[4, 0]], np.ravel([conditional.mean, conditional.std]))
    draws = model.impute(incomplete[[4] * 20_000], draw=True, rng=0)
    assert stats.kstest(draws[:, 0], conditional.cdf).pvalue > 1e-4
    deconvolved = gx.GaussianMixture(2, noise=True, random_state=0, tol=1e-13).fit(
        incomplete, errors=0.5
    )
    assert_allclose(deconvolved.covariances_, model.covariances_ - np.eye(2) / 4, atol=1e-4)
    partial_labels = np.where(np.arange(len(X)) < 50, np.where(LABELS < 0, -1, 1 - LABELS), -1)
    assert_allclose(model.fit(X, labels=partial_labels).means_, MEANS[::-1], atol=0.3)


def test_noise_weight_is_unchanged_by_constant_column():
    with pytest.warns(gx.DegenerateFitWarning, match="constant"):
        model = fit_mixture(np.c_[X, np.full(len(X), 3)])
    assert model.noise_weight_ == pytest.approx(fit_mixture(X).noise_weight_, abs=1e-5)


def test_weights_init_remainder_is_assigned_to_noise():
    params = {"means_init": MEANS, "precisions_init": [np.eye(2)] * 2}
    for weights in ([0.2, 0.3], [0.2, 0.3, 0.5]):
        assert fit_mixture(
            X, weights_init=weights, max_iter=0, **params
        ).noise_weight_ == pytest.approx(0.5)
        fixed_model = fit_mixture(X, weights_init=weights, fixed={"weights"}, **params)
        assert (fixed_model.noise_weight_, fixed_model.n_parameters_) == (pytest.approx(0.5), 10)
    fixed_ratio_model = fit_mixture(X, weights_init=[0.25, 0.75], fixed={"weights"}, **params)
    assert fixed_ratio_model.weights_[1] == pytest.approx(3 * fixed_ratio_model.weights_[0])
    assert fixed_ratio_model.noise_weight_ == pytest.approx(0.4, abs=0.05)


@pytest.mark.filterwarnings("ignore:EM had not converged")
def test_noise_fit_agrees_across_large_sources_and_thread_counts():
    X = sample_with_noise(60_000)[0]
    params = {"means_init": MEANS, "algorithm": "em", "max_iter": 6, "tol": 0}
    fits = [fit_mixture(t, **params) for t in (X, np.split(X, 4), dask.array.from_array(X, 25_000))]
    for model in fits[1:]:
        assert_allclose(model.distribution_.weights, fits[0].distribution_.weights, rtol=1e-10)
    assert_array_equal(model.predict(dask.array.from_array(X, 25_000)), model.predict(X))
    with gx.threads(1):
        single_threaded = fit_mixture(X, tol="auto")
    assert single_threaded.distribution_ == fit_mixture(X, tol="auto").distribution_


@pytest.mark.parametrize("estimator_class", [gx.GaussianMixture, gx.StudentTMixture])
def test_noise_model_supports_save_summary_and_bootstrap(estimator_class, tmp_path):
    frame = pd.DataFrame(X, columns=["x", "y"])
    model = fit_mixture(frame, estimator_class, tol="auto", warm_start=True)
    gx.save(model, tmp_path / "fit.json")
    loaded = gx.load(tmp_path / "fit.json")
    assert_array_equal(loaded.predict_proba(frame), model.predict_proba(frame))
    assert f"background has the weight {model.noise_weight_:.4g}" in loaded.summary()
    assert loaded.fit(frame).lower_bound_ == pytest.approx(model.lower_bound_, abs=1e-4)
    result = gx.bootstrap(model, frame, 200, 0)
    # Noise overlaps the clusters, so the standard error exceeds that of a binomial proportion.
    assert 0.8 < result.standard_errors.noise_weight / np.sqrt(0.24 / 1000) < 1.8
    assert "noise_weight" in set(result.to_frame().parameter)
    assert result.distributions[0].weights[-1] == result.resamples.noise_weight[0]


def test_likelihood_ratio_simulates_noise():
    one_component, two_components = (
        gx.GaussianMixture(n_components, noise=True) for n_components in (1, 2)
    )
    assert gx.likelihood_ratio_test(one_component, X, 19, 0).p_value == 0.05
    assert np.median(gx.likelihood_ratio_test(two_components, X, 19, 0).null_statistics) < 30


def test_noise_model_rejects_invalid_values_and_unsupported_operations():
    for noise in (0, -1, "yes", np.inf, None):
        with pytest.raises(ValueError, match="noise must be True, False or a positive volume"):
            fit_mixture(X, noise=noise)
    with pytest.raises(ValueError, match="For angles"):
        fit_mixture(X / 10, gx.VonMisesMixture, noise=3.0)
    model = fit_mixture(X)
    with pytest.raises(ValueError, match="partial_fit does not take"):
        model.partial_fit(X)
    with pytest.raises(ValueError, match="no noise"):
        model.to_sklearn()
    with pytest.raises(AttributeError, match="With noise"):
        model.means_ = MEANS


@pytest.mark.parametrize("outlier", [20, 45, 9999, -1e12])
def test_noise_fit_is_robust_to_single_outlier(outlier):
    model, expected = fit_mixture(np.vstack([X, [3, outlier]])), fit_mixture(X)
    assert model.noise_weight_ == pytest.approx(expected.noise_weight_, abs=0.06)
    assert_allclose(model.means_, expected.means_, atol=0.1)


def test_score_samples_uses_noise_density_outside_bounds():
    model = fit_mixture(X)
    uniform = model.distribution_.components[-1]
    expected = np.log(model.noise_weight_ / np.prod(uniform.upper - uniform.lower))
    assert_allclose(model.score_samples([[80, 0], [1e200, -1e200]]), expected)


@pytest.mark.parametrize("sign", [1, -1])
def test_noise_fit_requires_volume_for_censored_data(sign):
    rng = np.random.default_rng(0)
    values = np.r_[rng.normal(0, 1, 1800), rng.normal(5, 1, 1200), rng.uniform(-20, 20, 900)]
    bounds = sign * np.minimum(values, 10), sign * np.where(values < 10, values, np.inf)
    table = gx.Intervals(*bounds[::sign])
    with pytest.raises(ValueError, match="requires a finite range"):
        fit_mixture(table)
    model = fit_mixture(table, noise=40)
    uniform = model.distribution_.components[-1]
    assert_allclose([uniform.lower, uniform.upper], [[-20], [20]], atol=0.3)
    assert model.noise_weight_ == pytest.approx(900 / 3900, abs=0.02)
    assert_allclose(model.covariances_, 1, atol=0.2)


def test_noise_fit_warns_of_fraction_passed_as_volume():
    with pytest.warns(gx.DegenerateFitWarning, match="read as a volume"):
        fit_mixture(X, noise=0.1)


@pytest.mark.parametrize("sign", [1, -1])
def test_noise_bounds_include_large_tied_cluster(sign):
    values = sign * np.r_[np.random.default_rng(0).normal(size=700), np.full(300, 50.0)]
    uniform = fit_mixture(values[:, None]).distribution_.components[-1]
    assert_allclose([uniform.lower, uniform.upper], [[values.min()], [values.max()]])


@pytest.mark.filterwarnings("ignore:The table is constant")
@pytest.mark.parametrize("constant", [0, 5, 1e12])
def test_noise_volume_excludes_constant_column(constant):
    model, expected = (
        fit_mixture(np.c_[X, np.full(len(X), constant)], noise=900),
        fit_mixture(X, noise=900),
    )
    assert model.noise_weight_ == pytest.approx(expected.noise_weight_, abs=1e-4)


@pytest.mark.filterwarnings("ignore::gaussx.ConvergenceWarning")
@pytest.mark.parametrize("n_columns", [1, 2, 3])
def test_warm_start_preserves_negligible_noise_weight(n_columns, rng):
    centers = np.outer([-40, 0, 55], np.ones(n_columns))
    rows = make_spherical_clusters(rng, rng.integers(80, 200, 3), centers)[0]
    volume = rng.uniform(2, 20) * np.ptp(rows, axis=0).prod()
    model = gx.GaussianMixture(3, noise=volume, tol=1e-13, random_state=0).fit(rows)
    assert model.noise_weight_ < 1e-10
    model.set_params(algorithm="em", max_iter=1, warm_start=True)
    for _ in range(2):
        noise_density = model.noise_weight_ / volume
        log_densities = run_e_step(rows, (model.weights_, model.means_, model.covariances_))[1]
        densities = np.exp(log_densities) + noise_density
        model.fit(rows)
        # An EM step sets the noise weight to its mean responsibility, and cannot lower the score.
        # The kernels flush responsibilities far below float64's resolution to zero.
        assert_allclose(model.noise_weight_, np.mean(noise_density / densities), 1e-6, 1e-18)
        assert model.score(rows) > np.log(densities).mean() - 1e-9
