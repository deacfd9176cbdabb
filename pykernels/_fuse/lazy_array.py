"""All of a NumPy array's operators, methods and attributes, for a lazy array."""

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np

from .._arrays.spec import Placeholder
from .lazy import Forwarding, Lazy, Operator, make_lazy_arrays_of, recorder_among
from .nodes import refuse

# The functions of the module `operator`, and the ufuncs that they stand for.
ARITHMETIC = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide, "pow": np.power, "matmul": np.matmul,
    "floordiv": np.floor_divide, "mod": np.remainder, "and_": np.bitwise_and, "or_": np.bitwise_or,
    "xor": np.bitwise_xor, "lshift": np.left_shift, "rshift": np.right_shift,
}  # fmt: skip
WITHOUT_KIN = {
    "lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal, "eq": np.equal, "ne": np.not_equal,
    "neg": np.negative, "pos": np.positive, "abs": np.absolute, "invert": np.invert,
}  # fmt: skip
UPDATES = {ufunc: Operator(f"i{name.rstrip('_')}", ufunc, is_in_place=True) for name, ufunc in ARITHMETIC.items()}
TORCH_UPDATES = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide, "pow": np.power}
BUILT_INS: dict[str, Callable[..., Any]] = {
    "bool": bool, "int": int, "float": float, "complex": complex, "index": operator.index, "round": round, "str": str,
    "format": format, "contains": operator.contains, "divmod": divmod, "hash": hash,
}  # fmt: skip
PROTOCOLS = (
    "__copy__", "__deepcopy__", "__dlpack__", "__dlpack_device__", "__array_namespace__", "__array_wrap__",
    "__array_interface__", "__array_struct__", "__array_priority__",
)  # fmt: skip


class LazyArray(Lazy, Placeholder):
    """Stands for an array while a function under `fuse` or `jit` runs."""

    __slots__ = ("__weakref__",)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return recorder_among([self]).class_of(self)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    def __len__(self) -> int:
        if not (shape := self.shape):
            raise TypeError("len() of unsized object")
        return shape[0]

    def __iter__(self) -> Iterator[Any]:
        return recorder_among([self]).iterate(self)

    def __repr__(self) -> str:
        return recorder_among([self]).text_of(self)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(recorder_among([self]).expose(self, "turn an array into a NumPy array"), dtype, copy=copy)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return recorder_among([self]).expose(self, "pickle an array").__reduce_ex__(protocol)

    def __rdivmod__(self, other: object) -> Any:
        return recorder_among([self, other]).function(divmod, (other, self), {})

    def __setattr__(self, name: str, value: object) -> None:
        if name.startswith("_"):
            super().__setattr__(name, value)
        else:
            setattr(recorder_among([self]).expose(self, f"set .{name} of an array"), name, value)

    def __getattr__(self, name: str) -> Any:
        if name == "__pandas_priority__" and self._is_fusing:
            return 5000  # above a DataFrame's, so pandas leaves its operators to this class
        if name == "_indexed_same" and self._is_fusing:  # pandas asks this of the result of +=
            raise refuse("update a pandas object in place", "write a = a + b for a += b")
        if self._is_fusing and not name.startswith("_") and hasattr(type(self._array), name):
            raise refuse(f"use .{name} of an array", "do it outside, and pass its result in")
        if not (self._is_fusing or name.startswith("_") or self._array is None):
            return getattr(self._array, name)
        raise AttributeError(f"'numpy.ndarray' object has no attribute {name!r}")

    @classmethod
    def __torch_function__(cls, function: Any, types: object, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        # Without this, `tensor += lazy` would fall back on `+`, and the write would be lost.
        recorder, name = recorder_among(args), function.__name__
        stem = name.strip("_").removeprefix("i")
        if not any(isinstance(each, Lazy) and each._is_fusing for each in args):
            return recorder.hand_over(function, tuple(args), kwargs or {})
        is_update = stem in TORCH_UPDATES and name in (f"{stem}_", f"__i{stem}__")
        if not is_update or kwargs or len(args) != 2:
            return NotImplemented
        return recorder.update(UPDATES[TORCH_UPDATES[stem]], *args)


@cache
def method_named(name: str) -> Callable[..., Any]:
    """The function that calls this method of its first argument."""

    def call(array: Any, *arguments: Any, **named: Any) -> Any:
        return getattr(array, name)(*arguments, **named)

    call.__name__, call.__module__, call.__doc__ = name, "ndarray", getattr(np.ndarray, name).__doc__
    return call


def _attribute(name: str) -> property:
    def read(lazy: LazyArray) -> Any:
        if lazy._is_fusing and name in PROTOCOLS:  # NumPy goes on to `__array__`, whose refusal says more
            raise AttributeError(name)
        return recorder_among([lazy]).function(getattr, (lazy, name), {})

    return property(read)


_members: dict[str, Any] = {f"__{name}__": Forwarding(function) for name, function in BUILT_INS.items()}
_members |= {f"__{name}__": Operator(name, ufunc) for name, ufunc in WITHOUT_KIN.items()}
for _name, _ufunc in ARITHMETIC.items():
    _stem = _name.rstrip("_")
    _members[f"__{_stem}__"], _members[f"__r{_stem}__"] = Operator(_name, _ufunc), Operator(_name, _ufunc, True)
    _members[f"__i{_stem}__"] = UPDATES[_ufunc]
for _name, _member in vars(np.ndarray).items():
    if not hasattr(LazyArray, _name) and (_name in PROTOCOLS or not _name.startswith("_")):
        _members[_name] = Forwarding(method_named(_name)) if callable(_member) else _attribute(_name)
for _name, _member in _members.items():
    setattr(LazyArray, _name, _member)
make_lazy_arrays_of(LazyArray)
