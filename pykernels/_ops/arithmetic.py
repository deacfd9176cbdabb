"""Arithmetic on two operands, broadcast as in NumPy."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from .._arrays.types import FLOATS, SIZES, Type, promote
from .._call.arguments import Argument, X
from .._call.call import Call
from .._programs.conversions import convert, load, load_steps, store_steps, widen_for
from .._programs.graph import Graph, Operand, Value
from . import integers
from .declared import Types
from .elementwise import Elementwise
from .formula import Operands
from .registry import function

A, B = replace(X, name="a"), replace(X, name="b", doc="likewise; it broadcasts with a")
SATURATE = Argument("saturate", "clamp plain integers to the type's range, where they would wrap", False, "flag")


class Binary(Elementwise):
    arguments: tuple[Argument, ...] = A, B
    returns = "An array of the broadcast shape and the promoted type. Quantized values give float32."
    sensitive, keeps_bool = False, False


class Saturating(Binary):
    keywords = (SATURATE,)
    saturate: bool
    integer_forms: tuple[integers.Builder, integers.Builder]  # wrapping, and saturating

    def on_integers(self, graph: Graph, operands: list[Operand], result: str) -> Value:
        return self.integer_forms[self.saturate](graph, operands, result)


class Sum(Saturating):
    """One kernel takes two 8-bit quantized operands to an 8-bit result."""

    sign, numpy_cost = 1, 1

    def stored_result(self, graph: Graph, operands: Operands, result: Type) -> Value:
        a, b = self.typed(operands)
        if not (
            a.quant and b.quant and result.quant and a.dtype == b.dtype == result.dtype and SIZES[a.dtype] == 1
            and not any(quant.per_channel for quant in (a.quant, b.quant, result.quant))
            and self.compute_type(operands, result) == "float32"
        ):  # fmt: skip
            return super().stored_result(graph, operands, result)
        step = graph.part(result.quant, "scale", "float64")
        first, second = (graph.apply("divide", graph.part(q, "scale", "float64"), step) for q in (a.quant, b.quant))
        second = second if self.sign > 0 else graph.apply("negative", second)
        zeros = [
            graph.apply("multiply", factor, graph.part(q, "zero", "float64"))
            for factor, q in ((first, a.quant), (second, b.quant))
        ]
        offset = graph.apply("negative", graph.apply("add", *zeros))
        numbers = (convert(graph, number, "float32") for number in (first, second, offset))
        return graph.apply("pack_sum", a.stored, b.stored, *numbers, graph.part(result.quant, "zero", "float32"))


@function("add")
class Add(Sum):
    """a + b.

    >>> pk.add(np.int8([100, 1]), 100, saturate=True)
    array([127, 101], dtype=int8)
    """

    integer_forms = integers.wrapping("add"), integers.saturating_sum("add")
    keeps_flags = True


@function("subtract")
class Subtract(Sum):
    """a - b.

    >>> pk.subtract(np.float32([1, 2, 3]), 2)
    array([-1.,  0.,  1.], dtype=float32)
    """

    integer_forms, sign = (integers.wrapping("subtract"), integers.saturating_sum("subtract")), -1


@function("multiply")
class Multiply(Saturating):
    """a * b.

    >>> pk.multiply(np.float32([1, 2, 3]), 2)
    array([2., 4., 6.], dtype=float32)
    """

    integer_forms = integers.wrapping("multiply"), integers.saturating_multiply
    keeps_flags, numpy_cost = True, 1


@function("squared_difference")
class SquaredDifference(Saturating):
    """(a - b) ** 2.

    >>> pk.squared_difference(np.float32([1, 2, 3]), 3)
    array([4., 1., 0.], dtype=float32)
    """

    integer_forms = integers.wrapping("squared_difference"), integers.saturating_squared_difference
    sensitive = True


@function("prelu")
class Prelu(Saturating):
    """x where x > 0, else slope * x.

    >>> pk.prelu(np.float32([-1, 0, 2]), np.float32(0.25))
    array([-0.25,  0.  ,  2.  ], dtype=float32)
    """

    arguments = X, replace(X, name="slope", doc="likewise; it broadcasts with x")
    integer_forms = integers.wrapping_prelu, integers.saturating_prelu


@function("maximum")
class Maximum(Binary):
    """The larger of a and b; NaN if either is.

    >>> pk.maximum(np.float32([1, 2, 3]), 2)
    array([2., 2., 3.], dtype=float32)
    """

    returns = "An array of the broadcast shape and the promoted type. A QuantType that both share is kept."
    keeps_quantization, keeps_bool, numpy_cost = True, True, 1

    def on_integers(self, graph: Graph, operands: list[Operand], result: str) -> Value:
        return integers.extreme(self.name)(graph, operands, result)


@function("minimum")
class Minimum(Maximum):
    """The smaller of a and b; NaN if either is.

    >>> pk.minimum(np.float32([1, 2, 3]), 2)
    array([1., 2., 2.], dtype=float32)
    """


@function("divide")
class Divide(Binary):
    """a / b. With a rounding, integers keep their type and are exact, and a zero divisor gives 0 and warns.

    >>> pk.divide(np.int32([7, -7]), 2, "floor")
    array([ 3, -4], dtype=int32)
    """

    arguments = A, B, Argument("rounding", 'None, "floor" or "trunc"', None, "choice", choices=(None, "floor", "trunc"))
    numpy_cost = 2

    def __init__(self, rounding: str | None) -> None:
        super().__init__(rounding=rounding)
        self.is_true_division = not rounding
        if rounding:
            self.kernel, self.sensitive = f"divide_{rounding}", True
            self.on_integers = integers.quotient(self.kernel)

    def formula(self, graph: Graph, a: Value, b: Value) -> Value:
        divisor = float(np.frombuffer(b.constant, b.dtype)[0]) if b.constant and not self.kernel else 0
        if abs(math.frexp(divisor)[0]) == 0.5 and 2.0**-100 < abs(divisor) < 2.0**100:  # the same bits, sooner
            return graph.apply("multiply", a, 1 / divisor)
        return super().formula(graph, a=a, b=b)


@function("remainder", public=False)
class Remainder(Binary):
    sensitive, on_integers = True, staticmethod(integers.remainder)


@function("power")
class Power(Binary):
    """a ** b, as C's pow. Integers wrap, and refuse negative exponents.

    >>> pk.power(np.float32([1, 2, 3]), 2)
    array([1., 4., 9.], dtype=float32)
    """

    arguments = A, replace(B, special=tuple(sorted({n / 2 for n in range(-12, 17)} | {*range(-8, 17)})))
    sensitive = checks_integers = True
    on_integers = staticmethod(integers.power)

    def formula(self, graph: Graph, a: Value, b: Value) -> Value:
        if not b.known:
            return graph.apply("power", a, b)
        # Each rounding on the way can cost 1 ULP of the 4 allowed. float64 has room for all of a float32's.
        if -2 <= b.known <= 4:
            return self._products(graph, a, b.known)
        if a.dtype == "float64":
            return graph.apply("power", a, b)
        return convert(graph, self._products(graph, convert(graph, a, "float64"), b.known), a.dtype)

    @staticmethod
    def _products(graph: Graph, x: Value, exponent: float) -> Value:
        def multiply(a: Value, b: Value) -> Value:
            return graph.apply("square", a) if a is b else graph.apply("multiply", a, b)

        whole, half = divmod(abs(exponent), 1)
        if not half:
            return integers.product_of(multiply, graph.apply("divide", 1, x) if exponent < 0 else x, int(whole))
        result = graph.apply("power_root", x)
        result = graph.apply("divide", 1, result) if exponent < 0 else result
        if not whole:
            return result
        rest = integers.product_of(multiply, graph.apply("absolute", x), int(whole))
        return graph.apply("divide" if exponent < 0 else "multiply", result, rest)


@function("negative", public=False)
class Negative(Elementwise):
    sensitive, numpy_cost = False, 1

    def natural_type(self, types: Types) -> Type:
        return Type(promote(self.typed(types)))


@function("bias_add")
class BiasAdd(Binary):
    """x plus a 1-D bias along one axis. Integers saturate once, on the exact sum. Quantized operands share a scale, and
    a plain integer bias counts in x's steps. A `dtype` with another scale requantizes.

    >>> pk.bias_add(np.int8([[100, 1], [2, 3]]), np.int8([100, 10]))
    array([[127,  11],
           [102,  13]], dtype=int8)
    """

    arguments = (
        X,
        replace(X, name="bias", doc="one value for each index along the axis", fits="along"),
        Argument("axis", "the axis of the bias: 1 for NCHW", -1, "axis"),
    )
    returns, kernel = "An array of x's shape and type.", "add"
    on_integers = staticmethod(integers.saturating_sum("add"))

    def natural_type(self, types: Types) -> Type:
        x, _ = self.typed(types)
        return Type("int8" if x.dtype == "bool" else x.dtype, quant=x.quant)

    def result_types(self, call: Call, types: Types, asked: Types, explicit: Sequence[bool]) -> list[Type]:
        x, bias = self.typed(types)
        if x.quant and bias.quant and x.quant.scale_owner != bias.quant.scale_owner:
            scales = " and ".join(str(operand.dtype.scale) for operand in call.operands)
            raise ValueError(
                f"bias_add needs x and bias to share a scale, but they have {scales}. "
                "Requantize the bias with quantize, or use add."
            )
        return super().result_types(call, types, asked, explicit)

    def evaluate(self, graph: Graph, operands: Operands, compute: str, weak_as: str = "") -> Value:
        x, bias = self.typed(operands)
        if not (x.quant and bias.is_integer):
            return super().evaluate(graph, operands, compute, weak_as)
        real_bias = graph.apply("multiply", load(graph, bias, compute), graph.part(x.quant, "scale", compute))
        return graph.apply("add", load(graph, x, compute), real_bias)

    def stored_result(self, graph: Graph, operands: Operands, result: Type) -> Value:
        x, bias = self.typed(operands)
        if not x.quant or bias.dtype in FLOATS:
            return super().stored_result(graph, operands, result)
        same_scale = result.quant and result.quant.scale_owner == x.quant.scale_owner
        if same_scale and not any(each.quant and each.quant.has_zero_point for each in (x, bias, result)):
            return self.on_integers(graph, [x, bias], result.dtype)
        compute = "float32" if max(SIZES[x.dtype], SIZES[bias.dtype]) <= 2 else "float64"  # either way the sum is exact
        steps = graph.apply(
            "add", load_steps(graph, x, compute), (load_steps if bias.quant else load)(graph, bias, compute)
        )
        if same_scale:
            return store_steps(graph, steps, None, result)
        if result.quant:
            steps = widen_for(graph, steps, result, x.quant, result.quant)
            ratio = graph.apply("divide", *(graph.part(q, "scale", "float64") for q in (x.quant, result.quant)))
            return store_steps(graph, steps, convert(graph, ratio, steps.dtype), result)
        if SIZES[result.dtype] > 2 and result.dtype != "float32":
            steps = convert(graph, steps, "float64")
        return convert(graph, graph.apply("multiply", steps, graph.part(x.quant, "scale", steps.dtype)), result.dtype)
