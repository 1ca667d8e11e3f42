"""Low-rank covariances with missing cells, and in the estimators that predict."""

import pickle
import tracemalloc

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats
from sklearn.datasets import load_digits
from sklearn.metrics import adjusted_rand_score

import gaussx as gx
from tests.synthetic import insert_missing_values

PREDICTORS = [
    (gx.MixtureClassifier, "predict_proba"),
    (gx.MixtureRegressor, "predict"),
    (gx.MixtureImputer, "transform"),
    (gx.MixtureOutlierDetector, "decision_function"),
]


def create_mixture(rng, n_components, n_columns, rank, separation=1.0):
    """Return a low-rank mixture with columns in random units, and its dense equivalent."""
    units = rng.lognormal(0, 2, n_columns)
    components = [
        gx.Gaussian(
            separation * units * rng.normal(size=n_columns),
            loadings=units[:, None] * rng.normal(size=(n_columns, rank)),
            noise_variances=units**2 * rng.uniform(0.5, 2, n_columns),
        )
        for _ in range(n_components)
    ]
    weights = np.full(n_components, 1 / n_components)
    dense = gx.Mixture(weights, [gx.Gaussian(each.mean, cov=each.cov) for each in components])
    return gx.distributions.LowRankMixture(weights, components), dense


def draw_classes(rng, mixture, n_rows):
    X = np.concatenate([each.sample(n_rows, rng) for each in mixture.components])
    return X, np.arange(len(mixture.weights)).repeat(n_rows)


@pytest.mark.parametrize("missing_fraction", [0, 0.4])
def test_conditional_batch_matches_dense_one(rng, missing_fraction):
    mixture, dense = create_mixture(rng, 3, 6, 2)
    X = dense.sample(30, rng)
    given = dict(
        zip([4, 0, 2], insert_missing_values(X[:, [4, 0, 2]], missing_fraction, rng).T, strict=True)
    )
    actual, expected, y = mixture.condition(given), dense.condition(given), X[:, [1, 3, 5]]
    for name in ("weights", "mean", "std", "cov"):
        assert_allclose(getattr(actual, name), getattr(expected, name), 1e-6, 1e-12)
    assert_allclose(actual.logpdf(y), expected.logpdf(y))
    assert_allclose(actual[-1].logpdf(y), expected[-1].logpdf(y))
    assert_allclose(actual.marginal(1).ppf([0.1, 0.7]), expected.marginal(1).ppf([0.1, 0.7]))
    z_scores = (actual.sample(4000, rng) - expected.mean) / expected.std
    assert np.abs(z_scores.mean(axis=0)).max() < 0.1
    assert z_scores.std() == pytest.approx(1, abs=0.02)
    assert "_kernel" not in vars(mixture)


def test_fit_with_missing_cells_maximizes_observed_likelihood(rng):
    X = create_mixture(rng, 1, 5, 1)[0].sample(150, rng)
    X = insert_missing_values(X / X.std(axis=0), 0.2, rng)
    fit = gx.Gaussian.fit(X, covariance_type="low_rank", rank=1)

    def compute_loss(parameters):
        mean, loadings, stds = parameters.reshape(3, -1)
        dense = gx.Gaussian(mean, cov=np.outer(loadings, loadings) + np.diag(stds**2))
        return -dense.logpdf(X, marginalize=True).mean()

    start = np.r_[fit.mean, fit.loadings[:, 0], np.sqrt(fit.noise_variances)]
    assert compute_loss(start) - optimize.minimize(compute_loss, start).fun < 1e-3


@pytest.mark.parametrize("n_columns", [20, 60])
def test_mixture_with_missing_cells_recovers_clusters_and_rank(rng, n_columns):
    X, labels = draw_classes(rng, create_mixture(rng, 3, n_columns, 2, 2)[0], 300)
    X = insert_missing_values(X, 0.2, rng)
    model = gx.GaussianMixture(3, covariance_type="low_rank", random_state=0).fit(X)
    assert adjusted_rand_score(labels, model.predict(X)) > 0.97
    assert model.loadings_.shape[2] == 2
    assert model.lower_bound_ == pytest.approx(model.score(X))


def test_classifier_approaches_bayes_rule(rng):
    mixture, dense = create_mixture(rng, 3, 60, 3, separation=0)
    model = gx.MixtureClassifier(covariance_type="low_rank", random_state=0)
    model.fit(*draw_classes(rng, mixture, 150))
    X, y = draw_classes(rng, mixture, 300)
    X[::2] = insert_missing_values(X[::2], 0.7, rng)
    bayes_accuracy = np.mean(dense.responsibilities(X, marginalize=True).argmax(axis=1) == y)
    assert model.score(X, y) > bayes_accuracy - 0.03
    assert_allclose(np.mean(model.mahalanobis(X[1:300:2])[:, 0] ** 2), 60, 0.15)
    assert "Gaussian components" in model.summary()


def test_classifier_tolerates_column_that_is_constant_in_one_class(rng):
    X, y = draw_classes(rng, create_mixture(rng, 2, 30, 2, separation=2)[0], 100)
    X[y == 0, 0] = 0
    model = gx.MixtureClassifier(covariance_type="low_rank", random_state=0).fit(X, y)
    X[:, 0] += 0.05 * X[:, 0].std()
    assert model.score(X, y) > 0.98


@pytest.mark.parametrize("covariance_type", ["low_rank", "full", "tied", "diag"])
@pytest.mark.parametrize("data_seed", [1, 7, 8])
def test_classifier_has_no_empty_component(covariance_type, data_seed):
    # With these seeds, low-rank EM empties one of the surplus components.
    rng = np.random.default_rng(data_seed)
    X = rng.normal(size=(200, 2)) @ rng.normal(size=(2, 20)) + rng.normal(size=(200, 20))
    X[::2] += 3
    y = np.arange(200) % 2
    model = gx.MixtureClassifier(9, covariance_type=covariance_type, random_state=0).fit(X, y)
    assert len(X) * model.distribution_.weights.min() >= 0.5
    assert model.n_components_.sum() == len(model.distribution_.weights)
    assert_allclose(model.class_prior_, 0.5)
    assert model.score(X, y) > 0.98


@pytest.mark.parametrize("weight", [1e-3, 1, 1e3])
def test_classifier_keeps_nonempty_components_at_any_count_scale(rng, weight):
    X, clusters = draw_classes(rng, create_mixture(rng, 4, 12, 1, separation=5)[0], 60)
    model = gx.MixtureClassifier(
        2, covariance_type="low_rank", shrinkage=0, weight_type="counts", random_state=0
    )
    model.fit(X, clusters % 2, np.full(len(X), weight))
    assert_array_equal(model.n_components_, [2, 2])


def test_classifier_names_alternative_for_tiny_class(rng):
    with pytest.raises(ValueError, match=r"In class 1: .* covariance_type='tied'"):
        gx.MixtureClassifier(covariance_type="low_rank").fit(
            rng.normal(size=(20, 5)), [0] * 19 + [1]
        )


def test_regressor_approaches_true_conditional(rng):
    mixture, dense = create_mixture(rng, 2, 41, 3, separation=2)
    training, test = mixture.sample(1000, rng), mixture.sample(2000, rng)
    model = gx.MixtureRegressor(covariance_type="low_rank", random_state=0)
    model.fit(training[:, :-1], training[:, -1])
    X, y = test[:, :-1], test[:, -1]
    expected = dense.condition(dict(enumerate(X.T)))
    assert np.std(model.predict(X) - y) < 1.1 * np.std(expected.mean[:, 0] - y)
    assert model.log_density(X, y).mean() > expected.logpdf(y).mean() - 0.1
    lower, upper = model.predict_quantiles(X, [0.05, 0.95]).T
    assert np.mean((lower < y) & (y < upper)) == pytest.approx(0.9, abs=0.05)
    lines = model.intercept_ + X @ model.coef_.T
    assert_allclose((model.predict_distribution(X).weights * lines).sum(axis=1), model.predict(X))


def test_imputer_approaches_true_conditional_means(rng):
    mixture, dense = create_mixture(rng, 2, 40, 3)
    X = mixture.sample(600, rng)
    incomplete = insert_missing_values(X, 0.3, rng)
    is_missing, scales = np.isnan(incomplete), X.std(axis=0)
    model = gx.MixtureImputer(covariance_type="low_rank", random_state=0).fit(incomplete)
    imputed, [drawn] = model.transform(incomplete), model.draw_imputations(incomplete, 1)
    expected = gx.GaussianMixture.from_distribution(dense).impute(incomplete)
    error, true_error, draw_error = (
        np.square((each - X) / scales)[is_missing].mean() for each in (imputed, expected, drawn)
    )
    assert error < 1.15 * true_error
    assert draw_error == pytest.approx(2 * error, 0.15)
    assert_array_equal(imputed[~is_missing], X[~is_missing])


def test_detector_flags_new_rows_at_the_stated_rate(rng):
    mixture = create_mixture(rng, 2, 150, 4)[0]
    X = mixture.sample(400, rng)
    model = gx.MixtureOutlierDetector(0.1, covariance_type="low_rank", random_state=0).fit(X)
    low, high = stats.beta(40, 361).ppf([1e-4, 1 - 1e-4])
    assert 0.8 * low < np.mean(model.predict(mixture.sample(3000, rng)) == -1) < high
    assert (model.predict(rng.permuted(X, axis=0)) == -1).all()
    assert "_kernel" not in vars(model.distribution_)


@pytest.mark.parametrize("n_rows", [100, 1800])
@pytest.mark.parametrize(("estimator_class", "method"), PREDICTORS)
def test_predictor_agrees_across_containers_and_files(
    rng, tmp_path, estimator_class, method, n_rows
):
    X, y = draw_classes(rng, create_mixture(rng, 2, 12, 2, 2)[0], n_rows)
    weights = rng.uniform(0.5, 2, len(X))
    model = estimator_class(n_components=1, covariance_type="low_rank", rank=2, random_state=0)
    expected = getattr(model.fit(X, y, sample_weight=weights), method)(X[:50] * 1.01)
    for table in (np.array_split(X, 3), da.from_array(X, (n_rows, 12))):
        actual = getattr(model.fit(table, y, sample_weight=weights), method)(X[:50] * 1.01)
        assert_allclose(actual, expected, atol=0.1 * np.abs(expected).max())
    gx.save(model, tmp_path / "model.json")
    for restored in (gx.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(model))):
        assert_array_equal(getattr(restored, method)(X), getattr(model, method)(X))


@pytest.mark.parametrize(("estimator_class", "method"), PREDICTORS[:3])
def test_predictor_forms_no_square_array(rng, estimator_class, method):
    X = rng.normal(size=(30, 2)) @ rng.normal(size=(2, 6000)) + rng.normal(size=(30, 6000))
    tracemalloc.start()
    model = estimator_class(n_components=1, covariance_type="low_rank", rank=2, random_state=0)
    getattr(model.fit(X, np.arange(30) % 2), method)(insert_missing_values(X, 0.1, rng))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 6000**2 / 4


def test_mostly_missing_column_does_not_inflate_noise(rng):
    mixture = create_mixture(rng, 1, 20, 6)[0]
    X = mixture.sample(60, rng)
    X[9:, 0] = np.nan
    model = gx.GaussianMixture(covariance_type="low_rank", rank=6, random_state=0).fit(X)
    assert model.converged_
    assert (model.noise_variances_ < 3 * mixture.components[0].var).all()


def test_classifier_is_accurate_on_integer_pixels(seed):
    X, y = load_digits(return_X_y=True)
    training, test = np.split(np.random.default_rng(seed).permutation(len(X)), [1000])
    model = gx.MixtureClassifier(1, covariance_type="low_rank", random_state=0)
    with pytest.warns(gx.DegenerateFitWarning, match="constant"):
        model.fit(X[training], y[training])
    assert model.score(X[test], y[test]) > 0.97


def test_conditional_log_density_is_accurate_far_from_the_mean():
    gaussian = gx.Gaussian(np.zeros(3), loadings=np.ones((3, 1)), noise_variances=np.ones(3))
    batch = gaussian.condition({0: [1, 1e7, 1e9]})
    expected = stats.multivariate_normal(cov=np.eye(2) + 0.5).logpdf([0, 0])
    assert_allclose(batch.logpdf(batch.mean), expected)


def test_impute_of_low_rank_mixture_matches_dense_one(rng):
    X = insert_missing_values(create_mixture(rng, 2, 8, 2)[0].sample(200, rng), 0.2, rng)
    model = gx.GaussianMixture(2, covariance_type="low_rank", rank=2, random_state=0).fit(X)
    actual = model.impute(X, return_std=True)
    assert "_kernel" not in vars(model.distribution_)
    components = [gx.Gaussian(each.mean, cov=each.cov) for each in model.distribution_.components]
    dense = gx.GaussianMixture.from_distribution(gx.Mixture(model.weights_, components))
    assert_allclose(actual, dense.impute(X, return_std=True), 1e-6)
