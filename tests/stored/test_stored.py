"""Files of every format must keep giving their results. The tolerances allow for another processor's rounding."""

import json
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_allclose

import hdsr_core
from hdsr_core.serialization.checkpoint import Checkpoint
from hdsr_core.serialization.container import FORMAT_VERSION

SWEEP_HIERARCHIZERS = {"format-1": ["linear", "outer"], "format-2": ["linear", "random-effects"]}


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def stored(request, tmp_path):
    name = f"format-{request.param}"
    directory = shutil.copytree(Path(__file__).with_name(name), tmp_path / name)
    return directory, hdsr_core.read(directory / "data.npz"), json.loads((directory / "expected.json").read_text())


def test_stored_model_gives_the_expected_results(stored):
    directory, data, expected = stored
    model = hdsr_core.load(directory / "model.hdsr")
    data_std = data.values.std()
    assert_allclose(model.features, expected["features"], atol=1e-4)
    assert_allclose(np.asarray(model.generate(5, noise=False)), expected["generated"], atol=1e-3 * data_std)
    assert_allclose(np.asarray(model.forecast(data, 2)), expected["forecast"], atol=1e-2 * data_std)


@pytest.mark.parametrize("version", range(2, FORMAT_VERSION + 1))
@pytest.mark.parametrize("estimator", ["latent", "linear"])
def test_stored_model_with_likelihoods_gives_the_expected_results(version, estimator):
    directory = Path(__file__).with_name(f"format-{version}") / estimator
    model, data = hdsr_core.load(directory / "model.hdsr"), hdsr_core.read(directory / "data.npz")
    expected = json.loads((directory / "expected.json").read_text())
    assert_allclose(model.features, expected["features"], atol=1e-4)
    assert_allclose(model.feature_errors, expected["feature errors"], atol=1e-4)
    assert_allclose(np.asarray(model.generate(2, noise=False)), expected["generated"], rtol=1e-3)
    assert_allclose(np.asarray(model.forecast(data, 1)), expected["forecast"], rtol=1e-2)
    assert_allclose(model.compute_log_likelihood(data), expected["log-likelihood"], rtol=1e-4)


def test_stored_checkpoint_resumes(stored):
    """Only the stored history is reproduced exactly. The remaining rounds must reach a similar error."""
    directory, data, expected = stored
    model = hdsr_core.build(**expected["settings"])
    stored_errors = expected["errors so far"]
    with mock.patch.object(Checkpoint, "record_progress") as record_progress:
        errors = model.fit(data, checkpoint=directory / "checkpoint.hdsr", check=False, progress=False).history["error"]
    assert record_progress.call_count == len(errors) - len(stored_errors) > 0
    assert_allclose(errors.iloc[: len(stored_errors)], stored_errors, rtol=1e-12)
    if model.fitted.posterior is None:
        assert errors.index[-1] == expected["settings"]["trainer"]["updates"]
    else:  # a solver may need fewer rounds than its limit
        assert model.fitted.posterior.is_complete
    assert errors.iloc[-1] < 1.25 * expected["last error"]


def test_stored_sweep_gives_the_expected_results(stored):
    directory, _, expected = stored
    sweep = hdsr_core.load_sweep(directory / "sweep")
    assert list(sweep.summary["hier"]) == SWEEP_HIERARCHIZERS[directory.name]
    assert_allclose(sweep.results[["d_stsp", "d_h"]], expected["sweep scores"])
    assert len(sweep.subjects) == 2 * 3
    assert_allclose(sweep.model(1).features, expected["sweep features"], atol=1e-4)
