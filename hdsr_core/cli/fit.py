"""`hdsr fit`: fits a model to a file, and writes the model, its features and a report."""

import textwrap
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from hdsr_core.cli import _outputs as outputs
from hdsr_core.cli._build_options import add_build_options, build_estimator, get_automatic_settings
from hdsr_core.cli._data_options import add_data_options, read_data
from hdsr_core.errors import FitError, OptionError, StorageError
from hdsr_core.utils.filesystem import lock_directory

if TYPE_CHECKING:
    from hdsr_core.data.cohort import Cohort
    from hdsr_core.estimator import Estimator

CHECKPOINT_FILE = "checkpoint.hdsr"
SIGINT_EXIT_CODE = 130  # 128 + SIGINT, as in a shell


@click.command("fit")
@click.argument("data")
@click.option("--out", "output_directory", type=outputs.DIRECTORY_PATH, required=True, help="Output directory.")
@outputs.overwrite_option
@outputs.report_option
@outputs.anonymous_option
@add_data_options
@add_build_options
@outputs.seed_option
@click.option("--device", default="auto", show_default=True, help="Training device: auto, cpu, cuda or cuda:N.")
@click.option("--threads", type=int, help="Thread count; it does not affect the result.  [default: all cores]")
@click.option(
    "--checkpoint",
    "checkpoint_path",
    type=outputs.FILE_PATH,
    help=f"Checkpoint file.  [default: {CHECKPOINT_FILE} in --out]",
)
@click.option("--check/--no-check", default=True, help="Whether to compare with a linear model on held-out samples.")
@click.option("--progress/--no-progress", default=True, help="Whether to show a progress bar in a terminal.")
def command(
    data: str,
    output_directory: Path,
    overwrite: bool,
    report: bool,
    anonymous: bool,
    read_options: dict[str, Any],
    build_flags: dict[str, Any],
    checkpoint_path: Path | None,
    **fit_options: Any,
) -> None:
    """Fit one model per subject to DATA, and print its diagnostics.

    DATA is a file, or a directory or quoted glob pattern with one file per subject. The outputs are model.hdsr,
    features.csv, settings.json and report.html. If a fit is interrupted, the same command resumes it.
    """
    output_directory = output_directory.expanduser()
    default_checkpoint_path = output_directory / CHECKPOINT_FILE
    checkpoint_path = (checkpoint_path or default_checkpoint_path).expanduser()
    result_paths = [output_directory / name for name in outputs.RESULT_FILES]
    outputs.check_report_flags(report, anonymous)
    _check_path_conflicts(data, output_directory, checkpoint_path, result_paths)

    def check_overwrite() -> None:
        may_overwrite = overwrite or _has_interrupted_fit(output_directory, checkpoint_path)
        outputs.check_overwrite(result_paths, may_overwrite, [data, *read_options.get("labels", ())])

    check_overwrite()
    _start_compilation(fit_options["threads"], report)
    estimator = build_estimator(build_flags)
    cohort = read_data(data, read_options)
    outputs.print_status(f"Read {repr(cohort).removeprefix('<Cohort: ').removesuffix('>')}.")
    with lock_directory(output_directory):
        check_overwrite()  # another process may have written results before the lock was acquired
        if checkpoint_path.exists():
            may_discard = overwrite and checkpoint_path == default_checkpoint_path
            _check_checkpoint(estimator, cohort, checkpoint_path, fit_options, may_discard=may_discard)
        try:
            estimator.fit(cohort, checkpoint=checkpoint_path, **fit_options)
        except KeyboardInterrupt:
            _save_partial_model(estimator, cohort, output_directory)
            raise click.exceptions.Exit(SIGINT_EXIT_CODE) from None
        _print_automatic_settings(estimator)
        outputs.write_model_files(estimator, cohort, output_directory)
        click.echo(estimator.summary())
        if report:
            outputs.write_report_file(estimator, cohort, output_directory / outputs.REPORT_FILE, anonymous)
        checkpoint_path.unlink(missing_ok=True)


def _start_compilation(threads: int | None, report: bool) -> None:
    """On a first run, start workers that compile while this process imports torch and reads the data."""
    from hdsr_core.runtime.precompilation.pool import compile_in_parallel, load_first_kernel

    click.get_current_context().with_resource(compile_in_parallel(threads, includes_report=report))
    load_first_kernel()


def _check_path_conflicts(data: str, output_directory: Path, checkpoint_path: Path, result_paths: list[Path]) -> None:
    if Path(data).expanduser().resolve() == output_directory.resolve():
        cause = f"--out {output_directory} is the data directory, so the results would be read as data."
        raise OptionError(cause, fix="choose another --out.")
    if checkpoint_path.resolve() in map(Path.resolve, result_paths):
        cause = f"--checkpoint {checkpoint_path} is the path of a result file."
        raise OptionError(cause, fix="choose another --checkpoint.")


def _has_interrupted_fit(output_directory: Path, checkpoint_path: Path) -> bool:
    """Return True if `output_directory` has the files of an interrupted fit, which may replace them on resuming."""
    if not checkpoint_path.exists():
        return False
    if checkpoint_path.parent.resolve() == output_directory.resolve():
        return True
    from hdsr_core.estimator import load
    from hdsr_core.report.page import is_training_interrupted

    model_path = output_directory / outputs.MODEL_FILE
    return model_path.exists() and is_training_interrupted(load(model_path))


def _check_checkpoint(
    estimator: Estimator, cohort: Cohort, path: Path, fit_options: dict[str, Any], *, may_discard: bool
) -> None:
    """Check that this fit can resume from `path`. If not, delete the file if `may_discard`, or raise `StorageError`."""
    from hdsr_core.serialization.checkpoint import Checkpoint

    try:
        Checkpoint.for_fit(
            path, cohort, estimator.config, fit_options["seed"], check=fit_options["check"]
        ).read_progress()
    except StorageError:
        if not may_discard:
            raise
        path.unlink()
    else:
        outputs.print_status(f"Resuming from {path}")


def _save_partial_model(estimator: Estimator, cohort: Cohort, output_directory: Path) -> None:
    try:
        outputs.write_model_files(estimator, cohort, output_directory)
    except FitError:
        outputs.print_status("Interrupted before a model was available. Run the same command to fit one.")
    else:
        outputs.print_status("Interrupted. The partial model is saved and usable. Run the same command to resume.")


def _print_automatic_settings(estimator: Estimator) -> None:
    assignments = [
        f"{name}={value:.4g}" if isinstance(value, float) else f"{name}={value}"
        for name, value in get_automatic_settings(estimator).items()
        if not name.startswith("likelihood.")  # the summary names them, grouped by support
    ]
    if assignments:
        outputs.print_status("Selected these settings automatically; override them with --set:")
        outputs.print_status(textwrap.fill("  ".join(assignments), 100, initial_indent="  ", subsequent_indent="  "))
