"""Reading of a file, a directory, a glob pattern or a BIDS data set as one cohort."""

import glob
from pathlib import Path

import attrs
import pandas as pd

from hdsr_core.data.cohort import Cohort
from hdsr_core.errors import DataError
from hdsr_core.ingestion.column_names import (
    KNOWN_SUBJECT_PATTERN,
    filter_names,
    get_natural_sort_key,
)
from hdsr_core.ingestion.files.bids import RECORDING_SUFFIXES, Sidecars, is_bids_root, list_recordings
from hdsr_core.ingestion.files.dispatch import (
    add_path_to_errors,
    find_reader_name,
    index_readers_by_suffix,
    open_reader,
    run_reader,
)
from hdsr_core.ingestion.files.naming import RecordingKey, identify_files, is_in_subject_directory
from hdsr_core.ingestion.merging import concatenate_recordings, join_labels
from hdsr_core.ingestion.options import ReadOptions
from hdsr_core.ingestion.signals.bad_channels import drop_empty_channels
from hdsr_core.ingestion.tables.assemble import build_cohort_from_table
from hdsr_core.ingestion.tables.table import Table, stack_tables
from hdsr_core.utils.formatting import format_count, format_names, suggest_name


def read_files(source: Path, reader_name: str | None, options: ReadOptions, label_path: Path | None) -> Cohort:
    """Read one file, or all data files of a directory, glob pattern or BIDS data set except `label_path`."""
    if source.is_dir() and is_bids_root(source):
        return _read_bids_root(source, reader_name, options, label_path)
    if source.is_file():
        return _read_paths([source], reader_name, options)
    entries = list(source.iterdir()) if source.is_dir() else list(map(Path, glob.glob(str(source), recursive=True)))
    if not entries and not source.is_dir():
        siblings = [path.name for path in source.parent.iterdir()] if source.parent.is_dir() else []
        raise DataError("There is no such file.", fix=suggest_name(source.name, siblings) if siblings else None)
    paths = _filter_data_files(entries, reader_name, label_path)
    if not paths and source.is_dir() and list_recordings(source):
        return _read_bids_root(source, reader_name, options, label_path)
    if not paths:
        suffixes = format_names(index_readers_by_suffix(), 50)
        raise DataError("There is no data file at this path.", fix=f"files must end in one of {suffixes}.")
    return _read_paths(paths, reader_name, options)


def _read_bids_root(root: Path, reader_name: str | None, options: ReadOptions, label_path: Path | None) -> Cohort:
    """Read the recordings of a BIDS data set, with their events as inputs and participants.tsv as labels."""
    paths = _filter_data_files(list_recordings(root), reader_name, label_path)
    if not paths:
        raise DataError(
            f"The BIDS data set has no {format_names(RECORDING_SUFFIXES)} file in a supported format.",
            fix="select the files with a pattern, such as 'sub-*/beh/*_beh.tsv'.",
        )
    participants_path = root / "participants.tsv"
    has_participants = participants_path.exists() and label_path is None
    cohort = _read_paths(
        paths, reader_name, attrs.evolve(options, labels=None) if has_participants else options, is_data_set=True
    )
    recorded = {part for path in paths for part in path.relative_to(root).parts[:1]}
    if absent := sorted(path.name for path in root.glob("sub-*") if path.is_dir() and path.name not in recorded):
        note = f"Left out {format_names(absent)}: no recording in a supported format."
        cohort = attrs.evolve(cohort, notes=(*cohort.notes, note))
    if not has_participants or options.label_names == ():
        return cohort
    with add_path_to_errors(participants_path):
        frame = pd.read_csv(participants_path, sep="\t", dtype=str, na_values=["n/a", ""], keep_default_na=False)
        frame = frame.dropna(axis=1, how="all")
        if len(frame.columns) > 1 or options.label_names:
            cohort = join_labels(cohort, Table(frame), options.missing, options.label_names)
    return cohort


def _filter_data_files(entries: list[Path], reader_name: str | None, label_path: Path | None) -> list[Path]:
    """Return the `entries` that a reader supports, in natural order.

    Hidden files, Excel's lock files, README files, `label_path` and the companions of other files are excluded.

    Raises:
        DataError: If such a file, or a subject directory, is a symbolic link without a target.
    """
    readers = index_readers_by_suffix()
    suffixes = ("",) if reader_name else tuple(readers)
    files = []
    for path in entries:
        is_data = path.name.lower().endswith(suffixes)
        if path.name.startswith((".", "~$")) or path.stem.lower() == "readme":
            continue
        if path.is_symlink() and not path.exists() and (is_data or path.name.startswith("sub-")):
            raise DataError(f"{path.name!r} is a link to a file that is absent.", fix="fetch its target, or remove it.")
        if is_data and path.is_file() and not (label_path and path.samefile(label_path)):
            files.append(path)
    companions = set()
    for path in sorted(files, key=lambda path: path.suffix.lower() == ".dat"):
        if path not in companions:
            with add_path_to_errors(path), open_reader(path, reader_name or find_reader_name(path, readers)) as reader:
                companions.update(reader.list_companion_files(path))
    return sorted(set(files) - companions, key=lambda path: get_natural_sort_key(str(path)))


def _read_paths(
    paths: list[Path], reader_name: str | None, options: ReadOptions, *, is_data_set: bool = False
) -> Cohort:
    """Read `paths` as subjects, or as trials where their names say so. `is_data_set` adds BIDS events as inputs."""
    if len(paths) == 1 and not is_in_subject_directory(paths[0]):
        content = run_reader(paths[0], reader_name, options)
        return content if isinstance(content, Cohort) else build_cohort_from_table(content, options)
    names_file = "file" in (*(options.subject or ()), *(options.trial or ()))
    keys = identify_files(paths, group_trials=options.trial != () and not names_file)
    file_options = attrs.evolve(options, one_subject=True)
    readers = index_readers_by_suffix()
    tables = {}
    cohorts: dict[tuple[str, str | None], Cohort] = {}
    for key, path in zip(keys, paths, strict=True):
        with add_path_to_errors(path):
            name = reader_name or find_reader_name(path, readers)
        with open_reader(path, name) as reader:
            is_table = "pivot" in reader.options
            sidecars = Sidecars() if is_table else Sidecars.load(path)
            reader_options = sidecars.get_reader_options(file_options)
            if options.trial == () and "trial" not in reader.options:
                reader_options = attrs.evolve(reader_options, trial=None)
        content = run_reader(path, name, reader_options)
        if isinstance(content, Table):
            tables[key] = content
        else:
            with add_path_to_errors(path):
                cohorts[key] = sidecars.apply(content, options, add_default_events=is_data_set)
    if tables and cohorts:
        table_name, cohort_name = (next(iter(contents))[0] for contents in (tables, cohorts))
        raise DataError(
            f"The files mix tables, such as {table_name!r}, and arrays, such as {cohort_name!r}.",
            fix="select the subjects' files with a pattern, such as 'directory/*.edf'.",
        )
    if tables:
        cohort = build_cohort_from_table(_stack_recordings(tables, options), file_options)
    elif len(paths) == 1 and len(cohorts[keys[0]]) == 1:
        cohort = attrs.evolve(cohorts[keys[0]], subjects=[keys[0].subject], unnamed=False)
        cohort = drop_empty_channels(cohort, options)
    else:
        cohort = concatenate_recordings(cohorts, options)
    if keys[0].trial is None:
        return cohort
    note = f"Read {len(keys)} files as the trials of {format_count(len(cohort), 'subject')}, by their names."
    return attrs.evolve(cohort, notes=(f"{note} With --trial none, each file is a subject.", *cohort.notes))


def _stack_recordings(tables: dict[RecordingKey, Table], options: ReadOptions) -> Table:
    """Return the rows of all `tables`, with columns for the subject and the trial that their keys give."""
    if next(iter(tables)).trial is None:
        return stack_tables({key.subject: table for key, table in tables.items()}, options)
    keys = {f"{key.subject}/{key.trial}": key for key in tables}
    stacked = stack_tables({name: tables[key] for name, key in keys.items()}, attrs.evolve(options, trial="file"))
    frame = stacked.frame
    has_own_subjects = options.subject or filter_names(KNOWN_SUBJECT_PATTERN, frame.columns[1:])
    sources = frame["file" if has_own_subjects else "subject"]
    trials = sources.map({name: key.trial for name, key in keys.items()})
    if has_own_subjects:
        frame = frame.drop(columns="file")
    else:
        frame = frame.assign(subject=sources.map({name: key.subject for name, key in keys.items()}))
    trial_column = next(name for name in ("run", "session", "segment", "run id") if name not in frame)
    frame.insert(1, trial_column, trials)
    return attrs.evolve(stacked, frame=frame)
