"""`hdsr infer`: estimates the features of subjects that were not in the training data."""

from pathlib import Path
from typing import Any

import click

from hdsr_core.cli import _outputs as outputs
from hdsr_core.cli._data_options import add_data_options
from hdsr_core.cli._model_data import read_model_data
from hdsr_core.utils.filesystem import lock_directory


@click.command("infer")
@outputs.model_argument
@click.argument("data")
@click.option(
    "--out",
    "output_path",
    type=click.Path(path_type=Path),
    help="A directory, for the outputs of `hdsr fit`; or a .csv or .tsv file, for the features.  [default: print them]",
)
@outputs.overwrite_option
@outputs.report_option
@outputs.anonymous_option
@add_data_options
def command(
    model_path: Path,
    data: str,
    output_path: Path | None,
    overwrite: bool,
    report: bool,
    anonymous: bool,
    read_options: dict[str, Any],
) -> None:
    """Estimate the features of the new subjects in DATA with MODEL.

    DATA is read with the model's column names. MODEL is unchanged.
    """
    from hdsr_core.estimator import load
    from hdsr_core.utils.formatting import format_count

    if output_path is None or output_path.suffix.lower() in outputs.TABLE_SUFFIXES:
        output_directory = None
        result_paths = [output_path] if output_path else []
    else:
        output_directory = output_path.expanduser()
        result_paths = [output_directory / name for name in outputs.RESULT_FILES]
    outputs.check_report_flags(report and output_directory is not None, anonymous)
    outputs.check_overwrite(result_paths, overwrite, [model_path, data, *read_options.get("labels", ())])
    estimator = load(model_path)
    cohort = read_model_data(estimator, data, read_options)
    if output_directory is None:
        inferred = estimator.infer(cohort)
        outputs.write_table(outputs.build_feature_table(inferred, cohort), output_path)
    else:
        with lock_directory(output_directory):
            # Another process may have written results before the lock was acquired.
            outputs.check_overwrite(result_paths, overwrite, [])
            inferred = estimator.infer(cohort)
            outputs.write_model_files(inferred, cohort, output_directory)
            if report:
                outputs.write_report_file(inferred, cohort, output_directory / outputs.REPORT_FILE, anonymous)
    flagged = inferred.diagnostics["flagged"]
    subjects_text = format_count(len(flagged), "subject")
    outputs.print_status(f"Inferred the features of {subjects_text}. Flagged for a poor fit: {flagged.sum():,}.")
    for line in (*inferred.verdict.format_flag_lines(), *inferred.fitted.notes):
        outputs.print_status(line)
