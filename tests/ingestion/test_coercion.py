"""DataFrames in a dict or list keep their column names and roles, or are rejected."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from hdsr_core import DataError, read
from hdsr_core.ingestion.coercion import coerce_to_cohort

TABLE = pd.DataFrame({"time": [0, 1, 3, 4], "a": [1.5, 2.5, 0.5, 3.5], "b": [107.0, 103.0, 108.0, 101.0]})


def test_dict_of_tables_is_read_by_column_name():
    data = coerce_to_cohort({"q": TABLE, "p": TABLE[["b", "time", "a"]]})
    assert (data.subjects, data.channels) == (("q", "p"), ("a", "b"))
    assert_array_equal(data["p"][:, 0], [1.5, 2.5, np.nan, 0.5, 3.5])
    assert_array_equal(data["q"], data["p"])


def test_keys_name_the_subjects_if_the_default_subject_column_is_missing():
    data = coerce_to_cohort({7: TABLE}, subject=("id",), channels=("b",))
    assert (data.subjects, data.channels) == (("7",), ("b",))


@pytest.mark.parametrize("data", [[TABLE, TABLE], {"p": [TABLE, TABLE]}, {"p": TABLE, "q": TABLE.to_numpy()}])
def test_tables_in_lists_or_mixed_with_arrays_are_rejected(data):
    with pytest.raises(DataError, match="names would be lost"):
        coerce_to_cohort(data)


def test_frames_without_headers_are_read_as_arrays():
    assert coerce_to_cohort([pd.DataFrame(TABLE.to_numpy())]).channels == ("x0", "x1", "x2")


def test_keys_that_are_equal_as_strings_are_rejected():
    with pytest.raises(DataError, match="same subject"):
        read({1: TABLE, "1": TABLE})


def test_subject_column_must_match_the_keys():
    assert read({"p": TABLE.assign(subject="p")}).subjects == ("p",)
    with pytest.raises(DataError, match="keys and the subjects"):
        read({"p": TABLE.assign(subject="q")})
