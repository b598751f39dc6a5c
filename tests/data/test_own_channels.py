import numpy as np
import pandas as pd
import pytest

import hdsr_core
from hdsr_core import Cohort, DataError


def test_arrays_of_different_widths_share_no_channel():
    cohort = Cohort.from_arrays({"a": [np.ones((4, 2)), np.ones((3, 2))], "b": np.zeros((5, 1))})
    assert cohort.channels == ("a/x0", "a/x1", "b/x0")
    np.testing.assert_array_equal(cohort.values[[0, -1]], [[1, 1, np.nan], [np.nan, np.nan, 0]])


@pytest.mark.parametrize("suffix", ["npy", "csv"])
def test_files_of_different_widths_share_no_channel(tmp_path, suffix):
    for name, width in (("a", 8), ("b", 9)):
        values, path = np.random.default_rng(0).normal(size=(40, width)), tmp_path / f"{name}.{suffix}"
        np.save(path, values[None]) if suffix == "npy" else np.savetxt(path, values, delimiter=",")
    assert hdsr_core.read(tmp_path).channels[6:10] == ("a/x6", "a/x7", "b/x0", "b/x1")


def test_tables_share_the_channels_of_the_same_name():
    values = np.random.default_rng(0).normal(size=(30, 2))
    tables = {"a": pd.DataFrame(values, columns=["p", "q"]), "b": pd.DataFrame(values, columns=["r", "p"])}
    cohort = hdsr_core.read(tables)
    assert cohort.channels == ("p", "q", "r")
    np.testing.assert_array_equal(cohort["b"][0], [values[0, 1], np.nan, values[0, 0]])
    assert "Only one of 'b' and 'a' has 'q', 'r'." in cohort.notes


def test_transposed_arrays_of_different_lengths_are_refused():
    with pytest.raises(DataError, match="transpose"):
        Cohort.from_arrays([np.ones((3, 50)), np.ones((3, 60))])
