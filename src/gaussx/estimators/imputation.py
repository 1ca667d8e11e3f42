"""The posterior of the true values behind missing cells, error bars and intervals."""

import numpy as np

from gaussx._core.arrays import Floats, Reals
from gaussx._core.randomness import draw_standard_normal
from gaussx._core.scoring import (
    Output,
    compute_cell_posteriors,
    compute_squared_distances,
    score_rows,
    score_values,
)
from gaussx._core.simd import Components, Rows
from gaussx._data.errors import compute_error_variances
from gaussx._data.intervals import get_bounds
from gaussx._data.rows import take_rows
from gaussx._em.families.population import with_weights
from gaussx.distributions import LowRankMixture
from gaussx.distributions._parts.algebra import create_centered_component
from gaussx.distributions._parts.draws import (
    apply_cholesky_factor,
    draw_labels,
    draw_scale_factors,
    draw_truncated,
)
from gaussx.distributions._parts.regression import compute_conditional_residuals
from gaussx.distributions.low_rank_conditional import LowRankConditionalBatch


def compute_posterior_moments(observed: Components, rows: Rows) -> tuple[Floats, Floats]:
    """Return each cell's mean and variance."""
    if observed.box is None:
        means, variances = compute_cell_posteriors(observed, rows)
    else:
        means, variances = compute_cell_posteriors(
            with_weights(observed, observed.weights, observed.log_weights), rows
        )
        noise_responsibility = score_rows(observed, rows, Output.RESPONSIBILITIES)[:, -1:]
        lower, upper = _get_background_bounds(observed.box, rows)
        mean_differences, noise_variances = (lower + upper) / 2 - means, (upper - lower) ** 2 / 12
        if rows.errors is not None:
            noise_variances = np.where(
                np.isnan(rows.values), noise_variances, compute_error_variances(rows.errors)
            )
        means += noise_responsibility * mean_differences
        # A Student-t's infinite variance does not apply to a row that is certainly noise.
        variances = np.where(noise_responsibility < 1, variances, 0) + (
            noise_responsibility * mean_differences**2
        )
        variances = (1 - noise_responsibility) * variances + noise_responsibility * noise_variances
    if rows.errors is not None:
        exact = (compute_error_variances(rows.errors) == 0) & ~np.isnan(rows.values)
        means[exact], variances[exact] = rows.values[exact], 0
    return means, variances


def impute_low_rank(
    mixture: LowRankMixture, values: Reals, rng: "np.random.Generator | None"
) -> Floats:
    """Fill the missing cells with their conditional means, or with draws from `rng`."""
    batch = _condition_on_observed(mixture, values)
    filled = batch._compute_means() if rng is None else batch.sample(1, rng)[0]
    return np.where(np.isnan(values), filled, values)


def compute_low_rank_stds(mixture: LowRankMixture, values: Reals) -> Floats:
    """Return each cell's conditional standard deviation, which is 0 if it is observed."""
    return np.where(np.isnan(values), _condition_on_observed(mixture, values).std, 0)


def _condition_on_observed(mixture: LowRankMixture, values: Reals) -> LowRankConditionalBatch:
    columns = list(range(values.shape[1]))
    return mixture._create_conditionals(columns, columns, values)


def _get_background_bounds(box: Floats, rows: Rows) -> tuple[Floats, Floats]:
    """Return the range over which each cell is uniform if its row is noise."""
    bounds = get_bounds(rows)
    lower, upper = bounds[:, 0], bounds[:, 1]
    return (
        np.where(lower == -np.inf, np.minimum(box[0], upper), lower),
        np.where(upper == np.inf, np.maximum(box[1], lower), upper),
    )


def draw_posterior(observed: Components, rows: Rows, rng: "np.random.Generator") -> Floats:
    """Draw each row's true values jointly."""
    completed = np.array(rows.values, np.float64, order="C")
    uncertain = np.flatnonzero(np.isnan(completed).any(axis=1) | rows.imprecise)
    if rows.imprecise or observed.box is not None:
        responsibilities = score_rows(observed, take_rows(rows, uncertain), Output.RESPONSIBILITIES)
    else:
        responsibilities = score_values(
            observed, completed[uncertain], Output.RESPONSIBILITIES, marginalize=True
        )
    labels = draw_labels(responsibilities, (len(responsibilities),), rng)
    for k in np.unique(labels).tolist():
        row_indices = uncertain[labels == k]
        component_rows = take_rows(rows, row_indices)
        if k == observed.n_components:
            completed[row_indices] = _draw_from_background(observed, component_rows, rng)
        elif component_rows.bounds is not None:
            scales, bounds = observed.factors[k].ravel(), component_rows.bounds
            completed[row_indices] = draw_truncated(
                observed.means[k], scales, bounds[:, 0], bounds[:, 1], rng
            )
        elif component_rows.errors is not None:
            completed[row_indices] = _draw_with_errors(observed, k, component_rows, rng)
        else:
            completed[row_indices] = _draw_missing(observed, k, completed[row_indices], rng)
    return completed


def _draw_errors(rows: Rows, rng: "np.random.Generator") -> Floats:
    assert rows.errors is not None
    normals, is_observed = draw_standard_normal(rng, rows.values.shape), ~np.isnan(rows.values)
    if rows.errors.ndim == 2:
        return normals * np.where(is_observed, rows.errors, 0)
    # A covariance may be singular, and its columns may differ vastly in scale.
    covariances = np.where(is_observed[:, :, None] & is_observed[:, None], rows.errors, 0)
    scales = np.sqrt(compute_error_variances(covariances))
    divisors = np.where(scales > 0, scales, 1)
    variances, axes = np.linalg.eigh(covariances / divisors[:, :, None] / divisors[:, None])
    return np.asarray(scales * np.einsum("nij,nj->ni", axes, normals * np.sqrt(variances.clip(0))))


def _draw_from_background(observed: Components, rows: Rows, rng: "np.random.Generator") -> Floats:
    assert observed.box is not None
    draws = rng.uniform(*_get_background_bounds(observed.box, rows))
    return draws if rows.errors is None else draws + _draw_errors(rows, rng)


def _draw_with_errors(
    observed: Components, k: int, rows: Rows, rng: "np.random.Generator"
) -> Floats:
    """Draw from the posterior by conditioning a prior draw on its residual (Matheron's rule)."""
    assert rows.errors is not None
    prior_draws = observed.means[k] + apply_cholesky_factor(
        draw_standard_normal(rng, rows.values.shape), observed.factors[k]
    )
    residuals = rows.values - prior_draws - _draw_errors(rows, rng)
    draws = (
        prior_draws
        + compute_cell_posteriors(
            create_centered_component(observed, k), rows.replace(values=residuals)
        )[0]
    )
    exact = (compute_error_variances(rows.errors) == 0) & ~np.isnan(rows.values)
    return np.where(exact, rows.values, draws)


def _draw_missing(
    observed: Components, k: int, values: Floats, rng: "np.random.Generator"
) -> Floats:
    is_missing, centered = np.isnan(values), create_centered_component(observed, k)
    conditional_means = compute_cell_posteriors(centered, values - observed.means[k])[0]
    joint = apply_cholesky_factor(draw_standard_normal(rng, is_missing.shape), observed.factors[k])
    residuals = compute_conditional_residuals(centered, joint, is_missing)
    if observed.df is not None and (df := observed.df[k]) < np.inf:
        conditional_df = df + np.sum(~is_missing, axis=1)
        residuals *= draw_scale_factors(conditional_df, rng)
        residuals *= np.sqrt(
            (df + compute_squared_distances(centered, conditional_means)) / conditional_df[:, None]
        )
    return np.where(is_missing, observed.means[k] + conditional_means + residuals, values)
