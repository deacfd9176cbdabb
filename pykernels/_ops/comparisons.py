"""Comparisons, which are exact, and `where`."""

import numpy as np

from .._arrays.types import FLOAT32_REACH, FLOATS, RANGES, Type, compute_type, holding, promote, reach
from .._call.arguments import Argument
from .._kernels.chunks.table import COMPARISONS
from .._programs.conversions import convert, flag, load, load_steps, nonzero
from .._programs.graph import Graph, Operand, Value
from . import integers
from .arithmetic import A, B, Binary
from .declared import Types
from .formula import Formula, Operands
from .registry import function


def _rounded_if_finite(graph: Graph, operand: Operand, common: str) -> Value:
    """An operand in float64. A Python number rounds to the array's type only if it is within that type's range."""
    exact = load(graph, operand, "float64")
    if not (operand.weak and common in FLOATS):
        return exact
    rounded = load(graph, operand, "float64", common)
    return graph.apply("where", graph.apply("is_less", graph.apply("absolute", rounded), np.inf, 1), rounded, exact)


def _comparable(graph: Graph, operands: list[Operand]) -> list[Value]:
    """Both in one type, in which they compare as in NumPy."""
    # A Python float beyond 2^63 is a whole number, and float64 would round a 64-bit integer beside it.
    if all(each.is_integer or each.weak and each.weak[0] >= 2**63 for each in operands):
        dtype = holding(*(each.bounds if each.is_integer else RANGES["wide"] for each in operands))
        if not all(each.weak for each in operands) or not any(each.dtype in FLOATS for each in operands):
            return [integers.exactly(graph, each, dtype) for each in operands]
    common, compute = promote(operands), compute_type(operands, Type("float32"))
    far = reach(operands) > {"float16": 65520.0, "float64": np.inf}.get(common, FLOAT32_REACH)
    quantized = [bool(each.quant) for each in operands]
    if all(quantized) or any(quantized) and (far or compute == "float64"):
        return [load(graph, each, "float64") for each in operands]
    if far:
        return [_rounded_if_finite(graph, each, common) for each in operands]
    return [load(graph, each, compute, common if common in FLOATS else "") for each in operands]


class Comparison(Formula):
    arguments = A, B
    keywords = (Argument("as_mask", "give uint8 0 or 255, as the Arm Compute Library does", False, "flag"),)
    returns = "A bool array of the broadcast shape."
    as_mask: bool
    kernel: str
    mirrored, gives_flags, numpy_cost = False, True, 1

    def __init__(self, as_mask: bool) -> None:
        super().__init__(as_mask=as_mask)
        self.flag_type = "uint8" if as_mask else "bool"

    def natural_type(self, types: Types) -> Type:
        return Type(self.flag_type)

    def evaluate(self, graph: Graph, operands: Operands, compute: str, weak_as: str = "") -> Value:
        a, b = _comparable(graph, [each.as_held() for each in self.typed(operands)])[:: -1 if self.mirrored else 1]
        return flag(graph, self.kernel, a, b, 255 if self.as_mask else 1).view(self.natural_type(operands).dtype)


@function("equal")
class Equal(Comparison):
    """a == b.

    >>> pk.equal(np.float32([1, 2, 3]), 2)
    array([False,  True, False])
    """

    kernel = "is_equal"


@function("not_equal")
class NotEqual(Comparison):
    """a != b.

    >>> pk.not_equal(np.float32([1, 2, 3]), 2)
    array([ True, False,  True])
    """

    kernel = "is_not_equal"


@function("less")
class Less(Comparison):
    """a < b.

    >>> pk.less(np.float32([1, 2, 3]), 2)
    array([ True, False, False])
    """

    kernel = "is_less"


@function("less_equal")
class LessEqual(Comparison):
    """a <= b.

    >>> pk.less_equal(np.float32([1, 2, 3]), 2)
    array([ True,  True, False])
    """

    kernel = "is_less_equal"


@function("greater")
class Greater(Comparison):
    """a > b.

    >>> pk.greater(np.float32([1, 2, 3]), 2)
    array([False, False,  True])
    """

    kernel, mirrored = "is_less", True


@function("greater_equal")
class GreaterEqual(Comparison):
    """a >= b.

    >>> pk.greater_equal(np.float32([1, 2, 3]), 2)
    array([False,  True,  True])
    """

    kernel, mirrored = "is_less_equal", True


def _flags(graph: Graph, condition: Operand) -> Value:
    return nonzero(graph, load_steps(graph, condition, "float64") if condition.as_held().quant else condition.stored)


CONDITION = Argument("condition", "an array of any type, which broadcasts with a and b", raw=True, selects=True)


@function("where")
class Where(Binary):
    """a where the condition is not zero, else b.

    >>> pk.where([True, False, True], np.float32([1, 2, 3]), 0)
    array([1., 0., 3.], dtype=float32)
    """

    arguments = CONDITION, A, B
    keeps_bool, numpy_cost = True, 4
    on_integers = staticmethod(integers.unchanged)

    def formula(self, graph: Graph, condition: Operand, a: Value, b: Value) -> Value:
        is_ready = condition.stored.dtype == a.dtype
        return graph.apply(
            "where", condition.stored if is_ready else convert(graph, _flags(graph, condition), a.dtype), a, b
        )

    def stored_result(self, graph: Graph, operands: Operands, result: Type) -> Value:
        condition, *values = (operand for operand in operands if operand)
        made = graph.producer(condition.stored)
        compares_alike = made and made.name in COMPARISONS and made.args[0].dtype == result.dtype in FLOATS
        if compares_alike or any(each.quant for each in (*values, result)):
            return Formula.stored_result(self, graph, operands, result)
        integers.require_fit(values, result.dtype)
        a, b = (convert(graph, value.stored, result.dtype) for value in values)
        return graph.on_bits("choose", a, b, _flags(graph, condition))
