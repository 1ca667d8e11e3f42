"""The observed range of the values, and the support to which they are truncated."""

from functools import partial
from typing import Any

import numpy as np

from gaussx._core.arrays import Floats, Reals
from gaussx._core.simd import Rows, kernels
from gaussx._data.alignment import align_labels
from gaussx._data.intervals import create_interval_rows, get_bounds
from gaussx._data.rows import drop_zero_weight_rows, get_weights
from gaussx._data.sources import Source
from gaussx._data.tables import Names, ValidationIssue, as_reals, describe_column


def read_support(support: Any, n_columns: int, names: Names) -> Floats | None:
    """Return the (2, D) lower and upper bounds, or None if nothing is bounded."""
    if support is None:
        return None
    if isinstance(support, str | dict) or not hasattr(support, "__len__") or len(support) != 2:
        raise ValueError(f"support must be a pair (lower, upper), not {support!r}.")
    box = np.empty((2, n_columns))
    for side, bound in enumerate(support if isinstance(support, tuple | list) else [*support]):
        values = as_reals(align_labels(bound, names, "support"), "support")
        if values.shape not in ((), (n_columns,)):
            raise ValueError(
                f"Each bound of support must be a number or have shape ({n_columns},), not "
                f"{values.shape}."
            )
        box[side] = np.where(np.isnan(values), (-np.inf, np.inf)[side], values)
    if (crossed := box[0] >= box[1]).any():
        column = describe_column(int(crossed.argmax()), names)
        raise ValueError(f"support must have its lower bound below its upper one in {column}.")
    return box if np.isfinite(box).any() else None


def find_outside_cells(rows: Rows, box: Floats) -> Reals:
    """Return a mask of cells outside the closed `box`, including intervals that only touch it."""
    if rows.bounds is None:
        if rows.values.dtype == np.float32:
            # Round the bounds too, or a value on a bound could be rounded outside it.
            with np.errstate(over="ignore"):
                box = box.astype(np.float32)
        return np.asarray((rows.values < box[0]) | (rows.values > box[1]))
    lower, upper = rows.bounds[:, 0], rows.bounds[:, 1]
    touches = (lower < upper) & ((upper == box[0]) | (lower == box[1]))
    return np.asarray((upper < box[0]) | (lower > box[1]) | touches)


def has_open_cells(rows: Rows, support: Floats) -> bool:
    """Return True if `rows` has intervals, or missing values in a column that `support` bounds."""
    bounded = np.isfinite(support).any(axis=0)
    return rows.bounds is not None or bool((np.isnan(rows.values) & bounded).any())


def clip_to_support(support: Floats, rows: Rows) -> Rows:
    """Intersect each cell's interval with `support`."""
    bounds = np.clip(get_bounds(rows), *support)
    clipped_rows = create_interval_rows(bounds[:, 0], bounds[:, 1])
    values = np.where(np.isnan(rows.values), np.nan, clipped_rows.values)
    return rows.replace(values=values, bounds=clipped_rows.bounds)


def _check_block_support(
    support: Floats, rows: Rows, _: int
) -> tuple[int, ValidationIssue | None, bool]:
    issue = None
    if (invalid := find_outside_cells(rows, support) & (get_weights(rows) > 0)[:, None]).any():
        row, column = np.argwhere(invalid)[0].tolist()
        low, high = get_bounds(rows)[row, :, column]
        value = f"{low:g}" if low == high else f"the interval from {low:g} to {high:g}"
        limits = "from {:g} to {:g}".format(*support[:, column])
        issue = ValidationIssue(f"The support runs {limits}, but X has {value} in", row, column)
    return rows.n_rows, issue, has_open_cells(rows, support)


def restrict_to_support(source: Source, support: Floats) -> Source:
    """Raise if `source` has values outside `support`, and clip its intervals to `support`."""
    first_row, needs_clipping = 0, False
    for n_rows, issue, block_needs_clipping in source.map(partial(_check_block_support, support)):
        if issue:
            raise issue.to_error(source.names, first_row)
        first_row, needs_clipping = first_row + n_rows, needs_clipping or block_needs_clipping
    if needs_clipping:
        source = source.with_transform(partial(clip_to_support, support), source.n_columns)
        source.imprecision = "Intervals"
    return source


def _compute_block_extent(rows: Rows, _: int) -> Floats:
    rows = drop_zero_weight_rows(rows)
    points = rows.values if rows.bounds is None else rows.bounds.reshape(-1, rows.n_columns)
    return kernels.compute_extent(Rows(points))


def compute_extent(source: Source) -> Floats:
    """Return the (2, D) minimum and maximum of each column's values and finite bounds."""
    extents = np.array(list(source.map(_compute_block_extent)))
    return np.array([extents[:, 0].min(axis=0), extents[:, 1].max(axis=0)])
