import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

import gaussx as gx

MATRIX = np.array([[1.0, 0.3], [0.3, 0.5]])
ROWS = np.random.default_rng(0).normal(size=(12, 2)) @ MATRIX + [0.5, -0.2]
VALUES = ROWS[:, 0].copy()
PRIOR_MEAN = np.array([0.2, 0.1])
CASES = {
    "mean": (gx.MeanPrior(gx.Gaussian(1, std=2), std=0.7), VALUES),
    "mean vector": (gx.MeanPrior(gx.Gaussian(PRIOR_MEAN, std=[1, 0.4]), cov=MATRIX), ROWS),
    "precision": (gx.PrecisionPrior(gx.Gamma(2, rate=3), mean=0.2), VALUES),
    "precision matrix": (gx.PrecisionPrior(gx.Wishart(4, MATRIX), mean=PRIOR_MEAN), ROWS),
    "normal-gamma": (gx.NormalGamma(1, 0.5, 2, 3), VALUES),
    "normal-wishart": (gx.NormalWishart(PRIOR_MEAN, 2, 4, MATRIX), ROWS),
}
parametrize_cases = pytest.mark.parametrize(("prior", "data"), CASES.values(), ids=CASES)


def as_tuple(parameters):
    return parameters if isinstance(parameters, tuple) else (parameters,)


def compute_log_likelihoods(prior, parameters, data):
    """Return the log-likelihood of `data` for each parameter sample, computed without gaussx."""
    rows = data.reshape(len(data), -1)
    n_columns = rows.shape[1]
    if isinstance(prior, gx.MeanPrior):
        parameters = (*parameters, np.linalg.inv(np.atleast_2d(prior.cov)))
    elif isinstance(prior, gx.PrecisionPrior):
        parameters = (prior.mean, *parameters)
    deviations = rows - np.reshape(parameters[0], (-1, 1, n_columns))
    precisions = np.reshape(parameters[1], (-1, n_columns, n_columns))
    distances = (deviations @ precisions * deviations).sum(axis=(1, 2))
    return (len(rows) * np.linalg.slogdet(precisions / (2 * np.pi))[1] - distances) / 2


def assert_same_posterior(first, second, data, rtol=1e-12):
    assert type(first) is type(second)
    assert_allclose(first.predictive().logpdf(data), second.predictive().logpdf(data), rtol=rtol)


@parametrize_cases
def test_sequential_updates_match_batch_posterior_and_evidence(prior, data):
    posterior, total = prior, 0.0
    for row in data:
        total += posterior.predictive().logpdf(row)
        posterior = posterior.update(row)
    assert_same_posterior(posterior, prior.update(data), data)
    assert prior.log_evidence(data) == pytest.approx(total, rel=1e-12)


@parametrize_cases
def test_update_treats_weights_and_running_moments_as_rows(prior, data):
    counts = np.arange(len(data)) % 3
    repeated = data.repeat(counts, axis=0)
    for arguments in ((data, counts), (gx.RunningGaussian().update(repeated),)):
        assert_same_posterior(prior.update(*arguments), prior.update(repeated), data)
        assert prior.log_evidence(*arguments) == pytest.approx(prior.log_evidence(repeated))


@parametrize_cases
def test_update_without_data_returns_equal_prior(prior, data):
    for arguments in ((data[:0],), (data, 0), (gx.RunningGaussian(),)):
        assert prior.update(*arguments) == prior
        assert prior.log_evidence(*arguments) == 0


@parametrize_cases
def test_posterior_satisfies_bayes_theorem(prior, data):
    points = as_tuple(prior.sample(20, rng=1))
    joint = prior.logpdf(*points) + compute_log_likelihoods(prior, points, data)
    assert_allclose(prior.update(data).logpdf(*points), joint - prior.log_evidence(data), 1e-10)


@parametrize_cases
def test_posterior_and_evidence_agree_with_importance_sampling(prior, data):
    draws, data = as_tuple(prior.sample(200_000, rng=2)), data[:3]
    weights = np.exp(compute_log_likelihoods(prior, draws, data))
    assert np.log(weights.mean()) == pytest.approx(prior.log_evidence(data), abs=0.02)
    for posterior_draws, prior_draws in zip(
        as_tuple(prior.update(data).sample(200_000, 3)), draws, strict=True
    ):
        assert_allclose(
            posterior_draws.mean(0), np.average(prior_draws, 0, weights), rtol=0.02, atol=0.01
        )


def test_normal_gamma_agrees_with_quadrature():
    means, precisions = np.linspace(-6, 7, 1301)[:, None], np.linspace(1e-6, 8, 801)
    density = stats.gamma.pdf(precisions, 2, scale=1 / 3)
    density = density * stats.norm.pdf(means, 1, (0.5 * precisions) ** -0.5)
    for value in VALUES:
        density *= np.sqrt(precisions / (2 * np.pi)) * np.exp(
            -precisions * (value - means) ** 2 / 2
        )
    mean_density = integrate.simpson(density, x=precisions)
    precision_density = integrate.simpson(density, x=means[:, 0], axis=0)
    evidence = integrate.simpson(precision_density, x=precisions)
    prior = gx.NormalGamma(1, 0.5, 2, 3)
    posterior = prior.update(VALUES)
    assert prior.log_evidence(VALUES) == pytest.approx(np.log(evidence), abs=1e-8)
    assert_allclose(posterior.pdf(means, precisions), density / evidence, atol=1e-7)
    assert_allclose(posterior.mean_marginal().pdf(means[:, 0]), mean_density / evidence, atol=1e-7)
    marginal = posterior.precision_marginal()
    assert_allclose(marginal.pdf(precisions), precision_density / evidence, atol=1e-7)


def test_normal_wishart_density_matches_scipy():
    prior, mean, precision = CASES["normal-wishart"][0], [1.0, -1.0], np.array([[2, 1], [1, 3.0]])
    expected = stats.wishart(4, MATRIX).logpdf(precision)
    expected += stats.multivariate_normal(PRIOR_MEAN, np.linalg.inv(2 * precision)).logpdf(mean)
    assert prior.logpdf(mean, precision) == pytest.approx(expected, rel=1e-12)
    assert prior.logpdf(mean, -precision) == -np.inf
    assert np.array_equal(prior.scale, MATRIX)


@parametrize_cases
def test_posterior_mode_maximizes_density(prior, data):
    posterior = prior.update(data)
    mode, draws = as_tuple(posterior.mode), as_tuple(posterior.sample(200, rng=4))
    nearby = [
        mode_value + 1e-3 * (draw - mode_value)
        for mode_value, draw in zip(mode, draws, strict=True)
    ]
    assert (posterior.logpdf(*nearby) < posterior.logpdf(*mode)).all()


@parametrize_cases
def test_credible_intervals_have_equal_tails(prior, data):
    posterior = prior.update(data)
    draws, checks = as_tuple(posterior.sample(50_000, rng=5)), []
    if hasattr(posterior, "mean_interval"):
        checks.append((posterior.mean_interval(0.8), draws[0]))
    if hasattr(posterior, "precision_interval"):
        matrices = draws[-1].reshape(-1, data.ndim, data.ndim)
        checks.append((posterior.precision_interval(0.8), matrices.diagonal(0, 1, 2)))
        checks.append((posterior.variance_interval(0.8), np.linalg.inv(matrices).diagonal(0, 1, 2)))
    assert checks
    for (lower, upper), values in checks:
        assert np.shape(lower) == data.shape[1:]
        assert_allclose([(values < lower).mean(0), (values > upper).mean(0)], 0.1, atol=0.006)


@pytest.mark.parametrize(
    "create_prior",
    [
        lambda mean: gx.MeanPrior(gx.Gaussian(mean, cov=1), cov=MATRIX),
        lambda mean: gx.PrecisionPrior(gx.Wishart(4, MATRIX), mean=mean),
        lambda mean: gx.NormalWishart(mean, 2, 4, inverse_scale=MATRIX),
    ],
)
def test_log_evidence_is_invariant_to_large_offset(create_prior):
    shifted = create_prior(PRIOR_MEAN + 1e8).log_evidence(ROWS + 1e8)
    assert shifted == pytest.approx(create_prior(PRIOR_MEAN).log_evidence(ROWS), abs=1e-6)


@pytest.mark.parametrize("case", ["mean vector", "precision matrix", "normal-wishart"])
def test_update_propagates_and_validates_column_names(case):
    frame = pd.DataFrame(ROWS, columns=["a", "b"])
    posterior = CASES[case][0].update(frame)
    assert posterior.predictive().names == ("a", "b")
    with pytest.raises(ValueError, match="same order"):
        posterior.update(frame[["b", "a"]])


@parametrize_cases
def test_prior_is_immutable_and_rejects_invalid_data(prior, data):
    with pytest.raises(AttributeError, match="immutable"):
        prior.beta = 1
    with pytest.raises(ValueError, match="does not support missing values"):
        prior.update(data * np.nan)
    with pytest.raises(ValueError, match="X must be"):
        prior.update(np.ones((4, 3)))
    with pytest.raises(ValueError, match="3 columns"):
        prior.update(gx.RunningGaussian().update(np.ones((4, 3))))


@pytest.mark.parametrize(
    ("create_prior", "message"),
    [
        (lambda: gx.NormalGamma(0, 0, 1, 1), "beta"),
        (lambda: gx.NormalGamma(0, 1, 1, -1), "rate"),
        (lambda: gx.NormalWishart(PRIOR_MEAN, 1, 1, MATRIX), "df"),
        (lambda: gx.NormalWishart(PRIOR_MEAN, 1, 3, np.eye(3)), "scale must have shape"),
        (lambda: gx.NormalWishart(PRIOR_MEAN, 1, 3, [[1, 2], [2, 1]]), "positive definite"),
        (lambda: gx.NormalWishart(PRIOR_MEAN, 1, 3), "exactly one"),
        (lambda: gx.NormalWishart(PRIOR_MEAN, 1, 3, MATRIX).update(ROWS + 1e12), "too far"),
        (lambda: gx.PrecisionPrior(gx.Gamma(1, rate=1), mean=PRIOR_MEAN), "mean must be a number"),
        (lambda: gx.PrecisionPrior(gx.Gaussian(0, cov=1), mean=0), "Gamma or a Wishart"),
        (lambda: gx.MeanPrior(0, cov=1), "gaussian"),
        (lambda: gx.NormalGamma(0, 1, 1, 1).mean_interval(95), "probability"),
    ],
)
def test_prior_errors_name_invalid_argument(create_prior, message):
    with pytest.raises((TypeError, ValueError), match=message):
        create_prior()


def test_update_rejects_data_whose_squares_overflow():
    for prior, row in (
        (gx.NormalGamma(0, 1, 2, rate=1), 1e200),
        (gx.NormalWishart([0, 0], 1, 5, np.eye(2)), [1, 1e200]),
        (gx.PrecisionPrior(gx.Wishart(5, np.eye(2)), mean=0), [1e200, 1]),
    ):
        with pytest.raises(ValueError, match="overflow"):
            prior.update(row)
