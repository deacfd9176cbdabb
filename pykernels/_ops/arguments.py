"""Options as the operands that recipes take: parameters, per-row scales, causal masks, weights and biases."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from .._arrays.quantized import QuantizedArray
from .._errors import UnsupportedError
from .containers import bare, is_container
from .operation import as_operand
from .protocols import Symbol

Shape = tuple[int, ...]
# Rows of these lengths are run whole and untransposed, so a kernel can stop at each row's limit.
LIMITED_ROWS = range(32, 2**18 + 1)


def as_parameter(value: Any, name: str, infinite: bool = False) -> Any:
    if isinstance(value, Symbol):
        return value
    array = np.asarray(value)
    if array.ndim or array.dtype.kind not in "biuf" and array.dtype.name != "bfloat16":
        raise ValueError(f"{name} must be one real number, not {value!r}")
    number = float(array)
    if math.isnan(number) or math.isinf(number) and not infinite:
        raise ValueError(f"{name} must be {'a' if infinite else 'a finite'} number, not {number}")
    return int(array) if infinite and array.dtype.kind in "iu" else number


def as_bound(value: Any, name: str) -> Any:
    """A bound of `clip`. Integers stay exact."""
    if type(value) is int or isinstance(value, Symbol):
        return value
    if isinstance(value, QuantizedArray) or np.ndim(value):
        return value
    return as_parameter(value, name, infinite=True)


def shaped(x: Any) -> Any:
    """`x` as something that has a shape, or as a symbol."""
    if isinstance(x, Symbol) or is_container(x):
        return x
    if x is None:
        raise UnsupportedError("pykernels takes arrays and numbers, not None")
    return np.asarray(x) if type(x) in (int, float) else as_operand(x)


def derive(function: Callable[..., Any], x: Any, *arrays: Any) -> Any:
    """`function(x.shape, *arrays)`: now, or in a fused function at each call."""
    for value in (x, *arrays):
        if isinstance(value, Symbol):
            return value.derive(function, x, *arrays)
    return function(tuple(x.shape), *arrays)


def axes_of(axis: Any, ndim: int) -> tuple[int, ...]:
    return tuple(range(ndim)) if axis is None or not ndim and axis in (0, -1) else normalize_axis_tuple(axis, ndim)


def row_scales(axis: Any, shape: Shape, scale: Any) -> Any:
    """One value a row: an array that broadcasts with length 1 along the axes, or has x's shape without them."""
    scale = shaped(scale)
    if isinstance(scale, QuantizedArray):
        raise UnsupportedError("scale cannot be quantized: pass dequantize(scale)")
    axes = axes_of(axis, len(shape))
    if hasattr(scale, "dims"):  # xarray lines it up by name
        return scale
    scale = bare(scale)
    rows = tuple(1 if d in axes else n for d, n in enumerate(shape))
    if _broadcasts(scale.shape, rows):
        return scale
    if scale.shape == tuple(n for d, n in enumerate(shape) if d not in axes):
        return scale.reshape(rows)
    raise ValueError(
        f"scale has shape {scale.shape}, but needs one value a row: for x of shape {shape}, it must broadcast to {rows}"
    )


def _broadcasts(shape: Shape, to: Shape) -> bool:
    return len(shape) <= len(to) and all(n in (1, full) for n, full in zip(shape[::-1], to[::-1], strict=False))


def check_mask(mask: Any, x: Any) -> None:
    if any(isinstance(value, Symbol) or is_container(value) for value in (mask, x)):
        return
    if not _broadcasts(shape := shaped(mask).shape, x.shape):
        raise ValueError(f"mask has shape {shape}, which does not broadcast to the shape of x, {x.shape}")


def _takes_limits(axis: Any, shape: Shape) -> bool:
    if len(shape) < 2:
        raise ValueError(f"causal=True works over the last two axes, but x has shape {shape}")
    return axes_of(axis, len(shape)) == (len(shape) - 1,) and shape[-1] in LIMITED_ROWS and 1 < shape[-2] <= shape[-1]


def causal_limits(axis: Any, shape: Shape) -> np.ndarray | None:
    """How many entries each row keeps, where kernels can skip the rest."""
    return _limits(*shape[-2:]) if _takes_limits(axis, shape) else None


@lru_cache(maxsize=4)
def _limits(rows: int, columns: int) -> np.ndarray:
    return np.arange(columns - rows + 1, columns + 1, dtype=np.float32)[:, None]


def causal_mask(axis: Any, shape: Shape) -> np.ndarray | None:
    """The causal mask where `causal_limits` has none. It is a view on one value for each diagonal."""
    if _takes_limits(axis, shape) or shape[-2] <= 1 or not shape[-1]:
        return None
    return triangle(*shape[-2:])


def triangle(rows: int, columns: int) -> np.ndarray:
    diagonals = np.zeros(rows + columns, bool)
    diagonals[: columns + 1] = True
    return np.ndarray((rows, columns), bool, diagonals, rows, (-1, 1))


def along(axis: Any, name: str, shape: Shape, values: Any) -> Any:
    """`values`, which has the shape of these axes, shaped to broadcast against `shape`."""
    values, axes = shaped(bare(values)), axes_of(axis, len(shape))
    wanted = tuple(shape[d] for d in axes)
    if values.shape != wanted:
        raise ValueError(
            f"{name} has shape {values.shape}, but along axis {axis} of {shape} it must have shape {wanted}"
        )
    if len(axes) > 1:
        values = values.transpose(sorted(range(len(axes)), key=axes.__getitem__))
    first = min(axes, default=len(shape))
    return values.reshape([shape[d] if d in axes else 1 for d in range(first, len(shape))])


def bias_along(axis: int, shape: Shape, bias: Any) -> Any:
    return along(normalize_axis_index(axis, len(shape)), "bias", shape, bias)


def without_empty_lines(x: Any, axis: Any, mask: Any, causal: bool) -> tuple[Any, Any, bool]:
    """x, mask and causal for `logsumexp`, with each empty line as one entry that is dropped."""
    axes = axes_of(axis, x.ndim)
    if all(x.shape[d] for d in axes):
        return x, mask, causal
    if mask is not None:
        check_mask(mask, x)
    if causal:
        _takes_limits(axis, x.shape)  # refuses too few axes
    zero = np.zeros((), "float32" if isinstance(x, QuantizedArray) else x.dtype)
    return np.broadcast_to(zero, [1 if d in axes else n for d, n in enumerate(x.shape)]), np.False_, False
