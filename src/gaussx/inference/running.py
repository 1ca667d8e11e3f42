"""The mean and covariance of a stream, in constant memory."""

import math
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from gaussx._core.arrays import Floats, Reals
from gaussx._core.checks import check_integer, check_number
from gaussx._core.moments import compute_column_moments
from gaussx._core.simd import Moments, Rows, combine_moments
from gaussx._data.tables import as_weights
from gaussx.distributions import Gaussian
from gaussx.distributions.base import State
from gaussx.inference._layout import Layout, with_paired_weights
from gaussx.inference._serialization import format_repr, read_array, read_semidefinite_matrix
from gaussx.inference._streaming_estimator import StreamingEstimator

BUFFER_ROWS = 64
"""Single rows are buffered and reduced in blocks of this size, for speed and accuracy."""
MAX_BUFFERED_NORM, MAX_BUFFERED_WEIGHT = 1e120, 1e50
"""Rows within these bounds cannot overflow, so they are buffered without further checks."""
UNDERFLOW_HALFLIVES = 1075
"""After this many half-lives a row's weight underflows to zero."""


class RunningMoments(NamedTuple):
    """The moments of consecutive rows of the stream, with no decay applied to the last row."""

    moments: Moments
    n_rows: int
    twice_decayed_weight: float
    """The sum of the weights with the decay applied twice, for the bias correction."""


class RunningGaussian(StreamingEstimator):
    """The exact mean and covariance of all the data seen so far, in constant memory.

    This is Bishop's sequential estimate 2.126, for batches of any size. ``a + b`` is the estimate
    of a's data followed by b's.

    Parameters
    ----------
    halflife : float, optional
        A row's weight halves for every `halflife` rows that follow it, whatever their weights
        and however they are batched. By default nothing is forgotten.
    n_columns : int, optional
        The length of a row. Needed only to begin a stream of rows with a single 1-D row.

    Notes
    -----
    The first update determines the shape, as in `Gaussian.fit`: a number or a 1-D array begins a
    stream of scalars, and a 2-D array a stream of rows, in which a later 1-D array is one row.
    """

    def __init__(self, halflife: float | None = None, *, n_columns: int | None = None) -> None:
        super().__init__(n_columns)
        self._halflife = (
            math.inf
            if halflife is None
            else check_number(halflife, "halflife", above=0, allow_infinite=True)
        )
        self._flushed: RunningMoments | None = None
        self._buffer = np.empty((0, 0))
        self._buffer_weights: list[float] = []
        self._cached: RunningMoments | None = None

    def update(self, X: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Add one observation or a batch, and return self. An error leaves the state unchanged.

        Parameters
        ----------
        X : array_like
            A number or shape (n,) in a stream of scalars; shape (D,) or (n, D) in one of rows.
        sample_weight : float or array_like of shape (n,), optional
            Frequency weights: a row of weight 2 counts as two rows, and one of 0.5 as half a
            row. Their scale matters, so first scale relative weights to sum to the sample size.
        """
        if sample_weight is not None:
            X, sample_weight = with_paired_weights(X, sample_weight)
        layout = self._layout or self._infer_layout(X)
        values = layout.read_rows(X)
        weight = 1.0 if sample_weight is None else sample_weight
        n_buffered = len(self._buffer_weights)
        if (
            len(values) == 1
            and n_buffered < len(self._buffer)
            and isinstance(weight, (float, int))
            and 0 <= weight < MAX_BUFFERED_WEIGHT
            and math.hypot(*values.tolist()[0]) < MAX_BUFFERED_NORM
        ):
            self._buffer[n_buffered] = values
            self._buffer_weights.append(weight)
            self._cached = None
        elif len(values):
            weights = as_weights(sample_weight, len(values), allow_all_zero=True)
            if weights is not None or self.halflife:
                layout.check_values(values, self)
            statistics = self._merge_moments(
                self._get_moments(), self._compute_batch_moments(values, weights)
            )
            if not statistics.moments.finite:
                layout.raise_nonfinite_error(values, self)
            self._set_moments(layout, statistics)
        return self

    @property
    def halflife(self) -> float | None:
        """The number of rows over which a weight halves, or None."""
        return self._halflife if self._halflife < math.inf else None

    @property
    def n_rows(self) -> int:
        """The number of observations seen, whatever their weights."""
        return (self._flushed.n_rows if self._flushed else 0) + len(self._buffer_weights)

    @property
    def count(self) -> float:
        """The sum of the weights, after forgetting."""
        statistics = self._get_moments()
        return statistics.moments.min_count if statistics else 0.0

    @property
    def mean(self) -> Any:
        """The weighted mean: a float, or an array of shape (D,)."""
        layout, statistics = self._require_moments()
        return layout.to_output(statistics.moments.means[0])

    @property
    def cov(self) -> Any:
        """The maximum-likelihood variance or (D, D) covariance, which may be singular."""
        layout, statistics = self._require_moments()
        return layout.to_output(statistics.moments.scatters[0] / statistics.moments.min_count)

    def distribution(self, ddof: float = 0) -> Gaussian:
        """Return the Gaussian with this mean and covariance.

        Parameters
        ----------
        ddof : float, default 0
            The scatter is divided by ``count - ddof``, so 1 gives the unbiased covariance (Bishop
            2.125). With forgetting, the correction is scaled so that 1 is still unbiased.
        """
        layout, (moments, _, twice_decayed_weight) = self._require_moments()
        count = moments.min_count
        divisor = count - check_number(ddof, "ddof", minimum=0) * (twice_decayed_weight / count)
        if not divisor > 0:
            raise ValueError(f"ddof={ddof} needs more data than a count of {count:g}.")
        return layout.create_gaussian(moments.means[0], moments.scatters[0] / divisor)

    def __add__(self, other: "RunningGaussian") -> Self:
        if not isinstance(other, RunningGaussian):
            return NotImplemented
        if other._halflife != self._halflife:
            raise ValueError(
                f"Estimates must have the same halflife to be added, not {self.halflife} and "
                f"{other.halflife}."
            )
        total = type(self)(
            self.halflife, n_columns=self._declared_columns or other._declared_columns
        )
        for operand in (self, other):
            if operand._layout and (statistics := operand._get_moments()):
                layout = (total._layout or operand._layout).merge_columns(
                    operand._layout, "The right operand"
                )
                total._set_moments(layout, self._merge_moments(total._get_moments(), statistics))
        return total

    def __radd__(self, zero: int) -> Self:
        """Let the built-in `sum` merge estimates."""
        return self + type(self)(self.halflife) if zero == 0 else NotImplemented

    def __repr__(self) -> str:
        moments = {"mean": self.mean, "cov": self.cov} if self.count else {}
        return format_repr(self, count=self.count, halflife=self.halflife, **moments)

    def _compute_batch_moments(self, values: Reals, weights: Floats | None) -> RunningMoments:
        if self._halflife == math.inf:
            moments = compute_column_moments(Rows(values, weights))
            return RunningMoments(moments, len(values), moments.min_count)
        start_index = -int(min(len(values), 1 + UNDERFLOW_HALFLIVES * self._halflife))
        decay = np.exp2(np.arange(start_index + 1, 1) / self._halflife)
        decayed_weights: Floats = decay if weights is None else weights[start_index:] * decay
        moments = compute_column_moments(Rows(values[start_index:], decayed_weights))
        return RunningMoments(moments, len(values), float(np.einsum("i,i", decayed_weights, decay)))

    def _merge_moments(
        self, earlier: RunningMoments | None, later: RunningMoments
    ) -> RunningMoments:
        if earlier is None:
            return later
        decay = 0.5 ** (later.n_rows / self._halflife)
        return RunningMoments(
            combine_moments((earlier.moments, later.moments), (decay, 1.0)),
            earlier.n_rows + later.n_rows,
            decay * decay * earlier.twice_decayed_weight + later.twice_decayed_weight,
        )

    def _get_moments(self) -> RunningMoments | None:
        """Include the buffered rows without flushing, so that reads do not alter later rounding."""
        if self._cached is None and self._layout:
            weights = np.array(self._buffer_weights, float)
            buffered = self._compute_batch_moments(self._buffer[: len(weights)], weights)
            self._cached = self._merge_moments(self._flushed, buffered)
        return self._cached

    def _require_moments(self) -> tuple[Layout, RunningMoments]:
        statistics = self._get_moments()
        if not (self._layout and statistics and statistics.moments.min_count > 0):
            raise self._create_no_data_error()
        return self._layout, statistics

    def _set_moments(self, layout: Layout, statistics: RunningMoments) -> None:
        if self._layout is None:
            self._buffer = np.empty((BUFFER_ROWS, layout.n_columns))
        self._layout, self._buffer_weights = layout, []
        self._flushed = self._cached = statistics

    def _get_state(self) -> State:
        state = super()._get_state() | {"halflife": self.halflife}
        if self._flushed is None:
            return state
        moments, n_rows, twice_decayed_weight = self._flushed
        return state | {
            "n_rows": n_rows,
            "count": moments.min_count,
            "twice_faded": twice_decayed_weight,
            "mean": moments.means[0],
            "scatter": moments.scatters[0],
            "waiting": self._buffer[: len(self._buffer_weights)].copy(),
            "waiting_weights": np.array(self._buffer_weights, float),
        }

    @classmethod
    def _restore_state(cls, state: State) -> Self:
        running = cls(state["halflife"], n_columns=state["n_columns"])
        if state["layout"] is None:
            return running
        layout = Layout.from_tuple(state["layout"])
        moments = Moments(
            [check_number(state["count"], "count", minimum=0)],
            read_array(state, "mean", (layout.n_columns,))[None],
            read_semidefinite_matrix(state, "scatter", layout.n_columns)[None],
        )
        n_rows = check_integer(state["n_rows"], "n_rows", minimum=1)
        twice_decayed_weight = check_number(state["twice_faded"], "twice_faded", minimum=0)
        running._set_moments(layout, RunningMoments(moments, n_rows, twice_decayed_weight))
        buffered_rows = read_array(state, "waiting", (-1, layout.n_columns))
        weights = read_array(state, "waiting_weights", (len(buffered_rows),))
        for row, weight in zip(buffered_rows, weights.tolist(), strict=True):
            running.update(row, weight)
        return running
