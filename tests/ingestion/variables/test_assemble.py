"""Role detection for named arrays, across the array formats."""

import h5py
import numpy as np
import pytest
import scipy.io
import torch
from numpy.testing import assert_array_equal

from hdsr_core import DataError, read

SERIES = np.random.default_rng(0).normal(size=(4, 30, 3))


def save_hdf5(path, **arrays):
    with h5py.File(path, "w") as file:
        file.update(arrays)


SAVERS = {
    ".npz": np.savez,
    ".mat": lambda path, **arrays: scipy.io.savemat(path, arrays),
    ".h5": save_hdf5,
    ".pt": lambda path, **arrays: torch.save({name: torch.tensor(array) for name, array in arrays.items()}, path),
}


@pytest.mark.parametrize("suffix", SAVERS)
def test_variables_are_assigned_to_roles(suffix, tmp_path):
    path = tmp_path / f"a{suffix}"
    cue = SERIES[..., 0] * 2
    SAVERS[suffix](path, eeg=SERIES, cue=cue, id=np.array([7, 8, 9, 10]), age=np.array([1, 2, 3, 5]), fs=np.array(50))
    with pytest.raises(DataError, match="--variable"):
        read(path)
    cohort = read(path, variable="eeg", inputs="cue")
    assert_array_equal(np.asarray(cohort), SERIES)
    assert_array_equal(cohort.inputs[:, 0], cue.ravel())
    assert cohort.labels.to_dict() == {"age": {"7": 1, "8": 2, "9": 3, "10": 5}}
    assert cohort.schema.dt == 0.02


@pytest.mark.parametrize("suffix", SAVERS)
def test_axis_of_length_one_is_preserved(suffix, tmp_path):
    SAVERS[suffix](tmp_path / f"a{suffix}", x=SERIES[:1])
    assert_array_equal(np.asarray(read(tmp_path / f"a{suffix}", axes="stc")), SERIES[:1])


@pytest.mark.parametrize(
    ("array", "axes"), [(SERIES.transpose(0, 2, 1), "subjects,channels,time"), (SERIES[0], "time,channels")]
)
def test_ambiguous_axis_order_requires_the_axes_option(array, axes, tmp_path):
    np.save(tmp_path / "a.npy", array)
    with pytest.raises(DataError, match=f"--axes {axes}"):
        read(tmp_path / "a.npy")
    assert_array_equal(read(tmp_path / "a.npy", axes=axes)[0], SERIES[0])


def test_series_with_one_subject_name_become_trials(tmp_path):
    np.savez(tmp_path / "a.npz", x=SERIES, subject=["b", "a", "b", "a"], session=[2, 2, 1, 1], age=[5, 6, 5, 6])
    cohort = read(tmp_path / "a.npz", trial="session")
    assert_array_equal(cohort["a"], np.concatenate([SERIES[3], SERIES[1]]))
    assert cohort.labels["age"].to_dict() == {"a": 6, "b": 5}


def test_subjects_of_unequal_length_are_read_from_each_container(tmp_path):
    series = [SERIES[i, : 20 + i] for i in range(4)]
    cell = np.empty(4, object)
    cell[:] = [entry.T for entry in series]
    scipy.io.savemat(tmp_path / "cell.mat", {"c": cell})
    torch.save([torch.tensor(entry) for entry in series], tmp_path / "list.pt")
    save_hdf5(tmp_path / "groups.h5", **{f"s{i}/signal": entry for i, entry in enumerate(series)})
    np.savez(tmp_path / "each.npz", *series)
    (tmp_path / "directory").mkdir()
    for i, entry in enumerate(series):
        np.save(tmp_path / "directory" / f"s{i}.npy", entry)
    for name in ("cell.mat", "list.pt", "groups.h5", "each.npz", "directory"):
        cohort = read(tmp_path / name, variable="*" if name == "each.npz" else None)
        assert list(cohort.lengths) == [20, 21, 22, 23]
        assert_array_equal(cohort.values, np.concatenate(series))
    assert read(tmp_path / "groups.h5").subjects == read(tmp_path / "directory").subjects == ("s0", "s1", "s2", "s3")
