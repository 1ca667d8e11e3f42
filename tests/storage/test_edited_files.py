"""A small edited file must not make `load` allocate much, nor give a stream that hangs."""

import json
import tracemalloc
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

import gaussx as gx

FILES = sorted(set((Path(__file__).parent / "format_3").glob("*_*.json")))
# One byte per item would exceed the limit on peak memory.
ITEM_COUNT = 2**23
LONG_RANGE = {"type": "range", "items": [ITEM_COUNT, -ITEM_COUNT, -2]}
EMPTY_ARRAY = {"type": "array", "dtype": "float64", "items": []}
REPLACEMENTS = [
    LONG_RANGE,
    {"type": "tuple", "items": LONG_RANGE},
    EMPTY_ARRAY | {"shape": [ITEM_COUNT, 0]},
    EMPTY_ARRAY | {"shape": [0, ITEM_COUNT]},
    {"type": "array", "dtype": "U", "shape": [3001], "items": ["a" * 3000] + [""] * 3000},
    ITEM_COUNT,
]


def list_fields(node):
    """Return each (dict, key) of a document, except those within an array."""
    if isinstance(node, list):
        return [field for item in node for field in list_fields(item)]
    if not isinstance(node, dict) or node.get("type") == "array":
        return []
    return [(node, key) for key in node if key != "type"] + list_fields(list(node.values()))


@pytest.mark.parametrize("seed", range(60))
def test_load_of_edited_file_allocates_little(seed, tmp_path):
    rng = np.random.default_rng(seed)
    source = FILES[rng.integers(len(FILES))]
    gx.load(source)
    document = json.loads(source.read_text())
    fields = list_fields(document["object"])
    node, key = fields[rng.integers(len(fields))]
    node[key] = REPLACEMENTS[seed % len(REPLACEMENTS)]
    (path := tmp_path / "edited.json").write_text(json.dumps(document))
    tracemalloc.start()
    with suppress(ValueError):
        gx.load(path)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 5e6


@pytest.mark.parametrize("value", ["nan", "inf", "0"])
@pytest.mark.parametrize("field", ["weight", "first_weight", "weight_factor"])
def test_load_rejects_invalid_stream_weights(field, value, tmp_path):
    gx.save(gx.GaussianMixture().fit(gx.datasets.faithful()), path := tmp_path / "model.json")
    document = json.loads(path.read_text())
    document["object"]["stream"][field] = {"type": "float", "value": value}
    path.write_text(json.dumps(document))
    with pytest.raises(ValueError, match=f"{field} must be positive and finite"):
        gx.load(path)


def test_stream_advances_if_its_memory_is_below_rounding_error():
    X = gx.datasets.faithful()
    model = gx.GaussianMixture(halflife=100).fit(X)
    with pytest.warns(gx.DegenerateFitWarning):
        model.partial_fit(X[:3], sample_weight=[1e20, 1, 1])
    assert np.isfinite(model.means_).all()


def test_long_range_is_saved_as_a_list(tmp_path):
    gx.save(gx.GaussianMixture(2000, weights_init=range(2000)), path := tmp_path / "model.json")
    assert gx.load(path).weights_init == list(range(2000))


def test_student_t_stream_with_overflowing_df_score_raises(tmp_path):
    document = json.loads((FILES[0].parent / "sequential_student_t.json").read_text())
    document["object"]["df"] = 1e-300
    (path := tmp_path / "edited.json").write_text(json.dumps(document))
    with pytest.raises(ValueError, match="overflow"):
        gx.load(path).update(np.ones((20, 2)))
