"""Initializers, starts from provided parameters, and split-and-merge proposals."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gaussx._core.simd import Moments, kernels, regroup_moments
from gaussx._em.initialization import INIT_PARAMS, create_initializer_cycle
from gaussx._em.options import PartialParameters
from gaussx._em.proposals import SplitMergeOptions, create_proposer
from gaussx._em.single_start import create_starts
from gaussx._native._strategies import FixedInitializer, InitializerCycle, ProposalInitializer
from tests import plain_em
from tests.em.contexts import compute_cluster_moments, create_context, create_solver
from tests.synthetic import make_spherical_clusters

SIZES, CENTERS = np.array([60, 90, 120, 150]), np.array([[0.0, 0], [80, 0], [0, 80], [90, 90]])
X, Y = make_spherical_clusters(np.random.default_rng(0), SIZES, CENTERS)
TRUE_MOMENTS = compute_cluster_moments(X, Y)
parametrize_seed = pytest.mark.parametrize("seed", range(3))


def assert_moments_close(actual, expected, order=slice(None)):
    arrays = zip(plain_em.unpack_moments(actual), plain_em.unpack_moments(expected), strict=True)
    for actual_array, expected_array in arrays:
        assert_allclose(actual_array[order], expected_array)


def assert_true_clusters(moments):
    assert_moments_close(moments, TRUE_MOMENTS, moments.weights.argsort())


def create_cycle(init_params, seed=0, labels=None, n_threads=1):
    data, family, _, plan, *_ = create_context(X, 4, labels, init_params=init_params)
    return create_initializer_cycle(data.sample, family, plan.initializations, seed, n_threads)


@pytest.mark.parametrize("init_params", ["auto", *INIT_PARAMS])
def test_start_has_total_weight_and_depends_only_on_its_index(init_params):
    serial = create_cycle(init_params)
    for start in create_cycle(init_params, n_threads=3).create_starts(9):
        assert start.n_components == 4
        assert_allclose(start.weights.sum(), len(X))
        assert_array_equal(serial.create_starts(1)[0].scatters, start.scatters)


@parametrize_seed
@pytest.mark.parametrize("init_params", ["auto", "kmeans"])
def test_first_starts_find_separated_clusters(init_params, seed):
    for start in create_cycle(init_params, seed).create_starts(2):
        assert_true_clusters(start)


@parametrize_seed
def test_start_follows_known_labels(seed):
    labels = np.full(len(X), -1, np.int64)
    labels[[0, -1]] = 3, 1
    for start in create_cycle("auto", seed, labels).create_starts(2):
        assert_array_equal(start.weights[[3, 1]], [60, 150])


def test_initializer_cycle_alternates_between_fixed_initializers():
    first, second, third = (regroup_moments([TRUE_MOMENTS], [[k]]) for k in range(3))
    cycle = InitializerCycle([FixedInitializer([first, second]), FixedInitializer([third])], 0)
    assert [start.weights[0] for start in cycle.create_starts(5)] == [60, 120, 90, 120, 60]
    with pytest.raises(ValueError, match="expected"):
        FixedInitializer([first, TRUE_MOMENTS])


def create_start_from(**options):
    return create_starts(create_context(X, 4, **options))[0]


def test_complete_initial_parameters_are_used_unchanged():
    provided = PartialParameters(np.full(4, 0.25), CENTERS + 5, np.tile(3 * np.eye(2), (4, 1, 1)))
    start = create_start_from(initial_parameters=provided)
    for name, expected in provided._asdict().items():
        assert_array_equal(getattr(start, name), expected)
    assert create_start_from(initial_parameters=provided, warm_start=TRUE_MOMENTS) is TRUE_MOMENTS


def test_initial_means_get_weights_and_covariances_from_nearest_rows():
    means = CENTERS + 2
    start = create_start_from(initial_parameters=PartialParameters(means=means))
    assert_array_equal(start.means, means)
    assert_allclose(start.weights, SIZES / len(X))
    offsets = [X[k == Y] - means[k] for k in range(4)]
    assert_allclose(start.covariances, [rows.T @ rows / len(rows) for rows in offsets])


def test_initial_weights_are_matched_to_clusters_by_rank():
    provided = PartialParameters(weights=np.array([0.3, 0.1, 0.4, 0.2]))
    start = create_start_from(initial_parameters=provided)
    assert_allclose(start.means, TRUE_MOMENTS.means[[2, 0, 3, 1]])


def test_initial_centers_partition_rows():
    start = create_start_from(initial_centers=CENTERS[::-1] + 9)
    assert_allclose(start.means, TRUE_MOMENTS.means[::-1])


def create_test_proposer(rows, n_components, adds_component=False):
    context = create_context(rows, n_components)
    return create_proposer(create_solver(context), context.data, 1, adds_component)


def propose_starts(labels, adds_component=False):
    proposer = create_test_proposer(X, labels.max() + 1, adds_component)
    return proposer.propose_starts(compute_cluster_moments(X, labels))


def draw_proposals(labels, adds_component):
    proposer = create_test_proposer(X, labels.max() + 1, adds_component)
    initializer = ProposalInitializer(proposer, compute_cluster_moments(X, labels))
    return InitializerCycle([initializer], 0).create_starts(21)[1:]


def test_random_split_preserves_moments_and_halves_gaussian():
    labels = np.zeros(len(X), int)
    unsplit, starts = compute_cluster_moments(X, labels), draw_proposals(labels, True)
    splits = [start for start in starts if start.weights[0] == start.weights[1]]
    assert 0 < len(splits) < len(starts)
    for halves in splits:
        assert_moments_close(regroup_moments([halves], [[0, 1]]), unsplit)
        offset = halves.means[0] - unsplit.means[0]
        distance = np.sqrt(offset @ np.linalg.solve(unsplit.scatters[0] / len(X), offset))
        assert distance == pytest.approx(np.sqrt(2 / np.pi), rel=0.01)


def test_proposal_moves_component_from_split_cluster_to_merged_clusters():
    labels = np.array([0, 0, 1, 2])[Y]
    labels[(Y == 3) & (X[:, 0] > 90)] = 3
    [proposal] = propose_starts(labels)
    assert_true_clusters(proposal)


def test_merge_proposals_start_with_cheapest_pair():
    labels = np.array([0, 1, 2, 3])[Y]
    labels[(Y == 3) & (X[:, 0] > 90)] = 4
    context = create_context(X, 5)
    proposer = kernels.SplitMergeProposer(
        context.family.create_m_step(),
        context.data.sample.standardized,
        context.data.quantization,
        SplitMergeOptions(min_weight=0.5, min_gain=np.inf, empty_component_gain=1e-9),
    )
    *_, first, second = proposer.propose_starts(compute_cluster_moments(X, labels))
    assert_true_clusters(regroup_moments([first], np.argwhere(first.weights).tolist()))
    assert second.weights[3:].all()


def test_no_move_is_proposed_at_best_fit():
    assert propose_starts(Y) == []


def test_added_component_splits_component_with_two_clusters():
    [proposal] = propose_starts(np.array([0, 1, 2, 2])[Y], adds_component=True)
    assert_true_clusters(proposal)


@pytest.mark.parametrize("adds_component", [False, True])
def test_random_proposals_are_valid_and_varied(adds_component):
    starts = draw_proposals(Y, adds_component)
    assert len({start.means.tobytes() for start in starts}) > 10
    for start in starts:
        assert start.n_components == 4 + adds_component
        assert start.weights.min() > 0
        assert np.linalg.eigvalsh(start.scatters).min() > 0


@pytest.mark.parametrize("seed", range(10))
def test_duplicate_component_is_reinitialized_whichever_copy_has_the_rows(seed):
    x, y = make_spherical_clusters(np.random.default_rng(seed), [100, 100], [[0], [12]])
    overall = compute_cluster_moments(x, 0 * y)
    fraction = np.random.default_rng(seed).uniform(0.3, 0.7)
    fractions = np.array([fraction, 1 - fraction])
    duplicates = Moments(
        200 * fractions, overall.means.repeat(2, 0), fractions[:, None, None] * overall.scatters
    )
    start = create_test_proposer(x, 2).reinitialize_components(duplicates, [1])
    assert_allclose(np.sort(start.means[:, 0]), compute_cluster_moments(x, y).means[:, 0])
