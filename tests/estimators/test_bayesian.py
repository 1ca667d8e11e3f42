"""BayesianGaussianMixture, and maximum a posteriori (MAP) fits with `prior`."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, optimize, stats
from sklearn import mixture
from sklearn.metrics import adjusted_rand_score

import gaussx as gx
from tests.synthetic import make_clusters, make_two_blocks

COVARIANCE_TYPES = ["full", "tied", "diag", "spherical"]
WEIGHT_PRIORS = ["dirichlet_process", "dirichlet_distribution"]
POSTERIOR_ATTRIBUTES = ["weights_", "means_", "covariances_", "precisions_", "precisions_cholesky_"]
POSTERIOR_ATTRIBUTES += [
    "weight_concentration_",
    "mean_precision_",
    "degrees_of_freedom_",
    "mean_prior_",
]
POSTERIOR_ATTRIBUTES += [
    "covariance_prior_",
    "degrees_of_freedom_prior_",
    "weight_concentration_prior_",
]


class PartitionInitializedMixture(mixture.BayesianGaussianMixture):
    def _initialize_parameters(self, X, *_, **__):
        self._initialize(X, self.partition)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)
@pytest.mark.parametrize("weight_prior", WEIGHT_PRIORS)
@pytest.mark.parametrize("reg_covar", [0, 1e-3])
def test_bayesian_posterior_matches_sklearn(covariance_type, weight_prior, reg_covar):
    X, _, _ = make_clusters(n_rows=400, separation=4)
    X /= X.std(axis=0)
    params = {
        "n_components": 5,
        "covariance_type": covariance_type,
        "weight_concentration_prior_type": weight_prior,
        "mean_precision_prior": 0.3,
        "reg_covar": reg_covar,
        "max_iter": 20,
        "tol": 0,
    }
    reference = PartitionInitializedMixture(**params)
    reference.partition = np.eye(5)[np.square(X[:, None] - X[:5]).sum(axis=2).argmin(axis=1)]
    actual = gx.BayesianGaussianMixture(algorithm="em", means_init=X[:5], **params).fit(X)
    reference.fit(X)
    for name in POSTERIOR_ATTRIBUTES:
        assert np.shape(getattr(actual, name)) == np.shape(getattr(reference, name))
        assert_allclose(getattr(actual, name), getattr(reference, name), rtol=1e-9, atol=1e-12)
    if not reg_covar:
        assert (np.diff(actual.lower_bounds_) > 0).all()


def test_bayesian_lower_bound_equals_evidence_for_one_component():
    X, _, _ = make_clusters(n_rows=30)
    scatter = np.diag([1.0, 2, 3]) + 0.2
    model = gx.BayesianGaussianMixture(
        weight_concentration_prior_type="dirichlet_distribution",
        mean_prior=[1, 0, -1],
        mean_precision_prior=0.5,
        degrees_of_freedom_prior=4.5,
        covariance_prior=scatter,
    ).fit(X)
    prior = gx.NormalWishart([1, 0, -1], 0.5, 4.5, np.linalg.inv(scatter))
    assert model.lower_bound_ * 30 == pytest.approx(prior.log_evidence(X), rel=1e-12)
    assert_allclose(model.score_samples(X), prior.update(X).predictive().logpdf(X), rtol=1e-12)


@pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)
@pytest.mark.parametrize("weight_prior", WEIGHT_PRIORS)
def test_bayesian_predictive_integrates_to_one(covariance_type, weight_prior):
    model = gx.BayesianGaussianMixture(
        2,
        covariance_type=covariance_type,
        weight_concentration_prior_type=weight_prior,
        random_state=0,
    ).fit(np.vstack(make_two_blocks(19, n_rows=10)))
    mass = integrate.quad(lambda x: np.exp(model.score_samples([[x]])[0]), -np.inf, np.inf)[0]
    assert mass == pytest.approx(1, abs=1e-7)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("n_rows", [600, 40_000])
@pytest.mark.parametrize("weight_prior", WEIGHT_PRIORS)
def test_bayesian_fit_empties_redundant_components(n_rows, weight_prior, seed):
    X, _, _ = make_clusters(1, n_rows, separation=12)
    model = gx.BayesianGaussianMixture(
        8, weight_concentration_prior_type=weight_prior, random_state=seed
    ).fit(X)
    assert model.converged_
    assert model.weights_[:3].sum() > 0.995
    assert (np.diff(model.mean_precision_) <= 0).all()
    assert (np.diff(model.lower_bounds_) > -1e-12).all()


@pytest.mark.parametrize("create_column", [lambda X: np.full(len(X), 3.0), lambda X: X.sum(axis=1)])
def test_bayesian_fit_warns_of_uninformative_column_and_keeps_labels(create_column):
    X, model = make_clusters(1, separation=12)[0], gx.BayesianGaussianMixture(5, random_state=0)
    with pytest.warns(gx.DegenerateFitWarning, match="column 3"):
        predicted = model.fit_predict(np.c_[X, create_column(X)])
    assert adjusted_rand_score(predicted, model.fit_predict(X)) > 0.99


def test_map_fit_of_one_component_equals_conjugate_posterior_mode():
    X, _, _ = make_clusters(n_rows=12)
    prior = gx.NormalWishart([1, 0, -1], 2.0, 6.0, np.diag([1.0, 2, 3]))
    mean, precision = prior.update(X).mode
    model = gx.GaussianMixture(prior=prior).fit(X)
    assert_allclose(model.means_[0], mean)
    assert_allclose(model.precisions_[0], precision)


@pytest.mark.parametrize("covariance_type", ["full", "diag"])
def test_map_fit_is_stationary_point_of_posterior(covariance_type):
    x = np.r_[np.zeros(10), np.random.default_rng(0).normal(3, 1, 30)]
    prior = gx.NormalWishart([1.0], 0.5, 3.0, [[2.0]])
    model = gx.GaussianMixture(2, covariance_type=covariance_type, prior=prior, random_state=0).fit(
        x[:, None]
    )

    def compute_log_posterior(parameters):
        means, precisions = parameters[1:3], parameters[3:]
        likelihood = np.log(
            stats.norm.pdf(x[:, None], means, precisions**-0.5) @ [parameters[0], 1 - parameters[0]]
        )
        density = stats.norm.logpdf(means, 1, (0.5 * precisions) ** -0.5) + stats.gamma.logpdf(
            precisions, 1.5, scale=4
        )
        return likelihood.sum() + density.sum()

    actual = np.r_[model.weights_[0], model.means_.ravel(), model.precisions_.ravel()]
    assert_allclose(optimize.approx_fprime(actual, compute_log_posterior), 0, atol=1e-3)
    assert (np.diff(model.lower_bounds_) > -1e-13).all()


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("weight_concentration_prior_type", "pitman_yor"),
        ("weight_concentration_prior", 0),
        ("mean_precision_prior", -1),
        ("degrees_of_freedom_prior", 1),
        ("mean_prior", [0]),
        ("covariance_prior", np.ones((2, 2))),
        ("covariance_type", "VEV"),
    ],
)
def test_bayesian_fit_error_names_invalid_prior(name, value):
    with pytest.raises(ValueError, match=name):
        gx.BayesianGaussianMixture(**{name: value}).fit(gx.datasets.faithful())


def test_bayesian_fit_is_unchanged_by_normalized_sample_weight():
    X, model = np.vstack(make_two_blocks(0, 2)), gx.BayesianGaussianMixture(2, random_state=0)
    expected = np.sort(model.fit(X).means_, axis=0)
    assert_allclose(
        np.sort(model.fit(X, sample_weight=np.full(400, 1 / 400)).means_, axis=0),
        expected,
        atol=1e-6,
    )


def test_bayesian_warm_start_reinitializes_components_on_rescaled_data():
    X = np.vstack(make_two_blocks(0, 2))
    model = gx.BayesianGaussianMixture(2, warm_start=True, random_state=0).fit(X).fit(1e6 * X)
    assert_allclose(model.weights_, 0.5, atol=0.01)


@pytest.mark.parametrize("cause", ["labels", "stream"])
def test_bayesian_to_sklearn_preserves_unsorted_weights(cause):
    rng = np.random.default_rng(0)
    X = np.r_[rng.normal(0, 1, (100, 2)), rng.normal(4, 1, (400, 2))]
    model = gx.BayesianGaussianMixture(2, random_state=0)
    if cause == "labels":
        model.fit(X, labels=np.repeat([0, 1], [100, 400]))
    else:
        model.fit(X).partial_fit(rng.normal(0, 1, (1000, 2)))
    assert model.weights_[0] < model.weights_[1]
    reference = model.to_sklearn()
    assert_allclose(np.exp(reference._estimate_log_weights()), model.weights_, atol=5e-3)
    assert np.mean(reference.predict(X) == model.predict(X)) > 0.99


def test_map_fit_requires_prior_names_to_match_columns():
    frame = pd.DataFrame(gx.datasets.faithful(), columns=["length", "wait"])
    prior = gx.NormalWishart([70, 3], 1, 4, np.eye(2), names=["wait", "length"])
    model = gx.GaussianMixture(prior=prior)
    with pytest.raises(ValueError, match="prior is for the columns"):
        model.fit(frame)
    ordered = frame[["wait", "length"]]
    assert_allclose(model.fit(ordered).means_[0], prior.update(ordered).mean)
