"""Gives lazy arrays the methods and attributes of NumPy's."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from .lazy import UPDATES, Forwarding, LazyArray, add_members, recorder_among
from .nodes import refuse

TORCH_UPDATES = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide, "pow": np.power}
PROTOCOLS = (
    "__copy__", "__deepcopy__", "__dlpack__", "__dlpack_device__", "__array_namespace__", "__array_wrap__",
    "__array_interface__", "__array_struct__", "__array_priority__",
)  # fmt: skip


@cache
def method_named(name: str) -> Callable[..., Any]:
    """The function that calls this method of its first argument."""

    def call(array: Any, *arguments: Any, **named: Any) -> Any:
        return getattr(array, name)(*arguments, **named)

    call.__name__, call.__module__, call.__doc__ = name, "ndarray", getattr(np.ndarray, name).__doc__
    return call


def _exposed(lazy: LazyArray, what: str) -> Any:
    return recorder_among([lazy]).expose(lazy, what)


def _attribute(name: str) -> property:
    def read(lazy: LazyArray) -> Any:
        if lazy._is_fusing and name in PROTOCOLS:  # NumPy goes on to `__array__`, whose refusal says more
            raise AttributeError(name)
        return recorder_among([lazy]).function(getattr, (lazy, name), {})

    return property(read, lambda lazy, value: setattr(_exposed(lazy, f"set .{name} of an array"), name, value))


def _as_array(lazy: LazyArray, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
    return np.array(_exposed(lazy, "turn an array into a NumPy array"), dtype, copy=copy)


def _missing(lazy: LazyArray, name: str) -> Any:
    """An attribute that a NumPy array does not have."""
    if lazy._is_fusing:
        if name == "__pandas_priority__":
            return 5000  # above a DataFrame's, so pandas leaves its operators to the lazy array
        if name == "_indexed_same":  # pandas asks this of the result of +=
            raise refuse("update a pandas object in place", "write a = a + b for a += b")
        if not name.startswith("_") and not hasattr(np.ndarray, name) and hasattr(type(lazy._array), name):
            raise refuse(f"use .{name} of an array", "do it outside, and pass its result in")
    elif lazy._array is not None and not name.startswith("_"):  # it may have outlived `fuse` as a pandas object
        return getattr(lazy._array, name)
    raise AttributeError(f"'numpy.ndarray' object has no attribute {name!r}")


def _torch_function(kind: type, function: Any, types: object, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
    # Without this, `tensor += lazy` would fall back on `+`, and the write would be lost.
    recorder, name = recorder_among(args), function.__name__
    stem = name.strip("_").removeprefix("i")
    if not any(isinstance(each, LazyArray) and each._is_fusing for each in args):
        return recorder.hand_over(function, tuple(args), kwargs or {})
    is_update = stem in TORCH_UPDATES and name in (f"{stem}_", f"__i{stem}__")
    if not is_update or kwargs or len(args) != 2:
        return NotImplemented
    return recorder.update(UPDATES[TORCH_UPDATES[stem]], *args)


add_members({
    name: Forwarding(method_named(name)) if callable(member) else _attribute(name)
    for name, member in vars(np.ndarray).items()
    if name in PROTOCOLS or not (name.startswith("_") or hasattr(LazyArray, name))
} | {
    "__class__": property(lambda lazy: recorder_among([lazy]).class_of(lazy)),
    "ndim": property(lambda lazy: len(lazy.shape)),
    "size": property(lambda lazy: math.prod(lazy.shape)),
    "itemsize": property(lambda lazy: lazy.dtype.itemsize),
    "nbytes": property(lambda lazy: lazy.size * lazy.itemsize),
    "__reduce_ex__": lambda lazy, protocol: _exposed(lazy, "pickle an array").__reduce_ex__(protocol),
    "__complex__": Forwarding(complex), "__round__": Forwarding(round), "__format__": Forwarding(format),
    "__array__": _as_array, "__torch_function__": classmethod(_torch_function), "_missing": _missing,
})  # fmt: skip
