from unittest import mock

import numpy as np
from scipy.signal import lfilter

import hdsr_core
from hdsr_core import Cohort
from hdsr_core.preprocessing import subsampling
from hdsr_core.training.latent import sampling, solver


def test_samples_keep_trials_whole_and_count_own_channels(monkeypatch):
    monkeypatch.setattr(sampling, "MAX_TRAINING_VALUES", 4 * 1000)
    monkeypatch.setattr(subsampling, "MAX_SUBJECT_VALUES", 4 * 500)
    monkeypatch.setattr(subsampling, "MAX_CHUNK_VALUES", 1)
    sessions = [[np.tile(np.arange(37.0)[:, None], width)] * 30 for width in (3, 4)]
    cohort = Cohort.from_arrays(sessions)
    sample = sampling.sample_training_subjects(cohort, 0)
    chunks = list(sampling.iterate_trial_chunks(cohort))
    assert [chunk.subjects for chunk in chunks] == [("0",), ("1",)]
    for part in (sample, *chunks):
        assert ((part.lengths > 400) & (part.lengths <= 500)).all()
        assert len(set(part.trials)) == len(part.values) // 37
        np.testing.assert_array_equal(np.nanmax(part.values, 1), np.arange(len(part.values)) % 37)


def test_smooth_signal_gets_a_velocity_coordinate():
    rng = np.random.default_rng(0)
    position = lfilter([1], np.poly([0.95, 0.9]), rng.normal(size=500))
    values = np.outer(position / position.std(), np.linspace(-1, 1, 8)) + rng.normal(0, 0.03, (500, 8))
    model = hdsr_core.build({"name": "latent-field", "latent": 2, "degree": 1}, trainer={"updates": 3, "drives": 0})

    def compute_log_likelihood():
        return model.fit([values], check=False, progress=False).compute_log_likelihood([values]).iloc[0, 0]

    with mock.patch.object(solver, "initialize_with_velocities", return_value=None):
        first_order = compute_log_likelihood()
    assert compute_log_likelihood() > first_order + 100


def test_rotation_aligns_sessions_by_their_dynamics_alone():
    rng = np.random.default_rng(0)
    states = np.column_stack([lfilter([(1 - a**2) ** 0.5], [1, -a], rng.normal(size=800)) for a in (0.95, 0.3)])
    rotation = np.array([[np.cos(0.6), -np.sin(0.6)], [np.sin(0.6), np.cos(0.6)]])
    loadings = np.stack([np.cos(2 * np.arange(7)), np.sin(2 * np.arange(7))])
    cohort = Cohort.from_arrays([rng.normal(states @ loadings[:, :width], 0.1) for width in (6, 7)])
    model = hdsr_core.build({"name": "latent-field", "latent": 2, "degree": 1}, trainer={"updates": 8, "drives": 0})
    with mock.patch.object(solver, "initialize_states", return_value=np.vstack([states, states @ rotation])):
        model.fit(cohort, check=False, progress=False)
    assert np.subtract(*np.asarray(model.estimate_states(cohort))).std() < 0.2  # the initial states differ by 0.59
