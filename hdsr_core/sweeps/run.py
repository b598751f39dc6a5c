"""The entry points `sweep` and `sweep_cells`."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import attrs
import pandas as pd
from tqdm import tqdm

from hdsr_core.errors import OptionError
from hdsr_core.sweeps.document import Document
from hdsr_core.sweeps.executors.slurm import run_job_arrays, wait_for_submitted_tasks
from hdsr_core.sweeps.executors.slurm_options import resolve_slurm_options
from hdsr_core.sweeps.fingerprints import compute_digest
from hdsr_core.sweeps.job import Job
from hdsr_core.sweeps.output_directory import OutputDirectory
from hdsr_core.sweeps.plan import PlannedRun, Planner
from hdsr_core.sweeps.results import TABLE_FILES, Sweep, write_results
from hdsr_core.sweeps.spec import Spec
from hdsr_core.utils.filesystem import lock_directory

MAX_WORKER_COUNT = 4096

SpecLike = str | os.PathLike[str] | Mapping[str, Any]


def sweep(
    spec: SpecLike,
    out: str | os.PathLike[str],
    *,
    workers: int | None = None,
    slurm: Mapping[str, Any] | bool = False,
    progress: bool = True,
) -> Sweep:
    """Fit and score every run of a spec that is not cached in `out`. A run that fails is recorded, not raised.

    Args:
        spec: The path of a YAML file, or a mapping of the same structure.
        out: The output directory.
        workers: The number of concurrent runs. The default is one per core, or 1 on a GPU.
        slurm: True, or options such as {"partition": "cpu", "time": 90}, to run as SLURM job arrays.
        progress: Whether to show a progress bar in a terminal.

    Returns:
        The results of all runs of the spec, including the cached ones.
    """
    if workers is not None and (type(workers) is not int or not 1 <= workers <= MAX_WORKER_COUNT):
        raise OptionError(f"workers is {workers!r}.", fix=f"use an integer from 1 to {MAX_WORKER_COUNT}.")
    parsed_spec = Spec.from_document(Document.from_source(spec))
    output_directory = OutputDirectory(Path(out).expanduser().absolute())
    slurm_options = {} if isinstance(slurm, bool) else slurm
    slurm_parameters = None if slurm is False else resolve_slurm_options(slurm_options, parsed_spec.device)
    runs = Planner(parsed_spec, output_directory).plan_runs()
    with lock_directory(output_directory.path):
        manifest = output_directory.ensure_manifest()
        wait_for_submitted_tasks(output_directory)
        jobs = _list_pending_jobs(runs)
        if jobs:
            _execute_jobs(jobs, workers, slurm_parameters, progress)
        runs = [run if run.record else attrs.evolve(run, record=output_directory.read_record(run.name)) for run in runs]
        state_digest = compute_digest([parsed_spec.document.content, [[run.name, run.cell.labels] for run in runs]])
        tables_are_stale = any(run.job for run in runs) or manifest.get("state") != state_digest
        if tables_are_stale or not all((output_directory.path / name).exists() for name in TABLE_FILES):
            write_results(output_directory, parsed_spec, runs, state_digest)
        wait_for_submitted_tasks(output_directory)
    return Sweep(output_directory.path, ran=len(jobs))


def sweep_cells(spec: SpecLike, out: str | os.PathLike[str] | None = None) -> pd.DataFrame:
    """Validate a spec and list its runs, without fitting or writing anything.

    Args:
        spec: The path of a YAML file, or a mapping of the same structure.
        out: The output directory in which to look for cached runs.

    Returns:
        One row per run: a column per axis, `seed`, and `status`, which is "done" if cached and otherwise "to do".
    """
    parsed_spec = Spec.from_document(Document.from_source(spec))
    output_directory = None if out is None else OutputDirectory(Path(out).expanduser())
    runs = Planner(parsed_spec, output_directory).plan_runs()
    rows = [run.cell.labels | {"seed": run.seed, "status": "done" if run.record else "to do"} for run in runs]
    return pd.DataFrame(rows, columns=[*parsed_spec.axes, "seed", "status"], dtype=object).fillna("")


def _list_pending_jobs(runs: list[PlannedRun]) -> list[Job]:
    """Return the distinct incomplete jobs, sorted so that jobs with the same data are adjacent.

    Completion is checked again, because SLURM tasks may have finished since the runs were planned.
    """
    distinct_jobs = {run.name: run.job for run in runs if run.job}.values()
    pending_jobs = [job for job in distinct_jobs if not job.output_directory.read_completed_record(job.run_name)]
    return sorted(pending_jobs, key=lambda job: (job.seed, compute_digest(job.data_fingerprint)))


def _execute_jobs(
    jobs: list[Job], max_workers: int | None, slurm_parameters: Mapping[str, Any] | None, progress: bool
) -> None:
    """Run `jobs` on SLURM, or in local processes if `slurm_parameters` is None."""
    from hdsr_core.sweeps.executors import local

    for job in jobs:
        # Otherwise the record of an earlier failure could be read as the result of this attempt.
        job.output_directory.get_record_path(job.run_name).unlink(missing_ok=True)
    with tqdm(total=len(jobs), desc="Sweep", unit=" runs", disable=None if progress else True, leave=False) as bar:

        def advance_progress(job: Job) -> None:
            bar.update()

        if slurm_parameters is not None:
            run_job_arrays(jobs, slurm_parameters, max_workers, advance_progress)
        else:
            default_max_workers = None if jobs[0].device == "cpu" else 1
            local.run_jobs(jobs, max_workers or default_max_workers, advance_progress)
