"""Plots of bootstrap intervals."""

from typing import TYPE_CHECKING, Any

import numpy as np

from gaussx._core.arrays import Floats
from gaussx._core.checks import check_choice
from gaussx.distributions._parts.columns import find_columns
from gaussx.plot._canvas import (
    NOISE,
    SECONDARY_COLOR,
    escape_label,
    get_color,
    get_gray,
    get_line_color,
    get_or_create_axes,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_N_BINS, _HISTOGRAM_HEIGHT = 30, 0.55


def intervals(
    result: Any,
    parameter: str | None = None,
    columns: Any = None,
    *,
    probability: float = 0.95,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw each component's estimate and bootstrap interval, under a histogram of the resamples.

    Parameters
    ----------
    result : Bootstrap
        The result of `bootstrap`.
    parameter : {"means", "weights", "covariances", "df", "kappas", "noise_weight"}, optional
        What to draw; by default the means. A single distribution has its own names, such as "std".
    columns : one or two indices or names, optional
        The column, for a parameter that has them; by default the first. Of the covariances, one
        column gives its variance and two give their covariance.
    probability : float, default 0.95
        The coverage probability of the intervals.
    ax : matplotlib.axes.Axes, optional
        Where to draw; by default on a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    if not hasattr(result, "standard_errors"):
        raise TypeError(f"result must come from bootstrap, not be {type(result).__name__}.")
    choices = list(vars(result.estimates))
    parameter = parameter or ("means" if "means" in choices else choices[0])
    check_choice(parameter, "parameter", choices)
    entries = [entry for entry in result._iterate_entries() if entry.parameter == parameter]
    selected_columns = entries[0].columns
    if columns is not None:
        selected_columns = tuple(sorted(find_columns(columns, result._n_columns, result._names)))
    entries = [entry for entry in entries if set(entry.columns) == set(selected_columns)]
    if not entries:
        raise ValueError(f"The model's {parameter} have no entry for columns={columns!r}.")
    lower, upper = result.interval(probability)
    ax = get_or_create_axes(ax)
    shared_label, shared_color = (
        ("noise", get_color(NOISE)) if parameter == "noise_weight" else ("all", get_line_color(ax))
    )
    colors = [
        shared_color if entry.component is None else get_color(entry.component) for entry in entries
    ]
    for row, (entry, color) in enumerate(zip(entries, colors, strict=True)):
        _draw_resamples(ax, entry.get_value(result.resamples), row, color)
    x_max = ax.dataLim.x1
    for row, (entry, color) in enumerate(zip(entries, colors, strict=True)):
        estimate, low, high = (
            float(entry.get_value(parameters)) for parameters in (result.estimates, lower, upper)
        )
        end = high if np.isfinite(high) else x_max
        ax.plot([low, end], [row, row], color=color, lw=2.5, solid_capstyle="butt")
        if end < high:
            ax.plot(end, row, ">", color=color)
        ax.plot(estimate, row, "o", color=color, mec=get_gray(ax, 1), ms=8)
        ax.annotate(
            f"{estimate:.4g}\n[{low:.4g}, {high:.4g}]",
            (1.02, row),
            xycoords=ax.get_yaxis_transform(),
            va="center",
            fontsize="small",
            color=SECONDARY_COLOR,
        )
    labels = [
        shared_label if entry.component is None else str(entry.component) for entry in entries
    ]
    ax.set_yticks(range(len(entries)), labels)
    names = ", ".join(
        escape_label(result._get_column_label(column)) for column in dict.fromkeys(selected_columns)
    )
    column_suffix = f" of {names}" if names else ""
    ax.set(
        xlabel=f"{parameter}{column_suffix}, with {100 * probability:g}% intervals",
        ylabel="component",
        ylim=(len(entries) - 0.6, -0.8),
    )
    return ax


def _draw_resamples(ax: "Axes", values: Floats, row: int, color: str) -> None:
    """Draw a histogram above a row.

    The extreme tails are omitted, since a df or a concentration can diverge to infinity.
    """
    finite = values[np.isfinite(values)]
    if not len(finite):
        return
    start, end = np.quantile(finite, [0.002, 0.998 if len(finite) == len(values) else 0.9])
    if start < end:
        counts, edges = np.histogram(finite, _N_BINS, (start, end))
        heights = row - _HISTOGRAM_HEIGHT * counts / max(counts.max(), 1)
        ax.stairs(heights, edges, baseline=row, fill=True, color=color, alpha=0.3, linewidth=0)
