"""group_norm's two passes. They work in float64, in which the sums of float32 entries need no care."""
from libc.stdint cimport uintptr_t

from pykernels._kernels.chunks.access cimport for_each
from pykernels._kernels.math.axis cimport add_compensated
from pykernels._kernels.moments.call cimport Columns, MomentsCall
from pykernels._kernels.simd.simd cimport LANES, copy_few, first_lanes, fma, keep, load, splat, store, vec


cdef enum:
    ROWS = 4  # at a time, so that they share the columns' numbers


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


cdef inline void store_reals(char* to, vec values, int count, bint is_float64) noexcept nogil:
    cdef double[8] wide
    cdef int i
    store(wide, values)
    for i in range(LANES):
        if i < count and is_float64:
            (<double*>to)[i] = wide[i]
        elif i < count:
            (<float*>to)[i] = wide[i]


cdef struct Column:
    # A vector of them.
    vec factor, centre, scale, shift
    vec sums[2]


cdef inline void take_row(
    int r, const MomentsCall* call, Column* column, Py_ssize_t i, int count, bint normalizes, bint is_float64
) noexcept nogil:
    cdef Py_ssize_t offset = i * (8 if is_float64 else 4)
    cdef vec x = load_reals(call.x.data + r * call.x.pitch + offset, count, is_float64)
    x = (x * column.factor if is_float64 else x) - column.centre
    if normalizes:
        store_reals(call.out.data + r * call.out.pitch + offset, fma(x, column.scale, column.shift), count, is_float64)
    else:
        column.sums[0] = column.sums[0] + x if r else x
        column.sums[1] = fma(x, x, column.sums[1]) if r else x * x


cdef inline void add_sum(int k, const Columns* columns, const Column* column, Py_ssize_t i, bint exactly) noexcept nogil:
    cdef vec error, total = load(columns.sums[k] + i)
    if exactly:
        error = load(columns.errors[k] + i)
        add_compensated(&total, &error, column.sums[k])
        store(columns.errors[k] + i, error)
    store(columns.sums[k] + i, total if exactly else total + column.sums[k])


cdef inline void take_vector(
    const MomentsCall* call, Py_ssize_t i, int rows, int count, bint normalizes, bint is_float64
) noexcept nogil:
    cdef Column column
    column.factor, column.centre = load(call.columns.factor + i), load(call.columns.centre + i)
    column.scale, column.shift = load(call.columns.scale + i), load(call.columns.shift + i)
    for_each(rows, take_row, call, &column, i, count, normalizes, is_float64)
    if not normalizes and count < LANES:
        column.sums[0], column.sums[1] = keep(first_lanes(count), column.sums[0]), keep(first_lanes(count), column.sums[1])
    if not normalizes:
        for_each(2, add_sum, &call.columns, &column, i, is_float64)


cdef inline void take_rows(MomentsCall* call, int rows, bint normalizes, bint is_float64) noexcept nogil:
    cdef Py_ssize_t i, whole = call.width & -LANES
    while call.rows >= rows:
        for i from 0 <= i < whole by LANES:
            take_vector(call, i, rows, LANES, normalizes, is_float64)
        if whole < call.width:
            take_vector(call, whole, rows, call.width & LANES - 1, normalizes, is_float64)
        call.rows -= rows
        call.x.data += rows * call.x.pitch
        call.out.data += rows * call.out.pitch


cdef inline void take_all(const MomentsCall* given, bint normalizes) noexcept nogil:
    cdef MomentsCall call = given[0]
    if call.is_float64:
        take_rows(&call, ROWS, normalizes, True)
        take_rows(&call, 1, normalizes, True)
    else:
        take_rows(&call, ROWS, normalizes, False)
        take_rows(&call, 1, normalizes, False)


cdef void add_moments(const MomentsCall* call) noexcept nogil:
    take_all(call, False)


cdef void normalize(const MomentsCall* call) noexcept nogil:
    take_all(call, True)


KERNELS = <uintptr_t>add_moments, <uintptr_t>normalize
