import json
import pickle

import numpy as np
import pytest
from safetensors.numpy import save_file

from hdsr_core import StorageError
from hdsr_core.serialization import container

HEADER = {"subjects": ["Zoë", 'a "b"', "\ud800"], "b": 0.1, "a": {"gain": float("inf"), "none": None}}
ARRAYS = {
    "strided": np.arange(6, dtype=np.float32).reshape(2, 3).T,
    "scalar": np.array(3),
    "empty": np.zeros((0, 2)),
    "mask": np.array([True, False]),
    "big-endian": np.array([1.5, np.nan], ">f8"),
}


@pytest.fixture
def file(tmp_path):
    container.write_container(tmp_path / "é m.hdsr", "model", HEADER, ARRAYS)
    return tmp_path / "é m.hdsr"


def test_content_round_trips_exactly(file):
    header, arrays = container.read_container(file, "model")
    assert list(header.items()) == list(HEADER.items())
    assert arrays.keys() == ARRAYS.keys()
    for name, array in ARRAYS.items():
        np.testing.assert_array_equal(arrays[name], array.astype(array.dtype.name), strict=True)


def test_equal_content_gives_identical_bytes(file, tmp_path):
    container.write_container(tmp_path / "copy", "model", HEADER, dict(reversed(ARRAYS.items())))
    assert (tmp_path / "copy").read_bytes() == file.read_bytes()


def test_every_truncation_and_bit_flip_is_rejected(file):
    intact = file.read_bytes()
    truncated = [intact[:end] for end in range(len(intact))]
    flipped = [intact[:index] + bytes([intact[index] ^ 1]) + intact[index + 1 :] for index in range(len(intact))]
    for content in [*truncated, *flipped, intact + b"\0"]:
        file.write_bytes(content)
        with pytest.raises(StorageError):
            container.read_container(file, "model")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "not an hdsr model"),
        (json.dumps({"format": container.FORMAT_VERSION + 1}), "newer hdsr"),
        ("[1]", "damaged"),
        ("[" * 100_000, "damaged"),
        ("[" + "[]," * 3_000_000 + "0]", "too large"),
    ],
    ids=["foreign", "newer", "incomplete", "deep", "wide"],
)
def test_other_safetensors_files_are_rejected(file, text, message):
    save_file({"a": np.zeros(1)}, file, metadata=text and {"hdsr": text})
    with pytest.raises(StorageError, match=message):
        container.read_container(file, "model")


@pytest.mark.parametrize("dtype", ["BF16", "F8_E4M3", "F8_E8M0", "F4"])
def test_dtype_that_numpy_lacks_is_rejected(file, dtype):
    envelope = json.dumps({"format": 1, "kind": "model", "checksum": "", "header": {}})
    count = {"BF16": 1, "F4": 4}.get(dtype, 2)
    array = {"dtype": dtype, "shape": [count], "data_offsets": [0, 2]}
    header = json.dumps({"__metadata__": {"hdsr": envelope}, "a": array}).encode()
    file.write_bytes(len(header).to_bytes(8, "little") + header + b"\0\0")
    with pytest.raises(StorageError, match="damaged"):
        container.read_container(file, "model")


def test_error_names_the_actual_file_type(file):
    with pytest.raises(StorageError, match="is a model, not a checkpoint"):
        container.read_container(file, "checkpoint")
    with pytest.raises(StorageError, match="directory"):
        container.read_container(file.parent, "model")
    with pytest.raises(StorageError, match="no such file"):
        container.read_container(file.with_name("other"), "model")
    file.write_bytes(pickle.dumps(HEADER))
    with pytest.raises(StorageError, match="not an hdsr model"):
        container.read_container(file, "model")


def test_file_above_the_size_limit_is_not_written(file, monkeypatch):
    before = file.read_bytes()
    monkeypatch.setattr(container, "MAX_FILE_BYTES", 5000)
    with pytest.raises(StorageError, match="too large"):
        container.write_container(file, "model", {}, {"a": np.zeros(1000)})
    assert file.read_bytes() == before


def test_header_holds_a_million_names(file):
    header = {"subjects": [f"hospital-a/patient-{i:012}" for i in range(10**6)]}
    container.write_container(file, "model", header, {})
    assert container.read_container(file, "model") == (header, {})
