from libc.stdint cimport uint8_t

from pykernels._drivers.layer cimport Driver, LayerCall
from pykernels._drivers.tile cimport Worker
from pykernels._kernels.gemm.call cimport Gemm, GemmKernel, Tile, Widen
from pykernels._kernels.panels cimport PANEL, Panels


cdef struct GemmJob:
    LayerCall* layer
    Py_ssize_t tasks
    double nanoseconds
    const Gemm* gemm
    GemmKernel kernel
    Py_ssize_t rows  # in a tile, at most
    Py_ssize_t segment
    # Says where the tile lies in x and in the weights, and calls the kernel. Its own scratch starts at `free`.
    void (*multiply)(const GemmJob* job, const Worker* w, Tile* tile, char* free) noexcept nogil


cdef class GemmDriver(Driver):
    cdef GemmKernel kernel
    cdef Widen widen
    cdef bint quantizes
    cdef int lhs_bytes

    cdef void open_gemm(self, Gemm* gemm, GemmJob* job, LayerCall* call, const Panels* weights) noexcept


cdef char* share_out(const GemmJob* job, Tile* tile, char* free) noexcept nogil
cdef Py_ssize_t rows_for(Py_ssize_t row_bytes, Py_ssize_t inputs, Py_ssize_t most) noexcept
cdef Py_ssize_t segment_for(const Gemm* gemm, Py_ssize_t rows) noexcept
cdef int run_strips(void* given, Py_ssize_t first, Py_ssize_t stop, uint8_t[::1] scratch) noexcept nogil


cdef inline double bytes_in(const Panels* weights) noexcept:
    return <double>weights.panel_bytes * weights.outputs / PANEL


cdef inline Py_ssize_t row_number(const Worker* w) noexcept nogil:
    # Of the tile's first row.
    cdef Py_ssize_t number = 0
    cdef int d
    for d in range(w.layout.cut):
        number = number * w.layout.shape[d] + w.index[d]
    return number
