import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from gaussx._core.scoring import Output
from gaussx._core.simd import combine_moments
from tests import reference_kernels as reference

any_case = st.one_of(
    reference.draw_case(),
    reference.draw_case(),
    reference.draw_case(student=True),
    reference.draw_case(labeled=True),
    reference.draw_case(missing=True),
    reference.draw_case(missing=True, student=True),
)


def assert_centered_sums_close(moments, centers, expected):
    weights, first_order_sums, second_order_sums = expected
    offsets = moments.means - centers
    corrections = moments.weights[:, None, None] * offsets[:, :, None] * offsets[:, None, :]
    if moments.diagonal:
        corrections, second_order_sums = (
            np.diagonal(matrices, axis1=1, axis2=2) for matrices in (corrections, second_order_sums)
        )
    assert_allclose(moments.weights, weights, rtol=1e-11, atol=1e-12)
    assert_allclose(moments.weights[:, None] * offsets, first_order_sums, rtol=1e-10, atol=1e-10)
    assert_allclose(moments.scatters + corrections, second_order_sums, rtol=1e-10, atol=1e-9)


@pytest.mark.parametrize("diagonal", [False, True])
@pytest.mark.parametrize("hard", [False, True])
@given(case=any_case)
def test_compute_moments_matches_reference(kernels, diagonal, hard, case):
    original_values = case.values.copy()
    expectation = reference.run_e_step(case)
    moments = kernels.compute_moments(*case.create_arguments(kernels), diagonal, hard)
    assert_centered_sums_close(
        moments, case.means, reference.compute_centered_sums(case, expectation, hard)
    )
    log_densities = expectation.log_joint.max(axis=1) if hard else expectation.log_densities
    log_likelihood = np.sum(log_densities * (1 if case.row_weights is None else case.row_weights))
    assert moments.log_likelihood == pytest.approx(log_likelihood, rel=1e-12, abs=1e-11)
    assert_array_equal(case.values, original_values)


@given(
    case=st.one_of(
        reference.draw_case(student=True), reference.draw_case(student=True, missing=True)
    )
)
def test_student_t_statistics_match_reference(kernels, case):
    expectation = reference.run_e_step(case)
    counts = reference.compute_weighted_responsibilities(case, expectation).sum(axis=0)
    statistics = kernels.compute_moments(*case.create_arguments(kernels), True).tails
    assert_allclose(statistics[:, :2].T, [counts, counts / case.df], rtol=1e-11, atol=1e-12)
    # The kernel computes the Fisher information numerically, as it only scales the step.
    assert_allclose(
        statistics[:, 2],
        reference.compute_inverse_df_steps(case, expectation),
        rtol=1e-3,
        atol=1e-9,
    )


@given(case=any_case)
def test_score_rows_matches_reference(kernels, case):
    expectation, arguments = reference.run_e_step(case), case.create_arguments(kernels)
    for output, expected in [
        (Output.LOG_DENSITIES, expectation.log_densities),
        (Output.LABELS, expectation.log_joint.argmax(axis=1).astype(np.int64)),
        (Output.RESPONSIBILITIES, expectation.responsibilities),
        (Output.LOG_JOINT, expectation.log_joint),
    ]:
        out = np.empty(expected.shape, expected.dtype)
        assert kernels.score_rows(*arguments, output, out) == 0
        atol = 1e-300 if output is Output.RESPONSIBILITIES else 1e-12
        assert_allclose(out, expected, rtol=2e-11, atol=atol)
    log_likelihood = np.sum(
        expectation.log_densities * (1 if case.row_weights is None else case.row_weights)
    )
    assert kernels.compute_log_likelihood(*arguments) == pytest.approx(
        log_likelihood, rel=1e-12, abs=1e-11
    )


@pytest.mark.parametrize("n_columns", [24, 25, 26, 27, 61])
@pytest.mark.parametrize("separation", [1, 12, 60])
def test_pruning_preserves_scores_and_moments(kernels, n_columns, separation):
    rng = np.random.default_rng(n_columns)
    means = rng.normal(size=(7, n_columns)) * separation / np.sqrt(n_columns)
    values = means[rng.integers(6, size=901)] + rng.normal(size=(901, n_columns))
    covariances = reference.draw_covariances(rng, 7, n_columns, "full")
    case = reference.Case(values, None, None, False, np.full(7, 1 / 7), means, covariances, None)
    test_score_rows_matches_reference.hypothesis.inner_test(kernels, case)
    for hard in (False, True):
        test_compute_moments_matches_reference.hypothesis.inner_test(kernels, False, hard, case)


@given(case=reference.draw_case())
def test_squared_distances_match_reference(kernels, case):
    expected = reference.run_e_step(case).distances
    out = np.empty(expected.shape)
    kernels.compute_squared_distances(*case.create_arguments(kernels), out)
    assert_allclose(out, expected, rtol=1e-12)
    components, rows, *_ = case.create_arguments(kernels)
    assert kernels.sum_squared_distances(components, rows, False) == pytest.approx(
        expected.sum(), rel=1e-12
    )
    case.means[:] = 0
    assert kernels.sum_squared_distances(components, rows, True) == pytest.approx(
        reference.run_e_step(case).distances.sum(), rel=1e-12
    )


@pytest.mark.parametrize("diagonal", [False, True])
@given(case=reference.draw_case())
def test_column_moments_match_reference(kernels, diagonal, case):
    _, *rows = case.create_arguments(kernels)
    values = case.values.astype(float)
    weights = np.ones(len(values)) if case.row_weights is None else case.row_weights
    expected = weights.sum(), [weights @ values], (weights * values.T @ values)[None]
    assert_centered_sums_close(kernels.compute_column_moments(*rows, diagonal), 0, expected)


@pytest.mark.parametrize("n_columns", [1, 2, 3, 4, 5, 20, 24, 37, 61])
@pytest.mark.parametrize("layout", ["c", "fortran", "strided"])
@pytest.mark.parametrize("dtype", ["f8", "f4", "i2"])
def test_column_moments_match_numpy_across_unweighted_tiles(kernels, n_columns, layout, dtype):
    values = np.random.default_rng(0).normal(50, 9, (3301, n_columns)).astype(dtype)
    moments = kernels.compute_column_moments(
        kernels.Rows(reference.apply_layout(values, layout)), 0, len(values), False
    )
    assert_allclose(moments.means[0], values.mean(axis=0, dtype=float), rtol=1e-13)
    assert_allclose(moments.scatters[0] / 3300, np.cov(values.T, dtype=float), atol=1e-11)


@given(case=st.one_of(reference.draw_case(), reference.draw_case(student=True)))
def test_point_log_density_matches_reference_or_returns_none(kernels, case):
    components = case.create_arguments(kernels)[0]
    actual = kernels.compute_point_log_density(components, case.values[-1])
    assert_allclose(actual, reference.run_e_step(case).log_densities[-1], rtol=1e-11)
    for invalid_point in case.values, case.values[0].repeat(2), np.nan * case.values[0], "text":
        assert kernels.compute_point_log_density(components, invalid_point) is None


def test_column_moments_are_accurate_when_first_row_is_outlier(kernels):
    values = np.r_[1e6, np.random.default_rng(0).normal(size=100_000)][:, None]
    moments = kernels.compute_column_moments(kernels.Rows(values), 0, len(values), False)
    assert moments.scatters.item() == pytest.approx(values.var() * len(values), rel=1e-14)


@given(
    case=st.one_of(
        reference.draw_case(missing=True), reference.draw_case(missing=True, student=True)
    )
)
def test_impute_rows_matches_reference(kernels, case):
    expectation = reference.run_e_step(case)
    responsibilities = expectation.responsibilities[:, :, None]
    variances = np.diagonal(expectation.conditional_covariances, axis1=2, axis2=3)
    if case.df is not None:
        case_df = np.minimum(case.df, 1e300)
        excess = case_df + expectation.n_observed - 2
        inflation = np.where(excess > 0, (case_df + expectation.distances) / excess, np.nan)
        variances = variances * inflation[:, :, None]
    mean = np.sum(responsibilities * expectation.completed, axis=1)
    variance = np.sum(
        responsibilities * (variances + (expectation.completed - mean[:, None]) ** 2), axis=1
    )
    outputs, missing = np.zeros((2, *case.values.shape)), np.isnan(case.values)
    kernels.impute_rows(*case.create_arguments(kernels), *outputs)
    assert_allclose(outputs[0][missing], mean[missing], rtol=1e-10, atol=1e-11)
    assert_allclose(
        outputs[1][missing], np.where(np.isnan(variance), np.inf, variance)[missing], 1e-9
    )


@given(case=reference.draw_case(), fraction=st.floats(0, 1))
def test_combine_moments_of_two_ranges_matches_full_range(kernels, case, fraction):
    components, rows, _, n_rows = case.create_arguments(kernels)
    split_index = int(fraction * n_rows)
    parts = [
        kernels.compute_moments(components, rows, *span, False)
        for span in [(0, split_index), (split_index, n_rows)]
    ]
    expected = reference.compute_centered_sums(case, reference.run_e_step(case))
    assert_centered_sums_close(combine_moments(parts, [1, 1]), case.means, expected)
    assert_centered_sums_close(
        combine_moments([*parts, parts[0]], [3, 1, -2]), case.means, expected
    )


def test_kernels_reject_invalid_shapes_ranges_and_byte_order(kernels):
    components = kernels.Components([1.0], np.zeros((1, 2)), np.ones((1, 2)))
    rows, wide_rows = kernels.Rows(np.zeros((5, 2))), kernels.Rows(np.zeros((5, 3)))
    for call in [
        lambda: kernels.compute_moments(components, wide_rows, 0, 5, True),
        lambda: kernels.compute_moments(components, rows, 0, 6, True),
        lambda: kernels.score_rows(components, rows, 0, 5, Output.LOG_DENSITIES, np.empty(4)),
        lambda: kernels.Rows(np.zeros((5, 2)), np.ones(4)),
        lambda: kernels.Components([1.0], np.zeros((1, 2)), np.ones((1, 3))),
        lambda: combine_moments(
            [kernels.compute_column_moments(r, 0, 5, True) for r in (rows, wide_rows)], [1, 1]
        ),
    ]:
        with pytest.raises(ValueError, match=r"shape|range|expected"):
            call()
    with pytest.raises(TypeError, match="native byte order"):
        kernels.Rows(np.zeros((5, 2), np.dtype(float).newbyteorder()))
