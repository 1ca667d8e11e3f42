"""The base classes of the estimators that choose a Gaussian mixture for a task."""

from typing import Any

from gaussx._core.arrays import Reals
from gaussx._core.low_rank import LowRankComponents
from gaussx._core.randomness import Seed
from gaussx._data.copies import ANY_COPIES
from gaussx._data.intervals import INTERVALS_UNSUPPORTED_MESSAGE, Intervals
from gaussx._data.sources import Source
from gaussx._data.targets import TargetedData
from gaussx._em.families.base import Family
from gaussx._em.families.gaussian import GaussianFamily
from gaussx._em.families.structures import LOW_RANK, Structure
from gaussx._em.low_rank.mixture import LowRankProblem
from gaussx._em.options import FitOptions
from gaussx.distributions._parts.factor_analysis import parse_rank
from gaussx.distributions._parts.fitting import parse_strength
from gaussx.estimators.arguments import is_auto, read_component_counts
from gaussx.estimators.base import Estimator
from gaussx.estimators.low_rank import read_low_rank_problem

MAX_AUTO_COMPONENTS = 9


def read_candidate_counts(n_components: Any) -> list[int]:
    """Return the numbers of components to choose among."""
    return read_component_counts(
        range(1, MAX_AUTO_COMPONENTS + 1) if is_auto(n_components) else n_components
    )


class PredictiveMixture(Estimator):
    """An estimator that chooses a Gaussian mixture by how well it predicts."""

    n_components: Any
    covariance_type: str
    rank: int | str
    shrinkage: float | str
    weight_type: str
    reg_covar: float | str
    random_state: Seed

    @property
    def _is_low_rank(self) -> bool:
        return isinstance(self.covariance_type, str) and self.covariance_type == LOW_RANK

    def _read_low_rank_problem(self) -> LowRankProblem:
        return read_low_rank_problem(
            self, FitOptions(weight_type=self.weight_type, copy_rule=ANY_COPIES)
        )

    def _fit_low_rank(self, source: Source, n_inputs: int = 0) -> LowRankComponents:
        """Fit the factor analyzers that best predict the columns after the first `n_inputs`."""
        counts = read_candidate_counts(self.n_components)
        fit = self._read_low_rank_problem().fit_mixture(source, counts, n_inputs)
        fit.result.issue_warnings()
        return fit.model

    def _create_family(self, n_columns: int) -> Family:
        parse_rank(self.rank)
        structure = Structure.from_name(self.covariance_type, n_columns)
        return GaussianFamily(
            1,
            structure,
            parse_strength(self.reg_covar, "reg_covar"),
            parse_strength(self.shrinkage),
        )


class SupervisedMixture(PredictiveMixture):
    """One that learns from X and y."""

    def _read_inputs(self, X: Any, y: Any, sample_weight: Any) -> TargetedData:
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        if isinstance(X, Intervals):
            raise TypeError(INTERVALS_UNSUPPORTED_MESSAGE)
        return TargetedData(X, y, sample_weight)

    @staticmethod
    def _check_length(targets: Reals, n_rows: int) -> None:
        if targets.ndim == 0 or len(targets) != n_rows:
            raise ValueError(
                f"y must have one entry for each of the {n_rows} rows of X, not shape "
                f"{targets.shape}."
            )
