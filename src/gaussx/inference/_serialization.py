"""Validation of saved state, pickling and repr formatting."""

from abc import ABC, abstractmethod
from typing import Any, Self

import numpy as np

from gaussx._core.arrays import Floats
from gaussx._data.tables import as_floats
from gaussx.distributions._parts.states import format_items, format_labeled_value
from gaussx.distributions.base import State


class Resumable(ABC):
    """An estimator whose copies and pickles continue bit for bit like the original."""

    @abstractmethod
    def _get_state(self) -> State:
        """Return plain values that share no writable memory with this object."""

    @classmethod
    @abstractmethod
    def _restore_state(cls, state: State) -> Self: ...

    @classmethod
    def _from_state(cls, state: State) -> Self:
        try:
            return cls._restore_state(state)
        except KeyError as error:
            raise ValueError(f"The state of a {cls.__name__} lacks {error}.") from None
        except (TypeError, ValueError) as error:
            raise ValueError(f"The state of a {cls.__name__} is inconsistent: {error}") from None

    def __reduce__(self) -> tuple[Any, ...]:
        return self._from_state, (self._get_state(),)

    def __getstate__(self) -> State:
        return self._get_state()

    def __setstate__(self, state: State) -> None:
        vars(self).update(vars(self._from_state(state)))


def format_repr(owner: object, **fields: Any) -> str:
    """Return a repr of the `fields` that are not None, formatted like a distribution's."""
    formatted = [
        format_labeled_value(f"{name}=", value)
        if isinstance(value, float | tuple | np.ndarray)
        else f"{name}={value!r}"
        for name, value in fields.items()
        if value is not None
    ]
    return format_items(f"{type(owner).__name__}(", formatted, ")")


def read_array(state: State, name: str, shape: tuple[int, ...]) -> Floats:
    """Return a finite copy of ``state[name]``. A leading -1 in `shape` matches any length."""
    values = as_floats(state[name], name)
    if shape[:1] == (-1,):
        shape = (len(values), *shape[1:])
    if values.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, not {values.shape}.")
    return values


def read_semidefinite_matrix(state: State, name: str, n_columns: int) -> Floats:
    """Return a copy of ``state[name]``, checked to be symmetric positive semi-definite."""
    matrix = read_array(state, name, (n_columns, n_columns))
    scales = np.sqrt(np.abs(matrix.diagonal())) + 1e-150
    correlations = matrix / scales / scales[:, None]
    if np.abs(correlations - correlations.T).max() > 1e-6 or not (
        np.linalg.eigvalsh(correlations)[0] > -1e-6
    ):
        raise ValueError(f"{name} must be symmetric and positive semi-definite, not {matrix}.")
    return matrix
