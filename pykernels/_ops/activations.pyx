"""The activations. Each takes `out=` and `dtype=`, passes NaN through, and gives its limit at infinity."""
include "parameters.pxi"

cdef Operation IDENTITY = operation("identity"), ABS = operation("abs"), SQUARE = operation("square")
cdef Operation SQRT = operation("sqrt"), LINEAR = operation("linear"), RELU = operation("relu")
cdef Operation CLIP = operation("clip"), LEAKY_RELU = operation("leaky_relu"), SWISH = operation("swish")
cdef Operation SILU = operation("silu"), HARDSWISH = operation("hardswish"), HARDSIGMOID = operation("hardsigmoid")
cdef Operation GELU_TANH = operation("gelu_tanh"), MISH = operation("mish"), EXP = operation("exp")
cdef Operation LOG = operation("log"), ERF = operation("erf"), ROUND = operation("round")


cdef tuple and_upcast(str key):
    return operation(key), operation(f"{key}:upcast")


cdef tuple ELU = and_upcast("elu"), SIGMOID = and_upcast("sigmoid"), GELU = and_upcast("gelu")
cdef tuple TANH = and_upcast("tanh"), SCALED_TANH = and_upcast("scaled_tanh")
cdef tuple SOFTPLUS = and_upcast("softplus"), SCALED_SOFTPLUS = and_upcast("scaled_softplus")
cdef object ZERO = 0.0, INFINITY = float("inf"), MINUS_INFINITY = -INFINITY


def identity(x, *, out=None, dtype=None):
    """x."""
    return IDENTITY.call((x,), out, dtype)


def abs(x, *, out=None, dtype=None):
    """|x|. Integers saturate."""
    return ABS.call((x,), out, dtype)


def square(x, *, out=None, dtype=None):
    """x * x. Integers saturate."""
    return SQUARE.call((x,), out, dtype)


def sqrt(x, *, out=None, dtype=None):
    """The square root, correctly rounded."""
    return SQRT.call((x,), out, dtype)


def linear(x, alpha=1.0, beta=0.0, *, out=None, dtype=None):
    """alpha * x + beta."""
    return LINEAR.call((x, finite(alpha, "alpha"), finite(beta, "beta")), out, dtype)


def relu(x, *, out=None, dtype=None):
    """max(x, 0)."""
    return RELU.call((x,), out, dtype)


cdef inline object bound(value, str name, default):
    if value is None:
        return default
    if PyLong_CheckExact(value) or PyFloat_CheckExact(value) and <double>value == <double>value:
        return value
    return arguments.as_bound(value, name)


def bounded_relu(x, upper=6, *, out=None, dtype=None):
    """min(max(x, 0), upper)."""
    return CLIP.call((x, ZERO, bound(upper, "upper", INFINITY)), out, dtype)


def clip(x, lower=None, upper=None, *, out=None, dtype=None):
    """min(max(x, lower), upper). None leaves a side open."""
    return CLIP.call((x, bound(lower, "lower", MINUS_INFINITY), bound(upper, "upper", INFINITY)), out, dtype)


def leaky_relu(x, alpha=0.01, *, out=None, dtype=None):
    """x where x > 0, else alpha * x."""
    return LEAKY_RELU.call((x, finite(alpha, "alpha")), out, dtype)


def elu(x, alpha=1.0, *, bint upcast=False, out=None, dtype=None):
    """x where x > 0, else alpha * (exp(x) - 1). float16 needs `upcast=True` or a float32 result."""
    return (<Operation>ELU[upcast]).call((x, finite(alpha, "alpha")), out, dtype)


def sigmoid(x, *, bint upcast=False, out=None, dtype=None):
    """1 / (1 + exp(-x)). float16 needs `upcast=True` or a float32 result."""
    return (<Operation>SIGMOID[upcast]).call((x,), out, dtype)


def tanh(x, alpha=1.0, beta=1.0, *, bint upcast=False, out=None, dtype=None):
    """alpha * tanh(beta * x). float16 needs `upcast=True` or a float32 result."""
    alpha, beta = finite(alpha, "alpha"), finite(beta, "beta")
    if equals(alpha, 1) and equals(beta, 1):
        return (<Operation>TANH[upcast]).call((x,), out, dtype)
    return (<Operation>SCALED_TANH[upcast]).call((x, alpha, beta), out, dtype)


def softplus(x, beta=1.0, *, bint upcast=False, out=None, dtype=None):
    """log(1 + exp(beta * x)) / beta. float16 needs `upcast=True` or a float32 result."""
    beta = finite(beta, "beta")
    if equals(beta, 1):
        return (<Operation>SOFTPLUS[upcast]).call((x,), out, dtype)
    if equals(beta, 0):
        raise ValueError("beta must not be 0, since softplus divides by it")
    return (<Operation>SCALED_SOFTPLUS[upcast]).call((x, beta), out, dtype)


def swish(x, beta=1.0, *, out=None, dtype=None):
    """x * sigmoid(beta * x)."""
    beta = finite(beta, "beta")
    return SILU.call((x,), out, dtype) if equals(beta, 1) else SWISH.call((x, beta), out, dtype)


def silu(x, *, out=None, dtype=None):
    """x * sigmoid(x)."""
    return SILU.call((x,), out, dtype)


def hardswish(x, *, out=None, dtype=None):
    """x * clip(x + 3, 0, 6) / 6."""
    return HARDSWISH.call((x,), out, dtype)


def hardsigmoid(x, alpha=1.0 / 6.0, beta=0.5, *, out=None, dtype=None):
    """clip(alpha * x + beta, 0, 1)."""
    return HARDSIGMOID.call((x, finite(alpha, "alpha"), finite(beta, "beta")), out, dtype)


def gelu(x, approximate="none", *, bint upcast=False, out=None, dtype=None):
    """x * Phi(x), or with `approximate="tanh"` the usual tanh form.

    The exact form needs `upcast=True` or a float32 result for float16.
    """
    if approximate == "none":
        return (<Operation>GELU[upcast]).call((x,), out, dtype)
    if approximate == "tanh":
        return GELU_TANH.call((x,), out, dtype)
    raise ValueError(f"approximate must be 'none' or 'tanh', not {approximate!r}")


def mish(x, *, out=None, dtype=None):
    """x * tanh(softplus(x))."""
    return MISH.call((x,), out, dtype)


def exp(x, *, out=None, dtype=None):
    """e to the x."""
    return EXP.call((x,), out, dtype)


def log(x, *, out=None, dtype=None):
    """The natural logarithm."""
    return LOG.call((x,), out, dtype)


def erf(x, *, out=None, dtype=None):
    """The error function."""
    return ERF.call((x,), out, dtype)


def round(x, *, out=None, dtype=None):
    """The nearest whole number, ties to even."""
    return ROUND.call((x,), out, dtype)
