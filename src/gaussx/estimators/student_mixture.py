"""The Student-t mixture estimator."""

from typing import Any

import numpy as np

from gaussx._core.arrays import Floats
from gaussx._core.randomness import Seed
from gaussx._core.simd import Components, Moments
from gaussx._data.tables import Names, as_reals
from gaussx._em.families.base import Family
from gaussx._em.families.student_t import StudentTFamily
from gaussx.distributions import Mixture, StudentT
from gaussx.estimators.arguments import read_fixed_parameters, read_noise
from gaussx.estimators.assignment import AssignedParameters, assignable
from gaussx.estimators.elliptical import EllipticalMixture


def _read_df(value: Any, name: str, n_components: int) -> Floats:
    df = as_reals(value, name).astype(np.float64)
    if df.shape not in ((), (n_components,)) or not (df > 0).all():
        raise ValueError(f"{name} must be one positive number, or {n_components}, not {value!r}.")
    return df


class StudentTMixture(EllipticalMixture):
    """A mixture of Student-t distributions, which outliers disturb little (Bishop 2.3.7).

    `means_` holds the locations, and `covariances_` and `precisions_` describe the shape matrices.
    A component's covariance is df / (df - 2) times its shape matrix.

    Parameters
    ----------
    n_components : int, default 1
        The number of components, K.
    df : float or array-like of shape (K,), optional
        Fixed degrees of freedom. By default each component's are estimated, from 0.1 to infinity.
        They are at least 1 in a mixture of data with ties, and 4 for a component whose scale is
        only the data's precision.
    covariance_type, shrinkage, weight_type, noise
        As for `GaussianMixture`. Shrinkage acts on the shape matrices.
    algorithm, tol, reg_covar, max_iter, n_init, init_params
        As for `GaussianMixture`.
    weights_init, means_init, precisions_init, fixed, halflife
        As for `GaussianMixture`.
    random_state, warm_start, verbose, verbose_interval
        As for `GaussianMixture`.
    """

    _component_type = StudentT
    df: Any

    def __init__(
        self,
        n_components: int = 1,
        *,
        df: Any = None,
        covariance_type: str = "full",
        shrinkage: float | str = "auto",
        weight_type: str = "auto",
        noise: bool | float = False,
        algorithm: str = "auto",
        tol: float | str = "auto",
        reg_covar: float | str = "auto",
        max_iter: int | str = "auto",
        n_init: int | str = "auto",
        init_params: str = "auto",
        weights_init: Any = None,
        means_init: Any = None,
        precisions_init: Any = None,
        fixed: Any = None,
        halflife: float | None = None,
        random_state: Seed = None,
        warm_start: bool = False,
        verbose: int = 0,
        verbose_interval: int = 10,
    ) -> None:
        self._store_arguments(locals())

    def _create_family(self, n_columns: int, names: Names) -> Family:
        df = None if self.df is None else _read_df(self.df, "df", self.n_components)
        fixed = read_fixed_parameters(self, n_columns, names)
        noise = read_noise(self.noise)
        return StudentTFamily(*self._get_common_arguments(n_columns), fixed, df=df, noise=noise)

    def _create_distribution(
        self, family: Family, components: Components, input_moments: Moments, names: Names
    ) -> Mixture:
        assert isinstance(family, StudentTFamily)
        return Mixture._from_kernel(family.with_infinite_df(components), names)

    def _read_assigned_df(self, assigned: AssignedParameters, n_components: int) -> Floats:
        df = assigned.get("df_") if self.df is None else assigned.values.get("df_", self.df)
        return np.full(n_components, _read_df(df, "df_", n_components))

    @assignable
    def df_(self) -> Floats:
        """The components' degrees of freedom, of shape (K,); infinite for light tails."""
        return np.asarray(self._kernel.df)

    def _describe_components(self, scale_label: str = "scale") -> list[tuple[str, Floats]]:
        return [("df", self.df_), *super()._describe_components(scale_label)]
