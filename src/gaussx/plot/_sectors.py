"""A circular histogram that does not alias rounded angles. Angles are fractions of the period."""

import numpy as np

from gaussx._core.arrays import Floats

_DEFAULT_SECTORS, _MAX_SECTORS = 24, 36
"""Sector counts for a full circle."""
_MIN_DISTINCT_VALUES = 4
_MAX_ROUNDING_CELLS = 3600
"""With more rounding cells than this, aliasing is too small to be visible."""
_RAYLEIGH_THRESHOLD = 12
"""Unrounded angles exceed this value of Rayleigh's statistic with probability e^-12."""


def compute_sector_fractions(
    angles: Floats, weights: Floats | None, bins: int | None, periods_per_turn: int
) -> tuple[Floats, Floats]:
    """Return the start of each equal-width sector, and its fraction of the angles.

    A rounded angle represents a cell one step wide, and is divided between the sectors that its
    cell overlaps. Unless `bins` is given, sectors are made of whole cells where that is possible.
    """
    default_sectors, max_sectors = (
        _DEFAULT_SECTORS // periods_per_turn,
        _MAX_SECTORS // periods_per_turn,
    )
    n_cells, cell_offset = _detect_rounding_cells(angles) or (bins or default_sectors, 0.0)
    first_edge = 0.0 if bins else cell_offset
    if not bins:
        divisors = [
            n_sectors
            for n_sectors in range(default_sectors // 2, max_sectors + 1)
            if n_cells % n_sectors == 0
        ]
        nearest = min(
            divisors,
            key=lambda n_sectors: abs(n_sectors - default_sectors),
            default=default_sectors,
        )
        bins = n_cells if n_cells <= max_sectors else nearest
    totals, cell_edges = np.histogram((angles - cell_offset) % 1, n_cells, (0, 1), weights=weights)
    edges = first_edge + np.arange(bins + 1) / bins
    turns, remainders = np.divmod(edges - cell_offset, 1)
    cumulative = turns + np.interp(
        remainders, cell_edges, np.append(0, totals.cumsum()) / totals.sum()
    )
    return edges[:-1], np.maximum(np.diff(cumulative), 0)


def _detect_rounding_cells(angles: Floats) -> tuple[int, float] | None:
    """Return the number of cells that the angles were rounded to, and where the first starts."""
    values, counts = np.unique(angles.round(6) % 1, return_counts=True)
    if len(values) < _MIN_DISTINCT_VALUES:
        return None
    # Rare values, which may have been recorded more finely, would obscure the rounding grid.
    min_count = min(np.median(counts.repeat(counts)) / 8, np.sort(counts)[-_MIN_DISTINCT_VALUES])
    values = values[counts >= min_count]
    gaps = np.diff(values, append=values[0] + 1)
    # Empty cells make some gaps wider, and a second rounding, as of radians, makes them uneven.
    typical_gap = np.quantile(gaps, 0.25, method="lower")
    n_cells = round(1 / gaps[np.abs(gaps - typical_gap) < typical_gap / 2].mean())
    if n_cells > _MAX_ROUNDING_CELLS:
        return None
    # Multiplied by the number of cells, all the angles on a grid point the same way.
    resultant = np.exp(2j * np.pi * n_cells * angles).mean()
    if abs(resultant) < np.clip(np.sqrt(_RAYLEIGH_THRESHOLD / len(angles)), 0.3, 0.999):
        return None
    return n_cells, float(np.angle(resultant) / (2 * np.pi) - 0.5) / n_cells
