"""Row sources. The EM loop requests moments from a source and never accesses the rows."""

import mmap
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from functools import partial
from typing import Any, TypeVar

from gaussx._core import moments
from gaussx._core.arrays import Reals
from gaussx._core.simd import Components, Moments, Rows
from gaussx._data.rows import scale_weights, take_rows
from gaussx._data.tables import Names

Result = TypeVar("Result")
BlockTask = Callable[[Rows, int], Result]
"""Takes a block of rows and the block's index."""
Embedding = Callable[[Reals], Reals]
"""Maps the user's columns to those that the kernels work on."""

_BLOCK_CELLS = 1 << 20
"""Number of values per block of an array."""
_MIN_BLOCK_ROWS = 4096
"""Minimum number of rows per block, for wide arrays."""
_MAX_EAGER_TRANSFORM_CELLS = 2 * _BLOCK_CELLS
"""A larger array is transformed block by block on each pass, which is slower but needs no copy."""


class Source(ABC):
    """Rows that can be read any number of times, in the same blocks."""

    n_columns: int
    names: Names = None
    missing = False
    """Whether there are missing values to marginalize. Set by `profile_source`."""
    imprecision: str | None = None
    """Either "errors", "Intervals", or None for exact values."""

    @abstractmethod
    def map(self, task: BlockTask[Result]) -> Iterable[Result]:
        """Apply a task to each block, in order."""

    def with_embedding(self, embedding: Embedding, n_columns: int) -> "Source":
        """Return a source whose values are transformed by `embedding`."""
        return self.with_transform(partial(_embed_rows, embedding), n_columns)

    def with_scaled_weights(self, factor: float) -> "Source":
        return self.with_transform(partial(scale_weights, factor), self.n_columns)

    def with_transform(self, transform: Callable[[Rows], Rows], n_columns: int) -> "Source":
        return MappedSource(self, transform, n_columns)

    def enable_missing_values(self) -> None:
        self.missing = True

    def compute_moments(
        self, components: Components, diagonal: bool, hard: bool = False
    ) -> Moments:
        return self._reduce_moments(partial(_compute_block_moments, components, diagonal, hard))

    def compute_log_likelihood(self, components: Components) -> float:
        return sum(self.map(partial(_compute_block_log_likelihood, components)))

    def compute_column_moments(self, diagonal: bool) -> Moments:
        return self._reduce_moments(partial(_compute_block_column_moments, diagonal))

    def _reduce_moments(self, task: BlockTask[Moments]) -> Moments:
        # Close the generator on an exception, because it holds the reader's lock.
        with closing(part for part in self.map(task)) as parts:
            return moments.merge_moments(parts)


def get_imprecision(rows: Rows) -> str | None:
    if not rows.imprecise:
        return None
    return "errors" if rows.bounds is None else "Intervals"


def _compute_block_column_moments(diagonal: bool, rows: Rows, _: int) -> Moments:
    return moments.compute_column_moments(rows, diagonal)


def _compute_block_moments(
    components: Components, diagonal: bool, hard: bool, rows: Rows, _: int
) -> Moments:
    return moments.compute_moments(components, rows, diagonal, hard)


def _compute_block_log_likelihood(components: Components, rows: Rows, _: int) -> float:
    return moments.compute_log_likelihood(components, rows)


class ArraySource(Source):
    """One array, in memory or mapped from a file."""

    def __init__(self, rows: Rows, names: Names = None, block_cells: int = _BLOCK_CELLS) -> None:
        self.rows, self.names, self.block_cells = rows, names, block_cells
        self.n_columns, self.missing = rows.n_columns, rows.missing
        self.imprecision = get_imprecision(rows)

    @property
    def is_memory_mapped(self) -> bool:
        """Whether the array is memory-mapped, so that per-row state may not fit in memory."""
        owner: Any = self.rows.values
        while getattr(owner, "base", None) is not None:
            owner = owner.base
        return isinstance(owner, mmap.mmap)

    def map(self, task: BlockTask[Result]) -> Iterator[Result]:
        block_rows = max(self.block_cells // self.n_columns, _MIN_BLOCK_ROWS)
        if 0 < self.rows.n_rows <= block_rows:
            yield task(self.rows, 0)
            return
        for block_index, start in enumerate(range(0, self.rows.n_rows, block_rows)):
            yield task(take_rows(self.rows, slice(start, start + block_rows)), block_index)

    def with_transform(self, transform: Callable[[Rows], Rows], n_columns: int) -> Source:
        if self.rows.n_rows * n_columns > _MAX_EAGER_TRANSFORM_CELLS:
            blocks = ArraySource(self.rows, self.names, _BLOCK_CELLS * self.n_columns // n_columns)
            return MappedSource(blocks, transform, n_columns)
        return ArraySource(transform(self.rows), self.names)

    def with_scaled_weights(self, factor: float) -> "ArraySource":
        return ArraySource(scale_weights(factor, self.rows), self.names)

    def enable_missing_values(self) -> None:
        self.missing = True
        self.rows = self.rows.replace(missing=True)

    def compute_moments(
        self, components: Components, diagonal: bool, hard: bool = False
    ) -> Moments:
        return moments.compute_moments(components, self.rows, diagonal, hard)

    def compute_log_likelihood(self, components: Components) -> float:
        return moments.compute_log_likelihood(components, self.rows)


class MappedSource(Source):
    """Transforms each block of another source as it is read."""

    def __init__(self, source: Source, transform: Callable[[Rows], Rows], n_columns: int) -> None:
        self.source, self.transform = source, transform
        self.n_columns, self.names, self.missing = n_columns, source.names, source.missing
        self.imprecision = source.imprecision

    def map(self, task: BlockTask[Result]) -> Iterable[Result]:
        return self.source.map(partial(_run_on_transformed_rows, self.transform, task))

    def enable_missing_values(self) -> None:
        self.missing = True
        self.source.enable_missing_values()


def _run_on_transformed_rows(
    transform: Callable[[Rows], Rows], task: BlockTask[Result], rows: Rows, block_index: int
) -> Result:
    return task(transform(rows), block_index)


def _embed_rows(embedding: Embedding, rows: Rows) -> Rows:
    return rows.replace(values=embedding(rows.values))
