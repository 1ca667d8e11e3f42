"""Classification with a Gaussian mixture for each class."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Self

import numpy as np

from gaussx._core.arrays import Floats, Integers, Reals
from gaussx._core.exceptions import DataConversionWarning, warn
from gaussx._core.randomness import Seed, derive_seed
from gaussx._core.scoring import Output, compute_cell_posteriors, compute_squared_distances
from gaussx._core.simd import Components, Rows, kernels
from gaussx._data.alignment import get_axis_names
from gaussx._data.rows import get_weights
from gaussx._data.source_factory import align_row_arguments
from gaussx._data.sources import ArraySource, Source
from gaussx._data.tables import as_weights, get_index_names, is_all_finite
from gaussx._em.classes import ClassFit, ClassFitter, sum_class_weights
from gaussx._em.low_rank.classes import fit_low_rank_classes
from gaussx._em.options import FitOptions
from gaussx._em.result import warn_degenerate_fit
from gaussx._em.selection.calibration import get_class_starts, sum_within_classes
from gaussx.distributions import LowRankMixture, Mixture
from gaussx.estimators.arguments import read_probabilities
from gaussx.estimators.base import derived
from gaussx.estimators.supervised import SupervisedMixture, read_candidate_counts
from gaussx.estimators.text import Text, format_text_table

_BLOCK_CELLS = 1 << 18


def _read_labels(y: Any) -> Reals:
    if isinstance(y, list | tuple) and y and isinstance(y[0], tuple) and set(map(len, y)) != {1}:
        # NumPy would expand tuples into columns.
        return np.fromiter(y, object, len(y))
    labels = np.asarray(y)
    # NumPy would turn a NaN in a list of strings into the label "nan".
    if labels.dtype.kind == "U" and isinstance(y, list | tuple) and any(item != item for item in y):
        raise ValueError("y must have a label in every row, but it contains NaN.")
    if np.ma.is_masked(y):
        raise ValueError("y must have a label in every row, but some are masked.")
    if labels.ndim == 2 and labels.shape[1] == 1:
        warn("A column-vector y was passed when a 1d array was expected.", DataConversionWarning)
        labels = labels[:, 0]
    if labels.ndim > 1:
        raise ValueError(f"y should be a 1d array of labels, not of shape {labels.shape}.")
    if labels.dtype.kind == "f":
        if not is_all_finite(labels):
            raise ValueError(f"y contains NaN or infinity in row {np.isfinite(labels).argmin()}.")
        if (labels != np.floor(labels)).any():
            raise ValueError("Unknown label type: y is continuous. Use MixtureRegressor for that.")
    return labels


def _find_classes(labels: Reals, weights: Floats | None) -> Reals:
    """Return the sorted labels of the rows of positive weight."""
    rows = np.arange(len(labels)) if weights is None else np.flatnonzero(weights)
    try:
        classes = np.unique(labels[rows])
    except TypeError:
        row_by_type = {type(labels[row]).__name__: row for row in rows[::-1].tolist()}
        examples = " and ".join(
            f"{labels[row]!r} in row {row}" for row in sorted(row_by_type.values())
        )
        raise ValueError(
            f"y must have a label in every row, and all of one type, but it has {examples}."
        ) from None
    if (classes != classes).any():
        raise ValueError("y must have a label in every row, but it contains NaN or NaT.")
    return classes


def _attach_labels(classes: Reals, rows: Rows, y: Any) -> Rows:
    """Label `rows` with their class indices. A row of zero weight may have any label."""
    indices, is_used = np.zeros(rows.n_rows, np.int64), get_weights(rows) > 0
    indices[is_used] = classes.searchsorted(np.asarray(y).ravel()[is_used])
    return rows.replace(labels=indices)


def _compute_observed_distances(kernel: Components, values: Reals, has_missing: bool) -> Floats:
    """Return the squared distances of the observed cells, in each component's covariance."""
    distances = compute_squared_distances(kernel, values)
    if has_missing:
        is_incomplete = np.isnan(values).any(axis=1)
        for k in range(kernel.n_components):
            # The conditional mean adds nothing to the distance of the observed cells.
            component = kernel.take([k])
            imputed = compute_cell_posteriors(component, values[is_incomplete])[0]
            distances[is_incomplete, k] = compute_squared_distances(component, imputed)[:, 0]
    return distances if kernel.df is None else distances * (1 - 2 / kernel.df)


class MixtureClassifier(SupervisedMixture):
    """A Gaussian mixture for each class, combined by Bayes' rule (Bishop 4.62).

    The components, the regularization of their covariances, their tails and a temperature are
    chosen by the cross-validated Brier score. With ``n_components=1, shrinkage=0`` this is
    quadratic discriminant analysis ("full"), linear discriminant analysis ("tied") or naive Bayes
    ("diag"). Missing values in X are marginalized.

    Parameters
    ----------
    n_components : "auto", int, iterable of int, or mapping from class to those, default "auto"
        The components per class; "auto" is 1 to 9. Among several numbers each class's held-out
        likelihood chooses, unless one component for every class predicts about as well.
    covariance_type : str, default "full"
        As for `GaussianMixture`, over the components of all classes: "tied" shares one covariance
        among them.
    priors : array-like of shape (n_classes,), optional
        The classes' probabilities, in the order of `classes_` or as a series that they label. By
        default their frequencies in y.
    shrinkage : float or "auto", default "auto"
        A number is as for `GaussianMixture`, with the covariance pooled across the classes. The
        components are then Gaussian, and the temperature is 1.
    rank, weight_type, reg_covar, random_state
        As for `GaussianMixture`. A number for `reg_covar` replaces the choice of `ridge_`.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels, sorted.
    n_components_ : ndarray of shape (n_classes,)
        Each class's number of components.
    distribution_ : Mixture
        The density of X: the Gaussian or Student-t components of all classes, in their order.
    pooling_, ridge_ : float
        The weights of the pooled covariance, and then of its diagonal, in each covariance.
    temperature_ : float
        Divides each class's log density in Bayes' rule. Above 1 it makes predictions less certain.
    """

    _estimator_type = "classifier"
    priors: Any
    classes_: Reals
    n_components_: Integers
    pooling_: float
    ridge_: float
    temperature_: float

    def __init__(
        self,
        n_components: Any = "auto",
        *,
        covariance_type: str = "full",
        rank: int | str = "auto",
        priors: Any = None,
        shrinkage: float | str = "auto",
        weight_type: str = "auto",
        reg_covar: float | str = "auto",
        random_state: Seed = None,
    ) -> None:
        self._store_arguments(locals())

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit each class's mixture.

        Parameters
        ----------
        X : array-like of shape (N, D), re-iterable of such chunks, or Dask collection
            The rows.
        y : array-like of shape (N,)
            Labels of any one sortable type, whole or split as X is. A series is matched to a frame
            by its index.
        sample_weight : array-like of shape (N,), optional
            The rows' weights, read as `weight_type` says.

        Returns
        -------
        self
        """
        data = self._read_inputs(X, y, sample_weight)
        labels, inputs = _read_labels(data.targets), data.inputs
        weights = None
        if isinstance(inputs, ArraySource):
            self._check_length(labels, inputs.rows.n_rows)
            weights = inputs.rows.weights

        def attach_classes(classes: Reals) -> Source:
            source = data.attach_targets(partial(_attach_labels, classes), labels, inputs.n_columns)
            source.names = inputs.names
            return source

        classes = _find_classes(labels, weights)
        if sample_weight is not None and not isinstance(inputs, ArraySource):
            classes = classes[sum_class_weights(attach_classes(classes), len(classes))[0] > 0]
        component_counts = [self._get_component_counts(label) for label in classes.tolist()]
        priors = self._read_priors(classes)
        fit, mixture = self._fit_classes(attach_classes(classes), classes, component_counts)
        warn_degenerate_fit(fit.warning_messages)
        priors = fit.class_weights / fit.class_weights.sum() if priors is None else priors
        weights = mixture.weights * priors.repeat(fit.counts)
        vars(self).update(
            classes_=classes,
            n_components_=np.array(fit.counts),
            distribution_=mixture._reweight_components(list(range(len(weights))), weights),
            pooling_=fit.calibration.pooling,
            ridge_=fit.calibration.ridge,
            temperature_=fit.calibration.temperature,
        )
        return self

    def _fit_classes(
        self, source: Source, classes: Reals, counts_by_class: list[list[int]]
    ) -> tuple[ClassFit[Any], Mixture]:
        """Return the fit, and its components with weights that sum to 1 in each class."""
        fit: ClassFit[Any]
        if self._is_low_rank:
            fit = fit_low_rank_classes(
                self._read_low_rank_problem(), source, classes.tolist(), counts_by_class
            )
            return fit, LowRankMixture._from_model(fit.components, source.names)
        fit = ClassFitter(
            source,
            len(counts_by_class),
            self._create_family(source.n_columns),
            FitOptions(weight_type=self.weight_type),
            derive_seed(self.random_state),
        ).fit_classes(counts_by_class)
        return fit, Mixture._from_kernel(fit.components, source.names)

    def _read_priors(self, classes: Reals) -> Floats | None:
        if self.priors is None:
            return None
        # As a list, times in nanoseconds would turn into integers.
        keys = classes.astype(f"{kind}8[us]") if (kind := classes.dtype.kind) in "mM" else classes
        return read_probabilities(self.priors, "priors", len(classes), get_index_names(keys))

    def _get_component_counts(self, label: Any) -> list[int]:
        if not (isinstance(self.n_components, Mapping) or get_axis_names(self.n_components, 0)):
            return read_candidate_counts(self.n_components)
        if label not in self.n_components:
            raise ValueError(f"n_components has no entry for the class {label!r}.")
        return read_candidate_counts(self.n_components[label])

    @derived
    def class_prior_(self) -> Floats:
        """The classes' probabilities before X is seen."""
        return np.add.reduceat(self.distribution_.weights, get_class_starts(self.n_components_))

    def _compute_log_odds(self, values: Reals) -> Floats:
        """Return the (n_classes, N) log probabilities, less the largest of each row of `values`."""
        log_joints = self._score_rows(values, Output.LOG_JOINT).T.copy()
        # Far rows' log joints overflow or lose their differences, but responsibilities do not.
        if (is_far := ~(log_joints.max(axis=0) > kernels.FAR_LOG_DENSITY)).any():
            responsibilities = self._score_rows(values[is_far], Output.RESPONSIBILITIES)
            with np.errstate(divide="ignore"):
                log_joints[:, is_far] = np.log(responsibilities.T)
        log_odds = sum_within_classes(log_joints, self.n_components_)
        if self.temperature_ != 1:
            priors = self.class_prior_[:, None]
            log_odds /= self.temperature_
            log_odds += (1 - 1 / self.temperature_) * np.log(np.where(priors > 0, priors, 1))
        log_odds -= log_odds.max(axis=0)
        return log_odds

    def _compute_probabilities(self, values: Reals) -> Reals:
        odds = np.exp(self._compute_log_odds(values))
        return np.ascontiguousarray((odds / odds.sum(axis=0)).T)

    def _compute_log_probabilities(self, values: Reals) -> Reals:
        log_odds = self._compute_log_odds(values)
        return np.ascontiguousarray((log_odds - np.log(np.exp(log_odds).sum(axis=0))).T)

    def _predict_labels(self, values: Reals) -> Reals:
        return np.asarray(self.classes_[self._compute_log_odds(values).argmax(axis=0)])

    def _apply_in_blocks(self, values: Reals, function: Callable[[Reals], Reals]) -> Reals:
        """Apply `function` to blocks of rows, to bound the size of its (N, K) temporary array."""
        block_size = max(_BLOCK_CELLS // len(self.distribution_.weights), 1)
        if len(values) <= block_size:
            return function(values)
        try:
            empty = function(values[:0])
            out = np.empty((len(values), *empty.shape[1:]), empty.dtype)
            for start in range(0, len(values), block_size):
                out[start : start + block_size] = function(values[start : start + block_size])
        except ValueError:
            # Raise the error again, with the row index relative to the whole table.
            self._check_finite(values, self.distribution_.names)
            raise
        return out

    def predict(self, X: Any) -> Any:
        """Return each row's most probable class, of shape (N,)."""
        return self._apply_to_rows(X, self._apply_in_blocks, self._predict_labels)

    def predict_proba(self, X: Any) -> Any:
        """Return the classes' probabilities for each row, of shape (N, n_classes)."""
        return self._apply_to_rows(X, self._apply_in_blocks, self._compute_probabilities)

    def predict_log_proba(self, X: Any) -> Any:
        """Return the logarithms of `predict_proba`, which stay finite where that underflows."""
        return self._apply_to_rows(X, self._apply_in_blocks, self._compute_log_probabilities)

    def score_samples(self, X: Any) -> Any:
        """Return each row's log density, of shape (N,). It is low for rows unlike every class."""
        return self._apply_to_rows(X, self._score_rows, Output.LOG_DENSITIES)

    def mahalanobis(self, X: Any) -> Any:
        """Return each row's distance from each class, of shape (N, n_classes).

        It is that of the observed cells from the class's nearest component, in its covariance.
        """
        return self._apply_to_rows(X, self._apply_in_blocks, self._compute_distances)

    def _compute_distances(self, values: Reals) -> Reals:
        mixture = self.distribution_
        has_missing = self._check_finite(values, mixture.names)
        if isinstance(mixture, LowRankMixture):
            model = mixture._model
            distances = model.map_blocks(lambda rows: model.infer_factors(rows).distances, values)
        else:
            distances = _compute_observed_distances(mixture._kernel, values, has_missing)
        return np.sqrt(np.minimum.reduceat(distances, get_class_starts(self.n_components_), axis=1))

    def summary(self) -> Text:
        """Describe what cross-validation chose, and each class's prior and components."""
        priors, df = self.class_prior_, getattr(self.distribution_.components[0], "df", None)
        tails = "Gaussian components" if df is None else f"Student-t components with df={df:g}"
        rows = zip(self.classes_, priors, self.n_components_, strict=True)
        cells = [[str(label), f"{prior:.4g}", str(count)] for label, prior, count in rows]
        table = format_text_table([["class", "prior", "components"], *cells])
        return Text(
            f"{self!r}\n{tails}; pooling {self.pooling_:g}, ridge {self.ridge_:g}, temperature "
            f"{self.temperature_:g}\n\n{table}"
        )

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the fraction of rows whose class is predicted correctly. A Dask X is loaded."""
        X, y, sample_weight = align_row_arguments(X, y=y, sample_weight=sample_weight)
        predicted, labels = np.asarray(self.predict(X)), _read_labels(y)
        self._check_length(labels, len(predicted))
        return float(
            np.average(predicted == labels, weights=as_weights(sample_weight, len(labels)))
        )
