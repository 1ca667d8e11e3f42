"""The interface of the compiled kernels, which `gaussx._core.simd` loads for this processor.

K is the number of components and D of columns. A *stack* has shape (K, D) if it is diagonal and
(K, D, D) if not. The kernels check shapes, which prevents overruns, but not values. Functions
that take `start` and `stop` read that range of rows and release the GIL. Those that take
`n_threads` run on the thread pool.
"""

from collections.abc import Callable, Iterable
from typing import Any, final

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gaussx._native._moments import Moments
from gaussx._native._solver import EMSolver, EStep, MStep, RangeEStep
from gaussx._native._strategies import Initializer, Proposer, Scorer

_Floats = NDArray[np.float64]
_Integers = NDArray[np.int64]

VECTOR_LANES: int
MAX_DF: float
"""Represents an infinite df during a fit, where the score for df must be computable."""
MAX_ACTIVE_COMPONENTS: int
MIN_TIE_COUNT: int
MIN_KAPPA: float
"""Represents kappa = 0, since the kernels take the variance 1 / kappa."""
FAR_LOG_DENSITY: float
"""Below this log density, rounding error hides the differences between log joints."""

@final
class Rows:
    """A view of `values`: 2-D, of any stride and any aligned, native real dtype but float16.

    A vector is one column. An entry of `labels` that is 0 or more assigns its row to that
    component. With `missing`, NaN cells are marginalized. `errors` are standard deviations (N, D)
    or covariances (N, D, D). `bounds` (N, 2, D) are each cell's lower and upper bound; the E-step
    then ignores `values`.
    """

    values: NDArray[Any]
    weights: _Floats | None
    labels: _Integers | None
    missing: bool
    errors: NDArray[Any] | None
    bounds: _Floats | None
    imprecise: bool
    """Whether there are errors or bounds."""
    n_rows: int
    n_columns: int
    def __new__(
        cls,
        values: NDArray[Any],
        weights: _Floats | None = None,
        labels: _Integers | None = None,
        missing: bool = False,
        errors: NDArray[Any] | None = None,
        bounds: _Floats | None = None,
    ) -> Rows: ...
    def cache_strips(self) -> Rows:
        """Cache the complete rows of positive weight in the kernels' layout, for all E-steps."""
    def take(self, indices: _Integers, weights: _Floats | None = None) -> Rows:
        """Copy the rows at `indices` as read-only float64, with new `weights` if provided."""
    def replace(self, **changes: Any) -> Rows:
        """Return new `Rows` with the constructor arguments in `changes` replaced."""

@final
class Components:
    """Immutable Gaussian or, with `df`, Student-t components, factored for the E-step.

    `covariances` is a stack of covariances or, if `factored`, of lower Cholesky factors or standard
    deviations. `log_weights` replaces log(`weights`) in the log joint. With `box` (2, D), the
    density has a last term that is uniform, with weight `background` and the volume of `box`.
    With `periods` (D / 2,), a missing (cosine, sine) pair is marginalized as a von Mises angle.

    A stack of one matrix, or of equal ones, is stored and factored once. `covariances` may also be
    other components with one full matrix, which is then shared without a copy.
    """

    n_components: int
    n_columns: int
    diagonal: bool
    weights: _Floats
    means: _Floats
    is_tied: bool
    """Whether one matrix is stored. The stacks then repeat it, with a first stride of 0."""
    covariances: _Floats
    """None if the components were built from factors."""
    factors: _Floats
    precisions: _Floats
    """The (K, D, D) inverses of the covariances, computed on each access."""
    log_determinants: _Floats
    df: _Floats | None
    log_weights: _Floats | None
    background: float
    box: _Floats | None
    periods: _Floats | None
    n_terms: int
    """The number of components, and one more for a background."""
    needs_row_weights: bool
    """Whether the E-step must find `Moments.row_weights`."""
    floored: bool
    floored_columns: list[int]
    """For each component, the first column whose variance was raised to its floor, or -1."""
    def __init__(
        self,
        weights: ArrayLike,
        means: _Floats,
        covariances: _Floats | Components,
        df: ArrayLike | None = None,
        log_weights: ArrayLike | None = None,
        factored: bool = False,
        background: float = 0,
        box: _Floats | None = None,
        periods: ArrayLike | None = None,
        needs_row_weights: bool = False,
    ) -> None: ...
    def take(self, indices: Iterable[int]) -> Components:
        """Return the components at `indices`, without renormalizing their weights."""

@final
class FactorBatch:
    """The lower Cholesky factors of `n_factors` matrices, vectorized across the matrices.

    Each method releases the GIL. `start` must be a multiple of `VECTOR_LANES`.
    """

    n_factors: int
    n_columns: int
    log_determinants: _Floats
    """Those of the matrices, which are twice those of the factors."""
    def __new__(cls, n_factors: int, n_columns: int) -> FactorBatch: ...
    def set_matrices(self, start: int, matrices: Rows, factored: bool, tolerance: float) -> int:
        """Set the factors from `start` on, from flattened matrices or, if `factored`, factors.

        Return the index of the first invalid one, or -1. `tolerance` bounds the asymmetry of a
        matrix's correlations.
        """
    def get_factors(self) -> _Floats:
        """Return the factors, as an (n_factors, D, D) array."""
    def whiten_vectors(self, vectors: _Floats, start: int, stop: int) -> None:
        """Multiply each of `vectors[:, start:stop]` in place by the inverse of its factor."""

@final
class Quantization:
    """The quantization cells that each column's tied values represent.

    `sorted_columns` (D, N) has each column sorted, with NaN last, and `counts` the number of rows
    for each value. `error_variances` is the variance that measurement errors add to each column.
    """

    has_cells: bool
    min_gaps: _Floats
    steps: _Floats
    """The median gap of each column that has ties, and otherwise zero."""
    def __init__(
        self,
        sorted_columns: _Floats,
        counts: _Floats | None,
        error_variances: _Floats | None = None,
    ) -> None: ...
    def compute_rounding_floors(
        self, variances: _Floats, tied_fraction: float, untied_fraction: float
    ) -> _Floats:
        """Return `min_gaps**2 / 12`, capped at a fraction of `variances`.

        The fraction is `tied_fraction` for columns with ties, and otherwise `untied_fraction`.
        """
    def get_cell_widths(self, column: int) -> dict[float, float]:
        """Map each tied value of `column` to the width of its cell."""

class GaussianMStep(MStep):
    """The M-step of Gaussians with the structure `code`, such as "VVV". It is not thread-safe.

    `ridge` is added to each diagonal, and `floors` bounds each column's variance given the earlier
    ones, or with `floors_every_direction` the whole covariance. `shrinkage` is a `Shrinkage`.
    `fixed` holds any weights, means and covariances that are not estimated. `background` is the
    uniform term's box, and its weight in a start that has no background. `column_priors` is a
    `ColumnPriors`.
    """

    quantization: Quantization | None
    """If set, the EM loop applies the quantization penalty to components narrower than a cell."""
    has_relative_weights: bool
    """Whether each component counts its rows by its own Kish size. Set it before any E-step."""
    shrinkage_fractions: list[float]
    """The weight of the target in each of the latest covariances."""
    def __init__(
        self,
        n_components: int,
        code: str,
        ridge: _Floats,
        floors: _Floats,
        shrinkage: Any = None,
        fixed: tuple[_Floats | None, ...] | None = None,
        background: tuple[_Floats, float] | None = None,
        floors_every_direction: bool = False,
        column_priors: Any = None,
    ) -> None: ...
    def estimate_components(self, moments: Moments, warm_start: bool = True) -> Components:
        """Run the M-step on `moments`.

        With `warm_start`, an iterative solve for the axes starts from the previous call's result.
        """
    def compute_penalty(self, components: Components) -> float:
        """Return the objective's penalty term for `components`, the latest estimate."""
    def compute_quantization_penalties(
        self, quantization: Quantization, components: Components
    ) -> list[float]:
        """Return each component's log total mass over the cells of `quantization`, if positive."""

@final
class StudentStep(GaussianMStep):
    def __init__(
        self,
        *arguments: Any,
        df: _Floats,
        estimates_df: bool,
        min_df: float,
        df_at_floor: float,
        max_tied_weight: float = 0,
    ) -> None: ...

@final
class VonMisesStep(GaussianMStep):
    """Columns are (cosine, sine) pairs, and both variances of a pair are 1 / kappa."""

    def __init__(self, *arguments: Any, period: ArrayLike) -> None: ...

@final
class VonMisesFisherStep(GaussianMStep):
    """Rows are unit vectors, and every variance of a component is 1 / kappa."""

    def __init__(self, *arguments: Any) -> None: ...

@final
class TruncatedStep(GaussianMStep):
    """The M-step of components with independent columns, truncated to `support` (2, D)."""

    def __init__(self, *arguments: Any, support: _Floats) -> None: ...

class PosteriorModeStep(GaussianMStep):
    def __init__(
        self, *arguments: Any, mean: _Floats, beta: float, df: float, scatter: _Floats
    ) -> None: ...

@final
class VariationalStep(PosteriorModeStep):
    """The variational M-step. `log_determinant` is that of the prior's `scatter`."""

    def __init__(
        self,
        *arguments: Any,
        concentration: float,
        stick_breaking: bool,
        largest_first: bool,
        log_determinant: float,
        **prior: Any,
    ) -> None: ...

class KernelEStep(RangeEStep):
    """An E-step on the components of a `GaussianMStep`.

    The subclasses' `expands` lengthens EM's steps on rows with errors. It requires unconstrained
    covariances.
    """

    log_responsibility_cutoff: float
    """Smaller log responsibilities may be treated as zero."""

@final
class DenseEStep(KernelEStep):
    """An E-step on all `rows` and components, in one fused pass without the GIL."""

    def __init__(
        self, m_step: GaussianMStep, rows: Rows, log_cutoff: float = ..., expands: bool = False
    ) -> None: ...

class CallbackEStep(KernelEStep):
    """Calls `compute_moments`, which a subclass may override in place of passing `function`."""

    def __init__(
        self,
        m_step: GaussianMStep,
        function: Callable[[Components], Moments] | None,
        log_cutoff: float = ...,
        expands: bool = False,
    ) -> None: ...
    def compute_moments(self, components: Components) -> Moments:
        """Run the E-step. `components` is rewritten afterwards, so it must not be retained."""

@final
class DeferredMStep(MStep):
    """Only keeps diagonal moments, for a `MappingEStep` whose function estimates the parameters."""

    def __init__(self, n_components: int, n_columns: int, is_exact: bool) -> None: ...

@final
class MappingEStep(EStep):
    """Calls `function`, which takes one whole EM step from moments that it must not retain."""

    def __init__(self, m_step: DeferredMStep, function: Callable[[Moments], Moments]) -> None: ...

@final
class ActiveSet:
    """For each of `rows`, the few components that the truncated E-step evaluates."""

    def __init__(self, rows: Rows) -> None: ...
    def select_components(self, components: Components, start: int, stop: int) -> float:
        """Select each row's active set among all `components`, and return the log-likelihood."""
    def compute_moments(self, components: Components, start: int, stop: int, seed: int) -> Moments:
        """Run the truncated E-step on the active `components`, and update the active sets."""

@final
class StandardizedRows:
    """`(rows.values - origin) / scales`, times any `reliabilities`, with zero for NaN."""

    rows: Rows
    points: _Floats
    def __init__(
        self, rows: Rows, origin: _Floats, scales: _Floats, reliabilities: _Floats | None = None
    ) -> None: ...
    def whiten_points(self) -> StandardizedRows:
        """Return a copy whose `points` have the identity as their covariance."""
    def with_points(self, points: _Floats) -> StandardizedRows:
        """Return the same rows with other (N, D) coordinates, as a metric for k-means."""
    def run_k_means(self, n_components: int, max_iterations: int, seed: int) -> Moments:
        """Return diagonal moments of `n_components` clusters, in original units, possibly empty."""

@final
class SplitFinder:
    """Finds a split of each component's rows into two groups.

    If `diagonal`, splits are also scored on all the columns jointly.
    """

    def __init__(
        self,
        standardized: StandardizedRows,
        n_components: int,
        quantization: Quantization,
        diagonal: bool,
        n_threads: int,
    ) -> None: ...
    def find_splits(self, labels: _Integers) -> tuple[_Floats, _Integers]:
        """Return each split's log-likelihood gain, and new `labels`: k becomes 2k or 2k + 1."""

@final
class LabelMatcher:
    """Orders a start's components by the means of the labeled rows' `class_moments`."""

    def __init__(self, class_moments: Moments, scales: _Floats) -> None: ...

@final
class InitializerWorkspace:
    """Scratch memory for `n_workers` threads, shared by the initializers of one cycle."""

    def __init__(
        self,
        standardized: StandardizedRows,
        n_components: int,
        diagonal: bool,
        label_matcher: LabelMatcher | None = None,
        n_workers: int = 1,
    ) -> None: ...

@final
class KMeansInitializer(Initializer):
    """`options` is a `KMeansInitialization`. k-means runs on `metric_rows` if provided."""

    def __init__(
        self,
        workspace: InitializerWorkspace,
        options: Any,
        metric_rows: StandardizedRows | None = None,
        limits_trials: bool = False,
    ) -> None: ...

@final
class RandomPartitionInitializer(Initializer):
    def __init__(self, workspace: InitializerWorkspace) -> None: ...

@final
class SplitMergeProposer(Proposer):
    """Proposes split-and-merge candidates. `options` is a `SplitMergeOptions`.

    If `standardized` is a subsample, `compute_full_costs` returns the `compute_merge_costs` of all
    rows. It is called only if some proposal is estimated to improve the fit.
    """

    def __init__(
        self,
        m_step: GaussianMStep,
        standardized: StandardizedRows,
        quantization: Quantization,
        options: Any,
        label_matcher: LabelMatcher | None = None,
        compute_full_costs: Callable[[Components, Components, list[int], float], _Floats]
        | None = None,
        n_threads: int = 1,
    ) -> None: ...
    def find_merge_targets(self, moments: Moments) -> list[int]:
        """Return, for each component of `moments`, the index of its lowest-cost merge target."""
    def reinitialize_components(self, moments: Moments, indices: Iterable[int]) -> Moments | None:
        """Replace each component in `indices` by one half of another."""
    def replace_cheapest_component(
        self, moments: Moments, cluster: Moments, max_cost: float
    ) -> Moments | None:
        """Replace by `cluster` the component that costs least to remove, if within `max_cost`."""

@final
class TrainingScorer(Scorer):
    """Implements `TrainingScoring`. `rounded_rows` are the rows, if they have ties."""

    def __init__(
        self, solver: EMSolver, quantization: Quantization, rounded_rows: Rows | None, options: Any
    ) -> None: ...

def assign_folds(
    rows: Rows, repeats: _Floats | None, n_folds: int
) -> tuple[_Integers, _Floats | None, list[int]]:
    """Assign `rows` to `n_folds` folds.

    Return the row indices by fold, their weights if `repeats` is provided, and the fold offsets.
    """

def compute_log_widths(rows: Rows, variances: _Floats, ridge: _Floats) -> _Floats:
    """Return the log column ranges of `rows`, plus 3 sqrt(`variances` + `ridge`) per side."""

def find_collapsed_components(components: Components, floors: _Floats, rows: Rows) -> list[int]:
    """List `components` collapsed onto one rounded value whose neighbors have similar counts."""

def has_cancellation(moments: Moments, anchors: Components) -> bool:
    """Return True if `moments`, summed about the means of `anchors`, lost precision."""

def choose_strengths(
    moments: Moments,
    code: str,
    ridge: _Floats,
    floors: _Floats,
    shrinkage_cutoff: float,
    row_weight: float,
) -> tuple[float, float]:
    """Return the two shrinkage strengths that maximize the evidence of `moments`."""

def compute_unexplained_fractions(
    covariance: _Floats, min_fraction: float
) -> tuple[_Floats, _Floats | None]:
    """Return the correlations of `covariance`, and each variance's unexplained fraction.

    A fraction is conditional on the earlier columns. The fractions are None if, conditional on all
    other columns, some column's may be below `min_fraction`.
    """

def sort_ties(keys: _Floats, order: _Integers) -> _Integers:
    """Sort `order` in place by all columns of `keys`; it must be sorted by the first column.

    Return the index in `order` at which each distinct row starts.
    """

def compute_column_moments(rows: Rows, start: int, stop: int, diagonal: bool) -> Moments:
    """Return the moments of `rows` as one component."""

def compute_extent(rows: Rows) -> _Floats:
    """Return the (2, D) finite minima and maxima of `rows`, or inf and -inf if there are none."""

def pair_bounds(lower: Rows, upper: Rows, bounds: _Floats, point_values: _Floats) -> bool:
    """Write `lower` and `upper` to `bounds` (N, 2, D), with NaN as an open side.

    `point_values` receives each cell's midpoint, its one finite bound, or else NaN. Return False
    if some interval is empty.
    """

def estimate_gaussian(moments: Moments, ddof: float = 0) -> Components:
    """Divide the single scatter of `moments` by its weight minus `ddof`.

    The result is marked `floored` if it has overflowed or is numerically singular.
    """

NEGLIGIBLE_VARIANCE_RATIO: float
"""At this fraction of a variance, a standard deviation is a few float32 rounding errors of it."""

def fit_gaussian(values: NDArray[Any]) -> Components | None:
    """Fit 1-D or 2-D `values` in one call. Return None if the general path must handle them."""

def compute_moments(
    components: Components,
    rows: Rows,
    start: int,
    stop: int,
    diagonal: bool,
    hard: bool = False,
    anchors: Moments | None = None,
) -> Moments:
    """Run the E-step on `rows`, summing about the means of `anchors` or else of `components`."""

def compute_log_likelihood(components: Components, rows: Rows, start: int, stop: int) -> float: ...
def compute_point_log_density(components: Components, point: Any) -> _Floats | None:
    """Return the log density of `point` as a scalar.

    Return None if `Rows` rejects `point`, or it is too far from `components` or not finite.
    """

def score_rows(
    components: Components, rows: Rows, start: int, stop: int, output: int, out: NDArray[Any]
) -> int:
    """Write `output`, a `gaussx._core.scoring.Output`, to `out`.

    Return the number of `rows` that are too far from `components` or not finite.
    """

def sum_classification_losses(components: Components, rows: Rows) -> tuple[float, float]:
    """Return the weighted sums of -log of each row's largest responsibility, and of its entropy."""

def add_cross_moments(
    rows: Rows, indices: NDArray[Any], origin: _Floats, coefficients: _Floats, sums: _Floats
) -> None:
    """Add weighted sums of the deviations d of `rows[indices]` from `origin` to `sums` (M + 1, D).

    Row m + 1 gets those of d, weighted by column m of `coefficients`. Row 0 gets that of d**2,
    weighted by column 0.
    """

def compute_squared_distances(
    components: Components, rows: Rows, start: int, stop: int, out: _Floats
) -> None: ...
def sum_squared_distances(components: Components, rows: Rows, from_origin: bool) -> float:
    """Sum the squared distances of `rows` from each mean or, if `from_origin`, from zero."""

def compute_mean_posterior(
    prior: Components, noise: Components, data: Moments
) -> Components | None:
    """Return the posterior of a mean from `prior`, `data` and the covariance of `noise`.

    Return None if it cannot be computed in float64.
    """

def impute_rows(
    components: Components, rows: Rows, start: int, stop: int, means: _Floats, variances: _Floats
) -> None:
    """Write posterior `means` and `variances` of missing cells, or of all if `rows.imprecise`."""

def compute_bin_moments(rows: Rows, edges: _Floats) -> Moments:
    """Return the moments of one-column `rows` between adjacent `edges` and beyond the outer two."""

def split_gaussian(components: Components, k: int, weight: float, direction: _Floats) -> Moments:
    """Split component `k`, of `weight`, in half along `direction`, in standard deviations."""

def find_duplicate_pairs(components: Components, tolerance: float) -> list[tuple[int, int]]:
    """Return the index pairs (k, earlier) of duplicate `components`.

    Their means and scales agree to within `tolerance` standard deviations.
    """

def compute_merge_costs(
    components: Components,
    merged_components: Components,
    merge_targets: list[int],
    log_scale: float,
    rows: Rows,
    n_threads: int = 1,
) -> _Floats:
    """Return the log-likelihood lost on `rows` by merging or removing each of `components`.

    Row 0 is for replacing component k and `merge_targets[k]` by component k of `merged_components`,
    whose log weight is increased by `log_scale`. Row 1 is for removing component k.
    """

def run_sequential_updates(
    rows: Rows,
    steps: _Floats,
    mean: _Floats,
    matrix: _Floats,
    df: float = ...,
    trace: _Floats | None = None,
) -> float:
    """Update `mean` and `matrix` in place, by one of the Robbins-Monro `steps` per row.

    `trace` (N, D) receives each mean. With infinite `df`, `matrix` is the (D, D) covariance, and
    `steps` of 1/N give the exact moments. Otherwise it is a Student-t's inverse shape matrix, and
    the result is the sum of the steps for 1/df, which is held fixed during the call.
    """

def write_unit_vectors(
    angles: Rows, start: int, stop: int, origin: float, period: float, out: _Floats
) -> None:
    """Write the cosine and sine of `angles - origin` to `out`, of shape (stop - start, 2)."""

def write_von_mises_log_density(
    angles: Rows,
    start: int,
    stop: int,
    mean: float,
    kappa: float,
    period: float,
    peak: float,
    out: _Floats,
) -> None:
    """Write `peak - kappa * (1 - cos(angles - mean))` to `out`."""

def compute_mean_resultant(kappa: float) -> tuple[float, float]:
    """Return the mean resultant length A(`kappa`), and 1 - A(`kappa`)."""

def solve_concentration(resultant: float, variance: float) -> float:
    """Solve A(kappa) = `resultant` for kappa. `variance` is `1 - resultant**2`."""

def write_unit_rows(
    rows: Rows, start: int, stop: int, out: _Floats, mean: _Floats | None = None
) -> int:
    """Write the rows with unit length to `out` or, with `mean`, their squared distances from it.

    `out` has stop - start rows. A row that is not finite gets NaN. Return the index of a zero row,
    at which the work stops, or else -1.
    """

def compute_spherical_resultant(kappa: float, n_columns: int) -> tuple[float, float]:
    """Return a von Mises-Fisher's mean resultant length A(`kappa`), and 1 - A(`kappa`)."""

def compute_spherical_log_peak(kappa: float, n_columns: int) -> float:
    """Return a von Mises-Fisher's log density at its mean."""

def compute_spherical_log_weight(kappa: float, n_columns: int) -> float:
    """Return the offset from a spherical Gaussian log density to a von Mises-Fisher one."""

def solve_spherical_concentration(resultant: float, variance: float, n_columns: int) -> float:
    """Like `solve_concentration`, for unit vectors of `n_columns` columns."""

def map_rows(
    rows: Rows,
    start: int,
    stop: int,
    origin: _Floats,
    matrix: _Floats,
    shift: _Floats,
    out: _Floats,
) -> bool:
    """Write `matrix @ (row - origin) + shift` to `out`. Return True if all `rows` are finite."""

def draw_normals(rng: np.random.Generator, out: _Floats) -> _Floats:
    """Fill `out` with standard normal draws and return it. Every `draw_*` returns `out`."""

def draw_gammas(rng: np.random.Generator, shape: float, scale: float, out: _Floats) -> _Floats: ...
def draw_von_mises(
    rng: np.random.Generator, mean: float, kappa: float, period: float, out: _Floats
) -> _Floats: ...
def draw_von_mises_fisher(
    rng: np.random.Generator, mean: _Floats, kappa: float, out: _Floats
) -> _Floats: ...
def draw_rows(
    rng: np.random.Generator,
    components: Components,
    out: _Floats,
    labels: _Integers | None = None,
) -> _Floats:
    """Fill `out` with draws from `components`. `labels` receives each row's component index."""

def compute_gaussian_cdfs(z_scores: _Floats) -> _Floats: ...
def compute_gaussian_quantiles(probabilities: _Floats) -> _Floats: ...
def evaluate_box_integrands(boxes: _Floats, factors: _Floats, uniforms: _Floats) -> _Floats:
    """Return the (M, N) integrands of the probabilities of M boxes under Gaussians.

    `boxes` (M, D, 3) holds each column's lower bound, upper bound and width. `factors` (M, D, D)
    are lower triangular, and `uniforms` (D - 1, N) are points of the unit cube.
    """

def split_rectangles(
    boxes: _Floats, masses: _Floats, factor: _Floats
) -> tuple[NDArray[np.int64], _Floats, _Floats]:
    """Split those `boxes` (M, D, 3) that have two bounded columns and only positive `masses`.

    `factor` is that of the correlations. Return each segment's box index, its (2, 3) box, and the
    (2, 2) factor of its columns. The first column is the one with the smaller mass.
    """

def exp_in_place(values: _Floats) -> None: ...
def exp_scalar(value: float) -> float: ...
def log_in_place(values: _Floats) -> None: ...
def compute_log_minus_excess(log_ratios: _Floats, excesses: _Floats) -> _Floats:
    """Subtract `excesses` (r - 1) from `log_ratios` in place, stably near r = 1; return it."""

def compute_stirling_remainder(x: float) -> float:
    """Return log Gamma(x) - (x - 1/2) log x + x - log(2 pi) / 2."""

def compute_circular_log_weight(kappa: float, period: float) -> float:
    """Return the offset from a spherical Gaussian log density on (cos, sin) to a von Mises one."""

def compute_df_information(df: float, n_columns: float) -> float:
    """Return one Student-t row's Fisher information about 1/df."""

def compute_digamma_minus_log(x: float) -> float: ...
def compute_log_normalizer(df: float, n_columns: float) -> float:
    """Return the log density at the center of a standard Student-t; `df` may be infinite."""
