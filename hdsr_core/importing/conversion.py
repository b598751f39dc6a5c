"""Conversion of a run's flags to a `FitConfig`, and of its tensors to a `HierarchicalModel` with the same map."""

import math
from typing import Any

import attrs
import torch
from torch import Tensor

from hdsr_core.errors import StorageError
from hdsr_core.importing.run_files import ReferenceRun, parse_bool
from hdsr_core.interfaces.constants import LANES
from hdsr_core.interfaces.problem import Problem
from hdsr_core.modeling.config import FitConfig
from hdsr_core.modeling.hierarchical_model import HierarchicalModel, add_prefix

STATE_BOUND = 1e9
"""The authors' code does not bound latent states, which have no fixed scale. Only a diverging rollout reaches this."""

IDENTITY_PREPROCESSING = {
    "standardise": "none",
    "drop_wild": False,
    "season": 0,
    "stride": 1,
    "bridge": True,
    "input_lag": 0,
}
"""The authors' models act on the raw data."""


def convert_config(run: ReferenceRun) -> FitConfig:
    """Return the "paper" preset, overridden by the flags and sizes of `run`."""
    latent, channels = run.tensors["obs_matrix"].shape
    has_identity_readout = latent >= channels and torch.equal(run.tensors["obs_matrix"], torch.eye(latent, channels))
    settings = {
        "model": {
            "latent": latent,
            "hidden": run.weights["h2"].shape[1],
            "clipped": run.parse_flag("clipped", parse_bool),
            "diagonal": has_identity_readout or latent <= channels,
        },
        "hier": None if run.shares_weights else "independent",
        "obs": "identity" if has_identity_readout else "linear",
        "trainer": _convert_trainer_options(run),
        "features": run.tensors["p_vector"].shape[1] if run.shares_weights else min(10, max(run.subject_count - 1, 1)),
        "drift": None,
        "preprocess": IDENTITY_PREPROCESSING,
    }
    return FitConfig.from_settings(settings, "paper")


def _convert_trainer_options(run: ReferenceRun) -> dict[str, Any]:
    """Return the trainer's options. `infer` uses `window` and `forcing_end`; the others only document the training."""
    rate, code_rate = run.parse_flag("learning_rate", _parse_float_pair)
    initial_forcing = run.parse_flag("tf_alpha_start", float)
    final_forcing = run.parse_flag("tf_alpha_end", float)
    windows_per_batch = run.parse_flag("batch_size", int)
    window_length = run.parse_flag("seq_len", int)
    window_count = run.subject_count * (run.parse_flag("train_set_size", int) - window_length - 1)
    batches_per_epoch = run.parse_optional_flag("batches_per_epoch", int) or window_count // max(windows_per_batch, 1)
    return {
        "updates": min(max(run.epoch_count * batches_per_epoch, 1), 10**8),
        "window": window_length,
        "batch": math.ceil(windows_per_batch / LANES),
        "optimiser": "adam",
        "rate": rate,
        "code_rate": code_rate,
        "l2": run.parse_flag("weight_decay", float),
        "variance": "learned" if run.parse_flag("learn_noise_cov", parse_bool) else "tracked",
        "forcing": max(initial_forcing, 1e-6),
        "forcing_end": max(final_forcing, 1e-6),
    }


def _parse_float_pair(text: str) -> tuple[float, float]:
    first, second = map(float, text.strip("()").split(","))
    return first, second


def convert_model(run: ReferenceRun, config: FitConfig) -> tuple[HierarchicalModel, Tensor]:
    """Return the model and the codes, (subjects, code size). The model's `problem` has sizes but no data statistics."""
    latent, channels = run.tensors["obs_matrix"].shape
    problem = Problem(channels=channels, latent=latent, subjects=run.subject_count, radius=STATE_BOUND / 2)
    config = attrs.evolve(config, model=config.model.resolve(problem), trainer=config.trainer.resolve(problem))
    model = HierarchicalModel(config=config.to_resolved(), problem=problem)
    model = model.initialize_parameters(torch.zeros(1, channels), torch.Generator())
    weights = run.weights
    readout = run.tensors["obs_matrix"].T
    if torch.linalg.matrix_rank(readout.double()) < min(latent, channels):
        raise StorageError("The read-out obs_matrix does not have full rank.", where=str(run.path))
    if not config.obs.direct and latent > channels:
        weights, readout = _rotate_latent_basis(weights, readout)
    weights = {name: value.contiguous() for name, value in add_prefix("model", weights).items()}
    initial = dict(model.initial)
    if not config.obs.direct:
        initial["obs/B"] = readout.contiguous()
    shared = dict(model.shared)
    if run.shares_weights:
        shared |= add_prefix("hier", weights)
        codes = run.tensors["p_vector"]
    else:
        codes = torch.cat([weights[name].flatten(1) for name in model.subject_specs], 1)
    return attrs.evolve(model, initial=initial, shared=shared), codes


def _rotate_latent_basis(weights: dict[str, Tensor], readout: Tensor) -> tuple[dict[str, Tensor], Tensor]:
    """Return the same model in an orthonormal basis whose first axes span the rows of `readout`, (channels, latent).

    The linear observation model reads only those axes, so the returned read-out is (channels, channels). Initial
    states are preserved too, because the pseudo-inverse leaves the other axes at zero.
    """
    basis = torch.linalg.qr(readout.T.double(), mode="complete").Q
    A, W1, W2, h1 = (weights[name].double() for name in ("A", "W1", "W2", "h1"))
    rotated = {"A": basis.T @ A.diag_embed() @ basis, "W1": basis.T @ W1, "W2": W2 @ basis, "h1": h1 @ basis}
    rotated_readout = readout.double() @ basis[:, : len(readout)]
    return weights | {name: value.float() for name, value in rotated.items()}, rotated_readout.float()
