import subprocess
import sys

import pytest
from click.testing import CliRunner

from hdsr_core.cli import main


@pytest.mark.parametrize("arguments", [["--help"], ["--version"], ["plugins"]])
def test_informational_commands_import_neither_torch_nor_numba(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "hdsr_core", *arguments]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in result.stderr.splitlines()}
    assert "hdsr" in result.stdout and "click" in imported
    assert not imported & {"torch", "numba"}


def test_user_error_prints_message_and_exits_with_status_2(tmp_path):
    result = CliRunner().invoke(main, ["simulate", "rossler", "--out", str(tmp_path / "a.csv")])
    assert result.exit_code == 2
    assert "did you mean 'roessler'" in result.stderr and "Traceback" not in result.output


def test_unknown_command_suggests_nearest_name():
    assert "did you mean 'simulate'" in CliRunner().invoke(main, ["simulat"]).stderr
