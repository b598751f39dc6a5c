"""Strict conversion between mappings of options and frozen attrs classes."""

import functools
import math
import numbers
import os
import reprlib
import types
import typing
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import attrs
import cattrs
import numpy as np

from hdsr_core.errors import OptionError
from hdsr_core.utils.formatting import suggest_name

_SCALAR_DESCRIPTIONS = {
    int: "an integer",
    float: "a number",
    bool: "true or false",
    str: "a string",
    types.NoneType: "None",
}
# cattrs raises AttributeError when it calls `.items()` on a value that is not a mapping.
_CONVERSION_ERRORS = (ValueError, TypeError, OverflowError, AttributeError)


def structure_options[Options](cls: type[Options], mapping: Mapping[str, Any], where: str) -> Options:
    """Build an attrs class from a mapping. Unknown keys and lossy conversions raise `OptionError`.

    Args:
        cls: The attrs class.
        mapping: Values by option name.
        where: The location that errors report, such as "model 'shplrnn'".

    Returns:
        The validated instance of `cls`.
    """
    if not isinstance(mapping, Mapping):
        raise OptionError(f"Options must be a mapping of names to values, not {reprlib.repr(mapping)}.", where=where)
    fields = _get_init_fields(cls)
    for key in mapping:
        if key not in fields:
            raise OptionError(f"Unknown option {key!r}.", where=where, fix=suggest_name(key, fields))
    for key, field in fields.items():
        if key not in mapping and field.default is attrs.NOTHING:
            raise OptionError(f"Option {key!r} has no default.", where=where, fix=f"set {key}.")
    values = {key: _convert_option(key, value, fields[key].type, where) for key, value in mapping.items()}
    try:
        return cls(**values)
    except (ValueError, TypeError) as error:
        invalid_key = _find_invalid_option(cls, values)
        prefix = f"Invalid value for option {invalid_key!r}" if invalid_key else "Invalid options"
        raise OptionError(f"{prefix}: {error.args[0] if error.args else error!r}", where=where) from error


def unstructure_options(obj: Any) -> Any:
    """Return the JSON-serializable form of an options object, or of a value in one. `structure_options` inverts it."""
    if attrs.has(type(obj)):
        fields = _get_init_fields(type(obj))
        return {key: unstructure_options(getattr(obj, field.name)) for key, field in fields.items()}
    if isinstance(obj, Mapping):
        return {key: unstructure_options(value) for key, value in obj.items()}
    if isinstance(obj, list | tuple):
        return [unstructure_options(value) for value in obj]
    if isinstance(obj, np.generic | np.ndarray):
        return obj.tolist()
    if isinstance(obj, os.PathLike):
        return os.fspath(obj)
    if obj is None or isinstance(obj, str | int | float):
        return obj
    raise OptionError(f"{obj!r} cannot be stored as an option.", fix="use numbers, strings, and lists of them.")


def _get_init_fields(cls: type) -> dict[str, attrs.Attribute[Any]]:
    """Return the fields of `cls` by constructor keyword, with resolved types. A non-attrs class has none."""
    if not attrs.has(cls):
        return {}
    return {field.alias: field for field in attrs.fields(attrs.resolve_types(cls)) if field.init}


def _find_invalid_option(cls: type, values: Mapping[str, Any]) -> str | None:
    """Return the name of the first option whose validator fails, since the validator's message may omit it."""
    try:
        with attrs.validators.disabled():
            unvalidated = cls(**values)
    except ValueError, TypeError:
        return None
    for key, field in _get_init_fields(cls).items():
        try:
            if field.validator:
                field.validator(unvalidated, field, getattr(unvalidated, field.name))
        except ValueError, TypeError:
            return key
    return None


def _convert_option(key: str, value: object, hint: Any, where: str) -> Any:
    try:
        return _get_converter().structure(value, hint or Any)
    except _CONVERSION_ERRORS as error:
        cause = f"Option {key!r} must be {_describe_type(hint)}, not {reprlib.repr(value)}."
        raise OptionError(cause, where=where) from error
    except OptionError as error:
        raise OptionError(f"In option {key!r} of {where}: {error.cause}", where=error.where, fix=error.fix) from error


def _describe_type(hint: Any) -> str:
    if _is_union(hint):
        return " or ".join(map(_describe_type, typing.get_args(hint)))
    if _is_literal(hint):
        return " or ".join(map(repr, typing.get_args(hint)))
    if _is_sequence(hint):
        return f"a list that matches {hint}"
    return _SCALAR_DESCRIPTIONS.get(hint, str(hint))


@functools.cache
def _get_converter() -> cattrs.Converter:
    """Return a converter without cattrs' default coercions: 2.7 to 2, "false" to True, "abc" to a list of letters."""
    converter = cattrs.Converter(detailed_validation=False, structure_fallback_factory=lambda hint: _structure_scalar)
    converter.register_structure_hook_func(_is_sequence, _structure_sequence)
    converter.register_structure_hook_func(_is_literal, _structure_literal)
    converter.register_structure_hook_func(_is_union, _structure_union)
    converter.register_structure_hook_func(attrs.has, _structure_nested_options)
    for scalar_type in _SCALAR_DESCRIPTIONS:
        converter.register_structure_hook(scalar_type, _structure_scalar)
    return converter


def _structure_scalar(value: Any, hint: Any) -> Any:
    value = value.item() if isinstance(value, np.generic) else value
    if hint in (int, float) and isinstance(value, numbers.Real) and not isinstance(value, bool):
        if not math.isnan(value) and (hint is float or value == math.floor(value)):
            return hint(value)
    elif hint not in (int, float) and isinstance(value, hint):
        return value
    raise TypeError


def _structure_literal(value: Any, hint: Any) -> Any:
    value = value.item() if isinstance(value, np.generic) else value
    if not any(type(value) is type(choice) and value == choice for choice in typing.get_args(hint)):
        raise ValueError
    return value


def _structure_sequence(value: Any, hint: Any) -> Any:
    if not isinstance(value, list | tuple | range | np.ndarray):
        raise TypeError
    container = typing.get_origin(hint)
    item_hints = typing.get_args(hint)
    if container is not tuple or item_hints[-1] is Ellipsis:
        item_hints = item_hints[:1] * len(value)
    items = [_get_converter().structure(item, item_hint) for item, item_hint in zip(value, item_hints, strict=True)]
    return items if container is list else tuple(items)


def _structure_union(value: Any, hint: Any) -> Any:
    """Convert `value` to the first member that accepts it.

    `type(value)` is tried first, so that `float | int` distinguishes 1 from 1.0.
    """
    for member in sorted(typing.get_args(hint), key=lambda member: member is not type(value)):
        try:
            return _get_converter().structure(value, member)
        except _CONVERSION_ERRORS:
            continue
    raise TypeError


def _structure_nested_options(value: Any, cls: type) -> Any:
    if isinstance(value, cls):
        return value
    if not isinstance(value, Mapping):
        raise TypeError
    return structure_options(cls, value, cls.__name__)


def _is_literal(hint: Any) -> bool:
    return typing.get_origin(hint) is Literal


def _is_union(hint: Any) -> bool:
    return typing.get_origin(hint) in (typing.Union, types.UnionType)


def _is_sequence(hint: Any) -> bool:
    return typing.get_origin(hint) in (tuple, list, Sequence)
