"""Mini-batch EM (Cappé and Moulines 2009), for fits with very many parameters per row.

There each row influences its component so much that batch EM reassigns it only after hundreds of
iterations. Here a row's influence has almost decayed when its batch comes again. Rows therefore
move freely, and the objective is nearly a held-out likelihood.
"""

import math

from gaussx._core.moments import compute_moments
from gaussx._core.simd import Components, Moments, combine_moments, kernels
from gaussx._data.rows import take_rows
from gaussx._em.options import Report
from gaussx._em.solver import StageSolver
from gaussx._em.stages import EStepKind, StoppingRule
from gaussx._em.truncated_e_step import TruncatedPass
from gaussx._native._solver import EMSolver, Run, RunStatus

N_BATCHES = 5
"""Without mini-batches, such fits take 3 times as long and lose 0.3 of held-out likelihood."""
STEP_SIZE = 2 / N_BATCHES
"""With this weight for the newest batch, a batch has decayed to a tenth by its next turn."""
N_TRIAL_ITERATIONS = 4
"""Batch iterations that show whether a run converges slowly."""
N_FINAL_ITERATIONS = 10
"""Batch iterations at the end, which remove the noise of the last mini-batches."""
_GAIN_WINDOW = 5
"""The iterations over which the gain is measured."""
_SELECTION_INTERVAL = 10
"""The iterations between two selections of the rows' active components."""


class MiniBatchEStep(kernels.CallbackEStep):
    """Blends the moments of the next batch into a moving average."""

    def __init__(self, solver: StageSolver, moments: Moments) -> None:
        super().__init__(solver.m_step, None, solver.stage.log_responsibility_cutoff)
        self.n_batches, self.n_steps, self.average = N_BATCHES, 0, moments
        # Interleaved, so that each batch is representative even if the rows are sorted.
        rows = solver.stage.dataset.rows
        self.batches = [take_rows(rows, slice(i, None, N_BATCHES)) for i in range(N_BATCHES)]
        is_truncated = solver.stage.e_step is EStepKind.TRUNCATED
        self.truncated_passes = list(map(TruncatedPass, self.batches)) if is_truncated else []

    def compute_moments(self, components: Components) -> Moments:
        iteration, batch = divmod(self.n_steps, N_BATCHES)
        self.n_steps += 1
        if self.truncated_passes:
            if iteration % _SELECTION_INTERVAL == 0:
                self.truncated_passes[batch].select_components(components)
            moments = self.truncated_passes[batch].compute_moments(components)
        else:
            moments = compute_moments(components, self.batches[batch], self.average.diagonal)
        if moments.total > 0:
            coefficients = 1 - STEP_SIZE, STEP_SIZE * self.average.total / moments.total
            self.average = combine_moments((self.average, moments), coefficients)
        return self.average


def run_mini_batch_em(
    solver: StageSolver, run: Run, report: Report | None
) -> tuple[Run, bool] | None:
    """Return a better run and whether it converged, or None if batch EM should continue `run`."""
    tolerance, max_iterations, _ = solver.stage.stopping_rule
    max_iterations -= N_FINAL_ITERATIONS
    if max_iterations - max(run.n_iterations, N_TRIAL_ITERATIONS) < N_FINAL_ITERATIONS:
        return None
    solver.run_em(run, StoppingRule(tolerance, N_TRIAL_ITERATIONS))
    if run.is_finished:
        return None

    def has_stopped_improving(mini_batch_run: Run) -> bool:
        # The first iteration only removes what the start gained from having seen the rows.
        objectives = mini_batch_run.history[run.n_iterations + 2 :]
        if len(objectives) <= _GAIN_WINDOW:
            return False
        gain = (objectives[-1] - objectives[-1 - _GAIN_WINDOW]) / _GAIN_WINDOW
        if report:
            report("EM", tolerance / max(gain, tolerance), mini_batch_run.objective)
        return not gain > tolerance

    mini_batch_solver = EMSolver(MiniBatchEStep(solver, run.moments), solver.total_weight)
    mini_batch_run = mini_batch_solver.run_em(
        mini_batch_solver.resume_run(run.moments, run.history),
        StoppingRule(-math.inf, max_iterations, accelerate=False),
        has_stopped_improving,
    )
    final_run = solver.run_em(
        solver.create_run(mini_batch_run.moments, mini_batch_run.history),
        StoppingRule(tolerance, mini_batch_run.n_iterations + N_FINAL_ITERATIONS),
    )
    if not final_run.objective > run.objective:
        return None
    return final_run, final_run.is_finished or mini_batch_run.status == RunStatus.STOPPED
