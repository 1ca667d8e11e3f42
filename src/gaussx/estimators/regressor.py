"""Regression by conditioning a joint Gaussian mixture."""

from typing import Any, Self

import numpy as np

from gaussx._core.arrays import Floats, Reals
from gaussx._core.moments import to_dense
from gaussx._core.randomness import Seed, derive_seed
from gaussx._core.simd import Components, Rows
from gaussx._data.source_factory import align_row_arguments
from gaussx._data.sources import Source
from gaussx._data.tables import (
    Names,
    as_reals,
    as_weights,
    check_finite,
    check_names,
    get_column_names,
    get_table_names,
)
from gaussx._em.options import FitOptions
from gaussx._em.selection.component_count import CountSearch
from gaussx._em.selection.hidden_cells import fit_regression, is_tunable
from gaussx.distributions import LowRankMixture, Mixture
from gaussx.distributions._parts.regression import Regression
from gaussx.distributions.conditional import ConditionalBatch
from gaussx.estimators.base import derived
from gaussx.estimators.residual_width import find_width_factor, widen_residuals
from gaussx.estimators.supervised import SupervisedMixture, read_candidate_counts


def _join_names(input_names: Names, y: Any) -> Names:
    target_names = get_table_names(y)
    if not (input_names and target_names):
        return None
    names = input_names + target_names
    return names if len(set(names)) == len(names) else None


def _read_targets(y: Any) -> Reals:
    targets = as_reals(y, "y")
    if targets.ndim not in (1, 2) or not targets.size:
        raise ValueError(f"y must have shape (N,) or (N, M), not {targets.shape}.")
    check_finite(targets.reshape(len(targets), -1), "y", missing_unsupported_by="regression on it")
    return targets


def _append_targets(rows: Rows, y: Any) -> Rows:
    values = np.column_stack((rows.values.astype(np.float64, copy=False), as_reals(y, "y")))
    return Rows(values, rows.weights)


class MixtureRegressor(SupervisedMixture):
    """The distribution of y given X under a Gaussian mixture of both (Bishop 2.81).

    That is a weighted sum of linear regressions, whose variance may change with X and which may
    have several modes. Its size and regularization are chosen by the cross-validated squared error,
    and its spread is widened if held-out targets miss its intervals too often. With
    ``n_components=1`` it is least squares, given ``shrinkage=0`` or 11 rows for each column of X
    and y. Missing values in X are marginalized.

    Parameters
    ----------
    n_components : "auto", int or iterable of int, default "auto"
        The number of components, or several to choose among; "auto" is 1 to 9.
    covariance_type, rank, shrinkage, weight_type, reg_covar, random_state
        As for `GaussianMixture`. A number for `shrinkage` turns off the choice of regularization
        and the widening, as does ``covariance_type="low_rank"``.

    Attributes
    ----------
    distribution_ : Mixture
        The joint density of the columns of X followed by those of y. It keeps their names if
        all have one and no two are alike.
    """

    _estimator_type = "regressor"
    _names: Names
    _target_names: Names
    _target_shape: tuple[int, ...]

    def __init__(
        self,
        n_components: Any = "auto",
        *,
        covariance_type: str = "full",
        rank: int | str = "auto",
        shrinkage: float | str = "auto",
        weight_type: str = "auto",
        reg_covar: float | str = "auto",
        random_state: Seed = None,
    ) -> None:
        self._store_arguments(locals())

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the joint mixture.

        Parameters
        ----------
        X : array-like of shape (N, D), re-iterable of such chunks, or Dask collection
            The inputs.
        y : array-like of shape (N,) or (N, M)
            Finite targets, whole or split as X is. A series or frame is matched to X by its index.
        sample_weight : array-like of shape (N,), optional
            The rows' weights, read as `weight_type` says.

        Returns
        -------
        self
        """
        data = self._read_inputs(X, y, sample_weight)
        inputs, y = data.inputs, data.targets
        targets = _read_targets(y)
        n_targets = targets[:1].size
        source = data.attach_targets(_append_targets, targets, inputs.n_columns + n_targets)
        # These names are for warnings, which must distinguish the columns of y from those of X.
        input_labels = inputs.names or tuple(f"x{j}" for j in range(inputs.n_columns))
        source.names = input_labels + ("y",) * n_targets
        names = _join_names(inputs.names, y)
        mixture: Mixture
        if self._is_low_rank:
            model = self._fit_low_rank(source, inputs.n_columns)
            mixture = LowRankMixture._from_model(model, names)
        else:
            mixture = Mixture._from_kernel(self._fit_components(source, n_targets), names)
        vars(self).update(
            distribution_=mixture,
            _names=inputs.names,
            _target_names=get_column_names(y),
            _target_shape=targets.shape[1:],
        )
        return self

    def _fit_components(self, source: Source, n_targets: int) -> Components:
        search = CountSearch(
            source,
            self._create_family(source.n_columns),
            read_candidate_counts(self.n_components),
            FitOptions(weight_type=self.weight_type),
            derive_seed(self.random_state),
        )
        if not (search.has_choice or is_tunable(search)):
            result = search.fit_best_likelihood()
            result.issue_warnings()
            return result.components
        result, held_out_fit, folds = fit_regression(search, n_targets)
        (result.without_component_warnings() if search.has_choice else result).issue_warnings()
        if not is_tunable(search):
            return result.components
        factor = find_width_factor(held_out_fit.fold_components, folds, n_targets)
        return widen_residuals(result.components, factor, n_targets)

    def _read_scoring_targets(self, y: Any, n_rows: int) -> Reals:
        """Return y as a 2-D array, and check that it has the fitted target columns."""
        mixture, n_inputs = self.distribution_, self._get_input_columns()[0]
        names = mixture.names[n_inputs:] if mixture.names else self._target_names
        check_names(get_column_names(y), names, "y")
        self._check_length(targets := _read_targets(y), n_rows)
        targets = targets.reshape(n_rows, -1)
        if targets.shape[1] != (expected := mixture.event_shape[0] - n_inputs):
            raise ValueError(f"y must have {expected} column(s), not {targets.shape[1]}.")
        return targets

    def _get_input_columns(self) -> tuple[int, Names]:
        return self.distribution_.event_shape[0] - (*self._target_shape, 1)[0], self._names

    @derived
    def n_components_(self) -> int:
        """The number of components."""
        return len(self.distribution_.weights)

    @derived
    def coef_(self) -> Floats:
        """Each component's slopes, of shape (K, D), or (K, M, D) if y has M columns."""
        mixture, n_inputs = self.distribution_, self._get_input_columns()[0]
        slopes: Reals
        if isinstance(mixture, LowRankMixture):
            inputs, targets = map(mixture._model.select_columns, self._split_columns())
            slopes = inputs.compute_slopes(targets)
        else:
            factors = to_dense(mixture._kernel.factors).swapaxes(1, 2)[:, :n_inputs]
            slopes = np.linalg.solve(*np.split(factors, [n_inputs], axis=2)).swapaxes(1, 2)
        return np.asarray(slopes.reshape(-1, *self._target_shape, n_inputs), float)

    @derived
    def intercept_(self) -> Floats:
        """Each component's prediction at X = 0, of shape (K,) or (K, M)."""
        means = np.array([component.mean for component in self.distribution_.components])
        n_inputs = self._get_input_columns()[0]
        offsets = np.einsum("k...d,kd->k...", self.coef_, means[:, :n_inputs])
        return np.asarray(means[:, n_inputs:].reshape(offsets.shape) - offsets)

    def _split_columns(self) -> tuple[list[int], list[int]]:
        columns = list(range(self.distribution_.event_shape[0]))
        return columns[: self.n_features_in_], columns[self.n_features_in_ :]

    def _condition_on_inputs(self, values: Reals) -> "ConditionalBatch[Any]":
        mixture = self.distribution_
        if isinstance(mixture, LowRankMixture):
            self._check_finite(values, self._names)
            return mixture._create_conditionals(*self._split_columns(), values)
        regression = Regression(mixture._get_partition(list(range(values.shape[1]))), values)
        if not regression.finite:
            self._check_finite(values, self._names)
        return mixture._as_batch(regression)

    def _reshape_like_targets(self, columns: Floats) -> Floats:
        shape = (len(columns), *self._target_shape, *columns.shape[2:])
        return np.require(columns, requirements=["C", "W"]).reshape(shape)

    def predict_distribution(self, X: Any) -> "ConditionalBatch[Any]":
        """Return the distribution of y for each row, which can be sampled, scored and indexed."""
        # The batch outlives this call, and X may change.
        return self._condition_on_inputs(np.array(self._read_rows(X), np.float64))

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """Return the conditional means, shaped like y, and their standard deviations if asked."""
        if not return_std:
            return self._apply_to_rows(
                X,
                lambda rows: self._reshape_like_targets(
                    self._condition_on_inputs(rows)._compute_means()
                ),
            )
        batch = self._condition_on_inputs(self._read_rows(X))
        return self._reshape_like_targets(batch.mean), self._reshape_like_targets(batch.std)

    def predict_quantiles(self, X: Any, q: Any) -> Floats:
        """Return conditional quantiles, shaped like y with the axes of `q` appended."""
        batch = self._condition_on_inputs(self._read_rows(X))
        columns = range((*self._target_shape, 1)[0])
        return self._reshape_like_targets(
            np.stack([batch.marginal(range(j, j + 1)).ppf(q) for j in columns], axis=1)
        )

    def log_density(self, X: Any, y: Any) -> Floats:
        """Return the log density of each row of y given that row of X, of shape (N,)."""
        X, y = align_row_arguments(X, y=y)
        batch = self._condition_on_inputs(self._read_rows(X))
        return batch.logpdf(self._read_scoring_targets(y, len(batch)))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the coefficient of determination, R², averaged over the columns of y.

        A Dask X is loaded into memory.
        """
        X, y, sample_weight = align_row_arguments(X, y=y, sample_weight=sample_weight)
        predicted = np.asarray(self.predict(X))
        targets = self._read_scoring_targets(y, len(predicted)).reshape(predicted.shape)
        weights = as_weights(sample_weight, len(targets))
        mean_squared_errors = np.average((targets - predicted) ** 2, axis=0, weights=weights)
        # Measured from one of its values, a constant target has a variance of exactly zero.
        shifted = targets.astype(np.float64) - targets[0 if weights is None else weights.argmax()]
        centered = shifted - np.average(shifted, axis=0, weights=weights)
        variances = np.average(centered**2, axis=0, weights=weights)
        # A constant target scores 1 if it is predicted exactly, and otherwise 0.
        return float(
            np.mean(
                np.where(
                    variances > 0,
                    1 - mean_squared_errors / (variances + (variances == 0)),
                    mean_squared_errors == 0,
                )
            )
        )
