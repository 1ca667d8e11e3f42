"""NumPy reference EM for full covariances. `responsibilities` include the row weights."""

import itertools

import numpy as np


def compute_moments(X, responsibilities):
    weights = responsibilities.sum(axis=0)
    means = responsibilities.T @ X / weights[:, None]
    deviations = X[:, None] - means
    return (
        weights,
        means,
        np.einsum("nk,nki,nkj->kij", responsibilities, deviations, deviations, order="C"),
    )


def unpack_moments(statistics):
    return statistics.weights, statistics.means, statistics.scatters


def estimate_parameters(statistics):
    weights, means, scatters = statistics
    return weights / weights.sum(), means, scatters / weights[:, None, None]


def compute_log_joint(X, parameters):
    weights, means, covariances = parameters
    deviations = X[:, None] - means
    distances = np.einsum("nki,kij,nkj->nk", deviations, np.linalg.inv(covariances), deviations)
    return np.log(weights) - 0.5 * (distances + np.linalg.slogdet(2 * np.pi * covariances)[1])


def run_e_step(X, parameters, weights=1):
    """Return the responsibilities multiplied by `weights`, and each row's log density."""
    joint = compute_log_joint(X, parameters)
    log_densities = np.logaddexp.reduce(joint, axis=1)
    return np.exp(joint - log_densities[:, None]) * np.reshape(weights, (-1, 1)), log_densities


def score_held_out_rows(X, responsibilities, bounds):
    """Return each row's log density under the parameters estimated from the other folds."""
    log_densities = np.empty(len(X))
    for fold in itertools.starmap(slice, itertools.pairwise(bounds)):
        training_moments = compute_moments(
            np.delete(X, fold, axis=0), np.delete(responsibilities, fold, axis=0)
        )
        log_densities[fold] = run_e_step(X[fold], estimate_parameters(training_moments))[1]
    return log_densities
