# How terms are added up, and the reducing loop for a row: a vector at a time, whose lanes are folded at the end.
#
# A kernel's first `streams` arguments run along the line, and the rest have a value a line. The arguments from `terms`
# on are constants.
from libc.math cimport INFINITY

from pykernels._kernels.chunks.access cimport REAL, Formula, load_some, prefetch_ahead, prefetch_next, store_some
from pykernels._kernels.chunks.call cimport MAX_ARGUMENTS, KernelCall
from pykernels._kernels.math.axis cimport Pair, add_compensated, pair
from pykernels._kernels.simd.simd cimport (
    LANES, equal, first_lanes, keep, larger, mask, max_lanes, real, select, splat, store, store_first,
    sum_lanes, vec,
)

ctypedef Pair (*Terms)(const vec* x) noexcept nogil

cdef enum:
    BLOCK = 8  # additions after which a block's sum moves into the compensated total


cdef struct Sum:
    vec block
    vec total
    vec lost  # what rounding took from `total`


cdef inline vec neutral_of(bint is_max) noexcept nogil:
    return splat(-INFINITY if is_max else 0)


cdef inline Sum empty_sum(bint is_max) noexcept nogil:
    return Sum(neutral_of(is_max), splat(0), splat(0))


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


cdef inline void add_four_terms(
    Sum* first, Sum* second, vec* x, const char** source, const Py_ssize_t* stride, char* out, Py_ssize_t out_stride,
    Py_ssize_t at, Terms terms, int streams, bint is_max, int sums, bint stores,
) noexcept nogil:
    cdef Pair a = terms(gather(x, source, stride, at, streams, LANES))
    cdef Pair b = terms(gather(x, source, stride, at + 1, streams, LANES))
    cdef Pair c = terms(gather(x, source, stride, at + 2, streams, LANES))
    cdef Pair d = terms(gather(x, source, stride, at + 3, streams, LANES))
    cdef vec[4] four
    if stores:
        store(out + at * out_stride, a.first)
        store(out + (at + 1) * out_stride, b.first)
        store(out + (at + 2) * out_stride, c.first)
        store(out + (at + 3) * out_stride, d.first)
    four[0], four[1], four[2], four[3] = a.first, b.first, c.first, d.first
    first.block = add_four(first.block, four, is_max)
    if sums > 1:
        four[0], four[1], four[2], four[3] = a.second, b.second, c.second, d.second
        second.block = add_four(second.block, four, False)


cdef inline void reduce_row(
    const KernelCall* call, Py_ssize_t row, Py_ssize_t* fetched,
    Terms terms, Formula then, int streams, int arity, bint is_max, int sums, bint stores, bint costly,
) noexcept nogil:
    cdef vec[MAX_ARGUMENTS] x
    cdef const char* source[MAX_ARGUMENTS]
    cdef const char* ahead[2]
    cdef Py_ssize_t[MAX_ARGUMENTS] stride
    cdef Py_ssize_t length = call.width if call.limits == NULL else <Py_ssize_t>call.limits[row]
    cdef Py_ssize_t vectors = <size_t>(length + LANES - 1) // LANES, full = <size_t>length // LANES
    cdef char* out = call.out.data + row * call.out.pitch
    cdef vec neutral = neutral_of(is_max)
    cdef mask live
    cdef Sum first = empty_sum(is_max), second = first
    cdef Pair a
    cdef Py_ssize_t at = 0, count, stop
    cdef int k

    for k in range(arity):
        source[k], stride[k] = call.arg[k].data + row * call.arg[k].pitch, sizeof(vec)
        if k >= streams:
            x[k] = splat((<real*>source[k])[0])
    for k in range(2):
        ahead[k] = call.ahead[k].data + row * call.ahead[k].pitch

    while True:
        stop = full if is_max else min(at + 4 * BLOCK, full)
        while at + 4 <= stop:
            if costly:
                prefetch_ahead(ahead, at * sizeof(vec))
            elif call.next_stride:
                prefetch_next(call.next, fetched[0])
                fetched[0] += call.next_stride
            add_four_terms(
                &first, &second, x, source, stride, out, sizeof(vec), at, terms, streams, is_max, sums, stores
            )
            at += 4
        stop = min(at + 4, vectors) if at + 4 > full else at
        while at < stop:
            count = min(call.width - at * LANES, <Py_ssize_t>LANES)
            a = terms(gather(x, source, stride, at, streams, count))
            live = first_lanes(min(length - at * LANES, <Py_ssize_t>LANES))
            a = pair(select(live, a.first, neutral), keep(live, a.second))
            if stores:
                store_some(REAL, out + at * sizeof(vec), a.first, count)
            first.block, second.block = combine(first.block, a.first, is_max), second.block + a.second
            at += 1
        if at == vectors:
            break
        if not is_max:
            close_block(&first)
            close_block(&second)

    if then != NULL:  # while the row is at hand, the result from its elements and its total
        x[arity], at = splat(total_of_row(&first, is_max)), 0
        while at + 2 <= full:
            a.first = then(gather(x, source, stride, at, streams, LANES))
            a.second = then(gather(x, source, stride, at + 1, streams, LANES))
            store(out + at * sizeof(vec), a.first)
            store(out + (at + 1) * sizeof(vec), a.second)
            at += 2
        while at < vectors:
            count = min(length - at * LANES, <Py_ssize_t>LANES)
            store_some(REAL, out + at * sizeof(vec), then(gather(x, source, stride, at, streams, count)), count)
            at += 1
        return
    for k in range(sums):
        (<real*>call.totals[k])[row] = total_of_row(&second if k else &first, is_max)
    if stores:  # what takes no part is stored as the neutral value
        stop, count = <size_t>call.width // LANES, <size_t>call.width % LANES
        for at in range(vectors, stop):
            store(out + at * sizeof(vec), neutral)
        if count and vectors <= stop:
            store_first(out + stop * sizeof(vec), neutral, count)
