"""The immutable fitted state of a mixture estimator."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from gaussx._data.tables import Names
from gaussx._em.families.base import Family
from gaussx._em.families.constraints import Constraints
from gaussx._em.families.prior import ComponentPrior
from gaussx._em.families.variational import WeightPrior
from gaussx._em.online import OnlineState
from gaussx._em.result import FitResult
from gaussx._em.tied import pool_scatters
from gaussx.distributions import Mixture


@dataclass(frozen=True, eq=False, kw_only=True)
class FittedState:
    """All that a mixture estimator has learned. The defaults describe user-provided parameters.

    An estimator replaces its state in one assignment, so a failed fit changes nothing and shallow
    copies of the estimator are independent.
    """

    distribution: Mixture
    constraints: Constraints
    n_parameters: int
    converged: bool = False
    degenerate: bool = False
    n_iter: int = 0
    lower_bound: float = -math.inf
    lower_bounds: list[float] = field(default_factory=list)
    used_labels: bool = False
    """Whether the fit had known labels, without which a refit would differ."""
    online_state: OnlineState | None = None
    """The moments from which `partial_fit` continues."""
    covariance_type: str = ""
    """Elliptical mixtures only: the value at fit time, which `set_params` does not change."""
    names: Names = None
    """`VonMisesMixture` only: the column names, which its distribution does not store."""
    prior: ComponentPrior | None = None
    """`BayesianGaussianMixture` only, as is `weight_prior`."""
    weight_prior: WeightPrior | None = None

    @classmethod
    def from_result(cls, result: FitResult, distribution: Mixture, **fields: Any) -> Self:
        """Create the state after a batch fit. `fields` holds the family-specific fields."""
        moments, profile = result.input_moments, result.profile
        if result.family.structure.code == "EEE" and moments.n_components > 1:
            moments = pool_scatters(moments)
        weight = profile.total_weight
        online_state = OnlineState(
            moments,
            moments,
            weight,
            weight,
            profile.n_rows,
            result.objective,
            profile.weight_factor,
        )
        return cls(
            distribution=distribution,
            constraints=replace(result.family.constraints, column_priors=None),
            n_parameters=result.family.n_parameters,
            converged=bool(result.converged),
            degenerate=bool(result.warning_messages),
            n_iter=len(result.history),
            lower_bound=result.objective,
            lower_bounds=result.history,
            online_state=online_state,
            **fields,
        )

    @classmethod
    def from_parameters(cls, distribution: Mixture, family: Family, **fields: Any) -> Self:
        """Create the state for user-provided parameters, which have no ridge or variance floors."""
        if family.noise:
            raise ValueError("noise needs a fit, since the background's box comes from the data.")
        zeros = np.zeros(math.prod(distribution.event_shape) * family.column_width)
        constraints = Constraints(zeros, zeros, support=getattr(family, "support", None))
        family = replace(family, n_components=len(distribution.weights), constraints=constraints)
        return cls(
            distribution=distribution,
            constraints=constraints,
            n_parameters=family.n_parameters,
            **fields,
        )
