"""Directions in three columns, on a map of the sphere."""

from typing import TYPE_CHECKING, Any

import numpy as np

from gaussx._core.arrays import Floats
from gaussx._core.checks import check_probability
from gaussx._core.simd import Rows
from gaussx._data.directions import normalize_rows
from gaussx.distributions import VonMisesFisher
from gaussx.plot._canvas import (
    NOISE,
    SECONDARY_COLOR,
    get_color,
    get_gray,
    get_line_color,
    get_or_create_axes,
    import_pyplot,
)
from gaussx.plot._layers import add_legend
from gaussx.plot._plot_data import PlotData
from gaussx.plot._points import draw_points

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_CIRCLE_ANGLES = np.linspace(0, 2 * np.pi, 721)
_GRID_ANGLES = np.radians(np.arange(30, 180, 30))
_N_CENTER_CANDIDATES = 2000
_MAX_SEGMENT_LENGTH = 0.3
"""A longer segment on the map jumps across the antipode of its center, and is not drawn."""


def sphere(
    model: Any,
    X: Any = None,
    *,
    probability: float = 0.95,
    max_points: int = 5000,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw a circle for each von Mises-Fisher component, over points colored by their component.

    The map is Lambert's equal-area projection about a point among the components, from outside.
    The grid has a line every 30 degrees, with its poles on the third column. The directions of the
    columns are labeled.

    Parameters
    ----------
    model : VonMisesFisher, Mixture of them, or fitted VonMisesFisherMixture
        It must have three columns.
    X : array-like of shape (N, 3), optional
        The rows, of any nonzero length.
    probability : float, default 0.95
        The probability mass of its component that each circle encloses.
    max_points : int, default 5000
        The maximum number of rows to draw. They are sampled with a fixed seed.
    ax : matplotlib.axes.Axes, optional
        Where to draw; by default on a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    plot_data = PlotData.from_model(model, X, circular=None, spherical=True)
    if plot_data.n_columns != 3:
        raise ValueError(f"model must have 3 columns, not {plot_data.n_columns}.")
    probability, rows = check_probability(probability), plot_data.subsample_rows(max_points)
    frame = _create_frame(_choose_center(plot_data))
    points = Rows(_project_directions(normalize_rows(rows.values), frame))
    groups = plot_data.classify_rows(rows)[0]

    ax = get_or_create_axes(ax)
    draw_points(ax, points, groups)
    for component, group in zip(plot_data.mixture.components, plot_data.groups, strict=True):
        if group != NOISE:
            circle = _create_circle(component.mean, _compute_cap_angle(component, probability))
            ax.plot(*_project_curve(circle, frame), color=get_color(group), linewidth=1.5)
            center = _project_directions(component.mean[None], frame)[0]
            ax.plot(*center, "+", color=get_line_color(ax), markersize=8)
    _draw_grid(ax, frame, plot_data)
    ax.set(xticks=[], yticks=[], aspect="equal", adjustable="datalim")
    add_legend(ax, plot_data)
    return ax


def _choose_center(plot_data: PlotData) -> Floats:
    """Return a direction near every component, since the map is distorted at its antipode."""
    mixture = plot_data.mixture
    means = np.array([component.mean for component in mixture.components])[plot_data.is_major]
    uniform_draws = VonMisesFisher(mixture.mean, 0).sample(_N_CENTER_CANDIDATES, rng=0)
    candidates = np.vstack([mixture.mean, uniform_draws])
    return np.asarray(candidates[(candidates @ means.T).min(axis=1).argmax()])


def _compute_cap_angle(component: VonMisesFisher, probability: float) -> float:
    """Return the angle from the mean that encloses `probability`. 1 - cos is exponential."""
    rate = 2 * component.kappa
    haversine = -np.log1p(probability * np.expm1(-rate)) / rate if rate else probability
    return float(2 * np.arcsin(np.sqrt(haversine)))


def _create_frame(center: Floats) -> Floats:
    """Return the directions east, north and outward at `center`, as rows."""
    longitude = np.arctan2(center[1], center[0])
    east = np.array([-np.sin(longitude), np.cos(longitude), 0])
    return np.array([east, np.cross(center, east), center])


def _create_circle(center: Floats, angle: float) -> Floats:
    tangents = np.column_stack((np.cos(_CIRCLE_ANGLES), np.sin(_CIRCLE_ANGLES)))
    return np.asarray(np.cos(angle) * center + np.sin(angle) * tangents @ _create_frame(center)[:2])


def _project_directions(directions: Floats, frame: Floats) -> Floats:
    """Map each unit vector to its chord's length from the center, along its bearing."""
    east, north = frame[:2] @ directions.T
    radii, bearings = np.linalg.norm(directions - frame[2], axis=1), np.arctan2(north, east)
    return np.column_stack((radii * np.cos(bearings), radii * np.sin(bearings)))


def _project_curve(directions: Floats, frame: Floats) -> Floats:
    points = _project_directions(directions, frame)
    points[1:][np.hypot(*np.diff(points, axis=0).T) > _MAX_SEGMENT_LENGTH] = np.nan
    return points.T


def _draw_grid(ax: "Axes", frame: Floats, plot_data: PlotData) -> None:
    """Draw the parallels, the meridians and the columns' directions, without widening the view."""
    circles = [_create_circle(np.eye(3)[2], angle) for angle in _GRID_ANGLES]
    for longitude in (0, *_GRID_ANGLES):
        normal = np.array([np.cos(longitude), np.sin(longitude), 0])
        circles.append(_create_circle(normal, np.pi / 2))
    curves = [_project_curve(circle, frame) for circle in circles]
    for curve in [*curves, 2 * np.array([np.cos(_CIRCLE_ANGLES), np.sin(_CIRCLE_ANGLES)])]:
        line = import_pyplot().Line2D(*curve, color=get_gray(ax, 0.8), linewidth=0.7, zorder=0.5)
        ax.add_artist(line).set_in_layout(False)
    for sign, prefix in (1, "+"), (-1, "-"):
        for j, point in enumerate(_project_directions(sign * np.eye(3), frame)):
            label = prefix + plot_data.get_label(j)
            ax.annotate(label, tuple(point), ha="center", va="center", color=SECONDARY_COLOR)
