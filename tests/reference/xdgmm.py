"""Write the results of astroML's XDGMM steps to xdgmm.json:  python -m tests.reference.xdgmm"""

import json
from importlib.metadata import version
from pathlib import Path

import numpy as np

RESULTS = Path(__file__).with_suffix(".json")
KINDS = ("correlated", "diagonal")
STEPS = (1, 25)
WEIGHTS = np.array([0.5, 0.3, 0.2])
MEANS = np.array([[-1.0, 0, 1], [2, 2, -1], [1, -3, 0]])
COVARIANCES = np.array([1.0, 2, 3])[:, None, None] * (np.eye(3) + 0.25)


def make_noisy_rows(kind):
    """Return rows and their errors: a covariance per row, or a standard deviation per cell."""
    # Unlike Generator, RandomState produces the same sequence in every NumPy version.
    rng = np.random.RandomState(0)
    labels = rng.randint(3, size=203)
    centers, cluster_factors = rng.normal(MEANS, 0.7), rng.normal(np.eye(3), 0.3, (3, 3, 3))
    cluster_normals, error_normals = rng.normal(size=(2, len(labels), 3))
    true_values = centers[labels] + np.einsum(
        "nij,nj->ni", cluster_factors[labels], cluster_normals
    )
    if kind == "diagonal":
        deviations = rng.uniform(0.1, 1.2, true_values.shape)
        return true_values + deviations * error_normals, deviations
    error_factors = rng.normal(0, 0.4, (len(labels), 3, 3))
    return true_values + np.einsum(
        "nij,nj->ni", error_factors, error_normals
    ), error_factors @ error_factors.swapaxes(1, 2)


def run_astroml_steps(kind, n_steps):
    # The tests import this module for its data, and must run without astroML.
    from astroML.density_estimation import XDGMM

    X, errors = make_noisy_rows(kind)
    if kind == "diagonal":
        errors = errors[:, :, None] ** 2 * np.eye(3)
    # XDGMM.fit accepts no initial parameters, so set them and call the EM step directly.
    model = XDGMM(3)
    model.alpha, model.mu, model.V = WEIGHTS, MEANS, COVARIANCES
    for _ in range(n_steps):
        model._EMstep(X, errors)
    return {
        "log_likelihood": model.logL(X, errors),
        "weights": model.alpha.tolist(),
        "means": model.mu.tolist(),
        "covariances": model.V.tolist(),
    }


if __name__ == "__main__":
    fields = {"astroML": version("astroML")}
    fields |= {f"{kind} {n}": run_astroml_steps(kind, n) for kind in KINDS for n in STEPS}
    lines = (f'"{name}": {json.dumps(value)}' for name, value in fields.items())
    RESULTS.write_text("{\n" + ",\n".join(lines) + "\n}\n")
