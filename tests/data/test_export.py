import csv

import attrs
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from hdsr_core import Cohort, OptionError, read
from hdsr_core.data.bands import get_bands
from hdsr_core.data.export import write_csv

SUBJECTS = ["007", "'=2", "=1+1", "NA"]


def make_array_cohort():
    rng = np.random.default_rng(0)
    series = [[rng.normal(size=(n, 2)).astype(np.float32) for n in (6, 4 + i)] for i in range(4)]
    series[1][0][2] = np.nan
    inputs = [[np.arange(len(trial)) % 2 for trial in trials] for trials in series]
    labels = {"group": ["NA", "@a", "b", "b"], "age": [30, 41, 52, 63]}
    names = {"subjects": SUBJECTS, "channels": ["-x", "y"], "input_names": ["light"]}
    return Cohort.from_arrays(series, inputs=inputs, labels=labels, dt=0.1, **names)


def make_table_cohort(**time_columns):
    length = len(next(iter(time_columns.values())))
    table = pd.concat([pd.DataFrame({"id": name, **time_columns}) for name in "ab"], ignore_index=True)
    return read(table.assign(x=np.random.default_rng(0).normal(size=2 * length)))


def make_interval_cohort():
    cohort = make_array_cohort()
    lower, upper = (attrs.evolve(cohort, values=cohort.values + shift) for shift in (-1, 1))
    return attrs.evolve(cohort, lower=lower, upper=upper)


COHORT_FACTORIES = {
    "arrays": make_array_cohort,
    "interval": make_interval_cohort,
    "forecast": lambda: attrs.evolve(make_interval_cohort(), median=make_interval_cohort().lower),
    "timestamps": lambda: make_table_cohort(
        when=pd.date_range("2024-03-30", periods=60, freq="h").delete(range(9, 30))
    ),
    "zone": lambda: make_table_cohort(when=pd.date_range("2024-03-30", periods=60, freq="h", tz="Europe/Berlin")),
    "beeps": lambda: make_table_cohort(day=[1, 1, 1, 2, 2, 4], beep=[1, 2, 3, 1, 3, 2]),
    "clock": lambda: make_table_cohort(
        date=["2024-01-31"] * 2 + ["2024-02-01"] * 2, at=["23:00", "23:30", "0:00", "0:30"]
    ),
}


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".parquet", ".npz"])
@pytest.mark.parametrize("kind", COHORT_FACTORIES)
def test_written_cohort_round_trips(kind, suffix, tmp_path):
    cohort = COHORT_FACTORIES[kind]()
    cohort.write(tmp_path / f"data{suffix}")
    restored = read(tmp_path / f"data{suffix}")
    assert sorted(restored.subjects) == sorted(cohort.subjects)
    restored = restored.select(cohort.subjects)
    for field in ("values", "inputs", "offsets", "trials", "times", "channels", "input_names"):
        assert_array_equal(getattr(restored, field), getattr(cohort, field), err_msg=field)
    assert restored.labels.to_dict() == cohort.labels.to_dict()
    assert (restored.schema.time, restored.schema.dt) == (cohort.schema.time, cohort.schema.dt)
    assert_equal_bands(restored, cohort)


def assert_equal_bands(actual, expected):
    assert list(get_bands(actual)) == list(get_bands(expected))
    for name, band in get_bands(expected).items():
        assert_array_equal(getattr(actual, name).values, band.values, err_msg=name)


def test_selected_channels_of_a_stored_forecast_keep_their_bands(tmp_path):
    forecast = COHORT_FACTORIES["forecast"]()
    forecast.write(tmp_path / "forecast.npz")
    for source in (tmp_path / "forecast.npz", forecast.to_xarray()):
        assert_equal_bands(read(source, channels=["y"]), forecast.match(["y"]))


def test_to_frame_restores_the_source_columns():
    table = pd.DataFrame({"Who": ["a/b"] * 4, "Arm": [0, 0, 1, 1], "Day": [3, 3, 3, 3], "Beep": [1, 2, 1, 2]})
    table["mood"] = [1.5, 2.5, 3.5, 0.5]
    restored = read(table, subject=["Who", "Arm"]).to_frame()
    assert restored.astype(str).to_dict() == table.astype(str).to_dict()


def test_write_csv_escapes_formulas_but_not_negative_numbers(tmp_path):
    table = pd.DataFrame({"=h": [-1.5, 2], "note": ["@x", "-3"]}, index=pd.Index(["=1+1", "+a"], name="id"))
    write_csv(table, tmp_path / "out.csv")
    rows = list(csv.reader((tmp_path / "out.csv").read_text().splitlines()))
    assert rows == [["id", "'=h", "note"], ["'=1+1", "-1.5", "'@x"], ["'+a", "2.0", "-3"]]


def test_edited_parquet_file_is_read_as_a_plain_table(tmp_path):
    import pyarrow.parquet as pq

    make_array_cohort().write(tmp_path / "a.parquet")
    pq.write_table(pq.read_table(tmp_path / "a.parquet").slice(10), tmp_path / "b.parquet")
    assert list(read(tmp_path / "b.parquet").lengths) == [12, 11, 13]


def test_unsupported_suffix_is_rejected(tmp_path):
    with pytest.raises(OptionError, match="parquet"):
        make_array_cohort().write(tmp_path / "data.doc")
