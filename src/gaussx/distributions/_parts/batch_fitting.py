"""Maximum likelihood for a batch of Gaussians, a block of members at a time."""

import numpy as np

from gaussx._core.arrays import Floats, Reals
from gaussx._core.simd import Moments
from gaussx._em.families.constraints import Constraints
from gaussx._em.families.gaussian import GaussianFamily
from gaussx._em.families.structures import Structure
from gaussx.distributions._parts.factor_stacks import TriangularFactors, require_finite

_BLOCK_CELLS = 1 << 16
"""The values of X in one block, which stays in the CPU cache."""


def fit_members(
    values: Reals, shrinkage: float | None, ridge: float, ddof: float
) -> tuple[Floats, TriangularFactors]:
    """Return the means and the covariances' factors, for `values` of shape (N, ..., D)."""
    n_rows, shape, n_columns = len(values), values.shape[1:-1], values.shape[-1]
    if n_rows <= ddof:
        raise ValueError(f"X has {n_rows} row(s), which must be more than ddof={ddof:g}.")
    if n_rows <= n_columns and shrinkage == 0 and not ridge:
        raise ValueError(
            f"The covariances of X are singular: they need at least {n_columns + 1} rows, and X "
            f"has {n_rows}. Use more rows, shrinkage='auto' or reg_covar."
        )
    members = values.reshape(n_rows, -1, n_columns).swapaxes(0, 1)
    means, averaging = np.empty((len(members), n_columns)), np.full(n_rows, 1 / n_rows)

    @np.errstate(all="ignore")
    def compute_covariances(block: slice) -> Floats:
        # Subtracting a row first makes the variance of a constant column exactly zero.
        deviations = members[block].astype(np.float64, order="C")
        origins = deviations[:, :1].copy()
        deviations -= origins
        offsets = averaging @ deviations
        deviations -= offsets[:, None]
        means[block] = origins[:, 0] + offsets
        scatters = deviations.swapaxes(1, 2) @ deviations
        if shrinkage != 0:
            for scatter in scatters:
                scatter[:] = _shrink_scatter(scatter, n_rows, shrinkage)
        scatters /= n_rows - ddof
        scatters.reshape(len(scatters), -1)[:, :: n_columns + 1] += ridge
        return np.asarray(scatters)

    block_size = _BLOCK_CELLS // (n_columns * (n_rows + n_columns))
    try:
        factors = TriangularFactors(shape, n_columns, compute_covariances, "cov", block_size)
    except ValueError as error:
        require_finite(values, "X")
        raise ValueError(f"The fitted {error} Set or increase reg_covar.") from None
    return means.reshape(*shape, n_columns), factors


def _shrink_scatter(scatter: Floats, n_rows: int, shrinkage: float | None) -> Floats:
    """Shrink with the M-step of `Gaussian.fit`. A constant column keeps its zero variance."""
    if len(varying := np.flatnonzero(scatter.diagonal() > 0)) < len(scatter):
        if len(varying):
            cells = np.ix_(varying, varying)
            scatter[cells] = _shrink_scatter(scatter[cells], n_rows, shrinkage)
        return scatter
    zeros = np.zeros(len(scatter))
    moments = Moments(np.array([float(n_rows)]), zeros[None], scatter[None])
    family = GaussianFamily(
        1, Structure("VVV"), shrinkage=shrinkage, constraints=Constraints(zeros, zeros)
    )
    components = family.with_shrinkage(moments, 1).create_m_step().estimate_components(moments)
    return scatter if components.floored else components.covariances[0] * n_rows
