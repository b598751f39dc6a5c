"""`hdsr generate`: samples trajectories from a fitted model."""

from pathlib import Path

import click

from hdsr_core.cli import _outputs as outputs
from hdsr_core.cli._model_data import read_future_inputs, read_model_data
from hdsr_core.errors import OptionError


@click.command("generate")
@outputs.model_argument
@click.option("--steps", type=int, default=1000, show_default=True, help="Samples per subject.")
@outputs.series_output_option
@outputs.overwrite_option
@click.option("--start", metavar="X,Y", help="The first sample, for all subjects.  [default: continue each series]")
@click.option("--context", metavar="DATA", help="Series to continue, read with the model's column names.")
@click.option(
    "--future-inputs", "--inputs", type=outputs.FILE_PATH, help="A table of the model's inputs for each step."
)
@click.option("--noise/--no-noise", default=True, help="Whether to add noise at the data's level.  [default: noise]")
@outputs.seed_option
def command(
    model_path: Path,
    steps: int,
    output_path: Path | None,
    overwrite: bool,
    start: str | None,
    context: str | None,
    future_inputs: Path | None,
    noise: bool,
    seed: int,
) -> None:
    """Generate a new series for each subject of MODEL, in the data's units."""
    from hdsr_core.data.export import WRITABLE_SUFFIXES
    from hdsr_core.estimator import load

    outputs.check_output_file(output_path, WRITABLE_SUFFIXES, overwrite, [model_path, context, future_inputs])
    if start is not None and context is not None:
        raise OptionError("--start and --context both set the initial state.", fix="remove one of them.")
    estimator = load(model_path)
    first_sample = None if start is None else start.split(",")
    inputs = read_future_inputs(estimator, future_inputs)
    initial = first_sample if context is None else read_model_data(estimator, context, {})
    series = estimator.generate(steps, start=initial, inputs=inputs, noise=noise, seed=seed)
    outputs.write_series(series, output_path)
