"""With many components, an E-step on each row's few active ones, which exact passes select."""

import math

from gaussx._core.moments import estimate_seconds_per_row, merge_block_moments
from gaussx._core.simd import Components, GaussianMStep, Moments, Rows, kernels
from gaussx._core.threads import map_blocks
from gaussx._data.sample import Dataset

MAX_DECREASE = 0.1
"""Per unit of weight. A larger fall in log-likelihood marks a step that EM will reject."""
_MIN_BLOCK_ROWS_PER_COMPONENT = 200


class TruncatedPass:
    """Computes moments from the active components of `rows`, and adapts those as it goes."""

    def __init__(self, rows: Rows) -> None:
        self.rows, self.active_set, self.n_passes = rows, kernels.ActiveSet(rows), 0

    def select_components(self, components: Components) -> float:
        """Select each row's active components, and return the exact log-likelihood."""
        row_seconds = estimate_seconds_per_row(
            components.n_components, self.rows.n_columns, components.diagonal
        )
        return sum(
            map_blocks(
                lambda start, stop: self.active_set.select_components(components, start, stop),
                self.rows.n_rows,
                row_seconds,
            )
        )

    def compute_moments(self, components: Components) -> Moments:
        self.n_passes += 1
        n_rows, n_columns = self.rows.n_rows, self.rows.n_columns
        return merge_block_moments(
            lambda start, stop: self.active_set.compute_moments(
                components, start, stop, self.n_passes * n_rows
            ),
            n_rows,
            estimate_seconds_per_row(kernels.MAX_ACTIVE_COMPONENTS, n_columns, components.diagonal),
            min_block_rows=_MIN_BLOCK_ROWS_PER_COMPONENT * components.n_components,
        )


class TruncatedEStep(kernels.CallbackEStep):
    """Reselects the active components while `is_stale`, which the solver sets periodically."""

    def __init__(self, m_step: GaussianMStep, dataset: Dataset, log_cutoff: float) -> None:
        super().__init__(m_step, None, log_cutoff)
        self.rows, self.max_decrease = dataset.rows, MAX_DECREASE * dataset.total_weight
        self.best_log_likelihood = -math.inf

    def compute_moments(self, components: Components) -> Moments:
        if self.is_stale:
            self.truncated_pass = TruncatedPass(self.rows)
            exact_log_likelihood = self.truncated_pass.select_components(components)
        moments = self.truncated_pass.compute_moments(components)
        if self.is_stale:
            self.truncation_error = exact_log_likelihood - moments.log_likelihood
            self.best_log_likelihood = moments.log_likelihood
        # A rejected step has adapted the active components to parameters that are discarded.
        self.is_stale = not moments.log_likelihood >= self.best_log_likelihood - self.max_decrease
        self.best_log_likelihood = max(self.best_log_likelihood, moments.log_likelihood)
        return moments
