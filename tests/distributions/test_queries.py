"""Log tails, probabilities, tail means, modes and boundaries, against independent references."""

import itertools
import pickle

import mpmath as mp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import integrate, optimize, special, stats

import gaussx as gx
from gaussx.distributions.torus import VonMisesProduct

INF = np.inf
SEEDS = st.integers(0, 2**32)
HYPOTHESIS_SETTINGS = settings(max_examples=20, deadline=None, derandomize=True)
MIXED = gx.Mixture(
    [0.3, 0.3, 0.3, 0.1],
    [
        gx.Gaussian(-2, std=1),
        gx.StudentT(1, df=3, scale=0.5),
        gx.Gamma(3, rate=1),
        gx.Gaussian(5, std=1e-6),
    ],
)


def create_gaussian(mean, std=1.0):
    return gx.Gaussian(mean, std=std)


def create_equal_mixture(*components):
    return gx.Mixture(np.full(len(components), 1 / len(components)), components)


@mp.workdps(60)
def compute_exact_mass(d, a, b):
    if isinstance(d, gx.Mixture):
        return sum(
            w * compute_exact_mass(component, a, b)
            for w, component in zip(d.weights, d.components, strict=True)
        )
    a, b = mp.mpf(a), mp.mpf(b)
    if isinstance(d, gx.Gamma):
        a, b = max(a, 0) * d.rate, max(b, 0) * d.rate
        if a > d.shape:
            return (mp.gammainc(d.shape, a) - mp.gammainc(d.shape, b)) / mp.gamma(d.shape)
        return (
            (mp.gammainc(d.shape, 0, b) - mp.gammainc(d.shape, 0, a)) / mp.gamma(d.shape)
            if b
            else 0
        )
    if isinstance(d, gx.VonMises):
        a, b = ((x - d.mean) * 2 * mp.pi / d.period for x in (a, b))
        steps = [(b - a) / 4**k for k in range(1, 7)]
        breakpoints = [k * mp.pi for k in range(-4, 5) if a < k * mp.pi < b]
        edges = sorted([a, b, *breakpoints, *(a + s for s in steps), *(b - s for s in steps)])
        max_cosine = max(map(mp.cos, edges))
        with mp.workdps(25):
            area = mp.quad(
                lambda t: mp.exp(d.kappa * (mp.cos(t) - max_cosine)), edges, method="gauss-legendre"
            )
        return area * mp.exp(d.kappa * max_cosine) / (2 * mp.pi * mp.besseli(0, d.kappa))

    def cdf(z):
        if isinstance(d, gx.Gaussian):
            return mp.ncdf(z)
        tail = mp.betainc(d.df / 2, 0.5, 0, d.df / (d.df + z * z), regularized=True) / 2
        return tail if z < 0 else 1 - tail

    a, b = ((x - d.mode) / d.cholesky for x in (a, b))
    return cdf(-a) - cdf(-b) if a > 0 else cdf(b) - cdf(a)


def create_random_mixture(rng, circular):
    def create_component():
        mean, width = rng.uniform(0, 6), np.exp(rng.uniform(-2.5, 0.7))
        if circular:
            return gx.VonMises(mean, width**-2)
        candidates = (
            create_gaussian(mean, width),
            gx.StudentT(mean, df=rng.uniform(1.5, 9), scale=width),
            gx.Gamma(2 + mean**2, scale=width / 4),
        )
        return candidates[rng.integers(3)]

    n_components = rng.integers(2, 6)
    return gx.Mixture(
        rng.dirichlet(np.ones(n_components)), [create_component() for _ in range(n_components)]
    )


@pytest.mark.parametrize(
    ("d", "points"),
    [
        (create_gaussian(1, 2), [-1e5, -80, 0, 20, 1e5]),
        (gx.StudentT(0, df=3, scale=1), [-1e300, -1e97, -1e96, 0.3, 4.5, 4.6, 1e5]),
        (gx.StudentT(0, df=2000, scale=1), [-1e3, -44, -43, 60]),
        (gx.Gamma(3, rate=2), [1e-300, 1e-97, 1e-96, 1, 339, 341, 1e9]),
        (gx.Gamma(0.01, rate=1), [1e-300, 650, 700]),
        (gx.Gamma(2000, rate=1), [10, 780, 830, 4000, 4200]),
        (MIXED, [-1e200, -3, 5, 1e200]),
    ],
)
def test_log_tails_match_mpmath(d, points):
    for x in points:
        if abs(x) > 1e150 and d is MIXED:
            assert d.logsf(abs(x)) == pytest.approx(np.log(0.3) + d.components[1].logsf(abs(x)))
            continue
        below, above = compute_exact_mass(d, -INF, x), compute_exact_mass(d, x, INF)
        for actual, tail, complement in ((d.logcdf(x), below, above), (d.logsf(x), above, below)):
            assert_allclose(
                actual, float(mp.log(tail) if tail < 0.5 else mp.log1p(-complement)), 1e-11, 1e-300
            )
    assert_allclose(d.logcdf([-INF, INF, np.nan]), [-INF, 0, np.nan])
    assert_allclose(d.logsf([-INF, INF, np.nan]), [0, -INF, np.nan])


@pytest.mark.parametrize(
    "d",
    [
        gx.VonMises(10, 2000, 360),
        create_equal_mixture(gx.VonMises(350, 2000, 360), gx.VonMises(30, 900, 360)),
    ],
)
def test_circular_log_tails_match_mpmath(d):
    for offset in (47, 50, 120, 179.9):
        for actual, a, b in (
            (d.logsf(d.mean + offset), offset, 180),
            (d.logcdf(d.mean - offset), -180, -offset),
        ):
            assert_allclose(
                actual, float(mp.log(compute_exact_mass(d, d.mean + a, d.mean + b))), 1e-11
            )


@pytest.mark.parametrize(
    "d",
    [
        create_gaussian(1, 3),
        gx.StudentT(0, df=0.7, scale=2),
        gx.Gamma(0.01, rate=1),
        gx.Gamma(40, rate=1),
        MIXED,
    ],
)
def test_interval_probability_matches_mpmath(d):
    for a, width in itertools.product(
        [-90, -1e-9, 1e-3, 4.9999, 90], [1e-12, 0.01, 0.03, 0.1, 7, INF]
    ):
        assert_allclose(
            d.probability(a, a + width), float(compute_exact_mass(d, a, a + width)), 1e-11
        )
    assert_allclose(d.probability([-INF, 2, INF, np.nan], [INF, 2, INF, 1]), [1, 0, 0, np.nan])
    assert d.probability(np.empty((0, 2)), 1).shape == (0, 2)


@pytest.mark.parametrize("kappa", [0, 3, 300])
def test_arc_probability_wraps_around(kappa):
    d = gx.VonMises(20, kappa, 360)
    for a, b in [(190, 210), (350, 10), (30, 10), (200, 200 + 1e-9), (-700, -690), (100, 100.1)]:
        assert_allclose(
            d.probability(a, b), float(compute_exact_mass(d, a, b + 360 * (b < a))), 1e-11
        )
    assert list(d.probability([0, 5, -INF], [360, 5, INF])) == [1, 0, 1]


@HYPOTHESIS_SETTINGS
@given(SEEDS, st.sampled_from([None, 0.8, 4, 60]))
def test_rectangles_agree_with_quadrature(seed, df):
    rng = np.random.default_rng(seed)
    r, lower = np.tanh(rng.normal(0, 2)), rng.normal(0, 3, 2)
    upper = lower + rng.choice([1e-3, 1, 5, 30], 2)
    shape = [[1, r], [r, 1]]
    d = gx.StudentT([0, 0], df=df, shape=shape) if df else gx.Gaussian([0, 0], cov=shape)

    def compute_integrand(x):
        conditional_scale = np.sqrt((1 - r * r) * ((df + x * x) / (df + 1) if df else 1))
        a, b = (lower[1] - r * x) / conditional_scale, (upper[1] - r * x) / conditional_scale
        bounds = [-b, -a] if a > 0 else [a, b]
        return (
            first_marginal.pdf(x)
            * np.diff(special.stdtr(df + 1, bounds) if df else special.ndtr(bounds))[0]
        )

    first_marginal = d.marginal(0)
    breakpoints = np.clip([lower[1] / r, upper[1] / r, 0], lower[0], upper[0])
    expected = integrate.quad(
        compute_integrand, lower[0], upper[0], points=breakpoints, epsabs=0, epsrel=1e-10, limit=200
    )[0]
    assert_allclose(d.probability(lower, upper), expected, 1e-8, 1e-290)


@pytest.mark.parametrize(("n_columns", "bound"), [(2, 0), (2, 12), (3, 0), (3, 6), (6, 1)])
def test_orthant_probability_matches_quadrature(n_columns, bound):
    d = gx.Gaussian(np.zeros(n_columns), cov=(np.eye(n_columns) + 1) / 2)
    expected = integrate.quad(
        lambda t: stats.norm.pdf(t) * special.ndtr(t - bound * 2**0.5) ** n_columns,
        -10,
        30,
        epsabs=0,
    )[0]
    actual = d.probability(bound, INF)
    assert abs(actual - expected) < (
        1e-8 * expected if n_columns == 2 else min(1e-5, 1e-3 * expected)
    )
    assert actual == d.probability(bound, INF)
    if not bound:
        assert abs(gx.StudentT(d.mean, df=3, shape=d.cov).probability(0, INF) - expected) < 1e-5


@pytest.mark.parametrize("column", range(3))
def test_rectangle_with_nan_bound_has_nan_probability(column):
    upper = np.array([0, 1, INF])
    upper[column] = np.nan
    assert np.isnan(gx.Gaussian(np.zeros(3), cov=np.eye(3) + 1).probability(-INF, upper))


def test_box_probability_accepts_labels_and_singular_columns():
    d = gx.Gaussian([0, 0, 2], cov=[[1, 1, 0], [1, 1, 0], [0, 0, 0]], names=list("abc"))
    upper = pd.Series({"c": 2, "b": 1, "a": 3})
    assert_allclose(d.probability([-1, -2, 0], upper), create_gaussian(0).probability(-1, 1))
    assert_allclose(d.probability([[-1, -2, 2], [np.nan, 0, 0]], 3), [0, np.nan])
    assert d.probability(-INF, INF) == 1


@HYPOTHESIS_SETTINGS
@given(SEEDS, st.floats(0.001, 0.999))
def test_tail_means_agree_with_quadrature(seed, q):
    d = create_random_mixture(np.random.default_rng(seed), circular=False)
    x = d.ppf(q)
    edges = np.union1d(np.linspace(-20, 40, 6001), x)
    nodes, weights = np.polynomial.legendre.leggauss(8)
    t = edges[:-1] + (nodes[:, None] + 1) / 2 * np.diff(edges)
    inner = (weights @ (t * d.pdf(t)) * np.diff(edges) / 2)[edges[1:] <= x].sum()
    below = inner + integrate.quad(lambda t: t * d.pdf(t), -INF, edges[0], epsabs=1e-13)[0]
    assert_allclose(d.tail_mean(q), below / q, 1e-7, 1e-9)
    assert_allclose(d.tail_mean(q, "upper"), (d.mean - below) / (1 - q), 1e-7, 1e-9)


def test_tail_mean_handles_limiting_cases():
    assert_allclose(create_gaussian(1).tail_mean([0, 1, np.nan]), [-INF, 1, np.nan])
    assert_allclose(gx.Gamma(1, rate=1).tail_mean([0, 1e-200]), [0, 5e-201], 1e-11)
    assert gx.StudentT(0, df=1, scale=1).tail_mean(0.9, "upper") == INF
    assert_allclose(
        create_equal_mixture(create_gaussian(0), create_gaussian(100, 1e-30)).tail_mean([0.75]),
        100 / 3,
    )


@HYPOTHESIS_SETTINGS
@given(SEEDS, st.booleans())
def test_modes_and_boundaries_agree_with_a_fine_grid(seed, circular):
    d = create_random_mixture(np.random.default_rng(seed), circular)
    x = np.arange(-1e-4, 2 * np.pi + 1e-4, 1e-4) if circular else np.arange(-5, 25, 2e-4) + 1e-5
    logs, labels = d.logpdf(x), d.responsibilities(x).argmax(axis=1)
    peaks = x[1:-1][(logs[1:-1] > logs[:-2]) & (logs[1:-1] >= logs[2:])]
    assert_allclose(np.sort(d.modes()), peaks, atol=2e-4)
    assert (np.diff(d.logpdf(d.modes())) <= 0).all()
    # Where the density is zero (only gammas, x < 0), no component is the most probable.
    x, labels = x[logs > -INF], labels[logs > -INF]
    actual = d.boundaries()
    assert_allclose(
        actual[(actual > x[0]) & (actual < x[-1])], x[1:][np.diff(labels) != 0], atol=2e-4
    )


@pytest.mark.parametrize(
    ("half_distance", "expected_count"), [(0.99999, 1), (1, 1), (1.00001, 2), (1e6, 2)]
)
@pytest.mark.parametrize("n_columns", [1, 3])
def test_modes_split_at_two_standard_deviations(half_distance, expected_count, n_columns):
    center = half_distance * np.eye(n_columns)[0]
    assert create_equal_mixture(
        create_gaussian(7 - center), create_gaussian(7 + center)
    ).modes().shape == (expected_count, n_columns)


@pytest.mark.parametrize("width", [1e-6, 1e-12, 3e-16, 1e-30])
def test_modes_include_narrow_component(width):
    assert_allclose(
        create_equal_mixture(create_gaussian(0), create_gaussian(1, width)).modes(),
        [1, 0],
        atol=1e-12,
    )
    assert_allclose(
        create_equal_mixture(create_gaussian([0, 0]), create_gaussian([1, 1], width)).modes(),
        [[1, 1], [0, 0]],
        atol=1e-12,
    )
    assert_allclose(
        create_equal_mixture(gx.VonMises(3, 1), gx.VonMises(1, width**-2)).modes(), [1, 3]
    )
    assert_allclose(
        create_equal_mixture(create_gaussian(0), create_gaussian(1, width)).boundaries(),
        [1, 1],
        atol=10 * width + 1e-15,
    )


@pytest.mark.parametrize("shape", [0.5, 1])
def test_modes_include_gamma_mode_at_zero(shape):
    d = create_equal_mixture(gx.Gamma(shape, rate=1), create_gaussian(50))
    assert_allclose(d.modes(), [0, 50])
    assert 0 in d.boundaries()
    assert_allclose(
        create_equal_mixture(gx.Gamma(shape, rate=1), gx.Gamma(101, rate=1)).modes(), [0, 100]
    )


def test_boundaries_handle_tangent_duplicate_and_extreme_cases():
    assert_allclose(
        create_equal_mixture(
            create_gaussian(-1), create_gaussian(1), create_gaussian(1)
        ).boundaries(),
        [0],
        atol=1e-15,
    )
    roots = np.roots([1.001**2 - 1, 2, -1 - 2 * 1.001**2 * np.log(1.001)])
    assert_allclose(
        create_equal_mixture(create_gaussian(0), create_gaussian(1, 1.001)).boundaries(),
        np.sort(roots),
        1e-10,
    )
    for excess, expected_count in ((1e-8, 2), (-1e-8, 0)):
        # The two weighted densities are tangent at x = 4 / 3.
        odds = 0.5 * np.exp(-1 / 6 + excess)
        d = gx.Mixture(
            np.array([1, odds]) / (1 + odds), [create_gaussian(0, 2), create_gaussian(1)]
        )
        assert len(d.boundaries()) == expected_count
    assert_allclose(
        create_equal_mixture(gx.VonMises(3, 2, 24), gx.VonMises(23, 2, 24)).boundaries(), [1, 13]
    )
    assert (
        create_gaussian(0).boundaries().size
        == create_equal_mixture(create_gaussian(0)).boundaries().size
        == 0
    )


def test_modes_can_outnumber_components():
    assert (
        len(
            create_equal_mixture(
                create_gaussian([0, 3], [3, 0.3]), create_gaussian([3, 0], [0.3, 3])
            ).modes()
        )
        == 3
    )
    corners = np.array([[np.cos(t), np.sin(t)] for t in np.arange(3) * 2 * np.pi / 3])
    assert (
        len(create_equal_mixture(*(create_gaussian(corner, 0.72) for corner in corners)).modes())
        == 4
    )


@settings(HYPOTHESIS_SETTINGS, max_examples=9)
@given(SEEDS, st.booleans())
def test_modes_agree_with_direct_optimization(seed, circular):
    rng = np.random.default_rng(seed)

    def create_component():
        mean, root = rng.uniform(0, 5, 2), rng.normal(size=(2, 2))
        if circular:
            return VonMisesProduct(mean, rng.uniform(0.3, 9, 2), [6, 8])
        return gx.StudentT(mean, df=rng.choice([3, INF]), shape=root @ root.T + 0.02 * np.eye(2))

    d = create_equal_mixture(*(create_component() for _ in range(4)))
    modes = d.modes()
    for index, start in enumerate([*modes, *d.sample(8, rng)]):
        peak = optimize.minimize(lambda x: -d.logpdf(x), start, tol=1e-7).x
        offsets = (modes - peak + [3, 4]) % [6, 8] - [3, 4] if circular else modes - peak
        distances = np.abs(offsets).max(axis=1)
        assert distances.min() < 1e-4
        assert index >= len(modes) or distances.argmin() == index


def test_corr_matches_known_values():
    g = gx.Gaussian([0, 0], cov=[[4, 1], [1, 1]])
    assert_allclose(g.corr, [[1, 0.5], [0.5, 1]])
    assert_allclose(
        create_equal_mixture(create_gaussian([-1, -1]), create_gaussian([1, 1])).corr, g.corr
    )
    assert np.isnan(gx.StudentT([0, 0], df=2, scale=1).corr).all()
    assert create_gaussian(0).corr == MIXED.corr == 1


def test_von_mises_product_supports_per_column_periods(tmp_path):
    d = create_equal_mixture(
        VonMisesProduct([350, 23], [4, 2], [360, 24]), VonMisesProduct([90, 9], [4, 9], [360, 24])
    )
    assert d.marginal(1).components[0].period == d.marginal([1]).components[0].period == 24
    assert_allclose(d.probability([0, 22], [360, 2]), d.marginal(1).probability(22, 2))
    gx.save(d, tmp_path / "d")
    assert d == pickle.loads(pickle.dumps(d)) == gx.load(tmp_path / "d")
    with pytest.raises(ValueError, match="period"):
        create_equal_mixture(d.components[0], VonMisesProduct([0, 0], [1, 1], 360))


def test_queries_reject_invalid_arguments():
    with pytest.raises(ValueError, match="must not exceed"):
        MIXED.probability(1, 0)
    with pytest.raises(ValueError, match="finite bounds"):
        gx.VonMises(0, 1).probability(-INF, 0)
    with pytest.raises(TypeError, match="no tails"):
        gx.VonMises(0, 1).tail_mean(0.1)
    with pytest.raises(ValueError, match="marginal"):
        create_equal_mixture(create_gaussian([0, 0])).boundaries()


def test_ellipsoid_with_huge_df_matches_gaussian():
    radii = gx.StudentT([0, 0], df=1e300, scale=1).ellipsoid().radii
    assert_allclose(radii, create_gaussian([0, 0]).ellipsoid().radii)


def test_von_mises_fit_aligns_weights_by_index():
    x, weights = pd.Series([0.1, 0.5, 2.0], list("abc")), pd.Series([1, 2, 7], list("abc"))
    assert gx.VonMises.fit(x, sample_weight=weights[::-1]) == gx.VonMises.fit(
        x, sample_weight=weights
    )


def test_contours_of_angles_show_one_period():
    pyplot = pytest.importorskip("matplotlib.pyplot")
    d = VonMisesProduct([350, 23], [4, 2], [360, 24])
    ax = gx.plot.contours(d, [[361, -1], [5, 23]])
    assert (ax.get_xlim(), ax.get_ylim()) == ((0, 360), (-12, 12))
    assert_allclose(ax.collections[0].get_offsets(), [[1, -1], [5, -1]])
    pyplot.close(ax.figure)


def test_histogram_accepts_indexed_weights_and_non_string_labels():
    pyplot = pytest.importorskip("matplotlib.pyplot")
    X, weights = pd.DataFrame({2020: [0.5, 1.5]}, list("ab")), pd.Series({"b": 3, "a": 1})
    ax = gx.plot.histogram(gx.Gaussian.fit(X), X, sample_weight=weights, bins=2)
    assert_allclose(ax.patches[0].get_data().values, [0.5, 1.5])
    assert ax.get_xlabel() == "2020"
    pyplot.close(ax.figure)


@pytest.mark.parametrize(("df", "bound"), [(0.8, 1), (4, 1e4), (1e300, 1)])
@pytest.mark.parametrize("n_columns", [3, 4])
def test_student_boxes_agree_with_rectangles(df, bound, n_columns):
    d = gx.StudentT(np.zeros(n_columns), df=df, shape=(np.eye(n_columns) + 1) / 2)
    expected = d.marginal([0, 1]).probability(bound, INF)
    intervals = itertools.product([(-INF, bound), (bound, INF)], repeat=n_columns - 2)
    boxes = np.array([[(bound, INF), (bound, INF), *rest] for rest in intervals])
    masses = d.probability(boxes[..., 0], boxes[..., 1])
    assert abs(masses.sum() - expected) < np.minimum(1e-5, 1e-3 * masses).sum()
