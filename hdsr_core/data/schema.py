"""The schema of a cohort: key column names, sampling interval, and the mapping of its time axis to time columns."""

from collections.abc import Mapping
from typing import Any, Literal

import attrs
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from hdsr_core.errors import DataError

SECONDS_PER_DAY = 86_400.0
MONTHLY_CLOCKS = ("month starts", "month ends")
TIME_OF_DAY = "time-of-day"
TIME_OF_DAY_INPUTS = ("time-of-day sin", "time-of-day cos")

FORMAT_1_KEYS = {
    "dt": "dt",
    "subject": "subject",
    "trial": "trial",
    "time": "time",
    "clock": "clock",
    "zone": "zone",
    "utc_offset": "utc_offset",
    "beeps": "beeps",
    "first_beep": "first_beep",
    "dated": "dated",
    "missing": "missing",
}
"""The attribute of each stored key of format 1. The keys and their order are frozen: they enter `Cohort.digest`."""


@attrs.frozen(kw_only=True)
class CohortSchema:
    """The source's column names and time unit.

    On a grid, sample i of segment s has the time `starts[s] + i * dt`, also beyond the end of the data.

    Attributes:
        dt: The sampling interval, in the unit of `clock`. With exact times, the typical interval.
        subject: The columns that together identify a subject.
        trial: The columns that together identify a trial.
        time: The columns that together give the time.
        clock: The meaning of a time. With "numbers", it is the source's number. With "stamps", it is seconds since a
            local midnight in 1970. With "counters", it is `day * beeps + beep - first_beep`. With one of
            `MONTHLY_CLOCKS`, it is months since 1970.
        zone: The time zone of the timestamps, if they have one.
        utc_offset: The constant offset of the time axis from UTC, in seconds. It ignores daylight saving changes.
        beeps: The number of samples per day, with the clock "counters".
        first_beep: The number of a day's first sample, with the clock "counters".
        dated: True if the first of two time columns is a date, and False if it is a day number.
        missing: The missing-value codes that the user declared, if any. Equality ignores them.
        input_kinds: Pairs of an input's name and "event" or "held". An input without a pair is held.
        disabled_roles: Those of "time" and "trial" that the user set to "none".
        units: Pairs of a channel's or input's name and the physical unit that its source declares.
        sampling: "exact" if each sample has its own time, and "grid" otherwise.
    """

    dt: float = attrs.field(default=1.0, converter=float)
    subject: tuple[str, ...] = ("subject",)
    trial: tuple[str, ...] = ("trial",)
    time: tuple[str, ...] = ("time",)
    clock: Literal["numbers", "stamps", "counters", "month starts", "month ends"] = "numbers"
    zone: str | None = None
    utc_offset: float = 0.0
    beeps: int = 1
    first_beep: int = 1
    dated: bool = False
    missing: tuple[str, ...] | None = attrs.field(default=None, eq=False)
    input_kinds: tuple[tuple[str, str], ...] = attrs.field(default=(), eq=False)
    disabled_roles: tuple[str, ...] = attrs.field(default=(), eq=False)
    units: tuple[tuple[str, str], ...] = attrs.field(default=(), eq=False)
    sampling: Literal["grid", "exact"] = "grid"

    def __attrs_post_init__(self) -> None:
        if not 0 < self.dt < np.inf:
            raise DataError(f"The sampling interval dt must be a positive number, not {self.dt}.")

    def to_record(self) -> dict[str, Any]:
        """Return the fields by stored key.

        A field that format 1 lacks is included only where it differs from its default. Adding one therefore changes
        neither the digest of existing data nor the identity of their checkpoints.
        """
        record = {key: getattr(self, attribute) for key, attribute in FORMAT_1_KEYS.items()}
        for field in attrs.fields(type(self)):
            if field.name not in FORMAT_1_KEYS.values() and getattr(self, field.name) != field.default:
                record[field.name] = getattr(self, field.name)
        return record

    def to_digest_record(self) -> dict[str, Any]:
        """Return `to_record` without the fields that only determine how further files are read."""
        return attrs.evolve(self, input_kinds=(), disabled_roles=(), units=()).to_record()

    @property
    def is_sample_index(self) -> bool:
        """Whether time is only the sample index, as it is for an unlabelled array."""
        return (self.clock, self.dt, self.time, self.sampling) == ("numbers", 1, ("time",), "grid")

    @property
    def day_length(self) -> float | None:
        """The length of a day in the unit of `clock`, or None if the time of day is not known."""
        return {"stamps": SECONDS_PER_DAY, "counters": float(self.beeps)}.get(self.clock)

    def to_sample_indices(self, times: ArrayLike) -> NDArray[np.int64]:
        """Return `times / dt`, rounded half up to int64, in the shape of `times`."""
        return np.asarray(np.floor(np.asarray(times) / self.dt + 0.5), np.int64)

    def convert_times(self, times: NDArray[np.float64], source: CohortSchema) -> NDArray[np.float64]:
        """Return `times` of the same clock under `source`, which may have other beeps or another offset from UTC."""
        if self.clock == "counters":
            days, beeps = np.divmod(times, source.beeps)
            return np.asarray(days * self.beeps + beeps + source.first_beep - self.first_beep)
        return times + (self.utc_offset - source.utc_offset if self.zone and source.zone else 0)

    def to_timestamps(self, times: NDArray[np.float64]) -> pd.DatetimeIndex:
        """Convert `times`, (samples,), to timestamps in the time zone `zone`."""
        timestamps = pd.DatetimeIndex(np.rint((times - self.utc_offset) * 1e6).astype("datetime64[us]"))
        return timestamps.tz_localize("UTC").tz_convert(self.zone) if self.zone else timestamps

    def to_time_columns(self, times: NDArray[np.float64]) -> dict[str, pd.Index]:
        """Convert `times`, (samples,), to the source's time columns, keyed by header."""
        if self.clock == "counters":
            days, beeps = np.divmod(np.rint(times).astype(np.int64), self.beeps)
            day = pd.Index(days.astype("datetime64[D]") if self.dated else days)
            return {self.time[0]: day, self.time[1]: pd.Index(beeps + self.first_beep)}
        if self.clock == "stamps":
            timestamps = self.to_timestamps(times)
            if len(self.time) == 2:
                day = pd.Index(timestamps.date if self.dated else (times // SECONDS_PER_DAY).astype(np.int64))
                return {self.time[0]: day, self.time[1]: pd.Index(timestamps.time)}
            return {self.time[0]: timestamps}
        if self.clock in MONTHLY_CLOCKS:
            shift = int(self.clock == "month ends")  # A month ends one day before the next one starts.
            days = (np.rint(times).astype(np.int64) + shift).astype("datetime64[M]").astype("datetime64[D]")
            return {self.time[0]: pd.Index(days - np.timedelta64(shift, "D"))}
        times = times.round(9 - int(np.floor(np.log10(self.dt))))  # Rounds 3 * 0.1 to 0.3.
        is_integer = self.dt.is_integer() and np.array_equal(times, np.rint(times))
        return {self.time[0]: pd.Index(times.astype(np.int64) if is_integer else times)}


def decode_schema_record(record: Mapping[str, Any]) -> dict[str, Any]:
    """Return the result of `to_record` by attribute name."""
    return {FORMAT_1_KEYS.get(key, key): value for key, value in record.items()}


def encode_time_of_day(schema: CohortSchema, times: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the sine and cosine of the time of day, (*times.shape, 2), in the order of `TIME_OF_DAY_INPUTS`."""
    if schema.day_length is None:
        raise DataError(
            "The time of day is not known for these data.",
            fix=f"name a column of timestamps, or a day and a beep column, with --time; or drop {TIME_OF_DAY!r}.",
        )
    if schema.zone:  # Daily routines follow wall-clock time, also across daylight saving changes.
        local_times = schema.to_timestamps(times.ravel()).tz_localize(None).to_numpy()
        times = (local_times.astype(np.int64) / 1e6).reshape(times.shape)
    angle = 2 * np.pi * (times % schema.day_length) / schema.day_length
    return np.stack([np.sin(angle), np.cos(angle)], axis=-1)


def make_default_names(count: int, prefix: str = "x") -> tuple[str, ...]:
    """Return `count` names for unnamed columns: `prefix` ("x" for channels, "u" for inputs) and an index from 0."""
    return tuple(f"{prefix}{i}" for i in range(count))
