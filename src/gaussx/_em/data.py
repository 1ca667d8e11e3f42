"""The validated data of a fit: its sample, and the precision to which it was recorded."""

from functools import cached_property

from gaussx._core.arrays import Floats
from gaussx._core.memory import require_memory
from gaussx._core.simd import Quantization, Rows, kernels
from gaussx._data.copies import discount_copies
from gaussx._data.profile import profile_source
from gaussx._data.rows import get_weights
from gaussx._data.sample import (
    DATASET_SIZE_RATIO,
    MAX_SAMPLE_CELLS,
    MIN_ROWS_PER_COMPONENT,
    Dataset,
    Sample,
)
from gaussx._data.sources import Source
from gaussx._em.families.base import SHRINKAGE_ROWS_PER_COLUMN, Family
from gaussx._em.families.constraints import find_quantization
from gaussx._em.options import FitOptions

SUBSAMPLE_ROWS = 2048
"""The rows that a search runs on, unless the components need more."""
N_FOLDS = 5
"""Folds of cross-validation. With 2, the classifier's error rises by 0.4 points."""
_MIN_ROWS_PER_COLUMN = 4
"""A full covariance's subsample has at least this many, so that dependent columns show."""
_DIAGONAL_EFFECTIVE_COLUMNS = 4
"""A diagonal component needs as many rows as a full one with this many columns."""
_PARAMETER_COPIES, _PARAMETER_COPIES_IN_SEARCH = 20, 50
"""About this many stacks of covariances or scatters exist at the peak of a fit."""
_POSTERIOR_COPIES = 32
"""This many more exist if each row of a strip has a posterior covariance."""


class FitData:
    """A sample, and what every family and every number of components derives from it."""

    def __init__(self, sample: Sample, family: Family) -> None:
        self.sample = sample
        self.quantization = find_quantization(
            family.get_recorded_values(sample.exact_values), sample.repeats, sample.error_variance
        )
        self._log_widths: dict[bool, Floats] = {}

    def require_distinct_rows(self, family: Family) -> None:
        n_distinct = self.sample.rows.n_rows
        if n_distinct < family.empty_policy.count_required_rows(family.n_components):
            raise ValueError(
                f"n_components={family.n_components} is more than the {n_distinct} distinct rows "
                f"of X (n_samples={self.sample.profile.n_rows}). Use fewer components."
            )

    def get_tied_quantization(self, dataset: Dataset) -> Quantization | None:
        """Return the quantization of `dataset`, or None if it has no tied values."""
        is_binned = dataset is not self.sample.full and dataset is self.sample.binned
        quantization = self._binned_quantization if is_binned else self.quantization
        return quantization if quantization.has_cells else None

    @cached_property
    def _binned_quantization(self) -> Quantization:
        """Binned rows are tied values too, and their spacing is their precision."""
        dataset = self.sample.binned
        assert dataset is not None
        return find_quantization(
            dataset.rows.values, get_weights(dataset.rows) / dataset.row_weight
        )

    @cached_property
    def folds(self) -> tuple[Rows, list[int]]:
        return assign_folds(self.sample.rows, self.sample.repeats, N_FOLDS)

    def get_log_widths(self, family: Family) -> Floats:
        """Return the log side lengths of a box that is wider than any fit."""
        if family.isotropic not in self._log_widths:
            self._log_widths[family.isotropic] = family.compute_log_widths(self.sample)
        return self._log_widths[family.isotropic]


def prepare_data(source: Source, family: Family, options: FitOptions, seed: int) -> FitData:
    """Validate and profile `source`, and draw the subsample that a fit of `family` needs."""
    n_components, diagonal = family.n_components, family.structure.diagonal
    family.require_supported(source.imprecision, source.n_columns)
    searches = options.allows_search and n_components > 1
    n_copies = _PARAMETER_COPIES_IN_SEARCH if searches else _PARAMETER_COPIES
    n_copies += _POSTERIOR_COPIES * bool(source.imprecision)
    require_memory(
        n_copies * n_components * source.n_columns ** (1 if diagonal else 2),
        f"A fit of n_components={n_components} to {source.n_columns} columns",
        "Use fewer components" + ("." if diagonal else " or covariance_type='diag'."),
    )
    source, profile = profile_source(
        family.embed_source(source), options.weight_type, family.missing_unsupported_by
    )
    n_clusters = n_components if n_components > 1 and not options.has_start else 0
    n_rows = _choose_subsample_size(source, family, n_clusters)
    sample = Sample(source, profile, n_rows, n_clusters, seed)
    copy_rule = options.copy_rule if options.weight_type == "auto" else None
    if (
        copy_rule
        and not options.plain_em
        and (discounted := discount_copies(source, sample, copy_rule, family.get_recorded_values))
    ):
        sample = Sample(*discounted, n_rows, n_clusters, seed)
    return FitData(sample, family)


def _choose_subsample_size(source: Source, family: Family, n_clusters: int) -> int:
    """Return enough rows to find `n_clusters` without shrinkage, within a bound on memory."""
    n_columns, diagonal = source.n_columns, family.structure.diagonal
    n_effective = _DIAGONAL_EFFECTIVE_COLUMNS if diagonal else n_columns
    n_rows = max(SUBSAMPLE_ROWS, SHRINKAGE_ROWS_PER_COLUMN * n_clusters * n_effective)
    n_rows = min(n_rows, MAX_SAMPLE_CELLS // n_columns)
    if family.n_components == 1 and source.imprecision:
        # There is nothing to search for, and the rows' errors or bounds give their precision.
        n_rows //= DATASET_SIZE_RATIO
    return max(
        n_rows,
        MIN_ROWS_PER_COMPONENT * family.n_components,
        0 if diagonal else _MIN_ROWS_PER_COLUMN * n_columns,
    )


def assign_folds(rows: Rows, repeats: Floats | None, n_folds: int) -> tuple[Rows, list[int]]:
    """Assign `rows` to folds round-robin. Return them sorted by fold, and the fold offsets.

    A row that stands for a tied group is divided among the folds, as its copies would be.
    """
    indices, weights, offsets = kernels.assign_folds(rows, repeats, n_folds)
    return rows.take(indices, weights), offsets
