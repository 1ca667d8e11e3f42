"""Censored, binned and truncated values."""

import pickle

import dask.array
import dask.dataframe
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, stats
from sklearn.model_selection import cross_val_score

import gaussx as gx
from tests import likelihoods

WEIGHTS, MEANS = np.array([0.45, 0.55]), np.array([[0.0, 1], [5, -2]])
STDS = np.array([[1, 0.7], [1.4, 1]])
TRUE_MIXTURE = gx.Mixture(
    WEIGHTS, [gx.Gaussian(m, std=s) for m, s in zip(MEANS, STDS, strict=True)]
)
SUPPORT = np.array([[-0.5, -np.inf], [6.5, 1.8]])


def censor_and_bin(X):
    """Censor the first column from below, and bin every other row of the second."""
    lower, upper = X.copy(), X.copy()
    is_censored = X[:, 0] < 0.1
    lower[is_censored, 0], upper[is_censored, 0] = -np.inf, 0.1
    lower[::2, 1], upper[::2, 1] = np.floor(X[::2, 1]), np.ceil(X[::2, 1])
    return lower, upper


def sample_truncated(n_rows):
    X = TRUE_MIXTURE.sample(n_rows, 0)
    return X[((SUPPORT[0] <= X) & (SUPPORT[1] >= X)).all(axis=1)]


LOWER, UPPER = censor_and_bin(TRUE_MIXTURE.sample(500, 0))


def fit_mixture(X, sample_weight=None, **params):
    params = {"covariance_type": "diag", "random_state": 0, "tol": 1e-13} | params
    return gx.GaussianMixture(2, **params).fit(X, sample_weight=sample_weight)


def assert_same_fit(model, expected, atol=1e-5):
    for name in ("weights_", "means_", "covariances_"):
        assert_allclose(getattr(model, name), getattr(expected, name), atol=atol)


def test_censored_gaussian_fit_matches_scipy():
    x = np.random.default_rng(0).normal(3, 2, 400)
    data = stats.CensoredData(
        x[:200], left=x[200:260] + 1, right=x[260:330] - 1, interval=x[330:, None] + [-1, 0.5]
    )
    lower = np.r_[x[:200], [-np.inf] * 60, x[260:] - 1]
    upper = np.r_[x[:200], x[200:260] + 1, [np.inf] * 70, x[330:] + 0.5]
    fitted = gx.Gaussian.fit(gx.Intervals(lower, upper))
    assert fitted.event_shape == ()
    # SciPy's Nelder-Mead optimizer has a tolerance of 1e-4.
    assert_allclose([fitted.mean, fitted.std], stats.norm.fit(data), atol=2e-4)


@pytest.mark.parametrize("as_intervals", [False, True])
@pytest.mark.parametrize("truncated", [False, True])
def test_interval_fit_maximizes_likelihood(as_intervals, truncated):
    X = sample_truncated(900) if truncated else TRUE_MIXTURE.sample(600, 0)
    lower, upper = censor_and_bin(X) if as_intervals else (X.copy(), X.copy())
    X[::9, 0], lower[::9, 0], upper[::9, 0] = np.nan, -np.inf, np.inf
    counts = np.random.default_rng(0).integers(1, 4, len(X))
    box = SUPPORT if truncated else np.array([[-np.inf] * 2, [np.inf] * 2])

    def compute_log_likelihood(logits, means, log_stds):
        parameters = likelihoods.to_probabilities(logits), means, np.exp(log_stds)
        rows = likelihoods.compute_interval_log_joint(
            *parameters, lower.clip(*box), upper.clip(*box)
        )
        log_mass = likelihoods.sum_log_likelihood(
            likelihoods.compute_interval_log_joint(*parameters, *box[:, None])
        )
        return likelihoods.sum_log_likelihood(rows, counts) - counts.sum() * log_mass

    max_log_likelihood, (logits, means, expected_log_stds) = likelihoods.maximize_likelihood(
        compute_log_likelihood, [0], MEANS, 0 * MEANS
    )
    table = gx.Intervals(lower, upper) if as_intervals else X
    model = fit_mixture(table, counts, support=tuple(box))
    assert model.lower_bound_ * counts.sum() == pytest.approx(max_log_likelihood, abs=1e-6)
    assert model.score(table, sample_weight=counts) == pytest.approx(model.lower_bound_)
    assert_allclose(model.weights_, likelihoods.to_probabilities(logits), atol=1e-4)
    assert_allclose(model.means_, means, atol=1e-4)
    assert_allclose(model.covariances_, np.exp(2 * expected_log_stds), rtol=1e-4)


@pytest.mark.parametrize("kind", ["censored", "binned", "truncated"])
def test_interval_fit_recovers_true_parameters(kind):
    X = TRUE_MIXTURE.sample(200_000, 0)
    if kind == "truncated":
        model = fit_mixture(sample_truncated(200_000), support=SUPPORT, tol="auto")
    else:
        binned = gx.Intervals.from_histogram(np.histogram2d(*X.T, bins=9))
        model = fit_mixture(
            binned if kind == "binned" else gx.Intervals(*censor_and_bin(X)), tol="auto"
        )
    assert_allclose(model.weights_, WEIGHTS, atol=0.015)
    assert_allclose(model.means_, MEANS, atol=0.07)
    assert_allclose(np.sqrt(model.covariances_), STDS, rtol=0.04)


@pytest.mark.filterwarnings("ignore:The fit has no peak")
@pytest.mark.parametrize("support", [(2, np.inf), (-np.inf, -6), (-1, 1.5), (5, 6)])
def test_truncated_gaussian_fit_matches_sample_moments(support):
    """For an exponential family, the maximum likelihood fit matches the sample moments."""
    x = stats.truncnorm(*support).ppf((np.arange(20_000) + 0.5) / 20_000)
    fitted = gx.Gaussian.fit(x, support=support)
    bounds = (np.array(support) - fitted.mean) / fitted.std
    mean, variance = stats.truncnorm(*bounds, fitted.mean, fitted.std).stats()
    assert_allclose([mean, variance], [x.mean(), x.var()], rtol=1e-7)
    assert_allclose([fitted.mean, fitted.std], [0, 1], atol=0.1)


def test_truncated_gaussian_fit_supports_known_mean():
    x = np.abs(np.random.default_rng(0).normal(size=100))
    assert gx.Gaussian.fit(x, mean=0, support=(0, None)).var == pytest.approx(np.mean(x**2))


def test_censored_value_in_extreme_tail_is_numerically_stable():
    x = np.random.default_rng(0).normal(size=1000)
    model = gx.GaussianMixture().fit(x[:, None])
    limits = np.array([50.0, 1e4, 1e7])
    tail_intervals = gx.Intervals(limits, np.inf)
    assert_allclose(
        model.score_samples(tail_intervals), stats.norm(x.mean(), x.std()).logsf(limits)
    )
    assert_allclose(model.impute(tail_intervals)[:, 0], limits + x.var() / limits, rtol=1e-6)
    fitted = gx.Gaussian.fit(gx.Intervals(np.append(x, 1e7), np.append(x, np.inf)))
    assert fitted.std == pytest.approx(np.append(x, 1e7).std(), rel=0.01)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("n_columns", [1, 2])
def test_select_mixture_finds_two_components_with_detection_limit(seed, n_columns):
    rng = np.random.default_rng(seed)
    X = rng.normal(5 * (rng.random((600, 1)) < 0.5), size=(600, n_columns))
    limits = np.quantile(X, 0.25, axis=0)
    censored = gx.Intervals(np.where(limits > X, -np.inf, X), np.maximum(X, limits))
    selection = gx.select_mixture(censored, random_state=0)
    assert selection.best.n_components == 2
    assert len({row.covariance_type for row in selection.table}) == (2 if n_columns == 1 else 6)


@pytest.mark.parametrize("criterion", ["bic", "icl"])
def test_select_mixture_supports_histogram_and_truncation(criterion):
    x = TRUE_MIXTURE.sample(5000, 0)[:, 0]
    bins = gx.Intervals.from_histogram(np.histogram(x, 14, (-1, 6)))
    for table in (bins, x[(x > -1) & (x < 6)]):
        selection = gx.select_mixture(table, criterion=criterion, support=(-1, 6), random_state=0)
        assert selection.best.n_components == 2


def test_truncated_fit_handles_rounded_values_on_bound():
    ages = np.random.default_rng(0).normal(25, 8, 3000).round()
    selection = gx.select_mixture(ages[ages >= 18], support=(17.5, None), random_state=0)
    assert selection.best.n_components == 1
    model = gx.GaussianMixture(2, support=(18, None), random_state=0)
    with pytest.warns(gx.DegenerateFitWarning, match="no peak"):
        model.fit(np.r_[np.full(500, 18), ages[ages >= 18]][:, None])
    assert np.isfinite(model.lower_bound_)


def test_interval_fit_warns_of_unidentifiable_parameters():
    rng = np.random.default_rng(0)
    with pytest.warns(gx.DegenerateFitWarning, match="no peak"):
        model = gx.GaussianMixture(support=(0, None)).fit(x := rng.pareto(4, (2000, 1)))
    assert model.score(x) == pytest.approx(stats.expon(scale=x.mean()).logpdf(x).mean(), abs=0.002)
    with pytest.warns(gx.DegenerateFitWarning, match="no peak"):
        model = gx.GaussianMixture(support=(0, 1)).fit(x := np.linspace(0, 1, 100)[:, None])
    assert model.score(x) == pytest.approx(0, abs=1e-4)
    x = np.r_[rng.normal(10, 1, 300), np.zeros(100)]
    with pytest.warns(gx.DegenerateFitWarning, match="Component 0 lies beyond the limits"):
        model = fit_mixture(gx.Intervals(np.where(x > 0, x, -np.inf), x), tol="auto")
    assert_allclose(model.weights_, [0.25, 0.75], atol=1e-4)


def test_truncated_density_integrates_to_one_and_matches_samples():
    x = sample_truncated(3000)[:, :1]
    model = fit_mixture(x, support=(-0.5, 6.5), noise=True, covariance_type="full")
    grid = np.linspace(-2, 8, 400_001)
    density = np.exp(model.score_samples(grid[:, None]))
    assert density[(grid < -0.5) | (grid > 6.5)].max() == 0
    assert integrate.trapezoid(density, grid) == pytest.approx(1, abs=1e-4)
    support_mass = model.distribution_.probability(-0.5, 6.5)
    assert_allclose(model.score_samples(x), model.distribution_.logpdf(x) - np.log(support_mass))
    cdf = model.distribution_.cdf
    draws = model.sample(20_000, 0)[0][:, 0]
    assert stats.kstest(draws, lambda x: (cdf(x) - cdf(-0.5)) / support_mass).pvalue > 1e-4


def test_imputed_values_lie_in_their_intervals():
    model, table = fit_mixture(gx.Intervals(LOWER, UPPER)), gx.Intervals(LOWER, UPPER)
    means, std = model.impute(table, return_std=True)
    assert_array_equal(means[LOWER == UPPER], LOWER[LOWER == UPPER])
    assert_array_equal(std == 0, LOWER == UPPER)
    draws = model.impute(table[np.arange(8).repeat(10_000)], draw=True, rng=0).reshape(8, -1, 2)
    assert ((draws >= LOWER[:8, None]) & (draws <= UPPER[:8, None])).all()
    assert_allclose(draws.mean(axis=1), means[:8], atol=0.03)
    assert_allclose(draws.std(axis=1), std[:8], atol=0.03)


def test_from_histogram_accepts_all_formats():
    X = TRUE_MIXTURE.sample(1000, 0)
    counts, edges = np.histogram(X[:, 0], [-np.inf, *range(-1, 8), np.inf])
    bins = gx.Intervals.from_histogram((counts, edges))
    assert_array_equal(bins.upper[:, 0], edges[1:])
    repeated = gx.Intervals(edges[:-1].repeat(counts), edges[1:].repeat(counts))
    assert_same_fit(fit_mixture(gx.Intervals.from_histogram(counts, edges)), fit_mixture(repeated))
    assert_same_fit(fit_mixture(gx.Intervals(edges[:-1], edges[1:]), counts), fit_mixture(bins))
    assert fit_mixture(bins).bic(bins) == pytest.approx(fit_mixture(repeated).bic(repeated))
    histogram_2d, histogram_dd = np.histogram2d(*X.T, (4, 3)), np.histogramdd(X, (4, 3))
    for table in (
        gx.Intervals.from_histogram(histogram_2d),
        gx.Intervals.from_histogram(*histogram_dd),
    ):
        inside = ((X[:, None] >= table.lower) & (X[:, None] <= table.upper)).all(axis=2)
        assert_array_equal(inside.sum(axis=0), table.counts)


def create_containers():
    frames = [pd.DataFrame(b, columns=["a", "b"], index=range(5, 505)) for b in (LOWER, UPPER)]
    unchunked = gx.Intervals(LOWER, UPPER)
    return {
        "lists": gx.Intervals(LOWER.tolist(), UPPER.tolist()),
        "open as missing": gx.Intervals(np.ma.masked_invalid(LOWER), UPPER),
        "frames": gx.Intervals(frames[0], frames[1][::-1][["b", "a"]]),
        "own labels": gx.Intervals(frames[0].add_suffix("_low"), frames[1].add_suffix("_high")),
        "pickled": pickle.loads(pickle.dumps(unchunked)),
        "chunks": [unchunked[:100], unchunked[100:100], unchunked[100:]],
        "dask": gx.Intervals(dask.array.from_array(LOWER, 200), dask.array.from_array(UPPER, 70)),
        "dask frames": gx.Intervals(*(dask.dataframe.from_pandas(f, 3) for f in frames)),
    }


@pytest.mark.parametrize("name", create_containers())
def test_interval_fit_and_scores_agree_across_containers(name):
    table, unchunked = create_containers()[name], gx.Intervals(LOWER, UPPER)
    model, expected = fit_mixture(table), fit_mixture(unchunked)
    assert_same_fit(model, expected)
    assert_allclose(
        np.asarray(model.predict_proba(table)), expected.predict_proba(unchunked), atol=1e-4
    )


@pytest.mark.filterwarnings("ignore:EM had not converged")
def test_interval_fit_agrees_across_large_sources():
    X = sample_truncated(40_000)
    params = {"means_init": MEANS, "algorithm": "em", "max_iter": 5, "support": SUPPORT}
    assert_same_fit(
        fit_mixture(dask.array.from_array(X, 9000), **params), fit_mixture(X, **params), 1e-9
    )
    lower, upper = censor_and_bin(X)
    unchunked = gx.Intervals(lower, upper)
    assert_same_fit(
        fit_mixture([unchunked[:9000], unchunked[9000:]], **params),
        fit_mixture(unchunked, **params),
        1e-9,
    )
    dask_fit = gx.Gaussian.fit(gx.Intervals(dask.array.from_array(lower[:, 0], 9000), upper[:, 0]))
    assert dask_fit.mean == pytest.approx(
        gx.Gaussian.fit(gx.Intervals(lower[:, 0], upper[:, 0])).mean
    )


def test_intervals_support_sklearn_cross_validation():
    model = gx.GaussianMixture(2, covariance_type="diag", random_state=0)
    table = gx.Intervals(LOWER, UPPER)
    first_fold_score = model.fit(table[250:]).score(table[:250])
    assert cross_val_score(model, table, cv=2)[0] == pytest.approx(first_fold_score)


def test_truncated_model_supports_save_warm_start_and_from_distribution(tmp_path):
    X = sample_truncated(800)
    model = fit_mixture(X, support=SUPPORT, warm_start=True)
    gx.save(model, tmp_path / "fit.json")
    loaded = gx.load(tmp_path / "fit.json")
    assert_array_equal(loaded.score_samples(X), model.score_samples(X))
    assert loaded.summary() == model.summary()
    assert_same_fit(loaded.set_params(max_iter=1).fit(X), model)
    rebuilt = gx.GaussianMixture.from_distribution(model.distribution_, support=SUPPORT)
    assert rebuilt.score(X) == pytest.approx(model.lower_bound_)


def test_interval_bootstrap_matches_std_of_independent_fits():
    def sample_intervals(seed):
        x = np.random.default_rng(seed).normal(size=800)
        x = x[x < 1.5]
        return gx.Intervals(np.where(x < -0.5, -np.inf, x), np.maximum(x, -0.5))

    model = gx.GaussianMixture(support=(None, 1.5))
    expected_std = np.std([model.fit(sample_intervals(seed)).means_ for seed in range(200)])
    result = gx.bootstrap(model.fit(sample_intervals(0)), sample_intervals(0), 300, 0)
    assert result.standard_errors.means.item() == pytest.approx(expected_std, rel=0.3)


def test_interval_validation_names_invalid_row_or_argument():
    upper = UPPER.copy()
    upper[307, 1] = -50
    with pytest.raises(ValueError, match="upper=-50, in row 307, column 1"):
        gx.Intervals(LOWER, upper)
    with pytest.raises(ValueError, match=r"partition 1: .* row 107"):
        fit_mixture(gx.Intervals(dask.array.from_array(LOWER, 200), upper))
    with pytest.raises(ValueError, match="lower=inf and upper=inf, in row 1"):
        gx.Intervals([0, np.inf], np.inf)
    with pytest.raises(ValueError, match=r"not \(500, 2\) and \(499, 2\)"):
        gx.Intervals(LOWER, UPPER[1:])
    with pytest.raises(ValueError, match=r"counts .* row 1 has -1"):
        gx.Intervals([0, 1], [1, 2], [3, -1])
    with pytest.raises(ValueError, match="one more edge"):
        gx.Intervals.from_histogram([1, 2], [0, 1])
    X = sample_truncated(800)
    X[307, 0] = 7
    for table in (X, np.array_split(X, 5), dask.array.from_array(X, 100), gx.Intervals(X, X)):
        with pytest.raises(
            ValueError, match=r"from -0\.5 to 6\.5, but X has 7 in row 307, column 0"
        ):
            fit_mixture(table, support=SUPPORT)
    assert fit_mixture(X, np.arange(len(X)) != 307, support=SUPPORT).converged_
    for support in ((1, 0), 3, (0, [1, 2, 3])):
        with pytest.raises(ValueError, match="support must"):
            fit_mixture(X, support=support)


def test_intervals_are_rejected_by_unsupported_operations():
    table = gx.Intervals(LOWER, UPPER)
    for operation in (
        lambda: gx.Gaussian.fit(table),
        lambda: fit_mixture(table, covariance_type="tied"),
        lambda: fit_mixture(UPPER, covariance_type="full", support=(-50, 50)),
        lambda: fit_mixture(UPPER, covariance_type="full").predict(table),
        lambda: gx.select_mixture(table, covariance_types=["VVI", "VVV"]),
    ):
        with pytest.raises(ValueError, match="one column and for diagonal covariances"):
            operation()
    for operation in (gx.StudentT.fit, gx.StudentTMixture().fit, gx.BayesianGaussianMixture().fit):
        with pytest.raises(ValueError, match=r"supported by Gaussian\.fit"):
            operation(table)
    for operation in (
        gx.VonMises.fit,
        gx.MixtureOutlierDetector().fit,
        lambda X: gx.MixtureClassifier().fit(X, np.arange(500) % 2),
        lambda X: gx.MixtureRegressor().fit(X, np.arange(500)),
        TRUE_MIXTURE.logpdf,
    ):
        with pytest.raises(TypeError, match="Intervals are not plain values"):
            operation(table)
    with pytest.raises(ValueError, match="partial_fit does not take"):
        gx.GaussianMixture(covariance_type="diag").partial_fit(table)
    with pytest.raises(ValueError, match="simulates exact values"):
        gx.likelihood_ratio_test(gx.GaussianMixture(covariance_type="diag"), table)
    with pytest.raises(ValueError, match="all chunks or none"):
        fit_mixture([table, UPPER])


def test_from_histogram_treats_weighted_heights_as_counts():
    rng = np.random.default_rng(0)
    values = np.r_[rng.normal(0, 1, 3000), rng.normal(4, 1, 2000)]
    table = gx.Intervals.from_histogram(
        np.histogram(values, 20, weights=rng.uniform(0.9, 1.1, 5000))
    )
    best = gx.select_mixture(table, (1, 2, 3), random_state=0).best
    assert best.n_components == 2
    assert best.bic(table) == best.set_params(weight_type="counts").bic(table)
    # Individually binned rows are not a histogram, so the BIC ignores the scale of their weights.
    binned_rows, weights = gx.Intervals(values // 1, values // 1 + 1), rng.uniform(2, 3, 5000)
    best.set_params(weight_type="auto")
    assert best.bic(binned_rows, weights) == pytest.approx(best.bic(binned_rows, 9 * weights))


def test_from_histogram_gives_same_fit_for_densities_and_counts(rng):
    values = rng.normal(rng.uniform(20, 300), rng.uniform(0.5, 15), 3000)
    edges = np.quantile(values, [0, 0.04, 0.15, 0.5, 0.6, 0.85, 0.97, 1])
    count_fit, density_fit = (
        gx.Gaussian.fit(gx.Intervals.from_histogram(np.histogram(values, edges, density=density)))
        for density in (False, True)
    )
    assert (density_fit.mean, density_fit.var) == pytest.approx(
        (count_fit.mean, count_fit.var), rel=1e-5
    )


def test_truncated_fit_warns_of_ties_on_support_bound():
    values = np.random.default_rng(0).normal(3, 2, 20_000).round()
    assert gx.Gaussian.fit(values[values >= 2], support=(1.5, np.inf)).mean == pytest.approx(
        3, 0.05
    )
    with pytest.warns(gx.DegenerateFitWarning, match="half a step"):
        gx.Gaussian.fit(values[values >= 2], support=(2, np.inf))
    on_bound = np.append(0.7, values[values > 1] + 0.1).astype(np.float32)
    assert np.isfinite(gx.GaussianMixture(support=(0.7, 1e300)).fit(on_bound[:, None]).lower_bound_)


@pytest.mark.parametrize("seed", range(4))
def test_truncated_fit_warns_of_no_maximum_for_exponential_data(seed):
    values = np.random.default_rng(seed).exponential(size=20_000)
    with pytest.warns(gx.DegenerateFitWarning, match="no peak"):
        gx.Gaussian.fit(values, support=(0, np.inf))


def test_histogram_sample_size_is_independent_of_chunking():
    edges = np.linspace(-5, 5, 41)
    table = gx.Intervals.from_histogram(1000.3 * np.diff(stats.norm.cdf(edges)), edges)
    model = gx.GaussianMixture().fit(table)
    assert model.bic([table[:6], table[6:]]) == pytest.approx(model.bic(table))
