"""Profiles, quantile plots, spheres, unrolled angles, a prior's contours, and dark styles."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
from matplotlib.colors import to_rgb
from matplotlib.path import Path
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import gaussx as gx
from tests.test_plot import MIXTURE, X, get_legend_labels, integrate_line

pytestmark = pytest.mark.usefixtures("headless_backend")

DIRECTIONS = gx.Mixture(
    [0.5, 0.5], [gx.VonMisesFisher([1, 0, 1], 30), gx.VonMisesFisher([0, 1, 0], 8)]
)


def test_profiles_draws_means_and_intervals():
    ax = gx.plot.profiles(MIXTURE, [2, 0], probability=0.9)
    for line, bars, component in zip(ax.lines, ax.collections, MIXTURE.components, strict=True):
        mean, std = component.mean[[2, 0]], component.std[[2, 0]]
        assert_allclose(line.get_ydata(), mean)
        assert_allclose(
            np.array(bars.get_segments())[..., 1].T, stats.norm.interval(0.9, mean, std)
        )
    assert get_legend_labels(ax) == ["0 (30.0%)", "1 (70.0%)"]
    standardized = gx.plot.profiles(MIXTURE, standardize=True).lines[1].get_ydata()
    assert_allclose(standardized, (MIXTURE.components[1].mean - MIXTURE.mean) / MIXTURE.std)


def test_profiles_keeps_text_and_omits_noise():
    classifier = gx.MixtureClassifier(1).fit(X, np.where(X[:, 1] > 15, "_b", "$a$"))
    assert [label.split()[0] for label in get_legend_labels(gx.plot.profiles(classifier))] == [
        r"\$a\$",
        "_b",
    ]
    components = [gx.StudentT([0, 0], df=1, scale=1, names=["$1-$2", "b"]), gx.Uniform(-9, [9, 9])]
    ax = gx.plot.profiles(gx.Mixture([0.9, 0.1], components), standardize=True)
    assert len(ax.lines) == 1
    assert ax.get_xticklabels()[0].get_text() == r"\$1-\$2"


def test_qq_pairs_sorted_values_with_order_statistic_medians():
    values = np.random.default_rng(0).gamma(3, size=50)
    x, y = gx.plot.qq(gx.Gamma(3, rate=1), np.append(values, np.nan)).lines[0].get_data()
    assert_allclose(x, stats.gamma.ppf(stats.beta.median(range(1, 51), range(50, 0, -1)), 3))
    assert_array_equal(y, np.sort(values))
    thinned = gx.plot.qq(MIXTURE, X, 1, max_points=60).lines[0].get_ydata()
    assert len(thinned) <= 60
    assert_array_equal(thinned[[0, 1, -2, -1]], np.sort(X[:, 1])[[0, 1, -2, -1]])


def test_qq_follows_diagonal_for_angles_and_truncation():
    levels, angles = (np.arange(300) + 0.5) / 300, gx.VonMises(350, 4, period=360)
    x, y = gx.plot.qq(angles, angles.ppf(levels) % 360).lines[0].get_data()
    assert_allclose(x[5:-5], y[5:-5], atol=1)
    values = stats.truncnorm.ppf(levels, 0.5, np.inf)[:, None]
    model = gx.GaussianMixture(support=(0.5, np.inf)).fit(values)
    x, y = gx.plot.qq(model, values).lines[0].get_data()
    assert_allclose(x[:-5], y[:-5], atol=0.03)


def test_sphere_circles_enclose_probability_and_preserve_area():
    for k, component in enumerate(DIRECTIONS.components):
        ax = gx.plot.sphere(DIRECTIONS, 3 * component.sample(4000, rng=0), probability=0.8)
        outline = ax.lines[2 * k].get_xydata()
        is_inside = Path(outline).contains_points(ax.collections[0].get_offsets())
        assert is_inside.mean() == pytest.approx(0.8, abs=0.03)
        cap_area = -2 * np.pi * np.log(0.2) / component.kappa
        assert abs(np.trapezoid(*outline.T)) == pytest.approx(cap_area, rel=1e-3)


@pytest.mark.parametrize("start", [0, -12])
def test_histogram_of_angles_shows_one_period(start):
    d = gx.VonMises(1, 3, period=24)
    ax = gx.plot.histogram(d, start + (d.sample(20_000, rng=0) - start) % 24)
    assert ax.get_xlim() == (start, start + 24)
    assert integrate_line(ax.lines[0]) == pytest.approx(1, abs=1e-4)
    heights, edges, _ = ax.patches[0].get_data()
    assert_allclose(heights * np.diff(edges), d.probability(edges[:-1], edges[1:]), atol=0.012)


def test_contours_of_normal_gamma_enclose_probability():
    rng = np.random.default_rng(1)
    precisions = rng.gamma(5, 1 / 6, 20_000)
    points = np.column_stack([rng.normal(1, (2 * precisions) ** -0.5), precisions])
    ax = gx.plot.contours(gx.NormalGamma(1, 2, 5, 6), probabilities=0.8)
    outline = Path(ax.collections[0].get_paths()[0].vertices[:-1])
    assert outline.contains_points(points).mean() == pytest.approx(0.8, abs=0.02)


@pytest.mark.parametrize("style", ["default", "dark_background"])
def test_curve_and_bars_contrast_with_background(style):
    with plt.style.context(style):
        ax = gx.plot.histogram(MIXTURE, X)
    colors = ax.lines[0].get_color(), ax.patches[0].get_facecolor()
    curve, bars = (abs(to_rgb(color)[0] - ax.get_facecolor()[0]) for color in colors)
    assert curve > 0.8
    assert 0.15 < bars < 0.3


@pytest.mark.parametrize("seed", range(6))
def test_curve_contrasts_with_any_dark_or_light_background(seed):
    rng = np.random.default_rng(seed)
    background = rng.uniform(0, 0.25, 3) + 0.75 * (seed % 2)
    with plt.rc_context({"axes.facecolor": tuple(background)}):
        ax = gx.plot.histogram(gx.Gaussian(rng.normal(), std=rng.lognormal()))
    assert abs(np.mean(to_rgb(ax.lines[0].get_color()) - background)) > 0.5


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: gx.plot.sphere(MIXTURE), TypeError, "must be a VonMisesFisher"),
        (lambda: gx.plot.sphere(gx.VonMisesFisher([1, 0], 1)), ValueError, "3 columns, not 2"),
        (lambda: gx.plot.ellipses(DIRECTIONS), TypeError, "Use sphere"),
        (lambda: gx.plot.qq(MIXTURE, gx.Intervals(X, X + 1)), ValueError, "exact values"),
        (lambda: gx.plot.contours(gx.NormalGamma(0, 1, 2, 3), X), ValueError, "must be None"),
    ],
)
def test_plot_rejects_unsuitable_input(call, error, message):
    with pytest.raises(error, match=message):
        call()
    assert not plt.get_fignums()
