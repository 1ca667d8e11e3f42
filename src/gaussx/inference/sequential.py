"""Sequential maximum likelihood: one Robbins-Monro step per row, in a compiled loop."""

import math
from abc import abstractmethod
from typing import Any, NoReturn, Self

import numpy as np
from numpy.typing import ArrayLike

from gaussx._core.arrays import Floats, Reals
from gaussx._core.checks import check_instance, check_integer, check_number
from gaussx._core.circular import to_unit_vectors
from gaussx._core.simd import Rows, kernels
from gaussx._data.tables import check_finite, is_all_finite
from gaussx.distributions import Gaussian, VonMises
from gaussx.distributions._parts.angles import TWO_PI, warn_if_not_radians, wrap_angle
from gaussx.distributions.base import State
from gaussx.inference._layout import Layout
from gaussx.inference._serialization import format_repr, read_array, read_semidefinite_matrix
from gaussx.inference._streaming_estimator import StreamingEstimator
from gaussx.inference.schedule import StepSchedule

DEFAULT_SCHEDULE = StepSchedule()
BLOCK_ROWS = 1 << 14
"""The maximum rows per block, chosen so that the step sizes fit in the CPU cache."""
MAX_BLOCK_ENTRIES = 1 << 26
"""The maximum matrix entries updated per block, since Ctrl-C is handled between blocks."""

_OFFSETS = np.arange(1.0, BLOCK_ROWS + 1)


class SequentialEstimator(StreamingEstimator):
    """A location and a covariance or precision, updated by gradient steps (Bishop 2.135)."""

    def __init__(
        self, *, schedule: StepSchedule = DEFAULT_SCHEDULE, n_columns: int | None = None
    ) -> None:
        super().__init__(n_columns)
        self._schedule = check_instance(schedule, "schedule", StepSchedule)
        self._n_rows = 0
        self._mean, self._matrix = np.empty(0), np.empty((0, 0))

    @property
    def n_rows(self) -> int:
        """The number of observations in the estimate."""
        return self._n_rows

    def update(self, X: ArrayLike) -> Self:
        """Take one step per observation, and return self. An error leaves the state unchanged.

        Parameters
        ----------
        X : array_like
            One observation or a batch, in the shapes that `RunningGaussian.update` takes.
        """
        self._process_batch(X, record_trace=False)
        return self

    def trace(self, X: ArrayLike) -> Floats:
        """Like `update`, but return the location after each observation, (n,) or (n, D)."""
        layout, locations = self._process_batch(X, record_trace=True)
        return locations[:, 0] if layout.univariate else locations

    @abstractmethod
    def distribution(self) -> Any:
        """Return the current estimate."""

    def __repr__(self) -> str:
        schedule = None if self._schedule == DEFAULT_SCHEDULE else self._schedule
        try:
            estimate = self.distribution()
        except ValueError:
            estimate = None
        return format_repr(self, n_rows=self._n_rows, schedule=schedule, distribution=estimate)

    def _process_batch(self, X: ArrayLike, record_trace: bool) -> tuple[Layout, Floats]:
        layout = self._layout or self._infer_layout(X)
        values = layout.read_rows(X)
        n_dimensions = self._get_location_length(layout)
        locations = np.empty((len(values) if record_trace else 0, n_dimensions))
        block_rows = min(BLOCK_ROWS, 1 + MAX_BLOCK_ENTRIES // n_dimensions**2)
        previous_state = vars(self).copy()
        try:
            if self._layout:
                self._mean, self._matrix = self._mean.copy(), self._matrix.copy()
            elif len(values):
                self._initialize_state(layout)
            start = 0
            while start < len(values):
                block = slice(start, start + block_rows)
                start += self._consume_block(
                    values[block], locations[block] if record_trace else None
                )
                if not is_all_finite(self._matrix):
                    self._raise_nonfinite_error(layout, values)
        except BaseException:
            vars(self).update(previous_state)
            raise
        return layout, locations

    def _raise_nonfinite_error(self, layout: Layout, values: Reals) -> NoReturn:
        layout.raise_nonfinite_error(values, self)

    def _get_location_length(self, layout: Layout) -> int:
        return layout.n_columns

    def _initialize_state(self, layout: Layout) -> None:
        n_dimensions = self._get_location_length(layout)
        self._layout, self._mean, self._matrix = (
            layout,
            np.zeros(n_dimensions),
            np.zeros((n_dimensions, n_dimensions)),
        )

    def _consume_block(self, block: Reals, trace: Floats | None) -> int:
        """Take steps on a prefix of `block`, and return the number of rows consumed."""
        self._apply_steps(block, trace)
        return len(block)

    def _compute_step_sizes(self, n_steps: int) -> Floats:
        """Return the next `n_steps` step sizes. Each is at least 1/n, so no start is needed."""
        step_numbers = _OFFSETS[:n_steps] + self._n_rows
        if self._schedule == DEFAULT_SCHEDULE:
            return np.reciprocal(step_numbers, out=step_numbers)
        steps = self._schedule._compute_steps(step_numbers)
        return np.minimum(np.maximum(steps, 1 / step_numbers, out=steps), 1.0, out=steps)

    def _apply_steps(self, block: Reals, trace: Floats | None, df: float = math.inf) -> float:
        steps = self._compute_step_sizes(len(block))
        self._n_rows += len(block)
        return kernels.run_sequential_updates(
            Rows(block), steps, self._mean, self._matrix, df, trace
        )

    def _require_layout(self) -> Layout:
        if self._layout is None:
            raise self._create_no_data_error()
        return self._layout

    def _get_state(self) -> State:
        state = super()._get_state() | {"schedule": self._schedule}
        if self._layout is None:
            return state
        arrays = {"mean": self._mean.copy(), "spread": self._matrix.copy()}
        return state | arrays | {"n_rows": self._n_rows}

    @classmethod
    def _create_empty(cls, state: State) -> Self:
        return cls(schedule=state["schedule"], n_columns=state["n_columns"])

    def _load_state(self, state: State) -> None:
        self._n_rows = check_integer(state["n_rows"], "n_rows")
        self._mean = read_array(state, "mean", self._mean.shape)
        self._matrix = read_semidefinite_matrix(state, "spread", len(self._mean))

    @classmethod
    def _restore_state(cls, state: State) -> Self:
        estimator = cls._create_empty(state)
        if state["layout"] is not None:
            layout = Layout.from_tuple(state["layout"])
            # The saved mean bounds the size of the state, so it is checked before any allocation.
            read_array(state, "mean", (estimator._get_location_length(layout),))
            estimator._initialize_state(layout)
            estimator._load_state(state)
        return estimator


class SequentialGaussian(SequentialEstimator):
    """Sequential maximum likelihood for a Gaussian's mean and covariance (Bishop 2.133-2.136).

    With the default steps of 1/n, the estimate is the running mean and covariance.

    Parameters
    ----------
    schedule : StepSchedule, default ``StepSchedule()``
        The steps, which are clipped to [1/n, 1]. Constant steps track drift.
    n_columns : int, optional
        The length of a row. Needed only to begin a stream of rows with a single 1-D row.
    """

    def distribution(self) -> Gaussian:
        """Return the current estimate."""
        return self._require_layout().create_gaussian(self._mean, self._matrix)


class SequentialVonMises(SequentialEstimator):
    """Sequential maximum likelihood for a von Mises distribution (Bishop 2.184, 2.187).

    The steps are taken on the mean of the angles' unit vectors, so with the default steps of 1/n
    the estimate is that of `VonMises.fit`. Missing angles are skipped, and take no step.

    Parameters
    ----------
    period : float, default 2 pi
        One full turn: 360 for degrees, 24 for hours of the day.
    schedule : StepSchedule, default ``StepSchedule()``
        The steps, which are clipped to [1/n, 1]. Constant steps track drift.
    """

    def __init__(
        self, period: float = TWO_PI, *, schedule: StepSchedule = DEFAULT_SCHEDULE
    ) -> None:
        super().__init__(schedule=schedule, n_columns=1)
        self._period = check_number(period, "period", above=0)
        self._min_angle = self._max_angle = 0.0

    def trace(self, X: ArrayLike) -> Floats:
        """Like `update`, but return the mean direction after each angle.

        A missing angle repeats the direction before it, which is NaN if there is none yet.
        """
        cosines, sines = self._process_batch(X, record_trace=True)[1].T
        angles: Floats = np.arctan2(sines, cosines) * (self._period / TWO_PI)
        return angles if self._min_angle < 0 else angles + self._period * (angles < 0)

    def distribution(self) -> VonMises:
        """Return the current estimate, with its mean in the range that `VonMises.fit` uses."""
        if not self._n_rows:
            raise self._create_no_data_error()
        cosine, sine = self._mean.tolist()
        kappa = kernels.solve_concentration(math.hypot(cosine, sine), self._matrix.trace())
        if kappa == math.inf:
            raise ValueError("The angles so far are all the same, so kappa would be infinite.")
        angle = math.atan2(sine, cosine) * (self._period / TWO_PI)
        return VonMises(wrap_angle(angle, self._period, self._min_angle < 0), kappa, self._period)

    def _raise_nonfinite_error(self, layout: Layout, values: Reals) -> NoReturn:
        check_finite(values, names=layout.names)
        raise AssertionError("Only an infinite angle has no unit vector.")

    def _get_location_length(self, layout: Layout) -> int:
        return 2

    def _consume_block(self, block: Reals, trace: Floats | None) -> int:
        min_angle, max_angle = float(block.min()), float(block.max())
        if math.isnan(min_angle):
            return self._consume_block_with_missing(block, trace)
        within_two_turns = max(-self._min_angle, self._max_angle) <= 2 * TWO_PI
        if within_two_turns and math.isfinite(max_angle - min_angle):
            warn_if_not_radians(min_angle, max_angle, self._period)
        self._min_angle, self._max_angle = (
            min(self._min_angle, min_angle),
            max(self._max_angle, max_angle),
        )
        return super()._consume_block(to_unit_vectors(block, self._period), trace)

    def _consume_block_with_missing(self, block: Reals, trace: Floats | None) -> int:
        observed = ~np.isnan(block[:, 0])
        locations = np.empty((1 + np.count_nonzero(observed), 2))
        locations[0] = self._mean if self._n_rows else np.nan
        if len(locations) > 1:
            self._consume_block(block[observed], locations[1:])
        if trace is not None:
            trace[:] = locations[observed.cumsum()]
        return len(block)

    def _get_state(self) -> State:
        return super()._get_state() | {
            "period": self._period,
            "range": (self._min_angle, self._max_angle),
        }

    @classmethod
    def _create_empty(cls, state: State) -> Self:
        return cls(state["period"], schedule=state["schedule"])

    def _load_state(self, state: State) -> None:
        super()._load_state(state)
        if self._require_layout().n_columns != 1 or state["n_columns"] != 1:
            raise ValueError(
                f"n_columns must be 1 for angles, not {state['n_columns']} with layout "
                f"{state['layout']}."
            )
        self._min_angle, self._max_angle = read_array(state, "range", (2,)).tolist()
