"""Score and sample observed rows: with errors, intervals, a uniform background or truncation."""

import numpy as np

from gaussx._core.arrays import Floats, Integers, Reals
from gaussx._core.scoring import Output, score_rows
from gaussx._core.simd import Components, Rows
from gaussx._data.errors import find_invalid_errors
from gaussx._data.intervals import get_bounds
from gaussx._data.support import clip_to_support, find_outside_cells, has_open_cells
from gaussx._data.tables import Names, check_finite
from gaussx._em.families.constraints import Constraints
from gaussx.distributions._parts.draws import draw_labels, draw_truncated


def validate_rows(rows: Rows, names: Names, support: Floats | None) -> Rows:
    """Reject invalid values, flag missing cells, and clip intervals to `support`."""
    if issue := find_invalid_errors(rows):
        raise issue.to_error(names)
    if check_finite(rows.values, "X", names):
        rows = rows.replace(missing=True)
    if support is None or not has_open_cells(rows, support):
        return rows
    # Rows outside the support are not clipped, so their responsibilities remain defined.
    clipped_rows, is_outside = clip_to_support(support, rows), find_outside_cells(rows, support)
    return clipped_rows.replace(
        bounds=np.where(is_outside[:, None], get_bounds(rows), get_bounds(clipped_rows))
    )


def score_observed(
    observed: Components, constraints: Constraints, rows: Rows, output: Output
) -> Reals:
    """Score validated rows. The background density extends beyond its box, as in the fit."""
    scores = score_rows(observed, rows, output)
    if output is not Output.LOG_DENSITIES:
        return scores
    if constraints.support is not None:
        scores[_find_rows_outside(rows, constraints.support)] = -np.inf
    # Only overflow can leave NaN.
    return np.fmax(scores, -np.inf, out=scores)


def _find_rows_outside(rows: Rows, box: Floats) -> Integers:
    return np.unique(np.flatnonzero(find_outside_cells(rows, box)) // rows.n_columns)


def draw_observed(
    observed: Components, support: Floats, n_rows: int, rng: "np.random.Generator"
) -> tuple[Floats, Integers]:
    """Draw rows within a support, with their component indices; the background's is K."""
    n_components = observed.n_components
    weights = np.append(observed.weights, observed.background)[: observed.n_terms]
    labels = draw_labels(weights, (n_rows,), rng).astype(np.int64)
    component_indices = np.minimum(labels, n_components - 1)
    scales = observed.factors.reshape(n_components, -1)
    draws = draw_truncated(
        observed.means[component_indices], scales[component_indices], support[0], support[1], rng
    )
    if observed.box is not None:
        is_background = labels == n_components
        draws[is_background] = rng.uniform(
            observed.box[0], observed.box[1], draws[is_background].shape
        )
    return draws, labels
