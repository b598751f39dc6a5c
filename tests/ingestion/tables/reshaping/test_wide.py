import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from hdsr_core import DataError, read


def make_wide_table(*input_headers):
    rows = [["a", 0.5, 0.1, 0.3, 1, 0, 1], ["b", 0.2, 0.6, 0.4, 0, 0, 1]]
    return pd.DataFrame(rows, columns=["id", "x_1", "x_2", "x_3", *input_headers])


def test_marked_wide_columns_become_one_input():
    cohort = read(make_wide_table("input:u_1", "input:u_2", "input:u_3"))
    assert (cohort.channels, cohort.input_names) == (("x",), ("u",))
    assert_array_equal(cohort.inputs[:, 0], [1, 0, 1, 0, 0, 1])


def test_partially_marked_sequence_raises():
    with pytest.raises(DataError, match="Only some of 'u_1'"):
        read(make_wide_table("input:u_1", "u_2", "u_3"))


def test_wide_and_pivoted_tables_match_long_form(table):
    expected = read(table).values
    wide = table.pivot(index="id", columns="time")
    wide.columns = [f"{name}_{time}" for name, time in wide.columns]
    assert_array_equal(read(wide).values, expected)
    assert_array_equal(read(table.melt(["id", "time"]), pivot="variable").values, expected)
    by_column = table.pivot(index="time", columns="id", values="x")
    assert_array_equal(read(by_column, axes="time,subjects").values, expected[:, :1])
    assert_array_equal(read(by_column.T).values, expected[:, :1])
    with pytest.raises(DataError, match="--pivot variable"):
        read(table.melt(["id", "time"]))


def test_subject_numbered_columns_become_subjects(table):
    by_column = table.pivot(index="time", columns="id", values="x").set_axis(["sub1", "sub2", "sub3"], axis=1)
    assert_array_equal(read(by_column).values, read(table).values[:, :1])
    with pytest.raises(DataError, match="time axis is ambiguous"):
        read(pd.DataFrame(by_column.to_numpy().T))


def test_numbered_channels_are_not_melted(table):
    table = table.assign(q1=table["x"], q2=table["x"] ** 2, q3=table["y"]).drop(columns=["x", "y"])
    for rows in (table, table.drop(columns="time"), table[table["time"] == 0]):
        assert read(rows).channels == ("q1", "q2", "q3")
