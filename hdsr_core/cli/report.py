"""`hdsr report`: writes the HTML report of a fitted model."""

from pathlib import Path
from typing import Any

import click

from hdsr_core.cli import _outputs as outputs
from hdsr_core.cli._data_options import add_data_options
from hdsr_core.cli._model_data import read_model_data


@click.command("report")
@outputs.model_argument
@click.argument("data")
@click.option(
    "--out",
    "output_path",
    type=outputs.FILE_PATH,
    default=outputs.REPORT_FILE,
    show_default=True,
    help="The HTML file to write.",
)
@outputs.overwrite_option
@outputs.anonymous_option
@add_data_options
def command(
    model_path: Path, data: str, output_path: Path, overwrite: bool, anonymous: bool, read_options: dict[str, Any]
) -> None:
    """Write an HTML report on the fit of MODEL and how its subjects differ.

    DATA contains series of the model's subjects, and is read with its column names.
    """
    from hdsr_core.estimator import load

    outputs.check_output_file(output_path, (".html", ".htm"), overwrite, [model_path, data])
    estimator = load(model_path)
    outputs.write_report_file(estimator, read_model_data(estimator, data, read_options), output_path, anonymous)
