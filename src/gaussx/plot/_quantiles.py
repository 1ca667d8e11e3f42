"""The quantile-quantile plot."""

from typing import TYPE_CHECKING, Any

import numpy as np
import scipy

from gaussx._core.arrays import Floats
from gaussx._core.checks import check_integer, compute_tail_probability
from gaussx.distributions import Mixture
from gaussx.distributions._parts.columns import Column
from gaussx.plot._canvas import BAR_LEVEL, get_color, get_gray, get_line_color, get_or_create_axes
from gaussx.plot._plot_data import PlotData

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def qq(
    model: Any,
    X: Any,
    column: Column | None = None,
    *,
    probability: float = 0.95,
    max_points: int = 2000,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw the sorted values of one column against the model's quantiles.

    If the model is right, each point lies near the diagonal, and within the band with the specified
    probability. The band is for a model that was fixed in advance, so it is wide for a fitted one.

    Parameters
    ----------
    model : fitted estimator or distribution
        Any but a distribution of directions or of matrices. Angles are wrapped about its mean.
    X : array-like of shape (N, D), or (N,) for one column
        The rows. Missing values are skipped.
    column : int or str, optional
        The column to draw; by default the first.
    probability : float, default 0.95
        The pointwise coverage of the band.
    max_points : int, default 2000
        The maximum number of values to draw. The middle ones are thinned first.
    ax : matplotlib.axes.Axes, optional
        Where to draw; by default on a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    plot_data = PlotData.from_model(model, X, circular=None)
    [column_index] = plot_data.select_columns(column, 1)
    tail, cells = compute_tail_probability(probability), plot_data.get_observed_cells(column_index)
    if cells.bounds is not None or not (n_values := cells.n_rows):
        raise ValueError(
            "X must have exact values in the column to draw, not Intervals or only NaN."
        )
    marginal = plot_data.get_marginal(column_index)
    values = np.sort(marginal._operations.wrap_values(cells.values[:, 0]))
    ranks = np.arange(1, n_values + 1)
    if n_values > check_integer(max_points, "max_points", minimum=2):
        # Evenly spaced log odds keep every one of the most extreme values.
        log_odds = np.linspace(-1, 1, max_points) * np.log(n_values)
        ranks = np.unique(np.rint((n_values + 1) * scipy.special.expit(log_odds)).astype(int))
    # The probability below the value of each rank has a beta distribution.
    levels = scipy.special.betaincinv(ranks, n_values + 1 - ranks, [[0.5], [tail], [1 - tail]])
    medians, lower, upper = _compute_observed_quantiles(plot_data, column_index, np.asarray(levels))

    ax, label = get_or_create_axes(ax), plot_data.get_label(column_index)
    ax.plot(medians, values[ranks - 1], "o", color=get_color(0), markersize=3, zorder=3)
    ax.plot(medians[[0, -1]], medians[[0, -1]], color=get_line_color(ax), linewidth=1)
    # The band of a heavy tail would dominate the view.
    limits = ax.get_ylim()
    ax.fill_between(medians, lower, upper, color=get_gray(ax, BAR_LEVEL), linewidth=0)
    ax.set(xlabel=f"model's quantiles of {label}", ylabel=f"observed {label}", ylim=limits)
    return ax


def _compute_observed_quantiles(plot_data: PlotData, column_index: int, levels: Floats) -> Floats:
    """Return a column's quantiles, conditional on any support."""
    marginal = plot_data.get_marginal(column_index)
    if not plot_data.is_truncated:
        return marginal.ppf(levels)
    weights = scipy.special.softmax(plot_data.compute_log_weights(column_index))
    population = Mixture(weights, marginal.components)
    start, stop = population.cdf(plot_data.support[:, column_index])
    return population.ppf(start + levels * (stop - start))
