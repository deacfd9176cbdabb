"""The steps of `jit` that no public function has: `astype`, and NumPy's integer functions, which wrap."""

from .._arrays.types import NAMES, RANGES, Type
from .._call.arguments import Argument, X
from .._programs.conversions import cast
from .._programs.graph import Graph, Value, constant
from .arithmetic import A, B
from .declared import Types
from .formula import Formula, Operands
from .registry import function


@function("astype", public=False)
class Astype(Formula):
    arguments = X, Argument("to", "the result's type", "float32", "choice", choices=NAMES)
    to: str
    numpy_cost = 1

    def natural_type(self, types: Types) -> Type:
        return Type(self.to)

    def stored_result(self, graph: Graph, operands: Operands, result: Type) -> Value:
        return cast(graph, self.typed(operands)[0].stored, self.to)


class OnIntegers(Formula):
    """Its operands and its result have one integer type."""

    numpy_cost = 1

    def natural_type(self, types: Types) -> Type:
        return Type(self.typed(types)[0].dtype)

    def stored_result(self, graph: Graph, operands: Operands, result: Type) -> Value:
        return self.formula(graph, *(each.stored for each in self.typed(operands)))


def _negative(graph: Graph, x: Value) -> Value:
    return graph.on_bits("subtract", constant(0, x.dtype), x)


@function("integer_negative", public=False)
class Negative(OnIntegers):
    def formula(self, graph: Graph, x: Value) -> Value:
        return _negative(graph, x)


@function("integer_abs", public=False)
class Absolute(OnIntegers):
    def formula(self, graph: Graph, x: Value) -> Value:
        return graph.apply("maximum", x, _negative(graph, x)) if RANGES[x.dtype][0] else x


@function("integer_square", public=False)
class Square(OnIntegers):
    def formula(self, graph: Graph, x: Value) -> Value:
        return graph.on_bits("multiply", x, x)


@function("integer_sign", public=False)
class Sign(OnIntegers):
    def formula(self, graph: Graph, x: Value) -> Value:
        return graph.apply("clamp", x, max(RANGES[x.dtype][0], -1), 1)


@function("left_shift", public=False)
class LeftShift(OnIntegers):
    arguments = A, B

    def formula(self, graph: Graph, a: Value, b: Value) -> Value:
        return graph.on_bits("left_shift", a, b)


@function("right_shift", public=False)
class RightShift(LeftShift):
    def formula(self, graph: Graph, a: Value, b: Value) -> Value:
        return graph.apply("right_shift", a, b)
