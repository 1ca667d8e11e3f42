# ruff: noqa: NPY002
import numpy as np
import polars as pl
import pytest

import gaussx as gx

X = np.random.default_rng(0).random((200, 2))


def run_with_global_seed(seed, draw):
    saved_state = np.random.get_state()
    np.random.seed(seed)
    try:
        return draw().tolist()
    finally:
        np.random.set_state(saved_state)


def fit_unconverged_means():
    return gx.GaussianMixture(6, algorithm="em", n_init=1, tol=1e3).fit(X).means_


@pytest.mark.parametrize(
    "draw", [fit_unconverged_means, lambda: gx.GaussianMixture(1).fit(X).sample(3)[0]]
)
def test_unseeded_estimator_uses_global_seed(draw):
    assert (
        run_with_global_seed(1, draw)
        == run_with_global_seed(1, draw)
        != run_with_global_seed(2, draw)
    )


@pytest.mark.parametrize("seed", range(4))
def test_fit_many_of_polars_groups_uses_global_seed(seed):
    rng = np.random.default_rng(seed)
    keys = rng.choice(1000, rng.integers(6, 15), replace=False)
    row_keys = rng.permutation(keys.repeat(80))
    frame = pl.DataFrame(rng.random((len(row_keys), 2))).with_columns(key=row_keys)

    def fit_groups():
        estimator = gx.GaussianMixture(4, algorithm="em", n_init=1, tol=1e3)
        fits = gx.fit_many(estimator, frame.group_by("key"))
        return np.array([fits[key].means_ for key in keys])

    first, second, third = (run_with_global_seed(s, fit_groups) for s in (seed, seed, seed + 1))
    assert first == second != third


def test_seeded_estimator_preserves_global_state():
    def draw_after_fit():
        gx.GaussianMixture(2, random_state=0).fit(X).sample(3)
        return np.random.random(2)

    assert run_with_global_seed(1, draw_after_fit) == run_with_global_seed(
        1, lambda: np.random.random(2)
    )


def test_unseeded_sample_ignores_global_seed():
    first, second = (
        run_with_global_seed(1, lambda: gx.Gaussian(0, std=1).sample(3)) for _ in range(2)
    )
    assert first != second
