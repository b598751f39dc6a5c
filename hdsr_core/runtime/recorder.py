"""Records the torch operations of a function in a `Schedule`."""

import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, UntypedStorage
from torch.utils._python_dispatch import TorchDispatchMode

from hdsr_core.runtime.interpreter.instructions import View
from hdsr_core.runtime.interpreter.lowering import MAX_ROW_PRODUCT_DEPTH
from hdsr_core.runtime.interpreter.schedule import Buffer, Location, Schedule, build_template
from hdsr_core.runtime.parallel import KernelCall, kernel_launcher
from hdsr_core.runtime.torch_calls import build_torch_call, collect_tensors, count_matmul_chunks, get_aten_name

MAX_RECORDED_BYTES = 32 << 20
"""The limit on the intermediate results that a replay retains. Above it, arithmetic dominates the time anyway."""

_MAX_INTERPRETED_BYTES = 1 << 30
"""The limit on a storage that the interpreter accesses, since its offsets are int32."""

_DATA_DEPENDENT_TAGS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


def _can_replay(op: Any, tensors: list[Tensor]) -> bool:
    """Return whether `op`, with `tensors` as its arguments and results, can be repeated on the same memory.

    `lift_fresh` marks values from Python or numpy. Sparse tensors and autograd's zero tensors have no strided storage.
    """
    is_strided = all(tensor.layout == torch.strided and not tensor._is_zerotensor() for tensor in tensors)
    return is_strided and get_aten_name(op) != "lift_fresh" and not _DATA_DEPENDENT_TAGS & set(op.tags)


def _is_plain_view(op: Any, args: Any, result: Any) -> bool:
    """Return whether `result` is a view of a tensor that existed before. Half of all operations are such."""
    if not (op.is_view and isinstance(result, Tensor) and result.layout == args[0].layout == torch.strided):
        return False
    return result.untyped_storage() is args[0].untyped_storage() and get_aten_name(op) != "lift_fresh"


def _can_interpret(tensor: Tensor) -> bool:
    is_small = tensor.untyped_storage().nbytes() < _MAX_INTERPRETED_BYTES
    return tensor.dtype in (torch.float32, torch.bool) and tensor.is_cpu and not tensor.is_neg() and is_small


class Recorder(TorchDispatchMode):
    """Adds the operations that run under it to `schedule`.

    It refers weakly to the storages that they allocate. Those that outlive the function, because a result, a kernel or
    a torch call refers to them, keep their addresses. The interpreter places the others as it likes.

    Attributes:
        is_replayable: False after an operation that cannot be replayed.
        results: The buffers that the operations have allocated.
    """

    def __init__(self, row_count: int) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.schedule = Schedule(row_count if row_count > 1 else 0)
        self.is_replayable = True
        self.results: list[Buffer] = []
        self._buffers: weakref.WeakKeyDictionary[UntypedStorage, Buffer] = weakref.WeakKeyDictionary()
        self._generator_state = Buffer(0)
        self._retained_bytes = 0

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # otherwise torch imports its compiler, which takes a second

    def record_function[Result](self, function: Callable[[], Result]) -> Result:
        """Return `function()`, and record its torch operations and its kernels."""
        token = kernel_launcher.set(self._record_kernel)
        try:
            with self:
                return function()
        finally:
            kernel_launcher.reset(token)

    def get_buffer(self, tensor: Tensor) -> Buffer:
        """Return the buffer of the storage of `tensor`. One that no recorded operation allocated is kept alive."""
        storage = tensor.untyped_storage()
        if (buffer := self._buffers.get(storage)) is None:
            buffer = self._buffers[storage] = Buffer(storage.nbytes(), lambda: storage)
        return buffer

    def __torch_dispatch__(self, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = op(*args, **kwargs)
        if self.is_replayable and not _is_plain_view(op, args, result):
            self._record_operation(op, args, kwargs, collect_tensors(result))
        return result

    def _record_operation(self, op: Any, args: Any, kwargs: dict[str, Any], outputs: list[Tensor]) -> None:
        inputs = collect_tensors([args, *kwargs.values()])
        if self._retained_bytes > MAX_RECORDED_BYTES or not _can_replay(op, inputs + outputs):
            self.is_replayable = False
            return
        reads = list(map(self.get_buffer, inputs))
        allocated = [tensor for tensor in outputs if tensor.numel() and tensor.untyped_storage() not in self._buffers]
        for storage in (tensor.untyped_storage() for tensor in allocated):
            self.results.append(self._buffers.setdefault(storage, Buffer(storage.nbytes(), weakref.ref(storage))))
        name = get_aten_name(op)
        is_mutating = op._schema.is_mutable and torch.Tag.inplace_view not in op.tags
        if "empty" in name or not (allocated or is_mutating):
            return
        out = outputs[0] if len(outputs) == 1 and all(map(_can_interpret, inputs + outputs)) else None
        if (
            out is not None
            and not self._prefers_blas(name, args, out)
            and self._add_instructions(name, args, kwargs, out)
        ):
            return
        self._retained_bytes += sum(tensor.nbytes for tensor in allocated)
        call = build_torch_call(op, args, kwargs, outputs if allocated else [])
        writes = [*map(self.get_buffer, outputs), *(reads if is_mutating else ())]
        if torch.Tag.nondeterministic_seeded in op.tags:
            writes.append(self._generator_state)
        if name:
            self.schedule.add_call(call, reads, writes)
        else:
            self.schedule.add_barrier(call)

    def _prefers_blas(self, name: str, args: Any, out: Tensor) -> bool:
        """Return whether the operation `name` is a large matrix product that the interpreter would not run by row."""
        if not count_matmul_chunks(name, args, out):
            return False
        return len(out) != self.schedule.row_count or (name == "mm" and args[0].shape[1] > MAX_ROW_PRODUCT_DEPTH)

    def _add_instructions(self, name: str, args: Any, kwargs: dict[str, Any], out: Tensor) -> bool:
        """Schedule the operation `name` for the interpreter. Return False if that cannot run it."""
        locations: list[Location] = []

        def describe_argument(value: Any) -> Any:
            if not isinstance(value, Tensor):
                return tuple(map(describe_argument, value)) if isinstance(value, list | tuple) else value
            item_size = value.itemsize
            locations.append((self.get_buffer(value), int(value.storage_offset()) * item_size))
            strides = tuple([stride * item_size for stride in value.stride()])
            return View(len(locations) - 1, 0, tuple(value.shape), strides, value.dtype == torch.bool)

        out_view, arg_views = describe_argument(out), describe_argument(args)
        keyword_views = tuple([(key, describe_argument(value)) for key, value in kwargs.items() if key != "out"])
        template = build_template(name, out_view, arg_views, keyword_views, len(locations), self.schedule.row_count)
        if template is not None:
            locations[0][0].size = out.untyped_storage().nbytes()  # an argument `out` may have been resized
            self.schedule.add_operation(template, locations)
        return template is not None

    def _record_kernel(self, kernel: KernelCall) -> None:
        """Run `kernel`, and record it as one call instead of recording the operations inside it."""
        is_replayable, self.is_replayable = self.is_replayable, False
        kernel()
        self.is_replayable = is_replayable
        self.schedule.add_barrier(kernel)
