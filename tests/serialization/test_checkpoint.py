"""Resuming after SIGKILL, KeyboardInterrupt or an upgrade, and writing to a full disk."""

import subprocess
import sys
from pathlib import Path

import attrs
import numpy as np
import pytest

import hdsr_core
from hdsr_core import registry
from hdsr_core.serialization import container
from hdsr_core.serialization.checkpoint import Checkpoint

DATA = np.random.default_rng(0).normal(size=(3, 60, 2)).cumsum(1)


def fit_model(data=DATA, model=None, **options):
    model = model or build_estimator()
    return model.fit(data, **{"check": False, "progress": False, **options})


def build_estimator(updates=120):
    return hdsr_core.build(trainer={"dynamics": "stochastic", "updates": updates, "batch": 4})


def test_sigkill_leaves_readable_files_and_identical_results():
    script = Path(__file__).parents[2] / "benchmarks/kills.py"
    result = subprocess.run([sys.executable, script, "--kills=3", "--updates=120"], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert result.stdout.count("kills 3") == result.stdout.count("unreadable 0, different 0") == 2


def test_keyboard_interrupt_keeps_partial_model_and_resumable_checkpoint(tmp_path, monkeypatch):
    record_progress = Checkpoint.record_progress
    model = build_estimator()

    def record_and_interrupt(*arguments):
        record_progress(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Checkpoint, "record_progress", record_and_interrupt)
        fit_model(model=model, checkpoint=tmp_path / "checkpoint")
    model.save(tmp_path / "model")
    partial_model = hdsr_core.load(tmp_path / "model")
    assert partial_model.history.index.max() < 120
    assert np.isfinite(partial_model.forecast(DATA, 3).values).all()
    assert fit_model(checkpoint=tmp_path / "checkpoint").features.equals(fit_model().features)


@pytest.mark.parametrize(
    ("name", "overrides"),
    [("data", {"data": DATA + 1}), ("seed", {"seed": 1}), ("trainer", {"model": build_estimator(6)})],
)
def test_checkpoint_of_another_fit_is_rejected_with_the_differing_key(tmp_path, name, overrides):
    path = tmp_path / "checkpoint"
    fit_model(model=build_estimator(5), checkpoint=path)
    before = path.read_bytes()
    with pytest.raises(hdsr_core.StorageError, match=rf"differs in: {name}\."):
        fit_model(**{"model": build_estimator(5), **overrides}, checkpoint=path)
    assert path.read_bytes() == before


def test_failed_write_keeps_the_previous_file(tmp_path):
    """A file size limit makes a write fail partway, as a full disk does."""
    resource = pytest.importorskip("resource")
    model = fit_model(model=build_estimator(5))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    writers = {"model.hdsr": model.save, "run.csv": model.generate(100).write, "run.npz": model.generate(100).write}
    for name, write in writers.items():
        (tmp_path / name).write_text("earlier")
        with pytest.raises(hdsr_core.StorageError, match="Cannot write"):
            resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
            try:
                write(tmp_path / name)
            finally:
                resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == dict.fromkeys(writers, "earlier")


def test_checkpoint_resumes_after_a_component_gains_an_option(tmp_path, monkeypatch):
    monkeypatch.setattr(registry, "_registered", {})
    path = tmp_path / "checkpoint"

    @attrs.frozen(kw_only=True)
    class OldTrainer(type(build_estimator().config.trainer)):
        pass

    @attrs.frozen(kw_only=True)
    class NewTrainer(OldTrainer):
        added: float = 0.5

    def fit_with_trainer(trainer_class, **options):
        hdsr_core.register("evolving", trainer_class)
        trainer = trainer_class(dynamics="stochastic", updates=5, batch=4, **options)
        return fit_model(model=hdsr_core.build(trainer=trainer), checkpoint=path)

    expected = fit_with_trainer(OldTrainer).features
    assert "added" not in container.read_container(path, "checkpoint")[0]["identity"]["trainer"]
    with pytest.raises(hdsr_core.StorageError, match=r"differs in: trainer\."):
        fit_with_trainer(NewTrainer, added=0.25)
    assert fit_with_trainer(NewTrainer).features.equals(expected)


@pytest.mark.parametrize(("group", "option", "non_default"), [("preprocess", "smooth", 1.0), ("drift", "hidden", 4)])
def test_option_missing_from_a_checkpoint_counts_as_its_default(tmp_path, group, option, non_default):
    path = tmp_path / "checkpoint"

    def fit_with_options(**options):
        trainer = {"dynamics": "stochastic", "updates": 5, "batch": 4}
        return fit_model(model=hdsr_core.build(trainer=trainer, **{group: options}), checkpoint=path)

    expected = fit_with_options().features
    header, arrays = container.read_container(path, "checkpoint")
    del header["identity"][group][option]
    del header["recipe"][group][option]
    container.write_container(path, "checkpoint", header, arrays)
    with pytest.raises(hdsr_core.StorageError, match=rf"differs in: {group}\."):
        fit_with_options(**{option: non_default})
    assert fit_with_options().features.equals(expected)
