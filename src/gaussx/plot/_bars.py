"""Histogram bars of one column, whose cells may be exact, binned or censored."""

from typing import TYPE_CHECKING, Any

import numpy as np

from gaussx._core.arrays import Floats
from gaussx._core.simd import Rows
from gaussx._data.intervals import get_bounds
from gaussx._data.rows import get_weights
from gaussx._data.weights import WeightStatistics
from gaussx.distributions import Mixture
from gaussx.plot._canvas import BAR_LEVEL, SECONDARY_COLOR, get_gray
from gaussx.plot._grids import Span

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_BINS = 100
_MAX_CENSORING_LIMITS = 10
"""With up to this many censoring limits, a hatched bar starts exactly at each limit."""
_CENSORED_WIDTHS = (0.04, 0.5)
"""The minimum and maximum width of a hatched bar, as fractions of the axis range."""


def draw_bars(ax: "Axes", cells: Rows, bins: int | None, view: Span, mixture: Mixture) -> Span:
    """Draw bars of total area one, and return their range.

    Each interval's mass is distributed uniformly over its width. Unbounded intervals are hatched.
    """
    bounds, weights = get_bounds(cells)[:, :, 0], get_weights(cells)
    fractions, is_censored = weights / weights.sum(), np.isinf(bounds).any(axis=1)
    edges, heights = np.empty(0), np.empty(0)
    if not is_censored.all():
        weight_statistics = WeightStatistics.from_rows(
            Rows(cells.values[~is_censored], weights[~is_censored])
        )
        sample_size = (
            weight_statistics.total
            if weight_statistics.are_integers
            else weight_statistics.effective_rows
        )
        edges, masses = _compute_histogram(
            bounds[~is_censored], fractions[~is_censored], sample_size, bins, view
        )
        heights = masses / np.diff(edges)
        ax.stairs(heights, edges, fill=True, color=get_gray(ax, BAR_LEVEL))
    if not is_censored.any():
        return edges[0], edges[-1]
    finite_bounds = _bound_censored_intervals(bounds[is_censored], view, mixture)
    censored_edges = np.unique(finite_bounds)
    if len(censored_edges) > 2 * _MAX_CENSORING_LIMITS:
        censored_edges = np.linspace(censored_edges[0], censored_edges[-1], _MAX_BINS // 4)
        censored_edges = (
            censored_edges[(censored_edges < edges[0]) | (censored_edges > edges[-1])]
            if len(edges)
            else censored_edges
        )
    censored_edges = np.union1d(censored_edges, edges)
    # Where censored and other values overlap, their bars are stacked.
    baseline = np.pad(heights, 1)[edges.searchsorted(censored_edges[:-1], "right")]
    tops = baseline + _distribute_mass(
        finite_bounds, fractions[is_censored], censored_edges
    ) / np.diff(censored_edges)
    style: dict[str, Any] = {"fc": "none", "ec": SECONDARY_COLOR, "hatch": "////", "linewidth": 0}
    ax.stairs(tops, censored_edges, baseline=baseline, fill=True, label="censored", **style)
    return censored_edges[0], censored_edges[-1]


def _compute_histogram(
    bounds: Floats, fractions: Floats, sample_size: float, bins: int | None, view: Span
) -> tuple[Floats, Floats]:
    """Return the edges of the bars for cells with finite bounds, and each bar's mass."""
    is_exact = bounds[:, 0] == bounds[:, 1]
    if not (bins or is_exact.any()) and (edges := _infer_bin_edges(bounds)) is not None:
        return edges, np.histogram(bounds.mean(axis=1), edges, weights=fractions)[0]
    edges = np.histogram_bin_edges(bounds, _choose_bins(bounds, sample_size, bins, view))
    masses = np.histogram(bounds[is_exact, 0], edges, weights=fractions[is_exact])[0]
    return edges, masses + _distribute_mass(bounds[~is_exact], fractions[~is_exact], edges)


def _infer_bin_edges(bounds: Floats) -> Floats | None:
    """Return the intervals' edges, or None if they overlap or are narrow and far apart."""
    edges, widths = np.unique(bounds), bounds[:, 1] - bounds[:, 0]
    # Merge adjacent edges that differ only by rounding error.
    edges = edges[np.diff(edges, prepend=-np.inf) > 1e-3 * widths.min()]
    bin_widths = np.diff(edges)[edges[1:-1].searchsorted(bounds.mean(axis=1))]
    are_sparse = np.ptp(edges) > max(_MAX_BINS, len(edges)) * widths.max()
    return None if are_sparse or (widths > 1.01 * bin_widths).any() else edges


def _distribute_mass(bounds: Floats, fractions: Floats, edges: Floats) -> Floats:
    """Return the mass in each bin, with each of `fractions` uniform between its `bounds`."""
    starts, widths = bounds[:, 0], bounds[:, 1] - bounds[:, 0]
    return np.diff([fractions @ ((edge - starts) / widths).clip(0, 1) for edge in edges])


def _bound_censored_intervals(bounds: Floats, view: Span, mixture: Mixture) -> Floats:
    """Bound each censored interval so that its midpoint is the model's median beyond the limit."""
    distinct, inverse_indices = np.unique(bounds, axis=0, return_inverse=True)
    is_left_censored = np.isinf(distinct[:, 0])
    limits = np.where(is_left_censored, distinct[:, 1], distinct[:, 0])
    medians = mixture.ppf((mixture.cdf(limits) + ~is_left_censored) / 2)
    widths = np.clip(2 * np.abs(medians - limits), *np.multiply(_CENSORED_WIDTHS, np.ptp(view)))
    return np.column_stack(
        (limits - widths * is_left_censored, limits + widths * ~is_left_censored)
    )[inverse_indices.ravel()]


def _choose_bins(values: Floats, sample_size: float, bins: int | None, view: Span) -> int | Floats:
    """Return the number of bars, or their edges."""
    n_bins = bins or min(int(1.5 * np.sqrt(sample_size)), _MAX_BINS)
    low, high = values.min(), values.max()
    # The edges of a narrower bar could round to the same float.
    min_width = 2 * np.spacing(max(-low, high))
    if bins is None and min_width <= 1 and (values == np.round(values)).all():
        # An integer width avoids aliasing: every bar covers the same number of integers.
        width = np.ceil((high - low + 1) / n_bins)
        return np.arange(low - 0.5, high + width, width)
    if high - low >= min_width:
        return min(n_bins, int((high - low) / min_width))
    # The values are all equal, so the width of their bar is derived from `view`.
    margin = max((view[1] - view[0]) / (2 * _MAX_BINS), min_width)
    return np.array([low - margin, high + margin])
