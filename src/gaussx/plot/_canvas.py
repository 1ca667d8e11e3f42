"""The deferred import of matplotlib, axes creation and shared colors."""

from typing import TYPE_CHECKING, Any

from gaussx._core.checks import check_instance

if TYPE_CHECKING:
    from matplotlib.axes import Axes

SECONDARY_COLOR = "0.5"
"""A gray that is visible on light and dark backgrounds."""
BAR_LEVEL = 0.84
_LINE_LEVEL = 0.15
_DARK_EXPONENT = 0.75
"""Faint grays need a larger step to be seen on a dark background."""
NOISE = -1
"""The group of the noise component, equal to its label from `predict`."""


def get_color(group: int) -> str:
    """Return the color of `group` in the current style's cycle, or gray for `NOISE`."""
    return "0.6" if group == NOISE else f"C{group}"


def get_gray(ax: "Axes", level: float) -> str:
    """Return the gray of this `level` on a light `ax`, or one of equal contrast on a dark one."""
    from matplotlib import colors, rcParams

    *rgb, opacity = colors.to_rgba(ax.get_facecolor())
    # Transparent axes are assumed to contrast with the text.
    background = sum(rgb) / 3 if opacity else 1 - sum(colors.to_rgb(rcParams["text.color"])) / 3
    if background < 0.5:
        level = background + (1 - background) * (1 - level) ** _DARK_EXPONENT
    return f"{level:.3g}"


def get_line_color(ax: "Axes") -> str:
    return get_gray(ax, _LINE_LEVEL)


def add_literal_legend(ax: "Axes", handles: list[Any], labels: list[str], **options: Any) -> None:
    # Set the labels afterwards, since matplotlib omits those that start with an underscore.
    texts = ax.legend(handles, [""] * len(handles), **options).get_texts()
    for text, label in zip(texts, labels, strict=True):
        text.set_text(label)


def escape_label(label: object) -> str:
    """Escape `label` so that matplotlib does not parse it as mathtext."""
    return str(label).replace("$", r"\$")


def import_pyplot() -> Any:
    """Import `matplotlib.pyplot`, or raise an error with installation instructions."""
    try:
        import matplotlib.pyplot
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            "gaussx.plot needs matplotlib, which comes with the plot extra. In a clone of gaussx, "
            'run: pip install ".[plot]"',
            name=error.name,
        ) from error
    return matplotlib.pyplot


def create_axes(grid_size: int = 1, **options: Any) -> Any:
    """Create a figure with a `grid_size` by `grid_size` grid of axes."""
    return import_pyplot().subplots(grid_size, grid_size, layout="constrained", **options)[1]


def get_or_create_axes(ax: "Axes | None", projection: str = "rectilinear") -> "Axes":
    """Validate `ax`, or create a figure if it is None."""
    if ax is None:
        ax = create_axes(subplot_kw={"projection": projection})
    axes: Axes = check_instance(ax, "ax", import_pyplot().Axes)
    if axes.name != projection:
        raise ValueError(
            f"ax must be {projection}, not {axes.name}. Make it with projection={projection!r}."
        )
    return axes
