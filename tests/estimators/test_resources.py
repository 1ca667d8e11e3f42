"""Thread safety, memory usage and limits on `n_components`."""

import copy
import pickle
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy
from numpy.testing import assert_allclose, assert_array_equal

import gaussx as gx

X = gx.datasets.faithful()


def test_partial_fit_is_thread_safe():
    serial, shared = (gx.GaussianMixture(2, random_state=0) for _ in range(2))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(6) as pool:
            list(pool.map(shared.partial_fit, [X] * 200))
    finally:
        sys.setswitchinterval(interval)
    for _ in range(200):
        serial.partial_fit(X)
    for model in (shared, copy.deepcopy(shared), pickle.loads(pickle.dumps(shared))):
        assert model._online_state.n_rows == 200 * len(X)
        assert_array_equal(model.covariances_, serial.covariances_)


@pytest.fixture(scope="module")
def many_classes():
    rng, y = np.random.default_rng(0), np.arange(30_000) % 150
    rows = rng.normal(size=(len(y), 2)) + rng.uniform(0, 60, (150, 2))[y]
    components_per_class = dict.fromkeys(range(150), 1) | {7: 2}
    return gx.MixtureClassifier(components_per_class, random_state=0).fit(rows, y), rows


@pytest.mark.parametrize("method", ["predict", "predict_proba", "predict_log_proba"])
def test_classifier_prediction_uses_little_memory_beyond_output(many_classes, method):
    model, rows = many_classes
    components, weights = model.distribution_.components, model.distribution_.weights
    log_joint = [
        scipy.stats.multivariate_normal(p.mean, p.cov).logpdf(rows[::97]) for p in components
    ]
    log_joint = np.transpose(log_joint) + np.log(weights)
    log_posteriors = np.logaddexp.reduceat(log_joint, np.delete(np.arange(151), 8), axis=1)
    log_posteriors = scipy.special.log_softmax(log_posteriors, axis=1)
    tracemalloc.start()
    actual = getattr(model, method)(rows)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    # One (n_rows, n_classes) array takes 36 MB.
    assert peak_bytes - actual.nbytes < 20e6
    expected = {
        "predict": log_posteriors.argmax(axis=1),
        "predict_proba": np.exp(log_posteriors),
    }.get(method, log_posteriors)
    assert_allclose(actual[::97], expected, atol=1e-9)


def test_classifier_error_names_invalid_row_in_later_block(many_classes):
    rows = many_classes[1].copy()
    rows[29_000, 1] = np.inf
    with pytest.raises(ValueError, match="row 29000"):
        many_classes[0].predict(rows)


@pytest.mark.parametrize("n_components", [range(1, 10**12), [1, 10**9], 10**6])
def test_n_components_validation_rejects_huge_values(n_components):
    for operation in (
        lambda: gx.select_mixture(X, n_components),
        lambda: gx.MixtureClassifier(n_components).fit(X, X[:, 0] > 3),
        lambda: gx.MixtureRegressor(n_components).fit(X[:, :1], X[:, 1]),
    ):
        with pytest.raises(ValueError, match="n_components must"):
            operation()
