"""Choose the number of components and the covariance structure."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np

from gaussx._core.checks import check_choice, check_integer
from gaussx._core.exceptions import warn
from gaussx._core.randomness import Seed, derive_seed
from gaussx._data.source_factory import as_column, open_source
from gaussx._data.sources import Source
from gaussx._data.support import read_support
from gaussx._em.families.base import Family
from gaussx._em.families.structures import CODES, LOW_RANK, ONE_COLUMN_CODES, Structure
from gaussx._em.families.student_t import StudentTFamily
from gaussx._em.families.truncated import create_gaussian_family
from gaussx._em.families.von_mises import VonMisesFamily
from gaussx._em.families.von_mises_fisher import VonMisesFisherFamily
from gaussx._em.low_rank.mixture import LowRankFit
from gaussx._em.options import FitOptions, Report
from gaussx._em.result import FitResult, sort_components
from gaussx._em.selection.criteria import create_information_criterion, split_held_out
from gaussx._em.selection.grid_search import ModelGridSearch, refit_on_source
from gaussx.distributions._parts.fitting import parse_strength
from gaussx.estimators.arguments import is_auto, read_component_counts, read_noise
from gaussx.estimators.gaussian_mixture import GaussianMixture
from gaussx.estimators.low_rank import create_state, search_low_rank
from gaussx.estimators.mixture import MixtureEstimator
from gaussx.estimators.progress import Progress
from gaussx.estimators.selection_table import (
    Candidate,
    SelectionTable,
    describe_solutions,
    sort_table,
)
from gaussx.estimators.student_mixture import StudentTMixture
from gaussx.estimators.von_mises_fisher_mixture import VonMisesFisherMixture
from gaussx.estimators.von_mises_mixture import (
    VonMisesMixture,
    adapt_family_to_angles,
    check_period,
    read_angular_noise,
)

CRITERIA = ("bic", "icl", "aic", "heldout")
_FAMILIES: dict[str, Any] = {
    "gaussian": GaussianMixture,
    "student_t": StudentTMixture,
    "von_mises": VonMisesMixture,
    "von_mises_fisher": VonMisesFisherMixture,
}
_MAX_DEFAULT_COMPONENTS = 9


@dataclass(frozen=True, repr=False)
class Selection:
    """The result of `select_mixture`.

    Attributes
    ----------
    best : estimator
        The best fitted model.
    table : SelectionTable
        Every model that was tried.
    criterion : str
        What the table's scores are.
    """

    best: MixtureEstimator
    table: SelectionTable
    criterion: str
    _fits: dict[tuple[str, int], FitResult | LowRankFit] = field(default_factory=dict)

    def get_model(self, covariance_type: str, n_components: int) -> MixtureEstimator:
        """Return the fitted estimator of one row of the table.

        Parameters
        ----------
        covariance_type : str
            As in the table.
        n_components : int
            As in the table.

        Returns
        -------
        estimator
            With ``criterion="heldout"``, any but the best is fitted without the held-out rows.
        """
        if n_components == 0:
            names = (row.covariance_type for row in self.table if row.n_components == 0)
            covariance_type = next(names, covariance_type)
        if (covariance_type, n_components) == self.table[0][:2]:
            return self.best
        if (fit := self._fits.get((covariance_type, n_components))) is None:
            raise ValueError(
                f"The table has no model with covariance_type={covariance_type!r} and "
                f"n_components={n_components!r}."
            )
        return _create_model(self.best, covariance_type, n_components, fit)

    def plot(self, ax: Any = None) -> Any:
        """Draw the scores against the number of components, and return the axes."""
        from gaussx import plot

        return plot.selection(self, ax=ax)

    def __repr__(self) -> str:
        return f"Best by {self.criterion} (lower is better): {self.best!r}\n\n{self.table!r}"


def select_mixture(
    X: Any,
    n_components: int | Iterable[int] | None = None,
    covariance_types: str | Iterable[str] | None = None,
    criterion: str = "bic",
    *,
    family: str = "gaussian",
    period: Any = None,
    n_init: int | str = "auto",
    shrinkage: float | str = 0,
    noise: bool | float = False,
    support: Any = None,
    errors: Any = None,
    sample_weight: Any = None,
    weight_type: str = "auto",
    random_state: Seed = None,
    verbose: int = 0,
) -> Selection:
    """Fit mixtures of each size and covariance structure, and return the best.

    Models are ranked by `criterion`, on the likelihood of the training rows unless it is "heldout".
    A component may hold a group of tied values. A model gets no credit for components that have
    collapsed onto rounded values or have too few rows, and the table marks it as degenerate. A
    warning is issued if the best model lies at the edge of `n_components`.

    Parameters
    ----------
    X : array-like of shape (N, D) or (N,), Intervals, re-iterable of chunks, or Dask collection
        The rows. A vector is one column.
    n_components : int or iterable of int, optional
        Up to 1,000 numbers, each at most 10,000; by default 1 to 9, and 0 too with `noise`. Models
        with more components than distinct rows, or with fewer than two values of X for each
        parameter, are skipped.
    covariance_types : str or iterable of str, optional
        The structures to try. By default all fourteen, or "E" and "V" for one column. With
        `Intervals` or a `support` they are the six diagonal ones. "low_rank" may be listed too.
    criterion : {"bic", "icl", "aic", "heldout"}, default "bic"
        Each is on the scale of -2 log-likelihood, so lower is better. "icl" adds to BIC a penalty
        for overlap. "heldout" scores a random quarter of the rows under fits to the rest. It
        takes the smallest model within two standard errors of the best, and refits it to all rows.
    family : {"gaussian", "student_t", "von_mises", "von_mises_fisher"}, default "gaussian"
        The kind of component.
    period : float or array-like of shape (D,), optional
        The length of one turn, for "von_mises"; by default 2 pi.
    n_init : int or "auto", default "auto"
        With a number, every model gets a full search with at least that many starts. "auto" does
        so for a small grid, and otherwise only for the best models.
    shrinkage : float or "auto", default 0
        As for `GaussianMixture`. The default is pure maximum likelihood, which the criteria assume.
    noise, support
        As for `GaussianMixture`. Every model gets them.
    errors : array-like, optional
        As for `GaussianMixture.fit`.
    sample_weight : array-like of shape (N,), optional
        The rows' weights, read as `weight_type` says.
    weight_type : {"auto", "counts", "relative"}, default "auto"
        As for `GaussianMixture`. It sets the sample size in the criterion.
    random_state : int, numpy.random.Generator or None
        The source of randomness.
    verbose : int, default 0
        As for `GaussianMixture`.

    Returns
    -------
    Selection
        Its `best` is the fitted estimator, and its `table` lists all the models.
    """
    source = open_source(as_column(X)[0], sample_weight, errors)
    box = read_support(support, source.n_columns, source.names)
    if support is not None and family != "gaussian":
        raise ValueError(f"support applies only to family='gaussian', not {family!r}.")
    estimator_class = _FAMILIES[check_choice(family, "family", _FAMILIES)]
    check_choice(criterion, "criterion", CRITERIA)
    min_count = 0 if noise else 1
    if n_components is None:
        n_components = range(min_count, _MAX_DEFAULT_COMPONENTS + 1)
    component_counts = read_component_counts(n_components, min_count)
    strength = parse_strength(shrinkage)
    params: dict[str, Any] = {"noise": noise} | ({} if support is None else {"support": support})
    models: dict[str, Family]
    names: list[str] = []
    if covariance_types is not None and family.startswith("von_mises"):
        raise ValueError(f"covariance_types does not apply to family={family!r}.")
    if family == "von_mises":
        params["period"] = check_period(
            2 * math.pi if period is None else period, source.n_columns, source.names
        )
        angular_family = VonMisesFamily(
            1, shrinkage=strength, period=params["period"], noise=read_angular_noise(noise)
        )
        models = {"von Mises": adapt_family_to_angles(source, angular_family)}
    elif period is not None:
        raise ValueError(f"period applies only to family='von_mises', not {family!r}.")
    elif family == "von_mises_fisher":
        spherical = VonMisesFisherFamily(1, shrinkage=strength, noise=read_angular_noise(noise))
        models = {"von Mises-Fisher": spherical.validate_source(source)}
    else:
        create_family = (
            partial(create_gaussian_family, support=box) if family == "gaussian" else StudentTFamily
        )
        diagonal_only = box is not None or source.imprecision == "Intervals"
        names = _read_covariance_types(covariance_types, source.n_columns, diagonal_only)
        models = {
            name: create_family(
                1,
                Structure.from_name(name, source.n_columns),
                None,
                strength,
                noise=read_noise(noise),
            )
            for name in names
            if name != LOW_RANK or family != "gaussian"
        }

    template = estimator_class(
        shrinkage=shrinkage, weight_type=weight_type, random_state=random_state, **params
    )
    n_starts = None if is_auto(n_init) else check_integer(n_init, "n_init", minimum=1)
    seed, options = derive_seed(random_state), FitOptions(n_init=n_starts, weight_type=weight_type)
    rows: list[Candidate] = []
    fits: dict[tuple[str, int], FitResult | LowRankFit] = {}
    if LOW_RANK in names:
        for row, fit in search_low_rank(template, source, component_counts, criterion):
            rows.append(row)
            fits[row[:2]] = fit
    if models:
        with Progress(verbose, interval=1, quantity=criterion) as report:
            table, results = _search_grid(
                source, models, component_counts, criterion, options, seed, report
            )
        rows, fits = [*table, *rows], fits | results
    # The grid has chosen its first row, by more than the score.
    best_row = min(
        rows[:1] + [row for row in rows if row.covariance_type == LOW_RANK], key=attrgetter("score")
    )
    best_fit = fits[best_row[:2]]
    result = best_fit.result if isinstance(best_fit, LowRankFit) else best_fit
    result.issue_warnings()
    others = [row for row in rows if row is not best_row]
    table = sort_table(best_row._replace(degenerate=bool(result.warning_messages)), others)
    best, best_n_components = (
        _create_model(template, *best_row[:2], best_fit),
        best_row.n_components,
    )
    if len(component_counts) > 1 and (
        best_n_components == component_counts[-1] or best_n_components == component_counts[0] > 1
    ):
        warn(
            f"The best model has {best_n_components} components, at the edge of the range that "
            "was tried. Widen n_components to see whether a better one lies beyond."
        )
    return Selection(best, table, criterion, fits)


def _search_grid(
    source: Source,
    models: dict[str, Family],
    component_counts: list[int],
    criterion: str,
    options: FitOptions,
    seed: int,
    report: Report | None,
) -> tuple[list[Candidate], dict[tuple[str, int], FitResult]]:
    """Return the table's rows, with the selected one first, and their fits."""
    training, scoring = source, create_information_criterion(criterion)
    if criterion == "heldout":
        rng = np.random.default_rng(seed)
        training, scoring = split_held_out(source, str(options.weight_type), rng)
    search = ModelGridSearch(
        training, list(models.values()), component_counts, scoring, options, seed
    )
    result = search.run_search(report)
    solutions, names = search.collect_solutions(), list(models)
    rows = describe_solutions(search, solutions, names)
    fits = {
        (names[index], count): FitResult(*solution, [], result.profile, result.names)
        for (index, count), solution in solutions.items()
    }
    fits[rows[0][:2]] = (
        result if training is source else refit_on_source(source, result, options, seed)
    )
    return rows, fits


def _create_model(
    template: MixtureEstimator, covariance_type: str, n_components: int, fit: FitResult | LowRankFit
) -> MixtureEstimator:
    params = template.get_params() | {"n_components": n_components}
    if "covariance_type" in params:
        params["covariance_type"] = covariance_type
    model = type(template)(**params)
    if isinstance(fit, LowRankFit):
        model._set_fitted_state(create_state(fit))
    else:
        model._set_state_from_result(sort_components(fit))
    return model


def _read_covariance_types(covariance_types: Any, n_columns: int, diagonal_only: bool) -> list[str]:
    if covariance_types is None:
        codes = [code for code in CODES if Structure(code).diagonal or not diagonal_only]
        return list(ONE_COLUMN_CODES) if n_columns == 1 else codes
    is_iterable = isinstance(covariance_types, Iterable) and not isinstance(covariance_types, str)
    if not (names := list(covariance_types) if is_iterable else [covariance_types]):
        raise ValueError("covariance_types must not be empty.")
    return names
