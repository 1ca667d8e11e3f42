"""Columns at the rounding error of the others' common scale."""

import numpy as np
import pytest

import gaussx as gx

FITS = [
    gx.Gaussian.fit,
    lambda X: gx.Gaussian.fit(X, shrinkage="auto"),
    lambda X: gx.GaussianMixture(1, covariance_type="diag").fit(X),
    lambda X: gx.MixtureClassifier(1).fit(X, np.arange(len(X)) % 2),
]


@pytest.mark.parametrize("fit", FITS)
@pytest.mark.parametrize("scale", [1e-7, 1e-33])
def test_fit_warns_of_negligible_column(fit, scale):
    X = np.random.default_rng(0).normal(size=(200, 24))
    X[:, 7] *= scale
    with pytest.warns(gx.DegenerateFitWarning, match="in column 7, against about 1e"):
        fit(X)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("fit", FITS)
@pytest.mark.parametrize("scales", [np.geomspace(1e-40, 1e40, 24), [1, 1, 1, 1e-33]])
def test_fit_accepts_columns_with_their_own_units(fit, scales):
    fit(np.random.default_rng(0).normal(size=(200, len(scales))) * scales)
