"""Dask arrays. The result is lazy: a call on each block, with the shape and type that resolving gives."""

from __future__ import annotations

import math
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._arrays.foreign import as_array, is_subclass
from .._arrays.quantized import QuantizedArray
from .._arrays.spec import Spec
from .._call.call import Call, Description
from .._errors import UnsupportedError
from .containers import dropped_axes, places_of, plain, reduced_axes, taking


def takes(kind: type) -> bool:
    return is_subclass(kind, "dask.array", "Array")


def describe(call: Call) -> Description:
    return call.replace(operands=[Spec._like(x) if takes(type(x)) else x for x in call.operands]).describe()


def _whole_lines(array: Any, axes: Sequence[int], reduced: Sequence[int]) -> Any:
    """`array`, whose axes are `axes` of the result, with one chunk along those that are reduced."""
    if all(array.numblocks[own] == 1 for own, d in enumerate(axes) if d in reduced):
        return array
    chunks = {own: -1 if d in reduced else "auto" for own, d in enumerate(axes)}
    size = array.dtype.itemsize * math.prod(array.chunksize)  # chunks grow no larger than they must
    if math.isnan(size):
        raise ValueError("an operation along an axis needs known chunk sizes: call x.compute_chunk_sizes() first")
    return array.rechunk(chunks, block_size_limit=max(size, 1))


def run(call: Call) -> Any:
    da = sys.modules["dask.array"]
    if call.out is not None:
        raise UnsupportedError("a Dask array gives a lazy result, so out= cannot be used: use dask.array.store")
    if any(isinstance(operand, QuantizedArray) for operand in call.operands):
        raise UnsupportedError("a QuantizedArray cannot be combined with a Dask array: dequantize it first")
    operands = [x if x is None or type(x) in (int, float) or takes(type(x)) else as_array(x) for x in call.operands]
    on_block = call.replace(operands=operands, keepdims=True).placed()
    (shape,), (dtype,), *_ = describe(on_block)
    places, dropped = places_of(on_block, lambda x: takes(type(x)) or np.ndim(x) > 0), dropped_axes(on_block)
    indexed = []
    for array in (da.asarray(on_block.operands[i]) for i in places):
        axes = tuple(range(len(shape) - array.ndim, len(shape)))
        indexed += [_whole_lines(array, axes, reduced_axes(on_block)), axes]
    result = da.blockwise(
        taking(on_block, places), tuple(range(len(shape))), *indexed, token=call.operation.name,
        adjust_chunks=dict.fromkeys(dropped, 1), meta=np.empty((0,) * len(shape), plain(dtype)),
    )  # fmt: skip
    return result if call.keepdims else result.squeeze(dropped)
