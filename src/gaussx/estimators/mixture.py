"""The base class of the mixture estimators, which wraps the EM layer and `distribution_`."""

import math
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np

from gaussx._core.arrays import Floats, Integers, Reals
from gaussx._core.checks import check_choice, check_integer, check_number
from gaussx._core.randomness import Seed, as_generator, derive_seed
from gaussx._core.scoring import Output
from gaussx._core.simd import Components, Moments, Rows
from gaussx._data.source_factory import open_table
from gaussx._data.sources import Source, get_imprecision
from gaussx._data.tables import Names
from gaussx._data.weights import WEIGHT_TYPES
from gaussx._em import online
from gaussx._em.families.base import Family
from gaussx._em.families.constraints import Constraints
from gaussx._em.families.population import to_population_components, with_weights
from gaussx._em.fit import fit_mixture
from gaussx._em.initialization import INIT_PARAMS
from gaussx._em.options import FitOptions, Start
from gaussx._em.result import FitResult
from gaussx.distributions import Mixture
from gaussx.distributions._parts.fitting import parse_strength
from gaussx.distributions.base import Distribution
from gaussx.estimators.arguments import is_auto, read_probabilities
from gaussx.estimators.assignment import AssignedParameters, assignable
from gaussx.estimators.base import Estimator, derived
from gaussx.estimators.known_labels import open_labeled_source
from gaussx.estimators.likelihood import compute_log_likelihood
from gaussx.estimators.locks import get_lock
from gaussx.estimators.progress import PLAN_VERBOSITY, Progress, print_plan
from gaussx.estimators.state import FittedState
from gaussx.estimators.streaming import Buffer, update_from_batch
from gaussx.estimators.summaries import Summary, create_summary


class MixtureEstimator(Estimator):
    """A mixture that is fitted in a batch or online.

    A subclass implements `_create_family`, `_add_initial_parameters`, `_create_warm_start`,
    `_create_distribution`, `_create_background`, `_get_family_state`, `_set_state_from_assigned`
    and `_describe_components`.
    """

    _estimator_type = "density_estimator"
    n_components: int
    shrinkage: float | str
    weight_type: str
    algorithm: str
    tol: float | str
    max_iter: int | str
    n_init: int | str
    init_params: str
    halflife: float | None
    random_state: Seed
    warm_start: bool
    verbose: int
    verbose_interval: int
    noise: bool | float = False

    _fitted_state: FittedState | None = None
    _buffer: Buffer | None = None
    """Rows that `partial_fit` retains, possibly before there is a fit."""
    _assigned: AssignedParameters | None = None
    """Assigned parameters that replace `_fitted_state` at the next use."""
    _allows_assignment = True

    def __sklearn_is_fitted__(self) -> bool:
        return self._fitted_state is not None or self._assigned is not None

    def _require_fitted(self) -> None:
        if self._assigned is not None:
            with get_lock(self):
                if assigned := self._assigned:
                    means, names = assigned.read_means()
                    weights = read_probabilities(assigned.get("weights_"), "weights_", len(means))
                    self._set_state_from_assigned(assigned, weights, means, names)
        elif self._fitted_state is None:
            super()._require_fitted()

    def _get_fitted_state(self) -> FittedState:
        """Return the state, after applying any assigned parameters."""
        if self._assigned is not None or self._fitted_state is None:
            self._require_fitted()
        assert self._fitted_state is not None
        return self._fitted_state

    def _get_last_state(self) -> FittedState:
        """Return the state of the last fit, if there is one, and leave assignments pending."""
        return self._fitted_state or self._get_fitted_state()

    def _set_fitted_state(self, state: FittedState) -> None:
        # One update, so that another thread never sees the new state with stale assignments.
        vars(self).update(_fitted_state=state, _buffer=None, _assigned=None)

    @property
    def distribution_(self) -> Mixture:  # type: ignore[override]
        """The fitted model."""
        return self._get_fitted_state().distribution

    @property
    def converged_(self) -> bool:
        """Whether the fit met its tolerance."""
        return self._get_last_state().converged

    @property
    def degenerate_(self) -> bool:
        """Whether the fit has issued a `DegenerateFitWarning`."""
        return self._get_last_state().degenerate

    @property
    def n_iter_(self) -> int:
        """The number of iterations in the final EM run, excluding the search's other runs."""
        return self._get_last_state().n_iter

    @property
    def lower_bound_(self) -> float:
        """The objective per row of the returned parameters; without a prior, ``score(X)``."""
        return self._get_last_state().lower_bound

    @property
    def lower_bounds_(self) -> list[float]:
        """The objective in each iteration of the final EM run.

        It is lower in iterations of mini-batch EM, which scores each batch before the update.
        """
        return list(self._get_last_state().lower_bounds)

    @property
    def n_parameters_(self) -> int:
        """The number of free parameters."""
        return self._get_last_state().n_parameters

    @property
    def _constraints(self) -> Constraints:
        return self._get_fitted_state().constraints

    @property
    def _online_state(self) -> online.OnlineState | None:
        return self._get_fitted_state().online_state

    def _set_state_from_assigned(
        self, assigned: AssignedParameters, weights: Floats, means: Floats, names: Names
    ) -> None:
        """Validate the remaining assigned parameters, and set the fitted state from them."""
        raise NotImplementedError

    def _create_family(self, n_columns: int, names: Names) -> Family:
        """Create the model from the constructor parameters."""
        raise NotImplementedError

    def _add_initial_parameters(
        self, options: FitOptions, n_columns: int, names: Names
    ) -> FitOptions:
        """Return `options` with the user's initial parameters."""
        raise NotImplementedError

    def _create_warm_start(self, family: Family) -> Start:
        raise NotImplementedError

    def _create_distribution(
        self, family: Family, components: Components, input_moments: Moments, names: Names
    ) -> Mixture:
        raise NotImplementedError

    def _create_background(self, box: Floats, foreground: Mixture) -> Distribution:
        """Return the uniform distribution that `box` represents in the kernels."""
        raise NotImplementedError

    def _create_full_distribution(
        self, family: Family, components: Components, input_moments: Moments, names: Names
    ) -> Mixture:
        """Convert the kernel components, and any background, to the population distribution."""
        untruncated = to_population_components(components, family.constraints)
        if untruncated.box is None:
            return self._create_distribution(family, untruncated, input_moments, names)
        normalized = with_weights(untruncated, untruncated.weights / untruncated.weights.sum())
        foreground = self._create_distribution(family, normalized, input_moments, names)
        box = untruncated.box if (span := family.constraints.background_range) is None else span
        parts = [*foreground.components, self._create_background(box, foreground)]
        return Mixture(np.append(untruncated.weights, untruncated.background), parts)

    def _describe_components(self) -> list[tuple[str, Floats]]:
        """Return labeled rows for `summary`, with one value per component."""
        raise NotImplementedError

    def _adapt_family_to_source(self, source: Source, family: Family) -> Family:
        """Return `family` with any options that depend on the rows of `source`."""
        return family

    def _get_family_state(self, family: Family, names: Names) -> dict[str, Any]:
        """Return the family-specific fields of `FittedState`."""
        raise NotImplementedError

    def _create_fitted_family(self) -> Family:
        family = self._create_family(*self._get_input_columns())
        return replace(
            family, n_components=self._n_fitted_components, constraints=self._constraints
        )

    def _read_shrinkage(self, has_prior: bool = False) -> float | None:
        """Read `shrinkage`. "auto" is 0 with a prior, which already shrinks, or with plain EM."""
        strength = parse_strength(self.shrinkage)
        return 0 if strength is None and (has_prior or self.algorithm == "em") else strength

    def _create_options(self, n_columns: int, names: Names) -> FitOptions:
        return self._add_initial_parameters(self._create_common_options(), n_columns, names)

    def _create_common_options(self) -> FitOptions:
        check_integer(self.n_components, "n_components", minimum=1)
        check_integer(self.verbose_interval, "verbose_interval", minimum=1)
        self._read_halflife()

        def read_optional_integer(name: str, minimum: int) -> int | None:
            value = getattr(self, name)
            return None if is_auto(value) else check_integer(value, name, minimum=minimum)

        return FitOptions(
            plain_em=check_choice(self.algorithm, "algorithm", ("auto", "em")) == "em",
            tol=None if is_auto(self.tol) else check_number(self.tol, "tol", minimum=0),
            max_iter=read_optional_integer("max_iter", minimum=0),
            n_init=read_optional_integer("n_init", minimum=1),
            init_params=check_choice(self.init_params, "init_params", ("auto", *INIT_PARAMS)),
            weight_type=check_choice(self.weight_type, "weight_type", WEIGHT_TYPES),
        )

    def _read_halflife(self) -> float | None:
        return None if self.halflife is None else check_number(self.halflife, "halflife", above=0)

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        labels: Any = None,
        errors: Any = None,
    ) -> Self:
        """Fit the mixture. If this fails or is interrupted, an earlier fit stays as it was.

        Parameters
        ----------
        X : array-like of shape (N, D), re-iterable of such chunks, or Dask collection
            The rows. A `GaussianMixture` also takes `Intervals`.
        y : ignored
            Present for scikit-learn's pipelines.
        sample_weight : array-like of shape (N,), optional
            The rows' weights, read as `weight_type` says. A series is matched to a frame by its
            index. For chunks or Dask they may be split in the same way as X.
        labels : array-like of shape (N,), optional
            The component of each row where it is known, and -1 or NaN elsewhere. X must then fit
            in memory.
        errors : array-like of shape (N, D), (D,) or (N, D, D), optional
            For a `GaussianMixture`, the standard deviation of each cell's or each column's
            measurement error, or each row's error covariance. The fit is then the distribution of
            the true values. For chunks or Dask they may be split in the same way as X.

        Returns
        -------
        self
        """
        self._fit_rows(open_labeled_source(X, sample_weight, errors, labels, self.n_components))
        if labels is not None:
            self._fitted_state = replace(self._get_fitted_state(), used_labels=True)
        return self

    def _fit_rows(self, source: Source) -> None:
        result = self._fit_source(
            source, warm=bool(self.warm_start) and self.__sklearn_is_fitted__()
        )
        result.issue_warnings()
        self._set_state_from_result(result)

    def _fit_source(
        self, source: Source, warm: bool, options: FitOptions | None = None
    ) -> FitResult:
        names = source.names
        if warm:
            self._check_continuation(source.n_columns, names)
            # An unlabeled X inherits the fitted column names, to which the parameters are aligned.
            names = names or self._get_input_columns()[1]
        options = options or self._create_options(source.n_columns, names)
        family = self._adapt_family_to_source(source, self._create_family(source.n_columns, names))
        if warm:
            previous_bound = self.lower_bounds_[-1] if self.lower_bounds_ else -math.inf
            options = options._replace(
                warm_start=self._create_warm_start(family),
                warm_bound=previous_bound,
                warm_background=self.noise_weight_ if self._constraints.has_background else None,
            )
        seed = derive_seed(self.random_state)
        with Progress(self.verbose, self.verbose_interval) as report:
            if report:
                report_plan = print_plan if self.verbose >= PLAN_VERBOSITY else None
                options = options._replace(report=report, report_plan=report_plan)
            result = fit_mixture(source, family, options, seed)
        return result if names is result.names else result._replace(names=names)

    def _set_state_from_result(self, result: FitResult) -> None:
        """Replace the fitted state in one step."""
        family, names = result.family, result.names
        mixture = self._create_full_distribution(
            family, result.components, result.input_moments, names
        )
        state = FittedState.from_result(result, mixture, **self._get_family_state(family, names))
        self._set_fitted_state(state)

    def _set_state_from_parameters(
        self,
        mixture: Mixture,
        family: Family,
        names: Names,
        online_state: online.OnlineState | None = None,
    ) -> None:
        """Set the fitted state from parameters that this estimator did not fit."""
        fields = self._get_family_state(family, names)
        state = FittedState.from_parameters(mixture, family, online_state=online_state, **fields)
        self._set_fitted_state(state)

    @property
    def _n_fitted_components(self) -> int:
        """The number of fitted components, excluding any background."""
        return len(self.distribution_.weights) - self._constraints.has_background

    def _check_continuation(self, n_columns: int, names: Names) -> None:
        self._check_columns(n_columns, names, self._get_input_columns())
        if (n_fitted := self._n_fitted_components) != self.n_components:
            raise ValueError(
                f"n_components={self.n_components}, but the fit to continue has {n_fitted}. "
                "Call fit with warm_start=False."
            )

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn from one more batch, of any size, by online EM.

        The first rows of a stream are buffered, and refitted each time that their number doubles,
        so that an optimum is not chosen on a few rows. The estimator is unfitted until there are
        enough to initialize it. After `fit`, the stream continues from that fit. Without
        `halflife`, rows unlike the earlier ones are buffered and refitted in the same way, so their
        order matters little. A batch that raises changes nothing. Concurrent calls are serialized.

        Parameters
        ----------
        X : array-like of shape (N, D)
            The batch.
        y : ignored
            Present for scikit-learn's pipelines.
        sample_weight : array-like of shape (N,), optional
            The rows' weights, on the scale of the earlier ones.

        Returns
        -------
        self
        """
        batch = open_table(X, sample_weight, allow_empty=True)
        state = self._fitted_state
        if (
            batch.imprecision
            or self.noise
            or getattr(self, "support", None) is not None
            or (state and not state.constraints.are_plain)
        ):
            raise ValueError(
                "partial_fit does not take noise, a support or Intervals. Pass the chunks to fit."
            )
        with get_lock(self):
            update_from_batch(self, batch.rows, batch.names)
        return self

    def fit_predict(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        labels: Any = None,
        errors: Any = None,
    ) -> Any:
        """Fit the mixture as `fit` does, and return `predict(X)`."""
        self.fit(X, sample_weight=sample_weight, labels=labels, errors=errors)
        return self.predict(X, errors=errors)

    def predict(self, X: Any, *, errors: Any = None) -> Any:
        """Return each row's most probable component, or -1 for noise; lazily for Dask.

        X and `errors` are as for `fit`, here and in the other scoring methods.
        """
        return self._compute_scores(X, errors, Output.LABELS)

    def predict_proba(self, X: Any, *, errors: Any = None) -> Any:
        """Return the components' probabilities for each row (Bishop 9.13), of shape (N, K).

        With `noise`, one more column holds the background's.
        """
        return self._compute_scores(X, errors, Output.RESPONSIBILITIES)

    def score_samples(self, X: Any, *, errors: Any = None) -> Any:
        """Return the log density of each row's observed columns, of shape (N,); lazily for Dask.

        It is the likelihood of the row as recorded: convolved with its errors, integrated over
        its intervals, and given that it lies in the support.
        """
        return self._compute_scores(X, errors, Output.LOG_DENSITIES)

    def _compute_scores(self, X: Any, errors: Any, output: Output) -> Any:
        if type(X) is np.ndarray and errors is None:
            values = self._read_rows(X)
            if self._constraints.are_plain:
                return self._score_rows(values, output)
        return self._apply_to_blocks(X, errors, partial(self._score_block, output))

    def _score_block(self, output: Output, rows: Rows) -> Reals:
        if rows.imprecise:
            self._create_fitted_family().require_supported(
                get_imprecision(rows), self.n_features_in_
            )
        scores = self._score_observed(rows, output)
        return self._relabel_background(scores) if output is Output.LABELS else scores

    def _score_observed(self, rows: Rows, output: Output) -> Reals:
        return self._score_rows(rows.values, output)

    def _relabel_background(self, labels: Reals) -> Reals:
        if self._constraints.has_background:
            labels[labels == self._n_fitted_components] = -1
        return labels

    def score(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, errors: Any = None
    ) -> float:
        """Return the mean log density of the rows in which anything is observed."""
        log_likelihood, sample_size = compute_log_likelihood(self, X, sample_weight, errors)
        return log_likelihood / sample_size

    def bic(self, X: Any, sample_weight: Any = None, *, errors: Any = None) -> float:
        """Return the Bayesian information criterion, -2 log L + p log N. Lower is better."""
        log_likelihood, sample_size = compute_log_likelihood(self, X, sample_weight, errors)
        return -2 * log_likelihood + self.n_parameters_ * math.log(sample_size)

    def aic(self, X: Any, sample_weight: Any = None, *, errors: Any = None) -> float:
        """Return Akaike's information criterion, -2 log L + 2 p. Lower is better."""
        return (
            -2 * compute_log_likelihood(self, X, sample_weight, errors)[0] + 2 * self.n_parameters_
        )

    def sample(self, n_samples: int = 1, rng: Seed = None) -> tuple[Floats, Integers]:
        """Draw independent rows. With a `support` they lie in it, unlike those of `distribution_`.

        Parameters
        ----------
        n_samples : int, default 1
            The number of rows.
        rng : int, numpy.random.Generator or None
            The source of randomness; by default `random_state`.

        Returns
        -------
        X : ndarray of shape (n_samples, D)
            The rows, in random order.
        labels : ndarray of shape (n_samples,)
            The component that each came from, or -1 for noise.
        """
        self._require_fitted()
        generator = (
            as_generator(self.random_state, "random_state") if rng is None else as_generator(rng)
        )
        n_rows = check_integer(n_samples, "n_samples")
        draws, labels = self._draw_rows(n_rows, generator)
        return draws.reshape(n_rows, self.n_features_in_), self._relabel_background(labels)

    def _draw_rows(self, n_rows: int, rng: "np.random.Generator") -> tuple[Floats, Integers]:
        return self.distribution_._sample_with_labels(n_rows, rng)

    @assignable
    def weights_(self) -> Floats:
        """The mixing probabilities, of shape (K,). With `noise_weight_` they sum to one."""
        return self.distribution_.weights[: self._n_fitted_components]

    @derived
    def noise_weight_(self) -> float:
        """The probability of the uniform background, which is zero without `noise`."""
        return float(self.distribution_.weights[self._n_fitted_components :].sum())

    @derived
    def shrinkage_(self) -> Floats:
        """The largest fraction, in any direction, of each component's variance due to shrinkage."""
        if self._online_state is None:
            return np.zeros(len(self.weights_))
        return self._create_fitted_family().measure_shrinkage(self._online_state.average)

    def summary(self, digits: int = 6) -> Summary:
        """Describe the fit's quality, and its parameters to `digits` significant digits."""
        self._require_fitted()
        return create_summary(self, digits)

    def _get_objective_name(self) -> str | None:
        """Return the name of the objective, or None if it is the log-likelihood."""
        return None
