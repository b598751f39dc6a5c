import pytest
from click.testing import CliRunner

from hdsr_core.cli import main


@pytest.fixture
def inspect_command(tmp_path):
    path = tmp_path / "data.csv"
    path.write_text('who,at,x,"y, raw",z\na,0,1.5,2,7\na,2,-5,4,3\na,4,2.5,1,4\nb,0,3.5,2,1\nb,2,1.5,7,9\n')
    return lambda *flags: CliRunner().invoke(main, ["inspect", str(path), *flags])


def test_inspect_prints_column_roles_and_excluded_columns(inspect_command):
    result = inspect_command("--subject", "who", "--time", "at", "--channels", 'x,"y, raw"', "--missing", "-5")
    for text in ("2: 'a', 'b'", "2 to 3", "every 2 of 'at'", "2: 'x', 'y, raw'", "10.0%", "Left out 'z'"):
        assert text in result.stdout


def test_unknown_column_exits_with_status_2_and_suggestion(inspect_command):
    result = inspect_command("--subject", "whom")
    assert result.exit_code == 2
    assert "did you mean 'who'?" in result.stderr
