"""NWB files."""

from datetime import UTC, datetime

import h5py
import numpy as np
import pynwb
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pynwb.icephys import CurrentClampSeries, CurrentClampStimulusSeries

from hdsr_core import DataError, read


@pytest.fixture
def session():
    return pynwb.NWBFile("description", "identifier", datetime(2024, 1, 1, tzinfo=UTC))


def write_session(session, directory):
    with pynwb.NWBHDF5IO(directory / "rat.nwb", "w") as io:
        io.write(session)
    return directory / "rat.nwb"


def test_series_is_converted_to_its_unit_and_stimuli_are_aligned(session, tmp_path):
    stored = np.arange(16, dtype=np.int16).reshape(8, 2)
    session.add_acquisition(
        pynwb.TimeSeries(name="lfp", data=stored, unit="V", conversion=0.5, offset=1.0, rate=10.0, starting_time=2.0)
    )
    session.add_stimulus(pynwb.TimeSeries(name="light", data=[3.0, 4.0], unit="lx", rate=5.0, starting_time=2.2))
    session.add_stimulus(pynwb.TimeSeries(name="reward", data=[1.0, 2.0, 5.0], unit="ml", timestamps=[2.11, 2.12, 2.6]))
    path = write_session(session, tmp_path)
    with pytest.raises(DataError, match="--input-kind"):
        read(path)
    cohort = read(path, input_kind={"reward": "event"})
    assert (cohort.subjects, cohort.channels, cohort.schema.dt) == (("rat",), ("lfp_0", "lfp_1"), 0.1)
    assert_array_equal(cohort.values, stored / 2 + 1)
    assert_array_equal(cohort.inputs.T, [[0, 0, 3, 3, 4, 4, 0, 0], [0, 3, 0, 0, 0, 0, 5, 0]])
    assert_array_equal(read(path, dt=0.4, inputs="none").values, [[2.5, 3], [6.5, 7]])


def test_gap_in_timestamps_starts_a_segment(session, tmp_path):
    times = np.r_[0:20, 50:70] / 10
    session.add_acquisition(pynwb.TimeSeries(name="pupil", data=np.sin(times), unit="mm", timestamps=times))
    cohort = read(write_session(session, tmp_path))
    assert list(cohort.offsets) == [0, 20, 40]
    assert_allclose(cohort.times, times)


def test_spikes_are_binned_and_cut_by_the_trials_table(session, tmp_path):
    session.add_unit(id=7, spike_times=[0.05, 1.0, 1.05, 1.3, 2.1, 2.32], obs_intervals=[[0.0, 3.0]])
    session.add_unit(id=9, spike_times=[1.2], obs_intervals=[[0.0, 2.15]])
    session.add_trial(start_time=1.0, stop_time=1.4)
    session.add_trial(start_time=2.0, stop_time=2.35)
    session.add_invalid_time_interval(start_time=1.12, stop_time=1.13)
    path = write_session(session, tmp_path)
    with pytest.raises(DataError, match="--dt"):
        read(path)
    cohort = read(path, dt=0.1)
    assert (cohort.channels, list(cohort.offsets), list(cohort.starts)) == (("unit_7", "unit_9"), [0, 4, 7], [1, 2])
    assert_array_equal(cohort.values.T, [[2, np.nan, 0, 1, 0, 1, 0], [0, np.nan, 1, 0, 0, np.nan, np.nan]])
    uncut = read(path, dt=0.1, trial="none")
    assert (len(uncut.values), np.nansum(uncut.values)) == (30, 7)
    with pytest.raises(DataError, match="limit"):
        read(path, dt=1e-12)


def test_sweeps_are_trials_with_the_stimulus_of_the_same_number(session, tmp_path):
    device = session.create_device(name="amplifier")
    electrode = session.create_icephys_electrode(name="pipette", description="", device=device)
    for number, response_name, stimulus_name in ((10, "a", "y"), (2, "b", "x")):
        shared = {"electrode": electrode, "gain": 1.0, "rate": 100.0, "sweep_number": np.uint32(number)}
        session.add_acquisition(CurrentClampSeries(name=response_name, data=np.arange(3.0) + number, **shared))
        session.add_stimulus(CurrentClampStimulusSeries(name=stimulus_name, data=np.full(3, -1.0 * number), **shared))
    cohort = read(write_session(session, tmp_path))
    assert (list(cohort.trials), cohort.channels, cohort.input_names) == (["2", "10"], ("voltage",), ("current",))
    assert_array_equal(np.hstack([cohort.values, cohort.inputs])[::3], [[2, -2], [10, -10]])


def test_link_to_another_file_is_rejected(session, tmp_path):
    path = write_session(session, tmp_path)
    with h5py.File(path, "a") as file:
        file["acquisition/lfp"] = h5py.ExternalLink("other.nwb", "/acquisition/lfp")
    with pytest.raises(DataError, match="'acquisition/lfp' is a link"):
        read(path)


def test_real_sweeps_match_h5py(real_data):
    path = real_data / "formats/nwb/FergusonEtAl2015_PYR5_rebound.nwb"
    cohort = read(path)
    assert (list(np.diff(cohort.offsets)), cohort.schema.dt) == ([20_000] * 10, 1e-4)
    with h5py.File(path) as file:
        assert_array_equal(cohort.values[-20_000:, 0], file["acquisition/CurrentClampSeries_10/data"])
        assert_array_equal(cohort.inputs[-20_000:, 0], file["stimulus/presentation/CurrentClampStimulusSeries_10/data"])


def test_real_session_gives_spikes_or_behaviour(real_data):
    path = real_data / "formats/nwb/A2929-200711.nwb"
    with pytest.raises(DataError, match=r"--variable.*--dt"):
        read(path)
    spikes = read(path, dt=0.05, trial="epochs")
    assert (spikes.values.shape, spikes.values.sum(), list(spikes.starts)) == ((24_000, 15), 98_794, [0, 600])
    angles = read(path, variable="CompassDirection")
    assert (angles.channels, len(angles.values), round(1 / angles.schema.dt)) == (("rx", "ry", "rz"), 63_527, 120)
