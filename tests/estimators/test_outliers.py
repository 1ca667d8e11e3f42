import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn import datasets
from sklearn.utils import estimator_checks

import gaussx as gx
from tests import real_data

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
TRUE_DISTRIBUTION = gx.Gaussian(
    [0, 10, 0, 5], cov=(np.eye(4) + 1) * np.outer(*[[1, 100, 0.01, 3]] * 2)
)


def fit_detector(X, **params):
    return gx.MixtureOutlierDetector(random_state=0, **params).fit(X)


def test_detector_passes_sklearn_checks():
    estimator_checks.check_estimator(gx.MixtureOutlierDetector())


@pytest.mark.parametrize("name", ["digits", "breast_cancer", "ISLR/College"])
def test_detector_false_positive_rate_matches_contamination(name):
    if "/" in name:
        X = real_data.load_frame(name).select_dtypes("number").to_numpy(float)
    else:
        X = getattr(datasets, f"load_{name}")().data
    folds = np.random.default_rng(0).permutation(len(X)) % 4
    predictions = [
        fit_detector(X[folds != k], contamination=0.03).predict(X[folds == k]) for k in range(4)
    ]
    assert 0.015 < np.mean(np.concatenate(predictions) < 0) < 0.06


@pytest.mark.parametrize("missing_fraction", [0, 0.4])
def test_detector_p_values_match_chi_squared_tail_of_observed_cells(missing_fraction):
    rows = TRUE_DISTRIBUTION.sample(200, rng=1)
    rows[:, 1:][np.random.default_rng(2).random((200, 3)) < missing_fraction] = np.nan
    expected = []
    for row, observed in zip(rows - TRUE_DISTRIBUTION.mean, ~np.isnan(rows), strict=True):
        squared_distance = row[observed] @ np.linalg.solve(
            TRUE_DISTRIBUTION.cov[np.ix_(observed, observed)], row[observed]
        )
        expected.append(stats.chi2.sf(squared_distance, observed.sum()))
    assert_allclose(
        fit_detector(TRUE_DISTRIBUTION.sample(20_000, rng=0)).p_values(rows), expected, atol=0.04
    )


def test_detector_accepts_all_missing_row_and_flags_extreme_cell():
    fitted, rows = fit_detector(TRUE_DISTRIBUTION.sample(500, rng=0)), np.full((3, 4), np.nan)
    rows[1:, 0] = 10, 1e6
    assert fitted.p_values(rows)[0] == pytest.approx(0.5, abs=0.01)
    assert fitted.predict(rows).tolist() == [1, -1, -1]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("outlier_std", [0, 0.05])
def test_detector_flags_small_cluster_of_outliers(seed, outlier_std):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(1000, 4))
    X[500:] += 6
    X[:8] = -8 + outlier_std * rng.normal(size=(8, 4))
    assert (fit_detector(X).predict(X[:8]) == -1).all()


def test_detector_round_trips_through_save_and_load(tmp_path):
    X = gx.datasets.faithful(as_frame=True)
    gx.save(fitted := fit_detector(X), tmp_path / "detector.json")
    loaded = gx.load(tmp_path / "detector.json")
    for rows in (X, X + 0.1):
        assert_array_equal(loaded.decision_function(rows), fitted.decision_function(rows))
        assert_array_equal(loaded.p_values(rows), fitted.p_values(rows))


@pytest.mark.parametrize("contamination", [0, 0.6, "auto"])
def test_detector_rejects_invalid_contamination(contamination):
    with pytest.raises(ValueError, match="contamination"):
        fit_detector(gx.datasets.faithful(), contamination=contamination)


@pytest.mark.parametrize("n_sentinels", [3, 6, 8, 10])
def test_detector_flags_outliers_despite_sentinels_in_training_data(n_sentinels):
    X = gx.datasets.faithful().copy()
    X[:n_sentinels] = -999
    detector = gx.MixtureOutlierDetector(contamination=0.02, random_state=0).fit(X)
    assert detector.predict([[-999, -999], [50, 500], [2, 90], [4.3, 80]]).tolist() == [-1] * 3 + [
        1
    ]
