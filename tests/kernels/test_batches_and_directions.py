"""The kernels of batches and of directions, against NumPy on every instruction set."""

from importlib import import_module

import numpy as np
import pytest
from numpy.testing import assert_allclose

from gaussx._core.simd import list_usable_instruction_sets


@pytest.mark.parametrize("n_factors", [1, 8, 19])
@pytest.mark.parametrize("n_columns", [1, 3, 4, 14])
def test_factor_batch_matches_numpy(kernels, n_factors, n_columns):
    rng = np.random.default_rng(0)
    roots = rng.normal(size=(n_factors, n_columns, n_columns + 3))
    matrices, vectors = roots @ roots.swapaxes(1, 2), rng.normal(size=(2, n_factors, n_columns))
    batch, rows = kernels.FactorBatch(n_factors, n_columns), matrices.reshape(n_factors, -1)
    assert batch.set_matrices(0, kernels.Rows(rows), False, 1e-6) == -1
    factors = np.linalg.cholesky(matrices)
    assert_allclose(batch.get_factors(), factors, atol=1e-13)
    assert_allclose(batch.log_determinants, np.linalg.slogdet(matrices)[1], atol=1e-12)
    expected = np.linalg.solve(factors, vectors[..., None])[..., 0]
    batch.whiten_vectors(vectors, 0, n_factors)
    assert_allclose(vectors, expected, atol=1e-12)
    rows[-1, -1] = -1
    assert batch.set_matrices(0, kernels.Rows(rows), False, 1e-6) == n_factors - 1


@pytest.mark.parametrize("n_columns", [2, 7, 67])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_write_unit_rows_matches_numpy(kernels, n_columns, dtype):
    values = np.random.default_rng(0).normal(size=(75, n_columns)).astype(dtype)
    expected = values / np.linalg.norm(values.astype(float), axis=1, keepdims=True)
    if dtype is np.float64:
        values[[5, 40]] *= [[1e-300], [1e300]]
    values[9, 0], expected[9] = np.inf, np.nan
    rows, out, chords = kernels.Rows(values), np.empty((72, n_columns)), np.empty(72)
    assert kernels.write_unit_rows(rows, 3, 75, out) == -1
    assert_allclose(out, expected[3:], rtol=1e-14)
    assert kernels.write_unit_rows(rows, 3, 75, chords, expected[0]) == -1
    assert_allclose(chords, np.sum((expected[3:] - expected[0]) ** 2, axis=1), atol=1e-14)
    values[70] = 0
    assert kernels.write_unit_rows(rows, 3, 75, out) == 70


@pytest.mark.parametrize("n_columns", [2, 3, 4, 41])
def test_draw_von_mises_fisher_is_independent_of_instruction_set(kernels, n_columns):
    reference = import_module(f"gaussx._kernels_{list_usable_instruction_sets()[0]}")
    mean = np.full(n_columns, -(n_columns**-0.5))
    draws = [
        build.draw_von_mises_fisher(np.random.default_rng(0), mean, 4, np.empty((999, n_columns)))
        for build in (kernels, reference)
    ]
    assert_allclose(*draws, atol=1e-9)
