"""BIDS data sets."""

import edfio
import numpy as np
import pytest
from numpy.testing import assert_allclose

from hdsr_core import DataError, read

SERIES = np.random.default_rng(0).normal(size=(3, 100))


@pytest.fixture
def root(tmp_path):
    (tmp_path / "participants.tsv").write_text("participant_id\tage\tgroup\nsub-02\tn/a\tb\nsub-01\t31\ta\n")
    (tmp_path / "task-a_events.tsv").write_text("onset\tduration\ttrial_type\tdose\n0.5\tn/a\tgo\t2.5\n")
    for subject, session in (("01", "1"), ("01", "2"), ("02", "1")):
        directory = tmp_path / f"sub-{subject}/ses-{session}/eeg"
        directory.mkdir(parents=True)
        prefix = f"sub-{subject}_ses-{session}_task-a"
        signals = [edfio.EdfSignal(row, 10, label=name) for row, name in zip(SERIES, ("Fz", "Cz", "D1"), strict=True)]
        edfio.Edf(signals).write(directory / f"{prefix}_eeg.edf")
        status = "bad" if subject == "02" else "good"
        (directory / f"{prefix}_channels.tsv").write_text(f"name\ttype\tstatus\nCz\tEEG\t{status}\nD1\tTRIG\tgood\n")
    (directory / f"{prefix}_events.tsv").write_text("onset\tduration\ttrial_type\tdose\n1\t0.3\tstop\t4\n")
    return tmp_path


def test_sessions_are_trials_with_events_labels_and_channel_status(root):
    cohort = read(root)
    assert (cohort.subjects, list(cohort.trials)) == (("sub-01", "sub-02"), ["ses-1", "ses-2", "ses-1"])
    assert (cohort.channels, cohort.input_names) == (("Fz", "Cz"), ("trial_type=go", "trial_type=stop"))
    assert [np.flatnonzero(column).tolist() for column in cohort.inputs.T] == [[5, 105], [210, 211, 212]]
    assert (cohort.labels.loc["sub-01", "age"], list(cohort.labels["group"])) == (31, ["a", "b"])
    assert_allclose(cohort["sub-01"][:100], SERIES[:2].T, atol=1e-3)
    assert np.isnan(cohort["sub-02"]).sum(axis=0).tolist() == [0, 100]


def test_options_select_event_columns_and_labels(root):
    assert read(root, inputs="none").input_names == ()
    assert read(root / "sub-*/*/eeg/*.edf").input_names == ()
    cohort = read(root, inputs="dose", labels="group")
    assert (cohort.inputs[[4, 5, 211], 0].tolist(), list(cohort.labels)) == ([0, 2.5, 4], ["group"])


def test_model_reads_one_recording_with_only_some_event_types(root, quick_fit):
    model = quick_fit(read(root), updates=2)
    forecast = model.forecast(next(root.glob("sub-01/ses-2/eeg/*.edf")), 2, inputs=np.zeros((2, 2)))
    assert (forecast.subjects, forecast.values.shape) == (("sub-01",), (2, 2))


def test_recording_that_was_not_fetched_is_an_error(root):
    path = next(root.glob("sub-02/*/eeg/*.edf"))
    path.unlink()
    path.symlink_to("absent")
    with pytest.raises(DataError, match="is a link"):
        read(root)


def test_real_data_set_gives_its_recording(real_data):
    cohort = read(real_data / "formats/tiny_bids")
    assert (cohort.subjects, cohort.values.shape, cohort.schema.dt) == (("sub-01",), (10_000, 68), 0.0002)
    assert ("PO10" in cohort.channels, cohort.labels.loc["sub-01", "age"]) == (False, 29)
    assert list(np.flatnonzero(cohort.inputs[:, cohort.input_names.index("trial_type=show_stimulus")])) == [1000]


def test_identifying_participant_column_is_a_label_only_on_request(root):
    (root / "participants.tsv").write_text("participant_id\tcontact\tage\nsub-01\ta@b.org\t3\nsub-02\tc@d.org\t4\n")
    assert list(read(root).labels) == ["age"]
    assert list(read(root, labels="contact").labels["contact"]) == ["a@b.org", "c@d.org"]
