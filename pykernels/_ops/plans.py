"""Plans: validate and configure a call once, and run it many times."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NoReturn

import numpy as np

from .._arrays.blocked import BlockedArray
from .._arrays.quantized import QuantType, check_channels
from .._errors import UnsupportedError
from .operation import as_operand
from .protocols import Probe, phantom

# Parameters that choose what a function does. The others take arrays or numbers, whose values may change between runs.
SETTINGS = {"axis", "dtype", "keepdims", "causal", "approximate", "upcast", "rounding", "saturate", "as_mask"}


class Spec:
    """The shape and type of an operand that does not exist yet."""

    __module__ = "pykernels"

    def __init__(self, shape: Any, dtype: Any) -> None:
        self.shape = tuple(map(operator.index, shape if np.iterable(shape) else (shape,)))
        self.dtype = dtype if isinstance(dtype, QuantType) else np.dtype(dtype)
        if any(n < 0 for n in self.shape):
            raise ValueError(f"a shape cannot have a negative length, but is {self.shape}")
        if isinstance(dtype, QuantType):
            check_channels(dtype, self.shape)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Spec) and _signature(self) == _signature(other)

    def __hash__(self) -> int:
        return hash(_signature(self))

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise UnsupportedError(f"{self} has no values, so only plan takes it: pass an array")

    def __repr__(self) -> str:
        return f"Spec({self.shape}, {self.dtype})"


def _is_plain(value: Any) -> bool:
    return value is None or type(value) in (bool, int, float, str)


def _signature(value: Any) -> tuple[Any, tuple[int, ...], str]:
    """What must stay the same from one run to the next: the type, the shape and the blocking."""
    if _is_plain(value):
        return "None" if value is None else f"a Python {type(value).__name__}", (), ""
    value = value if isinstance(value, Spec | BlockedArray) else as_operand(value)
    blocking = f" in blocks of {value.block} along axis {value.axis}" if isinstance(value, BlockedArray) else ""
    return value.dtype if isinstance(value.dtype, QuantType) else _name(value.dtype), value.shape, blocking


@lru_cache(maxsize=64)
def _name(dtype: np.dtype[Any]) -> str:
    return dtype.name  # which NumPy works out anew each time


def _require(name: str, given: tuple[Any, ...], planned: tuple[Any, ...]) -> None:
    if given[0] != planned[0]:
        raise UnsupportedError(f"{name} is {given[0]}, but the plan is for {planned[0]}: convert it, or make another")
    if given != planned:
        shapes = ["".join(map(str, signature[1:])) for signature in (given, planned)]
        raise ValueError(f"{name} has shape {shapes[0]}, but the plan is for {shapes[1]}: make another plan")


def _is_same(value: Any, setting: Any) -> bool:
    if value is None or setting is None:
        return value is setting
    if isinstance(setting, type | np.dtype) and not isinstance(value, QuantType):
        return bool(np.dtype(setting) == value)
    return np.array_equal(value, setting)


def _stand_in(value: Any) -> Any:
    return phantom(value.shape, value.dtype) if isinstance(value, Spec) else value


class Plan:
    """A checked call, made by `plan`. Call it with the operands, from any number of threads at once.

    It has the result's `shape` and `dtype`, the `implementation` (target, driver and kernels), and the most `threads`
    and `scratch_bytes` that a run on contiguous arrays takes.
    """

    __module__ = "pykernels"

    def __init__(self, function: Callable[..., Any], *operands: Any, **options: Any) -> None:
        is_ours = inspect.isroutine(function) and str(function.__module__).startswith("pykernels.")
        names = list(inspect.signature(function).parameters) if is_ours else []
        if "out" not in names and not hasattr(type(function), "steps"):
            raise UnsupportedError(f"plan takes a pykernels function that has out=, or a fused one, not {function!r}")
        out = options.pop("out", None)
        stand_ins = {name: _stand_in(value) for name, value in options.items()}
        found = function(*map(_stand_in, operands), **stand_ins, out=Probe(_stand_in(out)))
        self.shape, self.dtype, self.implementation, self.threads, self.scratch_bytes = found
        self._function, self._result = function, _signature(Spec(self.shape, self.dtype))[:2]

        # Arguments go by name, and a fused function's positional ones by their place.
        self._keys = names[: len(operands)] if is_ours else [f"operand {i}" for i in range(len(operands))]
        self._positional = [] if is_ours else self._keys
        planned = dict(zip(self._keys, operands, strict=True)) | options
        if out is not None:
            planned["dtype"] = self.dtype
        settings = SETTINGS if is_ours else {"dtype"}
        self._signatures = {key: _signature(value) for key, value in planned.items() if key not in settings}
        self._defaults = {
            key: value
            for key, value in planned.items()
            if key in settings or _is_plain(value) or key in options and not isinstance(value, Spec)
        }

    def __call__(self, *operands: Any, out: Any = None, **options: Any) -> Any:
        given = dict(zip(self._keys, operands, strict=False), **options)
        if len(given) != len(operands) + len(options):
            raise UnsupportedError(f"this plan takes ({', '.join(self._keys)}) by position, and each argument once")
        for key, value in given.items():
            if key in self._signatures:
                _require(key, _signature(value), self._signatures[key])
            elif not _is_same(value, self._defaults.get(key)):
                planned = f"for {key}={self._defaults[key]!r}" if key in self._defaults else f"without {key}="
                raise ValueError(f"this plan was made {planned}: make another plan")
        arguments = self._defaults | given
        if missing := self._signatures.keys() - arguments.keys():
            raise ValueError(f"this plan was made with {' and '.join(sorted(missing))}, which each call must pass")
        if out is not None:
            _require("out", _signature(out)[:2], self._result)
        return self._function(*[arguments.pop(key) for key in self._positional], **arguments, out=out)

    def __repr__(self) -> str:
        return f"Plan({self.implementation!r}, shape={self.shape}, dtype={self.dtype}, threads={self.threads})"


def plan(function: Callable[..., Any], *operands: Any, **options: Any) -> Plan:
    """Check `function(*operands, **options)` without running it: raise what the call would, or return a `Plan`.

    An operand, or an option such as `mask`, may be a `Spec`.
    """
    return Plan(function, *operands, **options)
