"""Densities of one, two or several columns, over their data."""

from collections.abc import Iterable
from itertools import compress
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gaussx._core.checks import check_integer, check_probability
from gaussx.distributions._parts.columns import Column, find_columns
from gaussx.inference import NormalGamma
from gaussx.plot._bars import draw_bars
from gaussx.plot._canvas import create_axes, get_or_create_axes
from gaussx.plot._contours import (
    CONTOUR_POINTS,
    LEVEL_SAMPLES,
    create_contour_grid,
    draw_contour_lines,
    draw_prior_contours,
    find_levels,
)
from gaussx.plot._curves import draw_density
from gaussx.plot._grids import (
    compute_span,
    create_circular_grid,
    merge_spans,
)
from gaussx.plot._layers import add_legend, draw_bounds, draw_ellipses
from gaussx.plot._plot_data import PlotData
from gaussx.plot._points import draw_points
from gaussx.plot._rose import draw_unrolled_rose

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_PAIRED_COLUMNS = 12


def ellipses(
    model: Any,
    X: Any = None,
    columns: Iterable[Column] | None = None,
    *,
    errors: Any = None,
    probability: float = 0.95,
    max_points: int = 5000,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw an ellipse for each component, over points colored by their most probable one.

    A component with under 2% of the largest weight is dotted, and does not widen the view.
    A classifier has one color for each class. Noise is gray, and has no ellipse.

    Parameters
    ----------
    model : fitted estimator or distribution
        Its components must be Gaussian or Student-t.
    X : array-like of shape (N, D), or Intervals, optional
        The rows, with all the model's columns. A row with one of the two plotted columns missing
        is a tick on the other column's axis. A censored row is an arrowhead at its limit, and
        area shows counts.
    columns : pair of int or str, optional
        The columns to draw; by default the first two. The others are marginalized.
    errors : array-like, optional
        The rows' measurement errors, as for `GaussianMixture.fit`. They affect the colors,
        and up to 300 rows get error bars.
    probability : float, default 0.95
        The probability mass of its component that each ellipse encloses.
    max_points : int, default 5000
        The maximum number of rows to draw. They are sampled with a fixed seed.
    ax : matplotlib.axes.Axes, optional
        Where to draw; by default on a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    plot_data = PlotData.from_model(model, X, errors=errors)
    column_indices, rows = (
        plot_data.select_columns(columns, 2),
        plot_data.subsample_rows(max_points),
    )
    check_probability(probability)
    groups = plot_data.classify_rows(rows)[0]
    ax = get_or_create_axes(ax)
    draw_points(ax, plot_data.project_rows(rows, column_indices), groups)
    draw_ellipses(ax, plot_data, column_indices, probability)
    draw_bounds(ax, plot_data, column_indices)
    ax.set(
        xlabel=plot_data.get_label(column_indices[0]), ylabel=plot_data.get_label(column_indices[1])
    )
    add_legend(ax, plot_data)
    return ax


def contours(
    model: Any,
    X: Any = None,
    columns: Iterable[Column] | None = None,
    *,
    errors: Any = None,
    probabilities: ArrayLike = (0.5, 0.8, 0.95),
    max_points: int = 5000,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw contours of the whole density, each labeled with the probability that it encloses.

    With noise, the probability excludes the noise component, since no contour can enclose part of
    a uniform density. With a support, it is conditional on the support.

    Parameters
    ----------
    model, X, columns, errors, max_points, ax
        As for `ellipses`, but the model may also be of angles. Each axis then shows one turn,
        which is centered on zero if any of its angles or means is negative. For a
        `NormalGamma`, the axes are the mean and the precision.
    probabilities : float or array-like, default (0.5, 0.8, 0.95)
        The probabilities that the contours enclose. The levels are estimated from seeded samples,
        and are accurate to about 0.002 in probability.

    Returns
    -------
    matplotlib.axes.Axes
    """
    if isinstance(model, NormalGamma):
        if not (X is columns is errors is None):
            raise ValueError("X, columns and errors must be None if model is a NormalGamma.")
        return draw_prior_contours(model, probabilities, ax)
    plot_data = PlotData.from_model(model, X, errors=errors, circular=None)
    column_indices, rows = (
        plot_data.select_columns(columns, 2),
        plot_data.subsample_rows(max_points),
    )
    groups = plot_data.classify_rows(rows)[0] if plot_data.is_noise.any() else None
    samples = plot_data.sample_foreground(column_indices, LEVEL_SAMPLES)
    log_densities = plot_data.compute_foreground_log_density(column_indices, samples)
    levels = find_levels(log_densities, probabilities)
    points, circular = plot_data.project_rows(rows, column_indices), plot_data.is_circular
    if circular:
        x, y = (
            create_circular_grid(
                plot_data.get_marginal(j).components, plot_data.rows.values[:, j], CONTOUR_POINTS
            )
            for j in column_indices
        )
        corner = np.array([x[0], y[0]])
        points = points.replace(
            values=corner + (points.values - corner) % ([x[-1], y[-1]] - corner)
        )
    else:
        enclosed = samples[log_densities >= min(levels)].T
        x, y = (
            create_contour_grid(
                plot_data.get_marginal(j).components, values, *plot_data.support[:, j]
            )
            for j, values in zip(column_indices, enclosed, strict=True)
        )
    surface = plot_data.compute_foreground_log_density(
        column_indices, np.stack(np.meshgrid(x, y), axis=-1)
    )

    ax = get_or_create_axes(ax)
    draw_points(ax, points, groups)
    draw_bounds(ax, plot_data, column_indices)
    draw_contour_lines(ax, x, y, surface, levels)
    ax.set(
        xlabel=plot_data.get_label(column_indices[0]), ylabel=plot_data.get_label(column_indices[1])
    )
    if circular:
        ax.set(xlim=(x[0], x[-1]), ylim=(y[0], y[-1]))
    if not plot_data.classes:
        add_legend(ax, plot_data, title=None if groups is None else "contours omit the noise")
    return ax


def histogram(
    model: Any,
    X: Any = None,
    column: Column | None = None,
    *,
    sample_weight: Any = None,
    errors: Any = None,
    bins: int | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw the density of one column, and each weighted component, over a histogram.

    The solid curve is the one that the bars should match. With errors or a support, a dashed one
    shows the true values or the population outside the support.

    Parameters
    ----------
    model : fitted estimator or distribution
        Any but a distribution of directions or of matrices. For angles the axis shows one turn, as
        in `contours`.
    X : array-like of shape (N, D), or (N,) for one column, or Intervals, optional
        The rows. Every value that is not missing counts. Censored ones make a hatched bar beyond
        their limit, whose area is their fraction of the rows.
    column : int or str, optional
        The column to draw; by default the first.
    sample_weight : array-like of shape (N,), optional
        Each row's weight in the bars.
    errors : array-like, optional
        The rows' measurement errors, as for `GaussianMixture.fit`. The solid curve includes them.
    bins : int, optional
        The number of bars; by default about 1.5 times the square root of the number of values, up
        to 100, and of integer width if the values are integers. Binned values keep their bins.
    ax : matplotlib.axes.Axes, optional
        Where to draw; by default on a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    plot_data = PlotData.from_model(model, X, sample_weight, errors, circular=None)
    [column_index] = plot_data.select_columns(column, 1)
    n_bins = None if bins is None else check_integer(bins, "bins", minimum=1)
    ax = get_or_create_axes(ax)
    draw = draw_unrolled_rose if plot_data.is_circular else _draw_histogram
    draw(ax, plot_data, column_index, n_bins)
    ax.set(xlabel=plot_data.get_label(column_index), ylabel="density")
    add_legend(ax, plot_data)
    return ax


def _draw_histogram(
    ax: "Axes", plot_data: PlotData, column_index: int, bins: int | None = None
) -> None:
    mixture, cells = (
        plot_data.get_marginal(column_index),
        plot_data.get_observed_cells(column_index),
    )
    is_visible = plot_data.is_major if cells.n_rows else plot_data.is_major | plot_data.is_noise
    window = plot_data.view_limits[:, column_index]
    spans = [
        tuple(np.clip(compute_span(component), *window))
        for component in compress(mixture.components, is_visible)
    ]
    if cells.n_rows:
        spans.append((cells.values.min(), cells.values.max()))
        bar_span = draw_bars(ax, cells, bins, merge_spans(spans), mixture)
        spans += [] if cells.bounds is None else [bar_span]
    draw_density(ax, plot_data, column_index, cells, merge_spans(spans))
    draw_bounds(ax, plot_data, [column_index])


def pairs(
    model: Any,
    X: Any = None,
    columns: Iterable[Column] | None = None,
    *,
    errors: Any = None,
    probability: float = 0.95,
    max_points: int = 2000,
    ax: Any = None,
) -> NDArray[np.object_]:
    """Draw `ellipses` for each pair of columns, with each column's `histogram` on the diagonal.

    Parameters
    ----------
    model, X, errors, probability
        As for `ellipses`.
    columns : list of int or str, optional
        From 2 to 12 columns to draw, M in all; by default every one.
    max_points : int, default 2000
        The maximum number of rows to draw. Every panel shows the same sample.
    ax : array of matplotlib.axes.Axes of shape (M, M), optional
        Where to draw; by default on a new figure.

    Returns
    -------
    ndarray of matplotlib.axes.Axes of shape (M, M)
        Those above the diagonal are blank.
    """
    plot_data = PlotData.from_model(model, X, errors=errors)
    requested = range(plot_data.n_columns) if columns is None else columns
    column_indices = find_columns(requested, plot_data.n_columns, plot_data.names)
    if not 2 <= (grid_size := len(column_indices)) <= _MAX_PAIRED_COLUMNS:
        raise ValueError(
            f"columns must be from 2 to {_MAX_PAIRED_COLUMNS} columns, not {grid_size}."
        )
    check_probability(probability)
    rows = plot_data.subsample_rows(max_points)
    groups = plot_data.classify_rows(rows)[0]
    panels = _get_or_create_panels(ax, grid_size)
    for (row, column), panel in np.ndenumerate(panels):
        pair = [column_indices[column], column_indices[row]]
        if column > row:
            panel.set_axis_off()
            continue
        if column == row:
            _draw_histogram(panel, plot_data, pair[0])
            panel.set_yticks([])
        else:
            draw_points(panel, plot_data.project_rows(rows, pair), groups)
            draw_ellipses(panel, plot_data, pair, probability)
            draw_bounds(panel, plot_data, pair)
            panel.set_ylabel(plot_data.get_label(pair[1]))
        panel.set_xlabel(plot_data.get_label(pair[0]))
        panel.label_outer()
    add_legend(panels[0, -1], plot_data, panels[np.tril_indices(grid_size)])
    return panels


def _get_or_create_panels(ax: Any, grid_size: int) -> NDArray[np.object_]:
    """Return a square grid of axes. New axes that show the same column share their limits."""
    inches = min(1.5 + 1.7 * grid_size, 16)
    panels = np.asarray(
        create_axes(grid_size, figsize=(inches, inches)) if ax is None else ax, object
    )
    if panels.shape != (grid_size, grid_size):
        raise ValueError(f"ax must be axes of shape {(grid_size, grid_size)}, not {panels.shape}.")
    for panel in panels.flat:
        get_or_create_axes(panel)
    if ax is None:
        for row, column in zip(*np.tril_indices(grid_size, -1), strict=True):
            panels[row, column].sharex(panels[column, column])
            if column:
                panels[row, column].sharey(panels[row, 0])
    return panels
