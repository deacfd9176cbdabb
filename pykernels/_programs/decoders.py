"""The small programs with which layers and `pack` read their operands."""

from functools import cache

from .._arrays.types import SIZES, Quantization, Type
from .._drivers.decode import Decoder
from .._runtime.targets import target
from .conversions import convert, load, round_to_odd
from .graph import Graph, Value
from .lowering import lower


@cache
def _decoder(target_name: str, stored: Type, to: str, to_odd: bool) -> Decoder:
    def build(graph: Graph) -> list[Value]:
        (operand,) = graph.operands()
        assert operand
        value = operand.stored
        if stored.quant:  # float32 holds the steps of up to 16 bits exactly, so either way there is one rounding
            value = load(graph, operand, to if SIZES[stored.dtype] <= 2 and not to_odd else "float64")
        return [round_to_odd(graph, value) if to_odd else convert(graph, value, to)]

    graph = Graph([stored], [False])
    listing = lower(graph, build)
    return Decoder(stored, to, listing, [(name, dtype) for _, name, dtype in graph.parts])


def decoder(stored: Type, to: str, to_odd: bool = False) -> Decoder:
    """It gives real values as `to`. With `to_odd`, they are float32 numbers that are to be rounded to 16 bits."""
    varies = bool(stored.quant and stored.quant.per_channel)
    quant = stored.quant and Quantization(0, 0, scale_varies=varies, zero_varies=varies)
    return _decoder(target(), Type(stored.dtype, swapped=stored.swapped, quant=quant), to, to_odd)
