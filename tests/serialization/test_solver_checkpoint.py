"""Exact resumption of a solver, and checkpoints of a fit that chooses its estimator."""

import numpy as np
import pytest

import hdsr_core
from hdsr_core import KalmanFilter
from hdsr_core.fitting import pipeline
from hdsr_core.serialization import checkpoint, container, format_v2
from hdsr_core.serialization.checkpoint import Checkpoint

FIT_OPTIONS = {"check": False, "progress": False}


def build_estimator(hier="random-effects", updates=14):
    model = {"name": "vector-field", "degree": 2, "knots": 3, "discrete": False}
    return hdsr_core.build(model, hier, trainer={"dynamics": "stochastic", "updates": updates})


def serialize_model(model, tmp_path):
    """Return the header and the bytes of each array of the model's file."""
    model.save(tmp_path / "model.hdsr")
    header, arrays = container.read_container(tmp_path / "model.hdsr", "model")
    return header, {name: array.tobytes() for name, array in arrays.items()}


@pytest.mark.parametrize(("hier", "updates"), [("random-effects", 11), ("linear", 4)])
def test_resuming_after_each_round_gives_the_uninterrupted_model(autoregressive, tmp_path, monkeypatch, hier, updates):
    data = autoregressive(3, 60)
    path = tmp_path / "checkpoint"
    record_progress = Checkpoint.record_progress
    snapshots = []

    def record_and_copy(*arguments):
        record_progress(*arguments)
        snapshots.append(path.read_bytes())

    with monkeypatch.context() as patch:
        patch.setattr(checkpoint, "MIN_WRITE_INTERVAL_SECONDS", 0)
        patch.setattr(Checkpoint, "record_progress", record_and_copy)
        model = build_estimator(hier, updates).fit(data, checkpoint=path, **FIT_OPTIONS)
    assert len(snapshots) == model.history.index[-1] > 3
    expected = serialize_model(model, tmp_path)
    for snapshot in snapshots:
        path.write_bytes(snapshot)
        resumed = build_estimator(hier, updates).fit(data, checkpoint=path, **FIT_OPTIONS)
        assert serialize_model(resumed, tmp_path) == expected


@pytest.mark.parametrize("pass_count", [1, 3, 9, 10])
def test_keyboard_interrupt_within_a_round_keeps_a_partial_model_and_resumes_exactly(
    autoregressive, tmp_path, monkeypatch, pass_count
):
    data = autoregressive(3, 60)
    run_filter = KalmanFilter.run
    pass_numbers = iter(range(1, 1000))

    def run_or_interrupt(*arguments, **options):
        if next(pass_numbers) == pass_count:
            raise KeyboardInterrupt
        return run_filter(*arguments, **options)

    model = build_estimator(updates=6)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(KalmanFilter, "run", run_or_interrupt)
        model.fit(data, checkpoint=tmp_path / "checkpoint", **FIT_OPTIONS)
    model.save(tmp_path / "partial")
    partial_model = hdsr_core.load(tmp_path / "partial")
    assert "interrupted" in partial_model.summary()
    assert not partial_model.fitted.posterior.is_complete
    assert np.isfinite(partial_model.forecast(data, 3).values).all()
    resumed = build_estimator(updates=6).fit(data, checkpoint=tmp_path / "checkpoint", **FIT_OPTIONS)
    expected = build_estimator(updates=6).fit(data, **FIT_OPTIONS)
    assert serialize_model(resumed, tmp_path) == serialize_model(expected, tmp_path)


def test_checkpoint_of_a_default_fit_keeps_its_choice_of_the_field(waves, tmp_path, monkeypatch):
    data = waves(3, 200)
    options = {"checkpoint": tmp_path / "checkpoint", "progress": False}
    expected = hdsr_core.build().fit(data, **options)
    assert expected.settings["trainer"]["name"] == "kalman"
    monkeypatch.delattr(pipeline, "select_plan")
    assert serialize_model(hdsr_core.build().fit(data, **options), tmp_path) == serialize_model(expected, tmp_path)
    with pytest.raises(hdsr_core.StorageError, match=rf"differs in: {format_v2.SELECTS_COMPONENTS_KEY}\."):
        hdsr_core.build("shplrnn").fit(data, **options)


def test_format_1_checkpoint_of_a_default_fit_resumes_with_teacher_forcing(autoregressive, tmp_path, monkeypatch):
    """Such a checkpoint does not record whether the components were named."""
    data = autoregressive(2, 30)
    path = tmp_path / "checkpoint"
    expected = hdsr_core.build("shplrnn").fit(data, checkpoint=path, **FIT_OPTIONS)
    header, arrays = container.read_container(path, "checkpoint")
    del header["identity"][format_v2.SELECTS_COMPONENTS_KEY]
    with monkeypatch.context() as patch:
        patch.setattr(container, "FORMAT_VERSION", 1)
        container.write_container(path, "checkpoint", header, arrays)
    monkeypatch.delattr(pipeline, "select_plan")
    resumed = hdsr_core.build().fit(data, checkpoint=path, **FIT_OPTIONS)
    assert resumed.settings == expected.settings
    assert resumed.features.equals(expected.features)
