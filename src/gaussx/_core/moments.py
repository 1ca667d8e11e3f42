"""Multithreaded reduction of rows to `Moments`."""

from collections.abc import Callable, Iterable
from functools import cache, partial

import numpy as np

from gaussx._core.arrays import Floats
from gaussx._core.memory import require_memory
from gaussx._core.simd import Components, Moments, Rows, combine_moments, kernels
from gaussx._core.threads import SERIAL_SECONDS, map_blocks, run_in_order, split_rows

_UNIT_WEIGHTS = (1.0, 1.0)

# Clearing and merging the scatters of a block costs as much as processing about 100 rows.
_MIN_BLOCK_ROWS_DIAGONAL = 768
"""Minimum rows per parallel block with diagonal scatters."""
_MIN_BLOCK_ROWS_FULL = 2304
"""Minimum rows per parallel block with full scatters."""

# Cost model: single-thread time per row, for K components and D columns.
_ROW_NS = 2
"""Constant term of the E-step, in nanoseconds."""
_COLUMN_NS = 0.4
"""Coefficient of D."""
_COMPONENT_NS = 1.5
"""Coefficient of K."""
_DIAGONAL_COLUMN_NS = 0.3
"""Coefficient of K * D with diagonal covariances."""
_FULL_COLUMN_NS = 0.35
"""Coefficient of K * D with full covariances."""
_FULL_ENTRY_NS = 0.045
"""Coefficient of K * D**2 with full covariances."""
_MAX_IMPRECISE_FACTOR = 3
"""Errors or intervals multiply the E-step time by D, up to this factor."""
_IMPRECISE_CUBIC_SECONDS = 3e-11
"""Coefficient of K * D**3 for full covariances with errors."""
_MISSING_FACTOR = 2
"""Missing values multiply the E-step time by this factor."""
_MISSING_CUBIC_SECONDS = 1e-11
"""Coefficient of K * D**3 for full covariances with missing values."""
_MISSING_OVERHEAD_COMPONENTS = 3
"""Fixed cost of missing values, as a number of components added to K."""
_MOMENTS_COLUMN_SECONDS = 3e-10
"""Coefficient of D for column moments."""
_MOMENTS_ENTRY_SECONDS = 2.5e-11
"""Coefficient of D**2 for column moments with a full scatter."""
SCORING_COST_FRACTION = 0.6
"""Time to evaluate the densities, as a fraction of the time of an E-step."""


@cache
def estimate_seconds_per_row(
    n_components: int,
    n_columns: int,
    diagonal: bool,
    missing: bool = False,
    imprecise: bool = False,
) -> float:
    """Estimate the single-thread E-step time per row from the shape, not from the machine."""
    per_column_ns = (
        _DIAGONAL_COLUMN_NS if diagonal else _FULL_COLUMN_NS + _FULL_ENTRY_NS * n_columns
    )
    per_component_ns = _COMPONENT_NS + n_columns * per_column_ns
    seconds = 1e-9 * (_ROW_NS + _COLUMN_NS * n_columns + n_components * per_component_ns)
    if imprecise:
        return min(n_columns, _MAX_IMPRECISE_FACTOR) * seconds + (
            0 if diagonal else _IMPRECISE_CUBIC_SECONDS * n_components * n_columns**3
        )
    if not missing:
        return seconds
    # At worst, most of a row is missing, and its block of the precision must be inverted.
    inversion_seconds = (
        _MISSING_CUBIC_SECONDS * (n_components + _MISSING_OVERHEAD_COMPONENTS) * n_columns**3
    )
    return _MISSING_FACTOR * seconds + (0 if diagonal else inversion_seconds)


def estimate_row_seconds(n_components: int, diagonal: bool, rows: Rows) -> float:
    """Estimate the single-thread E-step time per row of `rows`."""
    return estimate_seconds_per_row(
        n_components, rows.n_columns, diagonal, rows.missing, rows.imprecise
    )


def merge_moments(parts: Iterable[Moments]) -> Moments:
    """Merge `parts` in order, keeping only the running total in memory."""
    remaining = iter(parts)
    total = next(remaining)
    for part in remaining:
        total = combine_moments((total, part), _UNIT_WEIGHTS)
    return total


def merge_block_moments(
    task: Callable[[int, int], Moments], n_rows: int, row_seconds: float, min_block_rows: int = 0
) -> Moments:
    """Merge the results of `task(start, stop)` over blocks that cover `n_rows` rows."""
    if n_rows * row_seconds < SERIAL_SECONDS:
        return task(0, n_rows)
    total: list[Moments] = []

    def merge_part(part: Moments) -> None:
        total[:] = [merge_moments([*total, part])]

    run_in_order(
        lambda block: task(*block), split_rows(n_rows, row_seconds, min_block_rows), merge_part
    )
    return total[0]


def _get_min_block_rows(diagonal: bool) -> int:
    return _MIN_BLOCK_ROWS_DIAGONAL if diagonal else _MIN_BLOCK_ROWS_FULL


def compute_column_moments(rows: Rows, diagonal: bool = False) -> Moments:
    """Return the total weight, mean and scatter. NaN or infinity propagates to the mean."""
    n_columns = rows.n_columns
    scatter_seconds = 0 if diagonal else _MOMENTS_ENTRY_SECONDS * n_columns
    row_seconds = n_columns * (_MOMENTS_COLUMN_SECONDS + scatter_seconds)
    if rows.n_rows * row_seconds < SERIAL_SECONDS:
        return kernels.compute_column_moments(rows, 0, rows.n_rows, diagonal)
    return merge_block_moments(
        lambda start, stop: kernels.compute_column_moments(rows, start, stop, diagonal),
        rows.n_rows,
        row_seconds,
        _get_min_block_rows(diagonal),
    )


def compute_moments(
    components: Components, rows: Rows, diagonal: bool, hard: bool = False, exact: bool = True
) -> Moments:
    """Run the E-step. With `hard`, assign each row to its most probable component.

    Sums are centered on the component means. If `exact` and the new means are so far from those
    that the scatters have lost precision, the E-step is repeated, centered on the new means.
    """
    moments = _compute_centered_moments(None, components, rows, diagonal, hard)
    if exact and kernels.has_cancellation(moments, components):
        return _compute_centered_moments(moments, components, rows, diagonal, hard)
    return moments


def _compute_centered_moments(
    centers: Moments | None, components: Components, rows: Rows, diagonal: bool, hard: bool
) -> Moments:
    row_seconds = estimate_row_seconds(components.n_components, diagonal, rows)
    if rows.n_rows * row_seconds < SERIAL_SECONDS:
        return kernels.compute_moments(components, rows, 0, rows.n_rows, diagonal, hard, centers)
    task = partial(
        kernels.compute_moments, components, rows, diagonal=diagonal, hard=hard, anchors=centers
    )
    return merge_block_moments(task, rows.n_rows, row_seconds, _get_min_block_rows(diagonal))


def compute_log_likelihood(components: Components, rows: Rows) -> float:
    """Sum the rows' weighted log densities without storing them."""
    row_seconds = estimate_row_seconds(components.n_components, components.diagonal, rows)
    return sum(
        map_blocks(
            lambda start, stop: kernels.compute_log_likelihood(components, rows, start, stop),
            rows.n_rows,
            SCORING_COST_FRACTION * row_seconds,
        )
    )


def get_diagonals(stack: Floats) -> Floats:
    """Return the (K, D) diagonals of a (K, D) or (K, D, D) `stack`."""
    return stack if stack.ndim == 2 else stack.diagonal(0, 1, 2)


def collapse_stack(stack: Floats) -> Floats:
    """Return a stack that repeats one tied matrix as a stack of one, and any other unchanged."""
    return stack[:1] if stack.ndim == 3 and stack.strides[0] == 0 else stack


def to_dense(stack: Floats) -> Floats:
    """Return a (K, D) or (K, D, D) `stack` as (K, D, D) matrices."""
    if stack.ndim == 3:
        return stack
    n_components, n_columns = stack.shape
    require_memory(
        n_components * n_columns * n_columns,
        f"A {n_columns} x {n_columns} matrix",
        "Use the diagonal alone.",
    )
    matrices = np.zeros((n_components, n_columns, n_columns))
    matrices[:, range(n_columns), range(n_columns)] = stack
    return matrices


def broadcast_per_component(values: Floats, stack: Floats) -> Floats:
    """Shape one value per component so that it broadcasts against a stack."""
    return values[:, None] if stack.ndim == 2 else values[:, None, None]


def compute_outer_products(vectors: Floats, diagonal: bool) -> Floats:
    """Return the outer product of each vector with itself, or only its diagonal if `diagonal`."""
    return vectors * vectors if diagonal else vectors[..., :, None] * vectors[..., None, :]
