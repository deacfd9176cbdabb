"""Conversions between types, plain and quantized."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from .._arrays.foreign import as_array
from .._arrays.quantized import QuantizedArray, QuantType, per_channel, storage_dtype
from .._arrays.types import NAMES, RANGES, refuse_dtype
from .._errors import UnsupportedError
from .operation import operation
from .protocols import Probe, Symbol

_CAST, _QUANTIZE, _DEQUANTIZE = map(operation, ("cast", "quantize", "dequantize"))


def _type_of_result(dtype: Any, out: Any) -> Any:
    out = out.out if isinstance(out, Probe) else out
    if dtype is not None or out is None:
        return dtype
    return out.dtype if hasattr(out, "dtype") else as_array(out, True).dtype


def cast(x: Any, dtype: Any = None, *, out: Any = None) -> Any:
    """`x` as another plain type. To an integer type it rounds ties to even and saturates, and NaN gives 0."""
    asked = _type_of_result(dtype, out)
    if asked is None or isinstance(asked, QuantType):
        raise UnsupportedError(f"cast needs a plain dtype, not {asked}; for a QuantType, call quantize")
    return _CAST((x,), out, dtype)


def quantize(x: Any, dtype: QuantType | None = None, *, out: Any = None) -> Any:
    """`round(x / scale) + zero_point`, ties to even and saturated, as ONNX's QuantizeLinear."""
    if not isinstance(asked := _type_of_result(dtype, out), QuantType):
        raise UnsupportedError(
            f"quantize needs a QuantType, not {asked}; calibrate makes one, and cast gives plain types"
        )
    return _QUANTIZE((x,), out, dtype)


def dequantize(q: Any, dtype: Any = None, *, out: Any = None) -> Any:
    """The real values of a `QuantizedArray`: as float32, unless `dtype` or `out` says otherwise."""
    if not isinstance(q, QuantizedArray | Symbol):
        raise UnsupportedError(
            f"dequantize takes a QuantizedArray, not {type(q).__name__}: wrap the stored integers in one"
        )
    if isinstance(_type_of_result(dtype, out), QuantType):
        raise UnsupportedError("dequantize gives plain types; to requantize, call quantize")
    return _DEQUANTIZE((q,), out, dtype)


def _extremes(x: Any, axis: int | None) -> tuple[np.ndarray, np.ndarray]:
    """The least and the largest real value, zero included, overall or for each channel."""
    quant = x.dtype if isinstance(x, QuantizedArray) else None
    array = x.data if quant else as_array(x)
    if array.dtype.name not in NAMES:
        raise refuse_dtype(array.dtype)
    kept = [None if axis is None else normalize_axis_index(axis, array.ndim)]
    others = tuple(d for d in range(array.ndim) if d not in kept)
    if quant and array.size:
        inner = tuple(d for d in others if quant.axis is None or d != quant.axis % array.ndim)
        ends = np.stack([array.min(inner, keepdims=True), array.max(inner, keepdims=True)]).astype(np.float64)
        zero, scale = (per_channel(part, quant, array.ndim) for part in (quant.zero_point, quant.scale))
        array, others = (ends - zero) * scale, (0, *(d + 1 for d in others))
    with np.errstate(invalid="ignore"):
        return array.min(others, initial=0).astype(np.float64), array.max(others, initial=0).astype(np.float64)


def calibrate(x: Any, storage: Any, symmetric: bool = False, axis: int | None = None) -> QuantType:
    """The `QuantType` that covers x's minimum, maximum and zero; with `axis`, those of each channel.

    `symmetric` puts zero in the middle of the storage's range. Where all is zero, the scale is 1.
    """
    least, most = RANGES[storage_dtype(storage).name]
    low, high = _extremes(x, axis)
    if not np.all(np.isfinite(low) & np.isfinite(high)):
        raise ValueError("calibrate needs finite values, but x has NaN or inf: clip or replace them first")
    middle = (least + most + 1) // 2
    with np.errstate(all="ignore"):
        exact = np.maximum(-low, high) / (most - middle) if symmetric else (high - low) / (most - least)
        scale = exact.astype(np.float32)
        # Rounded down, the scale would leave the ends uncovered: by many steps of an int32.
        scale = np.where(exact == 0, 1, np.where(scale < exact, np.nextafter(scale, np.float32(np.inf)), scale))
    if not np.all(np.isfinite(scale)):
        raise ValueError(
            f"x spans {np.min(low)} to {np.max(high)}, which needs a scale beyond float32: clip or rescale it first"
        )
    zero = np.full_like(low, middle) if symmetric else np.clip(np.rint(least - low / scale), least, most)
    return QuantType(storage, scale, zero, axis)
