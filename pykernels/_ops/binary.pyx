"""Operations on two operands, broadcast as in NumPy. Each takes `out=` and `dtype=`."""
from functools import partial

from .containers import positional_axis
from .protocols import Symbol

include "parameters.pxi"


cdef tuple and_variant(str key, str variant):
    return operation(key), operation(f"{key}:{variant}")


cdef tuple ADD = and_variant("add", "saturate"), SUBTRACT = and_variant("subtract", "saturate")
cdef tuple MULTIPLY = and_variant("multiply", "saturate"), PRELU = and_variant("prelu", "saturate")
cdef tuple SQUARED_DIFFERENCE = and_variant("squared_difference", "saturate"), POWER = and_variant("power", "2")
cdef tuple EQUAL = and_variant("equal", "mask"), NOT_EQUAL = and_variant("not_equal", "mask")
cdef tuple GREATER = and_variant("greater", "mask"), GREATER_EQUAL = and_variant("greater_equal", "mask")
cdef tuple LESS = and_variant("less", "mask"), LESS_EQUAL = and_variant("less_equal", "mask")
cdef Operation MAXIMUM = operation("maximum"), MINIMUM = operation("minimum"), DIVIDE = operation("divide")
cdef Operation WHERE = operation("where"), BIAS_ADD = operation("bias_add")


def add(a, b, *, bint saturate=False, out=None, dtype=None):
    """a + b. Integers wrap, or with `saturate=True` clamp."""
    return (<Operation>ADD[saturate]).call((a, b), out, dtype)


def subtract(a, b, *, bint saturate=False, out=None, dtype=None):
    """a - b. Integers wrap, or with `saturate=True` clamp."""
    return (<Operation>SUBTRACT[saturate]).call((a, b), out, dtype)


def multiply(a, b, *, bint saturate=False, out=None, dtype=None):
    """a * b. Integers wrap, or with `saturate=True` clamp."""
    return (<Operation>MULTIPLY[saturate]).call((a, b), out, dtype)


def squared_difference(a, b, *, bint saturate=False, out=None, dtype=None):
    """(a - b) ** 2. Integers wrap, or with `saturate=True` clamp."""
    return (<Operation>SQUARED_DIFFERENCE[saturate]).call((a, b), out, dtype)


def prelu(x, slope, *, bint saturate=False, out=None, dtype=None):
    """x where x > 0, else slope * x. Integers wrap, or with `saturate=True` clamp."""
    return (<Operation>PRELU[saturate]).call((x, slope), out, dtype)


def maximum(a, b, *, out=None, dtype=None):
    """The larger of a and b; NaN if either is."""
    return MAXIMUM.call((a, b), out, dtype)


def minimum(a, b, *, out=None, dtype=None):
    """The smaller of a and b; NaN if either is."""
    return MINIMUM.call((a, b), out, dtype)


def divide(a, b, rounding=None, *, out=None, dtype=None):
    """a / b. With `rounding` "floor" or "trunc", integers keep their type, and a zero divisor gives 0 and warns."""
    if rounding is None:
        return DIVIDE.call((a, b), out, dtype)
    if rounding not in ("floor", "trunc"):
        raise ValueError(f"rounding must be None, 'floor' or 'trunc', not {rounding!r}")
    return operation(f"divide_{rounding}").call((a, b), out, dtype)


def power(a, b, *, out=None, dtype=None):
    """a ** b, as C's pow. Integers wrap, and refuse negative exponents."""
    return (<Operation>POWER[equals(b, 2) or PyLong_CheckExact(b) and b == 2]).call((a, b), out, dtype)


def where(condition, a, b, *, out=None, dtype=None):
    """a where the condition is not zero, else b."""
    return WHERE.call((a, b, condition), out, dtype)


def equal(a, b, *, bint as_mask=False, out=None, dtype=None):
    """a == b, as bool, or with `as_mask=True` as uint8 0 or 255."""
    return (<Operation>EQUAL[as_mask]).call((a, b), out, dtype)


def not_equal(a, b, *, bint as_mask=False, out=None, dtype=None):
    """a != b, as bool, or with `as_mask=True` as uint8 0 or 255."""
    return (<Operation>NOT_EQUAL[as_mask]).call((a, b), out, dtype)


def greater(a, b, *, bint as_mask=False, out=None, dtype=None):
    """a > b, as bool, or with `as_mask=True` as uint8 0 or 255."""
    return (<Operation>GREATER[as_mask]).call((a, b), out, dtype)


def greater_equal(a, b, *, bint as_mask=False, out=None, dtype=None):
    """a >= b, as bool, or with `as_mask=True` as uint8 0 or 255."""
    return (<Operation>GREATER_EQUAL[as_mask]).call((a, b), out, dtype)


def less(a, b, *, bint as_mask=False, out=None, dtype=None):
    """a < b, as bool, or with `as_mask=True` as uint8 0 or 255."""
    return (<Operation>LESS[as_mask]).call((a, b), out, dtype)


def less_equal(a, b, *, bint as_mask=False, out=None, dtype=None):
    """a <= b, as bool, or with `as_mask=True` as uint8 0 or 255."""
    return (<Operation>LESS_EQUAL[as_mask]).call((a, b), out, dtype)


def bias_add(x, bias, axis=-1, *, out=None, dtype=None):
    """x plus a 1-D bias along one axis, in x's type. Integers saturate once, on the exact sum.

    Quantized operands share a scale, and a plain integer bias counts in x's steps. A `dtype` with another scale
    requantizes.
    """
    if (lined_up := along_axis(x, bias, axis)) is not None:
        bias = lined_up
    elif not (isinstance(x, Symbol) and axis == -1):
        x = arguments.shaped(x)
        bias = arguments.derive(partial(arguments.bias_along, positional_axis(x, axis)), x, bias)
    return BIAS_ADD.call((x, bias), out, dtype)
