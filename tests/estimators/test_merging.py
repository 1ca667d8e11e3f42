import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import adjusted_rand_score

import gaussx as gx


def test_merge_components_hierarchy_matches_mclust():
    expected = json.loads((Path(__file__).parents[1] / "reference/clust_combi.json").read_text())
    X, means = np.reshape(expected["X"], (-1, 2)), np.reshape(expected["means"], (6, 2))
    covariances = np.reshape(expected["covariances"], (6, 2, 2))
    components = [gx.Gaussian(mean, cov=cov) for mean, cov in zip(means, covariances, strict=True)]
    model = gx.GaussianMixture.from_distribution(gx.Mixture(expected["weights"], components))
    merged = gx.merge_components(model, X)
    assert_allclose(list(merged.entropies.values()), expected["entropies"], rtol=1e-6, atol=1e-9)
    for n_clusters, labels in enumerate(np.reshape(expected["labels"], (6, -1)), start=1):
        assert adjusted_rand_score(labels, merged.predict(X, n_clusters)) == 1


@pytest.mark.parametrize(
    ("means", "expected_clusters"),
    [
        ([0], [(0,)]),
        ([0, 2, 4], [(0, 1, 2)]),
        ([0, 8, 16], [(0,), (1,), (2,)]),
        ([0, 2, 10, 12, 20], [(0, 1), (2, 3), (4,)]),
    ],
)
def test_merge_components_merges_only_overlapping_components(means, expected_clusters):
    mixture = gx.Mixture([1 / len(means)] * len(means), [gx.Gaussian([m], std=[1]) for m in means])
    model = gx.GaussianMixture.from_distribution(mixture)
    merged = gx.merge_components(model, mixture.sample(1000, rng=0))
    assert merged.hierarchy[merged.n_clusters] == expected_clusters


def test_merge_components_ignores_empty_components_and_treats_weights_as_counts():
    X = gx.datasets.faithful()
    model, counts = gx.BayesianGaussianMixture(6, random_state=0).fit(X), np.arange(272) % 3
    merged = gx.merge_components(model, X, counts)
    assert merged.n_clusters == 2
    repeated = gx.merge_components(model, X.repeat(counts, axis=0))
    assert merged.entropies == pytest.approx(repeated.entropies, abs=1e-9)
    with pytest.raises(ValueError, match="at most the 6"):
        merged.predict(X, 7)
