"""Bind the compiled EM loop to a family and a stage."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Self

from gaussx._core.simd import Components, GaussianMStep, Moments, kernels
from gaussx._core.threads import MAX_BLOCK_SECONDS
from gaussx._em.families.base import Family
from gaussx._em.options import Report, Start
from gaussx._em.stages import EStepKind, Stage, StoppingRule
from gaussx._em.truncated_e_step import TruncatedEStep
from gaussx._native._solver import EMSolver, Run

_REPORT_SECONDS = 0.1 * MAX_BLOCK_SECONDS


class StageSolver(EMSolver):
    """An `EMSolver` with the M-step of `family` and the E-step of `stage`, for one thread."""

    m_step: GaussianMStep
    e_step: "kernels.KernelEStep"

    def __init__(self, family: Family, stage: Stage) -> None:
        self.family, self.stage = family, stage
        dataset, cutoff = stage.dataset, stage.log_responsibility_cutoff
        # Ties look like proof of a narrow component, which the penalty would then leave empty.
        has_ties = stage.quantization is not None
        m_step = (family.without_shrinkage_limit() if has_ties else family).create_m_step()
        m_step.quantization = stage.quantization
        m_step.has_relative_weights = dataset.has_relative_weights
        expands = (
            dataset.source.imprecision == "errors"
            and stage.stopping_rule.accelerate
            and family.supports_parameter_expansion
        )
        e_step: kernels.KernelEStep
        if stage.e_step is EStepKind.DENSE:
            e_step = kernels.DenseEStep(m_step, dataset.rows, cutoff, expands)
        else:
            function = partial(dataset.source.compute_moments, diagonal=family.structure.diagonal)
            e_step = kernels.CallbackEStep(m_step, function, cutoff, expands)
        is_truncated = stage.e_step is EStepKind.TRUNCATED
        truncated_e_step = TruncatedEStep(m_step, dataset, cutoff) if is_truncated else None
        super().__init__(e_step, dataset.total_weight, truncated_e_step)

    @classmethod
    def from_start(cls, family: Family, stage: Stage, start: Moments) -> Self:
        """Create a solver whose shrinkage is calibrated for clusters like those of `start`."""
        return cls(family.with_shrinkage(start, stage.dataset.row_weight), stage)

    def with_shrinkage(self, moments: Moments) -> Self:
        """Return a solver of the same stage, with the shrinkage calibrated for `moments`."""
        family = self.family.with_shrinkage(moments, self.stage.dataset.row_weight)
        return self if family is self.family else type(self)(family, self.stage)

    def switch_stage(self, stage: Stage) -> Self:
        """Reuse this solver's memory for a stage with the same dataset and kind of E-step."""
        self.stage, self.m_step.quantization = stage, stage.quantization
        self.e_step.log_responsibility_cutoff = stage.log_responsibility_cutoff
        return self

    def initialize_run(self, start: Start) -> Run:
        """Return a run that has taken its first E-step."""
        if isinstance(start, Moments):
            return self.evaluate_run(self.create_run(start))
        moments = self.stage.dataset.source.compute_moments(start, self.family.structure.diagonal)
        total = moments.log_likelihood - self.m_step.compute_penalty(start)
        return self.resume_run(moments, [total / self.total_weight], start)

    def evaluate_run_exactly(self, run: Run) -> None:
        """Recompute the run's moments and objective without the responsibility cutoff."""
        self.e_step.log_responsibility_cutoff = -math.inf
        self.evaluate_run(run)
        self.e_step.log_responsibility_cutoff = self.stage.log_responsibility_cutoff

    def get_restart_moments(self, run: Run) -> Moments:
        """Return a start at the run's optimum that is valid under any strength of shrinkage.

        `input_moments` may be an extrapolation that only the run's shrinkage makes definite.
        """
        return run.moments if self.family.is_shrinkage_active(run.moments) else run.input_moments

    def run_m_step(self, moments: Moments) -> Components:
        """Estimate components as a run would, independently of the M-step's earlier calls."""
        return self.m_step.estimate_components(moments, warm_start=False)

    def estimate_components(self, run: Run) -> Components:
        """Return the parameters whose objective is `run.objective`."""
        components: Components | None = run.initial_components
        return components or self.run_m_step(run.input_moments)

    def compute_unpenalized_objective(self, components: Components) -> float:
        """Return the objective of `components` without any quantization penalty."""
        total = self.stage.dataset.source.compute_log_likelihood(components)
        return (total - self.m_step.compute_penalty(components)) / self.total_weight

    def run_stage(self, run: Run, report: Report | None = None) -> Run:
        """Run EM under the stage's stopping rule."""
        rule = self.stage.stopping_rule
        if report is None:
            return self.run_em(run, rule)
        interval = int(_REPORT_SECONDS / self.stage.workload.seconds) + 1
        return self.run_em(run, rule, _create_progress_callback(report, rule), interval)


class Solution(NamedTuple):
    """A run at the end of the final stage."""

    family: Family
    components: Components
    input_moments: Moments
    """The moments from which `components` were estimated, or else those that they give."""
    objective: float
    history: list[float]
    """One objective per iteration."""
    converged: bool


def _create_progress_callback(report: Report, rule: StoppingRule) -> Callable[[Run], None]:
    def report_progress(run: Run) -> None:
        fraction = run.n_iterations / rule.max_iterations
        if 0 < rule.tolerance < run.estimated_gap < 1:
            # The gap falls geometrically, so progress is measured in digits.
            fraction = max(fraction, math.log(run.estimated_gap) / math.log(rule.tolerance))
        report("EM", 1 if run.is_finished else fraction, run.objective)

    return report_progress
