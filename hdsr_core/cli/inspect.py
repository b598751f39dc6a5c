"""`hdsr inspect`: shows how a file is parsed, without fitting a model."""

from typing import Any

import click

from hdsr_core.cli._data_options import add_data_options


@click.command("inspect")
@click.argument("data")
@add_data_options
def command(data: str, read_options: dict[str, Any]) -> None:
    """Show what DATA contains, and what would be excluded and why.

    DATA is a file, or a directory or quoted glob pattern with one file per subject.
    """
    from hdsr_core.data.summary import describe_cohort
    from hdsr_core.ingestion.read import read

    click.echo(describe_cohort(read(data, **read_options)))
