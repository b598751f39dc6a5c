"""Flattens nested settings to leaves, such as ("trainer", "updates"), merges them, and nests them again."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from hdsr_core.sweeps.document import Document, KeyPath
from hdsr_core.utils.formatting import suggest_name

COMPONENT_KINDS = ("model", "hier", "obs", "trainer")
SETTING_GROUPS = (
    "data",
    *COMPONENT_KINDS,
    "features",
    "noise_features",
    "drift",
    "preprocess",
    "covariates",
    "likelihood",
    "preset",
)
_LABEL_KEYS = ("name", "simulate", "path")  # the first of these that a mapping has starts its label

SettingPath = tuple[str, ...]
"""The position of a setting in the arguments of `build`, such as ("trainer", "updates")."""


class Leaf(NamedTuple):
    """The value of one setting, and the location in the spec that sets it."""

    value: Any
    key_path: KeyPath


Leaves = dict[SettingPath, Leaf]


def flatten_setting(document: Document, key: str, value: Any, key_path: KeyPath) -> Leaves:
    """Return the leaves that `key: value` sets. A scalar is the name of a component, or the path of the data."""
    path = tuple(key.split("."))
    if path[0] not in SETTING_GROUPS:
        fix = suggest_name(path[0], SETTING_GROUPS) + " Prefix an option with its component, as in trainer.updates."
        raise document.make_error(f"Unknown setting {key!r}.", key_path, fix)
    if len(path) == 1 and key in ("data", *COMPONENT_KINDS) and not isinstance(value, dict):
        return {(key, "path" if key == "data" else "name"): Leaf(value, key_path)}
    return dict(iterate_leaves(path, value, key_path))


def iterate_leaves(path: SettingPath, value: Any, key_path: KeyPath) -> Iterator[tuple[SettingPath, Leaf]]:
    """Yield the path and leaf of each value nested in `value`. An empty dict is a leaf."""
    if isinstance(value, dict) and value:
        for key, child in value.items():
            yield from iterate_leaves((*path, key), child, (*key_path, key))
    else:
        yield path, Leaf(value, key_path)


def merge_leaves(document: Document, leaf_sets: list[Leaves]) -> Leaves:
    """Merge settings of equal precedence. Raise `OptionError` if two of them set different values for one path."""
    merged: Leaves = {}
    for leaves in leaf_sets:
        for path, leaf in leaves.items():
            if merged.setdefault(path, leaf).value != leaf.value:
                fix = f"remove this value or the one in {document.format_location(merged[path].key_path)}."
                raise document.make_error(f"{'.'.join(path)} is set twice.", leaf.key_path, fix)
    return merged


def apply_overrides(base: Leaves, overrides: Leaves) -> Leaves:
    """Return `base` updated with `overrides`.

    Selecting another component, or setting a group to None or False, drops the options of that group in `base`.
    """
    replaced_groups = {
        path[:1]
        for path, leaf in overrides.items()
        if path[0] in COMPONENT_KINDS and path[1:] == ("name",) and base.get(path, leaf).value != leaf.value
    }
    disabled_groups = {path for path, leaf in overrides.items() if leaf.value is None or leaf.value is False}
    retained = {path: leaf for path, leaf in base.items() if path[:1] not in replaced_groups | disabled_groups}
    changed = {
        path: leaf for path, leaf in overrides.items() if path not in retained or retained[path].value != leaf.value
    }
    return retained | changed


def unflatten_leaves(document: Document, leaves: Leaves) -> dict[str, Any]:
    """Return the nested settings: the arguments of `build`, and "data"."""
    settings: dict[str, Any] = {}
    for path in sorted(leaves, key=len):
        node = settings
        for key in path[:-1]:
            if node.get(key, True) is True:  # `drift: true` may have options
                node[key] = {}
            if not isinstance(node[key], dict):
                raise document.make_error(f"{key} is {node[key]!r}, so it has no options.", leaves[path].key_path)
            node = node[key]
        value = leaves[path].value
        if value is not None or path[1:] != ("name",):
            node[path[-1]] = {} if value == {} else value  # a new dict, since longer paths may add to it
    return settings


def make_label(value: Any) -> Any:
    """Return the table label of an axis value: {name: lstm, latent: 16} becomes "lstm,latent=16"."""
    if value is None:
        return "auto"
    if isinstance(value, list):
        return json.dumps(value)
    if not isinstance(value, dict):
        return value
    label_key = next((key for key in _LABEL_KEYS if key in value), None)
    if label_key == "name" and ("simulate" in value or "path" in value):
        return str(value[label_key])
    options = [f"{key}={make_label(child)}" for key, child in value.items() if key != label_key]
    return ",".join([str(value[label_key]), *options] if label_key else options) or "auto"
