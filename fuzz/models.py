"""Fuzzes model files with a valid checksum. A file that loads must also generate and forecast.

The first line selects a model. Each further line is "KEY_PATH JSON", which sets a header entry, or "ARRAY JSON", which
fills an array with a number, resizes it to a shape or converts it to a dtype. The value null deletes an array.
"""

import contextlib
import copy
import json
import math

import numpy as np
import pandas as pd

import hdsr_core
from hdsr_core.serialization import container

_rng = np.random.default_rng(0)
_FRAME = pd.DataFrame({"id": np.repeat(["a", "b"], 40), "time": pd.date_range("2020", periods=80, freq="h", tz="UTC")})
_DATA = hdsr_core.read(_FRAME.assign(x=_rng.normal(size=80), y=_rng.normal(size=80)), inputs="time-of-day")


def _serialize_model(dynamics, **settings):
    """Fit and save a model, and return the header and arrays of its file."""
    model = hdsr_core.build(trainer={"dynamics": dynamics, "updates": 2}, **settings)
    model.fit(_DATA, check=False, progress=False).save("model.hdsr")
    hdsr_core.load("model.hdsr")  # the unmodified file must load, or fuzzing would test only its rejection
    return container.read_container("model.hdsr", "model")


def _iterate_entries(entry, prefix=""):
    """Yield the dotted key path and the value of every nested entry."""
    for key, value in entry.items():
        yield prefix + key, value
        if isinstance(value, dict):
            yield from _iterate_entries(value, f"{prefix}{key}.")


_MODELS = [
    _serialize_model("stochastic", model={"hidden": 4}, preprocess={"season": 4}),
    _serialize_model(
        "deterministic", model={"hidden": 4}, hier="outer", obs="linear", drift=True, preprocess={"stride": 2}
    ),
]
_HEADER_VALUES = {key_path: value for key_path, value in _iterate_entries(_MODELS[0][0]) if not isinstance(value, dict)}
SEEDS = [
    f"{k}\n{key_path} {json.dumps(value)}"
    for key_path, value in _HEADER_VALUES.items()
    if "asked" not in key_path
    for k in "01"
]
SEEDS += [f"{k % 2}\n{name} {value}" for k, name in enumerate(_MODELS[0][1]) for value in ("1", "[2]")]
TOKENS = [
    "null",
    "true",
    "NaN",
    "Infinity",
    "1e30",
    "1e300",
    "-1",
    "0",
    "4096",
    "[]",
    "{}",
    '""',
    '"int64"',
    '"float64"',
]
TOKENS += ['"counters"', '"numbers"', '"independent"', '"mlp"', '"lstm"', '"identity"']


def _mutate_array(array, mutation):
    """Return `array` resized to a list, converted to a dtype name, or filled with a number."""
    if isinstance(mutation, list):
        return np.resize(array, mutation) if 0 <= math.prod(map(int, mutation)) < 10_000 else array
    if isinstance(mutation, str):
        return (
            array.astype(mutation) if mutation in ("bool", "int8", "int64", "float16", "float32", "float64") else array
        )
    return np.full_like(array, mutation)


def _apply_edit(line, header, arrays):
    """Apply the edit in `line` in key_path, and return whether it named an existing array or header entry."""
    key_path, _, text = line.partition(" ")
    with contextlib.suppress(ValueError, LookupError, TypeError, OverflowError, RecursionError):
        value = json.loads(text)
        *parents, key = key_path.split(".")
        if key_path in arrays:
            array = arrays.pop(key_path)
            arrays |= {} if value is None else {key_path: _mutate_array(array, value)}
            return True
        for parent in parents:
            header = header[parent]
        key_exists = key in header
        header[key] = value
        return key_exists
    return False


def run_input(data: bytes) -> None:
    """Write the edited model file, load it, and call the model's accessors, `generate` and `forecast`."""
    selector, *lines = data.decode(errors="replace").split("\n")
    header, arrays = copy.deepcopy(_MODELS[sum(selector.encode()) % len(_MODELS)])
    if not sum(_apply_edit(line, header, arrays) for line in lines):
        return
    container.write_container("model.hdsr", "model", header, arrays)
    model = hdsr_core.load("model.hdsr")
    model.summary(), model.features, model.diagnostics, model.history
    model.generate(3).to_frame()
    model.forecast(_DATA, 1)
