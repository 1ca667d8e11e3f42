"""Mixtures of angles with missing cells, against a likelihood that is computed with SciPy."""

import dask.array
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import gaussx as gx


def draw_angles(rng, periods):
    means = rng.uniform(-np.pi, np.pi, len(periods)) + np.array([[0], [2.5]])
    kappas, labels = 10 ** rng.uniform(0.3, 2, means.shape), rng.integers(2, size=500)
    X = rng.vonmises(means[labels], kappas[labels]) * periods / (2 * np.pi)
    X[rng.random(X.shape) < rng.uniform(0.05, 0.3)] = np.nan
    return X


def compute_log_densities(X, periods, weights, means, kappas):
    units = 2 * np.pi / periods
    cells = stats.vonmises.logpdf(X[:, None] * units, kappas, means * units) + np.log(units)
    return special.logsumexp(np.nansum(cells, axis=2) + np.log(weights), axis=1)


@pytest.mark.parametrize("seed", range(3))
def test_fit_maximizes_the_likelihood_of_the_observed_angles(seed):
    rng = np.random.default_rng(seed)
    periods = rng.choice([2 * np.pi, 24, 360], 1 + seed % 3)
    X = draw_angles(rng, periods)
    model = gx.VonMisesMixture(2, period=periods, shrinkage=0, random_state=0).fit(X)
    expected = compute_log_densities(X, periods, model.weights_, model.means_, model.kappas_)
    assert_allclose(model.score_samples(X), expected, atol=1e-9)
    assert_allclose(model.lower_bound_, model.score(X), atol=1e-9)

    def compute_loss(steps):
        shifts, log_factors = steps[1:].reshape(2, 2, -1)
        weights = special.softmax(np.log(model.weights_) + np.array([steps[0], 0]))
        means, kappas = model.means_ + shifts * periods, model.kappas_ * np.exp(log_factors)
        return -compute_log_densities(X, periods, weights, means, kappas).sum()

    steps = 1e-3 * np.eye(1 + 4 * len(periods))
    assert min(map(compute_loss, [*steps, *-steps])) > -expected.sum() - 1e-5


def test_missing_angles_work_with_noise_dask_and_streams():
    periods = np.array([24.0, 360])
    X = draw_angles(np.random.default_rng(0), periods)
    model = gx.VonMisesMixture(2, period=periods, noise=True, random_state=0).fit(X)
    assert_allclose(model.lower_bound_, model.score(X), atol=1e-9)
    assert (gx.bootstrap(model, X, 10, 0).standard_errors.kappas > 0).all()
    expected = model.set_params(noise=False).fit(X).kappas_
    assert_allclose(model.fit(dask.array.from_array(X, (200, 2))).kappas_, expected, rtol=1e-3)
    for _ in range(5):
        model.partial_fit(X)
    assert_allclose(model.kappas_, expected, rtol=0.02)
