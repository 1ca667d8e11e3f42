import copy
import pickle

import numpy as np
import pandas as pd
import pytest

import gaussx as gx

ROWS = np.random.default_rng(0).standard_t(5, (260, 2))
FRAME = pd.DataFrame(ROWS, columns=["a", "b"])
MATRIX = np.array([[1.0, 0.3], [0.3, 0.7]])
VALUES = ROWS[:, 0] / 3
CASES = {
    "running": (lambda: gx.RunningGaussian(30, n_columns=2), ROWS),
    "running, named": (lambda: gx.RunningGaussian().update(FRAME), ROWS),
    "running scalars": (gx.RunningGaussian, VALUES),
    "root": (lambda: gx.RobbinsMonro(0, bounds=(-1, None), trace=True), VALUES),
    "vector root": (lambda: gx.RobbinsMonro([0, 1], bounds=(None, [1, 2])), ROWS),
    "gaussian": (lambda: gx.SequentialGaussian(schedule=gx.StepSchedule.constant(0.1)), VALUES),
    "student": (lambda: gx.SequentialStudentT(n_columns=2), ROWS),
    "student, known df": (lambda: gx.SequentialStudentT(3), VALUES),
    "von mises": (lambda: gx.SequentialVonMises(24), VALUES),
    "mean": (lambda: gx.MeanPrior(gx.Gaussian([0, 0], precision=MATRIX), std=0.3), ROWS),
    "precision": (lambda: gx.PrecisionPrior(gx.Gamma(2, scale=0.3), mean=1), VALUES),
    "precision matrix": (lambda: gx.PrecisionPrior(gx.Wishart(3, MATRIX), mean=0), ROWS),
    "normal-gamma": (lambda: gx.NormalGamma(0, 1, 2, 3), VALUES),
    "normal-wishart": (lambda: gx.NormalWishart([0, 0], 1, 3, MATRIX, names=["a", "b"]), ROWS),
}
parametrize_cases = pytest.mark.parametrize(("create_estimator", "data"), CASES.values(), ids=CASES)


def update_by_row(estimator, data):
    for row in data:
        estimator = estimator.update(row)
    return estimator


def flatten_state(value):
    """Convert a state to comparable bytes, and assert that every type is serializable."""
    if hasattr(value, "_get_state"):
        return {name: flatten_state(item) for name, item in value._get_state().items()}
    if isinstance(value, tuple | list):
        return [flatten_state(item) for item in value]
    if isinstance(value, np.ndarray):
        assert value.dtype == np.float64
        return value.shape, value.tobytes()
    assert value is None or type(value) in (bool, int, float, str)
    return value


@parametrize_cases
@pytest.mark.parametrize("split_index", [0, 1, 64, 130])
def test_restored_estimator_continues_bit_for_bit(create_estimator, data, split_index):
    original = update_by_row(create_estimator(), data[:split_index])
    before, expected = (
        flatten_state(original),
        flatten_state(update_by_row(create_estimator(), data)),
    )
    assert repr(original).startswith(f"{type(original).__name__}(")
    for restored in (pickle.loads(pickle.dumps(original)), copy.copy(original)):
        assert flatten_state(restored) == before
        assert flatten_state(update_by_row(restored, data[split_index:])) == expected
    assert flatten_state(original) == before


@parametrize_cases
def test_from_state_rejects_corrupt_state(create_estimator, data):
    estimator = update_by_row(create_estimator(), data[:100])
    restore, state = type(estimator)._from_state, estimator._get_state()
    for name, value in state.items():
        with pytest.raises(ValueError, match="state of a"):
            restore({key: item for key, item in state.items() if key != name})
        with pytest.raises(ValueError, match="state of a"):
            restore(state | {name: "text"})
        if isinstance(value, np.ndarray):
            with pytest.raises(ValueError, match="state of a"):
                restore(state | {name: np.ones(77)})


def test_from_state_rejects_negative_scatter():
    state = gx.RunningGaussian().update(ROWS)._get_state()
    with pytest.raises(ValueError, match="positive semi-definite"):
        gx.RunningGaussian._from_state(state | {"scatter": -state["scatter"]})


def test_equal_priors_have_equal_hashes():
    first, second = (gx.NormalWishart([0, 0], 1, 3, MATRIX) for _ in range(2))
    assert len({first, second, first.update(ROWS)}) == 2
