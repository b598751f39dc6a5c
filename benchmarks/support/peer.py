"""Runs a checkout of the authors' code on `lorenz63-grid`, with their hyperparameters."""

import contextlib
import io
import sys
import tempfile
import timeit
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import numpy as np
import torch

from hdsr_core.metrics.scores import score_trajectory
from hdsr_core.runtime.parallel import configure_execution
from hdsr_core.simulation.simulator import Simulation

REFERENCE_SETTINGS = {
    "model": {"latent": 10, "hidden": 50, "diagonal": True},
    "trainer": {"dynamics": "deterministic", "window": 30, "batch": 64},
    "features": 6,
}
"""The arguments of `build` that give an update the same tensor shapes as `REFERENCE_FLAGS`."""

REFERENCE_FLAGS = (
    "--latent_size 10 --forcing_size 3 --hidden_size 50 --num_individual_params 6 --seq_len 30 --batch_size 1024 "
    "-bpe 50 -lr 1e-3 -ilr 1e-2 --tf_alpha_start 0.2 --tf_alpha_end 0.02 --num_workers 0 --learn_noise_cov"
)


class ReferenceTrainer:
    """The authors' trainer on the standardised `simulation`. It writes its files to `directory`."""

    def __init__(self, checkout: Path, simulation: Simulation, directory: str, device: str) -> None:
        train = np.asarray(simulation.train)
        self.test = np.asarray(simulation.test)
        self.mean = train.mean((0, 1))
        self.std = train.std((0, 1))
        standardised = (np.concatenate([train, self.test[:, :1000]], 1) - self.mean) / self.std
        self.data = torch.tensor(standardised, dtype=torch.float32)
        torch.save(self.data, f"{directory}/data.pt")
        sys.path.insert(0, str(checkout))
        flags = ["--data_path", f"{directory}/data.pt", "--save_path", directory, *REFERENCE_FLAGS.split()]
        if device == "cuda":
            flags.append("--use_gpu")
        with mock.patch.object(sys, "argv", ["main", *flags]):
            import main as reference

            self.options = reference.handle_defaults(reference.get_device(reference.parse_args()))
        self.trainer = reference.BPTT(self.options, reference.get_dataset(self.options))

    def time_training(self, update_count: int) -> float:
        """Run `update_count` more updates, and return the seconds. The schedules remain those of a full run."""
        self.options.num_epochs = update_count // 50
        with torch.enable_grad():
            return timeit.timeit(self.trainer.train, number=1)

    def compute_d_stsp(self) -> float:
        """Return the median over subjects of the state-space divergence of 50,000 generated steps."""
        first_samples = self.data[:, 1000].to(self.options.device)
        subject_indices = torch.arange(len(self.data)).to(self.options.device)
        generated = self.trainer.model.generate_free_trajectory(first_samples, 50_000, subject_indices)
        pairs = zip(self.test, generated.numpy(force=True) * self.std + self.mean, strict=True)
        return float(np.nanmedian([score_trajectory(*pair)["d_stsp"] for pair in pairs]))


@contextlib.contextmanager
def open_reference_trainer(
    checkout: Path, simulation: Simulation, device: str = "cpu", seed: int = 0
) -> Iterator[ReferenceTrainer]:
    """Yield a seeded ReferenceTrainer that uses one CPU thread, with its progress bars suppressed."""
    with tempfile.TemporaryDirectory() as directory, contextlib.redirect_stderr(io.StringIO()), configure_execution(1):
        torch.manual_seed(seed)
        yield ReferenceTrainer(checkout, simulation, directory, device)
