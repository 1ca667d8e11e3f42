"""Plots of convergence and of model selection scores."""

from itertools import cycle
from typing import TYPE_CHECKING, Any

import numpy as np

from gaussx._core.arrays import Reals
from gaussx._data.tables import as_reals
from gaussx._em.families.structures import CODES
from gaussx.inference import RobbinsMonro
from gaussx.plot._canvas import get_color, get_line_color, get_or_create_axes
from gaussx.plot._plot_data import is_estimator

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_PLOTTED_STEPS = 4000
_DECISIVE_SCORE_DIFFERENCE = 10
"""The score difference that is conventionally considered decisive."""
_MARKERS = "os^vDP*<>ph"
_CRITERION_LABELS = {"heldout": "-2 held-out log-likelihood"}


def convergence(fit: Any, *, ax: "Axes | None" = None) -> "Axes":
    """Draw the objective in each iteration of EM, or the path of a sequential estimate.

    Parameters
    ----------
    fit : fitted mixture estimator, RobbinsMonro, or array-like of shape (N,) or (N, D)
        An estimator gives its `lower_bounds_`. A root finder needs ``trace=True``, and its root is
        dashed. An array is a path such as `SequentialGaussian.trace` returns. Paths are drawn
        against a logarithmic step axis, on which long paths are subsampled evenly.
    ax : matplotlib.axes.Axes, optional
        Where to draw; by default on a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    if is_estimator(fit) and hasattr(fit, "_get_objective_name"):
        return _draw_objective(fit, ax)
    if isinstance(fit, RobbinsMonro):
        if (trace := fit.trace) is None:
            raise ValueError("fit.trace is None. Run it with trace=True.")
        ax = _draw_path(trace.reshape(len(trace), -1), 0, ax)
        for root in np.ravel(fit.root):
            ax.axhline(root, color=get_line_color(ax), linestyle="--", linewidth=1)
        return ax
    if np.ndim(fit) not in (1, 2) or not np.size(fit):
        raise TypeError(
            "fit must be a mixture estimator, a RobbinsMonro or a path of shape (N,) or (N, D), "
            f"not {type(fit).__name__} of shape {np.shape(fit)}."
        )
    return _draw_path(as_reals(fit, "fit"), 1, ax)


def _draw_objective(model: Any, ax: "Axes | None") -> "Axes":
    model._require_fitted()
    if not (objectives := model.lower_bounds_):
        raise ValueError("fit.lower_bounds_ is empty, because no EM iteration was run.")
    ax = get_or_create_axes(ax)
    ax.plot(range(1, len(objectives) + 1), objectives, ".-")
    ax.set(xlabel="pass", ylabel=f"{model._get_objective_name() or 'log-likelihood'} per row")
    ax.ticklabel_format(axis="y", useOffset=False)
    ax.locator_params("x", integer=True, min_n_ticks=1)
    return ax


def _draw_path(path: Reals, first_step: int, ax: "Axes | None") -> "Axes":
    indices = np.arange(len(path))
    if len(path) > _MAX_PLOTTED_STEPS:
        indices = np.unique(np.geomspace(1, len(path), _MAX_PLOTTED_STEPS).round().astype(int)) - 1
    ax = get_or_create_axes(ax)
    ax.set_xscale("symlog", linthresh=1, linscale=0.3)
    ax.plot(indices + first_step, path[indices], linewidth=1)
    ax.margins(x=0)
    ax.set(xlabel="step", ylabel="estimate")
    return ax


def selection(selection: Any, ax: "Axes | None" = None) -> "Axes":
    """Draw the scores against the number of components, with a line for each structure.

    The best model is circled. The scale is linear near its score and logarithmic further away, to
    separate similar scores. Degenerate fits are crosses, off the lines. Their scores can be
    extreme, so they are clipped to just outside the range of the other scores.

    Parameters
    ----------
    selection : Selection
        The result of `select_mixture`.
    ax : matplotlib.axes.Axes, optional
        Where to draw; by default on a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    if not (hasattr(selection, "table") and hasattr(selection, "criterion")):
        raise TypeError(f"selection must be a Selection, not {type(selection).__name__}.")
    table = selection.table
    ax, best_row = get_or_create_axes(ax), table[0]
    structures = sorted(
        dict.fromkeys(row.covariance_type for row in table), key=_get_complexity_rank
    )
    for (index, structure), marker in zip(enumerate(structures), cycle(_MARKERS)):
        rows = sorted(row for row in table if row.covariance_type == structure)
        ax.plot(
            [row.n_components for row in rows],
            [np.nan if row.degenerate else row.score for row in rows],
            color=get_color(index),
            marker=marker,
            markersize=4,
            linewidth=2.2 if structure == best_row.covariance_type else 0.9,
            label=structure,
        )
    _mark_degenerate(ax, table)
    _set_score_scale(ax, best_row.score)
    best_label = f"best: {best_row.covariance_type}, K={best_row.n_components}"
    ax.plot(
        best_row.n_components,
        best_row.score,
        "o",
        ms=13,
        mfc="none",
        mec=get_line_color(ax),
        mew=1.5,
        label=best_label,
    )
    criterion = _CRITERION_LABELS.get(selection.criterion, selection.criterion.upper())
    ax.set(xlabel="number of components, K", ylabel=f"{criterion} (lower is better)")
    ax.locator_params("x", integer=True, min_n_ticks=1)
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1), fontsize="small", frameon=False)
    return ax


def _get_complexity_rank(structure: str) -> int:
    code = structure.upper()
    return CODES.index(code) if code in CODES else len(CODES)


def _set_score_scale(ax: "Axes", best_score: float) -> None:
    def compress_scores(scores: Any) -> Any:
        return np.arcsinh((scores - best_score) / _DECISIVE_SCORE_DIFFERENCE)

    def expand_scores(heights: Any) -> Any:
        return best_score + _DECISIVE_SCORE_DIFFERENCE * np.sinh(heights)

    ax.set_yscale("function", functions=(compress_scores, expand_scores))
    top = compress_scores(ax.dataLim.ymax)
    ticks = expand_scores(np.linspace(0, top, 7))
    # Round each tick to a precision that depends on its distance from `best_score`.
    units = 10 ** np.floor(np.log10(np.maximum(ticks - best_score, 3) / 3))
    ax.set_yticks(np.unique(np.round(ticks / units) * units))
    ax.yaxis.set_major_formatter("{x:,.0f}")


def _mark_degenerate(ax: "Axes", table: list[Any]) -> None:
    if not (degenerate := [row for row in table if row.degenerate]):
        return
    scores = np.array([row.score for row in degenerate])
    if valid_scores := [row.score for row in table if not row.degenerate]:
        scores = scores.clip(
            min(valid_scores) - _DECISIVE_SCORE_DIFFERENCE,
            max(valid_scores) + _DECISIVE_SCORE_DIFFERENCE,
        )
    ax.plot(
        [row.n_components for row in degenerate],
        scores,
        "x",
        color=get_line_color(ax),
        label="degenerate",
    )
