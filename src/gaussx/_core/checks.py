"""Validation of scalar arguments. Each check returns the value as a built-in type."""

import math
import numbers
from collections.abc import Collection
from typing import Any, TypeVar

import numpy as np

Instance = TypeVar("Instance")

_BUILTIN_NUMBER_TYPES = (float, int)
_INTEGER_TYPES = (int, np.integer)


def check_integer(value: Any, name: str, *, minimum: int = 0) -> int:
    if not isinstance(value, _INTEGER_TYPES) or type(value) is bool or value < minimum:
        raise ValueError(f"{name} must be an integer of at least {minimum}, not {value!r}.")
    return int(value)


def check_number(
    value: Any,
    name: str,
    *,
    above: float = -math.inf,
    minimum: float = -math.inf,
    allow_infinite: bool = False,
) -> float:
    is_builtin = type(value) in _BUILTIN_NUMBER_TYPES
    if not is_builtin and isinstance(value, np.ndarray) and value.ndim == 0:
        value = value.item()
    if (
        (is_builtin or (isinstance(value, numbers.Real) and not isinstance(value, bool)))
        and value > above
        and value >= minimum
        and (allow_infinite or value < math.inf)
    ):
        return float(value)
    expected = "a number" if allow_infinite else "a finite number"
    if above > -math.inf:
        expected += f" above {above:g}"
    elif minimum > -math.inf:
        expected += f" of at least {minimum:g}"
    raise ValueError(f"{name} must be {expected}, not {value!r}.")


def check_probability(probability: Any) -> float:
    if (value := check_number(probability, "probability", above=0)) >= 1:
        raise ValueError(f"probability must be below 1, not {probability}.")
    return value


def compute_tail_probability(probability: Any) -> float:
    """Return the probability of each tail outside a central interval of mass `probability`."""
    return (1 - check_probability(probability)) / 2


def check_instance(value: Any, name: str, expected_type: type[Instance]) -> Instance:
    if not isinstance(value, expected_type):
        raise TypeError(f"{name} must be a {expected_type.__name__}, not {type(value).__name__}.")
    return value


def check_choice(value: Any, name: str, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")
    return value
