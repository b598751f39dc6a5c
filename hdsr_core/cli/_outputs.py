"""Output flags, output files and overwrite checks. Commands run the checks before they start to compute."""

import json
import os
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from hdsr_core.errors import OptionError, StorageError
from hdsr_core.utils.filesystem import write_atomically

if TYPE_CHECKING:
    import pandas as pd

    from hdsr_core.data.cohort import Cohort
    from hdsr_core.estimator import Estimator

MODEL_FILE = "model.hdsr"
FEATURES_FILE = "features.csv"
SETTINGS_FILE = "settings.json"
REPORT_FILE = "report.html"
RESULT_FILES = (MODEL_FILE, FEATURES_FILE, SETTINGS_FILE, REPORT_FILE)
TABLE_SUFFIXES = (".csv", ".tsv")

FILE_PATH = click.Path(dir_okay=False, path_type=Path)
DIRECTORY_PATH = click.Path(file_okay=False, path_type=Path)

model_argument = click.argument("model_path", metavar="MODEL", type=FILE_PATH)
overwrite_option = click.option("--overwrite", is_flag=True, help="Replace existing output files.")
seed_option = click.option("--seed", type=int, default=0, show_default=True, help="Random seed.")
series_output_option = click.option(
    "--out", "output_path", type=FILE_PATH, help="A .csv, .tsv, .parquet or .npz file.  [default: print CSV]"
)
anonymous_option = click.option("--anonymous", is_flag=True, help="Omit ids, labels and series from the report.")
report_option = click.option("--report/--no-report", default=True, help="Whether to write report.html.")


def print_status(text: str) -> None:
    """Print `text` to standard error, so that standard output contains only results."""
    click.echo(text, err=True)


def check_overwrite(output_paths: Iterable[Path], overwrite: bool, input_paths: Sequence[str | Path | None]) -> None:
    """Raise `StorageError` if an output exists and `overwrite` is False, or if it is one of `input_paths`."""
    inputs = [Path(path).expanduser() for path in input_paths if path is not None]
    for path in filter(os.path.exists, (output_path.expanduser() for output_path in output_paths)):
        if any(os.path.exists(input_path) and path.samefile(input_path) for input_path in inputs):
            cause = "The output file is an input of this command."
            raise StorageError(cause, where=str(path), fix="choose another --out.")
        if not overwrite:
            fix = "choose another --out, or add --overwrite."
            raise StorageError("The output file already exists.", where=str(path), fix=fix)


def check_output_file(
    output_path: Path | None, suffixes: Sequence[str], overwrite: bool, input_paths: Sequence[str | Path | None]
) -> None:
    """Require one of `suffixes` on `output_path`, and apply `check_overwrite`. None means standard output."""
    if output_path is None:
        return
    if output_path.suffix.lower() not in suffixes:
        cause = f"--out {output_path.name!r} has an unsupported file extension."
        raise OptionError(cause, fix=f"use {' or '.join(suffixes)}.")
    check_overwrite([output_path], overwrite, input_paths)


def check_report_flags(report: bool, anonymous: bool) -> None:
    """Raise `OptionError` if --anonymous is set although no report is written."""
    if anonymous and not report:
        raise OptionError("--anonymous affects only the report, and none is written.", fix="remove --anonymous.")


def write_table(frame: pd.DataFrame, output_path: Path | None) -> None:
    """Write `frame` to `output_path`, or as CSV to standard output if that is None."""
    from hdsr_core.data.export import escape_formulas, write_csv

    if output_path is None:
        escape_formulas(frame).to_csv(sys.stdout, index=False, lineterminator="\n")
        sys.stdout.flush()  # at exit, a failed write could not be reported
    else:
        write_csv(frame, output_path)
        print_status(f"Wrote {output_path}")


def write_series(cohort: Cohort, output_path: Path | None) -> None:
    """Write `cohort` to `output_path`, or as a long CSV table to standard output if that is None."""
    from hdsr_core.data.export import build_long_table
    from hdsr_core.data.native_format import INPUT_PREFIX

    if output_path is None:
        write_table(build_long_table(cohort, INPUT_PREFIX), None)
    else:
        cohort.write(output_path)
        print_status(f"Wrote {output_path}")


def build_feature_table(estimator: Estimator, cohort: Cohort) -> pd.DataFrame:
    """Return one row per subject: its features, their standard errors, the poor-fit flag, and its labels."""
    errors = estimator.feature_errors.add_suffix("_error")
    table = estimator.features.join([errors, estimator.diagnostics[["flagged"]]])
    for label, column in cohort.labels.items():
        column_name = str(label)
        while column_name in table or column_name == table.index.name:
            column_name += "_"
        table[column_name] = column
    return table


def write_model_files(estimator: Estimator, cohort: Cohort, output_directory: Path) -> None:
    """Write the model, the features and the settings.

    The model is written first. The files derived from an earlier model are deleted next, so that none outlives it.
    """
    model_path = output_directory / MODEL_FILE
    estimator.save(model_path)
    print_status(f"Wrote {model_path}")
    for file_name in (FEATURES_FILE, SETTINGS_FILE, REPORT_FILE):
        stale_path = output_directory / file_name
        if not stale_path.is_symlink() and stale_path.is_file():
            stale_path.unlink()
    write_table(build_feature_table(estimator, cohort), output_directory / FEATURES_FILE)
    settings_path = output_directory / SETTINGS_FILE
    with write_atomically(settings_path) as temporary_path:
        temporary_path.write_text(json.dumps(estimator.settings, indent=2) + "\n", encoding="utf-8")
    print_status(f"Wrote {settings_path}")


def write_report_file(estimator: Estimator, cohort: Cohort, output_path: Path, anonymous: bool) -> None:
    """Write the HTML report to `output_path`."""
    from hdsr_core.report import write_report

    write_report(estimator, cohort, output_path, anonymous=anonymous)
    print_status(f"Wrote {output_path}")
