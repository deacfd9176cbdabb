"""Conversions between types, plain and quantized."""

from collections.abc import Sequence
from dataclasses import replace

from .._arrays.types import Type, fractional
from .._call.arguments import DTYPE, X
from .._call.call import Call
from .._errors import UnsupportedError
from .._programs.conversions import load, store_steps
from .._programs.graph import Graph, Value
from .activations import Identity
from .declared import Types
from .formula import Operands
from .registry import function


def _asked_name(call: Call) -> str:
    return str(getattr(call.out, "dtype", None) if call.dtype is None else call.dtype)


@function("cast")
class Cast(Identity):
    """x as another plain type. To an integer type it rounds ties to even and saturates, and NaN gives 0.

    >>> pk.cast(np.float32([2.5, 300]), np.int8)
    array([  2, 127], dtype=int8)
    """

    arguments = X, replace(DTYPE, doc="the result's type, a NumPy dtype; or pass `out`")
    returns, fusable = "An array of x's shape and the type asked for.", False

    def result_types(self, call: Call, types: Types, asked: Types, explicit: Sequence[bool]) -> list[Type]:
        if not asked[0] or asked[0].quant:
            raise UnsupportedError(f"cast needs a plain dtype, not {_asked_name(call)}; for a QuantType, call quantize")
        return [asked[0]] if explicit[0] else super().result_types(call, types, asked, explicit)


@function("quantize")
class Quantize(Identity):
    """round(x / scale) + zero_point, ties to even and saturated, as ONNX's QuantizeLinear.

    >>> pk.quantize(np.float32([1, 2.2]), pk.QuantType(np.int8, 0.5)).data
    array([2, 4], dtype=int8)
    """

    arguments = X, replace(DTYPE, doc="the result's `QuantType`; or pass `out`")
    returns, fusable = "A `QuantizedArray` of x's shape.", False

    def result_types(self, call: Call, types: Types, asked: Types, explicit: Sequence[bool]) -> list[Type]:
        if not (asked[0] and asked[0].quant):
            raise UnsupportedError(
                f"quantize needs a QuantType, not {_asked_name(call)}; calibrate makes one, and cast gives plain types"
            )
        return [asked[0]]

    def stored_result(self, graph: Graph, operands: Operands, result: Type) -> Value:
        (x,) = self.typed(operands)
        if x.quant or not result.quant:
            return super().stored_result(graph, operands, result)
        compute = "float64" if fractional(x.dtype) == "float64" else "float32"  # float32, unless that loses bits of x
        steps = graph.apply("divide", load(graph, x, compute), graph.part(result.quant, "scale", compute))
        return store_steps(graph, graph.apply("rint", steps) if compute == "float64" else steps, None, result)


@function("dequantize")
class Dequantize(Identity):
    """The real values of a `QuantizedArray`.

    >>> pk.dequantize(pk.QuantizedArray(np.int8([2, 4]), pk.QuantType(np.int8, 0.5)))
    array([1., 2.], dtype=float32)
    """

    arguments = replace(X, name="q", doc="a `QuantizedArray`"), replace(DTYPE, doc="the result's type, a NumPy dtype")
    returns, keeps_quantization, on_integers = "A float32 array of q's shape.", False, None

    def formula(self, graph: Graph, q: Value) -> Value:
        return q

    def result_types(self, call: Call, types: Types, asked: Types, explicit: Sequence[bool]) -> list[Type]:
        if not self.typed(types)[0].quant:
            given = type(call.operands[0]).__name__
            raise UnsupportedError(f"dequantize takes a QuantizedArray, not {given}: wrap the stored integers in one")
        if asked[0] and asked[0].quant:
            raise UnsupportedError("dequantize gives plain types; to requantize, call quantize")
        return super().result_types(call, types, asked, explicit)
