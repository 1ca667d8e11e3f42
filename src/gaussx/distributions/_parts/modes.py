"""The modes of a mixture in several columns.

Every stationary point is a precision-weighted mean of the components' centers (Ray and Lindsay
2005). The search starts from many such means, since there can be more modes than components.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from gaussx._core.arrays import Floats, Reals
from gaussx._core.memory import require_memory
from gaussx._core.moments import to_dense
from gaussx.distributions._parts.angles import TWO_PI, wrap_angle

_PAIR_FRACTIONS = (0.03, 0.25, 0.5, 0.75, 0.97)
_RANDOM_STARTS_PER_COMPONENT = 20
_MAX_LOG_JOINT_GAP = 20
"""A pair this far below another component, at its own start, is left to the other starts."""
_N_EM_STEPS, _MAX_NEWTON_STEPS = 4, 200
_BLOCK_CELLS = 1 << 19
_STEP_TOLERANCE, _DUPLICATE_TOLERANCE, _MAX_STEP_LENGTH = 1e-7, 1e-3, 0.5
"""Lengths, in the local standard deviations of the components."""
_MIN_CURVATURE = 1e-9
"""A curvature below this fraction of the components' curvature is treated as zero."""


class LogDensityObjective(ABC):
    """A mixture's log density as an objective to maximize. Points have shape (S, D)."""

    def __init__(self, active_components: Sequence[tuple[float, Any]]) -> None:
        self.log_weights = np.log([weight for weight, _ in active_components])
        self.components = [component for _, component in active_components]
        self.centers = np.array([component.mode for component in self.components])
        n_components, n_columns = self.centers.shape
        require_memory(
            n_components * n_columns**2, "The search for modes", "Take a marginal first."
        )
        self.block_size = max(_BLOCK_CELLS // (n_columns * (n_columns + n_components)), 1)

    @abstractmethod
    def average_centers(self, responsibilities: Floats) -> Floats:
        """Return the precision-weighted mean center for each row of `responsibilities`."""

    @abstractmethod
    def compute_derivatives(
        self, x: Floats, responsibilities: Floats
    ) -> tuple[Floats, Floats, Floats]:
        """Return the components' gradients, their mean Hessian, and a bound on its negative."""

    def compute_offsets(self, x: Floats, origin: Floats) -> Floats:
        return x - origin

    def wrap_values(self, x: Floats) -> Floats:
        return x

    def find_modes(self) -> Floats:
        """Return the local maxima that the ascents reach, in any order."""
        x = self._create_starts()
        for _ in range(_N_EM_STEPS):
            x = self._apply_in_blocks(self._take_em_step, self._drop_duplicates(x))
        x, modes = self._apply_in_blocks(self._find_local_maxima, self._drop_duplicates(x)), []
        while len(x):
            modes.append(x[0])
            offsets = self.compute_offsets(x[1:], x[0])
            metric = self._compute_local_model(x[:1])[2][0]
            x = x[1:][((offsets @ metric) * offsets).sum(axis=1) > _DUPLICATE_TOLERANCE**2]
        return self.wrap_values(np.array(modes))

    def _create_starts(self) -> Floats:
        """Average the centers with one-hot, pairwise, sparse seeded random and uniform weights."""
        n_components = len(self.components)
        random_weights = np.random.default_rng(0).dirichlet(
            np.full(n_components, 2 / n_components), _RANDOM_STARTS_PER_COMPONENT * n_components
        )
        weights = np.vstack(
            [np.eye(n_components), random_weights, [1 / n_components] * n_components]
        )
        starts = [self._apply_in_blocks(self.average_centers, weights)]
        pairs = np.transpose(np.triu_indices(n_components, 1))
        for fraction in _PAIR_FRACTIONS if len(pairs) else ():
            starts.append(self._apply_in_blocks(partial(self._average_pairs, fraction), pairs))
        return np.concatenate(starts)

    def _average_pairs(self, fraction: float, pairs: Reals) -> Floats:
        """Return the pairs' mean centers, except where other components hide any mode of theirs."""
        weights = np.zeros((len(pairs), len(self.components)))
        np.put_along_axis(weights, pairs, [fraction, 1 - fraction], axis=1)
        x = self.average_centers(weights)
        log_joint = self._compute_log_joint(x)
        pair_maxima = np.take_along_axis(log_joint, pairs, axis=1).max(axis=1)
        return np.asarray(x[pair_maxima > log_joint.max(axis=1) - _MAX_LOG_JOINT_GAP])

    def _apply_in_blocks(self, function: Callable[[Floats], Floats], rows: Reals) -> Floats:
        starts = range(0, len(rows), self.block_size)
        return np.concatenate([function(rows[start : start + self.block_size]) for start in starts])

    def _compute_log_joint(self, x: Floats) -> Floats:
        return np.asarray(
            np.transpose([component.logpdf(x) for component in self.components]) + self.log_weights
        )

    def _drop_duplicates(self, x: Floats) -> Floats:
        """Keep one of each set of points with equal log joints, which reach the same mode."""
        hashes = self._apply_in_blocks(self._hash_log_joints, x)
        return x[np.sort(np.unique(hashes, return_index=True)[1])]

    def _hash_log_joints(self, x: Floats) -> Floats:
        return np.array([hash(row.tobytes()) for row in self._compute_log_joint(x).round(4)])

    def _compute_local_model(self, x: Floats) -> tuple[Floats, Floats, Floats]:
        """Return the gradient, the Hessian, and the metric in which a gradient step ascends."""
        log_joint = self._compute_log_joint(x)
        responsibilities = np.exp(log_joint - log_joint.max(axis=1, keepdims=True))
        responsibilities /= responsibilities.sum(axis=1, keepdims=True)
        slopes, hessian, metric = self.compute_derivatives(x, responsibilities)
        gradient = np.einsum("sk,skd->sd", responsibilities, slopes)
        return (
            gradient,
            hessian + _compute_scatter(responsibilities, slopes - gradient[:, None]),
            metric,
        )

    def _take_em_step(self, x: Floats) -> Floats:
        """Take an EM step, which never decreases the density (Carreira-Perpiñán 2000)."""
        gradient, _, metric = self._compute_local_model(x)
        return np.asarray(x + np.linalg.solve(metric, gradient[..., None])[..., 0])

    def _find_local_maxima(self, x: Floats) -> Floats:
        """Iterate the better of a Newton and an EM step to convergence, and drop saddle points."""
        x, active, is_maximum = x.copy(), np.arange(len(x)), np.zeros(len(x), bool)
        for _ in range(_MAX_NEWTON_STEPS):
            current = x[active]
            gradient, hessian, metric = self._compute_local_model(current)
            whitener = np.linalg.inv(np.linalg.cholesky(metric))
            curvatures, axes = np.linalg.eigh(-whitener @ hessian @ whitener.mT)
            axes = whitener.mT @ axes
            slopes = np.einsum("sd,sde->se", gradient, axes)
            steps = slopes / np.maximum(np.abs(curvatures), _MIN_CURVATURE)
            lengths = np.linalg.norm(steps, axis=1)
            steps /= np.maximum(lengths / _MAX_STEP_LENGTH, 1)[:, None]
            em_points, newton_points = (
                current + np.einsum("sde,se->sd", axes, s) for s in (slopes, steps)
            )
            em_scores, newton_scores = (
                np.logaddexp.reduce(self._compute_log_joint(y), axis=1)
                for y in (em_points, newton_points)
            )
            x[active] = np.where(
                (newton_scores >= em_scores - 1e-14 * (1 + abs(em_scores)))[:, None],
                newton_points,
                em_points,
            )
            stalled = (np.abs(newton_points - current) <= 2 * np.spacing(np.abs(current))).all(
                axis=1
            )
            is_maximum[active] = (curvatures[:, 0] > -_MIN_CURVATURE) & (
                stalled | (lengths < _DUPLICATE_TOLERANCE)
            )
            if not len(active := active[~stalled & (lengths > _STEP_TOLERANCE)]):
                break
        return x[is_maximum]


class EllipticalObjective(LogDensityObjective):
    """Gaussian and Student-t components."""

    def __init__(self, active_components: Sequence[tuple[float, Any]]) -> None:
        super().__init__(active_components)
        self.precisions = np.array(
            [to_dense(component._regular_kernel.precisions)[0] for component in self.components]
        )
        self.inverse_df = np.array([1 / (component._df or np.inf) for component in self.components])

    def _compute_gaussian_gradients(self, x: Floats) -> Floats:
        return np.asarray(((self.centers[:, None] - x) @ self.precisions).swapaxes(0, 1))

    def average_centers(self, responsibilities: Floats) -> Floats:
        origins = self.centers[responsibilities.argmax(axis=1)]
        mean_gradient = np.einsum(
            "sk,skd->sd", responsibilities, self._compute_gaussian_gradients(origins)
        )[..., None]
        metric = np.tensordot(responsibilities, self.precisions, 1)
        return np.asarray(origins + np.linalg.solve(metric, mean_gradient)[..., 0])

    def compute_derivatives(
        self, x: Floats, responsibilities: Floats
    ) -> tuple[Floats, Floats, Floats]:
        gaussian_gradients = self._compute_gaussian_gradients(x)
        max_scale = 1 + x.shape[1] * self.inverse_df
        distances = (gaussian_gradients * (self.centers - x[:, None])).sum(axis=2)
        scales = max_scale / (1 + distances * self.inverse_df)
        slopes = gaussian_gradients * scales[..., None]
        metric = np.tensordot(responsibilities * scales, self.precisions, 1)
        return (
            slopes,
            _compute_scatter(responsibilities * 2 * self.inverse_df / max_scale, slopes) - metric,
            metric,
        )


class TorusObjective(LogDensityObjective):
    """Products of von Mises distributions."""

    def __init__(self, active_components: Sequence[tuple[float, Any]]) -> None:
        super().__init__(active_components)
        self.periods = np.array([factor.period for factor in self.components[0].factors])
        self.radians_per_unit = TWO_PI / self.periods
        self.kappas = np.array([component.kappa for component in self.components])

    def average_centers(self, responsibilities: Floats) -> Floats:
        resultants = responsibilities @ (
            self.kappas * np.exp(1j * self.radians_per_unit * self.centers)
        )
        return np.asarray(np.angle(resultants) / self.radians_per_unit)

    def compute_derivatives(
        self, x: Floats, responsibilities: Floats
    ) -> tuple[Floats, Floats, Floats]:
        angles = self.radians_per_unit * self.compute_offsets(self.centers, x[:, None])
        curvatures = np.einsum("sk,skd->sd", responsibilities, self.kappas * np.cos(angles))
        # The floor keeps the metric positive definite if every kappa of a column is 0.
        bound = np.maximum(responsibilities @ self.kappas, 1e-100)
        unit = np.diag(self.radians_per_unit**2)
        slopes = self.kappas * self.radians_per_unit * np.sin(angles)
        return slopes, -curvatures[..., None] * unit, bound[..., None] * unit

    def compute_offsets(self, x: Floats, origin: Floats) -> Floats:
        return np.asarray(x - origin - self.periods * np.rint((x - origin) / self.periods))

    def wrap_values(self, x: Floats) -> Floats:
        return np.asarray(np.vectorize(wrap_angle)(x, self.periods, self.centers.min(axis=0) < 0))


def _compute_scatter(weights: Floats, vectors: Floats) -> Floats:
    return np.asarray((vectors * weights[..., None]).mT @ vectors)
