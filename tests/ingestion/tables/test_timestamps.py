"""Timestamps that are stored as numbers, or have a zone designator."""

import numpy as np
import pandas as pd
import pytest

from hdsr_core import DataError, read

TIMESTAMPS = pd.date_range("2024-11-03 04:00", periods=48, freq="5min")
SECONDS = TIMESTAMPS.as_unit("s").asi8
SERIAL_DAYS = SECONDS / 86_400 + 25_569


def read_times(times, header="time", **options):
    return read(pd.DataFrame({header: times, "x": np.sin(np.arange(len(times)))}), **options)


@pytest.mark.parametrize(
    ("header", "times"),
    [("time", SECONDS), ("time_ms", SECONDS * 10**3), ("timestamp", SECONDS * 10**9), ("created_at", SECONDS * 1.0)],
)
def test_unix_times_are_timestamps_in_utc(header, times):
    assert list(read_times(times, header).to_frame()[header]) == list(TIMESTAMPS.tz_localize("UTC"))
    assert read_times(times, header, date_format="none").times[0] == times[0]


@pytest.mark.parametrize(("header", "times"), [("time", SERIAL_DAYS), ("DateTime", SERIAL_DAYS.round(5))])
def test_serial_dates_are_timestamps(header, times):
    assert list(read_times(times, header).to_frame()[header]) == list(TIMESTAMPS)


@pytest.mark.parametrize(
    ("header", "times"), [("time", 43_200 + np.arange(48) / 10), ("time_us", 10**9 + 4000 * np.arange(48))]
)
def test_other_large_times_remain_numbers(header, times):
    assert read_times(times, header).schema.clock == "numbers"


@pytest.mark.parametrize("utc_offset_hours", [-8, 0, 9])
def test_night_of_unix_times_is_found_in_any_zone(utc_offset_hours):
    hours = (24 * np.arange(3)[:, None] + np.arange(9, 22, 2) - utc_offset_hours).ravel()
    assert list(read_times(1_704_067_200 + 3600 * hours).offsets) == [0, 7, 14, 21]


@pytest.mark.parametrize(
    "date_format",
    ["%F %T %Z", "%a %b %d %T %Z %Y", "%d %b %Y %I:%M %p %Z", "%a %b %d %Y %T GMT%z (Eastern Time)", "%F %R UTC%:z"],
)
def test_zone_designators_give_instants_across_a_clock_change(date_format):
    local = TIMESTAMPS.tz_localize("UTC").tz_convert("America/New_York")
    cohort = read_times([timestamp.strftime(date_format) for timestamp in local.to_pydatetime()])
    assert list(cohort.to_frame()["time"]) == list(local)


def test_step_is_free_of_the_rounding_error_of_seconds_since_1970():
    assert read_times(1_715_601_600_000 + 10 * np.arange(600)).schema.dt == 0.01


def test_date_format_may_spell_out_the_zone():
    cohort = read_times([f"01/02/2024 1{hour}:00 UTC" for hour in range(3)], date_format="%d/%m/%Y %H:%M UTC")
    assert str(cohort.to_frame()["time"][0]) == "2024-02-01 10:00:00"


def test_unknown_zone_name_among_several_raises():
    with pytest.raises(DataError, match="'IST'"):
        read_times(["2024-10-27 01:30 IST", "2024-10-27 01:00 GMT", "2024-10-27 01:30 GMT"])


@pytest.mark.parametrize("date_format", ["%Y-%m-%dT%H:%M:%S%z[America/New_York]", "%Y-%m-%d %H:%M America/New_York"])
def test_iana_zone_spans_a_clock_change(date_format):
    timestamps = pd.date_range("2024-03-10 00:00", periods=24, freq="15min", tz="America/New_York")
    cohort = read_times(timestamps.strftime(date_format))
    assert list(cohort.to_frame()["time"]) == list(timestamps)


def test_iana_zones_may_differ_between_rows():
    cohort = read_times(["2024-01-01 10:00 Europe/Berlin", "", "2024-01-01 10:00 Europe/London"])
    assert (cohort.schema.zone, cohort.schema.dt) == ("Europe/Berlin", 3600)


@pytest.mark.parametrize(
    ("cell", "message"),
    [("02:30 Europe/Berlin", "repeats or skips"), ("05:00", "no time zone"), ("05:00 Europe/Bern", "unknown")],
)
def test_unresolved_local_time_is_refused(cell, message):
    with pytest.raises(DataError, match=message):
        read_times(["2024-10-27 01:30 Europe/Berlin", f"2024-10-27 {cell}"])
