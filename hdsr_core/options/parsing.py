"""Parses the NAME=VALUE strings of the command line."""

import re
import reprlib
from collections.abc import Iterable
from typing import Any

from ruamel.yaml import YAML

from hdsr_core.errors import OptionError
from hdsr_core.options.conversion import unstructure_options

MAX_VALUE_CHARACTERS = 1000


def parse_component(text: str) -> dict[str, Any]:
    """Parse "shplrnn,hidden=150" to {"name": "shplrnn", "hidden": 150}."""
    name, *settings = _split_top_level_commas(text)
    if "=" in name or not name.strip():
        raise OptionError(f"{text!r} does not start with a component name.", fix="write it as in shplrnn,hidden=150.")
    options = parse_settings(settings)
    if "name" in options:
        raise OptionError(f"{text!r} specifies two names.", fix="remove 'name='.")
    return {"name": name.strip(), **options}


def parse_settings(texts: Iterable[str]) -> dict[str, Any]:
    """Parse ["trainer.updates=500", "features=3"] to {"trainer": {"updates": 500}, "features": 3}."""
    settings: dict[str, Any] = {}
    for text in texts:
        key, _, value = (token.strip() for token in text.partition("="))
        if not value or not re.fullmatch(r"[\w-]+(\.[\w-]+){0,7}", key):
            raise OptionError(f"Cannot parse the setting {text!r}.", fix="write NAME=VALUE, as in hidden=150.")
        *parent_keys, leaf_key = key.split(".")
        node = settings
        for parent_key in parent_keys:
            node = node.setdefault(parent_key, {}) if isinstance(node, dict) else node
        if not isinstance(node, dict) or leaf_key in node:
            raise OptionError(f"{key!r} conflicts with an earlier setting.", where=text, fix="set it once.")
        node[leaf_key] = _parse_value(value, where=key)
    return settings


def _split_top_level_commas(text: str) -> list[str]:
    """Split `text` at the commas that are outside square brackets."""
    groups: list[list[str]] = []
    depth = 0
    for token in text.split(","):
        if depth <= 0:
            groups.append([])
        groups[-1].append(token)
        depth += token.count("[") - token.count("]")
    return [",".join(group) for group in groups]


def _parse_value(text: str, where: str) -> Any:
    """Parse `text` as a YAML scalar or list. Anchors, aliases, tags, comments and mappings are rejected."""
    parse_error = OptionError(
        f"Cannot parse the value {reprlib.repr(text)}.",
        where=where,
        fix="use a number, a string, true, false, null or a list such as [1, 2], "
        f"of at most {MAX_VALUE_CHARACTERS} characters.",
    )
    if len(text) > MAX_VALUE_CHARACTERS or re.search(r"(^|[\[,\s])[&*!#{]", text):
        raise parse_error
    try:
        value = None if text == "None" else unstructure_options(YAML(typ="safe", pure=True).load(text))
    except Exception as error:  # besides YAMLError, ruamel's constructors raise ValueError, RecursionError and others
        raise parse_error from error
    if isinstance(value, dict):
        raise parse_error
    return value
