"""The default fits of mlpack and gmmx, behind scikit-learn's interface."""

from typing import Any, Self

import numpy as np

from benchmarks.peers import import_peer


class MlpackMixture:
    def __init__(self, n_components: int, covariance_type: str, random_state: int) -> None:
        self.library = import_peer("mlpack")
        self.settings = {
            "gaussians": n_components,
            "diagonal_covariance": covariance_type == "diag",
            # Its seed of 0 means the clock.
            "seed": random_state + 1,
        }

    def fit(self, X: np.ndarray) -> Self:
        self.model = self.library.gmm_train(input_=X.copy(), **self.settings)["output_model"]
        return self

    def score(self, X: np.ndarray) -> float:
        densities = self.library.gmm_probability(input_=X.copy(), input_model=self.model)["output"]
        return np.log(densities).mean()


def create_gmmx_mixture(n_components: int, covariance_type: str, random_state: int) -> Any:
    """Return gmmx's estimator, which computes only in float32."""
    return import_peer("gmmx").GaussianMixtureSKLearn(
        n_components, covariance_type, random_state=random_state
    )


DEFAULT_FIT_PEERS = {"mlpack": MlpackMixture, "gmmx": create_gmmx_mixture}
