# The reducing loop for columns, which need no folding. It goes along four rows at a time and keeps the sums in memory.
# Going down a column would fetch each cache line several times, and from few cache sets where rows are far apart.
from pykernels._kernels.chunks.access cimport REAL, Formula, load_some, store_some
from pykernels._kernels.chunks.call cimport MAX_ARGUMENTS, KernelCall
from pykernels._kernels.chunks.reduce cimport (
    BLOCK, Sum, Terms, add_four, add_four_terms, close_block, combine, empty_sum, gather, settle,
)
from pykernels._kernels.math.axis cimport Pair
from pykernels._kernels.simd.simd cimport LANES, prefetch, real, splat, vec


cdef enum:
    MOST_SUMS = 32  # vectors of columns that are reduced at once


cdef struct Cursor:
    # One vector of columns, from some row on.
    vec x[MAX_ARGUMENTS]
    const char* source[MAX_ARGUMENTS]
    Py_ssize_t pitch[MAX_ARGUMENTS]
    Py_ssize_t step[MAX_ARGUMENTS]  # to the next vector
    char* out
    Py_ssize_t out_pitch


cdef inline void open_cursor(
    Cursor* c, const KernelCall* call, Py_ssize_t column, int streams, int arity
) noexcept nogil:
    cdef int k
    for k in range(arity):
        c.pitch[k] = call.arg[k].pitch if k < streams else 0
        c.step[k] = sizeof(vec) if k < streams else call.arg[k].stride * sizeof(vec)
        c.source[k] = call.arg[k].data + column * call.arg[k].stride * sizeof(real)
    c.out, c.out_pitch = call.out.data + column * sizeof(real), call.out.pitch


cdef inline void load_line_values(Cursor* c, Py_ssize_t count, int streams, int arity) noexcept nogil:
    cdef int k
    for k in range(streams, arity):
        c.x[k] = load_some(REAL, c.source[k], count) if c.step[k] else splat((<const real*>c.source[k])[0])


cdef inline void move_cursor(Cursor* c, Py_ssize_t rows, Py_ssize_t vectors, int arity) noexcept nogil:
    cdef int k
    for k in range(arity):
        c.source[k] += rows * c.pitch[k] + vectors * c.step[k]
    c.out += rows * c.out_pitch + vectors * <Py_ssize_t>sizeof(vec)


cdef inline void add_some_terms(
    Sum* first, Sum* second, Cursor* c, Py_ssize_t rows, Py_ssize_t count,
    Terms terms, int streams, bint is_max, int sums, bint stores,
) noexcept nogil:
    # For the last rows, or the last columns. Those are added in the same order as any other column.
    cdef vec[4] firsts, seconds
    cdef Pair term
    cdef Py_ssize_t r
    for r in range(rows):
        term = terms(gather(c.x, c.source, c.pitch, r, streams, count))
        if stores:
            store_some(REAL, c.out + r * c.out_pitch, term.first, count)
        if rows == 4:
            firsts[r], seconds[r] = term.first, term.second
            continue
        first.block = combine(first.block, term.first, is_max)
        if sums > 1:
            second.block = second.block + term.second
    if rows == 4:
        first.block = add_four(first.block, firsts, is_max)
        if sums > 1:
            second.block = add_four(second.block, seconds, False)


cdef inline void store_results(Cursor* c, Py_ssize_t rows, Py_ssize_t count, Formula then, int streams) noexcept nogil:
    cdef Py_ssize_t r
    for r in range(rows):
        store_some(REAL, c.out + r * c.out_pitch, then(gather(c.x, c.source, c.pitch, r, streams, count)), count)


cdef inline void prefetch_rows(const KernelCall* call, Py_ssize_t row, Py_ssize_t column) noexcept nogil:
    # The two arrays take turns.
    cdef int r, k = <size_t>column // LANES & 1
    for r in range(4):
        prefetch(call.ahead[k].data + (row + r) * call.ahead[k].pitch + column * sizeof(real))


cdef inline void reduce_columns(
    const KernelCall* call, Py_ssize_t column,
    Terms terms, Formula then, int streams, int arity, bint is_max, int sums, bint stores, bint costly,
) noexcept nogil:
    cdef Sum[MOST_SUMS] first, second
    cdef Cursor c
    cdef Py_ssize_t v, row, rows, count, width = min(call.width - column, <Py_ssize_t>MOST_SUMS * LANES)
    cdef Py_ssize_t vectors = <size_t>(width + LANES - 1) // LANES, length = call.rows
    for v in range(vectors):
        first[v] = second[v] = empty_sum(is_max)
    open_cursor(&c, call, column, streams, arity)
    for row from 0 <= row < length by 4:
        rows = min(length - row, 4)
        if not is_max and row and <size_t>row % (4 * BLOCK) == 0 and rows == 4:
            for v in range(vectors):
                close_block(&first[v])
                if sums > 1:
                    close_block(&second[v])
        v = 0
        while rows == 4 and (v + 1) * LANES <= width:
            load_line_values(&c, LANES, streams, arity)
            add_four_terms(
                &first[v], &second[v], c.x, c.source, c.pitch, c.out, c.out_pitch, 0, terms, streams, is_max, sums,
                stores,
            )
            if costly:
                prefetch_rows(call, row, column + v * LANES)
            move_cursor(&c, 0, 1, arity)
            v += 1
        while v < vectors:
            count = min(width - v * LANES, <Py_ssize_t>LANES)
            load_line_values(&c, count, streams, arity)
            add_some_terms(&first[v], &second[v], &c, rows, count, terms, streams, is_max, sums, stores)
            move_cursor(&c, 0, 1, arity)
            v += 1
        move_cursor(&c, 4, -vectors, arity)

    open_cursor(&c, call, column, streams, arity)
    for v in range(vectors):
        count = min(width - v * LANES, <Py_ssize_t>LANES)
        c.x[arity] = first[v].block if is_max else settle(&first[v])
        if then != NULL:  # while the columns are at hand, the result from their elements and their totals
            load_line_values(&c, count, streams, arity)
            if count == LANES:
                store_results(&c, length, LANES, then, streams)
            else:
                store_results(&c, length, count, then, streams)
            move_cursor(&c, 0, 1, arity)
            continue
        store_some(REAL, call.totals[0] + column * sizeof(real) + v * sizeof(vec), c.x[arity], count)
        if sums > 1:
            store_some(REAL, call.totals[1] + column * sizeof(real) + v * sizeof(vec), settle(&second[v]), count)
