"""How narrow a component may become, and what to do with columns that carry no information.

Every bound here scales with its column, so none depends on the units.
"""

from dataclasses import dataclass

import numpy as np

from gaussx._core.arrays import Floats
from gaussx._core.scoring import Output, score_rows
from gaussx._core.simd import Quantization, Rows
from gaussx._data.dependence import MIN_UNEXPLAINED_FRACTION, find_dependence
from gaussx._data.errors import compute_error_variances
from gaussx._data.negligible import describe_negligible_columns, format_columns
from gaussx._data.rows import get_weights, take_rows
from gaussx._data.sample import Sample
from gaussx._data.space import create_partition
from gaussx._em.families.structures import Structure
from gaussx._em.tied import compute_tied_moments

_NOMINAL_FRACTION = 1e-6
"""The fraction of a variance that stands for zero in a column without information."""
_MAX_FLOOR_FRACTION = 0.25
"""However coarse a column's rounding, its floor is at most this fraction of its variance."""
_MAX_MAGNITUDE = 1e100
"""A constant column's value sets its nominal variance only between this and its reciprocal."""
_MIN_WITHIN_FRACTION = 1e-24
"""A column with a smaller fraction of its variance within clusters is constant in each."""
_SPARSE_VALUES_PER_COMPONENT = 4
"""A column with missing cells has a prior if it has fewer values per component than this."""
_RESOLVED_STANDARD_ERRORS = 2
"""With 1, over twice as many fits with errors have a worse density than one that ignores them."""
_KMEANS_ITERATIONS = 6
_RESOLUTION_ITERATIONS = 12


@dataclass(frozen=True)
class Shrinkage:
    strengths: tuple[float, float]
    """In rows: the diagonal's weight in the pooled covariance, and the pool's in each component."""
    shrinkage_cutoff: float
    """The rows at which a component's shrinkage has decayed to zero."""
    row_weight: float
    is_limited: bool = False
    """Whether it yields where a component's rows show that it is narrower than the target."""


@dataclass(frozen=True)
class ColumnPriors:
    """Rows that are added to each component, in which one column is independent of the others."""

    row_counts: Floats
    variances: Floats
    row_weight: float


@dataclass(frozen=True)
class Constraints:
    ridge: Floats
    """Added to every component's diagonal."""
    floors: Floats
    """The minimum variance of each column, given the earlier ones."""
    warning_messages: tuple[str, ...] = ()
    shrinkage: Shrinkage | None = None
    box: Floats | None = None
    """The (2, D) bounds of a uniform background, in the kernels' columns."""
    support: Floats | None = None
    """The (2, D) bounds outside which no value could have been observed."""
    deconvolved: bool = False
    """Whether the rows had errors, so that the components are narrower than the recorded values."""
    background_range: Floats | None = None
    """The range that the background spans, if `box` is narrower so as to have its true volume."""
    complete_fraction: float = 1
    """The fraction of rows without missing cells, for a full covariance; otherwise 1."""
    column_priors: ColumnPriors | None = None
    """Used only by the fit that found them, since later rows bring other missing cells."""

    @property
    def has_background(self) -> bool:
        return self.box is not None

    @property
    def are_plain(self) -> bool:
        """Whether the rows follow the components alone, with no background and no support."""
        return self.box is None and self.support is None


def find_quantization(
    values: Floats, repeats: Floats | None, error_variances: Floats | None = None
) -> Quantization:
    """Find the precision to which each column was recorded."""
    columns, counts = values.T.copy(), None
    if repeats is not None:
        counts = repeats[columns.argsort(axis=1)]
    columns.sort(axis=1)
    return Quantization(columns, counts, error_variances)


def compute_rounding_floors(quantization: Quantization, variances: Floats) -> Floats:
    """Return the variance that rounding to steps of h gives by itself, h**2 / 12.

    In a column without ties the smallest gap is only chance, so the floor is nominal.
    """
    return quantization.compute_rounding_floors(variances, _MAX_FLOOR_FRACTION, _NOMINAL_FRACTION)


def find_constraints(
    sample: Sample,
    quantization: Quantization,
    structure: Structure,
    n_components: int,
    user_ridge: float | None,
    uses_shrinkage: bool,
) -> Constraints:
    """Derive the floors and the ridge from the data. A positive `user_ridge` is the only ridge."""
    variances = sample.profile.variances
    if not structure.diagonal:
        variances = variances * sample.dependence.unexplained_fractions
    floors = compute_rounding_floors(quantization, variances)
    if sample.rows.imprecise:
        floors = _compute_imprecise_floors(sample, floors)
    if sample.rows.errors is not None and user_ridge is None and n_components > 1:
        floors = np.maximum(floors, _compute_resolvable_variances(sample, n_components))
    ridge, messages = np.array([user_ridge or 0.0] * sample.n_columns), []
    if structure.spherical and not (is_constant := sample.constant_mask).all():
        return Constraints(ridge, np.full_like(floors, floors[~is_constant].min()))
    if not user_ridge and sample.has_constant_column:
        is_constant, magnitudes = sample.constant_mask, np.abs(sample.profile.means)
        is_in_range = (magnitudes > 1 / _MAX_MAGNITUDE) & (magnitudes < _MAX_MAGNITUDE)
        ridge = _NOMINAL_FRACTION * is_constant * np.where(is_in_range, magnitudes, 1) ** 2
        ridge = np.full_like(ridge, ridge.max()) if structure.spherical else ridge
        messages.append(
            f"The table is constant in {format_columns(is_constant, sample.names)}. Drop it, "
            "unless it is a regression's target."
        )
    if not user_ridge:
        messages += describe_negligible_columns(
            sample.profile.variances * ~sample.constant_mask, sample.names
        )
    if not structure.diagonal and np.count_nonzero(sample.dependence.dependent):
        dependent_ridge = _compute_dependent_ridge(sample, n_components)
        floors = np.where(dependent_ridge > 0, 0, floors)
        if not user_ridge and dependent_ridge.any():
            ridge += dependent_ridge
            if sample.rows.n_rows > sample.n_columns:
                messages.append(
                    f"In the data, {format_columns(dependent_ridge, sample.names)} is a linear "
                    "function of the earlier columns. Drop it, unless it is a regression's target."
                )
            elif not uses_shrinkage:
                messages.append(
                    f"X has {sample.rows.n_rows} distinct rows, too few for the covariance of "
                    f"{sample.n_columns} columns. Use shrinkage > 0 or covariance_type='diag'."
                )
    fraction = 1.0 if structure.diagonal else _compute_complete_fraction(sample.rows)
    priors = None
    if uses_shrinkage or (user_ridge is None and n_components > 1):
        priors = find_column_priors(sample, n_components)
    return Constraints(
        ridge, floors, tuple(messages), complete_fraction=fraction, column_priors=priors
    )


def find_column_priors(sample: Sample, n_components: int) -> ColumnPriors | None:
    """Give each column with too few observed values up to one row of its overall variance."""
    rows, profile = sample.rows, sample.profile
    if not rows.missing:
        return None
    missing_fractions = np.average(np.isnan(rows.values), axis=0, weights=rows.weights)
    n_values = (1 - missing_fractions) * profile.total_weight / profile.row_weight
    deficits = np.maximum(1 - n_values / (_SPARSE_VALUES_PER_COMPONENT * n_components), 0)
    row_counts = missing_fractions * deficits
    if not row_counts.any():
        return None
    return ColumnPriors(row_counts, profile.variances, profile.row_weight)


def _compute_complete_fraction(rows: Rows) -> float:
    if not rows.missing:
        return 1
    return float(np.average(~np.isnan(rows.values).any(axis=1), weights=rows.weights))


def _compute_imprecise_floors(sample: Sample, floors: Floats) -> Floats:
    """Errors and intervals bound the likelihood themselves, so a variance may be nearly zero."""
    resolutions = sample.error_variance
    if resolutions is None:
        assert sample.rows.bounds is not None
        widths = sample.rows.bounds[:, 1] - sample.rows.bounds[:, 0]
        resolutions = np.where(widths > 0, widths, np.inf).min(axis=0) ** 2
    else:
        floors = floors - resolutions
    resolutions = np.where(resolutions > 0, resolutions, np.inf)
    nominal_floors = _NOMINAL_FRACTION * np.minimum(resolutions, sample.profile.variances)
    return np.where(floors > 0, floors, nominal_floors)


def _compute_resolvable_variances(sample: Sample, n_components: int) -> Floats:
    """Return the smallest variance that a component of average size distinguishes from zero.

    Errors hide a smaller one, and its maximum likelihood is then often zero. A row with the error
    variance s has the information 1 / (2 (v + s)**2) about a variance v.
    """
    rows = sample.rows
    assert rows.errors is not None
    noise = np.where(np.isnan(rows.values), np.inf, compute_error_variances(rows.errors))
    weights = get_weights(rows)[:, None] / (2 * n_components * _RESOLVED_STANDARD_ERRORS**2)
    variances = sample.profile.variances
    for _ in range(_RESOLUTION_ITERATIONS):
        with np.errstate(invalid="ignore"):
            information = (weights * np.square(variances / (variances + noise))).sum(axis=0)
        variances = np.where(information > 1, variances / np.sqrt(information), variances)
    return np.where(information < 2, variances, 0)


def _compute_dependent_ridge(sample: Sample, n_components: int) -> Floats:
    """Give each dependent column the same small variance, given the others, in every component.

    That leaves the fit of the other columns exactly as it would be without that column.
    """
    _, magnifications, is_dependent = sample.dependence
    rows, variances = sample.complete_rows, sample.profile.variances
    assert rows is not None
    if rows.n_rows <= sample.n_columns:
        return _NOMINAL_FRACTION * variances
    if not (sample.is_full_data or rows.missing):
        scatter = sample.full.source.compute_column_moments(diagonal=False).scatters[0]
        is_dependent = is_dependent & find_dependence(scatter).dependent
    if 1 < n_components < rows.n_rows - sample.n_columns:
        # Tight, distant clusters are nearly collinear together, but not within each cluster.
        clusters = sample.standardized.run_k_means(n_components, _KMEANS_ITERATIONS, 0)
        partition = create_partition(clusters.means, sample.scales)
        plain_rows = Rows(rows.values, rows.weights)
        labels = score_rows(partition, plain_rows, Output.LABELS)
        within = compute_tied_moments(
            [take_rows(plain_rows, labels == k) for k in np.unique(labels)]
        )
        scatter = within.scatters[0]
        within_variances = np.diagonal(scatter) / within.weights.sum()
        # A column that is constant in each cluster, such as an indicator, gives no evidence there.
        varies = within_variances > _MIN_WITHIN_FRACTION * variances
        _, magnifications, is_dependent_within = find_dependence(scatter)
        is_dependent = is_dependent & (is_dependent_within | ~varies)
        variances = np.where(varies, within_variances, variances)
    # The variance must be well above the column's rounding error.
    fractions = np.maximum(_NOMINAL_FRACTION, MIN_UNEXPLAINED_FRACTION * magnifications)
    return np.where(is_dependent, fractions * variances, 0.0)
