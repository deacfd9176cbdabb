# Angles and their inverses. An angle is reduced by three words of pi, and a huge one is left to the C library.
cimport libc.math as libm
from libc.math cimport INFINITY, M_1_PI, M_2_PI, M_PI, M_PI_2

from pykernels._kernels.math.constants cimport by_width, clamp, rounder, times_sign_of, with_sign_of
from pykernels._kernels.math.series cimport arcsin_series, arctan_series, cot_series, sin_series
from pykernels._kernels.simd.simd cimport (
    DOUBLE, LANES, absolute, any_lane, bits, either, equal, fma, fma_exact, from_bits, keep, larger, less, mask,
    not_equal, real, root, select, splat, vec,
)

ctypedef float (*OfAngle)(float x) noexcept nogil
ctypedef long double (*OfLongAngle)(long double x) noexcept nogil


cdef inline vec degrees(vec x) noexcept nogil:
    return x * splat(180 / M_PI)


cdef inline vec radians(vec x) noexcept nogil:
    return x * splat(M_PI / 180)


cdef inline mask angle_is_huge(vec x) noexcept nogil:
    return less(by_width(1 << 17, 1ULL << 40), absolute(x))


cdef inline vec mend_huge(OfAngle function, OfLongAngle longer, vec x, vec result) noexcept nogil:
    # `result`, with the lanes of huge angles from the C library. float64 is widened: glibc's can err by 14 ULP.
    cdef vec huge = keep(angle_is_huge(x), x)
    cdef real* lanes = <real*>&huge
    cdef int i
    if not any_lane(angle_is_huge(x)):
        return result
    for i in range(LANES):
        if lanes[i] != 0:
            lanes[i] = <real>longer(lanes[i]) if DOUBLE else <real>function(<float>lanes[i])
    return select(angle_is_huge(x), huge, result)


cdef inline vec less_turns(vec x, vec n, double unit) noexcept nogil:
    # x - n unit pi, for a unit of 1 or 1/2. The first step is exact, and so is the second where the result is tiny.
    x = fma_exact(n, splat(-unit * M_PI), x)
    x = fma_exact(n, by_width(unit * 8.742277657347586e-08, unit * -1.2246467991473532e-16), x)
    return fma(n, by_width(unit * 3.4302490200117637e-15, unit * 2.9947698097183397e-33), x)


cdef inline vec sign_if_odd(vec shifted) noexcept nogil:
    return from_bits(bits(shifted) << (8 * sizeof(real) - 1))


cdef inline vec sin_reduced(vec r) noexcept nogil:
    # |r| <= pi/2. Rounding must not lift the result past 1, where arcsin ends.
    cdef vec square = r * r
    return clamp(fma(r * square, sin_series(square), r), splat(-1), splat(1))


cdef inline vec sin_moderate(vec x) noexcept nogil:
    # sin(n pi + r) = (-1)^n sin r
    cdef vec shifted = fma(absolute(x), splat(M_1_PI), rounder(0))
    cdef vec size = sin_reduced(less_turns(absolute(x), shifted - rounder(0), 1))
    return times_sign_of(from_bits(bits(size) ^ bits(sign_if_odd(shifted))), x)


cdef inline vec cos_moderate(vec x) noexcept nogil:
    # cos((n - 1/2) pi + r) = (-1)^n sin r
    cdef vec shifted = fma(absolute(x), splat(M_1_PI), splat(0.5)) + rounder(0)
    cdef vec size = sin_reduced(less_turns(absolute(x), (shifted - rounder(0)) - splat(0.5), 1))
    return from_bits(bits(size) ^ bits(sign_if_odd(shifted)))


cdef inline vec tan_moderate(vec x) noexcept nogil:
    # tan(n pi/2 + r) is r / (r cot r) for an even n, and -(r cot r) / r for an odd one.
    cdef vec shifted = fma(absolute(x), splat(M_2_PI), rounder(0))
    cdef vec r = less_turns(absolute(x), shifted - rounder(0), 0.5)
    cdef vec near_one = fma(r * r, cot_series(r * r), splat(1))
    cdef mask odd = less(with_sign_of(splat(1), sign_if_odd(shifted)), splat(0))
    return times_sign_of(select(odd, -near_one, r) / select(odd, r, near_one), x)


cdef inline vec sin(vec x) noexcept nogil:
    return mend_huge(libm.sinf, libm.sinl, x, sin_moderate(x))


cdef inline vec cos(vec x) noexcept nogil:
    return mend_huge(libm.cosf, libm.cosl, x, cos_moderate(x))


cdef inline vec tan(vec x) noexcept nogil:
    return mend_huge(libm.tanf, libm.tanl, x, tan_moderate(x))


cdef inline mask is_steep(vec x) noexcept nogil:
    return less(splat(0.5), absolute(x))


cdef inline vec arcsin_reduced(vec x) noexcept nogil:
    # arcsin |x|; or where that is steep, arccos |x| / 2 = arcsin sqrt((1 - |x|) / 2).
    cdef vec square = select(is_steep(x), fma(absolute(x), splat(-0.5), splat(0.5)), x * x)
    cdef vec r = select(is_steep(x), root(fma(absolute(x), splat(-0.5), splat(0.5))), absolute(x))
    return fma(r * square, arcsin_series(square), r)


cdef inline vec arcsin(vec x) noexcept nogil:
    cdef vec angle = arcsin_reduced(x)
    return with_sign_of(select(is_steep(x), fma(angle, splat(-2), splat(M_PI_2)), angle), x)


cdef inline vec arccos(vec x) noexcept nogil:
    cdef vec angle = with_sign_of(arcsin_reduced(x), x)
    return select(is_steep(x), fma(angle, splat(2), keep(less(x, splat(0)), splat(M_PI))), splat(M_PI_2) - angle)


cdef inline vec arctan_reduced(vec r, mask inverted) noexcept nogil:
    # arctan r, or arctan(1 / r) where `inverted`, for r in [0, 1].
    cdef vec square = r * r
    cdef vec angle = fma(r * square, arctan_series(square), r)
    return select(inverted, splat(M_PI_2) - angle, angle)


cdef inline vec arctan(vec x) noexcept nogil:
    cdef vec size = absolute(x)
    cdef mask inverted = less(splat(1), size)
    return with_sign_of(arctan_reduced(select(inverted, splat(1) / larger(splat(1), size), size), inverted), x)


cdef inline vec arctan2(vec y, vec x) noexcept nogil:
    cdef vec rise = absolute(y), run = absolute(x)
    cdef mask inverted = less(run, rise)
    cdef vec r = select(inverted, run, rise) / select(inverted, rise, run)
    # Two zeros lie on the axis, and two infinities on the diagonal.
    cdef vec angle = arctan_reduced(select(equal(rise, run), keep(not_equal(run, splat(0)), splat(1)), r), inverted)
    return with_sign_of(select(less(with_sign_of(splat(1), x), splat(0)), splat(M_PI) - angle, angle), y)


cdef inline vec hypot(vec a, vec b) noexcept nogil:
    # A power of two keeps the larger square a normal number. An infinity wins over NaN.
    cdef vec size = larger(absolute(a), absolute(b)), infinity = splat(INFINITY)
    cdef vec up = by_width(2.0**90, 2.0**600), down = by_width(2.0**-90, 2.0**-600)
    cdef mask large = less(by_width(2.0**40, 2.0**400), size), small = less(size, by_width(2.0**-40, 2.0**-400))
    cdef mask infinite = either(equal(absolute(a), infinity), equal(absolute(b), infinity))
    cdef vec scale = select(large, down, select(small, up, splat(1)))
    a, b = a * scale, b * scale
    return select(infinite, infinity, root(fma(a, a, b * b)) * select(large, up, select(small, down, splat(1))))
