"""Quantized types and arrays."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator
from typing import Any, NoReturn

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.lib.stride_tricks import as_strided

from .._errors import UnsupportedError
from .foreign import as_array
from .types import RANGES

STORAGES = ("int8", "uint8", "int16", "uint16", "int32")


def storage_dtype(storage: Any) -> np.dtype:
    try:
        name = np.dtype(storage).name
    except TypeError:
        name = repr(storage)
    if name not in STORAGES:
        raise UnsupportedError(f"quantized storage cannot be {name}; use one of {', '.join(STORAGES)}")
    return np.dtype(name)


def _numbers(value: Any, dtype: str) -> np.ndarray:
    """`value` as floats, or NaN if it is not real numbers."""
    array = np.asarray(value)
    try:
        with np.errstate(all="ignore"):
            return array.astype(dtype) if array.dtype.kind in "fiuVO" else np.array(np.nan)
    except (TypeError, ValueError, OverflowError):
        return np.array(np.nan)


class QuantType:
    """`real = scale * (stored - zero_point)`. With `axis`, scale and zero point have one value a channel."""

    __module__ = "pykernels"
    __slots__ = ("storage", "scale", "zero_point", "axis", "_key")
    storage: np.dtype
    scale: Any
    zero_point: Any
    axis: int | None
    _key: tuple[Any, ...]

    def __init__(self, storage: Any, scale: Any, zero_point: Any = 0, axis: int | None = None) -> None:
        dtype = storage_dtype(storage)
        axis = None if axis is None else operator.index(axis)
        scales, zeros = _numbers(scale, "float32"), _numbers(zero_point, "float64")
        if not np.all((scales > 0) & (scales < np.inf)):
            raise ValueError(f"scale must be positive and finite as a float32, not {scale!r}")
        low, high = RANGES[dtype.name]
        if not np.all((low <= zeros) & (zeros <= high) & (zeros == np.rint(zeros))):
            raise ValueError(f"zero_point for {dtype} must be a whole number from {low} to {high}, not {zero_point!r}")
        shapes = {scales.shape, zeros.shape} - {()}
        if [len(shape) for shape in shapes] != ([] if axis is None else [1]):
            raise ValueError(
                f"scale has shape {scales.shape} and zero_point {zeros.shape} with axis={axis}: without an axis both "
                "are scalars, and with one they have a value for each channel"
            )
        scales, zeros = (np.array(part) for part in np.broadcast_arrays(scales, zeros.astype(np.int64)))
        scales.flags.writeable = zeros.flags.writeable = False
        key = (dtype.name, scales.tobytes(), zeros.tobytes(), axis)
        values = (dtype, scales[()], int(zeros) if axis is None else zeros, axis, key)
        for name, value in zip(self.__slots__, values, strict=True):
            object.__setattr__(self, name, value)

    @classmethod
    def fixed_point(cls, storage: Any, fractional_bits: int) -> QuantType:
        """Fixed point with this many bits after the point: ACL's QS8, QS16 and QS32."""
        most = 8 * storage_dtype(storage).itemsize
        if not 0 <= operator.index(fractional_bits) <= most:
            raise ValueError(f"fractional_bits for {np.dtype(storage)} must be from 0 to {most}, not {fractional_bits}")
        return cls(storage, 2.0 ** -int(fractional_bits))

    def _arguments(self) -> tuple[Any, ...]:
        return self.storage.name, self.scale.tolist(), np.asarray(self.zero_point).tolist(), self.axis

    def __reduce__(self) -> tuple[Any, ...]:
        return QuantType, self._arguments()

    def __setattr__(self, name: str, value: object = None) -> NoReturn:
        raise AttributeError("a QuantType cannot be changed; make a new one")

    __delattr__ = __setattr__

    def __eq__(self, other: object) -> bool:
        return isinstance(other, QuantType) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __repr__(self) -> str:
        axis = "" if self.axis is None else f", axis={self.axis}"
        return f"QuantType({self.storage}, scale={self.scale!s}, zero_point={self.zero_point}{axis})"


def check_channels(dtype: QuantType, shape: tuple[int, ...]) -> None:
    if dtype.axis is not None and shape[normalize_axis_index(dtype.axis, len(shape))] != len(dtype.scale):
        raise ValueError(f"the type has {len(dtype.scale)} channels along axis {dtype.axis}, but the shape is {shape}")


def per_channel(values: Any, dtype: QuantType, ndim: int) -> np.ndarray:
    """A type's scales or zero points, shaped to broadcast against an array of `ndim` axes."""
    trailing = 0 if dtype.axis is None else ndim - 1 - normalize_axis_index(dtype.axis, ndim)
    return np.reshape(values, np.shape(values) + (1,) * trailing)


def _axes_indexed(key: Any) -> float:
    """How many leading axes an index can reach."""
    parts = list(key) if isinstance(key, tuple) else [key]
    while parts and (parts[-1] is ... or isinstance(parts[-1], slice) and parts[-1] == slice(None)):
        parts.pop()
    arrays = [np.asarray(part) for part in parts if part is not None]
    return math.inf if any(part is ... for part in parts) else sum(a.ndim if a.dtype == bool else 1 for a in arrays)


class QuantizedArray:
    """Stored integers, `data`, and the `QuantType` that gives them their real values. `data` is not copied."""

    __module__ = "pykernels"
    __slots__ = ("_data", "_dtype")

    def __init__(self, data: Any, dtype: QuantType) -> None:
        if not isinstance(dtype, QuantType):
            raise UnsupportedError(f"dtype must be a QuantType, not {dtype!r}")
        array = as_array(data)
        if array.dtype != dtype.storage and array.dtype.newbyteorder() != dtype.storage:
            raise UnsupportedError(
                f"data is {array.dtype} but the type stores {dtype.storage}. Pass stored {dtype.storage} integers, "
                "or call quantize on real values."
            )
        check_channels(dtype, array.shape)
        self._data, self._dtype = array, dtype

    @property
    def data(self) -> np.ndarray:
        return self._data

    @property
    def dtype(self) -> QuantType:
        return self._dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return self._data.shape

    @property
    def ndim(self) -> int:
        return self._data.ndim

    @property
    def size(self) -> int:
        return self._data.size

    @property
    def T(self) -> QuantizedArray:
        return self.transpose()

    def __len__(self) -> int:
        return len(self._data)

    def __iter__(self) -> Iterator[QuantizedArray]:
        return (self[i] for i in range(len(self)))

    def __copy__(self) -> QuantizedArray:
        return QuantizedArray(self._data.copy("K"), self._dtype)

    def _with(self, data: np.ndarray, axis: int | None, channels: Any = ...) -> QuantizedArray:
        old = self._dtype
        if axis is not None and axis - data.ndim == old.axis:  # counted from the end, it has not moved
            axis = old.axis
        return QuantizedArray(data, QuantType(old.storage, old.scale[channels], old.zero_point[channels], axis))

    def __getitem__(self, key: Any) -> QuantizedArray:
        data, axis = np.asarray(self._data[key]), self._dtype.axis
        if axis is None:
            return QuantizedArray(data, self._dtype)
        if _axes_indexed(key) <= axis % self.ndim:
            return self._with(data, axis % self.ndim + data.ndim - self.ndim)
        # Indexing each element's channel number alike shows where the channels went.
        numbers = np.arange(max(self.shape[axis], 1), dtype=np.int32)
        strides = [4 * (d == axis % self.ndim) for d in range(self.ndim)]
        ids = np.asarray(np.ndarray(self.shape, np.int32, numbers, strides=strides)[key])
        if ids.base is numbers:
            varying = [d for d in range(ids.ndim) if ids.strides[d]]
            ids = as_strided(ids, [n if d in varying else 1 for d, n in enumerate(ids.shape)], ids.strides)
        elif not ids.size:
            return QuantizedArray(data, QuantType(self._dtype.storage, 1.0))
        else:
            varying = [d for d in range(ids.ndim) if (ids != ids.take([0], d)).any()]
        if len(varying) > 1:
            raise ValueError("this index spreads the channels over several axes; dequantize first")
        channels = ids[tuple(slice(None) if d in varying else 0 for d in range(ids.ndim))]
        return self._with(data, varying[0] if varying else None, channels)

    def reshape(self, *shape: Any) -> QuantizedArray:
        """As NumPy's. A channel axis must stay whole."""
        data, axis = self._data.reshape(*shape), self._dtype.axis
        if axis is None:
            return QuantizedArray(data, self._dtype)
        before = math.prod(self.shape[: axis % self.ndim])
        for new, extent in enumerate(data.shape):
            if extent == self.shape[axis] and math.prod(data.shape[:new]) == before:
                return self._with(data, new)
        if self.shape[axis] == 1:
            return self._with(data, None, 0)
        raise ValueError(
            f"reshaping {self.shape} to {data.shape} splits or merges channel axis {axis}; dequantize first"
        )

    def transpose(self, *axes: Any) -> QuantizedArray:
        """As NumPy's. A channel axis moves with its data."""
        data, axis = self._data.transpose(*axes), self._dtype.axis
        if axis is None:
            return QuantizedArray(data, self._dtype)
        order = axes[0] if len(axes) == 1 else axes or None
        order = range(self.ndim)[::-1] if order is None else normalize_axis_tuple(order, self.ndim)
        return self._with(data, order.index(axis % self.ndim))

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise UnsupportedError(
            "a QuantizedArray is not a NumPy array: use .data for the stored integers, or dequantize for real values"
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return QuantizedArray, (self._data, self._dtype)

    def __repr__(self) -> str:
        return f"QuantizedArray({self._data!r}, {self._dtype!r})"
