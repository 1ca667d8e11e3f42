"""The text and HTML summary of a fitted mixture."""

import math
from itertools import combinations
from typing import TYPE_CHECKING, Any

import numpy as np

from gaussx._core.arrays import Floats
from gaussx._core.checks import check_integer
from gaussx._core.moments import get_diagonals
from gaussx._data.tables import describe_column
from gaussx.distributions import LowRankMixture
from gaussx.estimators.text import Text, escape_html, format_html_table, format_text_table

if TYPE_CHECKING:
    from gaussx.estimators.mixture import MixtureEstimator


Quantities = list[tuple[str, Floats]]
"""Labeled rows with one value for each component."""

_MAX_COLUMNS, _MAX_COMPONENTS, _MAX_CORRELATIONS = 16, 20, 6
_FLOOR_TOLERANCE = 1e-6


class Summary(Text):
    """The description of a fit: a string, which a notebook shows as a table."""

    _quantities: Quantities
    _html: str

    def to_frame(self) -> Any:
        """Return a pandas data frame with a row for each component, at full precision.

        It has every component and column, and the correlations among the first 16 columns.
        """
        import pandas

        labels, columns = zip(*self._quantities, strict=True)
        return pandas.DataFrame(np.transpose(columns), columns=labels).rename_axis("component")

    def _repr_html_(self) -> str:
        return self._html


def label_by_column(estimator: "MixtureEstimator", **quantities: Floats) -> Quantities:
    """Return one labeled row for each column of each (K, D) array in `quantities`."""
    n_columns, names = estimator._get_input_columns()
    return [
        (f"{quantity} {names[column] if names else f'x{column}'}", values[:, column])
        for quantity, values in quantities.items()
        for column in range(n_columns)
    ]


def describe_components(estimator: "MixtureEstimator") -> Quantities:
    """Return every per-component quantity of the summary."""
    return [
        *_describe_sizes(estimator),
        *estimator._describe_components(),
        *_describe_correlations(estimator),
    ]


def create_summary(estimator: "MixtureEstimator", digits: int = 6) -> Summary:
    """Format the fit's quality and its components, or the largest ones if there are many."""
    check_integer(digits, "digits", minimum=1)
    weights, n_columns = estimator.weights_, estimator.n_features_in_
    sizes, correlations = _describe_sizes(estimator), _describe_correlations(estimator)
    parameters = estimator._describe_components()
    quantities, omissions = [*sizes, *parameters, *correlations], []

    shown_components = np.sort(np.argsort(-weights, kind="stable")[:_MAX_COMPONENTS])
    if len(shown_components) < len(weights):
        omissions.append(f"the {len(shown_components)} heaviest of {len(weights):,} components")
    if n_columns > _MAX_COLUMNS:
        # Per-component quantities come first, then groups of `n_columns` per-column ones.
        n_scalar_rows = len(parameters) % n_columns
        by_column = enumerate(parameters[n_scalar_rows:])
        parameters[n_scalar_rows:] = [row for j, row in by_column if j % n_columns < _MAX_COLUMNS]
        omissions.append(f"the first {_MAX_COLUMNS} of {n_columns:,} columns")
    if len(correlations) > _MAX_CORRELATIONS:
        correlations.sort(key=lambda row: -(weights @ np.abs(row[1])))
        del correlations[_MAX_CORRELATIONS:]
        omissions.append(f"the {_MAX_CORRELATIONS} strongest correlations of the columns shown")

    cells = [["component", *map(str, shown_components)]]
    for label, values in [*sizes, *parameters, *correlations]:
        format_spec = ",.1f" if label == "size" else f".{digits}g"
        cells.append([label, *(format(value, format_spec) for value in values[shown_components])])
    if len(shown_components) > max(8, len(cells) - 1):
        cells = [list(column) for column in zip(*cells, strict=True)]
    header = [repr(estimator), *_describe_quality(estimator)]
    footer = [f"Showing {'; '.join(omissions)}. See to_frame()."] if omissions else []
    summary = Summary("\n".join([*header, "", format_text_table(cells), *footer]))
    summary._quantities = quantities
    above, below = ("<br>".join(map(escape_html, lines)) for lines in (header, footer))
    summary._html = f"<div><p>{above}</p>{format_html_table(cells)}{below}</div>"
    return summary


def _describe_sizes(estimator: "MixtureEstimator") -> Quantities:
    """Return the weights and, if there were rows, each component's part of the sample size."""
    rows: Quantities = [("weight", estimator.weights_)]
    if (online_state := estimator._online_state) is not None and estimator.lower_bound_ > -math.inf:
        rows.append(
            (
                "size",
                online_state.average.counts * (online_state.weight / online_state.average.total),
            )
        )
    return rows


def _describe_correlations(estimator: "MixtureEstimator") -> Quantities:
    n_columns, names = estimator._get_input_columns()
    if n_columns == 1 or not hasattr(estimator, "_get_covariance_stack"):
        return []
    if isinstance(mixture := estimator.distribution_, LowRankMixture):
        stack = mixture._model.select_columns(
            list(range(n_columns))[:_MAX_COLUMNS]
        ).compute_covariances()
    elif (stack := estimator._get_covariance_stack()).ndim == 2:
        return []
    labels, scales = names or [f"x{j}" for j in range(n_columns)], np.sqrt(get_diagonals(stack))
    return [
        (f"corr {labels[i]}, {labels[j]}", stack[:, i, j] / scales[:, i] / scales[:, j])
        for i, j in combinations(range(min(n_columns, _MAX_COLUMNS)), 2)
    ]


def _describe_quality(estimator: "MixtureEstimator") -> list[str]:
    if (online_state := estimator._online_state) is None or estimator.lower_bound_ == -math.inf:
        return ["The parameters were given, not fitted."]
    total = estimator.lower_bound_ * online_state.weight
    if objective := estimator._get_objective_name():
        quality = f"{objective} {total:.3f}"
    else:
        bic = -2 * total + estimator.n_parameters_ * math.log(online_state.weight)
        quality = f"log-likelihood {total:.3f}, BIC {bic:.3f}"
    rows = f"{online_state.n_rows:,} rows"
    if not math.isclose(online_state.weight, online_state.n_rows):
        rows += f" (sample size {online_state.weight:,.1f})"
    if online_state.weight != online_state.first_weight:
        state = "learning online, so those figures are estimated from the latest rows"
    else:
        converged = "converged" if estimator.converged_ else "NOT converged"
        state = f"{converged} after {estimator.n_iter_} iterations"
    state += "; DEGENERATE" * estimator.degenerate_
    header = f"{rows}, {estimator.n_parameters_} parameters: {quality}"
    return [
        header,
        state,
        *_describe_background_and_support(estimator),
        *_describe_regularization(estimator),
    ]


def _describe_background_and_support(estimator: "MixtureEstimator") -> list[str]:
    lines = []
    if estimator._constraints.has_background:
        lines.append(f"a uniform background has the weight {estimator.noise_weight_:.4g}")
    if estimator._constraints.support is not None:
        lines.append("weights are of the whole population, and sizes of the rows in the support")
    return lines


def _describe_regularization(estimator: "MixtureEstimator") -> list[str]:
    """Describe where shrinkage or variance floors changed the maximum likelihood estimate."""
    assert estimator._online_state is not None
    if isinstance(mixture := estimator.distribution_, LowRankMixture):
        return [f"each component has {mixture._model.loadings.shape[2]} factors"]
    lines, fractions = [], estimator.shrinkage_
    if fractions.any():
        lines.append(
            f"shrinkage acted on {np.count_nonzero(fractions)} of {len(fractions)} components, and "
            f"supplied up to {fractions.max():.1%} of a variance"
        )
    components = (
        estimator._create_fitted_family()
        .create_m_step()
        .estimate_components(estimator._online_state.average)
    )
    n_columns, names = estimator._get_input_columns()
    # The floors bound each column's variance given the earlier ones.
    pivots, floors = get_diagonals(components.factors) ** 2, estimator._constraints.floors
    is_floored = (pivots <= floors * (1 + _FLOOR_TOLERANCE))[:, :: len(floors) // n_columns]
    descriptions = [
        f"component {', '.join(map(str, np.flatnonzero(is_floored[:, column])))} in "
        + describe_column(column, names)
        for column in np.flatnonzero(is_floored.any(axis=0)).tolist()
    ]
    if len(descriptions) > _MAX_COLUMNS:
        descriptions[_MAX_COLUMNS:] = [f"{len(descriptions) - _MAX_COLUMNS} more columns"]
    if descriptions:
        lines.append(f"as narrow as the data's precision allows: {'; '.join(descriptions)}")
    return lines
