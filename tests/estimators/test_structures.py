"""The fourteen covariance structures, fixed parameters and known labels."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats

import gaussx as gx
from gaussx._em.families.structures import CODES
from tests import real_data
from tests.synthetic import make_clusters, make_two_blocks

MCLUST_LINES = (Path(__file__).parents[1] / "reference/mclust.csv").read_text().splitlines()
MCLUST = [line.split(",") for line in MCLUST_LINES[1:]]


def load_labeled_data(name):
    if name == "iris":
        return real_data.load_table("datasets/iris"), np.repeat([0, 1, 2], 50)
    X = gx.datasets.faithful()
    return X[:, : 1 if name == "eruptions" else 2], (X[:, 0] > 3).astype(int)


@pytest.mark.parametrize(("name", "code", "log_likelihood", "n_parameters"), MCLUST)
def test_covariance_structure_matches_mclust(name, code, log_likelihood, n_parameters):
    X, labels = load_labeled_data(name)
    model = gx.GaussianMixture(labels.max() + 1, covariance_type=code.lower(), warm_start=True)
    model.fit(X, labels=labels).set_params(algorithm="em", tol=1e-13, max_iter=10_000).fit(X)
    assert model.n_parameters_ == int(n_parameters)
    gain = model.score(X) * len(X) - float(log_likelihood)
    # mclust's VVE stops before the maximum; see test_vve_fit_matches_general_optimizer.
    assert gain > 0.05 if code == "VVE" else abs(gain) < 1e-4


def test_vve_fit_matches_general_optimizer():
    X = gx.datasets.faithful()

    def compute_loss(p):
        axes = np.array([[np.cos(p[0]), -np.sin(p[0])], [np.sin(p[0]), np.cos(p[0])]])
        densities = stats.norm.pdf(
            (X[:, None] - p[2:6].reshape(2, 2)) @ axes, scale=p[6:].reshape(2, 2)
        )
        return -np.log(densities.prod(axis=2) @ [p[1], 1 - p[1]]).sum()

    initial_parameters = np.array([-0.02, 0.35, 2, 54, 4.3, 80, 0.26, 5.8, 0.4, 6])
    optimum = optimize.minimize(
        lambda perturbation: compute_loss(initial_parameters * (1 + 0.1 * perturbation)),
        np.zeros(10),
        tol=1e-6,
    )
    model = gx.GaussianMixture(2, covariance_type="VVE", random_state=0).fit(X)
    assert model.score(X) * 272 == pytest.approx(-optimum.fun, abs=1e-5)


@pytest.mark.parametrize("estimator", [gx.GaussianMixture, gx.StudentTMixture])
@pytest.mark.parametrize("code", CODES)
def test_covariance_structure_supports_weights_missing_values_chunks_and_save(
    estimator, code, tmp_path
):
    X, _, means = make_clusters(1, 300)
    rng = np.random.default_rng(0)
    X = X + 0.5 * rng.standard_t(3, X.shape)
    X[rng.random(X.shape) < 0.1], weights = np.nan, rng.integers(1, 4, 300)
    params = {"covariance_type": code, "means_init": means, "weight_type": "counts"}
    weighted = estimator(3, **params).fit(X, sample_weight=weights)
    chunked = estimator(3, **params).fit(np.array_split(X.repeat(weights, axis=0), 4))
    assert_allclose(chunked.covariances_, weighted.covariances_, atol=1e-3)
    assert weighted.covariances_.shape == (3, 3, 3)
    assert (np.diff(weighted.lower_bounds_) > -1e-12).all()
    gx.save(weighted, tmp_path / "model.json")
    assert_array_equal(gx.load(tmp_path / "model.json").score_samples(X), weighted.score_samples(X))
    rebuilt = estimator.from_distribution(weighted.distribution_, covariance_type=code)
    assert rebuilt.bic(X) == weighted.bic(X)


INIT_OPTIONS = {
    "weights_init": [0.3, 0.7],
    "means_init": [[1.0], [29.0]],
    "precisions_init": [[[2.0]], [[0.5]]],
}


@pytest.mark.parametrize("fixed", [{"weights"}, "means", ["covariances"], {"means", "covariances"}])
def test_fit_preserves_fixed_parameters_and_estimates_others(fixed):
    low, high = make_two_blocks(gap=30)
    model = gx.GaussianMixture(2, fixed=fixed, **INIT_OPTIONS).fit(np.vstack([low, high]))
    means = [1, 29] if "means" in fixed else [low.mean(), high.mean()]
    variances = [np.mean((low - means[0]) ** 2), np.mean((high - means[1]) ** 2)]
    assert_allclose(model.weights_, [0.3, 0.7] if "weights" in fixed else 0.5)
    assert_allclose(model.means_.ravel(), means, atol=1e-7)
    assert_allclose(model.covariances_.ravel(), [0.5, 2] if "covariances" in fixed else variances)
    assert model.n_parameters_ == 5 - ("weights" in fixed) - 2 * ("means" in fixed) - 2 * (
        "covariances" in fixed
    )


def test_fixed_requires_initial_values_and_valid_names():
    with pytest.raises(ValueError, match="give them in precisions_init"):
        gx.GaussianMixture(2, fixed={"covariances"}).fit(gx.datasets.faithful())
    with pytest.raises(ValueError, match="fixed must be a set of"):
        gx.GaussianMixture(2, fixed={"mean"}).fit(gx.datasets.faithful())


@pytest.mark.parametrize("n_rows", [600, 60_000])
@pytest.mark.parametrize("labeled_classes", [(0, 1, 2, 3), (1, 3)])
def test_partial_labels_determine_component_order(n_rows, labeled_classes):
    X, true_labels, _ = make_clusters(2, n_rows, 3, 4, separation=25)
    labels = np.full(n_rows, np.nan)
    for label in labeled_classes:
        labels[np.flatnonzero(true_labels == label)[:2]] = label
    predicted = gx.GaussianMixture(4, random_state=0).fit_predict(X, labels=labels)
    for label in labeled_classes:
        assert np.mean(predicted[true_labels == label] == label) > 0.97


def test_labeled_rows_contribute_only_to_their_component():
    X, true_labels, _ = make_clusters(3, 300, 1, 2, separation=2)
    labels = np.where(np.arange(300) < 100, true_labels, -1)
    model = gx.GaussianMixture(2, random_state=0).fit(X, labels=labels)
    joint = model.weights_ * stats.norm.pdf(
        X, model.means_.ravel(), np.sqrt(model.covariances_.ravel())
    )
    joint[:100] *= np.eye(2)[true_labels[:100]]
    assert model.lower_bound_ == pytest.approx(np.log(joint.sum(axis=1)).mean())
    responsibilities = joint / joint.sum(axis=1, keepdims=True)
    assert_allclose(
        model.means_.ravel(), X[:, 0] @ responsibilities / responsibilities.sum(axis=0), atol=1e-5
    )


def test_fit_error_names_row_of_invalid_label():
    with pytest.raises(ValueError, match="row 1 has 2"):
        gx.GaussianMixture(2).fit([[0.0], [1], [2]], labels=[0, 2, -1])


@pytest.mark.parametrize("weights", [[0.64, 0.36], [0.36, 0.64]])
def test_fit_matches_fixed_weights_to_clusters_for_any_seed(weights):
    X = gx.datasets.faithful()
    for seed in range(8):
        model = gx.GaussianMixture(2, weights_init=weights, fixed="weights", random_state=seed)
        assert model.fit(X).lower_bound_ == pytest.approx(-4.1554, abs=1e-3)
