"""What the front ends for xarray, pandas and Dask share. A call runs on the arrays inside, and is wrapped alike."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np

from .._arrays.quant_type import QuantType
from .._arrays.quantized import QuantizedArray
from .._call.call import Call
from .._call.shapes import axes_of
from .._errors import UnsupportedError

Result = TypeVar("Result")


def _run_with(call: Call, indices: Sequence[int], *arrays: object) -> object:
    replaced = dict(zip(indices, arrays, strict=True))
    return call.replace(operands=[replaced.get(i, operand) for i, operand in enumerate(call.operands)]).run()


def taking(call: Call, indices: Sequence[int]) -> Callable[..., np.ndarray]:
    """`call` as a function of the operands at these indices. It pickles, so workers can be sent it."""
    others = [None if i in indices else operand for i, operand in enumerate(call.operands)]
    return partial(_run_with, call.replace(operands=others), indices)  # type: ignore[return-value]


def indices_of(call: Call, wanted: Callable[[Any], bool]) -> list[int]:
    """Of the wanted operands, in the order in which their labels count. Along an axis, one with the most axes leads."""
    indices = [i for i in call.operation.precedence if wanted(call.operands[i])]
    return sorted(indices, key=lambda i: -np.ndim(call.operands[i])) if call.operation.reduces else indices


def reduced_axes(call: Call) -> tuple[int, ...]:
    return axes_of(call.axis, max(map(np.ndim, call.operands))) if call.operation.reduces else ()


def dropped_axes(call: Call) -> tuple[int, ...]:
    """The axes that the result lacks, or has with length 1."""
    return reduced_axes(call) if any(call.operation.per_line) else ()


def anchors_of(call: Call, index: int) -> list[Any]:
    """The operands whose broadcast shape the one at `index` must fit."""
    return [x for i, x in enumerate(call.operands) if call.operation.operands[index].anchor >> i & 1]


def fitted_axes(call: Call, index: int) -> list[int | None]:
    """For each axis of a weight, bias or scale, the negative axis of the result that it runs along, if any.

    The list is empty where the number of axes does not fit, which resolving then refuses.
    """
    argument, count = call.operation.operands[index], np.ndim(call.operands[index])
    axis = call.axis if argument.axis is None else argument.axis
    ndim = max(map(np.ndim, anchors_of(call, index)), default=0)
    named = axes_of(axis, ndim)
    if argument.fits == "along":
        ordered = [d % ndim for d in axis] if isinstance(axis, tuple | list) else named
        return [d - ndim for d in ordered] if count == len(ordered) else []
    if count == ndim:
        return [None if d in named else d - ndim for d in range(ndim)]
    kept: list[int | None] = [d - ndim for d in range(ndim) if d not in named]
    return kept[len(kept) - count :] if count <= len(kept) else []


def refuse_layers(call: Call) -> None:
    """A layer's axes do not all broadcast, so there is no one way to line their labels up."""
    if call.operation.accumulator >= 0:
        raise UnsupportedError(
            f"{call.operation.name} does not line labels up: pass the array inside, as to_numpy() gives it"
        )


def refuse_gaps(name: str) -> ValueError:
    """For a condition or a mask."""
    return ValueError(f"a condition lacks labels that others have: reindex the argument {name!r} with a fill_value")


def plain(result: Result | QuantizedArray | QuantType) -> Result:
    if isinstance(result, QuantizedArray | QuantType):
        raise UnsupportedError(
            "xarray, pandas and Dask objects cannot hold a quantized result: pass the NumPy array inside, "
            "or ask for a plain dtype"
        )
    return result
