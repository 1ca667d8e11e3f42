"""The criteria that compare models, on the scale of -2 log-likelihood."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from gaussx._core.arrays import Floats
from gaussx._core.scoring import Output, score_rows
from gaussx._core.simd import Components, Rows, kernels
from gaussx._data.profile import Profile
from gaussx._data.rows import get_weights, take_rows
from gaussx._data.sample import Dataset
from gaussx._data.sources import ArraySource, Source
from gaussx._em.families.base import Family
from gaussx._em.selection.evaluation import Criterion
from gaussx._em.solver import StageSolver

HELD_OUT_FRACTION = 0.25
NOISE_STANDARD_ERRORS = 2
"""A larger model must lead by this many standard errors of the held-out difference."""


def create_information_criterion(name: str) -> Criterion:
    def compute_score(
        solver: StageSolver,
        profile: Profile,
        get_components: Callable[[], Components],
        log_likelihood: float,
    ) -> float:
        if name == "icl":
            moments = solver.stage.dataset.source.compute_moments(get_components(), True, hard=True)
            log_likelihood = moments.log_likelihood
        penalty_per_parameter = 2 if name == "aic" else math.log(profile.total_weight)
        return -2 * log_likelihood + penalty_per_parameter * solver.stage.workload.n_parameters

    return Criterion(compute_score)


def compute_classification_losses(
    dataset: Dataset, fits: Sequence[Components]
) -> list[list[float]]:
    """Sum, for each fit, -log of each row's largest responsibility, and each row's entropy."""
    losses: Floats = np.sum(list(dataset.source.map(partial(_sum_block_losses, fits))), axis=0)
    return losses.tolist()  # type: ignore[no-any-return]


def _sum_block_losses(fits: Sequence[Components], rows: Rows, _: int) -> list[tuple[float, float]]:
    return [
        kernels.sum_classification_losses(components, rows) if components.n_terms > 1 else (0, 0)
        for components in fits
    ]


def _create_held_out_criterion(held_out: Rows, are_counts: bool) -> Criterion:
    """Score the `held_out` rows, whose weights are counts or else relative."""
    weights = get_weights(held_out)
    squared_weights = weights if are_counts else np.square(weights)

    def compute_row_scores(family: Family, components: Components) -> Floats:
        task = partial(score_rows, components, output=Output.LOG_DENSITIES)
        blocks = family.embed_source(ArraySource(held_out)).map(lambda rows, _: task(rows))
        return -2 * np.concatenate(list(blocks), dtype=np.float64)

    def compute_score(
        solver: StageSolver, profile: Profile, get_components: Callable[[], Components], _: float
    ) -> float:
        scores = compute_row_scores(solver.family, get_components())
        return profile.weight_factor * float(weights @ scores)

    def estimate_noise(family: Family, profile: Profile, *fits: Components) -> float:
        differences = np.subtract(*(compute_row_scores(family, fit) for fit in fits))
        deviations = differences - np.average(differences, weights=weights)
        standard_error = math.sqrt(squared_weights @ np.square(deviations))
        return NOISE_STANDARD_ERRORS * profile.weight_factor * standard_error

    return Criterion(compute_score, HELD_OUT_FRACTION / (1 - HELD_OUT_FRACTION), estimate_noise)


def split_held_out(
    source: Source, weight_type: str, rng: "np.random.Generator"
) -> tuple[Source, Criterion]:
    """Return the training rows, and a criterion that scores the others."""
    if not isinstance(source, ArraySource) or source.rows.n_rows < 4:
        raise ValueError("criterion='heldout' needs X to be one table of at least 4 rows.")
    rows, weights = source.rows, get_weights(source.rows)
    held_out_weights = weights * (rng.permutation(rows.n_rows) < HELD_OUT_FRACTION * rows.n_rows)
    has_count_weights = weight_type in ("auto", "counts") and np.array_equal(
        weights, weights.round()
    )
    if has_count_weights and 1 < weights.max() < 2**53:
        held_out_weights = rng.binomial(weights.astype(np.int64), HELD_OUT_FRACTION).astype(
            np.float64
        )
    if not held_out_weights.any() or np.array_equal(held_out_weights, weights):
        raise ValueError("criterion='heldout' needs more rows of positive sample_weight.")
    # Zero weights keep each row's index for error messages, and copy nothing.
    training = ArraySource(rows.replace(weights=weights - held_out_weights), source.names)
    held_out = take_rows(rows.replace(weights=held_out_weights), held_out_weights > 0)
    held_out = held_out.replace(missing=bool(np.isnan(held_out.values).any()))
    return training, _create_held_out_criterion(held_out, has_count_weights)
