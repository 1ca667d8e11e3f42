"""Von Mises mixtures: one period per column, and means reported in the range of the data."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import gaussx as gx

PERIODS = np.array([360.0, 24.0])
MEANS = np.array([[-2.0, 1.0], [1.5, 4.0]])


@pytest.fixture(scope="module")
def radians():
    """A bearing in [-pi, pi) and a time of day in [0, 2 pi)."""
    rng = np.random.default_rng(0)
    angles = rng.vonmises(MEANS[rng.integers(2, size=2000)], 12)
    return np.c_[angles[:, 0], angles[:, 1] % (2 * np.pi)]


def test_von_mises_mixture_uses_period_and_range_per_column(radians, tmp_path):
    X = radians * PERIODS / (2 * np.pi)
    model = gx.VonMisesMixture(2, period=PERIODS, random_state=0).fit(X)
    np.testing.assert_allclose(model.means_ / PERIODS * 2 * np.pi, MEANS, atol=0.05)
    log_terms = stats.vonmises.logpdf(
        radians[:, None], model.kappas_, model.means_ / PERIODS * 2 * np.pi
    )
    log_terms = (log_terms + np.log(2 * np.pi / PERIODS)).sum(axis=2) + np.log(model.weights_)
    expected = special.logsumexp(log_terms, axis=1)
    np.testing.assert_allclose(model.score_samples(X), expected, rtol=1e-10)
    assert model.lower_bound_ == pytest.approx(expected.mean())
    gx.save(model, tmp_path / "model.json")
    loaded = gx.load(tmp_path / "model.json").partial_fit(X)
    np.testing.assert_allclose(loaded.means_, model.means_, rtol=1e-3)
    warm_started = model.set_params(warm_start=True).fit(X)
    assert warm_started.lower_bound_ == pytest.approx(expected.mean())


def test_select_mixture_matches_periods_by_label(radians):
    X = pd.DataFrame(radians * PERIODS / (2 * np.pi), columns=["bearing", "hour"])
    period = pd.Series({"hour": 24, "bearing": 360})
    best = gx.select_mixture(X, range(1, 4), family="von_mises", period=period, random_state=0).best
    np.testing.assert_allclose(best.means_ / PERIODS * 2 * np.pi, MEANS, atol=0.05)


@pytest.mark.parametrize("period", [[360], [360, 0], [360, np.nan], [[360, 24]]])
def test_von_mises_mixture_rejects_invalid_period(radians, period):
    with pytest.raises(ValueError, match="period"):
        gx.VonMisesMixture(2, period=period).fit(radians)
