"""A queue of a compiled kernel's rows, which threads poll without the GIL.

Waking a thread and handing it the GIL takes as long as a tenth of a training update. A polling thread starts in about
a microsecond. The queue is an int64 array, and holds one job at a time.
"""

import ctypes
import sys
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from hdsr_core.runtime.jit import jit
from hdsr_core.utils.array_types import IntArray

_UNCLAIMED_ROWS, _FINISHED_ROWS, _ROW_COUNT, _THREAD_COUNT, _ENTRY_POINT, _JOB, _ERROR_COUNT, _YIELD = range(8)
IS_POLLING_ENABLED = 8
"""The queue's fields. Those that describe the job are written before `_UNCLAIMED_ROWS` becomes positive."""

_MAX_IDLE_POLLS = 4000
"""A thread stops polling after this many in vain, which take a few milliseconds."""

_kernel_addresses: dict[Any, int] = {}

_INT64 = ir.IntType(64)
_ENTRY_POINT_TYPE = ir.FunctionType(_INT64, [_INT64] * 3)
"""A function of (job, first row, stop row), which returns 1 if the kernel raised an exception and 0 otherwise."""


def create_queue() -> IntArray:
    """Return an empty queue."""
    queue = np.zeros(IS_POLLING_ENABLED + 1, np.int64)
    function = ctypes.CDLL("kernel32").SwitchToThread if sys.platform == "win32" else ctypes.CDLL(None).sched_yield
    queue[_YIELD] = ctypes.cast(function, ctypes.c_void_p).value or 0
    return queue


def _emit_field_pointer(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.gep(context.make_array(signature.args[0])(context, builder, args[0]).data, [args[1]])


@intrinsic
def _load_atomically(_: Any, queue: Any, field: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load_atomic(_emit_field_pointer(context, builder, signature, args), "seq_cst", 8)

    return types.int64(queue, types.int64), generate_code


@intrinsic
def _add_atomically(_: Any, queue: Any, field: Any, value: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.atomic_rmw("add", _emit_field_pointer(context, builder, signature, args), args[2], "seq_cst")

    return types.int64(queue, types.int64, types.int64), generate_code


@intrinsic
def _compare_and_swap(_: Any, queue: Any, field: Any, expected: Any, value: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = _emit_field_pointer(context, builder, signature, args)
        return builder.extract_value(builder.cmpxchg(pointer, args[2], args[3], "seq_cst"), 1)

    return types.boolean(queue, types.int64, types.int64, types.int64), generate_code


@intrinsic
def _call_address(_: Any, address: Any, arguments: Any) -> Any:
    """Call the C function at `address` with a tuple of int64 `arguments`, and return its int64 result."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        function = builder.inttoptr(args[0], ir.FunctionType(_INT64, [_INT64] * len(arguments)).as_pointer())
        return builder.call(function, [builder.extract_value(args[1], index) for index in range(len(arguments))])

    return types.int64(types.int64, arguments), generate_code


def _emit_borrowed_value(context: Any, builder: Any, numba_type: Any, value: Any) -> Any:
    """Return `value` with arrays that have no reference count, on which threads would contend."""
    if isinstance(numba_type, types.Array):
        array = context.make_array(numba_type)(context, builder, value)
        array.meminfo = array.meminfo.type(None)
        return array._getvalue()
    if isinstance(numba_type, types.BaseTuple):
        for index, item_type in enumerate(numba_type):
            item = _emit_borrowed_value(context, builder, item_type, builder.extract_value(value, index))
            value = builder.insert_value(value, item, index)
    return value


@intrinsic
def _describe_job(_: Any, kernel_address: Any, arguments: Any) -> Any:
    """Return the addresses of an entry point and of its job, which is valid until the calling function returns."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        job_type = ir.LiteralStructType([_INT64, args[1].type])
        with builder.goto_entry_block():
            job = builder.alloca(job_type)
        borrowed_arguments = _emit_borrowed_value(context, builder, arguments, args[1])
        builder.store(
            builder.insert_value(builder.insert_value(job_type(None), args[0], 0), borrowed_arguments, 1), job
        )

        entry_point = ir.Function(builder.module, _ENTRY_POINT_TYPE, "call_kernel")
        entry_point.linkage = "internal"
        body = ir.IRBuilder(entry_point.append_basic_block())
        job_address, *row_range = entry_point.args
        contents = body.load(body.inttoptr(job_address, job_type.as_pointer()))
        argument_types = (types.int64, types.int64, *arguments)
        kernel_type = context.call_conv.get_function_type(types.none, argument_types)
        kernel = body.inttoptr(body.extract_value(contents, 0), kernel_type.as_pointer())
        values = [*row_range, *(body.extract_value(contents, [1, index]) for index in range(len(arguments)))]
        status, _ = context.call_conv.call_function(body, kernel, types.none, argument_types, values)
        body.ret(body.zext(status.is_error, _INT64))
        addresses = [builder.ptrtoint(pointer, _INT64) for pointer in (entry_point, job)]
        return context.make_tuple(builder, signature.return_type, addresses)

    return types.UniTuple(types.int64, 2)(types.int64, arguments), generate_code


@jit
def poll_queue(queue: IntArray, is_owner: bool | np.bool_) -> None:
    """Run rows of the queue's jobs. The owner of a job returns once it is finished, and another thread once idle."""
    idle_count = 0
    while True:
        unclaimed = _load_atomically(queue, _UNCLAIMED_ROWS)
        if unclaimed:
            count = 1 + (unclaimed - 1) // (2 * queue[_THREAD_COUNT])  # decreasing, so that threads finish together
            if _compare_and_swap(queue, _UNCLAIMED_ROWS, unclaimed, unclaimed - count):
                first_row = queue[_ROW_COUNT] - unclaimed
                has_failed = _call_address(queue[_ENTRY_POINT], (queue[_JOB], first_row, first_row + count))
                _add_atomically(queue, _ERROR_COUNT, has_failed)
                _add_atomically(queue, _FINISHED_ROWS, count)
                idle_count = 0
            continue
        if is_owner:
            if _load_atomically(queue, _FINISHED_ROWS) == queue[_ROW_COUNT]:
                return
        elif idle_count == _MAX_IDLE_POLLS or not _load_atomically(queue, IS_POLLING_ENABLED):
            return
        idle_count += 1
        _call_address(queue[_YIELD], ())  # on a busy machine, a thread with work gets the core


@jit
def run_job(queue: IntArray, thread_count: int, row_count: int, kernel_address: int, arguments: Any) -> bool:
    """Call `kernel(first_row, stop_row, *arguments)` on disjoint ranges of rows. Return whether no call raised.

    Args:
        kernel_address: The result of `get_kernel_address` for these `arguments`.
    """
    queue[_ENTRY_POINT], queue[_JOB] = _describe_job(kernel_address, arguments)
    queue[_THREAD_COUNT] = thread_count
    queue[_ROW_COUNT] = row_count
    queue[_FINISHED_ROWS] = 0
    queue[_ERROR_COUNT] = 0
    _add_atomically(queue, _UNCLAIMED_ROWS, row_count)
    poll_queue(queue, np.bool_(True))  # a literal would be compiled again
    return bool(queue[_ERROR_COUNT] == 0)


def _describe_type(value: Any) -> Any:
    """Return a key that determines the numba type of `value`, ten times faster than numba infers that type."""
    if isinstance(value, tuple):
        return type(value), *map(_describe_type, value)
    return (value.dtype, value.ndim, value.flags.num) if isinstance(value, np.ndarray) else type(value)


def get_kernel_address(kernel: Any, arguments: tuple[Any, ...]) -> int:
    """Return the address of the code of `kernel(first_row, stop_row, *arguments)`, which must return None."""
    key = kernel, _describe_type(arguments)
    if key not in _kernel_addresses:
        argument_types = (types.int64, types.int64, *kernel.typeof_pyval(arguments))
        kernel.compile(argument_types)
        compiled = kernel.overloads[argument_types]
        assert compiled.signature.return_type == types.none
        _kernel_addresses[key] = compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)
    return _kernel_addresses[key]
