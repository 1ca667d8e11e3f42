"""Pair the rows of X with a target y, without loading chunks or Dask collections whole."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np

from gaussx._core.simd import Rows
from gaussx._data.alignment import align_rows
from gaussx._data.source_factory import (
    align_row_arguments,
    is_chunked,
    is_lazy,
    open_source,
)
from gaussx._data.sources import ArraySource, BlockTask, Result, Source
from gaussx._data.tables import is_dask

Attach = Callable[[Rows, Any], Rows]
"""Combines a block of X with its part of y."""


class TargetedData:
    """X as a source, and y in memory. Only a Dask y is not known to be in the order of X."""

    def __init__(self, X: Any, y: Any, sample_weight: Any) -> None:
        self._lazy_targets = None
        if is_lazy(X):
            # With weights, the source reads X unoptimized, so that its partitions match those of y.
            self.inputs = open_source(X, 1.0 if sample_weight is None else sample_weight)
            self._lazy_targets = y if is_dask(y) else None
            self.targets = y.compute() if is_dask(y) else y
        elif is_chunked(X):
            self.inputs, self.targets = open_source(X, sample_weight), _join_chunks(X, y)
        else:
            X, self.targets, sample_weight = align_row_arguments(
                X, y=y, sample_weight=sample_weight
            )
            self.inputs = open_source(X, sample_weight)

    def attach_targets(self, attach: Attach, targets: Any, n_columns: int) -> Source:
        """Return the source of `attach(rows, y)`. `targets` is `self.targets` as a NumPy array."""
        inputs: Any = self.inputs
        if isinstance(inputs, ArraySource):
            return ArraySource(attach(inputs.rows, _check_length(targets, inputs.rows.n_rows)))
        if self._lazy_targets is not None:
            parts = inputs._split_argument(self._lazy_targets, "y")
            return _TargetSource(partial(inputs.map_with_parts, parts), attach, n_columns)
        row_counts = dict(inputs.map(_count_rows))
        _check_length(targets, sum(row_counts.values()))
        split = np.split(targets, np.cumsum(list(row_counts.values()))[:-1])
        by_block = dict(zip(row_counts, split, strict=True))
        return _TargetSource(partial(_map_with_parts, inputs, by_block), attach, n_columns)


class _TargetSource(Source):
    def __init__(self, map_pairs: Callable[..., Any], attach: Attach, n_columns: int) -> None:
        self.map_pairs, self.attach, self.n_columns = map_pairs, attach, n_columns

    def map(self, task: BlockTask[Result]) -> Iterable[Result]:
        results: Iterable[Result] = self.map_pairs(
            partial(_run_task, self.attach, self.missing, task)
        )
        return results


def _run_task(
    attach: Attach, missing: bool, task: BlockTask[Result], targets: Any, rows: Rows, index: int
) -> Result:
    return task(attach(rows, targets).replace(missing=missing), index)


def _map_with_parts(source: Source, parts: dict[int, Any], task: Callable[..., Result]) -> Any:
    return source.map(lambda rows, index: task(parts[index], rows, index))


def _count_rows(rows: Rows, block_index: int) -> tuple[int, int]:
    return block_index, rows.n_rows


def _check_length(targets: Any, n_rows: int) -> Any:
    if targets.ndim == 0 or len(targets) != n_rows:
        raise ValueError(
            f"y must have one entry for each of the {n_rows} rows of X, not shape {targets.shape}."
        )
    return targets


def _join_chunks(X: Any, y: Any) -> Any:
    """Return y as one array or frame, with its index matched to that of each listed frame of X."""
    if isinstance(y, Iterator) or not (hasattr(y, "__array__") or isinstance(y, list | tuple)):
        y = list(y)
    is_split = isinstance(y, list | tuple) and len(y) > 0 and getattr(y[0], "ndim", 0) > 0
    if is_split and not (isinstance(X, list | tuple) and len(X) != len(y)):
        y = _concatenate_chunks(y)
    if not (isinstance(X, list | tuple) and all(hasattr(part, "iloc") for part in (y, *X))):
        return y
    return align_rows(y, _concatenate_chunks([chunk.iloc[:, :0] for chunk in X]), "y")


def _concatenate_chunks(parts: Any) -> Any:
    if all(hasattr(part, "iloc") for part in parts):
        import pandas

        return pandas.concat(parts)
    return np.concatenate(parts)
