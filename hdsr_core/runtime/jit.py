"""The decorator that compiles all of the project's numba kernels."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, cast, overload

import filelock
import numba
from numba.core import event
from numba.core.compiler_lock import global_compiler_lock

_LOCK_TIMEOUT_SECONDS = 120
"""After this time, a process stops waiting for another that compiles the same kernel, which may be suspended."""

_LOCK_WAIT_EVENT = "hdsr:lock_wait"

type EventHandler = Callable[[Any], object]


@overload
def jit[Function: Callable[..., Any]](function: Function, /, **options: Any) -> Function: ...
@overload
def jit[Function: Callable[..., Any]](**options: Any) -> Callable[[Function], Function]: ...
def jit(function: Any = None, /, **options: Any) -> Any:
    """Compile `function` with `numba.njit`, so that it releases the GIL and is cached on disk.

    Use it as `@jit`, or with numba's `options` as `@jit(fastmath=True)`. If no cache directory is writable, each
    process recompiles. The cache misses edits to a callee in another file, so keep a kernel and its callees in one.
    A callee that may reorder its arithmetic needs `forceinline=True`: a cached caller contains a copy of it, which may
    round differently from a newly compiled one.
    """

    def compile_function[Function: Callable[..., Any]](function: Function) -> Function:
        try:
            dispatcher = numba.njit(nogil=True, cache=True, no_cfunc_wrapper=True, **options)(function)
        except RuntimeError:  # numba has no writable cache directory
            return cast(Function, numba.njit(nogil=True, **options)(function))
        if dispatcher is not function:  # NUMBA_DISABLE_JIT returns the function itself
            _lock_compilation(dispatcher)
        return cast(Function, dispatcher)

    return compile_function if function is None else compile_function(function)


def _get_file_lock(dispatcher: Any) -> filelock.BaseFileLock:
    """Return the lock that the processes sharing a cache hold to compile `dispatcher`. It is reentrant."""
    path = Path(dispatcher.stats.cache_path, f"{dispatcher.py_func.__module__}.{dispatcher.__name__}.lock")
    return filelock.FileLock(path, is_singleton=True, fallback_to_soft=False)


def _lock_compilation(dispatcher: Any) -> None:
    """Make processes that share a cache compile `dispatcher` one at a time, so that all but the first load it."""
    compile_signature = dispatcher.compile

    def compile_exclusively(signature: Any) -> Any:
        lock = _get_file_lock(dispatcher)
        # A caller's compilation holds numba's lock while it compiles a callee, so that lock must always come first.
        with global_compiler_lock, contextlib.ExitStack() as stack:
            with contextlib.suppress(OSError):  # a timeout, or a file system without locks
                try:
                    stack.enter_context(lock.acquire(blocking=False))
                except filelock.Timeout:
                    with event.trigger_event(_LOCK_WAIT_EVENT):
                        stack.enter_context(lock.acquire(_LOCK_TIMEOUT_SECONDS))
            return compile_signature(signature)

    dispatcher.compile = compile_exclusively


def compile_unless_locked(dispatcher: Any, signature: tuple[Any, ...]) -> None:
    """Compile `signature` into the cache, unless another process is compiling `dispatcher`."""
    with (
        global_compiler_lock,
        contextlib.suppress(filelock.Timeout),
        _get_file_lock(dispatcher).acquire(blocking=False),
    ):
        dispatcher.compile(signature)


@contextlib.contextmanager
def observe_event(
    kind: str, *, on_start: EventHandler = lambda _: None, on_end: EventHandler = lambda _: None
) -> Iterator[None]:
    """Call `on_start` and `on_end` with the data of each numba event of `kind`, from any thread."""

    class Listener(event.Listener):  # type: ignore[misc]
        def on_start(self, notification: Any) -> None:
            on_start(notification.data)

        def on_end(self, notification: Any) -> None:
            on_end(notification.data)

    with event.install_listener(kind, Listener()):
        yield


@contextlib.contextmanager
def report_compilation(show_message: Callable[[str], object]) -> Iterator[None]:
    """Call `show_message` with a message when this process starts to compile or await a kernel, and then with ""."""
    depth = 0

    def increase_depth(_: object) -> None:
        nonlocal depth
        depth += 1
        if depth == 1:
            show_message("compiling kernels for this and later runs")

    def decrease_depth(_: object) -> None:
        nonlocal depth
        depth -= 1
        if depth == 0:
            show_message("")

    with (
        observe_event("numba:compile", on_start=increase_depth, on_end=decrease_depth),
        observe_event(_LOCK_WAIT_EVENT, on_start=increase_depth, on_end=decrease_depth),
    ):
        yield
