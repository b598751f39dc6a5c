"""Headers of several rows, in text files, workbooks and DataFrames; and index levels without names."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from hdsr_core import DataError, read

VALUES = np.random.default_rng(0).normal(size=(12, 4)).round(2)
ROWS = "".join(f"{index},{','.join(map(str, row))}\n" for index, row in enumerate(VALUES))
STACKED_NAMES = ("left_x", "left_y", "right_x", "right_y")


@pytest.mark.parametrize(
    ("header", "channels"),
    [
        ("time,a,b,c,d\ns,mV,mV,1/s,%\n", tuple("abcd")),
        ("time,a,b,c,d\n[s],-,,[m],\n\n", tuple("abcd")),
        ('time,a,b,c,d\nWhen,"How are\nyou?",Why,Who,What\n', tuple("abcd")),
        ("Study,of,gait,in,mice\ntime,a,b,c,d\n", tuple("abcd")),
        ("time,left,,right,\n,x,y,x,y\n", STACKED_NAMES),
        (",left,,right,\ntime,x,y,x,y\n,mm,mm,mm,mm\n", STACKED_NAMES),
        (",left,left,right,right\n,x,y,x,y\ntime,,,,\n", STACKED_NAMES),
    ],
)
def test_header_of_several_rows(header, channels, tmp_path):
    (tmp_path / "a.csv").write_text(header + ROWS)
    cohort = read(tmp_path / "a.csv")
    assert (cohort.channels, cohort.schema.time, list(cohort.labels)) == (channels, ("time",), [])
    assert_array_equal(cohort.values, VALUES)


def test_hierarchical_columns_in_a_frame_and_a_workbook(tmp_path):
    columns = pd.MultiIndex.from_product([["left", "right"], ["x", "y"]])
    frame = pd.DataFrame(VALUES, columns=columns).rename_axis("time")
    frame.to_excel(tmp_path / "a.xlsx")
    for cohort in (read(frame), read(tmp_path / "a.xlsx")):
        assert cohort.channels == STACKED_NAMES
        assert_array_equal(cohort.values, VALUES)


def test_first_data_row_with_a_word_is_not_a_header(tmp_path):
    (tmp_path / "a.csv").write_text("id,x\na,refused\na,1.5\na,2.5\na,0.5\n")
    with pytest.raises(DataError, match="--missing refused"):
        read(tmp_path / "a.csv")


@pytest.mark.parametrize(
    "times", [range(6), pd.date_range("2024-01-01", periods=6), [f"2024-01-1{i}" for i in range(6)]]
)
@pytest.mark.parametrize("level_order", [[0, 1], [1, 0]])
def test_unnamed_index_levels_in_either_order(times, level_order):
    frame = pd.DataFrame(VALUES, pd.MultiIndex.from_product([["a", "b"], times]), list("wxyz"))
    cohort = read(frame.reorder_levels(level_order).sort_index())
    assert cohort.subjects == ("a", "b")
    assert_array_equal(cohort.values, VALUES)


def test_unnamed_index_levels_give_trials_and_yield_to_headers():
    frame = pd.DataFrame(VALUES, pd.MultiIndex.from_product([[7, 8], [1, 2], range(3)]), list("wxyz"))
    assert (read(frame).subjects, list(read(frame).offsets)) == (("7", "8"), [0, 3, 6, 9, 12])
    series = pd.DataFrame({"time": np.arange(12) / 2, "x": VALUES[:, 0]})
    cohort = read(pd.concat({"a": series, "b": series}))
    assert (cohort.subjects, cohort.channels, cohort.schema.dt) == (("a", "b"), ("x",), 0.5)
