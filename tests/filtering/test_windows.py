import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from hdsr_core import LANES, Cohort
from hdsr_core.filtering.windows import iterate_windows, sample_windows
from hdsr_core.preprocessing.options import Preprocess
from hdsr_core.runtime.parallel import configure_execution
from hdsr_core.training.initialization import TrainingData

TRIAL_LENGTHS = st.lists(st.lists(st.integers(2, 90), min_size=1, max_size=3), min_size=1, max_size=3)


@pytest.fixture(scope="module", params=[False, True], ids=["stationary", "drift"])
def fitted(request, autoregressive, quick_fit):
    return quick_fit(autoregressive(3, 60, 1), updates=1, drift=request.param).fitted


def build_counter_series(trial_lengths):
    """Return a series whose values are 3000 * subject + 1000 * trial + the step within the trial."""
    values = [
        [1000.0 * (3 * subject + trial) + np.arange(length) for trial, length in enumerate(lengths)]
        for subject, lengths in enumerate(trial_lengths)
    ]
    return TrainingData.from_cohort(Cohort.from_arrays(values), Preprocess(standardise="none", drop_wild=False)).series


def build_batch(fitted, windows):
    with configure_execution():
        rows = fitted.build_rows(windows.subject_indices)
        return windows.build_batch(rows, torch.ones(len(windows.subject_indices), LANES), 0)


@given(trial_lengths=TRIAL_LENGTHS, step_count=st.integers(1, 40))
def test_sampled_window_scores_only_the_next_sample_of_the_same_trial(trial_lengths, step_count, fitted):
    series = build_counter_series(trial_lengths)
    subject_indices = np.arange(len(series))
    windows = sample_windows(fitted.model, series, subject_indices, step_count, np.random.default_rng(0))
    batch = build_batch(fitted, windows)
    samples = batch.samples[:, :, 0]
    truth = batch.truth[:, :, 0]
    assert set((truth - samples)[~truth.isnan()].tolist()) == {1}
    assert torch.equal(batch.restart[:, 1:] == 1, samples[:, 1:] % 1000 == 0)
    assert (samples // 3000 == torch.tensor(subject_indices)[:, None, None]).all()


@given(trial_lengths=TRIAL_LENGTHS)
def test_iterated_windows_score_each_step_once(trial_lengths, fitted):
    series = build_counter_series(trial_lengths)
    window_sets = iterate_windows(fitted.model, series, np.arange(len(series)))
    truths = [build_batch(fitted, windows).truth.numpy() for windows in window_sets]
    scored_values = np.concatenate([truth[~np.isnan(truth)] for truth in truths])
    assert sorted(scored_values) == sorted(series.values[series.values % 1000 > 0])
