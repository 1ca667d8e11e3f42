"""A source for Dask arrays and data frames. Only parameters and moments are transferred."""

from collections.abc import Callable
from functools import partial
from typing import Any

import cloudpickle
import dask
import dask.array
import numpy as np

from gaussx._core.arrays import Reals
from gaussx._core.simd import Rows
from gaussx._core.threads import threads
from gaussx._data.blocks import get_block_names, read_rows
from gaussx._data.errors import is_shared
from gaussx._data.intervals import Intervals
from gaussx._data.sources import BlockTask, Result, Source
from gaussx._data.tables import as_reals, as_table, as_weights, is_dask, is_series


def _partition_by_rows(data: Any, n_columns: int | None = None) -> Any:
    """Return `data` as a 2-D collection that is partitioned only along the rows."""
    if is_series(data):
        return data.to_frame()
    if data.ndim != 2:
        as_table(np.broadcast_to(0.0, np.nan_to_num(data.shape).astype(int)), n_columns=n_columns)
    return data.rechunk({1: -1}) if isinstance(data, dask.array.Array) else data


def _read_partition(block: Any, weights: Any, errors: Any, partition_index: int) -> Rows:
    return read_rows(block, weights, errors, f"partition {partition_index} of X")


def _run_task(task: BlockTask[Result], missing: bool, *block: Any) -> Any:
    if not (rows := _read_partition(*block)).n_rows:
        return None
    # Dask already runs a task on each processor.
    with threads(1):
        return task(rows.replace(missing=True) if missing else rows, block[-1])


def _apply_function(function: Callable[[Rows], Reals], *block: Any) -> Reals:
    return function(_read_partition(*block))


def _create_intervals(partition_index: int, *parts: Any) -> Intervals:
    try:
        return Intervals(*parts)
    except ValueError as error:
        raise ValueError(f"In partition {partition_index}: {error}") from None


class DaskSource(Source):
    def __init__(
        self, data: Any, sample_weight: Any, errors: Any = None, n_columns: int | None = None
    ) -> None:
        bounds = data._dask_arguments if isinstance(data, Intervals) else None
        first = data._reference_bound if bounds else data
        if bounds and first.ndim == 1 and not is_series(first):
            bounds = (
                *(bound[:, None] if np.ndim(bound) else bound for bound in bounds[:2]),
                bounds[2],
            )
            first = first[:, None]
        self.table = table = _partition_by_rows(first, n_columns)
        self.n_columns, self.names = table.shape[1], get_block_names(data if bounds else table)
        self.imprecision = "errors" if errors is not None else bounds and "Intervals"
        # Optimizing X and its weights separately could shuffle and partition them differently.
        has_only_values = sample_weight is None and not self.imprecision
        blocks = _get_partitions(table, optimize=has_only_values)
        self.n_blocks = len(blocks)
        if bounds:
            names = "lower", "upper", "counts"
            parts = zip(*map(self._split_argument, bounds, names), strict=True)
            blocks = [dask.delayed(_create_intervals)(i, *part) for i, part in enumerate(parts)]
        if not is_dask(sample_weight) and not np.isnan(self._partition_lengths).any():
            sample_weight = as_weights(sample_weight, sum(self._partition_lengths))
        has_shared_errors = not is_dask(errors) and is_shared(errors, self.n_columns)
        self.blocks = list(
            zip(
                blocks,
                self._split_argument(sample_weight, "sample_weight"),
                [errors] * len(blocks)
                if has_shared_errors
                else self._split_argument(errors, "errors"),
                range(len(blocks)),
                strict=True,
            )
        )

    @property
    def _partition_lengths(self) -> Any:
        is_array = isinstance(self.table, dask.array.Array)
        return self.table.chunks[0] if is_array else [np.nan] * self.n_blocks

    def _split_argument(self, value: Any, name: str) -> list[Any]:
        """Split the per-row `value` into the same partitions as the table."""
        if value is None or np.isscalar(value):
            return [value] * self.n_blocks
        if not np.isnan(self._partition_lengths).any():
            value = dask.array.asarray(value if is_dask(value) else as_reals(value, name))
            if value.shape[:1] != self.table.shape[:1]:
                raise ValueError(
                    f"{name} has shape {value.shape}, but X has {self.table.shape[0]} rows."
                )
            value = value.rechunk((self._partition_lengths, *value.shape[1:]))
        parts = _get_partitions(value, optimize=False) if is_dask(value) else []
        if len(parts) != self.n_blocks:
            raise ValueError(f"{name} must be a Dask collection that is partitioned like X.")
        return parts

    def map(self, task: BlockTask[Result]) -> list[Result]:
        # One shared node keeps a single copy of the parameters in the graph.
        shared_node, run = dask.delayed(task, traverse=False), dask.delayed(_run_task)
        results = dask.compute(*(run(shared_node, self.missing, *block) for block in self.blocks))
        return [result for result in results if result is not None]

    def map_with_parts(self, parts: list[Any], task: Callable[..., Result]) -> list[Result]:
        """Call `task(part, rows, index)`, for delayed `parts` that are partitioned like X."""
        shared_node, run = dask.delayed(task, traverse=False), dask.delayed(_run_task)
        tasks = [dask.delayed(partial)(shared_node, part) for part in parts]
        pairs = zip(tasks, self.blocks, strict=True)
        results = dask.compute(*(run(task, self.missing, *block) for task, block in pairs))
        return [result for result in results if result is not None]

    def map_lazily(self, function: Callable[[Rows], Reals]) -> Any:
        """Return a lazy Dask array of `function`, which gives a scalar or vector per row."""
        example = function(Rows(np.zeros((1, self.n_columns))))
        # Copy `function`, so that refitting its model does not change the pending result.
        shared_node = dask.delayed(cloudpickle.loads(cloudpickle.dumps(function)), traverse=False)
        parts = [
            dask.array.from_delayed(
                dask.delayed(_apply_function)(shared_node, *block),
                (length, *example.shape[1:]),
                example.dtype,
            )
            for block, length in zip(self.blocks, self._partition_lengths, strict=True)
        ]
        return dask.array.concatenate(parts, allow_unknown_chunksizes=True)


def _get_partitions(collection: Any, optimize: bool = True) -> list[Any]:
    delayed = collection.to_delayed(optimize_graph=optimize)
    return list(delayed.ravel() if isinstance(delayed, np.ndarray) else delayed)
