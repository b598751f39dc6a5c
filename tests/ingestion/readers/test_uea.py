"""The .ts files of the UEA and UCR archives."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from hdsr_core import DataError, read


def test_cases_may_have_unequal_lengths(tmp_path):
    (tmp_path / "a.ts").write_text("# about\n@classLabel true up down\n@data\n1,?,3:4,5,6:up\n7,8:9,1:down\n")
    cohort = read(tmp_path / "a.ts")
    assert_array_equal(cohort.values, [[1, 4], [np.nan, 5], [3, 6], [7, 9], [8, 1]])
    assert list(cohort.labels["class"]) == ["up", "down"]


@pytest.mark.parametrize(("time_format", "dt"), [("{}", 1), ("2024-01-01 08:0{}:00", 60)])
def test_timestamped_cases_are_assigned_to_a_grid(time_format, dt, tmp_path):
    cases = "({0},1),({1},2),({3},4):({1},5),({0},?),({2},6):up\n({4},7),({5},8):({5},9):down\n"
    header = "@timeStamps true\n@classLabel true up down\n@data\n"
    (tmp_path / "a.ts").write_text(header + cases.format(*map(time_format.format, range(6))))
    cohort = read(tmp_path / "a.ts")
    assert_array_equal(cohort.values, [[1, np.nan], [2, 5], [np.nan, 6], [4, np.nan], [7, np.nan], [8, 9]])
    assert (cohort.schema.dt, np.ptp(cohort.starts), list(cohort.labels["class"])) == (dt, 4 * dt, ["up", "down"])
    (tmp_path / "a.ts").write_text(header + "(0,1),(1:up\n")
    with pytest.raises(DataError, match="line 4"):
        read(tmp_path / "a.ts")


@pytest.mark.parametrize(("name", "shape"), [("BasicMotions", (40, 100, 6)), ("JapaneseVowels", (270, 26, 12))])
def test_real_files_match_their_last_line(real_data, name, shape):
    path = real_data / f"formats/{name}_TRAIN.ts"
    cohort = read(path)
    (*channel_fields, label) = path.read_text().split()[-1].split(":")
    assert (np.asarray(cohort).shape, cohort.labels["class"].iloc[-1]) == (shape, label)
    assert_array_equal(cohort[shape[0] - 1].T, np.loadtxt(channel_fields, delimiter=","))
