"""`plan_fit`, as a table from a problem's shape and options to its stages."""

import numpy as np
import pytest

import gaussx as gx
from gaussx._em.options import PartialParameters
from gaussx._em.plan import plan_fit
from tests.em.contexts import create_context

MEANS = PartialParameters(means=np.eye(3, 2))
PLANS = [
    # (rows, columns), components, options: search datasets, final E-step, refinement
    ((300, 2), 3, {}, ["full"], "DENSE", "searched"),
    ((300, 2), 3, {"n_init": 20}, ["full"], "DENSE", "searched"),
    ((300, 2), 3, {"n_init": 1}, [], "DENSE", "single"),
    ((300, 2), 1, {}, [], "DENSE", "single"),
    ((300, 2), 3, {"initial_parameters": MEANS}, [], "DENSE", "single"),
    ((300, 2), 3, {"plain_em": True, "n_init": 5}, [], "DENSE", "plain"),
    ((10_000, 2), 3, {}, ["subsample", "full"], "DENSE", "searched"),
    ((100_000, 1), 3, {}, ["binned"], "CALLBACK", "searched"),
    ((100_000, 2), 3, {}, ["subsample", "validation_subsample"], "CALLBACK", "searched"),
    ((20_000, 4), 400, {}, ["full"], "TRUNCATED", "searched"),
    ((20_000, 4), 400, {"plain_em": True}, [], "CALLBACK", "plain"),
]


def create_plan_context(shape, n_components, **options):
    return create_context(np.random.default_rng(0).normal(size=shape), n_components, **options)


@pytest.mark.parametrize(("shape", "n_components", "options", "datasets", "e_step", "kind"), PLANS)
def test_plan_has_expected_stages(shape, n_components, options, datasets, e_step, kind):
    context = create_plan_context(shape, n_components, **options)
    plan, sample = context.plan, context.data.sample
    assert [stage.dataset for stage in plan.search_stages] == [getattr(sample, n) for n in datasets]
    assert plan.final_stage.dataset is sample.full
    assert plan.final_stage.e_step.name == e_step
    assert plan.refine.__name__ == f"refine_{kind}_run"
    assert plan.final_stage.stopping_rule.accelerate == (kind != "plain")
    assert plan_fit(context.data, context.family, context.options) == plan


@pytest.mark.parametrize("max_iter", [0, 3, 500])
@pytest.mark.parametrize("shape", [(300, 2), (100_000, 1), (100_000, 2)])
def test_plan_respects_max_iter_in_every_stage(shape, max_iter):
    plan = create_plan_context(shape, 3, max_iter=max_iter).plan
    rules = [stage.stopping_rule for stage in (*plan.search_stages, plan.final_stage)]
    rules += [stage.search.final_rule for stage in plan.search_stages]
    assert max(rule.max_iterations for rule in rules) == max_iter


def test_plan_penalizes_quantization_only_in_search_on_tied_data():
    X = np.random.default_rng(0).normal(0, 3, (500, 2))
    assert create_context(X, 2).plan.search_stages[0].quantization is None
    plan = create_context(X.round(), 2).plan
    assert plan.search_stages[0].quantization.has_cells
    assert plan.final_stage.quantization is None


@pytest.mark.parametrize("verbose", [1, 2])
def test_verbose_two_prints_plan(verbose, capsys):
    gx.GaussianMixture(2, verbose=verbose, random_state=0).fit(gx.datasets.faithful())
    output = capsys.readouterr().err
    assert ("starts: merged k-means" in output) == (verbose == 2)
    assert ("final: 256 rows, dense E-step" in output) == (verbose == 2)
