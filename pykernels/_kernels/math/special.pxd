# Functions of probability: the normal distribution's tails, and logarithms of odds and of sums.
from libc.math cimport M_LOG2E

from pykernels._kernels.math.activations cimport softplus_excess
from pykernels._kernels.math.arithmetic cimport maximum, minimum
from pykernels._kernels.math.constants cimport by_width, ln2_high, ln2_low, power_of_two, rounder, with_sign_of
from pykernels._kernels.math.exponential cimport Reduced, exp_floor, expm1_near_zero, reduce_by_ln2
from pykernels._kernels.math.logarithm cimport log, log1p_moderate, log1p_reduced, log_normal, not_positive_normal
from pykernels._kernels.math.series cimport Ratio, erfc_ratio, gauss_series, gelu_ratio
from pykernels._kernels.simd.simd cimport (
    BIAS, absolute, equal, fma, fma_exact, keep, larger, less, mask, not_equal, select, smaller, splat, vec,
)


cdef inline vec gauss_tail(vec a, vec b, double start, double slope, Ratio ratio) noexcept nogil:
    # e^(-a b / 2) / (start + a (slope - ratio)), with one division. a b is never rounded on its way into the
    # exponential, and the rounding of `ratio.bottom` all but cancels, since it is a factor on both sides.
    cdef vec shifted = fma(a * b, splat(-M_LOG2E / 2), rounder(BIAS))
    cdef vec n = shifted - rounder(BIAS)
    cdef vec r = fma(n, splat(2) * ln2_low(), fma_exact(a, b, n * (splat(2) * ln2_high())))
    cdef vec line = fma(a, splat(slope), splat(start))
    cdef vec lost = fma_exact(a, splat(slope), splat(start) - line)
    cdef vec divisor = fma_exact(ratio.bottom, line, fma(ratio.bottom, lost, -a * ratio.top))
    return fma(ratio.bottom * r, gauss_series(r), ratio.bottom) / divisor * power_of_two(shifted)


cdef inline vec ndtr(vec x) noexcept nogil:
    # Phi(x) = 1 - Phi(-x). At the limit, the power of two is zero.
    cdef vec a = smaller(by_width(13.27, 37.66), absolute(x))
    cdef vec tail = gauss_tail(a, a, 2, 2.5066282746310007, gelu_ratio(a))
    return select(less(splat(0), x), splat(1) - tail, tail)


cdef inline vec erfc(vec x) noexcept nogil:
    # erfc x = 2 - erfc(-x). At the limit, the power of two is zero.
    cdef vec a = smaller(by_width(9.383, 26.63), absolute(x))
    cdef vec tail = gauss_tail(a, a + a, 1, 1.772453850905516, erfc_ratio(a))
    return select(less(x, splat(0)), splat(2) - tail, tail)


cdef inline vec log_expit(vec x) noexcept nogil:
    return smaller(splat(0), x) - softplus_excess(x)


cdef inline vec rarer(vec p) noexcept nogil:
    # The smaller of p and 1 - p, which is exact.
    return smaller(splat(1) - p, p)


cdef inline mask logit_is_extreme(vec p) noexcept nogil:
    return not_equal(rarer(p), larger(splat(2.0**-100), rarer(p)))


cdef inline vec logit_moderate(vec p) noexcept nogil:
    # ln((1 - q) / q) = log1p((1 - 2q) / q), so that nothing cancels near 1/2.
    return with_sign_of(log1p_moderate(fma(rarer(p), splat(-2), splat(1)) / rarer(p)), p - splat(0.5))


cdef inline vec logit(vec p) noexcept nogil:
    return select(logit_is_extreme(p), with_sign_of(-log(rarer(p)), p - splat(0.5)), logit_moderate(p))


cdef inline vec logaddexp(vec a, vec b) noexcept nogil:
    # high + log1p(e^gap). Beside a tiny `high` the second term is the result, so it gets back what rounding took
    # from the gap, and is lifted by 2^64 on its way so that it may end as a subnormal.
    cdef vec high = maximum(a, b), low = minimum(a, b)
    cdef vec gap = low - high
    cdef vec lost = keep(less(exp_floor(64), gap), (low - gap) - high)
    cdef Reduced z = reduce_by_ln2(larger(exp_floor(64), keep(not_equal(a, b), gap)), 1, BIAS + 64, False)
    cdef vec term = (expm1_near_zero(z.r + lost) + splat(1)) * power_of_two(z.shifted) * splat(2.0**-64)
    # A term this small is its own log1p, and its square would be slow to underflow.
    cdef vec slight = by_width(2.0**-25, 2.0**-54)
    return high + select(less(term, slight), term, log1p_reduced(larger(slight, term), True))


cdef inline mask xlogy_is_special(vec x, vec y) noexcept nogil:
    return not_positive_normal(y)


cdef inline vec xlogy_normal(vec x, vec y) noexcept nogil:
    return keep(not_equal(x, splat(0)), x * log_normal(y))


cdef inline vec xlogy(vec x, vec y) noexcept nogil:
    # Zero where x is, unless y is NaN.
    return select(equal(x, splat(0)), keep(not_equal(y, y), y), x * log(y))
