"""A batch equals the loop over its members, and SciPy."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import gaussx as gx
from gaussx import Gaussian, GaussianBatch, Mixture, MixtureBatch

FORMS = ["cov", "precision", "cholesky", "std"]


def draw_covariances(shape, n_columns, seed=0):
    roots = np.random.default_rng(seed).normal(size=(*shape, n_columns, n_columns + 3))
    return roots @ roots.swapaxes(-1, -2)


def create_batch(form, mean_shape, cov_shape, n_columns, seed=0):
    """Return a batch, and its broadcast means and covariances."""
    means = np.random.default_rng(seed + 1).normal(size=(*mean_shape, n_columns))
    cov = draw_covariances(cov_shape, n_columns, seed)
    if form == "std":
        cov = cov * np.eye(n_columns)
    forms = {
        "cov": cov,
        "precision": np.linalg.inv(cov),
        "cholesky": np.linalg.cholesky(cov),
        "std": np.sqrt(cov.diagonal(0, -2, -1)),
    }
    shape = (*np.broadcast_shapes(mean_shape, cov_shape), n_columns)
    return (
        GaussianBatch(means, **{form: forms[form]}),
        np.broadcast_to(means, shape),
        np.broadcast_to(cov, (*shape, n_columns)),
    )


def create_mixture_batch(form, n_columns):
    weights = np.random.default_rng(0).dirichlet(np.ones(3), (2, 5))
    weights[0, 0] = 0.4, 0, 0.6
    return MixtureBatch(weights, create_batch(form, (5, 3), (3,), n_columns)[0])


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("mean_shape", "cov_shape", "n_columns"),
    [((9,), (9,), 1), ((17,), (), 3), ((), (3,), 37), ((2, 1, 3), (4, 1), 6), ((3, 2), (3, 1), 4)],
)
def test_gaussian_batch_matches_scipy_and_members(form, mean_shape, cov_shape, n_columns):
    batch, means, cov = create_batch(form, mean_shape, cov_shape, n_columns)
    points = np.random.default_rng(2).normal(size=(2, *means.shape))
    log_densities, distances = batch.logpdf(points), batch.mahalanobis(points)
    assert batch.batch_shape == means.shape[:-1]
    assert_allclose(batch.cov, cov, atol=1e-9)
    assert_allclose(batch.var, cov.diagonal(0, -2, -1))
    assert_allclose(batch.pdf(points), np.exp(log_densities))
    for index in np.ndindex(batch.batch_shape):
        expected, key = stats.multivariate_normal(means[index], cov[index]), (slice(None), *index)
        assert_allclose(log_densities[key], expected.logpdf(points[key]), rtol=1e-10)
        assert_allclose(distances[key], batch[index].mahalanobis(points[key]), rtol=1e-11)
        assert batch.entropy()[index] == pytest.approx(expected.entropy(), rel=1e-10)


@pytest.mark.parametrize("form", ["cov", "std"])
@pytest.mark.parametrize("cov_shape", [(), (4, 1), (4, 5)])
@pytest.mark.parametrize(
    "key",
    [1, np.s_[:, -1], np.s_[..., 1:3], np.s_[None, ::2], [3, 3, 0], np.eye(4, 5) > 0, np.s_[:0]],
)
def test_gaussian_batch_is_indexed_like_an_array(form, cov_shape, key):
    batch = create_batch(form, (4, 5), cov_shape, 2)[0]
    assert_allclose(batch[key].logpdf([1, 2]), batch.logpdf([1, 2])[key], rtol=1e-13)
    assert [type(member) for member in batch[0]] == [Gaussian] * 5
    with pytest.raises(IndexError, match="2-dimensional, but 3"):
        batch[0, 0, 0]


@pytest.mark.parametrize("first_form", ["cov", "std"])
@pytest.mark.parametrize("second_form", ["cov", "std"])
def test_kl_divergence_matches_members(first_form, second_form):
    first = create_batch(first_form, (3, 1), (3, 1), 5)[0]
    second = create_batch(second_form, (4,), (4,), 5, seed=5)[0]
    expected = [[p.kl_divergence(q) for q in second] for p in first[:, 0]]
    assert_allclose(first.kl_divergence(second), expected, rtol=1e-12)
    assert_allclose(first.kl_divergence(second[2])[:, 0], np.array(expected)[:, 2], rtol=1e-12)
    assert_array_equal(first.kl_divergence(first), 0)


@pytest.mark.parametrize("form", ["cov", "std"])
def test_mixture_batch_matches_members(form):
    batch = create_mixture_batch(form, 2)
    points = np.random.default_rng(1).normal(size=(2, 5, 2))
    entropies = batch.entropy(4000)
    for index in np.ndindex(2, 5):
        member = batch[index]
        assert isinstance(member, Mixture)
        for name in "mean", "var", "std", "cov":
            assert_allclose(getattr(batch, name)[index], getattr(member, name), rtol=1e-12)
        for name in "logpdf", "responsibilities":
            expected = getattr(member, name)(points[index])
            assert_allclose(getattr(batch, name)(points)[index], expected, rtol=1e-12)
        expected = [component.mahalanobis(points[index]) for component in member.components]
        assert_allclose(batch.mahalanobis(points)[index], expected)
        assert entropies[index] == pytest.approx(member.entropy(), abs=2 * np.log(3) / 4000**0.5)
    assert_allclose(batch[:, 1:].logpdf([0, 1]), batch.logpdf([0, 1])[:, 1:])


@pytest.mark.parametrize(
    "batch", [create_batch("cov", (2, 5), (5,), 1)[0], create_mixture_batch("std", 1)]
)
def test_tails_and_quantiles_match_members(batch):
    q = np.random.default_rng(0).random((3, 2, 5))
    q[0, 0] = 0, 1e-200, 0.5, 1, np.nan
    quantiles = batch.ppf(q)
    assert_allclose(batch.cdf(quantiles), q, rtol=1e-10)
    assert_allclose(batch.sf(quantiles), 1 - q, rtol=1e-10)
    for i, j in np.ndindex(2, 5):
        assert_allclose(quantiles[:, i, j], batch[i, j].ppf(q[:, i, j]), rtol=1e-10)
    assert batch.ppf(0.3).shape == batch.cdf(0).shape == (2, 5)


@pytest.mark.parametrize(
    "batch",
    [
        create_batch("cov", (2, 3), (2, 1), 3)[0],
        create_batch("std", (4,), (4,), 3)[0],
        create_mixture_batch("cov", 2),
    ],
)
class TestBatchContract:
    def test_sample_has_member_moments(self, batch):
        deviations = batch.sample(20_000, rng=0) - batch.mean
        products = deviations[..., None] * deviations[..., None, :]
        for values, expected in (deviations, 0), (products, batch.cov):
            assert np.all(np.abs(values.mean(axis=0) - expected) < 5.5 * stats.sem(values))
        assert batch.logpdf(batch.sample(0)).shape == (0, *batch.batch_shape)

    def test_logpdf_of_nan_and_infinite_points(self, batch):
        for value, expected in (np.nan, np.nan), (np.inf, -np.inf), (1e200, -np.inf):
            assert_array_equal(batch.logpdf(np.full(batch.event_shape, value)), expected)

    def test_batch_is_immutable(self, batch):
        with pytest.raises(AttributeError, match="immutable"):
            batch.mean = 0
        exposed = [getattr(batch, name) for name in dir(batch) if not name.startswith("_")]
        assert not any(value.flags.writeable for value in exposed if isinstance(value, np.ndarray))

    def test_save_and_pickle_round_trip_exactly(self, batch, tmp_path):
        gx.save(batch, tmp_path / "batch.json")
        points = batch.sample(3, rng=0)
        for restored in gx.load(tmp_path / "batch.json"), pickle.loads(pickle.dumps(batch)):
            assert restored == batch != batch[1:]
            assert hash(restored) == hash(batch)
            assert_array_equal(restored.logpdf(points), batch.logpdf(points))


def test_gaussian_batch_is_independent_of_threads_dtype_and_later_changes():
    cov = draw_covariances((3001,), 5).astype(np.float32)
    means, results = np.zeros((3001, 5)), []
    for n_threads, matrices in (1, cov), (3, np.asfortranarray(cov, np.float64)):
        with gx.threads(n_threads):
            batch = GaussianBatch(means, cov=matrices)
            matrices += 1
            results.append(batch.logpdf(np.ones(5)))
    assert_array_equal(*results)


@pytest.mark.parametrize("scale", [1e-120, 1e120])
def test_gaussian_batch_is_independent_of_units(scale):
    cov, units = draw_covariances((3,), 3), np.array([scale, 1, 1 / scale])
    scaled = GaussianBatch(np.zeros(3), cov=cov * units * units[:, None])
    assert_allclose(scaled.logpdf(units), GaussianBatch(np.zeros(3), cov=cov).logpdf(np.ones(3)))


@pytest.mark.parametrize(
    ("form", "matrix", "message"),
    [
        ("cov", [[1, 2], [2, 1]], "is not positive definite"),
        ("cov", [[1, 1], [1, 1]], "is singular: column 1 is a linear function of column 0"),
        ("cov", [[1, 0.5], [0, 1]], "is not symmetric"),
        ("cov", [[1, np.nan], [0, 1]], "must be finite"),
        ("cov", [[np.inf, 0], [0, 1]], "must be finite"),
        ("precision", [[1, 0], [0, -1]], "is negative: it must be positive for column 1"),
        ("cholesky", [[1, 1], [0, 1]], "must be lower triangular"),
        ("cholesky", [[1, 0], [np.inf, 1]], "must be finite"),
        ("cholesky", [[1, 0], [1, 0]], "is singular"),
    ],
)
def test_invalid_matrix_error_names_first_index(form, matrix, message):
    matrices = np.tile(np.eye(2), (3, 7, 1, 1))
    matrices[1, 4] = matrices[2, 0] = matrix
    with pytest.raises(ValueError, match=rf"{form}\[1, 4\] {message}"):
        GaussianBatch([0, 0], **{form: matrices})


BATCH = GaussianBatch(np.zeros((3, 2)), std=1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: GaussianBatch([0, 0], std=[[1, 1], [1, 0]]), r"std\[1, 1\] is 0"),
        (lambda: GaussianBatch([[0], [np.nan]], std=1), r"means\[1, 0\] is nan"),
        (lambda: GaussianBatch(0, std=1), "means must have shape"),
        (lambda: GaussianBatch(BATCH.mean, cov=np.ones((3, 2))), "Use std="),
        (lambda: GaussianBatch(BATCH.mean, std=np.ones((4, 2))), r"\(4,\) for std"),
        (lambda: BATCH.logpdf(np.ones((4, 2))), r"\(4,\) for x"),
        (lambda: BATCH.logpdf([1]), r"x must have shape \(..., 2\)"),
        (lambda: BATCH.cdf(0), "require one column"),
        (lambda: BATCH.kl_divergence(Gaussian([0], std=1)), "other must be"),
        (lambda: MixtureBatch([0.5, 0.5], BATCH), "one length K"),
        (lambda: MixtureBatch([[1, 0, 0], [1, 1, 0]], BATCH), r"weights\[1\] must be"),
        (lambda: MixtureBatch([[1, 0, 0], [1, 1, -1]], BATCH), r"weights\[1\] must be"),
        (lambda: GaussianBatch.fit(np.ones((3, 4, 3))), "at least 4 rows"),
        (lambda: GaussianBatch.fit(np.ones(3)), "X must have shape"),
    ],
)
def test_invalid_argument_raises(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize(
    ("n_rows", "options"),
    [(30, {}), (30, {"ddof": 1}), (4, {"shrinkage": "auto"}), (30, {"shrinkage": 5.0})],
)
def test_fit_matches_gaussian_fit(n_rows, options):
    X = create_batch("cov", (3, 4), (3, 4), 5)[0].sample(n_rows, rng=0) + 1e4
    batch = GaussianBatch.fit(X, **options)
    for i, j in np.ndindex(3, 4):
        expected = Gaussian.fit(X[:, i, j], **options)
        assert_allclose(batch.mean[i, j], expected.mean, rtol=1e-14)
        # Gaussian.fit bounds the variances by the data's precision, which moves "auto" slightly.
        assert_allclose(batch.cov[i, j], expected.cov, rtol=1e-4 if n_rows < 5 else 1e-9)


def test_fit_adds_reg_covar_and_names_defective_member():
    X = np.random.default_rng(0).normal(size=(50, 700, 3)).astype(np.float32)
    X[:, 650, 1] = 0.1
    expected = [np.cov(rows.T, ddof=0) + 0.5 * np.eye(3) for rows in X.swapaxes(0, 1)]
    assert_allclose(GaussianBatch.fit(X, reg_covar=0.5).cov, expected, atol=1e-13)
    for shrinkage in 0, 3:
        with pytest.raises(ValueError, match=r"cov\[650\] is singular.* column 1.* reg_covar"):
            GaussianBatch.fit(X, shrinkage=shrinkage)
    X[7, 20, 2] = np.nan
    with pytest.raises(ValueError, match=r"X\[7, 20, 2\] is nan"):
        GaussianBatch.fit(X, reg_covar=1)
