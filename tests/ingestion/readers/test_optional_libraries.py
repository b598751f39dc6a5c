"""The libraries of the optional formats are imported only for their own files."""

import subprocess
import sys

import numpy as np
import pytest

from hdsr_core import Cohort, DataError, read

LIBRARIES = [
    (".vhdr", "mne", "mne"),
    (".set", "mne", "mne"),
    (".fif", "mne", "mne"),
    (".nwb", "pynwb", "nwb"),
    (".hea", "wfdb", "wfdb"),
    (".sav", "pyreadstat", "readstat"),
    (".dta", "pyreadstat", "readstat"),
    (".rds", "rdata", "r"),
]


@pytest.mark.parametrize(("suffix", "module", "extra"), LIBRARIES)
def test_corrupt_file_names_its_path_and_absent_library_names_its_extra(suffix, module, extra, tmp_path, monkeypatch):
    path = tmp_path / f"a{suffix}"
    path.write_text("not what its name says")
    with pytest.raises(DataError, match=rf"(?s)where:.*a\{suffix}"):
        read(path)
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(DataError, match=rf"pip install 'hdsr\[{extra}\]'"):
        read(path)


def test_absent_xarray_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "xarray", None)
    with pytest.raises(DataError, match=r"pip install 'hdsr\[xarray\]'"):
        Cohort.from_arrays(np.ones((1, 2))).to_xarray()


def test_reading_a_csv_file_imports_none_of_them(tmp_path):
    (tmp_path / "a.csv").write_text("x\n1.5\n0.5\n")
    program = "import sys, hdsr_core; hdsr_core.read(sys.argv[1]); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program, tmp_path], text=True).split()
    assert not {"xarray", "h5py", "edfio", *(module for _, module, _ in LIBRARIES)} & set(modules)
