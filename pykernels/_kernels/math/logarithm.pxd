# ln x = k ln 2 + 2 atanh s, with x = 2^k m, m in [sqrt(1/2), sqrt 2) and s = (m - 1) / (m + 1).
from libc.math cimport INFINITY, M_LN2, M_LOG2E, M_LOG10E, M_SQRT1_2, NAN

from pykernels._kernels.math.constants cimport (
    by_width, clamp, largest, ln2_high, ln2_low, power_of_two, rounder, smallest_normal, with_sign_of,
)
from pykernels._kernels.math.exponential cimport Reduced, exp_in_range, expm1_near_zero, reduce_by_ln2
from pykernels._kernels.math.series cimport log1p_series, log_series, log_step_series, power_series
from pykernels._kernels.math.tables cimport INVERSES, LOGARITHMS
from pykernels._kernels.simd.simd cimport (
    BIAS, FRACTION_BITS, HAS_LOOKUP, absolute, bits, cap, either, equal, exponent_of, first_lanes, fma, fma_exact,
    from_bits, isplat, ivec, keep, larger, ldexp, less, mask, not_equal, rint, select, significand_of, splat,
    table_entry, vec,
)


cdef struct Split:
    vec k
    vec f  # m - 1, which is exact


cdef inline Split split_normal(vec x) noexcept nogil:
    cdef Split z
    cdef ivec start = bits(splat(M_SQRT1_2))
    cdef ivec moved = bits(x) + (bits(splat(1)) - start)
    z.k = from_bits((moved >> FRACTION_BITS) | bits(rounder(0))) - rounder(BIAS)
    z.f = from_bits((moved & isplat((1ULL << FRACTION_BITS) - 1)) + start) - splat(1)
    return z


cdef inline Split split_positive(vec x) noexcept nogil:
    # A subnormal's bits are read as a whole number, because multiplying one is slow on some CPUs.
    cdef mask subnormal = less(x, smallest_normal())
    cdef vec whole = splat(1ULL << FRACTION_BITS)
    cdef Split z = split_normal(select(subnormal, from_bits(bits(x) | bits(whole)) - whole, x))
    z.k = z.k - keep(subnormal, splat(BIAS - 1 + FRACTION_BITS))
    return z


cdef inline vec log1p_reduced(vec f, bint wide) noexcept nogil:
    # 2s = f - s f, so the leading term is exact. f is in [sqrt(1/2) - 1, sqrt 2 - 1], or if `wide` in [0, 1].
    cdef vec s = f / (f + splat(2))
    cdef vec square = s * s
    return fma(s, fma(square, log1p_series(square) if wide else log_series(square), -f), f)


cdef inline vec log_of(Split z) noexcept nogil:
    return fma(z.k, splat(M_LN2), log1p_reduced(z.f, False))


cdef inline mask not_positive_normal(vec x) noexcept nogil:
    return not_equal(x, cap(largest(), larger(smallest_normal(), x)))


cdef inline vec log_by_table(vec x) noexcept nogil:
    # k ln 2 - ln c + ln(c m), with x = 2^k m and c near 1 / m. The special values need no care: k or m carries them.
    cdef vec m = significand_of(x)
    cdef ivec j = bits(m) >> FRACTION_BITS - 5
    cdef vec r = fma(m, table_entry(INVERSES, j), splat(-1))
    return fma(exponent_of(x), splat(M_LN2), table_entry(LOGARITHMS, j)) + fma(r * r, log_step_series(r), r)


cdef inline mask log_is_special(vec x) noexcept nogil:
    return first_lanes(0) if HAS_LOOKUP else not_positive_normal(x)  # the table serves every lane


cdef inline vec log_normal(vec x) noexcept nogil:
    return log_by_table(x) if HAS_LOOKUP else log_of(split_normal(x))


cdef inline vec or_special(vec x, vec logarithm) noexcept nogil:
    # `logarithm` where x is positive and finite. Elsewhere all bases agree.
    cdef vec special = select(equal(x, splat(0)), splat(-INFINITY), select(less(x, splat(0)), splat(NAN), x))
    cdef vec ordinary = select(less(x, splat(INFINITY)), logarithm, special)
    return select(less(splat(0), x), ordinary, special)


cdef inline vec log(vec x) noexcept nogil:
    return log_by_table(x) if HAS_LOOKUP else or_special(x, log_of(split_positive(x)))


cdef inline vec log2_of(Split z) noexcept nogil:
    return fma(log1p_reduced(z.f, False), splat(M_LOG2E), z.k)


cdef inline vec log2_normal(vec x) noexcept nogil:
    return log2_of(split_normal(x))


cdef inline vec log2(vec x) noexcept nogil:
    return or_special(x, log2_of(split_positive(x)))


cdef inline vec log10_of(Split z) noexcept nogil:
    # log10 2 in two words, the first of 11 bits, so that a power of ten gives a whole number.
    cdef vec low = fma(log1p_reduced(z.f, False), splat(M_LOG10E), z.k * splat(4.605038981195214e-06))
    return fma(z.k, splat(1233.0 / 4096.0), low)


cdef inline vec log10_normal(vec x) noexcept nogil:
    return log10_of(split_normal(x))


cdef inline vec log10(vec x) noexcept nogil:
    return or_special(x, log10_of(split_positive(x)))


cdef inline mask log1p_is_extreme(vec x) noexcept nogil:
    return not_equal(x + splat(1), cap(splat(2.0**120), larger(smallest_normal(), x + splat(1))))


cdef inline vec log1p_moderate(vec x) noexcept nogil:
    # The rounded 1 + x gives k alone, and m - 1 = 2^-k x - (1 - 2^-k) keeps the low bits of x.
    cdef Split z = split_normal(x + splat(1))
    cdef vec scale = power_of_two(rounder(BIAS) - z.k)
    z.f = fma(x, scale, scale - splat(1))
    return with_sign_of(log_of(z), x)


cdef inline vec log1p(vec x) noexcept nogil:
    return select(log1p_is_extreme(x), log(x + splat(1)), log1p_moderate(x))


cdef inline vec log1p_nonnegative(vec x) noexcept nogil:
    return select(less(x, splat(1)), log1p_reduced(x, True), log(x + splat(1)))


cdef inline vec power_of(Split z, vec y) noexcept nogil:
    # e^(y ln x), with half of ln x carried in two words: the exponential magnifies its error by y ln x.
    cdef vec third = splat(1.0 / 3.0)
    cdef vec inverse = splat(1) / (z.f + splat(2))
    cdef vec s = z.f * inverse
    cdef vec s_low = fma_exact(-s, z.f, fma(s, splat(-2), z.f)) * inverse
    cdef vec square = s * s
    cdef vec cube = square * s
    cdef vec cube_low = fma(fma_exact(s, s, -square), s, fma_exact(square, s, -cube))
    cdef vec head = fma(cube, third, s)
    cdef vec low = fma_exact(cube, third, s - head) + fma(cube_low, third, fma(s_low, square, s_low))
    low = fma(z.k, ln2_low() * splat(0.5), fma(cube, power_series(square), low))
    cdef vec whole = z.k * (ln2_high() * splat(0.5))
    cdef vec total = whole + head
    low = low + ((whole - total) + head)
    cdef vec high = total + low
    low = low + (total - high)

    y = y + y
    cdef vec product = y * high
    cdef vec bounded = exp_in_range(product)
    cdef Reduced e = reduce_by_ln2(bounded, 1, BIAS, False)
    cdef vec r = e.r + keep(equal(bounded, product), fma(y, low, fma_exact(y, high, -product)))
    return ldexp(expm1_near_zero(r) + splat(1), e.n, e.shifted)


cdef inline vec exact_square(vec x, vec y, vec otherwise) noexcept nogil:
    # So that power(x, 2) may run as a product and still give the same bits.
    return select(equal(y, splat(2)), x * x, otherwise)


cdef inline vec exponent_limit() noexcept nogil:
    # Every base but 1 overflows or underflows before this.
    return by_width(1e12, 1e21)


cdef inline mask power_is_special(vec x, vec y) noexcept nogil:
    return either(not_positive_normal(x), not_equal(y, cap(exponent_limit(), larger(-exponent_limit(), y))))


cdef inline vec power_normal(vec x, vec y) noexcept nogil:
    return exact_square(x, y, power_of(split_normal(x), y))


cdef inline vec power(vec x, vec y) noexcept nogil:
    # C's pow.
    cdef vec size = absolute(x)
    cdef vec infinity = splat(INFINITY)
    cdef vec result = power_of(split_positive(size), clamp(y, -exponent_limit(), exponent_limit()))
    cdef mask fractional = not_equal(rint(y), y)
    result = select(fractional, select(less(x, splat(0)), splat(NAN), result), result)
    result = select(equal(size, splat(0)), keep(less(y, splat(0)), infinity), result)
    result = select(equal(size, infinity), keep(less(splat(0), y), infinity), result)
    cdef vec half = y * splat(0.5)
    result = with_sign_of(result, keep(equal(absolute(half - rint(half)), splat(0.5)), x))
    result = select(either(not_equal(x, x), not_equal(y, y)), splat(NAN), result)
    result = select(either(equal(x, splat(1)), equal(y, splat(0))), splat(1), result)
    return exact_square(x, y, result)
