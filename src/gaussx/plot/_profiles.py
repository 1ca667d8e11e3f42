"""The latent-profile plot: each component's center and spread in every column."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy

from gaussx._core.checks import compute_tail_probability
from gaussx.distributions._parts.columns import Column, find_columns
from gaussx.plot._canvas import add_literal_legend, get_color, get_or_create_axes
from gaussx.plot._plot_data import PlotData

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_TICKS = 30
_MAX_HORIZONTAL_CHARACTERS = 60
"""Tick labels with more characters in all are rotated."""
_OFFSET_RANGE = 0.3
"""The components' bars are spread over this fraction of the distance between two columns."""


def profiles(
    model: Any,
    columns: Iterable[Column] | None = None,
    *,
    probability: float = 0.68,
    standardize: bool = False,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw a line through each component's means across the columns, with bars for its spread.

    The legend gives each component's weight. A classifier has one color for each class. Noise is
    omitted.

    Parameters
    ----------
    model : fitted estimator or distribution
        Its components must be Gaussian or Student-t.
    columns : list of int or str, optional
        The columns to draw, in order; by default every one.
    probability : float, default 0.68
        The probability that each bar covers. The default is about one standard deviation each way.
    standardize : bool, default False
        Measure each column from the mixture's mean, in its standard deviations. Use it for columns
        in different units. A Student-t counts as the Gaussian with the same central 68%.
    ax : matplotlib.axes.Axes, optional
        Where to draw; by default on a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    plot_data, tail = PlotData.from_model(model, None), compute_tail_probability(probability)
    requested = range(plot_data.n_columns) if columns is None else columns
    column_indices = find_columns(requested, plot_data.n_columns, plot_data.names)
    shown = np.flatnonzero(~plot_data.is_noise)
    weights = plot_data.mixture.weights[shown]
    levels = [0.5, tail, 1 - tail, scipy.special.ndtr(1)]
    marginals = [plot_data.get_marginal(j).components for j in column_indices]
    quantiles = np.array([[column[k].ppf(levels) for k in shown] for column in marginals]).T
    if standardize:
        stds = quantiles[3] - quantiles[0]
        quantiles -= np.average(quantiles[0], axis=0, weights=weights)
        scales = np.sqrt(np.average(quantiles[0] ** 2 + stds**2, axis=0, weights=weights))
        quantiles /= np.where(scales > 0, scales, 1)

    ax, handles, labels = get_or_create_axes(ax), [], []
    positions = np.arange(len(column_indices))
    for rank, (k, centers, lower, upper) in enumerate(zip(shown, *quantiles[:3], strict=True)):
        group, x = (
            plot_data.groups[k],
            positions + _OFFSET_RANGE * ((rank + 0.5) / len(shown) - 0.5),
        )
        handles += ax.plot(x, centers, "o-", color=get_color(group), markersize=4)
        ax.vlines(x, lower, upper, get_color(group), alpha=0.6)
        labels.append(
            f"{plot_data.classes[group] if plot_data.classes else k} ({weights[rank]:.1%})"
        )
    ticks = positions[:: -(-len(positions) // _MAX_TICKS)]
    names = [plot_data.get_label(column_indices[tick]) for tick in ticks]
    is_crowded = len(names) * max(map(len, names)) > _MAX_HORIZONTAL_CHARACTERS
    style: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
    ax.set_xticks(ticks, names, **(style if is_crowded else {}))
    ax.set_ylabel("standardized mean" if standardize else "mean")
    title = "class" if plot_data.classes else "component"
    add_literal_legend(
        ax, handles, labels, title=title, loc="upper left", bbox_to_anchor=(1, 1), frameon=False
    )
    return ax
