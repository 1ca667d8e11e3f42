import inspect
import subprocess
import sys

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib.colors import to_rgb
from matplotlib.path import Path
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import gaussx as gx
from gaussx.estimators.selection import Candidate, Selection, SelectionTable

NAMES = ["a", "b", "c"]
COV = np.array([[4, 1, -1.5], [1, 1, 0], [-1.5, 0, 2]])
MIXTURE = gx.Mixture([0.3, 0.7], [gx.Gaussian([0, 0, 0], cov=COV), gx.Gaussian([9, 30, 5], std=1)])
X = MIXTURE.sample(400, rng=0)
FRAME = pd.DataFrame(X, columns=NAMES)
VON_MISES = gx.VonMises(1, 2)
PRIOR = gx.NormalGamma(0, 1, 3, 2)


pytestmark = pytest.mark.usefixtures("headless_backend")


@pytest.fixture(scope="module")
def model():
    return gx.GaussianMixture(2, random_state=0).fit(FRAME)


def integrate_line(line):
    return np.trapezoid(line.get_ydata(), line.get_xdata())


def get_axis_labels(ax):
    return ax.get_xlabel(), ax.get_ylabel()


def get_legend_labels(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def get_lines_by_label(ax):
    return {line.get_label(): line for line in ax.lines}


def assert_outline(patch, mean, shape, squared_radius):
    offsets = patch.get_xy() - mean
    assert_allclose(np.sum(offsets @ np.linalg.inv(shape) * offsets, axis=1), squared_radius)
    assert_allclose(offsets.max(axis=0), np.sqrt(squared_radius * np.diag(shape)), rtol=1e-3)


def assert_colors(points, groups):
    assert_allclose(points.get_facecolors()[:, :3], [to_rgb(f"C{group}") for group in groups])


def test_ellipses_enclose_the_probability_in_the_chosen_columns():
    ax = gx.plot.ellipses(MIXTURE, columns=[2, 0], probability=0.8)
    first, second = ax.patches
    assert_outline(first, [0, 0], [[2, -1.5], [-1.5, 4]], stats.chi2(2).ppf(0.8))
    assert_outline(second, [5, 9], np.eye(2), stats.chi2(2).ppf(0.8))
    assert get_axis_labels(ax) == ("x2", "x0")


def test_ellipses_use_f_quantile_for_student_t():
    [patch] = gx.plot.ellipses(gx.StudentT([1, 2, 3], df=4, shape=COV)).patches
    assert_outline(patch, [1, 2], COV[:2, :2], 2 * stats.f(2, 4).ppf(0.95))


@pytest.mark.parametrize("data", [X, X.tolist(), FRAME, pl.DataFrame(X, NAMES)])
def test_points_have_component_color(model, data):
    ax = gx.plot.ellipses(model, data, ["c", 0])
    [points] = ax.collections
    assert_array_equal(points.get_offsets(), X[:, [2, 0]])
    assert_colors(points, model.predict(X))
    assert [patch.get_edgecolor()[:3] for patch in ax.patches] == [to_rgb("C0"), to_rgb("C1")]
    assert get_axis_labels(ax) == ("c", "a")


def test_axis_labels_fall_back_to_data_column_names():
    assert get_axis_labels(gx.plot.contours(MIXTURE, FRAME, ["b", "c"])) == ("b", "c")
    assert gx.plot.histogram(MIXTURE.marginal(1), FRAME["b"]).get_xlabel() == "b"


def test_ellipses_color_classifier_by_class():
    classes = np.where(X[:, 1] > 15, "far", "near")
    classifier = gx.MixtureClassifier({"far": 2, "near": 1}, random_state=0).fit(X, classes)
    ax = gx.plot.ellipses(classifier, X)
    assert_colors(ax.collections[0], (classes == "near").astype(int))
    edges = [patch.get_edgecolor()[:3] for patch in ax.patches]
    assert edges == [to_rgb("C0"), to_rgb("C0"), to_rgb("C1")]
    assert get_legend_labels(ax) == ["far", "near"]


def test_labels_are_not_parsed_as_mathtext(monkeypatch):
    names, classes = ["cost_$ per_$", r"$x$ \$", "_c"], ["$5-$10", "_other"]
    frame, drawn = pd.DataFrame(X, columns=names), set()
    model = gx.MixtureClassifier(1).fit(frame, np.where(X[:, 1] > 15, *classes))
    prior = gx.NormalWishart(np.zeros(3), 1, 4, inverse_scale=np.eye(3))

    def record_text(renderer, context, x, y, text, font, angle, ismath=False, mtext=None):
        assert not ismath
        drawn.add(text)

    monkeypatch.setattr("matplotlib.backends.backend_agg.RendererAgg.draw_text", record_text)
    for ax, expected in [
        (gx.plot.ellipses(model, frame), names[:2] + classes),
        (gx.plot.contours(model, frame), names[:2]),
        (gx.plot.histogram(model, frame), names[:1] + classes),
        (gx.plot.pairs(model, frame)[0, 0], names + classes),
        (gx.plot.rose(VON_MISES, frame[names[0]]), names[:1]),
        (gx.plot.prior_posterior(prior, prior.update(frame)), [f"mean of {names[0]}"]),
    ]:
        drawn.clear()
        ax.figure.canvas.draw()
        assert drawn >= set(expected)


def test_ellipses_draw_tick_for_row_with_missing_column():
    nan = np.nan
    rows = [[1, 2, nan], [9, nan, 5], [nan, 30, 5], [nan, nan, 1], [nan, nan, nan]]
    ax = gx.plot.ellipses(MIXTURE, rows)
    assert_array_equal(ax.collections[0].get_offsets(), [[1, 2]])
    ticks = {line.get_marker(): line for line in ax.lines}
    assert_array_equal(ticks["|"].get_xdata(), [9])
    assert_array_equal(ticks["_"].get_ydata(), [30])
    assert ticks["|"].get_color() == ticks["_"].get_color() == "C1"


def test_ellipses_subsample_uniformly_and_reproducibly():
    rows = np.sort(MIXTURE.sample(100_000, rng=1), axis=0)
    first, second = (gx.plot.ellipses(MIXTURE, rows).collections[0].get_offsets() for _ in range(2))
    assert len(first) == 5000
    assert_array_equal(first, second)
    assert np.mean(first[:, 1] > 15) == pytest.approx(0.7, abs=0.02)


def test_minor_component_does_not_widen_axis_limits():
    components = [gx.Gaussian([0, 0], std=1), gx.Gaussian([0, 0], std=100)]
    mixture = gx.Mixture([0.999, 0.001], components)
    ax = gx.plot.ellipses(mixture)
    assert [patch.get_linestyle() for patch in ax.patches] == ["solid", ":"]
    assert ax.get_xlim()[1] < 4
    assert gx.plot.histogram(mixture).get_xlim()[1] < 4


@pytest.mark.parametrize(
    "distribution",
    [
        MIXTURE.marginal([0, 1]),
        gx.StudentT([1e6, 0], df=3, shape=[[1e4, 0.09], [0.09, 1e-6]]),
        gx.Mixture([0.5, 0.5], [gx.Gaussian([0, 0], std=0.01), gx.Gaussian([50, 50], std=0.02)]),
    ],
)
def test_contours_enclose_their_probabilities(distribution, monkeypatch):
    # Labels cut gaps in the lines.
    monkeypatch.setattr(plt.Axes, "clabel", lambda *_, **__: None)
    [lines] = gx.plot.contours(distribution, probabilities=[0.5, 0.9]).collections
    draws = distribution.sample(40_000, rng=1)
    for path, probability in zip(lines.get_paths(), [0.9, 0.5], strict=True):
        inside = sum(Path(loop).contains_points(draws).mean() for loop in path.to_polygons())
        assert inside == pytest.approx(probability, abs=0.01)


def test_contours_are_labeled_and_all_points_stay_in_view():
    ax = gx.plot.contours(gx.Gaussian([0, 0], std=1), [[-5, 0], [0, 6]])
    assert [text.get_text() for text in ax.texts] == ["95%", "80%", "50%"]
    assert ax.get_xlim()[0] < -5
    assert ax.get_ylim()[1] > 6


def test_histogram_bars_and_curves_have_expected_areas(model):
    incomplete = FRAME.astype("Float64").mask(FRAME.abs() < 0.2)
    ax = gx.plot.histogram(model, incomplete, "b", bins=20)
    [bars], (total, *components) = ax.patches, ax.lines
    assert_allclose(
        bars.get_data().values, np.histogram(incomplete["b"].dropna(), 20, density=True)[0]
    )
    assert_allclose(total.get_ydata(), model.distribution_.marginal("b").pdf(total.get_xdata()))
    assert_allclose(
        [integrate_line(component) for component in components], model.weights_, atol=1e-3
    )
    assert get_axis_labels(ax) == ("b", "density")
    assert ax.get_ylim()[0] == 0


def test_histogram_weights_repeat_rows_and_are_scale_invariant():
    rows, counts = np.vstack([X, [0, 1e6, 0], [0, np.nan, 0]]), np.r_[np.arange(400) % 4, 0, 9]

    def get_bars(rows, weights=None, bins=None):
        ax = gx.plot.histogram(MIXTURE, rows, 1, sample_weight=weights, bins=bins)
        return np.concatenate(ax.patches[0].get_data()[:2])

    assert_allclose(get_bars(rows, counts), get_bars(rows.repeat(counts, axis=0)))
    assert_allclose(get_bars(rows, counts * 1e-200), get_bars(rows, counts * 1234.5))
    assert_allclose(get_bars(rows, counts / 7, 20), get_bars(rows, counts, 20))


def test_histogram_resolves_narrow_component_next_to_wide_one():
    mixture = gx.Mixture([0.5, 0.5], [gx.Gaussian(0, std=1e-4), gx.Gaussian(100, std=30)])
    _, narrow, broad = gx.plot.histogram(mixture).lines
    assert_allclose([integrate_line(narrow), integrate_line(broad)], 0.5, atol=5e-3)


def test_histogram_uses_integer_bin_width_for_integers():
    values = np.repeat(np.arange(60), 3)
    bars = gx.plot.histogram(gx.Gaussian.fit(values), values).patches[0].get_data()
    assert_allclose(bars.values, 1 / 60)
    assert_allclose(bars.edges % 1, 0.5)


@pytest.mark.parametrize("bins", [None, 20])
@pytest.mark.parametrize(
    ("values", "std"),
    [
        ([1e20], 1e17),
        ([-1e20], 1e5),
        ([1e15 + 0.5], 1e12),
        ([1e-9], 1e-12),
        ([0.3, 0.1 + 0.2], 0.1),
        (1.7e18 + 256 * np.arange(10), 1e3),
    ],
)
def test_histogram_uses_model_scale_for_nearly_equal_values(values, std, bins):
    ax = gx.plot.histogram(gx.Gaussian(values[0], std=std), np.repeat(values, 100), bins=bins)
    heights, edges, _ = ax.patches[0].get_data()
    assert heights @ np.diff(edges) == pytest.approx(1)
    assert edges[0] <= min(values) <= max(values) <= edges[-1]
    assert 0.01 * std < np.ptp(edges) < 3 * std
    ax.figure.canvas.draw()


def test_histogram_crops_heavy_tails_and_poles():
    assert gx.plot.histogram(gx.StudentT(0, df=1, scale=1)).get_xlim()[1] < 15
    assert gx.plot.histogram(gx.Gamma(0.5, rate=1)).get_ylim()[1] < 10


def test_pairs_shows_the_same_rows_in_every_panel(model):
    panels = gx.plot.pairs(model, FRAME, ["c", "a", "b"], max_points=50)
    assert [ax.get_xlabel() for ax in panels[-1]] == ["c", "a", "b"]
    assert [ax.get_ylabel() for ax in panels[:, 0]] == ["", "a", "b"]
    assert_array_equal([[ax.axison for ax in row] for row in panels], np.tri(3))
    (c, a), (_, b) = (panels[row, 0].collections[0].get_offsets().T for row in (1, 2))
    assert len(a) == 50
    assert set(zip(a, b, c, strict=True)) <= set(map(tuple, X))
    assert_array_equal(panels[2, 1].collections[0].get_offsets().T, [a, b])
    assert panels[0, 0].get_xlim() == panels[2, 0].get_xlim()
    assert_allclose([integrate_line(ax.lines[0]) for ax in panels.diagonal()], 1, atol=1e-3)
    mean, cov = model.means_[0, :2], model.covariances_[0, :2, :2]
    assert_outline(panels[2, 1].patches[0], mean, cov, stats.chi2(2).ppf(0.95))


@pytest.mark.parametrize("period", [2 * np.pi, 360, 24, 1])
def test_rose_area_equals_probability(period):
    components = [gx.VonMises(0, 4, period), gx.VonMises(period / 4, 1e5, period)]
    angles = np.array([0.1, 1.1, -0.1, 0.3, np.nan]) * period
    ax = gx.plot.rose(gx.Mixture([0.6, 0.4], components), angles, bins=4)
    sector_areas = [bar.get_height() ** 2 * bar.get_width() / 2 for bar in ax.patches]
    assert_allclose(sector_areas, [0.5, 0.25, 0, 0.25])
    assert_allclose([bar.get_x() for bar in ax.patches], np.arange(4) * np.pi / 2)
    areas = [np.trapezoid(line.get_ydata() ** 2 / 2, line.get_xdata()) for line in ax.lines]
    assert_allclose(areas, [1, 0.6, 0.4], atol=1e-3)
    theta, radius = ax.lines[0].get_data()
    assert theta[radius.argmax()] == pytest.approx(np.pi / 2, abs=1e-3)
    assert ax.get_ylim()[0] == 0


@pytest.mark.parametrize(
    ("period", "orientation", "label", "direction"),
    [(2 * np.pi, "math", "π/2", [0, 1]), (360, "compass", "E", [1, 0]), (24, "clock", "6", [1, 0])],
)
def test_rose_orientation_sets_labels_and_direction(period, orientation, label, direction):
    ax = gx.plot.rose(gx.VonMises(0, 1, period), orientation=orientation)
    labels = [text.get_text() for text in ax.get_xticklabels()]
    assert ax.get_xticks()[labels.index(label)] == pytest.approx(np.pi / 2)
    ax.figure.canvas.draw()
    [offset] = np.diff(ax.transData.transform([[0, 0], [np.pi / 2, 0.5]]), axis=0)
    assert_allclose(offset / np.hypot(*offset), direction, atol=1e-12)


def get_sectors(ax):
    """Return each sector's center, width and area."""
    starts, widths, radii = np.array(
        [(b.get_x(), b.get_width(), b.get_height()) for b in ax.patches]
    ).T
    return starts + widths / 2, widths, radii**2 * widths / 2


@pytest.mark.parametrize("bins", [None, 24])
@pytest.mark.parametrize(
    ("period", "quantize"),
    [
        (360, lambda x: x),
        (360, lambda x: x.round(-1)),
        (360, lambda x: x // 10 * 10 + 5),
        (360, lambda x: ((x / 22.5).round() * 22.5).round()),
        (360, lambda x: np.where(np.arange(len(x)) % 5, x.round(-1), x.round())),
        (360, lambda x: (x / 2).round() * 2),
        (2 * np.pi, lambda x: np.radians(np.degrees(x).round(-1)).round(2)),
        (53, np.round),
        (24, np.round),
    ],
)
def test_rose_sectors_of_rounded_angles_match_density(period, quantize, bins):
    distribution = gx.VonMises(0.2 * period, 0.5, period)
    angles = quantize(distribution.ppf((np.arange(20_000) + 0.5) / 20_000) % period)
    centers, widths, areas = get_sectors(gx.plot.rose(distribution, angles, bins=bins))
    assert areas.sum() == pytest.approx(1)
    assert_allclose(areas / widths, stats.vonmises(0.5, 0.4 * np.pi).pdf(centers), rtol=0.06)


def test_rose_draws_one_sector_per_weighted_direction():
    directions, counts = np.arange(0, 360, 45), np.arange(1, 9)
    ax = gx.plot.rose(gx.VonMises(0, 1, 360), directions, sample_weight=counts)
    centers, _, areas = get_sectors(ax)
    assert_allclose(np.degrees(centers), directions, atol=1e-9)
    assert_allclose(areas, counts / 36)


@pytest.mark.parametrize(
    ("period", "options", "peaks"),
    [
        (180, {"orientation": "compass"}, [90, 270]),
        (np.pi, {}, [90, 270]),
        (12, {"axial": True}, [90, 270]),
        (180, {"axial": False}, [180]),
        (180, {"orientation": "clock"}, [180]),
    ],
)
def test_rose_draws_axial_data_in_both_directions(period, options, peaks):
    distribution = gx.VonMises(period / 2, 5, period)
    ax = gx.plot.rose(distribution, [period / 2], bins=9, **options)
    (theta, radius), (centers, _, areas) = ax.lines[0].get_data(), get_sectors(ax)
    assert_allclose(np.degrees(centers[areas > 1e-9]), peaks)
    assert_allclose(np.interp(np.radians(peaks), theta, radius), radius.max())
    assert_allclose([np.trapezoid(radius**2 / 2, theta), areas.sum()], 1, rtol=1e-4)


def test_rose_selects_column_by_name():
    hours = {
        name: gx.VonMises(mean, 9, 24).sample(300, 0) for name, mean in [("up", 7), ("bed", 23)]
    }
    fit = gx.VonMisesMixture(period=24, random_state=0).fit(pd.DataFrame(hours))
    ax = gx.plot.rose(fit, column="bed")
    theta, radius = ax.lines[0].get_data()
    assert theta[radius.argmax()] * 12 / np.pi == pytest.approx(fit.means_[0, 1], abs=0.01)
    assert ax.get_xlabel() == "bed"


@pytest.mark.parametrize(
    ("quantity", "method_name", "label"),
    [
        (None, "mean_marginal", "mean"),
        ("precision", "precision_marginal", "precision"),
        ("predictive", "predictive", "next observation"),
    ],
)
def test_prior_posterior_curves_match_densities(quantity, method_name, label):
    distributions = PRIOR, PRIOR.update(X[:20, 0])
    ax = gx.plot.prior_posterior(*distributions, quantity=quantity)
    for line, distribution in zip(ax.lines, distributions, strict=True):
        assert_allclose(
            line.get_ydata(), getattr(distribution, method_name)().pdf(line.get_xdata())
        )
    assert integrate_line(ax.lines[1]) == pytest.approx(1, abs=2e-3)
    assert get_legend_labels(ax) == ["prior", "posterior"]
    assert ax.get_xlabel() == label


def test_prior_posterior_draws_wishart_diagonal_entry():
    prior = gx.PrecisionPrior(gx.Wishart(4, np.eye(3)), mean=0)
    posterior = prior.update(FRAME[:9])
    ax = gx.plot.prior_posterior(prior, posterior, column="b", labels=["before", "after"])
    grid, heights = ax.lines[1].get_data()
    wishart = posterior.precision_marginal()
    assert_allclose(heights, stats.wishart(wishart.df, wishart.scale[1, 1]).pdf(grid))
    assert (ax.get_xlabel(), get_legend_labels(ax)) == ("precision of b", ["before", "after"])


@pytest.mark.parametrize("quantity", ["mean", "precision"])
def test_prior_posterior_crops_vague_prior(quantity):
    vague = gx.NormalGamma(0, 1e-3, 1e-3, 1e-3)
    ax = gx.plot.prior_posterior(vague, vague.update(X[:30, 0]), quantity=quantity)
    grid, heights = ax.lines[1].get_data()
    assert heights.max() > 0.9 * ax.get_ylim()[1]
    assert np.ptp(grid[heights > heights.max() / 2]) > np.ptp(grid) / 15


def test_convergence_draws_em_lower_bounds(model):
    ax = gx.plot.convergence(model)
    assert_array_equal(ax.lines[0].get_data(), [range(1, model.n_iter_ + 1), model.lower_bounds_])
    assert get_axis_labels(ax) == ("pass", "log-likelihood per row")


def test_convergence_subsamples_long_trace_but_keeps_endpoints():
    rng = np.random.default_rng(0)
    result = gx.robbins_monro(lambda x: x - [1, 2] + rng.normal(size=2), [0, 0], 6000, trace=True)
    lines = gx.plot.convergence(result).lines
    for column, (path, root) in enumerate(zip(lines[:2], lines[2:], strict=True)):
        steps, points = path.get_data()
        assert len(steps) < 4000
        assert [*steps[:100], steps[-1]] == [*range(100), 6000]
        assert_array_equal(points, result.trace[steps, column])
        assert root.get_ydata()[0] == result.root[column]


def test_convergence_draws_sequential_trace():
    [line] = gx.plot.convergence(gx.SequentialGaussian().trace([2, 4, 9])).lines
    assert_allclose(line.get_data(), [[1, 2, 3], [2, 3, 5]])


def test_selection_draws_every_score():
    result = gx.select_mixture(gx.datasets.faithful(), range(1, 4), ["VVV", "EII"], random_state=0)
    ax = result.plot()
    assert get_legend_labels(ax) == ["EII", "VVV", "best: VVV, K=2"]
    for row in result.table:
        line = get_lines_by_label(ax)[row.covariance_type]
        assert line.get_xydata()[row.n_components - 1].tolist() == [row.n_components, row.score]
    assert_array_equal(ax.lines[-1].get_xydata(), [[2, result.table[0].score]])
    assert ax.get_ylabel() == "BIC (lower is better)"


def test_selection_marks_and_clips_degenerate_scores(model):
    scores = [(2, 100, False), (1, 5000, False), (3, -1e9, True), (4, 300, True)]
    table = SelectionTable(
        Candidate("V", k, score, 0, 0, True, degenerate, *[0] * 6)
        for k, score, degenerate in scores
    )
    ax = gx.plot.selection(Selection(model, table, "aic"))
    lines = get_lines_by_label(ax)
    assert_array_equal(lines["V"].get_ydata(), [5000, 100, np.nan, np.nan])
    assert_array_equal(lines["degenerate"].get_xydata(), [[3, 90], [4, 300]])
    assert 50 < ax.get_ylim()[0] < 90


def test_selection_draws_single_model():
    ax = gx.select_mixture(X, 2, "full", random_state=0).plot()
    ax.figure.canvas.draw()
    assert get_legend_labels(ax) == ["full", "best: full, K=2"]


def test_plots_use_provided_axes_without_creating_figure(model):
    figure, panels = plt.subplots(3, 3)
    assert gx.plot.pairs(model, ax=panels) is panels
    for draw in (gx.plot.ellipses, gx.plot.contours, gx.plot.histogram, gx.plot.convergence):
        ax = figure.add_subplot()
        assert draw(model, ax=ax) is ax
        assert ax.has_data()
    assert plt.get_fignums() == [figure.number]


@pytest.mark.parametrize(
    ("draw", "error", "message"),
    [
        (lambda: gx.plot.ellipses(X), TypeError, "model must be a fitted"),
        (lambda: gx.plot.ellipses(gx.GaussianMixture()), gx.NotFittedError, "not fitted"),
        (lambda: gx.plot.ellipses(MIXTURE.marginal(0)), ValueError, "Use histogram"),
        (lambda: gx.plot.ellipses(MIXTURE, X[:, :2]), ValueError, r"X must have shape \(N, 3\)"),
        (lambda: gx.plot.ellipses(MIXTURE, X + np.inf), ValueError, "X contains infinity"),
        (lambda: gx.plot.ellipses(MIXTURE, X, [0]), ValueError, "columns must be 2"),
        (lambda: gx.plot.ellipses(MIXTURE, FRAME, ["a", "z"]), ValueError, "no column 'z'"),
        (lambda: gx.plot.ellipses(MIXTURE, probability=95), ValueError, "probability must"),
        (lambda: gx.plot.ellipses(MIXTURE, max_points=-1), ValueError, "max_points must"),
        (lambda: gx.plot.ellipses(MIXTURE, ax=1), TypeError, "ax must"),
        (lambda: gx.plot.contours(MIXTURE, probabilities=[1]), ValueError, "probabilities must"),
        (lambda: gx.plot.histogram(MIXTURE, bins=0), ValueError, "bins must"),
        (
            lambda: gx.plot.histogram(MIXTURE, X, sample_weight=[1]),
            ValueError,
            "one weight per row",
        ),
        (lambda: gx.plot.histogram(MIXTURE, sample_weight=[1]), ValueError, "requires X"),
        (lambda: gx.plot.ellipses(VON_MISES), TypeError, "Use rose"),
        (lambda: gx.plot.pairs(MIXTURE, columns=[0]), ValueError, "columns must be from 2"),
        (lambda: gx.plot.pairs(MIXTURE, ax=[]), ValueError, r"ax must be axes of shape \(3, 3\)"),
        (lambda: gx.plot.rose(MIXTURE), TypeError, "model must be a von Mises"),
        (lambda: gx.plot.rose(VON_MISES, orientation="up"), ValueError, "orientation must"),
        (lambda: gx.plot.rose(VON_MISES, ax=plt.Figure().gca()), ValueError, "projection='polar'"),
        (lambda: gx.plot.prior_posterior(MIXTURE), TypeError, "prior must"),
        (lambda: gx.plot.prior_posterior(PRIOR, X), TypeError, "posterior must be a NormalGamma"),
        (lambda: gx.plot.prior_posterior(PRIOR, quantity="df"), ValueError, "quantity must"),
        (lambda: gx.plot.prior_posterior(PRIOR, labels=[]), ValueError, "labels must"),
        (lambda: gx.plot.convergence(MIXTURE), TypeError, "fit must"),
        (lambda: gx.plot.convergence(gx.RobbinsMonro(0)), ValueError, "trace=True"),
        (lambda: gx.plot.selection(MIXTURE), TypeError, "selection must"),
    ],
)
def test_plots_reject_invalid_input_before_creating_figure(draw, error, message):
    with pytest.raises(error, match=message):
        draw()
    assert plt.get_fignums() == []


def test_ellipses_reject_reordered_columns(model):
    with pytest.raises(ValueError, match="same order"):
        gx.plot.ellipses(model, FRAME[["b", "a", "c"]])


def test_importing_gaussx_does_not_import_matplotlib():
    code = "import sys, gaussx; gaussx.plot.ellipses; sys.exit('matplotlib' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_plot_modules_do_not_import_estimators():
    for _, module in inspect.getmembers(gx.plot, inspect.ismodule):
        assert "gaussx.estimators" not in inspect.getsource(module)


def test_missing_matplotlib_error_names_plot_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(ModuleNotFoundError, match=r'pip install "\.\[plot\]"'):
        gx.plot.ellipses(MIXTURE)
