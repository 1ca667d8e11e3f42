"""scikit-learn's estimator protocol, without importing scikit-learn."""

import inspect
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, Generic, Self, TypeVar, overload

import numpy as np

from gaussx._core.arrays import Reals
from gaussx._core.exceptions import NotFittedError, get_sklearn_compatible_class
from gaussx._core.scoring import Output
from gaussx._core.simd import Rows
from gaussx._data.profile import profile_source
from gaussx._data.source_factory import is_lazy, open_source
from gaussx._data.sources import ArraySource, BlockTask, Source
from gaussx._data.tables import Names, as_table, check_finite, check_names, get_table_names
from gaussx.distributions import Mixture
from gaussx.estimators.routing import add_request_setters, create_metadata_request

Value = TypeVar("Value")


class derived(Generic[Value]):
    """A read-only attribute that is computed from `distribution_` on each access."""

    def __init__(self, compute: Callable[[Any], Value]) -> None:
        self.compute, self.__doc__ = compute, compute.__doc__

    @overload
    def __get__(self, estimator: None, owner: type) -> Self: ...
    @overload
    def __get__(self, estimator: "Estimator", owner: type) -> Value: ...
    def __get__(self, estimator: "Estimator | None", owner: type) -> Self | Value:
        if estimator is None:
            return self
        estimator._require_fitted()
        value = self.compute(estimator)
        if isinstance(value, np.ndarray):
            value.setflags(write=False)
        return value

    def __set__(self, estimator: "Estimator", value: object) -> None:
        raise AttributeError(
            f"{self.compute.__name__} of a {type(estimator).__name__} follows from its fit and "
            "cannot be set. To use parameters of your own, assign them to a GaussianMixture or "
            "call GaussianMixture.from_distribution."
        )


class Estimator:
    """Parameters, tags and input checks.

    Attributes
    ----------
    distribution_ : Mixture
        The fitted model.
    """

    distribution_: Mixture
    _defaults: ClassVar[dict[str, Any]]
    _estimator_type: ClassVar[str]
    _supports_missing: ClassVar[bool] = True
    _keyword_names: tuple[str, ...] = ()
    """The arguments that a subclass's constructor received through ``**kwargs``."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        _, *parameters = inspect.signature(cls.__init__).parameters.values()
        cls._defaults = {
            parameter.name: parameter.default
            for parameter in parameters
            if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        }
        add_request_setters(cls)

    def __new__(cls, *_: Any, **keywords: Any) -> Self:
        """Record the names in ``**kwargs``, which `clone` would otherwise drop."""
        self = super().__new__(cls)
        if not keywords.keys() <= cls._defaults.keys():
            self._keyword_names = tuple(name for name in keywords if name not in cls._defaults)
        return self

    def _store_arguments(self, arguments: dict[str, Any]) -> None:
        """Store the constructor's arguments unchecked and unchanged, as `clone` requires."""
        vars(self).update(arguments)
        del vars(self)["self"]

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the constructor's arguments by name."""
        names = *self._defaults, *(name for name in self._keyword_names if hasattr(self, name))
        return {name: getattr(self, name) for name in names}

    def set_params(self, **params: Any) -> Self:
        """Change constructor arguments, which take effect at the next fit."""
        if unknown := sorted(params.keys() - self.get_params().keys()):
            raise ValueError(
                f"Invalid parameter {unknown[0]!r} for {type(self).__name__}. Valid parameters "
                f"are: {', '.join(self.get_params())}."
            )
        vars(self).update(params)
        return self

    def __repr__(self) -> str:
        with np.printoptions(precision=4, threshold=12, edgeitems=2):
            formatted = {
                name: " ".join(repr(value).split()) for name, value in self.get_params().items()
            }
        defaults = self._defaults
        changed = [
            f"{name}={text}" for name, text in formatted.items() if text != repr(defaults.get(name))
        ]
        return f"{type(self).__name__}({', '.join(changed)})"

    def __sklearn_is_fitted__(self) -> bool:
        return "distribution_" in vars(self)

    def __sklearn_tags__(self) -> Any:
        from sklearn import utils

        estimator_type = self._estimator_type
        return utils.Tags(
            estimator_type=estimator_type,
            target_tags=utils.TargetTags(
                estimator_type != "density_estimator", multi_output=estimator_type == "regressor"
            ),
            classifier_tags=utils.ClassifierTags() if estimator_type == "classifier" else None,
            regressor_tags=utils.RegressorTags() if estimator_type == "regressor" else None,
            input_tags=utils.InputTags(allow_nan=self._supports_missing),
        )

    def get_metadata_routing(self) -> Any:
        """Ask scikit-learn's meta-estimators for each argument beyond X and y, unless declined."""
        return create_metadata_request(self)

    def _require_fitted(self) -> None:
        if "distribution_" not in vars(self):
            raise get_sklearn_compatible_class(NotFittedError)(
                f"This {type(self).__name__} is not fitted yet. Call fit first, or partial_fit "
                "with more rows."
            )

    def _get_input_columns(self) -> tuple[int, Names]:
        """Return the number and the names of the columns that X must have."""
        shape = self.distribution_.event_shape
        return shape[0] if shape else 1, self.distribution_.names

    @property
    def n_features_in_(self) -> int:
        """The number of columns of X, which `partial_fit` records even before there is a fit."""
        if buffer := vars(self).get("_buffer"):
            return int(buffer.rows.n_columns)
        self._require_fitted()
        return self._get_input_columns()[0]

    @derived
    def feature_names_in_(self) -> Reals:
        """The names of the columns, if X had labels that are all strings."""
        names = self._get_input_columns()[1]
        if not names or not all(isinstance(name, str) for name in names):
            raise AttributeError("feature_names_in_ exists only after a fit on named columns.")
        return np.array(names, dtype=object)

    def _check_columns(self, n_columns: int, names: Names, expected: tuple[int, Names]) -> None:
        check_names(names, expected[1])
        if n_columns != expected[0]:
            raise ValueError(
                f"X has {n_columns} features, but {type(self).__name__} is expecting {expected[0]} "
                "features as input."
            )

    def _read_rows(self, X: Any) -> Reals:
        self._require_fitted()
        expected = self._get_input_columns()
        values = as_table(X, n_columns=expected[0])
        if values is not X or values.shape[1] != expected[0]:
            self._check_columns(values.shape[1], get_table_names(X), expected)
        return values

    @property
    def _missing_unsupported_by(self) -> str | None:
        return None if self._supports_missing else type(self).__name__

    def _check_finite(self, values: Reals, names: Names) -> bool:
        return check_finite(values, "X", names, missing_unsupported_by=self._missing_unsupported_by)

    def _score_rows(self, values: Reals, output: Output) -> Reals:
        mixture = self.distribution_
        return mixture._score_rows(
            values, output, True, lambda: self._check_finite(values, mixture.names)
        )

    def _apply_to_rows(self, X: Any, function: Callable[..., Reals], *arguments: Any) -> Any:
        """Apply a function of rows to a table, to each chunk, or lazily to a Dask collection."""
        if type(X) is np.ndarray:
            return function(self._read_rows(X), *arguments)

        def apply(rows: Rows) -> Reals:
            if rows.imprecise:
                raise TypeError(f"{type(self).__name__} does not take Intervals.")
            return function(rows.values, *arguments)

        return self._apply_to_blocks(X, None, apply)

    def _open_source(self, X: Any, sample_weight: Any = None, errors: Any = None) -> Source:
        """Open X as a source, and check that it has the fitted columns."""
        self._require_fitted()
        expected = self._get_input_columns()
        source = open_source(X, sample_weight, errors, n_columns=expected[0])
        self._check_columns(source.n_columns, source.names, expected)
        return source

    def _apply_to_blocks(self, X: Any, errors: Any, function: Callable[[Rows], Reals]) -> Any:
        if isinstance(X, Iterator) and errors is None:
            return np.concatenate(
                [self._map_source(self._open_source(chunk), function) for chunk in X if len(chunk)]
            )
        source: Any = self._open_source(X, None, errors)
        return source.map_lazily(function) if is_lazy(X) else self._map_source(source, function)

    def _map_source(self, source: Source, function: Callable[[Rows], Reals]) -> Reals:
        if isinstance(source, ArraySource):
            return function(source.rows)
        return np.concatenate(self._run_block_task(source, lambda rows, _: function(rows)))

    def _run_block_task(self, source: Source, task: BlockTask[Value]) -> list[Value]:
        try:
            return list(source.map(task))
        except ValueError:
            # Profiling raises the error again, with the row index relative to the whole source.
            profile_source(source, "counts", self._missing_unsupported_by)
            raise
