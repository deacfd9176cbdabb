"""The Python numbers that a fused function gets as arguments.

Each acts as itself, but what NumPy or pykernels computes from such numbers alone is one too. A NumPy scalar would widen
the type of the arrays that it meets.
"""

import math
import operator
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import partial
from typing import Any

import numpy as np

from .._call.call import Call, Description
from .lazy import LazyArray

RECORDER: ContextVar[Any] = ContextVar("recorder", default=None)  # of the call that made the numbers


class Weak:
    __slots__ = ()

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **named: Any) -> Any:
        if any(isinstance(each, LazyArray) for each in (*inputs, *named.get("out", ()))):
            return NotImplemented
        recorder, numbers = RECORDER.get(), tuple(map(plain, inputs))
        if recorder and not _are_numbers(inputs) and method == "__call__" and not named and recorder.knows(ufunc):
            return recorder.apply(ufunc, numbers)
        if method == "__call__" and not named and all(type(each) is int for each in numbers):
            return weak(_on_integers(ufunc, numbers))
        result = getattr(ufunc, method)(*numbers, **named)
        return weak(result) if _are_numbers(inputs) and not named else result

    def __array_function__(self, function: Any, types: Sequence[type], arguments: Any, named: Any) -> Any:
        if any(issubclass(kind, LazyArray) for kind in types):
            return NotImplemented
        recorder, numbers = RECORDER.get(), tuple(map(plain, arguments))
        if recorder and function in (np.where, np.clip) and not _are_numbers(arguments):
            return recorder.function(function, numbers, named)
        # Without its dispatch, since a weak number may also lie in a list.
        result = function.__wrapped__(*numbers, **{key: plain(each) for key, each in named.items()})
        return weak(result) if _are_numbers(arguments) and not named else result

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return type(plain(self)), (plain(self),)

    def __getattr__(self, name: str) -> Any:
        """It may stand where the function expects an array."""
        if name in ("sum", "mean", "max", "min", "var", "std", "any", "all", "clip"):
            return partial(getattr(np, name), self)
        as_array = {"shape": (), "ndim": 0, "size": 1, "T": self}
        return as_array[name] if name in as_array else getattr(plain(self), name)


class WeakFloat(Weak, float):
    __slots__ = ()


class WeakInt(Weak):
    """It is no subclass of int, since `0.5 * n` would then be a plain float."""

    __slots__ = ("number",)

    def __init__(self, number: int) -> None:
        self.number = number

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return int

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.number, dtype)


def weak(value: Any) -> Any:
    """Only a real number changes."""
    if type(value) is float:
        return WeakFloat(value)
    if type(value) is int:
        return WeakInt(value)
    is_scalar = isinstance(value, np.generic) or type(value) is np.ndarray and not value.ndim
    return weak(value.item()) if is_scalar and value.dtype.kind in "iuf" else value


def plain(value: Any) -> Any:
    return float(value) if type(value) is WeakFloat else value.number if type(value) is WeakInt else value


PYTHONS = frozenset({bool, int, float, WeakFloat, WeakInt})
NUMBERS = PYTHONS | {np.bool_, type(None)}
ARRAYS = LazyArray, np.ndarray, np.generic


def _are_numbers(values: Sequence[object]) -> bool:
    return NUMBERS.issuperset(map(type, values))


def _on_integers(ufunc: np.ufunc, numbers: Sequence[int]) -> Any:
    """NumPy's result, but the real value where NumPy would wrap, truncate or refuse."""
    if f"{'d' * ufunc.nin}->d" not in ufunc.types:
        return ufunc(*numbers)
    real = ufunc(*map(float, numbers))
    is_fraction = ufunc is np.reciprocal or ufunc is np.power and numbers[1] < 0
    return real if is_fraction or not all(abs(x) < 2**62 for x in (real, *numbers)) else ufunc(*numbers)


def _on_numbers(function: Callable[..., Any], is_reflected: bool = False) -> Callable[..., Any]:
    def method(*operands: Any) -> Any:
        if type(other := operands[-1]) not in PYTHONS and isinstance(other, ARRAYS):
            return NotImplemented
        return weak(function(*map(plain, operands[::-1] if is_reflected else operands)))

    return method


def _as_plain(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *operands: function(*map(plain, operands))


for _kind in (WeakFloat, WeakInt):
    for _name in "add sub mul truediv floordiv mod pow and or xor lshift rshift".split():
        setattr(_kind, f"__{_name}__", _on_numbers(getattr(operator, f"__{_name}__")))
        setattr(_kind, f"__r{_name}__", _on_numbers(getattr(operator, f"__{_name}__"), True))
    for _function in (operator.neg, operator.pos, operator.invert, abs):
        setattr(_kind, f"__{_function.__name__}__", _on_numbers(_function))
AS_PLAIN: tuple[Any, ...] = (
    bool, int, float, complex, operator.index, hash, repr, str, format, round, divmod, math.floor, math.ceil,
    math.trunc, operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge,
)  # fmt: skip
for _function in AS_PLAIN:
    setattr(WeakInt, f"__{_function.__name__}__", _as_plain(_function))
WeakInt.__rdivmod__ = _on_numbers(divmod, True)  # type: ignore[attr-defined]


# This module is also the front end of calls that have such a number and no lazy array.


def takes(kind: type) -> bool:
    return issubclass(kind, Weak)


def run(call: Call) -> Any:
    recorder, on_numbers = RECORDER.get(), call.replace(operands=list(map(plain, call.operands)))
    if call.out is not None or call.dtype is not None:
        return on_numbers.run()
    if _are_numbers(call.operands) and not getattr(call.operation, "gives_flags", False):
        return weak(on_numbers.run())
    return recorder.take(on_numbers) if recorder and getattr(call.operation, "fusable", False) else on_numbers.run()


def describe(call: Call) -> Description:
    return call.replace(operands=list(map(plain, call.operands))).describe()
