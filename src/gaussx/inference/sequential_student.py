"""Sequential maximum likelihood for Student's t, with a batch initialization and df updates."""

import math
from typing import Self

import numpy as np

from gaussx._core.arrays import Floats, Reals
from gaussx._core.checks import check_integer, check_number
from gaussx._core.moments import compute_column_moments
from gaussx._core.simd import Components, Rows, kernels
from gaussx._em.families.student_t import INITIAL_DF
from gaussx._native._moments import apply_df_step
from gaussx.distributions import StudentT
from gaussx.distributions.base import State, Value
from gaussx.inference._layout import Layout
from gaussx.inference._serialization import read_array
from gaussx.inference.schedule import StepSchedule
from gaussx.inference.sequential import BLOCK_ROWS, DEFAULT_SCHEDULE, SequentialEstimator

OUTLIER_DEVIATIONS = 20
"""Rows beyond this many median absolute deviations are excluded from the initial fit."""
MIN_DISTINCT_FRACTION = 0.8
"""Below this fraction a fit could collapse onto ties, so the distinct rows' moments are used."""
ROUND_STEP_SUM = 1 / 8
"""df is updated once per round: consecutive rows whose step sizes sum to about this value."""
CONSTANT_INFORMATION_DF = 200.0
"""As in the kernel, the Fisher information of 1/df is treated as constant above this df."""


def _fit_initial_rows(rows: Floats, df: float | None) -> StudentT | None:
    """Fit `rows` without extreme outliers. Return None if their covariance is singular."""
    deviations = np.abs(rows - np.median(rows, axis=0))
    if not deviations.any(axis=0).all():
        return None
    # Excluding ties gives a scale even where most values are equal.
    scales = np.array([np.median(column[column > 0]) for column in deviations.T])
    inliers = rows[(deviations <= OUTLIER_DEVIATIONS * scales).all(axis=1)]
    distinct = np.unique(inliers, axis=0)
    moments = compute_column_moments(Rows(distinct))
    if Components([1.0], moments.means, moments.scatters).floored:
        return None
    n_distinct = min(len(np.unique(column)) for column in inliers.T)
    if n_distinct < MIN_DISTINCT_FRACTION * len(inliers):
        shape = moments.scatters[0] / len(distinct)
        return StudentT(moments.means[0], df=df or INITIAL_DF, shape=shape)
    return StudentT.fit(inliers, df)


def _compute_joint_step(
    inverse_df_step: float, log_scale_step: float, df: float, n_columns: int
) -> float:
    """Combine the natural-gradient steps for 1/df and the log scale into a joint step for 1/df.

    The two are so strongly correlated that separate steps converge far more slowly than 1/sqrt(n).
    The Fisher information is that of Lange, Little and Taylor (1989).
    """
    df = min(df, CONSTANT_INFORMATION_DF)
    cross_information = df * df * n_columns / ((df + n_columns) * (df + n_columns + 2))
    inverse_df_information = kernels.compute_df_information(df, n_columns)
    return (inverse_df_information * inverse_df_step - cross_information * log_scale_step) / (
        inverse_df_information - cross_information * 2 * df / (df + n_columns)
    )


class SequentialStudentT(SequentialEstimator):
    """Sequential maximum likelihood for a Student-t, by Robbins-Monro steps (Bishop 2.135).

    The steps follow the natural gradient, so with the default schedule the estimate is as good as
    `StudentT.fit` in a long stream. It does not depend on the batching or the data's units.

    Parameters
    ----------
    df : float, optional
        The degrees of freedom, if they are known. An estimate is at most 4 / sqrt(step), which
        limits the effect of one outlier in otherwise Gaussian data.
    schedule : StepSchedule, default ``StepSchedule()``
        The steps, which are clipped to [1/n, 1]. Constant steps track drift.
    n_columns : int, optional
        The length of a row. Needed only to begin a stream of rows with a single 1-D row.

    Notes
    -----
    The steps start from a batch fit of the first 64 + 8 D rows without extreme outliers, and
    `trace` is NaN for those rows. If their covariance is singular, they are discarded and the next
    rows are used.
    """

    def __init__(
        self,
        df: float | None = None,
        *,
        schedule: StepSchedule = DEFAULT_SCHEDULE,
        n_columns: int | None = None,
    ) -> None:
        super().__init__(schedule=schedule, n_columns=n_columns)
        self._known_df = None if df is None else check_number(df, "df", above=0)
        self._df = self._known_df or 1.0
        self._initial_rows: Floats | None = None
        self._n_remaining_rows = 0
        self._inverse_df_step = self._round_start_log_scale = 0.0

    def distribution(self) -> StudentT:
        """Return the current estimate."""
        layout = self._require_layout()
        shape: Value
        if self._initial_rows is None:
            location, shape, df = self._mean, np.linalg.inv(self._matrix), self._df
        elif len(self._initial_rows) and (
            fit := _fit_initial_rows(self._initial_rows, self._known_df)
        ):
            location, shape, df = fit.loc, fit.shape, fit.df
        else:
            raise ValueError(
                "The data so far do not determine a Student-t: there are too few rows, or some "
                "column is constant or a linear function of the others."
            )
        return StudentT(
            layout.to_output(location), df=df, shape=layout.to_output(shape), names=layout.names
        )

    def _initialize_state(self, layout: Layout) -> None:
        super()._initialize_state(layout)
        self._initial_rows = np.empty((0, layout.n_columns))

    @property
    def _n_initial_rows(self) -> int:
        return 64 + 8 * len(self._mean)

    def _consume_block(self, block: Reals, trace: Floats | None) -> int:
        if self._initial_rows is not None:
            return self._collect_initial_rows(self._initial_rows, block, trace)
        if self._known_df:
            self._apply_steps(block, trace, self._df)
            return len(block)
        n_consumed = min(len(block), self._n_remaining_rows)
        trace = None if trace is None else trace[:n_consumed]
        self._inverse_df_step += self._apply_steps(block[:n_consumed], trace, self._df)
        self._n_remaining_rows -= n_consumed
        if not math.isfinite(self._inverse_df_step):
            # The caller detects the NaN and raises an error.
            self._matrix[:] = np.nan
        elif self._n_remaining_rows == 0:
            self._finish_round()
        return n_consumed

    def _collect_initial_rows(
        self, initial_rows: Floats, block: Reals, trace: Floats | None
    ) -> int:
        block = block[: self._n_initial_rows - len(initial_rows)]
        if trace is not None:
            trace[: len(block)] = np.nan
        if not np.abs(block, dtype=float).max() < 1e150:
            # The caller detects the NaN and raises an error with the row index.
            self._matrix[:] = np.nan
            return len(block)
        self._initial_rows = rows = np.concatenate((initial_rows, block))
        self._n_rows = len(rows)
        if len(rows) == self._n_initial_rows:
            if fit := _fit_initial_rows(rows, self._known_df):
                self._initial_rows = None
                precision = np.linalg.inv(fit.shape)
                self._mean, self._matrix = fit.loc.copy(), (precision + precision.T) / 2
                self._df = self._known_df or min(fit.df, self._compute_max_df())
                self._start_round()
            else:
                self._initial_rows, self._n_rows = rows[:0], 0
        return len(block)

    def _compute_next_step(self) -> float:
        return float(self._compute_step_sizes(1)[0])

    def _compute_max_df(self) -> float:
        return 4 / math.sqrt(self._compute_next_step())

    def _compute_log_scale(self) -> float:
        return -float(np.linalg.slogdet(self._matrix)[1]) / len(self._matrix)

    def _compute_round_length(self, step: float) -> int:
        return min(math.ceil(ROUND_STEP_SUM / step), 4 * BLOCK_ROWS)

    def _start_round(self) -> None:
        self._n_remaining_rows = self._compute_round_length(self._compute_next_step())
        self._inverse_df_step, self._round_start_log_scale = 0.0, self._compute_log_scale()

    def _finish_round(self) -> None:
        df, n_columns, step = self._df, len(self._mean), self._compute_next_step()
        log_scale_step = self._compute_log_scale() - self._round_start_log_scale
        inverse_df_step = _compute_joint_step(self._inverse_df_step, log_scale_step, df, n_columns)
        # The score for 1/df has no upper bound, so one row could otherwise outweigh all the rest.
        max_step = 6 * (1 + 1 / df) * step * math.sqrt(self._compute_round_length(step))
        proposal = apply_df_step(1 / df, min(inverse_df_step, max_step))
        self._df = min(proposal, self._compute_max_df())
        # A smaller df implies a smaller shape matrix, so rescale the precision.
        self._matrix *= math.exp(2 * df / (df + n_columns) * (1 / self._df - 1 / df))
        self._start_round()

    def _get_state(self) -> State:
        return super()._get_state() | {
            "known_df": self._known_df,
            "df": self._df,
            "first_rows": None if self._initial_rows is None else self._initial_rows.copy(),
            "rows_left": self._n_remaining_rows,
            "tail_step": self._inverse_df_step,
            "opening_log_scale": self._round_start_log_scale,
        }

    @classmethod
    def _create_empty(cls, state: State) -> Self:
        return cls(state["known_df"], schedule=state["schedule"], n_columns=state["n_columns"])

    def _load_state(self, state: State) -> None:
        super()._load_state(state)
        if state["first_rows"] is not None:
            if self._n_rows >= self._n_initial_rows:
                raise ValueError(
                    f"first_rows must have fewer than {self._n_initial_rows} rows, "
                    f"not {self._n_rows}."
                )
            self._initial_rows = read_array(state, "first_rows", (self._n_rows, len(self._mean)))
            return
        if not np.linalg.slogdet(self._matrix)[0] > 0:
            raise ValueError(f"spread must be positive definite, not {self._matrix}.")
        self._initial_rows = None
        self._df = check_number(state["df"], "df", above=0)
        if self._known_df not in (None, self._df):
            raise ValueError(f"df must equal known_df={self._known_df}, not {self._df}.")
        self._n_remaining_rows = check_integer(state["rows_left"], "rows_left", minimum=1)
        self._inverse_df_step = check_number(state["tail_step"], "tail_step")
        self._round_start_log_scale = check_number(state["opening_log_scale"], "opening_log_scale")
