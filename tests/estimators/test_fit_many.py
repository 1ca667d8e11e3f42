import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone

import gaussx as gx
from gaussx._em.search import search_best_runs
from gaussx.estimators import batch_fitter

X = gx.datasets.faithful()
COLUMNS = {"g": ["a", "b"] * 136, "h": [1] * 272, "x": X[:, 0], "y": X[:, 1]}
MODEL = gx.GaussianMixture(2, random_state=0)


@pytest.mark.filterwarnings("ignore::gaussx.DegenerateFitWarning")
@pytest.mark.parametrize("seed", [3, None, np.random.default_rng(0), np.random.RandomState(0)])
def test_fit_many_matches_separate_fits(seed):
    model = gx.GaussianMixture(3, init_params="random_from_data", n_init=1, random_state=seed)
    tables = [X, X[:200], X[50:]]
    np.random.seed(0)  # noqa: NPY002
    fits = gx.fit_many(model, tables)
    np.random.seed(0)  # noqa: NPY002
    assert [fitted_model.distribution_ for fitted_model in fits] == [
        clone(model).fit(t).distribution_ for t in tables
    ]


@pytest.mark.parametrize(
    ("grouped", "columns", "key"),
    [
        (pd.DataFrame(COLUMNS).groupby(["g", "h"]), [0, 1], ("a", 1)),
        (pd.DataFrame(COLUMNS).groupby("g")[["x", "y"]], [0, 1], "a"),
        (pd.DataFrame(COLUMNS).groupby("g")["y"], [1], "a"),
        (pl.DataFrame(COLUMNS).group_by("g", "h"), [0, 1], ("a", 1)),
        (pl.DataFrame(COLUMNS).drop("h").group_by("g"), [0, 1], "a"),
        ({"a": X[::2, 1], "b": X[1::2, 1].tolist()}, [1], "a"),
    ],
)
def test_fit_many_excludes_group_keys(grouped, columns, key):
    fits = gx.fit_many(MODEL, grouped)
    np.testing.assert_allclose(fits[key].means_, clone(MODEL).fit(X[::2, columns]).means_)
    assert len(fits.to_frame()) == 4


def test_fit_many_reports_errors_and_warnings_once():
    constant = np.column_stack((X[:, 0], np.ones(272)))
    with pytest.warns(UserWarning, match="of 6 tables") as caught:
        fits = gx.fit_many(MODEL, [X[:1], X, constant, constant, X * np.inf, constant])
    assert len(caught) == 2
    assert [fitted_model is None for fitted_model in fits] == [
        True,
        False,
        False,
        False,
        True,
        False,
    ]
    assert (list(fits.errors), list(fits.warnings)) == ([0, 4], [2, 3, 5])
    frame = fits.to_frame()
    assert frame.dropna(subset="error")["table"].tolist() == [0, 4]
    assert frame.query("table == 1")["mean x1"].tolist() == fits[1].means_[:, 1].tolist()


def test_fit_many_rejects_invalid_input():
    with pytest.raises(ValueError, match="n_components"):
        gx.fit_many(gx.GaussianMixture(0), [X, X])
    with pytest.raises(TypeError, match="several tables"):
        gx.fit_many(MODEL, pd.DataFrame(X))
    with pytest.raises(TypeError, match="mixture estimator"):
        gx.fit_many(gx.GaussianMixture, [X])
    assert gx.fit_many(MODEL, []).to_frame().empty


@pytest.mark.filterwarnings("ignore::gaussx.DegenerateFitWarning")
@pytest.mark.parametrize("n_threads", [1, 3])
@pytest.mark.parametrize(
    "model",
    [
        gx.GaussianMixture(3),
        gx.GaussianMixture(2, covariance_type="VEV", noise=True, max_iter=500),
        gx.StudentTMixture(2),
        gx.BayesianGaussianMixture(4),
        gx.VonMisesMixture(2, period=100),
    ],
    ids=repr,
)
def test_fit_many_matches_separate_fits_for_any_thread_count(model, n_threads):
    rng = np.random.default_rng(0)
    row_counts = [*rng.integers(30, 300, 30), 2000, 9000, 40]
    tables = [X[rng.integers(272, size=n)] + rng.normal(0, n % 2 / 9, (n, 2)) for n in row_counts]
    model = clone(model).set_params(random_state=1)
    with gx.threads(n_threads):
        fits = gx.fit_many(model, iter(tables))
    for fitted_model, table in zip(fits, tables, strict=True):
        expected = clone(model).fit(table)
        assert fitted_model.distribution_ == expected.distribution_
        assert fitted_model.lower_bounds_ == expected.lower_bounds_


@pytest.mark.parametrize("n_rows", [100, 20_000])
def test_fit_many_supports_reused_input_buffer(n_rows):
    rng = np.random.default_rng(0)
    tables = [rng.normal(shift * (np.arange(n_rows) % 2)) for shift in range(3, 23)]

    def yield_reused_buffer():
        buffer = np.empty(n_rows)
        for buffer[:] in tables:
            yield buffer

    for fitted_model, table in zip(gx.fit_many(MODEL, yield_reused_buffer()), tables, strict=True):
        assert fitted_model.distribution_ == clone(MODEL).fit(table[:, None]).distribution_


def test_fit_many_raises_error_of_iterator():
    def yield_tables():
        yield from [X] * 40
        raise ValueError("unreadable file")

    with pytest.raises(ValueError, match="unreadable file"):
        gx.fit_many(MODEL, yield_tables())


def test_fit_many_attributes_search_error_to_its_table(monkeypatch):
    def search_or_raise(contexts, foreground=None):
        if any(context.data.sample.profile.n_rows == 100 for context in contexts):
            raise MemoryError
        return search_best_runs(contexts, foreground)

    monkeypatch.setattr(batch_fitter, "search_best_runs", search_or_raise)
    with pytest.warns(UserWarning, match="1 of 3 tables"):
        fits = gx.fit_many(MODEL, [X, X[:100], X])
    assert list(fits.errors) == [1]
    assert fits[2].distribution_ == clone(MODEL).fit(X).distribution_


def test_fit_many_calls_subclass_fit():
    class LogTransformedMixture(gx.GaussianMixture):
        def fit(self, X):
            return super().fit(np.log(X))

    [fitted_model] = gx.fit_many(LogTransformedMixture(2, random_state=0), [X])
    assert fitted_model.distribution_ == clone(MODEL).fit(np.log(X)).distribution_


@pytest.mark.parametrize(
    ("container_type", "expected_progress"), [(list, "100%"), (iter, "100%"), (filter, "  0%")]
)
def test_fit_many_shows_one_progress_report_for_all_tables(
    capsys, container_type, expected_progress
):
    tables = list(np.random.default_rng(0).normal(size=(4, 50)))
    estimator = gx.GaussianMixture(1, verbose=1, verbose_interval=1)
    gx.fit_many(
        estimator, filter(len, tables) if container_type is filter else container_type(tables)
    )
    *lines, final_line = capsys.readouterr().err.splitlines()
    assert [line.split(":")[0] for line in lines] == [f"table {k}" for k in (1, 2, 3, 4)]
    assert expected_progress in lines[-1]
    assert final_line.startswith("100% after")
