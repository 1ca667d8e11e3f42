"""Encode label and labeled-parameter types that JSON lacks as lists of simpler values."""

from collections.abc import Callable
from datetime import datetime, timezone
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np


class LabelCodec(NamedTuple):
    """`split(label)` returns its items. `join(module, *items)` takes the type's module."""

    split: Callable[[Any], list[Any]]
    join: Callable[..., Any]


def _split_datetime(timestamp: datetime) -> list[Any]:
    """Return ISO 8601 text and the name of the time zone, which text alone would lose."""
    zone = timestamp.tzinfo
    if zone is None or isinstance(zone, timezone):
        return [timestamp.isoformat(), None]
    return [
        timestamp.isoformat(),
        getattr(zone, "key", None) or getattr(zone, "zone", None) or "UTC",
    ]


def _convert_to_zone(timestamp: datetime, zone: str | None) -> datetime:
    return timestamp.astimezone(import_module("zoneinfo").ZoneInfo(zone)) if zone else timestamp


def _split_numpy_time(ticks: Any) -> list[Any]:
    return [int(ticks.astype(np.int64)), np.datetime_data(ticks.dtype)]


LABELS = {
    "builtins.bytes": LabelCodec(lambda x: [x.hex()], lambda _, text: bytes.fromhex(text)),
    "datetime.date": LabelCodec(
        lambda x: [x.isoformat()], lambda m, text: m.date.fromisoformat(text)
    ),
    "datetime.time": LabelCodec(
        lambda x: [x.isoformat()], lambda m, text: m.time.fromisoformat(text)
    ),
    "datetime.datetime": LabelCodec(
        _split_datetime,
        lambda m, text, zone: _convert_to_zone(m.datetime.fromisoformat(text), zone),
    ),
    "datetime.timedelta": LabelCodec(
        lambda x: [x.days, x.seconds, x.microseconds], lambda m, *items: m.timedelta(*items)
    ),
    "decimal.Decimal": LabelCodec(lambda x: [str(x)], lambda m, text: m.Decimal(text)),
    "uuid.UUID": LabelCodec(lambda x: [str(x)], lambda m, text: m.UUID(text)),
    "numpy.datetime64": LabelCodec(_split_numpy_time, lambda m, *items: m.datetime64(*items)),
    "numpy.timedelta64": LabelCodec(_split_numpy_time, lambda m, *items: m.timedelta64(*items)),
    "pandas.Timestamp": LabelCodec(
        _split_datetime, lambda m, text, zone: _convert_to_zone(m.Timestamp(text), zone)
    ),
    "pandas.Timedelta": LabelCodec(
        lambda x: [x.to_timedelta64()], lambda m, ticks: m.Timedelta(ticks)
    ),
    "pandas.Period": LabelCodec(
        lambda x: [x.ordinal, x.freqstr], lambda m, n, freq: m.Period(ordinal=n, freq=freq)
    ),
    "pandas.Interval": LabelCodec(
        lambda x: [x.left, x.right, x.closed], lambda m, *items: m.Interval(*items)
    ),
    "pandas.NAType": LabelCodec(lambda _: [], lambda m: m.NA),
    "pandas.NaTType": LabelCodec(lambda _: [], lambda m: m.NaT),
    "pandas.Series": LabelCodec(
        lambda x: [x.to_numpy(), x.index.tolist(), x.name],
        lambda m, values, index, name: m.Series(values, m.Index(index), name=name),
    ),
    "pandas.DataFrame": LabelCodec(
        lambda x: [x.to_numpy(), x.index.tolist(), x.columns.tolist()],
        lambda m, values, index, columns: m.DataFrame(values, m.Index(index), m.Index(columns)),
    ),
    "polars.DataFrame": LabelCodec(
        lambda x: [x.to_dict(as_series=False)], lambda m, columns: m.DataFrame(dict(columns))
    ),
    "pyarrow.Table": LabelCodec(
        lambda x: [x.to_pydict()], lambda m, columns: m.table(dict(columns))
    ),
}


def get_label_type(value: Any) -> str | None:
    """Return the key in `LABELS` of a value's type, or of its nearest base that has one."""
    names = (f"{base.__module__.partition('.')[0]}.{base.__name__}" for base in type(value).__mro__)
    return next((name for name in names if name in LABELS), None)


def join_label(name: str, items: list[Any]) -> Any:
    return LABELS[name].join(import_module(name.partition(".")[0]), *items)
