"""Interval-valued data: censored, binned and exact values."""

import copy
from typing import Any, NoReturn, Self

import numpy as np

from gaussx._core.arrays import Floats, Reals
from gaussx._core.simd import Rows, kernels
from gaussx._data.alignment import align_cells, align_rows
from gaussx._data.tables import (
    Names,
    as_floats,
    as_reals,
    as_weights,
    describe_cell,
    get_table_names,
    is_dask,
)

INTERVALS_UNSUPPORTED_MESSAGE = (
    "Intervals are not plain values. Gaussian.fit, GaussianMixture, select_mixture and "
    "bootstrap take them; their lower and upper are arrays."
)
_MIN_MASS_TOLERANCE, _MAX_MASS_TOLERANCE = 1e-3, 0.25
"""Bounds on the error in a histogram's total mass. The lower one allows for inexact edges."""


class Intervals:
    """Values that are known only to lie between bounds. Pass it as X.

    `Gaussian.fit`, `GaussianMixture`, `select_mixture` and `bootstrap` take it, with one column or
    with diagonal covariances. Chunks are a list of `Intervals`, or a reader that yields them.

    Parameters
    ----------
    lower, upper : array-like of shape (N,) or (N, D), Dask collection, or a number
        Equal bounds are an exact value. An infinite or missing bound leaves that side open, as in
        ``Intervals(-np.inf, limit)`` for values below a detection limit.
    counts : array-like of shape (N,), optional
        How often each row occurred. They multiply any `sample_weight`.

    Attributes
    ----------
    lower, upper : ndarray of shape (N, D)
    counts : ndarray of shape (N,) or None
    shape : tuple of int
        (N, D). Index the rows as those of an array.
    names : tuple or None
        The columns' labels, unless those of the two bounds differ.

    Examples
    --------
    >>> x = np.array([0.5, 0.5, 0.8, 1.1, 1.9])  # 0.5 means "0.5 or less"
    >>> round(gx.Gaussian.fit(gx.Intervals(np.where(x > 0.5, x, -np.inf), x)).mean, 2)
    0.74
    """

    def __init__(self, lower: Any, upper: Any, counts: Any = None) -> None:
        tables = [bound for bound in (lower, upper) if np.ndim(bound)] or [lower]
        self._reference_bound = first = tables[0]
        self._dask_arguments = (lower, upper, counts) if is_dask(first) else None
        labels = [names for names in map(get_table_names, tables) if names is not None]
        self.names: Names = labels[0] if labels and {*labels[0]} == {*labels[-1]} else None
        self.is_vector = np.ndim(first) == 1
        if self._dask_arguments:
            self.shape = first.shape[0], 1 if self.is_vector else first.shape[1]
            return
        low, high = as_reals(lower, "lower"), as_reals(align_cells(upper, lower, "upper"), "upper")
        shape = max(low.shape, high.shape, key=len)
        if len(shape) not in (1, 2) or 0 in shape[1:] or {low.shape, high.shape} - {(), shape}:
            raise ValueError(
                "lower and upper must have one shape, (N,) or (N, D), or one of them be a number, "
                f"not {low.shape} and {high.shape}. For chunks, make a list of Intervals."
            )
        self.shape = shape[0], shape[1] if len(shape) == 2 else 1
        rows = create_interval_rows(
            np.broadcast_to(low, shape), np.broadcast_to(high, shape), self.names
        )
        counts = align_rows(counts, first, "counts")
        weights = as_weights(counts, rows.n_rows, allow_all_zero=True, name="counts")
        self._rows = rows if weights is None else rows.replace(weights=weights.copy())
        # Keep a pandas bound, whose index aligns per-row arguments such as `sample_weight`.
        self._reference_bound = first if hasattr(first, "iloc") else None

    @classmethod
    def from_histogram(cls, counts: Any, *edges: Any) -> Self:
        """Create intervals from the bins and counts of a histogram.

        If the histogram excludes the values beyond its edges, pass those edges as ``support=``.

        Parameters
        ----------
        counts, *edges
            The result of `numpy.histogram`, `numpy.histogram2d` or `numpy.histogramdd`, as a tuple
            or unpacked. The outer edges may be infinite. Densities, which give no sample size, are
            converted to probabilities.

        Returns
        -------
        Intervals
            A row for each bin, in the order of ``counts.ravel()``.
        """
        if not edges and isinstance(counts, tuple | list) and counts and np.ndim(counts[0]):
            counts, *edges = counts  # type: ignore[assignment]
        if len(edges) == 1 and isinstance(edges[0], tuple | list) and np.ndim(edges[0][0]):
            edges = tuple(edges[0])
        heights, axes = as_floats(counts, "counts"), [as_reals(axis, "edges") for axis in edges]
        if not axes or [axis.shape for axis in axes] != [(n_bins + 1,) for n_bins in heights.shape]:
            raise ValueError(
                f"Each axis of counts, of shape {heights.shape}, needs one more edge than it has "
                f"bins, but the edges have the shapes {[axis.shape for axis in axes]}."
            )
        for axis in axes:
            if not (axis[1:] > axis[:-1]).all():
                raise ValueError(f"edges must increase, but are {axis}.")

        def get_corners(edge_slice: slice) -> Reals:
            grids = np.meshgrid(*(axis[edge_slice] for axis in axes), indexing="ij")
            return np.stack(grids, axis=-1).reshape(-1, len(axes)) if axes[1:] else grids[0]

        lower, upper, heights = get_corners(np.s_[:-1]), get_corners(np.s_[1:]), heights.ravel()
        volumes = (upper - lower).reshape(len(heights), -1).prod(axis=1)
        return cls(lower, upper, heights * volumes if _are_densities(heights, volumes) else heights)

    def _load_bounds(self) -> "Intervals":
        if self._dask_arguments is None:
            return self
        import dask

        return Intervals(*dask.compute(*self._dask_arguments))

    def _drop_counts(self) -> "Intervals":
        intervals = copy.copy(self._load_bounds())
        intervals._rows = Rows(intervals._rows.values, bounds=intervals._rows.bounds)
        return intervals

    @property
    def lower(self) -> Floats:
        """The lower bounds."""
        return get_bounds(self._load_bounds()._rows)[:, 0]

    @property
    def upper(self) -> Floats:
        """The upper bounds."""
        return get_bounds(self._load_bounds()._rows)[:, 1]

    @property
    def counts(self) -> Floats | None:
        """How often each row occurred, if provided."""
        return self._load_bounds()._rows.weights

    def __len__(self) -> int:
        return len(self._reference_bound) if self._dask_arguments else int(self.shape[0])

    def __getitem__(self, rows: Any) -> "Intervals":
        loaded = self._load_bounds()
        if isinstance(rows, tuple):
            # scikit-learn's splitters write X[rows, ...].
            if rows[1:] != (...,):
                raise IndexError(f"Intervals can be indexed only by row, not by {rows!r}.")
            rows = rows[0]
        rows = [rows] if np.isscalar(rows) else rows
        columns = 0 if self.is_vector else slice(None)
        counts = None if loaded.counts is None else loaded.counts[rows]
        subset = Intervals(loaded.lower[rows][:, columns], loaded.upper[rows][:, columns], counts)
        subset.names = self.names
        return subset

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError(INTERVALS_UNSUPPORTED_MESSAGE)

    def __repr__(self) -> str:
        if self._dask_arguments:
            return f"Intervals(Dask, {self.shape[1]} columns)"
        n_exact = np.count_nonzero(self.lower == self.upper)
        n_open = np.count_nonzero(np.isinf(self.upper - self.lower))
        return (
            f"Intervals(shape {self.shape}: {n_exact:,} exact, {n_open:,} open and "
            f"{self.lower.size - n_exact - n_open:,} bounded)"
        )


def _are_densities(heights: Floats, volumes: Reals) -> bool:
    """Return True if the histogram integrates to 1, within the rounding of its `heights`."""
    if not (np.isfinite(volumes).all() and (heights % 1).any()):
        return False
    mass_error = abs(heights @ volumes - 1)
    # Probabilities sum to 1, and may also integrate to nearly 1 if the volumes are near 1.
    if mass_error > min(_MAX_MASS_TOLERANCE, abs(heights.sum() - 1)):
        return False
    # The largest height has the fewest decimals if a number of significant digits was written.
    decimals = np.format_float_positional(heights.max(), trim="-")
    step = 10.0 ** -len(decimals.partition(".")[2])
    return bool(mass_error < max(step / 2 * volumes.sum(), _MIN_MASS_TOLERANCE))


def get_bounds(rows: Rows) -> Floats:
    """Return the (N, 2, D) bounds of `rows` without errors; (-inf, inf) for a missing cell."""
    if rows.bounds is not None:
        return rows.bounds
    values = np.asarray(rows.values, np.float64)
    return np.stack((np.fmax(values, -np.inf), np.fmin(values, np.inf)), axis=1)


def create_interval_rows(lower: Reals, upper: Reals, names: Names = None) -> Rows:
    """Create interval rows. Their `values` are interior points, used for initialization."""
    lower_rows = Rows(lower)
    bounds = np.empty((lower_rows.n_rows, 2, lower_rows.n_columns))
    values = np.empty((lower_rows.n_rows, lower_rows.n_columns))
    if not kernels.pair_bounds(lower_rows, Rows(upper), bounds, values):
        lower, upper = bounds[:, 0], bounds[:, 1]
        row, column = np.argwhere((lower > upper) | (lower == np.inf) | (upper == -np.inf))[0]
        raise ValueError(
            f"No number lies between lower={lower[row, column]:.15g} and "
            f"upper={upper[row, column]:.15g}, in {describe_cell(row, column, names)}."
        )
    bounds.setflags(write=False)
    _move_points_from_distant_bounds(values, bounds)
    return Rows(values, bounds=bounds)


def _move_points_from_distant_bounds(points: Floats, bounds: Floats) -> None:
    """Treat a bound such as 9999 for "more" as open, since its midpoint would be an outlier.

    Every interval meets the range from the least upper bound to the greatest lower one. A bound is
    distant if it lies outside that range by more than the range's width.
    """
    n_rows, _, n_columns = bounds.shape
    extents = kernels.compute_extent(Rows(bounds.reshape(n_rows, 2 * n_columns)))
    (min_lower, min_upper), (max_lower, max_upper) = extents.reshape(2, 2, n_columns)
    with np.errstate(over="ignore", invalid="ignore"):
        widths = max_lower - min_upper
        floors, ceilings = min_upper - widths, max_lower + widths
    for j in np.flatnonzero((widths > 0) & ((min_lower < floors) | (max_upper > ceilings))):
        lower, upper = bounds[:, :, j].T
        is_open_below, is_open_above = lower < floors[j], upper > ceilings[j]
        points[:, j] = np.select(
            [np.isnan(points[:, j]), is_open_below & is_open_above, is_open_below, is_open_above],
            [np.nan, min_upper[j] + widths[j] / 2, upper, lower],
            points[:, j],
        )
