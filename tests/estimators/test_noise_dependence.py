"""A uniform background beside nearly dependent columns."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import adjusted_rand_score

import gaussx as gx
from tests.synthetic import make_two_blocks, stack_groups


def draw_table(rng):
    """Return clusters with noise, the same with a nearly redundant column, and the labels."""
    n_columns = rng.integers(2, 4)
    clusters = make_two_blocks(rng, n_columns, rng.integers(170, 260), gap=10)
    background = rng.uniform(-14, 24, (rng.integers(90, 130), n_columns))
    X, labels = stack_groups(*clusters, background)
    coefficients = rng.uniform(1, 3, n_columns) * (np.arange(n_columns) < rng.integers(1, 3))
    redundant = (X @ coefficients).round(rng.integers(0, 4))
    return X, np.insert(X, rng.integers(n_columns + 1), redundant, axis=1), labels


@pytest.mark.parametrize("seed", range(8))
def test_redundant_column_does_not_hide_the_background(seed):
    *tables, labels = draw_table(np.random.default_rng(seed))
    expected, actual = (
        adjusted_rand_score(
            labels, gx.GaussianMixture(2, noise=True, random_state=0).fit_predict(X)
        )
        for X in tables
    )
    assert actual > expected - 0.05


def test_background_keeps_its_range_for_draws_and_incomplete_rows(tmp_path):
    X, *_ = draw_table(np.random.default_rng(0))
    X = np.c_[X, (X[:, 1] - 3 * X[:, 0]).round(2)]
    gx.save(gx.GaussianMixture(2, noise=True, random_state=0).fit(X), tmp_path / "model.json")
    model = gx.load(tmp_path / "model.json")
    assert_allclose(model.distribution_.components[-1].upper, X.max(axis=0))
    assert_allclose(model.score(X), model.lower_bound_)
    X[:, 0] = np.nan
    assert_allclose(model.score_samples(X), model.distribution_.logpdf(X, marginalize=True))


def test_dependence_with_missing_cells_warns():
    X = draw_table(np.random.default_rng(0))[1]
    X[0, 0] = np.nan
    with pytest.warns(gx.DegenerateFitWarning, match="nearly a linear function"):
        gx.GaussianMixture(2, noise=True, random_state=0).fit(X)
