"""Synthetic data with known ground truth, and assertions on the fits."""

import numpy as np
from numpy.testing import assert_allclose


def make_two_blocks(seed=0, n_columns=1, n_rows=200, gap=12.0):
    rng = np.random.default_rng(seed)
    return [center + rng.normal(size=(n_rows, n_columns)) for center in (0, gap)]


def make_clusters(seed=0, n_rows=900, n_columns=3, n_components=3, separation=6.0):
    """Return correlated clusters, their labels and their means."""
    rng = np.random.default_rng(seed)
    means = rng.normal(size=(n_components, n_columns)) * separation / np.sqrt(2 * n_columns)
    factors = (
        np.eye(n_columns)
        + rng.normal(size=(n_components, n_columns, n_columns)) * 0.4 / n_columns**0.5
    )
    labels = rng.integers(n_components, size=n_rows)
    noise = rng.normal(size=(n_rows, n_columns))
    return means[labels] + np.einsum("ni,nij->nj", noise, factors[labels]), labels, means


def assert_fits_each_block(model, blocks, rtol=1e-7):
    """Assert that each component has the sample moments of one of the well-separated `blocks`."""
    blocks = [block.astype(float) for block in blocks]
    row_counts = np.array([len(block) for block in blocks])
    block_labels = [model.predict(block) for block in blocks]
    assert sorted(labels[0] for labels in block_labels) == list(range(len(blocks)))
    for block, labels, fraction in zip(
        blocks, block_labels, row_counts / row_counts.sum(), strict=True
    ):
        assert (labels == labels[0]).all()
        component, offsets = model.distribution_.components[labels[0]], block - block[0]
        covariance = np.atleast_2d(np.cov(offsets.T, bias=True))
        covariance = np.diag(np.diag(covariance)) if model.covariance_type == "diag" else covariance
        scales = np.sqrt(np.diag(covariance))
        assert_allclose(model.weights_[labels[0]], fraction, rtol=rtol)
        assert_allclose((component.mean - block[0] - offsets.mean(axis=0)) / scales, 0, atol=rtol)
        assert_allclose((component.cov - covariance) / np.outer(scales, scales), 0, atol=rtol)


def stack_groups(*groups):
    """Return the rows of `groups` as one array, and each row's group index."""
    tables = [np.asarray(group, float).reshape(len(group), -1) for group in groups]
    return np.vstack(tables), np.repeat(range(len(tables)), list(map(len, tables)))


def make_spherical_clusters(rng, row_counts, centers):
    """Return rows from unit-variance Gaussians at `centers`, and their labels."""
    draws = (rng.normal(c, size=(n, np.size(c))) for n, c in zip(row_counts, centers, strict=True))
    return stack_groups(*draws)


def assert_recovers_groups(predicted_labels, true_labels, min_fraction=0.98):
    """Assert that each group has a distinct component with at least `min_fraction` of its rows."""
    matched_components = set()
    for group in np.unique(true_labels):
        counts = np.bincount(predicted_labels[true_labels == group])
        assert counts.max() >= min_fraction * counts.sum(), f"group {group} is split as {counts}"
        assert counts.argmax() not in matched_components, (
            f"group {group} has the same component as another group"
        )
        matched_components.add(counts.argmax())


def assert_fit_recovers_groups(X, true_labels, estimator, seed, **params):
    model = estimator(true_labels.max() + 1, random_state=seed, **params).fit(X)
    assert_recovers_groups(model.predict(X), true_labels)


def insert_missing_values(X, fraction, seed=0):
    return np.where(np.random.default_rng(seed).random(X.shape) < fraction, np.nan, X)
