"""Operations on plain integers, which never pass through a float. Each function builds the result's stored value."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._arrays.types import FLOATS, RANGES, Given, bounds_of, holding, promote
from .conversions import convert, flag, load, wrap
from .graph import Graph, Value, constant

Builder = Callable[[Graph, list[Given], str], Value]
Bounds = tuple[float, float]


def exactly(graph: Graph, index: int, dtype: str) -> Value:
    """An operand in a type that holds it. A Python number too large for any is held near 2^100."""
    value = graph.operand(index)
    if value.dtype in FLOATS:
        return convert(graph, graph.apply("clamp", value, -(2.0**100), 2.0**100), dtype)
    return wrap(graph, value, dtype)


def _fits(given: Given, dtype: str) -> bool:
    return bounds_of(dtype)[0] <= given.bounds[0] and given.bounds[1] <= bounds_of(dtype)[1]


def require_fit(data: list[Given], result: str) -> None:
    """NumPy's rule for a Python integer."""
    common = promote(data)
    for given in data:
        if given.weak and given.is_integer and common not in FLOATS:
            if not (_fits(given, common) or result not in FLOATS and _fits(given, result)):
                raise OverflowError(
                    f"a Python integer is out of bounds for {common}: pass a wider dtype=, or a NumPy scalar"
                )


def _common(graph: Graph, data: list[Given], *more: Bounds) -> list[Value]:
    dtype = holding(*(given.bounds for given in data), *more)
    return [exactly(graph, i, dtype) for i in range(len(data))]


def wrapping(name: str) -> Builder:
    """For ring operations, whose low bits depend on the operands' low bits alone."""

    def build(graph: Graph, data: list[Given], result: str) -> Value:
        require_fit(data, result)
        return graph.on_bits(name, *(exactly(graph, i, result) for i in range(2)))

    return build


def saturating_sum(name: str) -> Builder:
    def build(graph: Graph, data: list[Given], result: str) -> Value:
        return convert(graph, graph.apply(f"{name}_saturated", *_common(graph, data, bounds_of(result))), result)

    return build


def _product(graph: Graph, a: Value, b: Value) -> Value:
    return graph.apply("multiply_far", a, b) if a.dtype == "wide" else graph.on_bits("multiply", a, b)


def _product_bounds(a: Bounds, b: Bounds) -> Bounds:
    corners = [x * y for x in a for y in b]
    return min(corners), max(corners)


def saturating_multiply(graph: Graph, data: list[Given], result: str) -> Value:
    """Also `square`, where there is one operand."""
    values = _common(graph, data, _product_bounds(data[0].bounds, data[-1].bounds))
    return convert(graph, _product(graph, values[0], values[-1]), result)


def saturating_squared_difference(graph: Graph, data: list[Given], result: str) -> Value:
    (low, high), (least, most) = data[0].bounds, data[1].bounds
    difference = graph.on_bits("subtract", *_common(graph, data, (0, max(high - least, most - low) ** 2)))
    return convert(graph, _product(graph, difference, difference), result)


def _is_unsigned(value: Value) -> bool:
    return RANGES[value.dtype][0] == 0


def wrapping_prelu(graph: Graph, data: list[Given], result: str) -> Value:
    require_fit(data, result)
    x, slope = _common(graph, data, bounds_of(result))
    return wrap(graph, x if _is_unsigned(x) else graph.apply("prelu", x, slope), result)


def saturating_prelu(graph: Graph, data: list[Given], result: str) -> Value:
    x, slope = _common(graph, data, _product_bounds(data[0].bounds, data[1].bounds))
    scaled = _product(graph, graph.apply("minimum", x, 0), slope)
    return convert(graph, graph.on_bits("add", graph.apply("maximum", x, 0), scaled), result)


def extreme(name: str) -> Builder:
    def build(graph: Graph, data: list[Given], result: str) -> Value:
        require_fit(data, result)
        return convert(graph, graph.apply(name, *_common(graph, data)), result)

    return build


def quotient(name: str) -> Builder:
    def build(graph: Graph, data: list[Given], result: str) -> Value:
        require_fit(data, result)
        return convert(graph, graph.apply(name, *_common(graph, data, bounds_of(result))), result)

    return build


def _refuse_negative_exponents(operands: Sequence[Any]) -> None:
    if np.size(operands[1]) and np.min(operands[1]) < 0:
        raise ValueError("integers to negative integer powers are not allowed: pass a float dtype=")


def power(graph: Graph, data: list[Given], result: str) -> Value:
    require_fit(data, result)
    if data[1].bounds[0] < 0:
        graph.precheck = _refuse_negative_exponents
    return wrap(graph, graph.on_bits("power", *_common(graph, data, bounds_of(result))), result)


def unchanged(graph: Graph, data: list[Given], result: str) -> Value:
    return convert(graph, graph.operand(0), result)


def absolute(graph: Graph, data: list[Given], result: str) -> Value:
    (x,) = _common(graph, data, bounds_of(result))
    return convert(graph, x if _is_unsigned(x) else graph.apply("absolute", x), result)


def relu(graph: Graph, data: list[Given], result: str) -> Value:
    (x,) = _common(graph, data)
    return convert(graph, graph.apply("maximum", x, 0), result)


def clip(graph: Graph, data: list[Given], result: str) -> Value:
    # Rounding and saturation keep order, so they may be done to the bounds instead of the result.
    (x,) = _common(graph, data, bounds_of(result))
    bounds = [load(graph, i, "float64") if g and g.quant else graph.operand(i) for i, g in enumerate(graph.givens) if i]
    value = convert(graph, graph.apply("clamp", x, *(convert(graph, bound, x.dtype) for bound in bounds)), result)
    for bound, given in zip(bounds, graph.givens[1:], strict=True):
        if given and given.dtype in FLOATS and not given.scalar:  # a NaN bound gives NaN, which is stored as zero
            bound = convert(graph, bound, "float32")
            value = graph.on_bits("choose", value, constant(0, result), flag(graph, "is_equal", bound, bound))
    return value
