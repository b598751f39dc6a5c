"""HDF5 files, and size-limited access to them, which the reader of MATLAB 7.3 files shares."""

import contextlib
import posixpath
import re
from pathlib import Path
from typing import Any, final

import attrs
import numpy as np

from hdsr_core.data.cohort import Cohort
from hdsr_core.errors import DataError
from hdsr_core.ingestion.column_names import get_natural_sort_key, matches_pattern
from hdsr_core.ingestion.limits import check_expansion_ratio
from hdsr_core.ingestion.options import ARRAY_OPTIONS, ReadOptions
from hdsr_core.ingestion.readers.base import Reader
from hdsr_core.ingestion.variables.assemble import build_cohort_from_variables
from hdsr_core.ingestion.variables.packing import unpack_values
from hdsr_core.ingestion.variables.sparse import decode_sparse_group
from hdsr_core.ingestion.variables.variables import (
    CHANNEL_PATTERN,
    DATA_PATTERN,
    SAMPLING_PATTERN,
    UNIT_PATTERN,
    VariableIndex,
    get_leaf_name,
)
from hdsr_core.utils.formatting import format_names
from hdsr_core.utils.imports import import_optional

OBJECT_OVERHEAD_BYTES = 2**14  # Counted for each group and dataset, so that cyclic links also reach the size limit.


@final
class Hdf5Reader(Reader):
    """Reads datasets as variables named by their path. Sibling groups with identical member names are subjects."""

    suffixes = (".h5", ".hdf5", ".hdf")
    options = ARRAY_OPTIONS

    def read(self, path: Path, options: ReadOptions) -> Cohort:
        with Hdf5File(path) as file:
            loader = _TreeLoader(file)
            tree = loader.load_group(file.root)
        loader.check_links(tree, options.variable)
        cohort = build_cohort_from_variables(tree, options)
        if not loader.links:
            return cohort
        return attrs.evolve(cohort, notes=(*cohort.notes, f"Did not follow the links {format_names(loader.links)}."))


class Hdf5File:
    """An open HDF5 file that counts loaded bytes against the size limit, and never follows a link to another file."""

    def __init__(self, path: Path) -> None:
        self.h5py = import_optional("h5py", "hdf5")
        self.root = self.h5py.File(path, "r")
        self._stored_bytes = path.stat().st_size
        self._loaded_bytes = 0

    def __enter__(self) -> Hdf5File:
        return self

    def __exit__(self, *_: object) -> None:
        self.root.close()

    def list_members(self, group: Any) -> dict[str, Any]:
        """Return the members of `group` by name, without soft and external links."""
        self._count_loaded_bytes(OBJECT_OVERHEAD_BYTES)
        return {name: group[name] for name in group if isinstance(group.get(name, getlink=True), self.h5py.HardLink)}

    def load_dataset(self, dataset: Any) -> Any:
        """Return `dataset` as an array, with text decoded to str."""
        if dataset.is_virtual or dataset.external:
            raise DataError(f"The dataset {dataset.name!r} is stored in another file.", fix="read that file itself.")
        self._count_loaded_bytes((dataset.size or 0) * dataset.dtype.itemsize + OBJECT_OVERHEAD_BYTES)
        is_text = self.h5py.check_string_dtype(dataset.dtype)
        return np.asarray(dataset.asstr("utf-8")[()] if is_text else dataset[()])

    def _count_loaded_bytes(self, byte_count: int) -> None:
        self._loaded_bytes += byte_count
        check_expansion_ratio(self._loaded_bytes, self._stored_bytes, "The file's arrays")


class _TreeLoader:
    """Loads the groups of a file as nested dicts, and records the links that it does not follow.

    Attributes:
        links: The paths of the links, except soft links to a sibling, which add no data.
    """

    def __init__(self, file: Hdf5File) -> None:
        self.file = file
        self.links: list[str] = []
        self._subject_parents: set[str] = set()  # Groups whose members are all groups of the same structure.

    def load_group(self, group: Any) -> Any:
        """Return `group` as nested dicts of arrays, or as one array if it is a sparse matrix.

        Attribute a of dataset x has the key "x.a". Subgroups with identical member names become the list "subjects".
        """
        members = self.file.list_members(group)
        for name in sorted(set(group) - set(members)):
            link = group.get(name, getlink=True)
            target_parent, target_name = posixpath.split(posixpath.join(group.name, link.path))
            is_alias = isinstance(link, self.file.h5py.SoftLink) and target_parent == group.name
            if not (is_alias and target_name in members):
                self.links.append(posixpath.join(group.name, name))
        tree: dict[str, Any] = {}
        attributes: dict[str, Any] = {}
        for name, member in members.items():
            if isinstance(member, self.file.h5py.Group):
                tree[name] = self.load_group(member)
            elif isinstance(member, self.file.h5py.Dataset):
                tree[name] = unpack_values(self.file.load_dataset(member), member.attrs)
            if isinstance(tree.get(name), np.ndarray):
                attributes |= {f"{name}.{key}": value for key, value in _read_attributes(member).items()}
        if "data" in tree and (matrix := decode_sparse_group({**group.attrs, **tree})) is not None:
            return matrix
        if all(isinstance(member, dict) for member in tree.values()):
            structures = {frozenset(key for key in member if "." not in key) for member in tree.values()}
            if len(structures) == 1 and "subjects" not in structures.pop():
                self._subject_parents.add(group.name)
                if len(tree) > 1:
                    names = sorted(tree, key=get_natural_sort_key)
                    tree = {"subjects": [{"subject": name, **tree[name]} for name in names]}
        return _read_attributes(group) | attributes | tree

    def check_links(self, tree: dict[str, Any], variable: str | None) -> None:
        """Raise `DataError` if a link may lead to a subject's data, so that skipping it would lose the subject."""
        if not self.links:
            return
        data_name = ""
        if variable != "*":
            with contextlib.suppress(DataError):
                data_name = VariableIndex(tree).find_data_name(variable)
        is_selected = variable is not None and "subjects" not in data_name.split(".")
        data_stem = re.sub(r"\d", "", get_leaf_name(data_name))
        for path in self.links:
            parent, name = posixpath.split(path)
            is_beside_subjects = parent in self._subject_parents and data_name.startswith(parent[1:].replace("/", "."))
            resembles_data = re.sub(r"\d", "", name) == data_stem or matches_pattern(DATA_PATTERN, name)
            may_be_subject = not is_selected and (is_beside_subjects or resembles_data)
            if may_be_subject or (variable == "*" and parent == "/"):
                raise DataError(
                    f"{path!r} may hold a subject's data, but is a link, which is not followed.",
                    fix="copy its target into this file, read the linked files as a directory, or name one --variable.",
                )


def _read_attributes(node: Any) -> dict[str, Any]:
    """Return the attributes of a group or dataset that give a sampling rate, a unit or channel names."""
    attributes = {}
    for name in node.attrs:
        if matches_pattern(f"{SAMPLING_PATTERN}|{UNIT_PATTERN}|{CHANNEL_PATTERN}", name):
            value = np.squeeze(node.attrs[name])
            attributes[name] = np.char.decode(value, "utf-8") if value.dtype.kind == "S" else value
    return attributes
