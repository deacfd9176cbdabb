"""Weights packed for `dense` and the convolutions."""

from __future__ import annotations

import operator
from math import prod
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from .._arrays.foreign import borrow
from .._arrays.quant_type import QuantType
from .._arrays.quantized import QuantizedArray
from .._arrays.spec import Spec
from .._arrays.types import FLOATS, NAMES, refuse_dtype
from .._errors import UnsupportedError
from .._stored import pickled, restores
from .packing import element_name, fill, read_rows, refill
from .panels import LARGEST_GROUP, RANKS, TABLE, Packed
from .restoring import fault_in

STORAGES = [name for name in TABLE if name not in ("float64", "uint8")]  # those two are only kept, never asked for
ROUNDED = [name for name in STORAGES if TABLE[name].zero]


def _storage_name(storage: DTypeLike) -> str:
    try:
        name = storage if isinstance(storage, str) and storage in STORAGES else np.dtype(storage).name
    except (TypeError, ValueError):
        name = repr(storage)
    if name not in STORAGES:
        raise UnsupportedError(
            f"storage cannot be {name}; use one of {', '.join(STORAGES)}, or None to keep what the weight is"
        )
    return name


def _group_size(group: int | None) -> int:
    """0 stands for None."""
    if group is None:
        return 0
    try:
        size = operator.index(group)
    except TypeError:
        raise UnsupportedError(f"group must be a whole number or None, not {group!r}") from None
    if size % 32 or not 0 < size <= LARGEST_GROUP:
        raise ValueError(f"group must be a multiple of 32 from 32 to 2**30, or None for a scale an output, not {size}")
    return size


def _borrowed(weight: Any) -> tuple[np.ndarray, QuantType | None]:
    array, quant = (weight.data, weight.dtype) if isinstance(weight, QuantizedArray) else (borrow(weight), None)
    if element_name(array.dtype) not in NAMES:
        raise refuse_dtype(array.dtype)
    if array.ndim not in RANKS:
        raise ValueError(
            f"weight must have the shape (outputs, inputs), and then a window of up to three axes for a convolution, "
            f"not {array.shape}: reshape it"
        )
    if quant and element_name(array.dtype) != element_name(quant.storage):
        raise ValueError(f"the weight's data was changed to {array.dtype}, but its type stores {quant.storage}")
    return array, quant


def _as_matrix(array: np.ndarray, quant: QuantType | None) -> tuple[np.ndarray, QuantType | None]:
    """With a row for each output, in which the channels of a tap are neighbours, as those of a pixel are."""

    def flattened(values: np.ndarray) -> np.ndarray:
        return np.moveaxis(values, 1, -1).reshape(len(values), prod(values.shape[1:]))

    if array.ndim == 2:
        return array, quant
    if quant and quant.axis is not None:
        QuantizedArray(array, quant)  # it checks the axis, which reshaping the data in place may have changed
        axis = quant.axis % array.ndim
        if axis:
            channels = np.indices((1, *array.shape[1:]), sparse=True)[axis]
            quant = quant._of_channels(flattened(np.broadcast_to(channels, (1, *array.shape[1:])))[0], 1)
        else:
            quant = quant._of_channels(..., 0)
    return flattened(array), quant


def _kept_storage(array: np.ndarray, quant: QuantType | None) -> str:
    name = element_name(array.dtype)
    if name not in (*FLOATS, "int8", "uint8"):
        what = f"{'quantized ' if quant else ''}{name} weights"
    elif quant and quant.axis not in (None, 0, -array.ndim):
        what = "weights with scales along another axis than the first (for dense and conv, the outputs' axis=0)"
    else:
        return name
    raise UnsupportedError(f'{what} cannot be kept as they are: name a storage, as in pack(weight, "float32")')


def _row_numbers(key: Any, rows: int) -> int | np.ndarray:
    if type(key) is int:
        if not -rows <= key < rows:
            raise IndexError(f"row {key} is out of range for weights with {rows} rows")
        return key
    if isinstance(key, slice) or key is ...:
        picked = range(rows) if key is ... else range(rows)[key]
        return np.fromiter(picked, np.intp, len(picked))
    if isinstance(key, tuple):
        raise IndexError("PackedWeights take one index, of rows: pick columns from its result, as in w[ids][..., 0]")
    ids = borrow(key)
    if ids.dtype.kind == "b":
        if ids.shape != (rows,):
            raise IndexError(f"a mask for weights with {rows} rows must have the shape ({rows},), not {ids.shape}")
        return np.flatnonzero(ids)
    if ids.dtype.kind not in "iu" and (ids.size or not isinstance(key, list | range)):
        raise IndexError(f"rows are picked by integers of up to 64 bits, a slice or a bool mask, not by {ids.dtype}")
    if ids.dtype.kind == "u" and ids.size and ids.max() >= rows:  # as an index it could turn negative
        raise IndexError(f"row {ids.max()} is out of range for weights with {rows} rows")
    return ids


class PackedWeights(Packed):
    """A layer's weights in the layout that `dense` and `conv` read, as `pack` makes them. They cannot be changed.

    They have `.shape`, `.storage`, `.group` and `.nbytes`. `w[ids]` gives rows' real values as float32, so they also
    serve as a table of embeddings. A pickle opens on any target.

    Parameters
    ----------
    weight, storage, group : as for `pack`.

    Examples
    --------
    >>> pk.PackedWeights(np.float32([[1, 2], [3, 4], [5, 6]]), "bfloat16")[[2, 0]]
    array([[5., 6.],
           [1., 2.]], dtype=float32)
    """

    __module__ = "pykernels"
    __slots__ = ("_storage", "_is_for_one_call", "__weakref__")
    _storage: str
    _is_for_one_call: bool  # so that a costly layout would not be repaid

    def __init__(
        self,
        weight: ArrayLike | QuantizedArray | PackedWeights,
        storage: DTypeLike | None = None,
        *,
        group: int | None = 32,
    ) -> None:
        size, name = _group_size(group), None if storage is None else _storage_name(storage)
        if not isinstance(weight, PackedWeights):
            array, quant = _borrowed(weight)
            self._pack(array, quant, name or _kept_storage(array, quant), size, name in ROUNDED)
        elif name:
            self._pack(weight, None, name, size, name in ROUNDED)
        else:
            self._copy(*weight._state())

    def _allocate(self, storage: str, shape: tuple[int, ...], group: int, is_plain_integer: bool) -> None:
        super().__init__(storage, shape, group, is_plain_integer)
        object.__setattr__(self, "_storage", storage)
        object.__setattr__(self, "_is_for_one_call", False)

    def _pack(
        self, weight: np.ndarray | Packed, quant: QuantType | None, storage: str, group: int, rounds: bool
    ) -> None:
        self._allocate(storage, weight.shape, group if rounds else 0, not (rounds or quant or storage in FLOATS))
        matrix, quant = (weight, None) if isinstance(weight, Packed) else _as_matrix(weight, quant)
        if not fill(self, matrix, quant, rounds):
            wider = ', or pack as "bfloat16" or "float32"' if storage == "float16" else ""
            raise ValueError(
                f"weight has NaN, inf or a value beyond ±{TABLE[storage].largest:.5g}, which {storage} weights "
                f"cannot hold: replace or clip such values first{wider}"
            )
        self._finish()

    def _finish(self) -> None:
        if self.shape[0] == 1 and len(self.shape) == 2 and self._storage in FLOATS:
            self._keep_lone_row(read_rows(self, 0, is_wide=True))

    def _state(self) -> tuple[Any, ...]:
        *parts, _total = self._parts()
        return self._storage, self.shape, self.group, self.is_plain_integer, *parts

    def _copy(self, storage: str, shape: tuple[int, ...], group: int | None, is_plain: bool, *parts: Any) -> None:
        self._allocate(storage, shape, group or 0, is_plain)
        refill(self, parts)
        self._finish()

    @property
    def storage(self) -> str:
        """The name of the type that the weights are held in."""
        return self._storage

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: Any) -> NDArray[np.float32]:
        return self._rows(_row_numbers(key, self.shape[0]))

    def _rows(self, ids: int | np.ndarray, is_wide: bool = False) -> np.ndarray:
        rows, shape = read_rows(self, ids, is_wide), self.shape
        if len(shape) == 2:
            return rows
        return np.moveaxis(rows.reshape(*rows.shape[:-1], *shape[2:], shape[1]), -1, 1 - len(shape))

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise UnsupportedError("PackedWeights are no NumPy array: pass them to a layer, or take w[:] for real values")

    def __setattr__(self, name: str, value: object = None) -> NoReturn:
        raise AttributeError("PackedWeights cannot be changed; pack new ones")

    __delattr__ = __setattr__

    def __copy__(self) -> PackedWeights:
        return self

    def __deepcopy__(self, memo: object) -> PackedWeights:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return pickled("PackedWeights", *self._state())

    def __repr__(self) -> str:
        return f"PackedWeights(shape={self.shape}, storage={self._storage!r}, group={self.group})"


@restores("PackedWeights")
def _restored(storage: Any = None, shape: Any = None, group: Any = None, is_plain: Any = None, *parts: Any) -> Packed:
    if fault := fault_in(storage, shape, group, is_plain, parts):
        raise ValueError(f"these pickled PackedWeights are damaged: {fault}. Pack them again from the weights")
    weights = PackedWeights.__new__(PackedWeights)
    weights._copy(storage, shape, group, is_plain, *parts)
    return weights


def as_packed(weights: np.ndarray | QuantizedArray | Spec | float) -> Packed:
    """Weights that a call got unpacked. A `Spec` stands for zeros, since no plan depends on the weights' values."""
    if isinstance(weights, Spec):
        dtype = weights.dtype
        zeros = np.broadcast_to(np.zeros((), dtype.storage if isinstance(dtype, QuantType) else dtype), weights.shape)
        weights = QuantizedArray(zeros, dtype) if isinstance(dtype, QuantType) else zeros
    packed = pack(weights)
    object.__setattr__(packed, "_is_for_one_call", True)
    return packed


def pack(
    weight: ArrayLike | QuantizedArray | PackedWeights, storage: DTypeLike | None = None, *, group: int | None = 32
) -> PackedWeights:
    """Lays a layer's weights out for `dense` or `conv`, once, and may narrow them. NaN, inf and overflow are refused.

    Parameters
    ----------
    weight : an array of shape (outputs, inputs): plain, quantized or packed. A memory map is read in place. For a
        convolution the window's axes follow, as in a PyTorch checkpoint.
    storage : "float32", "float16", "bfloat16", "int8" or "int4". None keeps, with no loss, any float type, int8 or
        uint8, or a `QuantizedArray` of those with a scale for the tensor or for each output.
    group : for "int8" and "int4", how many inputs share a scale: a multiple of 32, or None for all of an output's.

    Returns
    -------
    A `PackedWeights`.

    Examples
    --------
    >>> pk.pack(np.ones((64, 256), np.float32), "int4")
    PackedWeights(shape=(64, 256), storage='int4', group=32)
    """
    if storage is None and isinstance(weight, PackedWeights):
        _group_size(group)
        return weight
    return PackedWeights(weight, storage, group=group)
