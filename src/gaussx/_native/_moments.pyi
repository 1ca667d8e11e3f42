from collections.abc import Sequence
from typing import final

import numpy as np
from numpy.typing import ArrayLike, NDArray

_Floats = NDArray[np.float64]

@final
class Moments:
    """Immutable `weights` (K,), `means` (K, D) and a stack of centered `scatters`.

    Student-t components add `tails` (K, 3): the sum of responsibilities, that sum times 1/df, and
    that sum times the next step in 1/df. `weights` then includes the rows' precision scales.

    A stack of one matrix is the scatter of the heaviest component, and the other scatters are
    proportional to their weights.
    """

    n_components: int
    n_columns: int
    diagonal: bool
    log_likelihood: float
    weights: _Floats
    means: _Floats
    scatters: _Floats
    tails: _Floats | None
    counts: _Floats
    """The sums of responsibilities."""
    background: float | None
    """The sum of the uniform background's responsibilities, or None without a background."""
    posterior_scatter: _Floats | None
    """For rows with errors, the part of the scatters that is posterior covariance."""
    row_weights: _Floats
    """Under relative weights, what one row of each component weighs. 0 stands for unknown."""
    total: float
    """The sum of `counts` and `background`."""
    min_count: float
    finite: bool
    """Whether every scatter is finite."""
    def __init__(
        self,
        weights: ArrayLike,
        means: _Floats,
        scatters: _Floats,
        tails: _Floats | None = None,
        log_likelihood: float = 0,
        background: float | None = None,
        posterior_scatter: _Floats | None = None,
        row_weights: _Floats | None = None,
    ) -> None: ...
    def count_rows(self, default_row_weight: float) -> list[float]:
        """Return each component's sample size: `counts` over `row_weights`, or over the default."""
    def get_min_rows(self, default_row_weight: float) -> float: ...
    def split_columns(self) -> Moments:
        """Convert the D columns of one diagonal component to D one-column components."""
    def get_means_and_variances(self) -> tuple[_Floats, _Floats]:
        """Return the means and the variances as vectors. Requires `n_columns == 1`."""

def combine_moments(parts: Sequence[Moments], coefficients: Sequence[float]) -> Moments:
    """Pool `parts`, with the row weights of `parts[i]` multiplied by `coefficients[i]`."""

def regroup_moments(
    parts: Sequence[Moments], groups: Sequence[Sequence[int]], diagonal: bool = False
) -> Moments:
    """Pool each of `groups` into one component; its indices run over the concatenated `parts`.

    The background is that of `parts[0]`.
    """

def compute_moment_divergence(
    moments: Moments, reference: Moments, noise: _Floats, tied: bool = False
) -> float:
    """Return the log-likelihood per row gained by rescaling `reference` to fit `moments`.

    `noise` is added to each column's variances. If `tied`, they are pooled over the components.
    """

def apply_df_step(inverse_df: float, step: float) -> float:
    """Add `step` to `inverse_df`, where zero is the Gaussian, and return the new df.

    Far outliers make the score overshoot, so `step` may at most about double `inverse_df`.
    """
