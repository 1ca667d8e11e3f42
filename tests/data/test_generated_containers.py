"""Containers that must give the same values as the plain array."""

import array
import io
import pickle
from collections import deque

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import gaussx as gx
from gaussx._data.tables import as_table

FAITHFUL = gx.datasets.faithful()
ARROW_TYPES = [pa.int8(), pa.uint64(), pa.float32(), pa.float64(), pa.decimal128(22, 2)]
ARROW_CONTAINERS = [
    lambda table: table,
    lambda table: table.combine_chunks().to_batches()[0],
    lambda table: table.to_pandas(types_mapper=pd.ArrowDtype),
    lambda table: table["x"],
    lambda table: table.to_pandas(types_mapper=pd.ArrowDtype)["x"],
]
ARROW_TEMPORAL_TYPES = [
    pa.timestamp("ms"),
    pa.timestamp("ns", "UTC"),
    pa.date64(),
    pa.duration("s"),
    pa.time64("us"),
]
VECTOR_SERIES = {
    "pandas arrays": lambda rows: pd.Series([row and np.array(row) for row in rows], name="e"),
    "pandas lists": lambda rows: pd.Series(rows, index=[f"r{i}" for i in range(len(rows))]),
    "pandas Arrow": lambda rows: pd.Series(rows, dtype=pd.ArrowDtype(pa.list_(pa.float64()))),
    "polars list": lambda rows: pl.Series("e", rows),
    "polars array": lambda rows: pl.Series("e", rows, dtype=pl.Array(pl.Float64, 2)),
    "Arrow list": lambda rows: pa.chunked_array([rows]),
    "Arrow fixed list": lambda rows: pa.array(rows, pa.list_(pa.float64(), 2)),
}


def draw_frame(rng):
    """Return 40 to 99 rows in 2 to 5 named columns."""
    X = rng.normal(size=(rng.integers(40, 100), rng.integers(2, 6)))
    return pd.DataFrame(X).add_prefix("x")


@pytest.mark.parametrize("seed", range(50))
def test_arrow_column_keeps_values_and_nulls(seed):
    rng = np.random.default_rng(seed)
    values, is_null = rng.integers(100, size=30), rng.random(30) < 0.3
    column = pa.array(values, mask=is_null).cast(ARROW_TYPES[seed // 10 % 5])
    chunks = [part.dictionary_encode() if seed % 2 else part for part in (column[:9], column[9:])]
    table = pa.table({"y": rng.normal(size=30), "x": pa.chunked_array(chunks)})
    actual = as_table(ARROW_CONTAINERS[seed % 5](table))[:, -1]
    assert_array_equal(actual, np.where(is_null, np.nan, values))


@pytest.mark.parametrize("column", [pa.array([1, 2], pa.timestamp("s")), pa.array(["1", "2"])])
def test_arrow_error_names_non_numeric_column(column):
    with pytest.raises(ValueError, match="Column 'measured_at' of X holds"):
        gx.GaussianMixture().fit(pa.table({"mass": [1.0, 2.5], "measured_at": column}))


@pytest.mark.parametrize("arrow_type", ARROW_TEMPORAL_TYPES, ids=str)
def test_arrow_error_names_temporal_column_at_any_index(rng, arrow_type):
    table, name = pa.table(draw_frame(rng)), f"time_{rng.integers(100)}"
    column = pa.array(86_400_000 * rng.integers(900, size=len(table))).cast(arrow_type)
    table = table.add_column(int(rng.integers(table.num_columns + 1)), name, column)
    with pytest.raises(ValueError, match=f"Column '{name}' of X holds"):
        gx.GaussianMixture().fit(table)


def test_sequences_of_values_are_data_and_sequences_of_tables_are_chunks():
    x = FAITHFUL[:, 0].copy()
    assert gx.Gaussian.fit(deque(x)) == gx.Gaussian.fit(array.array("d", x)) == gx.Gaussian.fit(x)
    for rows in (deque(FAITHFUL), deque([FAITHFUL[:100], FAITHFUL[100:]])):
        assert_allclose(gx.GaussianMixture().fit(rows).means_[0], FAITHFUL.mean(axis=0))


@pytest.mark.parametrize("typecode", "bHiqfd")
def test_standard_library_sequences_give_sample_moments(rng, typecode):
    X = rng.uniform(0, 120, draw_frame(rng).shape).astype(typecode)
    values, expected = X[:, 0].tolist(), X.astype(float)
    for sequence in (array.array(typecode, values), deque(values)):
        fit = gx.Gaussian.fit(sequence)
        assert_allclose([fit.mean, fit.std], [np.mean(values), np.std(values)])
    for rows in (deque(X), deque(X.tolist()), deque(np.array_split(X, 3))):
        assert_allclose(gx.GaussianMixture().fit(rows).means_, [expected.mean(axis=0)])


@pytest.mark.parametrize("has_null", [False, True])
@pytest.mark.parametrize("kind", VECTOR_SERIES)
def test_series_of_vectors_is_a_table(kind, has_null):
    rows, X = FAITHFUL.tolist(), FAITHFUL.copy()
    if has_null:
        rows[0], X[0] = None, np.nan
    series = VECTOR_SERIES[kind](rows)
    model, expected = (gx.GaussianMixture(2, random_state=0).fit(data) for data in (series, X))
    assert_array_equal(model.score_samples(series), expected.score_samples(X))
    assert gx.Gaussian.fit(series) == gx.Gaussian.fit(X)
    named = gx.Gaussian.fit(gx.datasets.faithful(as_frame=True))
    assert_array_equal(named.logpdf(series), named.logpdf(X))


def test_invalid_vector_columns_are_explained():
    for cells in ([[1, 2], [3]], [[1, 2], 3]):
        with pytest.raises(ValueError, match="same length"):
            gx.Gaussian.fit(pd.Series(cells))
    for library in (pd.DataFrame, pl.DataFrame, pa.table):
        with pytest.raises(ValueError, match=r"holds vectors.*X\['e'\] alone"):
            gx.Gaussian.fit(library({"e": FAITHFUL.tolist()}))


def test_bfloat16_is_read_exactly():
    X = FAITHFUL.astype(pytest.importorskip("ml_dtypes").bfloat16)
    for data in (X, list(X), pd.Series(list(X))):
        assert_array_equal(as_table(data), X.astype(np.float64))


def test_nan_column_label_matches_itself():
    frame = pd.DataFrame(FAITHFUL, columns=[np.nan, 1.5])
    model = pickle.loads(pickle.dumps(gx.GaussianMixture(2, random_state=0).fit(frame)))
    assert_array_equal(model.predict(frame), model.predict(FAITHFUL))
    with pytest.raises(ValueError, match="same order"):
        model.predict(frame.iloc[:, ::-1])


@pytest.mark.parametrize("other_labels", [[0.5, 2.5, -1, 8, 3], list("abcde")])
@pytest.mark.parametrize("seed", range(3))
def test_nan_column_label_matches_at_any_index(seed, other_labels):
    rng = np.random.default_rng(seed)
    X = draw_frame(rng).to_numpy()
    nan_index = rng.integers(X.shape[1])

    def create_frame():
        # Each frame has its own NaN object, so that labels cannot match by identity.
        labels = [float("nan") if i == nan_index else other_labels[i] for i in range(X.shape[1])]
        return pd.DataFrame(X, columns=labels)

    model = gx.GaussianMixture(shrinkage=0).fit(create_frame())
    expected = stats.multivariate_normal(X.mean(axis=0), np.cov(X.T, bias=True)).logpdf(X)
    assert_allclose(model.score_samples(create_frame()), expected)


@pytest.mark.parametrize("read_csv", [pd.read_csv, pl.read_csv])
@pytest.mark.parametrize("header", [None, "id"])
def test_row_number_column_is_named_in_a_warning(read_csv, header):
    frame = gx.datasets.faithful(as_frame=True).rename_axis(header)
    frame = frame if header else frame.sample(200, random_state=0)
    table = read_csv(io.BytesIO(frame.to_csv().encode()))
    with pytest.warns(UserWarning, match=f"{table.columns[0]!r}. appears to hold row numbers"):
        model = gx.GaussianMixture().fit(table)
    assert len(model.predict(table)) == len(table)


@pytest.mark.parametrize("seed", range(6))
def test_selection_names_index_column_of_csv_file(seed):
    rng = np.random.default_rng(seed)
    frame = draw_frame(rng).rename_axis([None, "record"][seed % 2])
    frame.index += rng.integers(2)
    table = pd.read_csv(io.StringIO(frame.to_csv()))
    with pytest.warns(UserWarning, match=f"{table.columns[0]!r}. appears to hold row numbers"):
        gx.select_mixture(table, [1], "VVV", random_state=0)


def test_time_group_bys_exclude_their_time_column():
    frame = gx.datasets.faithful(as_frame=True)
    dated = frame.assign(day=pd.date_range("2020", periods=272))
    for groups in (
        dated.set_index("day").resample("QS"),
        dated.resample("QS", on="day"),
        dated.groupby(pd.Grouper(key="day", freq="QS")),
        pl.DataFrame(FAITHFUL).with_columns(i=np.arange(272)).group_by_dynamic("i", every="91i"),
    ):
        first, *others = gx.fit_many(gx.GaussianMixture(), groups).values()
        assert len(others) == 2
        assert_allclose(first.means_[0], FAITHFUL[:91].mean(axis=0))


@pytest.mark.parametrize("seed", range(5))
def test_time_windows_give_the_means_of_their_rows(seed):
    rng = np.random.default_rng(seed)
    window_days, row_counts = rng.integers(2, 30), rng.integers(20, 50, rng.integers(2, 6))
    windows = np.repeat(range(len(row_counts)), row_counts)
    days = np.sort(window_days * windows + rng.integers(window_days, size=len(windows)))
    days[0] = 0
    X = rng.normal(size=(len(days), rng.integers(1, 4)))
    frame = pd.DataFrame(X).assign(time=pd.to_datetime(days, unit="D", origin="2015-03-01"))
    expected = [X[windows == window].mean(axis=0) for window in range(len(row_counts))]
    for groups in (
        frame.resample(f"{window_days}D", on="time"),
        frame.set_index("time").resample(f"{window_days}D"),
        pl.DataFrame(X).with_columns(day=days).group_by_dynamic("day", every=f"{window_days}i"),
    ):
        fits = gx.fit_many(gx.GaussianMixture(), groups)
        assert_allclose([fit.means_[0] for fit in fits.values()], expected, atol=1e-12)


def test_polars_groups_are_fitted_in_key_order():
    frame = pl.DataFrame(FAITHFUL).with_columns(group=pl.Series([None, *range(15, 0, -1)] * 17))
    assert list(gx.fit_many(gx.GaussianMixture(), frame.group_by("group"))) == [None, *range(1, 16)]
