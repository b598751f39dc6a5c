"""Selection of a recording's signals, and construction of its single-subject cohort."""

import contextlib
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import attrs
import numpy as np
from numpy.typing import NDArray

from hdsr_core.data.cohort import Cohort
from hdsr_core.data.imputation import fill_missing_inputs
from hdsr_core.data.schema import CohortSchema
from hdsr_core.data.validation import validate_cohort
from hdsr_core.errors import DataError, OptionError
from hdsr_core.ingestion.column_names import find_name
from hdsr_core.ingestion.options import ReadOptions
from hdsr_core.ingestion.postprocessing import mask_cohort_sentinels
from hdsr_core.utils.array_types import IntArray
from hdsr_core.utils.formatting import format_count, format_names
from hdsr_core.utils.ragged import compute_offsets

SIGNAL_OPTIONS = frozenset({"channels", "inputs", "input_kind", "missing"})


@contextlib.contextmanager
def collect_warnings(notes: list[str]) -> Iterator[None]:
    """Append the warnings of the block to `notes` instead of showing them. Deprecations are discarded."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for category in (DeprecationWarning, PendingDeprecationWarning, FutureWarning, ResourceWarning):
            warnings.simplefilter("ignore", category)
        yield
    notes += dict.fromkeys(str(warning.message) for warning in caught)


def number_duplicate_names(names: Iterable[str]) -> list[str]:
    """Return `names` with " (2)", " (3)", ... after each repetition of a name."""
    counts: Counter[str] = Counter()
    unique_names = []
    for name in names:
        counts[name] += 1
        unique_names.append(f"{name} ({counts[name]})" if counts[name] > 1 else name)
    return unique_names


def select_signals(
    rates: Mapping[str, float], triggers: Sequence[str], options: ReadOptions, notes: list[str]
) -> tuple[list[str], list[str]]:
    """Return the names of the channels and of the inputs, which all have one sampling rate.

    Args:
        rates: The sampling rate of each signal.
        triggers: The signals that hold event codes. They are channels only if `options.channels` names them.
        options: Without `channels`, the signals at the rate of the majority are selected.
        notes: Receives a note on the excluded signals.
    """
    inputs = [find_name(name, rates, "signal") for name in options.inputs or ()]
    if options.channels is None:
        triggers = [name for name in triggers if name not in inputs]
        candidate_rates = {name: rate for name, rate in rates.items() if name not in inputs + triggers}
        channels = _select_majority_rate_signals(candidate_rates, notes)
        if triggers:
            notes.append(f"Left out {format_names(triggers)}: event codes.")
    else:
        channels = [find_name(name, rates, "signal") for name in options.channels]
    if not channels:
        raise OptionError("There must be at least one channel.")
    example_by_rate = {rates[name]: name for name in channels + inputs}
    if len(example_by_rate) != 1:
        examples = ", ".join(f"{name!r} has {rate:g} Hz" for rate, name in example_by_rate.items())
        raise DataError(f"Sampling rates differ: {examples}.", fix="name signals of one rate.")
    return channels, inputs


def _select_majority_rate_signals(rates: dict[str, float], notes: list[str]) -> list[str]:
    """Return the signals at the rate that more than half of them share, or all if there is no such rate."""
    if not rates:
        raise DataError("The file contains no signals.")
    majority_rate, count = Counter(rates.values()).most_common(1)[0]
    if not len(rates) / 2 < count < len(rates):
        return list(rates)
    excluded = format_names((f"{name} ({rate:g} Hz)" for name, rate in rates.items() if rate != majority_rate), 30)
    notes.append(f"Selected the {count} signals at {majority_rate:g} Hz. Left out those at other rates: {excluded}.")
    return [name for name, rate in rates.items() if rate == majority_rate]


def get_declared_kinds(input_names: Sequence[str], options: ReadOptions) -> dict[str, str]:
    """Return the kind of each of `input_names` that `options.input_kind` covers."""
    if isinstance(options.input_kind, str):
        return dict.fromkeys(input_names, options.input_kind)
    return {find_name(name, input_names, "input"): kind for name, kind in (options.input_kind or {}).items()}


def _to_int_vector(value: Any) -> IntArray:
    return np.array(value, np.int64, ndmin=1)


def _to_float_vector(value: Any) -> NDArray[np.float64]:
    return np.array(value, np.float64, ndmin=1)


@attrs.frozen(kw_only=True, eq=False)
class Segments:
    """The evenly sampled parts of a recording.

    Attributes:
        dt: The sampling interval, in seconds.
        lengths: (segments,). The sample count of each.
        starts: (segments,). The time of each first sample.
        trials: (segments,). The trial names, or None if the segments are one trial with gaps.
    """

    dt: float
    lengths: IntArray = attrs.field(converter=_to_int_vector)
    starts: NDArray[np.float64] = attrs.field(default=0.0, converter=_to_float_vector)
    trials: Sequence[object] | None = None


def build_recording_cohort(
    subject: str,
    values: NDArray[Any],
    channels: Sequence[str],
    segments: Segments,
    options: ReadOptions,
    *,
    inputs: NDArray[Any] | None = None,
    input_names: Sequence[str] = (),
    units: Mapping[str, str],
    notes: Sequence[str],
) -> Cohort:
    """Return the cohort of one subject. It takes ownership of `values` and `inputs`, and does not copy them.

    Args:
        subject: The subject's name.
        values: (samples, channels).
        channels: The names of the columns of `values`.
        segments: The time axis.
        options: Supplies the missing-value codes and the input kinds. No other codes are searched for.
        inputs: (samples, inputs).
        input_names: The names of the columns of `inputs`.
        units: The physical units by name. Blank ones, and those of other signals, are ignored.
        notes: The reader's notes.
    """
    segment_count = len(segments.lengths)
    if segments.trials is None and segment_count > 1:
        notes = [*notes, f"Started {format_count(segment_count - 1, 'new segment')} after a gap in the recording."]
    cohort = Cohort(
        values=values,
        offsets=compute_offsets(segments.lengths),
        owners=np.zeros(segment_count),
        subjects=[subject],
        channels=channels,
        inputs=np.empty((len(values), 0), values.dtype) if inputs is None else inputs,
        input_names=input_names,
        trials=["0"] * segment_count if segments.trials is None else segments.trials,
        starts=segments.starts,
        schema=CohortSchema(
            dt=segments.dt,
            input_kinds=tuple(get_declared_kinds(input_names, options).items()),
            units=tuple((name, units[name]) for name in (*channels, *input_names) if units.get(name)),
        ),
        notes=notes,
    )
    validate_cohort(cohort)
    return fill_missing_inputs(mask_cohort_sentinels(cohort, options.missing or ()))
