"""Reading with exact times, and the choice between them and a grid."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

from hdsr_core import Cohort, read
from hdsr_core.data.summary import describe_cohort
from hdsr_core.errors import DataError, OptionError

TIMES = np.random.default_rng(0).exponential(size=60).cumsum().round(3)
TABLE = pd.DataFrame({"id": "a", "time": TIMES, "x": np.sin(TIMES)})


def make_diary():
    """Return five days of six prompts at random times between 9:00 and 21:00, in a time zone."""
    seconds = np.sort(np.random.default_rng(1).integers(9 * 3600, 21 * 3600, (5, 6))) + 86_400 * np.arange(5)[:, None]
    times = pd.Timestamp("2024-03-28", tz="Europe/Berlin") + pd.to_timedelta(seconds.ravel(), "s")
    return pd.DataFrame({"id": "a", "time": times, "mood": np.sin(np.arange(30.0))})


def test_uneven_rows_are_sorted_and_keep_their_times():
    cohort = read(TABLE.sample(frac=1, random_state=0))
    assert_array_equal(cohort.times, TIMES)
    assert_array_equal(cohort.values[:, 0], np.sin(TIMES))
    assert f"exact times, typically {np.median(np.diff(TIMES)):.4g} of 'time' apart" in describe_cohort(cohort)


def test_options_override_the_choice():
    assert not read(TABLE, dt=0.5).has_exact_times
    assert read(TABLE.assign(time=np.arange(60)), sampling="exact").has_exact_times
    assert len(read(TABLE, gap=3).owners) == 1 + (np.diff(TIMES) > 3).sum() > 1
    with pytest.raises(OptionError, match="--dt does not apply"):
        read(TABLE, sampling="exact", dt=1)
    with pytest.raises(OptionError, match="'exact' or 'grid'"):
        read(TABLE, sampling="uneven")
    with pytest.raises(DataError, match="need a time column"):
        read(TABLE, sampling="exact", time="none")


def test_night_is_an_interval_and_timestamps_are_written_back(tmp_path):
    diary = make_diary()
    cohort = read(diary)
    assert (cohort.has_exact_times, len(cohort.owners)) == (True, 1)
    assert cohort.to_frame()["time"].tolist() == diary["time"].tolist()
    cohort.write(tmp_path / "diary.csv")
    assert_array_equal(read(tmp_path / "diary.csv").times, cohort.times)


def test_stored_and_in_memory_cohorts_are_gridded_like_their_table(tmp_path):
    cohort = read(make_diary())
    cohort.write(tmp_path / "diary.npz")
    expected = read(make_diary(), dt=3600)
    assert read(cohort, dt=3600).digest() == read(tmp_path / "diary.npz", dt=3600).digest() == expected.digest()


def test_channels_and_inputs_keep_their_own_times():
    table = pd.DataFrame(
        [
            [0.0, None, None, 50, 2],
            [0.0, 1, None, None, None],
            [0.7, None, 5, None, None],
            [1.3, None, None, 20, None],
            [1.3, None, None, 10, 0],
            [4.1, 2, 6, None, None],
        ],
        columns=["time", "level", "effect", "dose", "rate"],
    )
    cohort = read(table, sampling="exact", inputs=["dose", "rate"], input_kind={"dose": "event", "rate": "held"})
    assert_array_equal(cohort.times, [0, 0.7, 1.3, 4.1])
    assert_array_equal(cohort.values.T, [[1, np.nan, np.nan, 2], [np.nan, 5, np.nan, 6]])
    assert_array_equal(cohort.inputs.T, [[50, 0, 30, 0], [2, 2, 0, 0]])


def test_xarray_keeps_times_in_both_directions():
    array = xr.DataArray(np.sin(TIMES)[None, :, None], dims=("subject", "time", "channel"), coords={"time": TIMES})
    assert_array_equal(read(array).times, TIMES)
    cohort = Cohort.from_arrays([np.sin(TIMES), np.ones(3)], times=[TIMES, [1, 2, 9e5]])
    assert read(cohort.to_xarray()).digest() == cohort.digest()


def test_array_files_keep_uneven_times_and_different_rates(tmp_path):
    np.savez(tmp_path / "uneven.npz", data=np.ones((2, 60, 3)) * TIMES[:, None], time=TIMES)
    assert_array_equal(read(tmp_path / "uneven.npz").times, np.tile(TIMES, 2))
    assert not read(tmp_path / "uneven.npz", dt=1).has_exact_times
    for name, rate in (("s1", 10), ("s2", 25)):
        np.savez(tmp_path / f"{name}.npz", data=np.sin(TIMES)[:, None] * [1, 2], fs=rate)
    assert_allclose(read(tmp_path / "s*.npz").times, np.append(np.arange(60) / 10, np.arange(60) / 25))
    with pytest.raises(DataError, match="rates differ"):
        read(tmp_path / "s*.npz", sampling="grid")


def test_array_without_times_is_not_given_any(tmp_path):
    for name, extra in (("s1", {"fs": 10}), ("s2", {})):
        np.savez(tmp_path / f"{name}.npz", data=np.sin(TIMES)[:, None] * [1, 2], **extra)
    with pytest.raises(DataError, match="times of the same kind"):
        read(tmp_path)
    with pytest.raises(DataError, match="have no times"):
        read(tmp_path / "s2.npz", sampling="exact", axes="time,channels")


@pytest.mark.parametrize(("extra_row", "is_exact"), [((5.13, -1), True), ((5, -1), False), ((5.13, 5), False)])
def test_grid_is_kept_unless_it_averages_distinct_samples(extra_row, is_exact):
    table = pd.DataFrame([*((step, step) for step in range(30)), extra_row], columns=["time", "x"])
    table["x"] = np.sin(table["x"])
    assert read(table).has_exact_times == is_exact
    assert len(read(table, sampling="grid").values) == 30
