"""The base of the operations that have a driver of their own."""

from collections.abc import Sequence
from typing import Any

from .._arrays.types import Type, accumulator_type, fractional, promote
from .._call.arguments import Argument, Shape
from .._drivers.decode import Decoder
from .._drivers.layer import Driver
from .._drivers.rows import RowDriver
from .._programs.conversions import store
from .._programs.decoders import decoder
from .._programs.graph import Graph, Value
from .._runtime.targets import kernel_module
from .declared import Declared, Types

ACCUMULATOR = Argument("accumulator", "what the driver computes, a tile at a time", fits="computed")
MOST_ENTRIES = 65536  # of a row that a thread holds whole


def decoders(types: Types, to: str) -> list[Decoder | None]:
    return [decoder(each, to) if each else None for each in types]


class Layer(Declared):
    """A driver computes the accumulator from the operands that it reads, and the epilogue makes the result of that.

    A subclass declares its arguments, and writes `result_shape` and `driver`. It may also override `natural_type`,
    `uncut_axes`, and `build`, which is the epilogue.
    """

    fusable = False

    def further_operands(self) -> Sequence[Argument]:
        return (ACCUMULATOR,)

    def result_shape(self, *shapes: Any, **named: Any) -> Shape:
        """From the shape of each declared operand, or None for a missing one. It raises where they do not fit."""
        raise NotImplementedError

    def uncut_axes(self, *shapes: Any, **named: Any) -> Shape:
        """The axes, counted from -1, that each block of a Dask array must hold whole. The others only broadcast."""
        return (-1,)

    def natural_type(self, types: Types) -> Type:
        return Type(fractional(promote(self.typed(types))))

    def driver(self, types: Types, results: Sequence[Type]) -> Driver:
        """It is asked for once for each set of types, and holds nothing of any one call."""
        raise NotImplementedError

    def row_driver(self, module: str, types: Types, results: Sequence[Type], *settings: int) -> Driver:
        """A driver for the row kernel in `_kernels/rows/<module>.pyx`, which reads all the declared operands."""
        real = accumulator_type([self.natural_type(types), *results])
        kernel = kernel_module(f"{module}_{real}").KERNEL
        return RowDriver(self.name, decoders(types[: self.accumulator], real), real, kernel, settings)

    def build(self, graph: Graph, results: Sequence[Type]) -> list[Value]:
        accumulator = graph.inputs[self.accumulator]
        assert accumulator
        return [store(graph, accumulator, results[0])]
