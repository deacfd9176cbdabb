"""The small programs with which layers and `pack` read their operands."""

from functools import cache
from typing import Literal

from .._arrays.types import SIZES, Quantization, Type
from .._drivers.decode import Decoder
from .._runtime.targets import target
from .conversions import convert, load, load_steps, round_to_odd
from .graph import Graph, Value
from .lowering import lower

Rounding = Literal["nearest", "to odd", "in order", "in steps"]


@cache
def _decoder(target_name: str, stored: Type, to: str, rounding: Rounding) -> Decoder:
    def build(graph: Graph) -> list[Value]:
        (operand,) = graph.operands()
        assert operand
        value = operand.stored
        if stored.quant and rounding == "in steps":
            value = load_steps(graph, operand, to)
        elif stored.quant:  # float32 holds the steps of up to 16 bits exactly, so either way there is one rounding
            value = load(graph, operand, to if SIZES[stored.dtype] <= 2 and rounding != "to odd" else "float64")
        if rounding == "in order" and (value.dtype, to) == ("float64", "float32"):
            return [graph.apply("round_in_order", value, result=to)]
        return [round_to_odd(graph, value) if rounding == "to odd" else convert(graph, value, to)]

    graph = Graph([stored], [False])
    graph.joins = False  # a decoder hands one value on from kernel to kernel
    listing = lower(graph, build)
    return Decoder(stored, to, listing, [(name, dtype) for _, name, dtype in graph.parts])


def decoder(stored: Type, to: str, rounding: Rounding = "nearest") -> Decoder:
    """It gives real values as `to`.

    "to odd" gives float32 numbers that are to be rounded to 16 bits. "in order" keeps numbers beyond the range of
    float32 finite and apart, as the entries of a mask need. "in steps" takes the zero point off, and omits the scale.
    """
    varies = bool(stored.quant and stored.quant.per_channel)
    quant = stored.quant and Quantization(0, 0, scale_varies=varies, zero_varies=varies)
    return _decoder(target(), Type(stored.dtype, swapped=stored.swapped, quant=quant), to, rounding)
