"""NumPy reference implementations of the kernels, and a Hypothesis strategy for their inputs."""

from dataclasses import dataclass

import numpy as np
from hypothesis import strategies as st
from scipy.special import digamma, gammaln, logsumexp, polygamma

# Values just below and above each vector, strip, batch and tile size of every instruction set.
ROW_COUNTS = [
    1,
    2,
    3,
    4,
    5,
    7,
    8,
    9,
    11,
    12,
    13,
    31,
    32,
    33,
    63,
    65,
    96,
    97,
    191,
    192,
    193,
    385,
    600,
]
COLUMN_COUNTS = [*range(1, 18), 23, 24, 25, 31, 32, 33, 39, 61]
DTYPES = ["f8", "f8", "f4", "i8", "i4", "i2", "i1", "u8", "u4", "u2", "u1", "?"]


@dataclass
class Case:
    values: np.ndarray
    row_weights: np.ndarray | None
    labels: np.ndarray | None
    missing: bool
    weights: np.ndarray
    means: np.ndarray
    covariances: np.ndarray
    df: np.ndarray | None

    @property
    def dense_covariances(self):
        stored = self.covariances
        return stored if stored.ndim == 3 else stored[:, :, None] * np.eye(stored.shape[1])

    def create_arguments(self, kernels):
        components = kernels.Components(self.weights, self.means, self.covariances, self.df)
        rows = kernels.Rows(self.values, self.row_weights, self.labels, self.missing)
        return components, rows, 0, len(self.values)


def draw_covariances(rng, n_components, n_columns, geometry):
    if geometry == "diag":
        return rng.uniform(0.5, 2, (n_components, n_columns))
    if geometry == "spherical":
        return np.repeat(rng.uniform(0.5, 2, (n_components, 1)), n_columns, axis=1)
    roots = rng.normal(size=(n_components, n_columns, n_columns)) / np.sqrt(n_columns)
    covariances = roots @ roots.transpose(0, 2, 1) + 0.5 * np.eye(n_columns)
    return covariances[[0] * n_components] if geometry == "tied" else covariances


def apply_layout(values, layout):
    if layout == "fortran":
        return np.asfortranarray(values)
    if layout == "reversed":
        return values[::-1, ::-1].copy()[::-1, ::-1]
    if layout == "strided":
        return np.repeat(np.repeat(values, 2, axis=0), 3, axis=1)[::2, ::3]
    return values


@st.composite
def draw_case(draw, missing=False, student=False, labeled=False):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    n_rows = draw(st.sampled_from(ROW_COUNTS[: -2 if missing else None]))
    n_columns = draw(st.sampled_from(COLUMN_COUNTS[: -4 if missing else None]))
    n_components = draw(st.sampled_from([1, 2, 3, 4, 5, 7, 9]))
    geometry = draw(st.sampled_from(["full", "full", "tied", "diag", "spherical"]))
    separation = draw(st.sampled_from([0.5, 4, 12, 25])) / np.sqrt(n_columns)
    means = rng.normal(size=(n_components, n_columns)) * separation
    values = means[rng.integers(n_components, size=n_rows)] + rng.normal(size=(n_rows, n_columns))
    dtype = np.dtype(draw(st.sampled_from(DTYPES[: 3 if missing else None])))
    if missing:
        values[rng.random(values.shape) < draw(st.sampled_from([0.02, 0.3, 0.9]))] = np.nan
    values = (np.abs(values) if dtype.kind == "u" else values).astype(dtype)
    row_weights = rng.integers(0, 4, n_rows) * rng.random(n_rows) if draw(st.booleans()) else None
    return Case(
        apply_layout(values, draw(st.sampled_from(["c", "c", "fortran", "reversed", "strided"]))),
        row_weights,
        rng.integers(-1, n_components, n_rows) if labeled else None,
        missing,
        rng.dirichlet(np.full(n_components, 5.0)),
        means,
        draw_covariances(rng, n_components, n_columns, geometry),
        rng.choice([0.7, 3, 30, np.inf], n_components) if student else None,
    )


@dataclass
class Expectation:
    """The result of an E-step. The arrays are indexed by row, then by component."""

    distances: np.ndarray
    log_joint: np.ndarray
    completed: np.ndarray
    conditional_covariances: np.ndarray
    n_observed: np.ndarray

    @property
    def log_densities(self):
        return logsumexp(self.log_joint, axis=1)

    @property
    def responsibilities(self):
        return np.exp(self.log_joint - self.log_densities[:, None])


def run_e_step(case):
    values, covariances = case.values.astype(float), case.dense_covariances
    (n_rows, n_columns), n_components = values.shape, len(case.weights)
    distances, log_determinants = np.zeros((2, n_rows, n_components))
    completed = np.repeat(values[:, None], n_components, axis=1)
    conditional = np.zeros((n_rows if case.missing else 1, n_components, n_columns, n_columns))
    patterns, pattern_indices = np.unique(np.isnan(values), axis=0, return_inverse=True)
    for pattern_index, missing in enumerate(patterns):
        rows, observed = np.flatnonzero(pattern_indices.ravel() == pattern_index), ~missing
        for k, covariance in enumerate(covariances):
            observed_block = covariance[np.ix_(observed, observed)]
            deviations = values[np.ix_(rows, observed)] - case.means[k, observed]
            solved = np.linalg.solve(observed_block, deviations.T).T
            distances[rows, k] = np.sum(solved * deviations, axis=1)
            log_determinants[rows, k] = np.linalg.slogdet(observed_block)[1]
            if missing.any():
                cross = covariance[np.ix_(observed, missing)]
                completed[np.ix_(rows, [k], missing)] = (case.means[k, missing] + solved @ cross)[
                    :, None
                ]
                explained = cross.T @ np.linalg.solve(observed_block, cross)
                conditional[np.ix_(rows, [k], missing, missing)] = (
                    covariance[np.ix_(missing, missing)] - explained
                )
    n_observed = np.sum(~np.isnan(values), axis=1, keepdims=True)
    log_kernel = -0.5 * (distances + n_observed * np.log(2 * np.pi))
    if case.df is not None:
        df = np.where(np.isinf(case.df), 1, case.df)
        student_log_kernel = (
            gammaln((df + n_observed) / 2) - gammaln(df / 2) - n_observed / 2 * np.log(df * np.pi)
        )
        student_log_kernel = student_log_kernel - (df + n_observed) / 2 * np.log1p(distances / df)
        log_kernel = np.where(np.isinf(case.df), log_kernel, student_log_kernel)
    log_joint = np.log(case.weights) - 0.5 * log_determinants + log_kernel
    if case.labels is not None:
        labels = case.labels[:, None]
        log_joint = np.where((labels < 0) | (labels == np.arange(n_components)), log_joint, -np.inf)
    return Expectation(distances, log_joint, completed, conditional, n_observed)


def compute_weighted_responsibilities(case, expectation, hard=False):
    responsibilities = expectation.responsibilities
    if hard:
        responsibilities = np.eye(len(case.weights))[expectation.log_joint.argmax(axis=1)]
    return (
        responsibilities
        if case.row_weights is None
        else responsibilities * case.row_weights[:, None]
    )


def compute_precision_scales(case, expectation):
    if case.df is None:
        return 1.0
    return (1 + expectation.n_observed / case.df) / (1 + expectation.distances / case.df)


def compute_centered_sums(case, expectation, hard=False):
    """Return each component's weight, and its first- and second-order sums about `case.means`."""
    responsibilities = compute_weighted_responsibilities(case, expectation, hard)
    scaled = responsibilities * compute_precision_scales(case, expectation)
    deviations = expectation.completed - case.means
    second_order_sums = np.einsum("nk,nki,nkj->kij", scaled, deviations, deviations, optimize=True)
    if case.missing:
        second_order_sums += np.einsum(
            "nk,nkij->kij", responsibilities, expectation.conditional_covariances
        )
    return scaled.sum(axis=0), np.einsum("nk,nki->ki", scaled, deviations), second_order_sums


def compute_inverse_df_steps(case, expectation):
    """Return each component's count times its Fisher scoring step in 1/df."""
    responsibilities = compute_weighted_responsibilities(case, expectation)
    df, n_observed, n_columns = (
        np.where(np.isinf(case.df), 1, case.df),
        expectation.n_observed,
        case.means.shape[1],
    )
    scores = digamma((df + n_observed) / 2) - digamma(df / 2) - np.log1p(expectation.distances / df)
    scores = (scores + 1 - (df + n_observed) / (df + expectation.distances)) / 2
    information = (polygamma(1, df / 2) - polygamma(1, (df + n_columns) / 2)) / 4
    information -= (
        n_columns * (df + n_columns + 4) / (2 * df * (df + n_columns) * (df + n_columns + 2))
    )
    return np.where(
        np.isinf(case.df), 0, -np.sum(responsibilities * scores, axis=0) / (df**2 * information)
    )
