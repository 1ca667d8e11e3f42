"""Compare and print the parameters that make up an object's state."""

from collections.abc import Hashable
from typing import Any

import numpy as np


def create_comparison_key(value: Any) -> Hashable:
    """Return a hashable key that is equal for equal states."""
    if isinstance(value, dict):
        return tuple((name, create_comparison_key(item)) for name, item in value.items())
    # Adding zero turns -0.0 into 0.0.
    return (value.shape, (value + 0.0).tobytes()) if isinstance(value, np.ndarray) else value


def format_labeled_value(label: str, value: Any) -> str:
    """Format a number, array or tuple after `label`, abbreviated if it is long."""
    if isinstance(value, np.ndarray):
        formatter: Any = {"float_kind": "{:.6g}".format}
        return label + np.array2string(
            value, 88, separator=", ", prefix=label, formatter=formatter, threshold=64, edgeitems=2
        )
    if isinstance(value, tuple):
        items = [*map(repr, value[:4]), "...", repr(value[-1])] if value[12:] else map(repr, value)
        return format_items(f"{label}[", list(items), "]")
    return f"{label}{value:.6g}"


def format_items(opening: str, items: list[str], closing: str) -> str:
    """Join `items` on one line if they fit in 88 characters, and otherwise one per line."""
    line = opening + ", ".join(items) + closing
    if len(line) <= 88 and "\n" not in line:
        return line
    body = "".join(f"\n{item}," for item in items).replace("\n", "\n    ")
    return f"{opening}{body}\n{closing}"
