"""A model stores the missing-value codes with which its training data were read."""

import io

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import hdsr_core
from hdsr_core.cli import main


@pytest.fixture(scope="module")
def coded_fit(tmp_path_factory):
    """A directory, model and cohort with the missing-value code 0, which cannot be inferred from the values."""
    directory = tmp_path_factory.mktemp("codes")
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"id": np.repeat(["a", "b", "c"], 60), "t": np.tile(np.arange(60) / 2, 3)})
    table["mood"] = rng.normal(size=180).cumsum() / 4
    table.loc[58::60, "mood"] = table.loc[59::60, "mood"] = 0
    table.to_csv(directory / "coded.csv", index=False)
    data = hdsr_core.read(directory / "coded.csv", missing=0)
    model = hdsr_core.build(trainer={"dynamics": "stochastic", "updates": 20}).fit(data, check=False, progress=False)
    model.save(directory / "model.hdsr")
    return directory, hdsr_core.load(directory / "model.hdsr"), data


def test_python_api_applies_model_missing_codes_to_every_input_type(coded_fit):
    directory, model, data = coded_fit
    expected = model.forecast(data, 2).values
    unmasked = hdsr_core.read(directory / "coded.csv")
    for source in (directory / "coded.csv", pd.read_csv(directory / "coded.csv"), unmasked, np.asarray(unmasked)):
        np.testing.assert_allclose(model.forecast(source, 2).values, expected, rtol=1e-5)
    assert not np.allclose(model.forecast(hdsr_core.read(directory / "coded.csv", missing="none"), 2).values, expected)
    assert model.infer(unmasked).fitted.schema.missing == ("0",)


@pytest.mark.parametrize(("flags", "codes_apply"), [([], True), (["--missing=-5"], True), (["--missing=none"], False)])
def test_commands_apply_model_missing_codes_unless_disabled(coded_fit, flags, codes_apply):
    directory, model, data = coded_fit
    arguments = ["forecast", str(directory / "model.hdsr"), str(directory / "coded.csv"), "--horizon=2", *flags]
    forecast = pd.read_csv(io.StringIO(CliRunner().invoke(main, arguments, catch_exceptions=False).stdout))
    assert np.allclose(forecast[["mood"]], model.forecast(data, 2).values) == codes_apply
