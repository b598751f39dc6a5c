"""The tests write their own runs, and compute the expected trajectories from the paper's equations."""

import numpy as np
import pytest
import torch
from click.testing import CliRunner

import hdsr_core
from hdsr_core import analysis
from hdsr_core.cli import main

SUBJECTS = 4
CHANNELS = 2
HIDDEN = 5
WEIGHT_NAMES = ("A", "W1", "W2", "h1", "h2")
HYPERS = """data_path: C:\\data\\noisy.pt
obs_size: 2
hidden_size: 5
seq_len: 10
train_set_size: 1000
num_individual_params: 2
tf_alpha_start: 0.2
tf_alpha_end: 0.1
num_epochs: 5000
batch_size: 1024
batches_per_epoch: None
learning_rate: (0.001, 0.01)
weight_decay: 0
metrics: ['kl', 'pse']
learn_noise_cov: False
"""


def write_run(directory, latent=3, linear=False, clipped=False, shared=True, prefix=""):
    """Write a run, and return a function that simulates it. Its unobserved states are far outside the data's range."""
    rng = np.random.default_rng(0)
    shapes = [(latent,), (latent, HIDDEN), (HIDDEN, latent), (latent,), (HIDDEN,)]
    bases = {name: 0.12 * rng.normal(size=(2, *shape)) for name, shape in zip(WEIGHT_NAMES, shapes, strict=True)}
    bases["A"] = np.array([[0.8], [0.05]]) * np.ones(latent)
    bases["h1"][0, CHANNELS:] = 20
    bases["W2"][..., CHANNELS:] /= 100
    codes = np.column_stack([np.ones(SUBJECTS), np.linspace(-1, 1, SUBJECTS)])
    subject_weights = {name: np.tensordot(codes, basis, 1) for name, basis in bases.items()}
    readout = rng.normal(size=(latent, CHANNELS)) if linear else np.eye(latent, CHANNELS)
    state = (
        {"p_vector": codes} | {f"p2{name}": basis for name, basis in bases.items()} if shared else dict(subject_weights)
    )
    state |= {"noise_cov": np.zeros((SUBJECTS, 1, CHANNELS)), "obs_matrix": readout}
    torch.save(
        {prefix + name: torch.tensor(value).float() for name, value in state.items()}, directory / "model_100.pt"
    )
    scheme = "projection" if shared else "baseline"
    flags = f"latent_size: {latent}\nclipped: {clipped}\nhierarchisation_scheme: {scheme}\n"
    (directory / "hypers.txt").write_text(HYPERS + flags)

    def simulate_trajectories(starts, steps):
        trajectories = np.empty((SUBJECTS, steps, CHANNELS))
        for subject, z in enumerate(starts @ np.linalg.pinv(readout)):
            A, W1, W2, h1, h2 = (subject_weights[name][subject] for name in WEIGHT_NAMES)
            for t in range(steps):
                trajectories[subject, t] = z @ readout
                z = A * z + W1 @ (np.maximum(W2 @ z + h2, 0) - clipped * np.maximum(W2 @ z, 0)) + h1
        return trajectories

    return simulate_trajectories


STARTS = np.random.default_rng(1).normal(size=(SUBJECTS, CHANNELS)) * 3


def simulate_recordings(simulate_trajectories):
    return simulate_trajectories(STARTS, 60) + 0.01 * np.random.default_rng(2).normal(size=(SUBJECTS, 60, CHANNELS))


@pytest.mark.parametrize("with_data", [True, False])
@pytest.mark.parametrize(
    "variant",
    [
        {},
        {"clipped": True, "prefix": "_orig_mod."},
        {"linear": True, "latent": 4},
        {"linear": True, "latent": 1},
        {"shared": False},
        {"shared": False, "linear": True, "clipped": True},
    ],
    ids=str,
)
def test_imported_model_reproduces_reference_trajectories(tmp_path, variant, with_data):
    simulate_trajectories = write_run(tmp_path, **variant)
    hdsr_core.import_model(tmp_path, simulate_recordings(simulate_trajectories) if with_data else None).save(
        tmp_path / "model.hdsr"
    )
    generated = hdsr_core.load(tmp_path / "model.hdsr").generate(80, start=50 * STARTS, noise=False)
    np.testing.assert_allclose(
        np.asarray(generated)[:, 1:], simulate_trajectories(50 * STARTS, 80)[:, 1:], rtol=1e-3, atol=2e-3
    )


@pytest.mark.parametrize("with_data", [True, False])
def test_imported_model_supports_inference_analysis_and_report(tmp_path, with_data):
    simulate_trajectories = write_run(tmp_path, latent=2)
    data = simulate_recordings(simulate_trajectories)
    model = hdsr_core.import_model(tmp_path / "model_100.pt", data if with_data else None)
    np.testing.assert_allclose(model.infer(data).fitted.own["code"], model.fitted.own["code"], atol=0.15)
    point = analysis.fixed_points(model, "0")[["x0", "x1"]].iloc[0]
    np.testing.assert_allclose(point, simulate_trajectories(STARTS, 300)[0, -1], atol=1e-3)
    page = hdsr_core.render_report(model, data)
    assert "Imported from model_100.pt" in page
    assert "Training stopped" not in page


def test_import_command_uses_the_latest_epoch(tmp_path):
    torch.save(torch.tensor(simulate_recordings(write_run(tmp_path))), tmp_path / "data.pt")
    (tmp_path / "model_99.pt").write_text("an earlier epoch")
    arguments = ["import", str(tmp_path), str(tmp_path / "data.pt"), "--out", str(tmp_path / "out.hdsr")]
    assert "model_100.pt" in CliRunner().invoke(main, arguments, catch_exceptions=False).stdout
    assert list(hdsr_core.load(tmp_path / "out.hdsr").diagnostics["samples"]) == [60] * SUBJECTS
    assert "--overwrite" in CliRunner().invoke(main, arguments).stderr


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("hidden_size: 5", "hidden_size: 2+3", "hidden_size is '2\\+3'"),
        ("hidden_size: 5", "hidden_size: 6", "'p2W1' of shape"),
        ("clipped: False\n", "", "clipped is missing"),
        ("projection", "baseline", "no 'A'"),
        ("seq_len: 10", "seq_len: 0", "window"),
    ],
)
def test_invalid_or_inconsistent_flags_are_rejected(tmp_path, old, new, message):
    write_run(tmp_path)
    (tmp_path / "hypers.txt").write_text((tmp_path / "hypers.txt").read_text().replace(old, new))
    with pytest.raises(hdsr_core.HDSRError, match=message):
        hdsr_core.import_model(tmp_path)


def test_invalid_state_dicts_and_mismatched_data_are_rejected(tmp_path):
    with pytest.raises(hdsr_core.StorageError, match="no state dict"):
        hdsr_core.import_model(tmp_path)
    data = simulate_recordings(write_run(tmp_path))
    path = tmp_path / "model_100.pt"
    with pytest.raises(hdsr_core.DataError, match="has 4 subjects"):
        hdsr_core.import_model(tmp_path, data[:3])
    state = torch.load(path, weights_only=True)
    for content, message in [
        (torch.nn.Linear(1, 1), "pickled Python objects"),
        (torch.zeros(3), "not a state dict"),
        (state | {"p2A": state["p2A"] * torch.nan}, "not finite"),
        (state | {"p2A": torch.zeros(1).expand(10**6, 10**6)}, "would take"),
    ]:
        torch.save(content, path)
        with pytest.raises(hdsr_core.StorageError, match=message):
            hdsr_core.import_model(tmp_path)
