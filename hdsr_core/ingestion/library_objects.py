"""Recognition and conversion of xarray and MNE objects. Neither library is imported: an instance implies its module."""

import sys
from collections.abc import Mapping
from typing import Any

import attrs

from hdsr_core.data.cohort import Cohort
from hdsr_core.errors import DataError
from hdsr_core.ingestion.merging import concatenate_recordings
from hdsr_core.ingestion.options import ReadOptions
from hdsr_core.ingestion.signals.mne_objects import build_cohort_from_mne
from hdsr_core.ingestion.signals.recording import SIGNAL_OPTIONS
from hdsr_core.ingestion.xarray_input import build_cohort_from_xarray

_XARRAY_CLASSES = (("xarray", "DataArray"), ("xarray", "Dataset"))
_MNE_CLASSES = (("mne.io.base", "BaseRaw"), ("mne.epochs", "BaseEpochs"))


def _is_instance(value: object, classes: tuple[tuple[str, str], ...]) -> bool:
    return any(isinstance(value, getattr(sys.modules.get(module), name, ())) for module, name in classes)


def _is_recording(value: Any) -> bool:
    """Return True for an object that can be one subject or trial. A vector, or unnamed axes, count as a plain array."""
    if _is_instance(value, _XARRAY_CLASSES):
        return isinstance(value, Mapping) or (value.ndim > 1 and len(value.coords) > 0)
    return _is_instance(value, _MNE_CLASSES)


def _list_trials(entry: Any) -> list[Any]:
    return list(entry) if isinstance(entry, list | tuple) else [entry]


def is_library_object(data: object) -> bool:
    """Return True for an xarray or MNE object, or a list or dict with such an object, or a list of them, by subject."""
    if _is_instance(data, _XARRAY_CLASSES + _MNE_CLASSES):
        return True
    if not isinstance(data, Mapping | list | tuple):
        return False
    first = next(iter(data.values() if isinstance(data, Mapping) else data), None)
    return _is_recording(first[0] if isinstance(first, list | tuple) and first else first)


def has_own_time_axis(data: Any) -> bool:
    """Return `is_library_object(data)`, except for a `DataArray` without coordinates, which is a plain array."""
    return is_library_object(data) and len(getattr(data, "coords", [None])) > 0


def read_library_object(data: Any, options: ReadOptions) -> Cohort:
    """Convert `data`, for which `is_library_object` is True, to a cohort."""
    if _is_instance(data, _XARRAY_CLASSES):
        return build_cohort_from_xarray(data, options)
    if _is_instance(data, _MNE_CLASSES):
        options.reject_unsupported(SIGNAL_OPTIONS, "an MNE object")
        return attrs.evolve(build_cohort_from_mne(data, "0", options), unnamed=True)
    entries = data.items() if isinstance(data, Mapping) else enumerate(data)
    recording_options = attrs.evolve(options, one_subject=True)
    recordings = {}
    for subject, entry in entries:
        trials = _list_trials(entry)
        for index, trial in enumerate(trials):
            if not _is_instance(trial, _XARRAY_CLASSES + _MNE_CLASSES):
                raise DataError(f"The data mix xarray or MNE objects with a {type(trial).__name__}.")
            key = (str(subject), str(index) if len(trials) > 1 else None)
            recordings[key] = read_library_object(trial, recording_options)
    return attrs.evolve(concatenate_recordings(recordings, options), unnamed=not isinstance(data, Mapping))
