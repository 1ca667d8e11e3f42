"""The rose diagram."""

from typing import TYPE_CHECKING, Any, cast

import numpy as np

from gaussx._core.arrays import Floats
from gaussx._core.checks import check_choice, check_integer
from gaussx.distributions._parts.angles import TWO_PI
from gaussx.distributions._parts.columns import Column
from gaussx.plot._canvas import BAR_LEVEL, get_gray, get_or_create_axes
from gaussx.plot._grids import compute_quantile_points, create_circular_grid, create_grid
from gaussx.plot._layers import add_legend, draw_curves
from gaussx.plot._plot_data import PlotData
from gaussx.plot._sectors import compute_sector_fractions

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.projections.polar import PolarAxes

_CURVE_POINTS = 721
_COMPASS_POINTS = ["N", "NE", "E", "SE", "S", "SW", "W", "NW"]
_EIGHTHS_IN_RADIANS = ["0", "π/4", "π/2", "3π/4", "π", "5π/4", "3π/2", "7π/4"]


def rose(
    model: Any,
    X: Any = None,
    column: Column | None = None,
    *,
    sample_weight: Any = None,
    bins: int | None = None,
    orientation: str = "math",
    axial: bool | None = None,
    ax: "Axes | None" = None,
) -> "PolarAxes":
    """Draw a von Mises density, or a mixture of them, over a circular histogram.

    Area shows probability, so the radius is proportional to the square root of the density.

    Parameters
    ----------
    model : VonMises, Mixture of them, or fitted VonMisesMixture
        Its period is one turn of the diagram, or half a turn if the data are axial.
    X : array-like of shape (N,) or (N, D), optional
        The angles. Every one that is not missing counts.
    column : int or str, optional
        The column to draw; by default the first.
    sample_weight : array-like of shape (N,), optional
        Each row's weight in the sectors.
    bins : int, optional
        The number of sectors in a period, of which the first starts at zero. By default there are
        24 in a turn or, for rounded angles, a number that matches their rounding step.
    orientation : {"math", "compass", "clock"}, default "math"
        "math" runs anticlockwise from the right. The others run clockwise from the top, and are
        labeled with the points of the compass or with numbers.
    axial : bool, optional
        Whether the angles are undirected axes, such as east-west, and are drawn both ways.
        By default they are if the period is 180 or pi, except on a clock.
    ax : matplotlib.projections.polar.PolarAxes, optional
        Where to draw; by default on a new figure.

    Returns
    -------
    matplotlib.projections.polar.PolarAxes
    """
    plot_data = PlotData.from_model(model, X, sample_weight, circular=True)
    [column_index] = plot_data.select_columns(column, 1)
    n_bins = None if bins is None else check_integer(bins, "bins", minimum=1)
    check_choice(orientation, "orientation", ("math", "compass", "clock"))
    mixture, cells = (
        plot_data.get_marginal(column_index),
        plot_data.get_observed_cells(column_index),
    )
    angles, weights = cells.values[:, 0], cells.weights
    period = mixture.components[0].period
    if axial is None:
        axial = period in (180, TWO_PI / 2) and orientation != "clock"
    repeats = 2 if axial else 1
    arc = TWO_PI / repeats

    def compute_radii(density: Floats) -> Floats:
        return np.asarray(np.sqrt(2 * np.tile(density, repeats) / TWO_PI))

    def compute_directions(period_fractions: Floats) -> Floats:
        return np.concatenate([(period_fractions + repeat) * arc for repeat in range(repeats)])

    polar = cast("PolarAxes", get_or_create_axes(ax, "polar"))
    if angles.size:
        starts, fractions = compute_sector_fractions(
            angles % period / period, weights, n_bins, repeats
        )
        heights, width = compute_radii(fractions * len(fractions)), arc / len(fractions)
        polar.bar(
            compute_directions(starts),
            heights,
            width,
            align="edge",
            fc=get_gray(polar, BAR_LEVEL),
            ec=get_gray(polar, 1),
        )
    peaks = compute_quantile_points(mixture.components, _CURVE_POINTS) % period
    grid = create_grid((0, period), peaks, _CURVE_POINTS)
    densities = np.exp(plot_data.compute_component_log_densities(column_index, grid)) * period
    total = densities.sum(axis=0)
    draw_curves(
        polar,
        compute_directions(grid / period),
        compute_radii(total),
        compute_radii(densities),
        plot_data.groups,
    )
    _configure_polar_axes(polar, period * repeats, orientation)
    if plot_data.names:
        polar.set_xlabel(plot_data.get_label(column_index))
    add_legend(polar, plot_data, loc="upper left", bbox_to_anchor=(0.95, 1.05), frameon=False)
    return polar


def draw_unrolled_rose(
    ax: "Axes", plot_data: PlotData, column_index: int, bins: int | None
) -> None:
    """Draw one period of a density of angles on Cartesian axes, over the sectors as bars."""
    components = plot_data.get_marginal(column_index).components
    cells, period = plot_data.get_observed_cells(column_index), components[0].period
    grid = create_circular_grid(components, cells.values, _CURVE_POINTS)
    if cells.n_rows:
        turns = cells.values[:, 0] % period / period
        starts, fractions = compute_sector_fractions(turns, cells.weights, bins, 1)
        # Repeat the sectors on both sides, since one may straddle an end of the axis.
        edges = period * (starts[0] - 1 + np.arange(3 * len(starts) + 1) / len(starts))
        heights = np.tile(fractions * len(starts) / period, 3)
        ax.stairs(heights, edges, fill=True, color=get_gray(ax, BAR_LEVEL))
    densities = np.exp(plot_data.compute_component_log_densities(column_index, grid))
    draw_curves(ax, grid, densities.sum(axis=0), densities, plot_data.groups)
    ax.set_xlim(grid[0], grid[-1])


def _configure_polar_axes(ax: "PolarAxes", period: float, orientation: str) -> None:
    if orientation == "compass":
        labels = _COMPASS_POINTS
    elif period == TWO_PI:
        labels = _EIGHTHS_IN_RADIANS
    else:
        n_ticks = next((n for n in (12, 8, 10, 7, 6, 5) if period % n == 0), 4)
        labels = [f"{period * tick / n_ticks:g}" for tick in range(n_ticks)]
    ax.set_xticks(np.linspace(0, TWO_PI, len(labels), endpoint=False), labels)
    ax.set_theta_zero_location("E" if orientation == "math" else "N")
    ax.set_theta_direction(1 if orientation == "math" else -1)
    ax.set(yticks=[], axisbelow=True)
    ax.grid(color=get_gray(ax, 0.9))
