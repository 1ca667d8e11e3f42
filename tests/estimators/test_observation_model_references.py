"""Fits with `noise` or `errors`, compared with recorded results from mclust and astroML."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gaussx as gx
from tests.reference import xdgmm

MCLUST = json.loads((Path(__file__).parents[1] / "reference/mclust_noise.json").read_text())
ASTROML = json.loads(xdgmm.RESULTS.read_text())


@pytest.mark.parametrize("code", ["VVV", "EEE", "VVI", "V"])
@pytest.mark.parametrize(
    "params",
    [{"shrinkage": 0}, {"algorithm": "em", "reg_covar": 0, "tol": 1e-14, "max_iter": 10_000}],
    ids=["default", "em"],
)
def test_fit_with_noise_matches_mclust(code, params):
    expected, n_columns = MCLUST[code], 1 if code == "V" else 2
    X = np.vstack([gx.datasets.faithful(), np.reshape(MCLUST["clutter"], (-1, 2))])[:, :n_columns]
    model = gx.GaussianMixture(
        2,
        covariance_type=code,
        noise=expected["volume"],
        weights_init=MCLUST["weights"],
        means_init=np.reshape(MCLUST["means"], (2, 2))[:, :n_columns],
        precisions_init=[np.diag(1 / np.array(MCLUST["variances"][:n_columns]))] * 2,
        **params,
    ).fit(X)
    assert_allclose(model.score(X) * len(X), expected["log_likelihood"], rtol=1e-11)
    # mclust tests convergence on the likelihood, so its parameters have half as many digits.
    assert_allclose([*model.weights_, model.noise_weight_], expected["weights"], rtol=1e-5)
    assert_allclose(model.means_.ravel(), expected["means"], rtol=1e-5)
    assert_allclose(model.covariances_.ravel(), expected["covariances"], rtol=1e-5)


@pytest.mark.filterwarnings("ignore::gaussx.ConvergenceWarning")
@pytest.mark.parametrize("kind", xdgmm.KINDS)
@pytest.mark.parametrize("n_steps", xdgmm.STEPS)
def test_em_iterations_with_errors_match_astroml(kind, n_steps):
    expected, (X, errors) = ASTROML[f"{kind} {n_steps}"], xdgmm.make_noisy_rows(kind)
    model = gx.GaussianMixture(
        3,
        algorithm="em",
        reg_covar=0,
        tol=0,
        max_iter=n_steps,
        weights_init=xdgmm.WEIGHTS,
        means_init=xdgmm.MEANS,
        precisions_init=np.linalg.inv(xdgmm.COVARIANCES),
    ).fit(X, errors=errors)
    assert model.n_iter_ == n_steps
    # Both libraries run the same iterations, so they differ only by accumulated rounding error.
    assert_allclose(model.score(X, errors=errors) * len(X), expected["log_likelihood"], rtol=1e-11)
    for name in "weights", "means", "covariances":
        assert_allclose(
            getattr(model, f"{name}_"), expected[name], rtol=0, atol=1e-10, err_msg=name
        )
