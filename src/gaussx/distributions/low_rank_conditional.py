"""The conditional distributions of a low-rank model, which need no D x D array."""

import operator
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from gaussx._core.arrays import Floats, Reals
from gaussx._core.checks import check_integer
from gaussx._core.low_rank import FactorPosteriors, LowRankComponents, reduce_log_joints
from gaussx._core.memory import require_memory
from gaussx._core.randomness import Seed, as_generator, draw_standard_normal
from gaussx._core.scoring import Output
from gaussx._data.tables import Names
from gaussx.distributions._parts.columns import Column, find_columns, select_names
from gaussx.distributions._parts.draws import draw_labels
from gaussx.distributions._parts.row_mixtures import RowMixtures, require_one_column
from gaussx.distributions.base import make_read_only
from gaussx.distributions.conditional import ConditionalBatch


class LowRankConditionalBatch(ConditionalBatch[Any]):
    """The columns of `outputs`, given `values` of the columns of `inputs`.

    The two are marginals of one model, and are independent given the component and its factors.
    """

    _inputs: LowRankComponents
    _outputs: LowRankComponents
    _values: Reals
    _wrap_model: Callable[[LowRankComponents, Names], Any]

    def __init__(
        self,
        inputs: LowRankComponents,
        outputs: LowRankComponents,
        values: Reals,
        names: Names,
        wrap_model: Callable[[LowRankComponents, Names], Any],
    ) -> None:
        vars(self).update(
            _inputs=inputs, _outputs=outputs, _values=values, names=names, _wrap_model=wrap_model
        )

    def __len__(self) -> int:
        return len(self._values)

    def __getitem__(self, row: int) -> Any:
        factors = self._inputs.infer_factors(self._values[operator.index(row), None])
        model = LowRankComponents(
            reduce_log_joints(factors.log_joints, Output.RESPONSIBILITIES)[0],
            self._compute_locations(factors)[0],
            self._outputs.loadings @ np.linalg.cholesky(factors.covariances[0]),
            self._outputs.noise_variances,
        )
        return self._wrap_model(model, self.names)

    @property
    def _n_columns(self) -> int:
        return int(self._outputs.means.shape[1])

    def _map_factors(self, function: Callable[[FactorPosteriors], Floats]) -> Floats:
        """Apply `function` by blocks, since each incomplete row has covariances of its own."""

        def map_block(block: Reals) -> Floats:
            result = function(self._inputs.infer_factors(block))
            return np.broadcast_to(result, (len(block), *result.shape[1:]))

        return self._inputs.map_blocks(map_block, self._values)

    def _compute_locations(self, factors: FactorPosteriors) -> Floats:
        shifts = factors.means.swapaxes(0, 1) @ self._outputs.loadings.swapaxes(1, 2)
        return np.asarray(self._outputs.means + shifts.swapaxes(0, 1))

    @cached_property
    def weights(self) -> Floats:
        """The components' probabilities, of shape (N, K)."""
        return make_read_only(self._inputs.score_rows(self._values, Output.RESPONSIBILITIES))

    def _compute_means(self) -> Floats:
        return self._map_factors(
            lambda factors: np.einsum(
                "nk,nkm->nm",
                reduce_log_joints(factors.log_joints, Output.RESPONSIBILITIES),
                self._compute_locations(factors),
            )
        )

    def _get_component_means(self) -> Floats:
        return self._map_factors(self._compute_locations)

    def _get_component_variances(self) -> Floats:
        loadings, noise = self._outputs.loadings, self._outputs.noise_variances
        return self._map_factors(lambda f: (loadings @ f.covariances * loadings).sum(3) + noise)

    def _get_component_covariances(self, k: int) -> Floats:
        loadings, noise = self._outputs.loadings[k], np.diag(self._outputs.noise_variances[k])
        return self._map_factors(lambda f: loadings @ f.covariances[:, k] @ loadings.T + noise)

    def marginal(self, columns: Column | list[Column]) -> "LowRankConditionalBatch":
        """Return the batch for one or several of the M columns."""
        indices = find_columns(columns, self._n_columns, self.names)
        outputs, names = self._outputs.select_columns(indices), select_names(self.names, indices)
        return type(self)(self._inputs, outputs, self._values, names, self._wrap_model)

    def _score_joint_and_inputs(self, points: Reals) -> tuple[Floats, Floats]:
        rows = np.concatenate((self._values, points), axis=1)
        return (
            self._inputs.append_columns(self._outputs).score_rows(rows, Output.LOG_DENSITIES),
            self._inputs.score_rows(self._values, Output.LOG_DENSITIES),
        )

    def sample(self, n: int, rng: Seed = None) -> Floats:
        """Draw `n` values from each conditional, as an array of shape (n, N, M)."""
        n, rng, outputs = check_integer(n, "n"), as_generator(rng), self._outputs
        shape = (n, len(self), self._n_columns)
        require_memory(
            3 * n * len(self) * self._n_columns, "A sample this large", "Use a smaller n."
        )
        labels, draws = draw_labels(self.weights, shape[:2], rng), draw_standard_normal(rng, shape)
        for block in self._inputs.split_rows(len(self)):
            factors = self._inputs.infer_factors(self._values[block])
            roots = np.linalg.cholesky(factors.covariances)
            for k, loadings in enumerate(outputs.loadings):
                normals = draw_standard_normal(rng, (n, *factors.means[:, k].shape))
                scores = factors.means[:, k] + (roots[:, k] @ normals[..., None])[..., 0]
                is_member, block_draws = labels[:, block] == k, draws[:, block]
                noise = block_draws[is_member] * np.sqrt(outputs.noise_variances[k])
                block_draws[is_member] = outputs.means[k] + scores[is_member] @ loadings.T + noise
        return draws

    def _to_row_mixtures(self) -> RowMixtures:
        require_one_column(self._n_columns, " Call marginal(column) first.")
        locations, variances = self._get_component_means(), self._get_component_variances()
        return RowMixtures(self.weights, locations[:, :, 0], np.sqrt(variances[:, :, 0]), None)
