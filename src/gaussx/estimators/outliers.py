"""Outlier detection by a Gaussian mixture, calibrated on held-out rows."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np

from gaussx._core.arrays import Floats, Integers, Reals
from gaussx._core.checks import check_number
from gaussx._core.randomness import Seed, derive_seed
from gaussx._core.scoring import Output
from gaussx._data.intervals import INTERVALS_UNSUPPORTED_MESSAGE
from gaussx._data.rows import get_weights
from gaussx._data.sample import Sample
from gaussx._data.source_factory import open_source
from gaussx._data.sources import Source
from gaussx._em.options import FitOptions
from gaussx._em.outlier_groups import MIN_GROUP_ROWS, find_outlier_components
from gaussx._em.result import FitResult
from gaussx._em.selection.component_count import fit_best_count
from gaussx.distributions import LowRankMixture, Mixture
from gaussx.estimators.base import derived
from gaussx.estimators.outlier_scores import (
    RowSplitter,
    compute_fingerprints,
    compute_held_out_scores,
    compute_log_densities,
    fit_low_rank_without_folds,
    fit_without_folds,
    select_components,
)
from gaussx.estimators.supervised import PredictiveMixture, read_candidate_counts

_MIN_RANK = 1.01
"""Among too few rows for the contamination, the threshold lies just above the lowest score."""


class MixtureOutlierDetector(PredictiveMixture):
    """Flag the rows at which a Gaussian mixture has a low density.

    A mixture scores its own training rows too well, so the threshold and the p-values come from
    ten-fold cross-validation. A training row keeps its held-out score whenever it is scored again.
    Training rows and new rows are therefore flagged at the same rate.

    Parameters
    ----------
    contamination : float in (0, 0.5], default 0.01
        The fraction of rows like those in training to flag. A distant minority of up to this
        fraction, and small components of up to twice it, are groups of outliers, and are excluded
        from the mixture.
    n_components : "auto", int or iterable of int, default "auto"
        The number of components, or several to choose among; "auto" is 1 to 9.
    covariance_type, rank, shrinkage, weight_type, reg_covar, random_state
        As for `GaussianMixture`.

    Attributes
    ----------
    distribution_ : Mixture
        The density of the normal rows.
    offset_ : float
        The score below which a row is an outlier.

    Examples
    --------
    >>> import gaussx as gx
    >>> detector = gx.MixtureOutlierDetector(random_state=0).fit(gx.datasets.faithful())
    >>> detector.predict([[4.3, 80], [2.0, 90]]).tolist()
    [1, -1]
    """

    _estimator_type = "outlier_detector"
    contamination: float

    offset_: float
    _held_out_scores: Floats
    """Those of the training rows, in ascending order."""
    _held_out_counts: Floats | None
    """The number of observations that each of those stands for, or None if always one."""
    _fingerprints: Integers
    """The hashes of the distinct training rows, in ascending order."""
    _fingerprint_scores: Floats

    def __init__(
        self,
        contamination: float = 0.01,
        *,
        n_components: Any = "auto",
        covariance_type: str = "full",
        rank: int | str = "auto",
        shrinkage: float | str = "auto",
        weight_type: str = "auto",
        reg_covar: float | str = "auto",
        random_state: Seed = None,
    ) -> None:
        self._store_arguments(locals())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = False
        return tags

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the mixture and set the threshold.

        Parameters
        ----------
        X : array-like of shape (N, D), re-iterable of such chunks, or Dask collection
            The rows, which may hold outliers and missing values.
        y : ignored
            Present for scikit-learn's pipelines.
        sample_weight : array-like of shape (N,), optional
            The rows' weights, read as `weight_type` says.

        Returns
        -------
        self
        """
        if (contamination := check_number(self.contamination, "contamination", above=0)) > 0.5:
            raise ValueError(f"contamination must be at most 0.5, not {contamination}.")
        source = open_source(X, sample_weight)
        if source.imprecision:
            raise TypeError(INTERVALS_UNSUPPORTED_MESSAGE)
        fit, sample, mixture, fit_folds = self._fit_density(source)
        if (n_rows := max(fit.profile.n_rows, fit.profile.total_weight)) < MIN_GROUP_ROWS:
            raise ValueError(
                f"X needs at least {MIN_GROUP_ROWS} rows with values, but n_samples={n_rows:g}."
            )
        is_inlier = ~find_outlier_components(
            mixture._score_rows(sample.rows.values, Output.RESPONSIBILITIES, True),
            get_weights(sample.rows),
            mixture.weights * fit.profile.total_weight,
            contamination,
        )
        # A group of outliers may be degenerate, but it is not part of the result.
        (fit if is_inlier.all() else fit.without_component_warnings()).issue_warnings()
        held_out = compute_held_out_scores(mixture, fit_folds, sample, is_inlier)
        order = held_out.scores.argsort()
        scores, counts = held_out.scores[order], held_out.weights[order]
        # A row that scores below every inlier is an outlier, whatever the contamination.
        min_inlier_score = held_out.scores[held_out.is_inlier].min(initial=scores[-1])
        vars(self).update(
            distribution_=select_components(mixture, is_inlier),
            offset_=max(
                _compute_threshold(scores, counts.cumsum(), contamination), float(min_inlier_score)
            ),
            _held_out_scores=scores,
            _held_out_counts=None if (counts == 1).all() else counts,
            _fingerprints=held_out.fingerprints,
            _fingerprint_scores=held_out.scores,
        )
        return self

    def _fit_density(
        self, source: Source
    ) -> tuple[FitResult, Sample, Mixture, Callable[[RowSplitter], list[Mixture]]]:
        """Return the fit, its sample, its mixture, and the function that refits it to folds."""
        counts = read_candidate_counts(self.n_components)
        mixture: Mixture
        if self._is_low_rank:
            problem = self._read_low_rank_problem()
            fitter = problem.choose_fitter(source, counts)
            model, _, fit = problem.finish_fit(fitter, sorts_components=False)
            mixture = LowRankMixture._from_model(model, source.names)
            return fit, fitter.sample, mixture, partial(fit_low_rank_without_folds, fitter)
        options, seed = FitOptions(weight_type=self.weight_type), derive_seed(self.random_state)
        family = self._create_family(source.n_columns)
        fit, data = fit_best_count(source, family, counts, options, seed)
        mixture = Mixture._from_kernel(fit.components, source.names)
        return fit, data.sample, mixture, partial(fit_without_folds, fit, data.sample)

    @derived
    def n_components_(self) -> int:
        """The number of components."""
        return len(self.distribution_.weights)

    def _get_cumulative_counts(self) -> Floats:
        counts = self._held_out_counts
        return np.arange(1.0, len(self._held_out_scores) + 1) if counts is None else counts.cumsum()

    def _compute_scores(self, values: Reals) -> Floats:
        values = values.astype(np.float64, copy=False)
        self._check_finite(values, self.distribution_.names)
        scores, fingerprints = (
            compute_log_densities(self.distribution_, values),
            compute_fingerprints(values),
        )
        indices = self._fingerprints[:-1].searchsorted(fingerprints)
        is_training_row = self._fingerprints[indices] == fingerprints
        scores[is_training_row] = self._fingerprint_scores[indices[is_training_row]]
        if (is_empty := np.isnan(values).all(axis=1)).any():
            counts = self._get_cumulative_counts()
            scores[is_empty] = np.interp((counts[-1] + 1) / 2, counts, self._held_out_scores)
        return scores

    def score_samples(self, X: Any) -> Any:
        """Return each row's log density, of shape (N,). Lower is more abnormal.

        A row with missing values gets the log density of a complete row that is as unusual as its
        observed cells are. A row without any values gets the median score.
        """
        return self._apply_to_rows(X, self._compute_scores)

    def decision_function(self, X: Any) -> Any:
        """Return ``score_samples(X) - offset_``, which is negative for outliers."""
        return self.score_samples(X) - self.offset_

    def predict(self, X: Any) -> Any:
        """Return -1 for each outlier and 1 for each other row."""
        return np.where(self.decision_function(X) < 0, -1, 1)

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """Fit the detector, and return `predict(X)`."""
        return self.fit(X, sample_weight=sample_weight).predict(X)

    def p_values(self, X: Any) -> Any:
        """Return the probability that a row like those in training scores as low as each row.

        These are conformal p-values, so after N training rows none is below 1 / (N + 1).
        """

        def compute_p_values(values: Reals) -> Floats:
            n_lower = self._held_out_scores.searchsorted(self._compute_scores(values), side="right")
            counts = self._get_cumulative_counts()
            return np.asarray(
                (np.where(n_lower > 0, counts[n_lower - 1], 0) + 1) / (counts[-1] + 1)
            )

        return self._apply_to_rows(X, compute_p_values)


def _compute_threshold(scores: Floats, counts: Floats, contamination: float) -> float:
    """Return the score below which a fraction `contamination` of new rows falls, up to ties.

    `scores` are sorted, and `counts` are the numbers of observations up to and including each.
    """
    # A new row falls below the r-th lowest of N scores with probability r / (N + 1).
    rank = max(contamination * (counts[-1] + 1), _MIN_RANK * min(counts[0], 1))
    first_ranks = np.minimum(np.append(0, counts[:-1]) + 1, counts)
    offset = float(np.interp(rank, np.ravel([first_ranks, counts], "F"), scores.repeat(2)))
    ties = [scores.searchsorted(offset, "left"), scores.searchsorted(offset, "right")]
    below, at_or_below = np.append(0, counts)[ties]
    is_nearer = at_or_below - rank < rank - below
    return math.nextafter(offset, math.inf) if is_nearer else offset
