# e^x = 2^n e^r with n = round(x / ln 2), |r| <= ln2/2.
from libc.math cimport M_2_SQRTPI, M_LN2, M_LOG2E

from pykernels._kernels.math.constants cimport (
    by_width, clamp, ln2_high, ln2_low, power_of_two, rounder, smallest_normal, with_sign_of,
)
from pykernels._kernels.math.series cimport (
    cosh_series, decay_step_series, erf_ratio, exp2_series, exp_series, exp_step_series, expm1_series, sinh_series,
    tanh_series,
)
from pykernels._kernels.simd.simd cimport (
    BIAS, FRACTION_BITS, FUSED, absolute, bits, cap, equal, fma, from_bits, isplat, ivec, larger, ldexp, less, mask,
    select, smaller, splat, vec,
)


cdef struct Reduced:
    vec shifted  # n + rounder(offset)
    vec n
    vec r


cdef inline Reduced reduce_with(vec rounding, vec x, int sign, bint rough) noexcept nogil:
    # Reduces sign * x. `rough` allows one word of ln 2, which errs by up to |x| eps / 6.
    cdef Reduced z
    z.shifted = fma(x, splat(sign * M_LOG2E), rounding)
    x = x if sign > 0 else -x
    z.n = z.shifted - rounding
    z.r = fma(z.n, splat(-M_LN2), x) if rough and FUSED else fma(z.n, -ln2_low(), fma(z.n, -ln2_high(), x))
    return z


cdef inline Reduced reduce_by_ln2(vec x, int sign, int offset, bint rough) noexcept nogil:
    return reduce_with(rounder(offset), x, sign, rough)


cdef inline Reduced reduce_to_steps(vec x, int sign, bint rough) noexcept nogil:
    # For a table of 32 powers of two: n is a multiple of 1/32, whose fraction is in the low bits of `shifted`.
    return reduce_with(rounder(0) * splat(1.0 / 32.0), x, sign, rough)


cdef inline vec exp_within_step(vec r, int sign) noexcept nogil:
    # 31/32 e^(sign r). The tables make up for that factor.
    return fma(r, exp_step_series(r) if sign > 0 else decay_step_series(r), splat(31.0 / 32.0))


cdef inline vec exp_near_zero(vec r) noexcept nogil:
    return fma(r, exp_series(r), splat(1))


cdef inline vec exp2_near_zero(vec r) noexcept nogil:
    return fma(r, exp2_series(r), splat(1))


cdef inline vec expm1_near_zero(vec r) noexcept nogil:
    return fma(r * r, expm1_series(r), r)


cdef inline vec exp_floor(int lift) noexcept nogil:
    # The x whose n + lift is -BIAS, so that the power of two is zero.
    return splat(-(BIAS + lift) * M_LN2)


cdef inline vec exp_in_range(vec x) noexcept nogil:
    return clamp(x, exp_floor(0), splat((BIAS + 1.25) * M_LN2))


cdef inline vec exp(vec x) noexcept nogil:
    cdef Reduced z = reduce_by_ln2(exp_in_range(x), 1, BIAS, False)
    return ldexp(exp_near_zero(z.r), z.n, z.shifted)


cdef inline mask exp_is_extreme(vec x) noexcept nogil:
    return less(splat((BIAS - 2) * M_LN2), absolute(x))


cdef inline vec exp_moderate(vec x) noexcept nogil:
    cdef Reduced z = reduce_by_ln2(x, 1, BIAS, False)
    return exp_near_zero(z.r) * power_of_two(z.shifted)


cdef inline vec exp_nonpositive(vec x, int lift, bint rough) noexcept nogil:
    # 2^lift e^x for x <= 0.
    cdef Reduced z = reduce_by_ln2(larger(exp_floor(lift), x), 1, BIAS + lift, rough)
    return exp_near_zero(z.r) * power_of_two(z.shifted)


cdef inline vec expm1_nonpositive(vec x) noexcept nogil:
    # 2^n (e^r - 1) + (2^n - 1). One word of ln 2 is enough: 2^n shrinks its error.
    x = larger(by_width(-18, -38), x)
    cdef vec shifted = fma(x, splat(M_LOG2E), rounder(BIAS))
    cdef vec scale = power_of_two(shifted)
    return fma(scale, expm1_near_zero(fma(shifted - rounder(BIAS), splat(-M_LN2), x)), scale - splat(1))


cdef inline vec tanh(vec x) noexcept nogil:
    # The addition theorem on x = n ln2/2 + r, where tanh(n ln2/2) = (2^n - 1) / (2^n + 1).
    x = clamp(x, by_width(-10, -20), by_width(10, 20))
    cdef vec shifted = fma(x, splat(2 * M_LOG2E), rounder(BIAS))
    cdef vec r = fma(shifted - rounder(BIAS), splat(-M_LN2 / 2), x)
    cdef vec square = r * r
    cdef vec rest = fma(r * square, tanh_series(square), r)
    cdef vec below = power_of_two(shifted) - splat(1)
    cdef vec above = power_of_two(shifted) + splat(1)
    return fma(rest, above, below) / fma(rest, below, above)


cdef inline vec erf(vec x) noexcept nogil:
    cdef vec size = smaller(by_width(4, 6), absolute(x))
    # Unfused, a tiny size times the ratio would be flushed to zero.
    cdef vec exponent = fma(size, erf_ratio(size), size) if FUSED else size * (erf_ratio(size) + splat(1))
    cdef vec result = absolute(expm1_nonpositive(-exponent))
    # A subnormal, read as zero above, can have a normal erf. Its bits count steps, so they are scaled instead.
    cdef vec whole = splat(1ULL << FRACTION_BITS)
    cdef ivec steps = bits(x) & isplat((1ULL << FRACTION_BITS) - 1)
    cdef ivec more = bits(fma(from_bits(steps | bits(whole)) - whole, splat(M_2_SQRTPI - 1), whole)) - bits(whole)
    return with_sign_of(select(less(size, smallest_normal()), from_bits(steps + more), result), x)


cdef inline vec exp2(vec x) noexcept nogil:
    x = clamp(x, splat(-BIAS), splat(BIAS + 1))
    cdef vec shifted = x + rounder(BIAS)
    cdef vec n = shifted - rounder(BIAS)
    return ldexp(exp2_near_zero(x - n), n, shifted)


cdef inline vec expm1(vec x) noexcept nogil:
    # 2^n (e^r - 1) + (2^n - 1), in halves because 2^n alone may overflow. Halving would round a tiny x.
    cdef Reduced z = reduce_by_ln2(clamp(x, by_width(-18, -38), splat((BIAS + 1.25) * M_LN2)), 1, BIAS - 1, False)
    cdef vec scale = power_of_two(z.shifted), rest = expm1_near_zero(z.r)
    cdef vec half = fma(scale, rest, scale - splat(0.5))
    return with_sign_of(select(equal(z.n, splat(0)), rest, half + half), x)


cdef inline vec hyperbolic(vec x, int sign) noexcept nogil:
    # (e^|x| + sign e^-|x|) / 2 = 2^(n-2) ((2 + d) cosh r + (2 - d) sinh r), with d = 2 sign 4^-n.
    cdef Reduced z = reduce_by_ln2(smaller(splat((BIAS + 2.25) * M_LN2), absolute(x)), 1, BIAS - 2, False)
    cdef vec d = splat(sign) * power_of_two(fma(cap(splat(32), z.n), splat(-2), rounder(BIAS + 1)))
    cdef vec even = splat(2) + d, odd = splat(2) - d, square = z.r * z.r
    cdef vec rest = square * fma(odd * z.r, sinh_series(square), even * cosh_series(square))
    return (fma(odd, z.r, rest) + even) * power_of_two(z.shifted)


cdef inline vec sinh(vec x) noexcept nogil:
    return with_sign_of(hyperbolic(x, -1), x)


cdef inline vec cosh(vec x) noexcept nogil:
    return hyperbolic(x, 1)
