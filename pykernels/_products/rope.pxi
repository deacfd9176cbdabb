# Rotary position embedding. Each pair is read before it is written, so the result may be x.
from pykernels._chunks.access cimport REAL, Kind, store_some
from pykernels._products.rope cimport Rope, Run
from pykernels._products.shuffle cimport evens, odds, zip_high, zip_low
from pykernels._products.source cimport Row, moved
from pykernels._simd.simd cimport LANES, real, splat, vec


cdef inline void put_values(real* out, vec values, Py_ssize_t left) noexcept nogil:
    store_some(REAL, <char*>out, values, min(left, <Py_ssize_t>LANES))


cdef inline void turn_row(
    const Rope* rope, const Row* rows, Kind kind, Kind cos_kind, Kind sin_kind, real* out
) noexcept nogil:
    cdef const Source* x = &rope.arrays[0]
    cdef Py_ssize_t i = 0, left, pairs = rope.arrays[1].shape[x.ndim - 1], size = x.shape[x.ndim - 1]
    cdef vec a, b, cos, sin
    while i < pairs:
        left = pairs - i
        cos = load_values(&rope.arrays[1], cos_kind, &rows[1], i, left)
        sin = load_values(&rope.arrays[2], sin_kind, &rows[2], i, left)
        if rope.interleaved:
            a = load_values(x, kind, rows, 2 * i, 2 * left)
            b = load_values(x, kind, rows, 2 * i + LANES, 2 * left - LANES) if 2 * left > LANES else splat(0)
            a, b = evens(a, b), odds(a, b)
        else:
            a, b = load_values(x, kind, rows, i, left), load_values(x, kind, rows, pairs + i, left)
        a, b = a * cos - b * sin, b * cos + a * sin
        if not rope.interleaved:
            put_values(out + i, a, left)
            put_values(out + pairs + i, b, left)
        else:
            put_values(out + 2 * i, zip_low(a, b), 2 * left)
            if 2 * left > LANES:
                put_values(out + 2 * i + LANES, zip_high(a, b), 2 * left - LANES)
        i += LANES
    i = 2 * pairs
    while i < size:
        put_values(out + i, load_values(x, kind, rows, i, size - i), size - i)
        i += LANES


cdef void turn(const Rope* rope, const Run* run) noexcept nogil:
    cdef Kind[3] kinds
    cdef Row[3] rows
    cdef Py_ssize_t r
    cdef int k
    for k in range(3):
        kinds[k] = kind_in_place(&rope.arrays[k])
    for r in range(run.count):
        for k in range(3):
            rows[k] = moved(&rope.arrays[k], run.start[k], run.axis, run.first + r) if run.axis >= 0 else run.start[k]
        if kinds[0] == kinds[1] == kinds[2] == REAL:
            turn_row(rope, rows, REAL, REAL, REAL, <real*>(run.out + r * run.pitch))
        else:
            turn_row(rope, rows, kinds[0], kinds[1], kinds[2], <real*>(run.out + r * run.pitch))


TURN = <uintptr_t>turn
