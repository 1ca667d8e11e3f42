"""The first pass over a source: validation, row counts and column moments."""

from functools import partial
from typing import NamedTuple

import numpy as np

from gaussx._core.arrays import Floats
from gaussx._core.moments import compute_column_moments, merge_moments
from gaussx._core.simd import Moments, Rows, regroup_moments
from gaussx._data.errors import find_invalid_errors
from gaussx._data.rows import mask_empty_rows
from gaussx._data.sources import Source
from gaussx._data.tables import ValidationIssue, check_finite, describe_column, is_all_finite
from gaussx._data.weights import WeightStatistics


class Profile(NamedTuple):
    n_rows: int
    """Number of rows with positive weight and at least one observed value."""
    total_weight: float
    """The sample size."""
    row_weight: float
    """The weight of one observation, used to convert a component's weight to a row count."""
    weight_factor: float
    """The factor that has been applied to `sample_weight`."""
    weights_are_counts: bool
    """Whether the weights are counts."""
    means: Floats
    variances: Floats
    has_copies: bool = False
    """Whether repeats of a row are copies of one observation, for which the weights are scaled."""


class _BlockProfile(NamedTuple):
    n_rows: int
    weight_statistics: WeightStatistics
    columns: Moments
    has_missing: bool = False
    has_empty_rows: bool = False
    nonfinite_row: tuple[int, Floats] | None = None
    """Index and values of the first row with an unsupported non-finite value."""
    issue: ValidationIssue | None = None


def compute_observed_moments(rows: Rows) -> Moments:
    """Return the moments of each column's observed values, with one component per column."""
    if not rows.missing:
        return compute_column_moments(rows, diagonal=True).split_columns()
    weights, parts = rows.weights, []
    for column in rows.values.T:
        present = ~np.isnan(column)
        parts.append(
            compute_column_moments(
                Rows(column[present], None if weights is None else weights[present]), True
            )
        )
    return regroup_moments(parts, [[j] for j in range(rows.n_columns)])


def _profile_block(allow_missing: bool, rows: Rows, _: int) -> _BlockProfile:
    weight_statistics = WeightStatistics.from_rows(rows)
    moments = compute_column_moments(rows, diagonal=True)
    weights = rows.weights
    if issue := find_invalid_errors(rows):
        return _BlockProfile(rows.n_rows, weight_statistics, moments, issue=issue)
    # The kernels may skip rows of zero weight, which must not hide an infinity.
    if moments.finite and (weight_statistics.n_rows == rows.n_rows or is_all_finite(rows.values)):
        return _BlockProfile(rows.n_rows, weight_statistics, moments.split_columns())

    is_missing = np.isnan(rows.values)
    invalid = np.isinf(rows.values) if allow_missing else ~np.isfinite(rows.values)
    if invalid.any():
        row = int(invalid.any(axis=1).argmax())
        return _BlockProfile(
            rows.n_rows,
            weight_statistics,
            moments,
            nonfinite_row=(row, rows.values[row : row + 1].copy()),
        )
    columns = compute_observed_moments(Rows(rows.values, weights, None, missing=True))
    observed = WeightStatistics.from_rows(mask_empty_rows(rows))
    return _BlockProfile(
        rows.n_rows, observed, columns, is_missing.any(), observed.n_rows < weight_statistics.n_rows
    )


def profile_source(
    source: Source, weight_type: str | None = "auto", missing_unsupported_by: str | None = None
) -> tuple[Source, Profile]:
    """Validate `source`. Return it with weights that sum to the sample size, and its profile."""
    blocks, first_row = [], 0
    for block in source.map(partial(_profile_block, missing_unsupported_by is None)):
        if block.issue:
            raise block.issue.to_error(source.names, first_row)
        if block.nonfinite_row:
            row, values = block.nonfinite_row
            check_finite(
                values,
                names=source.names,
                missing_unsupported_by=missing_unsupported_by,
                first_row=first_row + row,
            )
        blocks.append(block)
        first_row += block.n_rows
    columns = merge_moments([block.columns for block in blocks]) if blocks else None
    if columns and any(block.has_missing for block in blocks):
        source.enable_missing_values()
        if columns.min_count == 0:
            empty_column = describe_column(int(columns.weights.argmin()), source.names)
            raise ValueError(
                f"Every value in {empty_column} of X is missing (NaN). Drop that column."
            )
    weight_statistics = WeightStatistics.from_parts(block.weight_statistics for block in blocks)
    assert columns is not None
    means, variances = columns.get_means_and_variances()
    if not columns.finite:
        overflowing_column = describe_column(int(np.isfinite(variances).argmin()), source.names)
        raise ValueError(
            f"The variance of {overflowing_column} of X overflows float64. Rescale that column."
        )
    if any(block.has_empty_rows for block in blocks):
        source = source.with_transform(mask_empty_rows, source.n_columns)
    if (factor := weight_statistics.compute_scale_factor(weight_type)) != 1:
        source = source.with_scaled_weights(factor)
    total_weight = factor * weight_statistics.total
    return source, Profile(
        weight_statistics.n_rows,
        total_weight,
        min(total_weight / weight_statistics.effective_rows, 1),
        factor,
        weight_statistics.are_counts(weight_type),
        means,
        variances,
    )
