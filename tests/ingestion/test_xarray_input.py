"""xarray objects as data, and `Cohort.to_xarray`."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

from hdsr_core import Cohort, DataError, read
from hdsr_core.ingestion.coercion import coerce_to_cohort

SERIES = np.random.default_rng(0).normal(size=(2, 60, 3))
ARRAY = xr.DataArray(
    SERIES,
    dims=("subject", "time", "channel"),
    coords={"subject": ["b", "a"], "time": 1 + np.arange(60) / 4, "channel": list("xyz"), "age": ("subject", [30, 40])},
)


def test_dimensions_are_matched_by_name():
    cohort = coerce_to_cohort(ARRAY.transpose("channel", "subject", "time"))
    assert (cohort.subjects, cohort.channels, cohort.schema.dt) == (("b", "a"), ("x", "y", "z"), 0.25)
    assert (list(cohort.starts), list(cohort.labels["age"])) == ([1, 1], [30, 40])
    assert_array_equal(cohort, SERIES)
    assert_array_equal(cohort.to_xarray()["time"], ARRAY["time"])
    assert read(ARRAY.sel(subject="a", channel="y")).to_frame().columns.tolist() == ["subject", "time", "y"]


def test_unknown_dimensions_are_positional_or_need_axes():
    assert_array_equal(coerce_to_cohort(xr.DataArray(SERIES)), SERIES)
    array = xr.DataArray(SERIES.transpose(2, 0, 1), dims=("p", "q", "time"))
    with pytest.raises(DataError, match="ambiguous"):
        read(array)
    assert_array_equal(read(array, axes="channels,subjects,time"), SERIES)


def test_trial_dimension_and_dict_of_subjects():
    cohort = read(ARRAY.drop_vars("age").rename(subject="trial"))
    assert (len(cohort), list(cohort.trials), list(cohort.starts)) == (1, ["b", "a"], [1, 1])
    cohort = coerce_to_cohort({"p": ARRAY[0].T, "q": ARRAY[1, :, ::-1]})
    assert_array_equal(cohort, SERIES)


def test_dataset_variables_are_channels_inputs_and_labels():
    dataset = ARRAY.to_dataset("channel").assign(dose=("time", np.arange(60.0)), group=("subject", ["p", "q"]))
    cohort = read(dataset, inputs="dose")
    assert (cohort.channels, cohort.input_names, set(cohort.labels)) == (("x", "y", "z"), ("dose",), {"age", "group"})
    assert_array_equal(cohort, SERIES)
    assert_array_equal(cohort.inputs[:, 0], np.tile(np.arange(60), 2))


def test_timestamps_with_a_skipped_sample_follow_the_rules_of_tables():
    cohort = read(ARRAY.assign_coords(time=pd.date_range("2024-01-01", periods=60, freq="D")).drop_isel(time=5))
    assert (cohort.subjects, cohort.schema.clock, cohort.schema.dt) == (("b", "a"), "stamps", 86_400)
    assert_array_equal(cohort, np.where(np.arange(60)[:, None] == 5, np.nan, SERIES))
    assert cohort.to_xarray()["time"][5] == np.datetime64("2024-01-06")


def test_round_trip_keeps_trials_gaps_inputs_and_labels():
    rows = pd.DataFrame({"id": list("aaaaaabbb"), "trial": [1, 1, 1, 1, 2, 2, 1, 1, 1]})
    rows = rows.assign(t=[0, 1, 40, 41, 0, 1, 3, 4, 5], x=SERIES[0, :9, 0], u=SERIES[0, :9, 1], age=[3] * 6 + [4] * 3)
    cohort = read(rows, inputs="u")
    array = cohort.to_xarray()
    assert array.dims == ("subject", "time", "channel")
    assert_array_equal(array, cohort)
    restored = read(array)
    assert restored.digest() == cohort.digest()
    pd.testing.assert_frame_equal(restored.labels, cohort.labels)


def test_slice_of_an_export_has_the_sliced_times():
    cohort = read(Cohort.from_arrays(SERIES, dt=0.5).to_xarray().isel(subject=1, time=slice(10, None, 2)))
    assert (cohort.subjects, cohort.schema.dt, list(cohort.starts)) == (("1",), 1, [5])
    assert_array_equal(cohort.values, SERIES[1, 10::2])


def test_model_matches_subjects_by_name_and_its_forecast_keeps_the_band(quick_fit):
    model = quick_fit(ARRAY, updates=2)
    forecast = model.forecast(ARRAY.sel(subject=["a"]), 2)
    assert forecast.subjects == ("a",)
    assert_allclose(forecast.to_xarray()["time"], [16, 16.25])
    assert_array_equal(read(forecast.to_xarray()).upper.values, forecast.upper.values)
