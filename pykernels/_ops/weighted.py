"""What `dense` and the convolutions share: the types of their sums, and the epilogue."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from .._arrays.types import FLOATS, Type, accumulator_type, fused_compute_type
from .._call.arguments import Argument
from .._call.call import Call
from .._drivers.decode import Decoder
from .._errors import UnsupportedError
from .._programs.conversions import load, store
from .._programs.decoders import decoder
from .._programs.graph import Graph, Value
from .._runtime.targets import features, kernel_module
from .arithmetic import Add
from .declared import AnyType, Types, allowed_type
from .layer import ACCUMULATOR, Layer, decoders

ADD = Add(saturate=False)
OWN_OPERANDS = 6  # x, the weights, the bias, the addend, the residual and the accumulator; the activation's follow
BIAS = Argument("bias", "one value an output", None)
EPILOGUE = (
    Argument("addend", "an array that broadcasts to the result, and is added before the activation", None),
    Argument("activation", "an elementwise function of one array, as `fuse` takes it", None, "activation"),
    Argument("residual", "an array that broadcasts to the result", None),
)
RESULT_TYPE = "It has x's float type; float32 for a quantized x; and saturated int32 where all is plain integers."


class Products(NamedTuple):
    """The first arguments of a `GemmDriver`."""

    name: str
    decoders: list[Decoder | None]
    accumulator_type: str
    kernel: int
    widen: int
    is_int8: bool


def _has_8_bit_operands(x: Type, weights: Type) -> bool:
    return x.dtype in ("int8", "uint8") and weights.dtype not in FLOATS


def _is_finer_than_float32(operand: Type | None) -> bool:
    if operand is None or operand.quant:
        return False
    return operand.is_integer if operand.weak else accumulator_type([operand]) == "float64"


class Weighted(Layer):
    """activation(sums + bias + addend) + residual, for sums of products of x and the weights."""

    outside_fuse = "call it outside, and pass the steps that follow it as activation="
    one_scale_a_sum = "one scale for each row of x and each output: pass a float bias, or pack with group=None"
    activation: Any = None  # a `Formula`, or the operation of a fused function

    def further_operands(self) -> Sequence[Argument]:
        if self.activation is None:
            return (ACCUMULATOR,)
        if self.activation.reduces or not self.activation.fusable:
            raise UnsupportedError(f"activation must be elementwise: call {self.activation.name} on the layer's result")
        return ACCUMULATOR, *map(self._as_own_operand, self.activation.operands)

    def _as_own_operand(self, argument: Argument) -> Argument:
        """An anchor is a set of operands, as bits. Those of the activation move up, behind the layer's own, and the
        accumulator stands in for any that the layer's values go to."""
        is_fed = any(argument.anchor >> k & 1 for k in self.activation.first_argument)
        anchor = argument.anchor << OWN_OPERANDS | is_fed << (OWN_OPERANDS - 1)
        return replace(argument, name="an array of the activation", anchor=anchor)

    def _for_activation(self, value: AnyType, operands: Sequence[AnyType | None]) -> list[AnyType | None]:
        """Its operands, when it is applied to `value`."""
        own = operands[OWN_OPERANDS:]
        return [value if k in self.activation.first_argument else each for k, each in enumerate(own)]

    def natural_type(self, types: Types) -> Type:
        integers = Type("int32")
        if all(each is None or each.is_integer for each in types[: OWN_OPERANDS - 1]):
            if not self.activation or self.activation.natural_type(self._for_activation(integers, types)) == integers:
                return integers
        return super().natural_type([types[0], *[None] * (len(types) - 1)])

    def result_types(self, call: Call, types: Types, asked: Types, explicit: Sequence[bool]) -> list[Type]:
        natural, residual = self.natural_type(types), types[4]
        if asked[0] and self.activation and not residual:  # the flags of a comparison may go to integers or to bool
            last = self.activation.natural_type(self._for_activation(Type("float32"), types))
            natural = last if last.is_integer else natural
        return [allowed_type(self.name, natural, asked[0], explicit[0])]

    def has_exact_sums(self, x: Type, weights: Type) -> bool:
        """Whether x and the weights are integers, and each sum has one scale."""
        scales_vary = any(each.quant and each.quant.along_sums for each in (x, weights))
        return _has_8_bit_operands(x, weights) and not scales_vary

    def products(self, name: str, types: Types, results: Sequence[Type], quantizes: bool = False) -> Products:
        """`quantizes` is for a float x and integer weights."""
        x, weights, bias, addend, residual, *_ = types
        assert x and weights
        is_exact = self.has_exact_sums(x, weights)
        step_bias = bias if bias and bias.is_integer and _has_8_bit_operands(x, weights) else None
        if step_bias and not is_exact:
            raise UnsupportedError(
                f"an integer bias counts in steps of both scales, so it needs {self.one_scale_a_sum}"
            )
        if step_bias and step_bias.weak and step_bias.dtype != "int64":
            raise ValueError("an integer bias must fit 64 bits: pass a float")
        widen = kernel_module("gemm_float32").WIDEN
        if not (is_exact or quantizes):
            real = accumulator_type([x, weights, *results])
            kernel = kernel_module(f"gemm_{real}").KERNEL
            return Products(f"{name}({real})", decoders([x, None, None], real), real, kernel, widen, False)
        real = accumulator_type(results)
        if weights.quant and weights.quant.along_sums:  # the kernel adds the groups up in float32
            real = "float32"
        elif is_exact and any(map(_is_finer_than_float32, (addend, residual, None if step_bias else bias))):
            real = "float64"  # exact sums must stay so until what could cancel them has been added
        feature = next(iter(features()), "")
        inputs = [decoder(x, "float32", "in steps"), None, *decoders([step_bias], "float64")]
        kernel = kernel_module("gemm_int8", feature).KERNEL
        return Products(f"{name}({feature or 'bytes'})", inputs, real, kernel, widen, True)

    def build(self, graph: Graph, results: Sequence[Type]) -> list[Value]:
        _, _, bias, addend, residual, value, *_ = operands = graph.operands()
        assert value
        typed = [each for each in (value, bias, addend, residual) if each]
        if self.activation:
            typed += self.activation.typed(self._for_activation(value, operands))
        real = Type(fused_compute_type(typed, results))
        for term in filter(None, (bias, addend)):
            value = ADD.as_step(graph, [value, term], real)
        if self.activation:
            value = self.activation.as_step(graph, self._for_activation(value, operands), real)
        if residual:
            value = ADD.as_step(graph, [value, residual], real)
        return [store(graph, graph.tile(value.stored if value.is_real else load(graph, value, real.dtype)), results[0])]
