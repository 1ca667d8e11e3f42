"""Select and concatenate rows, with their weights, labels, errors and bounds."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from gaussx._core.arrays import Floats, Reals
from gaussx._core.simd import Rows, kernels

MAX_COPY_RATIO = 10
"""Among copied rows, one with this many times the usual count is a group of tied observations."""


def get_weights(rows: Rows) -> Floats:
    return np.ones(rows.n_rows) if rows.weights is None else rows.weights


def scale_weights(factor: float, rows: Rows) -> Rows:
    return rows if factor == 1 else rows.replace(weights=factor * get_weights(rows))


def take_rows(rows: Rows, selection: slice | Reals) -> Rows:
    """Return a view if `selection` is a slice, or a float64 copy for a mask or indices."""
    if not isinstance(selection, slice):
        return rows.take(np.flatnonzero(selection) if selection.dtype.kind == "b" else selection)
    parts = rows.values, rows.weights, rows.labels, rows.errors, rows.bounds
    sliced: list[Any] = [None if part is None else part[selection] for part in parts]
    values, weights, labels, errors, bounds = sliced
    if weights is not None:
        weights = np.ascontiguousarray(weights)
    return Rows(values, weights, labels, rows.missing, errors, bounds)


def drop_zero_weight_rows(rows: Rows, _: int = 0) -> Rows:
    """Drop the rows of zero weight."""
    if rows.weights is None or rows.weights.all():
        return rows
    return take_rows(rows, rows.weights > 0)


def join_rows(parts: Sequence[Rows]) -> Rows:
    values = np.concatenate([part.values for part in parts], dtype=np.float64)
    weighted = any(part.weights is not None for part in parts)

    def concatenate_optional(arrays: list[Any]) -> Any:
        return None if arrays[0] is None else np.concatenate(arrays)

    return Rows(
        np.ascontiguousarray(values),
        np.concatenate([get_weights(part) for part in parts]) if weighted else None,
        concatenate_optional([part.labels for part in parts]),
        any(part.missing for part in parts),
        concatenate_optional([part.errors for part in parts]),
        concatenate_optional([part.bounds for part in parts]),
    )


def mask_empty_rows(rows: Rows) -> Rows:
    """Set the weight of rows without any observed value to zero."""
    return rows.replace(weights=get_weights(rows) * ~np.isnan(rows.values).all(axis=1))


def merge_duplicate_rows(rows: Rows, repeats: Floats | None = None) -> tuple[Rows, Floats | None]:
    """Sort `rows` and merge duplicates, so that a fit is invariant to order and duplication.

    `repeats` is the number of observations per row, and is summed over duplicates like the
    weights. None means one per row.
    """
    keys = rows.values
    if rows.imprecise or rows.labels is not None:
        parts = (keys, rows.labels, rows.errors, rows.bounds)
        keys = np.hstack(
            [
                part.reshape(len(keys), math.prod(part.shape[1:]))
                for part in parts
                if part is not None
            ]
        )
    keys = np.ascontiguousarray(keys, np.float64)
    order = keys[:, 0].argsort()
    group_starts = kernels.sort_ties(keys, order)
    if len(group_starts) == rows.n_rows:
        return rows.take(order), None if repeats is None else repeats[order]
    repeats = np.add.reduceat(
        np.ones(rows.n_rows) if repeats is None else repeats[order], group_starts
    )
    weights = (
        repeats if rows.weights is None else np.add.reduceat(rows.weights[order], group_starts)
    )
    return rows.take(order[group_starts], weights), repeats


def count_ties_among_copies(weights: Floats) -> Floats | None:
    """Return the `repeats` of distinct rows whose usual weight of 1 is one observation."""
    is_tied = weights > MAX_COPY_RATIO
    return np.where(is_tied, weights, 1) if is_tied.any() else None


def downsample_rows(rows: Rows, max_rows: int) -> Rows:
    """Return at most `max_rows` evenly spaced rows."""
    return take_rows(rows, slice(None, None, math.ceil(rows.n_rows / max_rows)))
