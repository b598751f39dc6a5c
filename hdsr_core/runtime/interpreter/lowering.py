"""Translation of torch's operations on float32 and bool tensors into the interpreter's instructions."""

import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hdsr_core.runtime.interpreter.instructions import FLOAT_BYTES, Instruction, View, merge_dimensions
from hdsr_core.runtime.interpreter.kernel import DIMENSION_COUNT

type Expression = View | float | list[Any]
"""A view, a number, or a list of the name of an elementwise instruction and the expressions of its inputs."""

_MAX_FLOAT = float(np.finfo(np.float32).max)

_MAX_SUM_LENGTH = 4096
"""The interpreter adds in sequence, so longer sums and products are left to torch, whose rounding errors grow less."""


MAX_ROW_PRODUCT_DEPTH = 64
"""Up to this depth, a product of a matrix of rows runs row by row. Longer sums need several rows to hide latency."""


class UnsupportedOperationError(Exception):
    """The interpreter has no instructions for an operation with these arguments."""


def _scale_expression(x: Expression, factor: float) -> Expression:
    return x if factor == 1 else ["mul", x, factor]


def _add_expressions(x: Expression, y: Expression, alpha: float = 1) -> Expression:
    return ["add", x, y] if alpha == 1 else ["multiply_add", y, alpha, x]


def _clamp_expression(x: Expression, min: Expression | None = None, max: Expression | None = None) -> Expression:
    x = x if min is None else ["maximum", x, min]
    return x if max is None else ["minimum", x, max]


def _replace_nonfinite(
    x: Expression, nan: float | None = None, posinf: float | None = None, neginf: float | None = None
) -> Expression:
    result = ["where", ["eq", x, x], _clamp_expression(x, -_MAX_FLOAT, _MAX_FLOAT), nan or 0]
    for infinity, value in ((math.inf, posinf), (-math.inf, neginf)):
        result = result if value is None else ["where", ["eq", x, infinity], value, result]
    return result


def _raise_to_power(x: Expression, exponent: Expression) -> Expression:
    if exponent not in (1, 2):
        raise UnsupportedOperationError
    return x if exponent == 1 else ["mul", x, x]


_EXPRESSIONS: dict[str, Callable[..., Expression]] = {
    **{name: lambda x, name=name, /: [name, x] for name in ("abs", "sqrt", "exp", "sigmoid", "tanh")},
    **{
        name: lambda x, y, name=name, /: [name, x, y]
        for name in ("mul", "div", "maximum", "minimum", "lt", "le", "eq", "sigmoid_backward", "tanh_backward")
    },
    **dict.fromkeys(("clone", "_to_copy"), lambda x, **_: x),
    **dict.fromkeys(("zeros", "zeros_like", "new_zeros", "zero"), lambda *_, **__: 0),
    **dict.fromkeys(("ones", "ones_like", "new_ones"), lambda *_, **__: 1),
    **dict.fromkeys(("full", "full_like", "fill", "copy"), lambda _, value, *__, **___: value),
    **dict.fromkeys(("logical_not", "bitwise_not"), lambda x: ["eq", x, 0]),
    **dict.fromkeys(("logical_and", "bitwise_and"), lambda x, y: ["where", x, ["where", y, 1, 0], 0]),
    **dict.fromkeys(("logical_or", "bitwise_or"), lambda x, y: ["where", x, 1, ["where", y, 1, 0]]),
    "scalar_tensor": lambda value, **_: value,
    "add": _add_expressions,
    "sub": lambda x, y, alpha=1: ["sub", x, _scale_expression(y, alpha)],
    "rsub": lambda x, y, alpha=1: ["sub", y, _scale_expression(x, alpha)],
    "neg": lambda x: ["mul", x, -1],
    "reciprocal": lambda x: ["div", 1, x],
    "addcmul": lambda x, y, z, value=1: ["multiply_add", _scale_expression(y, value), z, x],
    "pow": _raise_to_power,
    "gt": lambda x, y: ["lt", y, x],
    "ge": lambda x, y: ["le", y, x],
    "ne": lambda x, y: ["eq", ["eq", x, y], 0],
    "isnan": lambda x: ["eq", ["eq", x, x], 0],
    "where": lambda mask, x, y: ["where", mask, x, y],
    "masked_fill": lambda x, mask, value: ["where", mask, value, x],
    "clamp": _clamp_expression,
    "clamp_min": lambda x, bound: ["maximum", x, bound],
    "clamp_max": lambda x, bound: ["minimum", x, bound],
    "relu": lambda x: ["maximum", x, 0],
    "threshold_backward": lambda grad, x, threshold: ["where", ["le", x, threshold], 0, grad],
    "nan_to_num": _replace_nonfinite,
}
"""For each elementwise operation, a function of its arguments that returns the expression of its result."""


class _Lowering:
    """Collects the instructions of one operation. Each `lower_` method takes its result, and then its arguments."""

    def __init__(self, tensor_count: int, row_count: int) -> None:
        self.instructions: list[Instruction] = []
        self.temporary_sizes: list[int] = []
        self._tensor_count = tensor_count
        self._row_count = row_count

    def _allocate(self, shape: tuple[int, ...]) -> View:
        strides = tuple(FLOAT_BYTES * math.prod(shape[dimension + 1 :]) for dimension in range(len(shape)))
        self.temporary_sizes.append(FLOAT_BYTES * math.prod(shape))
        return View(self._tensor_count + len(self.temporary_sizes) - 1, 0, shape, strides)

    def _emit(self, name: str, *views: View, is_reusable: bool = False) -> None:
        if len(views[0].shape) > DIMENSION_COUNT:
            raise UnsupportedOperationError
        self.instructions.append(Instruction(name, views, is_reusable))

    def _prepare_input(self, view: View) -> View:
        """Return `view`, or a float32 copy if it is bool or its last stride is neither one element nor 0."""
        if not view.is_bool and view.strides[-1] in (0, FLOAT_BYTES):
            return view
        shape = tuple(size if stride else 1 for size, stride in zip(view.shape, view.strides, strict=True))
        copy = self._allocate(shape)
        dimensions = copy.sort_dimensions()
        views = (copy.select_dimensions(dimensions), view._replace(shape=shape).select_dimensions(dimensions))
        self._emit("copy_from_bool" if view.is_bool else "copy_strided", *views, is_reusable=True)
        return copy.expand(view.shape)

    def assign(self, out: View, expression: Expression) -> None:
        """Emit the instructions that write `expression`, broadcast, to `out`."""
        if not math.prod(out.shape):
            return
        dimensions: Sequence[int | None] = [*out.sort_dimensions()] or [None]
        target = out.select_dimensions(dimensions)

        def align_view(operand: View | float) -> View:
            return _to_view(operand).expand(out.shape).select_dimensions(dimensions)

        def evaluate(node: Expression, result: View | None = None) -> View:
            if not isinstance(node, list):
                return self._prepare_input(align_view(node))
            inputs = list(map(evaluate, node[1:]))
            result = result or self._allocate(target.shape)
            self._emit(node[0], result, *inputs)
            return result

        is_dense = not out.is_bool and target.strides[-1] in (0, FLOAT_BYTES)
        is_float_view = isinstance(expression, View) and not expression.is_bool
        if is_dense and isinstance(expression, list):
            evaluate(expression, target)
            return
        source = align_view(expression) if is_float_view else evaluate(expression)  # type: ignore[arg-type]
        is_vectorised = is_dense and source.strides[-1] in (0, FLOAT_BYTES)
        self._emit("copy_to_bool" if out.is_bool else "copy" if is_vectorised else "copy_strided", target, source)

    def lower_cat(self, out: View, tensors: Sequence[View], dim: int = 0) -> None:
        start = 0
        for tensor in tensors:
            if math.prod(tensor.shape):
                self.assign(out.slice_dimension(dim, start, start + tensor.shape[dim]), tensor)
                start += tensor.shape[dim]

    def lower_stack(self, out: View, tensors: Sequence[View], dim: int = 0) -> None:
        for index, tensor in enumerate(tensors):
            self.assign(_select_index(out, dim, index), tensor)

    def lower_repeat(self, out: View, x: View, repeats: Sequence[int]) -> None:
        """Emit a copy into `out` with each dimension split in two: the repeat, and the index into `x`."""
        x = x.expand((1,) * (len(repeats) - len(x.shape)) + x.shape)
        shape = tuple(size for pair in zip(repeats, x.shape, strict=True) for size in pair)
        strides = tuple(
            each for size, stride in zip(x.shape, out.strides, strict=True) for each in (size * stride, stride)
        )
        source = x.select_dimensions([each for dimension in range(len(repeats)) for each in (None, dimension)])
        self.assign(out._replace(shape=shape, strides=strides), source)

    def lower_constant_pad_nd(self, out: View, x: View, pad: Sequence[int], value: float = 0) -> None:
        if max(pad, default=0) > 0:
            self.assign(out, value)
        for dimension, (before, after) in enumerate(zip(pad[::2], pad[1::2], strict=True), 1):
            out = out.slice_dimension(-dimension, max(before, 0), -max(after, 0) or None)
            x = x.slice_dimension(-dimension, max(-before, 0), min(after, 0) or None)
        self.assign(out, x)

    def lower_slice_backward(self, out: View, grad: View, _: Any, dim: int, start: int, end: int, step: int) -> None:
        self.assign(out, 0)
        self.assign(out.slice_dimension(dim, start, end, step), grad)

    def lower_select_backward(self, out: View, grad: View, _: Any, dim: int, index: int) -> None:
        self.assign(out, 0)
        self.assign(_select_index(out, dim, index), grad)

    def lower_baddbmm(self, out: View, bias: View | float, left: View, right: View) -> None:
        if not math.prod(out.shape) * left.shape[-1]:
            self.assign(out, bias)
            return
        is_dense = out.shape[-1] == 1 or out.strides[-1] == FLOAT_BYTES
        if not is_dense or left.is_bool or out.is_bool or left.shape[-1] > _MAX_SUM_LENGTH:
            raise UnsupportedOperationError
        if right.shape[-1] > 1 and not right.strides[-1]:
            raise UnsupportedOperationError
        bias = self._prepare_input(_to_view(bias).expand(out.shape))
        right = self._prepare_input(right.expand(right.shape))
        if out.shape[:-1] == (self._row_count,) and left.shape[1] <= MAX_ROW_PRODUCT_DEPTH:
            out, left, bias = (view.select_dimensions([0, None, 1]) for view in (out, left, bias))
            right = right.expand((self._row_count, *right.shape))
        self._emit("matmul", out, left, right, bias)

    def lower_bmm(self, out: View, left: View, right: View) -> None:
        self.lower_baddbmm(out, 0, left, right)

    lower_addmm = lower_baddbmm
    lower_mm = lower_bmm

    def lower_dot(self, out: View, x: View, y: View) -> None:
        self.lower_bmm(out.expand((1, 1)), x.select_dimensions([None, 0]), y.select_dimensions([0, None]))

    def lower_sum(self, out: View, x: View, dim: Sequence[int] | None = None, keepdim: bool = False) -> None:
        """Emit the product of a row of ones and a matrix, whose rows are the summed dimensions of `x`."""
        summed = {dimension % max(len(x.shape), 1) for dimension in dim or range(len(x.shape))}
        kept = [dimension for dimension in range(len(x.shape)) if dimension not in summed]
        out = out.select_dimensions(kept) if keepdim else out
        terms = merge_dimensions([x.select_dimensions([each for each in x.sort_dimensions() if each in summed])])[0]
        if len(terms.shape) != 1 or not math.prod(x.shape):
            raise UnsupportedOperationError
        x = x.select_dimensions(kept)
        x = x._replace(shape=x.shape + terms.shape, strides=x.strides + terms.strides)
        batch = out.sort_dimensions()
        is_vectorised = bool(batch) and out.strides[batch[-1]] == x.strides[batch[-1]] == FLOAT_BYTES
        column = batch.pop() if is_vectorised else None
        matrix = x.select_dimensions([*batch, -1, column])
        ones = _to_view(1).expand((*matrix.shape[:-2], 1, *terms.shape))
        self.lower_bmm(out.select_dimensions([*batch, None, column]), ones, matrix)


def _to_view(operand: View | float) -> View:
    if isinstance(operand, View):
        return operand
    with np.errstate(over="ignore"):
        return View(np.float32(operand).tobytes(), 0, (), ())


def _select_index(view: View, dimension: int, index: int) -> View:
    dimension %= len(view.shape)
    others = [each for each in range(len(view.shape)) if each != dimension]
    return view.slice_dimension(dimension, index, index + 1 or None).select_dimensions(others)


def _call_if_bindable(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Return the result of the call. Arguments that `function` lacks mark an overload that it does not implement."""
    try:
        inspect.signature(function).bind(*args, **kwargs)
    except TypeError as error:
        raise UnsupportedOperationError from error
    return function(*args, **kwargs)


def lower_operation(
    name: str, out: View, args: Sequence[Any], kwargs: dict[str, Any], tensor_count: int, row_count: int
) -> tuple[list[Instruction], list[int]]:
    """Return the instructions of torch's operation `name`, and the sizes of their temporaries in bytes.

    Args:
        out: The operation's result.
        args: Its arguments, with a `View` for each tensor; and `kwargs` likewise, without `out`.
        tensor_count: The number of sources that those views use. The temporaries' sources follow.
        row_count: The size of the dimension that threads divide.

    Raises:
        UnsupportedOperationError: If the interpreter cannot compute it.
    """
    lowering = _Lowering(tensor_count, row_count)
    if (build_expression := _EXPRESSIONS.get(name.removesuffix("_"))) is not None:
        lowering.assign(out, _call_if_bindable(build_expression, *args, **kwargs))
    elif (method := getattr(lowering, f"lower_{name}", None)) is not None:
        _call_if_bindable(method, out, *args, **kwargs)
    else:
        raise UnsupportedOperationError
    return lowering.instructions, lowering.temporary_sizes
