"""`hdsr network`: writes the edges of a network of the channels, with their intervals."""

from pathlib import Path

import click

from hdsr_core.cli import _outputs as outputs


@click.command("network")
@outputs.model_argument
@click.option(
    "--kind",
    type=click.Choice(["temporal", "contemporaneous", "between"]),
    default="temporal",
    show_default=True,
    help="Lagged coefficients, partial correlations of the residuals, or those of the subjects' means.",
)
@click.option("--subject", metavar="NAME", help="The subject whose network to write.  [default: the population]")
@click.option(
    "--lag",
    type=float,
    default=1,
    show_default=True,
    help="Lag of the temporal network: in samples, or with exact times in the data's time unit.",
)
@click.option("--level", type=float, default=0.95, show_default=True, help="Confidence level of the intervals.")
@click.option("--out", "output_path", type=outputs.FILE_PATH, help="A .csv or .tsv file.  [default: print CSV]")
@outputs.overwrite_option
def command(
    model_path: Path,
    kind: str,
    subject: str | None,
    lag: float,
    level: float,
    output_path: Path | None,
    overwrite: bool,
) -> None:
    """Write a network of the channels of MODEL, one row per edge.

    The edges come from a mixed-effects vector autoregression on the observed values.
    """
    from hdsr_core import analysis
    from hdsr_core.estimator import load

    outputs.check_output_file(output_path, outputs.TABLE_SUFFIXES, overwrite, [model_path])
    lag = int(lag) if lag.is_integer() else lag
    outputs.write_table(analysis.estimate_network(load(model_path), kind, subject, lag=lag, level=level), output_path)
