import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from hdsr_core import DataError, read


def make_table(**times_by_subject):
    """Return a long table with these times and one random channel."""
    rng = np.random.default_rng(0)
    return pd.concat(
        [
            pd.DataFrame({"id": name, "time": times, "x": rng.normal(size=len(times))})
            for name, times in times_by_subject.items()
        ]
    )


@given(st.sampled_from([0.004, 1 / 3, 1, 300]), st.sampled_from([0, 0.05, 0.2]), st.floats(0, 0.3), st.integers(0, 99))
@example(0.004, 0.2, 0.28125, 47)
def test_rows_map_to_samples_despite_jitter_skips_and_shuffling(dt, jitter, skip_probability, seed):
    rng = np.random.default_rng(seed)
    steps = np.flatnonzero(rng.random(400) >= skip_probability)
    rows = make_table(a=(1000 + steps + rng.uniform(-jitter, jitter, len(steps))) * dt)
    cohort = read(rows.sample(frac=1, random_state=seed))
    assert_allclose(cohort.schema.dt, dt, rtol=2e-3 if jitter else 1e-9)
    assert_array_equal(cohort.values[steps - steps[0], 0], rows["x"])
    assert np.abs(cohort.times[steps - steps[0]] - rows["time"]).max() <= dt / 2


def test_dt_is_estimated_when_most_samples_are_skipped():
    assert read(make_table(a=np.cumsum(np.tile([1, 2, 3, 2, 2], 20)))).schema.dt == 1


def test_rounded_times_do_not_drift():
    cohort = read(make_table(a=(np.arange(5000) / 256).round(3)))
    assert len(cohort.values) == 5000
    assert not np.isnan(cohort.values).any()


def test_short_gap_is_missing_and_long_gap_starts_segment():
    rows = make_table(a=[0, 1, 2, 4, 5, 50, 51])
    cohort = read(rows)
    assert (list(cohort.offsets), list(cohort.starts)) == ([0, 6, 8], [0, 50])
    assert np.isnan(cohort.values[3, 0])
    assert list(read(rows, gap=100).offsets) == [0, 52]


def test_night_starts_segment():
    timestamps = [pd.Timestamp(2024, 1, day, hour) for day in (1, 2) for hour in (9, 12, 18, 21)]
    assert list(read(make_table(a=timestamps)).offsets) == [0, 5, 10]


def test_few_duplicate_times_are_averaged_and_many_raise():
    rows = make_table(a=[0, 1, 2, 2, 3, 4, 5])
    assert read(rows).values[2, 0] == rows["x"].iloc[2:4].mean()
    with pytest.raises(DataError, match=r"(?s)repeat.*id b, time 0"):
        read(make_table(a=np.arange(100), b=np.repeat(np.arange(4), 2)))
    assert read(pd.concat([make_table(a=np.arange(9))] * 2)).digest() == read(make_table(a=np.arange(9))).digest()


@pytest.mark.parametrize("step", [0.5, 1.2, 2])
def test_different_sampling_rates_give_exact_times_and_fit_no_grid(step):
    rows = make_table(a=np.arange(40), b=np.arange(40), c=np.arange(20) * step)
    with pytest.raises(DataError, match=r"rates differ.*'c'"):
        read(rows, sampling="grid")
    assert read(rows).select("c").times.tolist() == (np.arange(20) * step).tolist()
    assert read(rows, dt=2).schema.dt == 2


def test_uneven_times_on_a_grid_raise_with_both_fixes():
    rows = make_table(a=np.cumsum(np.random.default_rng(0).exponential(size=200)))
    with pytest.raises(DataError, match=r"(?s)not evenly spaced.*--dt.*--time none"):
        read(rows, sampling="grid")
    assert read(rows.sample(frac=1, random_state=0), time="none").channels == ("x",)


def test_oversized_grid_raises():
    with pytest.raises(DataError, match="limit"):
        read(make_table(a=["2024-01-01 00:00:00", "2024-01-01 00:00:01", "2024-01-01 00:00:02", "2204-01-01 00:00:03"]))
    with pytest.raises(DataError, match="limit"):
        read(make_table(a=[0, 1, 2, 9e8]), gap=1e9)


@pytest.mark.parametrize(
    "date_format",
    ["%d/%m/%Y %H:%M", "%m/%d/%y %I:%M %p", "%d.%m.%Y %H:%M:%S", "%Y/%m/%d %H:%M", "%d %b %Y %H:%M", "%FT%T CET"],
)
def test_date_formats_give_equal_cohorts(date_format):
    timestamps = pd.date_range("2024-03-11", periods=30, freq="4h")
    assert read(make_table(a=timestamps.strftime(date_format))).digest() == read(make_table(a=timestamps)).digest()


def test_ambiguous_day_month_order_raises():
    rows = make_table(a=["01/02/2024", "02/02/2024", "03/02/2024"])
    with pytest.raises(DataError, match="--date-format '%d/%m/%Y'"):
        read(rows)
    assert read(rows, date_format="%d/%m/%Y").schema.dt == 86_400


def test_time_of_day_input_is_sine_and_cosine():
    cohort = read(make_table(a=pd.date_range("2024-01-01", periods=4, freq="6h")), inputs="time-of-day")
    assert_allclose(cohort.inputs, [[0, 1], [1, 0], [0, -1], [-1, 0]], atol=1e-9)


@pytest.mark.parametrize("zone", ["", "+01:00"])
@pytest.mark.parametrize("year", ["1500", "6020"])
def test_timestamps_outside_nanosecond_range_round_trip(year, zone):
    timestamps = [f"{year}-03-01 0{hour}:00:00{zone}" for hour in range(3)]
    cohort = read(pd.DataFrame({"time": timestamps, "x": [1.0, 3.0, 2.0]}))
    assert list(map(str, cohort.to_frame()["time"])) == timestamps


def test_mixed_time_zones_in_non_iso_format_raise():
    timestamps = ["2020-03-01 08:00", "2020-03-01 9:00 AM +01:00", "2020-03-01 10:00"]
    with pytest.raises(DataError, match="'time' has timestamps with and without a time zone"):
        read(pd.DataFrame({"time": timestamps, "x": [1.0, 3.0, 2.0]}))


def test_slow_drift_is_not_treated_as_regular_grid():
    cohort = read(pd.DataFrame({"time": 1.01 * np.arange(300), "x": np.sin(np.arange(300))}), dt=1)
    assert list(cohort.lengths) == [303]
