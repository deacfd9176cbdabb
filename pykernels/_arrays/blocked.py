"""oneDNN's blocked layouts: nChw4c, nChw8c and nChw16c."""

import operator
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import ArrayLike

from .._errors import UnsupportedError
from .._stored import pickled, restores
from .foreign import as_array, borrow
from .quant_type import QuantType
from .quantized import QuantizedArray
from .types import NAMES, refuse_dtype

BLOCKS = (4, 8, 16)


def _unwrap(
    x: ArrayLike | QuantizedArray, view: Callable[[Any], np.ndarray] = as_array
) -> tuple[np.ndarray, QuantType | None]:
    """The stored array, and its `QuantType` if it has one."""
    if not isinstance(x, QuantizedArray):
        array = view(x)
        if array.dtype.name not in NAMES:
            raise refuse_dtype(array.dtype)
        return array, None
    if x.dtype.axis is not None:
        raise UnsupportedError("a blocked array cannot be quantized per channel; requantize with one scale first")
    return x.data, x.dtype


def _wrap(array: np.ndarray, quant: QuantType | None) -> np.ndarray | QuantizedArray:
    return QuantizedArray(array, quant) if quant else array


@restores("BlockedArray")
class BlockedArray:
    """Memory whose channel axis is cut into blocks: `data` is (N, ceil(C / block), H, W, block) for `axis=1`.

    Parameters
    ----------
    data : the blocked memory, which is not copied. Its last axis has length 4, 8 or 16.
    channels : how many channels are not padding.
    axis : the channel axis.

    Examples
    --------
    >>> pk.BlockedArray(np.zeros((1, 2, 5, 8), np.float32), 12).shape
    (1, 12, 5)
    """

    __module__ = "pykernels"
    __slots__ = ("_data", "_channels", "_axis")

    def __init__(self, data: ArrayLike | QuantizedArray, channels: int, axis: int = 1) -> None:
        self._data, self._channels = _wrap(*_unwrap(data)), operator.index(channels)
        shape = self._data.shape
        if len(shape) < 2 or shape[-1] not in BLOCKS:
            raise ValueError(f"blocked data needs a last axis of 4, 8 or 16 after its own axes, but has shape {shape}")
        self._axis = normalize_axis_index(axis, len(shape) - 1)
        if channels < 0:
            raise ValueError(f"channels must be zero or more, not {channels}")
        if -(-channels // self.block) != shape[self._axis]:
            raise ValueError(
                f"{channels} channels need {-(-channels // self.block)} blocks of {self.block} along axis {axis}, "
                f"but the data has shape {shape}"
            )

    @property
    def data(self) -> np.ndarray | QuantizedArray:
        return self._data

    @property
    def channels(self) -> int:
        return self._channels

    @property
    def axis(self) -> int:
        return self._axis

    @property
    def block(self) -> int:
        return self._data.shape[-1]

    @property
    def shape(self) -> tuple[int, ...]:
        """The logical shape."""
        return (*self._data.shape[: self._axis], self._channels, *self._data.shape[self._axis + 1 : -1])

    @property
    def ndim(self) -> int:
        return self._data.ndim - 1

    @property
    def dtype(self) -> np.dtype | QuantType:
        return self._data.dtype

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise UnsupportedError(
            "only softmax, log_softmax and their backward passes take a BlockedArray: "
            "use from_blocked for the plain array, or .data for the blocked memory"
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return pickled("BlockedArray", self._data, self._channels, self._axis)

    def __repr__(self) -> str:
        return f"BlockedArray(shape={self.shape}, dtype={self.dtype}, block={self.block}, axis={self._axis})"


def _matching_parts(plain: np.ndarray, data: np.ndarray, axis: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Views of equal shape on both layouts: the whole blocks, then the partial one."""
    plain, data = np.moveaxis(plain, axis, -1), np.moveaxis(data, axis, -2)
    block = data.shape[-1]
    whole, rest = divmod(plain.shape[-1], block)
    yield plain[..., : whole * block].reshape(*plain.shape[:-1], whole, block), data[..., :whole, :]
    if rest:
        yield plain[..., whole * block :], data[..., whole, :rest]


def to_blocked(x: ArrayLike | QuantizedArray, block: int = 16, axis: int = 1) -> BlockedArray:
    """Copy `x` into a blocked layout, padding the channel axis with zeros.

    Parameters
    ----------
    x : an array, plain or quantized with one scale.
    block : the channels in a block: 4, 8 or 16.
    axis : the channel axis.

    Returns
    -------
    A `BlockedArray`.

    Examples
    --------
    >>> pk.to_blocked(np.ones((1, 20, 7, 7), np.float32)).data.shape
    (1, 2, 7, 7, 16)
    """
    if not isinstance(block, int | np.integer) or block not in BLOCKS:
        raise ValueError(f"block must be 4, 8 or 16, not {block!r}")
    plain, quant = _unwrap(x, borrow)
    axis = normalize_axis_index(axis, plain.ndim)
    shape = (*plain.shape[:axis], -(-plain.shape[axis] // block), *plain.shape[axis + 1 :], block)
    data = np.empty(shape, plain.dtype.newbyteorder("="))
    np.moveaxis(data, axis, 0)[-1:] = quant.zero_point if quant else 0
    for source, target in _matching_parts(plain, data, axis):
        target[...] = source
    return BlockedArray(_wrap(data, quant), plain.shape[axis], axis)


def from_blocked(x: BlockedArray) -> np.ndarray | QuantizedArray:
    """Copy a `BlockedArray` back into a plain array.

    Parameters
    ----------
    x : a `BlockedArray`.

    Returns
    -------
    An array of x's logical shape, quantized if x is.

    Examples
    --------
    >>> pk.from_blocked(pk.to_blocked(np.int8([[1, 2, 3]]), 4))
    array([[1, 2, 3]], dtype=int8)
    """
    if not isinstance(x, BlockedArray):
        raise UnsupportedError(f"from_blocked takes a BlockedArray, not {type(x).__name__}; wrap the memory in one")
    data, quant = _unwrap(x.data)
    plain = np.empty(x.shape, data.dtype.newbyteorder("="))
    for target, source in _matching_parts(plain, data, x.axis):
        target[...] = source
    return _wrap(plain, quant)
