"""Arrays that mean more than the numbers in their memory. A result would lose that, so they are refused.

Those are arrays with units or a mask, whichever library carries them, and tensors whose memory may not hold their
values.
"""

import inspect
import sys
from collections import UserList, deque
from collections.abc import Iterable
from typing import Any

import numpy as np

from .._errors import UnsupportedError
from .classes import is_instance, is_subclass
from .tensors import borrowed_view

BARE = frozenset({type(None), bool, int, float, str, np.ndarray, *np.sctypeDict.values()})
NO_UNIT = ("", "dimensionless", "(dimensionless)", "1.0 dimensionless")  # not percent or km/m, which scale the numbers
MAX_DEPTH = 70  # NumPy's 64 axes, and a few wrappers


def declared(value: object, name: str) -> Any:
    """An attribute of the class or the instance, or None. Methods and what `__getattr__` makes up do not count."""
    if not hasattr(type(value), name) and name not in getattr(value, "__dict__", ()):
        return None
    found = getattr(value, name, None)
    return None if callable(found) else found


def redefines_operations(kind: type) -> bool:
    """Whether it is a tensor class with a hook of its own. `Parameter` turns one off, which changes no operation."""
    if not is_subclass(kind, "torch", "Tensor"):
        return False
    torch = sys.modules["torch"]
    return any(
        inspect.getattr_static(kind, hook)
        not in (inspect.getattr_static(torch.Tensor, hook), inspect.getattr_static(torch.nn.Parameter, hook))
        for hook in ("__torch_function__", "__torch_dispatch__")
    )


def _refuse_own(value: object) -> None:
    kind: type = type(value)
    for unit in (declared(value, "unit"), declared(value, "units")):
        if unit is not None and str(unit) not in NO_UNIT:
            raise UnsupportedError(
                f"this {kind.__name__} has units ({unit}), which would be lost: convert it to the unit that you mean, "
                "and pass the bare numbers (x.to_value(unit) in astropy, x.m_as(unit) in pint)"
            )
    if declared(value, "mask") is not None or hasattr(kind, "get_mask"):
        raise UnsupportedError(
            f"masked arrays are not supported, as the mask of this {kind.__name__} would be lost: "
            "fill the masked places first, as with x.filled(value)"
        )
    if redefines_operations(kind):
        raise UnsupportedError(
            f"this {kind.__name__} redefines PyTorch's operations, so its memory may not hold its values: pass a plain "
            "tensor with those values, or x.as_subclass(torch.Tensor) if you know that its memory holds them"
        )
    if is_instance(value, "torch", "Tensor"):
        borrowed_view(value, False)  # it refuses a tensor without memory, which `numpy()` would read all the same


def _only_block(scalar: Any) -> list[np.ndarray]:
    """Of a Dask array without axes, if its graph holds that as an array. Its `_meta` may have lost the mask."""
    block = scalar.dask.layers.get(scalar.name, {}).get((scalar.name,))
    return [block] if isinstance(block, np.ndarray) else []


def _contents(value: Any) -> Iterable[object]:
    """What `value` wraps. Nothing is loaded or computed."""
    if isinstance(value, list | tuple | deque | UserList):
        return () if BARE.issuperset(map(type, value)) else value
    if is_instance(value, "xarray", "Dataset"):
        return value.data_vars.values()
    if is_instance(value, "xarray", "DataArray", "Variable"):
        return [getattr(value, "variable", value)._data]
    if is_instance(value, "pandas", "Series", "DataFrame"):
        return [block.values for block in value._mgr.blocks]
    if is_instance(value, "dask.array", "Array"):
        return [value._meta] if value.ndim else [value._meta, *_only_block(value)]
    if is_instance(value, "pandas", "Index"):
        return [value.dtype]
    if is_instance(value, "pandas.api.extensions", "ExtensionArray"):
        return [value.dtype, declared(value, "_ndarray")]
    if is_instance(value, "xarray.core.extension_array", "PandasExtensionArray"):
        return [value.array]
    return () if isinstance(value, np.ndarray) else [declared(value, "magnitude")]


def _refuse(value: object, depth: int) -> None:
    if type(value) in BARE:
        return
    if depth > MAX_DEPTH:
        raise ValueError("this sequence is nested deeper than an array can be, or holds itself: pass a flatter one")
    if not is_instance(value, "pandas", "Series", "DataFrame"):  # `frame.units = ...` is a note, as attrs are
        _refuse_own(value)
    for part in _contents(value):
        _refuse(part, depth + 1)


def refuse_units_and_masks(value: object) -> None:
    """Raise `UnsupportedError` if `value`, or anything that it wraps, has units or a mask, or is such a tensor."""
    _refuse(value, 0)
