"""Subclasses, metadata requests, conversion, and the private methods that clients call."""

import re

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose
from scipy import special, stats
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import gaussx as gx
from tests.likelihoods import deconvolve_rows
from tests.synthetic import make_clusters, make_spherical_clusters

X = gx.datasets.faithful()


class TaggedMixture(gx.GaussianMixture):
    """Adds a parameter, fixes covariance_type, and forwards all other keywords."""

    def __init__(self, *, tags=(), **mixture_params):
        self.tags = tags
        super().__init__(**mixture_params, covariance_type="spherical")


class TiedMixture(gx.GaussianMixture):
    """Exposes two parameters of its base class, and fixes covariance_type."""

    def __init__(self, n_components=3, *, random_state=0):
        super().__init__(n_components, covariance_type="tied", random_state=random_state)


@pytest.mark.parametrize(("name", "values"), [("n_init", [4, 9]), ("tags", [("a",), ("b", "c")])])
def test_clone_keeps_variadic_keywords(name, values):
    model = TaggedMixture(**{name: values[0]})
    assert repr(clone(TaggedMixture())) == "TaggedMixture()"
    for value in values:
        model = clone(clone(model).set_params(**{name: value}))
        assert model.get_params() == {"tags": (), name: value}
        assert repr(model) == f"TaggedMixture({name}={value})"
        assert model.covariance_type == "spherical"


@pytest.mark.parametrize("seed", range(6))
def test_clone_keeps_any_subset_of_variadic_keywords(seed):
    rng = np.random.default_rng(seed)
    names = rng.choice(["max_iter", "n_init", "random_state", "shrinkage"], seed % 5, replace=False)
    params = {str(name): int(rng.integers(2, 50)) for name in ["n_components", *names]}
    model = clone(TaggedMixture(**params))
    assert model.get_params() == params | {"tags": ()}
    for name, value in params.items():
        assert getattr(model, name) == value
        assert f"{name}={value}" in repr(model)


@pytest.mark.parametrize("n_components", [2, 3])
def test_subclass_with_fewer_parameters_converts_and_is_tested(n_components, rng):
    centers = 9 * np.eye(3)[:n_components]
    rows = make_spherical_clusters(rng, [70] * n_components, centers)[0]
    model = TiedMixture(n_components, random_state=17).fit(rows)
    converted = model.to_sklearn()
    restored = TiedMixture.from_sklearn(converted)
    assert type(restored) is TiedMixture
    assert restored.get_params() == {"n_components": n_components, "random_state": 17}
    for other in (converted, restored):
        assert_allclose(other.score_samples(rows), model.score_samples(rows))
    # No null resample reaches the statistic of a model that lacks one of the clusters.
    assert gx.likelihood_ratio_test(TiedMixture(n_components - 1), rows, 7, 0).p_value == 1 / 8


@pytest.mark.parametrize("covariance_type", ["full", "tied", "diag", "spherical"])
def test_conversion_keeps_parameters_that_a_subclass_fixes(rng, seed, covariance_type):
    n_components, max_iter = int(rng.integers(1, 4)), int(rng.integers(200, 900))

    class PresetMixture(gx.GaussianMixture):
        def __init__(self, random_state=None):
            super().__init__(
                n_components,
                covariance_type=covariance_type,
                max_iter=max_iter,
                random_state=random_state,
            )

    rows = make_clusters(seed, 300, rng.integers(1, 5), n_components)[0]
    model = PresetMixture(seed).fit(rows)
    converted = model.to_sklearn()
    assert (converted.n_components, converted.max_iter) == (n_components, max_iter)
    assert converted.covariance_type == covariance_type
    assert_allclose(converted.score_samples(rows), model.score_samples(rows))


@pytest.mark.parametrize("seed", range(4))
def test_routed_errors_give_posterior_probabilities(seed):
    rng = np.random.default_rng(seed)
    values = make_clusters(seed, 200, 1 + seed % 3, 2)[0]
    errors = rng.uniform(0.1, 0.5, values.shape)
    rows, model = rng.normal(values, errors), gx.GaussianMixture(2, random_state=0)
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(FunctionTransformer(), model).fit(rows, errors=errors)
        probabilities = pipeline.predict_proba(rows, errors=3 * errors)
        labels = pipeline.predict(rows, errors=3 * errors)
    parameters = model.weights_, model.means_, model.covariances_
    log_joint = deconvolve_rows(*parameters, rows, 3 * errors)[0]
    assert_allclose(probabilities, special.softmax(log_joint, axis=1), atol=1e-9)
    assert (labels == log_joint.argmax(axis=1)).all()


def test_request_can_be_declined_or_aliased_and_survives_clone():
    weights = (X[:, 0] > 3).astype(float)
    with sklearn.config_context(enable_metadata_routing=True):
        classifier = clone(gx.MixtureClassifier().set_fit_request(sample_weight=False))
        assert classifier.get_metadata_routing().fit.requests["sample_weight"] is False
        model = clone(gx.GaussianMixture().set_fit_request(sample_weight="counts"))
        assert_allclose(
            make_pipeline(model).fit(X, counts=weights)[-1].means_[0], X[X[:, 0] > 3].mean(0)
        )
        with pytest.raises(TypeError, match="not 'weights'"):
            model.set_fit_request(weights=True)


@pytest.mark.parametrize(
    "estimator_type",
    [
        gx.GaussianMixture,
        gx.BayesianGaussianMixture,
        gx.StudentTMixture,
        gx.MixtureClassifier,
        gx.MixtureRegressor,
        gx.MixtureImputer,
        gx.MixtureOutlierDetector,
    ],
)
def test_latest_fit_request_applies_to_its_instance_only(rng, estimator_type):
    def get_request(estimator):
        return estimator.get_metadata_routing().fit.requests["sample_weight"]

    requests = [True, False, None, f"weights_{rng.integers(100)}"]
    with sklearn.config_context(enable_metadata_routing=True):
        model, default_request = estimator_type(), get_request(estimator_type())
        for index in rng.permutation(len(requests)):
            assert model.set_fit_request(sample_weight=requests[index]) is model
            assert get_request(model) == get_request(clone(model)) == requests[index]
            assert get_request(estimator_type()) == default_request


PARAMETER_VALUES = {
    "verbose": [-1, 0],
    "random_state": [0, 2**40, np.random.SeedSequence(0), np.random.default_rng(0), None],
    "covariance_type": ["full", "tied", "diag", "spherical", "EEI", "VVE"],
    "weights_init": [None, [0.33, 0.66]],
    "means_init": [None, pd.DataFrame({"waiting": [55, 80], "eruptions": [2, 4.3]})],
    "warm_start": [False, 1],
}


@pytest.mark.parametrize("seed", range(12))
def test_to_sklearn_returns_a_usable_estimator(seed):
    rng, frame = np.random.default_rng(seed), gx.datasets.faithful(as_frame=True)
    params = {name: values[rng.integers(len(values))] for name, values in PARAMETER_VALUES.items()}
    model = gx.GaussianMixture(2, **params).fit(frame)
    converted = model.to_sklearn()
    assert converted.sample(2)[0].shape == (2, 2)
    assert_allclose(
        np.sort(converted.fit(frame).means_, axis=0), np.sort(model.means_, axis=0), rtol=0.05
    )


@pytest.mark.parametrize("covariance_type", ["full", "tied", "diag", "spherical"])
def test_private_methods_match_sklearn(covariance_type):
    model = gx.GaussianMixture(2, covariance_type=covariance_type, random_state=0).fit(X)
    expected = model.to_sklearn()
    assert model._n_parameters() == expected._n_parameters()
    assert_allclose(model._estimate_log_weights(), expected._estimate_log_weights())
    assert_allclose(model._estimate_weighted_log_prob(X), expected._estimate_weighted_log_prob(X))


@pytest.mark.parametrize("seed", range(4))
def test_private_methods_match_their_definitions(seed):
    n_components, n_columns = np.random.default_rng(seed).integers(1, 5, 2)
    rows = make_clusters(seed, 300, n_columns, n_components)[0]
    model = gx.GaussianMixture(n_components, n_init=1, random_state=0).fit(rows)
    log_weights = np.log(model.weights_)
    components = map(stats.multivariate_normal, model.means_, model.covariances_)
    log_densities = np.transpose([component.logpdf(rows) for component in components])
    assert model._n_parameters() == n_components * (n_columns + 1) * (n_columns + 2) // 2 - 1
    assert_allclose(model._estimate_log_weights(), log_weights, atol=1e-12)
    assert_allclose(model._estimate_weighted_log_prob(rows), log_weights + log_densities)


@pytest.mark.parametrize(
    "estimator_type",
    [gx.GaussianMixture, gx.BayesianGaussianMixture, gx.StudentTMixture, gx.VonMisesMixture],
)
def test_verbose_of_any_other_type_is_reported_with_its_value(rng, estimator_type):
    level, rows = int(rng.integers(3)), rng.uniform(0, 6, (50, 2))
    for verbose in (None, str(level), [level], {"level": level}, complex(level, 1)):
        with pytest.raises(
            ValueError, match=re.escape(f"verbose must be an integer, not {verbose!r}")
        ):
            estimator_type(verbose=verbose).fit(rows)
