"""Detect the container type of X and create the matching `Source`."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from gaussx._data.alignment import align_rows
from gaussx._data.blocks import get_block_names, read_rows
from gaussx._data.chunks import ChunkSource
from gaussx._data.intervals import Intervals
from gaussx._data.row_numbers import warn_about_row_numbers
from gaussx._data.sources import ArraySource, Source
from gaussx._data.tables import as_reals, get_table_names, is_dask, is_scalar_series, is_series


def is_chunked(data: Any) -> bool:
    """Return True if `data` is an iterable of 2-D chunks rather than a single table."""
    if isinstance(data, Sequence):
        return len(data) > 0 and len(getattr(data[0], "shape", ())) == 2
    return isinstance(data, Iterable) and not (
        isinstance(data, dict) or hasattr(data, "shape") or hasattr(data, "__array__")
    )


def as_column(data: Any) -> tuple[Any, bool]:
    """Return `data` in a form that opens as a table, and True if it was a vector."""
    if type(data) is not np.ndarray:
        if isinstance(data, Intervals):
            return data, data.is_vector
        if is_series(data) or is_chunked(data) or get_table_names(data) is not None:
            return data, is_scalar_series(data)
        data = data if is_dask(data) else as_reals(data)
    return (data[:, None], True) if data.ndim == 1 else (data, False)


def is_lazy(data: Any) -> bool:
    return is_dask(data) or (isinstance(data, Intervals) and data._dask_arguments is not None)


def _compute_collections(*parts: Any) -> tuple[Any, ...]:
    """Compute Dask collections together, because a shuffle reorders the rows on each run."""
    return sys.modules["dask"].compute(*parts) if any(map(is_dask, parts)) else parts


def align_row_arguments(data: Any, **columns: Any) -> tuple[Any, ...]:
    """Return `data`, followed by the per-row arguments `columns` aligned to its row order."""
    values: Iterable[Any] = columns.values()
    if type(data) is np.ndarray:
        return data, *values
    data, *values = _compute_collections(data, *values)
    return data, *(align_rows(v, data, name) for name, v in zip(columns, values, strict=True))


def open_table(
    data: Any,
    sample_weight: Any = None,
    errors: Any = None,
    *,
    allow_empty: bool = False,
    n_columns: int | None = None,
) -> ArraySource:
    """Open one table. `allow_empty` permits zero rows or all-zero weights."""
    if type(data) is np.ndarray:
        names = None
    else:
        data, sample_weight, errors = _compute_collections(data, sample_weight, errors)
        names = get_block_names(data)
    rows = read_rows(data, sample_weight, errors, allow_empty=allow_empty, n_columns=n_columns)
    return ArraySource(rows, names)


def open_source(
    data: Any, sample_weight: Any = None, errors: Any = None, *, n_columns: int | None = None
) -> Source:
    """Open any supported container. `n_columns` is that of the fitted model, if there is one."""
    if type(data) is np.ndarray:
        return open_table(data, sample_weight, errors, n_columns=n_columns)
    source = _open_container(data, sample_weight, errors, n_columns)
    if n_columns is None:
        values = source.rows.values if isinstance(source, ArraySource) else None
        warn_about_row_numbers(source.names, values)
    return source


def _open_container(data: Any, sample_weight: Any, errors: Any, n_columns: int | None) -> Source:
    if is_lazy(data):
        from gaussx._data.dask_source import DaskSource

        return DaskSource(data, sample_weight, errors, n_columns)
    if isinstance(data, Iterator):
        raise TypeError(
            "X is an iterator, which can be read only once, but fit makes several passes. Pass a "
            "list of chunks or an object whose __iter__ starts over, or call partial_fit on each "
            "chunk."
        )
    if is_chunked(data):
        return ChunkSource(data, sample_weight, errors)
    return open_table(data, sample_weight, errors, n_columns=n_columns)
