"""`dense` on Dask arrays, by blocks of rows."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from .._arrays.panels import Packed
from .._arrays.quantized import QuantizedArray
from .._call.call import Call, Description
from .._errors import UnsupportedError
from .._frontends import dask
from .._frontends.containers import plain
from .weights import pack


def _on_block(dense: Callable[..., Any], options: dict[str, Any], x: Any, shared: Any, residual: Any = None) -> Any:
    return dense(x, *shared, residual=residual, **options)


def dense_on_dask(dense: Callable[..., Any], call: Call, described: Description) -> Any:
    da, (x, weights, bias, activation, residual) = sys.modules["dask.array"], call.operands
    if call.out is not None:
        raise UnsupportedError("a Dask array gives a lazy result, so out= cannot be used: use dask.array.store")
    if dask.takes(type(weights)) or isinstance(x, QuantizedArray) or isinstance(residual, QuantizedArray):
        raise UnsupportedError("dense takes no Dask weights, nor a QuantizedArray beside a Dask array: convert them")
    weights = weights if isinstance(weights, Packed) else pack(weights)
    shared = sys.modules["dask"].delayed((weights, bias))  # one entry of the graph, which every block refers to
    x, (shape,), dtype = da.asarray(x), described.shapes, plain(described.dtypes[0])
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
