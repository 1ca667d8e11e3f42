"""A round trip through skops restores each kind of estimator."""

from pathlib import Path

import pytest

import gaussx as gx

skops_io = pytest.importorskip("skops.io")
NAMES = [
    "bayesian_mixture",
    "classifier",
    "gaussian_mixture",
    "gaussian_mixture_buffering",
    "gaussian_mixture_noise",
    "gaussian_mixture_prior",
    "outlier_detector",
    "regressor",
    "student_t_mixture_streaming",
    "von_mises_mixture_torus",
]


@pytest.mark.parametrize("name", NAMES)
def test_skops_round_trip_is_exact(name, tmp_path):
    original = gx.load(Path(__file__).parent / "format_3" / f"{name}.json")
    data = skops_io.dumps(original)
    restored = skops_io.loads(data, trusted=skops_io.get_untrusted_types(data=data))
    gx.save(original, tmp_path / "expected.json")
    gx.save(restored, tmp_path / "actual.json")
    assert (tmp_path / "actual.json").read_text() == (tmp_path / "expected.json").read_text()
