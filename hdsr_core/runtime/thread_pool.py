"""A thread pool in which the calling thread works too, so that a short job does not wait for a worker to wake."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import joblib

from hdsr_core.runtime import work_queue


def get_cpu_count() -> int:
    """Return the number of cores available to this process, capped by OMP_NUM_THREADS, which schedulers set."""
    limit = os.environ.get("OMP_NUM_THREADS", "")
    core_count = int(joblib.cpu_count())
    return min(core_count, int(limit)) if limit.isdigit() and int(limit) else core_count


class ThreadPool:
    """Up to `size` threads, including the one that calls `map`. Each other one first calls `initializer`."""

    def __init__(self, size: int, initializer: Callable[[], object] | None = None) -> None:
        self.size = size
        self._executor = ThreadPoolExecutor(max(size - 1, 1), initializer=initializer)
        self._queue = work_queue.create_queue()
        self._pollers: list[Future[None]] = []

    def map[Item, Result](self, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """Return `function(item)` for each of `items`, in order. Each item goes to the first free thread.

        After an exception no further item starts, and it is raised once the running ones have ended.
        """
        indices = iter(range(len(items)))
        results: dict[int, Result] = {}
        errors: list[BaseException] = []

        def process_items() -> None:
            try:
                while not errors and (index := next(indices, None)) is not None:
                    results[index] = function(items[index])
            except BaseException as error:
                errors.append(error)

        if len(items) > 1:
            self._stop_polling()
        futures = [self._executor.submit(process_items) for _ in range(min(self.size, len(items)) - 1)]
        process_items()
        for future in futures:
            if not future.cancel():
                future.result()
        if errors:
            raise errors[0]
        return [results[index] for index in range(len(items))]

    def run_kernel(self, kernel_address: int, arguments: tuple[Any, ...], row_count: int, thread_count: int) -> bool:
        """Return the result of `work_queue.run_job`, with at least `thread_count` threads polling."""
        self._queue[work_queue.IS_POLLING_ENABLED] = True
        self._pollers = [poller for poller in self._pollers if not poller.done()]
        while len(self._pollers) < thread_count - 1:
            self._pollers.append(self._executor.submit(work_queue.poll_queue, self._queue, False))
        return work_queue.run_job(self._queue, len(self._pollers) + 1, row_count, kernel_address, arguments)

    def _stop_polling(self) -> None:
        self._queue[work_queue.IS_POLLING_ENABLED] = False

    def close(self) -> None:
        """Stop the worker threads."""
        self._stop_polling()
        self._executor.shutdown()
