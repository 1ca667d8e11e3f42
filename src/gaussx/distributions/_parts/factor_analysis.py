"""The fit of one low-rank Gaussian."""

from typing import Any

from gaussx._core.checks import check_choice, check_integer, check_number
from gaussx._core.low_rank import LowRankComponents
from gaussx._data.sources import Source
from gaussx._em.low_rank.mixture import LowRankProblem
from gaussx._em.options import FitOptions
from gaussx.distributions._parts.fitting import parse_strength


def parse_rank(rank: Any) -> int | None:
    """Validate a positive integer, or return None for "auto"."""
    if isinstance(rank, str):
        check_choice(rank, "rank", ["auto"])
        return None
    return check_integer(rank, "rank", minimum=1)


def fit_factor_analyzer(
    source: Source, rank: Any, reg_covar: Any, shrinkage: Any, weight_type: str
) -> LowRankComponents:
    ridge, strength = check_number(reg_covar, "reg_covar", minimum=0), parse_strength(shrinkage)
    options = FitOptions(weight_type=weight_type, copy_rule=None)
    fit = LowRankProblem(parse_rank(rank), ridge, strength, options, 0).fit_mixture(source, [1])
    fit.result.issue_warnings()
    return fit.model
