"""HDF5 files."""

import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

from hdsr_core import DataError, read

CASES = Path(__file__).parent / "cases"
SERIES = np.random.default_rng(0).normal(size=(4, 30, 3))


def test_missing_h5py_error_names_the_extra_to_install(tmp_path, monkeypatch):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["x"] = SERIES
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(DataError, match=r"pip install 'hdsr\[hdf5\]'"):
        read(tmp_path / "a.h5")


def test_sampling_rate_comes_from_the_attribute_of_the_data():
    assert read(CASES / "two_sampling_rates.h5").schema.dt == 0.004


def test_attributes_of_other_datasets_do_not_describe_the_data(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["data"] = SERIES
        file["stim"] = np.arange(50.0)
        file["stim"].attrs.update(fs=10, channels=["p", "q", "r"])
    cohort = read(tmp_path / "a.h5")
    assert (cohort.schema.dt, cohort.channels) == (1, ("x0", "x1", "x2"))
    with h5py.File(tmp_path / "a.h5", "a") as file:
        file.attrs["fs"] = 2
        file["time"] = np.arange(50) / 10
        file["data"].attrs.update(sampling_rate=[4.0], channels=["a", "b", "c"])
    cohort = read(tmp_path / "a.h5")
    assert (cohort.schema.dt, cohort.channels) == (0.25, ("a", "b", "c"))


@pytest.mark.parametrize(("template", "variable"), [("{}/eeg", None), ("{}", "*")])
def test_subjects_are_converted_to_one_unit_and_keep_their_rates(template, variable, tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for name, factor, unit in (("s1", 1, "mV"), ("s2", 1000, "uV")):
            file.create_dataset(template.format(name), data=factor * SERIES[0]).attrs.update(units=unit, fs=5)
    cohort = read(tmp_path / "a.h5", variable=variable)
    assert (cohort.subjects, cohort.schema.dt, list(cohort.labels)) == (("s1", "s2"), 0.2, [])
    assert_allclose(cohort["s2"], SERIES[0])
    with h5py.File(tmp_path / "a.h5", "a") as file:
        file[template.format("s2")].attrs["fs"] = 10
    cohort = read(tmp_path / "a.h5", variable=variable)
    assert_allclose(cohort.times.reshape(2, -1), np.outer([0.2, 0.1], np.arange(len(SERIES[0]))))
    with pytest.raises(DataError, match="rates differ"):
        read(tmp_path / "a.h5", variable=variable, sampling="grid")


def test_packed_values_are_scaled_and_fill_values_are_missing():
    values = read(CASES / "packed_fill_value.h5").values
    with h5py.File(CASES / "packed_fill_value.h5") as file:
        stored = file["data"][()].reshape(-1, 2)
    assert np.isnan(values).sum() == 8
    assert_allclose(values, np.where(stored == -32767, np.nan, 15 + stored / 1000))


@pytest.mark.parametrize("valid_range", [[0, 5], [0.0, 2.5]])
def test_valid_range_is_in_stored_or_unpacked_units_by_its_type(valid_range, tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["x"] = np.array([1, 2, 3, 6, -1, 5], np.int16)
        file["x"].attrs.update(scale_factor=[0.5], missing_value=2, valid_range=valid_range)
    assert_array_equal(read(tmp_path / "a.h5").values[:, 0], [0.5, np.nan, 1.5, np.nan, np.nan, 2.5])


@pytest.mark.parametrize("layout", ["csr", "csc", "coo"])
def test_sparse_matrices_are_densified(layout, tmp_path):
    dense = np.maximum(SERIES[0], 0)
    scipy.sparse.save_npz(tmp_path / "a.npz", scipy.sparse.coo_matrix(dense).asformat(layout))
    with np.load(tmp_path / "a.npz") as arrays, h5py.File(tmp_path / "a.h5", "w") as file:
        for name in set(arrays) - {"format", "shape"}:
            file[f"counts/{name}"] = arrays[name]
        file["counts"].attrs["shape"] = dense.shape
    for name in ("a.npz", "a.h5"):
        assert_array_equal(read(tmp_path / name, axes="tc").values, dense)


@pytest.mark.parametrize(
    ("datasets", "link_path", "variable"),
    [
        (["s1/eeg", "s2/eeg"], "s3", None),
        (["s1/eeg"], "s2", None),
        (["s1/eeg"], "s2/eeg", None),
        (["s1"], "s2", None),
        (["ann", "bob"], "cy", "*"),
    ],
)
@pytest.mark.parametrize("link", [h5py.ExternalLink("other.h5", "/"), h5py.SoftLink("/absent/target")])
def test_subject_behind_a_link_is_an_error(datasets, link_path, variable, link, tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for name in datasets:
            file[name] = SERIES[0]
        file[link_path] = link
    with pytest.raises(DataError, match=f"'/{link_path}' may hold a subject"):
        read(tmp_path / "a.h5", variable=variable)


def test_unrelated_link_is_reported_in_a_note(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["x"] = SERIES
        file["data"] = h5py.SoftLink("/x")
        file["video"] = h5py.ExternalLink("other.h5", "/")
    cohort = read(tmp_path / "a.h5")
    assert (len(cohort), cohort.notes[-1]) == (4, "Did not follow the links '/video'.")
