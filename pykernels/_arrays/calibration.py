"""Choosing a `QuantType` for some values."""

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import ArrayLike, DTypeLike

from .foreign import borrow
from .quant_type import QuantType, storage_dtype
from .quantized import QuantizedArray
from .types import NAMES, RANGES, refuse_dtype


def _extremes(x: ArrayLike | QuantizedArray, axis: int | None) -> tuple[np.ndarray, np.ndarray]:
    """The least and the largest real value, zero included, overall or for each channel."""
    array, quant = (x.data, x.dtype) if isinstance(x, QuantizedArray) else (borrow(x), None)
    if array.dtype.name not in NAMES:
        raise refuse_dtype(array.dtype)
    kept = [None if axis is None else normalize_axis_index(axis, array.ndim)]
    others = tuple(d for d in range(array.ndim) if d not in kept)
    if quant and array.size:
        inner = tuple(d for d in others if quant.axis is None or d != quant.axis % array.ndim)
        ends = np.stack([array.min(inner, keepdims=True), array.max(inner, keepdims=True)]).astype(np.float64)
        quant._check_channels(array.shape)
        channels = [-1] + [1] * (0 if quant.axis is None else array.ndim - 1 - quant.axis % array.ndim)
        zero, scale = (np.reshape(part, channels) for part in (quant.zero_point, quant.scale))
        array, others = (ends - zero) * scale, (0, *(d + 1 for d in others))
    with np.errstate(invalid="ignore"):
        return array.min(others, initial=0).astype(np.float64), array.max(others, initial=0).astype(np.float64)


def calibrate(
    x: ArrayLike | QuantizedArray, storage: DTypeLike, symmetric: bool = False, axis: int | None = None
) -> QuantType:
    """The `QuantType` that covers x's minimum, maximum and zero. Where all is zero, the scale is 1.

    Parameters
    ----------
    x : an array of finite values, plain or quantized.
    storage : int8, uint8, int16, uint16 or int32.
    symmetric : put zero in the middle of the storage's range.
    axis : None, or the axis along which each channel gets its own scale.

    Returns
    -------
    A `QuantType`.

    Examples
    --------
    >>> pk.calibrate(np.float32([0, 127.5]), np.uint8)
    QuantType(uint8, scale=0.5, zero_point=0)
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
