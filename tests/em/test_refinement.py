"""From a start to a finished fit, and its warnings."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gaussx as gx
from gaussx._core.simd import Components, regroup_moments
from gaussx._em.fit import finalize_fit
from gaussx._em.result import find_warning_messages, warn_degenerate_fit
from gaussx._em.search import RunSet, initialize_solver
from gaussx._em.workload import GAP_PER_PARAMETER
from tests import plain_em
from tests.em.contexts import compute_cluster_moments, create_context, create_solver
from tests.synthetic import make_spherical_clusters


def fit_from_start(X, start, **options):
    context = create_context(X, start.n_components, n_init=1, **options)
    solver, run = initialize_solver(context, start)
    return finalize_fit(context, RunSet(solver, [run]))


def make_overlapping_clusters(seed=0):
    X, y = make_spherical_clusters(np.random.default_rng(seed), [200, 300], [[2.5, 0], [0, 1]])
    return X, compute_cluster_moments(X, y)


@pytest.mark.parametrize("seed", range(3))
def test_refinement_reaches_plain_em_optimum_and_sorts_components(seed):
    X, start = make_overlapping_clusters(seed)
    fit = fit_from_start(X, start)
    parameters = plain_em.estimate_parameters(plain_em.unpack_moments(start))
    for _ in range(600):
        responsibilities, log_densities = plain_em.run_e_step(X, parameters)
        parameters = plain_em.estimate_parameters(plain_em.compute_moments(X, responsibilities))
    assert (fit.converged, fit.warning_messages) == (True, [])
    assert fit.objective == pytest.approx(log_densities.mean(), abs=1e-9)
    assert_allclose(fit.components.means, parameters[1][::-1], atol=1e-3)
    assert_allclose(fit.input_moments.means, fit.components.means)


def test_warm_start_preserves_component_order():
    X, start = make_overlapping_clusters()
    assert fit_from_start(X, start, warm_start=start).components.means[:, 0].argmax() == 0


def test_default_tolerance_is_proportional_to_parameter_count():
    X, start = make_overlapping_clusters()
    tolerance = create_context(X, 2).plan.final_stage.stopping_rule.tolerance
    assert_allclose(tolerance * len(X), 11 * GAP_PER_PARAMETER)
    coarse, fine = fit_from_start(X, start, tol=1e-2), fit_from_start(X, start)
    assert coarse.converged
    assert fine.converged
    assert len(coarse.history) < len(fine.history)
    assert 0 < fine.objective - coarse.objective < 1e-2


def test_fit_stopped_by_max_iter_warns():
    fit = fit_from_start(*make_overlapping_clusters(), max_iter=2, tol=1e-12)
    assert (fit.converged, len(fit.history)) == (False, 2)
    with pytest.warns(gx.ConvergenceWarning, match="after 2 iterations"):
        fit.issue_warnings()


@pytest.mark.parametrize("redundant", [[], [0]], ids=["empty", "duplicate"])
def test_redundant_component_is_reinitialized(redundant):
    rng = np.random.default_rng(0)
    X, y = make_spherical_clusters(rng, [100, 150, 200], [[0, 0], [40, 0], [60, 0]])
    expected = compute_cluster_moments(X, y)
    start = regroup_moments([expected], [[0], [1, 2], redundant])
    assert_allclose(fit_from_start(X, start).components.means, expected.means)


@pytest.mark.parametrize(
    ("row_count", "message"),
    [(0, "is empty"), (1, "holds only one row"), (2, "holds only 2 rows"), (30, None)],
)
def test_component_with_too_few_rows_is_reported(row_count, message):
    X, start = make_overlapping_clusters()
    context = create_context(X, 2)
    components = create_solver(context).run_m_step(start)
    messages = find_warning_messages(context.family, components, np.array([400.0, row_count]))
    assert [text.split(".")[0] for text in messages] == [f"Component 1 {message}"] * bool(message)


@pytest.mark.parametrize(("value", "is_collapsed"), [(0, True), (25, False)])
def test_narrow_component_is_reported_only_among_rounded_values(value, is_collapsed):
    x = np.append(np.round(np.random.default_rng(0).normal(0, 2, 900)), [25] * 100)[:, None]
    context, variances = create_context(x, 2), np.array([[[4.0]], [[1 / 12]]])
    components = Components([0.9, 0.1], np.array([[0.0], [value]]), variances)
    row_counts = np.array([900.0, 100])
    messages = find_warning_messages(context.family, components, row_counts, context.data.sample)
    assert ["Component 1 sits on one rounded value" in m for m in messages] == [True] * is_collapsed


def test_many_messages_make_one_short_warning():
    warn_degenerate_fit([])
    with pytest.warns(gx.DegenerateFitWarning) as caught:
        warn_degenerate_fit([f"Message {n}." for n in range(50)])
    (message,) = (str(warning.message) for warning in caught)
    assert f"{50 - message.count('Message')} more" in message
    assert len(message) < 200
