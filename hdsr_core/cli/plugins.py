"""`hdsr plugins`: lists the installed components, and generates plugin packages."""

import shlex
from pathlib import Path

import click

from hdsr_core import registry
from hdsr_core.cli import _scaffold


@click.group("plugins", invoke_without_command=True)
@click.pass_context
def command(context: click.Context) -> None:
    """List the installed components, and plugins that fail to load."""
    if context.invoked_subcommand is None:
        _print_components()


@command.command("new")
@click.argument("name")
@click.option("--kind", type=click.Choice(list(_scaffold.CLASS_SUFFIXES)), required=True, help="Component kind.")
@click.option("--out", "output_path", type=click.Path(path_type=Path), help="Directory to create.  [default: NAME]")
def create_plugin(name: str, kind: str, output_path: Path | None) -> None:
    """Write a package with one working component called NAME, and its tests."""
    directory = Path(name) if output_path is None else output_path.expanduser()
    source_path = _scaffold.write_package(name, kind, directory)
    # Without "./", pip would look the name up in the package index.
    package_path = str(directory) if directory.is_absolute() else f"./{directory}"
    click.echo(f"Wrote the {kind} {name!r} to {source_path}. To install and test it:")
    click.echo(f"  pip install -e {shlex.quote(package_path + '[test]')}\n  pytest {shlex.quote(package_path)}")


def _print_components() -> None:
    entries = registry.list_entries()
    name_width = max((len(entry.name) for entry in entries), default=0) + 2
    click.echo(f"{'KIND':12}{'NAME':{name_width}}PACKAGE")
    for entry in entries:
        is_ambiguous = len(registry.match_entries(entry.kind, entry.name)) > 1
        note = f"  (ambiguous name: write {entry.qualified_name})" if is_ambiguous else ""
        click.echo(f"{entry.kind:12}{entry.name:{name_width}}{entry.distribution} {entry.version}{note}")
    for failure in registry.list_load_failures():
        click.echo(f"Warning: {failure}", err=True)
