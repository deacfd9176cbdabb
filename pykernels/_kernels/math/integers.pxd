# Integer formulas and conversions, on scalars: the compiler vectorizes their loops. Signed overflow wraps (-fwrapv).
from libc.float cimport DBL_MAX
from libc.math cimport copysign, copysignf, fabs, ldexp, rint, rintf
from libc.stdint cimport int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy

from pykernels._kernels.simd.simd cimport LANES


cdef extern from *:
    "typedef __int128 pk_wide __attribute__((aligned(8))); typedef unsigned __int128 pk_product;"
    ctypedef unsigned long long product "pk_product"
    ctypedef long long wide "pk_wide"  # holds what neither 64-bit type does

ctypedef fused integer:
    int8_t
    int16_t
    int32_t
    int64_t
    uint8_t
    uint16_t
    uint32_t
    uint64_t
    wide


cdef inline bint is_signed(integer x) noexcept nogil:
    return <integer>-1 < 0


cdef inline integer highest(integer x) noexcept nogil:
    cdef integer half = <integer>1 << (8 * sizeof(integer) - 1 - is_signed(x))
    return half - 1 + half


cdef inline integer lowest(integer x) noexcept nogil:
    return ~highest(x)


cdef inline integer identity(integer x) noexcept nogil:
    return x


cdef inline integer add(integer a, integer b) noexcept nogil:
    return a + b


cdef inline integer subtract(integer a, integer b) noexcept nogil:
    return a - b


cdef inline integer multiply(integer a, integer b) noexcept nogil:
    return a * b


cdef inline integer squared_difference(integer a, integer b) noexcept nogil:
    cdef integer difference = a - b
    return difference * difference


cdef inline integer maximum(integer a, integer b) noexcept nogil:
    return a if a > b else b


cdef inline integer minimum(integer a, integer b) noexcept nogil:
    return a if a < b else b


cdef inline integer clamp(integer x, integer low, integer high) noexcept nogil:
    return minimum(maximum(x, low), high)


cdef inline integer keep_above(integer x, integer floor) noexcept nogil:
    return x if x > floor else 0


cdef inline integer prelu(integer x, integer slope) noexcept nogil:
    return x if x > 0 else <integer>(x * slope)


cdef inline integer add_saturated(integer a, integer b) noexcept nogil:
    # b is first cut to the room that a leaves.
    cdef integer zero = 0
    return a + clamp(b, <integer>(lowest(a) - minimum(a, zero)), <integer>(highest(a) - maximum(a, zero)))


cdef inline integer subtract_saturated(integer a, integer b) noexcept nogil:
    cdef integer minus_one = <integer>-1
    if not is_signed(a):
        return a - minimum(a, b)
    return a - clamp(b, <integer>(maximum(a, minus_one) - highest(a)), <integer>(minimum(a, minus_one) - lowest(a)))


cdef inline integer multiply_far(integer a, integer b) noexcept nogil:
    # Exact up to 2^100, which is beyond every storage type, and held there.
    cdef double estimate = <double>a * <double>b
    return a * b if fabs(estimate) < 1.2e30 else <integer>(1.2e30 if estimate > 0 else -1.2e30)


cdef inline integer absolute(integer x) noexcept nogil:
    # Saturates.
    cdef integer negatable = maximum(x, <integer>(lowest(x) + 1))
    return maximum(negatable, <integer>-negatable)


cdef inline integer divide_trunc(integer a, integer b) noexcept nogil:
    # Zero for a zero divisor. A float with more bits than the operands cannot round up to a whole quotient.
    cdef bint negate = is_signed(b) & (b == <integer>-1)
    cdef integer divisor = b + (b == 0) + 2 * negate
    cdef integer quotient
    if sizeof(integer) <= 2:
        quotient = <integer><int32_t>(<float>a / <float>divisor)
    elif sizeof(integer) == 4:
        quotient = <integer>(<double>a / <double>divisor)
    else:
        quotient = a // divisor
    return (<integer>-quotient if negate else quotient) & <integer>-(b != 0)


cdef inline integer divide_floor(integer a, integer b) noexcept nogil:
    cdef integer quotient = divide_trunc(a, b)
    return quotient - ((b != 0) & (<integer>(a ^ b) < 0) & (<integer>(quotient * b) != a))


cdef struct Divisor:
    # Division by `size` as a product and two shifts (Granlund and Montgomery), in words of 16 or 64 bits.
    uint64_t size
    uint64_t factor
    uint64_t short_factor  # for numbers that leave the word's top bit clear, and so need no first shift
    int first_shift
    int second_shift
    int64_t sign  # 0 or -1
    int64_t live  # -1, or 0 for a zero divisor
    double inverse


cdef inline Divisor as_divisor(integer b) noexcept nogil:
    cdef Divisor d
    cdef int bits = 0
    d.sign, d.live = -(b < 0), -(b != 0)
    d.size = ((<uint64_t>b ^ d.sign) - d.sign) + (b == 0)
    while <product>1 << bits < d.size:
        bits += 1
    d.factor = (((<product>1 << bits) - d.size) << max(8 * sizeof(integer), <size_t>16)) // d.size + 1
    cdef int short_bits = 16 if sizeof(integer) == 1 else 8 * sizeof(integer) - 1 + bits
    d.short_factor = ((<product>1 << short_bits) - 1) // d.size + 1
    d.first_shift, d.inverse = bits > 0, 1.0 / <double>b if b else 0
    d.second_shift = bits - d.first_shift
    return d


ctypedef fused word:
    uint16_t
    uint64_t


cdef inline uint64_t high_product(uint64_t a, uint64_t b) noexcept nogil:
    # Vectors have no such instruction. With eight lanes, four products of halves are quicker than the scalar one.
    cdef uint64_t half = 0xffffffffU
    cdef uint64_t middle = (a >> 32) * (b & half) + ((a & half) * (b & half) >> 32)
    if LANES < 16:
        return <product>a * b >> 64
    return (a >> 32) * (b >> 32) + (middle >> 32) + ((a & half) * (b >> 32) + (middle & half) >> 32)


cdef inline word high_word(word a, word b) noexcept nogil:
    if word is uint16_t:
        return <uint32_t>a * b >> 16
    else:
        return high_product(a, b)


cdef inline word size_over(word size, Divisor d) noexcept nogil:
    cdef word high = high_word(size, <word>d.factor)
    size = high + (<word>(size - high) >> (d.first_shift & 1))
    return size >> (d.second_shift & 8 * sizeof(word) - 1)


cdef inline uint32_t rounded_quotient(double quotient, double slack, bint down) noexcept nogil:
    # Quotients lie 1 / |b| apart, so after this shift the nearest whole number is the one below, or nearer to zero.
    cdef uint64_t word
    quotient = quotient - (slack if down else copysign(slack, quotient)) + <double>(3ULL << 51)
    memcpy(&word, &quotient, 8)
    return word


cdef inline integer quotient_by(integer a, Divisor d, bint down) noexcept nogil:
    # The floor of a negative n / |b| is ~(~n / |b|). For a negative b, n is -a, which is ~(a - 1).
    cdef integer sign = <integer>d.sign if is_signed(a) else 0
    cdef integer shifted = a + (sign if down else 0)
    cdef integer flip = <integer>(a | shifted) >> 8 * sizeof(integer) - 1 if is_signed(a) else 0
    cdef integer size = <integer>(shifted if down else a + flip) ^ flip
    if sizeof(integer) == 4:
        return <integer>rounded_quotient(<double>a * d.inverse, 0.5 - 0.5 * fabs(d.inverse), down) & <integer>d.live
    if sizeof(integer) <= 2:
        size = <integer>size_over[uint16_t](<uint8_t>size if sizeof(integer) == 1 else <uint16_t>size, d)
    else:
        size = <integer>size_over[uint64_t](size, d)
    sign ^= flip
    return (size ^ sign if down else (size ^ sign) - sign) & <integer>d.live


cdef inline integer divide_trunc_by(integer a, Divisor d) noexcept nogil:
    return quotient_by(a, d, False)


cdef inline integer divide_floor_by(integer a, Divisor d) noexcept nogil:
    return quotient_by(a, d, True)


cdef inline bint is_below_two(Divisor d) noexcept nogil:
    return d.sign or d.size < 2


cdef inline integer divide_floor_by_two_or_more(integer a, Divisor d) noexcept nogil:
    # The usual divisors need half of the general formula's steps.
    cdef integer flip = a >> 8 * sizeof(integer) - 1 if is_signed(a) else 0
    cdef integer size = a ^ flip
    d.sign, d.live, d.first_shift = 0, -1, 1
    if sizeof(integer) == 1:
        size = high_word[uint16_t](<uint8_t>size, d.short_factor)
    elif sizeof(integer) == 8 and is_signed(a):
        size = high_product(size, d.short_factor) >> (d.second_shift & 63)
    elif sizeof(integer) == 4 and not is_signed(a):
        # Vectors convert only signed integers. With the half, no rounding can carry the quotient past a whole number.
        size = <int32_t>((<double><int32_t>(a ^ 0x80000000U) + (0x80000000U + 0.5)) * d.inverse)
    else:
        return divide_floor_by(a, d)
    return size ^ flip


cdef inline uint8_t keeps(integer mask) noexcept nogil:
    return mask != 0


cdef inline integer as_exponent(integer x) noexcept nogil:
    # Its kernel only raises a flag.
    return x


cdef inline integer power(integer base, integer exponent) noexcept nogil:
    cdef integer result = 1
    while exponent > 0:
        result *= base if exponent & 1 else 1
        base *= base
        exponent >>= 1
    return result


cdef inline uint8_t is_equal(integer a, integer b, uint8_t yes) noexcept nogil:
    return yes if a == b else 0


cdef inline uint8_t is_not_equal(integer a, integer b, uint8_t yes) noexcept nogil:
    return yes if a != b else 0


cdef inline uint8_t is_less(integer a, integer b, uint8_t yes) noexcept nogil:
    return yes if a < b else 0


cdef inline uint8_t is_less_equal(integer a, integer b, uint8_t yes) noexcept nogil:
    return yes if a <= b else 0


cdef inline integer choose(integer a, integer b, uint8_t condition) noexcept nogil:
    return a if condition else b


cdef inline integer swap_bytes(integer x) noexcept nogil:
    cdef integer swapped = 0
    cdef size_t k
    for k in range(sizeof(integer)):
        swapped |= ((x >> (8 * k)) & 255) << (8 * (sizeof(integer) - 1 - k))
    return swapped


cdef inline integer round_double(double x, integer like) noexcept nogil:
    # Ties to even, saturated, and zero for NaN. Compared with highest + 1, since `highest` may not be a double.
    cdef double whole = rint(x) if x == x else 0, low = <double>lowest(like), beyond = <double>highest(like) + 1
    whole = whole if whole > low else low
    if sizeof(integer) < 8:
        return <integer>(whole if whole < beyond else beyond - 1)
    return <integer>whole if whole < beyond else highest(like)


cdef inline int32_t round_float(float x) noexcept nogil:
    cdef float whole = rintf(x), low = -2147483648.0
    cdef int32_t inside = <int32_t>(whole if (whole > low) & (whole < -low) else 0)
    return inside | (-(whole >= -low) & 2147483647) | <int32_t>(<uint32_t>(whole <= low) << 31)


cdef inline float round_to_odd(double x) noexcept nogil:
    # What float32 would cut off is kept as its last bit, so that a second rounding, to 16 bits, is correct.
    cdef float near = <float>x
    cdef uint32_t word
    memcpy(&word, &near, 4)
    word = (word - (fabs(near) > fabs(x))) | ((near < x) | (near > x))
    memcpy(&near, &word, 4)
    return near


cdef inline float round_in_order(double x) noexcept nogil:
    # Finite numbers stay finite and in order. From 1.5 * 2^127 on, 12 bits of each binade go to the floats that remain.
    cdef uint64_t word
    cdef double size = fabs(x)
    cdef float squeezed
    memcpy(&word, &size, 8)
    cdef uint32_t narrow = 0x7f400000 + <uint32_t>((word - 0x47e8000000000000ULL) >> 40)
    memcpy(&squeezed, &narrow, 4)
    return copysignf(squeezed, <float>x) if (size > ldexp(1.5, 127)) & (size <= DBL_MAX) else <float>x


cdef inline double with_sticky_bit(integer x) noexcept nogil:
    # Bits that a double lacks leave a trace in a higher one, so that the next rounding is the only one.
    cdef uint64_t size = -<uint64_t>x if x < 0 else <uint64_t>x
    cdef double value = <double>((size >> 11 | (size & 2047 != 0)) << 11 if size >> 53 else size)
    return -value if x < 0 else value


cdef inline integer bitwise_and(integer a, integer b) noexcept nogil:
    return a & b


cdef inline integer bitwise_or(integer a, integer b) noexcept nogil:
    return a | b


cdef inline integer bitwise_xor(integer a, integer b) noexcept nogil:
    return a ^ b


cdef inline integer left_shift(integer x, integer count) noexcept nogil:
    # As in NumPy, a count that is negative or beyond the width shifts every bit out.
    return <integer>(x << (count & (8 * sizeof(integer) - 1))) & <integer>-is_within_width(count)


cdef inline integer right_shift(integer x, integer count) noexcept nogil:
    cdef integer last = 8 * sizeof(integer) - 1
    if is_signed(x):
        return x >> (count if is_within_width(count) else last)
    return <integer>(x >> (count & last)) & <integer>-is_within_width(count)


cdef inline bint is_within_width(integer count) noexcept nogil:
    return (count & <integer>~(8 * sizeof(integer) - 1)) == 0
