"""Independent references, and the documented error bounds as assertions."""

import operator

import definitions
import ml_dtypes
import mpmath as mp
import numpy as np
import pytest

import pykernels as pk


def quiet(function):
    """`function` without NumPy's floating-point warnings."""
    return np.errstate(all="ignore")(function)


@quiet
def convert(x, dtype=np.float64):
    return np.asarray(x).astype(dtype)


def limits(dtype):
    """A float type's eps and smallest normal number."""
    info = ml_dtypes.finfo(dtype)
    return float(info.eps), float(info.tiny)


def compute_type(dtype):
    return np.float64 if dtype == np.float64 else np.float32


def widen(x):
    """`x` in a type precise enough to judge results of its own type."""
    if x.dtype != np.float64:
        return convert(x)
    if np.finfo(np.longdouble).nmant <= 52:
        pytest.skip("long double is no wider than double here")
    return convert(x, np.longdouble)


def real(x):
    """The values of a plain or quantized array, in float64."""
    if not isinstance(x, pk.QuantizedArray):
        return convert(x)
    scale, zero_point = quant_parameters(x.dtype, x.ndim)
    return scale * (convert(x.data) - zero_point)


def quant_parameters(dtype, ndim):
    """A QuantType's scale and zero point in float64, shaped to broadcast against an array."""
    shape = [1] * ndim
    if dtype.axis is not None:
        shape[dtype.axis] = -1
    return convert(dtype.scale).reshape(shape), convert(dtype.zero_point).reshape(shape)


# Comparing results


def _require(good, got, expected, note):
    """Fails at the first bad element. `note` is a label, or an array of the inputs."""
    assert got.shape == np.shape(expected), f"shape {got.shape}, expected {np.shape(expected)}"
    if not np.all(good):
        at = tuple(map(int, np.argwhere(~np.asarray(good))[0]))
        where = f"input {note[at]!r}" if isinstance(note, np.ndarray) else note
        count = f"{np.size(good) - np.count_nonzero(good)} of {got.size} wrong in shape {got.shape}"
        raise AssertionError(f"{count}; at {at} got {got[at]!r}, expected {np.asarray(expected)[at]!r}; {where}")


@quiet
def assert_equal(got, expected, note="", signed_zero=False):
    """The same type (byte order aside), shape and values, for plain or quantized arrays. NaN equals NaN."""
    if isinstance(expected, pk.QuantizedArray):
        assert isinstance(got, pk.QuantizedArray) and got.dtype == expected.dtype, note
        got, expected = got.data, expected.data
    got, expected = np.asarray(got), np.asarray(expected)
    assert got.dtype == expected.dtype or got.dtype.name == expected.dtype.name, note
    assert got.shape == expected.shape, note
    if got.dtype == expected.dtype and got.tobytes() == expected.tobytes():
        return
    good = got == expected
    if signed_zero:
        good &= np.signbit(convert(got)) == np.signbit(convert(expected))
    _require(good | ((got != got) & (expected != expected)), got, expected, note)


def assert_same_bits(got, expected, note=""):
    """As assert_equal, and zeros have the same sign."""
    assert_equal(got, expected, note, signed_zero=True)


@quiet
def ulp(exact, dtype):
    """The spacing of `dtype` at the exact values."""
    return definitions.ulp(exact, ml_dtypes.finfo(dtype))


@quiet
def assert_within(got, exact, bound, note="", residual=0):
    """|got - exact| <= bound, or the smallest normal number below that number. NaN and inf must match.

    `residual` is what `exact` lacks of the true value, in ULP, where float64 cannot hold it.
    """
    got, exact = np.asarray(got), np.asarray(exact)
    value, tiny, unit = convert(got), limits(got.dtype)[1], ulp(exact, got.dtype)
    subnormal = (np.abs(exact) < tiny) | (np.abs(exact) == tiny) & (np.sign(exact) * residual < 0)
    bound = np.where(subnormal, np.fmax(bound, tiny), bound)
    close = np.isfinite(value) & np.isfinite(exact) & (np.abs((value - exact) / unit - residual) <= bound / unit)
    overflowed = np.isinf(value) & (value == convert(convert(convert(exact), got.dtype)))
    _require(close | overflowed | (value == exact) | (np.isnan(value) & np.isnan(exact)), got, exact, note)


def assert_ulp(got, exact, ulps, note="", residual=0):
    assert_within(got, exact, ulps * ulp(exact, got.dtype), note, residual)


@quiet
def assert_steps(got, exact, note=""):
    """A quantized (or plain integer) result is the correctly rounded, saturated step, except next to a tie."""
    scale, zero_point = 1, 0
    if isinstance(got, pk.QuantizedArray):
        (scale, zero_point), got = quant_parameters(got.dtype, got.ndim), got.data
    info, slack = np.iinfo(got.dtype), 0.002 if got.itemsize == 1 else 0.05
    steps = np.where(np.isnan(exact), 0, exact / scale) + zero_point
    low, high = (np.clip(np.rint(steps + shift), info.min, info.max) for shift in (-slack, slack))
    _require((low <= got) & (got <= high), got, steps, note)


# Integers, as object arrays of Python integers


def wrap(values, dtype):
    info = np.iinfo(dtype)
    return ((values - info.min) % 2**info.bits + info.min).astype(dtype)


def saturate(values, dtype):
    info = np.iinfo(dtype)
    return np.clip(values, info.min, info.max).astype(dtype)


def round_to_integers(x, dtype):
    """Ties to even, saturated, with 0 for NaN."""
    finite = np.clip(np.nan_to_num(convert(x)), -1e30, 1e30)
    return saturate(np.frompyfunc(round, 1, 1)(finite), dtype)


# Two operands: each formula serves float arrays and arrays of Python integers

ARITHMETIC = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "squared_difference": lambda a, b: (a - b) * (a - b),
    "prelu": lambda x, slope: np.where(x > 0, x, x * slope),
}
SELECTIONS = {"maximum": np.maximum, "minimum": np.minimum}
COMPARISONS = {
    name: getattr(np, name) for name in ("equal", "not_equal", "greater", "greater_equal", "less", "less_equal")
}
BINARY = {**ARITHMETIC, **SELECTIONS, "divide": operator.truediv, **COMPARISONS}


@quiet
def binary(name, a, b):
    """The formula in NumPy on two arrays that promote to a float type; halves are computed in float32."""
    dtype = np.result_type(a, b)
    result = np.asarray(BINARY[name](*(convert(convert(v, dtype), compute_type(dtype)) for v in (a, b))))
    return result if name in COMPARISONS else result.astype(dtype)


# Activations


class Activation(definitions.Definition):
    @property
    def function(self):
        return getattr(pk, self.name)

    def __call__(self, x, **options):
        return self.function(x, **self.options, **options)

    @quiet
    def exact(self, x, **parameters):
        return self.formula(real(x), **parameters)

    def largest_error(self, x, exact, dtype):
        kind = np.finfo(compute_type(dtype))
        above, below = (self.bound_for(negative).largest_error(x, exact, kind) for negative in (False, True))
        error = np.where(x < 0, below, above)
        if dtype.itemsize > 2:
            return error
        if self.bound is definitions.ABSOLUTE:  # float32's error, and then the last rounding
            return error + ulp(np.abs(exact) + error, dtype) / 2
        return ulp(exact, dtype)

    @quiet
    def check(self, got, x, precise=None):
        """Holds `got` to the bound of its type. `precise` is the result of `precisely`, for float64."""
        if self.precise is None:
            return assert_equal(got, self.formula(convert(x, compute_type(got.dtype))).astype(got.dtype), x)
        exact, residual = precise or (self.exact(x), 0)
        assert_within(got, exact, self.largest_error(convert(x), exact, got.dtype), x, residual)


@quiet
def precisely(function, rough, *operands):
    """`function` by mpmath, as the nearest float64 and the rest in ULP. `rough` supplies the special values."""
    exact, residual = np.array(rough), np.zeros(len(rough))
    for i in np.flatnonzero(np.isfinite([rough, *operands]).all(axis=0)):
        value = function(*(mp.mpf(float(operand[i])) for operand in operands))
        exact[i] = nearest = float(value)
        if np.isfinite(nearest) and nearest:
            residual[i] = mp.ldexp(value - nearest, 53 - max(mp.frexp(nearest)[1], -1021))
    return exact, residual


ACTIVATIONS = {"-".join([row.name, *row.options.values()]): Activation(**vars(row)) for row in definitions.DEFINITIONS}
REFUSE_FLOAT16 = {"tanh", "sigmoid", "softplus", "elu", "gelu"}
KEEP_INTEGERS = {"identity", "abs", "square", "relu", "bounded_relu", "clip", "round"}


def upcast(name, dtype):
    """The options that let an activation take this type."""
    return {"upcast": True} if name in REFUSE_FLOAT16 and dtype == "float16" else {}


# Along an axis

FORWARD = ("softmax", "log_softmax", "logsumexp")
BACKWARD = {"softmax_backward": "softmax", "log_softmax_backward": "log_softmax"}


@quiet
def softmax_family(x, axis=-1, scale=1.0, mask=None, causal=False):
    """{name: (exact value, bound in units of eps)} for softmax, log_softmax and logsumexp."""
    dtype = np.float32 if isinstance(x, pk.QuantizedArray) else compute_type(x.dtype)
    z = (real(x) if isinstance(x, pk.QuantizedArray) else widen(x)) * convert(scale, dtype)
    keep = np.ones(z.shape, bool)
    if mask is not None and mask.dtype.kind in "biu":
        keep &= mask != 0
    elif mask is not None:
        keep &= mask != -np.inf
        z = widen(convert(z, dtype) + convert(mask, dtype))
    if causal:
        keep &= np.tri(*z.shape[-2:], z.shape[-1] - z.shape[-2], bool)
    z = np.where(keep, z, -np.inf)

    top = z.max(axis, keepdims=True)
    gap, is_top = top - z, z == top
    ties = is_top.sum(axis, keepdims=True)
    log_sum = np.log1p(np.where(is_top, 0, np.exp(-gap)).sum(axis, keepdims=True) + (ties - 1))
    log_p = np.where(np.isfinite(top), -gap - log_sum, np.nan)
    log_p = np.where(keep.any(axis, keepdims=True), log_p, -np.inf)
    runner_up = np.where(ties > 1, 0, np.where(is_top, np.inf, gap).min(axis, keepdims=True))
    total = np.where(np.isfinite(top), top + log_sum, top)
    p = np.exp(log_p)
    return {
        "softmax": (p, (8 + 2 * gap) * p),
        "log_softmax": (log_p, (8 + 2 * np.where(is_top, runner_up, gap)) * np.abs(log_p)),
        "logsumexp": (total.squeeze(axis), 8 * (np.abs(top) + log_sum).squeeze(axis)),
    }


@quiet
def backward(name, grad, y, axis=-1):
    """(exact value, bound in units of eps) of a backward pass."""
    grad, y = (real(v) if isinstance(v, pk.QuantizedArray) else widen(v) for v in (grad, y))
    if name == "softmax_backward":
        first, factor, terms = y * grad, y, grad * y
    else:
        first, factor, terms = grad, np.exp(y), grad
    size = np.abs(first) + np.abs(factor) * np.abs(terms).sum(axis, keepdims=True)
    return first - factor * terms.sum(axis, keepdims=True), 8 * size


@quiet
def assert_row_result(name, got, exact, bound, note=""):
    """Holds a result of any type to what softmax_family or backward gave."""
    note = f"{name} {note}"
    if isinstance(got, pk.QuantizedArray):
        return assert_steps(got, exact, note)
    got = np.asarray(got)
    bound = bound * limits(compute_type(got.dtype))[0]
    if got.itemsize == 2:  # sums that can cancel carry float32's absolute error into the last rounding
        bound = ulp(exact, got.dtype) + (0 if name in ("softmax", "log_softmax") else bound)
    assert_within(got, exact, bound, note)


def check_forward(x, names=FORWARD, **options):
    """Runs the forward functions on a float array and holds each to its bound."""
    expected = softmax_family(x.astype(x.dtype.type), **options)
    for name in names:
        got = getattr(pk, name)(x, **options)
        assert got.dtype.name == x.dtype.name
        assert_row_result(name, got, *expected[name], f"of {x.shape} along {options.get('axis', -1)}")
