"""Quantized arrays."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NoReturn

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.lib.stride_tricks import as_strided
from numpy.typing import ArrayLike

from .._errors import UnsupportedError
from .._stored import pickled, restores
from .foreign import as_array
from .quant_type import QuantType


def _axes_indexed(key: Any) -> float:
    """How many leading axes an index can reach."""
    if type(key) is np.ndarray:
        return key.ndim if key.dtype == bool else 1
    parts = list(key) if isinstance(key, tuple) else [key]
    while parts and (parts[-1] is ... or isinstance(parts[-1], slice) and parts[-1] == slice(None)):
        parts.pop()
    arrays = [np.asarray(part) for part in parts if part is not None]
    return math.inf if any(part is ... for part in parts) else sum(a.ndim if a.dtype == bool else 1 for a in arrays)


def _picked_channels(key: Any, axis: int, ndim: int) -> tuple[Any, int | None] | None:
    """The channels that a simple index picks, and their axis in its result. None for any other index."""
    parts = [np.asarray(part) if type(part) is list else part for part in (key if type(key) is tuple else (key,))]
    arrays = numbers = skipped = 0
    for part in parts:
        if type(part) is np.ndarray and part.ndim == 1 and part.size:
            arrays += 1
        elif type(part) is int or isinstance(part, np.integer):
            numbers += 1
        elif part is None or part is ...:
            skipped += 1
        elif type(part) is not slice:
            return None
    if arrays and arrays + numbers > 1:  # NumPy may then move their axes to the front
        return None
    old = new = 0
    for part in parts:
        if part is None:
            new += 1
            continue
        width = ndim - len(parts) + skipped if part is ... else 1
        if old + width <= axis:
            old, new = old + width, new + width * (not isinstance(part, (int, np.integer)))
        elif part is ...:
            break
        elif type(part) is np.ndarray:
            ids = part.nonzero()[0] if part.dtype.kind == "b" else part
            if not ids.size:
                return None
            return (ids[0], None) if ids[0] == ids[-1] and (ids == ids[0]).all() else (ids, new)
        else:
            return part, new if type(part) is slice else None
    return ..., new + axis - old


@restores("QuantizedArray")
class QuantizedArray:
    """Stored integers, `data`, and the `QuantType` that gives them their real values. `data` is not copied.

    Parameters
    ----------
    data : the stored integers, of the type's storage.
    dtype : a `QuantType`.

    Examples
    --------
    >>> pk.dequantize(pk.QuantizedArray(np.int8([2, 4]), pk.QuantType(np.int8, 0.5)))
    array([1., 2.], dtype=float32)
    """

    __module__ = "pykernels"
    __slots__ = ("_data", "_dtype")

    def __init__(self, data: ArrayLike, dtype: QuantType) -> None:
        if not isinstance(dtype, QuantType):
            raise UnsupportedError(f"dtype must be a QuantType, not {dtype!r}")
        array = as_array(data)
        if array.dtype != dtype.storage and array.dtype.newbyteorder() != dtype.storage:
            raise UnsupportedError(
                f"data is {array.dtype} but the type stores {dtype.storage}. Pass stored {dtype.storage} integers, "
                "or call quantize on real values."
            )
        dtype._check_channels(array.shape)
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
        return QuantizedArray(data, old._of_channels(channels, axis))

    def __getitem__(self, key: Any) -> QuantizedArray:
        data, axis = np.asarray(self._data[key]), self._dtype.axis
        if axis is None:
            return QuantizedArray(data, self._dtype)
        self._dtype._check_channels(self._data.shape)  # the data can be reshaped in place
        if picked := _picked_channels(key, axis % self._data.ndim, self._data.ndim):
            return self._with(data, picked[1], picked[0])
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
        return pickled("QuantizedArray", self._data, self._dtype)

    def __repr__(self) -> str:
        return f"QuantizedArray({self._data!r}, {self._dtype!r})"
