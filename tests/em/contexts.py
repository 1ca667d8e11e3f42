"""The parts of a fit, created as `gaussx._em.fit` creates them."""

import numpy as np

from gaussx._core.simd import Moments, Rows
from gaussx._data.sources import ArraySource
from gaussx._em.families.gaussian import GaussianFamily
from gaussx._em.families.structures import Structure
from gaussx._em.fit import prepare_fit
from gaussx._em.options import FitOptions
from gaussx._em.solver import StageSolver
from tests import plain_em


def create_context(X, n_components, labels=None, **options):
    """Prepare a fit of full covariances without shrinkage."""
    family = GaussianFamily(n_components, Structure("VVV"))
    return prepare_fit(ArraySource(Rows(X, None, labels)), family, FitOptions(**options), seed=0)


def create_solver(context):
    return StageSolver(context.family, context.plan.final_stage)


def compute_cluster_moments(X, labels):
    return Moments(*plain_em.compute_moments(X, np.eye(labels.max() + 1)[labels]))
