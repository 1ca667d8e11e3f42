"""Fit copies of one estimator to many tables, with small tables in batches.

Python is faster at one step of many fits than at all steps of one fit, since that step's code stays
in the processor's caches. A batch therefore goes through the steps together.
"""

import copy
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from typing import Any

import numpy as np

from gaussx._core.exceptions import collect_warnings
from gaussx._core.randomness import derive_seed
from gaussx._data.source_factory import open_source
from gaussx._data.tables import Names
from gaussx._em.data import FitData, prepare_data
from gaussx._em.families.base import Family
from gaussx._em.fit import create_context, finalize_fit
from gaussx._em.options import FitOptions, Report
from gaussx._em.result import FitResult
from gaussx._em.search import RunSet, search_best_runs
from gaussx._em.stages import FitContext
from gaussx.estimators.mixture import MixtureEstimator

BATCH_SIZE = 32
"""Enough searches to balance the threads, and few enough for their memory to stay in cache."""
_TABLE_ERRORS = ValueError, TypeError, ArithmeticError, MemoryError


class _TableFit:
    """One table's fit. Each step of `BatchFitter` sets further attributes."""

    estimator: MixtureEstimator
    arguments: tuple[FitData, Family, FitOptions, int]
    context: FitContext
    run_set: RunSet | None = None
    result: FitResult

    def __init__(self, key: Any, table: Any) -> None:
        self.key, self.table = key, table


class BatchFitter:
    """Collects, by each table's key, its fitted estimator or its error, and its warnings."""

    def __init__(self, estimator: MixtureEstimator, report: Report | None, n_tables: int) -> None:
        self.estimator, self.report, self.n_tables = estimator, report, n_tables
        self.params = estimator.get_params()
        self.mutable_params = {
            name: value for name, value in self.params.items() if copy.deepcopy(value) is not value
        }
        self.fits: dict[Any, Any] = {}
        self.errors: dict[Any, Exception] = {}
        self.warnings: dict[Any, list[Warning]] = {}
        self._n_fitted = 0
        self._iterator_error: Exception | None = None
        self._requests: dict[tuple[int, Names], tuple[Family, FitOptions]] = {}

    def fit_tables(self, keyed_tables: Iterable[tuple[Any, Any]]) -> None:
        """Fit each table. While other threads search one batch, this one runs the Python steps."""
        tables = iter(keyed_tables)

        def finalize_and_prepare(previous: list[_TableFit]) -> list[_TableFit] | None:
            self._run_steps(previous, self._finalize_fit, self._store_result)
            return self._prepare_batch(tables)

        previous: list[_TableFit] = []
        batch = self._prepare_batch(tables)
        while batch is not None:
            get_next_batch = cache(partial(finalize_and_prepare, previous))
            self._search_batch(batch, get_next_batch)
            previous, batch = batch, get_next_batch()
        self._run_steps(previous, self._finalize_fit, self._store_result)
        if self._iterator_error:
            raise self._iterator_error

    def _prepare_batch(self, tables: Iterator[tuple[Any, Any]]) -> list[_TableFit] | None:
        """Return the planned fits of the next tables, or None at the end."""
        batch: list[_TableFit] = []
        while len(batch) < BATCH_SIZE and not self._iterator_error:
            try:
                fit = _TableFit(*next(tables))
            except StopIteration:
                break
            except _TABLE_ERRORS as error:
                # Raised here, it would be taken for the error of a table that is being searched.
                self._iterator_error = error
                break
            self.fits[fit.key] = None
            if type(self.estimator).fit is not MixtureEstimator.fit:
                self._run_steps([fit], self._create_estimator, self._call_overridden_fit)
            elif self._run_steps([fit], self._create_estimator, self._read_table):
                # A table may wait only if its rows were copied, since the caller may overwrite it.
                if fit.arguments[0].sample.is_full_data:
                    batch.append(fit)
                else:
                    self._run_steps([fit], self._plan_fit, self._finalize_fit, self._store_result)
        return self._run_steps(batch, self._plan_fit) if batch else None

    def _search_batch(self, batch: list[_TableFit], foreground: Callable[[], object]) -> None:
        """Search the small fits together. `_finalize_fit` searches the others one by one."""
        small_fits = [fit for fit in batch if fit.context.plan.is_small_search]
        if not small_fits:
            return
        try:
            run_sets = search_best_runs([fit.context for fit in small_fits], foreground)
        except _TABLE_ERRORS:
            # Searching each table alone shows which of them failed.
            return
        for fit, run_set in zip(small_fits, run_sets, strict=True):
            fit.run_set = run_set

    def _run_steps(
        self, batch: list[_TableFit], *steps: Callable[[_TableFit], None]
    ) -> list[_TableFit]:
        """Apply each step to all fits, and return those without an error."""
        with collect_warnings() as warnings:
            for step in steps:
                for fit in batch:
                    try:
                        step(fit)
                    except _TABLE_ERRORS as error:
                        # A traceback would keep the failed fit's arrays alive.
                        self.errors[fit.key] = error.with_traceback(None)
                        batch = [other for other in batch if other is not fit]
                    if warnings:
                        self.warnings.setdefault(fit.key, []).extend(warnings)
                        warnings.clear()
        return batch

    def _create_estimator(self, fit: _TableFit) -> None:
        params = self.params
        if self.mutable_params:
            params = params | copy.deepcopy(self.mutable_params)
        fit.estimator = type(self.estimator)(**params)

    def _call_overridden_fit(self, fit: _TableFit) -> None:
        fit.estimator.fit(_reshape_vector_to_column(fit.table))
        self._store_estimator(fit)

    def _read_table(self, fit: _TableFit) -> None:
        source = open_source(_reshape_vector_to_column(fit.table))
        columns = source.n_columns, source.names
        if columns not in self._requests:
            options = self.estimator._create_options(*columns)
            self._requests[columns] = self.estimator._create_family(*columns), options
        family, options = self._requests[columns]
        family = fit.estimator._adapt_family_to_source(source, family)
        seed = derive_seed(fit.estimator.random_state)
        fit.arguments = prepare_data(source, family, options, seed), family, options, seed

    def _plan_fit(self, fit: _TableFit) -> None:
        fit.context = create_context(*fit.arguments)

    def _finalize_fit(self, fit: _TableFit) -> None:
        context = fit.context
        if fit.run_set is None:
            context = context._replace(options=context.options._replace(report=self.report))
        fit.result = finalize_fit(context, fit.run_set or search_best_runs([context])[0])

    def _store_result(self, fit: _TableFit) -> None:
        fit.result.issue_warnings()
        fit.estimator._set_state_from_result(fit.result)
        self._store_estimator(fit)

    def _store_estimator(self, fit: _TableFit) -> None:
        self.fits[fit.key] = fit.estimator
        self._n_fitted += 1
        if self.report:
            n_finished = self._n_fitted + len(self.errors)
            fraction = self.n_tables and n_finished / self.n_tables
            self.report(f"table {n_finished:,}", fraction, fit.estimator.lower_bound_)


def _reshape_vector_to_column(table: Any) -> Any:
    if isinstance(table, list | tuple) and table and np.isscalar(table[0]):
        table = np.asarray(table)
    return table[:, None] if isinstance(table, np.ndarray) and table.ndim == 1 else table
