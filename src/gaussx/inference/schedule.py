"""Step sizes for stochastic approximation."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from gaussx._core.arrays import Floats
from gaussx._core.checks import check_instance, check_number
from gaussx._core.simd import kernels
from gaussx._data.tables import as_floats
from gaussx.distributions.base import State
from gaussx.inference._serialization import Resumable

_CONDITIONS = (
    "the steps must tend to zero (power > 0)",
    "their sum must be infinite, or they may not reach the root (power <= 1)",
    "the sum of their squares must be finite, or the noise does not decay (power > 0.5)",
)


@dataclass(frozen=True)
class StepSchedule(Resumable):
    """The steps ``gain / (n + delay) ** power`` for n = 1, 2, ...

    The defaults give the standard 1/n. Steps that violate one of the three conditions for
    convergence (Bishop 2.130-2.132) raise ValueError; all three hold for ``0.5 < power <= 1``.

    Parameters
    ----------
    gain : float, default 1
        The scale of the steps. For a root finder, about one over the slope at the root.
    power : float, default 1
        The decay exponent of the steps.
    delay : float, default 0
        Makes the early steps smaller and leaves the late ones as they are.
    check : bool, default True
        If false, accept steps that do not converge, for tracking a moving target.
    """

    gain: float = 1.0
    power: float = 1.0
    delay: float = 0.0
    _: KW_ONLY
    check: bool = True

    def __post_init__(self) -> None:
        vars(self).update(
            gain=check_number(self.gain, "gain", above=0),
            power=check_number(self.power, "power", minimum=0),
            delay=check_number(self.delay, "delay", minimum=0),
            check=check_instance(self.check, "check", bool),
        )
        violated = [text for text, met in zip(_CONDITIONS, self.conditions, strict=True) if not met]
        if violated and self.check:
            raise ValueError(
                f"power={self.power:g} does not converge: {'; '.join(violated)}. "
                "Pass check=False to use it anyway."
            )

    @classmethod
    def constant(cls, step: float) -> Self:
        """Return equal steps, which track a moving target with a memory of about 1/step."""
        return cls(check_number(step, "step", above=0), 0.0, check=False)

    @property
    def conditions(self) -> tuple[bool, bool, bool]:
        """Whether the steps tend to zero, have an infinite sum, and a finite sum of squares."""
        return self.power > 0, self.power <= 1, self.power > 0.5

    def __call__(self, n: ArrayLike) -> Floats:
        """Return the size of step `n`, counting from 1; `n` may be an array."""
        step_numbers = as_floats(n, "n")
        if (step_numbers < 1).any():
            raise ValueError(f"n must be at least 1, not {step_numbers.min():g}.")
        return np.asarray(self._compute_step(step_numbers))[()]

    def _compute_step(self, n: Any) -> Any:
        shifted = n + self.delay
        return self.gain / shifted if self.power == 1 else self.gain * shifted**-self.power

    def _compute_steps(self, step_numbers: Floats) -> Floats:
        """Vectorized `_compute_step`, which uses the SIMD kernels for a fractional `power`."""
        if self.power in (0, 1):
            return np.asarray(self._compute_step(step_numbers))
        steps = step_numbers + self.delay
        kernels.log_in_place(steps)
        steps *= -self.power
        kernels.exp_in_place(steps)
        return self.gain * steps

    def _get_state(self) -> State:
        return {"gain": self.gain, "power": self.power, "delay": self.delay, "check": self.check}

    @classmethod
    def _restore_state(cls, state: State) -> Self:
        return cls(state["gain"], state["power"], state["delay"], check=state["check"])
