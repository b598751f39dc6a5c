"""The container of model files and checkpoints: safetensors, with a JSON header and a checksum.

Its one metadata entry, "hdsr", is the JSON envelope {"format", "kind", "checksum", "header"}. (Safetensors would write
several entries in a random order.) Files are untrusted: nothing in one is executed, and their sizes are checked before
they are parsed. The checksum detects corruption; it does not authenticate the author.
"""

import contextlib
import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from hdsr_core.errors import DataError, OptionError, StorageError
from hdsr_core.utils.filesystem import write_atomically

FORMAT_VERSION = 2
MAX_FILE_BYTES = 8 * 2**30  # reading takes as much memory as the file's size
MAX_HEADER_BYTES = 90 * 2**20  # enough for a million subjects with names of 80 characters
MAX_HEADER_ITEMS = 5_000_000  # each becomes a Python object, far larger than its text
MAX_ARRAY_COUNT = 10_000

FileKind = Literal["model", "checkpoint"]
NamedArrays = dict[str, NDArray[Any]]


def write_container(
    path: str | os.PathLike[str], kind: FileKind, header: Mapping[str, Any], arrays: Mapping[str, ArrayLike]
) -> None:
    """Write a JSON-serializable `header` and numeric `arrays`, atomically. The same content gives the same bytes."""
    portable_arrays = {name: _to_portable_array(array) for name, array in arrays.items()}
    checksum = _compute_checksum(kind, dict(header), portable_arrays)
    envelope = _encode_json({"format": FORMAT_VERSION, "kind": kind, "checksum": checksum, "header": dict(header)})
    with write_atomically(path) as temporary_path:
        try:
            save_file(portable_arrays, temporary_path, metadata={"hdsr": envelope})
        except SafetensorError as error:
            raise OSError(str(error)) from error
        _validate_sizes(temporary_path, kind, where=path)  # never leave a file that could not be read back
        _validate_counts(envelope, len(portable_arrays), path)


def read_container(path: str | os.PathLike[str], kind: FileKind) -> tuple[dict[str, Any], NamedArrays]:
    """Return the header, and the arrays sorted by name. Raise StorageError unless the file is an intact `kind`."""
    file = Path(path).expanduser()
    try:
        if not file.is_file():
            cause = "this is a directory or a device" if file.exists() else "there is no such file"
            raise StorageError(f"Cannot open the {kind}: {cause}.", where=str(path), fix=f"name a {kind} file.")
        _validate_sizes(file, kind, where=path)
        with safe_open(file, framework="numpy") as stored:
            envelope = (stored.metadata() or {}).get("hdsr")
            if envelope is None:
                raise _make_file_type_error(path, kind)
            names = sorted(stored.keys())
            _validate_counts(envelope, len(names), path)
            header, checksum = _unpack_envelope(json.loads(envelope), kind, path)
            arrays = {name: stored.get_tensor(name) for name in names}
        if checksum != _compute_checksum(kind, header, arrays):
            raise ValueError("its checksum does not match")
    except OSError as error:
        raise StorageError(f"Cannot open the {kind}: {error.strerror or error}.", where=str(path)) from error
    except (SafetensorError, ValueError, TypeError, AttributeError, RecursionError) as error:
        # A dtype that numpy lacks raises TypeError or AttributeError.
        raise _make_corruption_error(path, kind, str(error)) from error
    return header, arrays


@contextlib.contextmanager
def translate_decoding_errors(path: object, kind: FileKind) -> Iterator[None]:
    """Convert the exceptions that an invalid header or array causes into a StorageError for a damaged file."""
    try:
        yield
    except (DataError, OptionError) as error:
        raise _make_corruption_error(path, kind, error.cause) from error
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RuntimeError) as error:
        reason = str(error) if type(error) is ValueError else f"its contents are inconsistent ({error!r})"
        raise _make_corruption_error(path, kind, reason) from error


def _unpack_envelope(envelope: Any, kind: FileKind, path: object) -> tuple[dict[str, Any], str]:
    """Return the header and the checksum. Raise if the format is newer, or the file is not of this `kind`."""
    match envelope:
        case {"format": int(version)} if version > FORMAT_VERSION:
            raise StorageError(
                f"This file has format {version}, from a newer hdsr; this version reads format {FORMAT_VERSION}.",
                where=str(path),
                fix="upgrade hdsr.",
            )
        case {
            "format": 1 | 2,
            "kind": "model" | "checkpoint" as actual,
            "header": dict(header),
            "checksum": str(checksum),
        }:
            if actual != kind:
                raise StorageError(
                    f"This file is a {actual}, not a {kind}.", where=str(path), fix=f"name a {kind} file."
                )
            return header, checksum
    raise ValueError("its header is incomplete")


def _validate_sizes(file: Path, kind: FileKind, where: object) -> None:
    """Check the sizes of the file and of its header. Safetensors begins with the latter, in 8 bytes, and then "{"."""
    with file.open("rb") as stream:
        prefix = stream.read(9)
    file_size = file.stat().st_size
    header_size = int.from_bytes(prefix[:8], "little")
    if prefix[8:] != b"{" or header_size >= 2**32:
        raise _make_file_type_error(where, kind)
    if header_size > file_size:
        raise _make_corruption_error(where, kind, "it ends within its header")
    _validate_limit(file_size, MAX_FILE_BYTES, "bytes", where)
    _validate_limit(header_size, MAX_HEADER_BYTES, "bytes of header", where)


def _validate_counts(envelope: str, array_count: int, where: object) -> None:
    _validate_limit(sum(map(envelope.count, ",[{")), MAX_HEADER_ITEMS, "items in its header", where)
    _validate_limit(array_count, MAX_ARRAY_COUNT, "arrays", where)


def _validate_limit(count: int, limit: int, unit: str, where: object) -> None:
    if count > limit:
        raise StorageError(
            f"The file is too large: it has {count:,} {unit}, and the limit is {limit:,}.",
            where=str(where),
            fix="store fewer subjects in one file.",
        )


def _make_file_type_error(path: object, kind: FileKind) -> StorageError:
    return StorageError(f"This is not an hdsr {kind} file.", where=str(path), fix="name a file that hdsr wrote.")


def _make_corruption_error(path: object, kind: FileKind, reason: str) -> StorageError:
    return StorageError(
        f"The {kind} file is damaged or truncated: {reason[:200].rstrip('.')}.",
        where=str(path),
        fix="use another copy of it.",
    )


def _to_portable_array(values: ArrayLike) -> NDArray[Any]:
    """Return `values` as a little-endian, C-contiguous array."""
    array = np.asarray(values)
    return np.asarray(array, dtype=array.dtype.newbyteorder("<"), order="C")


def _encode_json(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))


def _compute_checksum(kind: FileKind, header: dict[str, Any], arrays: NamedArrays) -> str:
    """Return the SHA-256 of `kind`, `header`, and each array's name, dtype, shape and bytes."""
    names = sorted(arrays)
    descriptors = [(name, arrays[name].dtype.name, arrays[name].shape) for name in names]
    digest = hashlib.sha256(_encode_json([kind, header, descriptors]).encode())
    for name in names:
        digest.update(arrays[name].reshape(-1).view(np.uint8).data)
    return digest.hexdigest()
