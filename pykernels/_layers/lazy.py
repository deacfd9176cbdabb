"""The layers on Dask arrays, by blocks of their leading axes."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from .._arrays.foreign import as_array
from .._arrays.panels import Packed
from .._arrays.quantized import QuantizedArray
from .._arrays.spec import Spec
from .._call.call import Call, Description
from .._errors import UnsupportedError
from .._frontends import dask
from .._frontends.containers import plain
from .._frontends.plan import Plan
from .weights import pack


def _refuse_out_and_quantized(call: Call, *operands: object) -> None:
    if call.out is not None:
        raise UnsupportedError("a Dask array gives a lazy result, so out= cannot be used: use dask.array.store")
    if any(isinstance(operand, QuantizedArray) for operand in operands):
        raise UnsupportedError("a QuantizedArray cannot be combined with a Dask array: dequantize it first")


def _on_block(dense: Callable[..., Any], options: dict[str, Any], x: Any, shared: Any, residual: Any = None) -> Any:
    return dense(x, *shared, residual=residual, **options)


def dense_on_dask(dense: Callable[..., Any], call: Call, described: Description) -> Any:
    da, (x, weights, bias, activation, residual) = sys.modules["dask.array"], call.operands
    _refuse_out_and_quantized(call, x, residual)
    if dask.takes(type(weights)):
        raise UnsupportedError("dense takes no Dask weights: compute them, and pack them once")
    weights = weights if isinstance(weights, Packed) else pack(weights)
    shared = sys.modules["dask"].delayed((weights, bias), pure=True)  # one entry of the graph, for all blocks
    x, (shape,), dtype = da.asarray(x), described.shapes, plain(described.dtypes[0])
    try:
        Plan(dense, Spec((1,) * (x.ndim - 1) + x.shape[-1:], x.dtype), weights, activation=activation)
    except ValueError:
        raise UnsupportedError(
            "with a Dask x, an activation cannot capture arrays that vary by row: apply it to the layer's result"
        ) from None
    rows, others = tuple(range(x.ndim - 1)), []
    outputs, inputs = x.ndim - 1, x.ndim
    if residual is not None:
        residual = da.asarray(residual)
        residual = da.broadcast_to(residual, (*residual.shape[:-1], shape[-1])).rechunk({-1: -1})
        others = [residual, (*rows[x.ndim - residual.ndim :], outputs)]
    options = {"activation": activation, "dtype": dtype, **vars(call.operation)["settings"]}
    return da.blockwise(
        partial(_on_block, dense, options), (*rows, outputs), x.rechunk({-1: -1}), (*rows, inputs), shared, None,
        *others, new_axes={outputs: shape[-1]}, concatenate=True, token="dense", meta=np.empty((0,) * x.ndim, dtype),
    )  # fmt: skip


def _by_name(function: Callable[..., Any], names: list[str], *blocks: np.ndarray) -> Any:
    return function(**dict(zip(names, blocks, strict=True)))


def _by_leading_axes(
    layer: Callable[..., Any], call: Call, given: list[Any], described: Description, whole: int
) -> Any:
    """Each block has all of the last `whole` axes."""
    _refuse_out_and_quantized(call, *given)
    da, (shape,), dtype = sys.modules["dask.array"], described.shapes, plain(described.dtypes[0])
    leading, options, indexed = tuple(map(str, range(len(shape) - whole))), dict(vars(call.operation)["settings"]), {}
    for argument, operand in zip(call.operation.operands, given, strict=True):
        if not np.ndim(operand) and not dask.takes(type(operand)):
            options[argument.name] = operand
            continue
        array = operand if dask.takes(type(operand)) else da.asarray(as_array(operand))
        own = range(max(array.ndim - whole, 0), array.ndim)
        if any(math.isnan(array.shape[d]) for d in own):
            raise ValueError(f"{argument.name} needs known chunk sizes: call compute_chunk_sizes() first")
        axes = (*leading[len(leading) - own.start :], *(f"{argument.name}{d}" for d in own))
        indexed[argument.name] = array.rechunk(dict.fromkeys(own, -1)), axes
    last = {str(d): shape[d] for d in range(len(leading), len(shape))}
    return da.blockwise(
        partial(_by_name, partial(layer, dtype=dtype, **options), list(indexed)), (*leading, *last),
        *(part for pair in indexed.values() for part in pair), new_axes=last, concatenate=True,
        token=call.operation.name, meta=np.empty((0,) * len(shape), dtype),
    )  # fmt: skip


def attention_on_dask(attention: Callable[..., Any], call: Call, described: Description) -> Any:
    (q, k, v, scale, mask), (shape,) = call.operands, described.shapes
    if any(n not in (1, m) for n, m in zip(np.shape(scale)[::-1], (1, *shape[-2::-1]), strict=False)):
        scale = np.expand_dims(scale, -1)
    shares_heads = len(shape) > 2 and np.shape(k)[-3:-2] != shape[-3:-2]
    return _by_leading_axes(attention, call, [q, k, v, scale, mask], described, 2 + shares_heads)


def rope_on_dask(rope: Callable[..., Any], call: Call, described: Description) -> Any:
    return _by_leading_axes(rope, call, list(call.operands), described, 1)
