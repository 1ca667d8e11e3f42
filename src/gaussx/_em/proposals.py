"""Configure the split-and-merge proposer, which `search/split_merge.pxi` implements."""

from functools import partial
from typing import NamedTuple

import numpy as np

from gaussx._core.arrays import Floats
from gaussx._core.simd import Components, Rows, kernels
from gaussx._core.threads import get_thread_count
from gaussx._data.sources import Source
from gaussx._em.data import FitData
from gaussx._em.families.empty_policy import EMPTY_ROWS
from gaussx._em.initialization import create_label_matcher
from gaussx._em.scoring import estimate_chance_gain
from gaussx._em.solver import StageSolver


class SplitMergeOptions(NamedTuple):
    """Gains and costs are total log-likelihoods."""

    min_weight: float = 0
    """A component with less weight is empty."""
    min_gain: float = 0
    """A ranked proposal's split must gain this much more than its merge costs."""
    adds_component: bool = False
    """Whether proposals only split, and so have one more component."""
    empty_component_gain: float = 0
    """What the score gains when a component empties. If positive, that is proposed too."""
    narrow_copy_fraction: float = 0.25
    """The random proposals that nest a narrow component in another. With 0, likelihood -0.02."""


def create_proposer(
    solver: StageSolver, data: FitData, n_threads: int, adds_component: bool = False
) -> "kernels.SplitMergeProposer":
    family, sample, dataset = solver.family, data.sample, solver.stage.dataset
    parameters_per_component = solver.stage.workload.n_parameters / family.n_components
    options = SplitMergeOptions(
        min_weight=EMPTY_ROWS * dataset.row_weight,
        min_gain=estimate_chance_gain(dataset),
        adds_component=adds_component,
        empty_component_gain=family.empty_policy.compute_empty_gain(
            parameters_per_component, dataset.total_weight / family.n_components
        ),
    )
    # Proposals for large data are found on a subsample, and their merge costs checked on all rows.
    compute_full_costs = None
    if dataset is sample.full and not sample.is_full_data:
        compute_full_costs = partial(_compute_merge_costs, dataset.source)
        dataset = sample.validation_subsample or sample.subsample
    return kernels.SplitMergeProposer(
        solver.m_step,
        sample.get_space(dataset),
        data.quantization,
        options,
        None if adds_component else create_label_matcher(sample, family),
        compute_full_costs,
        n_threads,
    )


def _compute_merge_costs(
    source: Source, components: Components, merged: Components, targets: list[int], log_scale: float
) -> Floats:
    task = partial(_compute_block_merge_costs, components, merged, targets, log_scale)
    return np.asarray(np.sum(list(source.map(task)), axis=0))


def _compute_block_merge_costs(
    components: Components,
    merged: Components,
    targets: list[int],
    log_scale: float,
    rows: Rows,
    _: int,
) -> Floats:
    n_threads = get_thread_count()
    return kernels.compute_merge_costs(components, merged, targets, log_scale, rows, n_threads)
