"""BrainVision, EEGLAB and FIF files, through MNE."""

import abc
import re
from pathlib import Path
from typing import Any, final

from hdsr_core.data.cohort import Cohort
from hdsr_core.errors import DataError
from hdsr_core.ingestion.files.naming import get_stem
from hdsr_core.ingestion.limits import check_expansion_ratio
from hdsr_core.ingestion.options import ReadOptions
from hdsr_core.ingestion.readers.base import Reader
from hdsr_core.ingestion.signals.mne_objects import build_cohort_from_mne
from hdsr_core.ingestion.signals.recording import SIGNAL_OPTIONS, collect_warnings
from hdsr_core.utils.imports import import_optional

# Warnings about metadata that a cohort does not use.
_IRRELEVANT_WARNING = re.compile(r"naming conventions|multiple events|'boundary' events|head radius|coordinate|filter")


class MneReader(Reader):
    """Reads one subject, named after the file, from a continuous or an epoched recording."""

    options = SIGNAL_OPTIONS

    @abc.abstractmethod
    def open_recording(self, mne: Any, path: Path) -> Any:
        """Return the `Raw` or `Epochs` in `path`. The samples of a `Raw` are not loaded yet."""

    def read(self, path: Path, options: ReadOptions) -> Cohort:
        mne = import_optional("mne", "mne")
        warnings: list[str] = []
        with collect_warnings(warnings), mne.use_log_level("warning"):
            try:
                recording = self.open_recording(mne, path)
            except FileNotFoundError as error:
                raise DataError(f"A part of the recording is missing: {error}") from error
        if hasattr(recording, "n_times"):
            stored_bytes = sum(Path(name).stat().st_size for name in {path, *filter(None, recording.filenames)})
            check_expansion_ratio(8.0 * recording.n_times * len(recording.ch_names), stored_bytes, "The recording")
        notes = tuple(warning for warning in warnings if not _IRRELEVANT_WARNING.search(warning))
        return build_cohort_from_mne(recording, get_stem(path), options, notes)


@final
class BrainVisionReader(MneReader):
    """Reads a header with its marker and data files."""

    suffixes = (".vhdr",)

    def open_recording(self, mne: Any, path: Path) -> Any:
        return mne.io.read_raw_brainvision(path)

    def list_companion_files(self, path: Path) -> list[Path]:
        return [path.with_suffix(".dat")]


@final
class EeglabReader(MneReader):
    """Reads a dataset, with its .fdt file if it has one."""

    suffixes = (".set",)

    def open_recording(self, mne: Any, path: Path) -> Any:
        try:
            return mne.io.read_raw_eeglab(path)
        except TypeError as error:
            if "read_epochs_eeglab" not in str(error):
                raise
        return mne.read_epochs_eeglab(path)


@final
class FifReader(MneReader):
    """Reads raw data or epochs, with the further files of a split recording."""

    suffixes = (".fif", ".fif.gz")

    def open_recording(self, mne: Any, path: Path) -> Any:
        try:
            return mne.io.read_raw_fif(path)
        except ValueError as error:
            if "No raw data" not in str(error):
                raise
        return mne.read_epochs(path, proj=False)

    def list_companion_files(self, path: Path) -> list[Path]:
        second_part = path.with_name(path.name.replace("split-01", "split-02"))
        if second_part == path:
            second_part = path.with_stem(f"{path.stem}-1")
        if not second_part.exists():
            return []
        mne = import_optional("mne", "mne")
        with collect_warnings([]), mne.use_log_level("error"):
            recording = self.open_recording(mne, path)
        if hasattr(recording, "filenames"):
            return [path.with_name(Path(name).name) for name in recording.filenames[1:]]
        pattern = path.name.replace("split-01", "split-*") if "split-01" in path.name else f"{path.stem}-[0-9]*.fif"
        return [part for part in path.parent.glob(pattern) if part != path]
