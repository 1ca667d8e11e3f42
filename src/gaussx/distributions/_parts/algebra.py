"""Linear algebra on stacks of Gaussian or Student-t components, for one or for a mixture."""

from collections.abc import Sequence

import numpy as np

from gaussx._core.arrays import Floats
from gaussx._core.moments import collapse_stack, get_diagonals, to_dense
from gaussx._core.simd import Components
from gaussx.distributions._parts.covariance_validation import (
    UNIT_WEIGHT,
    compute_semidefinite_factor,
    compute_triangular_factors,
    is_singular,
)

_RANK_TOLERANCE = 1e-13
"""A mapped column whose conditional scale is below this fraction of its scale is dependent."""


def get_stored_matrices(kernel: Components) -> tuple[Floats, bool]:
    """Return the stored covariances or Cholesky factors, and True if they are factors."""
    covariances: Floats | None = kernel.covariances
    return (kernel.factors, True) if covariances is None else (covariances, False)


def compute_covariance_matrices(kernel: Components) -> Floats:
    """Return the stack of covariance or shape matrices, diagonal if the components are."""
    matrices, factored = get_stored_matrices(kernel)
    if not factored:
        return matrices
    if kernel.is_tied:
        return np.broadcast_to(matrices[0] @ matrices[0].T, matrices.shape)
    return matrices * matrices if kernel.diagonal else matrices @ matrices.swapaxes(1, 2)


def compute_scales(kernel: Components) -> Floats:
    """Return the (K, D) standard deviations or Student-t scales."""
    matrices, factored = get_stored_matrices(kernel)
    if not factored:
        return np.sqrt(get_diagonals(matrices))
    return matrices if kernel.diagonal else np.hypot.reduce(matrices, axis=2)


def take_component(kernel: Components, k: int) -> Components:
    """Return component `k`, with weight 1."""
    matrices, factored = get_stored_matrices(kernel)
    df = None if kernel.df is None else kernel.df[k : k + 1]
    matrix = kernel if kernel.is_tied else matrices[k : k + 1]
    return Components(UNIT_WEIGHT, kernel.means[k : k + 1], matrix, df, None, factored)


def create_centered_component(kernel: Components, k: int) -> Components:
    """Return a zero-mean Gaussian with the covariance or shape matrix of component `k`."""
    origin = np.zeros((1, kernel.n_columns))
    return Components(UNIT_WEIGHT, origin, kernel.factors[k : k + 1], factored=True)


def stack_components(weights: Floats, kernels: Sequence[Components]) -> Components:
    """Stack single components, in the most compact representation that fits them all."""
    factored = any(get_stored_matrices(kernel)[1] for kernel in kernels)
    matrices = [kernel.factors if factored else kernel.covariances for kernel in kernels]
    if not all(kernel.diagonal for kernel in kernels):
        matrices = [to_dense(matrix) for matrix in matrices]
    df = None
    if any(kernel.df is not None for kernel in kernels):
        df = [np.inf if kernel.df is None else kernel.df[0] for kernel in kernels]
    means = np.concatenate([kernel.means for kernel in kernels])
    return Components(weights, means, np.concatenate(matrices), df, None, factored)


def to_canonical_form(kernel: Components, scalar: bool) -> Components:
    """Return `kernel` as a constructor would build it, so that saving and loading is exact."""
    flatten = scalar and not kernel.diagonal
    # An M-step writes a copy of a tied matrix for each component, and a constructor keeps one.
    has_copies = (
        kernel.n_components > 1
        and not (kernel.diagonal or kernel.is_tied)
        and kernel.log_determinants[0] == kernel.log_determinants[-1]
    )
    if not (flatten or has_copies or kernel.floored or kernel.log_weights is not None):
        return kernel
    matrices, factored = get_stored_matrices(kernel)
    matrices = matrices[:, 0] if flatten else matrices
    return Components(kernel.weights, kernel.means, matrices, kernel.df, None, factored)


def _compute_semidefinite_factors(roots: Floats) -> Floats:
    """Like `compute_triangular_factors`, but the rows of `roots` may be linearly dependent."""
    lengths = np.hypot.reduce(roots, axis=2, keepdims=True, initial=0)
    normalized_roots = roots / np.where(lengths > 0, lengths, 1)
    return np.asarray(
        lengths * [compute_semidefinite_factor(root @ root.T) for root in normalized_roots]
    )


def select_columns(kernel: Components, indices: list[int]) -> Components:
    """Return the marginal over the columns `indices`, in that order (Bishop 2.98)."""
    matrices, factored = get_stored_matrices(kernel)
    matrices = collapse_stack(matrices).take(indices, axis=1)
    if not kernel.diagonal and factored:
        matrices = (
            _compute_semidefinite_factors if is_singular(kernel) else compute_triangular_factors
        )(matrices)
    elif not kernel.diagonal:
        matrices = matrices.take(indices, axis=2)
    means = kernel.means.take(indices, axis=1)
    return _replace_parameters(kernel, means, matrices, factored)


def _replace_parameters(
    kernel: Components, means: Floats, matrices: Floats, factored: bool
) -> Components:
    if kernel.is_tied:
        matrices = np.broadcast_to(matrices, (len(means), *matrices.shape[1:]))
    return Components(kernel.weights, means, matrices, kernel.df, None, factored)


def apply_affine_map(kernel: Components, matrix: Floats, shift: Floats) -> Components:
    """Return the distribution of `matrix @ x + shift`; a scalar stands for its multiple of I."""
    factors = collapse_stack(kernel.factors)
    if matrix.ndim == 0:
        means, factors = matrix * kernel.means, abs(matrix) * factors
    else:
        means = kernel.means @ matrix.T
        roots = matrix * factors[:, None] if kernel.diagonal else matrix @ factors
        is_full_rank = len(matrix) <= kernel.n_columns and not is_singular(kernel)
        if is_full_rank:
            factors = compute_triangular_factors(roots)
            is_full_rank = (
                get_diagonals(factors) > _RANK_TOLERANCE * np.abs(roots).max(axis=2)
            ).all()
        if not is_full_rank:
            # Zero the entries that are only rounding error from cancellation.
            tolerance = _RANK_TOLERANCE * compute_scales(kernel)[: len(roots)] @ np.abs(matrix).T
            factors = _compute_semidefinite_factors(
                np.where(abs(roots) > tolerance[..., None], roots, 0)
            )
    return _replace_parameters(kernel, means + shift, factors, True)


def as_correlations(matrix: Floats) -> Floats:
    """Clip `matrix` to [-1, 1] and round its diagonal, to remove rounding error."""
    matrix = np.clip(matrix, -1, 1)
    np.fill_diagonal(matrix, matrix.diagonal().round())
    return matrix
