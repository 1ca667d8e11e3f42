"""The modes and decision boundaries of a univariate mixture."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gaussx._core.arrays import Floats, Reals
from gaussx.distributions._parts.angles import wrap_angle
from gaussx.distributions.uniform import Uniform

_CENTRAL_OFFSETS = np.sinh(np.linspace(0, 4.5, 46))
_OFFSETS = np.concatenate([_CENTRAL_OFFSETS, np.geomspace(60, 1e15, 40)])
_Z_SCORES = np.concatenate([-_OFFSETS[:0:-1], _OFFSETS])
"""Grid offsets from each component's mode, in units of its scale."""
_SUBDIVISIONS = np.linspace(0, 1, 65)
_FINE_ITERATIONS, _COARSE_ITERATIONS = 10, 4
"""Each iteration narrows a bracket 64 times, so ten reach machine precision."""
_MAX_GRID_REFINEMENTS = 3
_RELATIVE_TOLERANCE = 1e-13


class UnivariateSearch:
    """Finds modes and boundaries of weighted components on the real line or on a circle.

    A grid that resolves every component brackets the sign changes. Two changes within one cell have
    an extremum between them, so the extrema are located first and added to the grid.
    """

    def __init__(self, active_components: Sequence[tuple[float, Any]]) -> None:
        self.log_weights = np.log([[weight] for weight, _ in active_components])
        self.components = [component for _, component in active_components]
        self.period: float | None = getattr(self.components[0], "period", None)
        self.signed = bool(self.period) and any(component.mode < 0 for component in self.components)
        # A change just below the start of a support is reported at that start.
        self.support_starts = [
            0.0,
            *(component.lower for component in self.components if isinstance(component, Uniform)),
        ]
        grid = np.concatenate(
            [component._create_grid_points(_Z_SCORES) for component in self.components]
        )
        self.grid = self._merge_points(grid[np.isfinite(grid)])

    def find_modes(self) -> Floats:
        """Return the local maxima of the density, in any order."""
        point_modes = self._merge_points(
            np.array(
                [component.mode for component in self.components if component._is_degenerate_peak]
            )
        )
        discontinuous_modes = [
            component.mode for component in self.components if component._is_discontinuous_at_mode
        ]

        def is_increasing(x: Floats) -> Reals:
            return np.asarray(self._compute_derivatives(x)[0] > 0)

        inflections = self._find_label_changes(
            lambda x: self._compute_derivatives(x)[1] > 0, self._refine_grid(), _COARSE_ITERATIONS
        )[0]
        grid = self._merge_points(self.grid, inflections)
        slopes, _, magnitudes = self._compute_derivatives(grid)
        # The slope is NaN at a gamma's pole, but the point must stay to close the bracket below it.
        is_significant = (np.abs(slopes) > _RELATIVE_TOLERANCE * magnitudes) | (
            grid == 0
        ) & np.isnan(slopes)
        points, was_increasing = self._find_label_changes(
            is_increasing, grid[is_significant], _FINE_ITERATIONS
        )
        points = self._merge_points(points[was_increasing])
        if discontinuous_modes and (slopes[is_significant & (grid > 0)][:1] < 0).all():
            point_modes = np.union1d(point_modes, discontinuous_modes)
        for mode in point_modes:
            points = points[np.abs(points - mode) > 8 * np.spacing(self.period or abs(mode))]
        modes = np.union1d(points, point_modes)
        # A uniform density has no strict maximum, so return the first component's `mode`.
        return modes if len(modes) else np.array([self.components[0].mode])

    def find_boundaries(self) -> Floats:
        """Return the points at which the most probable component changes, in ascending order."""
        # Keep one of each set of identical components, since they have no boundary.
        distinct_indices = list(
            {row.tobytes(): k for k, row in enumerate(self._compute_log_joint(self.grid))}.values()
        )
        if len(distinct_indices) < 2:
            return np.empty(0)
        codes = np.sqrt(np.arange(len(self.components)) + np.pi)[:, None]

        def encode_slope_order(x: Floats) -> Reals:
            """Encode the most probable component and those with a larger slope as one number."""
            slopes = np.array(
                [component._compute_logpdf_derivatives(x)[0] for component in self.components]
            )
            best_indices = self._compute_log_joint(x).argmax(axis=0)
            has_larger_slope = slopes > slopes[best_indices, np.arange(len(x))]
            return np.asarray(best_indices + (codes * has_larger_slope).sum(axis=0))

        grid = self._merge_points(
            self.grid,
            self._find_label_changes(encode_slope_order, self.grid, _COARSE_ITERATIONS)[0],
        )
        second_best, best = np.sort(self._compute_log_joint(grid)[distinct_indices], axis=0)[-2:]
        is_significant = (best - second_best > _RELATIVE_TOLERANCE * (1 + np.abs(best))) | (
            best == np.inf
        )
        points, _ = self._find_label_changes(
            lambda x: self._compute_log_joint(x)[distinct_indices].argmax(axis=0),
            grid[is_significant],
            _FINE_ITERATIONS,
        )
        return self._merge_points(points)

    def _refine_grid(self) -> Floats:
        """Refine the grid where the curvature nearly vanishes, as where one mode splits in two."""
        grid = self.grid
        if self.period:
            grid = np.concatenate([grid[-1:] - self.period, grid, grid[:1] + self.period])
        for _ in range(_MAX_GRID_REFINEMENTS):
            magnitudes = np.abs(curvatures := self._compute_derivatives(grid)[1])
            neighbor_ratios = (
                np.array([curvatures[:-2], curvatures[2:]])
                * np.sign(curvatures[1:-1])
                / magnitudes[1:-1]
            )
            local_minima = np.flatnonzero(
                (neighbor_ratios.min(axis=0) >= 1) & (neighbor_ratios.max(axis=0) > 1.5)
            )
            if not len(local_minima):
                break
            grid = np.union1d(
                grid, np.linspace(grid[local_minima], grid[local_minima + 2], len(_SUBDIVISIONS))
            )
        return self._merge_points(grid)

    def _compute_log_joint(self, x: Floats) -> Floats:
        return np.asarray(self.log_weights + [component.logpdf(x) for component in self.components])

    def _compute_derivatives(self, x: Floats) -> tuple[Floats, Floats, Floats]:
        """Return the log density's first two derivatives, and the first's sum of absolute terms."""
        log_joint = self._compute_log_joint(x)
        responsibilities = np.exp(log_joint - log_joint.max(axis=0))
        responsibilities /= responsibilities.sum(axis=0)
        derivatives = np.array(
            [component._compute_logpdf_derivatives(x) for component in self.components]
        ).swapaxes(0, 1)
        first_derivatives, second_derivatives = np.where(responsibilities > 0, derivatives, 0)
        slopes = (responsibilities * first_derivatives).sum(axis=0)
        curvatures = (
            responsibilities * (second_derivatives + (first_derivatives - slopes) ** 2)
        ).sum(axis=0)
        return slopes, curvatures, (responsibilities * np.abs(first_derivatives)).sum(axis=0)

    def _merge_points(self, *groups: Floats) -> Floats:
        points = np.concatenate(groups)
        if self.period:
            points = np.array([wrap_angle(x, self.period, self.signed) for x in points.tolist()])
        return np.unique(points)

    def _find_label_changes(
        self, get_labels: Callable[[Floats], Reals], grid: Floats, n_iterations: int
    ) -> tuple[Floats, Reals]:
        """Return the points at which `get_labels` changes value, and the label before each."""
        if not len(grid):
            return grid, np.empty(0, bool)
        labels = get_labels(grid)
        if self.period:
            grid, labels = np.append(grid, grid[0] + self.period), np.append(labels, labels[0])
        cells = np.flatnonzero(labels[1:] != labels[:-1])
        low = grid[cells]
        end = grid[cells + 1]
        labels_before = labels[cells]
        end_labels = labels[cells + 1]
        points, previous_labels = [grid[:0]], [labels[:0]]
        # A third label may lie between those at the ends of a cell.
        for _ in range(len(self.components) + 2):
            if not len(low):
                break
            low, high, labels_after = _find_first_change(
                get_labels, low, end, labels_before, end_labels, n_iterations
            )
            points.append(
                np.where(np.equal.outer(self.support_starts, high).any(axis=0), high + 0.0, low)
            )
            previous_labels.append(labels_before)
            low, end, labels_before, end_labels = (
                values[labels_after != end_labels]
                for values in (high, end, labels_after, end_labels)
            )
        return np.concatenate(points), np.concatenate(previous_labels)


def _find_first_change(
    get_labels: Callable[[Floats], Reals],
    low: Floats,
    high: Floats,
    labels_before: Reals,
    labels_after: Reals,
    n_iterations: int,
) -> tuple[Floats, Floats, Reals]:
    """Narrow each bracket to its first change of label; also return the label after that."""
    rows = np.arange(len(low))
    for _ in range(n_iterations):
        points = low[:, None] + (high - low)[:, None] * _SUBDIVISIONS
        labels = get_labels(points.ravel()).reshape(points.shape)
        points[:, -1], labels[:, 0], labels[:, -1] = high, labels_before, labels_after
        change_indices = (labels != labels_before[:, None]).argmax(axis=1)
        low = points[rows, change_indices - 1]
        high = points[rows, change_indices]
        labels_after = labels[rows, change_indices]
    return low, high, labels_after
