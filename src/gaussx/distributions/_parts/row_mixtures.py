"""Tails and quantiles of many univariate mixtures, each at its own argument."""

from typing import NamedTuple

import numpy as np

from gaussx._core.arrays import Floats, Integers, Reals
from gaussx._core.special import (
    approximate_standard_pdf,
    compute_standard_cdf,
    compute_standard_ppf,
)
from gaussx.distributions._parts.blocks import run_in_blocks
from gaussx.distributions._parts.quantiles import invert_cdf

_TAIL_SECONDS, _QUANTILE_SECONDS = 2e-8, 1e-7
"""Estimated times for each row and component."""


def require_one_column(n_columns: int, remedy: str = "") -> None:
    if n_columns > 1:
        raise ValueError(
            f"cdf, sf and ppf require one column, but the batch has {n_columns}.{remedy}"
        )


class RowMixtures(NamedTuple):
    """A univariate mixture for each row, from arrays of shape (N, K), or (1, K) if shared."""

    weights: Floats
    locations: Floats
    scales: Floats
    df: Floats | None = None

    def take_rows(self, rows: slice | Integers) -> "RowMixtures":
        weights, locations, scales = (_select_rows(values, rows) for values in self[:3])
        df = None if self.df is None else _select_rows(self.df, rows)
        return RowMixtures(weights, locations, scales, df)

    def _compute_weighted_mean(self, values: Floats) -> Floats:
        return np.asarray(np.einsum("nk,nk->n", self.weights, values))

    def _standardize_values(self, y: Reals) -> Floats:
        return np.asarray((y[:, None] - self.locations) / self.scales)

    def compute_tail(self, y: Reals, upper: bool) -> Floats:
        z = self._standardize_values(y)
        return self._compute_weighted_mean(compute_standard_cdf(-z if upper else z, self.df))

    def compute_density(self, y: Floats) -> Floats:
        return self._compute_weighted_mean(
            approximate_standard_pdf(self._standardize_values(y), self.df) / self.scales
        )

    def compute_quantiles(self, q: Floats) -> Floats:
        component_quantiles = self.locations + self.scales * compute_standard_ppf(
            q[:, None], self.df
        )
        if component_quantiles.shape[1] == 1:
            return component_quantiles[:, 0]

        def compute_tail_and_density(
            y: Floats, rows: Integers, upper: bool
        ) -> tuple[Floats, Floats]:
            subset = self.take_rows(rows)
            return subset.compute_tail(y, upper), subset.compute_density(y)

        by_component = np.ascontiguousarray(component_quantiles.T)
        return invert_cdf(
            compute_tail_and_density,
            np.full(len(component_quantiles), q),
            by_component.min(axis=0),
            by_component.max(axis=0),
            self._compute_weighted_mean(component_quantiles),
        )


def compute_row_tails(mixtures: RowMixtures, y: Reals, upper: bool) -> Floats:
    """Return each row's probability above or below its entry of `y`."""
    out, n_components = np.empty(len(y)), mixtures.weights.shape[1]

    def fill_block(block: slice) -> None:
        out[block] = mixtures.take_rows(block).compute_tail(y[block], upper)

    run_in_blocks(fill_block, len(y), _TAIL_SECONDS * n_components, n_components)
    return np.minimum(out, 1, out=out)


def compute_row_quantiles(mixtures: RowMixtures, q: Floats) -> Floats:
    """Return (N, Q) quantiles, for probabilities `q` of shape (N, Q), or (1, Q) if shared."""
    n_rows, n_components = mixtures.weights.shape
    out = np.empty((n_rows, q.shape[1]))

    def fill_block(block: slice) -> None:
        for j, probabilities in enumerate(_select_rows(q, block).T):
            out[block, j] = mixtures.take_rows(block).compute_quantiles(probabilities)

    run_in_blocks(fill_block, n_rows, _QUANTILE_SECONDS * n_components * q.shape[1], n_components)
    return out


def _select_rows(values: Floats, rows: slice | Integers) -> Floats:
    if len(values) == 1:
        return values
    return values[rows] if isinstance(rows, slice) else values.take(rows, axis=0)
