"""Stand-ins that turn a call into something else than a run: a plan, or a step of a trace."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._arrays.quantized import QuantizedArray, QuantType


class Probe:
    """As `out=`: check everything, run nothing, and return (shape, dtype, implementation, threads, scratch bytes)."""

    def __init__(self, out: Any = None) -> None:
        self.out = out


class Symbol:
    """As an operand: an array that is not known yet."""

    is_operand: bool  # it will be an array that exists, not the result of a step

    def record(self, operation: Any, operands: Sequence[Any], out: Any, dtype: Any, axis: Any) -> Symbol:
        """The result of a call."""
        raise NotImplementedError

    def derive(self, function: Callable[..., Any], x: Any, *arrays: Any) -> Symbol:
        """The operand that `function(x.shape, *arrays)` will give, once these are known."""
        raise NotImplementedError


def phantom(shape: tuple[int, ...], dtype: Any) -> Any:
    """A C-contiguous array for a call with a `Probe`. It has no memory behind it, so nothing may read it."""
    if isinstance(dtype, QuantType):
        return QuantizedArray(phantom(shape, dtype.storage), dtype)
    one = np.ones(1, dtype)  # a 0-d parameter is read, and 1 is valid for each
    strides = [one.itemsize * int(np.prod(shape[d + 1 :], dtype=object)) for d in range(len(shape))]
    return np.lib.stride_tricks.as_strided(
        one.view(f"V{one.itemsize}") if one.dtype.kind == "V" else one, shape, strides
    ).view(one.dtype)
