import datetime as dt
import json
from decimal import Decimal
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import gaussx as gx
from gaussx._storage.encoding import decode, encode

X = gx.datasets.faithful()
IS_LONG = (X[:, 0] > 3).astype(int)
BERLIN = ZoneInfo("Europe/Berlin")


def encode_and_decode(value):
    return decode(json.loads(json.dumps(encode(value), allow_nan=False)))


@pytest.mark.parametrize(
    "label",
    [
        dt.date(2020, 2, 29),
        dt.time(23, 59, 1, 5),
        dt.datetime(1, 1, 1, 0, 0, 0, 1),
        dt.datetime(2021, 10, 31, 2, 30, tzinfo=BERLIN, fold=1),
        dt.datetime(2021, 1, 1, tzinfo=dt.timezone(dt.timedelta(hours=-3.5))),
        dt.timedelta(-3, 2, 1),
        Decimal("1.10"),
        UUID(int=7),
        b"\xff",
        np.datetime64(1, "ns"),
        np.datetime64("2020-03"),
        np.timedelta64(3, "15m"),
        pd.Timestamp("2020-01-01 00:00:00.000000001"),
        pd.Timestamp("2021-10-31 01:30:00.000000001", tz="UTC").tz_convert(BERLIN),
        pd.Timedelta(1, "ns"),
        pd.Period("2020Q1", "Q-MAR"),
        pd.Period("2020-01-01 06:00", "6h"),
        pd.Interval(0, 5, "left"),
        pd.Interval(-np.inf, 0.1),
        pd.Interval(pd.Timestamp("2021-01-01", tz=BERLIN), pd.Timestamp("2021-07-01", tz=BERLIN)),
        pd.NA,
        pd.NaT,
    ],
    ids=repr,
)
def test_encoding_round_trips_labels(label):
    names = label, ("outer", label)
    assert encode_and_decode(names) == names
    assert repr(encode_and_decode(names)) == repr(names)
    assert encode_and_decode(np.fromiter(names, object)).tolist() == list(names)


def test_encoding_preserves_timestamps_in_unnamed_time_zone():
    pytest.importorskip("pandas", "3", reason="pandas 2 cannot read slim zone files with dateutil")
    endpoints = (
        pd.Timestamp(day, tz="dateutil/Europe/Berlin") for day in ("2021-01-01", "2021-07-01")
    )
    interval = pd.Interval(*endpoints)
    assert encode_and_decode(interval) == interval


@pytest.mark.parametrize(
    "y",
    [
        pd.cut(X[:, 0], [0, 3, np.inf]),
        pd.period_range("2020-01", periods=2, freq="M")[IS_LONG],
        pd.date_range("2020-01-01", periods=2, tz=BERLIN)[IS_LONG],
        pd.date_range("2020-01-01", periods=2).date[IS_LONG],
    ],
)
def test_load_preserves_pandas_class_labels(y, tmp_path):
    model = gx.MixtureClassifier(dict.fromkeys(y, 1)).fit(X, y)
    gx.save(model, tmp_path / "model.json")
    loaded = gx.load(tmp_path / "model.json")
    assert_array_equal(loaded.predict(X), model.predict(X), strict=True)
    assert loaded.n_components == model.n_components


def test_load_preserves_seed_sequence_state(tmp_path):
    seed = np.random.SeedSequence(2**100, pool_size=8).spawn(2)[1]
    seed.spawn(3)
    gx.save(model := gx.GaussianMixture(2, random_state=seed).fit(X), tmp_path / "model.json")
    loaded = gx.load(tmp_path / "model.json")
    assert loaded.random_state.state == seed.state
    assert_array_equal(loaded.sample(3)[0], model.sample(3)[0])


@pytest.mark.parametrize(
    ("value", "old", "new"),
    [
        (np.random.SeedSequence(1), '["pool_size",4]', '["pool_size",4000000]'),
        (Decimal("1.5"), '"1.5"', '"text"'),
        (dt.datetime(2020, 1, 1, tzinfo=BERLIN), "Europe/Berlin", "Nowhere"),
        (dt.date(2020, 1, 1), "datetime.date", "datetime.tzinfo"),
    ],
)
def test_load_rejects_corrupted_value(value, old, new, tmp_path):
    gx.save(gx.GaussianMixture(random_state=value), path := tmp_path / "model.json")
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(ValueError, match="inconsistent"):
        gx.load(path)
