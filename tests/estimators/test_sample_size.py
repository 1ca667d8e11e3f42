"""What counts as an observation, and what shrinkage and floors may change."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import gaussx as gx
from tests.synthetic import make_clusters


def draw_two_clusters(rng, n_rows, n_columns):
    return rng.normal(size=(n_rows, n_columns)) + 9 * rng.integers(2, size=(n_rows, 1))


def get_sample_size(model):
    return model._online_state.weight


# With 300 rows, BIC selects a spurious component in about 7% of the samples.
@pytest.mark.filterwarnings("ignore:The best model has 4 components")
@pytest.mark.parametrize(("n_rows", "sample_count", "min_correct"), [(300, 16, 12), (8000, 2, 2)])
def test_whole_survey_weights_are_relative(n_rows, sample_count, min_correct):
    correct_count = 0
    for rng in map(np.random.default_rng, range(sample_count)):
        # Each of three strata has one integer design weight.
        X, weights = draw_two_clusters(rng, n_rows, 2), rng.choice([480, 950, 1730], n_rows)
        selection = gx.select_mixture(X, range(1, 5), "VVV", sample_weight=weights, random_state=0)
        correct_count += selection.best.n_components == 2
        kish_size = weights.sum() ** 2 / np.square(weights).sum()
        assert get_sample_size(selection.best) == pytest.approx(kish_size, rel=0.05)
        assert selection.best.bic(X, weights) == pytest.approx(selection.table[0].bic, rel=0.05)
        counted = gx.GaussianMixture(2, weight_type="counts").fit(X, sample_weight=weights)
        assert get_sample_size(counted) == weights.sum()
    assert correct_count >= min_correct


def test_copied_rows_are_not_new_evidence(rng):
    X = draw_two_clusters(rng, 120, 3)
    expected, actual = (
        gx.select_mixture(rows, range(1, 5), "VVV", random_state=0).table[0]
        for rows in (X, X.repeat(5, axis=0))
    )
    assert actual.n_components == 2
    assert actual.bic == pytest.approx(expected.bic)


@pytest.mark.parametrize("n_columns", [1, 2, 3])
def test_frequency_table_counts_are_evidence(rng, n_columns):
    rounded = (4 * draw_two_clusters(rng, 100_000, n_columns)).round() / 4
    values, counts = np.unique(np.exp(rounded / 10), axis=0, return_counts=True)
    assert get_sample_size(gx.GaussianMixture(2).fit(values, sample_weight=counts)) == 100_000


@pytest.mark.parametrize("n_columns", [1, 2])
def test_rounded_angles_are_not_copies(rng, n_columns):
    degrees = np.degrees(rng.vonmises(1, 1, (3000, n_columns))).round(-1)
    assert get_sample_size(gx.VonMisesMixture(1, period=360).fit(degrees)) == 3000


@pytest.mark.parametrize("function", [np.square, np.log, lambda x: np.sin(x / 10)])
def test_rows_with_derived_column_are_not_copies(rng, function):
    ages = rng.integers(18, 80, 1000)
    assert get_sample_size(gx.GaussianMixture(1).fit(np.c_[ages, function(ages)])) == 1000


@pytest.mark.parametrize("n_columns", [1, 2])
def test_heaped_values_are_not_copies(rng, n_columns):
    steps = rng.choice([1, 0.5, 0.01], (1000, n_columns), p=[0.8, 0.15, 0.05])
    heights = (rng.normal(67, 4, steps.shape) / steps).round() * steps
    assert get_sample_size(gx.GaussianMixture(1).fit(heights)) == 1000


@pytest.mark.parametrize(("row_count", "n_columns"), [(25, 3), (70, 6), (400, 2)])
def test_relative_weights_give_equal_fits_for_chunks(row_count, n_columns, rng, seed):
    X = make_clusters(seed, row_count, n_columns, 1)[0]
    # Sorted weights give each chunk different quantiles, on which the shrinkage must not depend.
    weights = np.sort(rng.gamma(1.5, size=row_count))
    params = {"shrinkage": rng.uniform(2, 8)}
    whole = gx.GaussianMixture(**params).fit(X, sample_weight=weights)
    assert not np.allclose(whole.covariances_, np.cov(X.T, aweights=weights, bias=True), 1e-4, 0)
    for chunk_count in (2, 4, 11):
        offsets = np.sort(rng.choice(np.arange(1, row_count), chunk_count - 1, replace=False))
        model = gx.GaussianMixture(**params).fit(np.split(X, offsets), sample_weight=weights)
        assert get_sample_size(model) == pytest.approx(weights.sum() ** 2 / (weights @ weights))
        assert_allclose(model.means_[0], np.average(X, axis=0, weights=weights), atol=1e-12)
        assert_allclose(model.covariances_, whole.covariances_, rtol=1e-9)


@pytest.mark.filterwarnings("ignore::gaussx.DegenerateFitWarning")
def test_heavy_row_is_not_an_unreported_component(rng):
    for _ in range(5):
        X, weights = draw_two_clusters(rng, 1000, 5), rng.lognormal(0, 1.2, 1000)
        model = gx.GaussianMixture(5, covariance_type="diag", random_state=0)
        labels = model.fit_predict(X, sample_weight=weights)
        assert model.degenerate_ or 1 not in np.bincount(labels)


def test_oversampled_stratum_is_not_shrunk(rng):
    stratum = rng.normal(15, [0.5, 1, 2], (300, 3))
    X, weights = np.r_[rng.normal(size=(1000, 3)), stratum], np.repeat([1.5, 0.01], [1000, 300])
    model = gx.GaussianMixture(2, random_state=0).fit(X, sample_weight=weights)
    assert_allclose(model.covariances_[1], np.cov(stratum.T, bias=True), atol=1e-6)


@pytest.mark.parametrize("is_rotated", [False, True])
def test_shrinkage_preserves_narrow_direction(rng, is_rotated):
    axes = stats.ortho_group.rvs(5, random_state=rng) if is_rotated else np.eye(5)
    narrow = rng.normal(0, [0.03, 1, 1, 1, 1], (35, 5))
    X = np.r_[narrow, rng.normal(15, 1, (150, 5)), rng.normal(40, [5, 1, 1, 1, 1], (30, 5))] @ axes
    model = gx.GaussianMixture(3, random_state=0).fit(X)
    k = model.predict(X[:1])[0]
    variance = axes[0] @ model.covariances_[k] @ axes[0]
    assert variance < 2 * narrow[:, 0].var()
    assert model.shrinkage_[k] >= abs(1 - narrow[:, 0].var() / variance) - 1e-6
    selection = gx.select_mixture(X, range(1, 5), "VVV", random_state=0)
    assert (selection.best.n_components, selection.table[0].degenerate) == (3, False)


CURVES = {
    "arc": lambda t: 5 * np.column_stack((np.cos(3 * t), np.sin(3 * t))),
    "sigmoid": lambda t: np.column_stack((12 * t, 3 * np.tanh(6 * t - 3))),
}


@pytest.mark.parametrize("curve_name", CURVES)
@pytest.mark.parametrize("scatter", [0.05, 0.1, 0.15])
def test_deconvolved_density_beats_one_that_ignores_errors(curve_name, scatter, rng):
    def draw_true_values(row_count):
        return rng.normal(CURVES[curve_name](rng.random(row_count)), scatter)

    # The errors exceed the scatter about the curve, so components need the variance floor.
    errors = rng.choice([0.15, 0.35, 0.6], (450, 2))
    X, queries = rng.normal(draw_true_values(450), errors), draw_true_values(2000)
    deconvolved, convolved = (
        gx.GaussianMixture(6, random_state=0).fit(X, errors=fit_errors).distribution_
        for fit_errors in (errors, None)
    )
    assert np.mean(deconvolved.logpdf(queries) - convolved.logpdf(queries)) > 0


def test_survey_weights_on_rounded_rows_may_include_small_ones(rng):
    X, weights = draw_two_clusters(rng, 500, 1).round(1), rng.integers(1, 400, 500)
    selection = gx.select_mixture(X, range(1, 5), "VVV", sample_weight=weights, random_state=0)
    assert selection.best.n_components == 2
    assert get_sample_size(selection.best) < 500


def test_counts_of_two_way_table_are_evidence_for_one_of_its_columns(rng):
    rows = np.column_stack(
        (draw_two_clusters(rng, 20_000, 1).round(1), rng.integers(3, size=20_000))
    )
    table, counts = np.unique(rows, axis=0, return_counts=True)
    model = gx.GaussianMixture(2, random_state=0).fit(table[:, :1], sample_weight=counts)
    assert get_sample_size(model) == 20_000
