"""A finished fit, and the warnings that it calls for."""

import math
from typing import NamedTuple

import numpy as np
import scipy

from gaussx._core.arrays import Floats
from gaussx._core.exceptions import ConvergenceWarning, DegenerateFitWarning, warn
from gaussx._core.moments import get_diagonals
from gaussx._core.simd import Components, Moments, kernels, regroup_moments
from gaussx._data.profile import Profile
from gaussx._data.sample import Sample
from gaussx._data.tables import Names
from gaussx._em.families.base import Family
from gaussx._em.families.empty_policy import EMPTY_ROWS, SINGLETON_ROWS
from gaussx._em.identifiability import find_unresolved_components
from gaussx._em.solver import Solution
from gaussx._em.stages import FitContext

_MAX_MESSAGES_SHOWN = 3
_MIN_SHRUNK_ROWS = 2.5
"""With shrinkage, three rows determine a component whatever its structure."""


class FitResult(NamedTuple):
    family: Family
    components: Components
    input_moments: Moments
    """The moments from which `components` were estimated, or else those that they give."""
    objective: float
    """The penalized log-likelihood of `components`, per unit of weight."""
    history: list[float]
    """One objective per iteration."""
    converged: bool
    warning_messages: list[str]
    profile: Profile
    names: Names

    def without_component_warnings(self) -> "FitResult":
        """Keep only the warnings about columns, for components that the user did not ask for."""
        return self._replace(warning_messages=list(self.family.constraints.warning_messages))

    def issue_warnings(self) -> None:
        warn_degenerate_fit(self.warning_messages)
        if not self.converged and self.history:
            warn(
                f"EM had not converged after {len(self.history)} iterations. "
                "Raise max_iter or tol.",
                ConvergenceWarning,
            )


def build_result(context: FitContext, solution: Solution) -> FitResult:
    """Sort the components in their family's order, unless the user's input fixes the order."""
    if not math.isfinite(solution.objective):
        raise ValueError(
            f"The log-likelihood of X is {solution.objective} at the start of EM: it overflows "
            "float64. Check the initial parameters, or rescale X."
        )
    sample = context.data.sample
    result = FitResult(*solution, [], sample.profile, sample.names)
    result = sort_components(result, context.options.fixes_order or sample.rows.labels is not None)
    row_counts = np.array(result.input_moments.count_rows(sample.full.row_weight))
    messages = find_warning_messages(result.family, result.components, row_counts, sample)
    return result._replace(warning_messages=messages)


def sort_components(result: FitResult, keeps_order: bool = False) -> FitResult:
    """Reorder the components, and copy the moments out of the solver's memory."""
    components, moments = result.components, result.input_moments
    order = list(range(moments.n_components))
    if not keeps_order:
        order = result.family.get_component_order(components, moments.counts)
    return result._replace(
        components=components if order == sorted(order) else components.take(order),
        input_moments=regroup_moments([moments], [[k] for k in order]),
    )


def warn_degenerate_fit(messages: list[str]) -> None:
    if messages:
        n_omitted = len(messages) - _MAX_MESSAGES_SHOWN
        suffix = f" There are {n_omitted} more such components." if n_omitted > 0 else ""
        warn(" ".join(messages[:_MAX_MESSAGES_SHOWN]) + suffix, DegenerateFitWarning)


def find_warning_messages(
    family: Family, components: Components, row_counts: Floats, sample: Sample | None = None
) -> list[str]:
    """List what the user must act on, given the number of rows in each component."""
    messages = list(family.constraints.warning_messages)
    if family.empty_policy.expects_empty or family.fixed.covariances is not None:
        return messages
    defects = family.find_defects(components)
    if sample:
        defects = find_unresolved_components(family, components, row_counts, sample) | defects
        defects |= _find_censored_components(components, row_counts, sample)
    for k, defect in defects.items():
        messages.append(f"{'The fit' if len(row_counts) == 1 else f'Component {k}'} {defect}")
    if family.n_components > 1:
        return messages + _describe_small_components(family, components, row_counts, sample)
    has_errors = sample and sample.error_variance is not None and sample.error_variance.all()
    if not has_errors and family.is_at_floor(components):
        messages.append(
            "The fit has collapsed onto tied values, and its scale is only their precision. Model "
            "those values separately."
        )
    return messages


def _describe_small_components(
    family: Family, components: Components, row_counts: Floats, sample: Sample | None
) -> list[str]:
    constraints, messages = family.constraints, []
    min_rows = family.structure.get_min_rows(family.n_columns)
    min_rows = _MIN_SHRUNK_ROWS if constraints.shrinkage else max(min_rows, SINGLETON_ROWS)
    collapsed = []
    if sample and sample.rounded_rows:
        collapsed = kernels.find_collapsed_components(
            components, constraints.floors, sample.rounded_rows
        )
    for k, row_count in enumerate(row_counts.tolist()):
        if row_count < EMPTY_ROWS:
            messages.append(f"Component {k} is empty. Use fewer components.")
        elif row_count < min_rows:
            rows = "one row" if row_count < SINGLETON_ROWS else f"{row_count:.0f} rows"
            messages.append(
                f"Component {k} holds only {rows}. Remove outliers, or use fewer components."
            )
        elif k in collapsed:
            messages.append(f"Component {k} sits on one rounded value. Use fewer components.")
    return messages


def _find_censored_components(
    components: Components, row_counts: Floats, sample: Sample
) -> dict[int, str]:
    """Find the components that expect less than one row within the data's outermost limits."""
    if sample.rows.bounds is None:
        return {}
    stds = np.sqrt(get_diagonals(components.covariances))
    lower_cdf, upper_cdf = scipy.special.ndtr((sample.extent[:, None] - components.means) / stds)
    is_censored = ((upper_cdf - lower_cdf) * row_counts[:, None] < 1).any(axis=1)
    indices = np.flatnonzero(is_censored & (row_counts > SINGLETON_ROWS)).tolist()
    message = "lies beyond the limits of the data, which do not determine its mean and spread."
    return dict.fromkeys(indices, message)
