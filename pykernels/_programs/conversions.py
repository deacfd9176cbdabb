"""Between the types that arrays store and the types that kernels compute in."""

import numpy as np

from .._arrays.types import FLOATS, HALVES, RANGES, SIZES, Quantization, Type, bounds_of, unsigned
from .._kernels.chunks.table import COMPARISONS
from .graph import LINE, SCALAR, Graph, Operand, Value, constant


def flag(graph: Graph, comparison: str, a: Value, b: Value, yes: int = 1) -> Value:
    """A byte: `yes` where the comparison holds, else 0."""
    if a.dtype in FLOATS:
        return graph.apply(comparison, a, b, constant(yes, unsigned(a.dtype)).view(a.dtype), result="uint8")
    run = graph.on_bits if comparison in ("is_equal", "is_not_equal") else graph.apply
    return run(comparison, a, b, constant(yes, "uint8"), result="uint8")


def nonzero(graph: Graph, value: Value) -> Value:
    """A byte that is zero exactly where `value` is."""
    if SIZES[value.dtype] == 1:
        return value.view("uint8")
    return convert(graph, value, "bool").view("uint8")


def wrap(graph: Graph, value: Value, dtype: str) -> Value:
    """An integer's low bits, or its extension, as `dtype`."""
    if value.dtype == "bool":
        made, value = graph.producer(value), value.view("uint8")
        if not (made and made.name in (*COMPARISONS, "bitwise_and", "bitwise_or", "bitwise_xor")):
            value = graph.apply("minimum", value, 1)  # a view can hold other bytes than 0 and 1
    if SIZES[value.dtype] != SIZES[dtype]:
        value = graph.apply("identity", value, result=unsigned(dtype))
    return value.view(dtype)


def _pack(graph: Graph, value: Value, factor: Value, zero: Value, storage: str) -> Value:
    known = np.frombuffer(zero.constant, "float32")
    low, high = (end - known[0] if zero.constant else graph.apply("subtract", end, zero) for end in RANGES[storage])
    packed = graph.apply("pack", value, factor, low, high, zero, result="uint16" if storage == "int16" else storage)
    return packed.view(storage)


def round_to_odd(graph: Graph, value: Value) -> Value:
    """`value` as a float32 that rounds to a 16-bit float as `value` itself would."""
    if value.dtype == "float32" or SIZES[value.dtype] <= 2:
        return convert(graph, value, "float32")
    if value.dtype in ("int64", "uint64") and not value.constant:
        value = graph.apply("with_sticky_bit", value, result="float64")
    return graph.apply("round_to_odd", convert(graph, value, "float64"), result="float32")


def convert(graph: Graph, value: Value, dtype: str) -> Value:
    """`value` as `dtype`, rounded once; to an integer it also saturates, and NaN gives zero."""
    source = value.dtype
    if source == dtype:
        return value
    if value.constant and source in ("int64", "float32", "float64") and dtype in ("float32", "float64"):
        return constant(np.frombuffer(value.constant, source)[0], dtype)
    if source in ("bool", "uint8") and dtype in ("float32", "float64") and (made := graph.producer(value)):
        if made.name in COMPARISONS and made.args[0].dtype in FLOATS:  # it can give a float itself
            return convert(graph, graph.apply(made.name, *made.args[:2], made.args[2].memory.constant[0]), dtype)
    if source == "bool":
        return convert(graph, wrap(graph, value, "uint8"), dtype)
    if source in HALVES:
        return convert(graph, graph.apply("identity", value, result="float32"), dtype)
    if dtype == "bool":
        return flag(graph, "is_not_equal", value, constant(0, source)).view("bool")
    if dtype in HALVES:
        return graph.apply("identity", round_to_odd(graph, value), result=dtype)
    if dtype in FLOATS:
        return graph.apply("identity", value, result=dtype)
    if source == "float32" and SIZES[dtype] <= 2:
        return _pack(graph, value, constant(1, source), constant(0, source), dtype)
    if source == "float32" and dtype == "int32":
        return graph.apply("round_float", value, result=dtype)
    if source in FLOATS:
        return graph.apply("round_double", convert(graph, value, "float64"), result=dtype)
    (low, high), (least, most) = bounds_of(source), bounds_of(dtype)
    if low < least or high > most:
        value = graph.apply("clamp", value, max(low, least), min(high, most))
    return wrap(graph, value, dtype)


def cast(graph: Graph, value: Value, dtype: str) -> Value:
    """`value` as NumPy's `astype` gives it: to an integer type it drops the fraction, and wraps."""
    if dtype in (*FLOATS, "bool", value.dtype):
        return convert(graph, value, dtype)
    if value.dtype in FLOATS:
        real = convert(graph, value, "float32") if value.dtype in HALVES else value
        value = graph.apply("truncate", real, result="int32" if SIZES[dtype] < 4 or dtype == "int32" else "int64")
    return wrap(graph, value, dtype)


def load_steps(graph: Graph, operand: Operand, compute: str, scaled: bool = False) -> Value:
    """A quantized operand's `stored - zero_point`, times its scale if `scaled`."""
    assert operand.quant
    zero = graph.part(operand.quant, "zero", compute)
    scale = graph.part(operand.quant, "scale", compute) if scaled else constant(1, compute)
    if compute == "float32" and SIZES[operand.dtype] <= 2 and zero.level == scale.level == SCALAR:
        return graph.apply("unpack", operand.stored, zero, scale, result=compute)
    value = convert(graph, operand.stored, compute)
    if operand.quant.has_zero_point:
        value = graph.apply("subtract", value, zero)
    return graph.apply("multiply", value, scale) if scaled else value


def load(graph: Graph, operand: Operand, compute: str, weak_as: str = "") -> Value:
    """An operand's real value. A Python number is first rounded to `weak_as`, as NumPy would."""
    if operand.quant and not operand.is_real:
        return load_steps(graph, operand, compute, scaled=True)
    value = convert(graph, operand.stored, weak_as) if operand.weak and weak_as else operand.stored
    value = convert(graph, value, compute)
    if operand.known is not None:
        value.known = operand.known
    return value


def store_steps(graph: Graph, value: Value, factor: Value | None, result: Type) -> Value:
    """`round(value * factor) + zero_point`, saturated, in a quantized result's storage. `factor` has value's type."""
    assert result.quant
    if value.dtype == "float64" and factor:
        value, factor = graph.apply("multiply", value, factor), None
    if SIZES[result.dtype] > 2:
        steps = graph.apply("rint", convert(graph, value, "float64"))
        steps = graph.apply("where", graph.apply("is_equal", steps, steps, 1), steps, 0)
        return convert(graph, graph.apply("add", steps, graph.part(result.quant, "zero", "float64")), result.dtype)
    value, factor = convert(graph, value, "float32"), factor or constant(1, "float32")
    last = graph.producer(value)
    if last and last.name == "multiply" and last.args[1].level == LINE and factor.level == SCALAR:
        value, factor = last.args[0], graph.apply("multiply", last.args[1], factor)
    return _pack(graph, value, factor, graph.part(result.quant, "zero", "float32"), result.dtype)


def widen_for(graph: Graph, value: Value, result: Type, *scales: Quantization) -> Value:
    """`value` in the type in which it can be multiplied by these scales or their inverses, to give the result."""
    narrow = SIZES[result.dtype] <= 2 and all(quant.is_moderate for quant in scales)
    return value if narrow else convert(graph, value, "float64")


def store(graph: Graph, value: Value, result: Type) -> Value:
    """A real value in the result's storage."""
    if not result.quant:
        return convert(graph, value, result.dtype)
    value = value if value.dtype in ("float32", "float64") else convert(graph, value, "float32")  # a flag
    value = widen_for(graph, value, result, result.quant)
    return store_steps(graph, value, graph.part(result.quant, "inverse", value.dtype), result)
