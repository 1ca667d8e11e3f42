import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import gaussx as gx

pytestmark = pytest.mark.usefixtures("headless_backend")


def test_uncertainty_stem_height_equals_uncertainty():
    mixture = gx.Mixture([0.5, 0.5], [gx.Gaussian(-1, std=1), gx.Gaussian(1, std=1)])
    x, height = gx.plot.uncertainty(mixture, np.linspace(-3, 3, 9)).collections[1].get_offsets().T
    assert_allclose(height, expit(-2 * abs(x)))


def test_uncertainty_scales_markers_and_merging_marks_suggestion():
    X = gx.datasets.faithful()
    model = gx.GaussianMixture(2, random_state=0).fit(X)
    points = gx.plot.uncertainty(model, X).collections[0]
    most_uncertain = X[model.predict_proba(X).max(axis=1).argmin()]
    assert_allclose(points.get_offsets()[points.get_sizes().argmax()], most_uncertain)
    assert list(gx.merge_components(model, X).plot().lines[1].get_xdata()) == [2]
