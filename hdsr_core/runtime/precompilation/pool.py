"""The fitting process' side: it starts workers at a cache miss, and tells them which kernels will be called next."""

import contextlib
import contextvars
import os
import subprocess
import sys
from collections.abc import Iterator
from typing import Any

import numba

from hdsr_core.runtime.jit import observe_event
from hdsr_core.runtime.precompilation.manifest import ManifestEntry, get_qualified_name, read_manifest
from hdsr_core.runtime.thread_pool import get_cpu_count

MAX_WORKER_COUNT = 4
"""With this many, the slowest kernel determines the time."""

_EXIT_TIMEOUT_SECONDS = 2

_active_pool: contextvars.ContextVar[_WorkerPool | None] = contextvars.ContextVar("worker_pool", default=None)


@contextlib.contextmanager
def compile_in_parallel(threads: int | None, *, includes_report: bool = False) -> Iterator[None]:
    """After a cache miss in the block, compile the fit's other kernels in processes that end with the block.

    A nested call has no effect.

    Args:
        threads: The maximum number of workers; this process mostly waits for them. With 1, none starts. The default is
            `get_cpu_count()`.
        includes_report: Whether the block also writes a report.
    """
    worker_count = min(get_cpu_count() if threads is None else threads, MAX_WORKER_COUNT)
    if worker_count < 2 or _active_pool.get() is not None:
        yield
        return
    pool = _WorkerPool(worker_count, includes_report)
    with contextlib.closing(pool), _active_pool.set(pool), observe_event("numba:compile", on_start=pool.handle_miss):
        yield


def load_first_kernel() -> None:
    """Load a kernel that every fit calls. If it is not cached, `compile_in_parallel` starts its workers now."""
    if not numba.config.DISABLE_JIT:
        entry = read_manifest()[0]
        entry.import_kernel().compile(entry.decode_signature())


def announce_workload(workload: str) -> None:
    """Tell the workers, if any have started, that the fit will call the kernels of `workload` in the manifest."""
    if (pool := _active_pool.get()) is not None:
        pool.request_workload(workload)


def predict_entries(manifest: list[ManifestEntry], kernel_name: str) -> set[int]:
    """Return the indices of the other kernels' entries in every workload that calls `kernel_name`."""
    workloads = {name for entry in manifest if entry.kernel_name == kernel_name for name in entry.workloads}
    return {
        index
        for index, entry in enumerate(manifest)
        if workloads and workloads.issubset(entry.workloads) and entry.kernel_name != kernel_name
    }


class _WorkerPool:
    """Each worker gets every requested index, and skips the kernels that another process is compiling."""

    def __init__(self, worker_count: int, includes_report: bool) -> None:
        self._worker_count = worker_count
        self._includes_report = includes_report
        self._manifest = read_manifest()
        self._requested_indices: set[int] = set()
        self._workers: list[subprocess.Popen[bytes]] = []

    def handle_miss(self, event_data: dict[str, Any]) -> None:
        """Request the kernels that accompany the one whose compilation starts."""
        dispatcher = event_data["dispatcher"]
        if dispatcher.stats.cache_path is not None:
            self._request_entries(predict_entries(self._manifest, get_qualified_name(dispatcher.py_func)))

    def request_workload(self, workload: str) -> None:
        """Request the kernels of `workload`, if there has been a cache miss."""
        if self._workers:
            self._request_entries({index for index, entry in enumerate(self._manifest) if workload in entry.workloads})

    def _request_entries(self, indices: set[int]) -> None:
        indices = {
            index
            for index in indices - self._requested_indices
            if self._includes_report or not self._manifest[index].is_for_report
        }
        if not indices:
            return
        self._requested_indices |= indices
        with contextlib.suppress(OSError):  # without workers, this process compiles each kernel when it calls it
            while len(self._workers) < self._worker_count:
                self._workers.append(_start_worker())
            for worker in self._workers:
                assert worker.stdin is not None
                worker.stdin.write(f"{' '.join(map(str, indices))}\n".encode())

    def close(self) -> None:
        """Stop the workers, and wait for them."""
        for worker in self._workers:
            try:
                worker.communicate(b"\n", _EXIT_TIMEOUT_SECONDS)
            except subprocess.TimeoutExpired:
                worker.kill()
                worker.wait()


def _start_worker() -> subprocess.Popen[bytes]:
    """Start a worker. Unlike one of `multiprocessing`, it does not import the user's script."""
    return subprocess.Popen(
        [sys.executable, "-P", "-m", f"{__package__}.worker"],
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env={**os.environ, "PYTHONPATH": os.pathsep.join(map(str, sys.path)), "OPENBLAS_NUM_THREADS": "1"},
        start_new_session=True,  # a terminal's SIGINT could leave a cache entry half written
    )
