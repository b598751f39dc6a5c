"""Capture and replay of CUDA graphs."""

import contextlib
import functools
import warnings
from collections.abc import Callable, Iterator

import torch
from torch import Tensor


@functools.cache
def _get_capture_stream(device: torch.device) -> torch.cuda.Stream:
    """Return one stream per device: the default stream cannot be captured, and cuBLAS keeps a workspace per stream."""
    return torch.cuda.Stream(device)


@contextlib.contextmanager
def _forbid_synchronization() -> Iterator[None]:
    """Make torch raise an error instead of synchronizing with the device, which would invalidate a capture."""
    previous_mode = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):  # torch warns that the mode is a prototype, and of empty graphs
        torch.cuda.set_sync_debug_mode("error")
        try:
            yield
        finally:
            torch.cuda.set_sync_debug_mode(previous_mode)


class GraphPool:
    """Captures the CUDA graphs of one fit on `device`. Only the latest is in use, so all share one memory pool."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._latest_graph: torch.cuda.CUDAGraph | None = None

    @contextlib.contextmanager
    def enter_device(self) -> Iterator[None]:
        """Select the device and its capture stream. Tensors created without a `device` argument are placed on it."""
        with (
            torch.cuda.device(self.device),
            torch.cuda.stream(_get_capture_stream(self.device)),
            torch.autocast("cuda", enabled=False),
            torch.autograd.set_multithreading_enabled(False),
            self.device,
        ):
            yield

    def capture_graph(self, function: Callable[[], Tensor]) -> Callable[[], Tensor] | None:
        """Return a call that replays `function` on the same memory, valid until the next capture.

        Return None if `function` synchronizes with the host.
        """
        graph = torch.cuda.CUDAGraph()
        memory_pool = None if self._latest_graph is None else self._latest_graph.pool()
        with _forbid_synchronization():
            graph.capture_begin(memory_pool, capture_error_mode="thread_local")
            try:
                result = function()
            except RuntimeError:  # an unrelated error is raised again when `function` runs uncaptured
                return None
            finally:
                graph.capture_end()  # raises if the capture was invalidated, which leaves torch's state unreliable
        self._latest_graph = graph

        def replay_graph() -> Tensor:
            graph.replay()
            return result

        return replay_graph

    def close(self) -> None:
        """Release the memory pool, which torch would otherwise cache until memory runs out."""
        self._latest_graph = None
        torch.cuda.empty_cache()
