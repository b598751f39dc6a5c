"""BrainVision, EEGLAB and FIF files."""

import mne
import numpy as np
import pytest
import scipy.io
from numpy.testing import assert_allclose, assert_array_equal

from hdsr_core import DataError, read

SERIES = np.random.default_rng(0).normal(size=(3, 2, 40))


def write_brainvision(path, digital):
    path.write_text(
        "Brain Vision Data Exchange Header File Version 1.0\n[Common Infos]\nCodepage=UTF-8\n"
        f"DataFile={path.stem}.dat\nMarkerFile={path.stem}.vmrk\nDataFormat=BINARY\nDataOrientation=MULTIPLEXED\n"
        "NumberOfChannels=2\nSamplingInterval=4000\n[Binary Infos]\nBinaryFormat=INT_16\n"
        "[Channel Infos]\nCh1=Fz,,0.5,µV\nCh2=Cz,,2,mV\n",
        "utf-8",
    )
    path.with_suffix(".vmrk").write_text(
        "Brain Vision Data Exchange Marker File, Version 1.0\n[Marker Infos]\n"
        "Mk1=New Segment,,1,1,0\nMk2=Stimulus,S  1,6,1,0\nMk3=New Segment,,26,1,0\n"
    )
    digital.astype("<i2").tofile(path.with_suffix(".dat"))


def test_brainvision_is_read_in_volts_with_segments_and_markers(tmp_path):
    digital = np.arange(80).reshape(40, 2)
    write_brainvision(tmp_path / "p1.vhdr", digital)
    cohort = read(tmp_path, inputs="annotations")
    assert (cohort.subjects, cohort.channels, cohort.schema.dt) == (("p1",), ("Fz", "Cz"), 0.004)
    assert_allclose(cohort.values, digital * [0.5e-6, 2e-3])
    assert (list(cohort.offsets), list(np.flatnonzero(cohort.inputs))) == ([0, 25, 40], [5])
    (tmp_path / "p1.dat").unlink()
    with pytest.raises(DataError, match=r"p1\.dat"):
        read(tmp_path)


def test_continuous_eeglab_is_read_in_volts(tmp_path):
    locations = np.array([("Fz",), ("Cz",)], [("labels", object)])
    fields = {"nbchan": 2.0, "pnts": 40.0, "trials": 1.0, "srate": 100.0, "xmin": 0.0, "xmax": 0.39, "event": []}
    scipy.io.savemat(tmp_path / "p1.set", {"data": SERIES[0], "chanlocs": locations, **fields}, appendmat=False)
    cohort = read(tmp_path / "p1.set")
    assert (cohort.channels, cohort.schema.dt) == (("Fz", "Cz"), 0.01)
    assert_allclose(cohort.values, 1e-6 * SERIES[0].T, rtol=1e-6)


def test_fif_holds_raw_data_or_epochs_whatever_its_name(tmp_path):
    info = mne.create_info(["Fz", "Cz"], 100.0, "eeg")
    mne.io.RawArray(SERIES[0], info).save(tmp_path / "a_raw.fif.gz", fmt="double")
    mne.EpochsArray(SERIES, info, tmin=-0.1).save(tmp_path / "b-epo.fif", fmt="double")
    (tmp_path / "b-epo.fif").rename(tmp_path / "b.fif")
    cohort = read(tmp_path)
    assert (cohort.subjects, list(cohort.trials), cohort.notes) == (("a_raw", "b"), ["0", "0", "1", "2"], ())
    assert_array_equal(cohort["a_raw"], SERIES[0].T)
    assert_array_equal(cohort["b"], np.hstack(SERIES).T)
    assert_allclose(cohort.starts, [0, -0.1, -0.1, -0.1])


def test_parts_of_a_split_fif_file_are_one_subject(tmp_path):
    raw = mne.io.RawArray(np.random.default_rng(0).normal(size=(2, 200_000)), mne.create_info(2, 1000.0, "eeg"))
    assert len(raw.save(tmp_path / "a_raw.fif", split_size="2MB")) > 1
    assert list(read(tmp_path).lengths) == [200_000]


def test_real_epochs_match_the_samples_in_the_fdt_file(real_data):
    expected = 1e-6 * np.fromfile(real_data / "formats/eeglab/eeglab_data_epochs_ica.fdt", "<f4").reshape(-1, 32)
    for directory, trial_count in (("eeglab", 80), ("fif", 10)):
        cohort = read(real_data / "formats" / directory)
        assert (len(cohort), list(np.diff(cohort.offsets)), cohort.schema.dt) == (1, [384] * trial_count, 1 / 128)
        assert_allclose(cohort.values, expected[: 384 * trial_count], rtol=1e-6)
