"""Writes the result tables of a sweep from its run records, and reads them back."""

from __future__ import annotations  # otherwise `inspect.signature` evaluates names imported under TYPE_CHECKING

import json
import os
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, final

import attrs
import pandas as pd

from hdsr_core.data.export import write_csv
from hdsr_core.data.native_format import FORMULA_PATTERN
from hdsr_core.errors import OptionError, StorageError
from hdsr_core.sweeps.output_directory import OutputDirectory, write_text
from hdsr_core.sweeps.plan import PlannedRun
from hdsr_core.sweeps.render import build_text_table, render_latex, render_markdown, render_plain_text
from hdsr_core.sweeps.settings import iterate_leaves
from hdsr_core.sweeps.spec import Spec
from hdsr_core.sweeps.stored_keys import RunRecord
from hdsr_core.sweeps.summary import REFERENCE_COLUMNS, summarise_runs

if TYPE_CHECKING:
    from hdsr_core.estimator import Estimator

TABLE_FILES = ("results.csv", "subjects.csv", "summary.csv", "summary.txt", "summary.md", "summary.tex")
_RENDERERS = {"summary.txt": render_plain_text, "summary.md": render_markdown, "summary.tex": render_latex}
_STRING_COLUMNS = ("subject", "data", "run", "reason", "note")


@final
@attrs.frozen(slots=False, repr=False)
class Sweep:
    """The results of a finished sweep.

    Attributes:
        directory: The output directory.
        ran: The number of runs that the call to `sweep` executed. Cached runs are not counted.
    """

    directory: Path
    ran: int = 0

    def __attrs_post_init__(self) -> None:
        """Read the small tables eagerly, so that a later sweep into `directory` does not change this object."""
        _ = self.results, self.summary, self._summary_text

    @cached_property
    def results(self) -> pd.DataFrame:
        """One row per cell and seed."""
        return self._read_table("results.csv")

    @cached_property
    def subjects(self) -> pd.DataFrame:
        """One row per cell, seed and subject."""
        return self._read_table("subjects.csv")

    @cached_property
    def summary(self) -> pd.DataFrame:
        """One row per cell: each score's median and MAD over seeds, its floor, and p-values against the baseline."""
        return self._read_table("summary.csv")

    @property
    def failures(self) -> pd.DataFrame:
        """The rows of `results` whose status is "failed" or "killed". The column `reason` gives the cause."""
        return self.results[self.results["status"] != "ok"]

    def model(self, row: int) -> Estimator:
        """Load the model of one run.

        Args:
            row: The index of a row of `results` whose status is "ok".

        Returns:
            The fitted estimator.
        """
        from hdsr_core.estimator import load

        if row not in self.results.index or row in self.failures.index:
            raise OptionError(f"Row {row!r} of the results has no model.", fix="choose a row whose status is 'ok'.")
        return load(self.directory / str(self.results.loc[row, "model_file"]))

    @cached_property
    def _summary_text(self) -> str:
        return (self.directory / "summary.txt").read_text(encoding="utf-8")

    def __repr__(self) -> str:
        return self._summary_text

    def _read_table(self, file_name: str) -> pd.DataFrame:
        """Read a CSV file, and remove the apostrophes that escape spreadsheet formulas."""
        dtypes = dict.fromkeys(_STRING_COLUMNS, str)
        try:
            table = pd.read_csv(self.directory / file_name, dtype=dtypes, keep_default_na=False, na_values=[""])
        except (OSError, ValueError) as error:
            raise StorageError(
                f"Cannot read {file_name}.", where=str(self.directory), fix="rerun the sweep."
            ) from error
        return table.replace(f"^'(?={FORMULA_PATTERN})", "", regex=True)


def load_sweep(directory: str | os.PathLike[str]) -> Sweep:
    """Open the results of a finished sweep.

    Args:
        directory: The output directory of the sweep.

    Returns:
        The results, with `ran` equal to 0.
    """
    path = Path(directory).expanduser().absolute()
    OutputDirectory(path).read_manifest()  # validates the format version
    return Sweep(path)


def write_results(output_directory: OutputDirectory, spec: Spec, runs: list[PlannedRun], state_digest: str) -> None:
    """Write the tables and plots, and then the manifest, in which `state_digest` identifies their content."""
    from hdsr_core.sweeps.plots import write_plots

    output_directory.write_manifest({})  # marks the tables as incomplete
    summary = summarise_runs(spec, runs)
    tables = {
        "results.csv": pd.DataFrame([_build_result_row(output_directory, spec, run) for run in runs], dtype=object),
        "subjects.csv": _build_subject_table(spec, runs),
        "summary.csv": summary,
    }
    for file_name, table in tables.items():
        write_csv(table, output_directory.path / file_name, index=False)
    text_table = build_text_table(summary, spec.axes, spec.score_names)
    for file_name, render_table in _RENDERERS.items():
        write_text(output_directory.path / file_name, render_table(text_table))
    write_plots(output_directory.path / "plots", summary, spec.axes, spec.score_names)
    versions: dict[str, str] = {}
    for run in runs:
        if run.record:
            versions |= run.record.get("versions", {})
    output_directory.write_manifest(
        {"state": state_digest, "axes": spec.axes, "versions": versions, "spec": spec.document.content}
    )


def _get_key_columns(spec: Spec, run: PlannedRun) -> dict[str, Any]:
    """Return the columns that identify `run`: its label on each axis, and its seed."""
    return {axis: run.cell.labels.get(axis) for axis in spec.axes} | {"seed": run.seed}


def _build_result_row(output_directory: OutputDirectory, spec: Spec, run: PlannedRun) -> dict[str, Any]:
    record: RunRecord = run.record or {"status": "failed", "reason": "The record of the run cannot be read."}
    scores = record.get("scores", {})
    parameter_counts = record.get("parameters", {})
    score_columns = list(spec.score_names)
    for score_name in spec.score_names:
        score_columns.append(REFERENCE_COLUMNS[score_name])
        if score_name != "one_step":
            score_columns.append(f"{score_name}_p90")
    resolved_settings = {
        ".".join(path): json.dumps(leaf.value) if isinstance(leaf.value, list) else leaf.value
        for path, leaf in iterate_leaves((), record.get("settings", {}), ())
        if path
    }
    model_path = output_directory.get_model_path(run.name).relative_to(output_directory.path)
    return {
        **_get_key_columns(spec, run),
        "status": record["status"],
        **{name: scores.get(name) for name in [*score_columns, "subjects", "scored", "diverged"]},
        "shared_parameters": parameter_counts.get("shared"),
        "total_parameters": parameter_counts.get("total"),
        "seconds": record.get("seconds"),
        "resumed": record.get("resumed"),
        "reason": record.get("reason"),
        "run": run.name,
        "model_file": model_path.as_posix() if parameter_counts else None,
        **{f"chosen.{name}" if name in spec.axes else name: value for name, value in resolved_settings.items()},
    }


def _build_subject_table(spec: Spec, runs: list[PlannedRun]) -> pd.DataFrame:
    frames = [
        pd.DataFrame(_get_key_columns(spec, run) | run.record["subjects"], dtype=object)
        for run in runs
        if run.record and run.record.get("subjects")
    ]
    return pd.concat(frames) if frames else pd.DataFrame(columns=[*spec.axes, "seed", "subject"])
