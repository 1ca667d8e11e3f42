"""Multithreaded evaluation of components, with one result per row."""

from collections.abc import Callable
from enum import IntEnum

import numpy as np
import scipy

from gaussx._core.arrays import Floats, Reals
from gaussx._core.moments import (
    SCORING_COST_FRACTION,
    collapse_stack,
    estimate_row_seconds,
    estimate_seconds_per_row,
)
from gaussx._core.simd import Components, Rows, kernels
from gaussx._core.threads import SERIAL_SECONDS, TILE_ROWS, map_blocks

_HEAVY_TAIL_LOG2_DISTANCE = 400
"""With Student-t components, far rows are scaled to this log2 standardized distance."""
_MIN_GAUSSIAN_LOG2_DISTANCE = 30
"""With Gaussian components, far rows are scaled to at least this log2 standardized distance."""
_LOG2_DISTANCE_MARGIN = 20
"""Scaled rows stay at least 2**this times farther away than the means are from each other."""
_MAP_COLUMN_SECONDS = 3e-10
"""Estimated time of an affine map per row, for each input or output column."""
_MAP_ENTRY_SECONDS = 5e-11
"""Estimated time of an affine map per row, for each matrix entry."""


class Output(IntEnum):
    """The result type. RESPONSIBILITIES and LOG_JOINT are per component, the others per row."""

    LOG_DENSITIES = 0
    LABELS = 1
    RESPONSIBILITIES = 2
    LOG_JOINT = 3


def _estimate_scoring_seconds(components: Components) -> float:
    return SCORING_COST_FRACTION * estimate_seconds_per_row(
        components.n_components, components.n_columns, components.diagonal
    )


def score_values(
    components: Components,
    values: Reals,
    output: Output,
    marginalize: bool = False,
    on_nonfinite: Callable[[], object] | None = None,
) -> Reals:
    """Evaluate the components on 2-D `values`, at any distance from the means.

    A row with NaN is scored on its other columns if `marginalize`, and otherwise gets NaN (or
    the label -1). `on_nonfinite` is called if any row may be non-finite, so that a caller
    can reject such input without scanning clean input.
    """
    rows, n_rows = Rows(values), len(values)
    out = _allocate_output(components, n_rows, output)
    if n_rows <= TILE_ROWS or n_rows * _estimate_scoring_seconds(components) < SERIAL_SECONDS:
        if not kernels.score_rows(components, rows, 0, n_rows, output, out):
            return out
        failed_blocks = [(0, n_rows)]
    else:
        failed_blocks = _score_blocks(components, rows, output, out)
    if failed_blocks and on_nonfinite:
        on_nonfinite()
    for start, stop in failed_blocks:
        _rescore_block(components, values[start:stop], output, marginalize, out[start:stop])
    return out


def _allocate_output(components: Components, n_rows: int, output: Output) -> Reals:
    if output > 1:
        return np.empty((n_rows, components.n_terms))
    return np.empty(n_rows, np.int64) if output else np.empty(n_rows)


def score_rows(components: Components, rows: Rows, output: Output) -> Reals:
    """Evaluate the components and any background on validated `rows`, with errors or bounds."""
    out = _allocate_output(components, rows.n_rows, output)
    _score_blocks(components, rows, output, out)
    return out


def _score_blocks(
    components: Components, rows: Rows, output: Output, out: Reals
) -> list[tuple[int, int]]:
    """Fill `out`. Return the (start, stop) of each block with a far or non-finite row."""

    def score_block(start: int, stop: int) -> tuple[int, int] | None:
        return (
            (start, stop)
            if kernels.score_rows(components, rows, start, stop, output, out)
            else None
        )

    seconds = SCORING_COST_FRACTION * estimate_row_seconds(
        components.n_components, components.diagonal, rows
    )
    return list(filter(None, map_blocks(score_block, rows.n_rows, seconds)))


def _rescore_block(
    components: Components, values: Reals, output: Output, marginalize: bool, out: Reals
) -> None:
    """Recompute `out` for a block that has missing, infinite or far rows."""
    incomplete = np.isnan(values).any(axis=1)
    rows = Rows(values, missing=marginalize and bool(incomplete.any()))
    if rows.missing and not _score_blocks(components, rows, output, out):
        return
    log_densities = np.empty(len(values))
    _score_blocks(components, rows, Output.LOG_DENSITIES, log_densities)
    far = ~(log_densities > kernels.FAR_LOG_DENSITY)
    if not marginalize:
        far &= ~incomplete
        out[incomplete] = -1 if output is Output.LABELS else np.nan
    if far.any():
        out[far] = _score_far_rows(components, values[far].astype(np.float64), output)


def _score_far_rows(components: Components, values: Floats, output: Output) -> Reals:
    """Scale `values` towards the means, into the kernel's accurate range, and extrapolate."""
    infinite = np.isinf(values).any(axis=1)
    half_offsets = np.nan_to_num(values, nan=np.nan) / 2 - components.means[0] / 2
    factors = np.abs(collapse_stack(components.factors))
    scales = (factors if components.diagonal else factors.max(axis=2)).max(axis=0)
    with np.errstate(divide="ignore"):
        exponents = np.nanmax(np.log2(np.abs(half_offsets)) - np.log2(scales), axis=1)
    heavy_tails = components.df is not None and np.isfinite(components.df).any()
    extent = (np.ptp(components.means, axis=0) / scales).max()
    max_exponent = (
        _HEAVY_TAIL_LOG2_DISTANCE
        if heavy_tails
        else max(_MIN_GAUSSIAN_LOG2_DISTANCE, _LOG2_DISTANCE_MARGIN + np.log2(1 + extent))
    )
    halvings = np.maximum(exponents - max_exponent, 0).astype(np.int64)[:, None]
    scaled_values = np.where(
        halvings, components.means[0] + np.ldexp(half_offsets, 1 - halvings), values
    )

    def compute_log_joint(points: Floats) -> Floats:
        log_joint = np.empty((len(points), components.n_components))
        rows = Rows(points, missing=bool(np.isnan(points).any()))
        kernels.score_rows(components, rows, 0, len(points), Output.LOG_JOINT, log_joint)
        return np.where(np.isnan(log_joint), -np.inf, log_joint)

    log_joint = compute_log_joint(scaled_values)
    if components.df is not None and heavy_tails:
        power = components.df + np.sum(~np.isnan(values), axis=1, keepdims=True)
        log_joint -= np.log(2) * np.where(halvings, power, 0) * halvings
    if output is Output.LABELS:
        return np.asarray(log_joint.argmax(axis=1))
    if output is Output.RESPONSIBILITIES:
        return np.asarray(scipy.special.softmax(np.nan_to_num(log_joint), axis=1))
    # Gaussian tails need no extrapolation: the kernel is accurate until overflow.
    log_joint = log_joint if heavy_tails else compute_log_joint(values)
    log_joint[infinite] = -np.inf
    return log_joint if output is Output.LOG_JOINT else np.logaddexp.reduce(log_joint, axis=1)


def compute_squared_distances(components: Components, values: Reals) -> Floats:
    """Return the squared Mahalanobis distance of each row from each component."""
    rows, out = Rows(values), np.empty((len(values), components.n_components))
    map_blocks(
        lambda start, stop: kernels.compute_squared_distances(components, rows, start, stop, out),
        len(values),
        _estimate_scoring_seconds(components),
    )
    return out


def compute_cell_posteriors(components: Components, values: Reals | Rows) -> tuple[Floats, Floats]:
    """Return each cell's posterior mean and variance: (value, 0) for an exact value."""
    rows = (values if isinstance(values, Rows) else Rows(values)).replace(missing=True)
    means, variances = np.array(rows.values, np.float64, order="C"), np.zeros(rows.values.shape)
    map_blocks(
        lambda start, stop: kernels.impute_rows(components, rows, start, stop, means, variances),
        rows.n_rows,
        estimate_row_seconds(components.n_components, components.diagonal, rows),
    )
    return means, variances


def map_rows(values: Reals, origin: Floats, matrix: Floats, shift: Floats) -> tuple[Floats, bool]:
    """Return matrix @ (row - origin) + shift per row, and False if any may be non-finite."""
    rows, out = Rows(values), np.empty((len(values), len(matrix)))
    finite = map_blocks(
        lambda start, stop: kernels.map_rows(rows, start, stop, origin, matrix, shift, out),
        len(values),
        _MAP_COLUMN_SECONDS * sum(matrix.shape) + _MAP_ENTRY_SECONDS * matrix.size,
    )
    return out, all(finite)
