"""The cost of an EM iteration and the accuracy to ask of it.

Both depend on the problem's shape alone, never on a clock, so that a fit is reproducible.
"""

import math
from typing import NamedTuple

from gaussx._core.moments import estimate_seconds_per_row
from gaussx._data.sample import Dataset
from gaussx._em.families.base import Family

GAP_PER_PARAMETER = 0.005
"""The log-likelihood that a fit may leave, per parameter.

Maximum likelihood overfits by 0.5 per parameter. Stopping a hundredth of that short leaves the
parameters a tenth of a standard error from the optimum. At twice this, mean BIC rises by 0.7.
"""
MANY_PARAMETERS = 100
"""Above this count, neighboring optima differ by far more, so the tolerance grows faster."""
MIN_TOLERANCE, MAX_TOLERANCE = 1e-12, 1e-2
"""Bounds on the default tolerance per row. Without the upper one, likelihood falls by 0.02."""
LOW_COST_FLOPS = 2e7
"""Work up to this is spent freely, so that small fits converge to rounding error."""
_OVERHEAD_SECONDS = 1e-6
_OVERHEAD_FLOPS_PER_DENSITY = 32


class Workload(NamedTuple):
    """One iteration of a family on a dataset."""

    flops: float
    seconds: float
    """An estimate for one thread."""
    n_parameters: int
    n_components: int
    tolerance: float

    @property
    def is_low_cost(self) -> bool:
        return self.flops <= LOW_COST_FLOPS

    @property
    def uses_max_tolerance(self) -> bool:
        """Whether iterations are costly, and parameters so many that late iterations overfit."""
        return not self.is_low_cost and self.tolerance == MAX_TOLERANCE


def estimate_workload(family: Family, dataset: Dataset) -> Workload:
    source, n_rows, n_components = dataset.source, dataset.n_rows, family.n_components
    n_columns, diagonal = source.n_columns, family.structure.diagonal
    row_seconds = estimate_seconds_per_row(
        n_components, n_columns, diagonal, source.missing, bool(source.imprecision)
    )
    # A full covariance's M-step costs about as much as a multiple of `n_columns` further rows.
    if diagonal:
        flops = n_components * n_rows * (6 * n_columns + _OVERHEAD_FLOPS_PER_DENSITY)
        seconds = n_rows * row_seconds
    else:
        flops = n_components * (n_rows + 2 * n_columns)
        flops *= n_columns * (n_columns + 8) + _OVERHEAD_FLOPS_PER_DENSITY
        seconds = (n_rows + n_columns) * row_seconds
    n_parameters = family.n_parameters
    tolerance = compute_tolerance(n_parameters, dataset)
    return Workload(flops, _OVERHEAD_SECONDS + seconds, n_parameters, n_components, tolerance)


def compute_wide_tolerance(n_parameters: int, dataset: Dataset) -> float:
    """Return a tolerance without the upper bound, for fits whose late iterations only overfit."""
    return GAP_PER_PARAMETER * n_parameters * max(dataset.row_weight, 1) / dataset.total_weight


def compute_tolerance(n_parameters: int, dataset: Dataset) -> float:
    """Return a gain per unit of weight that is well within sampling error."""
    gap = GAP_PER_PARAMETER * n_parameters * max(dataset.row_weight, 1)
    gap *= math.sqrt(max(n_parameters / MANY_PARAMETERS, 1))
    return min(gap / dataset.total_weight, MAX_TOLERANCE)
