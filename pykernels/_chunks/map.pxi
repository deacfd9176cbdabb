# The elementwise loop. All arguments but `call` are constants, so each kernel is this loop around its formula.
from libc.stdint cimport uintptr_t
from libc.string cimport memcpy

ctypedef mask (*Guard)(const vec* x) noexcept nogil

cdef enum:
    ALIGN_FROM = 32  # vectors in a row, from which aligning the stores repays a partial vector


cdef struct Row:
    const char* source[MAX_ARGUMENTS]
    Py_ssize_t stride[MAX_ARGUMENTS]  # bytes from an item to the next; 0 where one vector repeats
    vec uniform[MAX_ARGUMENTS]
    char* out


cdef inline void start_row(int k, Row* row, const Call* call, Py_ssize_t index, uint64_t kinds, vec* repeated) noexcept nogil:
    cdef Kind kind = kind_of(kinds, k)
    cdef int lane
    row.source[k] = call.arg[k].data + index * call.arg[k].pitch
    row.stride[k] = size_of(kind) * call.arg[k].step
    if kind == UNIFORM:
        row.uniform[k] = splat((<const real*>row.source[k])[0])
    elif unlikely(call.arg[k].step == 0):
        if kind == REAL:
            repeated[k] = splat((<const real*>row.source[k])[0])
        for lane in range(0 if kind == REAL else LANES):
            memcpy(<char*>&repeated[k] + lane * size_of(kind), row.source[k], size_of(kind))
        row.source[k] = <const char*>&repeated[k]


cdef inline void take(int k, Row* row, vec* x, Py_ssize_t count, uint64_t kinds, int vector) noexcept nogil:
    if kind_of(kinds, k) == UNIFORM:
        x[k] = row.uniform[k]
    else:
        x[k] = load_some(kind_of(kinds, k), row.source[k] + vector * LANES * row.stride[k], count)


cdef inline void move_on(int k, Row* row, Py_ssize_t count) noexcept nogil:
    row.source[k] += count * row.stride[k]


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
    const Call* call, Formula formula, Formula shortcut, Guard guard, uint64_t kinds, int arity, Kind result, bint costly
) noexcept nogil:
    # `shortcut` gives the bits of `formula` wherever `guard`, if there is one, is clear.
    cdef Row row
    cdef vec[MAX_ARGUMENTS] repeated, a, b, c, d
    cdef const char* ahead[2]
    cdef Py_ssize_t index, done, count, singly_until, rows = call.rows, width = call.width
    cdef bint aligns = result == REAL and width >= ALIGN_FROM * LANES, streaming = aligns and call.stream
    cdef uintptr_t misaligned = 63 if streaming else sizeof(vec) - 1 if aligns else 0
    cdef int status = 0
    for index in range(rows):
        for_each(arity, start_row, &row, call, index, kinds, &repeated[0])
        row.out = call.out.data + index * call.out.pitch
        ahead[0] = call.ahead[0].data + index * call.ahead[0].pitch
        ahead[1] = call.ahead[1].data + index * call.ahead[1].pitch
        done = 0
        singly_until = width if result == CHECK else (-<uintptr_t>row.out & misaligned) // sizeof(real)
        while True:
            while unlikely(done < singly_until):
                count = min(singly_until - done, <Py_ssize_t>LANES)
                for_each(arity, take, &row, &a[0], count, kinds, 0)
                if result == CHECK:
                    status |= ALARM * any_lane(not_equal(keep(first_lanes(count), formula(a)), splat(0)))
                else:
                    store_some(result, row.out, formula(a), count)
                for_each(arity, move_on, &row, count)
                row.out += count * size_of(result)
                done += count
            while done <= width - 4 * LANES:
                for_each(arity, take, &row, &a[0], LANES, kinds, 0)
                for_each(arity, take, &row, &b[0], LANES, kinds, 1)
                for_each(arity, take, &row, &c[0], LANES, kinds, 2)
                for_each(arity, take, &row, &d[0], LANES, kinds, 3)
                if guard != NULL and unlikely(any_lane(either(either(guard(a), guard(b)), either(guard(c), guard(d))))):
                    break
                if costly:
                    prefetch_ahead(ahead, done * sizeof(real), sizeof(vec))
                put_four(row.out, shortcut(a), shortcut(b), shortcut(c), shortcut(d), result, streaming)
                for_each(arity, move_on, &row, 4 * LANES)
                row.out += 4 * LANES * size_of(result)
                done += 4 * LANES
            if done == width:
                break
            singly_until = min(done + 4 * LANES, width)
    return status
