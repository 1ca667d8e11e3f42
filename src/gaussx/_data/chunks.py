"""A source for a list of chunks, or for a reader (a re-iterable that yields chunks)."""

import threading
import zlib
from collections.abc import Iterable, Iterator
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from gaussx._core.simd import Rows
from gaussx._data.blocks import get_block_names, read_rows
from gaussx._data.errors import is_shared
from gaussx._data.intervals import Intervals
from gaussx._data.rows import join_rows
from gaussx._data.sources import BlockTask, Result, Source
from gaussx._data.tables import check_names

_locks: "WeakValueDictionary[int, threading.RLock]" = WeakValueDictionary()
"""One lock per reader in use, because concurrent passes may share a file or a buffer."""


class ChunkSource(Source):
    """A re-iterable of tables. `weights` and `errors` cover all rows or are chunked likewise."""

    def __init__(self, chunks: Iterable[Any], weights: Any = None, errors: Any = None) -> None:
        self.chunks, self.weights, self.errors, self.n_columns = chunks, weights, errors, 0
        self.is_reader = not isinstance(chunks, list | tuple)
        self.lock = _locks.setdefault(id(chunks), threading.RLock())
        self.fingerprint: tuple[int, int] | None = None
        if isinstance(chunks, list | tuple):
            self.names = next((n for n in map(get_block_names, chunks) if n is not None), None)
            self._check_chunk(chunks[0], read_rows(chunks[0], name="chunk 0 of X"), "chunk 0 of X")
        else:
            # Record the fingerprint now, so that single-pass calls also detect a changing reader.
            for _ in self._read_chunks():
                pass

    def map(self, task: BlockTask[Result]) -> Iterator[Result]:
        for chunk_index, rows in self._read_chunks():
            yield task(rows, chunk_index)

    def _read_chunks(self) -> Iterator[tuple[int, Rows]]:
        n_rows = checksum = 0
        with self.lock:
            weights = _ChunkedArgument(
                self.weights, "sample_weight", "weights", _are_weights_chunked(self.weights)
            )
            errors = _ChunkedArgument(
                self.errors, "errors", "rows", _has_array_per_chunk(self.errors)
            )
            for chunk_index, chunk in enumerate(self.chunks):
                name = f"chunk {chunk_index} of X"
                rows = self._check_chunk(chunk, read_rows(chunk, name=name), name)
                errors.is_shared |= not errors.parts and is_shared(self.errors, self.n_columns)
                if self.weights is not None or self.errors is not None:
                    row_range = slice(n_rows, n_rows + rows.n_rows)
                    rows = read_rows(
                        chunk,
                        weights.get_next_part(row_range, name),
                        errors.get_next_part(row_range, name),
                        name,
                    )
                # Copy, because a task may retain the rows and a reader may reuse its buffer.
                if self.is_reader or weights.is_reader or errors.is_reader:
                    rows = join_rows([rows])
                    checksum = _update_checksum(checksum, rows)
                n_rows += rows.n_rows
                if rows.n_rows:
                    yield chunk_index, rows.replace(missing=True) if self.missing else rows
            oversized = [
                argument for argument in (weights, errors) if argument.has_extra_rows(n_rows)
            ]
        if self.fingerprint not in (None, (n_rows, checksum)) or n_rows == 0:
            raise ValueError(
                f"X yielded {'other' if n_rows else 'no'} rows on this pass. Chunks must give the "
                "same rows each time they are iterated, and in the same order if they have "
                "weights; use partial_fit for a stream."
            )
        for argument in oversized:
            raise ValueError(
                f"{argument.name} has more {argument.item_name} than the {n_rows} rows of X."
            )
        self.fingerprint = n_rows, checksum

    def _check_chunk(self, chunk: Any, rows: Rows, name: str) -> Rows:
        """Raise unless `chunk` has the same columns and type as the first chunk."""
        names = get_block_names(chunk)
        chunk_type = "Intervals" if isinstance(chunk, Intervals) else None
        if not self.n_columns:
            self.n_columns, self._chunk_type = rows.n_columns, chunk_type
            self.imprecision = chunk_type if self.errors is None else "errors"
        self.names = names if self.names is None else self.names
        check_names(names, self.names, "chunk")
        if rows.n_columns != self.n_columns:
            raise ValueError(f"{name} has {rows.n_columns} columns, not {self.n_columns}.")
        if chunk_type != self._chunk_type:
            raise ValueError(f"Either all chunks or none must be Intervals, but {name} differs.")
        return rows


class _ChunkedArgument:
    """A per-row argument, split to match the chunks during one pass."""

    def __init__(self, value: Any, name: str, item_name: str, is_chunked: bool) -> None:
        self.value, self.name, self.item_name = value, name, item_name
        self.parts = iter(value) if is_chunked else None
        self.is_shared = value is None or np.isscalar(value)
        self.is_reader = is_chunked and not isinstance(value, list | tuple | np.ndarray)

    def get_next_part(self, rows: slice, chunk_name: str) -> Any:
        if self.parts is None:
            return self.value if self.is_shared else getattr(self.value, "iloc", self.value)[rows]
        if (part := next(self.parts, None)) is None:
            raise ValueError(f"{self.name} has no {self.item_name} for {chunk_name}.")
        return part

    def has_extra_rows(self, n_rows: int) -> bool:
        if self.is_shared:
            return False
        remainder = (
            self.get_next_part(slice(n_rows, None), "")
            if self.parts is None
            else next(self.parts, ())
        )
        return bool(np.ndim(remainder) and len(remainder))


def _has_array_per_chunk(errors: Any) -> bool:
    """Return True if `errors` has one array or frame per chunk."""
    if isinstance(errors, list | tuple):
        return len(errors) > 0 and len(getattr(errors[0], "shape", ())) > 0
    return isinstance(errors, Iterable) and not hasattr(errors, "__array__")


def _are_weights_chunked(weights: Any) -> bool:
    """Return True if `weights` has one array per chunk."""
    if isinstance(weights, list | tuple):
        return len(weights) > 0 and np.ndim(weights[0]) > 0
    if hasattr(weights, "shape"):
        return len(weights.shape) > 1
    return _has_array_per_chunk(weights)


def _update_checksum(checksum: int, rows: Rows) -> int:
    """Add `rows` to `checksum`. Row order matters only with weights, errors or bounds."""
    parts = [part for part in (rows.weights, rows.errors, rows.bounds) if part is not None]
    if not parts:
        return (checksum + int(rows.values.view(np.uint64).sum())) % 2**64
    for part in (*parts, rows.values):
        checksum = zlib.crc32(np.ascontiguousarray(part).data, checksum)
    return checksum
