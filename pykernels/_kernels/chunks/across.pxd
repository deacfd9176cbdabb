# Sums down the columns of a tile whose lines are its rows. They join the compensated sums of the tile's part.
from pykernels._kernels.chunks.access cimport REAL, for_each, load_some, store_some
from pykernels._kernels.chunks.call cimport KernelCall
from pykernels._kernels.chunks.reduce cimport BLOCK, Sum, close_block
from pykernels._kernels.outer cimport clear_row
from pykernels._kernels.simd.simd cimport LANES, equal, keep, real, vec


cdef enum:
    ABREAST = 4  # vectors of columns


cdef inline void add_entries(int v, vec* blocks, const char* x, Py_ssize_t count) noexcept nogil:
    blocks[v] = blocks[v] + load_some(REAL, x + v * sizeof(vec), count)


cdef inline void join_block(int v, const vec* blocks, real* sums, Py_ssize_t width, Py_ssize_t count) noexcept nogil:
    cdef char* total = <char*>(sums + v * LANES)
    cdef char* lost = total + width * sizeof(real)
    cdef Sum s = Sum(blocks[v], load_some(REAL, total, count), load_some(REAL, lost, count))
    close_block(&s)
    store_some(REAL, total, s.total, count)
    store_some(REAL, lost, keep(equal(s.lost, s.lost), s.lost), count)


cdef inline void add_columns(
    const KernelCall* call, real* sums, Py_ssize_t first_row, Py_ssize_t column, int vectors, Py_ssize_t count
) noexcept nogil:
    cdef const char* x = call.arg[0].data + column * sizeof(real)
    cdef vec[ABREAST] blocks
    cdef Py_ssize_t row, width = call.width
    clear_row(0, blocks, vectors)
    for row in range(first_row, min(first_row + BLOCK, call.rows)):
        for_each(vectors, add_entries, &blocks[0], x + row * call.arg[0].pitch, count)
    for_each(vectors, join_block, &blocks[0], sums + column, width, count)


cdef inline int sum_across(const KernelCall* call) noexcept nogil:
    cdef real* sums = (<real**>call.arg[1].data)[0] + call.part * 2 * call.width
    cdef Py_ssize_t row, done, whole = call.width & -(ABREAST * LANES)
    for row from 0 <= row < call.rows by BLOCK:
        for done from 0 <= done < whole by ABREAST * LANES:
            add_columns(call, sums, row, done, ABREAST, LANES)
        for done from whole <= done < call.width by LANES:
            add_columns(call, sums, row, done, 1, min(call.width - done, <Py_ssize_t>LANES))
    return 0
