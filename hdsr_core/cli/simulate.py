"""`hdsr simulate`: writes a simulated cohort with known parameters."""

from pathlib import Path
from typing import Any

import click

from hdsr_core.cli import _outputs as outputs
from hdsr_core.errors import OptionError


@click.command("simulate")
@click.argument("name")
@click.option(
    "--out", "train_path", type=outputs.FILE_PATH, required=True, help="The noisy series: .csv, .tsv, .parquet or .npz."
)
@click.option("--test", "test_path", type=outputs.FILE_PATH, help="Their noise-free continuation.")
@click.option(
    "--second", "second_path", type=outputs.FILE_PATH, help="A second true trajectory, for the score's floor."
)
@click.option("--seed", type=int, help="Random seed.  [default: 0]")
@click.option("--subjects", type=int, help="Number of subjects, over the cohort's default parameter range.")
@click.option("--steps", type=int, help="Samples per subject.  [default: 1000]")
@click.option("--shortest", type=int, help="Minimum length; lengths are drawn between this and --steps.")
@click.option("--test-steps", type=int, help="Samples per subject in --test and --second.  [default: 50000]")
@click.option("--dt", type=float, help="Sampling interval.")
@click.option("--noise", type=float, help="Observation noise, as a fraction of --noise-of.  [default: 0.05]")
@click.option(
    "--noise-of",
    type=click.Choice(["deviation", "variance"]),
    help="The statistic of each series that --noise is relative to.  [default: deviation]",
)
@click.option("--missing", type=float, help="Probability that a value is missing.")
@click.option("--channels", metavar="X,Y", help="The observed channels.")
@click.option(
    "--parameter",
    "parameters",
    multiple=True,
    metavar="NAME=VALUE",
    help="Equation parameter, as in sigma=12, or 'rho=[20,96]' for two subjects.",
)
@outputs.overwrite_option
def command(
    name: str,
    train_path: Path,
    test_path: Path | None,
    second_path: Path | None,
    channels: str | None,
    parameters: tuple[str, ...],
    overwrite: bool,
    **flags: Any,
) -> None:
    """Write a simulated cohort, labelled with its true parameters.

    NAME is lorenz63, lorenz63-grid, lorenz63-blind, lorenz63-drift, lorenz96, roessler, chua, mixed or pulses.
    """
    from hdsr_core.options.parsing import parse_settings
    from hdsr_core.simulation.simulator import simulate

    paths = {"train": train_path, "test": test_path, "second": second_path}
    output_paths = {split: path for split, path in paths.items() if path}
    options = {option: value for option, value in flags.items() if value is not None}
    if "test_steps" in options and len(output_paths) == 1:
        raise OptionError("--test-steps has no effect without --test or --second.", fix="add --test FILE.")
    if len({path.expanduser().resolve() for path in output_paths.values()}) < len(output_paths):
        raise OptionError("Two of --out, --test and --second are the same file.", fix="use distinct paths.")
    outputs.check_overwrite(output_paths.values(), overwrite, [])
    channel_names = None if channels is None else [channel.strip() for channel in channels.split(",")]
    simulation = simulate(name, channels=channel_names, parameters=parse_settings(parameters), **options)
    cohorts = {path: getattr(simulation, split) for split, path in output_paths.items()}
    for path, cohort in cohorts.items():
        cohort.write(path)
        outputs.print_status(f"Wrote {cohort!r} to {path}")
