"""Matching of new data to a model's subjects, channels and time axis."""

import numpy as np
import pandas as pd
import pytest

import hdsr_core
from hdsr_core import Cohort, DataError


def test_unlabelled_array_is_matched_by_position_even_to_numbered_subjects(x, quick_fit, offsets):
    data = Cohort.from_arrays(x, subjects=[3, 1, 0, 2, 5, 4])
    forecast = quick_fit(data).forecast(np.asarray(data), 1)
    assert abs(np.asarray(forecast) - offsets).max() < 8


def test_partial_array_and_unknown_subject_are_rejected(model, x, quick_fit):
    with pytest.raises(DataError, match="without names"):
        quick_fit(dict(zip("abcdef", x, strict=True))).forecast(x[4:], 1)
    with pytest.raises(DataError, match="infer"):
        model.forecast({"unknown": x[0]}, 1)


def test_partial_array_is_not_matched_to_the_first_numbered_subjects(model, x, tmp_path):
    np.save(tmp_path / "part.npy", x[4:])
    np.savez(tmp_path / "part.npz", data=x[4:])
    saved = (tmp_path / "part.npy", tmp_path / "part.npz")
    table = pd.DataFrame(x[4], columns=list(model.channels))
    for call in (
        lambda subset: model.forecast(subset, 1),
        model.evaluate,
        lambda subset: model.evaluate(x, second=subset),
    ):
        for subset in (x[4:], list(x[4:]), np.concatenate([x, x]), Cohort.from_arrays(x[4:]), table, *saved):
            with pytest.raises(DataError, match=r"(?s)without names.*'5': series.*Cohort\.select"):
                call(subset)
    for named in ({4: x[4], 5: x[5]}, Cohort.from_arrays(x).select([4, 5])):
        np.testing.assert_allclose(model.forecast(named, 1)["4"], model.forecast(x, 1)["4"], rtol=1e-5)


def test_channels_are_matched_by_name(model, x):
    swapped = Cohort.from_arrays(x[..., ::-1], channels=["x1", "x0"])
    np.testing.assert_array_equal(model.forecast(swapped, 2).values, model.forecast(x, 2).values)
    with pytest.raises(DataError, match="'x1'"):
        model.forecast(x[..., :1], 2)


def make_hourly_table(first, hours, zone=None):
    times = pd.date_range(first, periods=hours, freq="h", tz=zone)
    rng = np.random.default_rng(0)
    return pd.concat([pd.DataFrame({"id": subject, "t": times, "a": rng.normal(size=hours)}) for subject in "pq"])


@pytest.mark.parametrize(("zone", "hours"), [(None, 10), ("Europe/Berlin", 10), (None, 1)])
def test_forecast_starts_one_hour_after_its_context_at_any_utc_offset(zone, hours, quick_fit):
    context = make_hourly_table("2024-07-01", hours, zone)
    forecast = quick_fit(make_hourly_table("2024-01-01", 100, zone)).forecast(context, 1).to_frame()
    assert forecast["t"].tolist() == [context["t"].max() + pd.Timedelta(hours=1)] * 2


def test_different_sampling_interval_is_rejected(quick_fit):
    faster = make_hourly_table("2024-07-01", 50).assign(
        t=np.tile(pd.date_range("2024-07-01", periods=50, freq="min"), 2)
    )
    with pytest.raises(DataError):
        quick_fit(make_hourly_table("2024-01-01", 100)).forecast(hdsr_core.read(faster), 1)


def test_context_with_some_beeps_keeps_its_day_and_time_of_day(quick_fit):
    def make_diary(days, beeps, **options):
        table = pd.MultiIndex.from_product([["p", "q"], days, beeps], names=["id", "day", "beep"]).to_frame(index=False)
        table["mood"] = 3 * np.sin(np.pi * table["beep"] / 3) + np.random.default_rng(0).normal(0, 0.2, len(table))
        return hdsr_core.read(table, subject="id", time=["day", "beep"], channels="mood", **options)

    model = quick_fit(make_diary(range(1, 20), range(1, 7), inputs=["time-of-day"]), preprocess={"season": 0})
    forecast = model.forecast(make_diary([20], range(1, 4)), 3).select("p").to_frame()
    assert forecast[["day", "beep"]].to_numpy().tolist() == [[20, 4], [20, 5], [20, 6]]
    np.testing.assert_allclose(forecast["mood"], 3 * np.sin(np.pi * np.arange(4, 7) / 3), atol=0.6)
