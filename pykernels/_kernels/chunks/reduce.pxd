# The reducing loop. A row is walked a vector at a time and its lanes are folded at the end; columns are walked
# LANES at once, and need no folding. All arguments but `call` are constants.
from libc.math cimport INFINITY

from pykernels._kernels.chunks.access cimport REAL, Formula, load_some, prefetch_ahead, prefetch_next, store_some
from pykernels._kernels.chunks.call cimport MAX_ARGUMENTS, KernelCall
from pykernels._kernels.math.axis cimport Pair, add_compensated, pair
from pykernels._kernels.simd.simd cimport (
    LANES, equal, first_lanes, keep, larger, mask, max_lanes, prefetch, real, select, splat, store, store_first,
    sum_lanes, vec,
)

ctypedef Pair (*Terms)(const vec* x) noexcept nogil

cdef enum:
    BLOCK = 8  # additions after which a block's sum moves into the compensated total


cdef struct Sum:
    vec block
    vec total
    vec lost  # what rounding took from `total`


cdef inline vec combine(vec a, vec b, bint is_max) noexcept nogil:
    return larger(a, b) if is_max else a + b


cdef inline vec add_four(vec block, const vec* terms, bint is_max) noexcept nogil:
    cdef vec four = combine(combine(terms[0], terms[1], is_max), combine(terms[2], terms[3], is_max), is_max)
    return combine(block, four, is_max)


cdef inline void close_block(Sum* s) noexcept nogil:
    # Compensated, so that the error does not grow with the length.
    add_compensated(&s.total, &s.lost, s.block)
    s.block = splat(0)


cdef inline vec settle(const Sum* s) noexcept nogil:
    return s.total + (s.block + keep(equal(s.lost, s.lost), s.lost))


cdef inline real total_of_row(const Sum* s, bint is_max) noexcept nogil:
    return max_lanes(s.block) if is_max else sum_lanes(settle(s))


cdef inline const vec* gather(
    vec* x, const char** source, const Py_ssize_t* stride, Py_ssize_t at, int streams, Py_ssize_t count
) noexcept nogil:
    cdef int k
    for k in range(streams):
        x[k] = load_some(REAL, source[k] + at * stride[k], count)
    return x


cdef inline void reduce_one(
    const KernelCall* call, Py_ssize_t line, Py_ssize_t* fetched, bint columns,
    Terms terms, Formula then, int streams, int arity, bint is_max, int sums, bint stores, bint costly,
) noexcept nogil:
    # One row, or up to LANES columns. The first `streams` arguments run along the line; the rest have a value a line.
    cdef vec[MAX_ARGUMENTS] x
    cdef const char* source[MAX_ARGUMENTS]
    cdef const char* ahead[2]
    cdef Py_ssize_t[MAX_ARGUMENTS] stride
    cdef Py_ssize_t lanes = min(call.width - line, <Py_ssize_t>LANES) if columns else LANES
    cdef Py_ssize_t length = call.width if columns or call.limits == NULL else <Py_ssize_t>call.limits[line]
    cdef Py_ssize_t vectors = call.rows if columns else <size_t>(length + LANES - 1) // LANES
    cdef Py_ssize_t full = (vectors if lanes == LANES else 0) if columns else <size_t>length // LANES
    cdef Py_ssize_t out_stride = call.out.pitch if columns else sizeof(vec)
    cdef char* out = call.out.data + line * (sizeof(real) if columns else call.out.pitch)
    cdef vec[4] four
    cdef vec neutral = splat(-INFINITY if is_max else 0)
    cdef mask live
    cdef Sum first, second
    cdef Pair a, b, c, d
    cdef Py_ssize_t at = 0, count, stop
    cdef int k

    for k in range(arity):
        source[k] = call.arg[k].data + line * (call.arg[k].stride * sizeof(real) if columns else call.arg[k].pitch)
        stride[k] = call.arg[k].pitch if columns else sizeof(vec)
        if k >= streams:
            x[k] = load_some(REAL, source[k], lanes) if columns and call.arg[k].stride else splat((<real*>source[k])[0])
    for k in range(2):
        ahead[k] = call.ahead[k].data + line * (sizeof(real) if columns else call.ahead[k].pitch)
    first.block = second.block = neutral
    first.total = first.lost = second.total = second.lost = splat(0)

    while True:
        stop = full if is_max else min(at + 4 * BLOCK, full)
        while at + 4 <= stop:
            a = terms(gather(x, source, stride, at, streams, LANES))
            b = terms(gather(x, source, stride, at + 1, streams, LANES))
            c = terms(gather(x, source, stride, at + 2, streams, LANES))
            d = terms(gather(x, source, stride, at + 3, streams, LANES))
            if not costly and call.next_stride:
                prefetch_next(call.next, fetched[0])
                fetched[0] += call.next_stride
            elif costly and not columns:
                prefetch_ahead(ahead, at * sizeof(vec))
            elif costly:
                for k in range(4):
                    prefetch(ahead[line // LANES & 1] + (at + k) * call.ahead[line // LANES & 1].pitch)
            if stores:
                store(out + at * out_stride, a.first)
                store(out + (at + 1) * out_stride, b.first)
                store(out + (at + 2) * out_stride, c.first)
                store(out + (at + 3) * out_stride, d.first)
            four[0], four[1], four[2], four[3] = a.first, b.first, c.first, d.first
            first.block = add_four(first.block, four, is_max)
            four[0], four[1], four[2], four[3] = a.second, b.second, c.second, d.second
            second.block = add_four(second.block, four, False)
            at += 4
        stop = min(at + 4, vectors) if at + 4 > full else at
        while at < stop:
            count = lanes if columns else min(call.width - at * LANES, <Py_ssize_t>LANES)
            a = terms(gather(x, source, stride, at, streams, count))
            if not columns:
                live = first_lanes(min(length - at * LANES, <Py_ssize_t>LANES))
                a = pair(select(live, a.first, neutral), keep(live, a.second))
            if stores:
                store_some(REAL, out + at * out_stride, a.first, count)
            first.block, second.block = combine(first.block, a.first, is_max), second.block + a.second
            at += 1
        if at == vectors:
            break
        if not is_max:
            close_block(&first)
            close_block(&second)

    a = pair(first.block if is_max else settle(&first), settle(&second))
    if then != NULL:  # while the line is at hand, the result from its elements and its total
        x[arity] = a.first if columns else splat(sum_lanes(a.first))
        at = 0
        while at + 2 <= full:
            a.first = then(gather(x, source, stride, at, streams, LANES))
            b.first = then(gather(x, source, stride, at + 1, streams, LANES))
            store(out + at * out_stride, a.first)
            store(out + (at + 1) * out_stride, b.first)
            at += 2
        while at < vectors:
            count = lanes if columns else min(length - at * LANES, <Py_ssize_t>LANES)
            store_some(REAL, out + at * out_stride, then(gather(x, source, stride, at, streams, count)), count)
            at += 1
        return
    for k in range(sums):
        if columns:
            store_some(REAL, call.totals[k] + line * sizeof(real), a.second if k else a.first, lanes)
        else:
            (<real*>call.totals[k])[line] = total_of_row(&second if k else &first, is_max)
    if stores and not columns:  # what takes no part is stored as the neutral value
        stop, count = <size_t>call.width // LANES, <size_t>call.width % LANES
        for at in range(vectors, stop):
            store(out + at * sizeof(vec), neutral)
        if count and vectors <= stop:
            store_first(out + stop * sizeof(vec), neutral, count)


cdef inline int reduce_lines(
    const KernelCall* call,
    Terms terms, Formula then, int streams, int arity, bint is_max, int sums, bint stores, bint costly
) noexcept nogil:
    cdef Py_ssize_t line = 0, fetched = 0
    if call.columns:
        while line < call.width:
            reduce_one(call, line, &fetched, True, terms, then, streams, arity, is_max, sums, stores, costly)
            line += LANES
    else:
        for line in range(call.rows):
            reduce_one(call, line, &fetched, False, terms, then, streams, arity, is_max, sums, stores, costly)
    return 0
