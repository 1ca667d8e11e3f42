"""Estimators in scikit-learn's conventions, which do not need scikit-learn."""

from gaussx.estimators.bayesian_mixture import BayesianGaussianMixture
from gaussx.estimators.classifier import MixtureClassifier
from gaussx.estimators.gaussian_mixture import GaussianMixture
from gaussx.estimators.imputer import MixtureImputer
from gaussx.estimators.likelihood_ratio import LikelihoodRatioTest, likelihood_ratio_test
from gaussx.estimators.many import FitDict, FitList, fit_many
from gaussx.estimators.merging import MergedComponents, merge_components
from gaussx.estimators.outliers import MixtureOutlierDetector
from gaussx.estimators.regressor import MixtureRegressor
from gaussx.estimators.resampling import Bootstrap, Parameters, bootstrap
from gaussx.estimators.selection import Selection, select_mixture
from gaussx.estimators.student_mixture import StudentTMixture
from gaussx.estimators.summaries import Summary
from gaussx.estimators.von_mises_fisher_mixture import VonMisesFisherMixture
from gaussx.estimators.von_mises_mixture import VonMisesMixture

__all__ = [
    "BayesianGaussianMixture",
    "Bootstrap",
    "FitDict",
    "FitList",
    "GaussianMixture",
    "LikelihoodRatioTest",
    "MergedComponents",
    "MixtureClassifier",
    "MixtureImputer",
    "MixtureOutlierDetector",
    "MixtureRegressor",
    "Parameters",
    "Selection",
    "StudentTMixture",
    "Summary",
    "VonMisesFisherMixture",
    "VonMisesMixture",
    "bootstrap",
    "fit_many",
    "likelihood_ratio_test",
    "merge_components",
    "select_mixture",
]
