"""Project wide rows on the few directions that a search needs, without any D x D array."""

import numpy as np

from gaussx._core.arrays import Floats
from gaussx._core.scoring import map_rows
from gaussx._core.simd import Rows, kernels
from gaussx._data.rows import get_weights

N_PRINCIPAL_AXES = 16
"""These hold both the factors that columns have in common and the clusters that those hide."""
_POWER_ITERATIONS = 2
_MIN_RELATIVE_NORM = 1e-8


def project_on_subspace(rows: Rows, directions: Floats, seed: int) -> Floats:
    """Return centered `rows` in a basis of `directions` (M, D) and their first principal axes."""
    zeros, weights = np.zeros(rows.n_columns), get_weights(rows)[:, None]
    axes = np.random.default_rng(seed).normal(size=(N_PRINCIPAL_AXES, rows.n_columns))
    for _ in range(_POWER_ITERATIONS):
        scores = weights * map_rows(rows.values, zeros, axes, np.zeros(len(axes)))[0]
        sums = np.zeros((len(axes) + 1, rows.n_columns))
        kernels.add_cross_moments(rows, np.arange(rows.n_rows), zeros, scores, sums)
        axes = _compute_orthonormal_basis(sums[1:])
    axes = _compute_orthonormal_basis(np.vstack((directions, axes)))
    return map_rows(rows.values, zeros, axes, np.zeros(len(axes)))[0]


def _compute_orthonormal_basis(vectors: Floats) -> Floats:
    """Return an orthonormal basis of the rows' span, without directions that are rounding error."""
    norms = np.linalg.norm(vectors, axis=1, keepdims=True)
    vectors = vectors / np.where(norms > 0, norms, 1)
    variances, rotations = np.linalg.eigh(np.einsum("ad,bd->ab", vectors, vectors))
    is_spanned = variances > _MIN_RELATIVE_NORM * variances[-1]
    whitener = rotations[:, is_spanned] / np.sqrt(variances[is_spanned])
    return np.ascontiguousarray(np.einsum("ab,ad->bd", whitener, vectors))
