"""What the elementwise families share."""

from typing import Any

from .._arrays.types import FLOATS, Type, promote
from .._programs.graph import Graph, Value
from .declared import Types
from .formula import Formula, Operands


class Elementwise(Formula):
    """Unless `formula` is overridden, one `kernel` on the operands in their order; by default that of its own name."""

    kernel = ""
    keeps_quantization = False  # where all typed operands share it
    keeps_bool = True
    on_integers: Any = None  # an `integers.Builder`, if plain integers keep their type

    def formula(self, graph: Graph, *values: Any, **named: Any) -> Value:
        return graph.apply(self.kernel or self.name, *named.values())

    def natural_type(self, types: Types) -> Type:
        first, *_ = typed = self.typed(types)
        if self.keeps_quantization and first.quant and all(each.quant == first.quant for each in typed):
            return Type(first.dtype, quant=first.quant)
        common = promote(typed)
        if self.on_integers and common not in FLOATS:
            return Type("int8" if common == "bool" and not self.keeps_bool else common)
        return super().natural_type(types)

    def stored_result(self, graph: Graph, operands: Operands, result: Type) -> Value:
        if self.on_integers and result.is_integer and all(operand.is_integer for operand in self.typed(operands)):
            return self.on_integers(graph, [operand for operand in operands if operand], result.dtype)
        return super().stored_result(graph, operands, result)
