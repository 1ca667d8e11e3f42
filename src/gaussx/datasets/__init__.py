"""Small data sets for examples."""

from pathlib import Path
from typing import Any, Literal, overload

import numpy as np

from gaussx._core.arrays import Floats

__all__ = ["faithful"]


@overload
def faithful(*, as_frame: Literal[False] = False) -> Floats: ...
@overload
def faithful(*, as_frame: bool) -> Any: ...
def faithful(*, as_frame: bool = False) -> Any:
    """Load 272 eruptions of the Old Faithful geyser.

    Parameters
    ----------
    as_frame : bool, default False
        Return a pandas data frame, whose columns are named "eruptions" and "waiting".

    Returns
    -------
    ndarray or pandas.DataFrame of shape (272, 2)
        Each eruption's duration and the waiting time until the next one, both in minutes.

    References
    ----------
    A. Azzalini and A. W. Bowman (1990), A look at some data on the Old Faithful geyser, *Applied
    Statistics* 39, 357-365. W. Härdle (1991), *Smoothing Techniques with Implementation in S*.
    """
    values = np.loadtxt(Path(__file__).with_name("faithful.csv"), delimiter=",", skiprows=1)
    if not as_frame:
        return values
    import pandas

    return pandas.DataFrame(values, columns=["eruptions", "waiting"])
