"""Contour lines that enclose specified probabilities."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from gaussx._core.arrays import Floats
from gaussx._data.tables import as_floats
from gaussx.distributions import Distribution
from gaussx.inference import NormalGamma
from gaussx.plot._canvas import get_line_color, get_or_create_axes
from gaussx.plot._grids import compute_quantile_points, create_grid

if TYPE_CHECKING:
    from matplotlib.axes import Axes

CONTOUR_POINTS = 200
LEVEL_SAMPLES = 200_000


def find_levels(log_densities: Floats, probabilities: ArrayLike) -> dict[float, str]:
    """Return each contour's log density and label, outermost first, given those of samples."""
    ordered = np.unique(as_floats(probabilities, "probabilities"))[::-1]
    if not (ordered.size and ordered[-1] > 0 and ordered[0] < 1):
        raise ValueError(f"probabilities must lie between 0 and 1, not {probabilities!r}.")
    pairs = zip(np.quantile(log_densities, 1 - ordered), ordered, strict=True)
    return {level: f"{100 * probability:g}%" for level, probability in pairs}


def create_contour_grid(
    components: Sequence[Distribution], values: Floats, lower: float, upper: float
) -> Floats:
    """Return a grid for one axis of the outermost contour, given `values` sampled inside it."""
    margin = 0.04 * np.ptp(values)
    span = max(values.min() - margin, lower), min(values.max() + margin, upper)
    return create_grid(span, compute_quantile_points(components, CONTOUR_POINTS), CONTOUR_POINTS)


def draw_contour_lines(
    ax: "Axes", x: Floats, y: Floats, log_densities: Floats, levels: dict[float, str]
) -> None:
    """Draw the `levels`. A log density is nearly quadratic, so it interpolates accurately."""
    ax.use_sticky_edges = False
    widths, color = np.linspace(1, 1.8, len(levels)), get_line_color(ax)
    lines = ax.contour(
        x, y, log_densities, list(levels), colors=color, linestyles="solid", linewidths=widths
    )
    ax.clabel(lines, fmt=levels, fontsize="x-small")
    ax.autoscale_view()


def draw_prior_contours(prior: NormalGamma, probabilities: ArrayLike, ax: "Axes | None") -> "Axes":
    """Draw the joint density of a mean and a precision (Bishop, figure 2.14)."""
    means, precisions = prior.sample(LEVEL_SAMPLES, rng=0)
    log_densities = prior.logpdf(means, precisions)
    levels = find_levels(log_densities, probabilities)
    is_enclosed = log_densities >= min(levels)
    x = create_contour_grid([prior.mean_marginal()], means[is_enclosed], -np.inf, np.inf)
    y = create_contour_grid([prior.precision_marginal()], precisions[is_enclosed], 0, np.inf)
    y = y[y > 0]
    ax = get_or_create_axes(ax)
    draw_contour_lines(ax, x, y, prior.logpdf(x, y[:, None]), levels)
    ax.set(xlabel="mean", ylabel="precision")
    return ax
