"""Synthetic data, and conversion to the input formats that are benchmarked."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from benchmarks.options import Options

INPUT_FORMATS = ("float64", "float32", "frame")
SEPARATIONS = {"overlapping": 3, "separated": 20}
"""Roughly the distance between clusters, in standard deviations."""
ERROR_KINDS = ("a covariance per row", "a deviation per cell")
NOISE_FRACTION = 0.1


class Shape(NamedTuple):
    n_rows: int
    n_columns: int
    n_components: int
    covariance_type: str = "full"

    def __str__(self) -> str:
        return f"{self.n_rows:,} x {self.n_columns}, K={self.n_components}, {self.covariance_type}"

    @property
    def diagonal(self) -> bool:
        return self.covariance_type in ("diag", "spherical")

    @property
    def flops(self) -> int:
        """The FLOPs of one dense EM iteration. Tied components share the quadratic term."""
        n_rows, n_columns, n_components, covariance_type = self
        if covariance_type == "tied":
            return n_rows * n_columns * (2 * n_columns + 6 * n_components)
        return n_rows * n_components * n_columns * (8 if self.diagonal else 2 * (n_columns + 3))


SHAPES = {
    "low": Shape(960_000, 2, 8),
    "mid": Shape(192_000, 16, 16),
    "high": Shape(49_920, 64, 16),
    "wide": Shape(19_200, 256, 8),
    "ubm": Shape(96_000, 40, 256, "diag"),
}


class Clusters(NamedTuple):
    shape: Shape
    X: np.ndarray
    labels: np.ndarray
    initial_means: np.ndarray
    """Close to the true means."""


def sample_shapes(seed: int, n_shapes: int) -> list[Shape]:
    """Return random shapes, which no tuning targets, of about equal cost for a peer."""
    rng, shapes = np.random.default_rng(seed), []
    for _ in range(n_shapes):
        n_columns, n_components = (
            int(np.exp(rng.uniform(0.7, log_maximum))) for log_maximum in (4.8, 3.7)
        )
        n_rows = int(rng.uniform(1e7, 2e7) / (n_components * (n_columns + 20)))
        covariance_type = str(rng.choice(["full", "full", "diag", "tied", "spherical"]))
        shapes.append(Shape(n_rows, n_columns, n_components, covariance_type))
    return shapes


def generate_clusters(shape: Shape, options: Options, separation: str = "overlapping") -> Clusters:
    if options.smoke:
        sizes = (
            options.limit_rows(shape.n_rows),
            min(shape.n_columns, 17),
            min(shape.n_components, 5),
        )
        shape = Shape(*sizes, shape.covariance_type)
    return _generate_clusters(shape, SEPARATIONS[separation], options.seed)


@lru_cache(maxsize=1)
def _generate_clusters(shape: Shape, distance: float, seed: int) -> Clusters:
    rng, n_columns = np.random.default_rng(seed), shape.n_columns
    centers = rng.normal(0, distance / np.sqrt(2 * n_columns), (shape.n_components, n_columns))
    labels = rng.integers(shape.n_components, size=shape.n_rows)
    X = rng.standard_normal((shape.n_rows, n_columns))
    for label, center in enumerate(centers):
        row_indices = np.flatnonzero(labels == label)
        if shape.diagonal:
            offsets = X[row_indices] * rng.lognormal(
                0, distance / (8 * np.sqrt(n_columns)), n_columns
            )
        else:
            offsets = X[row_indices] @ rng.normal(np.eye(n_columns), distance / (8 * n_columns))
        X[row_indices] = center + offsets
    return Clusters(shape, X, labels, rng.normal(centers, 0.1 / np.sqrt(n_columns)))


def add_missing_values(X: np.ndarray, seed: int) -> np.ndarray:
    """Return a copy in which a tenth of the cells are missing."""
    return np.where(np.random.default_rng([seed, 1]).random(X.shape) < 0.1, np.nan, X)


def add_measurement_errors(
    X: np.ndarray, error_kind: str, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return X with measurement noise, and its errors: about half a cluster's std."""
    rng, n_columns = np.random.default_rng([seed, 2]), X.shape[1]
    draws = rng.standard_normal(X.shape)
    if error_kind == "a deviation per cell":
        deviations = rng.uniform(0.2, 0.8, X.shape)
        return X + deviations * draws, deviations
    factors = rng.normal(0, 0.5 / np.sqrt(n_columns), (*X.shape, n_columns))
    return X + np.einsum("nij,nj->ni", factors, draws), factors @ factors.swapaxes(1, 2)


def add_uniform_noise(X: np.ndarray, seed: int) -> np.ndarray:
    """Return a copy whose first rows are uniform over the range of X."""
    n_noise_rows, rng = int(NOISE_FRACTION * len(X)), np.random.default_rng([seed, 3])
    return np.vstack(
        (rng.uniform(X.min(axis=0), X.max(axis=0), X[:n_noise_rows].shape), X[n_noise_rows:])
    )


def convert_input(X: np.ndarray, input_format: str) -> Any:
    if input_format != "frame":
        return X.astype(input_format, copy=False)
    return pd.Series(X) if X.ndim == 1 else pd.DataFrame(X).add_prefix("x")
