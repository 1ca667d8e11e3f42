"""Find columns that hold only numerical residue, as the unused dimensions of embeddings do.

A tiny variance alone may only be a choice of unit. The evidence is that nearly all of many columns
have one common scale, and so presumably one unit, and that the column is at its rounding error.
"""

import numpy as np

from gaussx._core.arrays import Floats, Reals
from gaussx._core.simd import kernels
from gaussx._data.tables import Names, describe_column

_MIN_COMMON_COLUMNS, _MIN_COMMON_FRACTION = 15, 0.75
"""The varying columns that must have the common scale, as a number and as a fraction."""
_MAX_COMMON_RATIO = 100
"""A variance has the common scale if it is within this factor of the median."""
_MAX_COLUMNS_SHOWN = 5


def describe_negligible_columns(variances: Floats, names: Names) -> list[str]:
    """Return a warning message if some columns are negligible, and otherwise no message."""
    if len(variances) <= _MIN_COMMON_COLUMNS:
        return []
    varying = np.sort(variances[variances > 0])
    if not len(varying) or varying[0] >= kernels.NEGLIGIBLE_VARIANCE_RATIO * varying[-1]:
        return []
    median = varying[len(varying) // 2]
    is_negligible = (variances > 0) & (variances < kernels.NEGLIGIBLE_VARIANCE_RATIO * median)
    is_common = (varying > median / _MAX_COMMON_RATIO) & (varying / _MAX_COMMON_RATIO < median)
    min_common = max(_MIN_COMMON_COLUMNS, _MIN_COMMON_FRACTION * len(varying))
    if not is_negligible.any() or is_common.sum() < min_common:
        return []
    return [
        f"X has a standard deviation of at most {variances[is_negligible].max() ** 0.5:.0e} in "
        f"{format_columns(is_negligible, names)}, against about {median**0.5:.0e} in most columns. "
        "Rounding errors in new rows will dominate their scores there. Drop such a column, or "
        "rescale it if it has a unit of its own."
    ]


def format_columns(mask: Reals, names: Names) -> str:
    columns = [describe_column(j, names) for j in np.flatnonzero(mask).tolist()]
    n_omitted = len(columns) - _MAX_COLUMNS_SHOWN
    return ", ".join(columns[:_MAX_COLUMNS_SHOWN]) + f" and {n_omitted} more" * (n_omitted > 0)
