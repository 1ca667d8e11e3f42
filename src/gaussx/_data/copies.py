"""Tell copies of one observation from independent observations that are equal by chance.

A join, an oversampler or an integer survey weight repeats a row but adds no evidence. A frequency
table's counts are evidence. They differ in the cells next to a repeated row, on the grid to which
the values were recorded: chance cannot fill one cell many times and leave its neighbors empty.
Heaping on round values can, but it leaves rare values unrepeated, and ties in the other columns.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from gaussx._core.arrays import Floats, Integers, Reals
from gaussx._core.simd import Rows
from gaussx._data.profile import Profile, profile_source
from gaussx._data.rows import (
    MAX_COPY_RATIO,
    drop_zero_weight_rows,
    get_weights,
    join_rows,
    merge_duplicate_rows,
    take_rows,
)
from gaussx._data.sample import Sample
from gaussx._data.sources import Source

_MAX_NEIGHBOR_FRACTION = 0.3
"""Rows are copies if a smaller fraction has a neighbor. Continuous values reach 0.11 by chance."""
_MAX_STEP_RATIO = 1.25
"""Successive gaps of a grid differ by less than this ratio, also after a smooth transformation."""
_MAX_REVERSAL_FRACTION = 0.2
"""A smooth function reverses at a smaller fraction of its steps. Noise does so at two thirds."""
_MIN_SURVEY_WEIGHT, _MAX_SMALL_WEIGHT_FRACTION = 10, 0.1
"""Survey weights are at least this large, in all but this fraction of the rows."""
_MIN_ROWS_FOR_DIVISOR = 20
"""By chance, this many counts are all even with a probability of about 1e-6."""
_MAX_BOX_RATIO = 8
"""A box that would have this many times the subsample's rows is not read."""


class CopyRule(NamedTuple):
    """When to test whether repeated rows are copies."""

    max_repeated_fraction: float
    """With at most this fraction of the distinct rows repeated, the sample size is left alone."""
    min_distinct_rows: int
    """Fewer distinct rows are read as categories, whose counts are evidence."""
    max_heaped_fraction: float
    """With at most this fraction repeated, ties that heaping could explain are evidence."""

    def is_met(self, distinct_values: Floats, repeats: Floats | None) -> bool:
        if repeats is None or len(repeats) < self.min_distinct_rows:
            return False
        repeated_fraction = np.count_nonzero(repeats > 1) / len(repeats)
        if repeated_fraction <= self.max_repeated_fraction:
            return False
        adjacent, aligned = _compute_neighbor_fractions(distinct_values)
        may_be_heaped = repeated_fraction <= self.max_heaped_fraction
        return bool((aligned if may_be_heaped else adjacent) < _MAX_NEIGHBOR_FRACTION)


MANY_COPIES = CopyRule(0.25, 30, 0.95)
"""A few equal rows do not change a likelihood or a BIC from its textbook value."""
ANY_COPIES = CopyRule(0, 1, 0)
"""For predictions, where one copy in another fold would flatter a model."""


def discount_copies(
    source: Source,
    sample: Sample,
    rule: CopyRule,
    get_recorded_values: Callable[[Floats], Floats] = np.asarray,
) -> tuple[Source, Profile] | None:
    """Return the source and profile with each observation counted once, if some are not."""
    profile, rows, repeats = sample.profile, sample.rows, sample.repeats
    if repeats is None or rows.bounds is not None:
        return None
    n_listed_rows = profile.n_rows
    if not sample.is_full_data:
        rows = _read_central_rows(sample)
        n_listed_rows, counts = (
            rows.n_rows,
            get_weights(rows) if profile.weights_are_counts else None,
        )
        rows, repeats = merge_duplicate_rows(rows, counts)
    if repeats is None:
        return None
    if n_listed_rows > rows.n_rows and _has_survey_weights(source, profile):
        return profile_source(source, "relative")
    if rule.is_met(get_recorded_values(rows.values)[:, ~sample.dependence.dependent], repeats):
        factor = compute_copy_discount(get_weights(rows))
        profile = profile._replace(weights_are_counts=False, has_copies=True)
    elif profile.weights_are_counts and len(repeats) >= _MIN_ROWS_FOR_DIVISOR:
        # On a full grid, only a common divisor of the counts shows that the whole table was copied.
        factor = 1 / math.gcd(*map(int, np.unique(repeats)))
    else:
        return None
    if factor == 1 and not profile.has_copies:
        return None
    scaled = sample.full.source.with_scaled_weights(factor)
    scaled.names = source.names
    return scaled, profile._replace(
        n_rows=sample.full.n_rows,
        total_weight=profile.total_weight * factor,
        weight_factor=profile.weight_factor * factor,
    )


def _has_survey_weights(source: Source, profile: Profile) -> bool:
    """Return True if few weights are small, whereas a frequency table has rare rows."""
    if not profile.weights_are_counts or profile.total_weight < _MIN_SURVEY_WEIGHT * profile.n_rows:
        return False
    n_small, n_rows = np.sum(list(source.map(_count_small_weights)), axis=0)
    return bool(n_small < _MAX_SMALL_WEIGHT_FRACTION * n_rows)


def _count_small_weights(rows: Rows, _: int) -> tuple[int, int]:
    weights = get_weights(drop_zero_weight_rows(rows))
    return int(np.count_nonzero(weights < _MIN_SURVEY_WEIGHT)), len(weights)


def compute_copy_discount(weights: Floats) -> float:
    """Return the factor that makes the `weights` of distinct rows sum to Kish's sample size.

    A group of tied observations among them would otherwise count as one very heavy row.
    """
    weights = np.minimum(weights, MAX_COPY_RATIO * np.median(weights))
    return float(weights.sum() / np.square(weights).sum())


def _compute_neighbor_fractions(values: Floats) -> tuple[float, float]:
    """Return the fractions of distinct rows that have another row along the finest column.

    The first counts only rows in the adjacent cell, and the second rows at any distance.
    """
    if not values.size:
        return 1, 1
    levels, ranks = zip(*(np.unique(c, return_inverse=True) for c in values.T), strict=True)
    finest = int(np.argmax([len(column_levels) for column_levels in levels]))
    others = [column for column in ranks if not _is_smooth_function(column, ranks[finest])]
    cells = np.column_stack([ranks[finest], *others])
    cells = cells[np.lexsort(cells.T)]
    steps = np.diff(cells, axis=0)
    is_aligned = ~steps[:, 1:].any(axis=1)
    is_adjacent = is_aligned & (steps[:, 0] == 1)
    gaps = np.diff(levels[finest])
    is_regular = np.abs(np.log(gaps / np.roll(gaps, 1))) < np.log(_MAX_STEP_RATIO)
    n_adjacent = np.count_nonzero(is_regular[cells[:-1][is_adjacent, 0]])
    return n_adjacent / len(values), np.count_nonzero(is_aligned) / len(values)


def _is_smooth_function(ranks: Integers, argument_ranks: Integers) -> bool:
    """Return True for a derived column, such as a square, which adds no dimension to the grid."""
    table = np.empty(argument_ranks.max() + 1, ranks.dtype)
    table[argument_ranks] = ranks
    steps = np.diff(table)
    n_reversals = np.count_nonzero(np.diff(steps[steps != 0] > 0))
    is_function = np.array_equal(table[argument_ranks], ranks)
    return is_function and int(n_reversals) <= _MAX_REVERSAL_FRACTION * len(steps)


def _read_central_rows(sample: Sample) -> Rows:
    """Return all the rows in a small box. A subsample would lose copies and neighbors."""
    values, n_target = sample.rows.values, sample.rows.n_rows
    rate, box = n_target / sample.profile.n_rows, np.tile([[-np.inf], [np.inf]], sample.n_columns)
    for column in np.argsort([len(np.unique(column)) for column in values.T]).tolist():
        fraction = rate * n_target / len(values)
        if fraction < 1 and len(observed := values[~np.isnan(values[:, column]), column]):
            levels = 0.5 + np.array([-fraction, fraction]) / 2
            box[:, column] = np.quantile(observed, levels, method="nearest")
            values = values[_is_in_box(box, values)]
    if len(values) > _MAX_BOX_RATIO * rate * n_target:
        box[:] = np.inf
    blocks = sample.full.source.map(partial(_select_in_box, box))
    return join_rows(list(blocks))


def _is_in_box(box: Floats, values: Floats) -> Reals:
    is_inside = np.ones(len(values), bool)
    for column in np.flatnonzero(box[0] > -np.inf).tolist():
        is_inside &= (values[:, column] >= box[0, column]) & (values[:, column] <= box[1, column])
    return is_inside


def _select_in_box(box: Floats, rows: Rows, _: int) -> Rows:
    return drop_zero_weight_rows(take_rows(rows, _is_in_box(box, rows.values)))
