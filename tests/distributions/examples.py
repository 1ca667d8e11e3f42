"""One distribution of every type and form."""

import numpy as np

from gaussx import Gamma, Gaussian, Mixture, StudentT, Uniform, VonMises, VonMisesFisher, Wishart

MEAN = np.array([1.0, -2.0, 0.5, 3.0])
COV = np.array([[4, 1.2, -0.6, 0.3], [1.2, 2, 0.5, -0.4], [-0.6, 0.5, 1, 0.2], [0.3, -0.4, 0.2, 3]])
NAMES = ("a", "b", "c", "d")

JOINT = {
    "gaussian": Gaussian(MEAN, cov=COV, names=NAMES),
    "gaussian-precision": Gaussian(MEAN, precision=COV),
    "gaussian-diagonal": Gaussian(MEAN, std=[0.1, 2, 3, 0.7]),
    "gaussian-spherical": Gaussian(MEAN, cov=2),
    "t": StudentT(MEAN, df=9, shape=COV, names=NAMES),
    "t-precision": StudentT(MEAN, df=10, precision=COV),
    "t-diagonal": StudentT(MEAN, df=12, scale=[1, 2, 3, 4]),
    "t-infinite": StudentT(MEAN, df=np.inf, cholesky=np.linalg.cholesky(COV)),
    "mixture": Mixture(
        [0.3, 0.7],
        [Gaussian(MEAN, cov=COV, names=NAMES), Gaussian(-MEAN, precision=COV, names=NAMES)],
    ),
    "mixture-diagonal": Mixture([0.5, 0.5], [Gaussian(MEAN, std=2), Gaussian(-MEAN, cov=1)]),
    "mixture-t": Mixture(
        [0.4, 0, 0.6],
        [StudentT(MEAN, df=9, shape=COV), StudentT(MEAN, df=0.5, scale=1), Gaussian(-MEAN, std=2)],
    ),
}
WITH_UNIFORM = {
    "box": Uniform(MEAN, [2, 5, 0.75, 30], names=NAMES),
    "mixture-background": Mixture(
        [0.5, 0.2, 0.3],
        [Gaussian(MEAN, cov=COV), Uniform(-6, MEAN + 3), StudentT(-MEAN, df=9, scale=1)],
    ),
}
LINEAR = {
    "uniform": Uniform(0, 2.5),
    "mixture-uniform": Mixture([0.8, 0.2], [Gaussian(1, std=2), Uniform(-20, 30)]),
    "normal": Gaussian(3, std=0.7),
    "student": StudentT(-1, df=9.5, scale=2),
    "gamma": Gamma(2.5, scale=49),
    "gamma-narrow": Gamma(400, rate=3),
    "mixture-normal": Mixture([0.2, 0.8], [Gaussian(-9, std=0.5), Gaussian(2, std=2)]),
    "mixture-mixed": Mixture([0.5, 0.5], [Gamma(3, rate=1), StudentT(-2, df=10, scale=1)]),
}
CIRCULAR = {
    "von-mises": VonMises(2, 3),
    "von-mises-uniform": VonMises(0, 0),
    "von-mises-hours": VonMises(23, 40, period=24),
    "mixture-circular": Mixture([0.7, 0.3], [VonMises(350, 4, 360), VonMises(150, 9, 360)]),
}
MATRIX = {
    "wishart": Wishart(7.5, COV),
    "mixture-wishart": Mixture([0.5, 0.5], [Wishart(7.5, COV), Wishart(12, np.eye(4))]),
}
SPHERICAL = {
    "von-mises-fisher": VonMisesFisher(MEAN, 6, names=NAMES),
    "mixture-spherical": Mixture([0.4, 0.6], [VonMisesFisher(MEAN, 0), VonMisesFisher(COV[0], 30)]),
}
UNIVARIATE = LINEAR | CIRCULAR
ALL_EXAMPLES = (
    JOINT
    | WITH_UNIFORM
    | UNIVARIATE
    | SPHERICAL
    | MATRIX
    | {"one-column": Gaussian([1], cov=[[2]])}
)
