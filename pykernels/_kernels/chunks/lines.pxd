# A reducing kernel. All arguments but `call` are constants, which real.pyx.in takes from the kernel's row of table.py.
from pykernels._kernels.chunks.access cimport Formula
from pykernels._kernels.chunks.call cimport KernelCall
from pykernels._kernels.chunks.columns cimport MOST_SUMS, reduce_columns
from pykernels._kernels.chunks.reduce cimport Terms, reduce_row
from pykernels._kernels.simd.simd cimport LANES


cdef inline int reduce_lines(
    const KernelCall* call,
    Terms terms, Formula then, int streams, int arity, bint is_max, int sums, bint stores, bint costly
) noexcept nogil:
    cdef Py_ssize_t line, fetched = 0
    if call.columns:
        for line from 0 <= line < call.width by MOST_SUMS * LANES:
            reduce_columns(call, line, terms, then, streams, arity, is_max, sums, stores, costly)
    else:
        for line in range(call.rows):
            reduce_row(call, line, &fetched, terms, then, streams, arity, is_max, sums, stores, costly)
    return 0
