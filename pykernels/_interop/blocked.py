"""Blocked arrays. The channel axis becomes two, blocks and lanes, and two masks hide the padding.

An operation takes them if it has `on_padded`: itself, with those masks as its last two operands.
"""

from typing import Any

import numpy as np

from .._arrays.blocked import BlockedArray, to_blocked
from .._arrays.foreign import borrow
from .._arrays.quantized import QuantizedArray
from .._arrays.spec import Spec
from .._call.call import Call, Description
from .._call.shapes import axes_of
from .._errors import UnsupportedError


def takes(kind: type) -> bool:
    return issubclass(kind, BlockedArray)


def _require_alike(x: object, other: object, name: str) -> None:
    if not (isinstance(x, BlockedArray) and isinstance(other, BlockedArray)):
        raise UnsupportedError(f"{name} must be a BlockedArray if and only if the other operand is: use to_blocked")
    if (x.shape, x.axis, x.block) != (other.shape, other.axis, other.block):
        raise ValueError(f"{name} is {other}, but must have the shape, block and axis of {x}")


def _like(x: BlockedArray, values: Any, per_channel: bool = False) -> Any:
    """An operand that broadcasts against x's logical shape, as one that broadcasts against its memory."""
    if isinstance(values, BlockedArray) or not getattr(values, "shape", ()):
        return values.data if isinstance(values, BlockedArray) else values
    shape = (1,) * (x.ndim - len(values.shape)) + values.shape
    before, after, blocks = shape[: x.axis], shape[x.axis + 1 :], x.data.shape[x.axis]
    if shape[x.axis] == 1 and not per_channel:
        return values._reshaped((*shape, 1)) if isinstance(values, Spec) else values.reshape((*shape, 1))
    if getattr(values.dtype, "axis", None) is not None:
        raise UnsupportedError("the mask of a blocked array cannot be quantized per channel: pass dequantize(mask)")
    if isinstance(values, Spec):
        return Spec((*before, blocks, *after, x.block), values.dtype)
    if x.channels % x.block == 0:  # a view will do
        order = [d for d in range(x.ndim + 1) if d != x.axis + 1] + [x.axis + 1]
        return values.reshape((*before, blocks, x.block, *after)).transpose(order)
    return to_blocked(values.reshape(shape), x.block, x.axis).data


def _on_memory(call: Call) -> Call:
    x, operation, operands = call.operands[0], getattr(call.operation, "on_padded", None), []
    for argument, operand in zip(call.operation.operands, call.operands, strict=True):
        if operation and (isinstance(operand, BlockedArray) or argument.typed):
            _require_alike(x, operand, argument.name)
        elif not (operand is None or isinstance(operand, int | float | QuantizedArray | Spec)):
            operand = borrow(operand)  # this refuses a BlockedArray
        operands += [operand] * (not argument.maker)
    if call.out is not None:
        _require_alike(x, call.out, "out")
    if getattr(call.dtype, "axis", None) is not None:
        raise UnsupportedError("a blocked result cannot be quantized per channel; use one scale")
    assert operation
    operands += [None] * (len(operation.operands) - len(operands))
    lined_up, axes = call.replace(operation=operation, operands=operands).lined_up(), axes_of(call.axis, x.ndim)
    valid = (
        _like(x, np.ones((x.channels,) + (1,) * (x.ndim - 1 - x.axis), bool), True) if x.channels % x.block else None
    )
    return lined_up.replace(
        operands=[*(_like(x, operand) for operand in lined_up.operands[:-2]), valid if x.axis in axes else None, valid],
        axis=(*axes, x.ndim) if x.axis in axes else axes,
        out=None if call.out is None else call.out.data,
    )


def describe(call: Call) -> Description:
    return _on_memory(call).describe()._replace(shapes=(call.operands[0].shape,))


def run(call: Call) -> BlockedArray:
    x, result = call.operands[0], _on_memory(call).run()
    return BlockedArray(result, x.channels, x.axis) if call.out is None else call.out
