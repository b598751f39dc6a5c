"""NumPy's .npy and .npz files."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from hdsr_core import read
from hdsr_core.ingestion.readers import numpy_files

SERIES = np.random.default_rng(0).normal(size=(4, 30, 3))


def test_large_npy_file_is_memory_mapped(tmp_path, monkeypatch):
    monkeypatch.setattr(numpy_files, "MAX_IN_MEMORY_BYTES", 0)
    np.save(tmp_path / "a.npy", SERIES)
    values = read(tmp_path / "a.npy").select([1, 2]).values
    assert values.filename == tmp_path / "a.npy"
    assert_array_equal(values, SERIES[1:3].reshape(-1, 3))


def test_sentinel_in_an_array_becomes_nan(tmp_path):
    np.save(tmp_path / "a.npy", np.where(SERIES > 1.5, -999, SERIES))
    assert_array_equal(read(tmp_path / "a.npy").values, np.where(SERIES > 1.5, np.nan, SERIES).reshape(-1, 3))


@pytest.mark.parametrize("name", ["bonn_eeg/bonn_eeg", "epilepsy2/epilepsy2", "electricity/electricity_45_clients"])
def test_real_npz_files_match_numpy(real_data, name):
    cohort = read(real_data / f"{name}.npz")
    with np.load(real_data / f"{name}.npz") as file:
        assert_array_equal(np.asarray(cohort)[..., 0], file["x"])
        assert set(cohort.labels) == set(file) - {"x", "client"}
