"""Writes small models, a checkpoint and a sweep in the current format, with their expected results.

Run it once for each new format. The directories of released formats must not change.
"""

import contextlib
import json
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
from scipy.signal import lfilter

import hdsr_core
from hdsr_core.serialization.checkpoint import Checkpoint
from hdsr_core.serialization.container import FORMAT_VERSION

FIELD = {"name": "vector-field", "degree": 2, "knots": 3, "centres": 2}
TRAINER = {"dynamics": "deterministic", "updates": 12}
SETTINGS = {"model": FIELD, "trainer": TRAINER, "features": 2}
SWEEP = {
    "data": {"simulate": "lorenz63", "subjects": 3, "steps": 200, "test_steps": 400},
    "matrix": {"hier": ["linear", "random-effects"]},
    "fixed": {"model": {"name": "vector-field", "degree": 2}, "trainer": TRAINER},
}


def write_checkpoint(data, path):
    """Write the checkpoint of a fit that is interrupted after its first round, and return its history of errors."""
    record_progress = Checkpoint.record_progress
    model = hdsr_core.build(**SETTINGS)

    def record_and_interrupt(*arguments):
        record_progress(*arguments)
        raise KeyboardInterrupt

    with mock.patch.object(Checkpoint, "record_progress", record_and_interrupt), contextlib.suppress(KeyboardInterrupt):
        model.fit(data, checkpoint=path, check=False, progress=False)
    return model.history["error"]


def write_sweep(directory):
    sweep = hdsr_core.sweep(SWEEP, directory, workers=1, progress=False)
    for subdirectory in ("plots", "checkpoints"):
        shutil.rmtree(directory / subdirectory, ignore_errors=True)
    (directory / ".hdsr.lock").unlink(missing_ok=True)
    return sweep


def write_latent_model(directory):
    """Write a cubic model of two sessions with drives and mixed likelihoods, with its data and expected results."""
    rng = np.random.default_rng(0)
    phases = 0.4 * np.arange(15) + np.pi * np.arange(6)[:, None]
    sessions = [rng.poisson(2 * np.exp(np.sin(phases[..., None] + np.arange(width)))) for width in (4, 5)]
    data = hdsr_core.Cohort.from_arrays([list(trials) for trials in sessions])
    data.write(directory / "data.npz")
    likelihood = {"0/x0": "negative-binomial", "0/x1": "ordinal", "1/x0": "gaussian", "*": "poisson"}
    field = {"name": "latent-field", "latent": 2, "degree": 3}
    model = hdsr_core.build(field, trainer={"drives": 2, "updates": 8}, likelihood=likelihood).fit(data, progress=False)
    write_model(directory, model, data)


def write_linear_model(directory):
    """Write a linear model of a rating, a count and a real channel, with its data and expected results."""
    rng = np.random.default_rng(0)
    latent = lfilter([0.8], [1, -0.6], rng.standard_normal((3, 4, 40)))
    values = np.digitize(latent[0], [-0.5, 0.5, 1.2]), rng.poisson(np.exp(latent[1])), latent[2]
    data = hdsr_core.Cohort.from_arrays(np.stack(values, 2))
    data.write(directory / "data.npz")
    model = hdsr_core.build("var", likelihood={"x1": "negative-binomial"}).fit(data, progress=False)
    write_model(directory, model, data)


def write_model(directory, model, data):
    model.save(directory / "model.hdsr")
    results = {
        "features": model.features,
        "feature errors": model.feature_errors,
        "generated": model.generate(2, noise=False),
        "forecast": model.forecast(data, 1),
        "log-likelihood": model.compute_log_likelihood(data),
    }
    write_expected(directory, results)


def write_expected(directory, results, **entries):
    expected = entries | {name: np.asarray(values).tolist() for name, values in results.items()}
    lines = [f" {json.dumps(name)}: {json.dumps(value)}" for name, value in expected.items()]
    (directory / "expected.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


def main():
    directory = Path(__file__).with_name(f"format-{FORMAT_VERSION}")
    shutil.rmtree(directory, ignore_errors=True)
    hdsr_core.simulate("lorenz63", subjects=3, steps=120).train.write(directory / "data.npz")
    data = hdsr_core.read(directory / "data.npz")
    model = hdsr_core.build(**SETTINGS).fit(data, progress=False)
    model.save(directory / "model.hdsr")
    sweep = write_sweep(directory / "sweep")
    results = {
        "features": model.features,
        "generated": model.generate(5, noise=False),
        "forecast": model.forecast(data, 2),
        "errors so far": write_checkpoint(data, directory / "checkpoint.hdsr"),
        "last error": model.history["error"].iloc[-1],
        "sweep scores": sweep.results[["d_stsp", "d_h"]],
        "sweep features": sweep.model(1).features,
    }
    write_expected(directory, results, settings=SETTINGS)
    write_latent_model(directory / "latent")
    write_linear_model(directory / "linear")


if __name__ == "__main__":
    main()
