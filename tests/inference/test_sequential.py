import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gaussx as gx

SHAPE = np.array([[2.0, 0.6], [0.6, 1.0]])
ROWS = np.random.default_rng(0).standard_t(4, (40_000, 2)) @ SHAPE + [3, -1]
ANGLES = np.random.default_rng(1).vonmises(3, 2, 40_000)
CASES = {
    "gaussian": (gx.SequentialGaussian, ROWS),
    "slow decay": (lambda: gx.SequentialGaussian(schedule=gx.StepSchedule(3, 0.7)), ROWS),
    "known df": (lambda: gx.SequentialStudentT(4), ROWS),
    "estimated df": (gx.SequentialStudentT, ROWS),
    "scalars": (gx.SequentialStudentT, ROWS[:, 0]),
    "von mises": (gx.SequentialVonMises, ANGLES),
}
parametrize_cases = pytest.mark.parametrize(("create_estimator", "data"), CASES.values(), ids=CASES)


def test_default_schedule_gives_running_moments():
    estimator = gx.SequentialGaussian()
    means = ROWS.cumsum(0) / np.arange(1, len(ROWS) + 1)[:, None]
    assert_allclose(estimator.trace(ROWS), means, rtol=0, atol=1e-12)
    assert_allclose(estimator.distribution().cov, np.cov(ROWS.T, ddof=0), rtol=1e-12)


def test_compiled_loop_matches_robbins_monro():
    schedule = gx.StepSchedule(power=0.7)
    finder = gx.RobbinsMonro(0, schedule=schedule, trace=True)
    for value in ANGLES[:500]:
        finder.update(finder.point - value)
    compiled = gx.SequentialGaussian(schedule=schedule).trace(ANGLES[:500])
    assert_allclose(compiled, finder.trace[1:], rtol=0, atol=1e-13)


@pytest.mark.parametrize("angles", [np.degrees(ANGLES), np.degrees(ANGLES + 1) % 360])
def test_von_mises_equals_the_batch_fit(angles):
    estimator, batch = gx.SequentialVonMises(360), gx.VonMises.fit(angles, 360)
    assert estimator.trace(angles)[-1] == pytest.approx(batch.mean, rel=1e-12)
    fit = estimator.distribution()
    assert (fit.mean, fit.kappa) == pytest.approx((batch.mean, batch.kappa), rel=1e-11)


def test_von_mises_warns_once_on_degrees_with_default_period():
    with pytest.warns(UserWarning, match="period=360"):
        estimator = gx.SequentialVonMises().update([10, 350])
    assert estimator.update(355).n_rows == 3


@parametrize_cases
def test_estimate_is_independent_of_batching(create_estimator, data):
    single_batch, multi_batch = create_estimator(), create_estimator()
    expected = single_batch.trace(data)
    split_indices = [1, 2, 2, 50, 81, 82, 1000, 20_001]
    traced = np.concatenate([multi_batch.trace(batch) for batch in np.split(data, split_indices)])
    assert_allclose(traced, expected, rtol=1e-10)
    assert_allclose(
        multi_batch.distribution().logpdf(data[:9]),
        single_batch.distribution().logpdf(data[:9]),
        rtol=1e-10,
    )


@parametrize_cases
@pytest.mark.parametrize("n_previous_rows", [10, 500])
@pytest.mark.parametrize("row", [3, 30_000])
@pytest.mark.parametrize(("value", "message"), [(np.nan, "NaN"), (np.inf, "infinity")])
def test_invalid_batch_leaves_state_unchanged(
    create_estimator, data, n_previous_rows, row, value, message
):
    if create_estimator is gx.SequentialVonMises and message == "NaN":
        pytest.skip("an angle may be missing")
    estimator, reference, corrupted = (
        create_estimator().update(data[:n_previous_rows]),
        create_estimator().update(data[:n_previous_rows]),
        data.copy(),
    )
    corrupted[row] = value
    with pytest.raises(ValueError, match=f"{message} in row {row},"):
        estimator.update(corrupted)
    assert (
        estimator.update(data[:200]).distribution() == reference.update(data[:200]).distribution()
    )


@pytest.mark.parametrize("n_columns", [1, 4])
@pytest.mark.parametrize(("df", "known_df"), [(1, None), (4, None), (4, 4), (15, None)])
def test_student_t_ends_within_sampling_error_of_the_batch_fit(df, known_df, n_columns):
    data = gx.StudentT(np.zeros(n_columns), df=df, scale=3).sample(50_000, rng=n_columns)
    sequential = gx.SequentialStudentT(known_df).update(data).distribution()
    log_likelihood_gap = (
        gx.StudentT.fit(data, known_df).logpdf(data).sum() - sequential.logpdf(data).sum()
    )
    # For the true parameters, the expected gap is half the number of parameters.
    assert log_likelihood_gap < 1


def test_student_t_does_not_depend_on_the_units():
    units = np.array([1e-9, 1e7])
    unscaled = gx.SequentialStudentT().update(ROWS).distribution()
    scaled = gx.SequentialStudentT().update((ROWS + 100) * units).distribution()
    assert_allclose(scaled.loc / units - 100, unscaled.loc, rtol=1e-7)
    assert_allclose(scaled.shape / np.outer(units, units), unscaled.shape, rtol=1e-7)
    assert scaled.df == pytest.approx(unscaled.df, rel=1e-7)


@pytest.mark.parametrize("df", [None, 30])
@pytest.mark.parametrize("row", [0, 5, 80, 10_000])
def test_student_t_is_robust_to_one_outlier(row, df):
    data = np.random.default_rng(3).normal(size=20_000)
    data[row] = 1e12
    fit = gx.SequentialStudentT(df).update(data).distribution()
    assert (fit.loc, fit.scale) == pytest.approx((0, 1), abs=0.05)
    assert fit.df > 25


@pytest.mark.parametrize("n_tied", [30, 50, 71])
def test_student_t_recovers_from_tied_initial_rows(n_tied):
    data = np.random.default_rng(5).standard_t(4, 50_000)
    data[:n_tied] = 0
    fit, batch = gx.SequentialStudentT().update(data).distribution(), gx.StudentT.fit(data)
    assert (fit.scale, fit.df) == pytest.approx((batch.scale, batch.df), rel=0.05)


def test_student_t_discards_constant_initial_rows():
    estimator = gx.SequentialStudentT().update(np.ones((800, 2)))
    with pytest.raises(ValueError, match="constant"):
        estimator.distribution()
    reference = gx.SequentialStudentT().update(ROWS)
    assert estimator.update(ROWS).distribution() == reference.distribution()


@pytest.mark.parametrize("estimator_type", [gx.SequentialGaussian, gx.SequentialStudentT])
def test_constant_schedule_tracks_mean_shift(estimator_type):
    data = np.random.default_rng(4).normal(size=8000) + np.repeat([0, 5], 4000)
    fit = estimator_type(schedule=gx.StepSchedule.constant(0.005)).update(data).distribution()
    recent = gx.Gaussian.fit(data, sample_weight=0.995 ** np.arange(8000)[::-1])
    assert (fit.mode, fit.std) == pytest.approx((recent.mean, recent.std), abs=0.02)


@pytest.mark.parametrize("estimator_type", [gx.SequentialGaussian, gx.SequentialVonMises])
def test_memory_does_not_grow_with_the_batch(estimator_type):
    data = np.tile(ANGLES.astype(np.float32), 50)
    tracemalloc.start()
    estimator_type().update(data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < data.nbytes / 8
