import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gaussx as gx
from gaussx._em.families.structures import CODES
from tests import real_data
from tests.synthetic import assert_fits_each_block, make_two_blocks

SCALES = [1e-9, 1, 1e9]


def fit_mixture(X, n_components, seed=0, **params):
    return gx.GaussianMixture(n_components, random_state=seed, **params).fit(X)


def fit_with_warning(X, n_components, message, seed=0, **params):
    with pytest.warns(gx.DegenerateFitWarning, match=message) as caught:
        model = fit_mixture(X, n_components, seed, **params)
    assert len(caught) == 1
    assert caught[0].filename == __file__
    assert model.degenerate_
    assert np.isfinite(model.score_samples(X)).all()
    assert np.isfinite(model.sample(50)[0]).all()
    return model


@pytest.mark.parametrize("scale", SCALES)
@pytest.mark.parametrize("value", [0, 7, 0.1])
@pytest.mark.parametrize("covariance_type", ["full", "tied", "diag"])
def test_fit_warns_of_constant_column_and_preserves_other_columns(scale, value, covariance_type):
    informative = scale * np.vstack(make_two_blocks(7))
    X = np.c_[informative, np.full(400, scale * value)]
    model = fit_with_warning(X, 2, "constant in column 1", covariance_type=covariance_type)
    expected = fit_mixture(informative, 2, covariance_type=covariance_type)
    assert_array_equal(model.predict(X), expected.predict(informative))
    assert model.distribution_.marginal([0]).logpdf(informative).mean() == pytest.approx(
        expected.lower_bound_
    )


@pytest.mark.parametrize("scale", SCALES)
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_fit_warns_of_dependent_column_and_preserves_other_columns(scale, dtype):
    base = scale * gx.datasets.faithful()
    X = pd.DataFrame({"a": base[:, 0], "b": base[:, 1], "total": base.sum(axis=1)}, dtype=dtype)
    model = fit_with_warning(X, 2, r"column 2 \('total'\) is a linear function")
    assert_allclose(model.means_[:, :2], fit_mixture(base, 2).means_, rtol=1e-4)


@pytest.mark.parametrize("scale", SCALES)
@pytest.mark.parametrize("outliers", [[9999], [-1e6], [9999, 10_050]])
def test_fit_isolates_extreme_outliers_and_warns(scale, outliers):
    blocks = [scale * block for block in make_two_blocks(25)]
    X = np.vstack([*blocks, scale * np.array(outliers)[:, None]])
    message = {1: "holds only one row", 2: "holds only 2 rows"}[len(outliers)]
    for n_components in (2, 3):
        outlier_component = n_components - 1 if outliers[0] > 0 else 0
        model = fit_with_warning(X, n_components, f"Component {outlier_component} .*{message}")
        assert model.weights_[outlier_component] == pytest.approx(len(outliers) / len(X))
    assert_allclose(np.delete(model.means_, outlier_component), [block.mean() for block in blocks])


def test_fit_isolates_single_outlier_in_large_data():
    X = np.vstack([*make_two_blocks(1, 2, 30_000), [[1e5, -1e5]]])
    model = fit_with_warning(X, 3, "Component 2 holds only one row")
    assert_allclose(model.means_[:2], [[0, 0], [12, 12]], atol=0.03)


@pytest.mark.parametrize("scale", SCALES)
def test_fit_handles_fewer_rows_than_columns(scale):
    X = scale * np.random.default_rng(0).normal(size=(6, 20))
    model = fit_with_warning(X, 1, "6 distinct rows, too few .* 20 columns", shrinkage=0)
    assert_allclose(model.covariances_[0], np.cov(X.T, bias=True), rtol=1e-5)
    shrunk = fit_mixture(X, 1)
    assert not shrunk.degenerate_
    assert shrunk.score(scale * np.random.default_rng(1).normal(size=(99, 20))) > -20 * (
        2.5 + np.log(scale)
    )


@pytest.mark.parametrize("scale", SCALES)
@pytest.mark.parametrize(("value", "n_tied"), [(0, 200), (-999, 5)])
def test_fit_treats_tied_values_as_cluster_without_warning(scale, value, n_tied):
    X = scale * np.r_[np.full(n_tied, value), np.random.default_rng(0).normal(20, 1, 300)][:, None]
    model = fit_mixture(X, 2)
    assert_allclose(model.weights_ * len(X), [n_tied, 300])
    assert "precision allows: component 0 in column 0" in model.summary()


@pytest.mark.filterwarnings("ignore:Component . holds only")
@pytest.mark.parametrize("n_components", [2, 3, 4, 5])
@pytest.mark.parametrize("covariance_type", ["full", "diag"])
def test_fit_does_not_collapse_onto_tied_values(n_components, covariance_type):
    X = real_data.load_table("MASS/geyser")
    for model in (
        fit_mixture(X, n_components, seed, covariance_type=covariance_type) for seed in range(50)
    ):
        assert min(component.std[1] for component in model.distribution_.components) > 0.03


@pytest.mark.parametrize("seed", range(3))
def test_bic_prefers_one_component_for_rounded_gaussian(seed):
    X = np.round(np.random.default_rng(6 + seed).normal(0, 1.5, (500, 1)))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", gx.DegenerateFitWarning)
        models = [fit_mixture(X, n_components) for n_components in range(1, 9)]
    assert min((m for m in models if not m.degenerate_), key=lambda m: m.bic(X)) is models[0]


@pytest.mark.parametrize("n_copies", [30, 30_000])
def test_fit_rejects_more_components_than_distinct_rows(n_copies):
    X = np.repeat([[100.0], [101.0], [103.0]], n_copies, axis=0)
    with pytest.raises(ValueError, match="n_components=5 is more than the 3 distinct rows"):
        fit_mixture(X, 5)
    model = fit_mixture(X, 3)
    assert_array_equal(model.predict([[100], [101], [103]]), [0, 1, 2])
    assert_array_equal(model.means_[:, 0].round(1), [100, 101, 103])


def test_subsampling_preserves_rare_distinct_rows():
    X = np.r_[np.zeros(100_000), np.full(5000, 50), 1, 2][:, None]
    assert_allclose(fit_with_warning(X, 3, "one row").means_[:, 0], [0, 2, 50], atol=0.01)


@pytest.mark.parametrize("shift", [30, 1e4, 1e9])
def test_warm_start_reinitializes_components_on_shifted_data(shift):
    blocks = make_two_blocks(5, 2)
    model = fit_mixture(np.vstack(blocks), 2, warm_start=True)
    shifted = [block + shift for block in blocks]
    assert_fits_each_block(model.fit(np.vstack(shifted)), shifted, rtol=1e-6)


def test_fit_reinitializes_initial_mean_distant_from_all_rows():
    blocks = make_two_blocks(5, 2)
    assert_fits_each_block(
        fit_mixture(np.vstack(blocks), 2, means_init=[[0, 0], [1e3, -1e3]]), blocks
    )


def test_plain_em_warns_of_empty_component():
    init_options = {
        "means_init": [[0], [1e4]],
        "weights_init": [0.5, 0.5],
        "precisions_init": [[[1]], [[1]]],
    }
    fit_with_warning(
        np.vstack(make_two_blocks()), 2, "Component 1 is empty", algorithm="em", **init_options
    )


@pytest.mark.parametrize("covariance_type", CODES)
@pytest.mark.parametrize("estimator", [gx.GaussianMixture, gx.StudentTMixture])
def test_fit_is_valid_on_degenerate_data_for_all_structures(covariance_type, estimator):
    rng = np.random.default_rng(0)
    noise = rng.normal(size=(40, 3))
    degenerate_tables = [
        np.c_[noise, np.ones(40)],
        np.c_[noise, noise.sum(axis=1)],
        np.c_[noise, rng.integers(2, size=40)],
        np.r_[noise, [[1e6] * 3]],
        rng.integers(2, size=(40, 2)),
        rng.normal(size=(7, 12)),
        noise[:3],
    ]
    for X in degenerate_tables:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", gx.DegenerateFitWarning)
            model = estimator(3, covariance_type=covariance_type, random_state=0).fit(X)
        assert np.isfinite(model.score_samples(X)).all()
        assert_allclose(model.predict_proba(X).sum(axis=1), 1)
        assert model.lower_bound_ == pytest.approx(model.score(X), rel=1e-4)


def test_fit_of_identical_rows_has_their_value_as_mean():
    for covariance_type in ["full", "spherical"]:
        model = fit_with_warning(
            np.full((10, 2), 0.3), 1, "constant", covariance_type=covariance_type
        )
        assert_array_equal(model.means_, [[0.3, 0.3]])


@pytest.mark.parametrize(("scale", "message"), [(1e170, "overflows"), (1e-170, "underflows")])
def test_fit_rejects_scale_outside_float64_range(scale, message):
    with pytest.raises(ValueError, match=f"column 1 of X {message}"):
        fit_mixture(gx.datasets.faithful() * [1, scale], 2)


def test_tied_fit_warns_of_single_outlier():
    with pytest.warns(gx.DegenerateFitWarning, match="Component 2 holds only one row"):
        fit_mixture(np.vstack([*make_two_blocks(0, 2), [[9999, 9999]]]), 3, covariance_type="tied")


@pytest.mark.parametrize("seed", range(6))
def test_search_finds_nondegenerate_fit_among_collapsed_optima(seed):
    columns = "mpg cylinders displacement horsepower weight acceleration year origin"
    assert not fit_mixture(real_data.load_table("ISLR/Auto", columns), 2, seed).degenerate_


@pytest.mark.parametrize("scale", 10.0 ** np.arange(1, 8))
@pytest.mark.parametrize("seed", range(4))
def test_fit_is_unchanged_by_leading_sum_of_unequally_scaled_columns(scale, seed):
    X = gx.datasets.faithful()
    large_column = scale * np.random.default_rng(seed).normal(size=len(X))
    with_total = np.c_[large_column + X[:, 0], large_column, X]
    with pytest.warns(gx.DegenerateFitWarning, match="is a linear function") as caught:
        model = gx.GaussianMixture(2, random_state=0).fit(with_total)
    assert "collapsed" not in str(caught[0].message)
    order = model.means_[:, 2].argsort()
    expected = gx.GaussianMixture(2, random_state=0).fit(np.c_[X, large_column])
    assert_allclose(model.means_[order, 2:], expected.means_[:, :2], rtol=1e-3)


@pytest.mark.parametrize("seed", range(12))
def test_fit_recovers_clusters_of_low_rank_data(seed):
    rng = np.random.default_rng(seed)
    latent, in_first_cluster = rng.normal(size=(400, rng.integers(1, 12))), np.arange(400) < 200
    latent[in_first_cluster, 0] += 12
    X = latent @ rng.normal(size=(latent.shape[1], 60)) * 10 ** rng.uniform(-3, 3, 60)
    with pytest.warns(gx.DegenerateFitWarning, match="is a linear function"):
        labels = gx.GaussianMixture(2, random_state=0).fit_predict(X)
    assert np.mean(labels == in_first_cluster) in (0, 1)
