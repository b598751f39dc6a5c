"""The variables of a file by dotted name, and their lookup by role."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from hdsr_core.errors import DataError
from hdsr_core.ingestion.column_names import TIME_PATTERNS, find_name, format_flag, matches_pattern
from hdsr_core.ingestion.variables.axes import get_first_real_array, get_first_shape
from hdsr_core.utils.formatting import format_names

DATA_PATTERN = r"x|data|values|series|signals?|trials?|observations|time ?series"
INPUT_PATTERN = r"u|inp|inputs?"
CHANNEL_PATTERN = r"(ch|chan|channel|region|roi)s?( ?(names|labels))?|label"
SAMPLING_PATTERN = r"(fs|fsample|srate|sfreq|sampl(e|ing) ?(rate|freq(uency)?))( hz)?|dt"  # A rate or an interval.
UNIT_PATTERN = r"units?"
_CHANNEL_STRUCT_PATTERN = r"(ch|chan|channel)s? ?(locs|locations|info)?"  # A struct array with an entry per channel.
_COUNT_PATTERNS = {"c": r"(n|nb|num) ?(ch|chan|channel)s?", "r": r"(n|nb|num)? ?(trials|epochs)"}
TIME_PATTERN = "|".join(TIME_PATTERNS)


def _flatten_tree(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each variable with its dotted name. A list of structs yields one list per field that all of them have."""
    for name, value in tree.items():
        if isinstance(value, list) and value and all(isinstance(entry, Mapping) for entry in value):
            structs = [dict(_flatten_tree(entry)) for entry in value]
            fields = [field for field in structs[0] if all(field in struct for struct in structs)]
            value = {field: [struct[field] for struct in structs] for field in fields}
        if isinstance(value, Mapping):
            yield from _flatten_tree(value, f"{prefix}{name}.")
        elif isinstance(value, list) and all(not isinstance(entry, list) and np.size(entry) == 1 for entry in value):
            yield f"{prefix}{name}", np.array([np.asarray(entry).item() for entry in value])
        else:
            yield f"{prefix}{name}", value if isinstance(value, list) else np.asanyarray(value)


def get_leaf_name(name: str) -> str:
    """Return the last component of the dotted `name`."""
    return name.rpartition(".")[2]


def get_parent_name(name: str) -> str:
    """Return the dotted `name` without its last component, which is "" for a top-level variable."""
    return name.rpartition(".")[0]


def matches_leaf_name(pattern: str, name: str) -> bool:
    """Return True if the last component of the dotted `name` matches `pattern`."""
    return matches_pattern(pattern, get_leaf_name(name))


def is_channel_name_variable(name: str) -> bool:
    """Return True if the dotted `name` is that of a list of channel names, such as "channels" or "chanlocs.labels"."""
    is_channel_field = matches_leaf_name(_CHANNEL_STRUCT_PATTERN, get_parent_name(name))
    return matches_leaf_name(r"(label|name)s?" if is_channel_field else CHANNEL_PATTERN, name)


def _to_dotted_name(name: str) -> str:
    """Convert an HDF5 path such as "/group/x" to "group.x"."""
    return name.strip("/").replace("/", ".")


class VariableIndex:
    """The variables of a file.

    Attributes:
        by_name: Every variable, as an array or as nested lists of arrays, by dotted name.
        unused: The variables that have not been assigned a role.
    """

    def __init__(self, tree: Mapping[str, Any]) -> None:
        self.by_name = dict(_flatten_tree(tree))
        self.unused = dict(self.by_name)

    def consume_variable(self, name: str) -> Any:
        """Return the variable `name`, and remove it from `unused`."""
        self.unused.pop(name, None)
        return self.by_name[name]

    def discard_foreign_attributes(self, data_name: str) -> None:
        """Remove from `unused` the attributes of every variable but `data_name`. Attribute a of x is named "x.a"."""
        for name in list(self.unused):
            if get_parent_name(name) in self.by_name and get_parent_name(name) != data_name:
                del self.unused[name]

    def list_scoped_names(self, data_name: str) -> list[str]:
        """Return the unused attributes of `data_name`, then the variables of each enclosing struct, nearest first."""
        scopes = [data_name]
        while scopes[-1]:
            scopes.append(get_parent_name(scopes[-1]))
        return [name for scope in scopes for name in self.unused if get_parent_name(name) == scope]

    def has_variable(self, parent: str, leaf_name: str) -> bool:
        """Return True if the struct `parent`, or with "" the top level, has the variable `leaf_name`."""
        return f"{parent}.{leaf_name}".lstrip(".") in self.by_name

    def resolve_names(self, names: tuple[str, ...]) -> list[str]:
        """Return the dotted name for each of `names`, which may also be a unique leaf name or an HDF5 path."""
        resolved = []
        for name in names:
            matches = [other for other in self.by_name if get_leaf_name(other) == name]
            if len(matches) == 1:
                resolved.append(matches[0])
            else:
                resolved.append(find_name(_to_dotted_name(name), self.by_name, "variable"))
        return resolved

    def find_data_name(self, requested: str | None) -> str:
        """Return the name of the variable with the series. `requested` names it, or a struct in which to search."""
        candidates = []
        for name, value in self.by_name.items():
            array = get_first_real_array(value)
            if array is not None and array.size > 1 and get_parent_name(name) not in self.by_name:
                candidates.append(name)
        if requested is not None:
            candidates = [name for name in candidates if name.startswith(_to_dotted_name(requested) + ".")]
            if not candidates:
                return self.resolve_names((requested,))[0]
        # Each filter applies only if it leaves a candidate.
        other_roles = f"{TIME_PATTERN}|{INPUT_PATTERN}"
        candidates = [name for name in candidates if not matches_leaf_name(other_roles, name)] or candidates
        candidates = [
            name for name in candidates if isinstance(self.by_name[name], list) or self.by_name[name].ndim > 1
        ] or candidates
        conventional_names = [name for name in candidates if matches_leaf_name(DATA_PATTERN, name)]
        if len(conventional_names) == 1 or len(candidates) == 1:
            return (conventional_names or candidates)[0]
        if not candidates:
            contents = format_names(self.by_name) or "nothing"
            raise DataError(f"The file contains no array of real numbers. It has: {contents}.")
        shapes = ", ".join(f"{name!r} {get_first_shape(self.by_name[name])}" for name in candidates[:12])
        fix = f"add {format_flag('variable', candidates[:1])} or another, or --variable '*' if each is one subject."
        raise DataError(f"More than one variable may be the data: {shapes}.", fix=fix)

    def find_input_names(self, parent: str, data: Any) -> list[str]:
        """Return the unused variables of `parent` that match `INPUT_PATTERN`, and are lists just if `data` is one."""
        return [
            name
            for name, value in self.unused.items()
            if get_parent_name(name) == parent
            and matches_leaf_name(INPUT_PATTERN, name)
            and isinstance(value, list) == isinstance(data, list)
        ]

    def list_unused_names(self, parent: str) -> list[str]:
        """Return the unused variables at the top level or directly in the struct `parent`."""
        return [name for name in self.unused if get_parent_name(name) in ("", parent)]

    def find_vector_names(self, length: int) -> list[str]:
        """Return the unused variables of shape (length,)."""
        return [name for name, value in self.unused.items() if getattr(value, "shape", None) == (length,)]

    def collect_size_hints(self) -> dict[str, set[int]]:
        """Return the lengths of the unused vectors, and the declared counts, keyed by the axis that each describes."""
        size_hints: dict[str, set[int]] = {"s": set(), "r": set(), "t": set(), "c": set()}
        for name, value in self.unused.items():
            if isinstance(value, list):
                continue
            if value.ndim == 0 and value.dtype.kind in "iuf" and 1 < value < np.inf:
                for axis, pattern in _COUNT_PATTERNS.items():
                    if matches_leaf_name(pattern, name):
                        size_hints[axis].add(int(value))
            elif value.ndim == 1 and matches_leaf_name(TIME_PATTERN, name):
                size_hints["t"].add(len(value))
            elif value.ndim == 1:
                size_hints["c" if is_channel_name_variable(name) and value.dtype.kind in "UO" else "s"].add(len(value))
        size_hints["s"] -= size_hints["c"] | size_hints["r"]  # Such a vector describes the channels or the trials.
        return size_hints
