"""WFDB records."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from hdsr_core import DataError, read


def write_record(directory, name, unit="mV"):
    (directory / f"{name}.hea").write_text(
        f"{name} 2 50 4\n{name}.dat 16 100(10)/{unit} 16 0 0 0 0 II\n{name}.dat 16 2/mmHg 16 0 0 0 0 ABP\n"
    )
    np.array([[10, 2], [110, 4], [-32768, 6], [60, 8]], "<i2").tofile(directory / f"{name}.dat")


def test_directory_of_records_is_calibrated_and_in_one_unit(tmp_path):
    write_record(tmp_path, "a")
    write_record(tmp_path, "b", "uV")
    cohort = read(tmp_path, inputs="ABP")
    assert (cohort.subjects, cohort.channels, cohort.schema.dt) == (("a", "b"), ("II",), 0.02)
    assert_allclose(cohort.values[:, 0], [0, 1, np.nan, 0.5, 0, 0.001, np.nan, 0.0005])
    assert_array_equal(cohort.inputs[:4, 0], [1, 2, 3, 4])


def test_segments_of_a_record_are_one_subject_and_must_all_exist(tmp_path):
    write_record(tmp_path, "a_1")
    write_record(tmp_path, "a_2")
    (tmp_path / "a.hea").write_text("a/2 2 50 8\na_1 4\na_2 4\n")
    cohort = read(tmp_path)
    assert (cohort.subjects, cohort.values[:, 1].tolist()) == (("a",), [1, 2, 3, 4] * 2)
    (tmp_path / "a_2.dat").unlink()
    with pytest.raises(DataError, match=r"'a_2\.dat'"):
        read(tmp_path / "a.hea")


def test_real_records_have_their_header_values(real_data):
    cohort = read(real_data / "formats/wfdb/100.hea")
    assert (cohort.values.shape, cohort.schema.dt) == ((650_000, 2), 1 / 360)
    assert_allclose(cohort.values[0], (np.array([995, 1011]) - 1024) / 200)
    cohort = read(real_data / "formats/wfdb/03700181.hea")
    assert (cohort.channels, len(cohort.values), np.isnan(cohort.values).sum()) == (("MCL1", "ABP", "RESP"), 75_000, 4)
