"""The layers from which the density plots are composed."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from gaussx._core.arrays import Floats, Integers
from gaussx.plot._canvas import NOISE, add_literal_legend, get_color, get_line_color, import_pyplot
from gaussx.plot._plot_data import PlotData

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.lines import Line2D

_CIRCLE_ANGLES = np.linspace(0, 2 * np.pi, 201)
_CIRCLE = np.column_stack((np.cos(_CIRCLE_ANGLES), np.sin(_CIRCLE_ANGLES)))


def draw_ellipses(
    ax: "Axes", plot_data: PlotData, column_indices: list[int], probability: float
) -> None:
    components, window = (
        plot_data.get_marginal(column_indices).components,
        plot_data.view_limits[:, column_indices],
    )
    for component, group, is_major in zip(
        components, plot_data.groups, plot_data.is_major, strict=True
    ):
        if group == NOISE:
            continue
        center, radii, axes = component.ellipsoid(probability)
        outline, color = center + (_CIRCLE * radii) @ axes, get_color(group)
        # Unlike ax.fill, add_artist does not change the axis limits.
        if is_major:
            ax.add_artist(
                import_pyplot().Polygon(outline, fc=(color, 0.08), ec=color, linewidth=1.5)
            )
            ax.update_datalim(outline.clip(*window))
            ax.autoscale_view()
            if (center == center.clip(*window)).all():
                ax.plot(*center, "+", color=get_line_color(ax), markersize=8)
        else:
            ax.add_artist(import_pyplot().Polygon(outline, fill=False, ec=color, linestyle=":"))


def draw_bounds(ax: "Axes", plot_data: PlotData, column_indices: list[int]) -> None:
    """Mark the bounds of the support in one or two columns, unless they are far from the rows."""
    for column_index, draw in zip(column_indices, (ax.axvline, ax.axhline), strict=False):
        start, end = plot_data.view_limits[:, column_index]
        for bound in plot_data.support[:, column_index]:
            if start < bound < end:
                draw(
                    bound,
                    color=get_line_color(ax),
                    linestyle=":",
                    linewidth=1.2,
                    label="bound of the support",
                )


def draw_shaded_curve(
    ax: "Axes", grid: Floats, heights: Floats, color: str, label: str | None = None
) -> None:
    ax.plot(grid, heights, color=color, linewidth=1.3, label=label)
    ax.fill_between(grid, heights, color=color, alpha=0.14, linewidth=0, zorder=1.5)


def draw_curves(
    ax: "Axes",
    grid: Floats,
    total: Floats,
    component_densities: Floats,
    groups: Integers,
    label: str | None = None,
) -> None:
    """Draw the curve of a mixture over those of its components, if there are several."""
    [curve] = ax.plot(grid, total, color=get_line_color(ax), linewidth=1.8, zorder=3, label=label)
    pin_y_axis_to_zero(ax, curve)
    if len(component_densities) > 1:
        for density, group in zip(component_densities, groups, strict=True):
            draw_shaded_curve(ax, grid, density, get_color(group))


def pin_y_axis_to_zero(ax: "Axes", curve: "Line2D") -> None:
    """Start the vertical axis at zero. Unlike set_ylim, this lets later curves raise its top."""
    ax.update_datalim([(0, 0)], updatex=False)
    curve.sticky_edges.y[:] = [0]


def add_legend(
    ax: "Axes", plot_data: PlotData, panels: Iterable["Axes"] = (), **options: Any
) -> None:
    """Add a legend of any classes and noise, and of the labeled layers of `ax` and `panels`."""
    names = dict(enumerate(plot_data.classes))
    if plot_data.is_noise.any():
        names[NOISE] = f"noise ({100 * plot_data.observed_weights[plot_data.is_noise].sum():.3g}%)"
    if not (names or plot_data.is_truncated or plot_data.rows.imprecise):
        return
    handles, labels = ax.get_legend_handles_labels()
    for panel in panels:
        panel_handles, panel_labels = panel.get_legend_handles_labels()
        handles, labels = handles + panel_handles, labels + panel_labels
    layers = dict(zip(labels, handles, strict=True))
    handles = list(layers.values())
    for group, name in names.items():
        handles += ax.plot([], [], "o", color=get_color(group), label=name)
    if handles:
        add_literal_legend(ax, handles, [*layers, *names.values()], **options)
