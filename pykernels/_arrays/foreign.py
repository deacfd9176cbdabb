"""Other libraries' arrays as NumPy arrays, without a copy. None of those libraries is imported."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from .._errors import UnsupportedError
from .classes import is_instance, is_subclass
from .columns import is_pandas, numbers_of
from .meaning import declared, refuse_units_and_masks
from .tensors import borrowed_view, lasting_view

__all__ = ["as_array", "borrow", "borrower_of", "is_instance", "is_subclass", "refuse_units_and_masks"]

DLPACK_HOST_DEVICES = (1, 3, 11)  # the CPU, and host memory that CUDA or ROCm has pinned
IMMUTABLE = ("jax", "jaxlib", "pyarrow")  # whatever their DLPack capsules say


def _from_dlpack(value: Any, writable: bool) -> np.ndarray:
    if writable and type(value).__module__.partition(".")[0] in IMMUTABLE:
        raise UnsupportedError("JAX and Arrow arrays are immutable, so out cannot be one: pass a NumPy array")
    try:
        device = tuple(map(int, value.__dlpack_device__()))
        if device[0] in DLPACK_HOST_DEVICES:
            if writable:
                return np.from_dlpack(value, copy=False)
            return np.asarray(value) if declared(value, "null_count") else np.from_dlpack(value)  # DLPack has no NA
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        if writable or not hasattr(value, "__array__"):
            how = "in place " * writable
            raise UnsupportedError(f"this array cannot be seen {how}through DLPack: {error}") from error
        return np.asarray(value)  # it may hold what NumPy's DLPack cannot, such as bfloat16
    raise UnsupportedError(f"this array is on DLPack device {device}; copy it to the CPU first")


def _from_xarray(value: Any, writable: bool) -> np.ndarray:
    variable = getattr(value, "variable", value)
    if writable and is_instance(getattr(variable._data, "array", None), "pandas", "Index"):
        raise UnsupportedError("out is an index coordinate, which cannot change: use assign_coords with the result")
    if writable and not (variable._in_memory and isinstance(variable.data, np.ndarray)):
        raise UnsupportedError(
            "out must be in memory, as a write to a lazy or file-backed array would be lost: call out.load() first"
        )
    return as_array(variable.data, writable)


def as_array(value: Any, writable: bool = False) -> np.ndarray:
    """`value` as a NumPy array that may be kept; if `writable`, one that is its own memory."""
    if type(value) is np.ndarray:
        return value
    refuse_units_and_masks(value)
    if isinstance(value, np.ndarray):
        return np.asarray(value)
    if is_instance(value, "torch", "Tensor"):
        return lasting_view(value, writable)
    if is_instance(value, "xarray", "DataArray", "Variable"):
        return _from_xarray(value, writable)
    if (magnitude := declared(value, "magnitude")) is not None:  # a quantity without dimension
        return as_array(magnitude, writable)
    if hasattr(value, "__dlpack__"):
        return _from_dlpack(value, writable)
    if writable:
        raise UnsupportedError(
            f"out must be a NumPy array, a QuantizedArray or a CPU tensor, not {type(value).__name__}"
        )
    if is_pandas(type(value)):
        return numbers_of(value)
    # What a lazy array or a file holds may show only once it is read.
    array = value.compute() if is_instance(value, "dask.array", "Array") else np.asanyarray(value)
    refuse_units_and_masks(array)
    return np.asarray(array)


def shape_of(value: Any) -> tuple[int, ...] | None:
    """None for an xarray Dataset, whose variables each have their own."""
    if is_instance(value, "xarray", "Dataset"):
        return None
    return tuple(value.shape) if hasattr(value, "shape") else as_array(value).shape


def _borrow_from_subclass(tensor: Any, writable: bool) -> np.ndarray:
    refuse_units_and_masks(tensor)
    return borrowed_view(tensor, writable)


@lru_cache(maxsize=256)
def borrower_of(kind: type) -> Callable[[Any, bool], np.ndarray]:
    """What `borrow` calls for this class."""
    if not is_subclass(kind, "torch", "Tensor"):
        return as_array
    return borrowed_view if kind.__module__ == "torch" else _borrow_from_subclass


def borrow(value: Any, writable: bool = False) -> np.ndarray:
    """As `as_array`, for an array that is dropped before the caller's code runs again. A tensor stays resizable."""
    kind: type = type(value)
    return borrower_of(kind)(value, writable)
