import numpy as np
import pytest
from pycircstat2 import load_data

import gaussx as gx


def test_rayleigh_test_matches_r_on_fishers_data():
    times = load_data("B1", source="fisher")["time"].str.split(":", expand=True).astype(int)
    # R's copy of the arrival times differs from pycircstat2's in this one entry.
    times.iloc[245] = 2, 0
    hours = gx.rayleigh_test(times[0] + times[1] / 60, period=24)
    turtles = gx.rayleigh_test(load_data("B3", source="fisher")["θ"], period=360)
    # From rayleigh.test, in R's circular package.
    assert [hours.statistic, turtles.statistic] == pytest.approx([0.317303, 0.497092], abs=5e-7)
    assert [hours.p_value, turtles.p_value] == pytest.approx([7.83e-12, 6.98e-9], rel=1e-3, abs=0)


@pytest.mark.parametrize("n", [8, 20, 60])
def test_rayleigh_p_value_matches_simulation(n):
    angles = np.random.default_rng(0).uniform(0, 2 * np.pi, (50_000, n))
    order = np.argsort(-np.abs(np.exp(1j * angles).sum(axis=1)))
    for rank in 500, 2500, 25_000:
        p_value = gx.rayleigh_test(angles[order[rank]]).p_value
        assert p_value == pytest.approx(rank / 50_000, rel=5 / rank**0.5)


def test_rayleigh_p_value_stays_positive_for_concentrated_angles():
    assert 0 < gx.rayleigh_test(np.linspace(0, 0.5, 10)).p_value < 1e-6


def test_rayleigh_test_counts_weights_and_skips_missing_angles():
    expected = gx.rayleigh_test([1, 1, 1, 2, 4, 4])
    assert gx.rayleigh_test([1, 2, np.nan, 4, 5], sample_weight=[3, 1, 9, 2, 0]) == pytest.approx(
        expected
    )
    with pytest.raises(ValueError, match="at least 2, not 1"):
        gx.rayleigh_test([1, np.nan])
    with pytest.warns(UserWarning, match="suggests degrees"):
        gx.rayleigh_test([10, 350])
