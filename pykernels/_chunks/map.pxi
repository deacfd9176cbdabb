# The elementwise loop. All arguments but `call` are constants, so each kernel is this loop around its formula.
from libc.stdint cimport uint64_t, uintptr_t

from pykernels._chunks.access cimport (
    CHECK, INT8, REAL, UINT8, UNIFORM, Formula, Kind, for_each, kind_of, likely, load_some, prefetch_ahead,
    prefetch_next, size_of, store_as, store_some, unlikely,
)
from pykernels._chunks.call cimport ALARM, MAX_ARGUMENTS, STREAMS, Call
from pykernels._simd.simd cimport (
    LANES, any_lane, bits, either, first_lanes, keep, mask, not_equal, real, saturate8x4, splat, stream, vec,
)

include "repeat.pxi"

ctypedef mask (*Guard)(const vec* x) noexcept nogil

cdef enum:
    ALIGN_FROM = 32  # vectors in a row, from which aligning the stores repays a partial vector


cdef struct Sources:
    const char* row[MAX_ARGUMENTS]
    Py_ssize_t pitch[MAX_ARGUMENTS]
    Py_ssize_t moving[MAX_ARGUMENTS]  # all ones; or zero where a row has one value, and `start` repeats it
    const char* start[MAX_ARGUMENTS]
    vec uniform[MAX_ARGUMENTS]


cdef inline void open_source(int k, Sources* s, const Call* call) noexcept nogil:
    s.row[k], s.pitch[k], s.moving[k] = call.arg[k].data, call.arg[k].pitch, -call.arg[k].step


cdef inline void next_row(int k, Sources* s, uint64_t kinds, vec* repeated) noexcept nogil:
    cdef Kind kind = kind_of(kinds, k)
    s.start[k] = s.row[k]
    if kind == UNIFORM:
        s.uniform[k] = splat((<const real*>s.row[k])[0])
    elif unlikely(not s.moving[k]):
        repeated += 4 * k
        if kind == REAL:
            repeated[0] = repeated[1] = repeated[2] = repeated[3] = splat((<const real*>s.row[k])[0])
        else:
            repeat_item(<char*>repeated, s.row[k], size_of(kind), 4 * LANES * size_of(kind))
        s.start[k] = <const char*>repeated
    s.row[k] += s.pitch[k]


cdef inline void take(
    int k, Sources* s, uint64_t kinds, vec* x, Py_ssize_t done, int vector, Py_ssize_t count
) noexcept nogil:
    cdef Kind kind = kind_of(kinds, k)
    if kind == UNIFORM:
        x[k] = s.uniform[k]
    else:
        x[k] = load_some(kind, s.start[k] + ((done & s.moving[k]) + vector * LANES) * size_of(kind), count)


cdef inline void put_four(char* out, vec a, vec b, vec c, vec d, Kind result, bint streaming) noexcept nogil:
    cdef Py_ssize_t size = LANES * size_of(result)
    if result == UINT8 or result == INT8:
        saturate8x4(out, bits(a), bits(b), bits(c), bits(d), result == INT8)
    elif unlikely(streaming):
        stream(out, a)
        stream(out + size, b)
        stream(out + 2 * size, c)
        stream(out + 3 * size, d)
    else:
        store_as(result, out, a)
        store_as(result, out + size, b)
        store_as(result, out + 2 * size, c)
        store_as(result, out + 3 * size, d)


cdef inline int map_rows(
    const Call* call, Formula formula, Formula shortcut, Guard guard, uint64_t kinds, int arity, Kind result,
    bint costly,
) noexcept nogil:
    # `shortcut` gives the bits of `formula` wherever `guard`, if there is one, is clear.
    cdef Sources s
    cdef vec[MAX_ARGUMENTS] a, b, c, d
    cdef vec[4 * MAX_ARGUMENTS] repeated
    cdef const char* ahead[2]
    cdef char* out = call.out.data
    cdef Py_ssize_t row, done, count, singly_until, rows = call.rows, width = call.width, pitch = call.out.pitch
    cdef bint aligns = result == REAL and width >= ALIGN_FROM * LANES, streaming = aligns and call.stream
    cdef uintptr_t misaligned = 63 if streaming else sizeof(vec) - 1 if aligns else 0
    cdef Py_ssize_t fetched = 0, next_step = call.next_step
    cdef const char* streams[STREAMS]
    cdef int status = 0
    for row in range(STREAMS):  # a copy, which no store can change
        streams[row] = call.next[row]
    for_each(arity, open_source, &s, call)
    for row in range(rows):
        for_each(arity, next_row, &s, kinds, &repeated[0])
        ahead[0] = call.ahead[0].data + row * call.ahead[0].pitch
        ahead[1] = call.ahead[1].data + row * call.ahead[1].pitch
        done = 0
        singly_until = width if result == CHECK else (-<uintptr_t>out & misaligned) // sizeof(real)
        while True:
            while unlikely(done < singly_until):
                count = min(singly_until - done, <Py_ssize_t>LANES)
                for_each(arity, take, &s, kinds, &a[0], done, 0, count)
                if result == CHECK:
                    status |= ALARM * any_lane(not_equal(keep(first_lanes(count), formula(a)), splat(0)))
                else:
                    store_some(result, out + done * size_of(result), formula(a), count)
                done += count
            while done <= width - 4 * LANES:
                for_each(arity, take, &s, kinds, &a[0], done, 0, LANES)
                for_each(arity, take, &s, kinds, &b[0], done, 1, LANES)
                for_each(arity, take, &s, kinds, &c[0], done, 2, LANES)
                for_each(arity, take, &s, kinds, &d[0], done, 3, LANES)
                if guard != NULL and unlikely(any_lane(either(either(guard(a), guard(b)), either(guard(c), guard(d))))):
                    break
                if next_step:
                    prefetch_next(streams, fetched)
                    fetched += next_step
                elif costly:
                    prefetch_ahead(ahead, done * sizeof(real))
                put_four(
                    out + done * size_of(result), shortcut(a), shortcut(b), shortcut(c), shortcut(d), result, streaming
                )
                done += 4 * LANES
            if likely(done == width):
                break
            singly_until = min(done + 4 * LANES, width)
        out += pitch
    return status
