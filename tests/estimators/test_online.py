import numpy as np
import pytest
from numpy.testing import assert_allclose

import gaussx as gx
from tests.synthetic import make_clusters, make_two_blocks

MIXTURES = [gx.GaussianMixture, gx.StudentTMixture, gx.BayesianGaussianMixture, gx.VonMisesMixture]


def fit_in_batches(model, X, batch_size):
    for start in range(0, len(X), batch_size):
        model.partial_fit(X[start : start + batch_size])
    return model


@pytest.mark.parametrize(
    ("n_columns", "n_components", "separation", "batch_size"),
    [(2, 5, 4, 1000), (8, 6, 4, 200), (4, 3, 12, 100_000)],
)
def test_partial_fit_matches_batch_fit_after_one_epoch(
    n_columns, n_components, separation, batch_size
):
    X, _, _ = make_clusters(1, 1_000_000, n_columns, n_components, separation)
    online = fit_in_batches(gx.GaussianMixture(n_components, random_state=0), X, batch_size)
    assert (
        online.score(X)
        > gx.GaussianMixture(n_components, random_state=0).fit(X).lower_bound_ - 1e-3
    )


@pytest.mark.parametrize("family", MIXTURES)
def test_partial_fit_supports_all_families(family):
    X = make_clusters(1, 100_000, 2, separation=7)[0] / 4
    X *= np.random.default_rng(0).uniform(0.9, 1.1, (len(X), 1))
    online = fit_in_batches(family(3, random_state=0), X, 500)
    assert online.score(X) > family(3, random_state=0).fit(X).score(X) - 1e-3
    assert "100,000 rows" in online.summary()


def test_partial_fit_buffers_rows_until_initialization_is_possible():
    X = np.random.default_rng(0).permutation(np.vstack(make_two_blocks(0, 2, 300)))
    model = fit_in_batches(gx.GaussianMixture(2, random_state=0), X[:7], 1)
    with pytest.raises(gx.NotFittedError, match="partial_fit with more rows"):
        model.predict(X)
    assert fit_in_batches(model, X[7:8], 1).predict(X).shape == (600,)
    assert (
        fit_in_batches(model, X[8:], 1).score(X) > gx.GaussianMixture(2).fit(X).lower_bound_ - 5e-3
    )


def test_partial_fit_copies_buffered_batches():
    X, batch, model = gx.datasets.faithful(), np.empty((2, 2)), gx.GaussianMixture()
    for start in range(0, 16, 2):
        batch[:] = X[start : start + 2]
        model.partial_fit(batch)
    assert_allclose(model.means_[0], X[:16].mean(axis=0))


def test_partial_fit_continues_fit_with_weights_and_missing_values():
    X, _, means = make_clusters(1, 40_000)
    X[5000::3, 0] = np.nan
    # 500 rows have several local optima and partial_fit stays in the initial one: set means_init.
    model = gx.GaussianMixture(3, means_init=means).fit(X[:500])
    zero_weight_rows = np.full((10, 3), 1e3)
    for batch in np.split(X[500:], 79):
        model.partial_fit(np.r_[batch, zero_weight_rows], sample_weight=np.arange(510) < 500)
    assert model.score(X) > gx.GaussianMixture(3, random_state=0).fit(X).lower_bound_ - 1e-3


@pytest.mark.parametrize("batch_size", [10, 3000])
@pytest.mark.parametrize("shift", [3, 40])
@pytest.mark.parametrize("family", [gx.GaussianMixture, gx.StudentTMixture])
def test_halflife_tracks_drift(batch_size, shift, family):
    X = np.random.default_rng(0).permutation(np.vstack(make_two_blocks(0, 1, 6000)))
    model = fit_in_batches(family(2, halflife=200, random_state=0), X[:3000], batch_size)
    fit_in_batches(model, X + shift, batch_size)
    assert_allclose(np.sort(model.means_[:, 0]), [shift, shift + 12], atol=0.3)
    assert_allclose(model.covariances_, 1, atol=0.35)


def test_halflife_halves_weight_of_old_rows():
    rng = np.random.default_rng(0)
    model = fit_in_batches(gx.GaussianMixture(halflife=1000), rng.normal(0, 0.01, (20_000, 1)), 100)
    assert fit_in_batches(
        model, rng.normal(1, 0.01, (1000, 1)), 100
    ).means_.item() == pytest.approx(0.5, abs=2e-3)


def sample_shuffled_blocks(n_rows):
    return np.random.default_rng(0).permutation(np.vstack(make_two_blocks(0, 2, n_rows // 2)))


def test_bayesian_partial_fit_retains_both_clusters_after_shift():
    X = sample_shuffled_blocks(20_000)
    model = fit_in_batches(gx.BayesianGaussianMixture(2, halflife=1000, random_state=0), X, 500)
    fit_in_batches(model, X + 20, 500)
    assert_allclose(np.sort(model.means_, axis=0), [[20, 20], [32, 32]], atol=0.2)


def test_student_t_partial_fit_is_robust_to_single_outlier():
    X = sample_shuffled_blocks(60_000)
    model = fit_in_batches(
        gx.StudentTMixture(2, random_state=0), np.insert(X, 30_000, 1e6, axis=0), 1000
    )
    assert model.score(X) > gx.GaussianMixture(2, random_state=0).fit(X).lower_bound_ - 0.01


def test_partial_fit_handles_degenerate_data():
    X = sample_shuffled_blocks(3000)
    model = fit_in_batches(gx.GaussianMixture(2, halflife=100, random_state=0), X, 500)
    fit_in_batches(model, np.full((10_000, 2), 3.0), 500)
    assert_allclose(model.means_[model.weights_.argmax()], 3)
    with pytest.warns(gx.DegenerateFitWarning, match="constant in column 2"):
        fit_in_batches(gx.GaussianMixture(2, random_state=0), np.c_[X, np.ones(3000)], 100)


@pytest.mark.parametrize("family", MIXTURES[:3])
def test_partial_fit_uses_sample_weight_scale_of_fit(family, tmp_path):
    X = gx.datasets.faithful()
    unweighted = family(2, random_state=0).fit(X).partial_fit(X + 1)
    gx.save(family(2, random_state=0).fit(X, sample_weight=2.0**-10), tmp_path / "model.json")
    weighted = gx.load(tmp_path / "model.json").partial_fit(X + 1, sample_weight=2.0**-10)
    assert_allclose(weighted.means_, unweighted.means_, rtol=1e-4)
