import itertools
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats
from scipy.linalg import expm

from gaussx._core.simd import Moments
from gaussx._em.families.structures import CODES, Structure
from gaussx._em.initialization import K_MEANS_SEEDS, MERGED
from gaussx._native._strategies import InitializerCycle
from tests import reference_kernels as reference

rng_strategy = st.integers(0, 2**32).map(np.random.default_rng)


@given(rng=rng_strategy, n_columns=st.sampled_from(reference.COLUMN_COUNTS))
def test_components_factorization_matches_numpy(kernels, rng, n_columns):
    covariances = reference.draw_covariances(rng, 3, n_columns, "full")
    components = kernels.Components(np.ones(3), np.zeros((3, n_columns)), covariances)
    assert_allclose(components.factors, np.linalg.cholesky(covariances), atol=1e-14)
    assert_allclose(components.log_determinants, np.linalg.slogdet(covariances)[1], atol=1e-12)
    assert_allclose(components.precisions, np.linalg.inv(covariances), atol=1e-13)
    assert not components.floored
    factored = kernels.Components(np.ones(3), components.means, components.factors, factored=True)
    assert_array_equal(factored.precisions, components.precisions)


@given(
    rng=rng_strategy,
    n_columns=st.sampled_from(reference.COLUMN_COUNTS[2:]),
    n_dependent=st.integers(1, 2),
)
def test_variance_floor_is_idempotent(kernels, rng, n_columns, n_dependent):
    roots, means = rng.normal(size=(n_columns, n_columns - n_dependent)), np.zeros((1, n_columns))
    first = kernels.Components([1.0], means, (roots @ roots.T)[None])
    second = kernels.Components([1.0], means, first.covariances)
    assert not second.floored
    assert_array_equal(second.factors, first.factors)


@given(
    rng=rng_strategy,
    n_columns=st.sampled_from(reference.COLUMN_COUNTS),
    geometries=st.tuples(*[st.sampled_from(["full", "diag"])] * 2),
)
def test_mean_posterior_matches_kalman_update(kernels, rng, n_columns, geometries):
    covariances = [
        reference.draw_covariances(rng, 1, n_columns, geometry) for geometry in geometries
    ]
    means, sample_means = rng.normal(size=(2, 1, n_columns))
    prior, noise = (kernels.Components([1.0], means, covariance) for covariance in covariances)
    actual = kernels.compute_mean_posterior(
        prior, noise, Moments([7.0], sample_means, covariances[0])
    )
    prior_covariance, noise_covariance = (
        covariance[0] if covariance.ndim == 3 else np.diag(covariance[0])
        for covariance in covariances
    )
    gain = prior_covariance @ np.linalg.inv(prior_covariance + noise_covariance / 7)
    assert_allclose(actual.means, means + (sample_means - means) @ gain.T, atol=1e-13)
    assert_allclose(
        actual.covariances.reshape(n_columns, n_columns),
        prior_covariance - gain @ prior_covariance,
        atol=1e-13,
    )


@given(rng=rng_strategy, ddof=st.sampled_from([0, 1]), geometry=st.sampled_from(["full", "diag"]))
def test_estimate_gaussian_divides_scatter_by_count_minus_ddof(kernels, rng, ddof, geometry):
    scatters = reference.draw_covariances(rng, 1, 5, geometry)
    actual = kernels.estimate_gaussian(Moments([7.0], np.ones((1, 5)), scatters), ddof)
    assert_array_equal(actual.covariances, scatters / (7 - ddof))
    assert not actual.floored


def test_variance_floor_raises_only_collapsed_conditional_variance(kernels):
    scatter = np.array([[[1.0, 2, 0], [2, 4, 0], [0, 0, 9]]])
    m_step = kernels.GaussianMStep(1, "VVV", np.zeros(3), np.full(3, 0.01))
    components = m_step.estimate_components(Moments([1.0], np.zeros((1, 3)), scatter))
    assert components.floored_columns == [1]
    assert_allclose(components.covariances, scatter + np.diag([0, 0.01, 0]))


def compute_deviance(covariances, counts, scatters):
    traces = np.trace(np.linalg.solve(covariances, scatters), axis1=1, axis2=2)
    return counts @ np.linalg.slogdet(covariances)[1] + traces.sum()


def perturb_covariances(covariances, code, rng):
    """Return `covariances` with a small random perturbation that preserves the structure `code`."""
    n_components, n_columns, _ = covariances.shape

    def draw_steps(letter, *shape):
        steps = 1e-3 * rng.normal(size=(n_components, *shape)) * (letter != "I")
        return steps[[0] * n_components] if letter == "E" else steps

    if code[2] == "V":
        axes = np.linalg.eigh(covariances)[1]
    else:
        common_axes = np.eye(n_columns) if code[2] == "I" else np.linalg.eigh(covariances[0])[1]
        axes = np.tile(common_axes, (n_components, 1, 1))
    variances = np.einsum("kji,kjl,kli->ki", axes, covariances, axes)
    log_scaling, rotation = (
        draw_steps(code[1], n_columns),
        draw_steps(code[2], n_columns, n_columns),
    )
    variances = variances * np.exp(
        draw_steps(code[0], 1) + log_scaling - log_scaling.mean(axis=1, keepdims=True)
    )
    axes = expm(rotation - rotation.transpose(0, 2, 1)) @ axes
    return axes * variances[:, None, :] @ axes.transpose(0, 2, 1)


@pytest.mark.parametrize("code", CODES)
@pytest.mark.parametrize("n_columns", [1, 2, 5, 9])
def test_m_step_returns_constrained_maximum(kernels, code, n_columns):
    rng = np.random.default_rng(n_columns)
    counts = rng.uniform(20, 60, 3)
    scatters = (
        reference.draw_covariances(rng, 3, n_columns, "full") * (counts * [1, 3, 9])[:, None, None]
    )
    diagonal = Structure(code).diagonal
    input_scatters = np.diagonal(scatters, axis1=1, axis2=2) if diagonal else scatters
    m_step = kernels.GaussianMStep(3, code, np.zeros(n_columns), np.zeros(n_columns))
    moments = Moments(counts, np.zeros((3, n_columns)), input_scatters)
    # EVE and VVE need several M-steps for their common axes to converge.
    for _ in range(50 if code in ("EVE", "VVE") else 1):
        components = m_step.estimate_components(moments)
    fitted = components.covariances
    fitted = fitted[:, :, None] * np.eye(n_columns) if diagonal else fitted

    eigenvalues = np.linalg.eigvalsh(fitted)
    volumes = np.exp(np.log(eigenvalues).mean(axis=1, keepdims=True))
    shapes = eigenvalues / volumes
    if code[0] == "E":
        assert_allclose(volumes, volumes[0, 0], rtol=1e-10)
    if code[1] != "V":
        assert_allclose(shapes, shapes[[0, 0, 0]] if code[1] == "E" else 1, rtol=1e-10)
    if code[2] == "E":
        assert_allclose(fitted[0] @ fitted, fitted @ fitted[0], atol=1e-9)
    for _ in range(30):
        assert (
            compute_deviance(fitted, counts, scatters)
            <= compute_deviance(perturb_covariances(fitted, code, rng), counts, scatters) + 1e-9
        )


def create_initializer(kernels, points, weights, n_components, options):
    n_columns = points.shape[1]
    standardized = kernels.StandardizedRows(
        kernels.Rows(points, weights), np.zeros(n_columns), np.ones(n_columns)
    )
    workspace = kernels.InitializerWorkspace(standardized, n_components, True)
    return InitializerCycle([kernels.KMeansInitializer(workspace, options)], 0)


def test_k_means_plus_plus_matches_exact_greedy_seeding_probabilities(kernels):
    points, weights = np.array([[0.0], [1], [3], [7]]), np.array([4.0, 3, 2, 1])
    squared_distances, probabilities = np.square(points - points.T), Counter()
    for first, *trials in itertools.product(range(4), repeat=4):
        masses = weights * squared_distances[first]
        second = min(
            trials,
            key=lambda trial: (
                weights @ np.minimum(squared_distances[first], squared_distances[trial])
            ),
        )
        first_cluster_weight = weights @ (squared_distances[first] <= squared_distances[second])
        probabilities[first_cluster_weight] += (
            weights[first] / 10 * np.prod(masses[trials] / masses.sum())
        )
    proposals = create_initializer(kernels, points, weights, 2, K_MEANS_SEEDS).create_starts(20_000)
    frequencies = Counter(proposal.weights[0] for proposal in proposals)
    for first_cluster_weight, probability in probabilities.items():
        assert frequencies[first_cluster_weight] / len(proposals) == pytest.approx(
            probability, abs=0.02
        )


@given(rng=rng_strategy, n_rows=st.integers(3, 8), n_columns=st.integers(1, 9))
def test_merged_initialization_matches_ward_linkage(kernels, rng, n_rows, n_columns):
    # `n_rows` is at most the number of centers seeded before merging, so each row is a center.
    weights, centers = rng.uniform(1, 9, n_rows), rng.normal(size=(n_rows, n_columns))
    options = replace(MERGED, max_iterations=0)
    [merged] = create_initializer(kernels, centers, weights, 3, options).create_starts(1)
    clusters = list(zip(weights, centers, strict=True))
    while len(clusters) > 3:
        pairs = itertools.combinations(enumerate(clusters), 2)
        _, i, j = min(
            (np.square(a - b).sum() / (1 / v + 1 / w), i, j) for (i, (v, a)), (j, (w, b)) in pairs
        )
        (w, b), (v, a) = clusters.pop(j), clusters.pop(i)
        clusters.append((v + w, (v * a + w * b) / (v + w)))
    nearest = (
        np.square(centers[:, None] - [mean for _, mean in clusters]).sum(axis=2).argmin(axis=1)
    )
    assert_allclose(np.sort(merged.weights), np.sort(np.bincount(nearest, weights, 3)))


@given(rng=rng_strategy, n_rows=st.sampled_from(reference.ROW_COUNTS), n_columns=st.integers(1, 6))
def test_sequential_gaussian_updates_with_harmonic_steps_give_sample_moments(
    kernels, rng, n_rows, n_columns
):
    values = rng.normal(size=(n_rows, n_columns))
    mean, covariance, trace = (
        np.zeros(n_columns),
        np.zeros((n_columns, n_columns)),
        np.empty((n_rows, n_columns)),
    )
    steps = 1 / np.arange(1, n_rows + 1)
    kernels.run_sequential_updates(kernels.Rows(values), steps, mean, covariance, trace=trace)
    assert_allclose(trace, values.cumsum(axis=0) * steps[:, None], atol=1e-14)
    assert_array_equal(mean, trace[-1])
    assert_allclose(covariance, (values - mean).T @ (values - mean) / n_rows, atol=1e-13)


@given(rng=rng_strategy, n_rows=st.sampled_from(reference.ROW_COUNTS), n_columns=st.integers(1, 6))
def test_sequential_student_t_updates_match_reference(kernels, rng, n_rows, n_columns):
    values, steps, df = rng.standard_t(4, (n_rows, n_columns)), 1 / np.arange(9, n_rows + 9), 4.0
    mean, precision = np.zeros(n_columns), np.eye(n_columns)
    kernels.run_sequential_updates(kernels.Rows(values), steps, mean, precision, df)
    location, shape = np.zeros(n_columns), np.eye(n_columns)
    for row, step in zip(values, steps, strict=True):
        deviation = row - location
        gain = min(step * (df + n_columns + 2), df / 2) / (
            df + deviation @ np.linalg.solve(shape, deviation)
        )
        location, shape = (
            location + gain * deviation,
            shape + gain * (np.outer(deviation, deviation) - shape),
        )
    assert_allclose(mean, location, atol=1e-12)
    assert_allclose(precision @ shape, np.eye(n_columns), atol=1e-11)


@given(
    rng=rng_strategy,
    n_components=st.integers(1, 9),
    n_columns=st.integers(1, 7),
    stick_breaking=st.booleans(),
)
def test_variational_step_log_weights_and_penalty_match_reference(
    kernels, rng, n_components, n_columns, stick_breaking
):
    counts = rng.exponential(30, n_components) * (rng.random(n_components) < 0.8)
    df, beta, prior_df = n_columns + 0.5 + counts, 0.7 + counts, n_columns + 0.5
    order, zeros = np.argsort(-counts, kind="stable"), np.zeros(n_columns)
    prior = {
        "mean": zeros,
        "beta": 0.7,
        "df": prior_df,
        "scatter": np.eye(n_columns),
        "log_determinant": 0,
    }
    weight_prior = {"concentration": 0.3, "stick_breaking": stick_breaking, "largest_first": True}
    m_step = kernels.VariationalStep(n_components, "VVV", zeros, zeros, **prior, **weight_prior)
    # With all rows at the prior mean, each covariance is the identity divided by `df`.
    components = m_step.estimate_components(
        Moments(
            counts,
            np.zeros((n_components, n_columns)),
            np.zeros((n_components, n_columns, n_columns)),
        )
    )
    scatter_term = n_columns * np.sum(df - prior_df * np.log(df))
    actual = components.log_weights, m_step.compute_penalty(components) - scatter_term / 2

    def compute_dirichlet_terms(posterior, prior):
        expected_logs = special.digamma(posterior) - special.digamma(posterior.sum())
        normalizer = special.gammaln(prior.sum()) - special.gammaln(prior).sum()
        entropy = stats.dirichlet(posterior).entropy() if len(prior) > 1 else 0
        return expected_logs, -entropy - normalizer - (prior - 1) @ expected_logs

    log_weights, divergence = compute_dirichlet_terms(0.3 + counts, np.full(n_components, 0.3))
    if stick_breaking:
        log_remainder = divergence = 0
        for rank, k in enumerate(order):
            later_weight = 0.3 + counts[order[rank + 1 :]].sum()
            expected_logs, stick_divergence = compute_dirichlet_terms(
                np.array([1 + counts[k], later_weight]), np.array([1, 0.3])
            )
            log_weights[k], log_remainder, divergence = (
                log_remainder + expected_logs[0],
                log_remainder + expected_logs[1],
                divergence + stick_divergence,
            )
    digammas = special.digamma((df[:, None] - np.arange(n_columns)) / 2).sum(axis=1)
    gammas = special.multigammaln(prior_df / 2, n_columns) - special.multigammaln(df / 2, n_columns)
    remaining_terms = 0.7 / beta - np.log(0.7 / beta) - 1 - df + prior_df * np.log(df)
    assert_allclose(
        actual[0], log_weights + (digammas - n_columns * (np.log(df / 2) + 1 / beta)) / 2
    )
    assert_allclose(
        actual[1],
        divergence + np.sum(gammas + (counts * digammas + n_columns * remaining_terms) / 2),
        atol=1e-10,
    )
