"""Immutable probability distributions and the operations on them."""

from gaussx.distributions._parts.expectation import Estimate
from gaussx.distributions.base import Distribution
from gaussx.distributions.conditional import ConditionalBatch
from gaussx.distributions.elliptical import Ellipsoid
from gaussx.distributions.gamma import Gamma
from gaussx.distributions.gaussian import Gaussian
from gaussx.distributions.gaussian_batch import GaussianBatch
from gaussx.distributions.low_rank import LowRankGaussian, LowRankMixture
from gaussx.distributions.mixture import Mixture
from gaussx.distributions.mixture_batch import MixtureBatch
from gaussx.distributions.student_t import StudentT
from gaussx.distributions.uniform import Uniform
from gaussx.distributions.von_mises import VonMises
from gaussx.distributions.von_mises_fisher import VonMisesFisher
from gaussx.distributions.wishart import Wishart

__all__ = [
    "ConditionalBatch",
    "Distribution",
    "Ellipsoid",
    "Estimate",
    "Gamma",
    "Gaussian",
    "GaussianBatch",
    "LowRankGaussian",
    "LowRankMixture",
    "Mixture",
    "MixtureBatch",
    "StudentT",
    "Uniform",
    "VonMises",
    "VonMisesFisher",
    "Wishart",
]
