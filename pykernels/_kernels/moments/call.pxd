# What group_norm's driver hands to a kernel: rows of reals, with float64 numbers for each column.
from pykernels._kernels.chunks.call cimport Plane


cdef struct Columns:
    # Each array has room for whole vectors. An entry's *deviation* is x * factor - centre.
    double* factor  # a power of two; it is not read for float32
    double* centre
    double* sums[2]    # of the deviations, and of their squares
    double* errors[2]  # what rounding took from those; for float64 only
    double* scale      # the result is deviation * scale + shift
    double* shift


cdef struct MomentsCall:
    Plane x, out
    Py_ssize_t rows, width
    bint is_float64
    Columns columns

ctypedef void (*MomentsKernel)(const MomentsCall* call) noexcept nogil
