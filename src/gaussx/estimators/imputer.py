"""Imputation by a Gaussian mixture, as a scikit-learn transformer."""

import importlib
import sys
from typing import Any, Self

import numpy as np

from gaussx._core.arrays import Floats, Reals
from gaussx._core.checks import check_choice, check_integer
from gaussx._core.randomness import Seed, as_generator, derive_seed
from gaussx._core.scoring import compute_cell_posteriors
from gaussx._core.simd import Rows
from gaussx._data.intervals import INTERVALS_UNSUPPORTED_MESSAGE
from gaussx._data.source_factory import is_lazy, open_source
from gaussx._em.options import FitOptions
from gaussx._em.selection.hidden_cells import fit_imputation
from gaussx.distributions import LowRankMixture, Mixture
from gaussx.estimators.base import derived
from gaussx.estimators.imputation import draw_posterior, impute_low_rank
from gaussx.estimators.supervised import PredictiveMixture, read_candidate_counts

_OUTPUTS = ("default", "pandas", "polars")


class MixtureImputer(PredictiveMixture):
    """Fill in missing cells with their conditional means under a Gaussian mixture.

    The mixture is fitted to the observed cells, which are taken to be missing at random. Its size
    and regularization are chosen by the error on observed cells that are hidden from it.

    Parameters
    ----------
    n_components : "auto", int or iterable of int, default "auto"
        The number of components, or several to choose among; "auto" is 1 to 9.
    covariance_type, rank, shrinkage, weight_type, reg_covar, random_state
        As for `GaussianMixture`.

    Attributes
    ----------
    distribution_ : Mixture
        The density of complete rows.

    Examples
    --------
    >>> import gaussx as gx
    >>> imputer = gx.MixtureImputer(random_state=0).fit(gx.datasets.faithful())
    >>> imputer.transform([[float("nan"), 85]]).round().tolist()
    [[4.0, 85.0]]
    """

    _estimator_type = "transformer"
    _sklearn_output_config: dict[str, str] = {}  # noqa: RUF012
    """Replaced and never changed. scikit-learn's `clone` copies the attribute of this name."""

    def __init__(
        self,
        n_components: Any = "auto",
        *,
        covariance_type: str = "full",
        rank: int | str = "auto",
        shrinkage: float | str = "auto",
        weight_type: str = "auto",
        reg_covar: float | str = "auto",
        random_state: Seed = None,
    ) -> None:
        self._store_arguments(locals())

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import TransformerTags

        tags = super().__sklearn_tags__()
        tags.estimator_type, tags.transformer_tags = None, TransformerTags()
        tags.target_tags.required = False
        return tags

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the mixture.

        Parameters
        ----------
        X : array-like of shape (N, D), re-iterable of such chunks, or Dask collection
            Rows with NaN, NA, null or masked cells. Each column needs an observed value.
        y : ignored
            Present for scikit-learn's pipelines.
        sample_weight : array-like of shape (N,), optional
            The rows' weights, read as `weight_type` says.

        Returns
        -------
        self
        """
        source, seed = open_source(X, sample_weight), derive_seed(self.random_state)
        if source.imprecision:
            raise TypeError(INTERVALS_UNSUPPORTED_MESSAGE)
        if self._is_low_rank:
            self.distribution_ = LowRankMixture._from_model(
                self._fit_low_rank(source), source.names
            )
            return self
        result = fit_imputation(
            source,
            self._create_family(source.n_columns),
            read_candidate_counts(self.n_components),
            FitOptions(weight_type=self.weight_type),
            seed,
        )
        self.distribution_ = Mixture._from_kernel(result.components, source.names)
        return self

    @derived
    def n_components_(self) -> int:
        """The number of components."""
        return len(self.distribution_.weights)

    def _impute_rows(self, values: Reals, rng: "np.random.Generator | None" = None) -> Floats:
        """Fill the missing cells with their conditional means, or with draws from `rng`."""
        mixture = self.distribution_
        self._check_finite(values, mixture.names)
        if isinstance(mixture, LowRankMixture):
            return impute_low_rank(mixture, values, rng)
        if rng is None:
            return compute_cell_posteriors(mixture._kernel, values)[0]
        return draw_posterior(mixture._kernel, Rows(values), rng)

    def transform(self, X: Any) -> Any:
        """Return a copy of X with each missing cell's conditional mean; lazily for Dask."""
        return self._format_output(self._apply_to_rows(X, self._impute_rows), X)

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """Fit the imputer, and return `transform(X)`."""
        return self.fit(X, sample_weight=sample_weight).transform(X)

    def draw_imputations(self, X: Any, n_imputations: int = 5, rng: Seed = None) -> list[Any]:
        """Draw completed copies of one table, for multiple imputation.

        The draws vary as the missing cells do under the fit, but not with the fit's own
        uncertainty. To include that, fit to a bootstrap resample for each draw.

        Parameters
        ----------
        X : array-like of shape (N, D)
            The rows.
        n_imputations : int, default 5
            The number of copies.
        rng : int, numpy.random.Generator or None
            The source of randomness; by default `random_state`.

        Returns
        -------
        list of ndarray or of data frames
            Each is formatted as the result of `transform` is.
        """
        values = self._read_rows(X)
        generator = as_generator(self.random_state if rng is None else rng)
        return [
            self._format_output(self._impute_rows(values, generator), X)
            for _ in range(check_integer(n_imputations, "n_imputations", minimum=1))
        ]

    def get_feature_names_out(self, input_features: Any = None) -> Reals:
        """Return the names of the output's columns, which are those of the input."""
        n_columns, fitted = self.n_features_in_, getattr(self, "feature_names_in_", None)
        if input_features is None:
            input_features = [f"x{j}" for j in range(n_columns)] if fitted is None else fitted
        names = np.array(input_features, dtype=object)
        if fitted is not None and not np.array_equal(names, fitted):
            raise ValueError(f"input_features is not equal to feature_names_in_: {names.tolist()}.")
        if len(names) != n_columns:
            raise ValueError(
                f"input_features should have length equal to number of features ({n_columns}), "
                f"got {len(names)}."
            )
        return names

    def set_output(self, *, transform: str | None = None) -> Self:
        """Make `transform` return "pandas" or "polars" frames, or by "default" arrays."""
        if transform is not None:
            self._sklearn_output_config = {
                "transform": check_choice(transform, "transform", _OUTPUTS)
            }
        return self

    def _format_output(self, values: Any, X: Any) -> Any:
        sklearn = sys.modules.get("sklearn")
        default = sklearn.get_config()["transform_output"] if sklearn else "default"
        library = self._sklearn_output_config.get("transform", default)
        if check_choice(library, "transform", _OUTPUTS) == "default" or is_lazy(X):
            return values
        names, module = self.get_feature_names_out().tolist(), importlib.import_module(library)
        if library == "polars":
            return module.DataFrame(values, schema=names, orient="row")
        return module.DataFrame(values, X.index if hasattr(X, "iloc") else None, names)
