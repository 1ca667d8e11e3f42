"""Convert Python values to and from JSON. Other types become objects with a "type" key."""

import math
from typing import Any

import numpy as np

from gaussx._core.arrays import Reals
from gaussx._core.memory import require_memory
from gaussx._core.simd import Moments, compress_scatters
from gaussx._data.tables import is_all_finite
from gaussx._storage.labels import LABELS, get_label_type, join_label
from gaussx._storage.schema import NAMES, TYPES, get_state, restore_object

_COLLECTIONS: dict[str, Any] = {"tuple": tuple, "set": set, "frozenset": frozenset}
_BIT_GENERATORS = ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")
_BYTES_ENCODING = "latin-1"
"""This encoding has a character for every byte."""
_MAX_SEED_POOL_SIZE = 1024
"""Mixing a SeedSequence takes time that is quadratic in its pool, which is usually 4 words."""
_MAX_RANGE_LENGTH = 1000
"""A longer range is written as a list, so that a few bytes cannot stand for many items."""
_MAX_EMPTY_AXIS = 100_000
"""The columns of an array without rows, whose number no items in the file confirm."""
_MAX_TEXT_PADDING = 1000
"""An array of text pads each item to the longest. This bounds the factor by which it grows."""


def encode(value: Any) -> Any:
    if isinstance(value, np.generic) and value.dtype.kind not in "mM":
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {"type": "float", "value": str(value)}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    name = NAMES.get(type(value), type(value).__name__)
    if type(value) in NAMES:
        state = get_state(value)
        if isinstance(value, Moments):
            state["scatters"] = compress_scatters(value)
        return {"type": name, **{key: encode(item) for key, item in state.items()}}
    if isinstance(value, list):
        return [encode(item) for item in value]
    if isinstance(value, tuple):
        return {"type": "tuple", "items": encode(list(value))}
    if name in _COLLECTIONS:
        return {"type": name, "items": encode(sorted(value))}
    if isinstance(value, range):
        if len(value) > _MAX_RANGE_LENGTH:
            return list(value)
        return {"type": "range", "items": [value.start, value.stop, value.step]}
    if isinstance(value, dict):
        return {"type": "dict", "items": [encode(list(pair)) for pair in value.items()]}
    if isinstance(value, np.random.Generator):
        return {"type": "Generator", "state": encode(dict(value.bit_generator.state))}
    if isinstance(value, np.random.RandomState):
        return {"type": "RandomState", "state": encode(value.get_state(legacy=False))}
    if isinstance(value, np.random.SeedSequence):
        return {"type": "SeedSequence", "state": encode(value.state)}
    if label_type_name := get_label_type(value):
        return {"type": label_type_name, "items": encode(LABELS[label_type_name].split(value))}
    if hasattr(value, "__array__"):
        return _encode_array(np.asarray(value))
    raise TypeError(f"Cannot save a value of type {name}: {value!r}.")


def _encode_array(array: Reals) -> dict[str, Any]:
    kind, flat = array.dtype.kind, array.ravel()
    if kind in "mM":
        items = flat.astype(np.int64).tolist()
    elif kind == "S":
        items = [item.decode(_BYTES_ENCODING) for item in flat.tolist()]
    elif kind in "biuUT" or (kind == "f" and is_all_finite(flat)):
        items = flat.tolist()
    else:
        items = encode(flat.tolist())
    # Omit the width of string dtypes, so that a file cannot request more memory than its items use.
    dtype = kind if kind in "OSUT" else array.dtype.name
    return {"type": "array", "dtype": dtype, "shape": list(array.shape), "items": items}


def _decode_array(node: dict[str, Any]) -> Reals:
    dtype, shape, items = np.dtype(node["dtype"]), node["shape"], node["items"]
    if dtype.kind not in "biufmMOSUT" or dtype.itemsize > 16:
        raise ValueError(f"an array has the dtype {node['dtype']!r}.")
    if not all(isinstance(length, int) and length >= 0 for length in shape) or math.prod(
        shape
    ) != len(items):
        raise ValueError(f"an array of shape {shape} has {len(items)} items.")
    if not items and (shape[0] or max(shape) > _MAX_EMPTY_AXIS):
        raise ValueError(f"an array of shape {shape} has no items.")
    types = set(map(type, items))
    if dtype.kind != "O" and not types <= (
        {str} if dtype.kind in "SUT" else {bool, int, float, dict}
    ):
        type_names = sorted(kind.__name__ for kind in types)
        raise ValueError(f"an array of {dtype} has items of the types {type_names}.")
    if dtype.kind in "SU" and items:
        lengths = [len(item) + 1 for item in items]
        if max(lengths) * len(items) > _MAX_TEXT_PADDING * sum(lengths):
            raise ValueError(f"an array of {len(items)} strings has one of {max(lengths)} bytes.")
    if dtype.kind == "S":
        items = [item.encode(_BYTES_ENCODING) for item in items]
    if dtype.kind == "O":
        return np.fromiter(decode(items), object, len(items)).reshape(shape)
    return np.array(decode(items) if dict in types else items, dtype).reshape(shape)


def _decode_generator(name: str, state: Any) -> Any:
    if state["bit_generator"] not in _BIT_GENERATORS:
        raise ValueError(f"there is no bit generator {state['bit_generator']!r}.")
    # NumPy does not validate these indices, and would read outside its buffers.
    if not 0 <= state["state"].get("pos", 0) <= 624 or not 0 <= state.get("buffer_pos", 0) <= 4:
        raise ValueError("a random generator's pos or buffer_pos is out of range.")
    bit_generator = getattr(np.random, state["bit_generator"])()
    if name == "Generator":
        bit_generator.state = state
        return np.random.Generator(bit_generator)
    random_state = np.random.RandomState(bit_generator)
    random_state.set_state(state)
    return random_state


def decode(node: Any) -> Any:
    if isinstance(node, list):
        return [decode(item) for item in node]
    if not isinstance(node, dict):
        return node
    name = node["type"]
    if name == "array":
        return _decode_array(node)
    fields = {key: decode(item) for key, item in node.items() if key != "type"}
    if name == "Moments" and np.ndim(fields["scatters"]) == 3:
        # One saved scatter may stand for those of all components.
        n_values = np.size(fields["weights"]) * fields["scatters"][0].size
        require_memory(2 * n_values, "Loading the scatters", "Is it the right file?")
    if name in TYPES:
        return restore_object(TYPES[name], fields)
    if name in _COLLECTIONS:
        return _COLLECTIONS[name](fields["items"])
    if name in LABELS:
        return join_label(name, fields["items"])
    match name:
        case "float":
            return float(fields["value"])
        case "range":
            if (items := range(*fields["items"]))[_MAX_RANGE_LENGTH:]:
                raise ValueError(f"{items} has more than {_MAX_RANGE_LENGTH} items.")
            return items
        case "dict":
            return dict(fields["items"])
        case "Generator" | "RandomState":
            return _decode_generator(name, fields["state"])
        case "SeedSequence":
            if fields["state"]["pool_size"] > _MAX_SEED_POOL_SIZE:
                raise ValueError(f"a SeedSequence's pool_size exceeds {_MAX_SEED_POOL_SIZE}.")
            return np.random.SeedSequence(**fields["state"])
    raise ValueError(f"there is no type {name!r}.")
