from collections.abc import Callable
from enum import IntEnum
from typing import Any, Protocol

from gaussx._native._moments import Moments

class _StoppingRule(Protocol):
    @property
    def tolerance(self) -> float: ...
    @property
    def max_iterations(self) -> int: ...
    @property
    def accelerate(self) -> bool: ...

class RunStatus(IntEnum):
    NEW = 0
    RUNNING = 1
    CONVERGED = 2
    MAX_ITERATIONS = 3
    OVERFLOWED = 4
    OSCILLATING = 5
    STOPPED = 6

class MStep:
    """Estimates parameters from moments. An instance serves one thread at a time."""

    @property
    def n_components(self) -> int: ...
    @property
    def n_columns(self) -> int: ...
    def convert_moments(self, start: Moments) -> Moments:
        """Copy `start`, and initialize any statistics that this M-step needs and it lacks."""

class EStep:
    """Computes moments under the parameters that its M-step estimated last."""

    n_batches: int
    is_stale: bool
    truncation_error: float

class RangeEStep(EStep):
    """An E-step on rows in memory, which can also process a range of them."""

class Run:
    """The state of EM from one start. Only an `EMSolver` changes it."""

    @property
    def input_moments(self) -> Moments:
        """The moments from which the current parameters were estimated."""
    @property
    def moments(self) -> Moments:
        """The E-step's result under the current parameters."""
    @property
    def initial_components(self) -> Any:
        """The current parameters if they are a start from which no step was taken, else None."""
    @property
    def status(self) -> RunStatus: ...
    @property
    def is_finished(self) -> bool:
        """Whether the run ended for a reason that more iterations would not change."""
    @property
    def objective(self) -> float:
        """The penalized log-likelihood per unit of weight."""
    @property
    def quantization_penalty(self) -> float:
        """The penalty in `objective` for components that are narrower than the data's rounding."""
    @property
    def estimated_gap(self) -> float:
        """The objective that further iterations are estimated to gain."""
    @property
    def history(self) -> list[float]:
        """The initial objective, and then that after each iteration."""
    @property
    def n_iterations(self) -> int: ...

class EMSolver:
    """Alternates an E-step with its M-step. An instance serves one thread at a time.

    With `truncated_e_step`, most iterations use that, and `e_step` takes over if it is inaccurate.
    """

    total_weight: float
    def __init__(
        self, e_step: EStep, total_weight: float, truncated_e_step: EStep | None = None
    ) -> None: ...
    def create_run(self, start: Moments, history: list[float] | None = None) -> Run:
        """Return a new run that begins with an M-step on `start`, and continues any `history`."""
    def resume_run(self, moments: Moments, history: list[float], components: Any = None) -> Run:
        """Return a run whose last E-step, under `components`, gave `moments` and `history[-1]`."""
    def evaluate_run(self, run: Run, keep_history: bool = True) -> Run:
        """Recompute `run` from its `input_moments` with this solver's steps, and return it."""
    def run_em(
        self,
        run: Run,
        stopping_rule: _StoppingRule,
        callback: Callable[[Run], bool | None] | None = None,
        callback_interval: int = 1,
    ) -> Run:
        """Iterate until `stopping_rule` holds or `callback` returns True, and return `run`."""
