"""The reductions that those of NumPy are made of, in a fused function."""

from .._arrays.types import Type, compute_type
from .._call.arguments import AXIS, KEEPDIMS, Argument, X
from .._programs.graph import TILE, Graph, Operand, Value
from .declared import Types
from .formula import Formula, Operands
from .registry import function

KINDS = ("sum", "count", "max", "nans", "product", "integer_sum", "integer_max", "integer_product")


@function("reduce", public=False)
class Reduction(Formula):
    """Of each line. A count is an exact sum of flags. "max" may pass over a NaN, and "nans" is that NaN or 0.

    The integer kinds take int64, and wrap.
    """

    keywords = Argument("kind", "which", "sum", "choice", choices=KINDS), AXIS, KEEPDIMS
    along_axis, gives_one_value_a_line, is_plain_reduction, sensitive = True, True, True, False
    kind: str

    def __init__(self, kind: str) -> None:
        super().__init__(kind=kind)
        self.merges_by = "max" if kind == "max" else "sum"

    def natural_type(self, types: Types) -> Type:
        is_integer = self.kind == "count" or self.kind.startswith("integer")
        return Type("int64" if is_integer else compute_type(self.typed(types), Type("float32")))

    def stored_result(self, graph: Graph, operands: Operands, result: Type) -> Value:
        if self.kind in ("sum", "count", "max", "nans"):
            return super().stored_result(graph, operands, result)
        return graph.reduce(self.kind, "identity", graph.tile(self.typed(operands)[0].stored))[0]

    def compute_type(self, types: Types, result: Type) -> str:
        return "float64" if self.kind == "count" else super().compute_type(types, result)

    def formula(self, graph: Graph, x: Value) -> Value:
        x = graph.tile(x)
        if self.kind == "nans":
            return graph.reduce("sum", "nan_or_zero", x)[0]
        term = graph.producer(x)
        if self.kind == "max" and term and term.name == "negative" and term.args[0].level == TILE:  # a minimum
            return graph.reduce("max", "negative", *term.args)[0]
        gap = graph.producer(term.args[0]) if term and term.name == "square" else None
        if self.kind == "sum" and gap and gap.name == "subtract" and gap.args[0].level == TILE:
            kernel = "squared_difference" if gap.args[1].level == TILE else "squared_gap"
            return graph.reduce("sum", kernel, *gap.args)[0]
        if self.kind == "sum" and term and term.name in ("square", "multiply") and not (term.reduces or term.flush):
            if all(arg.level == TILE for arg in term.args):  # the reducing kernel can make its terms itself
                return graph.reduce("sum", term.name, *term.args)[0]
        return graph.reduce(self.merges_by, "identity", x)[0]


@function("sum_across", public=False)
class SumAcross(Formula):
    """Adds each line, entry by entry, to the sums at an address. It rides on a pass whose lines are the last axis.

    The sums have the shape (parts, 2, length): the lines of each part, and what rounding took from those.
    """

    arguments = X, Argument("address", "of the sums", raw=True)
    keywords = AXIS, KEEPDIMS
    along_axis, gives_one_value_a_line, is_plain_reduction, sensitive = True, True, True, False
    sums_across = True

    def compute_type(self, types: Types, result: Type) -> str:
        return result.dtype

    def natural_type(self, types: Types) -> Type:
        return Type(self.typed(types)[0].dtype)

    def formula(self, graph: Graph, x: Value, address: Operand) -> Value:
        return graph.reduce("across", "identity", graph.tile(x), address.stored.view(x.dtype))[0]
