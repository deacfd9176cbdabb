"""group_norm's first pass. It works in float64, in which the sums of float32 entries need no care."""
from libc.stdint cimport uintptr_t

from pykernels._kernels.chunks.access cimport for_each
from pykernels._kernels.groups.call cimport MOST_ROWS, Moments
from pykernels._kernels.math.axis cimport add_compensated
from pykernels._kernels.simd.simd cimport LANES, copy_few, first_lanes, fma, keep, load, splat, store, vec


cdef inline vec load_reals(const char* x, int count, bint is_float64) noexcept nogil:
    cdef vec held = splat(0)
    cdef double[8] wide
    cdef int i
    if count < LANES:
        copy_few(&held, x, count * (8 if is_float64 else 4))
        x = <const char*>&held
    if is_float64:
        return load(x)
    for i in range(LANES):
        wide[i] = (<const float*>x)[i]
    return load(wide)


cdef inline void take_row(
    int r, const Moments* call, vec* sums, Py_ssize_t i, int count, bint is_float64
) noexcept nogil:
    cdef vec x = load_reals(call.x.data + r * call.x.pitch + i * (8 if is_float64 else 4), count, is_float64)
    x = (x * load(call.factor + i) if is_float64 else x) - load(call.centre + i)
    sums[0], sums[1] = sums[0] + x if r else x, fma(x, x, sums[1]) if r else x * x


cdef inline void add_sum(
    int k, const Moments* call, const vec* sums, Py_ssize_t i, int count, bint exactly
) noexcept nogil:
    cdef vec error, total = load(call.sums[k] + i)
    cdef vec term = keep(first_lanes(count), sums[k]) if count < LANES else sums[k]
    if exactly:
        error = load(call.errors[k] + i)
        add_compensated(&total, &error, term)
        store(call.errors[k] + i, error)
    store(call.sums[k] + i, total if exactly else total + term)


cdef inline void take_vector(const Moments* call, Py_ssize_t i, int rows, int count, bint is_float64) noexcept nogil:
    cdef vec[2] sums
    for_each(rows, take_row, call, &sums[0], i, count, is_float64)
    for_each(2, add_sum, call, &sums[0], i, count, is_float64)


cdef inline void take_rows(Moments* call, int rows, bint is_float64) noexcept nogil:
    cdef Py_ssize_t i, whole = call.width & -LANES
    while call.rows >= rows:
        for i from 0 <= i < whole by LANES:
            take_vector(call, i, rows, LANES, is_float64)
        if whole < call.width:
            take_vector(call, whole, rows, call.width & LANES - 1, is_float64)
        call.rows -= rows
        call.x.data += rows * call.x.pitch


cdef void add_moments(const Moments* given) noexcept nogil:
    cdef Moments call = given[0]  # a copy, which no store can change
    if call.is_float64:
        take_rows(&call, MOST_ROWS, True)
        take_rows(&call, 1, True)
    else:
        take_rows(&call, MOST_ROWS, False)
        take_rows(&call, 1, False)


KERNEL = <uintptr_t>add_moments
