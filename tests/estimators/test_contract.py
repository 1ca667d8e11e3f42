"""Behavior common to all mixture families, and scikit-learn's estimator protocol."""

import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

import gaussx as gx
from tests.synthetic import make_clusters

MIXTURES = [gx.GaussianMixture, gx.StudentTMixture, gx.BayesianGaussianMixture, gx.VonMisesMixture]
ESTIMATORS = [*MIXTURES, gx.MixtureClassifier, gx.MixtureRegressor, gx.MixtureImputer]
parametrize_family = pytest.mark.parametrize("family", MIXTURES)

CENTERS = np.array([[1.0, 4.0], [2.2, 2.0], [3.4, 4.5]])
LABELS = np.random.default_rng(0).choice(3, 3000, p=[0.5, 0.3, 0.2])
X = CENTERS[LABELS] + 0.35 * np.random.default_rng(1).standard_t(12, (3000, 2))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "estimator",
    [*(estimator_class() for estimator_class in ESTIMATORS), gx.GaussianMixture(2)],
    ids=repr,
)
def test_estimator_passes_sklearn_checks(estimator):
    results = estimator_checks.check_estimator(estimator)
    assert sum(result["status"] == "passed" for result in results) > 35
    if not isinstance(estimator, gx.MixtureClassifier | gx.MixtureRegressor):
        estimator_checks.check_dataframe_column_names_consistency(
            type(estimator).__name__, estimator
        )


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_von_mises_fisher_mixture_passes_sklearn_checks():
    estimator = gx.VonMisesFisherMixture()
    expected_failures = {"check_estimators_dtypes": "Its integer table has a zero row."}
    estimator_checks.check_estimator(estimator, expected_failed_checks=expected_failures)
    estimator_checks.check_dataframe_column_names_consistency("VonMisesFisherMixture", estimator)


@parametrize_family
def test_fit_recovers_true_parameters(family):
    values = X.copy()
    values.setflags(write=False)
    model = family(3, random_state=0).fit(values)
    # Some angles are negative, so their means are reported in [-pi, pi).
    means = model.means_ % (2 * np.pi)
    order = means[:, 0].argsort()
    assert_allclose(means[order], CENTERS, atol=0.06)
    assert_allclose(model.weights_[order], [0.5, 0.3, 0.2], atol=0.03)
    assert model.converged_
    assert not model.degenerate_


@parametrize_family
@pytest.mark.parametrize("algorithm", ["em", "auto"])
@pytest.mark.parametrize("seed", range(3))
def test_fit_never_decreases_lower_bound(family, algorithm, seed):
    model = family(
        4,
        algorithm=algorithm,
        init_params="random",
        n_init=1,
        tol=1e-7,
        max_iter=5000,
        # Shrinkage can decrease the likelihood by design when a component becomes small.
        shrinkage=0,
        random_state=seed,
    )
    bounds = [*model.fit(X[:600]).lower_bounds_, model.lower_bound_]
    assert len(bounds) > 5
    assert (np.diff(bounds) > -1e-12).all()


@parametrize_family
def test_fit_agrees_for_weights_repeated_rows_and_chunks(family):
    weights = np.arange(3000) % 4
    model = family(3, means_init=CENTERS, algorithm="em", tol=1e-6)
    expected = clone(model).fit(X.repeat(weights, axis=0)).score_samples(X)
    assert_allclose(model.fit(X, sample_weight=weights).score_samples(X), expected, rtol=1e-9)
    chunks = [np.array_split(part, 7) for part in (X, weights)]
    assert_allclose(
        model.fit(chunks[0], sample_weight=chunks[1]).score_samples(chunks[0]), expected, rtol=1e-9
    )
    assert model.score(X, sample_weight=weights) == pytest.approx(
        np.average(expected, weights=weights)
    )


@parametrize_family
@pytest.mark.parametrize(("shift", "scale"), [(1e8, 1), (0, 1e-7), (0, 1e7)])
def test_fit_is_equivariant_to_shift_and_scale(family, shift, scale):
    period = {"period": 10 * scale} if family is gx.VonMisesMixture else {}
    baseline = family(3, random_state=0, **dict.fromkeys(period, 10)).fit(X)
    transformed = family(3, random_state=0, **period).fit(X * scale + shift)
    assert_allclose(
        transformed.score_samples(X * scale + shift) + 2 * np.log(scale),
        baseline.score_samples(X),
        atol=1e-3,
    )


@parametrize_family
def test_sample_draws_from_fitted_model_in_random_order(family):
    model = family(3, random_state=0).fit(X)
    rows, labels = model.sample(20_000, rng=1)
    assert set(labels[:30]) == {0, 1, 2}
    assert_allclose([rows[labels == k].mean(axis=0) for k in range(3)], model.means_, atol=0.03)
    assert_array_equal(model.sample(5)[0], model.sample(5, rng=0)[0])
    assert model.sample(1)[0].shape == (1, 2)


@parametrize_family
def test_fitted_parameters_are_read_only(family):
    model = family(3, random_state=0).fit(X)
    for name in {"weights_", "means_", "covariances_", "precisions_"} & set(dir(model)):
        with pytest.raises(ValueError, match="read-only"):
            getattr(model, name)[0] = 1


@parametrize_family
def test_unfitted_estimator_raises_not_fitted_error(family):
    for operation in (
        lambda model: model.predict(X),
        lambda model: model.means_,
        lambda model: model.summary(),
        lambda model: model.bic(X),
    ):
        with pytest.raises(sklearn.exceptions.NotFittedError, match="not fitted"):
            operation(family())


@parametrize_family
def test_warm_start_resumes_fit_and_requires_same_n_components(family):
    model = family(3, random_state=0, warm_start=True).fit(X)
    previous_bound = model.lower_bound_
    assert model.fit(X).lower_bound_ == pytest.approx(previous_bound, abs=1e-8)
    with pytest.raises(ValueError, match="n_components=4, but the fit to continue has 3"):
        model.set_params(n_components=4).fit(X)


@parametrize_family
def test_estimator_reports_summary_repr_and_progress(family, capsys):
    model = family(3, random_state=0, verbose=1).fit(pd.DataFrame(X, columns=["east", "north"]))
    assert "100%" in capsys.readouterr().err
    assert repr(model) == f"{family.__name__}(n_components=3, random_state=0, verbose=1)"
    text = repr(model.summary())
    assert all(
        substring in text
        for substring in [
            "3,000 rows",
            "\nconverged after",
            "mean north",
            f"{model.weights_[1]:.6g}",
        ]
    )
    assert "lower bound" in text or f"BIC {model.bic(X):.3f}" in text


@pytest.mark.parametrize("is_terminal", [True, False])
@pytest.mark.parametrize("quiet_seconds", [0, 1e9])
@pytest.mark.parametrize("verbose", [-1, 0, 1])
def test_progress_is_shown_by_default_only_for_long_fit_on_terminal(
    monkeypatch, capsys, is_terminal, quiet_seconds, verbose
):
    monkeypatch.setattr("gaussx.estimators.progress._INITIAL_DELAY_SECONDS", quiet_seconds)
    monkeypatch.setattr("sys.stderr.isatty", lambda: is_terminal)
    gx.GaussianMixture(2, random_state=0, verbose=verbose).fit(gx.datasets.faithful())
    expected = verbose > 0 or (verbose == 0 and is_terminal and not quiet_seconds)
    assert ("search:" in capsys.readouterr().err) == expected


def test_estimator_supports_pipeline_grid_search_and_pickle():
    values, _, _ = make_clusters(1, separation=12)
    pipeline = make_pipeline(StandardScaler(), gx.GaussianMixture(random_state=0))
    search = GridSearchCV(pipeline, {"gaussianmixture__n_components": [1, 2, 3]}, cv=3).fit(values)
    assert search.best_params_ == {"gaussianmixture__n_components": 3}
    assert_array_equal(
        pickle.loads(pickle.dumps(search)).score_samples(values), search.score_samples(values)
    )


def test_pipeline_routes_sample_weight():
    weights = (LABELS == 0).astype(float)
    with sklearn.config_context(enable_metadata_routing=True):
        model = make_pipeline(gx.GaussianMixture()).fit(X, sample_weight=weights)[-1]
    assert_allclose(model.means_[0], X[LABELS == 0].mean(axis=0))


def test_from_distribution_builds_estimator_and_validates_mixture():
    mixture = gx.Mixture([0.25, 0.75], [gx.Gaussian(0, std=1), gx.Gaussian(5, std=2)])
    model = gx.GaussianMixture.from_distribution(mixture, covariance_type="full")
    assert_allclose(model.covariances_, [[[1]], [[4]]])
    assert_allclose(model.score_samples([[1.0]]), mixture.logpdf([1.0]))
    assert "given" in model.summary()
    rows = model.sample(5000, rng=0)[0]
    assert_allclose(clone(model).fit(rows).means_, model.partial_fit(rows).means_, atol=1e-3)
    with pytest.raises(ValueError, match="do not have covariance_type='tied'"):
        gx.GaussianMixture.from_distribution(mixture, covariance_type="tied")
    with pytest.raises(TypeError, match="Mixture of StudentT"):
        gx.StudentTMixture.from_distribution(mixture)


@pytest.mark.parametrize("covariance_type", ["full", "tied", "diag", "spherical"])
@pytest.mark.parametrize("name", ["GaussianMixture", "BayesianGaussianMixture"])
def test_sklearn_conversion_preserves_model(name, covariance_type):
    from sklearn import mixture

    frame = pd.DataFrame(X[:300], columns=["east", "north"])
    reference = getattr(mixture, name)(
        n_components=4, covariance_type=covariance_type, random_state=0, max_iter=999
    ).fit(frame)
    actual = getattr(gx, name).from_sklearn(reference)
    for attribute in ["weights_", "means_", "covariances_", "precisions_cholesky_"]:
        assert_allclose(
            getattr(actual, attribute), getattr(reference, attribute), rtol=1e-9, atol=1e-12
        )
    assert_allclose(
        actual.to_sklearn().score_samples(frame), reference.score_samples(frame), rtol=1e-9
    )
    fitted = getattr(gx, name)(3, covariance_type=covariance_type, random_state=0).fit(frame)
    assert np.mean(fitted.to_sklearn().predict(frame) == fitted.predict(frame)) > 0.98
