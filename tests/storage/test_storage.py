import json
import os
import pickle
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import gaussx as gx
from gaussx._core import memory
from tests.storage import examples

# Files that format 1 wrote, with what they computed then. They must never be regenerated.
FORMAT_1 = Path(__file__).with_name("format_1")
EXPECTED = json.loads((FORMAT_1 / "expected.json").read_text())


@pytest.fixture(scope="module")
def objects():
    return examples.build_examples()


@pytest.mark.parametrize("name", EXPECTED)
def test_save_round_trips_exactly_and_streams_resume(name, objects, tmp_path):
    original = objects[name]
    gx.save(original, tmp_path / "first.json")
    loaded, unpickled = gx.load(tmp_path / "first.json"), pickle.loads(pickle.dumps(original))
    assert type(loaded) is type(original)
    assert repr(loaded).split(" at 0x")[0] == repr(original).split(" at 0x")[0]
    gx.save(loaded, tmp_path / "second.json")
    assert (tmp_path / "second.json").read_text() == (tmp_path / "first.json").read_text()
    expected = examples.compute_outputs(original)
    assert_array_equal(examples.compute_outputs(loaded), expected)
    assert_array_equal(examples.compute_outputs(unpickled), expected)


@pytest.mark.parametrize("name", EXPECTED)
def test_load_reads_format_1(name):
    loaded = gx.load(FORMAT_1 / f"{name}.json")
    actual = examples.compute_outputs(loaded)
    assert np.isfinite(actual).all()
    # What partial_fit does next may improve; what the file held may not change.
    n_fixed = len(actual) - 5 * hasattr(loaded, "partial_fit")
    actual, expected = np.ravel(actual[:n_fixed]), np.ravel(EXPECTED[name][:n_fixed])
    # The logarithm of a probability near 1 has only that probability's absolute precision.
    assert_allclose(actual, expected, rtol=1e-9, atol=2 * np.finfo(float).eps)


def test_load_preserves_format_2_weight_factor():
    # Two Gaussians on Old Faithful, with weights of 1 / 1024. It must never be regenerated.
    loaded = gx.load(FORMAT_1.with_name("format_2") / "gaussian_mixture.json")
    assert loaded.score(gx.datasets.faithful()) == pytest.approx(-4.155382, abs=1e-6)
    assert loaded._online_state.weight_factor == 1024
    assert gx.load(FORMAT_1 / "gaussian_mixture.json")._online_state.weight_factor == 1


@pytest.mark.parametrize(
    ("file", "weight"),
    [
        ("format_1/gaussian_mixture.json", 1),
        ("format_1/gaussian_mixture_buffering.json", 1),
        ("format_1/gaussian_mixture_streaming.json", 1),
        ("format_2/gaussian_mixture.json", 1 / 1024),
    ],
)
def test_load_old_format_streams_resume_and_converge(file, weight, tmp_path):
    model, X = gx.load(FORMAT_1.parent / file), gx.datasets.faithful()
    for _ in range(10):
        gx.save(model.partial_fit(X, sample_weight=weight), tmp_path / "model.json")
        model = gx.load(tmp_path / "model.json")
    assert model._online_state.n_rows > 10 * len(X)
    assert model.score(X) * len(X) == pytest.approx(-1130.264, abs=0.1)


@pytest.mark.parametrize("excess", [-1e-11, 0, 2e-14])
@pytest.mark.parametrize(
    "build",
    [
        lambda matrix: gx.Gaussian([0, 0], cov=matrix),
        lambda matrix: gx.StudentT([0, 0], df=3, shape=matrix),
        lambda matrix: gx.Wishart(3, matrix),
        lambda matrix: gx.NormalWishart([0, 0], 1, 3, inverse_scale=matrix),
    ],
)
def test_load_accepts_matrix_definite_within_rounding_error(build, excess, tmp_path):
    path = tmp_path / "barely.json"
    gx.save(build([[1, 1], [1, 1.25]]), path)
    text = path.read_text()
    path.write_text(text.replace("1.25", repr(1 + excess)))
    [matrix] = [value for value in gx.load(path)._get_state().values() if np.ndim(value) == 2]
    assert_allclose(matrix, np.ones((2, 2)), rtol=2e-13)
    path.write_text(text.replace("1.25", "0.999"))
    with pytest.raises(ValueError, match="not positive definite"):
        gx.load(path)


@pytest.mark.parametrize(
    "labels",
    [
        np.array([True, False]),
        np.array([7, -1], np.int8),
        np.array(["ä", "猫"]),
        np.array(["ä", "猫"], np.dtypes.StringDType()),
        np.array([b"x", b"yy"]),
        np.array(["ä".encode(), b"\xff"]),
        np.array(["a", "b"], object),
        np.array(["2020-01-01", "2021-06-01"], "datetime64[D]"),
    ],
)
def test_load_preserves_numpy_class_labels(labels, tmp_path):
    model = gx.MixtureClassifier(1).fit(examples.X, labels[(examples.X[:, 0] > 3).astype(int)])
    gx.save(model, tmp_path / "model.json")
    assert_array_equal(
        gx.load(tmp_path / "model.json").predict(examples.X), model.predict(examples.X), strict=True
    )


def test_save_failure_preserves_existing_file(tmp_path, monkeypatch):
    path = tmp_path / "model.json"
    gx.save(gx.Gaussian(0, std=1), path)

    def raise_disk_full(_):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        gx.save(gx.Gaussian(5, std=1), path)
    assert gx.load(path) == gx.Gaussian(0, std=1)
    assert list(tmp_path.iterdir()) == [path]


def test_save_rejects_invalid_arguments(tmp_path):
    with pytest.raises(TypeError, match="first argument is a str"):
        gx.save("model.json", gx.Gaussian(0, std=1))
    with pytest.raises(FileNotFoundError, match="directory does not exist"):
        gx.save(gx.Gaussian(0, std=1), tmp_path / "absent" / "model.json")


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda text: text[: len(text) // 2], "truncated"),
        (lambda text: "", "truncated"),
        (lambda text: "[" * 100_000, "not JSON"),
        (lambda text: "[1, 2]", "did not write it"),
        (lambda text: text.replace('"version":1', '"version":9'), "version 9.*Upgrade gaussx"),
        (lambda text: text.replace('"GaussianMixture"', '"os.system"'), "no type 'os.system'"),
        (lambda text: text.replace('"shape":[2,2]', '"shape":[99999999,99999999]'), "has 4 items"),
        (lambda text: text.replace('"float64"', '"U99999999"'), "dtype"),
        (lambda text: text.replace('"n_iter":', '"other":'), "lacks 'n_iter'"),
        (lambda text: text.replace('"converged":true', '"converged":"yes"'), "cannot be 'yes'"),
        (lambda text: text.replace('"GaussianMixture"', '"StudentTMixture"'), "inconsistent"),
        (lambda text: text.replace('"items":[0.3', '"items":[0.9'), "sum to 1"),
    ],
)
def test_load_reports_corrupted_file(corrupt, message, tmp_path):
    (tmp_path / "model.json").write_text(corrupt((FORMAT_1 / "gaussian_mixture.json").read_text()))
    with pytest.raises(ValueError, match=message):
        gx.load(tmp_path / "model.json")


def test_load_rejects_oversized_file_before_reading(monkeypatch):
    monkeypatch.setattr(memory, "_get_physical_memory", lambda: 1000)
    with pytest.raises(MemoryError, match="Loading"):
        gx.load(FORMAT_1 / "gaussian_mixture.json")


def iterate_entries(node):
    for key in list(node) if isinstance(node, dict) else range(min(len(node), 3)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from iterate_entries(node[key])


@settings(max_examples=400)
@given(name=st.sampled_from(sorted(EXPECTED)), data=st.data())
def test_load_mutated_value_succeeds_or_raises_value_error(name, data, tmp_path_factory):
    document = json.loads((FORMAT_1 / f"{name}.json").read_text())
    parent, key = data.draw(st.sampled_from(list(iterate_entries(document["object"]))))
    parent[key] = data.draw(st.sampled_from([None, -1, 0, 10**12, 0.5, "text", [], {}, True]))
    path = tmp_path_factory.getbasetemp() / "changed.json"
    path.write_text(json.dumps(document))
    try:
        outcome = type(gx.load(path)).__module__
    except (ValueError, MemoryError) as error:
        outcome = str(error)
    assert outcome.startswith(("gaussx", str(path))) or "memory" in outcome
