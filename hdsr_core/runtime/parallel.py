"""Thread parallelism over rows. Rows are independent, so results do not depend on the thread count."""

import contextlib
import contextvars
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numba
import scipy.linalg  # noqa: F401  (numba calls its BLAS, which must be loaded before its threads can be limited)
import threadpoolctl
import torch

from hdsr_core.runtime.thread_pool import ThreadPool, get_cpu_count
from hdsr_core.runtime.work_queue import get_kernel_address
from hdsr_core.utils.validation import validate_integer

_THREAD_WORK_THRESHOLD = 4e6
"""The number of multiply-adds that take about twice as long as dispatching a task to a thread. Tasks are dispatched
sequentially, so the optimal thread count grows with the square root of the cost."""

_POLLING_THREAD_WORK = 4e5
"""The number of multiply-adds that justify one more thread for a compiled kernel."""

_active_pool: contextvars.ContextVar[ThreadPool | None] = contextvars.ContextVar("active_pool", default=None)
_SERIAL_POOL = ThreadPool(1)

KernelCall = Callable[[], object]
kernel_launcher: contextvars.ContextVar[Callable[[KernelCall], object]] = contextvars.ContextVar(
    "kernel_launcher", default=operator.call
)
"""Executes each call of `over_rows`. `record_operations` replaces it, since torch's dispatcher cannot see the calls."""

_threadpool_controller = threadpoolctl.ThreadpoolController()


@contextlib.contextmanager
def _disable_reduced_precision() -> Iterator[None]:
    """Keep torch from computing float32 products in TF32 or bfloat16, and restore its settings on exit."""
    backends: Any = torch.backends
    operations = (
        *(backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn),
        *(backends.mkldnn.matmul, backends.mkldnn.conv, backends.mkldnn.rnn),
    )
    with contextlib.ExitStack() as stack:
        for operation in operations:
            if operation.fp32_precision in ("tf32", "bf16"):
                stack.callback(setattr, operation, "fp32_precision", operation.fp32_precision)
                operation.fp32_precision = "ieee"
        yield


def _initialize_worker() -> None:
    """Repeat the settings of `configure_execution` that belong to a thread."""
    _active_pool.set(_SERIAL_POOL)
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)


@contextlib.contextmanager
def configure_execution(threads: int | None = None) -> Iterator[None]:
    """Set the global state that reproducible results require, and restore it on exit. A nested call has no effect.

    Torch and BLAS are limited to one thread, since their summation order depends on the thread count. Gradients,
    autocast and TF32 are disabled, and the default dtype is float32.

    Args:
        threads: The thread count of `over_rows` and `parallel_map`. The default is `get_cpu_count()`.
    """
    thread_count = None if threads is None else validate_integer("threads", threads, 1, 1024)
    if _active_pool.get() is not None:
        yield
        return
    previous_thread_count = torch.get_num_threads()
    previous_dtype = torch.get_default_dtype()
    with (
        contextlib.closing(ThreadPool(thread_count or get_cpu_count(), _initialize_worker)) as pool,
        _threadpool_controller.limit(limits=1, user_api="blas"),
        torch.inference_mode(False),
        torch.autocast("cpu", enabled=False),
        _disable_reduced_precision(),
        torch.no_grad(),
    ):
        token = _active_pool.set(pool)
        torch.set_num_threads(1)
        torch.set_default_dtype(torch.float32)
        try:
            yield
        finally:
            torch.set_num_threads(previous_thread_count)
            torch.set_default_dtype(previous_dtype)
            _active_pool.reset(token)


def over_rows(work: Callable[[int, int], object], rows: int, cost: float) -> None:
    """Run a parallel for loop: call `work(first, stop)` on disjoint ranges that cover `range(rows)`.

    Args:
        work: Processes the rows from `first` up to, but excluding, `stop`. It should release the GIL.
        rows: The number of rows.
        cost: The total number of multiply-adds, which determines the thread count.
    """
    kernel_launcher.get()(partial(_distribute_rows, work, rows, cost))


def _distribute_rows(function: Callable[[int, int], object], row_count: int, cost: float) -> None:
    pool = _active_pool.get()
    task_count = min(pool.size, row_count, int(math.sqrt(2 * cost / _THREAD_WORK_THRESHOLD))) if pool else 1
    if task_count < 2:
        function(0, row_count)
    else:
        parallel_map(
            lambda task: function(row_count * task // task_count, row_count * (task + 1) // task_count),
            range(task_count),
        )


def launch_kernel(kernel: Any, arguments: tuple[Any, ...], row_count: int, cost: float) -> None:
    """Do what `over_rows` does for `kernel(first, stop, *arguments)`, a `jit` function, with far less latency."""
    kernel_launcher.get()(KernelLaunch(kernel, arguments, row_count, cost))


class KernelLaunch:
    """A repeatable call of `kernel` on the active pool's threads; see `launch_kernel`."""

    def __init__(self, kernel: Any, arguments: tuple[Any, ...], row_count: int, cost: float) -> None:
        self._kernel = kernel
        self._arguments = arguments
        self._row_count = row_count
        self._max_thread_count = 1 if numba.config.DISABLE_JIT else min(row_count, int(cost / _POLLING_THREAD_WORK))
        self._address: int | None = None

    def __call__(self) -> None:
        pool = _active_pool.get() or _SERIAL_POOL
        thread_count = min(pool.size, self._max_thread_count)
        if thread_count < 2:
            self._kernel(0, self._row_count, *self._arguments)
            return
        self._address = self._address or get_kernel_address(self._kernel, self._arguments)
        if not pool.run_kernel(self._address, self._arguments, self._row_count, thread_count):
            self._kernel(0, self._row_count, *self._arguments)  # only a call from Python can raise the exception


def parallel_map[Item, Result](function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Return `function(item)` for each of `items`, in order, computed on the threads of `configure_execution`.

    `function` should run mostly without the GIL. Parallel calls nested in it run serially, unless there is one item.
    """
    if len(items) == 1:
        return [function(items[0])]
    pool = _active_pool.get() or _SERIAL_POOL
    token = _active_pool.set(_SERIAL_POOL)
    try:
        return pool.map(function, items)
    finally:
        _active_pool.reset(token)
