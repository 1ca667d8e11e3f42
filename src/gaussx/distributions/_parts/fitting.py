"""Maximum likelihood for one Gaussian, and input handling for the elliptical fits."""

from typing import Any

import numpy as np

from gaussx._core.arrays import Floats
from gaussx._core.checks import check_choice, check_number
from gaussx._core.memory import require_memory
from gaussx._core.moments import compute_column_moments, compute_outer_products, get_diagonals
from gaussx._core.simd import Components, Moments, Rows, kernels
from gaussx._data.negligible import describe_negligible_columns
from gaussx._data.rows import mask_empty_rows
from gaussx._data.source_factory import as_column, open_source
from gaussx._data.sources import ArraySource, Source
from gaussx._data.tables import describe_column, is_all_finite
from gaussx._data.weights import WEIGHT_TYPES, WeightStatistics
from gaussx._em.families.base import Family
from gaussx._em.families.structures import Structure
from gaussx._em.families.truncated import create_gaussian_family
from gaussx._em.fit import fit_mixture
from gaussx._em.options import FitOptions, PartialParameters
from gaussx._em.result import FitResult, warn_degenerate_fit
from gaussx.distributions._parts.covariance_validation import UNIT_WEIGHT, describe_dependence

_TOLERANCE = 1e-11


def parse_strength(value: Any, name: str = "shrinkage") -> float | None:
    """Validate a non-negative number, or return None for "auto"."""
    if isinstance(value, str) and value == "auto":
        return None
    return check_number(value, name, minimum=0)


def open_data(
    X: Any, sample_weight: Any, weight_type: str, errors: Any = None
) -> tuple[Source, bool, str]:
    """Return the data source, True if `X` is a vector of scalars, and the weight type."""
    if weight_type != "auto":
        check_choice(weight_type, "weight_type", WEIGHT_TYPES)
    X, scalar = as_column(X)
    source = open_source(X, sample_weight, errors)
    return (
        source,
        scalar,
        weight_type if sample_weight is not None or source.imprecision else "counts",
    )


def fit_by_em(source: Source, family: Family, weight_type: str) -> FitResult:
    """Fit one component with tol=`_TOLERANCE`, and emit the fit's warnings."""
    # The seed only selects the subsample from which the data's quantization is detected.
    options = FitOptions(tol=_TOLERANCE, weight_type=weight_type, copy_rule=None)
    result = fit_mixture(source, family, options, seed=0)
    result.issue_warnings()
    return result


def fit_gaussian(
    source: Source,
    structure: Structure,
    weight_type: str,
    ddof: float = 0,
    mean: Floats | None = None,
    shrinkage: float | None = 0,
    support: Floats | None = None,
) -> Components:
    """Fit in one pass (Bishop 2.121, 2.122), or by EM for shrinkage or incomplete data."""
    n_columns, diagonal = source.n_columns, structure.diagonal
    if not diagonal:
        require_memory(4 * n_columns**2, "A full covariance", "Use covariance_type='diag'.")
    if shrinkage != 0 or source.imprecision or support is not None:
        return _fit_gaussian_by_em(source, structure, weight_type, ddof, mean, shrinkage, support)
    min_rows = (1 if diagonal else n_columns) + (mean is None)
    if type(source) is ArraySource:
        # Rounding error can mask a rank deficiency, so check the row count where that is cheap.
        moments, has_too_few_rows = (
            compute_column_moments(source.rows, diagonal),
            source.rows.n_rows < min_rows,
        )
    else:
        moments, has_too_few_rows = source.compute_column_moments(diagonal), False
    total_weight = n_rows = moments.min_count
    if ddof and weight_type != "counts":
        weight_statistics = WeightStatistics.from_parts(
            source.map(_compute_observed_weight_statistics)
        )
        n_rows = weight_statistics.compute_scale_factor(weight_type) * weight_statistics.total
    # Fast path: the compiled kernel builds the component directly from the moments.
    if mean is None and n_rows > ddof and not (has_too_few_rows or structure.spherical):
        kernel = kernels.estimate_gaussian(moments, ddof * (total_weight / n_rows))
        if not kernel.floored:
            return _warn_of_negligible_columns(kernel, source)

    means, scatters = moments.means, moments.scatters
    if mean is not None:
        with np.errstate(invalid="ignore", over="ignore"):
            scatters = scatters + total_weight * compute_outer_products(means - mean, diagonal)
        means = mean[None]
    if structure.spherical:
        scatters = np.full(scatters.shape, (scatters / n_columns).sum())
    if not is_all_finite(scatters):
        # The iterative fit also finds and reports infinities.
        return _fit_gaussian_by_em(source, structure, weight_type, ddof, mean, 0)
    covariances = scatters / (_compute_ddof_factor(n_rows, ddof) * total_weight)
    # Use a zero mean, so that the variance floor does not scale with the mean's magnitude.
    centered = kernels.estimate_gaussian(Moments(UNIT_WEIGHT, np.zeros_like(means), covariances))
    if centered.floored or has_too_few_rows:
        reason = _explain_singularity(source, centered, scatters[0], min_rows)
        raise ValueError(f"The covariance of X is singular: {reason}")
    return _warn_of_negligible_columns(Components(UNIT_WEIGHT, means, covariances), source)


def _warn_of_negligible_columns(kernel: Components, source: Source) -> Components:
    variances = get_diagonals(kernel.covariances)[0]
    warn_degenerate_fit(describe_negligible_columns(variances, source.names))
    return kernel


def _fit_gaussian_by_em(
    source: Source,
    structure: Structure,
    weight_type: str,
    ddof: float,
    mean: Floats | None,
    shrinkage: float | None,
    support: Floats | None = None,
) -> Components:
    fixed = PartialParameters(means=None if mean is None else mean[None])
    family = create_gaussian_family(1, structure, None, shrinkage, fixed, support=support)
    result = fit_by_em(source, family, weight_type)
    covariances = result.components.covariances / _compute_ddof_factor(
        result.profile.total_weight, ddof
    )
    return Components(UNIT_WEIGHT, result.components.means, covariances)


def _compute_ddof_factor(sample_size: float, ddof: float) -> float:
    if sample_size <= ddof:
        raise ValueError(
            f"X has a sample size of {sample_size:g}, which must be above ddof={ddof:g}."
        )
    return (sample_size - ddof) / sample_size


def _compute_observed_weight_statistics(rows: Rows, _: int) -> WeightStatistics:
    return WeightStatistics.from_rows(mask_empty_rows(rows))


def _count_rows(rows: Rows, _: int) -> int:
    return rows.n_rows if rows.weights is None else int(np.count_nonzero(rows.weights))


def _explain_singularity(source: Source, kernel: Components, scatter: Floats, min_rows: int) -> str:
    n_rows, column = sum(source.map(_count_rows)), kernel.floored_columns[0]
    if n_rows < min_rows:
        remedy = "Use more rows" + (
            ", shrinkage='auto' or covariance_type='diag'." if n_rows > 1 else "."
        )
        return f"it needs at least {min_rows} rows, and X has {n_rows}. {remedy}"
    if kernel.diagonal or not scatter[column, :column].any():
        return f"{describe_column(column, source.names)} is constant. Drop that column."
    return f"{describe_dependence(kernel, source.names)}. Drop one of these columns."
