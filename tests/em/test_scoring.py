import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gaussx as gx
from gaussx._core.simd import Moments, Rows, kernels
from gaussx._em.data import N_FOLDS, SUBSAMPLE_ROWS, assign_folds
from gaussx._em.scoring import HeldOutScoring, TrainingScoring, estimate_chance_gain
from gaussx._em.solver import StageSolver
from gaussx._em.stages import StoppingRule
from tests import plain_em
from tests.em.contexts import compute_cluster_moments, create_context, create_solver
from tests.synthetic import make_spherical_clusters


def score_start(context, start, scoring_type=HeldOutScoring):
    solver = create_solver(context)
    scorer = scoring_type().create_scorer(solver, context.data)
    return scorer.score_run(solver.initialize_run(start))


def run_reference_e_step(X, moments):
    return plain_em.run_e_step(X, plain_em.estimate_parameters(plain_em.unpack_moments(moments)))


def test_assign_folds_separates_neighboring_rows():
    rows, offsets = assign_folds(Rows(np.arange(23.0)[:, None]), None, 5)
    assert_array_equal(np.sort(rows.values[:, 0]), range(23))
    for fold in np.split(rows.values[:, 0], offsets[1:-1]):
        assert len(fold) in (4, 5)
        assert_array_equal(np.diff(fold), 5)


def test_assign_folds_divides_tied_group():
    repeats = np.array([1, 20.0 * kernels.MIN_TIE_COUNT, 1])
    rows, offsets = assign_folds(Rows(np.arange(3.0)[:, None], repeats), repeats, 4)
    assert_allclose(np.bincount(rows.values[:, 0].astype(int), rows.weights), repeats)
    fold_weights = np.add.reduceat(rows.weights * (rows.values[:, 0] == 1), offsets[:-1])
    assert_allclose(fold_weights, repeats[1] / 4)


@pytest.mark.parametrize("seed", range(3))
def test_scores_equal_held_out_and_training_likelihoods(seed):
    y = np.arange(300) % 2
    X = np.random.default_rng(seed).uniform(size=(300, 2)) + 0.6 * y[:, None]
    context, start = create_context(X, 2), compute_cluster_moments(X, y)
    rows, offsets = assign_folds(context.data.sample.rows, None, N_FOLDS)
    responsibilities, log_densities = run_reference_e_step(rows.values, start)
    held_out = plain_em.score_held_out_rows(rows.values, responsibilities, offsets)
    assert_allclose(score_start(context, start), held_out.sum())
    assert_allclose(score_start(context, start, TrainingScoring), log_densities.sum())


def test_held_out_score_bounds_outlier_by_uniform_density():
    x = np.append(np.random.default_rng(0).uniform(size=199), 1e6)[:, None]
    score = score_start(create_context(x, 1), compute_cluster_moments(x, np.zeros(200, int)))
    # Under the Gaussian, the outlier alone would cost 6e12.
    assert -200 * np.log(200 * 2e6) < score < 0


@pytest.mark.parametrize("seed", range(3))
def test_component_on_rounded_value_gains_nothing(seed):
    x = np.round(np.random.default_rng(seed).normal(0, 2, (1000, 1)))
    scores = []
    for labels in np.zeros(1000, int), (x[:, 0] == 0).astype(int):
        context = create_context(x, labels.max() + 1)
        stage = context.plan.final_stage._replace(quantization=context.data.quantization)
        solver = StageSolver(context.family, stage)
        run = solver.create_run(compute_cluster_moments(x, labels))
        solver.run_em(run, StoppingRule(1e-6, 200))
        scores.append(HeldOutScoring().create_scorer(solver, context.data).score_run(run))
    assert scores[1] < scores[0] + HeldOutScoring().get_min_improvement(stage.dataset)


def test_held_out_score_on_many_rows_is_akaike_criterion():
    rng = np.random.default_rng(0)
    X, y = make_spherical_clusters(rng, [2 * SUBSAMPLE_ROWS] * 2, [[0, 0], [3, 3]])
    start = compute_cluster_moments(X, y)
    expected = run_reference_e_step(X, start)[1].sum() - 11
    assert_allclose(score_start(create_context(X, 2), start), expected)


@pytest.mark.parametrize("row_index", [100, 500, -2])
def test_component_on_binned_row_gains_nothing(row_index):
    x = np.random.default_rng(0).normal(size=(50_000, 1))
    context = create_context(x, 2)
    [stage] = context.plan.search_stages
    assert stage.dataset is context.data.sample.binned
    weight, value = stage.dataset.rows.weights[row_index], stage.dataset.rows.values[row_index]
    weights, means = np.array([len(x) - weight, weight]), np.array([x.mean(axis=0), value])
    collapsed = Moments(weights, means, np.reshape([len(x) * x.var(), 0], (2, 1, 1)))
    objective = StageSolver(context.family, stage).initialize_run(collapsed).objective
    gain = objective - gx.Gaussian.fit(x).logpdf(x).mean()
    assert gain * len(x) < estimate_chance_gain(stage.dataset)
