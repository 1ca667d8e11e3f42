"""Warnings and errors, which subclass scikit-learn's of the same name once that is imported."""

import functools
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import FrameType
from typing import Any, TypeVar

ExceptionType = TypeVar("ExceptionType", bound=Exception)

_collected_warnings: ContextVar[list[Warning] | None] = ContextVar("gaussx_warnings", default=None)


class ConvergenceWarning(UserWarning):
    """An iterative fit stopped before it had converged."""


class DegenerateFitWarning(UserWarning):
    """The data do not determine some part of the fit; the message says which, and what to do."""


class DataConversionWarning(UserWarning):
    """An argument was reshaped into what the method expects."""


class NotFittedError(ValueError, AttributeError):
    """An estimator was used before `fit`."""


@functools.cache
def _create_common_subclass(
    gaussx_class: type[Exception], sklearn_class: type[Exception]
) -> type[Any]:
    def reduce(self: Exception) -> tuple[Any, ...]:
        return gaussx_class, self.args

    return type(
        gaussx_class.__name__,
        (gaussx_class, sklearn_class),
        {"__module__": "gaussx", "__reduce__": reduce},
    )


def get_sklearn_compatible_class(category: type[ExceptionType]) -> type[ExceptionType]:
    """Return a class that scikit-learn's filters and handlers catch too, without importing it."""
    gaussx_class: type = category
    sklearn_class = getattr(sys.modules.get("sklearn.exceptions"), category.__name__, None)
    return _create_common_subclass(gaussx_class, sklearn_class) if sklearn_class else category


@contextmanager
def collect_warnings() -> Iterator[list[Warning]]:
    """Append the current thread's `warn` calls to a list instead of issuing them.

    Unlike `warnings.catch_warnings`, this changes no global state, so it is thread-safe.
    """
    collected: list[Warning] = []
    token = _collected_warnings.set(collected)
    try:
        yield collected
    finally:
        _collected_warnings.reset(token)


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Issue a warning from the first caller outside gaussx, unless it is being collected."""
    if (collected := _collected_warnings.get()) is not None:
        collected.append(get_sklearn_compatible_class(category)(message))
        return
    frame: FrameType | None = sys._getframe()
    stack_level = 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] == "gaussx":
        frame, stack_level = frame.f_back, stack_level + 1
    warnings.warn(message, get_sklearn_compatible_class(category), stacklevel=stack_level)
