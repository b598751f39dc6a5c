import os
import subprocess
import sys

import pytest

# Runs the entry point with a command that prints a table, and a name that cp1252 cannot encode.
TABLE_SCRIPT = """
import sys, click, pandas as pd
from hdsr_core import cli
from hdsr_core.cli import _outputs as outputs

@click.command()
def print_table():
    outputs.print_status("\\u0141ukasz")
    outputs.write_table(pd.DataFrame({"id": ["\\u0141ukasz \\xe9"] * int(sys.argv[1])}), None)

cli.main.get_command = lambda ctx, name: print_table
cli.main(["print-table"])
"""


def test_redirected_streams_are_utf8_in_a_legacy_locale():
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    result = subprocess.run([sys.executable, "-c", TABLE_SCRIPT, "1"], capture_output=True, env=environment, check=True)
    assert result.stdout.decode().splitlines() == ["id", "Łukasz é"]
    assert result.stderr.decode().splitlines() == ["Łukasz"]


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="requires /dev/full")
@pytest.mark.parametrize(
    "arguments",
    [["-m", "hdsr_core", "--version"], ["-c", TABLE_SCRIPT, "1"], ["-c", TABLE_SCRIPT, "50000"]],
    ids=["version", "buffered table", "large table"],
)
def test_full_device_on_standard_output_is_a_user_error(arguments):
    with open("/dev/full", "w") as full_device:
        result = subprocess.run([sys.executable, *arguments], stdout=full_device, stderr=subprocess.PIPE, text=True)
    assert result.returncode == 2
    assert "No space left on device.\n  where: standard output" in result.stderr
    assert "Traceback" not in result.stderr and "Exception ignored" not in result.stderr


def test_closed_pipe_on_standard_output_is_silent():
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    with open(write_descriptor, "w") as pipe:
        result = subprocess.run([sys.executable, "-m", "hdsr_core", "--version"], stdout=pipe, stderr=subprocess.PIPE)
    assert (result.returncode, result.stderr) == (1, b"")
