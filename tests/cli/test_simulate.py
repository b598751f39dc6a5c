import numpy as np
import pandas as pd
from click.testing import CliRunner

from hdsr_core import simulate
from hdsr_core.cli import main
from hdsr_core.simulation.catalogue import COHORTS


def run_command(line):
    return CliRunner().invoke(main, line.split())


def test_output_files_match_simulate(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    options = "--steps 20 --test-steps 30 --channels z,x --parameter rho=[20,96] --seed 3"
    assert run_command(f"simulate lorenz63 --out a.csv --test b.csv {options}").exit_code == 0
    expected = simulate("lorenz63", steps=20, test_steps=30, parameters={"rho": [20, 96]}, seed=3)
    for file, cohort in (("a.csv", expected.train), ("b.csv", expected.test)):
        table = pd.read_csv(file)
        np.testing.assert_allclose(table[["z", "x"]], cohort.values[:, [2, 0]], rtol=1e-6)
        assert set(table["rho"]) == {20, 96}


def test_existing_file_is_replaced_only_with_overwrite(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.csv").write_text("existing")
    assert run_command("simulate chua --steps 5 --out a.csv").exit_code == 2
    assert run_command("simulate chua --steps 5 --out a.csv --test ./a.csv --overwrite").exit_code == 2
    assert (tmp_path / "a.csv").read_text() == "existing"
    assert run_command("simulate chua --steps 5 --out a.csv --overwrite").exit_code == 0
    assert len(pd.read_csv("a.csv")) == 50


def test_help_lists_every_cohort():
    assert set(COHORTS) <= set(run_command("simulate --help").stdout.replace(",", " ").replace(".", " ").split())
