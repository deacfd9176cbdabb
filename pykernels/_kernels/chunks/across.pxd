# Sums down the columns of a tile whose lines are its rows. They join the compensated sums of the tile's part.
from pykernels._kernels.chunks.access cimport REAL, load_some, store_some
from pykernels._kernels.chunks.call cimport KernelCall
from pykernels._kernels.chunks.reduce cimport BLOCK, Sum, close_block
from pykernels._kernels.simd.simd cimport LANES, equal, keep, real, splat


cdef inline void add_column(const KernelCall* call, const char* x, real* sums, Py_ssize_t count) noexcept nogil:
    cdef char* lost = <char*>(sums + call.width)
    cdef Sum total = Sum(splat(0), load_some(REAL, <char*>sums, count), load_some(REAL, lost, count))
    cdef Py_ssize_t row
    for row in range(call.rows):
        total.block = total.block + load_some(REAL, x + row * call.arg[0].pitch, count)
        if <size_t>row % BLOCK == BLOCK - 1:
            close_block(&total)
    close_block(&total)
    store_some(REAL, <char*>sums, total.total, count)
    store_some(REAL, lost, keep(equal(total.lost, total.lost), total.lost), count)


cdef inline int sum_across(const KernelCall* call) noexcept nogil:
    cdef real* sums = (<real**>call.arg[1].data)[0] + call.part * 2 * call.width
    cdef Py_ssize_t done = 0
    while done + LANES <= call.width:
        add_column(call, call.arg[0].data + done * sizeof(real), sums + done, LANES)
        done += LANES
    if done < call.width:
        add_column(call, call.arg[0].data + done * sizeof(real), sums + done, call.width - done)
    return 0
