"""The options of `read`, with their conversion and validation."""

import math
import numbers
import os
from collections.abc import Iterable
from typing import Any

import attrs
import pandas as pd

from hdsr_core.data.imputation import InputKind, parse_input_kind
from hdsr_core.errors import DataError, OptionError
from hdsr_core.utils.formatting import suggest_name

AXIS_NAMES = {"s": "subjects", "r": "trials", "t": "time", "c": "channels"}


class UnsupportedOptionError(OptionError):
    """The read option named `option` was set, but does not apply to this kind of source."""

    option: str

    @classmethod
    def for_source(cls, source_description: str, option: str) -> UnsupportedOptionError:
        """Return the error for `option`. `source_description` names the source, such as "a DataFrame"."""
        error = cls(f"--{option.replace('_', '-')} does not apply to {source_description}.", fix="leave it out.")
        error.option = option
        return error


class MissingTimesError(DataError):
    """Exact times were requested of a table without a time column."""


def _parse_names(value: Any) -> tuple[str, ...] | None:
    """Return one name or several as a tuple without duplicates. "none" gives (), and None (auto-detection) stays."""
    if value is None:
        return None
    is_collection = isinstance(value, Iterable) and not isinstance(value, str)
    names = tuple(dict.fromkeys(map(str, value if is_collection else [value])))
    return () if names == ("none",) else names


def _parse_labels(value: Any) -> tuple[str, ...] | pd.DataFrame | None:
    return value if isinstance(value, pd.DataFrame) else _parse_names(value)


def _parse_axes(value: Any) -> str | None:
    """Convert "subjects,channels,time", a list of such names, or "sct" to a string of keys of `AXIS_NAMES`."""
    if value is None:
        return None
    tokens = value.replace(",", " ").lower().split() if isinstance(value, str) else list(map(str, value))
    letters = {token: letter for letter, name in AXIS_NAMES.items() for token in (letter, name, name.removesuffix("s"))}
    if len(tokens) == 1 and tokens[0] not in letters:
        tokens = list(tokens[0])
    axes = "".join(letters.get(token, "?") for token in tokens)
    if "?" in axes or "t" not in axes or len(set(axes)) < len(axes):
        raise OptionError(
            f"{value!r} is not an order of axes.",
            fix="list time and any of subjects, trials and channels, once each: --axes subjects,channels,time.",
        )
    return axes


def _validate_positive(_: object, field: attrs.Attribute[Any], value: Any) -> None:
    if value is not None and not (isinstance(value, numbers.Real) and 0 < float(value) < math.inf):
        raise OptionError(f"{field.name} must be a positive number, not {value!r}.")


def _validate_decimal_mark(_: object, field: attrs.Attribute[Any], value: Any) -> None:
    if value not in (None, ".", ","):
        raise OptionError(f"The decimal mark must be '.' or ',', not {value!r}.")


def _validate_sampling(options: ReadOptions, _: attrs.Attribute[Any], value: Any) -> None:
    if not (value is None or (isinstance(value, str) and value in ("exact", "grid"))):
        raise OptionError(f"sampling must be 'exact' or 'grid', not {value!r}.")
    if value == "exact" and options.dt is not None:
        raise UnsupportedOptionError.for_source("exact times (--sampling exact)", "dt")


@attrs.frozen(kw_only=True, eq=False)
class ReadOptions:
    """The keywords of `read`, which documents them, as a `Reader` receives them.

    None requests auto-detection. An empty tuple, from the value "none", states that no column has that role.

    Attributes:
        axes: One key of `AXIS_NAMES` per axis, such as "sct".
        input_kind: "event" or "held" for all inputs, or a dict by input name.
        one_subject: True for each file of a directory or pattern. It is not a keyword of `read`.
    """

    subject: tuple[str, ...] | None = attrs.field(default=None, converter=_parse_names)
    time: tuple[str, ...] | None = attrs.field(default=None, converter=_parse_names)
    trial: tuple[str, ...] | None = attrs.field(default=None, converter=_parse_names)
    channels: tuple[str, ...] | None = attrs.field(default=None, converter=_parse_names)
    inputs: tuple[str, ...] | None = attrs.field(default=None, converter=_parse_names)
    labels: tuple[str, ...] | pd.DataFrame | None = attrs.field(default=None, converter=_parse_labels)
    missing: tuple[str, ...] | None = attrs.field(default=None, converter=_parse_names)
    pivot: tuple[str, ...] | None = attrs.field(default=None, converter=_parse_names)
    input_kind: InputKind | None = attrs.field(default=None, converter=parse_input_kind)
    variable: str | None = None
    axes: str | None = attrs.field(default=None, converter=_parse_axes)
    dt: float | None = attrs.field(default=None, validator=_validate_positive)
    gap: float | None = attrs.field(default=None, validator=_validate_positive)
    sampling: str | None = attrs.field(default=None, validator=_validate_sampling)
    date_format: str | None = None
    decimal: str | None = attrs.field(default=None, validator=_validate_decimal_mark)
    encoding: str | None = None
    one_subject: bool = False

    @classmethod
    def from_keywords(cls, keywords: dict[str, Any]) -> ReadOptions:
        """Return the options for the `keywords` of a call of `read`. An unknown keyword raises `OptionError`."""
        if isinstance(keywords.get("labels"), os.PathLike):
            keywords = {**keywords, "labels": os.fspath(keywords["labels"])}
        for name in keywords:
            if name not in READ_OPTION_NAMES:
                raise OptionError(f"Unknown option {name!r} for reading.", fix=suggest_name(name, READ_OPTION_NAMES))
        return cls(**keywords)

    @property
    def label_names(self) -> tuple[str, ...] | None:
        """The names in `labels`, or None if it is unset or a DataFrame."""
        return self.labels if isinstance(self.labels, tuple) else None

    @property
    def timestamp_format(self) -> str | None:
        """`date_format`, or None if that is "none", which only keeps a numeric time column from becoming dates."""
        return None if self.date_format == "none" else self.date_format

    @property
    def requires_grid(self) -> bool:
        """Whether `sampling` or `dt` rules out exact times."""
        return self.sampling == "grid" or self.dt is not None

    def reject_unsupported(self, supported: Iterable[str], source_description: str) -> None:
        """Raise `UnsupportedOptionError` if an option outside `supported` is set, so that none is silently ignored."""
        for name in sorted(
            set(READ_OPTION_NAMES) - {*supported, "sampling"}
        ):  # `read` applies `sampling` to any source
            if getattr(self, name) is not None:
                raise UnsupportedOptionError.for_source(source_description, name)


READ_OPTION_NAMES = tuple(field.name for field in attrs.fields(ReadOptions) if field.name != "one_subject")
TABLE_OPTIONS = frozenset(READ_OPTION_NAMES) - {"variable", "encoding"}
ARRAY_OPTIONS = frozenset(READ_OPTION_NAMES) - {"pivot", "gap", "date_format", "decimal", "encoding"}
