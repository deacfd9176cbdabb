# The float GEMM for one output: a dot product for each row, with the inputs along the lanes. Input k belongs to lane
# k % LANES. Each lane adds up DOT_TERMS products at a time and adds that to its total, and the lanes' totals are then
# added in pairs. All the loops below keep this order, so the bits depend neither on the layout nor on the batch.
from libc.string cimport memset

from pykernels._kernels.chunks.access cimport REAL, for_each, load_some
from pykernels._kernels.gemm.call cimport Tile
from pykernels._kernels.gemm.strips cimport decode_rows, find_rows, row_at, rows_along_axis
from pykernels._kernels.input cimport Input
from pykernels._kernels.simd.shuffle cimport MOST_LANES, sum_each
from pykernels._kernels.simd.simd cimport DOUBLE, LANES, fma, load, load_first, real, splat, store, vec


cdef enum:
    DOT_TERMS = 16


cdef inline void add_product(int i, vec* sums, const real* x, const real* weights) noexcept nogil:
    sums[i] = fma(load(x + i * DOT_TERMS * LANES), load(weights + i * DOT_TERMS * LANES), sums[i])


cdef inline vec add_dot(vec total, const real* x, const real* weights, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t k, stop, done = 0
    cdef vec[2] sums
    while done + 2 * DOT_TERMS * LANES <= count:  # two sums at a time hide the latency of each
        sums[0] = sums[1] = splat(0)
        for k in range(DOT_TERMS):
            for_each(2, add_product, &sums[0], x + done + k * LANES, weights + done + k * LANES)
        total, done = total + sums[0] + sums[1], done + 2 * DOT_TERMS * LANES
    while done < count:
        sums[0], stop = splat(0), min(done + DOT_TERMS * LANES, count)
        while done + LANES <= stop:
            add_product(0, sums, x + done, weights + done)
            done += LANES
        if done < stop:
            sums[0] = fma(load_first(x + done, stop - done), load_first(weights + done, stop - done), sums[0])
        total, done = total + sums[0], stop
    return total


cdef inline void dot_short_rows(
    real* to, const char* x, Py_ssize_t pitch, const real* weights, Py_ssize_t inputs
) noexcept nogil:
    # LANES rows of at most LANES inputs, which never leave the registers.
    cdef vec[MOST_LANES] products
    cdef vec w = load_some(REAL, <const char*>weights, inputs)
    cdef int r
    for r in range(LANES):
        products[r] = load_some(REAL, x + r * pitch, inputs) * w
    store(to, sum_each(products) + splat(0))


cdef inline void dot_rows(
    real* to, const char* x, Py_ssize_t pitch, Py_ssize_t rows, const real* weights, Py_ssize_t inputs
) noexcept nogil:
    cdef vec[MOST_LANES] totals
    cdef Py_ssize_t top, r
    for top from 0 <= top < rows by LANES:
        if inputs <= LANES and top + LANES <= rows:
            dot_short_rows(to + top, x + top * pitch, pitch, weights, inputs)
            continue
        for r in range(LANES):
            totals[r] = splat(0)
            if top + r < rows:
                totals[r] = add_dot(totals[r], <const real*>(x + (top + r) * pitch), weights, inputs)
        store(to + top, sum_each(totals))


cdef inline void dot_decoded_rows(Tile* tile, const real* weights) noexcept nogil:
    cdef vec* totals = <vec*>tile.totals
    cdef Py_ssize_t r, count, first = 0, inputs = tile.gemm.weights.inputs
    memset(totals, 0, (tile.rows + LANES) * sizeof(vec))
    find_rows(tile, 0, tile.rows)
    while first < inputs:
        count = min(inputs - first, tile.segment)
        decode_rows(tile, 0, tile.rows, first, count, tile.lhs, count * sizeof(real))
        for r in range(tile.rows):
            totals[r] = add_dot(totals[r], <const real*>tile.lhs + r * count, weights + first, count)
        first += count
    for r from 0 <= r < tile.rows by LANES:
        store(<real*>tile.sums + r, sum_each(totals + r))


cdef inline void add_column(int v, vec* sums, const char* x, vec weight) noexcept nogil:
    sums[v] = fma(load(x + v * sizeof(vec)), weight, sums[v])


cdef inline void add_to_total(int v, const vec* sums, real* totals) noexcept nogil:
    store(totals + v * LANES, load(totals + v * LANES) + sums[v])


cdef inline void add_columns(
    real* totals, const char* x, Py_ssize_t stride, Py_ssize_t rows, const real* weights, Py_ssize_t terms
) noexcept nogil:
    # One lane's next terms, for all the rows.
    cdef vec[4] sums
    cdef Py_ssize_t k, left, r = 0
    while r + 4 * LANES <= rows:
        sums[0] = sums[1] = sums[2] = sums[3] = splat(0)
        for k in range(terms):
            for_each(4, add_column, &sums[0], x + k * stride + r * sizeof(real), splat(weights[k * LANES]))
        for_each(4, add_to_total, &sums[0], totals + r)
        r += 4 * LANES
    while r < rows:
        sums[0], left = splat(0), min(rows - r, <Py_ssize_t>LANES)
        for k in range(terms):
            sums[0] = fma(load_some(REAL, x + k * stride + r * sizeof(real), left), splat(weights[k * LANES]), sums[0])
        add_to_total(0, sums, totals + r)
        r += LANES


cdef inline void add_pair(int i, vec* lanes) noexcept nogil:
    lanes[i] = lanes[2 * i] + lanes[2 * i + 1]


cdef inline void halve(int halvings, vec* lanes) noexcept nogil:
    for_each(LANES // 2 >> halvings, add_pair, lanes)


cdef inline vec add_pairs(vec* lanes) noexcept nogil:
    # Of LANES vectors, in the order of `sum_each`.
    for_each(4, halve, lanes)
    return lanes[0] + splat(0)


cdef inline void dot_columns(Tile* tile, const real* weights) noexcept nogil:
    # For rows that are neighbours in memory, as in Fortran order. A vector then holds one lane of LANES rows.
    cdef const char* x = row_at(tile, 0).data
    cdef real* totals = <real*>tile.totals  # [lane][row]
    cdef Py_ssize_t inputs = tile.gemm.weights.inputs, stride = tile.gemm.x.strides[tile.gemm.x.ndim - 1]
    cdef Py_ssize_t first, k, r, terms, pitch = tile.rows + LANES - 1 & -LANES
    cdef vec[MOST_LANES] lanes
    if inputs <= LANES and pitch == tile.rows:
        for r from 0 <= r < pitch by LANES:
            for k in range(LANES):
                lanes[k] = load(x + k * stride + r * sizeof(real)) * splat(weights[k]) if k < inputs else splat(0)
            store(<real*>tile.sums + r, add_pairs(lanes))
        return
    memset(totals, 0, LANES * pitch * sizeof(real))
    for first from 0 <= first < inputs by DOT_TERMS * LANES:
        for k in range(first, min(first + LANES, inputs)):
            terms = min((inputs - k + LANES - 1) // LANES, <Py_ssize_t>DOT_TERMS)
            add_columns(totals + (k - first) * pitch, x + k * stride, LANES * stride, tile.rows, weights + k, terms)
    for r from 0 <= r < pitch by LANES:
        for k in range(LANES):
            lanes[k] = load(totals + k * pitch + r)
        store(<real*>tile.sums + r, add_pairs(lanes))


cdef inline void multiply_dots(Tile* tile) noexcept nogil:
    cdef const real* weights = <const real*>tile.gemm.weights.lone_row[DOUBLE]
    cdef const Input* x = &tile.gemm.x
    cdef Py_ssize_t count, r = 0, pitch = x.strides[tile.gemm.row_axis]
    if tile.gemm.has_neighbouring_rows and rows_along_axis(tile, 0) == tile.rows:
        dot_columns(tile, weights)
    elif not x.is_real:
        dot_decoded_rows(tile, weights)
    else:
        while r < tile.rows:
            count = rows_along_axis(tile, r)
            dot_rows(<real*>tile.sums + r, row_at(tile, r).data, pitch, count, weights, tile.gemm.weights.inputs)
            r += count
