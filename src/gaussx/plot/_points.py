"""Scatter plots of rows, with error bars, censoring limits and counts."""

from typing import TYPE_CHECKING, Any

import numpy as np

from gaussx._core.arrays import Floats, Integers
from gaussx._core.simd import Rows
from gaussx._data.rows import merge_duplicate_rows
from gaussx.plot._canvas import SECONDARY_COLOR, get_color

if TYPE_CHECKING:
    from matplotlib.axes import Axes

OPACITY = 0.65
_RUG_OFFSET = 0.012
_MAX_ERROR_BARS = 300
_MAX_AREA = 200
_MIN_ARROWHEAD_AREA = 24
"""The minimum marker area at which the direction of an arrowhead is visible."""
_ARROWHEAD = np.array([1, -0.8 + 0.7j, -0.35, -0.8 - 0.7j, 1])


def draw_points(ax: "Axes", rows: Rows, groups: Integers | None = None) -> None:
    """Scatter two columns. A row with one of them missing is a tick on the other's axis."""
    if not rows.n_rows:
        return
    if rows.bounds is not None:
        rows, groups = _merge_duplicate_rows(rows, groups)
    colors = np.array(["0.68"] * rows.n_rows if groups is None else list(map(get_color, groups)))
    x, y = rows.values.T
    has_x, has_y = ~np.isnan(rows.values.T)
    only_x, only_y = has_x & ~has_y, has_y & ~has_x
    area = np.clip(250 / np.sqrt(rows.n_rows), 3, 16)
    draw_markers(ax, rows.values, rows, compute_marker_areas(ax, rows, area), colors, OPACITY)
    draw_error_bars(ax, rows, colors)
    offsets = np.full(rows.n_rows, _RUG_OFFSET)
    for mask, tick_x, tick_y, marker, transform in (
        (only_x, x, offsets, "|", ax.get_xaxis_transform()),
        (only_y, offsets, y, "_", ax.get_yaxis_transform()),
    ):
        for color in np.unique(colors[mask]):
            ticks = mask & (colors == color)
            ax.plot(
                tick_x[ticks], tick_y[ticks], marker, color=color, alpha=0.6, transform=transform
            )


def _merge_duplicate_rows(rows: Rows, groups: Integers | None) -> tuple[Rows, Integers | None]:
    """Merge duplicate rows, whose markers would coincide, into one weighted row."""
    labels = None if groups is None else groups.astype(np.int64)
    rows = merge_duplicate_rows(rows.replace(labels=labels))[0]
    return rows, rows.labels


def compute_marker_areas(ax: "Axes", rows: Rows, area: float) -> Any:
    """Scale the area of a point by each row's count, and add a legend entry."""
    if (counts := rows.weights) is None or not np.ptp(counts):
        return area
    max_area = np.clip(200 * _MAX_AREA / rows.n_rows, 4 * area, _MAX_AREA)
    max_area = min(max_area, area * counts.max() / counts.min())
    ax.scatter([], [], max_area, SECONDARY_COLOR, linewidths=0, label=f"{counts.max():,.6g} rows")
    return np.maximum(max_area * counts / counts.max(), area / 4)


def draw_markers(
    ax: "Axes", points: Floats, rows: Rows, areas: Any, colors: Any, alpha: Any
) -> None:
    """Draw the points without NaN. A censored point is an arrowhead towards its open side."""
    directions = np.zeros(len(points), complex)
    if rows.bounds is not None:
        is_open = np.isinf(rows.bounds).astype(int)
        directions += (is_open[:, 1] - is_open[:, 0]) @ np.array([1, 1j])[: rows.n_columns]
    is_complete = ~np.isnan(points).any(axis=1)
    for direction in dict.fromkeys([0, *np.unique(directions[is_complete])]):
        mask = is_complete & (directions == direction)
        marker_area, opacity = (
            value[mask] if np.ndim(value) else value for value in (areas, alpha)
        )
        style: dict[str, Any] = {"alpha": opacity if mask.any() else None, "linewidths": 0}
        if direction:
            outline = _ARROWHEAD * direction
            style["marker"] = np.column_stack((outline.real, outline.imag))
            marker_area = np.maximum(2 * marker_area, _MIN_ARROWHEAD_AREA)
        ax.scatter(*points[mask].T, marker_area, colors[mask].tolist(), **style)  # type: ignore[call-arg]
    if directions[is_complete].any():
        marker = np.column_stack((_ARROWHEAD.real, _ARROWHEAD.imag))
        ax.plot([], [], linestyle="", marker=marker, color=SECONDARY_COLOR, label="beyond a limit")


def draw_error_bars(ax: "Axes", rows: Rows, colors: Any) -> None:
    """Draw bars of one standard deviation, or finite intervals, for up to `_MAX_ERROR_BARS` rows.

    Weighted bins get no bars, since adjacent bars would form a grid.
    """
    if rows.n_rows > _MAX_ERROR_BARS:
        return
    if rows.errors is not None:
        bounds = np.stack((rows.values - rows.errors, rows.values + rows.errors), axis=1)
    elif rows.bounds is not None and rows.weights is None:
        bounds = rows.bounds
    else:
        return
    is_complete = ~np.isnan(rows.values).any(axis=1)
    for axis, draw in (0, ax.hlines), (1, ax.vlines):
        low, high = bounds[:, :, axis].T
        if (mask := is_complete & np.isfinite(high - low) & (low < high)).any():
            coordinates, bar_colors = rows.values[mask, 1 - axis], colors[mask].tolist()
            draw(
                coordinates, low[mask], high[mask], bar_colors, linewidth=0.6, alpha=0.3, zorder=0.9
            )
