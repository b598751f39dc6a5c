"""`hdsr forecast`: predicts the continuation of each series."""

from pathlib import Path
from typing import Any

import click

from hdsr_core.cli import _outputs as outputs
from hdsr_core.cli._data_options import add_data_options
from hdsr_core.cli._model_data import read_future_inputs, read_model_data


def _parse_times(_context: click.Context, _parameter: click.Parameter, text: str | None) -> list[float] | None:
    try:
        return None if text is None else [float(entry) for entry in text.split(",")]
    except ValueError as error:
        raise click.BadParameter(f"{text!r} is not a list of numbers between commas, such as 0.5,1,4.") from error


@click.command("forecast")
@outputs.model_argument
@click.argument("data")
@click.option("--horizon", type=int, help="Samples to predict after the end of each series.")
@click.option(
    "--times",
    metavar="A,B",
    callback=_parse_times,
    help="In place of --horizon, increasing offsets from each series' last sample; in seconds for timestamps.",
)
@outputs.series_output_option
@outputs.overwrite_option
@click.option("--level", type=float, default=0.9, show_default=True, help="Coverage of the prediction intervals.")
@click.option("--future-inputs", type=outputs.FILE_PATH, help="A table of the model's inputs over the horizon.")
@outputs.seed_option
@add_data_options
def command(
    model_path: Path,
    data: str,
    horizon: int | None,
    times: list[float] | None,
    output_path: Path | None,
    overwrite: bool,
    level: float,
    future_inputs: Path | None,
    seed: int,
    read_options: dict[str, Any],
) -> None:
    """Forecast each series of DATA, with prediction intervals.

    DATA contains subjects of MODEL, and is read with its column names. For other subjects, run `hdsr infer` first.
    """
    from hdsr_core.data.export import WRITABLE_SUFFIXES
    from hdsr_core.estimator import load

    if (horizon is None) == (times is None):
        raise click.UsageError("Give exactly one of --horizon and --times.")
    outputs.check_output_file(output_path, WRITABLE_SUFFIXES, overwrite, [model_path, data, future_inputs])
    estimator = load(model_path)
    context = read_model_data(estimator, data, read_options)
    inputs = read_future_inputs(estimator, future_inputs)
    forecast = estimator.forecast(context, horizon, times=times, inputs=inputs, level=level, seed=seed)
    outputs.write_series(forecast, output_path)
