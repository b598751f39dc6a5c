"""Runs jobs as SLURM job arrays."""

import itertools
import math
import shutil
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from hdsr_core.errors import OptionError
from hdsr_core.sweeps.executors import slurm_commands
from hdsr_core.sweeps.job import Job
from hdsr_core.sweeps.output_directory import OutputDirectory, write_text

MAX_TIMEOUT_REQUEUES = 20  # requeues after preemption are not counted
_INITIAL_POLL_SECONDS = 0.5
_MAX_POLL_SECONDS = 30.0


class RequeueableTask:
    """The callable that submitit runs. After preemption or a timeout it is requeued and resumes from its checkpoint."""

    def __init__(self) -> None:
        self._is_interrupted = False

    def __call__(self, job: Job) -> None:
        if not job.output_directory.read_completed_record(job.run_name):
            job.run(thread_count=None, is_interrupted=lambda: self._is_interrupted)

    def checkpoint(self, job: Job) -> Any:
        """Return the submission to requeue. submitit's signal handler calls this by name, then raises in `job.run`."""
        from submitit.helpers import DelayedSubmission

        self._is_interrupted = True
        return DelayedSubmission(RequeueableTask(), job)


def run_job_arrays(
    jobs: list[Job], parameters: Mapping[str, Any], max_workers: int | None, on_finished: Callable[[Job], None]
) -> None:
    """Submit `jobs` and wait for them. Ctrl-C cancels the tasks; if this process is killed, they continue.

    Args:
        jobs: The jobs, which share an output directory.
        parameters: The result of `resolve_slurm_options`.
        max_workers: The maximum number of concurrent tasks, over all arrays.
        on_finished: Called with each job after its task has left the queue.
    """
    from submitit.core.utils import FailedJobError

    submissions: dict[str, tuple[Any, Job]] = {}  # by task id

    def finish_task(task_id: str) -> None:
        task, job = submissions[task_id]
        _ensure_record(task, job)
        on_finished(job)

    try:
        for submitted_array in _submit_arrays(jobs, parameters, max_workers):
            submissions |= submitted_array
            write_text(_get_task_list_path(jobs[0].output_directory), "\n".join(submissions))
        _wait_for_tasks(set(submissions), finish_task)
    except BaseException as error:
        if submissions:
            slurm_commands.cancel_jobs(set(map(_get_array_id, submissions)))
        if isinstance(error, FailedJobError):
            raise OptionError(f"SLURM rejected the jobs: {error}", fix="check the SLURM options.") from error
        raise


def _submit_arrays(
    jobs: list[Job], parameters: Mapping[str, Any], max_workers: int | None
) -> Iterator[dict[str, tuple[Any, Job]]]:
    """Submit `jobs` in arrays of the cluster's maximum size, and yield the tasks and jobs of each array by task id.

    SLURM limits concurrency per array only. With `max_workers`, the arrays therefore form dependency chains, in which
    each waits for its predecessor, and the limits of the chains sum to `max_workers`.
    """
    import submitit

    log_directory = jobs[0].output_directory.path / "slurm"
    array_size = slurm_commands.get_max_array_tasks()
    worker_count = min(max_workers or len(jobs), len(jobs))
    chain_count = math.ceil(worker_count / array_size)
    array_ids: list[str] = []
    for array_index, batch in enumerate(itertools.batched(jobs, array_size, strict=False)):
        array_parameters = dict(parameters)
        if max_workers:
            chain_limit = len(range(array_index % chain_count, max_workers, chain_count))
            array_parameters["array_parallelism"] = min(chain_limit, parameters.get("array_parallelism") or chain_limit)
        if array_index >= chain_count:
            dependencies = [parameters.get("dependency"), f"afterany:{array_ids[array_index - chain_count]}"]
            array_parameters["dependency"] = ",".join(filter(None, dependencies))
        executor = submitit.SlurmExecutor(log_directory, max_num_timeout=MAX_TIMEOUT_REQUEUES)
        executor.update_parameters(**array_parameters)
        with slurm_commands.isolate_submission([*array_parameters, *parameters["additional_parameters"]]):
            tasks = executor.map_array(RequeueableTask(), batch)
        array_ids.append(_get_array_id(tasks[0].job_id))
        yield {task.job_id: (task, job) for task, job in zip(tasks, batch, strict=True)}


def _get_array_id(task_id: str) -> str:
    return task_id.partition("_")[0]


def wait_for_submitted_tasks(output_directory: OutputDirectory) -> None:
    """Wait for the tasks in the task list and delete the list, so that a killed sweep's tasks do not run twice."""
    task_list_path = _get_task_list_path(output_directory)
    if task_list_path.exists() and shutil.which("squeue"):
        _wait_for_tasks(set(task_list_path.read_text().split()), lambda task_id: None)
        task_list_path.unlink()


def _get_task_list_path(output_directory: OutputDirectory) -> Path:
    return output_directory.path / "slurm" / "tasks.txt"


def _wait_for_tasks(pending_ids: set[str], on_finished: Callable[[str], None]) -> None:
    """Poll `squeue` until it lists none of `pending_ids`, and call `on_finished` with each id that leaves the queue.

    A failed query, as when the controller is down, is retried.
    """
    poll_seconds = _INITIAL_POLL_SECONDS
    while pending_ids:
        queued_ids = slurm_commands.list_queued_tasks()
        if queued_ids is not None:
            for task_id in sorted(pending_ids - queued_ids):
                pending_ids.remove(task_id)
                on_finished(task_id)
        if pending_ids:
            poll_seconds = min(1.1 * poll_seconds, _MAX_POLL_SECONDS)
            time.sleep(poll_seconds)


def _ensure_record(task: Any, job: Job) -> None:
    """Record `job` as killed if its finished `task` wrote no record."""
    if job.output_directory.read_record(job.run_name) is None:
        job.output_directory.list_runs()  # listing the directory refreshes the cache of a network file system
    if job.output_directory.read_record(job.run_name) is None:
        reason = f"SLURM task {task.job_id} ended without a result; see slurm/{task.paths.stdout.name}."
        job.record_failure("killed", reason)
