# What group_norm's driver hands to its kernels: rows of reals, with some numbers for each column.
# An entry's *deviation* is x * factor - centre, where the factor is a power of two. Arrays have room for whole vectors.
from pykernels._kernels.chunks.call cimport Plane


cdef enum:
    MOST_ROWS = 8  # that are added up at a time


cdef struct Moments:
    Plane x
    Py_ssize_t rows, width
    bint is_float64    # else the factors and the errors are not used
    double* factor
    double* centre
    double* sums[2]    # of the deviations, and of their squares
    double* errors[2]  # what rounding took from those


cdef struct Normalizing:
    # (deviation * scale + shift) * weight + bias, all in reals.
    Plane x, out
    Py_ssize_t rows, width
    char* numbers[4]   # the factors, centres, scales and shifts
    bint has_one_group  # so that the first of each serves all columns
    Plane affine[2]    # the weight and the bias. Each has one value a row, or is the same in all rows

ctypedef void (*MomentsKernel)(const Moments* call) noexcept nogil
ctypedef void (*NormalizingKernel)(const Normalizing* call) noexcept nogil
