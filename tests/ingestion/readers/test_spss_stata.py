"""SPSS and Stata data sets."""

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from numpy.testing import assert_array_equal

from hdsr_core import read

TABLE = pd.DataFrame({"id": 1.0, "date": pd.date_range("2024-01-01", periods=5), "mood": [1.0, 8, 3, 97, 2]})


def test_spss_missing_values_and_ranges_are_applied(tmp_path):
    pyreadstat.write_sav(
        TABLE,
        tmp_path / "a.sav",
        missing_ranges={"mood": [8, {"lo": 90, "hi": 99}]},
        variable_value_labels={"mood": {1: "low", 3: "high"}},
    )
    cohort = read(tmp_path / "a.sav")
    assert (cohort.subjects, cohort.channels, cohort.schema.dt) == (("1",), ("mood",), 86_400)
    assert_array_equal(cohort.values[:, 0], [1, np.nan, 3, np.nan, 2])


def test_stata_extended_missing_values_are_applied(tmp_path):
    table = TABLE.assign(mood=pd.Series([1.0, "a", 3.0, "z", 2.0], dtype=object))
    pyreadstat.write_dta(table, tmp_path / "a.dta", missing_user_values={"mood": ["a", "z"]})
    assert_array_equal(read(tmp_path / "a.dta").values[:, 0], [1, np.nan, 3, np.nan, 2])


@pytest.mark.parametrize("suffix", [".sav", ".dta"])
def test_real_diary_matches_pandas(real_data, suffix):
    cohort = read(real_data / f"formats/diary/tbuch_days{suffix}")
    expected = pd.read_stata(real_data / "formats/diary/tbuch_days.dta").set_index(["id", "tbday_nr"]).sort_index()
    assert (list(cohort.lengths), cohort.channels) == ([25] * 100, tuple(expected))
    assert_array_equal(cohort.values, expected)
