"""Responsibilities of a `Mixture`, without an estimator, for rows with errors or intervals."""

import numpy as np

from gaussx._core.arrays import Reals
from gaussx._core.scoring import Output, score_rows
from gaussx._core.simd import Rows
from gaussx._em.families.population import with_weights
from gaussx.distributions import Gaussian, Mixture, Uniform


def is_gaussian(mixture: Mixture) -> bool:
    """Return True if all components are Gaussian, except for an optional last `Uniform`."""
    *others, last = mixture.components
    components = others if others and isinstance(last, Uniform) else mixture.components
    return all(isinstance(component, Gaussian) for component in components)


def compute_responsibilities(mixture: Mixture, rows: Rows) -> Reals:
    """Return the responsibilities given each row's observed columns, errors and intervals."""
    if not (rows.imprecise and rows.n_rows):
        values = rows.values if mixture.event_shape else rows.values[:, 0]
        return mixture.responsibilities(values, marginalize=True)
    if len(mixture.weights) == 1:
        return np.ones((rows.n_rows, 1))
    if not is_gaussian(mixture):
        raise ValueError("model must have Gaussian components if X is Intervals.")
    if isinstance(last := mixture.components[-1], Uniform):
        box, weights = np.reshape([last.lower, last.upper], (2, -1)), mixture.weights
        foreground = mixture._operations.foreground._kernel  # type: ignore[attr-defined]
        kernel = with_weights(foreground, weights[:-1], None, weights[-1], box)
    else:
        kernel = mixture._kernel
    if rows.bounds is not None and rows.n_columns > 1 and not kernel.diagonal:
        raise ValueError("model must have diagonal covariances if X is Intervals.")
    rows = rows.replace(missing=bool(np.isnan(rows.values).any()))
    return score_rows(kernel, rows, Output.RESPONSIBILITIES)
