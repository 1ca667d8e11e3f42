"""Supported input formats and input validation."""

import decimal
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import gaussx as gx
from tests.synthetic import make_two_blocks

CLEAN = np.round(gx.datasets.faithful() * [20, 1])
NAMES = ["duration", "wait"]


def create_unaligned_copy(values):
    shifted = np.empty(values.nbytes + 1, np.uint8)[1:].view(values.dtype).reshape(values.shape)
    shifted[...] = values
    return shifted


CONVERTERS = {
    "list": lambda X: X.tolist(),
    "tuples": lambda X: tuple(map(tuple, X)),
    "list of rows": list,
    **{
        dtype: lambda X, dtype=dtype: X.astype(dtype)
        for dtype in ["f2", "f4", "g", "u1", "i2", "i8", "O"]
    },
    "swapped": lambda X: X.astype(X.dtype.newbyteorder()),
    "explicit order": lambda X: X.astype(X.dtype.newbyteorder("<")),
    "explicit order, integers": lambda X: X.astype(np.dtype("i4").newbyteorder("<")),
    "unaligned": create_unaligned_copy,
    "fortran": np.asfortranarray,
    "strided": lambda X: X.repeat(2, axis=1)[:, ::2],
    "reversed": lambda X: X[::-1].copy()[::-1],
    "masked": np.ma.masked_array,
    "decimals": lambda X: [[decimal.Decimal(value) for value in row] for row in X],
    "pandas": lambda X: pd.DataFrame(X, columns=NAMES, index=np.arange(len(X))[::-1]),
    "pandas mixed": lambda X: pd.DataFrame(X).astype({0: "int16", 1: "float32"}),
    "pandas nullable": lambda X: pd.DataFrame(X).astype({0: "Int64", 1: "Float64"}),
    "pandas objects": lambda X: pd.DataFrame(X).astype({0: object}),
    "pandas arrow": lambda X: pd.DataFrame(X).astype("double[pyarrow]"),
    "polars": lambda X: pl.DataFrame(X, schema=NAMES),
    "polars mixed": lambda X: pl.DataFrame(X, schema=NAMES).cast(
        {"duration": pl.UInt8, "wait": pl.Float32}
    ),
}


def fit_mixture(X, **options):
    return gx.GaussianMixture(2, random_state=0).fit(X, **options)


@pytest.mark.parametrize("input_format", CONVERTERS)
def test_fit_agrees_across_input_formats(input_format):
    converted, expected = CONVERTERS[input_format](CLEAN), fit_mixture(CLEAN)
    model = fit_mixture(converted)
    assert_array_equal(model.covariances_, expected.covariances_)
    assert_array_equal(model.predict_proba(converted), expected.predict_proba(CLEAN))


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_fit_does_not_copy_memory_mapped_input(dtype, tmp_path):
    values = np.vstack(make_two_blocks(0, 8, 500_000)).astype(dtype)
    np.save(tmp_path / "rows.npy", values)
    memory_mapped = np.load(tmp_path / "rows.npy", mmap_mode="r")
    tracemalloc.start()
    model = fit_mixture(memory_mapped)
    model.score(memory_mapped)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 8e6
    assert model.distribution_ == fit_mixture(values.astype(float)).distribution_


def test_scratch_memory_does_not_grow_with_rows_times_components():
    X = np.random.default_rng(18).normal(size=(50_000, 2))
    tracemalloc.start()
    model = gx.GaussianMixture(32, algorithm="em", random_state=0).fit(X)
    model.score_samples(X), model.predict(X), model.bic(X)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 50_000 * 32 * 8 / 4


def test_estimator_stores_and_validates_column_names():
    frame = pd.DataFrame(CLEAN, columns=NAMES)
    model = fit_mixture(frame)
    assert list(model.feature_names_in_) == NAMES
    assert model.distribution_.marginal("wait").mean == pytest.approx(CLEAN[:, 1].mean())
    assert_array_equal(model.predict(CLEAN), model.predict(pl.DataFrame(CLEAN, schema=NAMES)))
    with pytest.raises(ValueError, match="same order"):
        model.predict(frame[NAMES[::-1]])
    assert not hasattr(model.fit(CLEAN), "feature_names_in_")


def replace_cell(row, column, value, values=CLEAN):
    modified = values.copy()
    modified[row, column] = value
    return modified


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (replace_cell(200, 1, np.inf), "infinity in row 200, column 1"),
        (
            pd.DataFrame(replace_cell(5, 0, -np.inf), columns=NAMES),
            r"row 5, column 0 \('duration'\)",
        ),
        (replace_cell(599_999, 0, np.inf, np.ones((600_000, 2))), "infinity in row 599999"),
        (pd.DataFrame({"duration": [1.0, 2], "wait": ["3", "4"]}), "Column 'wait' of X holds"),
        (pd.DataFrame({"duration": [1.0, 2], "wait": [3, "n/a"]}), "Column 'wait' of X holds text"),
        (
            pd.DataFrame({"duration": [1.0, 2], "wait": pd.Categorical([3, 4])}),
            "'wait' of X holds category",
        ),
        (
            pd.DataFrame({"duration": [1.0], "wait": pd.to_datetime(["2020"])}),
            "'wait' of X holds datetime",
        ),
        (pl.DataFrame({"duration": [1.0], "wait": ["3"]}), "Column 'wait' of X holds String"),
        ([[1, "a"], [2, 3]], "X must hold numbers"),
        ([[1, 2], [3]], "same length"),
        (CLEAN * 1j, "Complex"),
        (CLEAN[:, 0], r"reshape\(-1, 1\)"),
        (CLEAN[None], "got 3D array"),
        (CLEAN[:0], "X is empty"),
        (CLEAN[:, :0], "X is empty"),
        ("data.csv", "X must hold numbers"),
        (scipy.sparse.csr_array(CLEAN), "sparse"),
    ],
)
def test_invalid_data_raises_and_preserves_fitted_state(X, message):
    model = fit_mixture(pd.DataFrame(CLEAN, columns=NAMES))
    previous_state = vars(model).copy()
    for method in (model.fit, model.partial_fit, model.predict, model.score):
        if method == model.partial_fit and getattr(X, "shape", None) == (0, 2):
            continue
        with pytest.raises((ValueError, TypeError), match=message):
            method(X)
    assert all(vars(model)[name] is value for name, value in previous_state.items())


def test_score_samples_rejects_wrong_column_count():
    with pytest.raises(ValueError, match="X has 1 features, but GaussianMixture is expecting 2"):
        fit_mixture(CLEAN).score_samples(CLEAN[:, :1])


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        (np.r_[np.ones(271), -1], "row 271 has -1"),
        (np.r_[np.nan, np.ones(271)], "row 0 has nan"),
        (np.zeros(272), "non-zero"),
        (np.ones(5), r"shape \(272,\)"),
        (np.full(272, 1e308), "finite sum"),
    ],
)
def test_fit_rejects_invalid_sample_weight(weights, message):
    with pytest.raises(ValueError, match=f"sample_weight.*{message}"):
        fit_mixture(CLEAN, sample_weight=weights)


@pytest.mark.parametrize("n_copies", [1, 200])
@pytest.mark.parametrize("ignored_value", [1e200, np.nan])
def test_fit_ignores_zero_weight_rows(n_copies, ignored_value):
    X = np.tile(CLEAN, (n_copies, 1))
    weights = np.r_[0, np.ones(len(X))]
    model = gx.GaussianMixture(2, means_init=[[40, 55], [85, 80]])
    expected = model.fit(X).covariances_
    assert_allclose(
        model.fit(np.r_[[[ignored_value, ignored_value]], X], sample_weight=weights).covariances_,
        expected,
        rtol=1e-4,
    )


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("n_components", value) for value in (0, 2.5, True, "2")],
        ("covariance_type", "diagonal"),
        ("algorithm", "fast"),
        ("tol", -1),
        ("tol", np.nan),
        ("reg_covar", -1e-3),
        ("max_iter", -1),
        ("n_init", 0),
        ("init_params", "best"),
        ("random_state", "seed"),
        ("halflife", 0),
        ("prior", 1.0),
        ("weights_init", [0.5, 0.6]),
        ("means_init", [[0, 0]]),
        ("means_init", [[0, 0], [np.nan, 0]]),
        ("precisions_init", np.ones((2, 2, 2))),
        ("precisions_init", [[[1, 0.5], [0, 1]]] * 2),
    ],
)
def test_fit_error_names_invalid_parameter(name, value):
    with pytest.raises(ValueError, match=name):
        gx.GaussianMixture(2).set_params(**{name: value}).fit(CLEAN)


def test_fit_rejects_model_larger_than_memory():
    with pytest.raises(MemoryError, match="covariance_type='diag'"):
        gx.GaussianMixture(1000).fit(np.broadcast_to(0.0, (10**9, 100_000)))


@pytest.mark.parametrize("covariance_type", ["tied", "full", "diag"])
@pytest.mark.parametrize("estimator", [gx.GaussianMixture, gx.StudentTMixture])
def test_predict_proba_sums_to_one_for_extreme_rows(covariance_type, estimator):
    model = estimator(2, covariance_type=covariance_type, random_state=0).fit(
        np.vstack(make_two_blocks(26))
    )
    extreme_rows = np.array([[1e9], [1e20], [1e200], [1.7e308]])
    for rows in (extreme_rows, -extreme_rows):
        assert_allclose(model.predict_proba(rows).sum(axis=1), 1)
        assert_array_equal(model.predict(rows), model.predict(rows[[0, 0, 0, 0]]))
        assert not np.isnan(model.score_samples(rows)).any()
