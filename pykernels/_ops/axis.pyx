"""Operations along an axis, which may also be a tuple of axes, or None for all. Each takes `out=` and `dtype=`."""
from functools import partial

import numpy as np

from .._arrays.blocked import BlockedArray
from . import blocked
from .containers import positional_axis
from .protocols import Symbol

include "parameters.pxi"

cdef Operation SOFTMAX = operation("softmax"), LOG_SOFTMAX = operation("log_softmax")
cdef Operation LOGSUMEXP = operation("logsumexp"), SOFTMAX_BACKWARD = operation("softmax_backward")
cdef Operation LOG_SOFTMAX_BACKWARD = operation("log_softmax_backward"), LAYER_NORM = operation("layer_norm")
cdef Operation RMS_NORM = operation("rms_norm"), L2_NORMALIZE = operation("l2_normalize")


cdef bint broadcasts_to(values, x) noexcept:
    if not (cnp.PyArray_CheckExact(values) and cnp.PyArray_CheckExact(x)):
        return False
    cdef int d, extra = cnp.PyArray_NDIM(x) - cnp.PyArray_NDIM(values)
    for d in range(0 if extra < 0 else cnp.PyArray_NDIM(values)):
        if cnp.PyArray_DIM(values, d) not in (1, cnp.PyArray_DIM(x, extra + d)):
            return False
    return extra >= 0


cdef object forward(Operation op, x, axis, scale, mask, bint causal, out, dtype, bint squeezed=False):
    cdef bint is_blocked = False
    if not cnp.PyArray_CheckExact(x):
        is_blocked = isinstance(x, BlockedArray) and op is not LOGSUMEXP
        x = x if is_blocked else arguments.shaped(x)
        axis = positional_axis(x, axis)
    any_scale = None
    if not PyFloat_CheckExact(scale) and (isinstance(scale, Symbol) or np.ndim(scale)):
        is_step = isinstance(scale, Symbol) and not scale.is_operand
        scale, any_scale = None, scale if is_step else arguments.derive(partial(arguments.row_scales, axis), x, scale)
    else:
        scale = finite(scale, "scale")
        if <double>scale < 2.0**-60:  # a tiny scale has no second word in float32
            scale, any_scale = None, scale
        elif <double>scale == 1:
            scale = None
    if is_blocked:
        return blocked.forward(op, x, axis, scale, any_scale, mask, causal, out, dtype)
    if mask is not None and not broadcasts_to(mask, x):
        arguments.check_mask(mask, x)
    if causal:
        triangle = arguments.derive(partial(arguments.causal_mask, axis), x)
        limits = arguments.derive(partial(arguments.causal_limits, axis), x)
        return op.call((x, scale, any_scale, mask, triangle, limits), out, dtype, axis, squeezed)
    if scale is None and any_scale is None and mask is None:
        return op.call((x,), out, dtype, axis, squeezed)
    return op.call((x, scale, any_scale, mask), out, dtype, axis, squeezed)


def softmax(x, axis=-1, *, scale=1.0, mask=None, causal=False, out=None, dtype=None):
    """exp(scale * x), divided by its sum along the axis. `scale` may be an array with one value a row.

    A bool or integer `mask` keeps where it is not zero; a float one is added after scaling, and drops where it is
    -inf. `causal=True` keeps column j of row i where j <= i + columns - rows. A row with nothing kept gives zeros.
    """
    return forward(SOFTMAX, x, axis, scale, mask, causal, out, dtype)


def log_softmax(x, axis=-1, *, scale=1.0, mask=None, causal=False, out=None, dtype=None):
    """The logarithm of `softmax`, with the same arguments. What is dropped gives -inf."""
    return forward(LOG_SOFTMAX, x, axis, scale, mask, causal, out, dtype)


def logsumexp(x, axis=-1, *, scale=1.0, mask=None, causal=False, keepdims=False, out=None, dtype=None):
    """log(sum(exp(scale * x))) along the axis, with the arguments of `softmax`."""
    x = arguments.shaped(x)
    if not isinstance(x, Symbol) and 0 in x.shape:
        x, mask, causal = arguments.without_empty_lines(x, positional_axis(x, axis), mask, causal)
    return forward(LOGSUMEXP, x, axis, scale, mask, causal, out, dtype, not keepdims)


cdef object backward(Operation op, grad, y, axis, out, dtype):
    if not (cnp.PyArray_CheckExact(grad) and cnp.PyArray_CheckExact(y) and cnp.PyArray_SAMESHAPE(grad, y)):
        if isinstance(grad, BlockedArray) or isinstance(y, BlockedArray):
            return blocked.backward(op, grad, y, axis, out, dtype)
        grad, y = arguments.shaped(grad), arguments.shaped(y)
        axis = positional_axis(grad, axis)
        if not (isinstance(grad, Symbol) or isinstance(y, Symbol)) and grad.shape != y.shape:
            raise ValueError(f"grad has shape {grad.shape} and y has shape {y.shape}; they must be the same")
    return op.call((grad, y, None), out, dtype, axis)


def softmax_backward(grad, y, axis=-1, *, out=None, dtype=None):
    """y * (grad - sum(grad * y)): the gradient for the input, from the result `y` of `softmax`."""
    return backward(SOFTMAX_BACKWARD, grad, y, axis, out, dtype)


def log_softmax_backward(grad, y, axis=-1, *, out=None, dtype=None):
    """grad - exp(y) * sum(grad): the gradient for the input, from the result `y` of `log_softmax`."""
    return backward(LOG_SOFTMAX_BACKWARD, grad, y, axis, out, dtype)


cdef object lined_up(x, values, axis, str name):
    if (shaped := along_axis(x, values, axis)) is not None:
        return shaped
    if values is None or isinstance(x, Symbol) or isinstance(values, Symbol):
        return values
    return arguments.along(axis, name, tuple(x.shape), values)


cdef object norm(Operation op, x, weight, bias, axis, eps, out, dtype):
    if not cnp.PyArray_CheckExact(x):
        x = arguments.shaped(x)
        axis = positional_axis(x, axis)
    eps = finite(eps, "eps")
    if PyFloat_CheckExact(eps) and <double>eps < 0:
        raise ValueError(f"eps must be zero or more, not {eps}")
    return op.call((x, lined_up(x, weight, axis, "weight"), lined_up(x, bias, axis, "bias"), eps), out, dtype, axis)


def layer_norm(x, weight=None, bias=None, *, axis=-1, eps=1e-5, out=None, dtype=None):
    """(x - mean) / sqrt(variance + eps) * weight + bias, with the biased variance along the axis."""
    return norm(LAYER_NORM, x, weight, bias, axis, eps, out, dtype)


def rms_norm(x, weight=None, *, axis=-1, eps=1e-5, out=None, dtype=None):
    """x / sqrt(mean(x * x) + eps) * weight, along the axis."""
    return norm(RMS_NORM, x, weight, None, axis, eps, out, dtype)


def l2_normalize(x, axis=-1, *, eps=1e-12, out=None, dtype=None):
    """x / max(norm(x), eps), along the axis."""
    return norm(L2_NORMALIZE, x, None, None, axis, eps, out, dtype)
