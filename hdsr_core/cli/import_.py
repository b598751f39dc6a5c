"""`hdsr import`: a model from the code that was published with the paper."""

from pathlib import Path
from typing import Any

import click

from hdsr_core.cli import _outputs as outputs
from hdsr_core.cli._data_options import data_options, read_data
from hdsr_core.errors import OptionError


@click.command("import")
@click.argument("run", type=click.Path(path_type=Path))
@click.argument("data", required=False)
@click.option("--out", type=outputs.FILE, required=True, help="The model file to write, ending in .hdsr.")
@outputs.overwrite_option
@data_options
def command(run: Path, data: str | None, out: Path, overwrite: bool, reading: dict[str, Any]) -> None:
    """Convert a model that the authors' code trained.

    RUN is its folder, with hypers.txt, or one model_EPOCH.pt in it. DATA are the series that it was trained on;
    without them, its own free runs stand in.
    """
    from hdsr_core.importing.importer import import_model

    if reading and data is None:
        raise OptionError(f"--{next(iter(reading)).replace('_', '-')} says how to read DATA.", fix="give DATA too.")
    outputs.require_file(out, [".hdsr"], overwrite, [run, data])
    model = import_model(run, None if data is None else read_data(data, reading))
    model.save(out)
    outputs.say(f"Wrote {out}")
    click.echo(model.summary())
