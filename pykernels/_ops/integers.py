"""Operations on plain integers, which never pass through a float. Each function builds the result's stored value."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from .._arrays.types import FLOATS, RANGES, Type, bounds_of, holding, promote
from .._programs.conversions import convert, flag, load, nonzero, wrap
from .._programs.graph import SCALAR, Graph, Operand, Value, constant

Builder = Callable[[Graph, list[Operand], str], Value]
Bounds = tuple[float, float]


def exactly(graph: Graph, operand: Operand, dtype: str) -> Value:
    """An operand in a type that holds it. A Python number too large for any is held near 2^100."""
    value = operand.stored
    if value.dtype in FLOATS:
        return convert(graph, graph.apply("clamp", value, -(2.0**100), 2.0**100), dtype)
    return wrap(graph, value, dtype)


def _fits(operand: Type, dtype: str) -> bool:
    return bounds_of(dtype)[0] <= operand.bounds[0] and operand.bounds[1] <= bounds_of(dtype)[1]


def require_fit(operands: list[Operand], result: str) -> None:
    """NumPy's rule for a Python integer."""
    common = promote(operands)
    for operand in operands:
        if operand.weak and operand.is_integer and common not in FLOATS:
            if not (_fits(operand, common) or result not in FLOATS and _fits(operand, result)):
                raise OverflowError(
                    f"a Python integer is out of bounds for {common}: pass a wider dtype=, or a NumPy scalar"
                )


def _common(graph: Graph, operands: list[Operand], *more: Bounds) -> list[Value]:
    dtype = holding(*(operand.bounds for operand in operands), *more)
    return [exactly(graph, operand, dtype) for operand in operands]


def wrapping(name: str) -> Builder:
    """For ring operations, whose low bits depend on the operands' low bits alone."""

    def build(graph: Graph, operands: list[Operand], result: str) -> Value:
        require_fit(operands, result)
        return graph.on_bits(name, *(exactly(graph, operand, result) for operand in operands))

    return build


def saturating_sum(name: str) -> Builder:
    def build(graph: Graph, operands: list[Operand], result: str) -> Value:
        return convert(graph, graph.apply(f"{name}_saturated", *_common(graph, operands, bounds_of(result))), result)

    return build


def _product(graph: Graph, a: Value, b: Value) -> Value:
    return graph.apply("multiply_far", a, b) if a.dtype == "wide" else graph.on_bits("multiply", a, b)


def _product_bounds(a: Bounds, b: Bounds) -> Bounds:
    corners = [x * y for x in a for y in b]
    return min(corners), max(corners)


def saturating_multiply(graph: Graph, operands: list[Operand], result: str) -> Value:
    """Also `square`, where there is one operand."""
    values = _common(graph, operands, _product_bounds(operands[0].bounds, operands[-1].bounds))
    return convert(graph, _product(graph, values[0], values[-1]), result)


def saturating_squared_difference(graph: Graph, operands: list[Operand], result: str) -> Value:
    (low, high), (least, most) = operands[0].bounds, operands[1].bounds
    difference = graph.on_bits("subtract", *_common(graph, operands, (0, max(high - least, most - low) ** 2)))
    return convert(graph, _product(graph, difference, difference), result)


def _is_unsigned(value: Value) -> bool:
    return RANGES[value.dtype][0] == 0


def wrapping_prelu(graph: Graph, operands: list[Operand], result: str) -> Value:
    require_fit(operands, result)
    x, slope = _common(graph, operands, bounds_of(result))
    return wrap(graph, x if _is_unsigned(x) else graph.apply("prelu", x, slope), result)


def saturating_prelu(graph: Graph, operands: list[Operand], result: str) -> Value:
    x, slope = _common(graph, operands, _product_bounds(operands[0].bounds, operands[1].bounds))
    scaled = _product(graph, graph.apply("minimum", x, 0), slope)
    return convert(graph, graph.on_bits("add", graph.apply("maximum", x, 0), scaled), result)


def extreme(name: str) -> Builder:
    def build(graph: Graph, operands: list[Operand], result: str) -> Value:
        require_fit(operands, result)
        return convert(graph, graph.apply(name, *_common(graph, operands)), result)

    return build


def _divided(graph: Graph, name: str, a: Value, b: Value) -> Value:
    by_one_number = b.level == SCALAR and a.dtype != "wide"
    return graph.apply(f"{name}_by" if by_one_number else name, a, b)


def quotient(name: str) -> Builder:
    def build(graph: Graph, operands: list[Operand], result: str) -> Value:
        require_fit(operands, result)
        a, b = _common(graph, operands, bounds_of(result))
        return convert(graph, _divided(graph, name, a, b), result)

    return build


def remainder(graph: Graph, operands: list[Operand], result: str) -> Value:
    """a - a // b * b, or 0 where b is."""
    a, b = _common(graph, operands, bounds_of(result))
    rest = graph.on_bits("subtract", a, graph.on_bits("multiply", _divided(graph, "divide_floor", a, b), b))
    return graph.on_bits("choose", convert(graph, rest, result), constant(0, result), nonzero(graph, b))


def product_of(multiply: Callable[[Value, Value], Value], x: Value, count: int) -> Value:
    """`count` factors x, by repeated squaring."""
    if count == 1:
        return x
    half = product_of(multiply, x, count // 2)
    return multiply(multiply(half, half), x) if count % 2 else multiply(half, half)


def _checked_exponent(graph: Graph, exponent: Operand) -> Operand:
    """An operand of the call is checked before anything is written. What a fused function computes cannot be."""
    value = exponent.stored.memory
    if (made := graph.producer(value)) and made.name == "swap_bytes":
        value = made.args[0].memory
    if value in graph.inputs:
        graph.exponents.add(graph.inputs.index(value))
        return exponent
    signed = exactly(graph, exponent, holding(exponent.bounds))
    return replace(exponent, stored=graph.apply("as_exponent", signed))


def power(graph: Graph, operands: list[Operand], result: str) -> Value:
    require_fit(operands, result)
    if (exponent := operands[1].known) and exponent > 0:
        return product_of(partial(graph.on_bits, "multiply"), exactly(graph, operands[0], result), int(exponent))
    if operands[1].bounds[0] < 0:
        operands = [operands[0], _checked_exponent(graph, operands[1])]
    return wrap(graph, graph.on_bits("power", *_common(graph, operands, bounds_of(result))), result)


def unchanged(graph: Graph, operands: list[Operand], result: str) -> Value:
    return convert(graph, operands[0].stored, result)


def absolute(graph: Graph, operands: list[Operand], result: str) -> Value:
    (x,) = _common(graph, operands, bounds_of(result))
    return convert(graph, x if _is_unsigned(x) else graph.apply("absolute", x), result)


def relu(graph: Graph, operands: list[Operand], result: str) -> Value:
    (x,) = _common(graph, operands)
    return convert(graph, graph.apply("maximum", x, 0), result)


def clip(graph: Graph, operands: list[Operand], result: str) -> Value:
    # Rounding and saturation keep order, so they may be done to the bounds instead of the result.
    (x,) = _common(graph, operands[:1], bounds_of(result))
    bounds = [load(graph, bound, "float64") if bound.quant else bound.stored for bound in operands[1:]]
    value = convert(graph, graph.apply("clamp", x, *(convert(graph, bound, x.dtype) for bound in bounds)), result)
    for bound in operands[1:]:
        if bound.dtype in FLOATS and not bound.scalar:  # a NaN bound gives NaN, which is stored as zero
            real = convert(graph, bound.stored, "float32")
            value = graph.on_bits("choose", value, constant(0, result), flag(graph, "is_equal", real, real))
    return value
