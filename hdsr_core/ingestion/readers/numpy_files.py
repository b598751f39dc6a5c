"""NumPy's .npy and .npz files. Pickled objects are rejected."""

import math
import zipfile
from pathlib import Path
from typing import IO, final

import numpy as np

from hdsr_core.data.cohort import Cohort
from hdsr_core.data.native_format import HEADER_KEY
from hdsr_core.errors import DataError
from hdsr_core.ingestion.limits import check_expansion_ratio
from hdsr_core.ingestion.options import ARRAY_OPTIONS, ReadOptions
from hdsr_core.ingestion.readers.base import Reader
from hdsr_core.ingestion.readers.native import decode_cohort
from hdsr_core.ingestion.variables.assemble import build_cohort_from_variables
from hdsr_core.ingestion.variables.sparse import decode_sparse_group

MAX_IN_MEMORY_BYTES = 64 * 2**20  # A larger .npy file is memory-mapped.


@final
class NpyReader(Reader):
    """Reads one array."""

    suffixes = (".npy",)
    options = ARRAY_OPTIONS - {"variable", "subject", "trial", "time", "inputs", "labels"}

    def read(self, path: Path, options: ReadOptions) -> Cohort:
        file_bytes = path.stat().st_size
        with path.open("rb") as file:
            _validate_npy_header(file, file_bytes, "The array")
        array = np.load(path, mmap_mode="r" if file_bytes > MAX_IN_MEMORY_BYTES else None, allow_pickle=False)
        return build_cohort_from_variables({"array": array}, options)


@final
class NpzReader(Reader):
    """Reads named arrays, or a cohort that `Cohort.write` stored."""

    suffixes = (".npz",)
    options = ARRAY_OPTIONS

    def read(self, path: Path, options: ReadOptions) -> Cohort:
        with open_archive(path) as archive:
            for member in archive.infolist():
                if member.filename.endswith(".npy"):
                    with archive.open(member) as file:
                        _validate_npy_header(file, member.file_size, f"The variable {member.filename[:-4]!r}")
        with np.load(path, allow_pickle=False) as file:
            arrays = {name: array.astype(str) if array.dtype.kind == "S" else array for name, array in file.items()}
        if HEADER_KEY in arrays:
            return decode_cohort(arrays, options)
        matrix = decode_sparse_group(arrays)
        return build_cohort_from_variables(arrays if matrix is None else {"data": matrix}, options)


def open_archive(path: Path) -> zipfile.ZipFile:
    """Open a zip file. Raise `DataError` if its uncompressed size exceeds the limit of `check_expansion_ratio`."""
    with zipfile.ZipFile(path) as archive:
        check_expansion_ratio(sum(member.file_size for member in archive.infolist()), path.stat().st_size, "The file")
    return zipfile.ZipFile(path)


def _validate_npy_header(file: IO[bytes], file_bytes: int, description: str) -> None:
    """Raise `DataError` if the header in `file` declares an object dtype, or an array larger than `file_bytes`."""
    is_version_1 = np.lib.format.read_magic(file) == (1, 0)
    read_header = np.lib.format.read_array_header_1_0 if is_version_1 else np.lib.format.read_array_header_2_0
    shape, _, dtype = read_header(file)
    if dtype.hasobject:
        raise DataError(
            f"{description} contains pickled Python objects, which are never loaded, since they can run code.",
            fix="save numbers as floats, padded with NaN where lengths differ, and names with .astype(str).",
        )
    if math.prod(shape) * max(dtype.itemsize, 1) > file_bytes:
        raise DataError(
            f"{description} declares the shape {shape}, which exceeds the limit of its {file_bytes:,} bytes."
        )
