"""The in-memory subsample of a source, and the column statistics derived from it."""

from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from gaussx._core.arrays import Floats, Reals
from gaussx._core.moments import compute_column_moments, merge_block_moments, merge_moments
from gaussx._core.simd import Components, Moments, Rows, StandardizedRows, kernels
from gaussx._data import sampling
from gaussx._data.dependence import Dependence, find_dependence
from gaussx._data.errors import compute_error_variances, compute_reliable_moments
from gaussx._data.profile import Profile, compute_observed_moments
from gaussx._data.projections import project_on_clusters
from gaussx._data.rows import (
    count_ties_among_copies,
    drop_zero_weight_rows,
    get_weights,
    join_rows,
    merge_duplicate_rows,
    take_rows,
)
from gaussx._data.sources import ArraySource, Source
from gaussx._data.space import create_space
from gaussx._data.support import compute_extent
from gaussx._data.tables import describe_column

MIN_ROWS_PER_COMPONENT = 24
"""A subsample has at least this many. Without this bound, 2 of 100 clusters are missed."""
MAX_SAMPLE_CELLS = 1 << 20
"""The values in the largest subsample, so that a wide table on disk is not loaded whole."""
DATASET_SIZE_RATIO = 8
"""The size of the data over that of the validation subsample. At 16, likelihood falls by 0.05."""
_MAX_SCANNED_ROWS = 20_000
"""Enough for a hundred rows of a cluster that has 0.5% of the data."""
_N_BINS = 512
"""The bins that represent one long column, which then has no sampling noise."""
_MIN_CLUSTER_ROWS = 11
"""A cluster with at least this many rows of the subsample stays in the outlier model."""
_MIN_VARIANCE = 1e-280
"""Below this, a component's fraction of a column's variance would underflow."""
_BINNING_SECONDS_PER_ROW = 5e-9
"""Estimated single-thread time to add one row to its bin."""
_MIN_SUBSAMPLING_RATIO = 1.5
"""A source is subsampled only if it has more than this times `target_rows` rows."""
_MIN_VALIDATION_RATIO = 2
"""A validation subsample must be at least this many times larger than the subsample."""
_MIN_VARIANCE_INFLATION = 2
"""Reliability-weighted moments are used if errors inflate a variance by more than this factor."""
_OUTLIER_MODEL_CLUSTER_FACTOR = 2
"""The model that selects outliers has at most this times `MIN_ROWS_PER_COMPONENT` clusters."""
_OUTLIER_MODEL_ITERATIONS = 2
"""Iterations of k-means for that model."""
_SMALL_CLUSTER_FRACTION = 0.5
"""A cluster with at least this fraction of the mean cluster weight stays in that model."""
_MIN_RELATIVE_SCALE = 1e-10
"""Lower bound on that model's standard deviations, relative to the column scales."""
_MIN_ROWS_PER_CLUSTER = 2
"""With fewer rows per cluster in the subsample, distinct rows are added from the source."""
_MIN_COMPLETE_ROWS_PER_COLUMN = 4
"""Detecting dependent columns requires more than this many complete rows per column."""


class Dataset(NamedTuple):
    """The rows that EM runs on: the full source, a subsample or binned rows."""

    source: Source
    n_rows: int
    total_weight: float
    row_weight: float
    """The weight of one observation."""
    has_relative_weights: bool = False
    """Whether each row is one observation, so that `row_weight` differs between components."""

    @classmethod
    def from_rows(cls, rows: Rows, row_weight: float, is_relative: bool = False) -> "Dataset":
        total = rows.n_rows if rows.weights is None else float(rows.weights.sum())
        return cls(ArraySource(rows.cache_strips()), rows.n_rows, total, row_weight, is_relative)

    @property
    def rows(self) -> Rows:
        """The rows, which must be one array."""
        assert isinstance(self.source, ArraySource)
        return self.source.rows

    @property
    def has_random_access(self) -> bool:
        """Whether the rows are unlabeled and in memory, so that any order of access is cheap."""
        source = self.source
        return (
            isinstance(source, ArraySource)
            and source.rows.labels is None
            and not source.is_memory_mapped
        )


class Sample:
    """All rows of `source`, or a weighted subsample if it has many more than `target_rows`.

    A subsample also includes the rows of lowest density under a k-means model with `n_clusters`
    clusters. The rows are sorted, and duplicates are merged.
    """

    def __init__(
        self,
        source: Source,
        profile: Profile,
        target_rows: int,
        n_clusters: int,
        seed: int,
    ) -> None:
        self.profile, self._seed = profile, seed
        self.n_columns, self.names = source.n_columns, source.names
        self.full = Dataset(
            source,
            profile.n_rows,
            profile.total_weight,
            profile.row_weight,
            not profile.weights_are_counts,
        )
        subsample = (
            None
            if profile.n_rows <= _MIN_SUBSAMPLING_RATIO * target_rows
            else sampling.draw_rows(source, profile, target_rows, seed)
        )
        self.is_full_data = subsample is None or _has_few_distinct_rows(subsample, profile.n_rows)
        self._clustered_spaces: dict[bool, StandardizedRows | None] = {}
        self._outliers: sampling.OutlierRows | None = None
        if subsample is None or self.is_full_data:
            # Sorting copies the rows, so an array need not be copied first.
            rows = (
                drop_zero_weight_rows(source.rows)
                if type(source) is ArraySource
                else sampling.read_all_rows(source)
            )
            row_weight = profile.row_weight
        else:
            rows = self._add_rare_rows(subsample, n_clusters)
            row_weight = _compute_median_weight(subsample)
        repeats = None
        if profile.weights_are_counts and rows.weights is not None:
            repeats = np.maximum(np.rint(rows.weights / row_weight), 1)
        self.rows, self.repeats = merge_duplicate_rows(rows, repeats)
        if profile.has_copies:
            self.repeats = count_ties_among_copies(get_weights(self.rows) / row_weight)
        # A merged group of tied observations would count as one heavy row.
        is_relative = not profile.weights_are_counts and self.repeats is None
        self.subsample = Dataset.from_rows(self.rows, row_weight, is_relative)
        if self.is_full_data:
            # Recompute from the merged rows, so that rounding is independent of the row order.
            means, variances = compute_observed_moments(self.rows).get_means_and_variances()
            self.profile = profile._replace(means=means, variances=variances)
            self.full = self.subsample
        if self.rows.errors is not None:
            means, variances = compute_reliable_moments(self.rows, self.profile.variances)
            inflated = (variances > 0) & (
                _MIN_VARIANCE_INFLATION * variances < self.profile.variances
            )
            self.profile = self.profile._replace(
                means=np.where(inflated, means, self.profile.means),
                variances=np.where(inflated, variances, self.profile.variances),
            )
        self.scales = _compute_scales(self.profile)
        min_variance = min(self.profile.variances.tolist())
        self.has_constant_column = min_variance == 0
        if min_variance < _MIN_VARIANCE:
            self._reject_underflow()

    @property
    def constant_mask(self) -> Reals:
        return np.equal(self.profile.variances, 0)

    def _add_rare_rows(self, rows: Rows, n_clusters: int) -> Rows:
        if n_clusters < 2:
            return rows
        source, scales = self.full.source, _compute_scales(self.profile)
        n_model_clusters = min(n_clusters, _OUTLIER_MODEL_CLUSTER_FACTOR * MIN_ROWS_PER_COMPONENT)
        space = create_space(rows, self.profile.means, scales)
        clusters = space.run_k_means(n_model_clusters, _OUTLIER_MODEL_ITERATIONS, self._seed)
        # Exclude clusters with few sampled rows, so that their rows are selected as outliers.
        min_weight = min(
            _MIN_CLUSTER_ROWS * _compute_median_weight(rows),
            clusters.weights.mean() * _SMALL_CLUSTER_FRACTION,
        )
        is_large = clusters.weights >= min_weight
        variances = clusters.scatters[is_large].sum(axis=0) / clusters.weights[is_large].sum()
        means = clusters.means[is_large]
        stds = np.tile(np.hypot(np.sqrt(variances), _MIN_RELATIVE_SCALE * scales), (len(means), 1))
        model = Components(np.ones(len(means)), means, stds, factored=True)
        self._outliers = sampling.OutlierRows(source, model, rows.n_rows // DATASET_SIZE_RATIO)
        parts = [self._outliers.merge_into(rows)]
        if rows.labels is not None:
            parts.append(sampling.select_labeled_rows(source, MIN_ROWS_PER_COMPONENT))
        if clusters.min_count == 0 or rows.n_rows < _MIN_ROWS_PER_CLUSTER * n_clusters:
            parts.append(sampling.select_distinct_rows(source, n_clusters))
        return join_rows(parts)

    def _reject_underflow(self) -> None:
        for column in np.flatnonzero(self.profile.variances < _MIN_VARIANCE).tolist():
            if (np.abs(self.rows.values[:, column] - self.profile.means[column]) > 0).any():
                raise ValueError(
                    f"The variance of {describe_column(column, self.names)} of X "
                    "underflows float64. Rescale that column."
                )

    @cached_property
    def binned(self) -> Dataset | None:
        """A subsampled single column, binned. Two rows per bin match its mean and variance."""
        rows = self.rows
        is_exact_unlabeled = rows.labels is None and not (rows.missing or rows.imprecise)
        if self.is_full_data or rows.n_columns > 1 or not is_exact_unlabeled:
            return None
        edges = _compute_bin_edges(rows.values[:, 0])
        bins = merge_moments(self.full.source.map(partial(_compute_bin_moments, edges)))
        occupied = bins.weights > 0
        weights, means = bins.weights[occupied], bins.means[occupied]
        stds = np.sqrt(np.maximum(bins.scatters[occupied, 0] / weights[:, None], 0))
        pairs = Rows(np.vstack((means - stds, means + stds)), np.tile(weights / 2, 2))
        return Dataset.from_rows(merge_duplicate_rows(pairs)[0], self.profile.row_weight)

    @cached_property
    def validation_subsample(self) -> Dataset | None:
        """A second, larger subsample, or None if the source is too small for one."""
        max_cells = MAX_SAMPLE_CELLS // DATASET_SIZE_RATIO
        n_rows = min(self.full.n_rows // DATASET_SIZE_RATIO, max_cells // self.n_columns)
        if self._outliers is None or self.binned:
            return None
        if n_rows < _MIN_VALIDATION_RATIO * self.subsample.total_weight / self.subsample.row_weight:
            return None
        rows = sampling.draw_rows(self.full.source, self.profile, n_rows, self._seed)
        return Dataset.from_rows(
            self._outliers.merge_into(rows),
            _compute_median_weight(rows),
            not self.profile.weights_are_counts,
        )

    @cached_property
    def scanned_rows(self) -> Rows:
        """Enough rows to show a compact cluster, of which the subsample has only a few."""
        if self.is_full_data:
            return self.rows
        return sampling.draw_rows(self.full.source, self.profile, _MAX_SCANNED_ROWS, self._seed)

    @cached_property
    def extent(self) -> Floats:
        """The (2, D) range of the whole source."""
        return compute_extent(self.full.source)

    @cached_property
    def error_variance(self) -> Floats | None:
        """The median error variance of each column, or None without errors."""
        if self.rows.errors is None:
            return None
        variances = np.where(
            np.isnan(self.rows.values), np.nan, compute_error_variances(self.rows.errors)
        )
        return np.array(
            [np.median(v[v < np.inf]) if (v < np.inf).any() else 0 for v in variances.T]
        )

    @property
    def exact_values(self) -> Floats:
        """The values of the rows, with NaN for intervals of non-zero width."""
        values, bounds = self.rows.values, self.rows.bounds
        return values if bounds is None else np.where(bounds[:, 0] == bounds[:, 1], values, np.nan)

    @property
    def rounded_rows(self) -> Rows | None:
        """The rows if they have ties and no errors, so that a component can collapse onto one."""
        return None if self.repeats is None or self.rows.errors is not None else self.rows

    @cached_property
    def complete_rows(self) -> Rows | None:
        """The rows without missing values, or None if too few to detect dependent columns."""
        if not self.rows.missing:
            return self.rows
        complete = take_rows(self.rows, ~np.isnan(self.rows.values).any(axis=1))
        if complete.n_rows <= _MIN_COMPLETE_ROWS_PER_COLUMN * self.n_columns:
            return None
        return Rows(complete.values, complete.weights)

    @cached_property
    def dependence(self) -> Dependence:
        if self.complete_rows is None or self.n_columns == 1:
            return Dependence.create_independent(self.n_columns)
        return find_dependence(compute_column_moments(self.complete_rows).scatters[0])

    @cached_property
    def standardized(self) -> StandardizedRows:
        return create_space(self.rows, self.profile.means, self.scales)

    @cached_property
    def whitened(self) -> StandardizedRows:
        return self.standardized.whiten_points()

    def get_clustered_space(self, rotates: bool) -> StandardizedRows | None:
        """Return the rows projected on the directions that hold clusters, if any stand out."""
        if rotates not in self._clustered_spaces:
            self._clustered_spaces[rotates] = project_on_clusters(self.standardized, rotates)
        return self._clustered_spaces[rotates]

    @cached_property
    def common_scales(self) -> Floats:
        """One scale for all columns, which preserves distances for a spherical model."""
        return np.full(self.n_columns, np.sqrt(self.profile.variances.mean()) or 1.0)

    @cached_property
    def unscaled(self) -> StandardizedRows:
        return create_space(self.rows, self.profile.means, self.common_scales)

    def get_space(self, dataset: Dataset) -> StandardizedRows:
        """Return the standardized rows of an in-memory `dataset`."""
        if dataset is self.subsample:
            return self.standardized
        assert isinstance(dataset.source, ArraySource)
        return create_space(dataset.source.rows, self.profile.means, self.scales)


def _has_few_distinct_rows(subsample: Rows, n_rows: int) -> bool:
    """Return True if the source is cheap to sort and `subsample` has few distinct rows."""
    if n_rows * subsample.n_columns * DATASET_SIZE_RATIO > MAX_SAMPLE_CELLS:
        return False
    # Sorting one column is faster, and usually proves that there are many distinct rows.
    first_column = np.sort(subsample.values[:, 0])
    max_distinct = subsample.n_rows / DATASET_SIZE_RATIO
    n_increases = int(np.count_nonzero(first_column[1:] > first_column[:-1]))
    return n_increases < max_distinct and merge_duplicate_rows(subsample)[0].n_rows <= max_distinct


def _compute_scales(profile: Profile) -> Floats:
    scales = np.sqrt(profile.variances)
    return scales if all(scales.tolist()) else np.where(scales == 0, 1, scales)


def _compute_median_weight(rows: Rows) -> float:
    weights = get_weights(rows)
    return float(np.partition(weights, len(weights) // 2)[len(weights) // 2])


def _compute_bin_edges(values: Floats) -> Floats:
    """Return bin edges for the sorted `values`, with fewer values per bin in sparse regions.

    With equal counts, a distant cluster would get one bin, and its component could collapse.
    """
    sqrt_gaps = np.sqrt(np.diff(values))
    if not sqrt_gaps.any():
        return values[:0].copy()
    positions = np.append(0, np.cumsum(sqrt_gaps + sqrt_gaps.mean()))
    edge_positions = (np.arange(_N_BINS) + 0.5) * (positions[-1] / _N_BINS)
    return np.asarray(np.interp(edge_positions, positions, values))


def _compute_bin_moments(edges: Floats, rows: Rows, _: int) -> Moments:
    def bin_block(start: int, stop: int) -> Moments:
        return kernels.compute_bin_moments(take_rows(rows, slice(start, stop)), edges)

    return merge_block_moments(bin_block, rows.n_rows, _BINNING_SECONDS_PER_ROW)
