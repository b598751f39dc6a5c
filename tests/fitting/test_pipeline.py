import tracemalloc

import numpy as np
import pandas as pd
import pytest

from hdsr_core import Cohort, StorageError, build
from hdsr_core.fitting import pipeline
from hdsr_core.ingestion import postprocessing
from hdsr_core.preprocessing import subsampling
from hdsr_core.report import render_report
from hdsr_core.serialization.checkpoint import Checkpoint

pytestmark = pytest.mark.usefixtures("short_fits")

TRAINER = {"dynamics": "stochastic", "updates": 120, "batch": 4}


@pytest.mark.parametrize("seed", range(4))
def test_one_long_series_does_not_displace_other_subjects_from_a_sample(seed):
    cohort = Cohort.from_arrays([np.arange(n) for n in [1000, *[10] * 9]])
    assert subsampling.sample_subjects(cohort, 99, 500, seed).subjects[-9:] == cohort.subjects[1:]


@pytest.mark.parametrize(("subject_count", "repeats", "as_path"), [(6, 1000, False), (6, 1000, True), (24, 250, False)])
def test_memory_mapped_data_are_never_loaded_whole(
    subject_count, repeats, as_path, autoregressive, quick_fit, monkeypatch, tmp_path
):
    x = autoregressive(subject_count, 1000)
    path = tmp_path / "x.npy"
    np.save(path, np.tile(x, (1, repeats, 1)))
    data = path if as_path else np.load(path, mmap_mode="r")
    monkeypatch.setattr(pipeline, "MAX_TRAINING_VALUES", 1 << 16)
    monkeypatch.setattr(subsampling, "MIN_SAMPLED_VALUES", 1)
    monkeypatch.setattr(subsampling, "MAX_SUBJECT_VALUES", 1 << 14)
    monkeypatch.setattr(subsampling, "MAX_CHUNK_VALUES", 1 << 14)
    monkeypatch.setattr(postprocessing, "MAX_SCANNED_VALUES", 1 << 16)
    render_report(quick_fit(x), x)  # exclude imports and compilation from the measurement

    tracemalloc.start()
    try:
        model = quick_fit(data, updates=100)
        forecast = model.forecast(data, 2)
        inferred = model.infer(data)
        model.evaluate(data, steps=1000, second=data)
        render_report(model, data)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < path.stat().st_size / 4
    assert model.fitted.model.problem.subjects >= min(subject_count, 16) and "excerpts" in model.summary()
    assert (forecast.starts == 1000 * repeats).all()
    for estimator in (model, inferred):
        assert np.corrcoef(estimator.features["f1"], np.arange(subject_count))[0, 1] ** 2 > 0.8


def test_subjects_outside_the_training_subset_get_features(autoregressive, quick_fit, monkeypatch):
    monkeypatch.setattr(pipeline, "MAX_TRAINING_SUBJECTS", 8)
    features = quick_fit(autoregressive(16, 400), updates=100).features["f1"]
    assert np.corrcoef(features, np.arange(16))[0, 1] ** 2 > 0.8


def test_results_do_not_depend_on_chunk_size(autoregressive, quick_fit, monkeypatch):
    x = autoregressive()
    model = quick_fit(x)
    features = model.infer(x).features
    forecast = model.forecast(x, 3).values
    monkeypatch.setattr(subsampling, "MAX_CHUNK_VALUES", 1000)
    pd.testing.assert_frame_equal(model.infer(x).features, features, atol=1e-4)
    np.testing.assert_allclose(model.forecast(x, 3).values, forecast, atol=1e-4)


def test_interrupted_fit_is_usable_and_resumes_to_the_uninterrupted_model(autoregressive, tmp_path, monkeypatch):
    x = autoregressive()
    model = build(trainer=TRAINER)
    record_progress = Checkpoint.record_progress

    def record_and_interrupt(*arguments):
        record_progress(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Checkpoint, "record_progress", record_and_interrupt)
        model.fit(x, checkpoint=tmp_path / "c")
    assert "interrupted" in model.summary() and model.history.index.max() < 120
    with pytest.raises(StorageError, match="seed"):
        model.fit(x, seed=1, checkpoint=tmp_path / "c")
    resumed = model.fit(x, checkpoint=tmp_path / "c")
    uninterrupted = build(trainer=TRAINER).fit(x)
    assert resumed.features.equals(uninterrupted.features) and resumed.summary() == uninterrupted.summary()
