"""The activations. Each passes NaN through, and gives its limit at infinity."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from .._arrays.types import HALVES, Type, numpy_dtype
from .._call.arguments import Argument, X
from .._call.call import Call
from .._errors import UnsupportedError
from .._programs.conversions import convert
from .._programs.graph import SCALAR, Graph, Operand, Value, constant
from . import integers
from .declared import Types
from .elementwise import Elementwise
from .formula import IN_RANGE, SIGNED_UNIT, UNIT, Operands, number_operand
from .registry import function

UPCAST = Argument("upcast", "take float16, compute in float32 and round once to float16", False, "flag")
BETA = Argument("beta", "the factor of x", 1.0, "number", special=(1.0,))
LOWER = Argument("lower", "a number or an array; None leaves this side open", None, "bound", open=-math.inf)
UPPER = replace(LOWER, name="upper", open=math.inf)
SAME_TYPE = "An array of x's shape and type."
PLAIN_TYPE = "An array of x's shape and type. Quantized values give float32."


class OnFloat16List(Elementwise):
    """The functions that oneDNN withholds from the Arm Compute Library for float16."""

    keywords = (UPCAST,)
    upcast: bool

    def takes_float16(self) -> bool:
        return self.upcast

    def result_types(self, call: Call, types: Types, asked: Types, explicit: Sequence[bool]) -> list[Type]:
        (x,), (result,) = self.typed(types), super().result_types(call, types, asked, explicit)
        if x.dtype == "float16" and result.dtype not in ("float32", "float64") and not self.takes_float16():
            raise UnsupportedError(
                f"{self.name} does not take float16 directly. Pass upcast=True to compute in float32 and round once "
                "to float16, or ask for a float32 result with dtype=np.float32."
            )
        return [result]


@function("identity")
class Identity(Elementwise):
    """x.

    >>> pk.identity(np.float32([-1, 0, 2]))
    array([-1.,  0.,  2.], dtype=float32)
    """

    returns, keeps_quantization, sensitive = SAME_TYPE, True, False
    on_integers: Any = staticmethod(integers.unchanged)

    def formula(self, graph: Graph, x: Value) -> Value:
        return x

    def stored_result(self, graph: Graph, operands: Operands, result: Type) -> Value:
        (x,) = self.typed(operands)
        if (x.quant and x.quant.owner) == (result.quant and result.quant.owner):
            return convert(graph, x.stored, result.dtype)
        return super().stored_result(graph, operands, result)


@function("abs")
class Abs(Elementwise):
    """|x|. Integers saturate.

    >>> pk.abs(np.int8([-128, -1, 2]))
    array([127,   1,   2], dtype=int8)
    """

    kernel, returns, sensitive, numpy_cost = "absolute", PLAIN_TYPE, False, 1
    on_integers = staticmethod(integers.absolute)


@function("square")
class Square(Elementwise):
    """x * x. Integers saturate.

    >>> pk.square(np.int8([-3, 20]))
    array([  9, 127], dtype=int8)
    """

    returns, sensitive, numpy_cost = PLAIN_TYPE, False, 1
    on_integers = staticmethod(integers.saturating_multiply)


@function("round")
class Round(Elementwise):
    """The nearest whole number, ties to even.

    >>> pk.round(np.float32([0.5, 1.5, 2.7]))
    array([0., 2., 3.], dtype=float32)
    """

    kernel, returns, sensitive, numpy_cost = "rint", PLAIN_TYPE, False, 1
    on_integers = staticmethod(integers.unchanged)


@function("sqrt")
class Sqrt(Elementwise):
    """The square root, correctly rounded.

    >>> pk.sqrt(np.float32([4, 9]))
    array([2., 3.], dtype=float32)
    """

    kernel, numpy_cost = "root", 2


@function("linear")
class Linear(Elementwise):
    """alpha * x + beta.

    >>> pk.linear(np.float32([-1, 0, 2]), 2, 1)
    array([-1.,  1.,  5.], dtype=float32)
    """

    arguments = X, Argument("alpha", "the slope", 1.0, "number"), Argument("beta", "the value at 0", 0.0, "number")


@function("relu")
class Relu(Elementwise):
    """max(x, 0).

    >>> pk.relu(np.float32([-1, 0, 2]))
    array([0., 0., 2.], dtype=float32)
    """

    returns, keeps_quantization, sensitive, numpy_cost = SAME_TYPE, True, False, 1
    on_integers = staticmethod(integers.relu)

    def stored_result(self, graph: Graph, operands: Operands, result: Type) -> Value:
        (x,) = self.typed(operands)
        if result.dtype not in HALVES or result.dtype != x.dtype:
            return super().stored_result(graph, operands, result)
        # Read as signed integers, the halves above -inf are those that are positive or NaN.
        minus_infinity = int(np.array(-np.inf, numpy_dtype(x.dtype)).view(np.int16))
        return graph.apply("keep_above", x.stored.view("int16"), minus_infinity).view(x.dtype)


@function("clip")
class Clip(Elementwise):
    """min(max(x, lower), upper).

    >>> pk.clip(np.float32([-1, 0, 2]), -0.5, 1)
    array([-0.5,  0. ,  1. ], dtype=float32)
    """

    arguments: tuple[Argument, ...] = X, LOWER, UPPER
    returns, keeps_quantization, sensitive = SAME_TYPE, True, False
    on_integers = staticmethod(integers.clip)

    def natural_type(self, types: Types) -> Type:
        result = super().natural_type(types)
        if result.quant and result.quant.one_channel and any(bound and not bound.scalar for bound in types[1:]):
            return replace(result, quant=result.quant._replace(per_channel=False))  # a bound may broadcast the channel
        return result

    def formula(self, graph: Graph, x: Value, upper: Value, lower: Value | None = None) -> Value:
        lower = lower or constant(0, x.dtype)
        if lower.level == upper.level == SCALAR:
            return graph.apply("clamp", x, lower, upper)
        return graph.apply("minimum", graph.apply("maximum", x, lower), upper)


@function("bounded_relu")
class BoundedRelu(Clip):
    """min(max(x, 0), upper).

    >>> pk.bounded_relu(np.float32([-1, 2, 9]))
    array([0., 2., 6.], dtype=float32)
    """

    arguments = X, replace(UPPER, default=6)

    @staticmethod
    def on_integers(graph: Graph, operands: list[Operand], result: str) -> Value:
        return integers.clip(graph, [operands[0], number_operand(0.0), operands[1]], result)


@function("leaky_relu")
class LeakyRelu(Elementwise):
    """x where x > 0, else alpha * x.

    >>> pk.leaky_relu(np.float32([-1, 0, 2]), 0.25)
    array([-0.25,  0.  ,  2.  ], dtype=float32)
    """

    arguments = X, Argument("alpha", "the slope below 0", 0.01, "number")


@function("elu")
class Elu(OnFloat16List):
    """x where x > 0, else alpha * (exp(x) - 1).

    >>> pk.elu(np.float32([-1, 0, 2]))
    array([-0.63212055,  0.        ,  2.        ], dtype=float32)
    """

    arguments = X, Argument("alpha", "the size of the limit at -inf", 1.0, "number")


@function("sigmoid")
class Sigmoid(OnFloat16List):
    """1 / (1 + exp(-x)).

    >>> pk.sigmoid(np.float32([-1, 0, 2]))
    array([0.2689414, 0.5      , 0.880797 ], dtype=float32)
    """

    returns, ranges = IN_RANGE, UNIT


@function("tanh")
class Tanh(OnFloat16List):
    """alpha * tanh(beta * x).

    >>> pk.tanh(np.float32([-1, 0, 2]))
    array([-0.76159424,  0.        ,  0.9640276 ], dtype=float32)
    """

    arguments = X, replace(BETA, name="alpha", doc="the factor of the result"), BETA
    returns, ranges = IN_RANGE, SIGNED_UNIT

    def formula(self, graph: Graph, x: Value, alpha: Value, beta: Value) -> Value:
        return graph.apply("tanh", x) if alpha.known == beta.known == 1 else graph.apply("scaled_tanh", x, alpha, beta)


@function("softplus")
class Softplus(OnFloat16List):
    """log(1 + exp(beta * x)) / beta.

    >>> pk.softplus(np.float32([-1, 0, 2]))
    array([0.31326172, 0.6931472 , 2.126928  ], dtype=float32)
    """

    arguments = X, replace(BETA, doc="the factor of x; not 0", nonzero=True)

    def formula(self, graph: Graph, x: Value, beta: Value) -> Value:
        return graph.apply("softplus", x) if beta.known == 1 else graph.apply("scaled_softplus", x, beta)


@function("swish")
class Swish(Elementwise):
    """x * sigmoid(beta * x).

    >>> pk.swish(np.float32([-1, 0, 2]), 2)
    array([-0.11920293,  0.        ,  1.9640275 ], dtype=float32)
    """

    arguments = X, BETA

    def formula(self, graph: Graph, x: Value, beta: Value) -> Value:
        return graph.apply("silu", x) if beta.known == 1 else graph.apply("swish", x, beta)


@function("silu")
class Silu(Elementwise):
    """x * sigmoid(x).

    >>> pk.silu(np.float32([-1, 0, 2]))
    array([-0.2689414,  0.       ,  1.761594 ], dtype=float32)
    """


@function("hardswish")
class Hardswish(Elementwise):
    """x * clip(x + 3, 0, 6) / 6.

    >>> pk.hardswish(np.float32([-1, 0, 2]))
    array([-0.33333334,  0.        ,  1.6666667 ], dtype=float32)
    """


@function("hardsigmoid")
class Hardsigmoid(Elementwise):
    """clip(alpha * x + beta, 0, 1).

    >>> pk.hardsigmoid(np.float32([-1, 0, 2]))
    array([0.3333333, 0.5      , 0.8333334], dtype=float32)
    """

    arguments = X, Argument("alpha", "the slope", 1 / 6, "number"), Argument("beta", "the value at 0", 0.5, "number")


@function("gelu")
class Gelu(OnFloat16List):
    """x * Phi(x), where Phi is the normal distribution function.

    >>> pk.gelu(np.float32([-1, 0, 2]))
    array([-0.15865526,  0.        ,  1.9544997 ], dtype=float32)
    """

    arguments = (
        X,
        Argument(
            "approximate", '"none"; "tanh" for the usual tanh form; or "fast", which errs by up to 4 eps * |x|',
            "none", "choice", choices=("none", "tanh", "fast"),
        ),
    )  # fmt: skip
    approximate: str

    def takes_float16(self) -> bool:
        return self.upcast or self.approximate != "none"

    def formula(self, graph: Graph, x: Value) -> Value:
        return graph.apply("gelu" if self.approximate == "none" else f"gelu_{self.approximate}", x)


@function("mish")
class Mish(Elementwise):
    """x * tanh(softplus(x)).

    >>> pk.mish(np.float32([-1, 0, 2]))
    array([-0.30340144,  0.        ,  1.943959  ], dtype=float32)
    """


@function("exp")
class Exp(Elementwise):
    """e to the x.

    >>> pk.exp(np.float32([-1, 0, 2]))
    array([0.36787948, 1.        , 7.3890557 ], dtype=float32)
    """


@function("log")
class Log(Elementwise):
    """The natural logarithm.

    >>> pk.log(np.float32([0, 1, 2]))
    array([     -inf, 0.       , 0.6931472], dtype=float32)
    """


@function("erf")
class Erf(Elementwise):
    """The error function.

    >>> pk.erf(np.float32([-1, 0, 2]))
    array([-0.8427008,  0.       ,  0.9953223], dtype=float32)
    """
