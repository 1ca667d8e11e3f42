"""Plots of fits with noise, errors, intervals or a support."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_rgb
from matplotlib.path import Path
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import gaussx as gx

RNG = np.random.default_rng(0)
X = np.vstack([RNG.normal([0, 0], [1, 0.7], (150, 2)), RNG.normal([4, 3], [0.7, 1], (100, 2))])
X_WITH_NOISE = np.vstack([X, RNG.uniform(-6, 10, (80, 2))])
ERRORS = RNG.uniform(0.1, 2, X.shape)
X_WITH_ERRORS = RNG.normal(X, ERRORS)
X_CLIPPED = X.clip([-0.5, -9], [9, 3.5])
CENSORED = gx.Intervals(
    np.where(X < X_CLIPPED, -np.inf, X_CLIPPED), np.where(X > X_CLIPPED, np.inf, X_CLIPPED)
)
SUPPORT = np.array([[-0.3, -np.inf], [np.inf, 3.5]])
X_TRUNCATED = X[(X[:, 0] > -0.3) & (X[:, 1] < 3.5)]
GRAY = to_rgb("0.6")


pytestmark = pytest.mark.usefixtures("headless_backend")


def fit_mixture(data, errors=None, **options):
    model = gx.GaussianMixture(2, covariance_type="diag", random_state=0, **options)
    return model.fit(data, errors=errors)


def get_label_colors(labels):
    return [GRAY if label < 0 else to_rgb(f"C{label}") for label in labels]


def get_curve(ax, label):
    [line] = [line for line in ax.lines if line.get_label() == label]
    return line.get_data()


def compute_area(patch):
    heights, edges, baseline = patch.get_data()
    return (heights - baseline) @ np.diff(edges)


def compute_enclosed_fractions(ax, draws):
    """Return the fraction of `draws` inside each contour, which is closed or ends at an edge."""
    [lines] = [artist for artist in ax.collections if hasattr(artist, "levels")]
    return [
        np.any([Path(ring).contains_points(draws) for ring in rings], axis=0).mean()
        for rings in lines.allsegs
    ]


@pytest.fixture
def no_contour_labels(monkeypatch):
    """Disable the contour labels, which leave gaps in the lines."""
    monkeypatch.setattr(plt.Axes, "clabel", lambda *_, **__: None)


@pytest.mark.parametrize("estimator_type", [gx.GaussianMixture, gx.StudentTMixture])
@pytest.mark.parametrize("draw", [gx.plot.ellipses, gx.plot.contours])
def test_noise_points_are_gray_even_outside_noise_bounds(estimator_type, draw):
    model = estimator_type(2, noise=True, random_state=0).fit(X_WITH_NOISE)
    rows = np.vstack([X_WITH_NOISE, [[30, 30]]])
    ax, labels = draw(model, rows), model.predict(rows)
    assert labels[-1] == -1
    assert_allclose(ax.collections[0].get_facecolors()[:, :3], get_label_colors(labels))
    assert len(ax.patches) == (2 if draw is gx.plot.ellipses else 0)


def test_histogram_draws_noise_as_gray_uniform_density():
    model = fit_mixture(X_WITH_NOISE, noise=True)
    total, *_, noise_line = gx.plot.histogram(model, X_WITH_NOISE).lines[:4]
    assert to_rgb(noise_line.get_color()) == GRAY
    assert_allclose(noise_line.get_ydata(), model.noise_weight_ / np.ptp(X_WITH_NOISE[:, 0]))
    assert_allclose(np.trapezoid(total.get_ydata(), total.get_xdata()), 1, atol=1e-3)


def test_contour_probabilities_exclude_noise(no_contour_labels):
    model = fit_mixture(X_WITH_NOISE, noise=True)
    draws, labels = model.sample(20_000, rng=1)
    fractions = compute_enclosed_fractions(gx.plot.contours(model), draws[labels >= 0])
    assert_allclose(fractions, [0.95, 0.8, 0.5], atol=0.015)


def test_rose_draws_noise_as_gray_circle():
    angles = np.append(RNG.vonmises(1, 20, 200), RNG.uniform(-np.pi, np.pi, 100))[:, None]
    model = gx.VonMisesMixture(1, noise=True, random_state=0).fit(angles)
    circle = gx.plot.rose(model, angles).lines[2]
    assert to_rgb(circle.get_color()) == GRAY
    assert_allclose(np.pi * circle.get_ydata() ** 2, model.noise_weight_)


def test_intervals_draw_noise_weight():
    result = gx.bootstrap(fit_mixture(X_WITH_NOISE, noise=True), X_WITH_NOISE, n_resamples=40)
    ax = gx.plot.intervals(result, "noise_weight")
    assert_allclose(ax.lines[0].get_xdata(), [end.noise_weight for end in result.interval()])
    assert [label.get_text() for label in ax.get_yticklabels()] == ["noise"]


@pytest.mark.parametrize("noise", [False, 400])
@pytest.mark.parametrize("errors", [ERRORS, ERRORS[:, :, None] ** 2 * np.eye(2)])
def test_points_are_classified_with_their_errors(errors, noise):
    model = fit_mixture(X_WITH_ERRORS, errors, noise=noise)
    labels = model.predict(X_WITH_ERRORS, errors=errors)
    assert (labels != model.predict(X_WITH_ERRORS)).any()
    for plotted_model in (model, model.distribution_):
        points, x_bars, y_bars = gx.plot.ellipses(
            plotted_model, X_WITH_ERRORS, [1, 0], errors=errors
        ).collections
        assert_allclose(points.get_facecolors()[:, :3], get_label_colors(labels))
        assert_allclose(np.ptp(x_bars.get_segments(), axis=1)[:, 0], 2 * ERRORS[:, 1])
        assert_allclose(np.ptp(y_bars.get_segments(), axis=1)[:, 1], 2 * ERRORS[:, 0])


def test_uncertainty_accounts_for_errors():
    model = fit_mixture(X_WITH_ERRORS, ERRORS)
    stem_tops = (
        gx.plot.uncertainty(model, X_WITH_ERRORS, 0, errors=ERRORS).collections[1].get_offsets()
    )
    uncertainties = 1 - model.predict_proba(X_WITH_ERRORS, errors=ERRORS).max(axis=1)
    assert_allclose(stem_tops[:, 1], np.sort(uncertainties), atol=1e-12)


def test_error_bars_are_omitted_for_many_points():
    assert len(gx.plot.ellipses(fit_mixture(X), np.tile(X, (2, 1)), errors=0.1).collections) == 1


@pytest.mark.parametrize(("errors", "tolerance"), [(ERRORS.round(1), 1e-12), (ERRORS, 1e-3)])
def test_histogram_draws_true_and_recorded_densities(errors, tolerance):
    model, weights = fit_mixture(X_WITH_ERRORS, errors), np.arange(len(X)) % 3
    ax = gx.plot.histogram(model, X_WITH_ERRORS, 1, errors=errors, sample_weight=weights)
    grid, recorded = get_curve(ax, "recorded values")

    def compute_density(error):
        scales = np.sqrt(model.covariances_[:, 1] + error**2)
        return stats.norm(model.means_[:, 1], scales).pdf(grid[:, None]) @ model.weights_

    expected = np.average([compute_density(error) for error in errors[:, 1]], 0, weights)
    assert_allclose(recorded, expected, atol=tolerance)
    assert_allclose(get_curve(ax, "true values")[1], compute_density(0))


def test_histogram_keeps_bins_of_binned_values():
    counts, edges = np.array([5, 0, 40, 25, 30]), np.array([-3, -2, -1, 0.5, 3, 7])
    binned = gx.Intervals.from_histogram(counts, edges)
    [bars] = gx.plot.histogram(gx.Gaussian.fit(binned), binned).patches
    assert_array_equal(bars.get_data().edges, edges)
    assert_allclose(bars.get_data().values, counts / 100 / np.diff(edges))


def test_histogram_merges_edges_that_differ_by_rounding():
    centers = X[:, 0].round(1)
    cells = gx.Intervals(centers - 0.05, centers + 0.05)
    [bars] = gx.plot.histogram(gx.Gaussian.fit(cells), cells).patches
    assert np.diff(bars.get_data().edges).min() > 0.099
    assert_allclose(compute_area(bars), 1)


def test_histogram_distributes_overlapping_intervals_uniformly():
    cells = gx.Intervals([0, 1, 3.5], [2, 4, 3.5], [2, 3, 5])
    [bars] = gx.plot.histogram(gx.Gaussian(2, std=1), cells, bins=4).patches
    assert_allclose(bars.get_data().values, [0.1, 0.2, 0.1, 0.6])


@pytest.mark.parametrize(("column", "limit", "side"), [(0, -0.5, -1), (1, 3.5, 1)])
def test_censored_mass_is_a_hatched_bar_beyond_its_limit(column, limit, side):
    bars, hatched = gx.plot.histogram(fit_mixture(CENSORED), CENSORED, column).patches
    fraction = np.mean(side * (X[:, column] - limit) > 0)
    assert_allclose([compute_area(bars), compute_area(hatched)], [1 - fraction, fraction])
    tops, edges, baseline = hatched.get_data()
    [bar] = np.flatnonzero(tops - baseline > 1e-12)
    assert hatched.get_hatch()
    assert edges[bar + (side < 0)] == limit
    assert tops[bar] < bars.get_data().values.max()


@pytest.mark.parametrize(
    "limits", [RNG.uniform(-1, 2, 150), np.full(150, -40.0), np.arange(150) % 3]
)
def test_histogram_preserves_areas_for_any_censoring_limits(limits):
    values = X[:150, 0]
    cells = gx.Intervals(np.minimum(values, limits), np.where(values > limits, np.inf, values))
    patches = gx.plot.histogram(gx.Gaussian(0, std=1), cells).patches
    assert_allclose(compute_area(patches[-1]), np.mean(values > limits))
    assert_allclose(sum(map(compute_area, patches)), 1)


def test_censored_markers_point_towards_open_side():
    model = fit_mixture(CENSORED)
    exact, left, up = gx.plot.ellipses(model, CENSORED).collections[:3]
    assert len(exact.get_offsets()) == (X == X_CLIPPED).all(axis=1).sum()
    for points, axis, limit, tip in ((left, 0, -0.5, [-1, 0]), (up, 1, 3.5, [0, 1])):
        assert (points.get_offsets()[:, axis] == limit).all()
        assert_allclose(np.sign(points.get_paths()[0].vertices[0]), tip)
        indices = np.flatnonzero(X_CLIPPED[:, axis] == limit)
        labels = model.predict(CENSORED)[indices[X_CLIPPED[indices, 1 - axis].argsort()]]
        order = points.get_offsets()[:, 1 - axis].argsort()
        assert_allclose(points.get_facecolors()[order, :3], get_label_colors(labels))


def test_marker_area_shows_counts_for_weighted_and_repeated_bins():
    counts, *edges = np.histogram2d(*X.T, 6)
    binned = gx.Intervals.from_histogram(counts, *edges)
    bin_indices = np.arange(36).repeat(counts.ravel().astype(int))
    for cells in (binned, gx.Intervals(binned.lower[bin_indices], binned.upper[bin_indices])):
        legend_marker, points = gx.plot.ellipses(fit_mixture(binned), cells).collections
        assert legend_marker.get_label() == f"{counts.max():g} rows"
        nonzero_counts = counts[counts > 0]
        plotted_counts = points.get_sizes() / legend_marker.get_sizes() * counts.max()
        assert_allclose(plotted_counts[nonzero_counts > 1], nonzero_counts[nonzero_counts > 1])


def test_subsampling_keeps_high_weight_bin():
    corners = RNG.normal(size=(500, 2))
    cells = gx.Intervals(corners, corners + 1, np.append(1e4, np.ones(499)))
    points = gx.plot.ellipses(fit_mixture(X), cells, max_points=20).collections[1]
    assert_allclose(points.get_offsets()[points.get_sizes().argmax()], corners[0] + 0.5)


def test_histogram_renormalizes_truncated_density_and_draws_population():
    model = fit_mixture(X_TRUNCATED, support=SUPPORT)
    ax = gx.plot.histogram(model, X_TRUNCATED)
    grid, truncated = get_curve(ax, "seen")
    first, second = map(stats.norm, model.means_.T, np.sqrt(model.covariances_.T))
    weights = model.weights_ * second.cdf(3.5)
    population = first.pdf(grid[:, None]) @ weights / (weights @ first.sf(-0.3))
    assert_allclose(truncated, np.where(grid >= -0.3, population, 0))
    assert_allclose(get_curve(ax, "unseen")[1], np.where(grid >= -0.3, np.nan, population))
    assert_allclose(np.trapezoid(truncated, grid), 1, atol=2e-3)
    assert get_curve(ax, "bound of the support")[0] == [-0.3, -0.3]


def test_truncated_density_with_noise_matches_score_samples():
    rows = X_WITH_NOISE[X_WITH_NOISE[:, 0] > -0.3, :1]
    model = fit_mixture(rows, noise=True, support=(-0.3, np.inf))
    grid, truncated = get_curve(gx.plot.histogram(model, rows), "seen")
    in_box = (rows.min() <= grid) & (grid <= rows.max())
    assert_allclose(truncated[in_box], np.exp(model.score_samples(grid[in_box, None])))


def test_contour_probabilities_are_conditional_on_support(no_contour_labels):
    model = fit_mixture(X_TRUNCATED, support=SUPPORT)
    fractions = compute_enclosed_fractions(gx.plot.contours(model), model.sample(20_000, rng=1)[0])
    assert_allclose(fractions, [0.95, 0.8, 0.5], atol=0.015)


def test_population_outside_support_does_not_widen_axis_limits():
    model = gx.GaussianMixture.from_distribution(
        gx.Mixture([1], [gx.Gaussian([-100, 0], std=[10, 1])]), support=([0, -np.inf], np.inf)
    )
    rows = model.sample(200, rng=0)[0]
    ax = gx.plot.histogram(model, rows)
    assert ax.get_ylim()[1] < 3
    assert ax.get_xlim()[0] > -10
    assert gx.plot.ellipses(model, rows).get_xlim()[0] > -10


def test_pairs_has_one_legend_and_interval_column_names():
    cells = gx.Intervals(
        *(pd.DataFrame(b, columns=["$a$", "b"]) for b in (CENSORED.lower, CENSORED.upper))
    )
    panels = gx.plot.pairs(fit_mixture(CENSORED), cells)
    texts = [text.get_text() for text in panels[0, 1].get_legend().get_texts()]
    assert texts == ["censored", "beyond a limit"]
    assert panels[1, 0].get_xlabel() == r"\$a\$"


@pytest.mark.parametrize(
    "draw", [gx.plot.ellipses, gx.plot.contours, gx.plot.pairs, gx.plot.uncertainty]
)
def test_plots_accept_zero_max_points(draw):
    draw(fit_mixture(X_WITH_NOISE, noise=True), X_WITH_ERRORS, errors=ERRORS, max_points=0)
    draw(fit_mixture(X), gx.Intervals.from_histogram(np.histogram2d(*X.T)), max_points=0)


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda: gx.plot.ellipses(fit_mixture(X), errors=1), "requires X"),
        (lambda: gx.plot.ellipses(fit_mixture(X), X, errors=-1), "zero or more"),
        (lambda: gx.plot.ellipses(fit_mixture(X), CENSORED, errors=1), "cannot be combined"),
        (lambda: gx.plot.histogram(gx.StudentT(0, df=3, scale=1), [1], errors=1), "Gaussian"),
        (
            lambda: gx.plot.histogram(
                fit_mixture(X_TRUNCATED, support=SUPPORT), X_TRUNCATED, errors=1
            ),
            "support",
        ),
        (lambda: gx.plot.ellipses(gx.GaussianMixture(2).fit(X), CENSORED), "diagonal"),
        (lambda: gx.plot.rose(gx.VonMises(0, 1), gx.Intervals([0], [1])), "angles"),
    ],
)
def test_plots_reject_invalid_input_before_creating_figure(draw, message):
    with pytest.raises(ValueError, match=message):
        draw()
    assert plt.get_fignums() == []
