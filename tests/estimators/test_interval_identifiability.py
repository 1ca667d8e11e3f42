"""A fit warns exactly if its intervals do not determine it."""

import numpy as np
import pytest

import gaussx as gx


def create_bins(rng, n_bins, offset=0.0):
    """Return the lower bounds, upper bounds and counts of adjacent bins."""
    edges = offset + rng.uniform(1, 2, n_bins + 1).cumsum()
    return np.array([edges[:-1], edges[1:], rng.integers(20, 500, n_bins)])


def fit_bins(seed, n_bins):
    rng = np.random.default_rng(seed)
    bins = create_bins(rng, n_bins)
    if seed % 3 == 0:
        return gx.Gaussian.fit(gx.Intervals(*bins))
    if seed % 3 == 1:
        bins[0, 0], bins[1, -1] = -np.inf, np.inf
        return gx.Gaussian.fit(gx.Intervals(*bins))
    bins = np.hstack([bins, create_bins(rng, 5, offset=40)])
    return gx.GaussianMixture(2, random_state=0).fit(gx.Intervals(*bins))


@pytest.mark.parametrize("seed", range(9))
def test_component_within_two_bins_warns(seed):
    with pytest.warns(gx.DegenerateFitWarning):
        fit_bins(seed, 2)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(9))
def test_component_over_three_bins_does_not_warn(seed):
    fit_bins(seed, 3)


def test_more_parameters_than_cells_warns():
    bins = gx.Intervals.from_histogram([100, 30, 40, 90], [-np.inf, 0, 1, 2, np.inf])
    with pytest.warns(gx.DegenerateFitWarning, match="4 cells, too few for 5 parameters"):
        gx.GaussianMixture(2, random_state=0).fit(bins)


def test_known_mean_or_shared_variance_needs_one_bound():
    rng = np.random.default_rng(0)
    assert gx.Gaussian.fit(gx.Intervals([-20, 1], [1, 20], [84, 16]), mean=0).std > 1
    bins = gx.Intervals(*np.hstack([create_bins(rng, 2), create_bins(rng, 4, offset=40)]))
    assert not gx.GaussianMixture(2, covariance_type="tied", random_state=0).fit(bins).degenerate_
