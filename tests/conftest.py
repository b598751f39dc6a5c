import dataclasses
import os
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, settings

import hdsr_core
from hdsr_core.filtering import windows
from hdsr_core.selection import search
from hdsr_core.training import loop

settings.register_profile(
    "quick", derandomize=True, max_examples=25, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("quick")

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # Triton reads it when it is imported


@pytest.fixture(scope="session")
def triton_device(request):
    """The device for Triton kernels: a GPU if available, otherwise the CPU with Triton's interpreter."""
    pytest.importorskip("triton")
    if torch.cuda.is_available():
        return torch.device("cuda", 0)
    patch = pytest.MonkeyPatch()
    request.addfinalizer(patch.undo)
    remove_interpreter_overhead(patch)
    return torch.device("cpu")


def remove_interpreter_overhead(patch):
    """Skip work of Triton's interpreter that has no effect, and takes over half of its time.

    It patches the language again in each nested call, and computes overflow checks that only debug mode asserts.
    """
    from triton.runtime import interpreter

    launch = interpreter.GridExecutor.__call__
    patch_language = interpreter._patch_lang
    patched_modules = set()

    def patch_once_per_launch(function):
        if function.__module__ not in patched_modules:
            patched_modules.add(function.__module__)
            return patch_language(function)

    patch.setattr(interpreter, "_patch_lang", patch_once_per_launch)
    patch.setattr(interpreter.GridExecutor, "__call__", lambda *a, **k: patched_modules.clear() or launch(*a, **k))
    builder = interpreter.interpreter_builder
    patch.setattr(builder, "options", dataclasses.replace(builder.options, sanitize_overflow=False))


@pytest.fixture(scope="module")
def short_fits():
    """Shorten the candidates' fits, the warm-up and the gain window, for tests of mechanics, not of fit quality."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(search, "CANDIDATE_UPDATE_COUNT", 5)
        patch.setattr(windows, "MIN_WARMUP_STEPS", 6)
        patch.setattr(windows, "MAX_WARMUP_STEPS", 8)
        patch.setattr(loop, "MAX_GAIN_WINDOW_STEPS", 32)
        yield


@pytest.fixture(scope="session")
def real_data():
    """The directory of real recordings, which are not part of the project."""
    if not os.environ.get("HDSR_DATA"):
        pytest.skip("set HDSR_DATA to the directory of real recordings")
    directory = Path(os.environ["HDSR_DATA"]).resolve()
    if not directory.is_dir():
        pytest.fail(f"HDSR_DATA names {directory}, which is not a directory")
    return directory


@pytest.fixture(scope="session")
def autoregressive():
    """A factory of AR(1) series, (subjects, steps, channels), with coefficients from 0.3 to 0.9 across subjects."""

    def make_series(subjects=6, steps=200, channels=2):
        x = np.random.default_rng(0).standard_normal((subjects, steps, channels))
        for t in range(1, steps):
            x[:, t] += np.linspace(0.3, 0.9, subjects)[:, None] * x[:, t - 1]
        return x

    return make_series


@pytest.fixture(scope="session")
def waves():
    """A factory of noisy sines and cosines, (subjects, steps, 2), whose frequency rises by 20% across subjects."""

    def make_series(subjects=4, steps=400, frequency=0.2, seed=0):
        angle = np.arange(steps) * np.linspace(frequency, 1.2 * frequency, subjects)[:, None]
        return np.random.default_rng(seed).normal(np.stack([np.sin(angle), np.cos(angle)], -1), 0.02)

    return make_series


@pytest.fixture(scope="session")
def quick_fit():
    """A function that returns an estimator with two features after a short fit."""

    def fit_model(data, dynamics="stochastic", updates=30, **options):
        trainer = {"dynamics": dynamics, "updates": updates, "batch": 8}
        return hdsr_core.build(trainer=trainer, features=2, **options).fit(data, check=False, progress=False)

    return fit_model


@pytest.fixture(scope="session")
def lorenz_field():
    """A Kalman fit of ten short Lorenz series that differ in rho, and those series. Only its first feature varies."""
    data = hdsr_core.simulate("lorenz63", steps=300).train
    model = hdsr_core.build(
        model={"name": "vector-field", "degree": 2}, trainer={"dynamics": "deterministic"}, features=3
    )
    return model.fit(data, check=False, progress=False), data
