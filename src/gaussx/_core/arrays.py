"""Type aliases for arrays."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Reals = NDArray[Any]
"""Any dtype that the kernels read without a copy."""
