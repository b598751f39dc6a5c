"""`hdsr loadings`: writes what each feature of a fitted model means."""

from pathlib import Path

import click

from hdsr_core.cli import _outputs as outputs


@click.command("loadings")
@outputs.model_argument
@click.option("--out", "output_path", type=outputs.FILE_PATH, help="A .csv or .tsv file.  [default: print CSV]")
@outputs.overwrite_option
def command(model_path: Path, output_path: Path | None, overwrite: bool) -> None:
    """Write what one unit of each feature of MODEL does to couplings, levels and noise.

    The column `describes` tells the features of the dynamics from those of the noise.
    """
    from hdsr_core import analysis
    from hdsr_core.estimator import load

    outputs.check_output_file(output_path, outputs.TABLE_SUFFIXES, overwrite, [model_path])
    outputs.write_table(analysis.compute_feature_loadings(load(model_path)).reset_index(), output_path)
