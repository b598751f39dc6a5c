"""The Brain Imaging Data Structure (BIDS): the recordings of a data set, and their sidecar tables."""

import csv
from pathlib import Path

import attrs
import pandas as pd

from hdsr_core.data.cohort import Cohort
from hdsr_core.errors import DataError
from hdsr_core.ingestion.files.naming import get_stem, is_in_subject_directory, parse_entities
from hdsr_core.ingestion.options import ReadOptions
from hdsr_core.ingestion.postprocessing import select_channels
from hdsr_core.ingestion.signals.bad_channels import mask_bad_channels
from hdsr_core.ingestion.signals.events import add_event_inputs, extract_event_options
from hdsr_core.utils.formatting import format_names

RECORDING_SUFFIXES = ("eeg", "ieeg", "meg", "emg", "ecephys", "icephys", "ophys", "timeseries")
_EVENT_TYPE_COLUMNS = ("trial_type", "value")  # In order of priority. Their values are levels, even if numeric.
_MAX_DEPTH = 4  # A recording's directories: the data type, session, subject and root.


def is_bids_root(directory: Path) -> bool:
    """Return True if `directory` has subject directories, and a data set description or a participants table."""
    has_metadata = any((directory / name).exists() for name in ("dataset_description.json", "participants.tsv"))
    return has_metadata and any(path.is_dir() for path in directory.glob("sub-*"))


def list_recordings(root: Path) -> list[Path]:
    """Return the files below the subject directories of `root` whose BIDS suffix is that of a recording."""
    return [
        path
        for subject_directory in root.glob("sub-*")
        for path in (subject_directory.rglob("sub-*") if subject_directory.exists() else [subject_directory])
        if path == subject_directory or get_stem(path).rpartition("_")[2] in RECORDING_SUFFIXES
    ]


def _load_sidecar(recording: Path, suffix: str) -> pd.DataFrame | None:
    """Return, as text, the nearest table `*_{suffix}.tsv` whose entities `recording` has too; or None."""
    entities = parse_entities(recording).items()
    for directory in recording.absolute().parents[:_MAX_DEPTH]:
        candidates = [
            path
            for path in directory.glob(f"*{suffix}.tsv")
            if path.stem.rpartition("_")[2] == suffix and parse_entities(path).items() <= entities
        ]
        if candidates:
            path = max(candidates, key=lambda path: len(parse_entities(path)))
            try:
                return pd.read_csv(
                    path, sep="\t", dtype=str, na_values=["n/a", ""], keep_default_na=False, quoting=csv.QUOTE_NONE
                )
            except ValueError as error:
                raise DataError(f"The sidecar {path.name!r} cannot be read: {error}") from error
        if is_bids_root(directory):
            break
    return None


@attrs.frozen(eq=False)
class Sidecars:
    """The tables that describe one recording.

    Attributes:
        channels: The rows of channels.tsv, if there is one.
        events: The rows of events.tsv, if there is one.
    """

    channels: pd.DataFrame | None = None
    events: pd.DataFrame | None = None

    @classmethod
    def load(cls, recording: Path) -> Sidecars:
        """Return the sidecars of `recording`. A file outside a subject directory has none."""
        if not is_in_subject_directory(recording):
            return cls()
        events = _load_sidecar(recording, "events")
        if events is not None:
            if not {"onset", "duration"} <= set(events):
                raise DataError("The recording's events.tsv lacks the column 'onset' or 'duration'.")
            for name in events.columns.difference(list(_EVENT_TYPE_COLUMNS)):
                numbers = pd.to_numeric(events[name], errors="coerce")
                if numbers.count() == events[name].count():
                    events[name] = numbers
                elif name in ("onset", "duration"):
                    raise DataError(f"The column {name!r} of the recording's events.tsv is not numeric.")
        return cls(_load_sidecar(recording, "channels"), events)

    @property
    def event_columns(self) -> list[str]:
        """The columns of events.tsv that can be inputs."""
        return [] if self.events is None else list(self.events.columns.drop(["onset", "duration"]))

    def get_reader_options(self, options: ReadOptions) -> ReadOptions:
        """Return `options` without the inputs that are columns of events.tsv."""
        return extract_event_options(options, self.event_columns)[0]

    def apply(self, cohort: Cohort, options: ReadOptions, *, add_default_events: bool) -> Cohort:
        """Return `cohort` without trigger channels, with NaN in bad channels, and with events as inputs.

        The inputs are the event columns that `options.inputs` names. If that is None, `add_default_events` selects
        the type of each event.
        """
        if self.channels is not None and "name" in self.channels:
            table = self.channels.reindex(columns=["name", "type", "status"]).fillna("").astype(str)
            triggers = set(table["name"][table["type"].str.upper() == "TRIG"]) & set(cohort.channels)
            if triggers and options.channels is None:
                cohort = select_channels(cohort, tuple(name for name in cohort.channels if name not in triggers))
                note = f"Left out {format_names(sorted(triggers))}: event codes."
                cohort = attrs.evolve(cohort, notes=(*cohort.notes, note))
            cohort = mask_bad_channels(cohort, set(table["name"][table["status"].str.lower() == "bad"]))
        if self.events is None:
            return cohort
        if options.inputs is None and add_default_events and len(set(cohort.trials)) == 1:
            columns = [name for name in _EVENT_TYPE_COLUMNS if name in self.events and self.events[name].count()]
            options = attrs.evolve(options, inputs=columns[:1])
        return add_event_inputs(cohort, self.events, extract_event_options(options, self.event_columns)[1])
