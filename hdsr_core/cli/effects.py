"""`hdsr effects`: writes the effects of a model's covariates, with their intervals and p-values."""

from pathlib import Path

import click

from hdsr_core.cli import _outputs as outputs


@click.command("effects")
@outputs.model_argument
@click.option("--level", type=float, default=0.95, show_default=True, help="Confidence level of the intervals.")
@click.option("--out", "output_path", type=outputs.FILE_PATH, help="A .csv or .tsv file.  [default: print CSV]")
@outputs.overwrite_option
def command(model_path: Path, level: float, output_path: Path | None, overwrite: bool) -> None:
    """Test the effects of the covariates of MODEL on its temporal edges, levels and noise.

    MODEL must have been fitted with --covariates. The column p_adjusted accounts for the number of tests.
    """
    from hdsr_core import analysis
    from hdsr_core.estimator import load

    outputs.check_output_file(output_path, outputs.TABLE_SUFFIXES, overwrite, [model_path])
    outputs.write_table(analysis.estimate_effects(load(model_path), level=level), output_path)
