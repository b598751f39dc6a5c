"""The Python API and the commands each print the notes of reading a table exactly once."""

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import hdsr_core
from hdsr_core.cli import main

CALLS = {
    "fit": lambda model, data: hdsr_core.build(**model.settings).fit(data, check=False),
    "infer": lambda model, data: model.infer(data),
    "forecast": lambda model, data: model.forecast(data, 1),
    "evaluate": lambda model, data: model.evaluate(data, second=data, steps=100),
}


@pytest.fixture(scope="module")
def study_directory(tmp_path_factory):
    """A directory with data.csv, in which one row has no time, and with its model."""
    directory = tmp_path_factory.mktemp("notes")
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(240, 2)), columns=["a", "b"])
    table = table.assign(subject=np.repeat(["p1", "p2"], 120), time=np.tile(np.arange(120.0), 2))
    table.loc[5, "time"] = np.nan
    table.to_csv(directory / "data.csv", index=False)
    model = hdsr_core.build(trainer={"dynamics": "stochastic", "updates": 2}, features=1)
    model.fit(hdsr_core.read(directory / "data.csv"), check=False).save(directory / "model.hdsr")
    return directory


@pytest.fixture
def expected_note(study_directory, monkeypatch):
    monkeypatch.chdir(study_directory)
    (note,) = [note for note in hdsr_core.read("data.csv").notes if "1 row" in note]
    return note


@pytest.mark.parametrize("method", CALLS)
@pytest.mark.parametrize(("load_data", "expected_count"), [(str, 1), (pd.read_csv, 1), (hdsr_core.read, 0)])
def test_method_prints_notes_unless_given_a_cohort(expected_note, capsys, method, load_data, expected_count):
    CALLS[method](hdsr_core.load("model.hdsr"), load_data("data.csv"))
    captured = capsys.readouterr()
    assert captured.err.count(expected_note) == expected_count
    assert not captured.out


@pytest.mark.parametrize(
    "command",
    [
        "fit data.csv --out study --trainer gtf,dynamics=stochastic,updates=2 --features 1 --no-check --no-report",
        "infer model.hdsr data.csv",
        "forecast model.hdsr data.csv --horizon 1",
        "evaluate model.hdsr data.csv --set steps=100",
    ],
)
def test_command_prints_notes_once(expected_note, command):
    result = CliRunner().invoke(main, command)
    assert result.exit_code == 0, result.output
    assert result.stderr.count(expected_note) == 1
