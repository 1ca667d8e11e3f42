"""Find a compact cluster inside a wide component, which a search on a subsample misses.

Under a correct model, a component's whitened rows fall equally often into each cell of a grid of
Gaussian quantiles. The cell with the least likely excess marks a cluster (Kulldorff 1997).
"""

import math
from typing import NamedTuple

import numpy as np

from gaussx._core.arrays import Floats, Integers
from gaussx._core.moments import compute_column_moments
from gaussx._core.scoring import Output, map_rows, score_values
from gaussx._core.simd import Components, Moments, Rows
from gaussx._data.rows import get_weights
from gaussx._data.sample import Sample

MIN_SCANNED_ROWS = 1000
"""With fewer rows, the random proposals of the search find such a cluster."""
MAX_SCANNED_COLUMNS = 8
"""With more columns, even two cells per column are too many."""
ROWS_PER_CELL = 6, 48
"""The expected counts of a fine and a coarse grid, for clusters of different widths."""
_CDF_SLOPE = 0.85
"""With this slope, tanh gives the Gaussian distribution function to within 0.01."""
_GRID_OFFSETS = 0, 0.5
"""In cells. A cluster on a boundary of one grid is inside a cell of the other."""


class CompactCluster(NamedTuple):
    moments: Moments
    gain: float
    """The total log-likelihood that a higher density in its one cell gains."""


def is_scanned(sample: Sample) -> bool:
    return sample.profile.n_rows >= MIN_SCANNED_ROWS and sample.n_columns <= MAX_SCANNED_COLUMNS


def find_compact_cluster(
    sample: Sample, components: Components, diagonal: bool
) -> CompactCluster | None:
    """Return the densest cell of all components, or None if its excess is within chance."""
    values, weights = sample.scanned_rows.values, get_weights(sample.scanned_rows)
    labels = score_values(components, values, Output.LABELS)
    is_complete = ~np.isnan(values).any(axis=1)
    best_gain, best_indices = math.log(sample.profile.n_rows), None
    for k in range(components.n_components):
        indices = np.flatnonzero((labels == k) & is_complete)
        quantiles = _compute_quantiles(components, k, values[indices])
        for gain, cell_indices in _scan_grids(quantiles):
            if gain > best_gain:
                best_gain, best_indices = gain, indices[cell_indices]
    if best_indices is None:
        return None
    cell = Rows(values[best_indices], weights[best_indices])
    moments = compute_column_moments(cell, diagonal)
    return CompactCluster(moments, best_gain * moments.total / cell.n_rows)


def _compute_quantiles(components: Components, k: int, values: Floats) -> list[Floats]:
    """Return the quantile levels of each whitened column under component `k`."""
    factor, mean = components.factors[k], components.means[k]
    whitener = np.diag(1 / factor) if components.diagonal else np.linalg.inv(factor)
    whitened = map_rows(values, mean, whitener, np.zeros_like(mean))[0]
    return [0.5 + 0.5 * np.tanh(_CDF_SLOPE * column) for column in whitened.T]


def _scan_grids(quantiles: list[Floats]) -> list[tuple[float, Integers]]:
    """List the Poisson log-likelihood ratio and row indices of the densest cell of each grid."""
    n_columns, n_rows = len(quantiles), len(quantiles[0])
    max_count_cells = []
    for n_bins in {round((n_rows / count) ** (1 / n_columns)) for count in ROWS_PER_CELL} - {0, 1}:
        expected = n_rows / n_bins**n_columns
        for offset in _GRID_OFFSETS:
            cells = np.zeros(n_rows, np.intp)
            for levels in quantiles:
                cells = cells * (n_bins + 1) + (levels * n_bins + offset).astype(np.intp)
            indices = np.flatnonzero(cells == np.bincount(cells).argmax())
            gain = len(indices) * (math.log(len(indices) / expected) - 1) + expected
            max_count_cells.append((gain, indices))
    return max_count_cells
