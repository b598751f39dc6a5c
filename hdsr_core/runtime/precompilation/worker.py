"""A worker's main module. It compiles the manifest entries whose indices arrive in lines on stdin, lowest first.

It exits at an empty line, or at the end of stdin, which follows the parent's death.
"""

import contextlib
import gc
import os
import queue
import sys
import threading
from typing import Any

from hdsr_core.runtime.jit import compile_unless_locked, observe_event
from hdsr_core.runtime.precompilation.manifest import read_manifest


def read_requests(requests: queue.PriorityQueue[int], can_exit: threading.Event) -> None:
    """Put the indices from stdin into `requests`. After the last, end the process once `can_exit` is set."""
    while indices := sys.stdin.readline().split():
        for index in sorted(map(int, indices)):
            requests.put(index)
    can_exit.wait()
    os._exit(0)


def main() -> None:
    requests: queue.PriorityQueue[int] = queue.PriorityQueue()
    can_exit = threading.Event()
    can_exit.set()
    threading.Thread(target=read_requests, args=(requests, can_exit), daemon=True).start()
    gc.set_threshold(100_000)
    manifest = read_manifest()

    def defer_exit(event_data: dict[str, Any]) -> None:
        """Numba now writes a cache index and then its data. An exit between the two would leave it on stale data."""
        if event_data["dispatcher"].stats.cache_path is not None:
            can_exit.clear()

    with (
        observe_event("numba:compile", on_end=defer_exit),
        observe_event("numba:run_pass", on_start=lambda _: can_exit.set()),
    ):
        while True:
            entry = manifest[requests.get()]
            with contextlib.suppress(Exception):  # the parent reports the error if it calls this kernel
                compile_unless_locked(entry.import_kernel(), entry.decode_signature())
            can_exit.set()


if __name__ == "__main__":
    main()
