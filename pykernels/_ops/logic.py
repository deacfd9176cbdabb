"""NumPy's logical and bitwise functions, as steps of a fused function."""

from dataclasses import replace

from .._arrays.types import FLOATS, SIZES, Type, promote, unsigned
from .._call.arguments import X
from .._errors import UnsupportedError
from .._programs.conversions import convert, load, wrap
from .._programs.graph import Graph, Operand, Value, constant
from .arithmetic import A, B
from .declared import Types
from .formula import Formula, Operands
from .registry import function

# On the real numbers 0 and 1, which a comparison gives at no cost.
ON_TRUTHS = {"and": ("multiply",), "or": ("maximum",), "xor": ("is_not_equal", 1)}
CONDITIONS = (replace(A, selects=True), replace(B, selects=True))


def truth_of(graph: Graph, operand: Operand, compute: str) -> Value:
    if operand.dtype == "bool":
        return load(graph, operand, compute)
    exact = load(graph, operand, "float64" if operand.weak else compute)
    return convert(graph, graph.apply("is_not_equal", exact, 0, 1), compute)


class Logical(Formula):
    gives_flags, sensitive, numpy_cost = True, False, 1
    connective: str  # a key of ON_TRUTHS, if it has two operands

    def natural_type(self, types: Types) -> Type:
        return Type("bool")

    def evaluate(self, graph: Graph, operands: Operands, compute: str, weak_as: str = "") -> Value:
        truths = [truth_of(graph, operand, compute) for operand in self.typed(operands)]
        if len(truths) == 1:
            return graph.apply("subtract", 1, *truths)
        kernel, *constants = ON_TRUTHS[self.connective]
        return graph.apply(str(kernel), *truths, *map(float, constants))

    def on_words(self, graph: Graph, words: list[Value], ones: int) -> Value:
        """Of integers of one type, bit by bit. With one operand, the bits of `ones` are inverted."""
        if len(words) == 1:
            return graph.on_bits("bitwise_xor", *words, constant(ones, unsigned(words[0].dtype)))
        return graph.on_bits(f"bitwise_{self.connective}", *words)

    def stored_result(self, graph: Graph, operands: Operands, result: Type) -> Value:
        typed = self.typed(operands)
        if result.dtype != "bool" or any(each.as_held().dtype != "bool" for each in typed):
            return super().stored_result(graph, operands, result)
        return self.on_words(graph, [wrap(graph, each.stored, "uint8") for each in typed], 1).view("bool")


class Bitwise(Logical):
    def natural_type(self, types: Types) -> Type:
        common = promote([Type("bool") if each.of_flags else each for each in self.typed(types)])
        if common in FLOATS:
            raise UnsupportedError(
                f"a fused function cannot use &, |, ^ or ~ on {common} values, nor can NumPy: compare them first, and "
                "put each comparison in parentheses"
            )
        return Type(common)

    def evaluate(self, graph: Graph, operands: Operands, compute: str, weak_as: str = "") -> Value:
        dtype = self.natural_type(operands).dtype
        if dtype == "bool":
            return super().evaluate(graph, operands, compute, weak_as)
        stored = [convert(graph, e.stored, "int64") if e.is_real else e.stored for e in self.typed(operands)]
        return self.on_words(graph, [wrap(graph, each, dtype) for each in stored], 2 ** (8 * SIZES[dtype]) - 1)


for _name in ON_TRUTHS:
    _members = {"arguments": (A, B), "connective": _name}
    function(f"logical_{_name}", public=False)(type("Logical", (Logical,), _members | {"arguments": CONDITIONS}))
    function(f"bitwise_{_name}", public=False)(type("Bitwise", (Bitwise,), _members))
function("logical_not", public=False)(type("Not", (Logical,), {"arguments": (replace(X, selects=True),)}))
function("invert", public=False)(type("Invert", (Bitwise,), {}))
