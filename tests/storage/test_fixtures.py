"""Compatibility with files in formats 3 to 5. Never regenerate or edit their directories.

For each fixture, expected.json has:

- "type": the name of the saved object's class.
- "outputs": what the writing version computed from the loaded object, keyed by a path such as
  "means_" or "distribution().logpdf(X)".
- "X": the input for those paths.
- "update": a "method" that continues the estimate, its "argument" and "keywords", and the "outputs"
  afterwards. It is absent if the object cannot be updated, or if that would run a batch fit.
"""

import json
import math
from pathlib import Path

import numpy as np
import pytest

import gaussx as gx
from gaussx._storage.schema import _PUBLIC_TYPES

DIRECTORY = Path(__file__).parent
EXPECTED = {
    f"{directory}/{name}": entry
    for directory in ("format_3", "format_4", "format_5")
    for name, entry in json.loads((DIRECTORY / directory / "expected.json").read_text()).items()
}
# Instruction sets round differently, by several orders of magnitude less than this.
TOLERANCES = {"rel": 1e-9, "abs": 1e-11}


def load_fixture(name):
    return gx.load(DIRECTORY / f"{name}.json")


def convert_to_json(value):
    """Convert arrays to lists, and values that JSON lacks to "type name: value" strings."""
    if isinstance(value, np.ndarray | np.number | np.bool_) and value.dtype.kind not in "mM":
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [convert_to_json(item) for item in value]
    if value is None or isinstance(value, int | str):
        return value
    if isinstance(value, float) and math.isfinite(value):
        return value
    return f"{type(value).__name__}: {value}"


def compute_output(obj, attribute_path, X):
    for segment in attribute_path.split("."):
        name, _, arguments = segment.partition("(")
        obj = getattr(obj, name)
        if arguments:
            obj = obj(np.array(X, float)) if arguments == "X)" else obj()
    return convert_to_json(obj)


def assert_json_close(actual, expected, location):
    """Compare floats within `TOLERANCES`, and keys, lengths and all other values exactly."""
    if isinstance(expected, dict):
        assert actual.keys() == expected.keys(), location
        for key in expected:
            assert_json_close(actual[key], expected[key], f"{location}.{key}")
    elif isinstance(expected, list):
        assert len(actual) == len(expected), location
        for index, item in enumerate(expected):
            assert_json_close(actual[index], item, f"{location}[{index}]")
    elif isinstance(expected, float):
        assert actual == pytest.approx(expected, **TOLERANCES), location
    else:
        assert actual == expected, location


def assert_outputs_close(obj, expected_outputs, X):
    for attribute_path, expected in expected_outputs.items():
        # 0.2.0 reported the target's weight, and not the change that it made.
        if attribute_path != "shrinkage_":
            assert_json_close(compute_output(obj, attribute_path, X), expected, attribute_path)


@pytest.mark.parametrize("name", EXPECTED)
def test_load_reproduces_outputs(name):
    loaded, expected = load_fixture(name), EXPECTED[name]
    assert type(loaded).__name__ == expected["type"]
    assert_outputs_close(loaded, expected["outputs"], expected["X"])


@pytest.mark.parametrize("name", [name for name in EXPECTED if "update" in EXPECTED[name]])
def test_update_after_load_reproduces_outputs(name):
    update = EXPECTED[name]["update"]
    update_method = getattr(load_fixture(name), update["method"])
    updated = update_method(np.array(update["argument"]), **update["keywords"])
    assert_outputs_close(updated, update["outputs"], EXPECTED[name]["X"])


def drop_new_keys(actual, expected):
    """Remove the fields and parameters that later formats added."""
    if not (isinstance(actual, dict) and isinstance(expected, dict)):
        return actual
    if actual["type"] == "dict":
        keys = [key for key, _ in expected["items"]]
        return actual | {"items": [pair for pair in actual["items"] if pair[0] in keys]}
    return {key: drop_new_keys(actual[key], expected[key]) for key in expected}


@pytest.mark.parametrize("name", EXPECTED)
def test_save_after_load_preserves_keys_type_names_and_values(name, tmp_path):
    gx.save(load_fixture(name), tmp_path / "saved.json")
    actual = json.loads((tmp_path / "saved.json").read_text())
    expected = json.loads((DIRECTORY / f"{name}.json").read_text())
    assert name.startswith(f"format_{expected['version']}")
    if expected["version"] == 3 and name.endswith("_tied"):
        # Format 4 writes a tied matrix once.
        assert gx.load(tmp_path / "saved.json").distribution_ == load_fixture(name).distribution_
        del expected["object"]["distribution"]
    assert_json_close(drop_new_keys(actual["object"], expected["object"]), expected["object"], name)


def test_every_fixture_has_expected_outputs():
    paths = [path for path in DIRECTORY.glob("format_[345]/*.json") if path.stem != "expected"]
    assert {f"{path.parent.name}/{path.stem}" for path in paths} == set(EXPECTED)
    assert all(entry["outputs"] for entry in EXPECTED.values())


def test_every_public_type_has_fixture():
    assert set(_PUBLIC_TYPES) <= {entry["type"] for entry in EXPECTED.values()}


def test_format_5_keeps_use_of_labels_and_output_setting():
    X = np.array(EXPECTED["format_5/gaussian_mixture_labels"]["X"], float)
    with pytest.raises(ValueError, match="fitted with labels"):
        gx.bootstrap(load_fixture("format_5/gaussian_mixture_labels"), X)
    assert list(load_fixture("format_5/imputer_pandas").transform(X).columns) == ["x0", "x1"]
