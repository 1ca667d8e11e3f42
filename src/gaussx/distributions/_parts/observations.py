"""A vector of scalar observations, with weights."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gaussx._core.arrays import Floats
from gaussx._data.alignment import align_rows
from gaussx._data.tables import as_reals, as_weights, check_finite


def read_observations(x: ArrayLike, sample_weight: Any, name: str) -> tuple[Floats, Floats]:
    """Return the values and their weights, without those that are missing or have no weight."""
    values = as_reals(x, name)
    if values.size == 0 or values.shape not in ((values.size,), (values.size, 1)):
        raise ValueError(
            f"{name} must be a vector of at least one value, not of shape {values.shape}."
        )
    weights = as_weights(
        1.0 if sample_weight is None else align_rows(sample_weight, x), len(values)
    )
    assert weights is not None
    values = values.astype(np.float64, copy=False).ravel()
    if check_finite(values[:, None], name) or not weights.all():
        if not (is_observed := ~np.isnan(values) & (weights > 0)).any():
            raise ValueError(f"Every value in {name} is missing or has no weight.")
        return values[is_observed], weights[is_observed]
    return values, weights
