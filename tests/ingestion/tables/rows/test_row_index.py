import numpy as np
import pytest

from hdsr_core import DataError, read


def test_period_column_is_trial_or_subject_component(table):
    table = table.assign(st_period=table["time"] // 12, time=table["time"] % 12)
    assert list(read(table).trials) == ["0", "1"] * 3
    cohort = read(table, subject=["id", "st_period"])
    assert cohort.subjects[:2] == ("a/0", "a/1")
    assert list(cohort.labels.loc["a/1"]) == ["a", "1"]


def test_non_overlapping_trials_are_ordered_by_time(table):
    assert list(read(table.assign(session=np.where(table["time"] < 9, "pre", "post"))).trials[:2]) == ["pre", "post"]


def test_ids_that_differ_in_case_raise_unless_they_share_a_time(table):
    with pytest.raises(DataError, match="one subject or two"):
        read(table.assign(id=table["id"].mask(table.index == 5, "A")))
    assert len(read(table.replace({"id": {"b": "A"}}))) == 3


def test_row_with_values_and_missing_subject_raises(table):
    with pytest.raises(DataError, match=r"(?s)no 'id'.*row 6"):
        read(table.assign(id=table["id"].mask(table.index == 5)))
