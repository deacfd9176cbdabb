"""Rotary position embedding. Each pair is read before it is written, so the result may be x."""
from libc.stdint cimport uintptr_t

from pykernels._kernels.chunks.access cimport REAL, load_some, store_some
from pykernels._kernels.rows.call cimport RowCall, row_at
from pykernels._kernels.simd.shuffle cimport evens, odds, zip_high, zip_low
from pykernels._kernels.simd.simd cimport LANES, real, splat, vec


cdef inline vec load_up_to(const real* x, Py_ssize_t count) noexcept nogil:
    return load_some(REAL, <const char*>x, min(count, <Py_ssize_t>LANES))


cdef inline void store_up_to(real* out, vec values, Py_ssize_t count) noexcept nogil:
    store_some(REAL, <char*>out, values, min(count, <Py_ssize_t>LANES))


cdef inline void rotate(
    const real* x, vec cos, vec sin, real* out, Py_ssize_t i, Py_ssize_t count, Py_ssize_t pairs, bint interleaved
) noexcept nogil:
    # `count` pairs from pair i on, which fill a vector at most.
    cdef vec a, b
    if interleaved:
        a = load_up_to(x + 2 * i, 2 * count)
        b = load_up_to(x + 2 * i + LANES, 2 * count - LANES) if 2 * count > LANES else splat(0)
        a, b = evens(a, b), odds(a, b)
    else:
        a, b = load_up_to(x + i, count), load_up_to(x + pairs + i, count)
    a, b = a * cos - b * sin, b * cos + a * sin
    if interleaved:
        store_up_to(out + 2 * i, zip_low(a, b), 2 * count)
        if 2 * count > LANES:
            store_up_to(out + 2 * i + LANES, zip_high(a, b), 2 * count - LANES)
    else:
        store_up_to(out + i, a, count)
        store_up_to(out + pairs + i, b, count)


cdef void rope(const RowCall* call) noexcept nogil:
    cdef Py_ssize_t row, i, width = call.width, pairs = call.lengths[1], rest = pairs % LANES
    cdef bint interleaved = call.settings[0]
    for row in range(call.rows):
        x, out = <const real*>row_at(call.inputs[0], row), <real*>row_at(call.out, row)
        cos, sin = <const real*>row_at(call.inputs[1], row), <const real*>row_at(call.inputs[2], row)
        for i from 0 <= i < pairs - rest by LANES:
            rotate(x, load_up_to(cos + i, LANES), load_up_to(sin + i, LANES), out, i, LANES, pairs, interleaved)
        if rest:
            i = pairs - rest
            rotate(x, load_up_to(cos + i, rest), load_up_to(sin + i, rest), out, i, rest, pairs, interleaved)
        for i from 2 * pairs <= i < width by LANES:
            store_up_to(out + i, load_up_to(x + i, width - i), width - i)


KERNEL = <uintptr_t>rope
