"""A uniform background beside the components, for clutter (Banfield and Raftery 1993)."""

import math
from dataclasses import replace

import numpy as np

from gaussx._core.arrays import Floats, Reals
from gaussx._data.rows import get_weights
from gaussx._data.sample import Sample
from gaussx._data.tables import describe_column
from gaussx._em.families.constraints import Constraints

INITIAL_BACKGROUND_FRACTION = 0.3
"""The background's weight in a start. EM could never raise it from zero."""
_WEIGHT_SUM_TOLERANCE = 1e-9
_MAX_OUTLIER_FRACTION = 0.01
"""At most this fraction of the rows, or one row, is excluded at each end of a range."""
_MIN_ROWS_PER_OUTLIER = 10
"""A column with fewer observed rows per excluded one keeps its whole range."""
_MIN_VOLUME_FRACTION = 0.01
"""A volume below this fraction of the range's was probably meant as a fraction of the rows."""
_MAX_RESIDUAL_FRACTION = 0.25
"""A column is nearly dependent if its residuals span less than this fraction of its range."""
_MIN_ROWS_PER_COLUMN = 4
"""With fewer rows, residuals are small by chance."""


def fixes_background_weight(weights: Floats) -> bool:
    """Return True if the components' `weights` sum to less than 1."""
    return bool(weights.sum() < 1 - _WEIGHT_SUM_TOLERANCE)


def with_background(sample: Sample, constraints: Constraints, volume: bool | float) -> Constraints:
    """Give the background the data's range, or a box of size `volume` if that is a number."""
    extent, is_open = _compute_inlier_extent(sample), _find_open_sides(sample)
    min_widths = _compute_min_widths(constraints)
    spans, is_censored = extent[1] - extent[0], is_open.any(axis=0)
    widths, messages = np.where(spans > 0, spans, min_widths), constraints.warning_messages
    if volume is True and is_censored.any():
        column = describe_column(int(is_censored.argmax()), sample.names)
        raise ValueError(
            f"noise=True requires a finite range, but X is censored in {column}. "
            "Pass noise=<volume of the uniform component>."
        )
    if volume is not True:
        is_varying = (spans > 0) | is_censored if spans.any() else np.ones(len(spans), bool)
        log_ratio = math.log(volume) - np.log(widths[is_varying]).sum()
        if log_ratio < math.log(_MIN_VOLUME_FRACTION):
            messages += (
                f"noise={volume!r} is read as a volume, and is far below that of the data's range. "
                "Use noise=True to take the range.",
            )
        is_scaled = is_censored if log_ratio > 0 and is_censored.any() else is_varying
        widths[is_scaled] *= math.exp(log_ratio / is_scaled.sum())
    # The box grows on the sides where values are censored, or else on both.
    fraction_above = (1.0 + is_open[1] - is_open[0]) / 2
    box = extent + (widths - spans) * np.array([fraction_above - 1, fraction_above])
    if (support := constraints.support) is not None:
        shifts = np.maximum(support[0] - box[0], 0) - np.maximum(box[1] - support[1], 0)
        box = np.clip(box + shifts, *support)
    if not (box[1] > box[0]).all():
        raise ValueError(f"noise={volume!r} is too small a volume for values like those of X.")
    return replace(constraints, box=box, warning_messages=messages)


def with_sheared_volume(sample: Sample, constraints: Constraints) -> Constraints:
    """Narrow the box in each column that the earlier ones nearly determine.

    The rows then fill a thin, sheared part of the range. A background over all of the range would
    be far less dense than any correlated component, and would explain nothing.
    """
    rows, box = sample.complete_rows, constraints.box
    assert box is not None
    if rows is None or rows.n_rows <= _MIN_ROWS_PER_COLUMN * rows.n_columns:
        return constraints
    varies, spans = ~sample.constant_mask, box[1] - box[0]
    basis, factor = np.linalg.qr(
        (rows.values - rows.values.mean(axis=0))[:, varies] / spans[varies]
    )
    fractions = np.ones(len(spans))
    fractions[varies] = np.ptp(basis, axis=0) * np.abs(factor.diagonal())
    fractions = np.maximum(fractions, _compute_min_widths(constraints) / spans)
    # A subsample may miss the ends of a range, but the first column cannot be dependent.
    is_dependent = (fractions < _MAX_RESIDUAL_FRACTION) & (varies.cumsum() > 1)
    if not is_dependent.any():
        return constraints
    if sample.rows.missing:
        message = (
            f"In the data, {describe_column(int(is_dependent.argmax()), sample.names)} is nearly a "
            "linear function of the earlier columns. With missing cells, that makes the "
            "background too sparse. Drop that column."
        )
        return replace(constraints, warning_messages=(*constraints.warning_messages, message))
    margins = np.where(is_dependent, 1 - fractions, 0) * spans / 2
    return replace(constraints, box=box + np.array([margins, -margins]), background_range=box)


def _compute_min_widths(constraints: Constraints) -> Floats:
    """In a column without information, these make the background as dense as the components."""
    return np.sqrt(2 * np.pi * (constraints.ridge + constraints.floors))


def _find_open_sides(sample: Sample) -> Reals:
    """Return a (2, D) mask of the sides on which some interval is open, or has a distant bound."""
    if sample.rows.bounds is None:
        return np.zeros((2, sample.n_columns), bool)
    # Such an interval's point is its other bound.
    is_point = sample.rows.bounds == sample.rows.values[:, None]
    return np.asarray((~is_point & is_point[:, ::-1]).any(axis=0))


def _compute_inlier_extent(sample: Sample) -> Floats:
    """Return the range without the outliers that would more than double it.

    One sentinel value would otherwise lower the background's density until it explained nothing.
    """
    extent, weights, dataset = sample.extent.copy(), get_weights(sample.rows), sample.subsample
    outlier_weight = max(_MAX_OUTLIER_FRACTION * dataset.total_weight, dataset.row_weight)
    for column, values in enumerate(sample.rows.values.T):
        order = values.argsort()[: np.count_nonzero(~np.isnan(values))]
        totals = weights[order].cumsum()
        if len(order) and totals[-1] > _MIN_ROWS_PER_OUTLIER * outlier_weight:
            first = totals.searchsorted(outlier_weight, "right")
            last = totals.searchsorted(totals[-1] - outlier_weight)
            lower = np.append(values[order][first::-1], extent[0, column])
            upper = np.append(values[order][last:], extent[1, column])
            extent[:, column] = _find_tail_end(lower, upper[0]), _find_tail_end(upper, lower[0])
    return extent


def _find_tail_end(tail: Floats, opposite_end: float) -> float:
    """Follow `tail` outwards, and stop before a gap that is wider than the range so far."""
    ranges = np.abs(tail[:-1] - opposite_end)
    is_gap = (np.abs(np.diff(tail)) > ranges) & (ranges > 0)
    return float(tail[is_gap.argmax() if is_gap.any() else -1])
