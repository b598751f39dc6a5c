"""`read`, and its dispatch by the type of the source."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import attrs
import pandas as pd

from hdsr_core.data.cohort import Cohort
from hdsr_core.data.schema import TIME_OF_DAY, TIME_OF_DAY_INPUTS
from hdsr_core.errors import DataError
from hdsr_core.ingestion.column_names import MissingColumnError, get_natural_sort_key
from hdsr_core.ingestion.dict_input import convert_column_dict
from hdsr_core.ingestion.files.collection import read_files
from hdsr_core.ingestion.files.dispatch import add_path_to_errors, index_readers_by_suffix, run_reader
from hdsr_core.ingestion.library_objects import is_library_object, read_library_object
from hdsr_core.ingestion.merging import join_labels
from hdsr_core.ingestion.options import TABLE_OPTIONS, ReadOptions, UnsupportedOptionError
from hdsr_core.ingestion.sampling import apply_sampling
from hdsr_core.ingestion.tables.assemble import build_cohort_from_table
from hdsr_core.ingestion.tables.table import Table, stack_tables
from hdsr_core.utils.formatting import format_names


def read(
    source: str | os.PathLike[str] | pd.DataFrame | Mapping[Any, Any] | Any,
    *,
    reader: str | None = None,
    **keywords: Any,
) -> Cohort:
    """Read a cohort from files, DataFrames, or xarray or MNE objects.

    Options that are not set are detected from the data. Each of the first eight keywords takes one name or several;
    "none" states that no column has that role.

    Args:
        source: A file, a DataFrame, a dict of columns, or an xarray or MNE object; a BIDS data set; or a directory,
            glob pattern or dict with one file, DataFrame or such object per subject. For a `Cohort`, only `sampling`
            and `dt` apply.
        reader: The name of a registered reader. By default, the file's suffix selects it.

    Keyword Args:
        subject: The columns, or for arrays the variables, that identify the subject.
        trial: Those that identify the trial.
        time: Those that give the time.
        channels: The columns to model.
        inputs: The external inputs. "time-of-day" adds the sine and cosine of the time of day.
        labels: Columns that describe a subject; or a file or DataFrame with one row per subject, joined by id.
            Names after a file select its columns. Without any, those that may identify a person are left out.
        missing: Missing-value codes, such as -99.
        pivot: The column that names the channel, in a table with one value per row.
        input_kind: "event" (0 between its values) or "held" (keeps its last value), for all inputs or by name.
        variable: The array or sheet that contains the data; "*" if each is a subject.
        axes: The order of an array's axes, such as "subjects,channels,time".
        dt: The sampling interval; in seconds, for timestamps and for the bins of spike times.
        gap: The maximum time between rows that does not start a new segment.
        sampling: "exact" keeps each sample's own time, and "grid" assigns it to the nearest multiple of `dt`. The
            default is the grid, unless the times fit none, or it would average distinct samples.
        date_format: The format of timestamps, as for `strptime`.
        decimal: The decimal mark, "." or ",".
        encoding: The encoding of a text file. The default is UTF-8.

    Returns:
        The cohort. Its `notes` list the detected roles and the excluded columns.

    Raises:
        DataError: If the source cannot be read, or is ambiguous.
        OptionError: If a keyword is unknown, has an invalid value, or does not apply to the source.
    """
    options = ReadOptions.from_keywords(keywords)
    has_time_of_day = TIME_OF_DAY in (options.inputs or ())
    if has_time_of_day:
        options = attrs.evolve(options, inputs=[name for name in options.inputs or () if name != TIME_OF_DAY] or None)
    label_path = _get_label_path(options)
    label_table = _load_label_table(options)
    label_columns = _get_label_columns(options)
    if label_table is not None:
        options = attrs.evolve(options, labels=None)
    cohort = apply_sampling(_read_source(source, reader, options, label_path), options)
    if label_table is not None:
        cohort = join_labels(cohort, label_table, options.missing, label_columns)
    if has_time_of_day:
        cohort = cohort.match(cohort.channels, list(dict.fromkeys(cohort.input_names + TIME_OF_DAY_INPUTS)))
    if options.missing is not None:
        cohort = attrs.evolve(cohort, schema=attrs.evolve(cohort.schema, missing=options.missing))
    return cohort


def read_with_defaults(source: Any, keywords: Mapping[str, Any], defaults: Mapping[str, Any]) -> Cohort:
    """Return `read(source, **keywords)`, with `defaults` for the options that `keywords` does not set.

    A default is dropped if it does not apply to `source`, or names a column that `source` lacks.
    """
    defaults = {name: value for name, value in defaults.items() if name not in keywords}
    if "dt" in keywords:
        defaults.pop("sampling", None)
    try:
        return read(source, **defaults, **keywords)
    except UnsupportedOptionError as error:
        if error.option not in defaults:
            raise
        inapplicable = [error.option]
    except MissingColumnError as error:
        roles = [
            role for role, names in defaults.items() if role != "missing" and isinstance(names, list | tuple | dict)
        ]
        inapplicable = [role for role in roles if error.name in defaults[role]]
        if not inapplicable:
            raise
    remaining_defaults = {name: value for name, value in defaults.items() if name not in inapplicable}
    return read_with_defaults(source, keywords, remaining_defaults)


def _read_source(source: object, reader_name: str | None, options: ReadOptions, label_path: Path | None) -> Cohort:
    if isinstance(source, str | os.PathLike):
        with add_path_to_errors(source):
            return read_files(Path(source).expanduser(), reader_name, options, label_path)
    if isinstance(source, Cohort) and reader_name is None:
        options.reject_unsupported({"dt"} if source.has_exact_times else (), "this cohort")
        return source
    if is_library_object(source):
        if reader_name is not None:
            raise UnsupportedOptionError.for_source("an object in memory", "reader")
        return read_library_object(source, options)
    table = convert_column_dict(source)
    if table is not None:
        source = table
    frames: list[Any] = list(source.values()) if isinstance(source, Mapping) else [source]
    if not frames or not all(isinstance(frame, pd.DataFrame) for frame in frames):
        raise DataError(f"Cannot read a {type(source).__name__}.", fix="pass arrays to Cohort.from_arrays.")
    if reader_name is not None:
        raise UnsupportedOptionError.for_source("a DataFrame", "reader")
    options.reject_unsupported(TABLE_OPTIONS, "a DataFrame")
    if isinstance(source, Mapping):
        return _read_frames(source, options)
    return build_cohort_from_table(Table(frames[0]), options)


def _read_frames(frames: Mapping[Any, pd.DataFrame], options: ReadOptions) -> Cohort:
    """Read `frames` like a directory of tables, except that the keys name the subjects and set their order."""
    tables = {str(name): Table(frame) for name, frame in frames.items()}
    if len(tables) < len(frames):
        raise DataError("Two keys of the dict are equal as strings, and so name the same subject.", fix="rename one.")
    table = stack_tables(tables, options, are_subjects=True)
    cohort = build_cohort_from_table(table, attrs.evolve(options, one_subject=True))
    if unmatched := sorted(set(cohort.subjects) ^ set(tables), key=get_natural_sort_key):
        raise DataError(
            f"The dict's keys and the subjects in its tables differ: {format_names(unmatched)}.",
            fix="drop the tables' subject column, or join them into one with `pandas.concat`.",
        )
    return cohort.select(list(tables))


def _get_label_path(options: ReadOptions) -> Path | None:
    """Return `options.labels` as a path if its first name has a supported suffix, and None otherwise."""
    names = options.label_names or ()
    is_file = len(names) > 0 and names[0].lower().endswith(tuple(index_readers_by_suffix()))
    return Path(names[0]).expanduser() if is_file else None


def _get_label_columns(options: ReadOptions) -> tuple[str, ...] | None:
    """Return the requested columns of a label table: all of a DataFrame, or the names after a file's; or else None."""
    if isinstance(options.labels, pd.DataFrame):
        return tuple(map(str, options.labels.columns))
    return (options.label_names or ())[1:] or None


def _load_label_table(options: ReadOptions) -> Table | None:
    """Return the table of `options.labels` if that is a DataFrame or a file, and None otherwise."""
    if isinstance(options.labels, pd.DataFrame):
        frame = options.labels
        has_id_index = not any(frame.index.names) and frame.index.dtype.kind == "O"
        return Table(frame.rename_axis("id") if has_id_index else frame)
    path = _get_label_path(options)
    if path is None:
        return None
    encoding = options.encoding if path.suffix.lower() in (".csv", ".tsv", ".txt") else None
    table = run_reader(path, None, ReadOptions(subject=options.subject, encoding=encoding))
    if not isinstance(table, Table):
        raise DataError("The labels must be a table with one row per subject.", where=str(path))
    return table
