import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

from gaussx._core.scoring import Output
from gaussx._core.simd import Moments
from tests import likelihoods

STRATEGIES = {
    "seed": st.integers(0, 2**16),
    "n_rows": st.sampled_from([1, 7, 33, 200, 450]),
    "n_columns": st.sampled_from([1, 2, 3, 5, 9, 44]),
    "n_components": st.integers(1, 4),
    "diagonal_sums": st.booleans(),
    "has_background": st.booleans(),
}


def draw_covariances(rng, n_matrices, n_columns):
    roots = rng.normal(size=(n_matrices, n_columns, n_columns + 2))
    return roots @ roots.swapaxes(1, 2) / n_columns


def draw_mixture(rng, n_components, n_columns, has_background):
    weights = rng.dirichlet(np.full(n_components + has_background, 5))
    box = (
        np.array([-8 - rng.random(n_columns), 8 + rng.random(n_columns)])
        if has_background
        else None
    )
    return (
        weights[:n_components],
        2 * rng.normal(size=(n_components, n_columns)),
        weights[n_components:].sum(),
        box,
    )


def assert_e_step_matches(
    kernels, components, rows, diagonal, log_joint, posterior_means, posterior_covariances
):
    """Compare the kernel's moments, responsibilities and imputations with per-row references."""
    n_components, n_rows = components.n_components, rows.n_rows
    log_densities = special.logsumexp(log_joint, axis=1)
    responsibilities = np.exp(log_joint - log_densities[:, None])
    weighted = responsibilities * rows.weights[:, None]
    moments = kernels.compute_moments(components, rows, 0, n_rows, diagonal)
    assert moments.log_likelihood == pytest.approx(
        rows.weights @ log_densities, rel=1e-10, abs=1e-10
    )
    assert_allclose(moments.weights, weighted.sum(axis=0)[:n_components], rtol=1e-9, atol=1e-12)
    assert (moments.background or 0) == pytest.approx(weighted[:, n_components:].sum(), rel=1e-9)
    deviations = posterior_means - moments.means
    assert_allclose(np.einsum("nk,nki->ki", weighted[:, :n_components], deviations), 0, atol=1e-8)
    second_moments = posterior_covariances + deviations[..., :, None] * deviations[..., None, :]
    scatters = np.einsum("nk,nkij->kij", weighted[:, :n_components], second_moments)
    scatters = scatters.diagonal(0, 1, 2) if diagonal else scatters
    assert_allclose(moments.scatters, scatters, rtol=1e-8, atol=1e-8)
    scored = np.empty(responsibilities.shape)
    kernels.score_rows(components, rows, 0, n_rows, Output.RESPONSIBILITIES, scored)
    assert_allclose(scored, responsibilities, rtol=1e-8, atol=1e-12)
    if components.box is None:
        means, variances = np.empty(rows.values.shape), np.empty(rows.values.shape)
        kernels.impute_rows(components, rows, 0, n_rows, means, variances)
        assert_allclose(
            means, np.einsum("nk,nki->ni", responsibilities, posterior_means), atol=1e-9
        )
        component_variances = (
            posterior_covariances.diagonal(0, 2, 3) + (posterior_means - means[:, None]) ** 2
        )
        assert_allclose(
            variances, np.einsum("nk,nki->ni", responsibilities, component_variances), atol=1e-9
        )


@pytest.mark.parametrize("log_density_ratio", [-600, 0, 20, 21, 22, 23, 600])
def test_background_moments_are_accurate_at_extreme_density_ratios(kernels, log_density_ratio):
    X = np.random.default_rng(0).normal(0, 0.01, (4000, 1))
    X[:3, 0] = 8, 40, -1e4
    width = np.sqrt(2 * np.pi) * np.exp(log_density_ratio)
    components = kernels.Components(
        np.array([0.5]), np.zeros((1, 1)), np.ones((1, 1)), background=0.5, box=np.c_[[0, width]]
    )
    log_joint = np.c_[stats.norm.logpdf(X), np.full(4000, -np.log(width))] + np.log(0.5)
    moments = kernels.compute_moments(components, kernels.Rows(X), 0, 4000, True)
    assert moments.log_likelihood == pytest.approx(
        likelihoods.sum_log_likelihood(log_joint), rel=1e-12
    )
    assert moments.background == pytest.approx(special.softmax(log_joint, axis=1)[:, 1].sum())


def draw_row_weights(rng, n_rows):
    return rng.random(n_rows) * (rng.random(n_rows) < 0.9)


@given(diagonal=st.booleans(), correlated=st.booleans(), missing=st.booleans(), **STRATEGIES)
def test_e_step_with_measurement_errors_matches_reference(
    kernels,
    seed,
    n_rows,
    n_columns,
    n_components,
    diagonal,
    correlated,
    missing,
    diagonal_sums,
    has_background,
):
    rng = np.random.default_rng(seed)
    weights, means, background, box = draw_mixture(rng, n_components, n_columns, has_background)
    covariances = draw_covariances(rng, n_components, n_columns) * (
        np.eye(n_columns) if diagonal else 1
    )
    X = means[rng.integers(n_components, size=n_rows)] + rng.normal(size=(n_rows, n_columns))
    X[rng.random(X.shape) < 0.3 * missing] = np.nan
    errors = draw_covariances(rng, n_rows, n_columns) if correlated else 2 * rng.random(X.shape)
    errors[rng.random(n_rows) < 0.1] = 0
    log_joint, *posteriors = likelihoods.deconvolve_rows(weights, means, covariances, X, errors)
    if has_background:
        background_log_joint = np.log(background) - ~np.isnan(X) @ np.log(box[1] - box[0])
        log_joint = np.column_stack((log_joint, background_log_joint))
    errors[np.isnan(X)] = np.nan
    stored_covariances = covariances.diagonal(0, 1, 2) if diagonal else covariances
    components = kernels.Components(
        weights, means, stored_covariances, background=background, box=box
    )
    original_values = X.copy()
    rows = kernels.Rows(X, draw_row_weights(rng, n_rows), errors=errors)
    assert_e_step_matches(kernels, components, rows, diagonal_sums, log_joint, *posteriors)
    assert_array_equal(X, original_values)


@given(**STRATEGIES)
def test_e_step_with_intervals_matches_reference(
    kernels, seed, n_rows, n_columns, n_components, diagonal_sums, has_background
):
    rng = np.random.default_rng(seed)
    weights, means, background, box = draw_mixture(rng, n_components, n_columns, has_background)
    scales = 0.7 + rng.random((n_components, n_columns))
    X = (
        means[rng.integers(n_components, size=n_rows)] + rng.normal(size=(n_rows, n_columns))
    ).clip(-5, 5)
    extents = rng.choice([0, 0, 0.3, 2, np.inf], size=(2, *X.shape))
    lower, upper = X - extents[0], X + extents[1]
    log_joint = likelihoods.compute_interval_log_joint(weights, means, scales, lower, upper)
    if has_background:
        overlaps = upper.clip(*box) - lower.clip(*box)
        background_log_density = np.log(
            np.where(lower < upper, overlaps, 1) / (box[1] - box[0])
        ).sum(axis=1)
        log_joint = np.column_stack((log_joint, np.log(background) + background_log_density))
    low, high = ((bound[:, None] - means) / scales for bound in (lower, upper))
    with np.errstate(all="ignore"):
        endpoints = np.array([low, high])
        densities = np.exp(stats.norm.logpdf(endpoints) - likelihoods.compute_log_mass(low, high))
        first_moments = densities[0] - densities[1]
        second_moments = 1 + np.subtract(*np.nan_to_num(endpoints * densities))
        posterior_means = means + scales * np.where(low == high, low, first_moments)
        variances = np.where(low == high, 0, second_moments - first_moments**2) * scales**2
    components = kernels.Components(weights, means, scales**2, background=background, box=box)
    rows = kernels.Rows(X, draw_row_weights(rng, n_rows), bounds=np.stack((lower, upper), axis=1))
    posteriors = posterior_means, variances[..., None] * np.eye(n_columns)
    assert_e_step_matches(kernels, components, rows, diagonal_sums, log_joint, *posteriors)


def compute_exact_interval_moments(lower, upper):
    with mpmath.workdps(120):
        sign = -1 if upper < -lower else 1
        a, b = sorted(sign * mpmath.mpf(end) for end in (lower, upper))
        mass = mpmath.ncdf(-a) - mpmath.ncdf(-b)
        mean = (mpmath.npdf(a) - mpmath.npdf(b)) / mass
        boundary_terms = [end * mpmath.npdf(end) if mpmath.isfinite(end) else 0 for end in (a, b)]
        variance = 1 + (boundary_terms[0] - boundary_terms[1]) / mass - mean**2
        return float(mpmath.log(mass)), float(sign * mean), float(variance)


def test_interval_moments_are_accurate_for_extreme_and_narrow_intervals(kernels):
    pairs = [(-np.inf, np.inf)]
    for start in (-1e6, -300, -39, -8, -1, -0.004, 0, 0.3, 4, 37, 1e3, 1e6):
        # The kernel uses a series expansion if width * (1 + abs(start)) < 0.02.
        threshold = 0.02 / (1 + abs(start))
        widths = (1e-9, 0.95 * threshold, 1.05 * threshold, 0.2, 3, 80, np.inf)
        pairs += [(start, start + width) for width in widths] + [(-np.inf, start)]
    bounds = np.array(pairs)[:, :, None]
    rows = kernels.Rows(np.zeros((len(pairs), 1)), bounds=bounds)
    standard = kernels.Components([1.0], np.zeros((1, 1)), np.ones((1, 1)))
    log_masses, means, variances = np.empty((3, len(pairs)))
    kernels.score_rows(standard, rows, 0, len(pairs), Output.LOG_DENSITIES, log_masses)
    kernels.impute_rows(standard, rows, 0, len(pairs), means, variances)
    expected = np.array([compute_exact_interval_moments(*pair) for pair in pairs]).T
    assert_allclose(log_masses, expected[0], rtol=1e-13, atol=1e-13)
    assert_allclose(means, expected[1], rtol=1e-13, atol=1e-13)
    assert_allclose(variances, expected[2], rtol=1e-13, atol=1e-12)


@given(seed=STRATEGIES["seed"], n_rows=STRATEGIES["n_rows"], n_columns=STRATEGIES["n_columns"])
def test_pair_bounds_and_extent_match_numpy(kernels, seed, n_rows, n_columns):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, n_columns))
    extents = rng.choice([0, 1, np.inf, np.nan], size=(2, *X.shape))
    lower, upper = np.asfortranarray(X - extents[0]), X + extents[1]
    bounds, points = np.empty((n_rows, 2, n_columns)), np.empty(X.shape)
    assert kernels.pair_bounds(kernels.Rows(lower), kernels.Rows(upper), bounds, points)
    assert_array_equal(bounds, np.stack((np.fmax(lower, -np.inf), np.fmin(upper, np.inf)), axis=1))
    finite = np.ma.masked_invalid(bounds)
    assert_allclose(points, finite.mean(axis=1).filled(np.nan))
    extent = finite.min(axis=(0, 1)).filled(np.inf), finite.max(axis=(0, 1)).filled(-np.inf)
    assert_array_equal(kernels.compute_extent(kernels.Rows(bounds.reshape(-1, n_columns))), extent)
    lower[-1, -1], upper[-1, -1] = 1, 0
    assert not kernels.pair_bounds(kernels.Rows(lower), kernels.Rows(upper), bounds, points)


@pytest.mark.parametrize("code", ["EII", "VII", "EEI", "VEI", "EVI", "VVI"])
def test_truncated_step_returns_constrained_maximum(kernels, code):
    support = np.array([[0, -1, -np.inf], [np.inf, 2.5, np.inf]])
    counts, means = np.array([30.0, 70]), np.array([[0.8, 0.1, 5], [2, 1.4, -1]])
    observed_variances = np.array([[0.35, 0.4, 1.2], [1.1, 0.45, 0.5]])

    def compute_objective(centers, log_variances):
        scales = np.exp(log_variances / 2)
        log_masses = likelihoods.compute_log_mass(
            *((bound - centers) / scales for bound in support)
        )
        squares = (observed_variances + (means - centers) ** 2) / scales**2
        return counts @ (-(squares + log_variances) / 2 - log_masses).sum(axis=1)

    def build_log_variances(volumes, shapes):
        shapes = shapes - shapes.mean(axis=1, keepdims=True)
        shapes = {"I": 0 * shapes, "E": shapes[:1], "V": shapes}[code[1]]
        return np.zeros((2, 3)) + (volumes[:1] if code[0] == "E" else volumes) + shapes

    m_step = kernels.TruncatedStep(2, code, np.zeros(3), np.full(3, 1e-9), support=support)
    fit = m_step.estimate_components(Moments(counts, means, counts[:, None] * observed_variances))
    maximum, (centers, *parts) = likelihoods.maximize_likelihood(
        lambda c, *parts: compute_objective(c, build_log_variances(*parts)),
        means,
        np.zeros((2, 1)),
        0 * observed_variances,
    )
    assert compute_objective(fit.means, np.log(fit.covariances)) == pytest.approx(maximum, abs=1e-8)
    assert_allclose(fit.means, centers, atol=1e-4)
    assert_allclose(np.log(fit.covariances), build_log_variances(*parts), atol=1e-4)
    log_masses = likelihoods.compute_log_mass(
        *((bound - fit.means) / fit.factors for bound in support)
    )
    assert_allclose(fit.log_weights, np.log(counts / 100) - log_masses.sum(axis=1), rtol=1e-12)


def test_rows_reject_invalid_errors_or_bounds(kernels):
    X = np.zeros((5, 3))
    for arguments in (
        {"errors": np.ones((4, 3))},
        {"errors": np.ones((5, 2, 3))},
        {"bounds": np.ones((5, 3))},
        {"bounds": np.ones((5, 3, 3))},
        {"bounds": np.ones((5, 2, 3)), "errors": X},
    ):
        with pytest.raises(ValueError, match="errors or bounds"):
            kernels.Rows(X, **arguments)
