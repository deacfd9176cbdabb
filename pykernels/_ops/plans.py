"""Plans: validate and configure a call once, and run it many times."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from .._arrays.blocked import BlockedArray
from .._arrays.quantized import QuantType, check_channels
from .._errors import UnsupportedError
from .operation import as_operand
from .protocols import Probe, phantom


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

    def __repr__(self) -> str:
        return f"Spec({self.shape}, {self.dtype})"


def _signature(value: Any) -> tuple[Any, Any]:
    """What must stay the same from one run to the next: (shape, type)."""
    if type(value) is np.ndarray and value.dtype.isnative:
        return value.shape, value.dtype.name if value.dtype.kind == "V" else value.dtype.str
    if value is None or type(value) in (int, float):
        return (), type(value)
    if isinstance(value, str | tuple) and not np.ndim(value):
        return (), value
    if not isinstance(value, Spec | BlockedArray):
        value = as_operand(value)
    shape = (value.shape, value.block, value.axis) if isinstance(value, BlockedArray) else value.shape
    if isinstance(value.dtype, QuantType):
        return shape, value.dtype
    return shape, _signature(np.empty(0, value.dtype.newbyteorder("=")))[1]


def _require(name: str, value: Any, planned: tuple[Any, Any]) -> None:
    shape, dtype = _signature(value)
    if dtype != planned[1]:
        given, wanted = (np.dtype(kind) if isinstance(kind, str) else kind for kind in (dtype, planned[1]))
        raise UnsupportedError(f"{name} is {given}, but the plan is for {wanted}: convert it, or make another plan")
    if shape != planned[0]:
        raise ValueError(f"{name} has shape {shape}, but the plan is for {planned[0]}: make another plan")


def _stand_in(value: Any) -> Any:
    return phantom(value.shape, value.dtype) if isinstance(value, Spec) else value


class Plan:
    """A checked call, made by `plan`. Call it with the operands, from any number of threads at once.

    It has the result's `shape` and `dtype`, the `implementation` (target, driver and kernels), and the most `threads`
    and `scratch_bytes` that a run on contiguous arrays takes.
    """

    __module__ = "pykernels"

    def __init__(self, function: Callable[..., Any], *operands: Any, **options: Any) -> None:
        module = getattr(function, "__module__", None) or ""
        if not hasattr(type(function), "steps") and not (
            module.startswith("pykernels.") and "out" in inspect.signature(function).parameters
        ):
            raise UnsupportedError(f"plan takes a pykernels function that has out=, or a fused one, not {function!r}")
        out = options.pop("out", None)
        stand_ins = {name: _stand_in(value) for name, value in options.items()}
        found = function(*map(_stand_in, operands), **stand_ins, out=Probe(_stand_in(out)))
        self.shape, self.dtype, self.implementation, self.threads, self.scratch_bytes = found
        if out is not None and not any(value is self.dtype or isinstance(value, type | np.dtype) for value in operands):
            options["dtype"] = self.dtype
        self._function, self._options = function, options
        # Trailing arguments that are not arrays, such as an axis, need not be repeated.
        arrays = [i + 1 for i, value in enumerate(operands) if not _is_setting(value)]
        self._required = max(arrays, default=0)
        self._signatures = [None if _is_setting(value) else _signature(value) for value in operands]
        self._named = {name: _signature(value) for name, value in options.items() if not _is_setting(value)}
        self._operands = [value if _is_setting(value) else None for value in operands]

    def __call__(self, *operands: Any, out: Any = None, **arrays: Any) -> Any:
        if not self._required <= len(operands) <= len(self._operands):
            raise UnsupportedError(f"this plan takes {self._required} operands, not {len(operands)}")
        for i, (value, planned) in enumerate(zip(operands, self._signatures, strict=False)):
            if planned:
                _require(f"operand {i}", value, planned)
            elif type(value) is not type(self._operands[i]) or i and self._is_fixed(i, value):
                raise UnsupportedError(f"argument {i} is {value!r}, but the plan is for {self._operands[i]!r}")
        options = self._options | arrays
        for name in arrays.keys() - self._named.keys():
            if arrays[name] is not None or self._options.get(name) is not None:
                raise ValueError(f"this plan was made without an array for {name}=: make another plan")
        for name, planned in self._named.items():
            if isinstance(options[name], Spec) or options[name] is None:
                raise ValueError(f"this plan was made with {name}=, so each call must pass it")
            _require(name, options[name], planned)
        if out is not None:
            result = _signature(Spec(self.shape, self.dtype))
            _require("out", out, (_signature(out)[0], result[1]) if isinstance(out, BlockedArray) else result)
        return self._function(*operands, *self._operands[len(operands) :], **options, out=out)

    def _is_fixed(self, i: int, value: Any) -> bool:
        """Whether this changes a setting that the result's shape or type could depend on."""
        number = type(value) is float or type(value) is int and "axis" not in _names(self._function)[i : i + 1]
        return not number and value != self._operands[i]

    def __repr__(self) -> str:
        return f"Plan({self.implementation!r}, shape={self.shape}, dtype={self.dtype}, threads={self.threads})"


def _is_setting(value: Any) -> bool:
    """A Python number or an option, as against an array."""
    is_axes = type(value) is tuple and all(type(part) is int for part in value)
    return (
        value is None
        or is_axes
        or type(value) in (bool, int, float, str)
        or isinstance(value, type | np.dtype | QuantType)
    )


def _names(function: Callable[..., Any]) -> list[str]:
    return list(inspect.signature(function).parameters)


def plan(function: Callable[..., Any], *operands: Any, **options: Any) -> Plan:
    """Check `function(*operands, **options)` without running it: raise what the call would, or return a `Plan`.

    An operand, or an option such as `mask`, may be a `Spec`.
    """
    return Plan(function, *operands, **options)
