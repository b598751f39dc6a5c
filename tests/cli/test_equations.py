import io

import pandas as pd
from click.testing import CliRunner

from hdsr_core import analysis
from hdsr_core.cli import main


def run_command(*arguments):
    return CliRunner().invoke(main, ["equations", *map(str, arguments)], catch_exceptions=False)


def test_command_writes_the_table_and_prints_the_equations(lorenz_field, tmp_path):
    model, _ = lorenz_field
    model_path = tmp_path / "model.hdsr"
    table_path = tmp_path / "table.csv"
    model.save(model_path)
    result = run_command(model_path)
    printed = pd.read_csv(io.StringIO(result.stdout), index_col=[0, 1])
    pd.testing.assert_frame_equal(printed, analysis.estimate_coefficients(model))
    assert result.stderr == analysis.format_equations(model) + "\n"

    assert run_command(model_path, "--subject", "s3", "--out", table_path).stdout == ""
    pd.testing.assert_frame_equal(
        pd.read_csv(table_path, index_col=[0, 1]), analysis.estimate_coefficients(model, "s3")
    )
    assert "already exists" in run_command(model_path, "--out", table_path).stderr


def test_model_without_polynomial_terms_exits_with_the_fix(quick_fit, autoregressive, tmp_path):
    quick_fit(autoregressive(), updates=2).save(tmp_path / "model.hdsr")
    result = run_command(tmp_path / "model.hdsr")
    assert result.exit_code == 2
    assert "--model vector-field" in result.stderr
