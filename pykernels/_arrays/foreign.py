"""Other libraries' arrays as NumPy arrays, without a copy. None of those libraries is imported."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from .._errors import UnsupportedError
from .types import numpy_dtype

DLPACK_HOST_DEVICES = (1, 3, 11)  # the CPU, and host memory that CUDA or ROCm has pinned


def is_subclass(kind: type, module: str, *names: str) -> bool:
    """Whether `kind` is one of these classes. It cannot be if their module was never imported."""
    loaded = sys.modules.get(module)
    return any(issubclass(kind, getattr(loaded, name, ())) for name in names)


def is_instance(value: object, module: str, *names: str) -> bool:
    return is_subclass(type(value), module, *names)


def _from_torch(tensor: Any, writable: bool) -> np.ndarray:
    if tensor.requires_grad:
        raise UnsupportedError("this tensor requires grad, and pykernels has no autograd: pass tensor.detach()")
    if tensor.device.type != "cpu":
        raise UnsupportedError(f"this tensor is on the {tensor.device} device, not on the CPU: pass tensor.cpu()")
    torch = sys.modules["torch"]
    try:
        if not writable:
            tensor = tensor.resolve_neg()  # DLPack would drop a pending negation
        if tensor.dtype == torch.bfloat16:
            return tensor.view(torch.int16).numpy().view(numpy_dtype("bfloat16"))
        return tensor.numpy()
    except (TypeError, RuntimeError) as error:
        raise UnsupportedError(f"this tensor cannot be seen as a NumPy array: {error}") from error


def _from_dlpack(value: Any, writable: bool) -> np.ndarray:
    try:
        device = tuple(map(int, value.__dlpack_device__()))
        if device[0] in DLPACK_HOST_DEVICES:
            return np.from_dlpack(value)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        if writable or not hasattr(value, "__array__"):
            raise UnsupportedError(f"this array cannot be seen as a NumPy array through DLPack: {error}") from error
        return np.asarray(value)  # it may hold what NumPy's DLPack cannot, such as bfloat16
    raise UnsupportedError(f"this array is on DLPack device {device}; copy it to the CPU first")


def as_array(value: Any, writable: bool = False) -> np.ndarray:
    """`value` as a NumPy array; if `writable`, one that is its own memory."""
    if type(value) is np.ndarray:
        return value
    if is_instance(value, "numpy.ma", "MaskedArray"):
        raise UnsupportedError("masked arrays are not supported, as their mask would be lost: pass x.filled(value)")
    if is_instance(value, "torch", "Tensor"):
        return _from_torch(value, writable)
    if isinstance(value, np.ndarray):
        return np.asarray(value)
    if hasattr(value, "__dlpack__"):
        return _from_dlpack(value, writable)
    if not writable:
        return np.asarray(value)
    if is_instance(value, "xarray", "DataArray", "Variable") and isinstance(value.data, np.ndarray):
        return as_array(value.data)
    raise UnsupportedError(f"out must be a NumPy array, a QuantizedArray or a CPU tensor, not {type(value).__name__}")
