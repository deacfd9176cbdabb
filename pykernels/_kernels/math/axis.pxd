# The terms of the operations along an axis. A line is the run of elements that is reduced together.
from libc.math cimport INFINITY

from pykernels._kernels.math.arithmetic cimport where
from pykernels._kernels.math.constants cimport by_width, clamp, largest, smallest_normal
from pykernels._kernels.math.exponential cimport exp, exp_nonpositive
from pykernels._kernels.math.logarithm cimport log1p_nonnegative
from pykernels._kernels.simd.simd cimport (
    bits, either, equal, fma, fma_exact, from_bits, keep, larger, less, mask, not_equal, root, select, splat, vec,
)


cdef struct Pair:
    vec first
    vec second


cdef inline Pair pair(vec first, vec second) noexcept nogil:
    cdef Pair both
    both.first, both.second = first, second
    return both


# Exponentials are carried 2^LIFT times too large, so that terms far below the largest still count in a sum.
cdef enum:
    LIFT = 48


cdef inline vec unlift(vec x) noexcept nogil:
    return x * splat(1.0 / (1ULL << LIFT))


cdef inline vec scaled_gap(vec x, vec top, vec scale, vec scale_low) noexcept nogil:
    # The scale comes in two words, both positive: its rounding would otherwise bias every term of a sum alike.
    return fma(x - top, scale, (x - top) * scale_low)


cdef inline vec exp_gap(vec x, vec top) noexcept nogil:
    return exp_nonpositive(x - top, LIFT, True)


cdef inline vec exp_scaled_gap(vec x, vec top, vec scale, vec scale_low) noexcept nogil:
    return exp_nonpositive(scaled_gap(x, top, scale, scale_low), LIFT, True)


cdef inline Pair apart_from_top(vec x, vec top, vec term) noexcept nogil:
    # The largest terms, each exactly 1, are summed apart, so that log1p can see a rest far below 1.
    cdef vec tied = keep(equal(x - top, splat(0)), term)
    return pair(term - tied, tied)


cdef inline Pair exp_others(vec x, vec top) noexcept nogil:
    return apart_from_top(x, top, exp_gap(x, top))


cdef inline Pair exp_scaled_others(vec x, vec top, vec scale, vec scale_low) noexcept nogil:
    return apart_from_top(x, top, exp_scaled_gap(x, top, scale, scale_low))


cdef inline vec log_total(vec others, vec tops) noexcept nogil:
    return log1p_nonnegative(unlift(others) + (unlift(tops) - splat(1)))


cdef inline vec log_share(vec x, vec top, vec scale, vec total) noexcept nogil:
    return fma(x - top, scale, -total)


cdef inline vec add_mask(vec x, vec addend, vec scale) noexcept nogil:
    return select(equal(addend, splat(-INFINITY)), addend, fma_exact(x, scale, addend))


cdef inline vec drop_unless(vec x, vec kept) noexcept nogil:
    return where(kept, x, splat(-INFINITY))


cdef inline mask is_not_finite(vec x) noexcept nogil:
    return not_equal(x - x, splat(0))


cdef inline void add_compensated(vec* total, vec* error, vec term) noexcept nogil:
    # Knuth's two-sum: `error` gains exactly what the rounding of the new total lost.
    cdef vec new = total[0] + term, taken = new - total[0]
    total[0], error[0] = new, error[0] + ((total[0] - (new - taken)) + (term - taken))


cdef inline vec softmax_gradient(vec grad, vec y, vec total) noexcept nogil:
    return y * (grad - total)


cdef inline vec log_softmax_gradient(vec grad, vec y, vec total) noexcept nogil:
    return fma(-exp(y), total, grad)


cdef inline Pair moments(vec x) noexcept nogil:
    return pair(x, x * x)


cdef inline Pair moments_about(vec x, vec centre) noexcept nogil:
    return moments(x - centre)


cdef inline vec padded_variance(vec mean, vec squares, vec share, vec eps) noexcept nogil:
    # The variance plus eps; `share` is 1 / length.
    return fma(-mean, mean, squares * share) + eps


cdef inline vec inverse_root(vec x) noexcept nogil:
    return splat(1) / root(x)


cdef inline mask is_unreliable(vec mean, vec padded_variance) noexcept nogil:
    # Squares that overflowed or underflowed, or a mean large enough to cancel digits of the variance.
    cdef vec least = larger(by_width(1e-25, 1e-280), splat(4) * mean * mean)
    return either(less(padded_variance, least), is_not_finite(padded_variance))


cdef inline vec inverse_binade(vec x) noexcept nogil:
    # The power of two that brings x > 0 near 1.
    x = clamp(x, smallest_normal(), largest() * splat(0.25))
    return splat(1) / from_bits(bits(x) & bits(splat(INFINITY)))


cdef inline vec standardize(vec x, vec mean, vec factor) noexcept nogil:
    return (x - mean) * factor


cdef inline vec standardize_affine(vec x, vec weight, vec bias, vec mean, vec factor) noexcept nogil:
    return fma(standardize(x, mean, factor), weight, bias)


cdef inline vec rescale(vec x, vec weight, vec factor) noexcept nogil:
    return x * factor * weight


cdef inline vec nan_or_zero(vec x) noexcept nogil:
    return select(equal(x, x), splat(0), x)
