"""Find the parameters that intervals leave undetermined.

Intervals show a distribution function only at their bounds. A component's mean and variance need
its value at two of them, and a mixture needs as many cells as it has parameters, plus one.
"""

import math

import numpy as np
import scipy

from gaussx._core.arrays import Floats
from gaussx._core.moments import get_diagonals
from gaussx._core.simd import Components
from gaussx._data.sample import Sample
from gaussx._data.tables import describe_column
from gaussx._em.families.base import Family
from gaussx._em.families.empty_policy import SINGLETON_ROWS

_MIN_TAIL_ROWS = 0.1
"""A bound tells nothing about a component that expects fewer rows than this beyond it."""


def find_unresolved_components(
    family: Family, components: Components, row_counts: Floats, sample: Sample
) -> dict[int, str]:
    """Describe, by index, the components whose spread the intervals of `sample` do not show."""
    if sample.rows.bounds is None:
        return {}
    bounds, exact_values = _list_bounds(family, sample), sample.exact_values
    n_cells = math.prod(len(column_bounds) + 1 for column_bounds in bounds)
    if n_cells <= family.n_parameters and np.isnan(exact_values).all():
        message = (
            f"is not determined: the intervals form {n_cells} cells, too few for "
            f"{family.n_parameters} parameters. Use fewer parameters, or narrower intervals."
        )
        return dict.fromkeys(range(family.n_components), message)
    z_scores = -scipy.special.ndtri(_MIN_TAIL_ROWS / np.maximum(row_counts, 1))
    radii = z_scores[:, None] * np.sqrt(get_diagonals(components.covariances))
    lower, upper = components.means - radii, components.means + radii
    is_resolved = np.empty(lower.shape, bool)
    for j, column_bounds in enumerate(bounds):
        n_bounds, n_exact = (
            np.diff(points.searchsorted([lower[:, j], upper[:, j]]), axis=0)[0]
            for points in (column_bounds, np.sort(exact_values[:, j]))
        )
        is_resolved[:, j] = (n_exact > 0) | (n_bounds > (family.fixed.means is None))
    # A variance that the structure shares may be determined by another component or column.
    volume, shape, _ = tuple(family.structure.code)
    if "E" in (volume, shape):
        is_resolved |= is_resolved.any(axis=0)
    if shape != "V":
        is_resolved |= is_resolved.any(axis=1, keepdims=True) & ((volume, shape) != ("E", "E"))
    return {
        k: f"lies within two adjacent intervals in {describe_column(j, sample.names)}, which do "
        "not determine its mean and spread. Use narrower intervals."
        for k, j in np.argwhere(~is_resolved & (row_counts > SINGLETON_ROWS)[:, None]).tolist()
    }


def _list_bounds(family: Family, sample: Sample) -> list[Floats]:
    """Return each column's distinct bounds in increasing order, without those of the support."""
    assert sample.rows.bounds is not None
    support = family.constraints.support
    return [
        np.setdiff1d(values, [-np.inf, np.inf, *([] if support is None else support[:, j])])
        for j, values in enumerate(sample.rows.bounds.T)
    ]
