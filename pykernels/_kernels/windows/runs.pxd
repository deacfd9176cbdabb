# A long sum is made in *runs* of terms. Each is added up in registers, and then put aside with no further rounding.
from pykernels._kernels.math.axis cimport add_compensated, is_not_finite
from pykernels._kernels.simd.simd cimport select, splat, vec


cdef struct Aside:
    # The sums of the earlier runs, and what rounding has taken from them.
    bint is_used
    vec totals[8]
    vec errors[8]


cdef inline void put_aside(int k, vec* sums, Aside* aside) noexcept nogil:
    if not aside.is_used:
        aside.totals[k] = aside.errors[k] = splat(0)
    add_compensated(&aside.totals[k], &aside.errors[k], sums[k])
    sums[k] = splat(0)


cdef inline void take_back(int k, vec* sums, Aside* aside) noexcept nogil:
    put_aside(k, sums, aside)
    sums[k] = select(is_not_finite(aside.totals[k]), aside.totals[k], aside.totals[k] + aside.errors[k])
