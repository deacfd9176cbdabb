"""`top_k`."""

from __future__ import annotations

import operator
import sys
from functools import partial
from typing import Any, SupportsIndex

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from .._arrays.foreign import borrow
from .._arrays.quantized import QuantizedArray
from .._errors import UnsupportedError
from .._frontends import dask
from .._ops.registry import FUNCTIONS
from .operands import refuse_unfit
from .selection import select


def _whole(name: str, value: SupportsIndex) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise UnsupportedError(f"{name} must be one whole number, not {value!r}") from None


def _on_dask(x: Any, k: int, axis: int) -> tuple[Any, Any]:
    da = sys.modules["dask.array"]
    empty = top_k(np.empty((0,) * x.ndim, x.dtype), 0)
    lines = da.moveaxis(x, axis, -1).rechunk({-1: -1})
    found = da.apply_gufunc(partial(top_k, k=k), "(n)->(k),(k)", lines, meta=empty, output_sizes={"k": k})
    return da.moveaxis(found[0], -1, axis), da.moveaxis(found[1], -1, axis)


def top_k(x: Any, k: SupportsIndex, axis: SupportsIndex = -1) -> tuple[Any, Any]:
    """The k largest entries along an axis, largest first. Ties go to the lower index, and NaN counts as largest.

    Parameters
    ----------
    x : an array, plain or quantized.
    k : how many, from 0 to the length of the axis.
    axis : the axis of the lines.

    Returns
    -------
    `(values, indices)`, of x's shape with k entries along the axis. The values have x's type, or float32 for a
    quantized x.

    Examples
    --------
    >>> pk.top_k(np.float32([1, 5, 3, 5]), 3)
    (array([5., 5., 3.], dtype=float32), array([1, 3, 2]))
    """
    is_lazy = False
    if type(x) is not np.ndarray and not isinstance(x, QuantizedArray):
        refuse_unfit(x, "top_k", "call it outside")
        is_lazy = dask.takes(type(x))
        x = x if is_lazy else borrow(x)
    k, axis = _whole("k", k), _whole("axis", axis)
    if not -x.ndim <= axis < x.ndim:
        raise np.exceptions.AxisError(axis, x.ndim)
    axis %= x.ndim
    if k < 0 or k > x.shape[axis]:
        raise ValueError(f"k is {k}, but must be from 0 to {x.shape[axis]}, the length of axis {axis} of {x.shape}")
    if is_lazy:
        return _on_dask(x, k, axis)
    if isinstance(x, QuantizedArray):
        if x.dtype.axis is not None and normalize_axis_index(x.dtype.axis, x.ndim) == axis:
            return top_k(FUNCTIONS["dequantize"](x), k, axis)
        steps, indices = top_k(x.data, k, axis)  # a line has one scale, so its steps are in its values' order
        return FUNCTIONS["dequantize"](QuantizedArray(steps, x.dtype)), indices
    shape = (*x.shape[:axis], k, *x.shape[axis + 1 :])
    values, indices = np.empty_like(x, shape=shape), np.empty_like(x, np.intp, shape=shape)
    select(x, values, indices, axis)
    return values if x.dtype.isnative else values.astype(x.dtype.newbyteorder()), indices
