"""The flags that correspond to the options of `read`, for every command that takes DATA."""

import csv
import functools
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from hdsr_core.data.cohort import Cohort

_LIST_FLAGS = {  # name: help
    "subject": "Columns that identify the subject.",
    "time": "Time column, or day and beep columns.",
    "trial": "Columns that identify the trial.",
    "channels": "Columns to model.",
    "inputs": "Columns of external inputs; 'time-of-day' adds the time of day.",
    "input_kind": "'event' (0 between values) or 'held' (keeps its last value); or NAME=KIND for each input.",
    "labels": "Columns that describe a subject, or a file to join by id: FILE or FILE,COLUMN,...",
    "missing": "Missing-value codes, such as -99.",
    "pivot": "Column with the channel name, if each row has one value.",
}
_SCALAR_FLAGS: dict[str, tuple[str, type, str]] = {  # name: (metavar, type, help)
    "variable": ("NAME", str, "Array or sheet with the data; '*' if each is a subject."),
    "axes": ("ORDER", str, "Order of an array's axes, such as subjects,channels,time."),
    "dt": ("STEP", float, "Sampling interval; in seconds for timestamps."),
    "gap": ("TIME", float, "Maximum time between rows of one segment."),
    "sampling": ("KIND", str, "'exact' keeps each sample's own time; 'grid' rounds it to a multiple of the interval."),
    "date_format": ("FORMAT", str, "Date format, such as %d/%m/%Y; 'none' keeps numeric times as numbers."),
    "decimal": ("MARK", str, "Decimal separator: '.' or ','."),
    "encoding": ("NAME", str, "Encoding of a text file that is not UTF-8."),
    "reader": ("NAME", str, "Reader to use, regardless of the file extension."),
}


def add_data_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the flags to `command`, which receives those that are set in one argument, `read_options`."""

    @functools.wraps(command)
    def collect_flags(*args: Any, **kwargs: Any) -> Any:
        flags = {name: kwargs.pop(f"read_{name}") for name in (*_LIST_FLAGS, *_SCALAR_FLAGS)}
        list_options = {name: split_names(flags[name]) for name in _LIST_FLAGS if flags[name]}
        scalar_options = {name: flags[name] for name in _SCALAR_FLAGS if flags[name] is not None}
        return command(*args, read_options=list_options | scalar_options, **kwargs)

    for name, (metavar, value_type, help_text) in reversed(_SCALAR_FLAGS.items()):
        flag = f"--{name.replace('_', '-')}"
        click.option(flag, f"read_{name}", metavar=metavar, type=value_type, help=help_text)(collect_flags)
    for name, help_text in reversed(_LIST_FLAGS.items()):
        flag = f"--{name.replace('_', '-')}"
        click.option(flag, f"read_{name}", metavar="A,B", multiple=True, help=help_text)(collect_flags)
    return collect_flags


def read_data(
    source: str | Path, read_options: Mapping[str, Any], default_options: Mapping[str, Any] | None = None
) -> Cohort:
    """Read a cohort, and print its notes, such as the inferred column roles, to standard error."""
    from hdsr_core.ingestion.read import read_with_defaults

    cohort = read_with_defaults(source, read_options, default_options or {})
    print_notes(cohort)
    return cohort


def print_notes(cohort: Cohort) -> None:
    """Print the notes of `cohort` to standard error."""
    for note in cohort.notes:
        click.echo(note, err=True)


def split_names(values: tuple[str, ...]) -> list[str]:
    """Split `values` at commas. A name that contains a comma must be in double quotes."""
    return [name.strip() for row in csv.reader(values, skipinitialspace=True) for name in row]
