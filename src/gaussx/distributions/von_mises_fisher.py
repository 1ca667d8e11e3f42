"""The von Mises-Fisher distribution."""

import math
from collections.abc import Callable, Iterable
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from gaussx._core.arrays import Floats
from gaussx._core.checks import check_number
from gaussx._core.exceptions import DegenerateFitWarning, warn
from gaussx._core.simd import Rows, kernels
from gaussx._data.directions import (
    compute_squared_chords,
    map_direction_blocks,
    normalize_rows,
    require_directions,
    require_several_columns,
)
from gaussx._data.profile import profile_source
from gaussx._data.rows import get_weights
from gaussx._data.source_factory import open_source
from gaussx._data.sources import Source
from gaussx._data.tables import is_all_finite
from gaussx._em.families.von_mises_fisher import MAX_KAPPA, VonMisesFisherFamily
from gaussx.distributions._parts.angles import TWO_PI
from gaussx.distributions._parts.columns import Column, align_parameters, as_points
from gaussx.distributions.base import Distribution, State, make_read_only
from gaussx.distributions.von_mises import MIN_RESULTANT_LENGTH, compute_circular_std

_MIN_ACCURATE_COMPLEMENT = 1e-2
"""A smaller 1 - R has lost digits, so a second pass measures it from the mean direction."""
_UNIT_TOLERANCE = 1e-14
"""A mean whose length is this close to 1 is not rescaled, so that copies are exact."""


class VonMisesFisher(Distribution):
    """The von Mises-Fisher distribution of a direction, with density ``C exp(kappa mean @ x)``.

    Points are scaled to unit length, and a zero row is an error. Densities are per unit of the
    sphere's surface area.

    Parameters
    ----------
    mean : array-like of shape (D,)
        The mean direction, of any nonzero length. D is at least 2.
    kappa : float
        The concentration, up to 1e20; 0 gives the uniform distribution.
    names : sequence, optional
        The columns' labels; by default those of `mean`.

    Examples
    --------
    >>> VonMisesFisher([3, 0, 4], 10).mean
    array([0.6, 0. , 0.8])
    """

    mean: Floats
    """The mean direction, a unit vector."""
    kappa: float

    def __init__(
        self, mean: ArrayLike, kappa: float, *, names: Iterable[Column] | None = None
    ) -> None:
        direction, _, labels = align_parameters(("mean", mean), ("kappa", 0.0), names)
        if direction.size < 2 or not direction.any():
            raise ValueError(f"mean must be a nonzero vector of at least 2 numbers, not {mean!r}.")
        if check_number(kappa, "kappa", minimum=0) > MAX_KAPPA:
            raise ValueError(f"kappa must be at most {MAX_KAPPA:g}, not {kappa!r}.")
        if abs(math.hypot(*direction.tolist()) - 1) > _UNIT_TOLERANCE:
            direction = normalize_rows(direction[None])[0]
        vars(self).update(
            mean=make_read_only(direction),
            kappa=float(kappa),
            event_shape=direction.shape,
            names=labels,
        )

    @classmethod
    def fit(cls, X: Any, sample_weight: Any = None) -> Self:
        """Fit by maximum likelihood.

        Parameters
        ----------
        X : array-like of shape (N, D), a re-iterable of chunks, or a Dask collection
            The directions, as finite rows of any nonzero length.
        sample_weight : array-like of shape (N,), optional
            How many times each row counts.

        Warns
        -----
        DegenerateFitWarning
            If the resultant length is zero, so that the mean direction is undefined.
        """
        source = open_source(X, sample_weight)
        family, n_columns = VonMisesFisherFamily(1), source.n_columns
        family.require_supported(source.imprecision, n_columns)
        require_several_columns(n_columns)
        try:
            mean = _average_over_rows(source, _sum_directions)
        except ValueError:
            require_directions(source)
            raise
        if not is_all_finite(mean):
            profile_source(source, missing_unsupported_by=family.missing_unsupported_by)
        if (resultant := math.sqrt(mean @ mean)) < MIN_RESULTANT_LENGTH:
            warn(
                f"The rows of X have a resultant length of {resultant:.1g}, so their mean "
                "direction is undefined. The fit has kappa=0, and an arbitrary mean.",
                DegenerateFitWarning,
            )
            return cls(np.eye(1, n_columns)[0], 0, names=source.names)
        if (complement := 1 - resultant) < _MIN_ACCURATE_COMPLEMENT:
            complement = _average_over_rows(source, partial(_sum_versines, mean / resultant))
        variance = complement * (1 + resultant)
        kappa = kernels.solve_spherical_concentration(resultant, variance, n_columns)
        if kappa > MAX_KAPPA:
            raise ValueError("The rows of X all have one direction, so kappa would be infinite.")
        return cls(mean, kappa, names=source.names)

    @property
    def mode(self) -> Floats:
        """The direction of highest density."""
        return self.mean

    @property
    def resultant_length(self) -> float:
        """The length of the expected unit vector, which is `mean` times this."""
        return kernels.compute_spherical_resultant(self.kappa, len(self.mean))[0]

    @property
    def var(self) -> float:
        """The spherical variance, 1 - `resultant_length`."""
        return kernels.compute_spherical_resultant(self.kappa, len(self.mean))[1]

    @property
    def std(self) -> float:
        """The angular standard deviation in radians, sqrt(-2 log `resultant_length`)."""
        return compute_circular_std(self.resultant_length, self.var, TWO_PI)

    def entropy(self) -> float:
        """Return the differential entropy in nats."""
        return self.kappa * self.var - self._log_peak

    @cached_property
    def _log_peak(self) -> float:
        return kernels.compute_spherical_log_peak(self.kappa, len(self.mean))

    def logpdf(self, x: ArrayLike) -> Floats:
        """Return the log density of the direction of each point in `x`, of shape (..., D)."""
        points = as_points(x, self.event_shape, self.names)
        rows = points.reshape(-1, len(self.mean))
        # The chord keeps its relative accuracy near the mean, where 1 - cosine does not.
        out = compute_squared_chords(rows, self.mean, "x")
        out *= -self.kappa / 2
        out += self._log_peak
        if math.isnan(out.max(initial=0)):
            out[np.isnan(out) & ~np.isnan(rows).any(axis=1)] = -np.inf
        return out.reshape(points.shape[:-1])[()]

    def _compute_gradient(self, points: Floats) -> Floats:
        directions = normalize_rows(points, "x")
        chords, lengths = self.mean - directions, np.einsum("ij,ij->i", points, directions)
        tangents = chords - directions * np.einsum("ij,ij->i", chords, directions)[:, None]
        return np.asarray(tangents * (self.kappa / lengths[:, None]))

    def _sample(self, n: int, rng: "np.random.Generator") -> Floats:
        out = np.empty((n, len(self.mean)))
        return kernels.draw_von_mises_fisher(rng, self.mean, self.kappa, out)

    def _get_state(self) -> State:
        return {"mean": self.mean, "kappa": self.kappa, "names": self.names}


def _average_over_rows(source: Source, compute_sum: Callable[[Rows], Any]) -> Any:
    """Add up the weighted sums of the blocks of `source`, and divide by the total weight."""
    parts = list(source.map(lambda rows, _: (compute_sum(rows), get_weights(rows).sum())))
    with np.errstate(invalid="ignore"):
        return sum(part[0] for part in parts) / np.float64(sum(part[1] for part in parts))


def _sum_directions(rows: Rows) -> Any:
    weights = get_weights(rows)
    return sum(map_direction_blocks(lambda units, block: weights[block] @ units, rows.values, "X"))


def _sum_versines(direction: Floats, rows: Rows) -> Any:
    return get_weights(rows) @ compute_squared_chords(rows.values, direction, "X") / 2
