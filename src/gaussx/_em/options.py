"""The caller's choices for a fit."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from gaussx._core.arrays import Floats
from gaussx._core.simd import Components, Moments
from gaussx._data.copies import MANY_COPIES, CopyRule

if TYPE_CHECKING:
    from gaussx._em.scoring import Scoring

Start = Moments | Components
Report = Callable[[str, float, float], None]
"""Takes the name of a phase, the fraction of it that is complete, and the objective per row."""


class PartialParameters(NamedTuple):
    """Parameters that the user provides. `covariances` is a stack in the structure's layout."""

    weights: Floats | None = None
    means: Floats | None = None
    covariances: Floats | None = None


NO_PARAMETERS = PartialParameters()


class FitOptions(NamedTuple):
    """How to run a fit. None stands for "auto"."""

    plain_em: bool = False
    tol: float | None = None
    max_iter: int | None = None
    n_init: int | None = None
    init_params: str = "auto"
    weight_type: str | None = "auto"
    """Here None stands for relative weights that already sum to the sample size."""
    copy_rule: CopyRule | None = MANY_COPIES
    """With `weight_type="auto"`, when repeats of a row do not add to the sample size."""
    initial_parameters: PartialParameters = NO_PARAMETERS
    initial_centers: Floats | None = None
    """The start assigns each row to the nearest of these."""
    warm_start: Start | None = None
    warm_bound: float = -math.inf
    """The last bound of the fit that `warm_start` continues, for plain EM's stopping rule."""
    warm_background: float | None = None
    """The background weight of that fit, if it had one."""
    scoring: "Scoring | None" = None
    """Ranks the runs of a search. By default the family's is used."""
    is_brief: bool = False
    """Whether a search only runs a few starts, as for each of many numbers of components."""
    report: Report | None = None
    report_plan: Callable[[str], None] | None = None

    @property
    def has_start(self) -> bool:
        """Whether the initial means are provided."""
        return not (
            self.warm_start is None
            and self.initial_centers is None
            and self.initial_parameters.means is None
        )

    @property
    def fixes_order(self) -> bool:
        """Whether the provided parameters determine which component is which."""
        return self.initial_parameters is not NO_PARAMETERS or self.has_start

    @property
    def allows_search(self) -> bool:
        return not (self.fixes_order or self.plain_em or self.n_init == 1)
