"""`hdsr smooth`: denoises each series and imputes its missing values."""

from pathlib import Path
from typing import Any

import click

from hdsr_core.cli import _outputs as outputs
from hdsr_core.cli._data_options import add_data_options
from hdsr_core.cli._model_data import read_model_data


@click.command("smooth")
@outputs.model_argument
@click.argument("data")
@outputs.series_output_option
@outputs.overwrite_option
@click.option(
    "--method",
    type=click.Choice(["smoother", "filter", "predictor"]),
    default="smoother",
    show_default=True,
    help="Estimate each sample from all samples, from those up to it, or from those before it.",
)
@click.option("--level", type=float, default=0.9, show_default=True, help="Coverage of the bands.")
@click.option("--states", is_flag=True, help="Write the latent states instead of the channels.")
@add_data_options
def command(
    model_path: Path,
    data: str,
    output_path: Path | None,
    overwrite: bool,
    method: str,
    level: float,
    states: bool,
    read_options: dict[str, Any],
) -> None:
    """Denoise DATA and impute its missing values, with bands.

    DATA contains subjects of MODEL, and is read with its column names. For other subjects, run `hdsr infer` first.
    """
    from hdsr_core.data.export import WRITABLE_SUFFIXES
    from hdsr_core.estimator import load

    outputs.check_output_file(output_path, WRITABLE_SUFFIXES, overwrite, [model_path, data])
    estimator = load(model_path)
    estimate = estimator.estimate_states if states else estimator.estimate_observations
    cohort = read_model_data(estimator, data, read_options)
    outputs.write_series(estimate(cohort, method=method, level=level), output_path)
