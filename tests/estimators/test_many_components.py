"""Fits with many parameters per row, which use the truncated E-step and mini-batch EM."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gaussx as gx
from gaussx._em import mini_batch
from tests import real_data

# A component may converge to the two or three most extreme rows.
pytestmark = pytest.mark.filterwarnings("ignore:Component .* holds only")


def sample_image_patches(seed, n_rows, n_columns):
    """Return rows that resemble image patches: uniform brightness and mostly low contrast."""
    rng = np.random.default_rng(seed)
    contrasts = 10 ** rng.uniform(-3, 0, (n_rows, 1))
    return rng.uniform(size=(n_rows, 1)) + contrasts * rng.normal(size=(n_rows, n_columns))


X, HELD_OUT = np.split(sample_image_patches(0, 24_000, 40), [16_000])
MODEL_CONFIGS = [(100, "diag"), (8, "full"), (32, "full")]


def fit_mixture(X, n_components, covariance_type, sample_weight=None, **params):
    model = gx.GaussianMixture(
        n_components, covariance_type=covariance_type, random_state=0, **params
    )
    return model.fit(X, sample_weight=sample_weight)


@pytest.fixture
def mini_batch_calls(monkeypatch):
    calls, original_function = [], mini_batch.MiniBatchEStep
    monkeypatch.setattr(
        mini_batch, "MiniBatchEStep", lambda *a: calls.append(a) or original_function(*a)
    )
    return calls


@pytest.mark.filterwarnings("ignore::gaussx.ConvergenceWarning")
@pytest.mark.parametrize(("n_components", "covariance_type"), MODEL_CONFIGS)
def test_default_fit_beats_plain_em_on_held_out_rows(n_components, covariance_type):
    model, plain_em_model = (
        fit_mixture(X, n_components, covariance_type),
        fit_mixture(X, n_components, covariance_type, algorithm="em"),
    )
    assert model.converged_
    assert model.weights_.min() * len(X) > 0.5
    assert model.lower_bound_ == pytest.approx(model.score(X), abs=1e-9)
    assert model.score(HELD_OUT) > plain_em_model.score(HELD_OUT)


def test_mini_batch_em_supports_sorted_rows_weights_and_missing_values(mini_batch_calls):
    rng, expected = np.random.default_rng(1), fit_mixture(X, 100, "diag").score(HELD_OUT)
    incomplete = np.where(rng.random(X.shape) < 0.002, np.nan, X)
    # In the third case, entire blocks have zero weight.
    cases = [
        (X[X[:, 0].argsort()], None),
        (incomplete, None),
        (X.repeat(5, 0), np.arange(80_000) % 5 == 1),
    ]
    for rows, weights in cases:
        mini_batch_calls.clear()
        model = fit_mixture(rows, 100, "diag", weights)
        assert mini_batch_calls
        assert model.lower_bound_ == pytest.approx(model.score(rows, sample_weight=weights))
        assert model.score(HELD_OUT) > expected - 1


def test_mini_batch_em_is_independent_of_thread_count(mini_batch_calls):
    with gx.threads(1):
        single_threaded = fit_mixture(X, 100, "diag")
    with gx.threads(3):
        assert_array_equal(fit_mixture(X, 100, "diag").means_, single_threaded.means_)
    assert mini_batch_calls


@pytest.mark.filterwarnings("ignore::gaussx.ConvergenceWarning")
def test_mini_batch_em_counts_toward_max_iter_and_result_is_retained(mini_batch_calls):
    model = fit_mixture(X, 100, "diag", max_iter=30)
    assert mini_batch_calls
    assert 10 < model.n_iter_ <= 30
    assert model.score(HELD_OUT) > fit_mixture(X, 100, "diag").score(HELD_OUT) - 1


def test_explicit_tol_disables_mini_batch_em(mini_batch_calls):
    model = fit_mixture(X, 100, "diag", tol=0.01)
    assert not mini_batch_calls
    assert abs(np.diff(model.lower_bounds_[-3:-1]).item()) < 0.01


@pytest.mark.parametrize("seed", range(2))
def test_fit_recovers_200_separated_clusters(seed):
    rng = np.random.default_rng(seed)
    centers = rng.normal(0, 2, (200, 32))
    labels = rng.choice(200, 30_000, p=rng.dirichlet(np.full(200, 6)))
    rows = rng.normal(centers[labels])
    predicted = gx.GaussianMixture(200, covariance_type="diag", random_state=seed).fit_predict(rows)
    assert len(set(zip(labels, predicted, strict=True))) == len(set(predicted)) == 200


@pytest.mark.filterwarnings("ignore::gaussx.DegenerateFitWarning")
@pytest.mark.parametrize("seed", range(5))
def test_truncated_e_step_preserves_active_sets_after_rejected_step(seed):
    loans = real_data.load_frame("openintro/loans_full_schema").select_dtypes("number").iloc[:, 1:]
    loans = loans.loc[:, loans.isna().mean() < 0.1].dropna().to_numpy(float)[:5000]
    model = gx.GaussianMixture(40, covariance_type="tied", random_state=seed).fit(loans)
    assert model.lower_bound_ == pytest.approx(model.score(loans))
    assert model.lower_bound_ > gx.GaussianMixture().fit(loans).lower_bound_
