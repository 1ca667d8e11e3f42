"""`partial_fit` for mixture estimators: online EM, and batch refits on buffered rows."""

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from gaussx._core.simd import Rows
from gaussx._data.rows import (
    drop_zero_weight_rows,
    join_rows,
    mask_empty_rows,
    merge_duplicate_rows,
    scale_weights,
)
from gaussx._data.sources import ArraySource
from gaussx._data.tables import Names
from gaussx._data.weights import WeightStatistics
from gaussx._em import online
from gaussx._em.result import find_warning_messages, warn_degenerate_fit
from gaussx.distributions._parts.draws import apply_cholesky_factor

if TYPE_CHECKING:
    from gaussx.estimators.mixture import MixtureEstimator

_MAX_BUFFER_ROWS = 20_000
_MAX_BUFFER_CELLS = 1 << 21
_PSEUDO_ROWS_PER_COMPONENT, _PSEUDO_ROWS_PER_COLUMN = 1000, 4
_MIN_DIAGONAL_ROWS = 3
"""The rows per component that a first diagonal fit needs."""
_MIN_FINAL_FIT_RATIO, _MIN_WARNING_RATIO = 8, 30
"""The buffer sizes, over the minimum for a fit, from which a fit can be final and can warn."""
_EMPTY_FRACTION = 1e-9


@dataclass(frozen=True)
class Buffer:
    """Rows that are buffered until there are enough to select an optimum by a batch fit."""

    rows: Rows
    names: Names
    n_fitted: int = 0
    """The number of these rows that the latest batch fit used."""
    history: online.OnlineState | None = None
    """The online state before these rows, if they are buffered because drift was detected."""

    def __getstate__(self) -> dict[str, Any]:
        # Serializers such as skops ignore copyreg, so give them the constructor's arguments.
        return vars(self) | {"rows": (self.rows.values, self.rows.weights, None, self.rows.missing)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, rows=Rows(*state["rows"]))


def update_from_batch(estimator: "MixtureEstimator", rows: Rows, names: Names) -> None:
    """Update an estimator with one batch of rows."""
    online_state = None
    if estimator.__sklearn_is_fitted__():
        estimator._check_continuation(rows.n_columns, names)
        online_state = estimator._online_state
    buffer = estimator._buffer
    if buffer:
        estimator._check_columns(rows.n_columns, names, (buffer.rows.n_columns, buffer.names))
    if estimator._check_finite(rows.values, names):
        rows = mask_empty_rows(Rows(rows.values, rows.weights, None, True))
    if not (rows := drop_zero_weight_rows(rows)).n_rows:
        return
    if rows.weights is None and online_state and online_state.weight_factor != 1:
        # Relative weights have no unit, so a row without one counts as an average row.
        average_weight = _get_row_weight(estimator, online_state) / online_state.weight_factor
        rows = scale_weights(average_weight, rows)
    if buffer:
        buffer = replace(buffer, rows=join_rows([buffer.rows, rows]))
    elif online_state is None:
        buffer = Buffer(join_rows([rows]), names)
    if online_state is not None:
        scaled_rows = scale_weights(online_state.weight_factor, rows)
        halflife = estimator._read_halflife()
        updated_state, drifted = online.update_online(
            online_state, scaled_rows, estimator._create_fitted_family(), halflife
        )
        if not math.isfinite(updated_state.objective):
            raise ValueError("The batch has values so far from the fit that they overflow float64.")
        if drifted and not buffer:
            buffer = Buffer(
                join_rows([rows]), estimator._get_input_columns()[1], history=online_state
            )
        online_state = updated_state
    if buffer and (is_last := _check_refit_due(estimator, buffer)) is not None:
        next_buffer = None if is_last else replace(buffer, n_fitted=buffer.rows.n_rows)
        if buffer.history and online_state:
            online_state = _refit_after_drift(estimator, online_state, buffer)
        else:
            next_buffer, online_state = _refit_initial_rows(estimator, buffer, next_buffer), None
        buffer = next_buffer
    if online_state is not None:
        _apply_online_state(estimator, online_state, quiet=bool(buffer))
    estimator._buffer = buffer


def _get_row_weight(estimator: "MixtureEstimator", online_state: online.OnlineState) -> float:
    """Return the scaled weight of an average row."""
    return min(online_state.weight / online_state.n_rows, 1) if estimator.halflife is None else 1


def _compute_min_rows(estimator: "MixtureEstimator", buffer: Buffer) -> int:
    n_columns = buffer.rows.n_columns
    estimator._create_options(n_columns, buffer.names)
    diagonal = estimator._create_family(n_columns, buffer.names).structure.diagonal
    return estimator.n_components * (_MIN_DIAGONAL_ROWS if diagonal else n_columns + 2)


def _check_refit_due(estimator: "MixtureEstimator", buffer: Buffer) -> bool | None:
    """Return None if no batch fit is due, True if the final one is due, and otherwise False."""
    rows, halflife = buffer.rows, estimator._read_halflife()
    is_full = rows.n_rows >= min(_MAX_BUFFER_ROWS, _MAX_BUFFER_CELLS // rows.n_columns)
    if halflife and not is_full:
        weight_statistics = WeightStatistics.from_rows(rows)
        is_full = (
            weight_statistics.compute_scale_factor(estimator.weight_type) * weight_statistics.total
            >= halflife
        )
    if not (is_full or rows.n_rows >= 2 * buffer.n_fitted):
        return None
    if rows.n_rows < (min_rows := _compute_min_rows(estimator, buffer)):
        return None
    if not buffer.history and (
        merge_duplicate_rows(rows)[0].n_rows < estimator.n_components
        or (rows.missing and np.isnan(rows.values).all(axis=0).any())
    ):
        return None
    return is_full and rows.n_rows >= _MIN_FINAL_FIT_RATIO * min_rows


def _refit_initial_rows(
    estimator: "MixtureEstimator", buffer: Buffer, next_buffer: Buffer | None
) -> Buffer | None:
    """Fit the initial rows of a stream, and return the buffer for the next batch."""
    # User-provided parameters (from_distribution) are a warm start, and end the buffering.
    is_user_provided = estimator.__sklearn_is_fitted__() and not buffer.n_fitted
    source = ArraySource(buffer.rows, buffer.names)
    # Copies among the first rows must not set the weight of the whole stream.
    options = estimator._create_options(source.n_columns, source.names)._replace(copy_rule=None)
    result = estimator._fit_source(source, warm=is_user_provided, options=options)
    # Suppress warnings while the buffer is small, since more rows may resolve the degeneracy.
    if next_buffer is None or buffer.rows.n_rows >= _MIN_WARNING_RATIO * _compute_min_rows(
        estimator, buffer
    ):
        result.issue_warnings()
    estimator._set_state_from_result(result)
    return None if is_user_provided else next_buffer


def _refit_after_drift(
    estimator: "MixtureEstimator", online_state: online.OnlineState, buffer: Buffer
) -> online.OnlineState:
    """Refit on the buffer plus pseudo-rows for its history. Return `online_state` if no better."""
    assert buffer.history is not None
    buffered_rows = scale_weights(online_state.weight_factor, buffer.rows)
    source = ArraySource(
        join_rows([_draw_pseudo_rows(estimator, buffer.history), buffered_rows]), buffer.names
    )
    options = estimator._create_options(source.n_columns, source.names)._replace(weight_type=None)
    result = estimator._fit_source(source, warm=False, options=options)
    family = estimator._create_fitted_family()
    m_step, embedded = family.create_m_step(), family.embed_source(source)
    refit_log_likelihood, current_log_likelihood = (
        embedded.compute_log_likelihood(m_step.estimate_components(candidate))
        for candidate in (result.input_moments, online_state.average)
    )
    min_improvement = family.n_parameters * math.log1p(online_state.weight)
    if not refit_log_likelihood > current_log_likelihood + min_improvement:
        return online_state
    moments = result.input_moments
    return replace(
        online_state,
        recent=moments,
        average=moments,
        objective=refit_log_likelihood / online_state.weight,
    )


def _draw_pseudo_rows(estimator: "MixtureEstimator", history: online.OnlineState) -> Rows:
    """Draw weighted rows from the components of `history`; for Gaussians, with exact moments."""
    family, moments = estimator._create_fitted_family(), history.average
    rng = np.random.default_rng(0)
    components = family.create_m_step().estimate_components(moments)
    mixture = estimator._create_distribution(family, components, moments, None)
    n_pseudo_rows, row_blocks = (
        _PSEUDO_ROWS_PER_COMPONENT + _PSEUDO_ROWS_PER_COLUMN * family.n_columns,
        [],
    )
    for k in np.flatnonzero(moments.counts > _EMPTY_FRACTION * history.weight).tolist():
        if moments.tails is None and not hasattr(mixture.components[k], "kappa"):
            draws = rng.standard_normal((n_pseudo_rows, family.n_columns))
            normals = math.sqrt(n_pseudo_rows) * np.linalg.qr(draws - draws.mean(axis=0))[0]
            values = components.means[k] + apply_cholesky_factor(normals, components.factors[k])
        else:
            values = mixture.components[k].sample(n_pseudo_rows, rng).reshape(n_pseudo_rows, -1)
        row_blocks.append(Rows(values, np.full(n_pseudo_rows, moments.counts[k] / n_pseudo_rows)))
    return join_rows(row_blocks)


def _apply_online_state(
    estimator: "MixtureEstimator", online_state: online.OnlineState, quiet: bool
) -> None:
    family, names = estimator._create_fitted_family(), estimator._get_input_columns()[1]
    components = family.create_m_step().estimate_components(online_state.average)
    row_weight = _get_row_weight(estimator, online_state)
    warning_messages = find_warning_messages(
        family, components, online_state.average.counts / row_weight
    )
    if not (estimator.degenerate_ or quiet):
        warn_degenerate_fit(warning_messages)
    estimator._fitted_state = replace(
        estimator._get_fitted_state(),
        distribution=estimator._create_distribution(
            family, components, online_state.average, names
        ),
        converged=False,
        degenerate=bool(warning_messages),
        lower_bound=online_state.objective,
        online_state=online_state,
    )
