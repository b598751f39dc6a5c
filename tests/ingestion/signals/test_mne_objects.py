"""MNE's `Raw` and `Epochs` in memory."""

import mne
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from hdsr_core import DataError, read
from hdsr_core.ingestion.coercion import coerce_to_cohort

SERIES = np.random.default_rng(0).normal(size=(3, 100))


def make_raw(bads=()):
    info = mne.create_info(["Fz", "Cz", "STI"], 10.0, ["eeg", "eeg", "stim"])
    info["bads"] = list(bads)
    return mne.io.RawArray(SERIES.copy(), info, first_samp=50)


def test_raw_is_copied_without_its_trigger_channel():
    raw = make_raw()
    cohort = coerce_to_cohort(raw)
    raw[:, :] = 0
    assert (cohort.channels, cohort.schema.dt, cohort.unnamed) == (("Fz", "Cz"), 0.1, True)
    assert_array_equal(cohort.values, SERIES[:2].T)
    assert_array_equal(read(make_raw(), inputs="STI").inputs, SERIES[2:].T)


def test_annotations_give_missing_spans_segments_and_inputs():
    raw = make_raw().set_annotations(mne.Annotations([1, 3, 6], [0.5, 0, 0.2], ["BAD_blink", "boundary", "tone"]))
    cohort = read(raw, inputs="annotations")
    assert list(np.flatnonzero(np.isnan(cohort.values).all(axis=1))) == [10, 11, 12, 13, 14]
    assert (list(cohort.offsets), cohort.input_names) == ([0, 30, 100], ("annotations=tone",))
    assert list(np.flatnonzero(cohort.inputs)) == [60, 61]
    assert read(raw, inputs="annotations", input_kind="held").inputs.sum() == 40
    assert_array_equal(raw.get_data(), SERIES)


def test_bad_channel_is_missing_and_is_dropped_if_it_is_bad_in_every_recording():
    assert read(make_raw(["Cz"])).channels == ("Fz",)
    cohort = coerce_to_cohort({"a": make_raw(["Cz"]), "b": [make_raw(), make_raw()]})
    assert (cohort.subjects, list(cohort.lengths), list(cohort.trials)) == (("a", "b"), [100, 200], ["0", "0", "1"])
    assert np.isnan(cohort["a"]).sum(axis=0).tolist() == [0, 100]
    with pytest.raises(DataError, match="mix"):
        coerce_to_cohort([make_raw(), SERIES])


def test_epochs_that_are_not_loaded_become_trials_and_stay_unchanged():
    epochs = mne.Epochs(make_raw(), np.array([[60, 0, 1], [90, 0, 1], [149, 0, 1]]), None, -0.2, 0.5, baseline=None)
    cohort = read(epochs)
    assert (list(cohort.trials), epochs.preload, len(epochs.events)) == (["0", "1"], False, 3)
    assert_allclose(cohort.starts, -0.2)
    assert_array_equal(cohort.values, SERIES[:2, np.r_[8:16, 38:46]].T)


def test_model_takes_mne_objects_and_checks_their_rate(quick_fit):
    model = quick_fit({"a": make_raw(), "b": make_raw()}, updates=2)
    assert_allclose(model.forecast({"b": make_raw()}, 2).times, [10, 10.1])
    with pytest.raises(DataError, match=r"0\.2"):
        model.infer(make_raw().resample(5))
