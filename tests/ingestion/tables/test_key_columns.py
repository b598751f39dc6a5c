import numpy as np
import pytest
from numpy.testing import assert_array_equal

from hdsr_core import DataError, read


def test_subject_column_is_inferred_unless_ambiguous(table):
    assert read(table.rename(columns={"id": "alias"})).subjects == ("a", "b", "c")
    assert read(table.rename(columns={"id": "alias"}).assign(id=np.arange(72))).subjects == ("a", "b", "c")
    with pytest.raises(DataError, match="--subject alias"):
        read(table.rename(columns={"id": "alias"}).drop(columns="time"))
    with pytest.raises(DataError, match="'id', 'mouse'"):
        read(table.assign(mouse=table["time"] % 2))


@pytest.mark.parametrize(("name", "step"), [("Zeit", 0.25), ("trial", 1)])
def test_time_column_is_inferred_from_values(table, name, step):
    renamed = table.assign(time=table["time"] * step).rename(columns={"time": name})
    assert_array_equal(read(renamed.sample(frac=1, random_state=0)).values, read(table).values)


def test_birth_date_and_bedtime_are_not_time_columns(table):
    diary = table.rename(columns={"time": "day"}).assign(born="1990-05-17", bed=[f"22:{10 + y}" for y in table["y"]])
    cohort = read(diary)
    assert (cohort.schema.time, list(cohort.labels)) == (("day",), ["born"])
