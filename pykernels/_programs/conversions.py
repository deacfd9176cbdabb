"""Between the types that arrays store and the types that kernels compute in."""

from __future__ import annotations

import numpy as np

from .._arrays.quantized import per_channel
from .._arrays.types import FLOATS, HALVES, RANGES, SIZES, Given, bounds_of, unsigned
from .graph import LINE, SCALAR, Graph, Value, constant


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
        value = graph.apply("minimum", value.view("uint8"), 1)  # a view can hold other bytes than 0 and 1
    if SIZES[value.dtype] != SIZES[dtype]:
        value = graph.apply("identity", value, result=unsigned(dtype))
    return value.view(dtype)


def _pack(graph: Graph, value: Value, factor: Value, zero_point: np.ndarray, storage: str) -> Value:
    low, high = RANGES[storage]
    limits = (graph.capture(np.asarray(part), "float32") for part in (low - zero_point, high - zero_point, zero_point))
    return graph.apply("pack", value, factor, *limits, result="uint16" if storage == "int16" else storage).view(storage)


def convert(graph: Graph, value: Value, dtype: str) -> Value:
    """`value` as `dtype`, rounded once; to an integer it also saturates, and NaN gives zero."""
    source = value.dtype
    if source == dtype:
        return value
    if source == "bool":
        return convert(graph, wrap(graph, value, "uint8"), dtype)
    if source in HALVES:
        return convert(graph, graph.apply("identity", value, result="float32"), dtype)
    if dtype == "bool":
        return flag(graph, "is_not_equal", value, constant(0, source)).view("bool")
    if dtype in HALVES:
        if source != "float32" and SIZES[source] > 2:
            value = graph.apply("round_to_odd", convert(graph, value, "float64"), result="float32")
        return graph.apply("identity", convert(graph, value, "float32"), result=dtype)
    if dtype in FLOATS:
        return graph.apply("identity", value, result=dtype)
    if source == "float32" and SIZES[dtype] <= 2:
        return _pack(graph, value, constant(1, source), np.array(0), dtype)
    if source == "float32" and dtype == "int32":
        return graph.apply("round_float", value, result=dtype)
    if source in FLOATS:
        return graph.apply("round_double", convert(graph, value, "float64"), result=dtype)
    (low, high), (least, most) = bounds_of(source), bounds_of(dtype)
    if low < least or high > most:
        value = graph.apply("clamp", value, max(low, least), min(high, most))
    return wrap(graph, value, dtype)


def load_steps(graph: Graph, index: int, compute: str, scaled: bool = False) -> Value:
    """A quantized operand's `stored - zero_point`, times its scale if `scaled`."""
    given, value = graph.givens[index], graph.operand(index)
    assert given and given.quant
    zero, scale = (
        graph.capture(per_channel(part, given.quant, given.ndim), compute)
        for part in (given.quant.zero_point, given.quant.scale if scaled else 1)
    )
    if compute == "float32" and SIZES[given.dtype] <= 2 and zero.level == scale.level == SCALAR:
        return graph.apply("unpack", value, zero, scale, result=compute)
    value = convert(graph, value, compute)
    if np.any(given.quant.zero_point):
        value = graph.apply("subtract", value, zero)
    return graph.apply("multiply", value, scale) if scaled else value


def load(graph: Graph, index: int, compute: str, weak_as: str = "") -> Value:
    """An operand's real value. A Python number is first rounded to `weak_as`, as NumPy would."""
    given = graph.givens[index]
    assert given
    if given.quant:
        return load_steps(graph, index, compute, scaled=True)
    value = graph.operand(index)
    return convert(graph, convert(graph, value, weak_as) if given.weak and weak_as else value, compute)


def store_steps(graph: Graph, value: Value, factor: np.ndarray, result: Given) -> Value:
    """`round(value * factor) + zero_point`, saturated, in a quantized result's storage."""
    assert result.quant
    zero = per_channel(result.quant.zero_point, result.quant, result.ndim)
    if SIZES[result.dtype] > 2 or not np.all((1e-30 < factor) & (factor < 1e30)):
        value = convert(graph, value, "float64")
    if value.dtype == "float64" and np.any(factor != 1):
        value, factor = graph.apply("multiply", value, graph.capture(factor, "float64")), np.array(1)
    if SIZES[result.dtype] > 2:
        steps = graph.apply("rint", value)
        steps = graph.apply("where", graph.apply("is_equal", steps, steps, 1), steps, 0)
        return convert(graph, graph.apply("add", steps, graph.capture(zero, "float64")), result.dtype)
    value, multiplier = convert(graph, value, "float32"), graph.capture(factor, "float32")
    last = graph.producer(value)
    if last and last.name == "multiply" and last.args[1].level == LINE and multiplier.level == SCALAR:
        value, multiplier = last.args[0], graph.apply("multiply", last.args[1], multiplier)
    return _pack(graph, value, multiplier, zero, result.dtype)


def result_scale(result: Given) -> np.ndarray:
    assert result.quant
    return per_channel(result.quant.scale, result.quant, result.ndim).astype(np.float64)


def store(graph: Graph, value: Value, result: Given) -> Value:
    """A real value in the result's storage."""
    if result.quant:
        return store_steps(graph, value, 1 / result_scale(result), result)
    return convert(graph, value, result.dtype)
