# Whole parts, whole quotients and remainders. Each equals NumPy's, to the sign of a zero.
from libc.math cimport fmod

from pykernels._kernels.math.constants cimport largest, times_sign_of, with_sign_of
from pykernels._kernels.simd.simd cimport (
    FRACTION_BITS, LANES, absolute, any_lane, cap, either, equal, fma_exact, keep, larger, less, mask, not_equal, real,
    rint, select, splat, vec,
)


cdef inline vec floor(vec x) noexcept nogil:
    return rint(x) - keep(less(x, rint(x)), splat(1))


cdef inline vec ceil(vec x) noexcept nogil:
    return -floor(-x)


cdef inline vec trunc(vec x) noexcept nogil:
    return with_sign_of(floor(absolute(x)), x)


cdef inline vec sign(vec x) noexcept nogil:
    return select(less(splat(0), absolute(x)), with_sign_of(splat(1), x), absolute(x))


cdef inline vec divide_trunc(vec a, vec b) noexcept nogil:
    return trunc(a / b)


cdef inline mask quotient_is_extreme(vec a, vec b) noexcept nogil:
    # The quotient is NaN or too large for its rounding to stay within 1/4, or its product with b might overflow.
    cdef vec size = absolute(a / b)
    return either(
        not_equal(size, cap(splat(1ULL << (FRACTION_BITS - 2)), size)),
        less(largest() * splat(0.25), larger(absolute(a), absolute(b))),
    )


cdef inline vec fmod_moderate(vec a, vec b) noexcept nogil:
    # |a| mod |b|, which is exact. Rounding may have lifted the quotient to the next whole number.
    cdef vec rest = fma_exact(-floor(absolute(a / b)), absolute(b), absolute(a))
    return rest + keep(less(rest, splat(0)), absolute(b))


cdef inline vec fmod_any(vec a, vec b) noexcept nogil:
    # Taking off a large multiple of b first leaves a moderate quotient. What is extreme even then goes to C's fmod.
    cdef vec multiple = b * splat(1ULL << (FRACTION_BITS - 3))
    if any_lane(quotient_is_extreme(a, b)):
        a = select(quotient_is_extreme(a, multiple), a, fmod_moderate(a, multiple))
    cdef vec rest = fmod_moderate(a, b), extreme = keep(quotient_is_extreme(a, b), splat(1))
    cdef int i
    if any_lane(quotient_is_extreme(a, b)):
        for i in range(LANES):
            if (<real*>&extreme)[i] != 0:
                (<real*>&rest)[i] = <real>fmod((<real*>&a)[i], (<real*>&b)[i])
    return absolute(rest)


cdef inline mask wraps(vec rest, vec a, vec b) noexcept nogil:
    # The signs differ and something is left, so the floor is one below the truncated quotient.
    return less(times_sign_of(times_sign_of(rest, a), b), splat(0))


cdef inline vec remainder_of(vec rest, vec a, vec b) noexcept nogil:
    return with_sign_of(select(wraps(rest, a, b), absolute(b) - rest, rest), b)


cdef inline vec remainder_moderate(vec a, vec b) noexcept nogil:
    return remainder_of(fmod_moderate(a, b), a, b)


cdef inline vec remainder(vec a, vec b) noexcept nogil:
    return remainder_of(fmod_any(a, b), a, b)


cdef inline vec divide_floor_moderate(vec a, vec b) noexcept nogil:
    # The floor of the exact quotient: one less where rounding lifted it to a whole number.
    cdef vec whole = floor(a / b)
    return whole - keep(less(times_sign_of(fma_exact(-whole, b, a), b), splat(0)), splat(1))


cdef inline vec divide_floor(vec a, vec b) noexcept nogil:
    # (a - fmod(a, b)) / b, to the nearest whole number. NumPy rounds these same steps, which shows in a huge quotient.
    cdef vec rest = fmod_any(a, b)
    cdef vec quotient = (a - with_sign_of(rest, a)) / b - keep(wraps(rest, a, b), splat(1))
    cdef vec whole = floor(quotient)
    whole = whole + keep(less(splat(0.5), quotient - whole), splat(1))
    return select(equal(b, splat(0)), a / b, with_sign_of(absolute(whole), a / b))
