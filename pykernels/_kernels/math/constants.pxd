# Constants that depend on the precision, and the small identities that every formula shares.
from libc.float cimport DBL_MAX, DBL_MIN, FLT_MAX, FLT_MIN
from libc.math cimport INFINITY

from pykernels._kernels.simd.simd cimport (
    DOUBLE, FRACTION_BITS, bits, equal, from_bits, larger, select, smaller, splat, vec,
)


cdef inline vec by_width(double single, double double_) noexcept nogil:
    return splat(double_ if DOUBLE else single)


cdef inline vec largest() noexcept nogil:
    return by_width(FLT_MAX, DBL_MAX)


cdef inline vec smallest_normal() noexcept nogil:
    return by_width(FLT_MIN, DBL_MIN)


cdef inline vec rounder(int offset) noexcept nogil:
    # Adding this rounds a small number to a whole n, and leaves n + offset in the sum's low bits.
    return splat(<double>(3ULL << (FRACTION_BITS - 1)) + offset)


cdef inline vec ln2_high() noexcept nogil:
    # ln 2 cut to 15 or 40 bits, so that its product with any exponent is exact.
    return by_width(22713.0 / 32768.0, 762123384785.0 / 1099511627776.0)


cdef inline vec ln2_low() noexcept nogil:
    return by_width(1.4286068203094173e-06, 7.371002565167799e-13)


cdef inline vec power_of_two(vec shifted) noexcept nogil:
    # 2^n from n + rounder(BIAS): zero for n = -BIAS and infinity for n = BIAS + 1.
    return from_bits(bits(shifted) << FRACTION_BITS)


cdef inline vec clamp(vec x, vec low, vec high) noexcept nogil:
    return smaller(high, larger(low, x))


cdef inline vec with_sign_of(vec size, vec x) noexcept nogil:
    return from_bits(bits(size) | (bits(x) & bits(splat(-0.0))))


cdef inline vec times_sign_of(vec value, vec x) noexcept nogil:
    return from_bits(bits(value) ^ (bits(x) & bits(splat(-0.0))))


cdef inline vec finite_where_zero(vec x, vec factor) noexcept nogil:
    # Infinities become finite where `factor` is zero, so that the product is its limit, zero.
    cdef vec limit = select(equal(factor, splat(0)), largest(), splat(INFINITY))
    return clamp(x, -limit, limit)
