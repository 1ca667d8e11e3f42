"""Tests of the compiled search and EM loop against NumPy reference implementations."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gaussx._core.simd import Moments, regroup_moments
from gaussx._em.proposals import SplitMergeOptions
from gaussx._em.stages import StoppingRule
from gaussx._native._solver import EMSolver, RunStatus
from gaussx._native._strategies import CrossValidationScorer
from tests import plain_em
from tests.synthetic import make_clusters, make_spherical_clusters

parametrize_n_columns = pytest.mark.parametrize("n_columns", [1, 3, 9])


def assert_moments_close(actual, expected):
    for name, expected_array in zip(("weights", "means", "scatters"), expected, strict=True):
        assert_allclose(getattr(actual, name), expected_array, rtol=1e-9, atol=1e-9, err_msg=name)


def extract_diagonal_moments(moments):
    return *moments[:2], moments[2].diagonal(0, 1, 2).copy()


def make_weighted_clusters(n_columns, n_rows=203, separation=3):
    X, y, _ = make_clusters(n_columns, n_rows, n_columns, separation=separation)
    weights = np.random.default_rng(n_columns).uniform(0.5, 2, n_rows)
    return X, weights, np.eye(3)[y] * weights[:, None]


@parametrize_n_columns
@pytest.mark.parametrize("diagonal", [False, True])
def test_regroup_moments_matches_moments_of_merged_rows(kernels, n_columns, diagonal):
    X, _, responsibilities = make_weighted_clusters(n_columns)
    parts = [
        Moments(*plain_em.compute_moments(X, part))
        for part in (responsibilities[:, :2], responsibilities[:, 2:])
    ]
    groups = [[2, 0], [1], [0, 1, 2]]
    expected = plain_em.compute_moments(
        X, np.transpose([responsibilities[:, group].sum(axis=1) for group in groups])
    )
    assert_moments_close(
        regroup_moments(parts, groups, diagonal),
        extract_diagonal_moments(expected) if diagonal else expected,
    )
    assert_array_equal(regroup_moments(parts, [[], [1]]).weights, [0, parts[0].weights[1]])
    with pytest.raises(IndexError):
        regroup_moments(parts, [[3]])


@pytest.mark.parametrize("n_edges", [1, 7, 8])
def test_bin_moments_match_reference(kernels, n_edges):
    rng, edges = np.random.default_rng(n_edges), np.linspace(-1, 1, n_edges)
    x, weights = np.append(rng.normal(size=1500), edges), rng.random(1500 + n_edges)
    bin_moments = kernels.compute_bin_moments(kernels.Rows(x, weights), edges)
    responsibilities = np.eye(n_edges + 1)[edges.searchsorted(x)] * weights[:, None]
    assert_moments_close(bin_moments, plain_em.compute_moments(x[:, None], responsibilities))


def create_unscaled_rows(kernels, X, weights=None):
    return kernels.StandardizedRows(
        kernels.Rows(X, weights), np.zeros(X.shape[1]), np.ones(X.shape[1])
    )


@parametrize_n_columns
@pytest.mark.parametrize("n_iterations", [1, 3])
def test_k_means_iteration_matches_lloyd_update(kernels, n_columns, n_iterations):
    X, weights, _ = make_weighted_clusters(n_columns)
    rows = create_unscaled_rows(kernels, X, weights)
    centers = rows.run_k_means(4, n_iterations, 0).means
    nearest = np.square(X[:, None] - centers).sum(axis=2).argmin(axis=1)
    expected = plain_em.compute_moments(X, np.eye(4)[nearest] * weights[:, None])
    assert_moments_close(
        rows.run_k_means(4, n_iterations + 1, 0), extract_diagonal_moments(expected)
    )


def test_k_means_seeds_are_distinct_rows_with_positive_weight(kernels):
    X, weights = np.repeat([[0.0], [1], [5], [99]], 40, axis=0), np.repeat([1.0, 1e-9, 2, 0], 40)
    for seed in range(20):
        actual = create_unscaled_rows(kernels, X, weights).run_k_means(5, 1, seed)
        assert_allclose(np.sort(actual.means[actual.weights > 0, 0]), [0, 1, 5])


def find_splits(kernels, X, labels, n_components, diagonal=False):
    quantization = kernels.Quantization(np.zeros((X.shape[1], 1)), None)
    return kernels.SplitFinder(
        create_unscaled_rows(kernels, X), n_components, quantization, diagonal, 2
    ).find_splits(labels)


@parametrize_n_columns
def test_split_finder_separates_two_clusters_and_has_low_gain_on_one(kernels, n_columns):
    centers = np.outer([0, 30, 100, 200], np.eye(n_columns)[-1])
    X, y = make_spherical_clusters(np.random.default_rng(n_columns), [120, 80, 200, 1], centers)
    labels = np.array([0, 0, 1, 2], np.int64)[y]
    gains, split_labels = find_splits(kernels, X, labels, 4)
    assert_array_equal(split_labels // 2, labels)
    assert_array_equal(split_labels[:200] == split_labels[0], y[:200] == 0)
    values = X[:200, -1]
    exact_gain = 200 * np.log(values.std()) + sum(
        len(part) * np.log(len(part) / 200 / part.std()) for part in np.split(values, [120])
    )
    # Binning inflates the variance of each half, so the gain can only be underestimated.
    assert 0.75 * exact_gain < gains[0] < exact_gain
    assert gains[1] < 0.05 * exact_gain
    assert_array_equal(gains[2:], -np.inf)
    with pytest.raises(ValueError, match="labels must be in"):
        find_splits(kernels, X, labels, 2)


@parametrize_n_columns
def test_merge_targets_minimize_likelihood_loss(kernels, n_columns):
    rng = np.random.default_rng(n_columns)
    X, y = make_spherical_clusters(rng, rng.integers(10, 60, 7), rng.normal(0, 4, (7, n_columns)))

    def compute_cost(*members):
        rows = X[np.isin(y, members)]
        return len(rows) * np.log(rows.var(axis=0)).sum()

    losses = [
        [compute_cost(a, b) - compute_cost(b) if a != b else np.inf for b in range(7)]
        for a in range(7)
    ]
    moments = Moments(*plain_em.compute_moments(X, np.eye(7)[y]))
    zeros, quantization = np.zeros(n_columns), kernels.Quantization(np.zeros((n_columns, 1)), None)
    m_step, standardized = (
        kernels.GaussianMStep(7, "VVV", zeros, zeros),
        create_unscaled_rows(kernels, X),
    )
    proposer = kernels.SplitMergeProposer(m_step, standardized, quantization, SplitMergeOptions())
    assert_array_equal(proposer.find_merge_targets(moments), np.argmin(losses, axis=1))


@parametrize_n_columns
def test_merge_costs_equal_log_likelihood_loss(kernels, n_columns):
    (X, weights, responsibilities), merge_targets = make_weighted_clusters(n_columns), [1, 2, 1]
    unmerged = plain_em.estimate_parameters(plain_em.compute_moments(X, responsibilities))
    merged = plain_em.estimate_parameters(
        plain_em.compute_moments(X, responsibilities + responsibilities[:, merge_targets])
    )
    scale = (responsibilities + responsibilities[:, merge_targets]).sum() / responsibilities.sum()
    joint, merged_joint = (
        np.exp(plain_em.compute_log_joint(X, unmerged)),
        np.exp(plain_em.compute_log_joint(X, merged)),
    )
    total = joint.sum(axis=1, keepdims=True)
    expected_merge_costs = -weights @ np.log(
        (total - joint - joint[:, merge_targets] + scale * merged_joint) / total
    )
    components = kernels.Components(*unmerged), kernels.Components(*merged)
    actual = kernels.compute_merge_costs(
        *components, merge_targets, np.log(scale), kernels.Rows(X, weights)
    )
    assert_allclose(actual[0], expected_merge_costs, rtol=1e-9)
    remaining_fractions = joint @ (1 - np.eye(3)) / total
    expected_removal_costs = weights @ np.where(
        remaining_fractions > 1e-8, np.log((1 - unmerged[0]) / remaining_fractions), 100
    )
    assert_allclose(actual[1], expected_removal_costs, rtol=1e-8)


def create_solver_and_run(kernels, X, weights, responsibilities):
    zeros, rows = np.zeros(X.shape[1]), kernels.Rows(X, weights)
    m_step = kernels.GaussianMStep(3, "VVV", zeros, zeros)
    solver = EMSolver(kernels.DenseEStep(m_step, rows), weights.sum())
    run = solver.create_run(Moments(*plain_em.compute_moments(X, responsibilities)))
    return solver, solver.evaluate_run(run), kernels.DenseEStep(m_step, rows)


@parametrize_n_columns
def test_solver_without_acceleration_matches_reference_em(kernels, n_columns):
    X, weights, responsibilities = make_weighted_clusters(n_columns)
    solver, run, _ = create_solver_and_run(kernels, X, weights, responsibilities)
    solver.run_em(run, StoppingRule(0, 5, accelerate=False))
    history = []
    for _ in range(6):
        input_moments = plain_em.compute_moments(X, responsibilities)
        responsibilities, log_densities = plain_em.run_e_step(
            X, plain_em.estimate_parameters(input_moments), weights
        )
        history.append(np.average(log_densities, weights=weights))
    assert run.n_iterations == 5
    assert_allclose(run.history, history, rtol=1e-11)
    assert_moments_close(run.input_moments, input_moments)
    assert_moments_close(run.moments, plain_em.compute_moments(X, responsibilities))


@parametrize_n_columns
def test_solver_acceleration_converges_faster_and_monotonically(kernels, n_columns):
    X, weights, responsibilities = make_weighted_clusters(n_columns, 1500)
    (solver, accelerated, _), (_, unaccelerated, _) = (
        create_solver_and_run(kernels, X, weights, responsibilities) for _ in range(2)
    )
    solver.run_em(accelerated, StoppingRule(1e-12, 5000))
    solver.run_em(unaccelerated, StoppingRule(1e-12, 5000, accelerate=False))
    assert accelerated.estimated_gap <= 1e-12
    assert accelerated.n_iterations < unaccelerated.n_iterations
    assert np.diff(accelerated.history).min() > -1e-13
    responsibilities, log_densities = plain_em.run_e_step(
        X, plain_em.estimate_parameters(plain_em.unpack_moments(accelerated.input_moments)), weights
    )
    next_log_densities = plain_em.run_e_step(
        X, plain_em.estimate_parameters(plain_em.compute_moments(X, responsibilities))
    )[1]
    assert accelerated.objective == pytest.approx(
        np.average(log_densities, weights=weights), rel=1e-12
    )
    assert np.average(next_log_densities - log_densities, weights=weights) < 1e-11


def test_run_status_names_the_reason_for_stopping(kernels):
    solver, run, _ = create_solver_and_run(kernels, *make_weighted_clusters(3))
    assert solver.create_run(run.moments).status == RunStatus.NEW
    assert solver.run_em(run, StoppingRule(0, 1)).status == RunStatus.MAX_ITERATIONS
    assert not run.is_finished
    solver.run_em(run, StoppingRule(0), lambda run: run.n_iterations == 3)
    assert (run.status, run.n_iterations) == (RunStatus.STOPPED, 3)
    assert solver.run_em(run, StoppingRule(1e-6)).status == RunStatus.CONVERGED
    assert run.is_finished
    distant = Moments(np.ones(3), np.full((3, 3), np.inf), np.tile(np.eye(3), (3, 1, 1)))
    assert solver.run_em(solver.create_run(distant), StoppingRule(0)).status == RunStatus.OVERFLOWED
    with pytest.raises(AttributeError):
        run.status = RunStatus.RUNNING


def test_solver_run_is_unaffected_by_pauses_and_interleaved_runs(kernels):
    (solver, uninterrupted, _), (_, paused, _), (_, interleaved, _) = (
        create_solver_and_run(kernels, *make_weighted_clusters(3)) for _ in range(3)
    )
    solver.run_em(uninterrupted, StoppingRule(1e-10, 500))
    for max_iterations in range(1, 501):
        solver.run_em(paused, StoppingRule(1e-10, max_iterations))
        solver.run_em(interleaved, StoppingRule(0, 2 * max_iterations, accelerate=False))
    assert uninterrupted.n_iterations > 1
    assert paused.history == uninterrupted.history


@parametrize_n_columns
@pytest.mark.parametrize("floor_quantile", [0, 0.3])
def test_cross_validation_score_matches_held_out_log_likelihood(kernels, n_columns, floor_quantile):
    (X, weights, responsibilities), bounds = (
        make_weighted_clusters(n_columns, 403),
        [0, 97, 98, 250, 403],
    )
    solver, run, fold_e_step = create_solver_and_run(kernels, X, weights, responsibilities)
    responsibilities, log_densities = plain_em.run_e_step(
        X, plain_em.estimate_parameters(plain_em.compute_moments(X, responsibilities)), weights
    )
    min_log_densities = np.full(
        403, np.quantile(log_densities, floor_quantile) if floor_quantile else -1e9
    )
    held_out = plain_em.score_held_out_rows(X, responsibilities, bounds)
    actual = CrossValidationScorer(solver, fold_e_step, bounds, min_log_densities).score_run(run)
    assert actual == pytest.approx(weights @ np.maximum(held_out, min_log_densities), rel=1e-10)


@parametrize_n_columns
def test_held_out_reassignment_updates_folds_sequentially(kernels, n_columns):
    (X, weights, responsibilities), bounds = (
        make_weighted_clusters(n_columns, 403),
        [0, 130, 250, 403],
    )
    solver, run, fold_e_step = create_solver_and_run(kernels, X, weights, responsibilities)
    responsibilities = plain_em.run_e_step(
        X, plain_em.estimate_parameters(plain_em.compute_moments(X, responsibilities)), weights
    )[0]
    for start, stop in 2 * list(itertools.pairwise(bounds)):
        responsibilities[start:stop] = 0
        parameters = plain_em.estimate_parameters(plain_em.compute_moments(X, responsibilities))
        responsibilities[start:stop] = plain_em.run_e_step(X, parameters, weights)[0][start:stop]
    CrossValidationScorer(solver, fold_e_step, bounds, 0.0).reassign_run(run, 2)
    assert_moments_close(run.input_moments, plain_em.compute_moments(X, responsibilities))


@pytest.mark.parametrize("bounds", [[0, 203], [0, 90, 50], [-1, 5, 9], [0, 5, 204]])
def test_cross_validation_rejects_invalid_fold_bounds(kernels, bounds):
    solver, _, fold_e_step = create_solver_and_run(kernels, *make_weighted_clusters(3))
    with pytest.raises(ValueError, match="fold_offsets"):
        CrossValidationScorer(solver, fold_e_step, bounds, np.zeros(203))


@parametrize_n_columns
@pytest.mark.parametrize("diagonal", [False, True])
def test_active_set_is_exact_when_all_components_are_active(kernels, n_columns, diagonal):
    X, weights, responsibilities = make_weighted_clusters(n_columns, 4500)
    mixing_weights, means, covariances = plain_em.estimate_parameters(
        plain_em.compute_moments(X, responsibilities)
    )
    covariances = covariances * np.eye(n_columns) if diagonal else covariances
    responsibilities, log_densities = plain_em.run_e_step(
        X, (mixing_weights, means, covariances), weights
    )
    stored_covariances = covariances.diagonal(0, 1, 2).copy() if diagonal else covariances
    components = kernels.Components(mixing_weights, means, stored_covariances)
    active_set = kernels.ActiveSet(kernels.Rows(X, weights))
    assert active_set.select_components(components, 0, 4500) == pytest.approx(
        weights @ log_densities, rel=1e-12
    )
    actual, expected = (
        active_set.compute_moments(components, 7, 4500, 0),
        plain_em.compute_moments(X[7:], responsibilities[7:]),
    )
    assert_moments_close(actual, extract_diagonal_moments(expected) if diagonal else expected)
    assert actual.log_likelihood == pytest.approx(weights[7:] @ log_densities[7:], rel=1e-12)


def test_active_set_bounds_likelihood_and_tracks_shifted_components(kernels):
    rng, n_components = np.random.default_rng(0), 5 * kernels.MAX_ACTIVE_COMPONENTS
    X, means = rng.uniform(0, 2 * n_components, (3000, 1)), 2.0 * np.arange(n_components)[:, None]
    mixing_weights, variances = np.full(n_components, 1 / n_components), np.ones((n_components, 1))
    active_set = kernels.ActiveSet(kernels.Rows(X))
    active_set.select_components(kernels.Components(mixing_weights, means, variances), 0, 3000)
    shifted = kernels.Components(mixing_weights, means + 9, variances)
    exact = plain_em.run_e_step(X, (mixing_weights, means + 9, variances[:, None]))[1].sum()
    truncation_errors = [
        exact - active_set.compute_moments(shifted, 0, 3000, 3000 * n).log_likelihood
        for n in range(40)
    ]
    assert min(truncation_errors) > -1e-7
    assert truncation_errors[-1] < 0.01 * truncation_errors[0]


def test_active_set_retains_runners_up_with_negligible_responsibility(kernels):
    X, means = np.linspace(0, 60, 500)[:, None], np.arange(0.0, 61, 2)[:, None]
    mixing_weights, variances = np.full(31, 1 / 31), np.full((31, 1), 1e-4)
    active_set = kernels.ActiveSet(kernels.Rows(X))
    active_set.select_components(kernels.Components(mixing_weights, means, variances), 0, 500)
    expected = plain_em.run_e_step(X, (mixing_weights, means + 1.3, variances[:, None]))[1].sum()
    moments = active_set.compute_moments(
        kernels.Components(mixing_weights, means + 1.3, variances), 0, 500, 0
    )
    assert moments.log_likelihood == pytest.approx(expected, rel=1e-12)


def test_duplicate_pairs_must_match_in_low_variance_directions(kernels):
    covariances = 1 + np.multiply.outer([1e-6, 1e-4, 1.01e-6, 1e-6], np.eye(2))
    means = np.array([[0, 0], [0, 0], [0.01, 0.01], [0, 1.0]])
    assert kernels.find_duplicate_pairs(kernels.Components([1] * 4, means, covariances), 0.05) == [
        (2, 0)
    ]


@pytest.mark.parametrize("kind", ["shifted", "scaled"])
def test_split_finder_diagonal_gain_includes_all_columns(kernels, kind):
    rng, true_labels = np.random.default_rng(0), np.arange(400) % 2
    X = rng.normal(size=(400, 30))
    X = X + 6 * true_labels[:, None] if kind == "shifted" else X * (1 + 9 * true_labels[:, None])
    [gain], split_labels = find_splits(kernels, X, np.zeros(400, np.int64), 1, True)
    assert np.mean(split_labels == true_labels) in (
        pytest.approx(0, abs=0.02),
        pytest.approx(1, abs=0.02),
    )
    parts = [X[split_labels == label] for label in (0, 1)]
    scores = [len(x) * (np.log(len(x)) - np.log(x.std(axis=0)).sum()) - 60 for x in (X, *parts)]
    assert gain == pytest.approx(scores[1] + scores[2] - scores[0])


def test_active_set_rejects_missing_values(kernels):
    component = kernels.Components([1.0], np.zeros((1, 1)), np.ones((1, 1)))
    with pytest.raises(ValueError, match="complete rows"):
        kernels.ActiveSet(kernels.Rows(np.zeros(5), missing=True)).select_components(
            component, 0, 5
        )


def test_duplicate_pairs_exclude_opposite_correlations(kernels):
    covariances = np.array([[[1, 0.95], [0.95, 1]], [[1, -0.95], [-0.95, 1]]])
    assert not kernels.find_duplicate_pairs(
        kernels.Components([1, 1], np.zeros((2, 2)), covariances), 0.05
    )


def test_split_finder_does_not_split_identical_rows(kernels):
    assert find_splits(kernels, np.ones((20, 3)), np.zeros(20, np.int64), 1, True)[0] == [-np.inf]


@pytest.mark.parametrize("n_columns", [4, 5, 19, 45])
@pytest.mark.parametrize("scale", [1, 0.2, 1e-7])
@pytest.mark.parametrize("uses_callback", [False, True])
def test_tied_e_step_pooled_scatter_is_accurate_at_any_scale(
    kernels, n_columns, scale, uses_callback
):
    rng, zeros = np.random.default_rng(n_columns), np.zeros(n_columns)
    centers, weights = (
        1e4 + rng.normal(0, 2 / n_columns**0.5, (3, n_columns)),
        rng.uniform(0, 2, 500),
    )
    X = centers[np.arange(500) % 3] + scale * rng.normal(size=(500, n_columns))
    rows = kernels.Rows(X, weights, np.where(np.arange(500) < 9 / scale, np.arange(500) % 3, -1))

    def run_e_step(components):
        return kernels.compute_moments(components, rows, 0, 500, False)

    m_step = kernels.GaussianMStep(3, "EEE", zeros, zeros)
    e_step = (
        kernels.CallbackEStep(m_step, run_e_step)
        if uses_callback
        else kernels.DenseEStep(m_step, rows)
    )
    solver = EMSolver(e_step, weights.sum())
    initial_moments = Moments(np.ones(3), centers, np.tile(np.eye(n_columns), (3, 1, 1)))
    actual = solver.evaluate_run(solver.create_run(initial_moments)).moments
    joint = np.exp(-0.5 * np.square(X[:, None] - centers).sum(axis=2))
    joint *= (rows.labels[:, None] < 0) | (rows.labels[:, None] == np.arange(3))
    counts, means, scatters = plain_em.compute_moments(
        X, joint * (weights / joint.sum(axis=1))[:, None]
    )
    assert_allclose(actual.weights, counts, rtol=1e-11)
    assert_allclose(actual.means, means, rtol=1e-14)
    pooled = scatters.sum(axis=0)
    # The reference means are accurate only to about 1e-11.
    assert_allclose(actual.scatters.sum(axis=0), pooled, atol=1e-11 * pooled.max() + 1e-18)


@pytest.mark.parametrize("log_cutoff", [-14.4, -14.6, -20])
def test_approximate_e_step_error_is_bounded_by_cutoff(kernels, log_cutoff):
    X, means = np.linspace(-3, 3, 500)[:, None], np.array([[-1.0], [0.5], [1.5]])
    m_step = kernels.GaussianMStep(3, "VVV", [0], [0])
    solver = EMSolver(kernels.DenseEStep(m_step, kernels.Rows(X), log_cutoff), 500)
    run = solver.evaluate_run(solver.create_run(Moments(np.ones(3), means, np.ones((3, 1, 1)))))
    joint = np.exp(-0.5 * (X - means.T) ** 2) / (3 * np.sqrt(2 * np.pi))
    totals = joint.sum(axis=1, keepdims=True)
    assert_allclose(run.moments.weights, (joint / totals).sum(axis=0), rtol=np.exp(log_cutoff))
    assert run.objective == pytest.approx(np.log(totals).mean(), abs=np.exp(log_cutoff))
