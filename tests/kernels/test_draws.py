import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from gaussx._core.simd import kernels as default_kernels
from tests.reference_kernels import COLUMN_COUNTS, DTYPES, ROW_COUNTS, draw_covariances

BIT_GENERATORS = [np.random.PCG64, np.random.MT19937, np.random.Philox, np.random.SFC64]


def draw_box_muller(rng, n_draws):
    uniforms = rng.random((-(-n_draws // 16), 2, 8))
    points = np.sqrt(-2 * np.log1p(-uniforms[:, 0])) * np.exp(2j * np.pi * (uniforms[:, 1] - 0.5))
    return np.stack([points.real, points.imag], axis=1).ravel()[:n_draws]


@pytest.mark.parametrize("bit_generator", BIT_GENERATORS)
@pytest.mark.parametrize("n_draws", [0, 1, 16, 17, 511, 513, 1600])
def test_draw_normals_matches_box_muller(kernels, bit_generator, n_draws):
    actual_rng, reference_rng = (
        np.random.Generator(bit_generator(2)),
        np.random.Generator(bit_generator(2)),
    )
    assert_allclose(
        kernels.draw_normals(actual_rng, np.empty(n_draws)),
        draw_box_muller(reference_rng, n_draws),
        atol=1e-14,
    )
    assert actual_rng.random() == reference_rng.random()


@pytest.mark.parametrize("shape", [0.02, 0.5, 0.999, 1, 1.3, 7, 900, 1e7])
def test_draw_gammas_matches_gamma_cdf(kernels, shape):
    draws = kernels.draw_gammas(np.random.default_rng(3), shape, 2.5, np.empty(100_000))
    assert stats.kstest(draws, stats.gamma(shape, scale=2.5).cdf).pvalue > 1e-3


@pytest.mark.parametrize("shape", [9e13, 2e14, 1e18, 1e24])
def test_draw_gammas_has_normal_tails_for_large_shape(kernels, shape):
    draws = kernels.draw_gammas(np.random.default_rng(4), shape, 1, np.empty(200_000))
    standardized = (draws - shape) / np.sqrt(shape)
    assert stats.kstest(standardized, "norm").pvalue > 1e-3
    assert abs(stats.kurtosis(standardized)) < 0.04


def test_draw_gammas_returns_mean_for_maximum_shape(kernels):
    assert_allclose(kernels.draw_gammas(np.random.default_rng(0), 1e308, 1e-300, np.empty(9)), 1e8)


@pytest.mark.parametrize("kappa", [0, 1e-9, 0.4, 3, 40, 1e18, 1e300])
def test_draw_von_mises_matches_von_mises_cdf(kernels, kappa):
    draws = kernels.draw_von_mises(np.random.default_rng(5), 0, kappa, 2 * np.pi, np.empty(30_000))
    expected = stats.vonmises(max(kappa, 1e-300)) if kappa < 1e3 else stats.norm(0, kappa**-0.5)
    assert stats.kstest(draws, expected.cdf).pvalue > 1e-3


def test_seeded_draws_are_equal_across_instruction_sets(kernels):
    def draw_samples(module):
        rng = np.random.default_rng(6)
        return [
            module.draw_gammas(rng, 0.7, 1, np.empty(777)),
            module.draw_von_mises(rng, 1, 2, 360, np.empty(777)),
            rng.random(777),
        ]

    assert_allclose(draw_samples(kernels), draw_samples(default_kernels), rtol=1e-11)


@given(
    st.sampled_from(ROW_COUNTS),
    st.sampled_from(COLUMN_COUNTS),
    st.integers(1, 9),
    st.sampled_from(["diag", "full"]),
    st.booleans(),
)
def test_draw_rows_matches_transformed_normals(
    kernels, n_rows, n_columns, n_components, geometry, is_student_t
):
    rng = np.random.default_rng(n_rows)
    weights, means = (
        rng.random(n_components) * (np.arange(n_components) % 3 != 1),
        rng.normal(size=(n_components, n_columns)),
    )
    df = (
        np.where(np.arange(n_components) % 2, np.inf, 3.0)
        if is_student_t
        else np.full(n_components, np.inf)
    )
    covariances = draw_covariances(rng, n_components, n_columns, geometry)
    components = kernels.Components(weights, means, covariances, df if is_student_t else None)
    labels = np.empty(n_rows, np.int64)
    rows = kernels.draw_rows(
        np.random.default_rng(7), components, np.empty((n_rows, n_columns)), labels
    )

    rng = np.random.default_rng(7)
    uniforms = weights.cumsum()[-1] * rng.random(n_rows) if n_components > 1 else np.zeros(n_rows)
    assert_array_equal(labels, weights.cumsum().searchsorted(uniforms, "right"))
    normals = draw_box_muller(rng, rows.size).reshape(rows.shape)
    for k in range(n_components):
        standardized = normals[labels == k]
        if df[k] < np.inf:
            standardized /= np.sqrt(
                kernels.draw_gammas(rng, 1.5, 1 / 1.5, np.empty((len(standardized), 1)))
            )
        factor = np.linalg.cholesky(
            np.diag(covariances[k]) if geometry == "diag" else covariances[k]
        )
        assert_allclose(rows[labels == k], means[k] + standardized @ factor.T, atol=1e-11)


@given(
    st.sampled_from(ROW_COUNTS),
    st.sampled_from(COLUMN_COUNTS),
    st.sampled_from(COLUMN_COUNTS),
    st.sampled_from(DTYPES),
    st.sampled_from("CF"),
)
def test_map_rows_applies_affine_map_and_detects_nonfinite_values(
    kernels, n_rows, n_inputs, n_outputs, dtype, order
):
    rng = np.random.default_rng(n_rows)
    values = np.asarray(rng.uniform(0, 9, (n_rows, n_inputs)), dtype, order)
    origin, shift = rng.normal(size=n_inputs), rng.normal(size=n_outputs)
    matrix, out = rng.normal(size=(n_outputs, n_inputs)), np.empty((n_rows, n_outputs))
    assert kernels.map_rows(kernels.Rows(values), 0, n_rows, origin, matrix, shift, out)
    assert_allclose(out, (values - origin) @ matrix.T + shift, atol=1e-12)

    values = values.astype(float)
    values[rng.integers(n_rows), rng.integers(n_inputs)] = rng.choice([np.nan, np.inf])
    assert not kernels.map_rows(kernels.Rows(values), 0, n_rows, origin, 0 * matrix, shift, out)
