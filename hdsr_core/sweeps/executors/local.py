"""Runs jobs in worker processes on this machine."""

import os
import queue
import re
import signal
import threading
import time
from collections.abc import Callable
from typing import Any

import joblib
from joblib.externals import loky
from tqdm import tqdm

from hdsr_core.sweeps.job import Job
from hdsr_core.sweeps.stored_keys import FailureStatus

_THREAD_VARIABLE_PREFIXES = ("OMP", "MKL", "OPENBLAS", "NUMBA", "NUMEXPR")
_PARENT_POLL_SECONDS = 0.1


def run_jobs(jobs: list[Job], max_workers: int | None, on_finished: Callable[[Job], None]) -> None:
    """Run `jobs` in at most `max_workers` processes (None: one per core), and call `on_finished` after each job.

    Each worker has a separate pool, because a terminated process breaks its whole pool and would fail other jobs.
    Workers are new for each sweep, so they import the code that was hashed, whatever this process has imported.
    """
    core_count = int(joblib.cpu_count())
    worker_count = min(max_workers or core_count, len(jobs))
    workers = [_Worker(thread_count=max(1, core_count // worker_count)) for _ in range(worker_count)]
    idle_workers: queue.SimpleQueue[_Worker] = queue.SimpleQueue()
    for worker in workers:
        idle_workers.put(worker)

    def dispatch_job(job: Job) -> Job:
        worker = idle_workers.get()
        try:
            worker.run_job(job)
        finally:
            idle_workers.put(worker)
        return job

    try:
        parallel = joblib.Parallel(worker_count, backend="threading", return_as="generator_unordered")
        for job in parallel(map(joblib.delayed(dispatch_job), jobs)):
            on_finished(job)
    finally:
        for worker in workers:
            worker.shutdown()


class _Worker:
    """A pool of one process, which is replaced if the process terminates."""

    def __init__(self, thread_count: int) -> None:
        self._thread_count = thread_count
        self._is_shut_down = False
        self._pool = self._create_pool()

    def _create_pool(self) -> Any:
        environment = {f"{prefix}_NUM_THREADS": str(self._thread_count) for prefix in _THREAD_VARIABLE_PREFIXES}
        return loky.ProcessPoolExecutor(1, initializer=_initialize_worker, initargs=(os.getpid(),), env=environment)

    def run_job(self, job: Job) -> None:
        try:
            self._pool.submit(job.run, self._thread_count).result()
        except Exception as error:
            if not self._is_shut_down:
                job.record_failure(*_describe_pool_failure(error))
                self._pool.shutdown(kill_workers=True)
                self._pool = self._create_pool()

    def shutdown(self) -> None:
        self._is_shut_down = True
        self._pool.shutdown(kill_workers=True)


def _describe_pool_failure(error: Exception) -> tuple[FailureStatus, str]:
    """Return the status and the reason of a job that wrote no record."""
    if not isinstance(error, loky.process_executor.TerminatedWorkerError):
        return "failed", f"{type(error).__name__}: {error}"
    # loky's exception has no attribute for the exit code. Only its message has it, as in "{SIGKILL(-9)}".
    match = re.search(r"\{(\w+\(-?\d+\))", str(error))
    exit_code = match[1] if match else "no result"
    return "killed", f"The worker process terminated with {exit_code}; it may have run out of memory."


def _initialize_worker(parent_pid: int) -> None:
    """Make this worker exit when process `parent_pid` does, even after SIGKILL, and leave SIGINT to the parent."""

    def exit_with_parent() -> None:
        while os.getppid() == parent_pid:
            time.sleep(_PARENT_POLL_SECONDS)
        os._exit(1)

    tqdm.set_lock(threading.RLock())  # tqdm's default lock is a semaphore, which a killed worker would leak
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if os.name == "posix":
        threading.Thread(target=exit_with_parent, daemon=True).start()
