"""Plots of assignment uncertainty, and of the entropy after merging components."""

from typing import TYPE_CHECKING, Any

import numpy as np

from gaussx._data.rows import take_rows
from gaussx.plot._canvas import get_color, get_line_color, get_or_create_axes
from gaussx.plot._layers import add_legend, draw_bounds
from gaussx.plot._plot_data import PlotData
from gaussx.plot._points import OPACITY, compute_marker_areas, draw_error_bars, draw_markers

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_BASE_AREA, _AREA_PER_UNCERTAINTY = 5, 300
_LEGEND_UNCERTAINTIES = (0.01, 0.1, 0.5)


def uncertainty(
    model: Any,
    X: Any,
    columns: Any = None,
    *,
    errors: Any = None,
    max_points: int = 5000,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw each row's uncertainty: one minus the probability of its most probable component.

    In two columns it is the area of the row's point, and in one column the height of its stem.
    It is computed from all observed columns. Rows with a missing plotted column are omitted.

    Parameters
    ----------
    model : fitted estimator or Mixture
        For a classifier, the uncertainty is that of the class.
    X : array-like of shape (N, D), or Intervals
        The rows, with all the model's columns. In two columns, counts show as opacity.
    columns : one or two indices or names, optional
        The columns to draw; by default the first two.
    errors : array-like, optional
        The rows' measurement errors, as for `GaussianMixture.fit`. They affect the uncertainty.
    max_points : int, default 5000
        The maximum number of rows to draw. They are sampled with a fixed seed.
    ax : matplotlib.axes.Axes, optional
        Where to draw; by default on a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    if X is None:
        raise ValueError("X must hold the rows whose uncertainty is to be drawn, not None.")
    plot_data = PlotData.from_model(model, X, errors=errors)
    n_requested = plot_data.n_columns if columns is None else np.size(columns)
    column_indices = plot_data.select_columns(columns, 1 if n_requested == 1 else 2)
    rows = plot_data.subsample_rows(max_points)
    rows = take_rows(rows, ~np.isnan(rows.values[:, column_indices]).any(axis=1))
    groups, max_probabilities = plot_data.classify_rows(rows)
    uncertainties = (1 - max_probabilities).clip(0)
    # The most uncertain rows are drawn last, on top.
    order = uncertainties.argsort()
    rows, uncertainties = (
        plot_data.project_rows(take_rows(rows, order), column_indices),
        uncertainties[order],
    )
    colors = np.array(list(map(get_color, groups[order])))
    ax = get_or_create_axes(ax)
    if len(column_indices) == 1:
        ax.vlines(rows.values[:, 0], 0, uncertainties, colors.tolist(), linewidth=0.8, alpha=0.6)
        stem_tops = np.column_stack((rows.values, uncertainties))
        draw_markers(
            ax, stem_tops, rows, compute_marker_areas(ax, rows, 2 * _BASE_AREA), colors, None
        )
        draw_bounds(ax, plot_data, column_indices)
        ax.set(xlabel=plot_data.get_label(column_indices[0]), ylabel="uncertainty")
        add_legend(ax, plot_data)
        return ax
    alpha: Any = OPACITY
    if rows.weights is not None:
        alpha = np.interp(rows.weights, (0, rows.weights.max(initial=0)), (0.3, 1))
    draw_markers(
        ax, rows.values, rows, _BASE_AREA + _AREA_PER_UNCERTAINTY * uncertainties, colors, alpha
    )
    draw_error_bars(ax, rows, colors)
    draw_bounds(ax, plot_data, column_indices)
    for level in _LEGEND_UNCERTAINTIES:
        area = _BASE_AREA + _AREA_PER_UNCERTAINTY * level
        ax.scatter([], [], area, "0.6", linewidths=0, label=f"{level:.0%} uncertain")
    ax.set(
        xlabel=plot_data.get_label(column_indices[0]), ylabel=plot_data.get_label(column_indices[1])
    )
    ax.legend()
    add_legend(ax, plot_data)
    return ax


def merging(merged: Any, *, ax: "Axes | None" = None) -> "Axes":
    """Draw the entropy against the number of clusters, and circle the suggested number.

    Parameters
    ----------
    merged : MergedComponents
        The result of `merge_components`.
    ax : matplotlib.axes.Axes, optional
        Where to draw; by default on a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    if not hasattr(merged, "entropies"):
        raise TypeError(f"merged must come from merge_components, not be {type(merged).__name__}.")
    ax, entropies, best = get_or_create_axes(ax), merged.entropies, merged.n_clusters
    ax.plot(list(entropies), list(entropies.values()), "o-", markersize=4)
    label = f"suggested: {best}"
    ax.plot(
        best, entropies[best], "o", ms=13, mfc="none", mec=get_line_color(ax), mew=1.5, label=label
    )
    ax.set(xlabel="number of clusters", ylabel="entropy of the assignments")
    ax.locator_params("x", integer=True, min_n_ticks=1)
    ax.legend(loc="upper left", frameon=False)
    return ax
