import dask.array
import dask.dataframe
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import gaussx as gx
from tests import likelihoods

WEIGHTS, MEANS = np.array([0.4, 0.6]), np.array([[0.0, 0], [5, 3]])
COVARIANCES = np.array([[[1, 0.6], [0.6, 1]], [[1.5, -0.4], [-0.4, 0.7]]])
TRUE_MIXTURE = gx.Mixture(
    WEIGHTS, [gx.Gaussian(m, cov=c) for m, c in zip(MEANS, COVARIANCES, strict=True)]
)


def sample_measurements(n_rows, seed=0, max_error=1.5, correlated=False):
    rng = np.random.default_rng(seed)
    errors = rng.uniform(0.1, max_error, (n_rows, 2))
    if correlated:
        correlations = np.eye(2) + rng.uniform(-0.9, 0.9, (n_rows, 1, 1)) * (1 - np.eye(2))
        errors = errors[:, :, None] * errors[:, None] * correlations
    cholesky_factors = np.linalg.cholesky(likelihoods.to_error_covariances(errors))
    true_values = TRUE_MIXTURE.sample(n_rows, rng)
    return (
        true_values + np.einsum("nij,nj->ni", cholesky_factors, rng.normal(size=(n_rows, 2))),
        errors,
        true_values,
    )


X, ERRORS, _ = sample_measurements(400)


def fit_mixture(X, errors, sample_weight=None, **params):
    model = gx.GaussianMixture(2, random_state=0, tol=1e-13, **params)
    return model.fit(X, sample_weight=sample_weight, errors=errors)


def assert_same_fit(model, expected, atol=1e-5):
    for name in ("weights_", "means_", "covariances_"):
        assert_allclose(getattr(model, name), getattr(expected, name), atol=atol)


@pytest.mark.parametrize("covariance_type", ["full", "diag"])
@pytest.mark.parametrize("correlated", [False, True])
def test_fit_with_errors_maximizes_likelihood(covariance_type, correlated):
    X, errors, _ = sample_measurements(300, correlated=correlated)
    rng = np.random.default_rng(1)
    X[np.arange(0, 300, 5), rng.integers(2, size=60)] = np.nan
    counts = rng.integers(1, 4, 300)
    mask = np.tril(np.ones((2, 2))) if covariance_type == "full" else np.eye(2)

    def compute_log_likelihood(logits, means, cholesky_factors):
        covariances = (mask * cholesky_factors) @ (mask * cholesky_factors).swapaxes(1, 2)
        log_joint = likelihoods.deconvolve_rows(
            likelihoods.to_probabilities(logits), means, covariances, X, errors
        )
        return likelihoods.sum_log_likelihood(log_joint[0], counts)

    max_log_likelihood, (_, means, _) = likelihoods.maximize_likelihood(
        compute_log_likelihood, [0], MEANS, [np.eye(2)] * 2
    )
    model = fit_mixture(X, errors, counts, covariance_type=covariance_type)
    assert model.lower_bound_ * counts.sum() == pytest.approx(max_log_likelihood, abs=1e-6)
    assert model.score(X, sample_weight=counts, errors=errors) == pytest.approx(model.lower_bound_)
    assert_allclose(model.means_, means, atol=1e-4)


def test_fit_with_errors_recovers_true_parameters():
    X, errors, _ = sample_measurements(40_000, max_error=2.5, correlated=True)
    model = gx.GaussianMixture(2, random_state=0).fit(X, errors=errors)
    assert_allclose(model.weights_, WEIGHTS, atol=0.02)
    assert_allclose(model.means_, MEANS, atol=0.06)
    assert_allclose(model.covariances_, COVARIANCES, atol=0.12)


def test_fit_subtracts_constant_errors_from_covariance():
    error_covariance = np.array([[0.5, 0.2], [0.2, 0.3]])
    total_covariance = np.cov(X.T, bias=True)
    assert_allclose(
        gx.Gaussian.fit(X, errors=error_covariance[None]).cov,
        total_covariance - error_covariance,
        rtol=1e-5,
    )
    assert_allclose(
        gx.Gaussian.fit(X, errors=[1, 0.5]).cov, total_covariance - np.diag([1, 0.25]), rtol=1e-5
    )
    assert gx.Gaussian.fit(X[:, 0], errors=2).var == pytest.approx(
        total_covariance[0, 0] - 4, rel=1e-5
    )


@pytest.mark.parametrize("seed", range(4))
def test_fit_returns_weighted_mean_when_errors_explain_all_variance(seed):
    rng = np.random.default_rng(seed)
    errors = rng.uniform(1, 3, 200)
    values = 7 + 0.7 * errors * rng.normal(size=200)
    fitted = gx.Gaussian.fit(values, errors=errors)
    assert fitted.std < 0.01
    assert fitted.mean == pytest.approx(np.average(values, weights=errors**-2), abs=1e-4)


@pytest.mark.parametrize("seed", range(4))
def test_fit_with_errors_reaches_singular_optimum_for_collinear_data(seed):
    rng = np.random.default_rng(seed)
    errors = rng.uniform(0.3, 1, (300, 3))
    X = rng.normal(rng.normal(size=(300, 1)) * [1, 2, 3], errors)

    def compute_log_likelihood(mean, factor):
        log_joint = likelihoods.deconvolve_rows([1], [mean], [factor @ factor.T], X, errors)[0]
        return likelihoods.sum_log_likelihood(log_joint)

    max_log_likelihood, _ = likelihoods.maximize_likelihood(
        compute_log_likelihood, np.zeros(3), np.eye(3)
    )
    model = gx.GaussianMixture().fit(X, errors=errors)
    assert model.lower_bound_ * 300 == pytest.approx(max_log_likelihood, abs=0.01)


def test_fit_treats_zero_error_as_exact_and_infinite_error_as_missing():
    errors, incomplete = np.zeros(X.shape), X.copy()
    errors[::7, 0], incomplete[::7, 0] = np.inf, np.nan
    assert_same_fit(
        fit_mixture(np.nan_to_num(incomplete, nan=-999), errors), fit_mixture(incomplete, None)
    )


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("n_columns", [1, 2])
def test_select_mixture_finds_two_components_with_errors_up_to_four_stds(seed, n_columns):
    rng = np.random.default_rng(seed)
    errors = rng.uniform(0.2, 4, (1000, n_columns))
    X = rng.normal(5 * (rng.random((1000, 1)) < 0.5), np.hypot(1, errors))
    assert gx.select_mixture(X, errors=errors, random_state=0).best.n_components == 2


def test_select_mixture_heldout_supports_errors():
    selection = gx.select_mixture(X, (1, 2, 3, 4), "full", "heldout", errors=ERRORS, random_state=0)
    assert selection.best.score(X, errors=ERRORS) == pytest.approx(selection.best.lower_bound_)
    assert max(selection.table, key=lambda row: row.score).n_components == 1


def test_select_mixture_does_not_collapse_on_rounded_values_with_small_errors():
    values = np.random.default_rng(0).normal(size=2000).round()
    assert gx.select_mixture(values, errors=0.01, random_state=0).best.n_components == 1


def test_fit_is_unchanged_by_outliers_with_large_errors():
    contaminated, errors = X.copy(), ERRORS.copy()
    errors[:8] = 3000
    contaminated[:8] += 3000 * np.random.default_rng(0).normal(size=(8, 2))
    assert_same_fit(fit_mixture(contaminated, errors), fit_mixture(X[8:], ERRORS[8:]), atol=1e-3)


def test_fit_with_errors_is_equivariant_to_units():
    units = np.array([1e-60, 1e70])
    assert_allclose(
        fit_mixture(X * units, ERRORS * units).means_ / units,
        fit_mixture(X, ERRORS).means_,
        atol=1e-5,
    )


@pytest.mark.parametrize("correlated", [False, True])
def test_predict_and_impute_with_errors_match_row_posteriors(correlated):
    X, errors, _ = sample_measurements(6, max_error=3, correlated=correlated)
    X[1, 0] = np.nan
    errors[2] = 0
    model = gx.GaussianMixture.from_distribution(TRUE_MIXTURE)
    log_joint, posterior_means, posterior_covariances = likelihoods.deconvolve_rows(
        WEIGHTS, MEANS, COVARIANCES, X, errors
    )
    responsibilities = special.softmax(log_joint, axis=1)
    assert_allclose(model.predict_proba(X, errors=errors), responsibilities)
    assert_array_equal(model.predict(X, errors=errors), responsibilities.argmax(axis=1))
    assert_allclose(model.score_samples(X, errors=errors), special.logsumexp(log_joint, axis=1))
    means, std = model.impute(X, errors=errors, return_std=True)
    assert_allclose(means, np.einsum("nk,nki->ni", responsibilities, posterior_means))
    second_moments = (
        posterior_covariances.diagonal(0, 2, 3) + (posterior_means - means[:, None]) ** 2
    )
    assert_allclose(std**2, np.einsum("nk,nki->ni", responsibilities, second_moments), atol=1e-12)
    assert_array_equal(means[2], X[2])
    repeated = [part.repeat(20_000, axis=0) for part in (X, errors)]
    draws = model.impute(repeated[0], errors=repeated[1], draw=True, rng=0).reshape(6, -1, 2)
    assert_allclose(draws.mean(axis=1), means, atol=0.08)
    assert_allclose(draws.std(axis=1), std, rtol=0.05, atol=1e-9)


class ChunkReader:
    def __init__(self, chunks):
        self.chunks = chunks

    def __iter__(self):
        yield from self.chunks


def create_containers():
    frame = pd.DataFrame(X, columns=["u", "g"], index=np.arange(400) + 10)
    error_frame = pd.DataFrame(ERRORS, columns=["u_error", "g_error"], index=frame.index)
    chunks, error_chunks = np.split(X, [100, 250]), np.split(ERRORS, [100, 250])
    dask_array, covariances = (
        dask.array.from_array(X, (150, 1)),
        likelihoods.to_error_covariances(ERRORS),
    )
    return {
        "lists": (X.tolist(), ERRORS.tolist()),
        "frames": (frame, error_frame[::-1]),
        "same labels": (frame, error_frame.set_axis(["u", "g"], axis=1)[["g", "u"]]),
        "polars": (pl.DataFrame(X, ["u", "g"]), pl.DataFrame(ERRORS[:, ::-1].copy(), ["g", "u"])),
        "covariances": (X, covariances),
        "chunks": (chunks, error_chunks),
        "chunks and whole": (chunks, covariances),
        "readers": (ChunkReader(chunks), ChunkReader(error_chunks)),
        "dask": (dask_array, dask.array.from_array(covariances, (70, 1, 2))),
        "dask and numpy": (dask_array, ERRORS),
        "dask frames": tuple(dask.dataframe.from_pandas(part, 3) for part in (frame, error_frame)),
    }


@pytest.mark.parametrize("name", create_containers())
def test_fit_and_scores_with_errors_agree_across_containers(name):
    table, errors = create_containers()[name]
    model, expected = fit_mixture(table, errors), fit_mixture(X, ERRORS)
    assert_same_fit(model, expected)
    scores = np.asarray(model.score_samples(table, errors=errors))
    assert_allclose(scores, expected.score_samples(X, errors=ERRORS), atol=1e-4)
    assert model.bic(table, errors=errors) == pytest.approx(expected.bic(X, errors=ERRORS))


@pytest.mark.filterwarnings("ignore:EM had not converged")
def test_fit_with_errors_agrees_across_large_sources_and_thread_counts():
    X, errors, _ = sample_measurements(30_000)
    params = {"means_init": MEANS, "algorithm": "em", "max_iter": 5}
    expected = fit_mixture(X, errors, **params)
    assert_same_fit(fit_mixture(np.split(X, 3), np.split(errors, 3), **params), expected, 1e-10)
    assert_same_fit(fit_mixture(dask.array.from_array(X, 7000), errors, **params), expected, 1e-10)
    with gx.threads(1):
        assert_array_equal(fit_mixture(X, errors, **params).covariances_, expected.covariances_)
    column_errors = pd.Series({"g": 0.5, "u": 0.2})
    frames = [pd.DataFrame(part, columns=["u", "g"]) for part in np.split(X, 3)]
    assert_same_fit(
        fit_mixture(frames, column_errors, **params), fit_mixture(X, [0.2, 0.5], **params), 1e-10
    )


def test_bootstrap_with_errors_matches_standard_error_of_weighted_mean():
    rng = np.random.default_rng(0)
    errors = rng.uniform(0.2, 4, (2000, 1))
    values = rng.normal(0, np.hypot(1, errors))
    model = gx.GaussianMixture().fit(values, errors=errors)
    result = gx.bootstrap(model, values, 400, 0, errors=errors)
    expected = np.sum(1 / (1 + errors**2)) ** -0.5
    assert result.standard_errors.means.item() == pytest.approx(expected, rel=0.2)


@pytest.mark.parametrize("chunked", [False, True])
@pytest.mark.parametrize(
    ("invalid_error", "message"),
    [
        ([0.5, -1], "zero or more, but has -1 in row 307, column 1"),
        ([np.nan, 1], "has nan in row 307, column 0"),
        ([[1, 0.5], [0.2, 1]], "symmetric .* row 307"),
        ([[1, 2], [2, 1]], "semidefinite .* row 307"),
        ([[0, 0.1], [0.1, 1]], "row 307"),
    ],
)
def test_errors_validation_names_invalid_row(invalid_error, message, chunked):
    errors = (
        likelihoods.to_error_covariances(ERRORS) if np.ndim(invalid_error) == 2 else ERRORS.copy()
    )
    errors[307] = invalid_error
    model, table = fit_mixture(X, ERRORS), np.split(X, 4) if chunked else X
    for method in (model.fit, model.predict, model.score):
        with pytest.raises(ValueError, match=message):
            method(table, errors=errors)


def test_errors_validation_rejects_wrong_shapes_and_unsupported_options():
    with pytest.raises(ValueError, match=r"shape \(400, 2\).*errors\[:, None\]"):
        fit_mixture(X, ERRORS[:, 0])
    with pytest.raises(ValueError, match="more rows than the 400"):
        fit_mixture(np.split(X, 4), np.vstack((ERRORS, ERRORS)))
    with pytest.raises(ValueError, match="no rows for chunk 3"):
        fit_mixture(np.split(X, 4), np.split(ERRORS, 4)[:3])
    for estimator_class in (gx.StudentTMixture, gx.BayesianGaussianMixture, gx.VonMisesMixture):
        with pytest.raises(ValueError, match=r"errors are supported by Gaussian\.fit"):
            estimator_class(2).fit(X / 4, errors=ERRORS)
        with pytest.raises(ValueError, match=r"errors are supported by Gaussian\.fit"):
            estimator_class(2, random_state=0).fit(X / 4).predict(X, errors=ERRORS)
    with pytest.raises(ValueError, match="not with errors"):
        fit_mixture(X, ERRORS, covariance_type="diag", support=(-50, 50))
    with pytest.raises(ValueError, match="one or the other"):
        fit_mixture(gx.Intervals(X, X), ERRORS, covariance_type="diag")


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("n_columns", [1, 2])
@pytest.mark.parametrize("max_error", [3, 20, 99, 1e6, None])
def test_fit_recovers_clusters_despite_rows_with_large_errors(seed, n_columns, max_error):
    rng = np.random.default_rng(seed)
    true_values = rng.normal(np.repeat([0, 6], 300)[:, None], size=(600, n_columns))
    if max_error is None:
        errors = 10 ** rng.uniform(-1, 3, true_values.shape)
    else:
        errors = np.where(rng.random(true_values.shape) < 0.05, max_error, 0.3)
    model = gx.GaussianMixture(2, random_state=0).fit(
        rng.normal(true_values, errors), errors=errors
    )
    assert_allclose(model.means_, np.tile([[0], [6]], n_columns), atol=0.6)


def test_score_warns_without_errors_and_invalid_errors_types_raise():
    model = fit_mixture(X, ERRORS)
    with pytest.warns(UserWarning, match="scored as exact"):
        assert model.score(X) == pytest.approx(model.score(X, errors=0))
    with pytest.raises(TypeError, match="not True"):
        fit_mixture(X, True)
    with pytest.raises(TypeError, match="each chunk"):
        model.impute(np.split(X, 2), errors=ERRORS)


def test_fit_ignores_error_of_missing_cell():
    incomplete, errors = X.copy(), ERRORS.copy()
    incomplete[::9, 1], errors[::9, 1] = np.nan, -999
    assert_same_fit(fit_mixture(incomplete, errors), fit_mixture(incomplete, ERRORS))
