"""The Student-t and von Mises mixtures."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import gaussx as gx
from tests import real_data
from tests.synthetic import make_two_blocks

# Directions of 76 turtles after laying, in degrees: Gould's data, set B.3 of N. I. Fisher,
# Statistical Analysis of Circular Data (1993).
TURTLES = np.fromstring(
    "8 9 13 13 14 18 22 27 30 34 38 38 40 44 45 47 48 48 48 48 50 53 56 57 58 58 61 63 64 64 64 "
    "65 65 68 70 73 78 78 78 83 83 88 88 88 90 92 92 93 95 96 98 100 103 106 113 118 138 153 "
    "153 155 204 215 223 226 237 238 243 244 250 251 257 268 285 319 343 350 ",
    sep=" ",
)[:, None]


def test_student_t_mixture_estimates_df_per_component():
    rng = np.random.default_rng(0)
    X = np.r_[
        stats.multivariate_t([0, 0], df=3, seed=rng).rvs(6000), rng.uniform(199, 201, (2000, 2))
    ]
    model = gx.StudentTMixture(2, random_state=0).fit(X)
    assert model.df_[0] == pytest.approx(3, rel=0.1)
    assert model.df_[1] == np.inf
    assert_allclose(model.covariances_[0], gx.StudentT.fit(X[:6000]).shape, atol=1e-5)
    assert_allclose(model.covariances_[1], np.cov(X[6000:].T, bias=True), atol=1e-5)


def test_student_t_means_are_robust_to_extreme_outliers():
    blocks = make_two_blocks(1, 2)
    X = np.vstack([*blocks, np.random.default_rng(0).normal(0, 300, (6, 2))])
    assert_allclose(
        gx.StudentTMixture(2, random_state=0).fit(X).means_, [[0, 0], [12, 12]], atol=0.2
    )


def test_student_t_mixture_supports_fixed_df():
    X = gx.datasets.faithful()
    gaussian = gx.GaussianMixture(2, random_state=0).fit(X)
    limit = gx.StudentTMixture(2, df=np.inf, random_state=0).fit(X)
    assert_allclose(limit.covariances_, gaussian.covariances_, rtol=1e-5)
    assert limit.n_parameters_ == gaussian.n_parameters_
    assert_array_equal(gx.StudentTMixture(2, df=[9, 4], random_state=0).fit(X).df_, [9, 4])
    with pytest.raises(ValueError, match="df must be one positive number"):
        gx.StudentTMixture(2, df=-1).fit(X)


def test_von_mises_mixture_matches_known_estimates_on_turtles():
    radian_model = gx.VonMisesMixture(2, random_state=0).fit(np.radians(TURTLES))
    assert radian_model.lower_bound_ * 76 == pytest.approx(-105.4104, abs=1e-4)
    model = gx.VonMisesMixture(2, period=360, random_state=0).fit(TURTLES)
    assert_allclose(model.weights_, [0.8366, 0.1634], atol=1e-4)
    assert_allclose(model.means_[:, 0], [63.47, 241.20], atol=1e-2)
    assert_allclose(model.kappas_[:, 0], [2.619, 8.447], atol=1e-3)
    assert model.lower_bound_ == pytest.approx(model.score(TURTLES), rel=1e-12)


def test_von_mises_single_component_matches_maximum_likelihood():
    degrees = real_data.load_table("boot/islay")
    model = gx.VonMisesMixture(period=360).fit(degrees)
    assert_allclose(
        [np.radians(model.means_.item()), model.kappas_.item()], [0.31015, 1.63626], atol=1e-5
    )


@pytest.mark.parametrize("std", [10, 1e-5])
def test_von_mises_mixture_fits_cluster_across_wraparound(std):
    noise = np.random.default_rng(0).normal(0, std, (2, 300))
    model = gx.VonMisesMixture(2, period=360, random_state=0).fit(
        np.r_[noise[0] % 360, 150 + noise[1]][:, None]
    )
    expected = gx.VonMises.fit(noise[0], period=360)
    component = model.distribution_.components[model.predict([[0]])[0]]
    assert component.kappa == pytest.approx(expected.kappa, rel=1e-6)
    assert component.mean == pytest.approx(expected.mean % 360)


def test_von_mises_mixture_reports_wrong_period_and_ties():
    with pytest.warns(UserWarning, match="period=360"):
        gx.VonMisesMixture().fit(TURTLES)
    angles = np.r_[np.full(100, 200.0), np.random.default_rng(0).normal(20, 5, 100)][:, None]
    model = gx.VonMisesMixture(2, period=360, random_state=0).fit(angles)
    assert model.means_[1] == pytest.approx(200)
    assert "component 1 in column 0" in model.summary()


def test_von_mises_columns_are_independent_within_component():
    X = np.random.default_rng(0).vonmises([0.1, 3], [4, 20], (500, 2))
    model = gx.VonMisesMixture().fit(X)
    columns = [gx.VonMises.fit(column) for column in X.T]
    assert_allclose(model.score_samples(X), columns[0].logpdf(X[:, 0]) + columns[1].logpdf(X[:, 1]))
    assert_allclose(model.distribution_.std, [column.std for column in columns])


@pytest.mark.filterwarnings("ignore::gaussx.DegenerateFitWarning")
@pytest.mark.parametrize("n_components", [5, 6, 7])
@pytest.mark.parametrize("seed", range(3))
def test_von_mises_fit_is_valid_on_compass_points(n_components, seed):
    points = np.round(np.random.default_rng(seed).vonmises(0, 2, (3000, 1)) * 4 / np.pi) % 8 * 45
    model = gx.VonMisesMixture(n_components, period=360, random_state=seed).fit(points)
    assert model.lower_bound_ == pytest.approx(model.score(points))
