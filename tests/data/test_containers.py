"""Results do not depend on the container type of the input."""

import dask.array
import dask.dataframe
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.stats
from numpy.testing import assert_allclose

import gaussx as gx
from gaussx._data.source_factory import as_column, open_source


class NetcdfVariable:
    """Converts itself to a masked array, as a netCDF variable does."""

    def __init__(self, values):
        self.values, self.shape = values, values.shape

    def __array__(self, dtype=None, copy=None):
        return self.values


class Reader:
    def __init__(self, values):
        self.values = values

    def __iter__(self):
        buffer = np.empty((16, self.values.shape[1]))
        for part in np.split(self.values, range(16, len(self.values), 16)):
            buffer[: len(part)] = part
            yield buffer[: len(part)]


def to_masked(X):
    return np.ma.masked_equal(np.nan_to_num(X, nan=-999), -999)


def to_frame(X):
    return pd.DataFrame(X).add_prefix("x")


TABLES = {
    "lists": lambda X: to_masked(X).tolist(),
    "masked": to_masked,
    "masked rows": lambda X: list(to_masked(X)),
    "masked cells": lambda X: [list(row) for row in to_masked(X)],
    "variable": lambda X: NetcdfVariable(to_masked(X)),
    "pandas": to_frame,
    "pandas default": pd.DataFrame,
    "pandas levels": lambda X: pd.concat({"top": to_frame(X)}, axis=1).astype("Float64"),
    "series as rows": lambda X: [row for _, row in to_frame(X).iterrows()],
    "polars": lambda X: pl.from_pandas(to_frame(X)),
    "pyarrow": lambda X: pa.table(to_frame(X)),
    "dask array": lambda X: dask.array.from_array(to_masked(X), chunks=(40, 1)),
    "dask frame": lambda X: dask.dataframe.from_pandas(to_frame(X), npartitions=2),
}
CHUNKS = {"chunks": lambda X: [to_masked(X)[:7], to_frame(X[7:])], "reader": Reader}


def create_source_calls(X, weights):
    """Return the fit and scoring calls that accept both chunks and tables."""
    initial_means = np.nanquantile(X, [0.25, 0.75], axis=0)
    options = {"means_init": initial_means, "algorithm": "em", "tol": 0, "max_iter": 2}
    model = gx.GaussianMixture(2, **options).fit(X)
    classifier = gx.MixtureClassifier(1).fit(X, weights > 1)
    regressor = gx.MixtureRegressor(1).fit(X, weights)
    return [
        lambda T: gx.Gaussian.fit(T, covariance_type="diag").var,
        lambda T: gx.GaussianMixture(2, **options).fit(T).covariances_,
        lambda T: gx.StudentTMixture(2, **options).fit(T).means_,
        *(model.predict, model.predict_proba, model.score_samples, model.score, model.bic),
        *(classifier.predict_log_proba, regressor.predict),
    ]


def create_table_calls(X, weights):
    n_columns = X.shape[1]
    model, wide_gaussian = gx.GaussianMixture(1).fit(X), gx.Gaussian(np.zeros(n_columns), std=3)
    prior = gx.NormalWishart(np.zeros(n_columns), 1, n_columns + 1, np.eye(n_columns))
    calls = [
        model.impute,
        lambda T: wide_gaussian.logpdf(T, marginalize=True),
        lambda T: wide_gaussian.mahalanobis(T),
        lambda T: gx.GaussianMixture(1).partial_fit(T, sample_weight=weights).means_,
        lambda T: gx.MixtureClassifier(1).fit(T, weights > 1).predict_proba(X),
        lambda T: gx.MixtureRegressor(1).fit(T, weights).predict(X, return_std=True),
    ]
    complete_row_calls = [
        lambda T: gx.select_mixture(T, [1], random_state=0).best.means_,
        lambda T: gx.BayesianGaussianMixture(1).fit(T).means_,
        lambda T: gx.VonMisesMixture(1, period=24).fit(T).kappas_,
        lambda T: prior.update(T, weights).scale,
        prior.log_evidence,
        lambda T: gx.RunningGaussian().update(T, weights).cov,
        lambda T: gx.SequentialGaussian().trace(T),
        lambda T: gx.SequentialStudentT().trace(T),
    ]
    return calls if np.isnan(X).any() else calls + complete_row_calls


@pytest.mark.filterwarnings("ignore::gaussx.ConvergenceWarning")
@pytest.mark.parametrize("container", TABLES | CHUNKS)
@pytest.mark.parametrize(("seed", "missing"), [(0, 0), (1, 0.05)])
def test_results_match_across_containers(container, seed, missing):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rng.integers(60, 80), rng.integers(2, 4)))
    X += 5 * rng.integers(2, size=(len(X), 1))
    X[rng.random(X.shape) < missing] = np.nan
    weights, converted = rng.integers(1, 4, len(X)), (TABLES | CHUNKS)[container](X)
    assert_allclose(gx.Gaussian.fit(converted, covariance_type="diag").var, np.nanvar(X, 0), 1e-4)
    calls = create_source_calls(X, weights) + create_table_calls(X, weights) * (container in TABLES)
    for call in calls:
        assert_allclose(np.asarray(call(converted)), call(X), rtol=1e-9, atol=1e-12)


WAITING_TIMES = gx.datasets.faithful()[:, 1]
SERIES = {
    "pandas": lambda: pd.Series(WAITING_TIMES, name="wait"),
    "polars": lambda: pl.Series("wait", WAITING_TIMES),
    "pyarrow": lambda: pa.chunked_array([WAITING_TIMES]),
    "dask": lambda: dask.dataframe.from_pandas(pd.Series(WAITING_TIMES), npartitions=2),
}


@pytest.mark.parametrize("library", SERIES)
def test_series_is_one_column(library):
    series = SERIES[library]()
    model = gx.GaussianMixture(1).fit(series)
    expected = scipy.stats.norm(WAITING_TIMES.mean(), WAITING_TIMES.std()).logpdf(WAITING_TIMES)
    assert_allclose(np.asarray(model.score_samples(series)), expected)
    assert model.score(series) == pytest.approx(expected.mean())


def test_predict_checks_series_name():
    with pytest.raises(ValueError, match="unseen at fit time"):
        gx.GaussianMixture(1).fit(SERIES["pandas"]()).predict(
            pd.Series(WAITING_TIMES, name="height")
        )


@pytest.mark.parametrize("container", [np.asarray, list, pd.Series, dask.array.from_array])
def test_as_column_converts_vector(container):
    column, was_vector = as_column(container(WAITING_TIMES))
    assert was_vector
    assert open_source(column).compute_column_moments(True).means[0] == pytest.approx(
        [WAITING_TIMES.mean()]
    )


def test_univariate_pdf_accepts_vector():
    fitted = gx.GaussianMixture(1).fit(WAITING_TIMES[:, None]).distribution_
    grid = np.linspace(40, 90, 7)
    expected = scipy.stats.norm(WAITING_TIMES.mean(), WAITING_TIMES.std())
    assert_allclose(fitted.pdf(grid), expected.pdf(grid), strict=True)
    assert_allclose(fitted.pdf(pd.Series(grid)), expected.pdf(grid), strict=True)
    assert fitted.pdf(60.0) == pytest.approx(expected.pdf(60))
    with pytest.raises(ValueError, match="must have shape"):
        fitted.pdf(np.ones((5, 2)))


def test_mixture_normalizes_rounded_weights():
    parts = [gx.Gaussian(mean, std=1) for mean in (0, 3, 6)]
    for rounded_weight in (0.333, 0.33):
        assert gx.Mixture([rounded_weight] * 3, parts).mean == pytest.approx(3)
    with pytest.raises(ValueError, match="sum to 1"):
        gx.Mixture([0.3] * 3, parts)


def test_shape_errors_suggest_matching_fix():
    table = to_frame(gx.datasets.faithful())
    model = gx.GaussianMixture(1).fit(table)
    with pytest.raises(ValueError, match=r"reshape\(-1, 4\).*image"):
        model.fit(np.zeros((8, 9, 4), np.uint8))
    with pytest.raises(ValueError, match=r"with X.reshape\(1, -1\)"):
        model.predict([2.0, 60.0])
    with pytest.raises(ValueError, match=r"to_frame\(\).transpose\(\)"):
        model.predict(table.iloc[0])
    with pytest.raises(TypeError, match=r"std=.*cov="):
        gx.Gaussian(0, 1)
