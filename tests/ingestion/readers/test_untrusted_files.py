"""Every reader rejects pickled objects, oversized arrays and corrupt files."""

import zipfile

import h5py
import numpy as np
import pytest
import scipy.io
import torch

from hdsr_core import DataError, read


def test_pickled_objects_are_rejected_without_being_loaded(tmp_path):
    class FileCreatingPickle:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    np.save(tmp_path / "a.npy", np.array([FileCreatingPickle()]))
    np.savez(tmp_path / "a.npz", x=np.array([FileCreatingPickle()]))
    torch.save(FileCreatingPickle(), tmp_path / "a.pt")
    for suffix in (".npy", ".npz", ".pt"):
        with pytest.raises(DataError, match="pickled"):
            read(tmp_path / f"a{suffix}")
    assert not (tmp_path / "ran").exists()


def test_small_file_that_declares_a_huge_array_is_rejected(tmp_path):
    shape = (10**5, 10**5, 3)
    with (tmp_path / "a.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f8", "fortran_order": False, "shape": shape})
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        archive.write(tmp_path / "a.npy", "x.npy")
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", shape, float, chunks=True)
    torch.save(torch.zeros(1).expand(shape), tmp_path / "a.pt")
    scipy.io.savemat(tmp_path / "a.mat", {"x": np.zeros((3, 5, 7))})
    sizes = [np.array(dimensions, "<i4").tobytes() for dimensions in ((3, 5, 7), shape)]
    (tmp_path / "a.mat").write_bytes((tmp_path / "a.mat").read_bytes().replace(*sizes))
    for suffix in (".npy", ".npz", ".h5", ".pt", ".mat"):
        with pytest.raises(DataError, match="limit"):
            read(tmp_path / f"a{suffix}")


@pytest.mark.parametrize(
    "suffix", [".npy", ".npz", ".h5", ".pt", ".mat", ".xlsx", ".xls", ".parquet", ".edf", ".ts", ".doc"]
)
def test_error_for_a_corrupt_file_contains_its_path(suffix, tmp_path):
    (tmp_path / f"a{suffix}").write_text("not what its name says")
    with pytest.raises(DataError, match=rf"(?s)where:.*a\{suffix}"):
        read(tmp_path / f"a{suffix}")
