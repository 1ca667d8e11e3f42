"""The Robbins-Monro algorithm: the root of a function that is observed only with noise."""

import math
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from gaussx._core.arrays import Floats
from gaussx._core.checks import check_instance, check_integer
from gaussx._core.exceptions import ConvergenceWarning, warn
from gaussx._data.tables import as_floats, as_reals, is_all_finite
from gaussx.distributions.base import State
from gaussx.inference._history import History
from gaussx.inference._serialization import Resumable, format_repr, read_array
from gaussx.inference.schedule import StepSchedule

Bounds = tuple[ArrayLike | None, ArrayLike | None]

AVERAGING_SCHEDULE = StepSchedule(power=0.6)
"""With averaging, these steps are asymptotically efficient for any slope at the root."""
DIVERGENCE_FACTOR = 1e30
"""A point has diverged if it exceeds this multiple of ``max(abs(start), gain, 1)``."""

_SIGN_HINT = "the observations must increase with the parameter (negate them if they decrease)"


class DivergenceError(ArithmeticError):
    """The iterates of a root finder diverged."""


def _as_immutable(values: Any) -> Any:
    """Return a scalar as a float, which is faster than a 0-D array, or else a read-only array."""
    if np.ndim(values) == 0:
        return float(values)
    values.setflags(write=False)
    return values


def _check_bounds(bounds: Any, start: Floats) -> tuple[Any, Any]:
    try:
        lower, upper = (
            np.full(start.shape, default if bound is None else as_reals(bound, "bounds"), float)
            for bound, default in zip(bounds, (-np.inf, np.inf), strict=True)
        )
    except (TypeError, ValueError):
        raise ValueError(
            "bounds must be a pair (lower, upper), each None, a number or an array of shape "
            f"{start.shape}, not {bounds!r}."
        ) from None
    if not ((lower <= start) & (start <= upper)).all():
        raise ValueError(f"start must lie within bounds, but {start} is not within {bounds!r}.")
    return _as_immutable(lower), _as_immutable(upper)


class RobbinsMonro(Resumable):
    """Find the root of a noisy, increasing function, one observation at a time.

    Observe the function at `point` and pass the result z to `update`, which moves the point by
    ``-step * z`` (Bishop 2.129). So z must on average be **positive above the root and negative
    below it**, like the gradient of a loss. Negate a decreasing function, such as the gradient of
    a log-likelihood.

    Parameters
    ----------
    start : float or array_like
        The first point. Observations have its shape.
    schedule : StepSchedule, default ``StepSchedule(power=0.6)``
        The step sizes.
    average : bool, optional
        Whether `root` is the Polyak-Ruppert average of the points, without about the first
        eighth or any longer overshoot, or the last point. By default it is the average if the
        steps shrink, but more slowly than 1/n.
    bounds : (lower, upper), optional
        Each point is clipped to these. Either may be None, a number or an array.
    trace : bool, default False
        Whether to keep every point. Without it, memory is constant.

    See Also
    --------
    robbins_monro : The same in one call, when the observations come from a function.
    """

    def __init__(
        self,
        start: ArrayLike,
        *,
        schedule: StepSchedule = AVERAGING_SCHEDULE,
        average: bool | None = None,
        bounds: Bounds | None = None,
        trace: bool = False,
    ) -> None:
        start_array = as_floats(start, "start")
        if start_array.size == 0:
            raise ValueError(f"start must not be empty, but has shape {start_array.shape}.")
        self._schedule = check_instance(schedule, "schedule", StepSchedule)
        if average is None:
            average = 0 < schedule.power < 1
        self._average = check_instance(average, "average", bool)
        self._bounds = None if bounds is None else _check_bounds(bounds, start_array)
        self._start = self._point = _as_immutable(start_array)
        self._shape = start_array.shape
        self._divergence_threshold = DIVERGENCE_FACTOR * max(
            float(np.abs(start_array).max()), schedule.gain, 1.0
        )
        self._n_steps = 0
        self._history = History(_as_immutable(np.zeros(start_array.shape)))
        self._trace = [self._start] if trace else None

    @property
    def point(self) -> Any:
        """The latest iterate, at which to take the next observation."""
        return self._point

    @property
    def root(self) -> Any:
        """The estimate of the root: a float, or an array of the start's shape."""
        return (
            _as_immutable(self._start + self._history.compute_average())
            if self._average
            else self._point
        )

    @property
    def standard_error(self) -> Any:
        """The standard error of an averaged `root`, by batch means; infinite in the first steps."""
        if not self._average:
            raise AttributeError("standard_error requires average=True, but average is False.")
        return _as_immutable(self._history.estimate_standard_error())

    @property
    def n_steps(self) -> int:
        """The number of observations so far."""
        return self._n_steps

    @property
    def trace(self) -> Floats | None:
        """The start and every later point, along the first axis; None unless ``trace=True``."""
        return None if self._trace is None else np.array(self._trace)

    def update(self, observation: ArrayLike) -> Self:
        """Take one step, given a noisy value of the function at `point`, and return self.

        Raises
        ------
        ValueError
            If the observation has the wrong shape or is NaN. No step is taken.
        DivergenceError
            If the step would diverge. No step is taken.
        """
        step = self._schedule._compute_step(self._n_steps + 1)
        value: Any
        if self._shape:
            value = self._convert_observation(observation)
            point = self._point - step * value
            if self._bounds:
                point.clip(*self._bounds, out=point)
            point.setflags(write=False)
            is_bounded = np.abs(point).max() < self._divergence_threshold and (
                not self._bounds or is_all_finite(value)
            )
        else:
            value = float(
                observation
                if isinstance(observation, float)
                else self._convert_observation(observation)
            )
            point = self._point - step * value
            if self._bounds:
                point = min(max(point, self._bounds[0]), self._bounds[1])
            is_bounded = abs(point) < self._divergence_threshold and math.isfinite(value)
        if not is_bounded:
            if np.isnan(value).any():
                raise ValueError(
                    f"The observation at {self._point} is NaN. Set bounds to restrict the point."
                )
            raise self._create_divergence_error(f"the observation at {self._point} is {value}")
        self._point = point
        self._n_steps += 1
        self._history.record_step(point - self._start, value)
        if self._trace is not None:
            self._trace.append(point)
        return self

    def run(self, observe: Callable[[Any], ArrayLike], n_steps: int) -> Self:
        """Take `n_steps` more steps on ``observe(point)``, check convergence, and return self."""
        if not callable(observe):
            raise TypeError(f"observe must be a function of the point, not {observe!r}.")
        update = self.update
        for _ in range(check_integer(n_steps, "n_steps", minimum=1)):
            update(observe(self._point))
        if not self._bounds and np.any(self._history.is_diverging()):
            raise self._create_divergence_error(
                f"the observations keep growing, and the point is {self._point}"
            )
        if np.any(self._history.has_nonzero_mean()):
            warn(
                f"After {self._n_steps:,} steps the observations still do not average zero, so "
                f"{self.root} is not a root. Take more steps or raise the schedule's gain. Also, "
                f"any bounds must enclose the root, and {_SIGN_HINT}.",
                ConvergenceWarning,
            )
        return self

    def _convert_observation(self, observation: ArrayLike) -> Floats:
        values = as_reals(observation, "The observation").astype(np.float64, copy=False)
        if values.shape != self._shape:
            raise ValueError(
                f"The observation must have the shape of start, {self._shape}, not {values.shape}."
            )
        return values

    def _create_divergence_error(self, reason: str) -> DivergenceError:
        return DivergenceError(
            f"The iteration diverged after {self._n_steps:,} steps: {reason}. Lower the "
            f"schedule's gain or set bounds. Also, {_SIGN_HINT}."
        )

    def __repr__(self) -> str:
        error = self.standard_error if self._average else None
        return format_repr(self, root=self.root, standard_error=error, n_steps=self._n_steps)

    def _get_state(self) -> State:
        return {
            "start": self._start,
            "schedule": self._schedule,
            "average": self._average,
            "bounds": self._bounds,
            "n_steps": self._n_steps,
            "point": self._point,
            "sums": self._history.get_sums(),
            "trace": self.trace,
        }

    @classmethod
    def _restore_state(cls, state: State) -> Self:
        options = {name: state[name] for name in ("schedule", "average", "bounds")}
        finder = cls(state["start"], **options)
        finder._n_steps = check_integer(state["n_steps"], "n_steps")
        finder._point = _as_immutable(read_array(state, "point", finder._shape))
        finder._history = History.from_state(state, finder._history.zero, finder._n_steps)
        if state["trace"] is not None:
            finder._trace = list(read_array(state, "trace", (finder._n_steps + 1, *finder._shape)))
        return finder


def robbins_monro(
    observe: Callable[[Any], ArrayLike],
    start: ArrayLike,
    n_steps: int,
    *,
    schedule: StepSchedule = AVERAGING_SCHEDULE,
    average: bool | None = None,
    bounds: Bounds | None = None,
    trace: bool = False,
) -> RobbinsMonro:
    """Find where the mean of ``observe(point)`` is zero (Bishop 2.127-2.132).

    Each step is ``point -= step * observe(point)``, so the observations must on average be
    **positive above the root and negative below it**.

    Parameters
    ----------
    observe : callable
        Returns one noisy value of the function, in the shape of its argument.
    start : float or array_like
        The first point.
    n_steps : int
        The number of observations.
    schedule, average, bounds, trace
        As for `RobbinsMonro`.

    Returns
    -------
    RobbinsMonro
        With `root`, `standard_error` and `trace`. Its `run` method takes further steps.

    Raises
    ------
    DivergenceError
        If the points diverge, as they do with the wrong sign or far too large a gain.

    Warns
    -----
    ConvergenceWarning
        If the observations clearly do not average zero by the end.
    """
    finder = RobbinsMonro(start, schedule=schedule, average=average, bounds=bounds, trace=trace)
    return finder.run(observe, n_steps)
