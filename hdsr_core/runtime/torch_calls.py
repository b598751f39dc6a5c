"""Calls that repeat a torch operation on the same memory, for the operations that the interpreter does not run."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hdsr_core.runtime.parallel import KernelCall, parallel_map

_OPS_WITH_OUT = {
    "add", "addcmul", "baddbmm", "bmm", "cat", "div", "dot", "index_select", "mm", "mul", "pow", "sub", "sum"
}  # fmt: skip
"""Frequent operations that can write directly to their recorded result through `out=`."""

_CHUNK_MULTIPLY_ADDS = 1 << 21
"""The size of a chunk of a large matrix product. Chunks depend only on size, so the thread count changes no result."""

_MAX_CHUNK_COUNT = 16


def collect_tensors(value: Any) -> list[Tensor]:
    """Return the tensors in `value`, which may be a nested list or tuple."""
    if isinstance(value, list | tuple):
        return [tensor for item in value for tensor in collect_tensors(item)]
    return [value] if isinstance(value, Tensor) else []


def _alias_tensors(value: Any) -> Any:
    """Return `value` with each tensor replaced by an alias, whose shape later in-place view operations do not alter."""
    if isinstance(value, list | tuple):
        return [_alias_tensors(item) for item in value]
    return value.detach() if isinstance(value, Tensor) else value


def get_aten_name(op: Any) -> str:
    """Return the name of `op`, or "" for a custom operator, whose name says nothing about its behaviour."""
    return op.overloadpacket.__name__ if op.namespace == "aten" else ""


def _recompute_results(operation: Callable[[], Any], results: list[Tensor]) -> None:
    for result, new_value in zip(results, collect_tensors(operation()), strict=True):
        result.copy_(new_value)


@np.errstate(all="ignore")
def _multiply_chunk(chunk: tuple[Any, ...]) -> None:
    """Multiply with numpy, whose BLAS thread limit is global. That of torch applies only to the thread that set it."""
    left, right, out = chunk
    np.matmul(left, right, out=out)


def _build_parallel_matmul(left: Tensor, right: Tensor, out: Tensor, chunk_count: int) -> KernelCall:
    """Return a call that computes a matrix product, or a batch of them, in `chunk_count` chunks of the first axis."""
    right_chunks = right.tensor_split(chunk_count) if right.ndim == 3 else [right] * chunk_count
    chunks = zip(left.tensor_split(chunk_count), right_chunks, out.tensor_split(chunk_count), strict=True)
    return partial(parallel_map, _multiply_chunk, [tuple(tensor.numpy() for tensor in chunk) for chunk in chunks])


def _build_numpy_call(name: str, args: list[Any], out: Tensor) -> KernelCall | None:
    """Return `index_select` or `pow` on float32 arrays. With a cold cache, numpy starts sooner than torch."""
    if not (isinstance(args[0], Tensor) and args[0].dtype == out.dtype == torch.float32 and out.ndim):
        return None
    arrays = [value.numpy() if isinstance(value, Tensor) else value for value in args]
    if name == "pow":
        return partial(np.errstate(all="ignore")(np.power), *arrays, out=out.numpy())
    return partial(arrays[0].take, np.atleast_1d(arrays[2]), arrays[1], out.numpy())


def count_matmul_chunks(name: str, args: Any, out: Tensor) -> int:
    """Return the number of chunks into which the operation `name` is divided; 0 unless it is a large matrix product."""
    if name not in ("mm", "bmm") or out.dtype != torch.float32:
        return 0
    return int(min(out.numel() * args[0].shape[-1] // _CHUNK_MULTIPLY_ADDS, len(out), _MAX_CHUNK_COUNT))


def build_torch_call(op: Any, args: Any, kwargs: dict[str, Any], results: list[Tensor]) -> KernelCall:
    """Return a call of `op(*args, **kwargs)` that writes its outputs to `results`, unless that list is empty."""
    name = get_aten_name(op)
    args, results = _alias_tensors([args, results])
    kwargs = {key: _alias_tensors(value) for key, value in kwargs.items()}
    if not results:
        return partial(op, *args, **kwargs)
    out = results[0]
    if chunk_count := count_matmul_chunks(name, args, out):
        return _build_parallel_matmul(args[0], args[1], out, chunk_count)
    if name in ("index_select", "pow") and (call := _build_numpy_call(name, args, out)) is not None:
        return call
    if name in _OPS_WITH_OUT and (name != "sum" or len(args) > 1):  # a sum over all axes takes no `out`
        return partial(getattr(torch, name), *args, **kwargs, out=out)
    return partial(_recompute_results, partial(op, *args, **kwargs), results)
