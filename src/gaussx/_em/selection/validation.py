"""Choose a model by the held-out loss of the task that it serves.

Moments are additive, so one E-step on each fold gives the training moments of every fold, and each
regularization then costs only M-steps and predictions.
"""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise, product
from typing import Generic, NamedTuple, TypeVar

from gaussx._core.arrays import Floats
from gaussx._core.moments import compute_moments, merge_moments
from gaussx._core.simd import Components, Moments, Rows
from gaussx._data.rows import join_rows, take_rows
from gaussx._em.data import N_FOLDS, assign_folds

Choice = TypeVar("Choice")

STANDARD_ERRORS = 0.5
"""A candidate within this many standard errors of the best is about as good."""


class Candidate(NamedTuple, Generic[Choice]):
    choice: Choice
    row_losses: Floats
    """The held-out loss of each row, times its weight."""
    loss: float


def create_candidate(choice: Choice, row_losses: Floats) -> Candidate[Choice]:
    loss = float(row_losses.sum())
    return Candidate(choice, row_losses, loss if loss == loss else math.inf)


def split_folds(rows: Rows, repeats: Floats | None) -> list[Rows]:
    """Split distinct `rows`. Copies stay in one fold, and `repeats` are divided among the folds."""
    ordered, offsets = assign_folds(rows, repeats, N_FOLDS)
    return [take_rows(ordered, slice(*bounds)) for bounds in pairwise(offsets)]


def compute_training_moments(fold_moments: Sequence[Moments]) -> list[Moments]:
    """Return, for each fold, the moments of all the others."""
    return [
        merge_moments([*fold_moments[:fold], *fold_moments[fold + 1 :]])
        for fold in range(len(fold_moments))
    ]


def estimate_training_moments(
    components: Components,
    folds: Sequence[Rows],
    run_m_step: Callable[[Moments], Components],
    n_steps: int = 1,
) -> list[Moments]:
    """Return each fold's training moments, after `n_steps` of EM from a fit to all the rows.

    Without those, the held-out rows would shape the others' responsibilities and missing cells.
    """
    diagonal = components.diagonal
    moments = [compute_moments(components, fold, diagonal) for fold in folds]
    if len(folds) == 1:
        return moments
    training = compute_training_moments(moments)
    if components.n_components == 1 and not folds[0].missing:
        return training
    for fold in range(len(folds)):
        rows = join_rows([*folds[:fold], *folds[fold + 1 :]])
        for _ in range(n_steps):
            training[fold] = compute_moments(run_m_step(training[fold]), rows, diagonal)
    return training


def minimize_on_grid(
    evaluate: Callable[..., Candidate[Choice]],
    grids: Sequence[Sequence[float]],
    start: Sequence[float],
) -> Candidate[Choice]:
    """Move one of `evaluate`'s arguments at a time along its grid, while the loss falls."""
    best, previous = tuple(start), None
    candidates = {best: evaluate(*best)}
    while best != previous:
        previous = best
        for (axis, grid), step in product(enumerate(grids), (1, -1)):
            while 0 <= (index := grid.index(best[axis]) + step) < len(grid):
                neighbor = (*best[:axis], grid[index], *best[axis + 1 :])
                if neighbor not in candidates:
                    candidates[neighbor] = evaluate(*neighbor)
                if not candidates[neighbor].loss < candidates[best].loss:
                    break
                best = neighbor
    return candidates[best]


def choose_simplest(candidates: Sequence[Candidate[Choice]]) -> Candidate[Choice]:
    """Return the first of `candidates` whose loss is within noise of the lowest."""
    best = min(candidates, key=lambda candidate: candidate.loss)
    for candidate in candidates:
        differences = candidate.row_losses - best.row_losses
        if (
            candidate.loss - best.loss
            <= STANDARD_ERRORS * differences.std() * len(differences) ** 0.5
        ):
            return candidate
    return best
