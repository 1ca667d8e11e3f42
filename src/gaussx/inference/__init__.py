"""Running moments, Robbins-Monro estimation and conjugate priors."""

from gaussx.inference.joint_priors import NormalGamma, NormalWishart
from gaussx.inference.mean_prior import MeanPrior
from gaussx.inference.precision_prior import PrecisionPrior
from gaussx.inference.rayleigh import RayleighTest, rayleigh_test
from gaussx.inference.root_finding import DivergenceError, RobbinsMonro, robbins_monro
from gaussx.inference.running import RunningGaussian
from gaussx.inference.schedule import StepSchedule
from gaussx.inference.sequential import SequentialGaussian, SequentialVonMises
from gaussx.inference.sequential_student import SequentialStudentT

__all__ = [
    "DivergenceError",
    "MeanPrior",
    "NormalGamma",
    "NormalWishart",
    "PrecisionPrior",
    "RayleighTest",
    "RobbinsMonro",
    "RunningGaussian",
    "SequentialGaussian",
    "SequentialStudentT",
    "SequentialVonMises",
    "StepSchedule",
    "rayleigh_test",
    "robbins_monro",
]
