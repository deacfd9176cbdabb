# The reducing loop of the scalar kernels: it folds each line in order, as NumPy does.
from libc.stdint cimport int64_t

from pykernels._kernels.chunks.call cimport KernelCall

ctypedef fused number:
    int64_t
    float
    double

cdef enum Fold:
    FOLD_SUM, FOLD_MAX, FOLD_PRODUCT


cdef inline number folded(number total, number x, Fold fold) noexcept nogil:
    return total + x if fold == FOLD_SUM else total * x if fold == FOLD_PRODUCT else max(total, x)


cdef inline int fold_lines(const KernelCall* call, number start, Fold fold) noexcept nogil:
    cdef number* totals = <number*>call.totals[0]
    cdef const number* x
    cdef number total
    cdef Py_ssize_t row, i
    if call.columns:
        for i in range(call.width):
            totals[i] = start
    for row in range(call.rows):
        x, total = <const number*>(call.arg[0].data + row * call.arg[0].pitch), start
        if call.columns:
            for i in range(call.width):
                totals[i] = folded(totals[i], x[i], fold)
        else:
            for i in range(call.width):
                total = folded(total, x[i], fold)
            totals[row] = total
    return 0
