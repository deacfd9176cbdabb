# Two operands, comparisons, and the steps between real values and stored integers.
from libc.math cimport INFINITY

from pykernels._kernels.math.constants cimport rounder
from pykernels._kernels.simd.simd cimport (
    bits, cap, equal, fma, from_bits, keep, larger, less, less_equal, not_equal, root, select, smaller, splat, vec,
)


cdef inline vec add(vec a, vec b) noexcept nogil:
    return a + b


cdef inline vec subtract(vec a, vec b) noexcept nogil:
    return a - b


cdef inline vec multiply(vec a, vec b) noexcept nogil:
    return a * b


cdef inline vec divide(vec a, vec b) noexcept nogil:
    return a / b


cdef inline vec negative(vec x) noexcept nogil:
    return -x


cdef inline vec squared_difference(vec a, vec b) noexcept nogil:
    return (a - b) * (a - b)


cdef inline vec squared_gap(vec x, vec centre) noexcept nogil:
    return squared_difference(x, centre)


cdef inline vec maximum(vec a, vec b) noexcept nogil:
    return select(not_equal(a, a), a, larger(a, b))


cdef inline vec minimum(vec a, vec b) noexcept nogil:
    return select(not_equal(a, a), a, smaller(a, b))


cdef inline vec where(vec condition, vec a, vec b) noexcept nogil:
    return select(equal(condition, splat(0)), b, a)


cdef inline vec add_product(vec a, vec b, vec c) noexcept nogil:
    return a + b * c


cdef inline vec subtract_product(vec a, vec b, vec c) noexcept nogil:
    return a - b * c


cdef inline vec power_root(vec x) noexcept nogil:
    # pow(x, 0.5), which is positive at -0 and -inf.
    return select(equal(x, splat(-INFINITY)), splat(INFINITY), root(x) + splat(0))


# A comparison gives the bits of `yes`, or zero: the number 1, or a byte in the low bits.

cdef inline vec is_equal(vec a, vec b, vec yes) noexcept nogil:
    return keep(equal(a, b), yes)


cdef inline vec is_not_equal(vec a, vec b, vec yes) noexcept nogil:
    return keep(not_equal(a, b), yes)


cdef inline vec is_less(vec a, vec b, vec yes) noexcept nogil:
    return keep(less(a, b), yes)


cdef inline vec is_less_equal(vec a, vec b, vec yes) noexcept nogil:
    return keep(less_equal(a, b), yes)


cdef inline vec where_is_equal(vec a, vec b, vec yes, vec no) noexcept nogil:
    return select(equal(a, b), yes, no)


cdef inline vec where_is_not_equal(vec a, vec b, vec yes, vec no) noexcept nogil:
    return select(not_equal(a, b), yes, no)


cdef inline vec where_is_less(vec a, vec b, vec yes, vec no) noexcept nogil:
    return select(less(a, b), yes, no)


cdef inline vec where_is_less_equal(vec a, vec b, vec yes, vec no) noexcept nogil:
    return select(less_equal(a, b), yes, no)


cdef inline vec unpack(vec stored, vec zero_point, vec scale) noexcept nogil:
    return (stored - zero_point) * scale


cdef inline vec to_steps(vec x, vec zero_point) noexcept nogil:
    # The stored integer, as the lane's bits. The zero point is added after rounding: an odd one would move ties.
    return from_bits(bits(x + rounder(0)) - bits(rounder(0) - zero_point))


cdef inline vec pack(vec x, vec factor, vec low, vec high, vec zero_point) noexcept nogil:
    x = x * factor
    return to_steps(cap(high, larger(low, keep(equal(x, x), x))), zero_point)


cdef inline vec pack_sum(vec a, vec b, vec a_factor, vec b_factor, vec offset, vec zero_point) noexcept nogil:
    return to_steps(fma(a, a_factor, fma(b, b_factor, offset)), zero_point)
