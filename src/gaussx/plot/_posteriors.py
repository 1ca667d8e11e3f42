"""Plots of a prior and its posteriors."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from gaussx._core.checks import check_choice, check_instance
from gaussx.distributions import Distribution, Gamma
from gaussx.distributions._parts.columns import Column
from gaussx.inference.prior import Prior
from gaussx.plot._canvas import SECONDARY_COLOR, get_color, get_or_create_axes
from gaussx.plot._grids import Span, compute_span, create_curve_grid, merge_spans
from gaussx.plot._layers import draw_shaded_curve, pin_y_axis_to_zero
from gaussx.plot._plot_data import choose_columns, get_column_label

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MARGINAL_METHODS = {
    "mean": "mean_marginal",
    "precision": "precision_marginal",
    "predictive": "predictive",
}
_MAX_WIDTH_RATIO = 10
"""A density more than this many times as wide as the last posterior is cropped."""


def prior_posterior(
    prior: Prior,
    *posteriors: Prior,
    quantity: str | None = None,
    column: Column | None = None,
    labels: Sequence[str] | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw the density of one quantity under a prior and under any number of its posteriors.

    Parameters
    ----------
    prior : MeanPrior, PrecisionPrior, NormalGamma or NormalWishart
        It is dashed. If it is very vague, only the part near the posteriors is shown.
    *posteriors
        Results of its `update`.
    quantity : {"mean", "precision", "predictive"}, optional
        By default the mean, or the precision if the mean is known. "predictive" is the next
        observation.
    column : int or str, optional
        The column whose mean or diagonal precision entry is drawn; by default the first.
    labels : sequence of str, optional
        The legend's entries, with the prior's first.
    ax : matplotlib.axes.Axes, optional
        Where to draw; by default on a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    distributions = _check_posteriors(prior, posteriors)
    available = [
        name for name, method_name in _MARGINAL_METHODS.items() if hasattr(prior, method_name)
    ]
    quantity = check_choice(available[0] if quantity is None else quantity, "quantity", available)
    n_columns, names = prior._layout.n_columns, distributions[-1].names
    [column_index] = choose_columns(column, 1, n_columns, names)
    labels = _read_labels(labels, len(posteriors))
    marginals = [
        _get_column_marginal(getattr(distribution, _MARGINAL_METHODS[quantity])(), column_index)
        for distribution in distributions
    ]
    grid = create_curve_grid(_compute_view(marginals), marginals)

    ax = get_or_create_axes(ax)
    [prior_line] = ax.plot(
        grid, marginals[0].pdf(grid), "--", color=SECONDARY_COLOR, label=labels[0]
    )
    pin_y_axis_to_zero(ax, prior_line)
    for index, (marginal, label) in enumerate(zip(marginals[1:], labels[1:], strict=True)):
        draw_shaded_curve(ax, grid, marginal.pdf(grid), get_color(index), label)
    x_label = "next observation" if quantity == "predictive" else quantity
    if names or n_columns > 1:
        x_label += f" of {get_column_label(column_index, n_columns, names)}"
    ax.set(xlabel=x_label, ylabel="density")
    ax.legend()
    return ax


def _check_posteriors(prior: Any, posteriors: Sequence[Any]) -> list[Prior]:
    n_columns = check_instance(prior, "prior", Prior)._layout.n_columns  # type: ignore[type-abstract]
    for posterior in posteriors:
        if check_instance(posterior, "Each posterior", type(prior))._layout.n_columns != n_columns:
            raise ValueError(
                f"Each posterior must have the prior's {n_columns} column(s), "
                f"not {posterior._layout.n_columns}."
            )
    return [prior, *posteriors]


def _read_labels(labels: Sequence[str] | None, n_posteriors: int) -> Sequence[str]:
    if labels is None:
        numbered = [f"posterior {index + 1}" for index in range(n_posteriors)]
        return ["prior", *(["posterior"] if n_posteriors == 1 else numbered)]
    if isinstance(labels, str) or len(labels) != n_posteriors + 1:
        raise ValueError(
            f"labels must be {n_posteriors + 1} strings, with the prior's first, not {labels!r}."
        )
    return labels


def _get_column_marginal(distribution: Any, column_index: int) -> Any:
    if len(distribution.event_shape) == 2:
        # A Wishart's diagonal entry is a scaled chi-squared variable.
        return Gamma(distribution.df / 2, scale=2 * distribution.scale[column_index, column_index])
    return distribution.marginal(column_index) if distribution.event_shape else distribution


def _compute_view(marginals: Sequence[Distribution]) -> Span:
    spans = [compute_span(marginal) for marginal in marginals]
    start, end = spans[-1]
    width = end - start
    narrow_spans = [(low, high) for low, high in spans if high - low <= _MAX_WIDTH_RATIO * width]
    lowest, highest = merge_spans(spans)
    return merge_spans([*narrow_spans, (max(start - width, lowest), min(end + width, highest))])
