"""The whole fit of a mixture of factor analyzers: cluster, choose the rank, and converge."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gaussx._core.arrays import Integers
from gaussx._core.low_rank import LowRankComponents
from gaussx._core.scoring import Output, score_rows
from gaussx._core.simd import Components, Moments
from gaussx._data.sources import Source
from gaussx._em.data import FitData, prepare_data
from gaussx._em.families.base import SHRINKAGE_ROWS_PER_COLUMN
from gaussx._em.families.gaussian import GaussianFamily
from gaussx._em.families.structures import Structure
from gaussx._em.low_rank.fit import LowRankFitter
from gaussx._em.low_rank.steps import LowRankMStep
from gaussx._em.options import FitOptions
from gaussx._em.result import FitResult, find_warning_messages
from gaussx._em.selection.validation import choose_simplest
from gaussx._em.wide_search import cluster_rows, cluster_wide_rows

_MAX_FULL_START_COLUMNS = 40
"""Up to this width the start has full covariances, which also find clusters with equal means."""


class LowRankFamily(GaussianFamily):
    """Describes the noise, whose floors and ridge are those of diagonal covariances."""

    supports_imprecise_rows = False


class LowRankFit(NamedTuple):
    model: LowRankComponents
    n_parameters: int
    result: FitResult
    """The fit's quality. Its components and moments have only the diagonals."""


@dataclass(frozen=True)
class LowRankProblem:
    """The settings of a fit. Those that are None are chosen from the data."""

    rank: int | None
    ridge: float | None
    shrinkage: float | None
    options: FitOptions
    seed: int

    def prepare_data(self, source: Source, n_components: int) -> tuple[FitData, LowRankFamily]:
        if source.n_columns <= (rank := self.rank or 1):
            raise ValueError(
                f"covariance_type='low_rank' with rank={self.rank or 'auto'!r} needs more than "
                f"{rank} column(s) to model, but there are {source.n_columns}."
            )
        family = LowRankFamily(n_components, Structure("VVI"), self.ridge, self.shrinkage)
        data = prepare_data(source, family, self.options, self.seed)
        return data, family.with_constraints(data.sample, data.quantization)

    def choose_fitter(
        self,
        source: Source,
        component_counts: Sequence[int],
        n_inputs: int = 0,
        m_step: LowRankMStep | None = None,
    ) -> LowRankFitter:
        """Try increasing counts, for as long as they predict held-out rows better.

        The first `n_inputs` columns are given, and not predicted.
        """
        data, family = self.prepare_data(source, component_counts[-1])
        sample, fitters = data.sample, list[LowRankFitter]()
        m_step = m_step or LowRankMStep.from_family(family, sample)
        m_step = m_step._replace(row_weight=sample.profile.row_weight)
        for count in component_counts:
            if fitters and count * SHRINKAGE_ROWS_PER_COLUMN > sample.rows.n_rows:
                break
            data.require_distinct_rows(family := replace(family, n_components=count))
            labels = _find_labels(data, count, self.options, self.seed)
            fitter = LowRankFitter(sample, family, m_step, labels, self.rank, n_inputs, self.seed)
            if fitters and choose_simplest([fitters[-1].validation, fitter.validation]) is (
                fitters[-1].validation
            ):
                break
            fitters.append(fitter)
        return fitters[-1]

    def fit_mixture(
        self, source: Source, component_counts: Sequence[int], n_inputs: int = 0
    ) -> LowRankFit:
        return self.finish_fit(self.choose_fitter(source, component_counts, n_inputs))

    def finish_fit(self, fitter: LowRankFitter, sorts_components: bool = True) -> LowRankFit:
        """Converge on all the rows. Unless sorted by mean, components match the fitter's labels."""
        (model, run), sample = fitter.converge_model(self.options), fitter.sample
        order = list(range(len(model.weights)))
        if sorts_components:
            order.sort(key=model.means.tolist().__getitem__)
        model, weights = model.take(order), run.input_moments.weights[order]
        variances = model.compute_variances()
        result = FitResult(
            fitter.family,
            diagonal := Components(model.weights, model.means, variances),
            Moments(weights, model.means, weights[:, None] * variances),
            run.objective,
            run.history[1:],
            run.is_finished,
            find_warning_messages(fitter.family, diagonal, weights / sample.full.row_weight),
            sample.profile,
            sample.names,
        )
        return LowRankFit(model, fitter.n_parameters, result)


def _find_labels(data: FitData, n_components: int, options: FitOptions, seed: int) -> Integers:
    """Cluster the sample's rows."""
    if n_components == 1:
        return np.zeros(data.sample.rows.n_rows, np.int64)
    if data.sample.n_columns > _MAX_FULL_START_COLUMNS:
        return cluster_wide_rows(data, n_components, options, seed)
    clusters = cluster_rows(data, n_components, "VVV", options, seed)
    return score_rows(clusters, data.sample.rows, Output.LABELS)
