"""The European Data Format (EDF) and its 24-bit variant (BDF)."""

from pathlib import Path
from typing import Any, final

import numpy as np
from numpy.typing import NDArray

from hdsr_core.data.cohort import Cohort
from hdsr_core.errors import DataError
from hdsr_core.ingestion.column_names import filter_names
from hdsr_core.ingestion.options import ReadOptions
from hdsr_core.ingestion.readers.base import Reader
from hdsr_core.ingestion.signals.events import (
    ANNOTATIONS,
    add_event_inputs,
    build_annotation_table,
    extract_event_options,
)
from hdsr_core.ingestion.signals.recording import (
    SIGNAL_OPTIONS,
    Segments,
    build_recording_cohort,
    collect_warnings,
    number_duplicate_names,
    select_signals,
)
from hdsr_core.utils.imports import import_optional


@final
class EdfReader(Reader):
    """Reads one subject, in physical units and seconds. It is named after the file, never after the patient field."""

    suffixes = (".edf", ".bdf")
    options = SIGNAL_OPTIONS

    def read(self, path: Path, options: ReadOptions) -> Cohort:
        edfio = import_optional("edfio", "edf")
        notes: list[str] = []
        with collect_warnings(notes):
            # The header is ASCII by the standard, but exports write the prefix micro as the Latin-1 character.
            read_file = edfio.read_bdf if path.suffix.lower() == ".bdf" else edfio.read_edf
            file = read_file(path, header_encoding="latin-1")
        options, event_kinds = extract_event_options(options, [ANNOTATIONS])
        names = number_duplicate_names(signal.label for signal in file.signals)
        signals = dict(zip(names, file.signals, strict=True))
        rates = {name: signal.sampling_frequency for name, signal in signals.items()}
        channels, inputs = select_signals(rates, filter_names("status|trigger", names), options, notes)
        samples = _load_signals({name: signals[name] for name in channels + inputs})
        cohort = build_recording_cohort(
            path.stem,
            samples[:, : len(channels)],
            channels,
            _find_segments(file, len(samples), 1 / rates[channels[0]]),
            options,
            inputs=samples[:, len(channels) :],
            input_names=inputs,
            units={name: signal.physical_dimension for name, signal in signals.items()},
            notes=notes,
        )
        if not event_kinds:
            return cohort
        annotations = file.annotations
        events = build_annotation_table(
            [annotation.onset for annotation in annotations],
            [annotation.duration or 0 for annotation in annotations],
            [annotation.text for annotation in annotations],
        )
        return add_event_inputs(cohort, events, event_kinds)


def _load_signals(signals: dict[str, Any]) -> NDArray[np.float64]:
    """Return the physical values of equally long `signals`, (samples, signals)."""
    samples = np.empty((len(signals), len(next(iter(signals.values())).digital)))
    for target, (name, signal) in zip(samples, signals.items(), strict=True):
        _check_calibration(name, signal)
        target[:] = signal.data
    return samples.T


def _check_calibration(name: str, signal: Any) -> None:
    """Raise `DataError` if a range in the header is invalid, for which edfio would return the digital values."""
    fix = "correct the header or export the recording again, or name other --channels."
    for scale in ("physical", "digital"):
        limits = []
        for attribute, field in ((f"{scale}_min", f"{scale} minimum"), (f"{scale}_max", f"{scale} maximum")):
            try:
                limits.append(getattr(signal, attribute))
            except ValueError as error:
                raise DataError(f"The header field {field!r} of {name!r} is not a number: {error}.", fix=fix) from error
        if limits[0] == limits[1]:
            cause = f"The header fields '{scale} minimum' and '{scale} maximum' of {name!r} are both {limits[0]:g}."
            raise DataError(cause, fix=fix)


def _find_segments(file: Any, sample_count: int, dt: float) -> Segments:
    """Return the time axis. In EDF+D, a new segment starts after each gap of at least half a sample."""
    if file.is_continuous:
        return Segments(dt=dt, lengths=sample_count)
    # A record's annotations begin with its onset. edfio's public API reports only whether there are gaps.
    records = file._timekeeping_signal.digital.reshape(file.num_data_records, -1)
    onsets = np.array([float(record.tobytes().partition(b"\x14")[0].partition(b"\x15")[0]) for record in records])
    gap_samples = (np.diff(onsets) - file.data_record_duration) / dt
    is_ordered = (gap_samples > -0.5) & np.isfinite(gap_samples)
    if not is_ordered.all():
        cause = "A data record begins before the previous one ends."
        raise DataError(cause, where=f"record {is_ordered.argmin() + 2}", fix="export the recording again.")
    first_records = np.flatnonzero(np.append(True, gap_samples >= 0.5))
    lengths = np.diff(first_records, append=len(records)) * (sample_count // len(records))
    return Segments(dt=dt, lengths=lengths, starts=onsets[first_records] - onsets[0])
