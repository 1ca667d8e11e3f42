"""Density curves of one column, for the true and the recorded values."""

from typing import TYPE_CHECKING

import numpy as np

from gaussx._core.arrays import Floats
from gaussx._core.simd import Rows
from gaussx._data.rows import get_weights
from gaussx.distributions import Gaussian, Mixture, Uniform
from gaussx.plot._canvas import get_line_color, import_pyplot
from gaussx.plot._grids import Span, create_curve_grid
from gaussx.plot._layers import draw_curves
from gaussx.plot._plot_data import PlotData

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_DISTINCT_ERRORS = 200
"""If there are more distinct errors than this, they are replaced by this many quantiles."""
_MAX_PEAK_RATIO = 2
"""The density outside the support raises the y limit to at most this times the peak inside."""


def draw_density(
    ax: "Axes", plot_data: PlotData, column_index: int, cells: Rows, view: Span
) -> None:
    """Draw the density of the observed data as a solid line, and the latent density dashed."""
    mixture, (lower, upper) = (
        plot_data.get_marginal(column_index),
        plot_data.support[:, column_index],
    )
    boxes = [
        (component.lower, component.upper)
        for component in mixture.components
        if isinstance(component, Uniform)
    ]
    # A discontinuity needs a grid point on each side.
    discontinuities = np.array([(lower, upper), *boxes])
    discontinuities = np.append(discontinuities, np.nextafter(discontinuities, [-np.inf, np.inf]))
    grid = np.union1d(
        create_curve_grid(view, mixture.components),
        discontinuities[(view[0] < discontinuities) & (discontinuities < view[1])],
    )
    with np.errstate(over="ignore"):
        densities = np.exp(plot_data.compute_component_log_densities(column_index, grid))
    population, inside = densities.sum(axis=0), (lower <= grid) & (grid <= upper)
    densities = np.where(inside, densities, 0)
    total = densities.sum(axis=0)
    if cells.errors is not None and cells.n_rows:
        recorded = _convolve_with_errors(mixture, grid, cells.errors[:, 0], get_weights(cells))
        draw_curves(ax, grid, recorded, densities, plot_data.groups, "recorded values")
        ax.plot(
            grid,
            population,
            "--",
            color=get_line_color(ax),
            linewidth=1.2,
            zorder=3,
            label="true values",
        )
    elif inside.all():
        draw_curves(ax, grid, total, densities, plot_data.groups)
    else:
        draw_curves(ax, grid, total, densities, plot_data.groups, "seen")
        unobserved = np.where(inside, np.nan, population)
        style = {"color": get_line_color(ax), "alpha": 0.5, "linewidth": 1.2, "label": "unseen"}
        ax.add_artist(import_pyplot().Line2D(grid, unobserved, linestyle="--", **style))
        ax.update_datalim([(grid[0], min(population.max(), _MAX_PEAK_RATIO * total.max()))])


def _convolve_with_errors(
    mixture: Mixture, grid: Floats, errors: Floats, weights: Floats
) -> Floats:
    """Average the density of the recorded value over the rows' errors."""
    distinct_errors, inverse_indices = np.unique(errors, return_inverse=True)
    fractions = np.bincount(inverse_indices, weights) / weights.sum()
    if len(distinct_errors) > _MAX_DISTINCT_ERRORS:
        distinct_errors = distinct_errors[
            fractions.cumsum().searchsorted(
                (np.arange(_MAX_DISTINCT_ERRORS) + 0.5) / _MAX_DISTINCT_ERRORS
            )
        ]
        fractions = np.full(_MAX_DISTINCT_ERRORS, 1 / _MAX_DISTINCT_ERRORS)
    total = np.zeros(len(grid))
    for weight, component in zip(mixture.weights, mixture.components, strict=True):
        if isinstance(component, Uniform):
            # The noise component's bounds are already the range of the recorded values.
            total += weight * component.pdf(grid)
        else:
            scales = np.hypot(component.std, distinct_errors)[:, None]
            curves = Gaussian(0, std=1).pdf((grid - component.mean) / scales) / scales
            total += weight * fractions @ curves
    return total
