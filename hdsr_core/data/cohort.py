"""The `Cohort` container: a flat array of samples, divided into segments, each of which belongs to one subject."""

import hashlib
import html
import json
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, final

import attrs
import numpy as np
import pandas as pd
from numpy.typing import DTypeLike, NDArray

from hdsr_core.data.array_input import build_label_table, flatten_series, flatten_times, order_by_subject, strip_padding
from hdsr_core.data.bands import transform_bands
from hdsr_core.data.column_matching import match_columns
from hdsr_core.data.exact_times import assign_times, validate_exact_times
from hdsr_core.data.export import build_long_table, write_cohort
from hdsr_core.data.imputation import expand_input_kind, fill_missing_inputs, parse_input_kind
from hdsr_core.data.own_channels import make_own_names
from hdsr_core.data.schema import CohortSchema, make_default_names
from hdsr_core.data.summary import describe_cohort
from hdsr_core.data.validation import validate_cohort
from hdsr_core.data.xarray_export import build_data_array
from hdsr_core.errors import DataError, OptionError
from hdsr_core.utils.array_types import FloatArray, IntArray
from hdsr_core.utils.formatting import format_count, suggest_name
from hdsr_core.utils.ragged import compute_offsets, concatenate_ranges, find_run_starts, index_within_runs


def _make_read_only_view(array: Any, dtype: DTypeLike | None = None) -> NDArray[Any]:
    view: NDArray[Any] = np.asanyarray(array, dtype=dtype).view()
    view.flags.writeable = False
    return view


def _to_float_array(array: Any) -> FloatArray:
    array = np.asanyarray(array)
    return _make_read_only_view(array, None if array.dtype in (np.float32, np.float64) else np.float64)


def _to_int_array(array: Any) -> IntArray:
    return _make_read_only_view(array, np.int64)


def _to_time_array(array: Any) -> NDArray[np.float64]:
    return _make_read_only_view(array, np.float64)


def _to_string_tuple(names: Iterable[object]) -> tuple[str, ...]:
    return tuple(map(str, names))


def _to_string_array(names: Iterable[object]) -> NDArray[np.object_]:
    return _make_read_only_view(_to_string_tuple(names), object)


@final
@attrs.frozen(kw_only=True, eq=False, repr=False)
class Cohort:
    """Time series of many subjects, of any lengths. Immutable.

    Attributes:
        values: (samples, channels). NaN marks a missing value.
        offsets: (segments + 1,). Segment s is `values[offsets[s]:offsets[s + 1]]`, a series without a break.
        owners: (segments,). The subject index of each segment, non-decreasing. Every subject has a segment.
        subjects: The subject names.
        channels: The names of the columns of `values`.
        schema: The sampling interval, the clock and the names of the key columns.
        inputs: (samples, inputs). The external inputs.
        input_names: The names of the columns of `inputs`.
        trials: (segments,). Trial names. Adjacent segments of one subject with equal names are one trial with a gap.
        starts: (segments,). The time of each segment's first sample.
        exact_times: (samples,). Each sample's own time, or None if the samples of a segment are `schema.dt` apart.
            It determines `starts` and `schema.sampling`.
        notes: The roles that the reader assigned to columns or variables, and what it excluded and why.
        unnamed: True if the source had no subject names, so that `subjects` holds only positions.
        lower: The lower bound of a forecast's prediction interval.
        upper: The upper bound of that interval.
        median: The median of a forecast, whose `values` are the mean.
    """

    values: FloatArray = attrs.field(converter=_to_float_array)
    offsets: IntArray = attrs.field(converter=_to_int_array)
    owners: IntArray = attrs.field(converter=_to_int_array)
    subjects: tuple[str, ...] = attrs.field(converter=_to_string_tuple)
    channels: tuple[str, ...] = attrs.field(converter=_to_string_tuple)
    schema: CohortSchema = attrs.field(factory=CohortSchema)
    inputs: FloatArray = attrs.field(converter=_to_float_array)
    input_names: tuple[str, ...] = attrs.field(converter=_to_string_tuple)
    _labels: pd.DataFrame = attrs.field(factory=pd.DataFrame, alias="labels")
    trials: NDArray[np.object_] = attrs.field(converter=_to_string_array)
    starts: NDArray[np.float64] = attrs.field(converter=_to_time_array)
    exact_times: NDArray[np.float64] | None = attrs.field(
        default=None, converter=attrs.converters.optional(_to_time_array)
    )
    notes: tuple[str, ...] = attrs.field(default=(), converter=_to_string_tuple)
    unnamed: bool = False
    lower: Cohort | None = None
    upper: Cohort | None = None
    median: Cohort | None = None

    @inputs.default
    def _make_default_inputs(self) -> FloatArray:
        return np.empty((len(self.values), 0), self.values.dtype)

    @input_names.default
    def _make_default_input_names(self) -> tuple[str, ...]:
        return make_default_names(self.inputs.shape[-1], "u")

    @trials.default
    def _make_default_trials(self) -> list[int]:
        """Make each segment a trial, numbered from 0 within its subject."""
        return list(index_within_runs(find_run_starts(self.owners)).tolist())

    @starts.default
    def _make_default_starts(self) -> NDArray[np.float64]:
        """Start each trial at time 0, with no gap between its segments."""
        first_of_trial = np.arange(len(self.owners)) - index_within_runs(find_run_starts(self.owners, self.trials))
        return _to_time_array((self.offsets[:-1] - self.offsets[first_of_trial]) * self.schema.dt)

    def __attrs_post_init__(self) -> None:
        sample_count = len(self.values)
        segment_count = len(self.owners)
        for name, actual, expected in (
            ("values", self.values.shape, (sample_count, len(self.channels))),
            ("inputs", self.inputs.shape, (sample_count, len(self.input_names))),
            ("offsets", self.offsets.shape, (segment_count + 1,)),
            ("trials", self.trials.shape, (segment_count,)),
            ("starts", self.starts.shape, (segment_count,)),
            ("times", (sample_count,) if self.exact_times is None else self.exact_times.shape, (sample_count,)),
        ):
            if actual != expected:
                raise DataError(f"A cohort's {name} have shape {actual}, but its names and sizes require {expected}.")
        if self.offsets[0] != 0 or self.offsets[-1] != sample_count or (np.diff(self.offsets) < 0).any():
            raise DataError(f"A cohort's offsets must be non-decreasing from 0 to its sample count, {sample_count}.")
        if not np.array_equal(self.owners[find_run_starts(self.owners)], np.arange(len(self.subjects))):
            raise DataError(f"A cohort's owners must list the indices of its {len(self.subjects)} subjects in order.")
        for kind, names in (("subjects", self.subjects), ("columns", self.channels + self.input_names)):
            if len(set(names)) < len(names):
                raise DataError(f"Two {kind} are named {Counter(names).most_common(1)[0][0]!r}.", fix="rename one.")
        labels = self._labels.set_axis(self._labels.index.map(str)).copy()
        object.__setattr__(self, "_labels", labels)
        schema = attrs.evolve(self.schema, sampling="exact" if self.has_exact_times else "grid")
        object.__setattr__(self, "schema", schema)
        if self.exact_times is not None:
            validate_exact_times(self)
            has_samples = np.diff(self.offsets) > 0
            starts = self.starts.copy()
            starts[has_samples] = self.exact_times[self.offsets[:-1][has_samples]]
            object.__setattr__(self, "starts", _to_time_array(starts))

    @classmethod
    def from_arrays(
        cls,
        series: Any,
        *,
        subjects: Iterable[object] | None = None,
        channels: Iterable[object] | None = None,
        inputs: Any = None,
        input_names: Iterable[object] | None = None,
        input_kind: str | Mapping[str, str] | None = None,
        labels: Any = None,
        dt: float | None = None,
        times: Any = None,
    ) -> Cohort:
        """Build a cohort from arrays or tensors, which are copied unless they are memory maps.

        Args:
            series: (subjects, time, channels) or (subjects, time), with any NaN padding at the end; or a list or dict
                with one entry per subject: (time, channels), (time,), or a list or array of such trials.
            subjects: Subject names. The default is the keys of a dict, and otherwise "0", "1", ...
            channels: Channel names. The default is "x0", "x1", ... Without names, subjects may differ in their
                number of columns. No two then share a channel, and the names are "subject/x0" and so on.
            inputs: External inputs, with the same subjects, trials and lengths as `series`.
            input_names: Input names. The default is "u0", "u1", ...
            input_kind: "event" or "held", for all inputs or by name. Where it is NaN, an event is 0, and a held
                input keeps its last value. The default is "held".
            labels: A DataFrame or mapping of columns, with one row per subject in order, or indexed by subject.
            dt: The sampling interval. The default is 1.
            times: In place of `dt`, the increasing time of each sample, with the same subjects, trials and lengths as
                `series`; or one vector for all. Unless they are evenly spaced, the cohort has exact times.

        Returns:
            A cohort with one segment per trial. Without `times`, each starts at time 0.

        Raises:
            DataError: If the data are empty, infinite or not real numbers, or if shapes or name counts disagree.
        """
        if times is not None and dt is not None:
            raise OptionError("Both `times` and `dt` are given.", fix="give one of them.")
        if isinstance(series, Mapping):
            inputs = order_by_subject(inputs, series, "inputs")
            times = order_by_subject(times, series, "times")
            if subjects is None:
                subjects = series.keys()
            series = list(series.values())
        flat = flatten_series(series, "data", allows_own_columns=channels is None)
        flat_inputs = flat._replace(values=flat.values[:, :0]) if inputs is None else flatten_series(inputs, "inputs")
        if not (np.array_equal(flat.lengths, flat_inputs.lengths) and np.array_equal(flat.owners, flat_inputs.owners)):
            raise DataError("The inputs do not have the same subjects, trials and lengths as the data.")
        flat_times = flat._replace(values=flat.values[:, :0]) if times is None else flatten_times(times, flat)
        if not isinstance(series, list | tuple | np.memmap):
            flat, flat_inputs, flat_times = strip_padding(flat, flat_inputs, flat_times)
        subject_count = flat.owners[-1] + 1
        subject_names = _to_string_tuple(range(subject_count) if subjects is None else subjects)
        if len(subject_names) != subject_count:
            raise DataError(f"There are {len(subject_names)} names for {subject_count} subjects.")
        if flat.widths:
            channels = [name for pair in zip(subject_names, flat.widths, strict=True) for name in make_own_names(*pair)]
        cohort = cls(
            values=flat.values,
            offsets=compute_offsets(flat.lengths),
            owners=flat.owners,
            subjects=subject_names,
            unnamed=subjects is None,
            channels=make_default_names(flat.values.shape[1]) if channels is None else channels,
            inputs=flat_inputs.values,
            input_names=make_default_names(flat_inputs.values.shape[1], "u") if input_names is None else input_names,
            labels=build_label_table(labels, subject_names),
            schema=CohortSchema(dt=1.0 if dt is None else dt),
        )
        validate_cohort(cohort)
        if times is not None:
            cohort = assign_times(cohort, flat_times.values[:, 0].astype(np.float64))
        if kinds := expand_input_kind(parse_input_kind(input_kind), cohort.input_names):
            cohort = attrs.evolve(cohort, schema=attrs.evolve(cohort.schema, input_kinds=tuple(kinds.items())))
        return fill_missing_inputs(cohort)

    @property
    def labels(self) -> pd.DataFrame:
        """A copy of the subject metadata, with one row per subject. Labels are never modelled."""
        index = pd.Index(self.subjects, name="/".join(self.schema.subject))
        return self._labels.reindex(index).copy()

    @cached_property
    def _first_segments(self) -> IntArray:
        """(subjects + 1,). The index of each subject's first segment, followed by the segment count."""
        return np.searchsorted(self.owners, np.arange(len(self) + 1))

    @cached_property
    def _subject_indices(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.subjects)}

    @cached_property
    def bounds(self) -> IntArray:
        """(subjects + 1,). Subject i is `values[bounds[i]:bounds[i + 1]]`."""
        return _to_int_array(self.offsets[self._first_segments])

    @property
    def lengths(self) -> IntArray:
        """(subjects,). The sample count of each subject, missing samples included."""
        return np.diff(self.bounds)

    @property
    def has_exact_times(self) -> bool:
        """Whether each sample has its own time. `schema.dt` is then only the typical interval."""
        return self.exact_times is not None

    @property
    def times(self) -> NDArray[np.float64]:
        """(samples,). The time of each sample."""
        if self.exact_times is not None:
            return self.exact_times
        lengths = np.diff(self.offsets)
        return np.repeat(self.starts, lengths) + concatenate_ranges(0, lengths) * self.schema.dt

    def compute_times(self, rows: IntArray) -> NDArray[np.float64]:
        """Return `times[rows]`, in the shape of `rows`, without computing the times of other samples."""
        if self.exact_times is not None:
            return np.asarray(self.exact_times[rows])
        segments = self.offsets.searchsorted(rows, "right") - 1
        return np.asarray(self.starts[segments] + (rows - self.offsets[segments]) * self.schema.dt)

    def index(self, subject: object) -> int:
        """Return the index of `str(subject)` in `subjects`, or raise `DataError` if it is not there."""
        if str(subject) not in self._subject_indices:
            raise DataError(f"There is no subject {str(subject)!r}.", fix=suggest_name(subject, self.subjects))
        return self._subject_indices[str(subject)]

    def __len__(self) -> int:
        return len(self.subjects)

    def __iter__(self) -> Iterator[str]:
        return iter(self.subjects)

    def __contains__(self, subject: object) -> bool:
        return str(subject) in self._subject_indices

    def __getitem__(self, subject: object) -> FloatArray:
        """Return a read-only view of one subject's samples, (time, channels), with its segments concatenated."""
        index = self.index(subject)
        return self.values[self.bounds[index] : self.bounds[index + 1]]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> FloatArray:
        """Return a copy of the values as (subjects, time, channels), padded with NaN."""
        if copy is False:
            raise ValueError("A cohort cannot be converted to an array with copy=False.")
        max_length = self.lengths.max(initial=0)
        padded = np.full((len(self), max_length, len(self.channels)), np.nan, self.values.dtype)
        padded[np.arange(max_length) < self.lengths[:, None]] = self.values
        return padded if dtype is None else padded.astype(dtype, copy=False)

    def select(self, subjects: Iterable[object]) -> Cohort:
        """Select subjects by name.

        Args:
            subjects: One name, or an iterable of names.

        Returns:
            A cohort with only these subjects, in this order.
        """
        names = [subjects] if isinstance(subjects, str) else subjects
        indices = np.array([self.index(name) for name in names], dtype=np.int64)
        first_segments = self._first_segments[indices]
        segments = concatenate_ranges(first_segments, self._first_segments[indices + 1] - first_segments)
        selected = self._slice_segments(segments, self.offsets[segments], self.offsets[segments + 1])
        return attrs.evolve(selected, unnamed=False)

    def split(self, share: float) -> tuple[Cohort, Cohort]:
        """Split each subject's series in time.

        Args:
            share: The fraction of each subject's observed samples that goes to the tail, between 0 and 1.

        Returns:
            The head and the tail. Each has at least one observed sample per subject, except that a subject with
            fewer than two has one empty segment as its tail.
        """
        if not 0 < share < 1:
            raise OptionError(f"The share to split off must lie between 0 and 1, not {share}.")
        observed_rows = np.append(np.flatnonzero(~np.isnan(self.values).all(axis=1)), len(self.values))
        observed_offsets = np.searchsorted(observed_rows, self.bounds)
        counts = np.diff(observed_offsets)
        tail_counts = np.clip(np.rint(share * counts).astype(np.int64), 1, np.maximum(counts - 1, 1))
        first_tail_rows = observed_rows[observed_offsets[1:] - tail_counts]
        split_rows = np.where(counts > 1, first_tail_rows, self.bounds[1:])[self.owners]
        start_rows = self.offsets[:-1]
        end_rows = self.offsets[1:]
        is_first_segment = find_run_starts(self.owners)
        head = np.flatnonzero((start_rows < split_rows) | is_first_segment)
        tail = np.flatnonzero((end_rows > split_rows) | np.roll(is_first_segment, -1))
        return (
            self._slice_segments(head, start_rows[head], np.minimum(end_rows, split_rows)[head]),
            self._slice_segments(tail, np.maximum(start_rows, split_rows)[tail], end_rows[tail]),
        )

    def _slice_segments(self, segments: IntArray, start_rows: IntArray, end_rows: IntArray) -> Cohort:
        """Return rows `start_rows[i]:end_rows[i]` of each `segments[i]`, as a view if the ranges are contiguous."""
        lengths = end_rows - start_rows
        is_contiguous = len(segments) and np.array_equal(start_rows[1:], end_rows[:-1])
        rows = slice(start_rows[0], end_rows[-1]) if is_contiguous else concatenate_ranges(start_rows, lengths)
        is_first_segment = find_run_starts(self.owners[segments]) | (np.diff(segments, prepend=-1) <= 0)
        subjects = [self.subjects[index] for index in self.owners[segments[is_first_segment]]]
        starts = self.starts[segments] + (start_rows - self.offsets[segments]) * self.schema.dt
        if self.exact_times is not None:  # An empty slice starts one typical interval after the preceding sample.
            is_shifted = start_rows > self.offsets[segments]
            starts[is_shifted] = self.exact_times[start_rows[is_shifted] - 1] + self.schema.dt
        return attrs.evolve(
            self,
            values=self.values[rows],
            inputs=self.inputs[rows],
            offsets=compute_offsets(lengths),
            owners=np.cumsum(is_first_segment) - 1,
            subjects=subjects,
            labels=self._labels.reindex(subjects),
            trials=self.trials[segments],
            starts=starts,
            exact_times=None if self.exact_times is None else self.exact_times[rows],
            **transform_bands(self, lambda band: band._slice_segments(segments, start_rows, end_rows)),
        )

    def match(self, channels: Sequence[str], input_names: Sequence[str] = ()) -> Cohort:
        """Select and order the columns by name. Columns with default names ("x0", "u0") are matched by position.

        Args:
            channels: The names of the result's channels.
            input_names: The names of the result's inputs.

        Returns:
            A cohort with exactly these channels and inputs, in this order.
        """
        return match_columns(self, tuple(channels), tuple(input_names))

    def to_frame(self) -> pd.DataFrame:
        """Return a long table with one row per sample, and the source's column names for subject, trial and time."""
        return build_long_table(self)

    def to_xarray(self) -> Any:
        """Return a copy as an `xarray.DataArray` with the dimensions subject, time and channel, padded with NaN.

        A subject's segments are concatenated. The coordinate `time` holds the times if all subjects share them and
        they increase, and otherwise multiples of `dt` from 0. The coordinates `sample_time` and `trial` give each
        sample's own. Labels, inputs ("input:name") and a forecast's `lower`, `upper` and `median` are coordinates too.
        """
        return build_data_array(self)

    def write(self, path: str | os.PathLike[str]) -> None:
        """Write the cohort atomically to a file that `read` can read back.

        Args:
            path: Its suffix selects the format: .csv, .tsv, .parquet or .npz.
        """
        write_cohort(self, path)

    def digest(self) -> str:
        """Return the hexadecimal SHA-256 of everything that a fit depends on, which excludes labels and notes."""
        schema_record = self.schema.to_digest_record()
        metadata = [self.subjects, self.channels, self.input_names, self.trials.tolist(), schema_record]
        digest = hashlib.sha256(json.dumps(metadata).encode())
        for array in (self.values, self.inputs, self.offsets, self.owners, self.starts, self.exact_times):
            if array is None:
                continue
            digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
        return digest.hexdigest()

    def __repr__(self) -> str:
        min_length, max_length = (self.lengths.min(), self.lengths.max()) if len(self) else (0, 0)
        samples = f"{max_length:,}" if min_length == max_length else f"{min_length:,} to {max_length:,}"
        inputs = f", {format_count(len(self.input_names), 'input')}" if self.input_names else ""
        subjects = format_count(len(self), "subject")
        channels = format_count(len(self.channels), "channel")
        return f"<Cohort: {subjects}, {samples} samples each, {channels}{inputs}>"

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(describe_cohort(self))}</pre>"
