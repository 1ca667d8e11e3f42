"""The compiled search, and its use of the thread pool."""

import multiprocessing
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gaussx as gx
from gaussx._em.initialization import create_initializer_cycle
from gaussx._em.proposals import create_proposer
from gaussx._em.scoring import HeldOutScoring
from gaussx._em.stages import SearchOptions, StoppingRule
from gaussx._native._search import MultiStartSearch
from gaussx._native._thread_pool import run_tasks
from tests.em.contexts import compute_cluster_moments, create_context, create_solver
from tests.synthetic import make_spherical_clusters

X, Y = make_spherical_clusters(
    np.random.default_rng(0), [90, 60, 120, 150], [[0, 0], [30, 0], [0, 30], [40, 40]]
)
BEST_START = compute_cluster_moments(X, Y)
# Two clusters are merged and one is split, which EM alone cannot repair.
LOCAL_START = compute_cluster_moments(
    X, np.where((Y == 3) & (X[:, 0] > 40), 3, np.array([0, 0, 1, 2])[Y])
)


def create_search(starts, n_workers=1, proposes=False, report=None, **options):
    context = create_context(X, 4)
    data, solvers = context.data, [create_solver(context) for _ in range(n_workers)]
    strategies = {"report": report}
    if proposes:
        strategies["proposer"] = create_proposer(solvers[0], data, n_workers)
        strategies["initializers"] = create_initializer_cycle(
            data.sample, context.family, context.plan.initializations, 0, n_workers
        )
    return MultiStartSearch(
        [solvers[0].create_run(start) for start in starts],
        [HeldOutScoring().create_scorer(solver, data) for solver in solvers],
        StoppingRule(1e-6, 40),
        SearchOptions(
            duplicate_tolerance=0.5,
            score_best_run=True,
            max_candidates_without_improvement=20,
            **options,
        ),
        **strategies,
    )


def run_search(*arguments, **options):
    search = create_search(*arguments, **options)
    run_tasks([search], 1)
    return search


def is_best_optimum(run):
    return np.allclose(np.sort(run.moments.weights), np.sort(BEST_START.weights))


def test_search_keeps_best_score_among_many_starts():
    search = run_search([LOCAL_START] * 11 + [BEST_START] + [LOCAL_START] * 3)
    [best], context = search.best_runs, create_context(X, 4)
    assert is_best_optimum(best)
    scorer = HeldOutScoring().create_scorer(create_solver(context), context.data)
    assert search.best_score == scorer.score_run(best)


def test_search_requires_min_improvement_and_keeps_close_runner_up():
    difference = run_search([BEST_START]).best_score - run_search([LOCAL_START]).best_score
    starts = [LOCAL_START, BEST_START]
    runs = run_search(starts, min_improvement=1.01 * difference, keep_runner_up=True).best_runs
    assert list(map(is_best_optimum, runs)) == [False, True]
    [best] = run_search(starts, min_improvement=0.99 * difference, keep_runner_up=True).best_runs
    assert is_best_optimum(best)


def test_search_evaluates_ranked_proposals_without_budget():
    assert not is_best_optimum(run_search([LOCAL_START]).best_runs[0])
    assert is_best_optimum(run_search([LOCAL_START], proposes=True).best_runs[0])


@pytest.mark.parametrize("n_workers", [2, 4, 40])
def test_search_is_bit_identical_with_workers_and_in_batch(n_workers):
    options = {"proposes": True, "max_candidates": 30, "n_initializations": 5}
    batch = [create_search([LOCAL_START], inner, **options) for inner in (1, 1, 2, n_workers)]
    run_tasks(batch, n_workers)
    expected = run_search([LOCAL_START], **options).best_runs[0].history
    searches = [run_search([LOCAL_START], n_workers, **options), *batch]
    assert [search.best_runs[0].history for search in searches] == [expected] * 5


def test_search_rejects_invalid_arguments():
    with pytest.raises(ValueError, match=r"moments has .* expected"):
        create_search([compute_cluster_moments(X, Y % 2)])
    with pytest.raises(ValueError, match="must not be empty"):
        create_search([])
    with pytest.raises(ValueError, match="n_initializations=2 requires initializers"):
        create_search([BEST_START], n_initializations=2)
    with pytest.raises(ValueError, match="at least n_workers=2, got 0"):
        create_search([BEST_START], 2, n_reassignments=1)
    with pytest.raises(ValueError, match="completed search"):
        _ = create_search([BEST_START]).best_runs
    with pytest.raises(ValueError, match="only once"):
        run_tasks([run_search([BEST_START])], 1)


@pytest.mark.parametrize("n_searches", [1, 8])
def test_error_in_report_ends_search(n_searches):
    searches = [
        create_search([LOCAL_START], 2, proposes=True, report=lambda *_: 1 / 0)
        for _ in range(n_searches)
    ]
    with pytest.raises(ZeroDivisionError):
        run_tasks(searches, 3)
    assert is_best_optimum(run_search([LOCAL_START, BEST_START], 2).best_runs[0])


def compute_results(n_threads):
    with gx.threads(n_threads):
        fits = gx.fit_many(gx.GaussianMixture(3, random_state=0), [X[k::5] for k in range(5)] * 8)
        table = gx.select_mixture(X[:, 0], range(1, 6), random_state=0).table
        return (
            [fit.lower_bounds_ for fit in fits],
            list(table),
            gx.GaussianMixture(6, random_state=0).fit(X).lower_bounds_,
        )


@pytest.mark.filterwarnings("ignore::gaussx.DegenerateFitWarning")
@pytest.mark.filterwarnings("ignore::gaussx.ConvergenceWarning")
@pytest.mark.parametrize(
    ("shape", "n_components", "code", "max_iter"),
    [((1000, 10), 100, "VVV", 3), ((500, 3), 3, "VVE", 0), ((500, 3), 3, "EVE", 0)],
)
def test_fit_is_independent_of_assignment_of_runs_to_threads(shape, n_components, code, max_iter):
    rows = np.random.default_rng(0).exponential(size=shape)
    model = gx.GaussianMixture(
        n_components, covariance_type=code, max_iter=max_iter, random_state=0
    )
    results = set()
    for n_threads in (1, 2, 3, 4, 2, 3, 4):
        with gx.threads(n_threads):
            results.add(model.fit(rows).covariances_.tobytes())
    assert len(results) == 1


def test_thread_pool_serves_concurrent_python_threads():
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(compute_results, [2, 3, 8, 2] * 2)) == [compute_results(1)] * 8


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_thread_pool_restarts_workers_after_fork():
    expected = compute_results(3)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(compute_results, [3]).get(60) == expected
