import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import gaussx as gx


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_default_schedule_gives_running_mean(rng):
    data, finder = rng.normal(size=300), gx.RobbinsMonro(7, schedule=gx.StepSchedule(), trace=True)
    for value in data:
        finder.update(finder.point - value)
    assert_allclose(finder.trace, [7, *data.cumsum() / np.arange(1, 301)], rtol=0, atol=1e-14)
    assert finder.root == finder.point


def test_robbins_monro_finds_quantile_within_standard_error(rng):
    result = gx.robbins_monro(
        lambda point: (rng.normal() <= point) - 0.9, 0, 30_000, schedule=gx.StepSchedule(5, 0.6)
    )
    quantile = stats.norm.ppf(0.9)
    optimal_error = 0.3 / stats.norm.pdf(quantile) / np.sqrt(30_000)
    assert abs(result.root - quantile) < 3 * optimal_error
    assert 0.5 < result.standard_error / optimal_error < 2


def test_robbins_monro_solves_noisy_linear_system(rng):
    matrix, target = np.array([[2, 0.5], [-0.3, 1]]), np.array([30.0, -2.0])
    result = gx.robbins_monro(lambda x: matrix @ x - target + rng.normal(size=2), [0, 0], 5000)
    assert (np.abs(result.root - np.linalg.solve(matrix, target)) < 4 * result.standard_error).all()
    assert (result.standard_error < 0.03).all()


@pytest.mark.parametrize("slope", [1, 4])
def test_averaged_root_is_efficient_with_calibrated_standard_error(slope, rng):
    result = gx.robbins_monro(lambda x: slope * (x - 2) + rng.normal(size=500), np.zeros(500), 4000)
    error = np.sqrt(np.mean((result.root - 2) ** 2))
    assert error < 1.2 / slope / np.sqrt(4000)
    assert np.median(result.standard_error) == pytest.approx(error, rel=0.2)


def test_robbins_monro_converges_without_warning_if_noise_free():
    assert gx.robbins_monro(lambda x: 0.5 * (x - 2), 0, 5000).root == pytest.approx(2, abs=1e-6)


@pytest.mark.parametrize("start", [5.0, [5.0, 0.9]])
def test_bounds_clip_every_point(start, rng):
    result = gx.robbins_monro(
        lambda x: np.log(x) + rng.normal(), start, 3000, bounds=(0.8, None), trace=True
    )
    assert result.trace.min() == 0.8
    assert_allclose(result.root, 1, atol=0.1)


@pytest.mark.parametrize("start", [0, [0, 0]])
@pytest.mark.parametrize(("slope", "power"), [(-1, 0.6), (-1, 1), (1000, 0.6)])
def test_robbins_monro_raises_on_divergence(slope, power, start, rng):
    schedule = gx.StepSchedule(power=power)
    with pytest.raises(gx.DivergenceError, match="negate"):
        gx.robbins_monro(lambda x: slope * (x - 9) + rng.normal(), start, 500, schedule=schedule)


@pytest.mark.parametrize(("slope", "bounds"), [(1e-3, None), (1, (-1, 1)), (-1, (-1, 1))])
def test_robbins_monro_warns_if_root_is_not_reached(slope, bounds, rng):
    with pytest.warns(gx.ConvergenceWarning, match="not a root"):
        gx.robbins_monro(lambda x: slope * (x - 2 + rng.normal()), 0, 2000, bounds=bounds)


@pytest.mark.parametrize(
    ("start", "observation", "error"),
    [
        (1, np.nan, ValueError),
        (1, [1, 2], ValueError),
        (1, np.inf, gx.DivergenceError),
        ([1, 1], 1.0, ValueError),
        ([1, 1], [0, np.nan], ValueError),
        ([1, 1], [0, np.inf], gx.DivergenceError),
    ],
)
def test_update_with_invalid_observation_takes_no_step(start, observation, error):
    finder = gx.RobbinsMonro(start, bounds=(0, 2))
    with pytest.raises(error, match="observation"):
        finder.update(observation)
    assert finder.n_steps == 0
    assert np.array_equal(finder.root, start)


@pytest.mark.parametrize(
    "options", [{"bounds": (1, 2)}, {"bounds": 3}, {"schedule": 0.1}, {"average": "yes"}]
)
def test_robbins_monro_errors_name_invalid_option(options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        gx.RobbinsMonro(0, **options)


@pytest.mark.parametrize(
    ("power", "conditions", "message"),
    [
        (0, (False, True, False), "tend to zero"),
        (0.5, (True, True, False), "squares"),
        (1.1, (True, False, True), "not reach the root"),
    ],
)
def test_schedule_validates_convergence_conditions(power, conditions, message):
    with pytest.raises(ValueError, match=message):
        gx.StepSchedule(power=power)
    assert gx.StepSchedule(power=power, check=False).conditions == conditions


def test_schedule_returns_expected_step_sizes():
    assert_allclose(gx.StepSchedule(2, 0.75, 15)([1, 66]), [2 / 8, 2 / 27])
    assert gx.StepSchedule.constant(0.1)(1000) == 0.1


@pytest.mark.parametrize(("slope", "n_steps"), [(15, 300), (15, 100), (25, 500), (9, 60)])
def test_averaged_root_excludes_early_overshoot(slope, n_steps, rng):
    result = gx.robbins_monro(lambda x: slope * (x - 2) + rng.normal(), 0.0, n_steps, trace=True)
    assert np.abs(result.trace).max() > 1e3
    assert abs(result.root - 2) < 4 / (slope * np.sqrt(n_steps / 2))
    assert result.standard_error < 0.1
