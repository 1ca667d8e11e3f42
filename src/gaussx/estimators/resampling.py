"""Standard errors and intervals of fitted parameters, by the bootstrap."""

from collections.abc import Callable, Iterator
from functools import cached_property
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from gaussx._core.arrays import Floats
from gaussx._core.checks import check_integer, compute_tail_probability
from gaussx._core.randomness import Seed, as_generator
from gaussx.distributions.base import Distribution
from gaussx.estimators.mixture import MixtureEstimator
from gaussx.estimators.refits import Refits, refit_distribution, refit_mixture
from gaussx.estimators.text import format_text_table

_MAX_ENTRIES_SHOWN = 30


class Parameters(SimpleNamespace):
    """An array for each parameter, named as the estimator's attribute without its underscore.

    For a single distribution the names are those of its own attributes, such as `mean` and `std`.

    Attributes
    ----------
    weights, means : ndarray
        For every family.
    noise_weight : ndarray of shape ()
        With `noise`.
    covariances : ndarray
        For all but von Mises components, in the shape that `covariance_type` gives it.
    df : ndarray
        For Student-t components.
    kappas : ndarray
        For von Mises components.
    """

    def _map_arrays(self, function: Callable[[Floats], Floats]) -> "Parameters":
        return Parameters(**{name: function(values) for name, values in vars(self).items()})


class _Entry(NamedTuple):
    """One scalar entry of a parameter array."""

    parameter: str
    component: int | None
    """None if the components share it."""
    columns: tuple[int, ...]

    @property
    def array_index(self) -> tuple[int, ...]:
        return self.columns if self.component is None else (self.component, *self.columns)

    def get_value(self, parameters: Parameters) -> Any:
        return getattr(parameters, self.parameter)[(..., *self.array_index)]


class Bootstrap:
    """The result of `bootstrap`.

    Attributes
    ----------
    estimates : Parameters
        The model's own parameters.
    resamples : Parameters
        Those of the refits, along an extra first axis. A mean direction is given within half a
        turn of its estimate, so it may lie outside the range of the data.
    standard_errors : Parameters
        The standard deviations of the resamples; infinite for a `df` that is ever infinite.
    n_resamples : int
        The number of refits.
    """

    def __init__(self, refits: Refits) -> None:
        self._refits, self._n_columns, self._names = refits, refits.n_columns, refits.names
        self.estimates = Parameters(**refits.estimates)
        self.resamples = Parameters(**refits.resamples)
        self.n_resamples = len(next(iter(refits.resamples.values())))
        self.standard_errors = self.resamples._map_arrays(_compute_standard_deviation)

    @cached_property
    def distributions(self) -> tuple[Any, ...]:
        """The refitted distributions, from which to compute any derived quantity."""
        return tuple(self._refits.create_distributions())

    def interval(self, probability: float = 0.95) -> tuple[Parameters, Parameters]:
        """Return the percentile interval of each parameter.

        Parameters
        ----------
        probability : float, default 0.95
            The fraction of the resamples that lie inside.

        Returns
        -------
        lower, upper : Parameters
        """
        # Order statistics need no arithmetic, which an infinite df would spoil.
        rank = max(int(compute_tail_probability(probability) * (self.n_resamples + 1) + 1e-9), 1)
        ordered = self.resamples._map_arrays(lambda values: np.sort(values, axis=0))
        return ordered._map_arrays(lambda v: v[rank - 1].copy()), ordered._map_arrays(
            lambda v: v[-rank].copy()
        )

    def _iterate_entries(self) -> Iterator[_Entry]:
        """Yield the scalar entries, except those that symmetry or the structure fixes."""
        for name, values in vars(self.estimates).items():
            is_shared = values.ndim == 0 or name in self._refits.shared_parameters
            for index in np.ndindex(values.shape):
                entry = (
                    _Entry(name, None, index) if is_shared else _Entry(name, index[0], index[1:])
                )
                row, column = entry.columns if len(entry.columns) == 2 else (0, 0)
                if row == column or (row < column and not self._refits.diagonal):
                    yield entry

    def _get_column_label(self, column: int) -> Any:
        return self._names[column] if self._names else f"x{column}"

    def _compute_statistics(self, probability: float) -> dict[str, Parameters]:
        lower, upper = self.interval(probability)
        errors = self.standard_errors
        return {
            "estimate": self.estimates,
            "standard_error": errors,
            "lower": lower,
            "upper": upper,
        }

    def to_frame(self, probability: float = 0.95) -> Any:
        """Return a pandas data frame with a row for each number among the parameters.

        Parameters
        ----------
        probability : float, default 0.95
            The coverage probability of the intervals.

        Returns
        -------
        pandas.DataFrame
            The columns "parameter", "component", "column" and "other_column" say which number it
            is, and are empty where they do not apply. Then come "estimate", "standard_error",
            "lower" and "upper".
        """
        import pandas

        statistics = self._compute_statistics(probability)
        records = [
            [
                entry.parameter,
                entry.component,
                *[*map(self._get_column_label, entry.columns), None, None][:2],
                *(float(entry.get_value(values)) for values in statistics.values()),
            ]
            for entry in self._iterate_entries()
        ]
        column_names = ["parameter", "component", "column", "other_column", *statistics]
        return pandas.DataFrame(records, columns=column_names).astype({"component": "Int64"})

    def plot(self, parameter: str | None = None, columns: Any = None, **options: Any) -> Any:
        """Draw the intervals of `parameter`, by default the means, and return the axes."""
        from gaussx import plot

        return plot.intervals(self, parameter, columns, **options)

    def __repr__(self) -> str:
        statistics, entries = self._compute_statistics(0.95).values(), list(self._iterate_entries())
        cells = [["", "estimate", "standard error", "2.5%", "97.5%"]]
        for entry in entries[:_MAX_ENTRIES_SHOWN]:
            indices = [] if entry.component is None else [entry.component]
            indices += map(self._get_column_label, entry.columns)
            label = entry.parameter + (f"[{', '.join(map(str, indices))}]" if indices else "")
            cells.append([label, *(f"{entry.get_value(values):.4g}" for values in statistics)])
        lines = [
            f"Bootstrap of {self._refits.description}, {self.n_resamples:,} resamples",
            format_text_table(cells),
        ]
        if len(entries) > _MAX_ENTRIES_SHOWN:
            lines.append(f"Showing {_MAX_ENTRIES_SHOWN} of {len(entries):,}. See to_frame().")
        return "\n".join(lines)


def bootstrap(
    model: MixtureEstimator | Distribution,
    X: Any,
    n_resamples: int = 999,
    random_state: Seed = None,
    sample_weight: Any = None,
    *,
    errors: Any = None,
    labels: Any = None,
    **fit_options: Any,
) -> Bootstrap:
    """Refit a model to rows drawn with replacement, for standard errors and intervals.

    Each refit of a mixture starts from the model, so the components keep their identity. It has the
    model's structure, prior, fixed parameters and strength of shrinkage, and runs until it is well
    within sampling error of its optimum, whatever `tol` and `max_iter` are. A single distribution
    is refitted by its class's `fit`.

    Parameters
    ----------
    model : fitted mixture estimator, or a distribution that `fit` returned
        It is not changed.
    X : array-like of shape (N, D), or Intervals
        The rows that the model was fitted to. Dask collections, and for a mixture chunks, are read
        into memory.
    n_resamples : int, default 999
        The number of refits.
    random_state : int, numpy.random.Generator or None
        The source of the resamples. The result does not depend on the number of threads.
    sample_weight : array-like of shape (N,), optional
        The weights of the fit, read as the model's `weight_type` says. A count stands for that
        many rows. A row with a relative weight is drawn like any other, and keeps its weight.
    errors : array-like, optional
        The errors of the fit. Each row keeps its own.
    labels : array-like of shape (N,), optional
        The known labels of a mixture's fit, which are required if it had any.
    **fit_options
        For a distribution, the other arguments that its `fit` was given, such as `support`.

    Returns
    -------
    Bootstrap

    Examples
    --------
    >>> X = gx.datasets.faithful()
    >>> model = gx.GaussianMixture(2, random_state=0).fit(X)
    >>> gx.bootstrap(model, X, random_state=0).standard_errors.weights.round(2)
    array([0.03, 0.03])
    """
    n_resamples = check_integer(n_resamples, "n_resamples", minimum=2)
    rng = as_generator(random_state, "random_state")
    provided = {"errors": errors, "labels": labels}
    options = {name: value for name, value in provided.items() if value is not None} | fit_options
    if isinstance(model, MixtureEstimator):
        return Bootstrap(refit_mixture(model, X, sample_weight, n_resamples, rng, **options))
    if isinstance(model, Distribution) and hasattr(model, "fit"):
        return Bootstrap(refit_distribution(model, X, sample_weight, n_resamples, rng, options))
    raise TypeError(
        "model must be a mixture estimator such as GaussianMixture(2), or a distribution that has "
        f"a fit method, not {type(model).__name__}."
    )


def _compute_standard_deviation(values: Floats) -> Floats:
    varies, finite = (values != values[0]).any(axis=0), np.isfinite(values).all(axis=0)
    values = np.where(finite, values, 0)
    # Scale by a power of two, since the square of a covariance may overflow or underflow.
    exponents = np.frexp(np.abs(values).max(axis=0))[1]
    deviations = np.ldexp(np.ldexp(values, -exponents).std(axis=0, ddof=1), exponents)
    return np.where(varies, np.where(finite, deviations, np.inf), 0.0)
