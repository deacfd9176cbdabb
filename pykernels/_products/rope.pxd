# What the driver of `rope` hands to the kernel.
from pykernels._products.source cimport Row, Source


cdef struct Rope:
    Source arrays[3]  # x, cos and sin, with the same axes, and a stride of zero where one is broadcast
    bint interleaved


cdef struct Run:
    # Rows that follow each other along one axis.
    Row start[3]      # the first along that axis
    int axis          # or -1 for a lone row
    Py_ssize_t first, count
    char* out
    Py_ssize_t pitch

ctypedef void (*Turn)(const Rope* rope, const Run* run) noexcept nogil
