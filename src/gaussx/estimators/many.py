"""One estimator, fitted to each of many tables."""

from collections.abc import Iterable, Mapping
from operator import length_hint
from typing import Any

import numpy as np

from gaussx._core.exceptions import warn
from gaussx._data.tables import is_series
from gaussx.estimators.batch_fitter import BatchFitter
from gaussx.estimators.mixture import MixtureEstimator
from gaussx.estimators.progress import Progress
from gaussx.estimators.summaries import describe_components

_MAX_KEYS_SHOWN = 5


class _Fits:
    errors: dict[Any, Exception]
    warnings: dict[Any, list[Warning]]

    def to_frame(self) -> Any:
        """Return a pandas data frame with a row for each component of each fit.

        Its column "table" holds the key or index. A table that could not be fitted has one row,
        with the reason under "error".
        """
        import pandas

        records: list[dict[str, Any]] = []
        for key, fit in self.items() if isinstance(self, dict) else enumerate(self):  # type: ignore[arg-type]
            if fit is None:
                records.append({"table": key, "error": str(self.errors[key])})
                continue
            labels, columns = zip(*describe_components(fit), strict=True)
            quality = {
                "lower_bound": fit.lower_bound_,
                "converged": fit.converged_,
                "degenerate": fit.degenerate_,
            }
            records += [
                {"table": key, "component": k, **dict(zip(labels, row, strict=True)), **quality}
                for k, row in enumerate(np.transpose(columns).tolist())
            ]
        frame = pandas.DataFrame(records)
        # Nullable dtypes, since the row of a failed table has missing values.
        dtypes = {"component": "Int64", "converged": "boolean", "degenerate": "boolean"}
        value_columns = [
            name for name in frame if name not in ("table", "component", "error", *dtypes)
        ]
        order = ["table", "component", *value_columns, "converged", "degenerate", "error"]
        return frame.reindex(columns=order).astype(dtypes)


class FitList(_Fits, list[Any]):
    """The fits of a list of tables, with None for each that failed.

    Attributes
    ----------
    errors, warnings : dict
        By index, the exception of each table that failed, and gaussx's warnings for each table.
    """


class FitDict(_Fits, dict[Any, Any]):
    """The fits of a mapping or a group-by, with None for each table that failed.

    Attributes
    ----------
    errors, warnings : dict
        By key, the exception of each table that failed, and gaussx's warnings for each table.
    """


def fit_many(estimator: MixtureEstimator, tables: Any) -> FitList | FitDict:
    """Fit a copy of one estimator to each of many tables.

    Each result equals ``sklearn.base.clone(estimator).fit(table)`` in a loop. So an integer or a
    generator as `random_state` starts every fit from the same state, and None follows
    `numpy.random.seed`. Each kind of warning is given once.

    Parameters
    ----------
    estimator : mixture estimator
        It supplies the parameters, and is not changed.
    tables : iterable or mapping of tables, or a pandas or polars group-by
        A table is whatever `fit` takes, or a 1-D array, which is one column. The columns that a
        group-by groups by are left out.

    Returns
    -------
    FitList or FitDict
        A list for an iterable, and otherwise a dict. A table that cannot be fitted gives None and
        a warning. Both have `errors`, `warnings` and `to_frame`.

    Raises
    ------
    ValueError or TypeError
        The first table's error, if no table can be fitted, as when a parameter is invalid.
    """
    if not isinstance(estimator, MixtureEstimator):
        raise TypeError(
            f"estimator must be a mixture estimator such as GaussianMixture(2), not {estimator!r}."
        )
    keyed_tables = _get_keyed_tables(tables)
    n_tables = length_hint(tables if keyed_tables is None else keyed_tables)
    with Progress(estimator.verbose, estimator.verbose_interval) as report:
        fitter = BatchFitter(estimator, report, n_tables)
        fitter.fit_tables(enumerate(tables) if keyed_tables is None else keyed_tables)
    fits = fitter.fits
    errors = {key: fitter.errors[key] for key in fits if key in fitter.errors}
    warnings_by_table = {key: fitter.warnings[key] for key in fits if key in fitter.warnings}
    if errors and len(errors) == len(fits):
        first_error = next(iter(errors.values()))
        first_error.add_note(
            f"None of the {len(fits):,} tables could be fitted. This is the first error."
        )
        raise first_error
    result = FitList(fits.values()) if keyed_tables is None else FitDict(fits)
    result.errors, result.warnings = errors, warnings_by_table
    _warn_about_tables(errors, len(fits), "could not be fitted (see .errors)", UserWarning)
    for category in dict.fromkeys(
        type(warning) for table_warnings in warnings_by_table.values() for warning in table_warnings
    ):
        matching_warnings = {
            key: warning
            for key, table_warnings in warnings_by_table.items()
            for warning in table_warnings
            if type(warning) is category
        }
        _warn_about_tables(
            matching_warnings, len(fits), "gave this kind of warning (see .warnings)", category
        )
    return result


def _get_keyed_tables(tables: Any) -> Iterable[tuple[Any, Any]] | None:
    """Return the keys and tables of a mapping or a group-by, and None for a plain iterable."""
    tables_type = type(tables)
    if isinstance(tables, Mapping):
        return tables.items()
    if isinstance(tables, str) or hasattr(tables_type, "columns") or is_series(tables):
        raise TypeError(
            f"tables must be several tables, not one {tables_type.__name__}. Group it first."
        )
    if not isinstance(tables, Iterable):
        raise TypeError(
            f"tables must be a list, a mapping or a group-by, not {tables_type.__name__}."
        )
    if not tables_type.__name__.endswith(("GroupBy", "Resampler")):
        return None
    groups = (
        _get_polars_groups(tables)
        if tables_type.__module__[:6] == "polars"
        else _get_pandas_groups(tables)
    )
    return [(key[0] if type(key) is tuple and len(key) == 1 else key, rows) for key, rows in groups]


def _get_pandas_groups(grouped: Any) -> Any:
    columns = getattr(next(iter(grouped), (None, None))[1], "columns", ())
    data_columns = [name for name in columns if name not in grouped.exclusions]
    return grouped if len(data_columns) == len(columns) else grouped[data_columns]


def _get_polars_groups(grouped: Any) -> Any:
    groups = list(grouped)
    if not getattr(grouped, "maintain_order", True):
        # polars orders them at random, and each fit may draw its seed from one generator.
        groups.sort(key=lambda group: [(0,) if x is None or x != x else (1, x) for x in group[0]])
    # A key such as col("x") > 0 has the name of a column that must not be dropped.
    keys = [
        name
        for name in grouped.agg().columns
        if name == getattr(grouped, "time_column", None)
        or all(name in rows and rows[name].n_unique() == 1 for _, rows in groups)
    ]
    return [(key, rows.drop(keys)) for key, rows in groups]


def _warn_about_tables(
    issues: dict[Any, Any], n_tables: int, description: str, category: type[Warning]
) -> None:
    if issues:
        keys = list(issues)
        key_list = ", ".join(map(str, keys[:_MAX_KEYS_SHOWN])) + ", ..." * (
            len(keys) > _MAX_KEYS_SHOWN
        )
        prefix = f"{len(keys):,} of {n_tables:,} tables {description}: {key_list}."
        warn(f"{prefix} Table {keys[0]}: {issues[keys[0]]}", category)
