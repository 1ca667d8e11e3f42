"""The Gaussian and its relatives: distributions, mixtures, sequential and Bayesian estimation."""

from importlib import import_module
from typing import TYPE_CHECKING

from gaussx import datasets
from gaussx._core.config import __version__ as __version__
from gaussx._core.config import show_config
from gaussx._core.exceptions import ConvergenceWarning, DegenerateFitWarning, NotFittedError
from gaussx._core.threads import threads

if TYPE_CHECKING:
    from gaussx import plot
    from gaussx._data.intervals import Intervals
    from gaussx._storage import load, save
    from gaussx.distributions import (
        Gamma,
        Gaussian,
        GaussianBatch,
        Mixture,
        MixtureBatch,
        StudentT,
        Uniform,
        VonMises,
        VonMisesFisher,
        Wishart,
    )
    from gaussx.estimators import (
        BayesianGaussianMixture,
        GaussianMixture,
        MixtureClassifier,
        MixtureImputer,
        MixtureOutlierDetector,
        MixtureRegressor,
        StudentTMixture,
        VonMisesFisherMixture,
        VonMisesMixture,
        bootstrap,
        fit_many,
        likelihood_ratio_test,
        merge_components,
        select_mixture,
    )
    from gaussx.inference import (
        DivergenceError,
        MeanPrior,
        NormalGamma,
        NormalWishart,
        PrecisionPrior,
        RobbinsMonro,
        RunningGaussian,
        SequentialGaussian,
        SequentialStudentT,
        SequentialVonMises,
        StepSchedule,
        rayleigh_test,
        robbins_monro,
    )
else:
    # These are imported on first use, so that a program loads only the layers that it needs.
    _SUBPACKAGES = ("distributions", "estimators", "inference", "plot")
    _PROVIDERS = ("_data.intervals", "distributions", "inference", "estimators", "_storage")

    def __getattr__(name):
        if name in _SUBPACKAGES:
            return import_module(f"gaussx.{name}")
        for provider in _PROVIDERS if name in __all__ else ():
            if name in vars(module := import_module(f"gaussx.{provider}")):
                return globals().setdefault(name, vars(module)[name])
        raise AttributeError(f"module 'gaussx' has no attribute {name!r}")

    def __dir__():
        return sorted({*globals(), *__all__})


__all__ = [
    "BayesianGaussianMixture",
    "ConvergenceWarning",
    "DegenerateFitWarning",
    "DivergenceError",
    "Gamma",
    "Gaussian",
    "GaussianBatch",
    "GaussianMixture",
    "Intervals",
    "MeanPrior",
    "Mixture",
    "MixtureBatch",
    "MixtureClassifier",
    "MixtureImputer",
    "MixtureOutlierDetector",
    "MixtureRegressor",
    "NormalGamma",
    "NormalWishart",
    "NotFittedError",
    "PrecisionPrior",
    "RobbinsMonro",
    "RunningGaussian",
    "SequentialGaussian",
    "SequentialStudentT",
    "SequentialVonMises",
    "StepSchedule",
    "StudentT",
    "StudentTMixture",
    "Uniform",
    "VonMises",
    "VonMisesFisher",
    "VonMisesFisherMixture",
    "VonMisesMixture",
    "Wishart",
    "bootstrap",
    "datasets",
    "fit_many",
    "likelihood_ratio_test",
    "load",
    "merge_components",
    "plot",
    "rayleigh_test",
    "robbins_monro",
    "save",
    "select_mixture",
    "show_config",
    "threads",
]
