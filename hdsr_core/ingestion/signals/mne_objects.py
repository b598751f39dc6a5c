"""Conversion of MNE's `Raw` and `Epochs` to a cohort, in the SI units in which MNE holds them."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hdsr_core.data.cohort import Cohort
from hdsr_core.errors import DataError
from hdsr_core.ingestion.options import ReadOptions
from hdsr_core.ingestion.signals.bad_channels import drop_empty_channels, mask_bad_channels
from hdsr_core.ingestion.signals.events import (
    ANNOTATIONS,
    add_event_inputs,
    build_annotation_table,
    extract_event_options,
)
from hdsr_core.ingestion.signals.recording import Segments, build_recording_cohort, select_signals
from hdsr_core.utils.formatting import format_count

_UNITS_BY_FIFF_CODE = {107: "V", 112: "T", 201: "T/m"}
_BOUNDARY = re.compile(r"(?i)((bad|edge) )?boundary|edge.*|new segment/?")  # An annotation of a discontinuity.


def build_cohort_from_mne(recording: Any, subject: str, options: ReadOptions, notes: tuple[str, ...] = ()) -> Cohort:
    """Return the cohort of one subject. Epochs are its trials. `recording` is not modified, and shares no memory.

    Bad channels and spans annotated as bad are missing. A boundary annotation starts a new segment.
    """
    all_notes = list(notes)
    options, event_kinds = extract_event_options(options, [ANNOTATIONS])
    names = list(recording.ch_names)
    rate = float(recording.info["sfreq"])
    triggers = [name for name, kind in zip(names, recording.get_channel_types(), strict=True) if kind == "stim"]
    channels, input_names = select_signals(dict.fromkeys(names, rate), triggers, options, all_notes)
    picks = [names.index(name) for name in channels + input_names]
    is_epoched = hasattr(recording, "drop_log")
    if is_epoched:
        if event_kinds:
            raise DataError(f"{ANNOTATIONS!r} cannot be an input of epochs.", fix="read the continuous recording.")
        samples, segments = _load_epochs(recording, picks)
    else:
        annotations = recording.annotations
        events = build_annotation_table(
            annotations.onset - recording.first_time, annotations.duration, map(str, annotations.description)
        )
        samples = recording.get_data(picks, verbose="error").T
        is_boundary = np.array([bool(_BOUNDARY.fullmatch(text)) for text in events[ANNOTATIONS]], bool)
        is_bad = np.array([text.lower().startswith("bad") for text in events[ANNOTATIONS]], bool) & ~is_boundary
        _mask_bad_spans(samples[:, : len(channels)], recording, np.flatnonzero(is_bad), channels, all_notes)
        boundary_rows = np.ceil(np.round(events["onset"].to_numpy()[is_boundary] * rate, 1))
        offsets = np.unique(np.clip([0, *boundary_rows, len(samples)], 0, len(samples)))
        segments = Segments(dt=1 / rate, lengths=np.diff(offsets), starts=offsets[:-1] / rate)
        events = events[~is_boundary & ~is_bad]
    if samples.dtype.kind == "c":
        raise DataError("The data contain complex numbers; expected real numbers.")
    cohort = build_recording_cohort(
        subject,
        samples[:, : len(channels)],
        channels,
        segments,
        options,
        inputs=samples[:, len(channels) :],
        input_names=input_names,
        units={entry["ch_name"]: _UNITS_BY_FIFF_CODE.get(int(entry["unit"]), "") for entry in recording.info["chs"]},
        notes=all_notes,
    )
    cohort = drop_empty_channels(mask_bad_channels(cohort, recording.info["bads"]), options)
    return cohort if is_epoched else add_event_inputs(cohort, events, event_kinds)


def _load_epochs(epochs: Any, picks: list[int]) -> tuple[NDArray[Any], Segments]:
    """Return the channels `picks` of all epochs, (samples, picks), and one trial per epoch, named by its index."""
    if not epochs.preload:  # Loading applies the rejection criteria, which modifies the object.
        epochs = epochs.copy().load_data()
    data = epochs.get_data(copy=False, verbose="error")
    epoch_count, _, length = data.shape
    if not epoch_count:
        raise DataError("The data are empty: every epoch was dropped.")
    samples = np.empty((len(picks), epoch_count, length), data.dtype)
    for target, index in zip(samples, picks, strict=True):
        target[:] = data[:, index]
    segments = Segments(
        dt=1 / epochs.info["sfreq"],
        lengths=np.full(epoch_count, length),
        starts=np.full(epoch_count, epochs.times[0]),
        trials=epochs.selection.tolist(),
    )
    return samples.reshape(len(picks), -1).T, segments


def _mask_bad_spans(
    values: NDArray[Any], raw: Any, annotation_indices: NDArray[Any], channels: list[str], notes: list[str]
) -> None:
    """Write NaN to `values`, (samples, channels), during the given annotations, in the channels that each names."""
    annotations = raw.annotations
    for index in annotation_indices:
        onset = annotations.onset[index] - raw.first_time
        first_row, end_row = np.rint(np.array([onset, onset + annotations.duration[index]]) * raw.info["sfreq"])
        names = annotations.ch_names[index]
        columns = np.isin(channels, names) if names else slice(None)
        values[max(int(first_row), 0) : max(int(end_row), 0), columns] = np.nan
    if len(annotation_indices):
        notes.append(f"Treated {format_count(len(annotation_indices), 'span')} annotated as bad as missing.")
