"""NumPy reference likelihoods for noisy and interval data, and their numerical maximization."""

import numpy as np
from scipy import optimize, special, stats


def compute_log_mass(lower, upper):
    """Return the log of the standard normal probability between `lower` and `upper`."""
    mirrored = lower > -upper
    low, high = np.where(mirrored, -upper, lower), np.where(mirrored, -lower, upper)
    with np.errstate(divide="ignore"):
        return special.log_ndtr(high) + np.log(
            -np.expm1(special.log_ndtr(low) - special.log_ndtr(high))
        )


def compute_interval_log_joint(weights, means, scales, lower, upper):
    """Return the log joint probabilities, of shape (N, K), for independent columns."""
    low, high = ((bound[:, None] - means) / scales for bound in (lower, upper))
    point_log_densities = stats.norm.logpdf(low) - np.log(scales)
    return np.log(weights) + np.where(
        low == high, point_log_densities, compute_log_mass(low, high)
    ).sum(axis=2)


def to_error_covariances(errors):
    return errors if errors.ndim == 3 else errors[:, :, None] ** 2 * np.eye(errors.shape[1])


def deconvolve_rows(weights, means, covariances, X, errors):
    """Return the log joints (N, K), and each posterior's mean and covariance."""
    noise, n_columns = to_error_covariances(errors), X.shape[1]
    log_joint = np.empty((len(X), len(means)))
    posterior_means, posterior_covariances = (
        np.empty((*log_joint.shape, n_columns)),
        np.empty((*log_joint.shape, n_columns, n_columns)),
    )
    patterns, pattern_indices = np.unique(~np.isnan(X), axis=0, return_inverse=True)
    for pattern_index, observed in enumerate(patterns):
        rows = pattern_indices.ravel() == pattern_index
        for k, (mean, covariance) in enumerate(zip(means, covariances, strict=True)):
            total_covariances = (covariance + noise[rows])[:, observed][:, :, observed]
            deviations, inverses = (X[rows] - mean)[:, observed], np.linalg.inv(total_covariances)
            distances = np.einsum("ni,nij,nj->n", deviations, inverses, deviations)
            log_determinants = np.linalg.slogdet(2 * np.pi * total_covariances)[1]
            log_joint[rows, k] = np.log(weights[k]) - (distances + log_determinants) / 2
            gains = covariance[:, observed] @ inverses
            posterior_means[rows, k] = mean + np.einsum("nij,nj->ni", gains, deviations)
            posterior_covariances[rows, k] = covariance - gains @ covariance[observed]
    return log_joint, posterior_means, posterior_covariances


def sum_log_likelihood(log_joint, counts=1):
    return float(np.sum(counts * special.logsumexp(log_joint, axis=1)))


def maximize_likelihood(log_likelihood, *initial_arrays):
    """Maximize `log_likelihood` from `initial_arrays`. Return the maximum and its arguments."""
    initial_arrays = [np.asarray(part, float) for part in initial_arrays]
    offsets = np.cumsum([part.size for part in initial_arrays])[:-1]

    def unpack_arrays(point):
        return [
            part.reshape(template.shape)
            for part, template in zip(np.split(point, offsets), initial_arrays, strict=True)
        ]

    initial_point = np.concatenate([part.ravel() for part in initial_arrays])
    result = optimize.minimize(
        lambda p: -log_likelihood(*unpack_arrays(p)), initial_point, jac="3-point", tol=1e-6
    )
    return -result.fun, unpack_arrays(result.x)


def to_probabilities(logits):
    """Return the softmax of `logits` with a zero appended."""
    return special.softmax(np.append(logits, 0))
