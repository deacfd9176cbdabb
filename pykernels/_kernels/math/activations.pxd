# The activations. NaN goes through each, and an infinity gives the limit.
from libc.math cimport INFINITY, M_LOG2E

from pykernels._kernels.math.constants cimport (
    by_width, clamp, finite_where_zero, ln2_high, ln2_low, power_of_two, rounder,
)
from pykernels._kernels.math.exponential cimport (
    Reduced, exp2_near_zero, exp_floor, exp_near_zero, exp_nonpositive, exp_within_step, expm1_near_zero,
    expm1_nonpositive, reduce_by_ln2, reduce_to_steps, tanh,
)
from pykernels._kernels.math.logarithm cimport log1p_reduced
from pykernels._kernels.math.series cimport Ratio, gauss_series, gelu_exponent, gelu_ratio
from pykernels._kernels.math.tables cimport FALLING_POWERS, RISING_POWERS
from pykernels._kernels.simd.simd cimport (
    BIAS, DOUBLE, FRACTION_BITS, FUSED, HAS_LOOKUP, absolute, bits, by_two_to, by_two_to_floor, cap, fma, fma_exact,
    from_bits, isplat, ivec, keep, larger, less, off_whole, reciprocal_estimate, select, splat, table_entry, vec,
)


cdef inline vec identity(vec x) noexcept nogil:
    return x


cdef inline vec square(vec x) noexcept nogil:
    return x * x


cdef inline vec linear(vec x, vec alpha, vec beta) noexcept nogil:
    return fma(finite_where_zero(x, alpha), alpha, beta)


cdef inline vec relu(vec x) noexcept nogil:
    return larger(splat(0), x)


cdef inline vec prelu(vec x, vec slope) noexcept nogil:
    return select(less(splat(0), x), x, x * slope)


cdef inline vec leaky_relu(vec x, vec alpha) noexcept nogil:
    return prelu(larger(finite_where_zero(splat(-INFINITY), alpha), x), alpha)


cdef inline vec elu(vec x, vec alpha) noexcept nogil:
    return select(less(splat(0), x), x, alpha * expm1_nonpositive(x))


cdef inline vec hardsigmoid(vec x, vec alpha, vec beta) noexcept nogil:
    return clamp(linear(x, alpha, beta), splat(0), splat(1))


cdef inline vec hardswish(vec x) noexcept nogil:
    x = larger(splat(-3), x)
    return x * cap(splat(1), (x + splat(3)) * splat(1.0 / 6.0))


cdef inline vec scaled_tanh(vec x, vec alpha, vec beta) noexcept nogil:
    return alpha * tanh(beta * finite_where_zero(x, beta))


cdef inline vec softplus_excess(vec x) noexcept nogil:
    # softplus(x) - max(x, 0)
    return log1p_reduced(exp_nonpositive(-absolute(x), 0, False), True)


cdef inline vec softplus(vec x) noexcept nogil:
    return relu(x) + softplus_excess(x)


cdef inline vec scaled_softplus(vec x, vec beta) noexcept nogil:
    return keep(less(splat(0), beta * x), x) + softplus_excess(beta * x) / beta


cdef inline vec saturation() noexcept nogil:
    # Beyond this, e^-x is lost beside 1.
    return by_width(18, 38)


cdef inline vec sigmoid_by_table(vec x) noexcept nogil:
    # A Newton step stands in for the division, which takes Intel's CPUs longer than all the rest. It needs a finite
    # denominator, so the floor is where that is 2^127, whose reciprocal is flushed to zero.
    cdef Reduced z = reduce_to_steps(clamp(x, exp_floor(0), saturation()), -1, False)
    cdef vec power = by_two_to_floor(table_entry(RISING_POWERS, bits(z.shifted)), z.n)
    cdef vec denominator = fma(exp_within_step(z.r, 1), power, splat(1))
    cdef vec estimate = reciprocal_estimate(denominator)
    return fma(estimate, fma(-denominator, estimate, splat(1)), estimate)


cdef inline vec sigmoid(vec x) noexcept nogil:
    if HAS_LOOKUP:
        return sigmoid_by_table(x)
    cdef Reduced z = reduce_by_ln2(clamp(x, exp_floor(1), saturation()), -1, BIAS, False)
    return splat(1) / fma(exp_near_zero(z.r), power_of_two(z.shifted), splat(1))


# x / (c + e^-z) is still a normal number after e^-z has overflowed. Far to the left, both x and e^-z are
# therefore shrunk by 2^-GATE_SHIFT; c is lost there anyway.
cdef enum:
    GATE_SHIFT = 16


cdef struct Gate:
    vec numerator
    vec denominator


cdef inline vec gate_floor() noexcept nogil:
    # Here the shrunk e^-z overflows, and the quotient is zero.
    return exp_floor(1 + GATE_SHIFT)


cdef inline Gate gate(vec x, vec z, double c, bint rough) noexcept nogil:
    # z is at least gate_floor(), and x is finite wherever z is negative.
    cdef Gate g
    cdef ivec shrink = bits(keep(less(z, splat(-64)), from_bits(isplat(GATE_SHIFT) << FRACTION_BITS)))
    cdef Reduced e = reduce_by_ln2(cap(saturation(), z), -1, BIAS, rough)
    g.numerator = from_bits(bits(x) - shrink)
    # mish, whose c is 1/2, rounds once more. Without FMA it has room for that only with the longer series.
    cdef vec near_one = expm1_near_zero(e.r) + splat(1) if c < 1 and not FUSED else exp_near_zero(e.r)
    g.denominator = fma(near_one, from_bits(bits(power_of_two(e.shifted)) - shrink), splat(c))
    return g


cdef inline vec times_sigmoid(vec x, vec z, bint rough) noexcept nogil:
    cdef Gate g = gate(x, z, 1, rough)
    return g.numerator / g.denominator


cdef inline vec self_gated(vec x, vec z, bint rough) noexcept nogil:
    # x sigmoid(z) = 2^n x / (2^n + 2^n e^-z), with 2^n near e^z. The quotient would underflow for a tiny x beside a
    # large z, or overflow for a huge x beside a negative z. So this does not serve swish, whose beta is free.
    if not HAS_LOOKUP:
        return times_sigmoid(x, z, rough)
    cdef Reduced e = reduce_to_steps(cap(saturation(), z), 1, rough)
    cdef vec step = table_entry(FALLING_POWERS, bits(e.shifted))
    return by_two_to_floor(x / fma(exp_within_step(e.r, -1), step, by_two_to_floor(splat(1), e.n)), e.n)


cdef inline vec silu(vec x) noexcept nogil:
    x = larger(gate_floor(), x)
    return self_gated(x, x, False)


cdef inline vec swish(vec x, vec beta) noexcept nogil:
    cdef vec z = beta * finite_where_zero(x, beta)
    return select(less(z, gate_floor()), splat(0), times_sigmoid(x, z, False))


cdef inline vec mish(vec x) noexcept nogil:
    # tanh(softplus(x)) = 1 / (v + 1 / (4v)) with v = e^-x + 1/2.
    x = larger(gate_floor(), x)
    cdef Gate g = gate(x, x, 0.5, False)
    return g.numerator / (g.denominator + splat(0.25) / g.denominator)


cdef inline vec gelu_tanh(vec x) noexcept nogil:
    # (1 + tanh u) / 2 = sigmoid(2u). The floor is where 2u reaches gate_floor().
    cdef vec slope = splat(1.5957691216057308)  # sqrt(8 / pi)
    cdef vec cubic = splat(0.07135481627260025), cubic_low = splat(-6.175149918155315e-19)  # 0.044715 times that
    x = larger(by_width(-10.518, -21.273), x)
    cdef vec square = x * x
    cdef vec factor = fma(square, cubic, slope)
    cdef vec z = x * factor, lost
    if DOUBLE:  # z reaches -700, which magnifies its rounding beyond the bound; e^lost is 1 + lost
        lost = fma(square, cubic_low, fma(fma_exact(x, x, -square), cubic, fma_exact(square, cubic, -factor) + slope))
        x = x + keep(less(z, splat(-32)), x * fma(x, lost, fma_exact(x, factor, -z)))
    return self_gated(x, z, not DOUBLE)


cdef inline vec gelu(vec x) noexcept nogil:
    # max(x, 0) - a Phi(-a) with a = |x|, so that nothing cancels in the left tail. a^2 is never rounded on its
    # way into the exponential. At the cap, the power of two is zero.
    cdef vec a = cap(by_width(13.27, 37.66), absolute(x))
    cdef vec shifted = fma(a * a, splat(-M_LOG2E / 2), rounder(BIAS))
    cdef vec n = shifted - rounder(BIAS)
    cdef vec r = fma(n, splat(2) * ln2_low(), fma_exact(a, a, n * (splat(2) * ln2_high())))
    cdef Ratio ratio = gelu_ratio(a)
    cdef vec divisor = fma(a, splat(2.5066282746310007) - ratio.top / ratio.bottom, splat(2))
    return fma(fma(a * r, gauss_series(r), a) / divisor, -power_of_two(shifted), relu(x))


cdef inline vec gelu_fast(vec x) noexcept nogil:
    # As gelu, with Phi(-a) as a power of two. At the cap that is 2^-BIAS, which is flushed to zero.
    if DOUBLE or not FUSED:  # the bound has no room for these
        return gelu(x)
    cdef vec a = cap(splat(11.41), absolute(x))
    cdef vec exponent = fma(a, gelu_exponent(a), splat(-1))
    return fma(-a, by_two_to(exp2_near_zero(off_whole(exponent)), exponent), relu(x))
