"""EDF and BDF files."""

from pathlib import Path

import edfio
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from hdsr_core import DataError, load, read

CASES = Path(__file__).parent / "cases"
SERIES = np.random.default_rng(0).normal(size=(4, 30, 3))


def test_majority_rate_signals_are_selected_and_mixed_rates_are_rejected(tmp_path):
    signals = [edfio.EdfSignal(SERIES[0, :, i], 10, label=name) for i, name in enumerate("ab")]
    edfio.Edf([*signals, edfio.EdfSignal(SERIES[0, :3, 2], 1, label="slow")]).write(tmp_path / "p1.edf")
    cohort = read(tmp_path / "p1.edf")
    assert_allclose(cohort["p1"], SERIES[0, :, :2], atol=1e-3)
    assert (cohort.schema.dt, "slow (1 Hz)" in cohort.notes[0]) == (0.1, True)
    with pytest.raises(DataError, match="'slow' has 1 Hz"):
        read(tmp_path / "p1.edf", channels=["a", "slow"])


@pytest.mark.parametrize("kind", ["Edf", "Bdf"])
def test_gaps_start_segments_and_overlapping_records_are_rejected(kind, tmp_path):
    def write_recording(last_onset):
        file = getattr(edfio, kind)([getattr(edfio, f"{kind}Signal")(SERIES[0, :, 0], 10, label="a")], annotations=[])
        path = tmp_path / f"p1.{kind.lower()}"
        path.write_bytes(file.to_bytes().replace(b"DF+C", b"DF+D").replace(b"+2\x14\x14", last_onset + b"\x14\x14"))
        return path

    cohort = read(write_recording(b"+7"))
    assert (list(cohort.offsets), list(cohort.starts), list(cohort.trials)) == ([0, 20, 30], [0, 7], ["0", "0"])
    assert_allclose(cohort["p1"], SERIES[0, :, :1], atol=1e-3)
    with pytest.raises(DataError, match="record 3"):
        read(write_recording(b"+1"))


def test_real_recording_matches_edfio(real_data):
    cohort = read(real_data / "formats/mixed_rates.edf")
    file = edfio.read_edf(real_data / "formats/mixed_rates.edf")
    assert cohort.values.shape == (6 * 512, 125)
    assert_array_equal(cohort.values.T, [file.get_signal(name).data for name in cohort.channels])


def write_signal(path, values, unit, **keywords):
    edfio.Edf([edfio.EdfSignal(values, 10, label="a", physical_dimension=unit)], **keywords).write(path)
    return path


def test_files_in_different_units_are_converted_to_the_first():
    cohort = read(CASES / "edf_units_differ")
    assert_allclose(np.asarray(cohort).std(axis=1), [[14.07, 7.03]] * 2, atol=0.01)
    assert "Converted signals from mV to uV." in cohort.notes


def test_latin_1_micro_sign_is_a_prefix_and_other_base_units_are_rejected(tmp_path):
    write_signal(tmp_path / "p1.edf", SERIES[0, :, 0], "mV")
    path = write_signal(tmp_path / "p2.edf", 1000 * SERIES[0, :, 0], "uV")
    path.write_bytes(path.read_bytes().replace(b"uV", b"\xb5V", 1))
    assert_allclose(read(tmp_path)["p2"], SERIES[0, :, :1], atol=1e-3)
    write_signal(tmp_path / "p3.edf", SERIES[0, :, 0], "mmHg")
    with pytest.raises(DataError, match="'a' is in 'mmHg'"):
        read(tmp_path)


def test_invalid_calibration_is_rejected_by_header_field(tmp_path):
    with pytest.raises(DataError, match="'physical minimum' of 'Fz'"):
        read(CASES / "physical_range_decimal_comma.edf")
    path = write_signal(tmp_path / "p1.edf", SERIES[0, :, 0], "mV")
    path.write_bytes(path.read_bytes().replace(b"-32768  ", b"32767   "))
    with pytest.raises(DataError, match="'digital minimum' and 'digital maximum'"):
        read(path)


def test_annotations_become_inputs_on_request(tmp_path):
    annotations = [edfio.EdfAnnotation(0.5, None, "tone"), edfio.EdfAnnotation(1, 0.3, "light")]
    path = write_signal(tmp_path / "p1.edf", SERIES[0, :, 0], "mV", annotations=annotations)
    assert read(path).input_names == ()
    cohort = read(path, inputs="annotations")
    assert cohort.input_names == ("annotations=light", "annotations=tone")
    assert [np.flatnonzero(column).tolist() for column in cohort.inputs.T] == [[10, 11, 12], [5]]


def test_model_converts_new_files_to_its_own_units_after_reloading(tmp_path, quick_fit):
    values = np.random.default_rng(0).normal(size=(2, 100))
    (tmp_path / "training").mkdir()
    for name, series in zip(("p1", "p2"), values, strict=True):
        write_signal(tmp_path / "training" / f"{name}.edf", series, "mV")
    quick_fit(read(tmp_path / "training"), updates=2).save(tmp_path / "model.hdsr")
    model = load(tmp_path / "model.hdsr")
    expected = model.forecast(tmp_path / "training/p1.edf", 2).values
    actual = model.forecast(write_signal(tmp_path / "p1.edf", 1000 * values[0], "uV"), 2).values
    assert_allclose(actual, expected, atol=1e-2)
