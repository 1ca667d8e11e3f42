"""Tests of quantization detection, the quantization penalty and covariance shrinkage."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special, stats

from gaussx._core import simd
from gaussx._core.simd import Moments
from gaussx._em.families.constraints import Shrinkage

N_REPEATS = 10 * simd.kernels.MIN_TIE_COUNT


def create_quantization(kernels, values):
    return kernels.Quantization(np.sort(np.asarray(values, float))[None], None)


@pytest.mark.parametrize("step", [1e-6, 0.1, 250])
def test_quantization_cell_width_equals_rounding_step(kernels, step):
    values = step * np.arange(-3.0, 9)
    quantization = create_quantization(kernels, [*values.repeat(N_REPEATS), np.nan, np.nan])
    assert quantization.get_cell_widths(0) == pytest.approx(dict.fromkeys(values, step))
    assert_allclose([quantization.steps, quantization.min_gaps], step)
    from_counts = kernels.Quantization(values[None], np.full((1, 12), float(N_REPEATS)))
    assert from_counts.get_cell_widths(0) == quantization.get_cell_widths(0)


def test_quantization_has_no_cells_without_ties(kernels):
    values = np.random.default_rng(0).normal(size=200)
    quantization = create_quantization(kernels, values)
    assert (quantization.get_cell_widths(0), quantization.steps[0]) == ({}, 0)
    assert quantization.min_gaps[0] == np.diff(np.sort(values)).min()
    with pytest.raises(IndexError):
        quantization.get_cell_widths(1)


def test_quantization_ignores_off_grid_values_and_noise(kernels):
    values = np.arange(10.0).repeat(N_REPEATS)
    noise = 1e-11 * np.random.default_rng(0).normal(size=len(values))
    for perturbed in values + noise, [*values, 2.37, 6.81]:
        cells = create_quantization(kernels, perturbed).get_cell_widths(0)
        assert_allclose(list(cells), range(10), atol=1e-9)
        assert_allclose(list(cells.values()), 1)


def test_quantization_cells_extend_to_midpoints_on_uneven_grid(kernels):
    values = np.log(np.arange(2, 12))
    assert_allclose(
        list(create_quantization(kernels, values.repeat(N_REPEATS)).get_cell_widths(0).values()),
        np.gradient(values),
    )


def test_quantization_limits_cell_width_of_distant_sentinel(kernels):
    assert (
        create_quantization(kernels, np.repeat([-999, 1, 2, 3, 4], N_REPEATS)).get_cell_widths(0)[
            -999
        ]
        <= 2.5
    )


@pytest.mark.parametrize("scale", [0.02, 0.2, 0.34, 0.36, 0.6, 2])
@pytest.mark.parametrize("mean", [0, 0.1, 2.5])
def test_quantization_penalty_equals_log_density_sum_over_grid(kernels, mean, scale):
    points = np.arange(-20.0, 21)
    m_step = kernels.GaussianMStep(1, "VVV", np.zeros(1), np.full(1, 1e-9))
    component = kernels.Components([1.0], np.array([[mean]]), np.array([[[scale**2]]]))
    expected = max(special.logsumexp(stats.norm(mean, scale).logpdf(points)), 0)
    penalties = m_step.compute_quantization_penalties(
        create_quantization(kernels, points.repeat(N_REPEATS)), component
    )
    # The kernel truncates its series at terms of 2 exp(-8 (0.35 pi)^2) = 1.3e-4.
    assert_allclose(penalties, expected, atol=2e-4)


def draw_groups(row_counts, seed=0, n_columns=4):
    rng = np.random.default_rng(seed)
    mixing = np.eye(n_columns) + 0.4
    groups = [rng.normal(size=(n, n_columns)) * rng.uniform(0.5, 2, n_columns) for n in row_counts]
    return [group @ mixing for group in groups]


def compute_group_moments(kernels, groups):
    scatters = np.array([len(group) * np.cov(group.T, bias=True) for group in groups])
    return Moments(list(map(len, groups)), np.array([g.mean(0) for g in groups]), scatters)


def estimate_with_shrinkage(kernels, groups, strengths, shrinkage_cutoff=np.inf):
    zeros, settings = np.zeros(groups[0].shape[1]), Shrinkage(strengths, shrinkage_cutoff, 1.0)
    m_step = kernels.GaussianMStep(len(groups), "VVV", zeros, zeros, settings)
    return m_step.estimate_components(compute_group_moments(kernels, groups)).covariances, m_step


@pytest.mark.parametrize("strength", [0, 0.5, 40])
def test_shrinkage_targets_diagonal_for_single_component(kernels, strength):
    (group,) = draw_groups([9])
    sample_covariance, fraction = np.cov(group.T, bias=True), strength / (strength + 8)
    covariances, m_step = estimate_with_shrinkage(kernels, [group], (strength, strength))
    assert_allclose(
        covariances[0],
        (1 - fraction) * sample_covariance + fraction * np.diag(np.diag(sample_covariance)),
    )
    assert_allclose(m_step.shrinkage_fractions, [fraction])


def test_shrinkage_targets_pooled_shape_for_small_component_only(kernels):
    small, large = groups = draw_groups([3, 80])
    covariances, m_step = estimate_with_shrinkage(kernels, groups, (0, 5), shrinkage_cutoff=50)
    assert_allclose(covariances[1], np.cov(large.T, bias=True))
    small_fraction, large_fraction = m_step.shrinkage_fractions
    assert (small_fraction, large_fraction) == (pytest.approx(5 / 7, rel=1e-3), 0)
    added = covariances[0] - (1 - small_fraction) * np.cov(small.T, bias=True)
    ratios = added / compute_group_moments(kernels, groups).scatters.sum(axis=0)
    assert ratios.min() > 0
    assert_allclose(ratios, ratios.mean())


def test_shrinkage_fraction_decreases_continuously_to_zero(kernels):
    fractions = [
        estimate_with_shrinkage(kernels, draw_groups([n]), (9, 9), 60)[1].shrinkage_fractions[0]
        for n in range(5, 63)
    ]
    assert (np.diff(fractions[:56]) < 0).all()
    assert fractions[54] < 1e-3
    assert_array_equal(fractions[55:], 0)


def choose_group_strengths(kernels, groups):
    zeros = np.zeros(groups[0].shape[1])
    return kernels.choose_strengths(
        compute_group_moments(kernels, groups), "VVV", zeros, zeros, 44, 1
    )


def test_shrinkage_is_scale_equivariant(kernels):
    groups, units = draw_groups([3, 6, 20]), np.array([1e-5, 1, 30, 1e7])
    unscaled = estimate_with_shrinkage(kernels, groups, (2, 7), 44)[0]
    converted = [group * units for group in groups]
    assert_allclose(
        estimate_with_shrinkage(kernels, converted, (2, 7), 44)[0],
        unscaled * np.outer(units, units),
    )
    strengths = [choose_group_strengths(kernels, g) for g in (groups, converted)]
    assert_allclose(*strengths, rtol=1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_choose_strengths_nearly_maximizes_evidence(kernels, seed):
    (group,) = draw_groups([25], seed)
    scatter, dof = 24 * np.cov(group.T), 24

    def compute_negative_log_evidence(log_strength):
        df, scale = np.exp(log_strength) + 5, np.exp(log_strength) * np.diag(np.diag(scatter)) / dof
        # By Bayes' rule, evidence = likelihood * prior / posterior at any fixed covariance.
        covariance = scatter / dof
        posterior = stats.invwishart(df + dof, scale + scatter).logpdf(covariance)
        return posterior - stats.invwishart(df, scale).logpdf(covariance)

    strengths = choose_group_strengths(kernels, [group])
    best = optimize.minimize_scalar(compute_negative_log_evidence, bounds=(-8, 8))
    assert compute_negative_log_evidence(np.log(strengths[0])) < best.fun + 0.1
