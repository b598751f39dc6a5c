"""PhysioNet's WFDB records."""

from pathlib import Path
from typing import Any, final

from hdsr_core.data.cohort import Cohort
from hdsr_core.errors import DataError
from hdsr_core.ingestion.limits import check_expansion_ratio
from hdsr_core.ingestion.options import ReadOptions
from hdsr_core.ingestion.readers.base import Reader
from hdsr_core.ingestion.signals.recording import (
    SIGNAL_OPTIONS,
    Segments,
    build_recording_cohort,
    collect_warnings,
    number_duplicate_names,
    select_signals,
)
from hdsr_core.utils.formatting import format_names
from hdsr_core.utils.imports import import_optional


@final
class WfdbReader(Reader):
    """Reads one subject at the frame rate, in physical units. The samples of a signal within a frame are averaged."""

    suffixes = (".hea",)
    options = SIGNAL_OPTIONS

    def read(self, path: Path, options: ReadOptions) -> Cohort:
        wfdb = import_optional("wfdb", "wfdb")
        path = path.absolute()  # wfdb downloads a path that begins with a protocol.
        header = wfdb.read_header(path)
        companions = self.list_companion_files(path)
        if absent := [file.name for file in companions if not file.exists()]:
            raise DataError(f"The header refers to {format_names(absent)}, which is not in its directory.")
        stored_bytes = sum(file.stat().st_size for file in (path, *companions))
        check_expansion_ratio(8.0 * (header.n_frames or 0) * header.n_signals, stored_bytes, "The record")
        notes: list[str] = []
        with collect_warnings(notes):
            record = wfdb.read_record(path, layout="uniform")
        signals = record.metadata.signals
        names = number_duplicate_names(signal.name or f"x{index}" for index, signal in enumerate(signals))
        channels, inputs = select_signals(dict.fromkeys(names, header.fs), (), options, notes)
        if averaged := [
            name
            for name, signal in zip(names, getattr(header, "signals", ()), strict=False)
            if (signal.samples_per_frame or 1) > 1 and name in channels + inputs
        ]:
            notes.append(f"Averaged the samples of {format_names(averaged)} within each frame, at {header.fs:g} Hz.")
        samples = record.signals.values
        return build_recording_cohort(
            path.stem,
            samples if channels == names else samples[:, list(map(names.index, channels))],
            channels,
            Segments(dt=1 / header.fs, lengths=len(samples)),
            options,
            inputs=samples[:, list(map(names.index, inputs))],
            input_names=inputs,
            units={name: signal.units or "" for name, signal in zip(names, signals, strict=True)},
            notes=notes,
        )

    def list_companion_files(self, path: Path) -> list[Path]:
        wfdb = import_optional("wfdb", "wfdb")
        header = wfdb.read_header(path.absolute())
        segment_names = [segment.name for segment in getattr(header, "segments", ()) if segment.name != "~"]
        segment_paths = [path.with_name(f"{name}.hea") for name in segment_names]
        headers: list[Any] = [header, *(wfdb.read_header(file.absolute()) for file in segment_paths if file.exists())]
        file_names = {signal.file_name for entry in headers for signal in getattr(entry, "signals", ())} - {"~"}
        return segment_paths + [path.with_name(name) for name in sorted(file_names)]
