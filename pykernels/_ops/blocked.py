"""The softmax family on blocked memory. The channel axis becomes two, blocks and lanes, and masks hide the padding."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._arrays.blocked import BlockedArray, to_blocked
from .._arrays.quantized import QuantizedArray
from .._errors import UnsupportedError
from .arguments import axes_of, causal_limits, check_mask, shaped, triangle
from .operation import Operation
from .protocols import Probe, phantom


def _axes(x: BlockedArray, axis: Any) -> tuple[int, ...]:
    axes = axes_of(axis, x.ndim)
    return (*axes, x.ndim) if x.axis in axes else axes


def _valid(x: BlockedArray) -> np.ndarray | None:
    """False in padding lanes, if there are any."""
    if x.channels % x.block == 0:
        return None
    return _like(x, np.ones((x.channels,) + (1,) * (x.ndim - 1 - x.axis), bool), per_channel=True)


def _like(x: BlockedArray, values: Any, probing: bool = False, per_channel: bool = False) -> Any:
    """An operand that broadcasts against x's logical shape, as one that broadcasts against its memory."""
    if values is None or type(values) is float:
        return values
    if isinstance(values, BlockedArray):
        _require_alike(x, values, "mask")
        return values.data
    values = shaped(values)
    check_mask(values, x)
    shape = (1,) * (x.ndim - values.ndim) + values.shape
    if shape[x.axis] == 1 and not per_channel:
        return values.reshape((*shape, 1))
    before, after, blocks = shape[: x.axis], shape[x.axis + 1 :], x.data.shape[x.axis]
    if isinstance(values, QuantizedArray) and values.dtype.axis is not None:
        raise UnsupportedError("the mask of a blocked array cannot be quantized per channel: pass dequantize(mask)")
    if x.channels % x.block == 0:  # a view will do
        order = [d for d in range(x.ndim + 1) if d != x.axis + 1] + [x.axis + 1]
        return values.reshape((*before, blocks, x.block, *after)).transpose(order)
    if probing:  # there may be no values to copy
        return phantom((*before, blocks, *after, x.block), values.dtype)
    return to_blocked(values.reshape(shape), x.block, x.axis).data


def _require_alike(x: Any, other: Any, name: str) -> None:
    if not (isinstance(x, BlockedArray) and isinstance(other, BlockedArray)):
        raise UnsupportedError(f"{name} must be a BlockedArray if and only if the other operand is: use to_blocked")
    if (x.shape, x.axis, x.block) != (other.shape, other.axis, other.block):
        raise ValueError(f"{name} is {other}, but must have the shape, block and axis of {x}")


def _run(operation: Operation, x: BlockedArray, operands: tuple[Any, ...], axis: Any, out: Any, dtype: Any) -> Any:
    given = out.out if isinstance(out, Probe) else out
    if given is not None:
        _require_alike(x, given, "out")
    memory = None if given is None else given.data
    if getattr(dtype, "axis", None) is not None:
        raise UnsupportedError("a blocked result cannot be quantized per channel; use one scale")
    if isinstance(out, Probe):
        return x.shape, *operation(operands, Probe(memory), dtype, _axes(x, axis))[1:]
    result = operation(operands, memory, dtype, _axes(x, axis))
    return BlockedArray(result, x.channels, x.axis) if out is None else out


def forward(
    operation: Operation, x: BlockedArray, axis: Any, scale: Any, any_scale: Any, mask: Any, causal: bool, out: Any,
    dtype: Any,
) -> Any:  # fmt: skip
    if causal:
        causal_limits(axis, x.shape)  # refuses too few axes
    valid, kept = _valid(x), triangle(*x.shape[-2:]) if causal else None
    in_block = valid if x.ndim in _axes(x, axis) else None
    lined_up = [_like(x, values, isinstance(out, Probe)) for values in (any_scale, mask, kept)]
    operands = (x.data, scale, *lined_up, None, in_block, valid)
    return _run(operation, x, operands, axis, out, dtype)


def backward(operation: Operation, grad: Any, y: Any, axis: Any, out: Any, dtype: Any) -> Any:
    _require_alike(grad, y, "y")
    return _run(operation, grad, (grad.data, y.data, _valid(grad)), axis, out, dtype)
