"""Quantized types."""

from __future__ import annotations

import operator
import struct
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .._errors import UnsupportedError
from .._runtime.cpu import DefaultMode
from .._stored import pickled, restores
from .foreign import borrow
from .scales import Scales
from .types import FLOAT32_REACH, RANGES

STORAGES = {np.dtype(name): RANGES[name] for name in ("int8", "uint8", "int16", "uint16", "int32")}


def storage_dtype(storage: DTypeLike) -> np.dtype:
    try:
        dtype = np.dtype(storage)
        if (native := dtype if dtype.isnative else dtype.newbyteorder()) in STORAGES:
            return native
        name = dtype.name
    except TypeError:
        name = repr(storage)
    raise UnsupportedError(f"quantized storage cannot be {name}; use one of {', '.join(map(str, STORAGES))}")


def _numbers(value: ArrayLike, dtype: str) -> np.ndarray:
    """`value` as floats, or NaN if it is not real numbers."""
    array = borrow(value)
    try:
        with np.errstate(all="ignore"):
            return array.astype(dtype) if array.dtype.kind in "fiuVO" else np.array(np.nan)
    except (TypeError, ValueError, OverflowError):
        return np.array(np.nan)


def _checked(dtype: np.dtype, scale: ArrayLike, zero_point: ArrayLike, axis: int | None) -> tuple[bytes, bytes]:
    """The scales as float32, and the zero points as int64."""
    low, high = STORAGES[dtype]
    if axis is None and isinstance(scale, float | np.float32) and type(zero_point) is int:  # the usual case, quickly
        if 1e-38 < float(scale) < FLOAT32_REACH and low <= zero_point <= high:
            return struct.pack("f", scale), struct.pack("q", zero_point)
    scales, zeros = _numbers(scale, "float32"), _numbers(zero_point, "float64")
    if not np.all((scales > 0) & (scales < np.inf)):
        raise ValueError(f"scale must be positive and finite as a float32, not {scale!r}")
    if not np.all((low <= zeros) & (zeros <= high) & (zeros == np.rint(zeros))):
        raise ValueError(f"zero_point for {dtype} must be a whole number from {low} to {high}, not {zero_point!r}")
    shapes = {scales.shape, zeros.shape} - {()}
    if [len(shape) for shape in shapes] != ([] if axis is None else [1]):
        raise ValueError(
            f"scale has shape {scales.shape} and zero_point {zeros.shape} with axis={axis}: without an axis both "
            "are scalars, and with one they have a value for each channel"
        )
    scales, zeros = np.broadcast_arrays(scales, zeros.astype(np.int64))
    return scales.tobytes(), zeros.tobytes()


@restores("QuantType")
class QuantType(Scales):
    """`real = scale * (stored - zero_point)`. It cannot be changed, and compares by value.

    Parameters
    ----------
    storage : int8, uint8, int16, uint16 or int32.
    scale : finite and positive; held as float32.
    zero_point : the stored integer that means 0.
    axis : None, or the axis along which scale and zero point have a value for each channel.

    Examples
    --------
    >>> pk.QuantType(np.int8, 0.5, -3)
    QuantType(int8, scale=0.5, zero_point=-3)
    """

    __module__ = "pykernels"
    __slots__ = ()

    def __init__(
        self, storage: DTypeLike, scale: ArrayLike, zero_point: ArrayLike = 0, axis: int | None = None
    ) -> None:
        dtype, axis = storage_dtype(storage), None if axis is None else operator.index(axis)
        with DefaultMode():
            super().__init__(dtype, *_checked(dtype, scale, zero_point, axis), axis)

    @classmethod
    def fixed_point(cls, storage: DTypeLike, fractional_bits: int) -> QuantType:
        """Fixed point with this many bits after the point: ACL's QS8, QS16 and QS32."""
        most = 8 * storage_dtype(storage).itemsize
        if not 0 <= operator.index(fractional_bits) <= most:
            raise ValueError(f"fractional_bits for {np.dtype(storage)} must be from 0 to {most}, not {fractional_bits}")
        return cls(storage, 2.0 ** -int(fractional_bits))

    def _of_channels(self, channels: Any, axis: int | None) -> QuantType:
        """The type of the channels that this index picks, along another axis."""
        if channels is ... and axis == self.axis:
            return self
        picked, parts = QuantType.__new__(QuantType), (np.asarray(self.scale), np.asarray(self.zero_point))
        with DefaultMode():
            Scales.__init__(picked, self.storage, parts[0][channels].tobytes(), parts[1][channels].tobytes(), axis)
        return picked

    def __reduce__(self) -> tuple[Any, ...]:
        parts = (np.asarray(part).tolist() for part in (self.scale, self.zero_point))
        return pickled("QuantType", self.storage.name, *parts, self.axis)

    def __setattr__(self, name: str, value: object = None) -> NoReturn:
        raise AttributeError("a QuantType cannot be changed; make a new one")

    __delattr__ = __setattr__

    def __repr__(self) -> str:
        axis = "" if self.axis is None else f", axis={self.axis}"
        return f"QuantType({self.storage}, scale={self.scale!s}, zero_point={self.zero_point}{axis})"
