import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from hdsr_core import DataError, load, read


def make_tables(frequency, *units, periods=60):
    """Return two tables of two subjects across a year boundary: with timestamps, and with one column per unit."""
    timestamps = pd.DatetimeIndex(np.tile(pd.date_range("2023-12-30", periods=periods, freq=frequency), 2))
    rows = pd.DataFrame({"id": np.repeat(["a", "b"], periods), "x": np.random.default_rng(0).normal(size=2 * periods)})
    return rows.assign(when=timestamps), rows.assign(**{unit: getattr(timestamps, unit.lower()) for unit in units})


def assert_same_series(actual, expected):
    assert (actual.channels, actual.schema.dt, actual.schema.clock) == (
        ("x",),
        expected.schema.dt,
        expected.schema.clock,
    )
    assert actual.schema.clock != "numbers"
    assert_array_equal(actual.values, expected.values)
    assert_array_equal(actual.times, expected.times)


@pytest.mark.parametrize("has_time_option", [False, True])
@pytest.mark.parametrize(
    ("frequency", "units"),
    [
        ("MS", "year month"),
        ("D", "Day Month Year"),
        ("2h", "year month day hour"),
        ("90min", "year month day hour minute"),
        ("10s", "year month day hour minute second"),
    ],
)
def test_date_parts_merge_into_one_time_column(frequency, units, has_time_option):
    timestamp_table, parts_table = make_tables(frequency, *units.split())
    actual = read(parts_table.sample(frac=1, random_state=0), time=units.split() if has_time_option else None)
    assert_same_series(actual, read(timestamp_table))
    assert actual.labels.columns.empty


def test_month_names_and_two_digit_years_merge_with_time_of_day():
    timestamp_table, parts_table = make_tables("2h", "day")
    datetimes = timestamp_table["when"].dt
    assert_same_series(
        read(parts_table.assign(year=datetimes.year % 100, month=datetimes.month_name(), time=datetimes.time)),
        read(timestamp_table),
    )


def test_beep_column_takes_priority_over_hour():
    _, parts_table = make_tables("6h", "year", "month", "day", "hour")
    cohort = read(parts_table.assign(beep=parts_table["hour"] // 6))
    assert (cohort.schema.time, cohort.channels, len(cohort.owners)) == (("date", "beep"), ("x",), 30)


def test_date_part_can_also_be_an_input():
    _, parts_table = make_tables("D", "year", "month", "day")
    assert_array_equal(read(parts_table, inputs="month").inputs[:, 0], parts_table["month"])


@pytest.mark.parametrize("periods", [14, 60])
def test_study_day_is_not_merged_as_day_of_month(periods):
    _, parts_table = make_tables("D", "year", "month", periods=periods)
    cohort = read(parts_table.assign(day=np.tile(np.arange(periods) + 1, 2)))
    assert (cohort.schema.time, list(cohort.lengths)) == (("day",), [periods] * 2)


def test_birth_date_parts_remain_labels():
    timestamp_table, _ = make_tables("D")
    cohort = read(
        timestamp_table.drop(columns="when").assign(year=np.repeat([1980, 1991], 60), month=3, day=9, t=range(120))
    )
    assert (cohort.schema.time, list(cohort.labels["year"])) == (("t",), [1980, 1991])


def test_invalid_date_raises_with_row_number():
    _, parts_table = make_tables("D", "year", "month", "day")
    parts_table.loc[40, "day"] = 30
    with pytest.raises(DataError, match=r"(?s)year 2024, month 2, day 30.*row 41"):
        read(parts_table)


@pytest.mark.parametrize("header", ["date", "Day", "month", "week", "visit"])
def test_timestamps_under_counter_header_are_time_column(header):
    timestamp_table, _ = make_tables("D")
    assert_same_series(
        read(timestamp_table.rename(columns={"when": header}).astype({header: str})), read(timestamp_table)
    )


def test_day_of_month_can_have_header_date():
    timestamp_table, parts_table = make_tables("D", "year", "month", "day")
    assert_same_series(read(parts_table.rename(columns={"day": "date"})), read(timestamp_table))


def test_week_counter_takes_priority_over_year_and_month():
    _, parts_table = make_tables("7D", "year", "month")
    assert read(parts_table.assign(week=np.tile(np.arange(60), 2))).schema.time == ("week",)


def test_date_parts_are_merged_before_pivot():
    timestamp_table, parts_table = make_tables("D", "year", "month", "day")
    long_table = pd.concat([parts_table.assign(item="x"), parts_table.assign(item="y")]).rename(columns={"x": "value"})
    assert_same_series(read(long_table, pivot="item", channels="x"), read(timestamp_table))


@pytest.mark.parametrize(
    ("frequency", "units", "name"),
    [
        ("D", "year month", "t"),
        ("MS", "year month", "t"),
        ("h", "year month day", "t"),
        ("h", "year month day", "sample"),
        ("30min", "year month day hour", "t"),
    ],
)
def test_sample_counter_takes_priority_over_date_parts(frequency, units, name):
    _, parts_table = make_tables(frequency, *units.split())
    cohort = read(parts_table.assign(**{name: np.tile(np.arange(60), 2)}))
    assert (cohort.schema.time, cohort.channels, list(cohort.lengths)) == ((name,), ("x",), [60, 60])


def test_uneven_column_named_t_is_channel():
    _, parts_table = make_tables("D", "year", "month", "day")
    cohort = read(parts_table.assign(T=np.random.default_rng(1).integers(0, 20, 120)))
    assert (cohort.schema.time, cohort.channels) == (("date",), ("x", "T"))


def test_yearly_rows_ignore_month_like_header():
    _, parts_table = make_tables("YS", "year")
    cohort = read(parts_table.assign(Mo=np.random.default_rng(1).integers(1, 6, 120)))
    assert (cohort.schema.time, cohort.channels) == (("year",), ("x", "Mo"))


@pytest.mark.parametrize("day", ["day", "date", "Date"])
@pytest.mark.parametrize("has_upload_date", [False, True])
def test_merged_time_name_resolves_to_its_parts(day, has_upload_date):
    timestamp_table, parts_table = make_tables("D", "year", "month", "day", periods=20)
    parts_table = parts_table.rename(columns={"day": day})
    parts_table = (
        parts_table.assign(uploaded=timestamp_table["when"] + pd.Timedelta(days=3)) if has_upload_date else parts_table
    )
    cohort = read(parts_table, time=["year", "month", day])
    assert read(parts_table, time=cohort.schema.time, dt=cohort.schema.dt).digest() == cohort.digest()


@pytest.mark.parametrize("frequency", ["MS", "ME", "QS", "QE", "YS"])
def test_monthly_dates_round_trip_and_forecast_by_calendar_month(frequency, quick_fit, tmp_path):
    dates = pd.date_range("1960-02-01", periods=43, freq=frequency)
    table = pd.DataFrame({"id": "a", "date": dates[:40], "x": np.random.default_rng(0).random(40)}).drop(index=7)
    table.to_csv(tmp_path / "months.csv", index=False)
    cohort = read(tmp_path / "months.csv")
    assert list(cohort.to_frame()["date"]) == list(dates[:40])
    assert np.flatnonzero(np.isnan(cohort.values)).tolist() == [7]
    quick_fit(cohort).save(tmp_path / "m.hdsr")
    for context in (tmp_path / "months.csv", table.tail(1)):
        assert list(load(tmp_path / "m.hdsr").forecast(context, 3).to_frame()["date"]) == list(dates[40:])


def test_daily_model_forecasts_in_days_from_single_month_start_sample(quick_fit):
    rows = pd.DataFrame({"id": "a", "date": pd.date_range("2024-01-01", "2024-03-01"), "x": np.sin(np.arange(61))})
    model = quick_fit(rows)
    assert model.forecast(rows.tail(1), 1).to_frame()["date"][0] == pd.Timestamp("2024-03-02")
    with pytest.raises(DataError, match="dt=86400"):
        model.forecast(read(rows.tail(1), time="date"), 1)
