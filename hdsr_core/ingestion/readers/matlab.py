"""MATLAB files: up to version 7 through scipy, and 7.3 through h5py. Neither library drops axes of length one."""

import contextlib
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, final

import numpy as np

from hdsr_core.data.cohort import Cohort
from hdsr_core.errors import DataError
from hdsr_core.ingestion.limits import check_expansion_ratio
from hdsr_core.ingestion.options import ARRAY_OPTIONS, ReadOptions
from hdsr_core.ingestion.readers.base import Reader
from hdsr_core.ingestion.readers.hdf5 import Hdf5File
from hdsr_core.ingestion.variables.assemble import build_cohort_from_variables
from hdsr_core.ingestion.variables.sparse import decode_sparse_group, densify_matrix

IGNORED_FIELDS = ("cfg", "hdr")  # FieldTrip's provenance fields, which can be far larger than the data.


@final
class MatlabReader(Reader):
    """Reads arrays, cell arrays, structs, and FieldTrip's raw data."""

    suffixes = (".mat",)
    options = ARRAY_OPTIONS

    def read(self, path: Path, options: ReadOptions) -> Cohort:
        import scipy.io

        if scipy.io.matlab.matfile_version(path)[0] == 2:
            with Hdf5File(path) as file:
                members = file.list_members(file.root)
                tree = {name: _convert_hdf5_node(file, node) for name, node in members.items() if name[0] != "#"}
        else:
            check_expansion_ratio(_count_declared_bytes(path), path.stat().st_size, "The file's arrays")
            variables = {name: value for name, value in scipy.io.loadmat(path).items() if name[:2] != "__"}
            if variables and all(isinstance(value, scipy.io.matlab.MatlabOpaque) for value in variables.values()):
                cause = "The file contains only MATLAB objects, such as a table or a string."
                raise DataError(cause, fix="export a table with writetable.")
            tree = {name: _convert_scipy_value(value) for name, value in variables.items()}
        return build_cohort_from_variables(tree, options, is_matlab=True)


def _count_declared_bytes(path: Path) -> int:
    """Return the size as float64 of the dense top-level arrays in a file of version 7 or earlier."""
    import scipy.io

    try:
        headers = scipy.io.whosmat(path)
    except TypeError:  # An object, such as a string, has no shape in its header.
        headers = []
        with path.open("rb") as file:
            for _, variable_file in scipy.io.matlab.varmats_from_mat(file):
                with contextlib.suppress(TypeError):
                    headers += scipy.io.whosmat(variable_file)
    return sum(8 * math.prod(shape) for _, shape, kind in headers if kind != "sparse")


def _convert_scipy_value(value: Any) -> Any:
    """Convert a result of `loadmat` to arrays, lists (cell arrays) and dicts (structs). Other types become empty."""
    if hasattr(value, "toarray"):
        return _squeeze_matrix(densify_matrix(value))
    if not isinstance(value, np.ndarray) or type(value).__name__ == "MatlabOpaque":
        return np.empty(0)
    if value.dtype.names:
        fields = [name for name in value.dtype.names if name not in IGNORED_FIELDS]
        structs = [{name: _convert_scipy_value(entry[name]) for name in fields} for entry in value.ravel(order="F")]
        return _unwrap_single_struct(structs)
    if value.dtype == object:
        return _convert_cell_array(value, _convert_scipy_value)
    return _squeeze_matrix(np.char.strip(value) if value.dtype.kind == "U" else value)


def _convert_hdf5_node(file: Hdf5File, node: Any) -> Any:
    """Convert a group or dataset of a version 7.3 file to the form that `_convert_scipy_value` returns."""

    def resolve_reference(reference: Any) -> Any:
        return _convert_hdf5_node(file, file.root[reference])

    if "MATLAB_sparse" in node.attrs:
        return _squeeze_matrix(_load_sparse_matrix(file, node))
    if isinstance(node, file.h5py.Group):
        members = {name: member for name, member in file.list_members(node).items() if name not in IGNORED_FIELDS}
        is_struct_array = members and all(
            "MATLAB_class" not in member.attrs and getattr(member, "dtype", None) == "O" for member in members.values()
        )
        if is_struct_array:
            fields = [map(resolve_reference, file.load_dataset(member).ravel()) for member in members.values()]
            structs = [dict(zip(members, entry, strict=True)) for entry in zip(*fields, strict=True)]
            return _unwrap_single_struct(structs)
        return {name: _convert_hdf5_node(file, member) for name, member in members.items()}
    if node.attrs.get("MATLAB_empty") or node.attrs.get("MATLAB_object_decode"):
        return np.empty(0)
    value = file.load_dataset(node).T
    if value.dtype == object:
        return _convert_cell_array(value, resolve_reference)
    if node.attrs.get("MATLAB_class") in (b"char", "char"):
        return _squeeze_matrix(np.array([row.astype("<u2").tobytes().decode("utf-16-le").strip() for row in value]))
    return _squeeze_matrix(value)


def _load_sparse_matrix(file: Hdf5File, group: Any) -> Any:
    """Return the dense form of a version 7.3 sparse matrix. One without nonzero entries stores only "jc"."""
    arrays = {name: file.load_dataset(member).ravel() for name, member in file.list_members(group).items()}
    components = {
        "data": arrays.get("data", np.empty(0)),
        "indices": arrays.get("ir", np.empty(0)).astype(np.int64),
        "indptr": arrays["jc"].astype(np.int64),
        "shape": (np.asarray(group.attrs["MATLAB_sparse"]).item(), len(arrays["jc"]) - 1),
        "format": "csc",
    }
    return decode_sparse_group(components)


def _unwrap_single_struct(structs: list[dict[str, Any]]) -> Any:
    return structs[0] if len(structs) == 1 else structs


def _convert_cell_array(cells: np.ndarray, convert_cell: Callable[[Any], Any]) -> list[Any]:
    """Return a vector of cells as a list, and a matrix of cells as a list of rows."""
    if cells.ndim == 2 and min(cells.shape) > 1:
        return [list(map(convert_cell, row)) for row in cells]
    return list(map(convert_cell, cells.ravel()))


def _squeeze_matrix(value: np.ndarray) -> np.ndarray:
    """Return a scalar with 0 axes and a vector with 1. MATLAB stores both as matrices."""
    if value.size == 1:
        return value.reshape(())
    return value.ravel() if value.ndim == 2 and 1 in value.shape else value
