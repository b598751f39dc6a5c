"""`hdsr equations`: writes the coefficients of a fitted model's equations."""

from pathlib import Path

import click

from hdsr_core.cli import _outputs as outputs


@click.command("equations")
@outputs.model_argument
@click.option("--subject", metavar="NAME", help="The subject whose equations to write.  [default: the population mean]")
@click.option("--out", "output_path", type=outputs.FILE_PATH, help="A .csv or .tsv file.  [default: print CSV]")
@outputs.overwrite_option
def command(model_path: Path, subject: str | None, output_path: Path | None, overwrite: bool) -> None:
    """Write the coefficients of the equations of MODEL, with their standard errors.

    They are in the data's units. The equations are also printed as text, to standard error. MODEL must have
    polynomial terms, as with `hdsr fit --model vector-field`.
    """
    from hdsr_core import analysis
    from hdsr_core.estimator import load

    outputs.check_output_file(output_path, outputs.TABLE_SUFFIXES, overwrite, [model_path])
    estimator = load(model_path)
    outputs.write_table(analysis.estimate_coefficients(estimator, subject), output_path)
    outputs.print_status(analysis.format_equations(estimator, subject))
