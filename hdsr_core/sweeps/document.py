"""Loads a spec as plain data, with the line number of each value. Loading constructs no arbitrary Python objects."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import attrs
import numpy as np
import pandas as pd
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import MappingNode, ScalarNode, SequenceNode

from hdsr_core import registry
from hdsr_core.data.cohort import Cohort
from hdsr_core.errors import OptionError
from hdsr_core.ingestion.coercion import coerce_to_cohort
from hdsr_core.options.components import serialize_component
from hdsr_core.options.conversion import unstructure_options
from hdsr_core.options.parsing import MAX_VALUE_CHARACTERS

MAX_SPEC_BYTES = 1 << 20
MAX_VALUE_COUNT = 200_000  # after expanding every YAML alias
MAX_NESTING_DEPTH = 12
_TAG_PREFIX = "tag:yaml.org,2002:"

KeyPath = tuple[str | int, ...]
"""The mapping keys and list indices that lead from the root of a document to a value."""


@attrs.define
class Document:
    """The content of a spec, and the locations of its values.

    Attributes:
        name: The name of the spec in error messages.
        base_directory: The directory against which relative paths in the spec are resolved.
        content: Nested dicts, lists and scalars.
        cohorts: Data that were passed from Python, by the placeholder string that replaces them in `content`.
    """

    name: str
    base_directory: Path
    content: Any = None
    cohorts: dict[str, Cohort] = attrs.Factory(dict)
    _line_numbers: dict[KeyPath, int] = attrs.Factory(dict)
    _value_count: int = 0
    _yaml: Any = attrs.Factory(lambda: YAML(typ="safe", pure=True))

    @classmethod
    def from_source(cls, spec: str | os.PathLike[str] | Mapping[str, Any]) -> Document:
        """Load a document from the path of a YAML file, or from a mapping."""
        if isinstance(spec, Mapping):
            document = cls("the spec", Path.cwd())
            document.content = document._convert_object(spec, ())
        elif isinstance(spec, str | os.PathLike):
            path = Path(spec).expanduser()
            document = cls(str(spec), path.absolute().parent)
            document.content = document._convert_node(document._parse_file(path), ())
        else:
            raise OptionError(f"spec has type {type(spec).__name__}.", fix="pass the path of a YAML file or a mapping.")
        return document

    def format_location(self, key_path: KeyPath) -> str:
        """Return a location such as "spec.yaml, line 4, at matrix.model[1]"."""
        line = f", line {self._line_numbers[key_path]}" if key_path in self._line_numbers else ""
        keys = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in key_path).lstrip(".")
        return self.name + line + (f", at {keys}" if keys else "")

    def make_error(self, cause: str, key_path: KeyPath, fix: str | None = None) -> OptionError:
        """Return an error whose `where` is the location of `key_path`."""
        return OptionError(cause, where=self.format_location(key_path), fix=fix)

    def _parse_file(self, path: Path) -> Any:
        """Return the root YAML node of the file, or None if the file is empty."""
        try:
            with path.open("rb") as file:
                text = file.read(MAX_SPEC_BYTES + 1)
            if len(text) > MAX_SPEC_BYTES:
                raise self.make_error(f"The spec exceeds the limit of {MAX_SPEC_BYTES:,} bytes.", (), "split it.")
            return self._yaml.compose(text)
        except OSError as error:
            raise self.make_error(f"Cannot read the spec: {error.strerror}.", ()) from error
        except (YAMLError, RecursionError, ValueError, OverflowError, AssertionError) as error:  # from ruamel's scanner
            mark = getattr(error, "problem_mark", None)
            where = self.name + (f", line {mark.line + 1}" if mark else "")
            raise OptionError(f"Invalid YAML: {getattr(error, 'problem', error)}.", where=where) from error

    def _count_value(self, key_path: KeyPath) -> None:
        """Count one value, and enforce `MAX_VALUE_COUNT` and `MAX_NESTING_DEPTH`."""
        self._value_count += 1
        if self._value_count > MAX_VALUE_COUNT or len(key_path) > MAX_NESTING_DEPTH:
            cause = f"A spec may have at most {MAX_VALUE_COUNT:,} values, nested at most {MAX_NESTING_DEPTH} deep."
            raise self.make_error(cause, key_path[:2])

    def _convert_node(self, node: Any, key_path: KeyPath) -> Any:
        """Convert a YAML node to plain data, and record its line number."""
        if node is None:
            return None
        self._count_value(key_path)
        self._line_numbers.setdefault(key_path, node.start_mark.line + 1)
        tag = str(node.tag).removeprefix(_TAG_PREFIX)
        if isinstance(node, SequenceNode) and tag == "seq":
            return [self._convert_node(item, (*key_path, index)) for index, item in enumerate(node.value)]
        if isinstance(node, MappingNode) and tag == "map":
            return self._convert_mapping_node(node, key_path)
        if isinstance(node, ScalarNode) and tag in ("str", "timestamp"):
            return node.value
        if isinstance(node, ScalarNode) and tag in ("int", "float", "bool", "null"):
            if len(node.value) > MAX_VALUE_CHARACTERS:  # Python cannot convert a very long integer to a string
                raise self.make_error(f"A number may have at most {MAX_VALUE_CHARACTERS:,} digits.", key_path)
            try:
                return self._yaml.constructor.construct_object(node)
            except (ValueError, KeyError, IndexError) as error:
                raise self.make_error(f"{node.value[:40]!r} is not a valid {tag}.", key_path) from error
        raise self.make_error(f"The tag {tag!r} is not allowed.", key_path, "use strings, numbers, lists and mappings.")

    def _convert_mapping_node(self, node: MappingNode, key_path: KeyPath) -> dict[str, Any]:
        mapping = {}
        for key_node, value_node in node.value:
            if not isinstance(key_node, ScalarNode):
                raise self.make_error("A mapping key must be a scalar.", key_path)
            key = key_node.value
            child_path = (*key_path, key)
            self._line_numbers[child_path] = key_node.start_mark.line + 1
            if key in mapping:
                raise self.make_error(f"The key {key!r} occurs twice.", child_path, "remove one.")
            mapping[key] = self._convert_node(value_node, child_path)
        return mapping

    def _convert_object(self, value: Any, key_path: KeyPath) -> Any:
        """Convert a Python value to plain data. Data sets move to `cohorts`, and components become mappings."""
        self._count_value(key_path)
        if isinstance(value, Cohort | pd.DataFrame) or getattr(value, "ndim", 0) >= 2:
            placeholder = f"<cohort {len(self.cohorts) + 1}>"
            self.cohorts[placeholder] = coerce_to_cohort(value)
            return placeholder
        if isinstance(value, Mapping):
            return {str(key): self._convert_object(item, (*key_path, str(key))) for key, item in value.items()}
        if isinstance(value, list | tuple | range) or (isinstance(value, np.ndarray) and value.ndim):
            return [self._convert_object(item, (*key_path, index)) for index, item in enumerate(value)]
        if not isinstance(value, type) and getattr(value, "kind", None) in registry.KINDS:
            record = serialize_component(value)
            return {"name": record["name"], **record["options"]}
        try:
            return unstructure_options(value)
        except OptionError as error:
            fix = "refer to components by name; see `register`."
            raise self.make_error(f"{value!r} is not a valid value in a spec.", key_path, fix) from error
