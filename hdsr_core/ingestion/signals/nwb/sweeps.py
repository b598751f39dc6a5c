"""Intracellular sweeps, which are the trials of one subject, and the stimulus that belongs to each."""

from typing import Any

import numpy as np

from hdsr_core.data.cohort import Cohort
from hdsr_core.errors import DataError
from hdsr_core.ingestion.column_names import find_name, get_natural_sort_key
from hdsr_core.ingestion.options import ReadOptions
from hdsr_core.ingestion.signals.nwb.series import DatasetLoader, load_values
from hdsr_core.ingestion.signals.recording import Segments, build_recording_cohort
from hdsr_core.utils.formatting import format_count, format_names

_NAMES_BY_UNIT = {"volts": "voltage", "amperes": "current"}


def is_sweep(series: Any) -> bool:
    """Return True if `series` is a `PatchClampSeries`."""
    return hasattr(series, "sweep_number")


def build_cohort_from_sweeps(
    nwb: Any, responses: list[Any], load_dataset: DatasetLoader, subject: str, options: ReadOptions
) -> Cohort:
    """Return one trial per series of `responses`, each from time 0, with the stimuli as an input."""
    options.reject_unsupported({"variable", "channels", "inputs", "input_kind", "missing"}, "intracellular sweeps")
    numbers = [series.sweep_number for series in responses]
    is_numbered = None not in numbers and len(set(numbers)) == len(numbers)
    trials = [str(series.sweep_number) if is_numbered else series.name for series in responses]
    sweeps = dict(sorted(zip(trials, responses, strict=True), key=lambda item: get_natural_sort_key(item[0])))
    rates = {series.rate for series in responses}
    if len(rates) > 1 or None in rates:
        raise DataError(
            f"The sweeps do not have one sampling rate: {format_names(sorted(map(str, rates)))}.",
            fix="name one sweep with --variable.",
        )
    channel = _NAMES_BY_UNIT.get(responses[0].unit, "response")
    for name in options.channels or ():
        find_name(name, [channel], "channel")
    units = {channel: responses[0].unit}
    notes = [f"Read {format_count(len(sweeps), 'sweep')} as trials."]
    stimuli = _match_stimuli(nwb, sweeps) if options.inputs != () else []
    input_names = [_NAMES_BY_UNIT.get(stimulus.unit, "stimulus") for stimulus in stimuli[:1]]
    for name in options.inputs or ():
        find_name(name, input_names, "input")
    units |= dict.fromkeys(input_names, stimuli[0].unit)
    segments = Segments(
        dt=1 / float(responses[0].rate),
        lengths=[len(series.data) for series in sweeps.values()],
        starts=np.zeros(len(sweeps)),
        trials=list(sweeps),
    )
    return build_recording_cohort(
        subject,
        np.concatenate([load_values(series, load_dataset) for series in sweeps.values()]),
        [channel],
        segments,
        options,
        inputs=np.concatenate([load_values(series, load_dataset) for series in stimuli]) if stimuli else None,
        input_names=input_names,
        units=units,
        notes=notes,
    )


def _match_stimuli(nwb: Any, sweeps: dict[str, Any]) -> list[Any]:
    """Return the stimulus of each sweep, from the recordings table or else by sweep number; or [] if none has one."""
    by_number = {
        (series.electrode.name, series.sweep_number): series
        for series in nwb.stimulus.values()
        if is_sweep(series) and series.sweep_number is not None
    }
    by_response = {}
    if (table := nwb.intracellular_recordings) is not None:
        responses = table.category_tables["responses"]["response"][:]
        for response, stimulus in zip(responses, table.category_tables["stimuli"]["stimulus"][:], strict=True):
            if response.timeseries is not None and stimulus.timeseries is not None:
                by_response[response.timeseries.name] = stimulus.timeseries
    stimuli = [
        by_response.get(series.name, by_number.get((series.electrode.name, series.sweep_number)))
        for series in sweeps.values()
    ]
    if all(stimulus is None for stimulus in stimuli) and not any(map(is_sweep, nwb.stimulus.values())):
        return []
    for (trial, series), stimulus in zip(sweeps.items(), stimuli, strict=True):
        if stimulus is None or (len(stimulus.data), stimulus.rate) != (len(series.data), series.rate):
            raise DataError(
                f"Sweep {trial!r} has no stimulus with its sweep number, length and rate.", fix="add --inputs none."
            )
    return stimuli
