"""Outliers and indicator columns must not make supervised models select too few components."""

import numpy as np
import pytest

import gaussx as gx

CLUSTER_LABELS = np.random.default_rng(0).integers(4, size=800)
X = np.random.default_rng(1).normal(12 * CLUSTER_LABELS)[:, None]


def test_classifier_retains_components_despite_outliers():
    model = gx.MixtureClassifier(random_state=0).fit(
        np.r_[X, [[999], [999]]], np.r_[CLUSTER_LABELS % 2, 0, 1]
    )
    assert model.score(X, CLUSTER_LABELS % 2) == 1


@pytest.mark.filterwarnings("ignore::gaussx.DegenerateFitWarning")
def test_regressor_retains_components_despite_rare_indicator():
    rng = np.random.default_rng(2)
    with_indicator, y = np.c_[X, rng.random(800) < 0.02], rng.normal(10 * (CLUSTER_LABELS % 2))
    assert gx.MixtureRegressor(random_state=0).fit(with_indicator, y).score(with_indicator, y) > 0.9
