"""MATLAB files, including FieldTrip's structs."""

import struct
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.io
import scipy.sparse
from numpy.testing import assert_array_equal

from hdsr_core import DataError, read

CASES = Path(__file__).parent / "cases"
SERIES = np.random.default_rng(0).normal(size=(4, 30, 3))


def test_fieldtrip_structs_keep_channel_names_and_reject_differing_orders(tmp_path):
    def write_structs(*labels):
        trials, times = np.empty((2, 2), object)
        trials[:] = [SERIES[0].T, SERIES[1].T]
        times[:] = [np.arange(30) / 10] * 2
        structs = [{"trial": trials, "time": times, "label": np.array(list(names), object)} for names in labels]
        scipy.io.savemat(tmp_path / "a.mat", {"all": np.array(structs, object)})
        return tmp_path / "a.mat"

    cohort = read(write_structs("abc", "abc"))
    assert (cohort.channels, list(cohort.lengths), cohort.schema.dt) == (("a", "b", "c"), [60, 60], 0.1)
    with pytest.raises(DataError, match="differ in name or order"):
        read(write_structs("abc", "cba"))


def test_real_struct_array_matches_scipy(real_data):
    path = real_data / "fmri/NBKO_PLRNN_dataset.mat"
    cohort = read(path)
    subjects = scipy.io.loadmat(path, simplify_cells=True)["Data"]
    for actual, field in ((cohort.values, "X"), (cohort.inputs, "Inp")):
        assert_array_equal(actual, np.concatenate([block.T for subject in subjects for block in subject[field]]))


@pytest.mark.parametrize("version", ["v7", "v73"])
def test_real_fieldtrip_epochs_match_scipy(real_data, version):
    cohort = read(real_data / f"formats/fieldtrip_epoched_{version}.mat")
    data = scipy.io.loadmat(real_data / "formats/fieldtrip_epoched_v7.mat", simplify_cells=True)["data"]
    assert_array_equal(cohort[0], np.concatenate([trial.T for trial in data["trial"]]))
    np.testing.assert_allclose(cohort.times, np.concatenate(data["time"]), atol=1e-12)
    assert list(cohort.channels) == list(data["label"])


@pytest.mark.parametrize("trial_count", [1, 40])
def test_struct_with_channel_locations_and_milliseconds_is_one_subject(trial_count, tmp_path):
    data = np.random.default_rng(0).normal(size=(3, 50, trial_count))
    recording = {
        "data": data.squeeze(),
        "srate": 250.0,
        "nbchan": 3.0,
        "trials": float(trial_count),
        "times": 4.0 * np.arange(50) - 100,
        "icachansind": [1.0, 2.0, 3.0],
        "chanlocs": np.array([("Fz", 0.1), ("Cz", 0.2), ("Pz", 0.3)], [("labels", object), ("theta", object)]),
    }
    scipy.io.savemat(tmp_path / "a.mat", {"EEG": recording})
    cohort = read(tmp_path / "a.mat")
    assert (len(cohort), cohort.channels, cohort.schema.dt) == (1, ("Fz", "Cz", "Pz"), 0.004)
    assert_array_equal(cohort.starts, [-0.1] * trial_count)
    assert_array_equal(cohort.values, data.T.reshape(-1, 3))


def test_sparse_matrix_of_version_7_3_is_densified():
    with pytest.raises(DataError, match=r"ambiguous for the shape \(1000, 5\)"):
        read(CASES / "sparse_v73.mat")
    with h5py.File(CASES / "sparse_v73.mat") as file:
        expected = np.zeros((1000, 5))
        columns = np.repeat(np.arange(5), np.diff(file["spikes/jc"][()].astype(int)))
        expected[file["spikes/ir"][()], columns] = file["spikes/data"][()]
    assert_array_equal(read(CASES / "sparse_v73.mat", axes="time,channels").values, expected)


def test_sparse_matrix_of_version_5_is_densified_within_the_limit(tmp_path):
    dense = np.maximum(SERIES[0], 0)
    scipy.io.savemat(tmp_path / "a.mat", {"spikes": scipy.sparse.csc_array(dense)})
    assert_array_equal(read(tmp_path / "a.mat", axes="tc").values, dense)
    scipy.io.savemat(tmp_path / "a.mat", {"spikes": scipy.sparse.csc_array((10**9, 100))})
    with pytest.raises(DataError, match="limit"):
        read(tmp_path / "a.mat", axes="tc")


def encode_string_object(name):
    """Return the version 5 element of a MATLAB `string`: an opaque array, which has no dimensions."""

    def encode_element(type_code, payload):
        return struct.pack("<II", type_code, len(payload)) + payload + bytes(-len(payload) % 8)

    def encode_matrix(class_code, *elements):
        return encode_element(14, encode_element(6, struct.pack("<II", class_code, 0)) + b"".join(elements))

    reference = encode_element(6, struct.pack("<6I", 0xDD000000, 2, 1, 1, 1, 1))
    metadata = encode_matrix(13, encode_element(5, struct.pack("<ii", 6, 1)), encode_element(1, b""), reference)
    return encode_matrix(17, *(encode_element(1, text) for text in (name, b"MCOS", b"string")), metadata)


def test_string_beside_the_data_is_left_out(tmp_path):
    path = tmp_path / "a.mat"
    scipy.io.savemat(path, {"x": SERIES})
    path.write_bytes(path.read_bytes() + encode_string_object(b"comment"))
    assert_array_equal(read(path), SERIES)
    path.write_bytes(path.read_bytes()[:128] + encode_string_object(b"comment"))
    with pytest.raises(DataError, match="only MATLAB objects"):
        read(path)
