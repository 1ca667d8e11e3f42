"""Conversion of angles to unit vectors, which the Gaussian kernels can process."""

import numpy as np

from gaussx._core.arrays import Floats, Reals
from gaussx._core.simd import Rows, kernels
from gaussx._core.threads import map_blocks

SECONDS_PER_ANGLE = 3e-9
"""Estimated single-thread time to convert one angle."""


def to_unit_vectors(angles: Reals, period: float, origin: float = 0.0) -> Floats:
    """Map a column of angles, measured from `origin`, to rows of cosine and sine."""
    rows, out = Rows(angles), np.empty((len(angles), 2))
    map_blocks(
        lambda start, stop: kernels.write_unit_vectors(
            rows, start, stop, origin, period, out[start:stop]
        ),
        len(angles),
        SECONDS_PER_ANGLE,
    )
    return out
