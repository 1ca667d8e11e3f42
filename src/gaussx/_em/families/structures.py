"""The one table of covariance structures."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from gaussx._core.arrays import Floats
from gaussx._core.moments import compute_outer_products, get_diagonals, to_dense
from gaussx._core.simd import GaussianMStep, Moments

CODES = (
    *("EII", "VII", "EEI", "VEI", "EVI", "VVI"),
    *("EEE", "VEE", "EVE", "VVE", "EEV", "VEV", "EVV", "VVV"),
)
"""Volume, shape and orientation, each Equal, Variable or the Identity (Celeux and Govaert 1995)."""

ALIASES = {"full": "VVV", "tied": "EEE", "diag": "VVI", "spherical": "VII"}
LOW_RANK = "low_rank"
"""Not a `Structure`: `_em/low_rank/` fits it."""
ONE_COLUMN_CODES = {"E": "EEE", "V": "VVV"}
_MATCH_TOLERANCE = 1e-4


@dataclass(frozen=True)
class Structure:
    code: str

    @classmethod
    def from_name(cls, name: Any, n_columns: int) -> "Structure":
        if isinstance(name, str):
            if name in ALIASES:
                return _BY_ALIAS[name]
            if name == LOW_RANK:
                raise ValueError(
                    "covariance_type='low_rank' supports fitting Gaussian components and using "
                    "the result, but not partial_fit, resampling or assigned parameters."
                )
            code = ALIASES.get(name.lower(), name.upper())
            if code in ONE_COLUMN_CODES and n_columns > 1:
                raise ValueError(
                    f"covariance_type={name!r} is for one column, but the data have {n_columns}. "
                    f"Use {ONE_COLUMN_CODES[code]!r}."
                )
            if (code := ONE_COLUMN_CODES.get(code, code)) in CODES:
                return cls(code)
        names = ", ".join(map(repr, (*ALIASES, LOW_RANK)))
        raise ValueError(
            f"covariance_type must be one of {names} or one of the codes "
            f"{', '.join(CODES)} (E or V for one column), not {name!r}."
        )

    @cached_property
    def diagonal(self) -> bool:
        return self.code[2] == "I"

    @cached_property
    def spherical(self) -> bool:
        return self.code[1] == "I"

    @cached_property
    def rotates(self) -> bool:
        """Whether the M-step must search for axes, which is slow with many columns."""
        return not self.diagonal and self.code[1] != self.code[2]

    @property
    def variable_volume(self) -> bool:
        return self.code[0] == "V"

    def count_parameters(self, n_components: int, n_columns: int) -> int:
        """Count the covariances' free parameters."""
        n_copies, code = {"I": 0, "E": 1, "V": n_components}, self.code
        return (
            n_copies[code[0]]
            + n_copies[code[1]] * (n_columns - 1)
            + n_copies[code[2]] * (n_columns * (n_columns - 1) // 2)
        )

    def matches_covariances(self, covariances: Floats) -> bool:
        """Return True if `covariances` have this structure, so that the M-step preserves them."""
        zeros = np.zeros(covariances.shape[1])
        if not self.diagonal:
            covariances = to_dense(covariances)
        variances = get_diagonals(covariances)
        if self.diagonal and np.count_nonzero(covariances) > variances.size:
            return False
        stack = variances if self.diagonal else covariances
        moments = Moments(np.ones(len(stack)), np.zeros(variances.shape), stack)
        estimated = (
            GaussianMStep(len(stack), self.code, zeros, zeros)
            .estimate_components(moments)
            .covariances
        )
        return bool(
            np.all(
                np.abs(estimated - stack)
                <= _MATCH_TOLERANCE * np.sqrt(compute_outer_products(variances, self.diagonal))
            )
        )

    def require_independent(self, subject: str, n_columns: int) -> None:
        """Refuse correlated columns, whose integral over a box has no closed form."""
        if n_columns > 1 and not self.diagonal:
            raise ValueError(
                f"{subject} supported for one column and for diagonal covariances, but X has "
                f"{n_columns} columns. Use covariance_type='diag' or 'spherical', or for a mixture "
                "any code that ends in I."
            )

    def get_min_rows(self, n_columns: int) -> float:
        """Return the rows that a component needs for its free part of the covariance.

        That is half a row more than could leave it singular.
        """
        volume, shape, orientation = tuple(self.code)
        if n_columns > 1 and (orientation == "V" or (shape, orientation) == ("V", "E")):
            return n_columns + 1.5
        return 2.5 if volume == "V" or (shape == "V" and n_columns > 1) else 0.5


_BY_ALIAS = {name: Structure(code) for name, code in ALIASES.items()}
