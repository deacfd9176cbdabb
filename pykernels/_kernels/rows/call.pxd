# What the row driver hands to a kernel, which makes each row of the result from one row of each input.
from pykernels._kernels.chunks.call cimport Plane


cdef enum:
    MAX_INPUTS = 4
    MAX_SETTINGS = 8


cdef struct RowCall:
    Py_ssize_t rows
    Py_ssize_t width                   # of the result's rows
    Plane out                          # it holds `real`s, and so does each input. A missing input's data is NULL
    Plane inputs[MAX_INPUTS]
    Py_ssize_t lengths[MAX_INPUTS]     # of their rows
    Py_ssize_t settings[MAX_SETTINGS]  # as the layer gave them to its driver

ctypedef void (*RowKernel)(const RowCall* call) noexcept nogil


cdef inline void* row_at(Plane plane, Py_ssize_t row) noexcept nogil:
    return plane.data + row * plane.pitch
