"""Mixtures of directions, against a plain EM on SciPy's densities."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special, stats
from sklearn.metrics import adjusted_rand_score

import gaussx as gx
from gaussx import VonMisesFisher, VonMisesFisherMixture

MEANS = np.array([[-0.6, 0, 0.8], [0, 1, 0], [0.6, 0.8, 0]])
TRUTH = gx.Mixture([0.5, 0.2, 0.3], map(VonMisesFisher, MEANS, [5, 80, 20]))
X = TRUTH.sample(3000, rng=0)


@pytest.fixture(scope="module")
def model():
    return VonMisesFisherMixture(3, tol=1e-12, random_state=0).fit(X)


def test_fit_is_fixed_point_of_reference_em(model):
    pairs = zip(model.means_, model.kappas_, strict=True)
    log_joint = np.transpose([stats.vonmises_fisher(*pair).logpdf(X) for pair in pairs])
    log_joint += np.log(model.weights_)
    assert_allclose(model.score_samples(X), special.logsumexp(log_joint, axis=1), atol=1e-12)
    assert model.lower_bound_ == pytest.approx(model.score(X), abs=1e-12)
    responsibilities = special.softmax(log_joint, axis=1)
    means = responsibilities.T @ X / responsibilities.sum(axis=0)[:, None]
    lengths = np.linalg.norm(means, axis=1)
    kappas = [optimize.brentq(lambda k, r: 1 / np.tanh(k) - 1 / k - r, 1, 1e3, r) for r in lengths]
    assert_allclose(model.weights_, responsibilities.mean(axis=0), atol=1e-5)
    assert_allclose(model.means_, means / lengths[:, None], atol=1e-5)
    assert_allclose(model.kappas_, kappas, rtol=1e-4)
    assert model.score(X) > TRUTH.logpdf(X).mean()
    assert model.n_parameters_ == 11


@pytest.mark.parametrize(("n_columns", "kappa"), [(2, 1e10), (30, 100), (4096, 3000), (4096, 1e10)])
def test_fit_recovers_separated_components(n_columns, kappa):
    means = np.random.default_rng(0).normal(size=(3, n_columns))
    rows = np.vstack([VonMisesFisher(mean, kappa).sample(40, k) for k, mean in enumerate(means)])
    fit = VonMisesFisherMixture(3, random_state=0).fit(rows)
    labels = fit.predict(rows)
    assert adjusted_rand_score(labels, np.arange(120) // 40) == 1
    expected = [VonMisesFisher.fit(rows[labels == k]).kappa for k in range(3)]
    assert_allclose(fit.kappas_, expected, rtol=1e-6)


@pytest.mark.parametrize("algorithm", ["em", "auto"])
def test_fit_never_decreases_lower_bound(algorithm):
    options = {"n_init": 1, "init_params": "random", "tol": 1e-7, "max_iter": 5000, "shrinkage": 0}
    fit = VonMisesFisherMixture(4, algorithm=algorithm, random_state=0, **options).fit(X[:600])
    assert (np.diff(fit.lower_bounds_) > -1e-12).all()


def test_fit_agrees_for_lengths_weights_and_chunks():
    weights = np.arange(3000) % 4
    estimator = VonMisesFisherMixture(3, means_init=5 * MEANS, algorithm="em", tol=1e-6)
    expected = estimator.fit(X.repeat(weights, axis=0)).score_samples(X)
    scaled = X * np.logspace(-200, 200, 3000)[:, None]
    assert_allclose(estimator.fit(scaled, sample_weight=weights).score_samples(X), expected, 1e-8)
    estimator.fit(np.split(scaled, 5), sample_weight=np.split(weights, 5))
    assert_allclose(estimator.score_samples(np.split(scaled, 5)), expected, rtol=1e-8)


def test_partial_fit_and_warm_start_reach_batch_fit(model):
    streamed = VonMisesFisherMixture(3, random_state=0)
    for batch in np.split(3 * X, 30):
        streamed.partial_fit(batch)
    assert streamed.score(X) == pytest.approx(model.score(X), abs=0.01)
    assert streamed.set_params(warm_start=True).fit(X).score(X) == pytest.approx(model.score(X))


def test_noise_is_uniform_on_sphere():
    rows = np.vstack(
        [VonMisesFisher(MEANS[k], kappa).sample(1000, k) for k, kappa in enumerate([0, 50])]
    )
    fit = VonMisesFisherMixture(1, noise=True, random_state=0).fit(rows)
    assert fit.noise_weight_ == pytest.approx(0.5, abs=0.03)
    assert fit.lower_bound_ == pytest.approx(fit.score(rows))
    assert fit.predict([-MEANS[1]]) == -1


def test_bootstrap_matches_asymptotic_standard_error():
    rows = VonMisesFisher(MEANS[0], 50).sample(2000, rng=0)
    fit = VonMisesFisherMixture().fit(rows)
    result = gx.bootstrap(fit, rows, 400, random_state=0)
    # In three columns, kappa is the rate of an exponential distribution.
    assert_allclose(result.standard_errors.kappas, fit.kappas_ / 2000**0.5, rtol=0.25)
    assert len(result.to_frame()) == 5


def test_save_assignment_and_summary_keep_parameters(model, tmp_path):
    named = VonMisesFisherMixture(2, random_state=0).fit(pd.DataFrame(X, columns=list("abc")))
    gx.save(named, tmp_path / "model.json")
    loaded = gx.load(tmp_path / "model.json")
    assert loaded.distribution_ == named.distribution_
    assert_array_equal(loaded.partial_fit(X).kappas_, named.partial_fit(X).kappas_)
    assert "mean c" in loaded.summary()
    assigned = VonMisesFisherMixture(3)
    assigned.weights_, assigned.means_, assigned.kappas_ = (
        model.weights_,
        model.means_,
        model.kappas_,
    )
    assert_array_equal(assigned.score_samples(X), model.score_samples(X))


@pytest.mark.parametrize(
    ("value", "message"),
    [(0, "zero in row 2001"), (np.nan, "NaN in row 2001"), (np.inf, "infinity in row 2001")],
)
def test_invalid_row_error_names_it(model, value, message):
    rows = X.copy()
    rows[2001] = value
    for call in VonMisesFisherMixture(2).fit, model.predict, model.score:
        for table in rows, np.split(rows, 3):
            with pytest.raises(ValueError, match=message):
                call(table)
    with pytest.raises(ValueError, match=message.replace("2001", "0")):
        VonMisesFisherMixture(2).partial_fit(rows[2001:2002])


@pytest.mark.parametrize("criterion", ["bic", "heldout"])
def test_select_mixture_finds_component_count(criterion):
    selection = gx.select_mixture(
        X, range(1, 6), criterion=criterion, family="von_mises_fisher", random_state=0
    )
    assert selection.best.kappas_.shape == (3,)
