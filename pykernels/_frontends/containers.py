"""What the front ends for xarray, pandas and Dask share. A call runs on the arrays inside, and is wrapped alike."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np

from .._arrays.quant_type import QuantType
from .._arrays.quantized import QuantizedArray
from .._call.call import Call
from .._call.resolve import axes_of
from .._errors import UnsupportedError

Result = TypeVar("Result")


def _run_with(call: Call, places: Sequence[int], *arrays: object) -> object:
    replaced = dict(zip(places, arrays, strict=True))
    return call.replace(operands=[replaced.get(i, operand) for i, operand in enumerate(call.operands)]).run()


def taking(call: Call, places: Sequence[int]) -> Callable[..., np.ndarray]:
    """`call` as a function of the operands at these places. It pickles, so workers can be sent it."""
    others = [None if i in places else operand for i, operand in enumerate(call.operands)]
    return partial(_run_with, call.replace(operands=others), places)  # type: ignore[return-value]


def places_of(call: Call, wanted: Callable[[Any], bool]) -> list[int]:
    """Of the wanted operands, in the order in which their labels count. Along an axis, one with the most axes leads."""
    places = [i for i in call.operation.precedence if wanted(call.operands[i])]
    return sorted(places, key=lambda i: -np.ndim(call.operands[i])) if call.operation.reduces else places


def reduced_axes(call: Call) -> tuple[int, ...]:
    return axes_of(call.axis, max(map(np.ndim, call.operands))) if call.operation.reduces else ()


def dropped_axes(call: Call) -> tuple[int, ...]:
    """The axes that the result lacks, or has with length 1."""
    return reduced_axes(call) if any(call.operation.per_line) else ()


def anchors_of(call: Call, place: int) -> list[Any]:
    """The operands whose broadcast shape the one at `place` must fit."""
    return [x for i, x in enumerate(call.operands) if call.operation.operands[place].anchor >> i & 1]


def fitted_axes(call: Call, place: int) -> list[int | None]:
    """For each axis of a weight, bias or scale, the negative axis of the result that it runs along, if any.

    The list is empty where the number of axes does not fit, which resolving then refuses.
    """
    argument, count = call.operation.operands[place], np.ndim(call.operands[place])
    axis = call.axis if argument.axis is None else argument.axis
    ndim = max(map(np.ndim, anchors_of(call, place)), default=0)
    named = axes_of(axis, ndim)
    if argument.fits == "along":
        ordered = [d % ndim for d in axis] if isinstance(axis, tuple | list) else named
        return [d - ndim for d in ordered] if count == len(ordered) else []
    if count == ndim:
        return [None if d in named else d - ndim for d in range(ndim)]
    kept: list[int | None] = [d - ndim for d in range(ndim) if d not in named]
    return kept[len(kept) - count :] if count <= len(kept) else []


def plain(result: Result | QuantizedArray | QuantType) -> Result:
    if isinstance(result, QuantizedArray | QuantType):
        raise UnsupportedError(
            "xarray, pandas and Dask objects cannot hold a quantized result: pass the NumPy array inside, "
            "or ask for a plain dtype"
        )
    return result
