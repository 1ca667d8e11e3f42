import pickle

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

import gaussx as gx


def test_summary_is_string_with_frame_and_escaped_html():
    X = gx.datasets.faithful(as_frame=True)
    assert_array_equal(X, gx.datasets.faithful())
    summary = gx.GaussianMixture().fit(X.rename(columns={"waiting": "<b>"})).summary(digits=3)
    assert isinstance(summary, str)
    assert "3.49\n" in summary
    assert "<b>" not in summary._repr_html_()
    assert "mean &lt;b&gt;" in summary._repr_html_()
    row = pickle.loads(pickle.dumps(summary)).to_frame().loc[0]
    expected = 272, X.eruptions.mean(), X.corr().iloc[0, 1]
    assert_allclose(row[["size", "mean eruptions", "corr eruptions, <b>"]], expected)


def test_summary_of_large_model_truncates_text_but_not_frame():
    means = np.random.default_rng(0).normal(size=(1000, 384))
    mixture = gx.Mixture([0.001] * 1000, [gx.Gaussian(mean, std=np.ones(384)) for mean in means])
    summary = gx.GaussianMixture.from_distribution(mixture).summary()
    assert len(summary) < 10_000
    assert "std x15" in summary
    assert "std x16" not in summary
    assert_array_equal(summary.to_frame().filter(like="mean"), means)
