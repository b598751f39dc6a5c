"""`hdsr sweep`: runs the experiment matrix of a YAML spec."""

from pathlib import Path
from typing import Any

import click

from hdsr_core.cli import _outputs as outputs
from hdsr_core.errors import OptionError

_MAX_PRINTED_FAILURES = 10


@click.command("sweep")
@click.argument("spec_path", metavar="SPEC", type=outputs.FILE_PATH)
@click.option("--out", "output_directory", type=outputs.DIRECTORY_PATH, help="Output directory.")
@click.option("--dry-run", is_flag=True, help="Validate the spec and list its runs.")
@click.option("--workers", type=int, help="Number of concurrent runs.  [default: one per core]")
@click.option("--slurm", is_flag=True, help="Run as SLURM job arrays.")
@click.option(
    "--slurm-option",
    "slurm_options",
    multiple=True,
    metavar="NAME=VALUE",
    help="SLURM option, as in partition=cpu, time=90, mem=4G or 'setup=module load cuda'.",
)
def command(
    spec_path: Path,
    output_directory: Path | None,
    dry_run: bool,
    workers: int | None,
    slurm: bool,
    slurm_options: tuple[str, ...],
) -> None:
    """Fit and score every cell of a YAML spec.

    A rerun executes only the runs that are missing, changed or failed. The exit status is 1 if a run failed.
    """
    from hdsr_core.sweeps.run import sweep, sweep_cells

    if slurm_options and not slurm:
        raise OptionError("--slurm-option has no effect without --slurm.", fix="add --slurm.")
    if dry_run:
        runs = sweep_cells(spec_path, output_directory)
        click.echo(runs.to_string(index=False))
        outputs.print_status(f"{len(runs):,} runs, of which {(runs['status'] != 'done').sum():,} are pending.")
        return
    if output_directory is None:
        raise OptionError("--out is required.", fix="add --out DIR, or --dry-run.")
    result = sweep(
        spec_path, output_directory, workers=workers, slurm=_parse_slurm_options(slurm_options) if slurm else False
    )
    click.echo(result, nl=False)
    outputs.print_status(f"Ran {result.ran:,} of {len(result.results):,} runs. See {output_directory / 'results.csv'}")
    failures = result.failures
    if len(failures):
        for _, row in failures.head(_MAX_PRINTED_FAILURES).iterrows():
            run_label = " ".join(f"{axis}={value}" for axis, value in row.loc[:"seed"].dropna().items())
            outputs.print_status(f"{run_label} {row['status']}: {row['reason']}")
        outputs.print_status(f"{len(failures):,} runs did not finish. Run the same command to retry them.")
        raise SystemExit(1)


def _parse_slurm_options(texts: tuple[str, ...]) -> dict[str, Any]:
    """Parse NAME=VALUE strings. Each value of `setup` or `teardown` is a verbatim shell command, or a list in []."""
    from hdsr_core.options.parsing import parse_settings
    from hdsr_core.sweeps.executors.slurm_options import SCRIPT_OPTIONS

    scripts: dict[str, list[Any]] = {}
    settings = []
    for text in texts:
        name, _, value = (token.strip() for token in text.partition("="))
        if name in SCRIPT_OPTIONS and value:
            is_list = value.startswith("[") and value.endswith("]")
            scripts.setdefault(name, []).extend(parse_settings([text])[name] if is_list else [value])
        else:
            settings.append(text)
    return scripts | parse_settings(settings)
