# The elementwise loop. All arguments but `call` are constants, so each kernel is this loop around its formula.
from libc.stdint cimport uintptr_t
from libc.string cimport memcpy

ctypedef mask (*Guard)(const vec* x) noexcept nogil

cdef enum:
    ALIGN_FROM = 32  # vectors in a row, from which aligning the stores repays a partial vector


cdef struct Row:
    const char* source[MAX_ARGUMENTS]
    Py_ssize_t advance[MAX_ARGUMENTS]  # bytes from a vector to the next; 0 where one vector repeats
    vec uniform[MAX_ARGUMENTS]
    char* out


cdef inline void start_row(Row* row, const Call* call, Py_ssize_t index, uint64_t kinds, int arity, vec* repeated) noexcept nogil:
    cdef int k, lane
    cdef Kind kind
    for k in range(arity):
        kind = kind_of(kinds, k)
        row.source[k] = call.arg[k].data + index * call.arg[k].pitch
        row.advance[k] = LANES * size_of(kind) * call.arg[k].step
        if kind == UNIFORM:
            row.uniform[k] = splat((<const real*>row.source[k])[0])
        elif call.arg[k].step == 0:
            for lane in range(LANES):
                memcpy(<char*>&repeated[k] + lane * size_of(kind), row.source[k], size_of(kind))
            row.source[k] = <const char*>&repeated[k]
    row.out = call.out.data + index * call.out.pitch


cdef inline void take(Row* row, vec* x, Py_ssize_t count, uint64_t kinds, int arity, Py_ssize_t vector) noexcept nogil:
    cdef int k
    for k in range(arity):
        if kind_of(kinds, k) == UNIFORM:
            x[k] = row.uniform[k]
        else:
            x[k] = load_some(kind_of(kinds, k), row.source[k] + vector * row.advance[k], count)


cdef inline void move_on(Row* row, Py_ssize_t count, int arity, Kind result) noexcept nogil:
    cdef int k
    for k in range(arity):
        row.source[k] += <size_t>(row.advance[k] * count) // LANES
    row.out += count * size_of(result)


cdef inline void put_four(char* out, vec a, vec b, vec c, vec d, Kind result, bint streaming) noexcept nogil:
    cdef Py_ssize_t size = LANES * size_of(result)
    if result == LOW8:
        narrow8x4(out, bits(a), bits(b), bits(c), bits(d))
    elif result == REAL and streaming:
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
    cdef Py_ssize_t index, done, count, singly_until, width = call.width
    cdef bint streaming = call.stream and width >= ALIGN_FROM * LANES
    cdef int status = 0
    for index in range(call.rows):
        start_row(&row, call, index, kinds, arity, repeated)
        ahead[0] = call.ahead[0].data + index * call.ahead[0].pitch
        ahead[1] = call.ahead[1].data + index * call.ahead[1].pitch
        done = singly_until = 0
        if result == CHECK:
            singly_until = width
        elif result == REAL and width >= ALIGN_FROM * LANES:
            singly_until = (-<uintptr_t>row.out & ((64 if streaming else sizeof(vec)) - 1)) // sizeof(real)
        while True:
            while done < singly_until:
                count = min(singly_until - done, <Py_ssize_t>LANES)
                take(&row, a, count, kinds, arity, 0)
                if result == CHECK:
                    status |= ALARM * any_lane(not_equal(keep(first_lanes(count), formula(a)), splat(0)))
                else:
                    store_some(result, row.out, formula(a), count)
                move_on(&row, count, arity, result)
                done += count
            if done == width:
                break
            while done + 4 * LANES <= width:
                take(&row, a, LANES, kinds, arity, 0)
                take(&row, b, LANES, kinds, arity, 1)
                take(&row, c, LANES, kinds, arity, 2)
                take(&row, d, LANES, kinds, arity, 3)
                if guard != NULL and any_lane(either(either(guard(a), guard(b)), either(guard(c), guard(d)))):
                    break
                if costly:
                    prefetch_ahead(ahead, done * sizeof(real), sizeof(vec))
                put_four(row.out, shortcut(a), shortcut(b), shortcut(c), shortcut(d), result, streaming)
                move_on(&row, 4 * LANES, arity, result)
                done += 4 * LANES
            singly_until = min(done + 4 * LANES, width)
    return status
