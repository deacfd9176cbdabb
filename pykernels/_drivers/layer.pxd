from cpython.object cimport PyObject

from pykernels._drivers.code cimport MAX_SLOTS, Code, Scalar
from pykernels._drivers.layout cimport Layout
from pykernels._drivers.parallel cimport Cost, Parallel
from pykernels._drivers.tile cimport TileJob, Worker
from pykernels._drivers.work cimport Work
from pykernels._kernels.input cimport Input
from pykernels._kernels.panels cimport Panels


cdef enum:
    NEW_AXIS = -1  # in a list of the call's axes, one of length 1 that the call lacks


cdef struct LayerCall:
    const Work* work           # its index space is the result's, which is not empty
    int first_result           # of the views
    PyObject** scales          # for each operand, NULL unless it is quantized
    const int* channel_axis    # for each operand, counted back from the last axis
    const Panels* weights
    const Code* epilogue       # NULL if the driver writes the results itself
    int accumulator            # the epilogue's operand that the driver computes
    bint only_copies           # the epilogue copies the accumulator to the result
    # `Driver.run` sets the rest up. The layout has the epilogue's arrays, and the driver gives it its axes and its box.
    Parallel threads
    const Py_ssize_t* strides  # of each of those arrays, in the call's order of axes
    Layout layout
    Scalar scalars[MAX_SLOTS]
    TileJob tiles


cdef class Driver:
    cdef readonly str name, accumulator_type
    cdef readonly tuple decoders
    cdef int real_bytes  # of the accumulator's type

    cdef int run(self, LayerCall* call, Cost* planned) except -1
    cdef int drive(self, LayerCall* call) except -1
    cdef int open_input(self, Input* x, const LayerCall* call, int k, int ndim) except -1
    cdef int open_along(self, Input* x, const LayerCall* call, int k, const int* axes, int ndim) except -1


cdef void append_axis(LayerCall* call, int axis, Py_ssize_t length, Py_ssize_t every) noexcept
cdef Py_ssize_t set_tiles(LayerCall* call, Py_ssize_t pitch) noexcept
cdef int run_epilogue(Worker* w, const LayerCall* call, char* accumulator) noexcept nogil


cdef inline double estimate_nanoseconds(double products, double nbytes) noexcept nogil:
    return 0.015 * products + 0.05 * nbytes
