"""Single-pass selection of rows from a source."""

from functools import partial, reduce

import numpy as np

from gaussx._core.arrays import Floats
from gaussx._core.scoring import Output, score_values
from gaussx._core.simd import Components, Rows
from gaussx._data.profile import Profile
from gaussx._data.rows import (
    drop_zero_weight_rows,
    get_weights,
    join_rows,
    merge_duplicate_rows,
    take_rows,
)
from gaussx._data.sources import Source

_MIXING_WEIGHT = 0.5
"""Sampling is half uniform and half by weight, so that low-weight rows are included too."""


def _copy_block(rows: Rows, _: int) -> Rows:
    return join_rows([drop_zero_weight_rows(rows)])


def read_all_rows(source: Source) -> Rows:
    blocks = list(source.map(_copy_block))
    return blocks[0] if len(blocks) == 1 else join_rows(blocks)


def _draw_block(
    seed: tuple[int, int], rate: float, mean_weight: float, rows: Rows, block_index: int
) -> Rows:
    rng = np.random.default_rng([*seed, block_index])
    if rows.weights is None:
        n_selected = min(int(rate * rows.n_rows + rng.random()), rows.n_rows)
        indices = np.sort(rng.choice(rows.n_rows, n_selected, replace=False))
        probabilities = np.array(rate)
    else:
        probabilities = np.minimum(
            _MIXING_WEIGHT * rate * (rows.weights / mean_weight + (rows.weights > 0)), 1
        )
        indices = np.flatnonzero(rng.random(rows.n_rows) < probabilities)
        probabilities = probabilities[indices]
    selected = take_rows(rows, indices)
    return selected.replace(weights=get_weights(selected) / probabilities)


def draw_rows(source: Source, profile: Profile, n_rows: int, seed: int) -> Rows:
    """Sample about `n_rows` rows, and divide each weight by its inclusion probability."""
    rate, mean_weight = n_rows / profile.n_rows, profile.total_weight / profile.n_rows
    task = partial(_draw_block, (seed, n_rows), rate, mean_weight)
    return join_rows(list(source.map(task)))


def _compute_log_densities(model: Components, rows: Rows) -> Floats:
    return score_values(model, rows.values, Output.LOG_DENSITIES, marginalize=True)


def _select_outliers(model: Components, max_rows: int, rows: Rows, _: int = 0) -> Rows:
    rows = drop_zero_weight_rows(rows)
    if rows.n_rows <= max_rows:
        return join_rows([rows])
    densities = _compute_log_densities(model, rows)
    return take_rows(rows, np.flatnonzero(densities < np.partition(densities, max_rows)[max_rows]))


class OutlierRows:
    """The `max_rows` rows of lowest density under `model`, which cover small distant clusters."""

    def __init__(self, source: Source, model: Components, max_rows: int) -> None:
        select_outliers, self.model = partial(_select_outliers, model, max_rows), model
        self.rows = reduce(
            lambda a, b: select_outliers(join_rows([a, b])), source.map(select_outliers)
        )

    def merge_into(self, subsample: Rows) -> Rows:
        """Replace the rows of `subsample` in the low-density region by these rows, unscaled."""
        if not self.rows.n_rows:
            return subsample
        is_inlier = (
            _compute_log_densities(self.model, subsample)
            > _compute_log_densities(self.model, self.rows).max()
        )
        return (
            join_rows([take_rows(subsample, is_inlier), self.rows])
            if is_inlier.any()
            else subsample
        )


def _select_labeled_block(max_rows: int, rows: Rows, _: int = 0) -> Rows:
    rows = drop_zero_weight_rows(rows)
    assert rows.labels is not None
    classes = np.unique(rows.labels[rows.labels >= 0])
    indices = [np.flatnonzero(rows.labels == label)[:max_rows] for label in classes]
    return take_rows(rows, np.concatenate([np.empty(0, np.intp), *indices]))


def select_labeled_rows(source: Source, max_rows: int) -> Rows:
    """Select up to `max_rows` rows of each label."""
    return _select_labeled_block(
        max_rows, join_rows(list(source.map(partial(_select_labeled_block, max_rows))))
    )


def _select_distinct_block(max_rows: int, rows: Rows, _: int = 0) -> Rows:
    return take_rows(merge_duplicate_rows(drop_zero_weight_rows(rows))[0], np.s_[:max_rows])


def select_distinct_rows(source: Source, max_rows: int) -> Rows:
    """Select up to `max_rows` distinct rows, for when a subsample has too few."""
    return _select_distinct_block(
        max_rows, join_rows(list(source.map(partial(_select_distinct_block, max_rows))))
    )
