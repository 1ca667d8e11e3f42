"""Online EM: Robbins-Monro steps on the moments (Cappé and Moulines 2009).

Step sizes depend on the weight seen, not on the number of batches, so batch size matters little.
"""

import copyreg
import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gaussx._core.moments import get_diagonals
from gaussx._core.simd import (
    GaussianMStep,
    Moments,
    Rows,
    combine_moments,
    kernels,
    regroup_moments,
)
from gaussx._data.rows import get_weights, take_rows
from gaussx._data.sources import ArraySource
from gaussx._em.families.base import Family
from gaussx._native._moments import compute_moment_divergence

STEP_EXPONENT = 0.6
"""Steps fall as this power of the rows seen: slowly enough for EM's slow directions to move."""
_INITIAL_MEMORY_FRACTION = 0.25
"""The memory at first, as a fraction of the weight of the initial batch fit."""
_STEPS_PER_MEMORY = 4
_MOMENT_FIELDS = ("recent", "average")
_DRIFT_PER_ROW = 0.05
_DRIFT_PER_MEAN = 10
"""A divergence above the sum of these two log-likelihoods is too large to be chance."""


@dataclass(frozen=True)
class OnlineState:
    """All that online EM remembers. Both moments have the total weight `weight`."""

    recent: Moments
    """Gives the parameters for the E-step."""
    average: Moments
    """Gives the reported parameters: an average in which all rows count equally."""
    weight: float
    first_weight: float
    """The weight of the initial batch fit."""
    n_rows: int
    objective: float
    """The recent log-likelihood per row. Each batch is scored before it updates the moments."""
    weight_factor: float = 1.0
    """The factor that the batch fit applied to its weights, and that later weights need too."""

    def __post_init__(self) -> None:
        for name in ("weight", "first_weight", "n_rows", "weight_factor"):
            if not 0 < (value := getattr(self, name)) < math.inf:
                raise ValueError(f"A stream's {name} must be positive and finite, not {value}.")

    def __getstate__(self) -> dict[str, Any]:
        # Serializers such as skops ignore copyreg, so give them the constructor's arguments.
        get_reduction = copyreg.dispatch_table[Moments]
        moments = {name: get_reduction(getattr(self, name))[1] for name in _MOMENT_FIELDS}
        return vars(self) | moments

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, **{name: Moments(*state[name]) for name in _MOMENT_FIELDS})

    def get_memory(self, halflife: float | None) -> float:
        """Return the weight over which `recent` decays by a factor of e."""
        if halflife is not None:
            return halflife / math.log(2)
        growth = math.pow(self.weight / self.first_weight, STEP_EXPONENT)
        return _INITIAL_MEMORY_FRACTION * self.first_weight * growth


def update_online(
    state: OnlineState, rows: Rows, family: Family, halflife: float | None
) -> tuple[OnlineState, bool]:
    """Update `state` with a batch, in slices that are short compared with the memory.

    Also return True if there is no `halflife` and the rows differ from the earlier ones.
    """
    has_drifted = False
    cumulative_weights, start, m_step = get_weights(rows).cumsum(), 0, family.create_m_step()
    while start < rows.n_rows:
        memory = state.get_memory(halflife)
        target = (cumulative_weights[start - 1] if start else 0.0) + memory / _STEPS_PER_MEMORY
        # Take at least one row, even if the memory is lost in rounding the cumulative weight.
        stop = min(start + int(cumulative_weights[start:].searchsorted(target)) + 1, rows.n_rows)
        step_rows = take_rows(rows, slice(start, stop))
        if weight := float(get_weights(step_rows).sum()):
            components = m_step.estimate_components(state.recent)
            source = family.embed_source(ArraySource(step_rows))
            moments = family.compute_online_moments(components, source, memory)
            previous, state = state, _take_step(state, moments, weight, stop - start, halflife)
            if halflife is not None:
                state = _reinitialize_components(state, previous, family, m_step)
            elif not has_drifted:
                has_drifted = _has_drifted(moments, previous.average, weight, family)
        start = stop
    if halflife is None and not has_drifted:
        has_drifted = _has_drifted(state.recent, state.average, state.get_memory(None), family)
    return state, has_drifted


def _has_drifted(moments: Moments, average: Moments, n_rows: float, family: Family) -> bool:
    """Return True if `moments` differ from `average` substantially, and beyond chance."""
    min_variances = family.constraints.ridge + family.constraints.floors
    is_tied = family.structure.code == "EEE"
    divergence = compute_moment_divergence(moments, average, min_variances, is_tied)
    return divergence > _DRIFT_PER_ROW + _DRIFT_PER_MEAN * average.means.size / n_rows


def _take_step(
    state: OnlineState, moments: Moments, weight: float, n_rows: int, halflife: float | None
) -> OnlineState:
    memory = state.get_memory(halflife)
    step = -math.expm1(-weight / memory)
    # With a half-life the total weight tends to the memory. Without one it is the weight seen.
    total = state.weight + (weight if halflife is None else step * (memory - state.weight))

    def interpolate_moments(old: Moments, fraction: float) -> Moments:
        coefficients = total * (1 - fraction) / state.weight, total * fraction / weight
        return combine_moments((old, moments), coefficients)

    if halflife is None:
        recent = interpolate_moments(state.recent, step)
        average = interpolate_moments(state.average, weight / total)
    else:
        recent = average = interpolate_moments(state.recent, step * memory / total)
    objective = state.objective + step * (moments.log_likelihood / weight - state.objective)
    n_rows += state.n_rows
    return OnlineState(
        recent, average, total, state.first_weight, n_rows, objective, state.weight_factor
    )


def _reinitialize_components(
    state: OnlineState, previous: OnlineState, family: Family, m_step: GaussianMStep
) -> OnlineState:
    """Give each component that drift has emptied one half of the relatively widest component."""
    policy, moments = family.empty_policy, state.recent
    min_rows = family.structure.get_min_rows(family.n_columns)
    min_weight = policy.get_min_online_weight(min_rows, state.weight)
    if moments.min_count >= min_weight:
        return state
    was_occupied = previous.recent.counts >= policy.get_min_online_weight(min_rows, previous.weight)
    is_empty = (moments.counts < min_weight) & list(map(policy.should_reinitialize, was_occupied))
    if is_empty.all() or not is_empty.any():
        return state
    n_components, n_columns = moments.means.shape
    for empty in np.flatnonzero(is_empty).tolist():
        components = m_step.estimate_components(moments)
        variances = get_diagonals(components.covariances)
        ratios = (components.weights * ~is_empty)[:, None] * variances / variances[empty]
        widest, column = map(int, np.unravel_index(ratios.argmax(), ratios.shape))
        weight = moments.counts[[widest, empty]].sum()
        halves = kernels.split_gaussian(components, widest, weight, np.eye(n_columns)[column])
        replacements = {widest: n_components, empty: n_components + 1}
        groups = [[replacements.get(k, k)] for k in range(n_components)]
        moments = regroup_moments([moments, halves], groups)
    moments = m_step.convert_moments(moments)
    return replace(state, recent=moments, average=moments)
